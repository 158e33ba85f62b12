"""One more row, column or target, at the sizes where a route changes.

A step may cost half as much again as the work that it adds. A cost far under 1 is a step too.
"""

import numpy as np

import data
import ridgekit as rk
from case import Case, against_itself
from cases.batches import stack
from cases.search import ALPHAS

LARGEST_STEP = 1.5
# A label takes these three for a whole shape.
NAMES = {"n": "rows", "p": "features", "problems": "members"}


def step(title, prepare, axis, last, power=1, **sizes):
    """`prepare(rng, **sizes)` returns the call, here with `axis` at `last` and at one more.

    The work grows as that size to `power`. Only the other sizes are redrawn.
    """

    def build(rng, **drawn):
        others = dict(zip(sizes, drawn.values(), strict=True))
        before, after = (prepare(rng, **others, **{axis: size}) for size in (last, last + 1))
        return against_itself(after, f"{axis} = {last:,}", before)

    at_most = round(LARGEST_STEP * (1 + 1 / last) ** power, 2)
    named = {NAMES.get(key, key): size for key, size in sizes.items()}
    return Case(f"{title} at {axis} = {last + 1:,}", build, at_most=at_most, **named)


def on_table(fit, **fixed):
    def prepare(rng, **sizes):
        X, Y = data.regression(rng, **sizes, **fixed)
        return lambda: fit(X, Y)

    return prepare


def batch(**fixed):
    def prepare(rng, problems, **sizes):
        X, Y = stack(rng, problems, **sizes, **fixed)
        return lambda: rk.solve_batch(X, Y, 1.0)

    return prepare


def shared(rng, problems, n, p):
    X, Y = data.features(rng, n, p), rng.random((problems, n))
    return lambda: rk.solve_batch(X[None], Y, 1.0)


def rolling(rng, n, p=1, window=250):
    X, y = data.regression(rng, n, p)
    return lambda: rk.solve_rolling(X, y, window, 1.0)


def own_weights(rng, n, p, k):
    (X, Y), weights = data.regression(rng, n, p, k), data.weights(rng, (n, k))
    return lambda: rk.solve(X, Y, 1.0, sample_weight=weights)


def sparse(rng, n, p, k=1):
    X, Y = data.scattered(rng, n, p, 10), rng.random((n, k))
    return lambda: rk.solve(X, Y, 1.0)


def path(rng, alphas, **sizes):
    return on_table(lambda X, y: rk.solve_path(X, y, np.logspace(-1, 2, alphas)))(rng, **sizes)


solve = on_table(lambda X, Y: rk.solve(X, Y, 1.0))
search = on_table(lambda X, Y: rk.cross_validate(X, Y, ALPHAS))
lasso = on_table(lambda X, y: rk.solve_lasso(X, y, 0.1 * len(X)))
CASES = [
    *(step("solve", solve, "p", last, 2, n=60_000) for last in (4, 7, 21, 23, 28)),
    step("solve", solve, "p", 144, 2, n=5_000),
    step("solve", solve, "k", 95, n=200, p=2_000),
    step("solve_path", path, "alphas", 6, n=1_000, p=200),
    step("cross_validate", search, "k", 95, n=1_500, p=100),
    step("solve, own weights", own_weights, "p", 55, 2, n=1_000, k=32),
    step("solve, own weights", own_weights, "k", 144, n=5_000, p=20),
    step("solve, sparse", sparse, "k", 32, n=8_000, p=2_000),
    step("solve, sparse", sparse, "p", 3_000, n=20_000),
    step("solve_lasso", lasso, "p", 400, 2, n=2_000),
    step("solve_batch of 10 features", batch(p=10), "n", 4_096, problems=48),
    step("solve_batch of 64 features", batch(p=64), "n", 1_024, problems=48),
    step("solve_batch of 200 rows", batch(n=200), "p", 96, 2, problems=96),
    step("solve_batch of 20 rows", batch(n=20), "p", 307, problems=128),
    step("solve_batch of 50 × 5", batch(n=50, p=5), "k", 64, problems=200),
    step("solve_batch, shared X", shared, "p", 11, problems=2_000, n=300),
    step("solve_rolling", rolling, "p", 4, 2, n=50_000),
    step("solve_rolling", rolling, "window", 2_048, 0, n=200_000),
]
