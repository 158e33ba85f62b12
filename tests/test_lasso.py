import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp

import reference
import ridgekit as rk
from lasso_oracle import minimiser
from problems import MODELS, assert_close, model_arguments, regression


def assert_optimal(fit, X, Y, l1, positive=False, **arguments):
    """The subgradient conditions, from the reference's whole system."""
    parts = reference.system(X, Y, **{"alpha": 0.0, **arguments})
    size = parts.p * parts.k
    flat = np.append(fit.coef, fit.intercept)[: len(parts.right)]
    pull = 2 * (parts.right - (parts.data + parts.prior) @ flat)
    slack = 1e-7 * np.abs(parts.right).max()
    np.testing.assert_allclose(pull[size:], 0, atol=slack)
    bound, deviation = np.repeat(np.broadcast_to(l1, parts.p), parts.k), (flat - parts.mean)[:size]
    assert (pull[:size] - np.where(deviation >= 0, bound, -bound) <= slack).all()
    may_fall = flat[:size] > 0 if positive else slice(None)
    assert (-pull[:size] - np.where(deviation <= 0, bound, -bound) <= slack)[may_fall].all()
    assert not positive or (fit.coef >= 0).all()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(50, 9, 3), (15, 40, 2)])
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_models(rng, model, shape, positive, form):
    X, Y = regression(rng, *shape)
    X[rng.random(X.shape) < 0.5] = 0
    X[3, 1] = Y[5] = Y[7, 0] = np.nan
    l1 = rng.uniform(0, 20, shape[1]) * (np.arange(shape[1]) > 0)
    for fit_intercept in (False, True):
        arguments = model_arguments(
            model, rng, *shape, fit_intercept=fit_intercept, nan_policy="omit"
        )
        fit = rk.solve_lasso(form(X), Y, l1, positive=positive, **arguments)
        assert_optimal(fit, X, Y, l1, positive, **arguments)


@pytest.mark.parametrize("shape", [(400, 150), (60, 700), (600, 520)])
@pytest.mark.parametrize("share", [0.3, 1e-2, 1e-4])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csc_array])
def test_correlated_and_repeated_columns(rng, isa, shape, share, form):
    X = rng.standard_normal(shape) + 5 * rng.standard_normal((shape[0], 1))
    X[:, 1], X[:, 2], X[:, 3] = X[:, 0], 0, 4
    y = X[:, :20] @ rng.standard_normal(20) + rng.standard_normal(shape[0])
    l1 = share * 2 * np.abs(X.T @ (y - y.mean())).max()
    fit = rk.solve_lasso(form(X), y, l1, fit_intercept=True)
    assert_optimal(fit, X, y, l1, fit_intercept=True)
    assert 0 < np.count_nonzero(fit.coef) < shape[1] - 1


@pytest.mark.parametrize("shape", [(50, 8, 1), (12, 30, 1)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_large_mean_changes_only_the_intercept(rng, shape, form):
    X, Y = (np.round(8 * a) for a in regression(rng, *shape))
    near, far = (
        rk.solve_lasso(form(X + shift), Y + shift, 300, fit_intercept=True, tol=1e-12)
        for shift in (0, 1e11)
    )
    assert_close(far.coef, near.coef, 1e-9)


def test_limits_of_the_penalty(rng):
    X, Y = regression(rng, 40, 6, 1)
    y = Y[:, 0]
    np.testing.assert_array_equal(rk.solve_lasso(X, y, 0, 2).coef, rk.solve(X, y, 2).coef)
    assert_close(rk.solve_lasso(X, y, 0, positive=True).coef, scipy.optimize.nnls(X, y)[0])
    np.testing.assert_array_equal(
        rk.solve_lasso(X, y, 1e9, prior_mean=np.arange(6)).coef, np.arange(6)
    )


def test_prostate(table):
    frame = table("prostate")
    X, train = frame.iloc[:, :8].to_numpy(), frame["train"].to_numpy() == 1
    Z, y = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1), frame["lpsa"].to_numpy()
    fit = rk.solve_lasso(
        Z[train], y[train], 2 * 67 * 0.2092 * Z[train].std(axis=0), fit_intercept=True
    )
    np.testing.assert_allclose(
        [fit.intercept, *fit.coef], [2.468, 0.533, 0.169, 0, 0.002, 0.094, 0, 0, 0], atol=5e-4
    )
    assert np.mean((fit.predict(Z[~train]) - y[~train]) ** 2) == pytest.approx(0.479, abs=5e-4)


def test_stopping_early_warns_and_bad_input_raises(rng):
    X, Y = regression(rng, 300, 200, 1)
    with pytest.warns(rk.ConvergenceWarning, match="max_iter"):
        rk.solve_lasso(X, Y, 1, max_iter=1)
    for arguments, message in [
        ({"l1": -1}, "l1 holds -1"),
        ({"l1": [1, 2]}, "l1 has shape"),
        ({"tol": -1}, "tol"),
        ({"max_iter": 0}, "max_iter"),
    ]:
        with pytest.raises(ValueError, match=message):
            rk.solve_lasso(X, Y, **{"l1": 1, **arguments})
    X[4, 7] = np.nan
    for rows in (9, 300):
        with pytest.raises(ValueError, match="X holds NaN at row 4, column 7"):
            rk.solve_lasso(X[:rows], Y[:rows], 1)


@pytest.mark.parametrize("noise", [1e-5, 1e-6, 1e-8, 0])
def test_positive_least_squares_on_nearly_collinear_columns(rng, noise):
    for _ in range(12):
        flat = rng.standard_normal((200, 3)) @ rng.standard_normal((3, 20))
        X = flat + noise * rng.standard_normal((200, 20))
        y = X[:, 0] + rng.standard_normal(200)
        fit = rk.solve_lasso(X, y, 0, positive=True)
        if noise:
            least = scipy.optimize.nnls(X, y)[1]
        else:
            least = np.linalg.norm(y - flat @ scipy.optimize.lsq_linear(flat, y, (0, 1e3)).x)
        assert np.linalg.norm(y - fit.predict(X)) <= least * (1 + 1e-4)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("n", "p"), [(6, 9), (20, 5)])
def test_a_prior_mean_on_a_large_column_does_not_loosen_the_tolerance(rng, n, p, form):
    X, y, mean = rng.standard_normal((n, p)), rng.standard_normal(n), rng.uniform(1, 2, p)
    X[:, 3] *= 1e5
    expected = rk.solve(X, y, 1.0, prior_mean=mean).coef
    assert_close(rk.solve_lasso(form(X), y, 1e-12, 1.0, prior_mean=mean).coef, expected, 1e-8)
    X[:, 3] *= 1e8
    coef = rk.solve_lasso(form(X), y, 1e-12, 1.0, prior_mean=mean).coef
    expected, _ = minimiser(X, y[:, None], 1e-12, coef, alpha=1.0, prior_mean=mean)
    np.testing.assert_allclose(coef, expected[:, 0], rtol=1e-8)
