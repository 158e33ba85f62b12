"""scikit-learn's scorers, for the scores that the core does not have."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn import get_config, metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from .._input import Array, Floats
from .._results import warn
from ._linear import LinearClassifier
from ._rules import ARRAY

Metadata = dict[str, Any]
Score = Callable[[Any, Any, Any], Any]  # of an estimator, X and y

# With their signs. These score each column apart, so one call serves all alphas and targets.
_BY_COLUMN = {
    "d2_absolute_error_score": (1, metrics.d2_absolute_error_score),
    "explained_variance": (1, metrics.explained_variance_score),
    "neg_mean_absolute_percentage_error": (-1, metrics.mean_absolute_percentage_error),
    "neg_mean_squared_log_error": (-1, metrics.mean_squared_log_error),
    "neg_median_absolute_error": (-1, metrics.median_absolute_error),
    "neg_root_mean_squared_log_error": (-1, metrics.root_mean_squared_log_error),
}
# Of one target, the loss of each row. scikit-learn's function takes one column at a time.
_DEVIANCES: dict[str, Callable[[Any, Any], Floats]] = {
    "neg_mean_gamma_deviance": lambda y, mean: 2 * (np.log(mean / y) + y / mean - 1),
    "neg_mean_poisson_deviance": lambda y, mean: 2 * (xlogy(y, y / mean) - y + mean),
}
# For each class, from the weights of its hits, its rows and its predictions.
_BY_CLASS: dict[str, Callable[[Any, Any, Any], Floats]] = {
    "f1": lambda hits, rows, predicted: 2 * hits / (rows + predicted),
    "jaccard": lambda hits, rows, predicted: hits / (rows + predicted - hits),
    "precision": lambda hits, rows, predicted: hits / predicted,
    "recall": lambda hits, rows, predicted: hits / rows,
}


def _with_ties(scores: Floats) -> Floats:
    """Scores come as ±1 less an error, whose rounding would rank equal rows by their classes."""
    return np.round(scores, 12)


class KnownValues(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Hands a scorer the held-out predictions that it is given in place of X."""

    def predict(self, X: Floats) -> Floats:
        return X


