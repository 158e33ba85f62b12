"""The lasso, the elastic net and non-negative fits."""

import numpy as np
from scipy.optimize import nnls
from sklearn import linear_model

import data
import ridgekit as rk
from case import Case, Race
from cases.estimators import fitting

# At this tolerance scikit-learn's coefficients have about four digits. ridgekit's have more.
CONVERGED = {"tol": 1e-8, "max_iter": 100_000}


def descent(name):
    def build(rng, n, p, alpha, dtype="float64", order="C order"):
        problem = data.regression(rng, n, p, 1, dtype, order)
        options = CONVERGED | {"alpha": alpha} | ({"tol": 1e-5} if dtype == "float32" else {})
        others = {"scikit-learn": fitting(linear_model, name, *problem, **options)}
        if n > p:
            others["scikit-learn, precompute"] = fitting(
                linear_model, name, *problem, precompute=True, **options
            )
        tolerance = 1e-2 if dtype == "float32" else 1e-4
        return Race(fitting(rk, name, *problem, **options), others, tolerance)

    return build


def sparse(rng, n, p, per_row):
    X = data.tf_idf(rng, n, p, per_row).tocsc()
    y = data.sparse_targets(rng, X)
    options = CONVERGED | {"alpha": 0.02 * np.abs(X.T @ (y - y.mean())).max() / n}
    ours, theirs = (fitting(library, "Lasso", X, y, **options) for library in (rk, linear_model))
    # Two rare words of one document can share their coefficient in any way.
    return Race(lambda: X @ ours(), {"scikit-learn": lambda: X @ theirs()}, 1e-4)


def function(rng, n, p, alpha):
    X, y = data.regression(rng, n, p)
    options = CONVERGED | {"alpha": alpha, "fit_intercept": False, "precompute": n > p}
    return Race(
        lambda: rk.solve_lasso(X, y, 2 * n * alpha).coef,
        {"scikit-learn": fitting(linear_model, "Lasso", X, y, **options)},
        1e-4,
    )


def non_negative(rng, n, p):
    X, y = data.regression(rng, n, p)

    def from_gram():
        root = np.linalg.cholesky(X.T @ X)
        return nnls(root.T, np.linalg.solve(root, y @ X))[0]

    return Race(lambda: rk.solve_lasso(X, y, 0.0, positive=True).coef, {"SciPy nnls": from_gram})


def path(rng, n, p):
    X, y = data.regression(rng, n, p)
    options = CONVERGED | {"alphas": np.geomspace(0.5, 0.01, 30)}
    return Race(
        lambda: rk.Lasso.path(X, y, l1_ratio=1, **options)[1],
        {"scikit-learn": lambda: linear_model.Lasso.path(X, y, l1_ratio=1, **options)[1]},
        1e-4,
    )


def search(name):
    """At its default tolerance scikit-learn has a few digits, and only at the larger alphas."""

    def build(rng, n, p):
        problem = data.regression(rng, n, p)
        return Race(
            lambda: getattr(rk, name)().fit(*problem).mse_path_[:50],
            {"scikit-learn": lambda: getattr(linear_model, name)().fit(*problem).mse_path_[:50]},
            3e-2,
        )

    return build


lasso, net = descent("Lasso"), descent("ElasticNet")
CASES = [
    Case("Lasso", lasso, n=100, p=10, alpha=0.05),
    Case("Lasso", lasso, n=20_000, p=500, alpha=0.01, target=2),
    Case("Lasso", lasso, n=1_000, p=10_000, alpha=0.05, target=1.5, headline="A wide lasso"),
    Case("Lasso", lasso, n=5_000, p=1_400, alpha=0.2, order="F order", target=2),
    Case("Lasso", lasso, n=20_000, p=200, alpha=0.02, dtype="float32"),
    Case("Lasso, TF-IDF", sparse, n=20_000, p=50_000, per_row=40),
    Case("Lasso.path, 30 alphas,", path, n=2_000, p=200),
    Case("LassoCV", search("LassoCV"), n=5_000, p=400, target=8),
    Case("LassoCV", search("LassoCV"), n=100, p=1_000),
    Case("ElasticNetCV", search("ElasticNetCV"), n=20_000, p=100),
    Case("ElasticNet", net, n=50_000, p=50, alpha=0.02),
    Case("ElasticNet", net, n=200, p=5_000, alpha=0.2),
    Case("solve_lasso", function, n=600, p=500, alpha=0.02),
    Case("solve_lasso, non-negative,", non_negative, n=10_000, p=200),
]
