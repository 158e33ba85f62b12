"""Calls that must not repeat the work of earlier ones."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import ridgekit as rk


def test_kernel_errors(race, rng):
    X, new = rng.standard_normal((2000, 8)), rng.standard_normal((10, 8))
    y = np.sin(X.sum(axis=1) / 3) + rng.standard_normal(len(X))
    ours = rk.KernelRidge(1.0, kernel="rbf", bandwidth=2.0, noise_precision=1.0).fit(X, y)
    process = GaussianProcessRegressor(RBF(2.0), alpha=1.0, optimizer=None).fit(X, y)
    race(
        "KernelRidge.predict with return_std, 10 rows on 2,000 × 8",
        lambda: ours.predict(new, return_std=True),
        {"scikit-learn's Gaussian process": lambda: process.predict(new, return_std=True)},
        1,
    )


def test_linear_kernel(race, rng):
    X, new = rng.standard_normal((5000, 50)), rng.standard_normal((20_000, 50))
    ours = rk.KernelRidge().fit(X, X.sum(axis=1) + rng.standard_normal(len(X)))
    race(
        "KernelRidge.predict, linear, 20,000 rows on 5,000 × 50",
        lambda: ours.predict(new),
        {"NumPy": lambda: new @ (ours.dual_coef_ @ X)},
        1,
        n_bytes=new.nbytes,
    )


@pytest.mark.parametrize("p", [1000])
def test_one_row(race, rng, p):
    """Each call adds one row. The answers are compared once both have seen the same ones."""
    X = rng.standard_normal((3 * p, p))
    y = X @ rng.standard_normal(p) + rng.standard_normal(len(X))
    ours = rk.Ridge(fit_intercept=False).partial_fit(X[: 2 * p], y[: 2 * p])
    inverse = np.asfortranarray(np.linalg.inv(X[: 2 * p].T @ X[: 2 * p] + np.eye(p)))
    coef = inverse @ (y[: 2 * p] @ X[: 2 * p])
    our_rows, their_rows = (itertools.cycle(range(2 * p, 3 * p)) for _ in range(2))

    def partial_fit():
        i = next(our_rows)
        return ours.partial_fit(X[i : i + 1], y[i : i + 1]).coef_

    def recursive_least_squares():
        i = next(their_rows)
        gain = scipy.linalg.blas.dsymv(1.0, inverse, X[i])
        scale = 1 / (1 + np.einsum("i,i", X[i], gain))
        coef[:] += scale * (y[i] - np.einsum("i,i", X[i], coef)) * gain
        scipy.linalg.blas.dsyr(-scale, gain, a=inverse, overwrite_a=True)
        return coef.copy()

    race(
        f"Ridge.partial_fit, one row of {p:,}",
        partial_fit,
        {"recursive least squares in SciPy's BLAS": recursive_least_squares},
        0.1,
    )
