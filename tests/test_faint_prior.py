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
