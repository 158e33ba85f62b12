import numpy as np
import pytest
import scipy.sparse as sp

import exact
import reference
import ridgekit as rk
from problems import MODELS, assert_close, assert_same_fit, model_arguments, one_rank_warning


def scattered(rng, n, p, density):
    places = rng.choice(n * p, round(n * p * density), replace=False).astype(np.int32)
    return sp.csr_array((rng.random(len(places)), np.divmod(places, p)), shape=(n, p))


def sparse_regression(rng, n, p, k, density=0.1):
    X = scattered(rng, n, p, density)
    return X, X @ rng.standard_normal((p, k)) + rng.standard_normal((n, k)) + 1


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(150, 12, 3), (25, 60, 2)])
@pytest.mark.parametrize("density", [0.08, 0.7])
def test_models(rng, backend, model, shape, density):
    X, Y = sparse_regression(rng, *shape, density)
    X = X.tolil()
    X[::2, 1], X[:, -1] = 1.0, 3 + rng.standard_normal((shape[0], 1)) / 9
    X[:, shape[1] // 2 + 1], X[:, 7] = rng.standard_normal((2, shape[0], 1))
    X[3, 2] = Y[5] = Y[7, 0] = np.nan
    for fit_intercept in (False, True):
        arguments = model_arguments(
            model, rng, *shape, fit_intercept=fit_intercept, nan_policy="omit"
        )
        fit = rk.solve(X, Y, **arguments)
        assert_same_fit(fit, *reference.solve(X.toarray(), Y, **arguments))
    assert_close(fit.predict(X.tocsc()), fit.predict(X.toarray()))


def shuffled_with_repeats(X, rng, kind):
    X = X.tocoo()
    order = rng.permutation(2 * X.nnz)
    rows, cols, values = (np.tile(a, 2)[order] for a in (X.row, X.col, X.data / 2))
    if kind == "coo":
        return sp.coo_array((values, (rows, cols)), shape=X.shape)
    outer, inner = (rows, cols) if kind == "csr" else (cols, rows)
    order = np.argsort(outer, kind="stable")
    starts = np.searchsorted(outer[order], np.arange(X.shape[kind == "csc"] + 1))
    return getattr(sp, f"{kind}_array")((values[order], inner[order], starts), shape=X.shape)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
@pytest.mark.parametrize("shape", [(60, 9, 2), (9, 60, 1)])
def test_formats(rng, kind, shape):
    X, Y = sparse_regression(rng, *shape)
    X.data = np.ceil(20 * X.data)
    expected = reference.solve(X.toarray(), Y, 1.0, fit_intercept=True)
    wide_indices, messy = X.asformat(kind, copy=True), shuffled_with_repeats(X, rng, kind)
    if kind == "coo":
        wide_indices = sp.coo_array((X.data, np.array(X.nonzero(), np.int64)), shape=X.shape)
    else:
        wide_indices.indices, wide_indices.indptr = (
            wide_indices.indices.astype(np.int64),
            wide_indices.indptr.astype(np.int64),
        )
    before = messy.data.copy()
    for form in (
        getattr(sp, f"{kind}_matrix")(X),
        wide_indices,
        messy,
        X.astype(np.int8).asformat(kind),
        X.todok(),
    ):
        fit = rk.solve(form, Y, 1.0, fit_intercept=True)
        assert_same_fit(fit, *expected)
        assert_close(fit.predict(form), fit.predict(X.toarray()))
    np.testing.assert_array_equal(messy.data, before)
    assert rk.solve(X.astype(np.float32).asformat(kind), Y, 1).coef.dtype == np.float32
    assert not rk.solve(sp.csr_array(X.shape).asformat(kind), Y, 1).coef.any()


@pytest.mark.parametrize(
    ("kind", "array", "at", "value"),
    [
        ("csr", "indices", 3, 5),
        ("csr", "indices", 0, -1),
        ("csc", "indices", -1, 20),
        ("csr", "indptr", 0, 1),
        ("csr", "indptr", 5, 0),
        ("csc", "indptr", -1, 10**6),
        ("coo", "row", 2, 20),
        ("coo", "col", 2, -7),
    ],
)
def test_malformed_indices(rng, kind, array, at, value):
    X, Y = sparse_regression(rng, 20, 5, 1, 0.6)
    X = X.asformat(kind)
    getattr(X, array)[at] = value
    with pytest.raises(ValueError, match="malformed"):
        rk.solve(X, Y, 1)


def test_bad_values_and_refusals(rng):
    X, Y = sparse_regression(rng, 20, 5, 1)
    with pytest.raises(TypeError, match="sparse"):
        rk.solve_rolling(X, Y, 5, 1)
    X = X.tolil()
    X[7, 3] = np.inf
    for kind in ("csr", "csc"):
        with pytest.raises(ValueError, match="X holds inf at row 7, column 3"):
            rk.solve(X.asformat(kind), Y, 1, nan_policy="omit")


@pytest.mark.parametrize("shape", [(200, 16), (16, 40)])
def test_accuracy_with_a_large_mean_and_near_collinearity(rng, shape):
    X, Y = sparse_regression(rng, *shape, 1)
    X = X.toarray()
    X[:, 0], X[:, 1] = 1e9 + rng.standard_normal(len(X)), 7.0
    X[:, 2] = X[:, 3] * (1 + 1e-4 * rng.standard_normal(len(X)))
    fit = rk.solve(sp.csr_array(X), Y, 1e-9, fit_intercept=True)
    assert exact.share_of_bound(fit.coef, X, Y, 1e-9, fit_intercept=True) <= 1


def test_one_hot_columns_with_an_intercept(rng):
    X = sp.csr_array(np.eye(30)[rng.integers(0, 30, 900)])
    y = rng.standard_normal(900)
    with one_rank_warning():
        assert_same_fit(
            rk.solve(X, y, 0, fit_intercept=True),
            *reference.solve(X.toarray(), y, 0, fit_intercept=True),
        )


@pytest.mark.parametrize("shape", [(90, 12, 2), (15, 50, 2)])
def test_the_other_entry_points(rng, shape):
    X, Y = sparse_regression(rng, *shape)
    groups = np.arange(shape[0]) % 2
    for result in (
        lambda X: rk.posterior(X, Y, 1, fit_intercept=True).predict_std(X),
        lambda X: rk.solve_path(X, Y, [1, 2], fit_intercept=True).coef,
        lambda X: rk.cross_validate(X, Y, [1, 2, 3], fit_intercept=True).errors,
        lambda X: rk.cross_validate(X, Y, [1, 2, 3], cv=3, fit_intercept=True).errors,
        lambda X: rk.solve_groups(X, Y, groups, 1).predict(X, groups),
        lambda X: rk.Accumulator().update(X, Y).solve(1).coef,
    ):
        assert_close(result(X), result(X.toarray()))


@pytest.mark.parametrize("shape", [(6000, 3100, 2), (3100, 6000, 2)])
@pytest.mark.parametrize("model", ["weights", "diagonal", "kronecker", "free features"])
def test_the_gradient_vanishes_when_iterating(rng, shape, model):
    n, _, k = shape
    X, Y = sparse_regression(rng, *shape, 0.004)
    X = sp.hstack([X[:, 1:], 1e6 + rng.standard_normal((n, 1))], format="csr")
    arguments = model_arguments(model, rng, *shape, fit_intercept=True)
    fit = rk.solve(X, Y, **arguments)
    assert "conjugate-gradient" in fit.method
    G = reference.as_matrix(
        arguments.get("noise_precision", 1 / arguments.get("noise_covariance", 1)), k
    )
    H = 0.7 * reference.as_matrix(arguments.get("prior_target_precision"), k)
    pull = np.reshape(arguments.get("sample_weight", 1), (-1, 1)) * (Y - fit.predict(X)) @ G
    prior = (
        np.reshape(arguments.get("prior_precision", 1), (-1, 1))
        * (fit.coef - arguments.get("prior_mean", 0))
        @ H
    )
    assert_close((X.T @ pull)[:-1], prior[:-1], 1e-7)
    np.testing.assert_allclose(pull.mean(axis=0), 0, atol=1e-9)


@pytest.mark.parametrize("shape", [(6000, 3100), (3100, 6000)])
@pytest.mark.parametrize("unit", [1e3, 3e7, 3e10])
def test_iterating_with_a_column_out_of_scale(rng, shape, unit):
    n, p = shape
    others, u = scattered(rng, n, p, 8 / p), rng.random((n, 1))
    y = others @ rng.standard_normal(p) + u[:, 0]
    X, tame = (sp.hstack([others, column], format="csr") for column in (unit * (50 + u), u))
    free = np.append(np.ones(p), 0)
    expected = rk.solve(tame, y, 1, prior_precision=free, fit_intercept=True).predict(tame)
    for prior in (free, None):
        assert_close(
            rk.solve(X, y, 1, prior_precision=prior, fit_intercept=True).predict(X), expected, 1e-7
        )
    assert_close(rk.LinearRegression().fit(X, y).predict(X), y, 1e-6)


def test_repeated_booleans_stay_true():
    X = sp.coo_array((np.ones(2, bool), ([0, 0], [0, 0])))
    assert rk.solve(X, [3], 0).coef == 3


def test_long_columns_are_turned_into_rows(rng, backend):
    X, Y = sparse_regression(rng, 20_000, 60, 1, 0.25)
    X = sp.vstack([sp.csr_array((50, 60)), X], format="csc")
    Y = np.vstack([Y[:50], Y])
    np.testing.assert_array_equal(rk.solve(X, Y, 1).coef, rk.solve(X.tocsr(), Y, 1).coef)
