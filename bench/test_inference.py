import numpy as np
import pytest
from scipy.linalg import cho_factor, solve_triangular
from scipy.optimize import minimize_scalar

import ridgekit as rk


def with_signal(rng, X, n_causes):
    """A target of which the first columns explain half."""
    signal = X[:, :n_causes] @ rng.standard_normal(n_causes)
    return signal / signal.std() + rng.standard_normal(len(X))


def best_alpha(values, squares, unexplained, n_free):
    """From the eigenvalues, and the squares of y along the left singular vectors."""

    def loss(log_alpha):
        ratios = values / np.exp(log_alpha)
        return np.log1p(ratios).sum() + n_free * np.log(unexplained + squares @ (1 / (1 + ratios)))

    bounds = np.log(values.mean()) + np.array([-12, 12])
    return np.exp(minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-8}).x)


def tall_evidence(X, y):
    X, y = X - X.mean(axis=0), y - y.mean()
    values, vectors = np.linalg.eigh(X.T @ X)
    along = vectors.T @ (X.T @ y)
    squares = along**2 / values
    alpha = best_alpha(values, squares, y @ y - squares.sum(), len(X) - 1)
    return vectors @ (along / (values + alpha))


def wide_evidence(X, y):
    X, y = X.astype(np.float32), y - y.mean()
    X -= X.mean(axis=0)
    # Centring leaves one eigenvalue of zero.
    values, vectors = (part[..., 1:] for part in np.linalg.eigh((X @ X.T).astype(float)))
    along = vectors.T @ y
    alpha = best_alpha(values, along**2, 0, len(X) - 1)
    return (vectors @ (along / (values + alpha))).astype(np.float32) @ X


@pytest.mark.parametrize(("n", "p"), [(1500, 1000), (20_000, 300)])
def test_tall_evidence(race, rng, n, p):
    X = rng.standard_normal((n, p))
    y = with_signal(rng, X, p)
    race(
        f"maximize_evidence {n:,} × {p:,}",
        lambda: rk.maximize_evidence(X, y, fit_intercept=True).coef,
        {"NumPy eigh": lambda: tall_evidence(X, y)},
        1.5,
        tolerance=1e-5,
    )


@pytest.mark.parametrize(("n", "p"), [(2000, 50_000)])
def test_wide_evidence(race, rng, n, p):
    # Genotypes, each row related to the others of its family.
    families = rng.integers(2, size=(n // 10, p), dtype=np.int8)
    X = np.repeat(families, 10, axis=0) + rng.integers(2, size=(n, p), dtype=np.int8)
    y = with_signal(rng, X, 500)
    race(
        f"maximize_evidence int8 {n:,} × {p:,}",
        lambda: rk.maximize_evidence(X, y, fit_intercept=True).coef,
        {"NumPy float32 Gram and eigh": lambda: wide_evidence(X, y)},
        0.8,
        tolerance=1e-3,
        most_memory=300e6,
    )


def wide_errors(X, y, new):
    """At alpha 1 and a noise variance of 1: of the coefficients, then of any new rows."""
    gram = X @ X.T
    gram[np.diag_indices_from(gram)] += 1
    lower = cho_factor(gram, lower=True, check_finite=False)[0]
    whitened = solve_triangular(lower, X, lower=True, check_finite=False)
    coef = solve_triangular(lower, y, lower=True, check_finite=False) @ whitened
    seen = new @ whitened.T
    of_rows = np.einsum("ij,ij->i", new, new) - np.einsum("ij,ij->i", seen, seen)
    return np.concatenate(
        [coef, np.sqrt(1 - np.einsum("ij,ij->j", whitened, whitened)), of_rows**0.5]
    )


@pytest.mark.parametrize("n_new", [0, 300])
def test_wide_posterior(race, rng, n_new):
    X, new = rng.standard_normal((300, 10_000)), rng.standard_normal((n_new, 10_000))
    y = with_signal(rng, X, 100)

    def ours():
        fit = rk.posterior(X, y, 1.0, noise_precision=1.0)
        return np.concatenate([fit.coef, fit.coef_std, fit.predict_std(new) if n_new else []])

    race(
        "posterior with coef_std 300 × 10,000" + ", then predict_std" * (n_new > 0),
        ours,
        {"NumPy": lambda: wide_errors(X, y, new)},
        1.2,
    )
