"""Where the estimators do more than scikit-learn's, or differ on purpose."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, UndefinedMetricWarning
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_val_predict

import reference
import ridgekit as rk
from problems import assert_close, definite, regression
from ridgekit.estimators import _search


def priors(rng, p, k):
    return {
        "prior_coef": rng.standard_normal((k, p) if k > 1 else p),
        "prior_precision": definite(rng, p),
        "prior_target_precision": definite(rng, k),
        "noise_precision": definite(rng, k),
    }


def assert_same_estimate(ours, expected, tolerance=1e-10):
    assert ours.coef_.dtype == expected.coef_.dtype
    assert_close(ours.coef_, expected.coef_, tolerance)
    assert_close(ours.intercept_, expected.intercept_, tolerance)


@pytest.mark.parametrize("k", [1, 3])
def test_priors(rng, k):
    X, Y = regression(rng, 30, 4, k)
    options, weights = priors(rng, 4, k), rng.uniform(0.5, 2, 30)
    ours = rk.Ridge(2.0, **options).fit(X, Y, weights)
    mean = options.pop("prior_coef").reshape(k, 4).T
    coef, intercept = reference.solve(
        X, Y, 2.0, sample_weight=weights, fit_intercept=True, prior_mean=mean, **options
    )
    assert_close(ours.coef_, coef.T.squeeze())
    assert_close(ours.intercept_, intercept)


@pytest.mark.parametrize("prior_coef", [np.zeros((4, 2)), np.full((2, 4), np.nan)])
def test_a_bad_prior_coef_is_named(rng, prior_coef):
    with pytest.raises(ValueError, match="prior_coef"):
        rk.Ridge(prior_coef=prior_coef).fit(*regression(rng, 30, 4, 2))


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_search_with_priors_equals_refits(rng, scoring):
    X, Y = regression(rng, 20, 4, 2)
    options, alphas = priors(rng, 4, 2), [0.01, 1.0, 100.0]
    ours = rk.RidgeCV(alphas, cv=4, scoring=scoring, **options).fit(X, Y)
    grid = GridSearchCV(rk.Ridge(**options), {"alpha": alphas}, cv=4, scoring=scoring).fit(X, Y)
    assert_close(ours.best_score_, grid.best_score_)
    assert_same_estimate(ours, grid.best_estimator_)
    ours = rk.RidgeCV([3.0], scoring=scoring, store_cv_results=True, **options).fit(X, Y)
    held_out = cross_val_predict(rk.Ridge(3.0, **options), X, Y, cv=LeaveOneOut())
    assert_close(ours.cv_results_[..., 0], held_out if scoring else (Y - held_out) ** 2)


def test_scoring_in_chunks_of_alphas(rng, monkeypatch):
    X, Y = regression(rng, 20, 9, 2)
    search = rk.RidgeCV(
        np.geomspace(100, 0.5, 5), scoring="explained_variance", alpha_per_target=True
    )
    whole = copy.copy(search).fit(X, Y)
    monkeypatch.setattr(_search, "CHUNK_VALUES", 80)
    assert_close(search.fit(X, Y).best_score_, whole.best_score_)
    np.testing.assert_array_equal(search.alpha_, whole.alpha_)


def test_folds_without_a_defined_score(rng):
    X, Y = regression(rng, 12, 2, 1)
    with pytest.warns(UndefinedMetricWarning):
        search = rk.RidgeCV([5, 1], cv=LeaveOneOut()).fit(X, Y)
    assert search.alpha_ == 5
    assert np.isnan(search.best_score_)
    weights, folds = np.arange(12) >= 4, list(KFold(3).split(X))
    scores = [rk.RidgeCV(cv=cv).fit(X, Y, weights).best_score_ for cv in (3, folds[1:])]
    assert scores[0] == scores[1]


def test_a_scorer_that_takes_no_weights(rng):
    X, Y = regression(rng, 20, 2, 1)
    with pytest.warns(UserWarning, match="does not support sample_weight") as caught:
        search = rk.RidgeCV(cv=3, scoring=lambda e, X, y: -abs(e.alpha - 1)).fit(X, Y, 2.0)
    assert (len(caught), search.alpha_) == (1, 1)


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda X: X.astype(np.float32)])
@pytest.mark.parametrize("with_priors", [False, True])
def test_partial_fit_equals_fit_on_the_rows_so_far(rng, k, form, with_priors):
    X, Y = regression(rng, 50, 4, k)
    X, y, weights = form(X), Y.squeeze(), rng.uniform(0.5, 2, 50)
    weights[10:12] = 0
    options = {"alpha": rng.uniform(1, 2, k), **(priors(rng, 4, k) if with_priors else {})}
    stream = rk.Ridge(**options)
    for first, last in [(0, 2), (2, 3), (3, 10), (10, 12), (12, 50)]:
        stream.partial_fit(X[first:last], y[first:last], weights[first:last])
        stream = pickle.loads(pickle.dumps(stream))
        whole = rk.Ridge(**options).fit(X[:last], y[:last], weights[:last])
        assert_same_estimate(stream, whole, 1e-6 if X.dtype == np.float32 else 1e-10)


def test_a_failed_partial_fit_adds_nothing(rng):
    X, Y = regression(rng, 30, 4, 2)
    stream = rk.Ridge().partial_fit(X[:10], Y[:10])
    for bad in [(X * np.nan, Y), (X[:, 1:], Y), (X, Y[:, 0])]:
        with pytest.raises(ValueError, match=r"NaN|features|targets"):
            stream.partial_fit(*bad)
    with pytest.raises(ValueError, match="prior_precision"):
        stream.set_params(prior_precision=-np.ones(4)).partial_fit(X, Y)
    stream.set_params(prior_precision=None, alpha=7).partial_fit(X[10:], Y[10:])
    assert_same_estimate(stream, rk.Ridge(7).fit(X, Y))


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame, lambda X: X.astype("f4")])
@pytest.mark.parametrize(
    ("n", "p", "k"), [(1, 4, 1), (3, 8, 2), (30, 4, 2), (3_000, 60, 1), (400, 9, 90)]
)
def test_partial_fit_goes_on_from_fit(rng, n, p, k, form, fit_intercept):
    X, Y = regression(rng, n + 20, p, k)
    X[:, 1] = 3
    y, weights = Y.squeeze(), rng.uniform(0.5, 2, n + 20)
    ridge = rk.Ridge(fit_intercept=fit_intercept).partial_fit(form(X[:5]), -y[:5])
    ridge = pickle.loads(pickle.dumps(ridge.fit(form(X[:n]), y[:n], weights[:n])))
    for first, last, alpha in [(n, n + 1, 1.0), (n + 1, n + 20, 1e-3)]:
        ridge.set_params(alpha=alpha).partial_fit(
            form(X[first:last]), y[first:last], weights[first:last]
        )
        whole = clone(ridge).fit(form(X[:last]), y[:last], weights[:last])
        assert_same_estimate(ridge, whole, 1e-6 if whole.coef_.dtype == np.float32 else 1e-10)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("alpha", [1e-16, 1.0])
def test_partial_fit_goes_on_from_a_singular_fit(rng, alpha, form, fit_intercept):
    X, Y = regression(rng, 70, 6, 2)
    X[:60, 1], X[:60, 2] = X[:60, 0], 0
    X[:, 3] += 1e3
    weights = rng.integers(0, 3, 70)
    ridge = rk.Ridge(alpha, fit_intercept=fit_intercept).fit(form(X[:60]), Y[:60], weights[:60])
    ridge.set_params(alpha=1e-3).partial_fit(form(X[60:]), Y[60:], weights[60:])
    assert_same_estimate(ridge, clone(ridge).fit(X, Y, weights), 1e-10)


def test_partial_fit_goes_on_from_an_ill_conditioned_fit(rng):
    X = np.vander(rng.uniform(1, 2, 200), 7)[:, :-1]
    y = X.sum(axis=1)
    ridge = rk.Ridge(10.0).fit(X[:190], y[:190]).set_params(alpha=0)
    assert_close(ridge.partial_fit(X[190:], y[190:]).coef_, np.ones(6), 1e-7)


@pytest.mark.parametrize(
    ("n", "p", "positive"),
    [(100, 300, False), (700, 500, False), (5_000, 40, False), (20, 3, True)],
)
def test_partial_fit_refuses_to_forget_the_rows_of_fit(rng, n, p, positive):
    X, Y = regression(rng, n, p, 1)
    X[:, 1] = X[:, 0]
    ridge = rk.Ridge(positive=positive).fit(X, Y)
    before = copy.deepcopy(ridge)
    with pytest.raises(ValueError, match="kept no summary"):
        ridge.set_params(positive=False).partial_fit(X, Y)
    assert_same_estimate(ridge, before, 0)
    assert not hasattr(rk.Ridge(positive=True), "partial_fit")


def test_partial_fit_cannot_add_an_intercept_to_a_fit(rng):
    X, Y = regression(rng, 30, 4, 2)
    ridge = rk.Ridge(fit_intercept=False).fit(X, Y).partial_fit(X, Y)
    with pytest.raises(ValueError, match="cannot add an intercept"):
        ridge.set_params(fit_intercept=True).partial_fit(X, Y)
    ridge = rk.Ridge().fit(X[:20], Y[:20]).set_params(fit_intercept=False)
    assert_same_estimate(ridge.partial_fit(X[20:], Y[20:]), clone(ridge).fit(X, Y))


def test_partial_fit_does_not_take_a_faint_column_of_fit_for_a_constant(rng):
    X = rng.standard_normal((60, 3)) * [1, 1e-170, 1]
    X[-5:, 1] = 0
    ridge = rk.Ridge(fit_intercept=False).fit(X[:-5], X[:-5, 0])
    with pytest.raises(ValueError, match="column 1 of X is too small"):
        ridge.set_params(alpha=0).partial_fit(X[-5:], X[-5:, 0])


@pytest.mark.parametrize("name", ["Ridge", "LinearRegression", "RidgeCV", "Lasso", "KernelRidge"])
def test_a_failed_fit_leaves_the_estimator_as_it_was(rng, name):
    X, y = pd.DataFrame(rng.standard_normal((30, 3)), columns=list("abc")), rng.standard_normal(30)
    estimator = getattr(rk, name)().fit(X, y)
    before = estimator.predict(X)
    for other in (X[list("cba")], X.to_numpy()[:, :2]):
        with pytest.raises(ValueError, match="Negative values"):
            estimator.fit(other, y, -np.ones(30))
        np.testing.assert_array_equal(estimator.predict(X), before)


def test_a_small_column_is_not_dropped(rng):
    X = rng.standard_normal((50, 3)) * [1, 1e-7, 1]
    fit = rk.LinearRegression().fit(X, X @ [1, 2e7, 3])
    np.testing.assert_allclose(fit.coef_, [1, 2e7, 3], rtol=1e-12)
    assert fit.rank_ == 3


def test_dependent_columns_give_the_shortest_fit_in_silence(rng):
    X, y = np.eye(4)[rng.integers(4, size=40)], rng.standard_normal(40)
    theirs = linear_model.LinearRegression().fit(X, y)
    assert rk.LinearRegression().fit(X, y).rank_ == theirs.rank_ == 3
    for ours in (rk.LinearRegression(), rk.Ridge(0), rk.Lasso(0)):
        assert_same_estimate(ours.fit(X, y), theirs)


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
def test_binary_scores_on_random_labels(rng, scoring):
    X, y = rng.standard_normal((60, 3)), rng.choice(["no", "yes"], 60)
    scores = cross_val_predict(rk.Ridge(), X, np.where(y == "yes", 1, -1), cv=LeaveOneOut())
    expected = (
        np.mean((scores > 0) == (y == "yes")) if scoring == "accuracy" else roc_auc_score(y, scores)
    )
    assert rk.RidgeClassifierCV([1.0], scoring=scoring).fit(X, y).best_score_ == pytest.approx(
        expected
    )
    assert expected < 0.75


@pytest.mark.parametrize("p", [3, 30])
def test_a_zero_weight_with_scoring(rng, p):
    X, Y = regression(rng, 15, p, 1)
    y, weights = Y[:, 0], rng.uniform(0.5, 2, 15) * (np.arange(15) != 4)
    search = rk.RidgeCV([2.0], scoring="r2", store_cv_results=True).fit(X, y, weights)
    held_out = cross_val_predict(
        rk.Ridge(2.0), X, y, cv=LeaveOneOut(), params={"sample_weight": weights}
    )
    assert_close(search.cv_results_[:, 0], held_out)
    assert_close(search.best_score_, r2_score(y, held_out, sample_weight=weights))


def test_equal_weights_on_sparse_rows_scale_alpha(rng):
    X, Y = regression(rng, 10, 3, 1)
    X[X < 0] = 0
    weighted = rk.Ridge(0.1).fit(sp.csr_array(X), Y, np.full(10, 2))
    assert_same_estimate(weighted, linear_model.Ridge(0.05).fit(X, Y))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(50_000, 10), (1_168, 25_165)])
def test_the_shorter_side_is_factorised(rng, shape, weighted):
    n, p = shape
    if n > p:
        X = sp.csr_array(rng.integers(8, size=shape) == 0)
    else:
        X = rng.integers(-9, 10, shape, np.int8)
    fit = rk.Ridge().fit(X, rng.standard_normal(n), rng.uniform(0.5, 2, n) if weighted else None)
    assert "cholesky" in fit.solver_
    assert ("dual" in fit.solver_) == (n < p)


@pytest.mark.parametrize("shape", [(60, 10), (20, 50)])
def test_elastic_net_meets_its_optimality_conditions(rng, shape):
    X, Y = regression(rng, *shape, 1)
    y, weights = Y[:, 0], rng.uniform(0.5, 2, len(X))
    net = rk.ElasticNet(0.5, l1_ratio=0.8, tol=1e-12).fit(X, y, weights)
    pull = X.T @ (weights * (y - net.predict(X))) / weights.sum() - 0.1 * net.coef_
    active = net.coef_ != 0
    assert_close(pull[active], 0.4 * np.sign(net.coef_[active]), 1e-8)
    assert abs(pull[~active]).max() <= 0.4


def test_the_gap_bounds_the_distance_from_the_optimum(rng):
    X, Y = regression(rng, 30, 200, 1)

    def objective(lasso):
        return np.mean((Y[:, 0] - lasso.predict(X)) ** 2) / 2 + 0.01 * abs(lasso.coef_).sum()

    with pytest.warns(ConvergenceWarning, match="did not converge"):
        rough = rk.Lasso(0.01, max_iter=2).fit(X, Y)
    best = rk.Lasso(0.01, tol=1e-10, max_iter=None, warm_start=True).fit(X, Y)
    assert rough.n_iter_ == 2
    assert 0 < objective(rough) - objective(best) <= rough.dual_gap_
    assert best.dual_gap_ <= 1e-10 * Y.var()
    assert best.n_iter_ > 0 == best.fit(X, Y).n_iter_


def test_prostate_lasso(table):
    data = table("prostate")
    X, y, train = data.drop(columns=["lpsa", "train"]), data["lpsa"], data["train"] == 1
    Z = (X - X.mean()) / X.std()
    centre, scale = Z[train].mean(), Z[train].std(ddof=0)
    again = (Z - centre) / scale
    lasso = rk.Lasso(0.2092, tol=1e-10).fit(again[train], y[train])
    coef = lasso.coef_ / scale.to_numpy()
    np.testing.assert_array_equal(coef.round(3), [0.533, 0.169, 0, 0.002, 0.094, 0, 0, 0])
    assert round(lasso.intercept_ - centre.to_numpy() @ coef, 3) == 2.468
    assert round(np.mean((lasso.predict(again[~train]) - y[~train]) ** 2), 3) == 0.479


@pytest.mark.parametrize(
    "fit", [rk.Ridge(1e-3).fit, rk.Ridge(1e-3).partial_fit, rk.RidgeCV([1e-3]).fit]
)
def test_an_alpha_that_is_lost_beside_x_is_reported(rng, fit):
    X = rng.standard_normal((8, 12)) + 1e9 * (np.arange(12) < 3)
    with pytest.warns(rk.RankWarning, match="in spite of alpha"):
        fit(X, rng.standard_normal(8), np.r_[1e12, np.ones(7)])