class KnownScores(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The same for a classifier's scores."""

    def __init__(self, classifier: LinearClassifier) -> None:
        self.classifier, self.classes_ = classifier, classifier.classes_

    def decision_function(self, X: Floats) -> Floats:
        return _with_ties(X)

    def predict(self, X: Floats) -> Any:
        return self.classifier._labels_of(X)


def is_routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def _take(values: Any, rows: Array, n: int) -> Any:
    """The rows of a piece of metadata, if it has one for each sample."""
    if not ARRAY.accepts(values) or np.shape(values)[:1] != (n,):
        return values
    return values.iloc[rows] if hasattr(values, "iloc") else np.asarray(values)[rows]


def _column_scores(name: str, y: Array, errors: Floats, weights: Array | None) -> Floats | None:
    """(n_alphas, k), from y (n, k) and its errors (n, n_alphas, k)."""
    if y.shape[1] == 1 and name == "neg_max_error" and weights is None:
        return np.asarray(-np.abs(errors).max(axis=0))
    if y.shape[1] == 1 and name in _DEVIANCES and y.min() >= 0 and (errors < y[:, None]).all():
        losses = _DEVIANCES[name](y[:, None], y[:, None] - errors)
        return np.asarray(-np.average(losses, axis=0, weights=weights))
    if name not in _BY_COLUMN or len(y) < 2:
        return None
    sign, metric = _BY_COLUMN[name]
    # Each column is contiguous, for the sums over it.
    truth = np.tile(y.T.astype(float, order="C"), (errors.shape[1], 1))
    predicted = np.subtract(truth, errors.reshape(len(y), -1).T, order="C")
    scores: Floats = metric(truth.T, predicted.T, sample_weight=weights, multioutput="raw_values")
    return sign * scores.reshape(errors.shape[1:])


def _area_under_roc(positive: Floats, negative: Floats) -> Any:
    """The share of pairs that are in order, and half of the ties."""
    pairs = positive * (np.cumsum(negative) - negative / 2)
    return pairs.sum() / (positive.sum() * negative.sum())


def _average_precision(positive: Floats, negative: Floats) -> Any:
    hits, chosen = np.cumsum(positive[::-1]), np.cumsum((positive + negative)[::-1])
    return (positive[::-1] * hits / chosen).sum() / positive.sum()


def _rank_scores(score: Any, is_positive: Array, values: Floats, weights: Array) -> Floats:
    """For each row of `values`, the score of the two classes' weights at each value, rising."""
    scores, sides = np.empty(len(values)), (weights * is_positive, weights * ~is_positive)
    for i, row in enumerate(values):
        order = np.argsort(row)
        starts = np.flatnonzero(np.diff(row[order], prepend=-np.inf))
        scores[i] = score(*(np.add.reduceat(side[order], starts) for side in sides))
    return scores


def _matthews(hits: Array, rows: Array, predicted: Array) -> Floats:
    total = rows.sum()
    spreads = (total**2 - (predicted**2).sum(axis=1)) * (total**2 - (rows**2).sum())
    scores: Floats = (total * hits.sum(axis=1) - (predicted * rows).sum(axis=1)) / np.sqrt(spreads)
    return scores


def _class_scores(
    name: str, classes: Array, y: Array, errors: Floats, weights: Array | None
) -> Floats | None:
    """(n_alphas,), from the indicators y (n, k) of one class each. NaN where a class is lacking."""
    metric, _, average = name.replace("balanced_accuracy", "recall_macro").partition("_")
    is_binary, (n, n_alphas, _) = len(classes) == 2, errors.shape
    weights = np.ones(n) if weights is None else np.asarray(weights, float)
    has_positive_class = is_binary and classes.dtype.kind in "biuf" and 1 in classes
    is_precision = name == "average_precision" and has_positive_class and classes[1] == 1
    if is_precision or (name == "roc_auc" and is_binary):
        score = _average_precision if is_precision else _area_under_roc
        return _rank_scores(score, y[:, 0] > 0, _with_ties(y - errors[..., 0]).T, weights)
    is_by_class = metric in _BY_CLASS and average != "samples" and (average or has_positive_class)
    if not is_by_class and name != "matthews_corrcoef":
        return None
    truth, chosen = (
        (values[..., 0] > 0).astype(np.intp) if is_binary else values.argmax(axis=-1)
        for values in (y, y[:, None] - errors)
    )
    cells = (chosen + len(classes) * np.arange(n_alphas)).ravel()
    hits, predicted = (
        np.bincount(cells, own.ravel(), n_alphas * len(classes)).reshape(n_alphas, -1)
        for own in (weights[:, None] * (chosen == truth[:, None]), np.repeat(weights, n_alphas))
    )
    rows = np.bincount(truth, weights, len(classes))
    if not is_by_class:
        return _matthews(hits, rows, predicted)
    if average == "micro":
        return _BY_CLASS[metric](hits.sum(axis=1), rows.sum(), rows.sum())
    each = _BY_CLASS[metric](hits, rows, predicted)
    if not average:
        return each[:, classes.tolist().index(1)]
    means: Floats = np.average(each, axis=1, weights=rows if average == "weighted" else None)
    return means


class Scorer:
    """A scorer with its metadata. Without routing, one that takes no weights goes without."""

    def __init__(self, scorer: Any, metadata: Metadata, n: int) -> None:
        self._scorer, self._metadata, self._n = scorer, metadata, n

    def on_rows(self, rows: Any) -> Score:
        """For these test rows, or for all."""
        own = self._metadata
        if rows is not None:
            own = {name: _take(value, rows, self._n) for name, value in own.items()}
        return lambda estimator, X, y: self._score(estimator, X, y, own if self._metadata else {})

    def score_at_once(
        self, search: Any, rows: Any, y: Array, errors: Floats, per_target: bool
    ) -> Floats | None:
        """The named scores of a search at all alphas, from its targets y (n, k) on the test `rows`
        and their errors (n, n_alphas, k). None where scikit-learn's scorer has to say.
        """
        name, weights = search.scoring, self._metadata.get("sample_weight")
        if not isinstance(name, str) or self._metadata.keys() - {"sample_weight"}:
            return None
        if weights is not None:
            if np.shape(weights) != (self._n,):
                return None
            weights = np.asarray(weights)[rows]
        with np.errstate(invalid="ignore", divide="ignore"):
            if not isinstance(search, LinearClassifier):
                scores = _column_scores(name, y, errors, weights)
                scores = scores if scores is None or per_target else scores.mean(axis=1)
            elif search._multilabel is None and len(search.classes_) > 1:
                scores = _class_scores(name, search.classes_, y, errors, weights)
            else:
                return None
        return scores if scores is not None and np.isfinite(scores).all() else None

    def _score(self, estimator: Any, X: Any, y: Any, metadata: Metadata) -> Any:
        try:
            return self._scorer(estimator, X, y, **metadata)
        except TypeError as error:
            if is_routing() or not metadata or "argument 'sample_weight'" not in str(error):
                raise
        warn(
            f"The scoring {self._scorer} does not support sample_weight, so rows count equally.",
            UserWarning,
        )
        self._metadata = {}
        return self._scorer(estimator, X, y)
