"""Penalties learned from the evidence."""

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline
from scipy.optimize import minimize_scalar

import data
import ridgekit as rk
from case import Case, Race, against_itself


def best_alpha(values, squares, unexplained, n_free):
    """From the eigenvalues, and the squares of y along the left singular vectors."""

    def loss(log_alpha):
        ratios = values / np.exp(log_alpha)
        return np.log1p(ratios).sum() + n_free * np.log(unexplained + squares @ (1 / (1 + ratios)))

    bounds = np.log(values.mean()) + np.array([-12, 12])
    return np.exp(minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-8}).x)


def by_eigh(X, y):
    X, y = X - X.mean(axis=0, dtype=np.result_type(X, np.float32)), y - y.mean()
    if len(X) > X.shape[1]:
        values, vectors = np.linalg.eigh((X.T @ X).astype(float, copy=False))
        along = vectors.T @ (X.T @ y)
        squares = along**2 / values
        alpha = best_alpha(values, squares, y @ y - squares.sum(), len(X) - 1)
        return vectors @ (along / (values + alpha))
    # Centring leaves one eigenvalue of zero.
    values, vectors = (part[..., 1:] for part in np.linalg.eigh((X @ X.T).astype(float)))
    along = vectors.T @ y
    alpha = best_alpha(values, along**2, 0, len(X) - 1)
    return (vectors @ (along / (values + alpha))).astype(X.dtype) @ X


def evidence(rng, n, p, dtype="float64"):
    X = data.genotypes(rng, n, p) if dtype == "int8" else data.features(rng, n, p, dtype)
    y = data.targets(rng, X)
    return Race(
        lambda: rk.maximize_evidence(X, y, fit_intercept=True).coef,
        {"NumPy eigh" + ", float32" * (dtype == "int8"): lambda: by_eigh(X, y)},
        tolerance=1e-5 if dtype == "float64" else 1e-3,
    )


def splines(rng, n, p):
    """Four smooths, of which the last has no effect. Each gives up a column to the intercept."""
    width, x = max(p // 4, 5), rng.uniform(size=(n, 4))
    knots = np.arange(-3, width + 2) / (width - 2)
    X = np.hstack([BSpline.design_matrix(own, knots, 3).toarray()[:, 1:] for own in x.T])
    y = np.sin(6 * x[:, 0]) + np.exp(2 * x[:, 1]) + np.sin(20 * x[:, 2]) + rng.standard_normal(n)
    steps = np.diff(np.eye(width + 1), 2, axis=0)[:, 1:]
    S = steps.T @ steps
    penalties = [rk.Penalty(slice(j * width, (j + 1) * width), S) for j in range(4)]
    whole = np.kron(np.eye(4), S)
    return against_itself(
        lambda: rk.maximize_evidence(X, y, penalties=penalties, fit_intercept=True).coef,
        "solve",
        lambda: rk.solve(X, y, 10, prior_precision=whole, fit_intercept=True).coef,
    )


def crossed(rng, n, firms, days):
    codes = {"firm": rng.integers(firms, size=n), "day": rng.integers(days, size=n)}
    X = pd.DataFrame(
        {"x": rng.standard_normal(n)} | {k: pd.Categorical(v) for k, v in codes.items()}
    )
    y = X["x"].to_numpy() + rng.standard_normal(n)
    y += rng.standard_normal(firms)[codes["firm"]] + rng.standard_normal(days)[codes["day"]] / 2
    return against_itself(
        lambda: rk.maximize_evidence(X, y, penalties=["firm", "day"], fit_intercept=True).coef,
        "posterior",
        lambda: rk.posterior(X, y, 1, fit_intercept=True).coef,
    )


def bands(rng, n, p):
    X = rng.standard_normal((n, p))
    y = X @ (rng.standard_normal(p) * (np.arange(p) * 3 // p) / p**0.5) + rng.standard_normal(n)
    penalties = np.array_split(np.arange(p), 3)
    return against_itself(
        lambda: rk.maximize_evidence(X, y, penalties=penalties, fit_intercept=True).coef,
        "one alpha",
        lambda: rk.maximize_evidence(X, y, fit_intercept=True).coef,
    )


def per_target(rng, n, p, k):
    X = data.features(rng, n, p)
    Y = X @ (rng.standard_normal((p, k)) * rng.uniform(0.1, 1, k)) + rng.standard_normal((n, k))
    return against_itself(
        lambda: rk.maximize_evidence(X, Y, per_target=True, fit_intercept=True).coef,
        "posterior",
        lambda: rk.posterior(X, Y, np.geomspace(1, 100, k), fit_intercept=True).coef,
    )


def pooled(rng, problems, n, p):
    groups = np.arange(problems).repeat(n)
    X = rng.standard_normal((len(groups), p))
    coef = 1 + rng.standard_normal((problems, p + 1)) @ np.triu(np.full((p + 1, p + 1), 0.4))
    y = (X * coef[groups, :p]).sum(axis=1) + coef[groups, p] + rng.standard_normal(len(X))
    return against_itself(
        lambda: rk.pool_groups(X, y, groups, fit_intercept=True).coef,
        "solve_groups",
        lambda: rk.solve_groups(X, y, groups, 1, fit_intercept=True).coef,
    )


CASES = [
    Case("maximize_evidence", evidence, n=100, p=10),
    Case("maximize_evidence", evidence, n=1_500, p=1_000, target=1.5),
    Case("maximize_evidence", evidence, n=20_000, p=300, target=1.5),
    Case("maximize_evidence", evidence, n=50_000, p=100, dtype="float32"),
    Case("maximize_evidence", evidence, n=400, p=5_000),
    Case("maximize_evidence", evidence, n=2_000, p=50_000, dtype="int8", target=1.6, megabytes=300),
    Case("four spline penalties", splines, n=100_000, p=120, at_most=4),
    Case("crossed categories", crossed, n=200_000, firms=5_000, days=300),
    Case("three bands", bands, n=5_000, p=600),
    Case("three bands", bands, n=600, p=9_000),
    Case("an alpha for each target", per_target, n=2_000, p=300, k=2_000),
    Case("pool_groups", pooled, problems=20_000, n=25, p=3, at_most=25),
    Case("pool_groups", pooled, problems=200, n=1_000, p=10),
]
