import importlib.util
from functools import partial

import numpy as np
import pytest

import batch_peers as peers
import ridgekit as rk
from workloads import normal_equations_cost, regression

BATCHES = [
    (200_000, 32, 4, 8, 14),
    (50_000, 64, 8, 6, 9),
    (10_000, 128, 16, 2.7, 6.5),
    (2_500, 256, 32, 2.3, 6),
]


def stacked(rng, size, n, p):
    return (
        rng.standard_normal((size, n, p)),
        rng.standard_normal((size, n)),
        rng.uniform(0.5, 2, (size, n)),
    )


@pytest.mark.parametrize("narrower", [0, 1], ids=["even", "odd"])
@pytest.mark.parametrize(("size", "n", "p", "target", "against_numpy"), BATCHES)
def test_batch(race, rng, size, n, p, target, against_numpy, narrower):
    p -= narrower
    X, y, weights = stacked(rng, size, n, p)
    forms = {"NumPy": peers.numpy_batch, "Numba": peers.numba_batch}
    if importlib.util.find_spec("torch"):
        forms["PyTorch"] = peers.torch_batch
    race(
        f"solve_batch {size:,} × ({n} × {p})",
        lambda: rk.solve_batch(X, y, 1.0, sample_weight=weights).coef,
        {name: partial(form, X, y, weights, 1.0) for name, form in forms.items()},
        target,
        also={"NumPy": against_numpy},
        flops=size * normal_equations_cost(n, p, 1)["flops"],
        n_bytes=X.nbytes + y.nbytes + weights.nbytes,
    )


def test_groups(race, rng):
    X, y, _ = regression(rng, 2_000_000, 8, 1)
    groups = rng.permutation(np.arange(len(X)) % 40_000)
    frame, names = peers.as_frame(X, y, group=groups)
    race(
        "solve_groups 2,000,000 × 8, 40,000 groups",
        lambda: rk.solve_groups(X, y, groups, 1.0).coef,
        {
            "NumPy": lambda: peers.numpy_groups(X, y, groups, 1.0),
            "polars-ds": lambda: peers.polars_ds_groups(frame, names, 1.0),
            "polars-ols": lambda: peers.polars_ols_groups(frame, names, 1.0),
        },
        6,
        n_bytes=X.nbytes + y.nbytes + groups.nbytes,
    )


def test_rolling(race, rng):
    X, y, _ = regression(rng, 500_000, 8, 1)
    frame, names = peers.as_frame(X, y)
    race(
        "solve_rolling 500,000 × 8, window 250",
        lambda: rk.solve_rolling(X, y, 250, 1.0).coef[249:],
        {
            "polars-ds": lambda: peers.polars_ds_rolling(frame, names, 250, 1.0),
            "polars-ols": lambda: peers.polars_ols_rolling(frame, names, 250, 1.0),
        },
        10,
        flops=len(X) * normal_equations_cost(2, 8, 1)["flops"],
        n_bytes=2 * (X.nbytes + y.nbytes),
    )


def test_long_trending_windows(race, rng):
    X, y, _ = regression(rng, 500_000, 8, 1)
    prices = np.column_stack([1.7e9 + 60 * np.arange(len(X)), 1e4 + X[:, 1:].cumsum(axis=0)])
    race(
        "solve_rolling, prices and timestamps, window 25,000",
        lambda: rk.solve_rolling(prices, y, 25_000, 1.0, fit_intercept=True).coef,
        {
            "itself, noise, window 250": lambda: (
                rk.solve_rolling(X, y, 250, 1.0, fit_intercept=True).coef
            )
        },
        1 / 1.3,
        tolerance=None,
    )
