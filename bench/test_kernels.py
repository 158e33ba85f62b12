import himalaya.kernel_ridge
import numpy as np
import pytest
import scipy.linalg
import sklearn.kernel_ridge
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

import ridgekit as rk


def surface(rng, n, p):
    X = rng.standard_normal((n, p))
    return X, np.sin(X.sum(axis=1) / np.sqrt(p)) + 0.1 * rng.standard_normal(n)


def in_place(X, y, gamma, alpha):
    """One n × n matrix, and SciPy's BLAS throughout."""
    squares = gamma * np.einsum("ij,ij->i", X, X)
    K = scipy.linalg.blas.dgemm(2 * gamma, X, X, trans_b=True)
    K -= squares
    K -= squares[:, None]
    np.exp(K, out=K)
    np.fill_diagonal(K, 1 + alpha)
    factor = scipy.linalg.cho_factor(K, lower=True, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, y, check_finite=False)


@pytest.mark.parametrize(("p", "gamma", "target"), [(16, 1 / 16, 1.3), (2, 0.5, 8)])
def test_exact(race, rng, p, gamma, target):
    X, y = surface(rng, 5000, p)
    race(
        f"KernelRidge 5,000 × {p}",
        lambda: rk.KernelRidge(0.1, kernel="rbf", gamma=gamma).fit(X, y).dual_coef_,
        {
            "NumPy + SciPy": lambda: in_place(X, y, gamma, 0.1),
            "himalaya": lambda: (
                himalaya.kernel_ridge.KernelRidge(
                    0.1,
                    kernel="rbf",
                    kernel_params={"gamma": gamma},
                    solver="conjugate_gradient",
                    solver_params={"tol": 1e-10, "max_iter": 5000},
                )
                .fit(X, y)
                .dual_coef_
            ),
            "scikit-learn": lambda: (
                sklearn.kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=gamma)
                .fit(X, y)
                .dual_coef_
            ),
        },
        target,
        flops=5000**3 / 3 if p > 2 else 0,
        most_memory=1.1 * 8 * 5000**2,
    )


def test_centres(race, rng):
    X, y = surface(rng, 200_000, 8)

    def scikit_learn():
        features = Nystroem(n_components=1000, random_state=0).fit(X)
        ridge = Ridge(fit_intercept=False, copy_X=False).fit(features.transform(X), y)
        return ridge.predict(features.transform(X[:100]))

    race(
        "KernelRidge 200,000 × 8, 1,000 centres",
        lambda: (
            rk.KernelRidge(kernel="rbf", n_centers=1000, random_state=0).fit(X, y).predict(X[:100])
        ),
        {"scikit-learn": scikit_learn},
        2,
        flops=200_000 * 1000**2,
    )


def test_leave_one_out(race, rng):
    X, y = surface(rng, 2000, 8)
    alphas = np.geomspace(1e-3, 1e2, 20)
    search = GridSearchCV(sklearn.kernel_ridge.KernelRidge(kernel="rbf"), {"alpha": alphas}, cv=5)
    race(
        "KernelRidgeCV 2,000 × 8, 20 alphas",
        lambda: rk.KernelRidgeCV(alphas).fit(X, y).predict(X[:100]),
        {"scikit-learn, 5 folds": lambda: search.fit(X, y).predict(X[:100])},
        5,
        tolerance=0.1,  # the two kinds of validation may choose neighbouring alphas
    )


def test_a_million_rows(footprint, rng):
    X, y = surface(rng, 1_000_000, 8)
    estimator = rk.KernelRidge(kernel="rbf", n_centers=1000, random_state=0)
    footprint(
        "KernelRidge 1,000,000 × 8, 1,000 centres", lambda: estimator.fit(X, y), 300e6, flops=1e12
    )
    assert estimator.score(X[:10_000], y[:10_000]) > 0.95
