"""An alpha far below the rounding of X'X still decides between columns that depend exactly."""

import numpy as np
import pytest
import scipy.sparse

import ridgekit as rk

FITS = {
    "solve": lambda X, Y, alpha: rk.solve(X, Y, alpha, fit_intercept=True).coef,
    "sparse": lambda X, Y, alpha: (
        rk.solve(scipy.sparse.csr_array(X), Y, alpha, fit_intercept=True).coef
    ),
    "factorize": lambda X, Y, alpha: rk.factorize(X, alpha, fit_intercept=True).solve(Y).coef,
    "path": lambda X, Y, alpha: rk.solve_path(X, Y, [alpha, 1], fit_intercept=True).coef[0],
}


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("n_targets", [1, 20])
@pytest.mark.parametrize("dependence", ["equal columns", "every level"])
@pytest.mark.parametrize(("alpha", "tolerance"), [(1e-14, 1e-10), (1e-18, 1e-8), (1e-22, 1e-4)])
def test_dependent_columns_get_the_shortest_fit(fit, n_targets, dependence, alpha, tolerance):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 30))
    if dependence == "equal columns":
        X[:, 1] = X[:, 0]
    else:
        X[:, :16] = np.eye(16)[np.arange(1000) % 16]
    Y = X @ rng.standard_normal((30, n_targets)) + rng.standard_normal((1000, n_targets))
    shortest = np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ (Y - Y.mean(axis=0))
    assert abs(FITS[fit](X, Y, alpha) - shortest).max() < tolerance * abs(shortest).max()


def test_a_held_out_row_may_break_the_dependence():
    rng = np.random.default_rng(0)
    X, Y = 1e4 * rng.standard_normal((1000, 10)), rng.standard_normal((1000, 30))
    X[10:, 1] = X[10:, 0]
    test, train = np.arange(10), np.arange(10, 1000)
    errors = Y[test] - X[test] @ np.linalg.pinv(X[train], 1e-10) @ Y[train]
    found = rk.cross_validate(X, Y, [1e-6], cv=[(train, test)])
    np.testing.assert_allclose(found.errors[0], np.mean(errors**2, axis=0), rtol=1e-8)


@pytest.mark.parametrize("n_targets", [1, 20])
@pytest.mark.parametrize("dependence", ["equal columns", "a rounded sum", "a level of one row"])
def test_leave_one_out_equals_refits_over_a_grid_of_faint_alphas(dependence, n_targets):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((60, 8)), rng.standard_normal((60, n_targets))
    if dependence == "a level of one row":
        X[:, :4] = np.eye(4)[np.append(3, np.arange(59) % 3)]
    else:
        X[:, 0] = X[:, 1] + X[:, 2] * (dependence == "a rounded sum")
    alphas, errors = np.logspace(-20, 4, 13), np.zeros((13, n_targets))
    for i in range(60):
        x, y = np.delete(X, i, axis=0), np.delete(Y, i, axis=0)
        u, s, vt = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
        gains = np.where(s > 1e-10, s / (s**2 + alphas[:, None]), 0)
        fitted = (gains * (vt @ (X[i] - x.mean(axis=0)))) @ u.T @ (y - y.mean(axis=0))
        errors += (fitted + y.mean(axis=0) - Y[i]) ** 2 / 60
    found = rk.cross_validate(X, Y, alphas, fit_intercept=True)
    np.testing.assert_allclose(found.errors, errors, rtol=1e-8)


@pytest.mark.parametrize("alpha", [1e-27, 1e-25, 1e-23, 1e-20])
def test_a_faint_alpha_changes_no_held_out_error_of_a_nearly_square_design(alpha):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((16, 13)), rng.standard_normal(16)
    found, expected = (
        rk.cross_validate(X, y, [least, *np.logspace(-19, -12, 7)], fit_intercept=True).errors[0]
        for least in (alpha, 0)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-8)
