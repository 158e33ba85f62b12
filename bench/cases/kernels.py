"""Kernel ridge."""

import numpy as np
import scipy.linalg
import sklearn.kernel_ridge
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import pairwise_kernels

import data
import peers
import ridgekit as rk
from case import Case, Race


def surface(rng, n, p, k=1, dtype="float64"):
    X, Y = data.regression(rng, n, p, k, dtype)
    return X, np.sin(Y)


def rbf_from_products(products, X, Z, gamma):
    products *= 2 * gamma
    products -= gamma * np.einsum("ij,ij->i", Z, Z)
    products -= gamma * np.einsum("ij,ij->i", X, X)[:, None]
    return np.exp(products, out=products)


def numpy_rbf(X, Z, gamma):
    return rbf_from_products(X @ Z.T, X, Z, gamma)


def exact(rng, n, p, k=1, dtype="float64"):
    X, Y = surface(rng, n, p, k, dtype)

    def in_place():
        """One n × n matrix, and SciPy's BLAS throughout."""
        kernel = rbf_from_products(peers.scipy_gram(X.T), X, X, 1 / p)
        return scipy.linalg.cho_solve(peers.scipy_factor(kernel, 0.1), Y, check_finite=False)

    return Race(lambda: rk.KernelRidge(0.1, kernel="rbf").fit(X, Y).dual_coef_, {"SciPy": in_place})


def namesake(rng, n, p, kernel):
    X, y = surface(rng, n, p)
    ours, theirs = (lib.KernelRidge(kernel=kernel) for lib in (rk, sklearn.kernel_ridge))
    return Race(
        lambda: ours.fit(X, y).dual_coef_, {"scikit-learn": lambda: theirs.fit(X, y).dual_coef_}
    )


def nystroem(rng, n, p, centres):
    X, y = surface(rng, n, p)
    ours = rk.KernelRidge(kernel="rbf", n_centers=centres, random_state=0)

    def scikit_learn():
        features = Nystroem(n_components=centres, random_state=0).fit(X)
        ridge = Ridge(fit_intercept=False, copy_X=False).fit(features.transform(X), y)
        return ridge.predict(features.transform(X[:100]))

    return Race(
        lambda: ours.fit(X, y).predict(X[:100]),
        {"scikit-learn": scikit_learn},
        1e-6,
        flops=n * centres**2,
    )


def leave_one_out(rng, n, p):
    (X, y), alphas = surface(rng, n, p), np.geomspace(1e-3, 1e2, 20)

    def numpy():
        values, vectors = np.linalg.eigh(numpy_rbf(X, X, 1 / p))
        variances = 1 / (values[:, None] + alphas)
        duals = vectors @ (variances * (y @ vectors)[:, None])
        return duals[:, np.argmin(((duals / (vectors**2 @ variances)) ** 2).sum(axis=0))]

    return Race(lambda: rk.KernelRidgeCV(alphas).fit(X, y).dual_coef_, {"NumPy eigh": numpy})


def predict(rng, n, p, new_rows, kernel):
    (X, y), new = surface(rng, n, p), data.features(rng, new_rows, p)
    fit = rk.KernelRidge(kernel=kernel).fit(X, y)
    forms = {
        "linear": lambda: new @ (fit.dual_coef_ @ X),
        "rbf": lambda: numpy_rbf(new, X, 1 / p) @ fit.dual_coef_,
    }
    return Race(lambda: fit.predict(new), {"NumPy": forms[kernel]})


def errors(rng, n, p, new_rows):
    (X, y), new = surface(rng, n, p), data.features(rng, new_rows, p)
    ours = rk.KernelRidge(1.0, kernel="rbf", bandwidth=2.0, noise_precision=1.0).fit(X, y)
    process = GaussianProcessRegressor(RBF(2.0), alpha=1.0, optimizer=None).fit(X, y)
    return Race(
        lambda: ours.predict(new, return_std=True),
        {"scikit-learn's Gaussian process": lambda: process.predict(new, return_std=True)},
    )


def matrix(rng, n, p, kernel, dtype="float64"):
    X = data.features(rng, n, p, dtype)
    others = {"scikit-learn": lambda: pairwise_kernels(X, metric=kernel)}
    others |= {"NumPy": lambda: numpy_rbf(X, X, 1 / p)} if kernel == "rbf" else {}
    return Race(lambda: rk.kernel_matrix(X, kernel=kernel), others)


CASES = [
    Case("KernelRidge, rbf,", exact, n=200, p=5),
    Case("KernelRidge, rbf,", exact, n=5_000, p=16, target=2.2, megabytes=220),
    Case("KernelRidge, rbf,", exact, n=5_000, p=2, target=8, megabytes=220),
    Case("KernelRidge, rbf,", exact, n=2_000, p=784, dtype="float32", target=1),
    Case("KernelRidge, rbf,", exact, n=1_500, p=30, k=300),
    Case("KernelRidge", namesake, n=2_000, p=20, kernel="linear"),
    Case("KernelRidge", namesake, n=1_500, p=20, kernel="poly"),
    Case("KernelRidge", namesake, n=1_500, p=20, kernel="laplacian"),
    Case("KernelRidge", nystroem, n=30_000, p=8, centres=500, target=2),
    Case("KernelRidgeCV, 20 alphas,", leave_one_out, n=2_000, p=8),
    Case("KernelRidge.predict", predict, n=5_000, p=50, new_rows=20_000, kernel="linear", target=1),
    Case("KernelRidge.predict", predict, n=2_000, p=16, new_rows=5_000, kernel="rbf"),
    Case("KernelRidge.predict", predict, n=2_000, p=16, new_rows=1, kernel="rbf"),
    Case("KernelRidge.predict with return_std", errors, n=2_000, p=8, new_rows=10, target=1),
    Case("kernel_matrix", matrix, n=2_000, p=20, kernel="rbf"),
    Case("kernel_matrix", matrix, n=2_000, p=500, kernel="rbf", dtype="float32"),
]
