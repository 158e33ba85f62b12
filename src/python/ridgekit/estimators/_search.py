"""The choice of alpha: scorers, splitters and the metadata routed to them."""

import numbers
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils import check_scalar
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from .._input import Array, Data, Floats, Model, is_single, is_sparse, read_alphas
from .._results import warn
from .._validation import read_splits
from . import _scores
from ._linear import LinearClassifier, LinearModel
from ._rules import ARRAY, CALLABLE, FLAG, NONE, POSITIVE, one_of, rule

Metadata = dict[str, Any]

SEARCH_RULES = {
    "alphas": ARRAY | POSITIVE,
    "cv": rule(
        "an int in the range [2, inf), an object implementing 'split' and 'get_n_splits', an "
        "iterable or None",
        lambda v: (
            v is None
            or (isinstance(v, numbers.Integral) and int(v) >= 2)
            or (hasattr(v, "split") and hasattr(v, "get_n_splits"))
            or (isinstance(v, Iterable) and not isinstance(v, str))
        ),
    ),
    "fit_intercept": FLAG,
    "scoring": one_of(*get_scorer_names()) | CALLABLE | NONE,
    "store_cv_results": FLAG,
}


class KnownValues(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Hands a scorer the leave-one-out predictions that it is given in place of X."""

    def predict(self, X: Floats) -> Floats:
        return X


class KnownScores(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The same for a classifier's scores."""

    def __init__(self, classifier: LinearClassifier) -> None:
        self.classifier, self.classes_ = classifier, classifier.classes_

    def decision_function(self, X: Floats) -> Floats:
        return X

    def predict(self, X: Floats) -> Any:
        return self.classifier._labels_of(X)


def _is_routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def _take(values: Any, rows: Array, n: int) -> Any:
    """The rows of a piece of metadata, if it has one for each sample."""
    if not ARRAY.accepts(values) or np.shape(values)[:1] != (n,):
        return values
    return values.iloc[rows] if hasattr(values, "iloc") else np.asarray(values)[rows]


class Scorer:
    """A scorer with its metadata. Without routing, one that takes no weights goes without."""

    def __init__(self, scorer: Any, metadata: Metadata, n: int) -> None:
        self._scorer, self._metadata, self._n = scorer, metadata, n

    def __call__(self, estimator: Any, X: Any, y: Any, rows: Array | None = None) -> Any:
        metadata = self._metadata
        if rows is not None:
            metadata = {name: _take(value, rows, self._n) for name, value in metadata.items()}
        try:
            return self._scorer(estimator, X, y, **metadata)
        except TypeError as error:
            if _is_routing() or not metadata or "argument 'sample_weight'" not in str(error):
                raise
        warn(
            f"The scoring {self._scorer} does not support sample_weight, so rows count equally.",
            UserWarning,
        )
        self._metadata = {}
        return self._scorer(estimator, X, y)


class RidgeSearch(LinearModel):
    alphas: Any
    cv: Any
    scoring: Any
    store_cv_results: bool
    _default_scoring: ClassVar[str]

    def _score_predictions(self, scorer: Scorer, values: Floats, y: Any, per_target: bool) -> Any:
        """Of leave-one-out predictions (n, k)."""
        raise NotImplementedError

    def _at_alpha(self, alpha: float) -> LinearModel:
        """The plain estimator that a scorer sees on a fold, less its coefficients."""
        raise NotImplementedError

    def _read_alphas(self) -> Floats:
        if np.ndim(self.alphas) == 0:
            return read_alphas([self.alphas])
        for i, alpha in enumerate(self.alphas):
            if not (isinstance(alpha, float) and alpha > 0):
                check_scalar(
                    alpha,
                    f"alphas[{i}]" if len(self.alphas) > 1 else "alphas",
                    numbers.Real,
                    min_val=0.0,
                    include_boundaries="neither" if self.cv is None else "left",
                )
        return read_alphas(self.alphas)

    def _scorer(self) -> Any:
        if self.scoring is not None:
            return get_scorer(self.scoring)
        scorer = get_scorer(self._default_scoring)
        return scorer.set_score_request(sample_weight=True) if _is_routing() else scorer

    def _route(self, weights: Array | None, params: Metadata) -> tuple[Metadata, Metadata]:
        """What goes to the scorer, and what to the splitter."""
        given = params if weights is None else {**params, "sample_weight": weights}
        if _is_routing():
            routed = process_routing(self, "fit", **given)
            return dict(routed.scorer.score), dict(routed.splitter.split)
        if params:
            raise ValueError(
                f"Passing extra keyword arguments to {type(self).__name__}.fit is only supported "
                f"if enable_metadata_routing=True; got {set(params)}"
            )
        return given, {}

    def _search(
        self, x: Any, y: Any, targets: Array, weights: Array | None, params: Metadata, each: bool
    ) -> None:
        """Choose alpha, for `each` target or for all, and fit. A scorer sees y, not `targets`."""
        if self.cv is not None and self.store_cv_results:
            raise ValueError("cv!=None and store_cv_results=True are incompatible")
        alphas = self._read_alphas()
        for_scorer, for_splitter = self._route(weights, params)
        data, model = self._problem(x, targets, weights, 1.0)
        (n, k), keep, kept = data.y.shape, self.store_cv_results, None
        if n == 1:
            raise ValueError("cross-validation needs at least 2 samples, but X has 1 sample")
        per_target = each and k > 1
        if self.cv is None and self.scoring is None:
            scores, kept = _scores.leave_one_out_squares(data, model, alphas, per_target, keep)
        elif self.cv is None:
            scorer = Scorer(self._scorer(), for_scorer, n)
            scores, kept = _scores.leave_one_out_scored(
                data,
                model,
                alphas,
                lambda v: self._score_predictions(scorer, v, y, per_target),
                keep,
            )
        else:
            splitter = check_cv(self.cv, y, classifier=not self._has_numeric_targets)
            splits = read_splits(splitter.split(x, y, **for_splitter), x, y, n)
            if self.scoring is None and self._has_numeric_targets:
                scores = _scores.fold_r2(data, model, alphas, splits, per_target)
            else:
                scorer = Scorer(self._scorer(), for_scorer, n)
                scores = self._score_folds(x, y, data, model, alphas, splits, scorer, per_target)

        best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)
        solution = self._solve(x, targets, weights, alphas[best])
        self._set_coefficients(solution.coef, solution.intercept, targets.ndim, is_single(x))
        self.alpha_ = alphas[best] if per_target or self.cv is not None else float(alphas[best])
        self.best_score_ = scores[best, np.arange(k)] if per_target else scores[best]
        if self.cv is None and self.scoring is not None and not per_target:
            self.best_score_ = float(self.best_score_)  # As the scorer gave it.
        self.__dict__.pop("cv_results_", None)
        if kept is not None:
            results = kept[..., 0] if targets.ndim == 1 else kept.swapaxes(1, 2)
            self.cv_results_ = results.astype(self.coef_.dtype, copy=False)

    def _score_folds(
        self,
        x: Any,
        y: Any,
        data: Data,
        model: Model,
        alphas: Floats,
        splits: Any,
        scorer: Scorer,
        per_target: bool,
    ) -> Floats:
        by_rows = x.tocsr() if is_sparse(x) else x

        def score_fold(test: Array, coef: Floats, intercept: Floats) -> list[Any]:
            x_test, y_test = by_rows[test], y[test]

            def score(i: int, columns: slice, truth: Any) -> Any:
                fitted = self._at_alpha(alphas[i])
                fitted.n_features_in_ = len(coef)
                fitted._set_coefficients(coef[:, i, columns], intercept[i, columns], 2, False)
                return scorer(fitted, x_test, truth, test)

            return [
                [score(i, slice(t, t + 1), column) for t, column in enumerate(y_test.T)]
                if per_target
                else score(i, slice(None), y_test)
                for i in range(len(alphas))
            ]

        return _scores.fold_scored(data, model, alphas, splits, score_fold)

    def get_metadata_routing(self) -> MetadataRouter:
        """`fit` passes metadata on to the scorer and to the splitter."""
        return (
            MetadataRouter(owner=type(self).__name__)
            .add_self_request(self)
            .add(
                scorer=self._scorer(),
                method_mapping=MethodMapping().add(caller="fit", callee="score"),
            )
            .add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        )
