"""The routes and the scores of the cross-validation engine, against refits and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

import ridgekit as rk
from problems import assert_close, regression
from test_validation import check, problem
from versions import needs_sklearn

ALPHAS = np.geomspace(0.03, 3000, 9)


def correlation(y, predicted, sample_weight, multioutput):
    pairs = zip(y.T, predicted.T, strict=True)
    covariances = [np.cov(*pair, aweights=sample_weight) for pair in pairs]
    return np.array([c[0, 1] / np.sqrt(c[0, 0] * c[1, 1]) for c in covariances])


METRICS = {
    "r2": (1, metrics.r2_score),
    "neg_mean_squared_error": (-1, metrics.mean_squared_error),
    "neg_root_mean_squared_error": (-1, metrics.root_mean_squared_error),
    "neg_mean_absolute_error": (-1, metrics.mean_absolute_error),
    "correlation": (1, correlation),
    "explained_variance": (1, metrics.explained_variance_score),
}


def scores_by_refits(X, Y, weights, cv, scoring):
    """(n_alphas, k). Leave-one-out scores all its predictions together."""
    sign, metric = METRICS[scoring]
    parts = []
    for train, test in (cv or LeaveOneOut()).split(X):
        path = rk.solve_path(
            X[train], Y[train], ALPHAS, sample_weight=weights[train], fit_intercept=True
        )
        parts.append((test, path.predict(X[test])))
    if cv is None:
        parts = [(np.arange(len(X)), np.concatenate([values for _, values in parts], axis=1))]
    scores = [
        [metric(Y[test], one, sample_weight=weights[test], multioutput="raw_values") for one in all]
        for test, all in parts
    ]
    return sign * np.mean(scores, axis=0)


@pytest.mark.parametrize("scoring", METRICS)
@pytest.mark.parametrize(
    "shape", [(300, 6, 2), (300, 6, 7), (40, 12, 9), (30, 70, 2), (24, 30, 40)]
)
@pytest.mark.parametrize(
    "cv", [None, KFold(4, shuffle=True, random_state=0), TimeSeriesSplit(2)], ids=str
)
def test_scores_equal_those_of_refits(rng, scoring, shape, cv):
    if scoring == "explained_variance" and shape[2] > 2:
        shape = (*shape[:2], 3)
    X, Y = regression(rng, *shape)
    Y += 3 * rng.standard_normal(Y.shape) + 100
    weights = rng.uniform(0.5, 2, len(X)) * (np.arange(len(X)) != 21)
    expected = scores_by_refits(X, Y, weights, cv, scoring)
    each = rk.RidgeCV(ALPHAS, cv=cv, scoring=scoring, alpha_per_target=True).fit(X, Y, weights)
    assert_close(each.best_score_, expected.max(axis=0))
    np.testing.assert_array_equal(each.alpha_, ALPHAS[expected.argmax(axis=0)])
    refit = rk.Ridge(each.alpha_).fit(X, Y, weights)
    assert_close(each.coef_, refit.coef_)
    assert_close(each.intercept_, refit.intercept_)
    shared = rk.RidgeCV(ALPHAS, cv=cv, scoring=scoring).fit(X, Y, weights)
    assert_close(shared.best_score_, expected.mean(axis=1).max())


@pytest.mark.parametrize("scoring", ["correlation", "neg_mean_absolute_error"])
@pytest.mark.parametrize("shape", [(700, 4, 3), (280, 300, 2)])
def test_scores_merge_across_blocks_and_threads(rng, backend, scoring, shape):
    X, Y = regression(rng, *shape)
    weights, (sign, metric) = rng.uniform(0.5, 2, len(X)), METRICS[scoring]
    search = rk.RidgeCV([7.0], scoring=scoring, store_cv_results=True).fit(X, Y, weights)
    each = metric(Y, search.cv_results_[..., 0], sample_weight=weights, multioutput="raw_values")
    assert_close(search.best_score_, sign * each.mean())


@pytest.mark.parametrize("shape", [(200, 3), (20, 6), (20, 50)])
def test_correlation_at_the_extremes(rng, shape):
    X, Y = regression(rng, *shape, 2)
    Y[:, 1] = 5
    search = rk.RidgeCV([1e9], cv=2, scoring="correlation", alpha_per_target=True)
    faint = search.fit(X, Y).best_score_
    assert faint[1] == 0
    np.testing.assert_allclose(search.set_params(alphas=[1e11]).fit(X, Y).best_score_, faint, 1e-4)
    np.testing.assert_array_equal(search.fit(np.ones_like(X), Y).best_score_, 0)


@pytest.mark.parametrize("shape", [(90, 4), (30, 70)])
@pytest.mark.parametrize("labels", ["two", "four", "several at once"])
@needs_sklearn("1.7", "scores the folds of a grid search without weights")
def test_accuracy_equals_a_grid_search(rng, shape, labels):
    X, Y = regression(rng, *shape, 4)
    Y = Y - Y.mean(axis=0) + rng.standard_normal(Y.shape)
    y = {"two": Y[:, 0] > 0, "four": Y.argmax(axis=1), "several at once": 1 * (Y > 0)}[labels]
    weights, cv = rng.uniform(0.5, 2, len(X)), KFold(3, shuffle=True, random_state=0)
    ours = rk.RidgeClassifierCV(ALPHAS, cv=cv).fit(X, y, weights)
    grid = GridSearchCV(rk.RidgeClassifier(), {"alpha": ALPHAS}, cv=cv, scoring="accuracy")
    assert_close(ours.best_score_, grid.fit(X, y, sample_weight=weights).best_score_)
    assert ours.alpha_ == grid.best_params_["alpha"]


def test_routing_decides_which_weights_score(rng):
    X, Y = regression(rng, 30, 3, 1)
    weights = rng.uniform(0.1, 5, 30)
    weighted = rk.RidgeCV(cv=3, scoring="correlation").fit(X, Y, weights).best_score_
    with sklearn.config_context(enable_metadata_routing=True):
        assert rk.RidgeCV(cv=3, scoring="correlation").fit(X, Y, weights).best_score_ == weighted


@pytest.mark.parametrize("model", ["weights", "kronecker"])
@pytest.mark.parametrize("shape", [(120, 5, 12), (30, 12, 12), (16, 40, 20), (18, 19, 20)])
@pytest.mark.parametrize(
    "cv", [KFold(6), ShuffleSplit(2, test_size=3, train_size=10, random_state=0)]
)
def test_many_targets_need_no_coefficients(rng, backend, model, shape, cv):
    X, Y, arguments = problem(rng, model, shape, fit_intercept=True)
    arguments.pop("prior_mean", None)
    check(X, Y, np.geomspace(1e-7, 1e3, 8), cv, **arguments)


def test_wide_folds_with_rows_repeated_across_them(rng):
    X, Y = regression(rng, 24, 60, 3)
    X[-4:] = X[:4]
    X[5] = X[4]
    check(X, Y, np.geomspace(1e-6, 1e3, 7), KFold(8), fit_intercept=True)


@pytest.mark.parametrize(
    "scoring", ["correlation", "neg_mean_absolute_error", "explained_variance"]
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-6)])
def test_alphas_share_products_over_bands_of_eigenvalues(rng, backend, scoring, dtype, tolerance):
    X, Y = regression(rng, 96, 400, 250)
    X, weights = X.astype(dtype), rng.uniform(0.5, 2, 96) * (np.arange(96) != 3)
    if scoring == "explained_variance":
        weights[3] = 1
    alphas, cv = np.geomspace(3e4, 1, 20), KFold(6, shuffle=True, random_state=0)
    search = rk.RidgeCV(alphas, cv=cv, scoring=scoring).fit(X, Y, weights)
    alone = rk.RidgeCV([search.alpha_], cv=cv, scoring=scoring).fit(X, Y, weights)
    np.testing.assert_allclose(search.best_score_, alone.best_score_, tolerance)
    errors = [
        rk.cross_validate(X, some, alphas, cv=cv, sample_weight=weights).errors[:, -2:]
        for some in (Y, Y[:, -2:])
    ]
    np.testing.assert_allclose(*errors, tolerance)


def test_a_very_tall_design_with_a_fast_falling_spectrum(rng):
    left, right = (np.linalg.qr(rng.standard_normal((n, 12)))[0] for n in (3000, 12))
    values, alphas = np.geomspace(1e2, 1e-5, 12), np.geomspace(1e-9, 1e3, 25)
    X = left * values @ right
    y = X @ rng.standard_normal(12) + 1e-3 * rng.standard_normal(3000)
    shares = values[:, None] ** 2 / (values[:, None] ** 2 + alphas)
    errors = (y[:, None] - left @ (shares * (y @ left)[:, None])) / (1 - left**2 @ shares)
    found = rk.cross_validate(X, y, alphas).errors[:, 0]
    np.testing.assert_allclose(found, (errors**2).mean(axis=0), 1e-9)


def test_blocks_of_targets(rng):
    X, Y = regression(rng, 6, 9, 2000)
    search = rk.RidgeCV(ALPHAS, alpha_per_target=True).fit(X, Y)
    assert_close(search.coef_, rk.Ridge(search.alpha_).fit(X, Y).coef_)
    # More than one block.
    X, y = regression(rng, 512, 512, 1)
    k = 33_000
    Y = np.broadcast_to(y, (512, k))
    split = [(np.arange(2, 12), np.arange(2))]
    errors = rk.cross_validate(X, Y, [5.0], cv=split).errors
    assert_close(errors, np.tile(rk.cross_validate(X, y, [5.0], cv=split).errors, k))


@pytest.mark.parametrize("least", [1e-10, 1e-6])
@pytest.mark.parametrize("weighted", [False, True])
def test_levels_seen_once(rng, least, weighted):
    levels = np.concatenate([rng.integers(0, 5, 60), np.arange(5, 17)])
    X, Y = np.eye(17)[levels], rng.standard_normal((72, 2)) + levels[:, None] % 3
    weights = rng.uniform(0.5, 2, 72) if weighted else np.ones(72)
    check(X, Y, np.geomspace(least, 100, 9), fit_intercept=True, sample_weight=weights)


@pytest.mark.parametrize("noise", [1e-5, 1])
@pytest.mark.parametrize("cv", [None, KFold(3)])
def test_a_fast_falling_spectrum(rng, noise, cv):
    left, right = (np.linalg.qr(rng.standard_normal((n, 20)))[0] for n in (90, 20))
    X = left * np.geomspace(1e2, 1e-5, 20) @ right
    Y = X @ rng.standard_normal((20, 3)) + noise * rng.standard_normal((90, 3))
    check(X, Y, np.geomspace(1e-9, 1e2, 23), cv, fit_intercept=True)


def test_masks_of_rows_must_share_the_index_of_x(rng):
    X, y = pd.DataFrame(rng.standard_normal((9, 2))), rng.standard_normal(9)
    is_early = pd.Series(np.arange(9) < 6)
    by_mask = rk.cross_validate(X, y, [1.0], cv=[(is_early, ~is_early)])
    assert_close(
        by_mask.errors, rk.cross_validate(X, y, [1.0], cv=[(range(6), range(6, 9))]).errors
    )
    with pytest.raises(ValueError, match="indexes of X and mask differ"):
        rk.cross_validate(X, y, [1.0], cv=[(is_early[::-1], ~is_early)])


def test_an_offset_of_y_does_not_hide_a_distant_prior_mean(rng):
    X = rng.standard_normal((7, 8)) * np.geomspace(1e-7, 1e7, 8)
    y = 1e6 + rng.standard_normal(7)
    model = {"prior_mean": rng.standard_normal(8), "fit_intercept": True}
    closed, refitted = (rk.cross_validate(X, y, [1e-6], cv=cv, **model) for cv in (None, 7))
    assert_close(closed.errors, refitted.errors, 1e-6)
