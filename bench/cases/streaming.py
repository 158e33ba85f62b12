"""Rows that come in chunks."""

import itertools

import numpy as np
import scipy.linalg

import data
import peers
import ridgekit as rk
from case import Case, Race, against_itself


def streamed(chunks):
    accumulator = rk.Accumulator()
    for chunk in chunks:
        accumulator.update(*chunk)
    return accumulator.solve(1.0).coef


def split(size, *arrays):
    firsts = range(0, len(arrays[0]), size)
    return [[array[first : first + size] for array in arrays] for first in firsts]


def accumulate(rng, n, p, chunk, k=1, dtype="float64"):
    chunks = split(chunk, *data.regression(rng, n, p, k, dtype))

    def gram_sums():
        gram, cross = np.eye(p), np.zeros((p, k) if k > 1 else p)
        for X, Y in chunks:
            gram += X.T @ X
            cross += X.T @ Y
        return np.linalg.solve(gram, cross)

    return Race(
        lambda: streamed(chunks),
        {"NumPy Gram sums": gram_sums},
        tolerance=1e-3 if dtype == "float32" else None,
        **peers.direct_cost(n, p, k, dtype),
    )


def with_target_products(rng, n, p, k, chunk):
    """The peer also keeps Y'Y, which a posterior needs and an accumulator always has."""
    chunks = split(chunk, *data.regression(rng, n, p, k))

    def gram_sums():
        gram, cross, targets = np.eye(p), np.zeros((p, k)), np.zeros((k, k))
        for X, Y in chunks:
            gram += X.T @ X
            cross += X.T @ Y
            targets += Y.T @ Y
        return np.linalg.solve(gram, cross)

    return Race(lambda: streamed(chunks), {"NumPy Gram sums": gram_sums})


def beside_solve(rng, n, p, chunk):
    (X, y), weights = data.regression(rng, n, p), data.weights(rng, n)
    chunks = split(chunk, X, y, weights)
    return against_itself(
        lambda: streamed(chunks),
        "one solve",
        lambda: rk.solve(X, y, 1.0, sample_weight=weights).coef,
        same_answer=True,
    )


def one_row(rng, p):
    """Each call adds one row, so only the first answers are comparable."""
    X, y = data.regression(rng, 3 * p, p)
    ours = rk.Ridge(fit_intercept=False).partial_fit(X[: 2 * p], y[: 2 * p])
    inverse = np.asfortranarray(np.linalg.inv(X[: 2 * p].T @ X[: 2 * p] + np.eye(p)))
    coef = inverse @ (y[: 2 * p] @ X[: 2 * p])
    our_rows, their_rows = (itertools.cycle(range(2 * p, 3 * p)) for _ in range(2))

    def partial_fit():
        i = next(our_rows)
        return ours.partial_fit(X[i : i + 1], y[i : i + 1]).coef_.copy()

    def recursive_least_squares():
        i = next(their_rows)
        gain = scipy.linalg.blas.dsymv(1.0, inverse, X[i])
        scale = 1 / (1 + np.einsum("i,i", X[i], gain))
        coef[:] += scale * (y[i] - np.einsum("i,i", X[i], coef)) * gain
        scipy.linalg.blas.dsyr(-scale, gain, a=inverse, overwrite_a=True)
        return coef.copy()

    return Race(partial_fit, {"SciPy, recursive least squares": recursive_least_squares})


def on_dask(rng, n, p, chunk):
    import dask
    import dask.array as da

    X, y = data.regression(rng, n, p)
    X, y = da.from_array(X, (chunk, p), name=False), da.from_array(y, chunk, name=False)
    # The first call imports Dask's modules, and would be taken for a slow one that is made once.
    rk.solve(X[:chunk], y[:chunk], 1.0)

    def gram_sums():
        gram, cross = dask.compute(X.T @ X, X.T @ y)
        return np.linalg.solve(peers.add_to_diagonal(gram, 1.0), cross)

    return Race(lambda: rk.solve(X, y, 1.0).coef, {"Dask Gram sums": gram_sums})


CASES = [
    Case("Accumulator", accumulate, n=2_000, p=20, chunk=1, target=1),
    Case("Accumulator", accumulate, n=100_000, p=20, chunk=100, target=1),
    Case("Accumulator", accumulate, n=20_000, p=200, chunk=100, target=1),
    Case("Accumulator", accumulate, n=20_000, p=50, k=500, chunk=1_000, target=0.9),
    Case(
        "Accumulator, against sums with Y'Y,",
        with_target_products,
        n=20_000,
        p=50,
        k=500,
        chunk=1_000,
    ),
    Case("Accumulator", accumulate, n=500_000, p=30, chunk=10_000, dtype="float32"),
    Case("Accumulator", accumulate, n=20_000, p=500, chunk=5_000),
    Case("Accumulator", beside_solve, n=1_000_000, p=50, chunk=100_000, at_most=1.43),
    Case("Ridge.partial_fit of one row", one_row, p=1_000, target=0.1),
    Case("Ridge.partial_fit of one row", one_row, p=20),
    Case("solve on Dask's threads", on_dask, n=1_000_000, p=30, chunk=100_000),
]
