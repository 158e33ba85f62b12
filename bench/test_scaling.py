"""Ten times the rows or problems may take at most 13 times as long."""

import numpy as np
import pytest
import scipy.sparse as sp

import ridgekit as rk
from workloads import regression


def on_table(fit, p, k=1):
    def prepare(rng, n):
        X, Y, _ = regression(rng, n, p, k)
        return lambda: fit(X, Y)

    return prepare


def batch(rng, size):
    X, y = rng.standard_normal((size, 32, 4)), rng.standard_normal((size, 32))
    return lambda: rk.solve_batch(X, y, 1.0)


def groups(rng, n):
    X, y, _ = regression(rng, n, 8, 1)
    labels = rng.permutation(np.arange(n) // 50)
    return lambda: rk.solve_groups(X, y, labels, 1.0)


def wide(rng, p):
    X, Y, _ = regression(rng, 500, p, 8)
    return lambda: rk.solve(X, Y, 1.0)


def sparse(rng, n):
    X, y = sp.random_array((n, 1000), density=0.01, format="csr", rng=rng), rng.standard_normal(n)
    return lambda: rk.solve(X, y, 1.0)


ALPHAS = np.geomspace(1e-2, 1e4, 20)
JOBS = {
    "solve, rows": (1_000_000, on_table(lambda X, Y: rk.solve(X, Y, 1.0), 20, 4)),
    "solve, features": (20_000, wide),
    "sparse solve, rows": (200_000, sparse),
    "solve_batch, problems": (200_000, batch),
    "solve_groups, rows": (2_000_000, groups),
    "solve_rolling, rows": (500_000, on_table(lambda X, y: rk.solve_rolling(X, y, 250, 1.0), 8)),
    "cross_validate, rows": (
        20_000,
        on_table(lambda X, Y: rk.cross_validate(X, Y, ALPHAS), 300, 50),
    ),
    "solve_lasso, rows": (20_000, on_table(lambda X, y: rk.solve_lasso(X, y, 400), 500)),
}


@pytest.mark.parametrize("name", JOBS)
def test_ten_times(race, rng, name):
    size, prepare = JOBS[name]
    peers = {f"itself at {size:,}": prepare(rng, size)}
    race(f"{name} × 10", prepare(rng, 10 * size), peers, 1 / 13, tolerance=None)
