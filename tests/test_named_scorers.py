"""Scorers that are worked out for all alphas at once, against scikit-learn's own calls."""

import numpy as np
import pytest
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer

import ridgekit as rk
from problems import assert_close, regression

ALPHAS = np.geomspace(0.1, 300, 5)
AVERAGED = [
    f"{metric}_{average}"
    for metric in ("f1", "jaccard", "precision", "recall")
    for average in ("macro", "micro", "weighted")
]


def assert_same_search(estimator, name, *data, **parameters):
    named, called = (
        estimator(ALPHAS, scoring=scoring, **parameters).fit(*data)
        for scoring in (name, get_scorer(name))
    )
    assert_close(named.best_score_, called.best_score_)
    np.testing.assert_array_equal(named.alpha_, called.alpha_)


@pytest.mark.parametrize(
    "name",
    [
        "d2_absolute_error_score",
        "explained_variance",
        "neg_mean_absolute_percentage_error",
        "neg_mean_squared_log_error",
        "neg_median_absolute_error",
        "neg_root_mean_squared_log_error",
    ],
)
@pytest.mark.parametrize(("cv", "each"), [(None, False), (2, False), (2, True)])
def test_regression(rng, name, cv, each):
    X, Y = regression(rng, 41, 5, 3)
    weights = rng.uniform(0.5, 2, 41) if each else None
    assert_same_search(rk.RidgeCV, name, X, Y + 100, weights, cv=cv, alpha_per_target=each)


@pytest.mark.parametrize("name", ["d2_absolute_error_score", "explained_variance"])
@pytest.mark.parametrize("cv", [None, 2])
def test_tied_and_constant_targets(rng, name, cv):
    X, Y = regression(rng, 40, 5, 2)
    Y = np.column_stack([Y.round(), np.full(40, 2)]).astype(np.int8)
    assert_same_search(rk.RidgeCV, name, X, Y, 1 + np.arange(40) % 2, cv=cv, alpha_per_target=True)


@pytest.mark.parametrize("weights", [None, np.arange(40) % 3 / 7])
@pytest.mark.parametrize("level", [0.1, 0.7, 1e6 / 3])
def test_nothing_is_explained_on_a_fold_whose_target_is_constant(rng, level, weights):
    """Its mean rounds, which in scikit-learn can leave a tiny variance and a score of -1e31."""
    X, y = rng.standard_normal((40, 2)), rng.standard_normal(40)
    y[np.flatnonzero(np.ones(20) if weights is None else weights[:20])] = level
    search = rk.RidgeCV(ALPHAS, scoring="explained_variance", cv=[(range(20, 40), range(20))])
    assert search.fit(X, y, weights).best_score_ == 0


@pytest.mark.parametrize(
    "name", ["neg_max_error", "neg_mean_gamma_deviance", "neg_mean_poisson_deviance"]
)
@pytest.mark.parametrize(("cv", "k"), [(None, 1), (2, 1), (2, 3)])
def test_one_target_at_a_time(rng, name, cv, k):
    X, Y = regression(rng, 40, 5, k)
    Y += 50
    Y[0] *= "gamma" in name
    weights = rng.uniform(0.5, 2, 40) if cv and "deviance" in name else None
    assert_same_search(rk.RidgeCV, name, X, Y.squeeze(), weights, cv=cv, alpha_per_target=k > 1)


def test_alphas_that_are_scored_a_few_at_a_time(rng):
    X, Y = regression(rng, 3000, 3, 10)
    assert_same_search(rk.RidgeCV, "explained_variance", X / 100, Y)


def test_a_deviance_outside_its_domain_is_left_to_scikit_learn(rng):
    X, y = rng.standard_normal((30, 2)), np.arange(30.0)
    with pytest.raises(ValueError, match="strictly positive"):
        rk.RidgeCV(scoring="neg_mean_gamma_deviance").fit(X, y)


