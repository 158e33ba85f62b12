"""Penalties learned from the evidence."""

import numpy as np
from scipy.optimize import minimize_scalar

import data
import ridgekit as rk
from case import Case, Race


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


CASES = [
    Case("maximize_evidence", evidence, n=100, p=10),
    Case("maximize_evidence", evidence, n=1_500, p=1_000, target=1.5),
    Case("maximize_evidence", evidence, n=20_000, p=300, target=1.5),
    Case("maximize_evidence", evidence, n=50_000, p=100, dtype="float32"),
    Case("maximize_evidence", evidence, n=400, p=5_000),
    Case("maximize_evidence", evidence, n=2_000, p=50_000, dtype="int8", target=1.6, megabytes=300),
]
