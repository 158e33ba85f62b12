import numpy as np
from sklearn.linear_model import RidgeCV

import ridgekit as rk
from workloads import normal_equations_cost, regression

ALPHAS = np.geomspace(1e-2, 1e4, 20)


def noisy_signal(rng, n=20_000, p=300, k=50):
    X, Y, _ = regression(rng, n, p, k)
    return X, Y + X @ rng.standard_normal((p, k)) / 10


def chosen_fit(X, Y, cv):
    best = rk.cross_validate(X, Y, ALPHAS, cv=cv, fit_intercept=True).best_alpha
    return rk.solve(X, Y, best, fit_intercept=True).coef.T


def test_leave_one_out(race, rng):
    X, Y = noisy_signal(rng)
    cost = normal_equations_cost(20_000, 300, 50)
    cost["flops"] += 2 * X.size * (300 + 20 * 51)
    peers = {"scikit-learn": lambda: RidgeCV(ALPHAS).fit(X, Y).coef_}
    race("cross_validate + solve, leave-one-out", lambda: chosen_fit(X, Y, None), peers, 4, **cost)


def test_five_folds(race, rng):
    X, Y = noisy_signal(rng)
    peers = {"scikit-learn": lambda: RidgeCV(ALPHAS, cv=5).fit(X, Y).coef_}
    cost = normal_equations_cost(20_000, 300, 50)
    race("cross_validate + solve, 5 folds", lambda: chosen_fit(X, Y, 5), peers, 60, **cost)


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
