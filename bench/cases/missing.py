"""Targets with their own missing rows or weights."""

import numpy as np

import data
import peers
import ridgekit as rk
from case import Case, Race

STACKED_UP_TO = 150  # features, up to which the products of their pairs are worth forming


def stacked(X, Y, weights, block=1000):
    """Every target's Gram matrix from products with the pairs of columns, and one stacked solve."""
    p = X.shape[1]
    i, j = np.triu_indices(p)
    sums, pairs = 0, np.empty((len(i), min(block, len(X))))
    for first in range(0, len(X), block):
        columns = np.ascontiguousarray(X[first : first + block].T)
        used = pairs[:, : columns.shape[1]]
        for row, at in enumerate(np.flatnonzero(i == j)):
            np.multiply(columns[row], columns[row:], out=used[at : at + p - row])
        sums += used @ weights[first : first + block]
    grams = np.empty((Y.shape[1], p, p))
    grams[:, i, j] = grams[:, j, i] = sums.T
    grams += np.eye(p)
    return np.linalg.solve(grams, ((weights * Y).T @ X)[..., None])[..., 0].T


def less_missing_rows(X, Y, seen):
    gram, cross = peers.add_to_diagonal(X.T @ X, 1.0), Y.T @ X
    grams = np.empty((Y.shape[1], *gram.shape))
    for own, gaps in zip(grams, ~seen.T, strict=True):
        rows = X[gaps]
        np.subtract(gram, rows.T @ rows, out=own)
    return np.linalg.solve(grams, cross[..., None])[..., 0].T


def each_weighted(X, Y, weights):
    cross, coef = (weights * Y).T @ X, []
    for roots, right in zip(np.sqrt(weights.T), cross, strict=True):
        rows = X * roots[:, None]
        coef.append(np.linalg.solve(peers.add_to_diagonal(rows.T @ rows, 1.0), right))
    return np.transpose(coef)


def kernel_blocks(X, Y, seen):
    kernel, dual = peers.add_to_diagonal(X @ X.T, 1.0), np.zeros(Y.shape[::-1])
    for own, y, rows in zip(dual, Y.T, seen.T, strict=True):
        own[rows] = np.linalg.solve(kernel[rows][:, rows], y[rows])
    return (dual @ X).T


def kernel_diagonals(X, Y, weights):
    kernel = X @ X.T
    dual = [
        np.linalg.solve(peers.add_to_diagonal(kernel.copy(), 1 / own), y)
        for y, own in zip(Y.T, weights.T, strict=True)
    ]
    return (np.array(dual) @ X).T


def gaps(rng, n, p, k, missing=0.1):
    X, Y = data.regression(rng, n, p, k)
    Y[rng.random(Y.shape) < missing] = np.nan

    def peer(form):
        def run():
            seen = ~np.isnan(Y)
            return form(X, np.where(seen, Y, 0), seen)

        return run

    forms = {"NumPy": less_missing_rows if n >= p else kernel_blocks}
    forms |= {"NumPy, stacked": stacked} if p <= min(n, STACKED_UP_TO) else {}
    return Race(
        lambda: rk.solve(X, Y, 1.0, nan_policy="omit").coef,
        {name: peer(form) for name, form in forms.items()},
    )


def own_weights(rng, n, p, k):
    (X, Y), weights = data.regression(rng, n, p, k), data.weights(rng, (n, k))
    forms = {"NumPy": each_weighted if n >= p else kernel_diagonals}
    forms |= {"NumPy, stacked": stacked} if p <= min(n, STACKED_UP_TO) else {}
    return Race(
        lambda: rk.solve(X, Y, 1.0, sample_weight=weights).coef,
        {name: lambda form=form: form(X, Y, weights) for name, form in forms.items()},
    )


def gaps_in_rows(rng, n, p):
    X, y = data.regression(rng, n, p)
    X[rng.integers(n, size=n // 10), rng.integers(p, size=n // 10)] = np.nan

    def numpy():
        kept = ~np.isnan(X @ np.ones(p))
        return peers.numpy_ridge(X[kept], y[kept], 1.0)

    return Race(lambda: rk.solve(X, y, 1.0, nan_policy="omit").coef, {"NumPy": numpy})


SHAPES = [(1_000, 10, 2_000), (10_000, 100, 200), (200, 5_000, 100)]
CASES = [
    *(Case("solve, NaN in Y,", gaps, n=n, p=p, k=k, target=2) for n, p, k in SHAPES),
    *(Case("solve, own weights,", own_weights, n=n, p=p, k=k, target=2) for n, p, k in SHAPES),
    Case("solve, NaN in Y,", gaps, n=100, p=5, k=4),
    Case("solve, NaN in Y,", gaps, n=200_000, p=10, k=5),
    Case("solve, NaN in Y,", gaps, n=3_000, p=400, k=30, missing=0.01),
    Case("solve, NaN in Y,", gaps, n=5_000, p=30, k=300, missing=0.7),
    Case("solve, own weights,", own_weights, n=50_000, p=30, k=4),
    Case("solve, NaN in X,", gaps_in_rows, n=200_000, p=30),
]
