"""Stacks of small problems."""

import numpy as np

import data
import peers
import ridgekit as rk
from case import Case, Race, against_itself


def stack(rng, problems, n, p, k=1, dtype="float64"):
    X, Y = data.regression(rng, problems * n, p, k, dtype)
    return X.reshape(problems, n, p), Y.reshape(problems, n, *Y.shape[1:])


def numpy_batch(X, Y, weights=None):
    _, n, p = X.shape
    turned = (X if weights is None else X * weights[..., None]).swapaxes(1, 2)
    right, identity = Y.reshape(len(Y), n, -1), np.eye(min(n, p), dtype=X.dtype)
    if n >= p or weights is not None:
        coef = np.linalg.solve(turned @ X + np.eye(p, dtype=X.dtype), turned @ right)
    else:
        coef = turned @ np.linalg.solve(X @ turned + identity, right)
    return coef if Y.ndim == 3 else coef[..., 0]


def cost(X, Y, *more):
    flops = len(X) * peers.direct_cost(*X.shape[1:], Y[0, 0].size, X.dtype)["flops"]
    return {"flops": flops, "n_bytes": sum(array.nbytes for array in (X, Y, *more))}


def plain(rng, problems, n, p, k=1, dtype="float64"):
    X, Y = stack(rng, problems, n, p, k, dtype)
    return Race(
        lambda: rk.solve_batch(X, Y, 1.0).coef, {"NumPy": lambda: numpy_batch(X, Y)}, **cost(X, Y)
    )


def weighted(rng, problems, n, p):
    from compiled_peers import numba_batch

    (X, y), weights = stack(rng, problems, n, p), data.weights(rng, (problems, n))
    numba_batch(X[:2], y[:2], weights[:2])
    return Race(
        lambda: rk.solve_batch(X, y, 1.0, sample_weight=weights).coef,
        {"NumPy": lambda: numpy_batch(X, y, weights), "Numba": lambda: numba_batch(X, y, weights)},
        **cost(X, y, weights),
    )


def shared(rng, problems, n, p):
    X, Y = data.regression(rng, n, p, problems)
    Y = np.ascontiguousarray(Y.T)
    return Race(
        lambda: rk.solve_batch(X[None], Y, 1.0).coef,
        {
            f"{name}, one factor": lambda form=form: form(X, Y.T, 1.0).T
            for name, form in peers.ridge_forms(n, p, problems).items()
        },
    )


def bootstrap(rng, problems, n, p):
    from cases.missing import stacked

    X, y = data.regression(rng, n, p)
    counts = rng.poisson(1.0, (problems, n)).astype(float)
    Y = np.broadcast_to(y[:, None], (n, problems))
    return Race(
        lambda: rk.solve_batch(X[None], y[None], 1.0, sample_weight=counts).coef,
        {"NumPy": lambda: stacked(X, Y, counts.T).T},
    )


def predict(rng, problems, n, p):
    X, y = stack(rng, problems, n, p)
    fits = rk.solve_batch(X, y, 1.0)
    return Race(lambda: fits.predict(X), {"NumPy": lambda: (X @ fits.coef[..., None])[..., 0]})


def option(rng, problems, n, p, change, k=1):
    X, Y = stack(rng, problems, n, p, k)
    own_X, own_Y, alpha, model = X, Y, 1.0, {}
    if change == "a prior each":
        model = {"prior_precision": np.eye(p) * data.weights(rng, (problems, 1, 1)) + 0.1}
    elif change == "NaN in Y":
        own_Y, model = np.where(rng.random(Y.shape) < 0.05, np.nan, Y), {"nan_policy": "omit"}
    elif change == "a constant column at alpha 0":
        own_X, alpha, model = X.copy(), 0.0, {"fit_intercept": True}
        own_X[..., -1] = 1
    elif change == "a repeated column at alpha 0":
        own_X, alpha = X.copy(), 0.0
        own_X[..., -1] = X[..., 0]
    elif change == "HC3 errors":
        model = {"errors": "HC3"}
    else:
        model = {"return_std": True}
    return against_itself(
        lambda: rk.solve_batch(own_X, own_Y, alpha, **model),
        "a plain batch",
        lambda: rk.solve_batch(X, Y, 1.0),
    )


WEIGHTED, TYPICAL = "solve_batch with weights", {"problems": 20_000, "n": 64, "p": 8}
CASES = [
    Case(WEIGHTED, weighted, problems=200_000, n=32, p=4, target=14),
    Case(WEIGHTED, weighted, problems=200_000, n=32, p=3, target=14),
    Case(WEIGHTED, weighted, problems=50_000, n=64, p=8, target=6, headline="Many small fits"),
    Case(WEIGHTED, weighted, problems=50_000, n=64, p=7, target=6),
    Case(WEIGHTED, weighted, problems=10_000, n=128, p=16, target=2.7),
    Case(WEIGHTED, weighted, problems=10_000, n=128, p=15, target=2.7),
    Case(WEIGHTED, weighted, problems=2_500, n=256, p=32, target=2.3),
    Case(WEIGHTED, weighted, problems=2_500, n=256, p=31, target=2.3),
    Case("solve_batch", plain, problems=10, n=30, p=3),
    Case("solve_batch", plain, problems=20_000, n=5, p=50, target=3),
    Case("solve_batch", plain, problems=20_000, n=64, p=8, dtype="float32"),
    Case("solve_batch", plain, problems=300, n=300, p=80),
    Case("solve_batch", plain, problems=500, n=50, p=5, k=300),
    Case("solve_batch, shared X,", shared, problems=500, n=500, p=100, target=1.5),
    Case("solve_batch, bootstrap,", bootstrap, problems=2_000, n=1_000, p=10),
    Case("BatchFit.predict", predict, **TYPICAL),
    Case("solve_batch", option, **TYPICAL, change="a prior each", at_most=1.5),
    Case("solve_batch", option, **TYPICAL, k=3, change="NaN in Y", at_most=3),
    Case("solve_batch", option, **TYPICAL, change="a constant column at alpha 0", at_most=4),
    Case("solve_batch", option, **TYPICAL, change="return_std"),
    Case("solve_batch", option, **TYPICAL, change="a repeated column at alpha 0"),
    Case("solve_batch", option, **TYPICAL, change="HC3 errors"),
]
