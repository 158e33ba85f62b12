"""What kernel estimators keep between calls, and that keeping it changes no answer."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import ridgekit as rk
from problems import assert_close, regression
from ridgekit import _native


def count_calls(monkeypatch, name):
    calls, original = [], getattr(_native.core, name)
    monkeypatch.setattr(_native.core, name, lambda *given: calls.append(1) or original(*given))
    return calls


@pytest.mark.parametrize(
    ("parameters", "factorisation"),
    [
        ({}, "KernelPosterior"),
        ({"penalty": "coefficients"}, "posterior"),
        ({"n_centers": 20}, "factor_of_centres"),
    ],
)
def test_errors_factorise_once_for_each_fit(rng, monkeypatch, parameters, factorisation):
    X, Y = regression(rng, 200, 3, 2)
    model = rk.KernelRidge(kernel="rbf", fit_intercept=True, random_state=0, **parameters)
    stored, calls = pickle.dumps(model.fit(X, Y)), count_calls(monkeypatch, factorisation)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: model.predict(X[i : i + 1], True)[1], range(12)))
    assert_close(np.vstack(found), model.predict(X[:12], True)[1])
    assert len(calls) == 1
    assert pickle.dumps(model) == stored

    twin = copy.copy(model)
    assert_close(model.fit(X, 2 * Y).predict(X[:12], True)[1], 2 * np.vstack(found))
    for old in (twin, pickle.loads(stored)):
        assert_close(old.predict(X[:12], True)[1], np.vstack(found))


@pytest.mark.parametrize("spread", [1, 1e4])
@pytest.mark.parametrize("k", [3, 6])
def test_kept_factors_serve_an_alpha_for_each_target(rng, backend, spread, k):
    (X, Y), alphas = regression(rng, 40, 3, k), np.geomspace(10, 0.1, k)
    weights = np.geomspace(1, spread, 40)
    model = rk.KernelRidge(alphas, kernel="rbf", fit_intercept=True).fit(X, Y, weights)
    first, again = (model.predict(X[:5] + 1, True, True)[1] for _ in range(2))
    np.testing.assert_array_equal(first, again)
    for t, alpha in enumerate(alphas):
        model.set_params(alpha=alpha).fit(X, Y[:, t], weights)
        assert_close(first[:, t], model.predict(X[:5] + 1, True, True)[1])


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.csc_matrix])
@pytest.mark.parametrize("parameters", [{}, {"penalty": "coefficients"}, {"n_centers": 3}])
def test_a_linear_kernel_predicts_through_its_weights(rng, monkeypatch, form, parameters):
    X, Y = regression(rng, 30, 4, 2)
    model = rk.KernelRidge(fit_intercept=True, **parameters).fit(form(X), Y)
    kernels = count_calls(monkeypatch, "kernel")
    for _ in range(3):
        centres = sp.csr_array(model.X_fit_).toarray()
        assert_close(model.predict(form(X)), X @ centres.T @ model.dual_coef_ + model.intercept_)
        assert_close(model.predict(X[:1]), model.predict(X)[:1])
        if model.dual_coef_[0, 0] == 7:
            model.X_fit_ = 2 * model.X_fit_
        model.dual_coef_[0, 0] = 7
    assert not kernels
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X * np.nan)


@pytest.mark.parametrize("n_alphas", [3, 9])
@pytest.mark.parametrize("k", [2, 8])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_search_gives_its_own_refit(rng, monkeypatch, n_alphas, k, fit_intercept):
    """Unless one more Cholesky factor costs less than fitting many targets at every alpha."""
    (X, Y), weights = regression(rng, 50, 3, k), rng.uniform(0.5, 2, 50)
    refits = count_calls(monkeypatch, "solve_kernel")
    search = rk.KernelRidgeCV(np.geomspace(10, 1e-3, n_alphas), gammas=[3, 0.05, 1])
    search.set_params(fit_intercept=fit_intercept).fit(X, Y, weights)
    assert len(refits) == (n_alphas == 3 and k == 8)
    model = rk.KernelRidge(search.alpha_, kernel="rbf", gamma=search.gamma_)
    model.set_params(fit_intercept=fit_intercept).fit(X, Y, weights)
    assert_close(search.dual_coef_, model.dual_coef_)
    assert_close(search.predict(X[:5], True), model.predict(X[:5], True))


@pytest.mark.parametrize(
    ("job", "shares_shifts", "most_rank"),
    [
        ({"n_rows": 399}, False, 0),
        ({"n_rows": 400}, False, 50),
        ({"n_rows": 400, "is_penalised": False}, False, 0),
        ({"n_rows": 100, "n_shifts": 16}, False, 0),
        ({"n_rows": 100, "n_shifts": 17}, True, 0),
        ({"n_rows": 100, "n_shifts": 17, "has_even_weights": False}, False, 0),
        ({"n_rows": 400, "n_shifts": 4, "need": "variances"}, False, 0),
        ({"n_rows": 400, "n_shifts": 5, "need": "leverages"}, True, 0),
    ],
)
def test_the_plan_for_a_kernel(job, shares_shifts, most_rank):
    route = _native.core.plan(n_features=job["n_rows"], is_kernel=True, **job)
    assert route["form"] == "dual"
    assert (route["shares_shifts"], route["most_rank"]) == (shares_shifts, most_rank)