@pytest.mark.parametrize(
    "name",
    ["balanced_accuracy", "matthews_corrcoef", "average_precision", "top_k_accuracy", *AVERAGED],
)
def test_several_classes(rng, name):
    X = rng.standard_normal((150, 3))
    labels = np.array([1, 4, 7])[(X + rng.standard_normal(X.shape)).argmax(axis=1)]
    assert_same_search(rk.RidgeClassifierCV, name, X, labels, rng.uniform(0.5, 2, 150), cv=2)


@pytest.mark.parametrize(
    "name", ["f1", "jaccard", "precision", "recall", "roc_auc", "average_precision", "f1_macro"]
)
@pytest.mark.parametrize(("classes", "cv"), [((0, 1), None), ((1, 2), 2), ((-1, 1), 2)])
def test_two_classes(rng, name, classes, cv):
    X = rng.integers(3, size=(200, 2)).astype(float)  # whose scores tie
    labels = np.take(classes, X.sum(axis=1) + rng.standard_normal(200) > 2)
    assert_same_search(rk.RidgeClassifierCV, name, X, labels, cv=cv)


@pytest.mark.parametrize("name", ["roc_auc", "average_precision", "f1", "matthews_corrcoef"])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("cv", [None, 2])
def test_two_classes_without_ties(rng, name, is_weighted, cv):
    X = rng.standard_normal((201, 3))
    labels = X.sum(axis=1) + rng.standard_normal(201) > 0.5
    weights = rng.uniform(0.5, 2, 201) if is_weighted else None
    assert_same_search(rk.RidgeClassifierCV, name, X, labels, weights, cv=cv)


@pytest.mark.parametrize("name", ["roc_auc", "average_precision", "recall_samples", *AVERAGED])
@pytest.mark.parametrize(("k", "cv"), [(2, None), (3, 2)])
def test_several_labels_at_once(rng, name, k, cv):
    X = rng.standard_normal((120, k))
    labels = X + rng.standard_normal(X.shape) > 0
    labels[:, 0] |= ~labels.any(axis=1)
    weights = rng.uniform(0.5, 2, 120) if cv else None
    assert_same_search(rk.RidgeClassifierCV, name, X, 1 * labels, weights, cv=cv)


@pytest.mark.parametrize("name", ["f1", "balanced_accuracy", "matthews_corrcoef"])
def test_scores_of_one_label_refuse_several(rng, name):
    X = rng.standard_normal((30, 2))
    with pytest.raises(ValueError, match="multilabel"):
        rk.RidgeClassifierCV(scoring=name).fit(X, 1 * (X > 0))


@pytest.mark.parametrize("name", ["positive_likelihood_ratio", "neg_negative_likelihood_ratio"])
def test_likelihood_ratios(rng, name):
    X = rng.standard_normal((200, 3))
    labels = np.where(X[:, 0] + rng.standard_normal(200) > 0, "yes", "no")
    assert_same_search(rk.RidgeClassifierCV, name, X, labels)


@pytest.mark.parametrize("name", ["f1_macro", "top_k_accuracy"])
def test_classes_with_equal_scores(rng, name):
    X = rng.standard_normal((90, 3)) * (np.arange(90) % 4 > 0)[:, None]
    labels = (X + rng.standard_normal(X.shape)).argmax(axis=1)
    assert_same_search(rk.RidgeClassifierCV, name, X, labels, cv=2, fit_intercept=False)


def test_only_some_alphas_may_need_scikit_learn(rng):
    X = rng.standard_normal((60, 2))
    labels = X[:, 0] + rng.standard_normal(60) / 3 > 0.8
    with pytest.warns(UndefinedMetricWarning):
        assert_same_search(rk.RidgeClassifierCV, "precision", X, labels, cv=2)


def test_a_class_that_is_never_predicted_is_left_to_scikit_learn(rng):
    X, labels = rng.standard_normal((60, 2)), np.arange(60) % 10 == 0
    with pytest.warns(UndefinedMetricWarning):
        assert rk.RidgeClassifierCV([1e4], scoring="precision").fit(X, labels).best_score_ == 0
    with pytest.raises(ValueError, match="pos_label"):
        rk.RidgeClassifierCV(scoring="f1").fit(X, np.where(labels, "a", "b"))
