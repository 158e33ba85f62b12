"""Sparse and categorical X."""

import numpy as np
import pandas as pd
from sklearn import linear_model

import data
import peers
import ridgekit as rk
from case import Case, Race
from cases.estimators import fitting


def converged(X, Y, **parameters):
    """At this tolerance their coefficients are about as accurate as ridgekit's iteration."""
    return {
        f"scikit-learn, {solver}": fitting(
            linear_model, "Ridge", X, Y, solver=solver, tol=1e-10, **parameters
        )
        for solver in ("sparse_cg", "lsqr")
    }


def ridge(draw):
    def build(rng, n, p, k=1, layout="CSR", **entries):
        X = draw(rng, n, p, **entries).asformat(layout.lower())
        Y = data.sparse_targets(rng, X, k)
        return Race(fitting(rk, "Ridge", X, Y), converged(X, Y), 1e-6, n_bytes=12 * X.nnz)

    return build


def defaults(rng, n, p, per_row, classes=0):
    """scikit-learn's default tolerance leaves it two or three digits."""
    X = data.tf_idf(rng, n, p, per_row)
    Y = data.sparse_targets(rng, X, classes or 1)
    name, y = ("RidgeClassifier", Y.argmax(axis=1)) if classes else ("Ridge", Y)
    theirs = {"scikit-learn, defaults": fitting(linear_model, name, X, y)}
    return Race(fitting(rk, name, X, y), theirs, 3e-2)


def dummies_at_alpha_0(rng, n, p, blocks):
    """The coefficients are not unique, so the fitted values are compared."""
    X = data.one_hot(rng, n, p, blocks)
    y = data.sparse_targets(rng, X)
    return Race(
        lambda: rk.LinearRegression().fit(X, y).predict(X),
        {"scikit-learn": lambda: linear_model.LinearRegression().fit(X, y).predict(X)},
        1e-2,
    )


def few_columns(rng, n, p, per_row):
    X = data.scattered(rng, n, p, per_row)
    y = data.sparse_targets(rng, X)

    def direct():
        return np.linalg.solve(peers.add_to_diagonal((X.T @ X).toarray(), 1.0), y @ X)

    others = converged(X, y, fit_intercept=False) | {"SciPy": direct}
    return Race(lambda: rk.solve(X, y, 1.0).coef, others, 1e-6)


def with_category(rng, n, p, levels):
    """The peer sums each level's rows, and makes no dummies."""
    X = pd.DataFrame(rng.standard_normal((n, p))).add_prefix("x")
    X["firm"] = pd.Categorical(rng.permutation(np.arange(n) % levels))
    y = rng.standard_normal(n)

    def by_level():
        Z, codes = X.iloc[:, :p].to_numpy(), X["firm"].cat.codes.to_numpy(np.intp)
        sums = np.column_stack([np.bincount(codes, column) for column in (*Z.T, y)])
        means = sums / (np.bincount(codes) + 1.0)[:, None]
        within = np.column_stack([Z.T @ Z + np.eye(p), y @ Z]) - sums[:, :p].T @ means
        slopes = np.linalg.solve(within[:, :p], within[:, p])
        return np.append(slopes, means[:, p] - means[:, :p] @ slopes)

    return Race(lambda: rk.solve(X, y, 1.0).coef, {"NumPy": by_level}, 1e-8)


def path(rng, n, p, per_row, alphas):
    X, grid = data.tf_idf(rng, n, p, per_row), np.logspace(-1, 2, alphas)
    y = data.sparse_targets(rng, X)

    def one_by_one():
        models = (linear_model.Ridge(alpha, solver="sparse_cg", tol=1e-10) for alpha in grid)
        return np.array([model.fit(X, y).coef_ for model in models])

    theirs = {"scikit-learn, sparse_cg": one_by_one}
    return Race(lambda: rk.solve_path(X, y, grid, fit_intercept=True).coef, theirs, 1e-6)


scattered, words, dummies = map(ridge, [data.scattered, data.tf_idf, data.one_hot])
TEXT = {"n": 50_000, "p": 100_000, "per_row": 60}
CASES = [
    Case("Ridge, sparse", scattered, n=200_000, p=1_000, per_row=10, target=1.5),
    Case("Ridge, sparse", scattered, n=100_000, p=200_000, per_row=20, target=1.5),
    Case("Ridge, sparse", scattered, n=2_900, p=100_000, per_row=100, target=1.5),
    Case("Ridge, sparse", scattered, n=50_000, p=2_900, per_row=20, target=1.5),
    Case("Ridge, sparse", scattered, n=20_000, p=5_000, k=10, per_row=20, layout="CSC"),
    Case("Ridge, TF-IDF", words, n=10_000, p=30_000, per_row=60),
    Case("Ridge, TF-IDF", words, n=500, p=5_000, per_row=40),
    Case("Ridge, one-hot", dummies, n=100_000, p=10_000, blocks=3),
    Case("Ridge, TF-IDF", defaults, **TEXT, target=1.3),
    Case("RidgeClassifier, TF-IDF", defaults, **TEXT, classes=20, target=3, headline="Text"),
    Case("LinearRegression, one-hot", dummies_at_alpha_0, n=50_000, p=500, blocks=3, target=1),
    Case("solve, sparse", few_columns, n=1_000, p=50, per_row=5),
    Case("solve, sparse", few_columns, n=300_000, p=100, per_row=5),
    Case("solve, a frame with a category", with_category, n=200_000, p=30, levels=100),
    Case("solve, a frame with a category", with_category, n=100, p=10, levels=4),
    Case("solve_path, TF-IDF", path, n=10_000, p=30_000, per_row=60, alphas=8),
]
