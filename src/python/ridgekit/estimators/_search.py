"""The choice of alpha: scorers, splitters and the metadata routed to them."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils import check_scalar
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from .. import _native
from .._cross_validation import Splits, read_splits
from .._input import Array, Data, Floats, is_single, is_sparse, read_alphas
from .._progress import counted
from .._results import warn
from ._base import Estimator, warn_about_fit, warn_if_unconverged
from ._linear import LinearModel
from ._rules import ARRAY, CALLABLE, FLAG, FOLDS, NONE, POSITIVE, one_of
from ._scorers import KnownValues, Metadata, Score, Scorer, is_routing

# A scorer's predictions or coefficients are made for as many alphas as fit in this many values.
CHUNK_VALUES = 1 << 22
# They are scored in pieces whose temporaries stay in the cache, and need no fresh pages.
_PIECE_VALUES = 1 << 16

# Tells the progress bar that so many more alphas of a split are scored.
_Advance = Callable[[int], None]

SEARCH_RULES = {
    "alphas": ARRAY | POSITIVE,
    "cv": FOLDS,
    "fit_intercept": FLAG,
    "scoring": one_of(*get_scorer_names()) | CALLABLE | NONE,
    "store_cv_results": FLAG,
}
REGRESSION_SCORING = one_of(*get_scorer_names(), "correlation") | CALLABLE | NONE

# The scorers of regression that the core has, by its own names.
CORE_METRICS = {
    "r2": "r2",
    "correlation": "correlation",
    "neg_mean_squared_error": "squared_error",
    "neg_root_mean_squared_error": "root_error",
    "neg_mean_absolute_error": "absolute_error",
}


class Routed(NamedTuple):
    scorer: Metadata
    splitter: Metadata


class Trial(NamedTuple):
    """What the candidates of one search are all judged on. A scorer sees y, and not `data.y`."""

    x: Any
    y: Any
    data: Data
    splits: Splits  # none for leave-one-out
    metric: str | None  # what the core scores by, unless the scorer or its metadata need Python
    for_scorer: Metadata
    per_target: bool


def route(estimator: Any, weights: Array | None, params: Metadata) -> Routed:
    given = params if weights is None else {**params, "sample_weight": weights}
    if is_routing():
        routed = process_routing(estimator, "fit", **given)
        for_scorer = routed.scorer.score if "scorer" in routed else {}
        return Routed(dict(for_scorer), dict(routed.splitter.split))
    if params:
        raise ValueError(
            f"Passing extra keyword arguments to {type(estimator).__name__}.fit is only supported "
            f"if enable_metadata_routing=True; got {set(params)}"
        )
    return Routed(given, {})


def read_positive_alphas(given: Any) -> Floats:
    alphas = read_alphas(np.atleast_1d(given))
    if not (alphas > 0).all():
        raise ValueError(f"alphas holds {alphas[(alphas > 0).argmin()]}; it must be positive")
    return alphas


def best_places(scores: Floats) -> Any:
    """Along the first axis, the first of the highest."""
    return np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)


def with_test_weight(weights: Array | None, splits: Splits) -> Splits:
    kept = [s for s in splits if len(s.test) and (weights is None or weights[s.test].any())]
    if not kept:
        raise ValueError("cv holds out no row of positive weight")
    return kept


def _chunks(n_alphas: int, values_each: int, most: int) -> Iterator[tuple[int, int]]:
    """The first alpha and the count of each."""
    step = max(1, most // values_each)
    return ((first, min(step, n_alphas - first)) for first in range(0, n_alphas, step))


def _errors_in_pieces(search: Any, split: int, n_alphas: int, y: Array) -> Iterator[Floats]:
    """Of the held-out targets y (n, k), in the shape (n, some alphas, k)."""
    for chunk in _chunks(n_alphas, y.size, CHUNK_VALUES):
        found = search.errors(split, *chunk)
        warn_if_unconverged(found["is_converged"])
        errors = found["errors"].reshape(len(y), chunk[1], -1)
        for first, count in _chunks(chunk[1], y.size, _PIECE_VALUES):
            yield errors[:, first : first + count]


class Searching(Estimator):
    """Scores the core's searches as `cv` and `scoring` ask. By default it is a regressor."""

    cv: Any
    scoring: Any
    # Of folds, where `scoring` is None. If this is too, they pool their squared errors.
    _default_scoring: ClassVar[str | None] = None

    def _core_metric(self, scoring: str) -> str | None:
        """The core's name for a scorer, if it has that."""
        return CORE_METRICS.get(scoring)

    def _score_predictions(self, scorer: Score, values: Floats, y: Any, per_target: bool) -> Any:
        """Of held-out predictions (n, k)."""
        if per_target:
            return [scorer(KnownValues(), *pair) for pair in zip(values.T, y.T, strict=True)]
        return scorer(KnownValues(), values.reshape(y.shape), y)

    def _scorer(self) -> Any:
        """The correlation, which only the core computes, asks for metadata as the default does."""
        if self.scoring not in (None, "correlation"):
            return get_scorer(self.scoring)
        scorer = get_scorer(self._default_scoring or "r2")
        return scorer.set_score_request(sample_weight=True) if is_routing() else scorer

    def _metric(self, weights: Array | None, for_scorer: Metadata) -> str | None:
        if self.scoring is None and (self.cv is None or self._default_scoring is None):
            return "summed_squares"
        scoring = self.scoring or self._default_scoring
        is_plain = (
            for_scorer.keys() <= {"sample_weight"} and for_scorer.get("sample_weight") is weights
        )
        return self._core_metric(scoring) if isinstance(scoring, str) and is_plain else None

    def _trial(
        self, x: Any, y: Any, data: Data, weights: Array | None, params: Metadata, each: bool
    ) -> Trial:
        """With `each`, every target has scores of its own."""
        routed, (n, k) = route(self, weights, params), data.y.shape
        if n == 1:
            raise ValueError("cross-validation needs at least 2 samples, but X has 1 sample")
        splits: Splits = []
        if self.cv is not None:
            splitter = check_cv(self.cv, y, classifier=not self._has_numeric_targets)
            splits = read_splits(splitter.split(x, y, **routed.splitter), x, y, n)
            splits = with_test_weight(data.weights, splits)
        metric = self._metric(weights, routed.scorer)
        return Trial(x, y, data, splits, metric, routed.scorer, each and k > 1)

    def _scores(
        self, search: Any, alphas: Floats, trial: Trial, keep: bool = False
    ) -> tuple[Floats, Floats | None]:
        """(n_alphas,) or (n_alphas, k), of which higher is better, and with `keep` the errors."""
        if trial.metric is None:
            scorer = Scorer(self._scorer, trial.for_scorer, len(trial.data.y))
            with counted("scores", max(len(trial.splits), 1) * len(alphas)) as advance:
                scores = self._score_in_python(search, alphas, trial, scorer, advance)
            return scores, search.errors(0, 0, len(alphas))["errors"] if keep else None
        sums = search.score(trial.metric, keep)
        warn_if_unconverged(sums["is_converged"])
        # scikit-learn's RidgeCV divides by the rows, whatever their weights.
        by_rows = trial.metric == "summed_squares" and self._default_scoring is not None
        scores = sums["totals"] / (len(trial.data.y) if by_rows else sums["weights"])
        if trial.metric == "r2" and any(len(split.test) < 2 for split in trial.splits):
            warn(
                "R^2 score is not well-defined with less than two samples.", UndefinedMetricWarning
            )
            scores[:] = np.nan
        if trial.metric.endswith(("error", "squares")):
            scores = -scores
        return scores if trial.per_target else scores.mean(axis=1), sums["errors"]

    def _score_in_python(
        self, search: Any, alphas: Floats, trial: Trial, scorer: Scorer, advance: _Advance
    ) -> Floats:
        """The mean over the splits, from a scorer that needs only the predictions."""
        total: Any = 0.0
        tests: list[Any] = [split.test for split in trial.splits] or [slice(None)]
        for split, test in enumerate(tests):
            held_out, truth = trial.data.y[test], trial.y[test]
            own = scorer.on_rows(test if trial.splits else None)
            scores: list[Any] = []
            for errors in _errors_in_pieces(search, split, len(alphas), held_out):
                at_once = scorer.score_at_once(self, test, held_out, errors, trial.per_target)
                if at_once is not None and np.isfinite(at_once).all():
                    scores.extend(at_once)
                    advance(len(at_once))
                    continue
                for i in range(errors.shape[1]):
                    if at_once is not None and np.isfinite(at_once[i]).all():
                        scores.append(at_once[i])
                    else:
                        values = held_out - errors[:, i]
                        scores.append(self._score_predictions(own, values, truth, trial.per_target))
                    advance(1)
            total += np.array(scores, float)
        means: Floats = total / len(tests)
        return means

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


