"""scikit-learn's scorers, for the scores that the core does not have."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from .._input import Array, Floats
from .._results import warn
from ._linear import LinearClassifier
from ._metrics import class_scores, target_scores, with_ties
from ._rules import ARRAY

Metadata = dict[str, Any]
Score = Callable[[Any, Any, Any], Any]  # of an estimator, X and y


class KnownValues(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Hands a scorer the held-out predictions that it is given in place of X."""

    def predict(self, X: Floats) -> Floats:
        return X


class KnownScores(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The same for a classifier's scores."""

    def __init__(self, classifier: LinearClassifier) -> None:
        self.classifier, self.classes_ = classifier, classifier.classes_

    def decision_function(self, X: Floats) -> Floats:
        return with_ties(X)

    def predict(self, X: Floats) -> Any:
        return self.classifier._labels_of(X)


def is_routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def _take(values: Any, rows: Array, n: int) -> Any:
    """The rows of a piece of metadata, if it has one for each sample."""
    if not ARRAY.accepts(values) or np.shape(values)[:1] != (n,):
        return values
    return values.iloc[rows] if hasattr(values, "iloc") else np.asarray(values)[rows]


class Scorer:
    """A scorer with its metadata. Without routing, one that takes no weights goes without."""

    def __init__(self, make_scorer: Callable[[], Any], metadata: Metadata, n: int) -> None:
        self._make_scorer, self._metadata, self._n = make_scorer, metadata, n

    @cached_property
    def _scorer(self) -> Any:
        return self._make_scorer()

    def on_rows(self, rows: Any) -> Score:
        """For these test rows, or for all."""
        own = self._metadata
        if rows is not None:
            own = {name: _take(value, rows, self._n) for name, value in own.items()}
        return lambda estimator, X, y: self._score(estimator, X, y, own if self._metadata else {})

    def score_at_once(
        self, search: Any, rows: Any, y: Array, errors: Floats, per_target: bool
    ) -> Any:
        """The named scores of a search at all alphas, from its targets y (n, k) on the test `rows`
        and their errors (n, n_alphas, k). None, or not finite, where scikit-learn must say.
        """
        name, weights = search.scoring, self._metadata.get("sample_weight")
        if not isinstance(name, str) or self._metadata.keys() - {"sample_weight"}:
            return None
        if weights is not None:
            if np.shape(weights) != (self._n,):
                return None
            weights = np.asarray(weights, float)[rows]
        with np.errstate(invalid="ignore", divide="ignore"):
            if not isinstance(search, LinearClassifier):
                return target_scores(name, y, errors, weights, per_target)
            if len(search.classes_) < 2:
                return None
            is_multilabel = search._multilabel is not None
            return class_scores(name, search.classes_, is_multilabel, y, errors, weights)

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
