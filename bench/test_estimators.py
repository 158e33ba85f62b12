import glum
import himalaya.ridge
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import linear_model

import ridgekit as rk
from workloads import normal_equations_cost, regression

ALPHAS = np.geomspace(1e-2, 1e4, 20)


def fitting(library, name, *data, **parameters):
    estimator = getattr(library, name)
    return lambda: estimator(**parameters).fit(*data).coef_


def both(name, *data, **parameters):
    """Our contestant, and the peers."""
    theirs = fitting(linear_model, name, *data, **parameters)
    return fitting(rk, name, *data, **parameters), {"scikit-learn": theirs}


def correlated(rng, n, p, n_active):
    """Neighbouring columns have a correlation of 0.9, and few of them matter."""
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = 0.9 * X[:, j - 1] + np.sqrt(1 - 0.9**2) * X[:, j]
    active = rng.choice(p, n_active, replace=False)
    return X, X[:, active] @ rng.standard_normal(n_active) + rng.standard_normal(n)


def test_ridge(race, rng):
    contestants = both("Ridge", *regression(rng, 100, 10, 1))
    race("Ridge().fit 100 × 10", *contestants, 15, **normal_equations_cost(100, 10, 1))


@pytest.mark.parametrize(("cv", "target"), [(None, 4), (5, 60)])
def test_ridge_cv(race, rng, cv, target):
    n, p, k = 20_000, 300, 50
    X, Y, _ = regression(rng, n, p, k)
    Y += X @ rng.standard_normal((p, k)) / 10
    cost = normal_equations_cost(n, p, k)
    if cv is None:
        cost["flops"] += 2 * X.size * (p + len(ALPHAS) * (k + 1))
    label = f"RidgeCV, {f'{cv} folds' if cv else 'leave-one-out'}, {n:,} × {p}, k = {k}"
    ours, peers = both("RidgeCV", X, Y, alphas=ALPHAS, cv=cv)
    if cv:
        options = {"fit_intercept": True, "cv": cv, "solver_params": {"local_alpha": False}}
        peers["himalaya"] = lambda: himalaya.ridge.RidgeCV(ALPHAS, **options).fit(X, Y).coef_.T
    race(
        label,
        ours,
        peers,
        None if cv else target,
        also={"scikit-learn": target} if cv else {},
        **cost,
    )


def test_tall_lasso(race, rng):
    n, p = 20_000, 500
    data, options = correlated(rng, n, p, 50), {"alpha": 0.01, "tol": 1e-8, "max_iter": 100_000}
    ours, peers = both("Lasso", *data, **options)
    peers["scikit-learn, precompute"] = fitting(
        linear_model, "Lasso", *data, precompute=True, **options
    )
    by_glum = glum.GeneralizedLinearRegressor(
        family="normal", alpha=0.01, l1_ratio=1, gradient_tol=1e-7, max_inner_iter=100_000
    )
    peers["glum"] = lambda: by_glum.fit(*data).coef_
    race(f"Lasso {n:,} × {p}", ours, peers, 2, tolerance=1e-4, **normal_equations_cost(n, p, 1))


def test_wide_lasso(race, rng):
    n, p = 1_000, 10_000
    X, y = correlated(rng, n, p, 50)
    contestants = both("Lasso", X, y, alpha=0.05, tol=1e-8, max_iter=100_000)
    race(f"Lasso {n:,} × {p:,}", *contestants, 1.5, tolerance=1e-4, n_bytes=X.nbytes)


@pytest.mark.parametrize(("n", "p", "density"), [(200_000, 1_000, 1e-2), (100_000, 200_000, 1e-4)])
def test_sparse_ridge(race, rng, n, p, density):
    X = sp.random_array(
        (n, p), density=density, format="csr", rng=rng, data_sampler=rng.standard_normal
    )
    y = X @ rng.standard_normal(p) + rng.standard_normal(n)
    # At this tolerance their coefficients are about as accurate as ridgekit's iteration.
    peers = {
        f"scikit-learn, {solver}": fitting(linear_model, "Ridge", X, y, solver=solver, tol=1e-10)
        for solver in ("sparse_cg", "lsqr")
    }
    label = f"Ridge, sparse {n:,} × {p:,} at {100 * density:g}%"
    race(
        label,
        fitting(rk, "Ridge", X, y),
        peers,
        1.5,
        tolerance=1e-7,
        n_bytes=12 * X.nnz,
        most_memory=1e9,
    )