class RidgeSearch(Searching, LinearModel):
    alphas: Any
    store_cv_results: bool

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

    def _search(
        self, x: Any, y: Any, targets: Array, weights: Array | None, params: Metadata, each: bool
    ) -> None:
        """Choose alpha, for `each` target or for all, and fit. A scorer sees y, not `targets`."""
        if self.cv is not None and self.store_cv_results:
            raise ValueError("cv!=None and store_cv_results=True are incompatible")
        alphas = self._read_alphas()
        data, model = self._problem(x, targets, weights, 1.0)
        trial = self._trial(x, y, data, weights, params, each)
        (n, k), per_target = data.y.shape, trial.per_target
        search = _native.core.Search(data, model, alphas, trial.splits)
        scores, errors = self._scores(search, alphas, trial, self.store_cv_results)

        best = best_places(scores)
        fit = search.refit(*self._problem(x, targets, weights, alphas[best]))
        warn_about_fit(fit, alphas[best])
        self._set_coefficients(fit.coef, fit.intercept, targets.ndim, is_single(x))
        self.alpha_ = alphas[best] if per_target or self.cv is not None else float(alphas[best])
        self.best_score_ = scores[best, np.arange(k)] if per_target else scores[best]
        if self.cv is None and self.scoring is not None and not per_target:
            self.best_score_ = float(self.best_score_)  # As the scorer gave it.
        self.__dict__.pop("cv_results_", None)
        if self.store_cv_results and errors is not None:
            self._keep_results(errors.reshape(n, -1, k), data, targets.ndim)

    def _keep_results(self, values: Floats, data: Data, y_ndim: int) -> None:
        """Turns errors (n, n_alphas, k) into weighted squares, or with a scorer predictions."""
        if self.scoring is not None:
            np.subtract(data.y[:, None], values, out=values)
        else:
            values *= values
            if data.weights is not None:
                values *= data.weights[:, None, None]
        results = values[..., 0] if y_ndim == 1 else values.swapaxes(1, 2)
        self.cv_results_ = results.astype(self.coef_.dtype, copy=False)

    def _score_in_python(
        self, search: Any, alphas: Floats, trial: Trial, scorer: Scorer, advance: _Advance
    ) -> Floats:
        if trial.splits and callable(self.scoring):
            return self._score_fits(search, alphas, trial, scorer, advance)
        return super()._score_in_python(search, alphas, trial, scorer, advance)

    def _score_fits(
        self, search: Any, alphas: Floats, trial: Trial, scorer: Scorer, advance: _Advance
    ) -> Floats:
        """The mean over the splits, from a callable that may ask anything of the estimator."""
        x, y, k, splits = trial.x, trial.y, trial.data.y.shape[1], trial.splits
        by_rows, p = x.tocsr() if is_sparse(x) else x, x.shape[1]

        def fitted(alpha: float, fits: Any, first: int, count: int) -> LinearModel:
            estimator, columns = self._at_alpha(alpha), slice(first, first + count)
            estimator.n_features_in_ = p
            estimator._set_coefficients(fits.coef[:, columns], fits.intercept[columns], 2, False)
            return estimator

        total: Any = 0.0
        for split, (_, test) in enumerate(splits):
            x_test, truth, own = by_rows[test], y[test], scorer.on_rows(test)
            scores = []
            for first, count in _chunks(len(alphas), p * k, CHUNK_VALUES):
                fits = search.path(split, first, count)
                warn_if_unconverged(fits.is_converged)
                for i, alpha in enumerate(alphas[first : first + count]):
                    scores.append(
                        [
                            own(fitted(alpha, fits, i * k + t, 1), x_test, column)
                            for t, column in enumerate(truth.T)
                        ]
                        if trial.per_target
                        else own(fitted(alpha, fits, i * k, k), x_test, truth)
                    )
                    advance(1)
            total += np.array(scores, float)
        means: Floats = total / len(splits)
        return means
