import numpy as np

import ridgekit as rk
from workloads import regression


def test_path(race, rng):
    X, y, _ = regression(rng, 20_000, 300, 1)
    alphas = np.geomspace(1, 1e5, 100)
    race(
        "solve_path 20,000 × 300, 100 alphas",
        lambda: rk.solve_path(X, y, alphas).coef[0],
        {"one solve": lambda: rk.solve(X, y, 1.0).coef},
        1 / 2,
    )


def test_posterior(race, rng):
    X, y, weights = regression(rng, 20_000, 300, 1)
    race(
        "posterior with coef_std 20,000 × 300",
        lambda: rk.posterior(X, y, 1.0, sample_weight=weights).coef_std,
        {"one solve": lambda: rk.solve(X, y, 1.0, sample_weight=weights).coef},
        1 / 1.5,
        tolerance=None,
    )
