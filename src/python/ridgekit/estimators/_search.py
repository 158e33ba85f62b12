"""The choice of alpha: scorers, splitters and the metadata routed to them."""

import numbers
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils import check_scalar
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from .. import _native
from .._cross_validation import Splits, read_splits
from .._input import Array, Data, Floats, is_single, is_sparse, read_alphas
from .._results import warn
from ._base import warn_about_fit, warn_if_unconverged
from ._linear import LinearModel
from ._rules import ARRAY, CALLABLE, FLAG, NONE, POSITIVE, one_of, rule
from ._scorers import Metadata, Score, Scorer, is_routing

# A scorer's predictions or coefficients are made for as many alphas as fit in this many values.
CHUNK_VALUES = 1 << 22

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


def _with_test_weight(weights: Array | None, splits: Splits) -> Splits:
    kept = [s for s in splits if len(s[1]) and (weights is None or weights[s[1]].any())]
    if not kept:
        raise ValueError("cv holds out no row of positive weight")
    return kept


def _chunks(n_alphas: int, values_each: int) -> Iterator[tuple[int, int]]:
    """The first alpha and the count of each."""
    step = max(1, CHUNK_VALUES // values_each)
    return ((first, min(step, n_alphas - first)) for first in range(0, n_alphas, step))


def _core_scores(
    search: Any, metric: str, data: Data, splits: Splits, keep: bool
) -> tuple[Floats, Floats]:
    """The scores (n_alphas, k or 1), of which higher is better, and with `keep` the errors."""
    sums = search.score(metric, keep)
    warn_if_unconverged(sums["is_converged"])
    scores = sums["totals"] / (len(data.y) if metric == "summed_squares" else sums["weights"])
    if metric == "r2" and any(len(test) < 2 for _, test in splits):
        warn("R^2 score is not well-defined with less than two samples.", UndefinedMetricWarning)
        scores[:] = np.nan
    return -scores if metric.endswith(("error", "squares")) else scores, sums["errors"]


class RidgeSearch(LinearModel):
    alphas: Any
    cv: Any
    scoring: Any
    store_cv_results: bool
    _default_scoring: ClassVar[str]

    def _core_metric(self, scoring: str) -> str | None:
        """The core's name for a scorer, if it has that."""
        raise NotImplementedError

    def _score_predictions(self, scorer: Score, values: Floats, y: Any, per_target: bool) -> Any:
        """Of held-out predictions (n, k)."""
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
        """The correlation, which only the core computes, asks for metadata as the default does."""
        if self.scoring not in (None, "correlation"):
            return get_scorer(self.scoring)
        scorer = get_scorer(self._default_scoring)
        return scorer.set_score_request(sample_weight=True) if is_routing() else scorer

    def _route(self, weights: Array | None, params: Metadata) -> tuple[Metadata, Metadata]:
        """What goes to the scorer, and what to the splitter."""
        given = params if weights is None else {**params, "sample_weight": weights}
        if is_routing():
            routed = process_routing(self, "fit", **given)
            return dict(routed.scorer.score), dict(routed.splitter.split)
        if params:
            raise ValueError(
                f"Passing extra keyword arguments to {type(self).__name__}.fit is only supported "
                f"if enable_metadata_routing=True; got {set(params)}"
            )
        return given, {}

    def _metric(self, weights: Array | None, for_scorer: Metadata) -> str | None:
        """What the core should score by, unless the scorer or its metadata need Python."""
        if self.scoring is None and self.cv is None:
            return "summed_squares"
        scoring = self.scoring or self._default_scoring
        is_plain = (
            for_scorer.keys() <= {"sample_weight"} and for_scorer.get("sample_weight") is weights
        )
        return self._core_metric(scoring) if isinstance(scoring, str) and is_plain else None

    def _search(
        self, x: Any, y: Any, targets: Array, weights: Array | None, params: Metadata, each: bool
    ) -> None:
        """Choose alpha, for `each` target or for all, and fit. A scorer sees y, not `targets`."""
        if self.cv is not None and self.store_cv_results:
            raise ValueError("cv!=None and store_cv_results=True are incompatible")
        alphas = self._read_alphas()
        for_scorer, for_splitter = self._route(weights, params)
        data, model = self._problem(x, targets, weights, 1.0)
        (n, k), keep = data.y.shape, self.store_cv_results
        if n == 1:
            raise ValueError("cross-validation needs at least 2 samples, but X has 1 sample")
        per_target = each and k > 1
        splits: Splits = []
        if self.cv is not None:
            splitter = check_cv(self.cv, y, classifier=not self._has_numeric_targets)
            splits = read_splits(splitter.split(x, y, **for_splitter), x, y, n)
            splits = _with_test_weight(data.weights, splits)
        search = _native.core.Search(data, model, alphas, splits)
        if metric := self._metric(weights, for_scorer):
            scores, errors = _core_scores(search, metric, data, splits, keep)
            scores = scores if per_target else scores.mean(axis=1)
        else:
            scorer = Scorer(self._scorer(), for_scorer, n)
            if splits and callable(self.scoring):
                scores = self._score_fits(search, x, y, k, alphas, splits, scorer, per_target)
            else:
                scores = self._score_errors(search, data.y, y, alphas, splits, scorer, per_target)
            if keep:
                errors = search.errors(0, 0, len(alphas))["errors"]

        best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)
        fit = search.refit(*self._problem(x, targets, weights, alphas[best]))
        warn_about_fit(fit, alphas[best])
        self._set_coefficients(fit.coef, fit.intercept, targets.ndim, is_single(x))
        self.alpha_ = alphas[best] if per_target or self.cv is not None else float(alphas[best])
        self.best_score_ = scores[best, np.arange(k)] if per_target else scores[best]
        if self.cv is None and self.scoring is not None and not per_target:
            self.best_score_ = float(self.best_score_)  # As the scorer gave it.
        self.__dict__.pop("cv_results_", None)
        if keep:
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

    def _score_errors(
        self,
        search: Any,
        targets: Array,
        y: Any,
        alphas: Floats,
        splits: Splits,
        scorer: Scorer,
        per_target: bool,
    ) -> Floats:
        """The mean over the splits, from a scorer that needs only the predictions."""
        total: Any = 0.0
        tests: list[Any] = [test for _, test in splits] or [slice(None)]
        for split, test in enumerate(tests):
            held_out, truth, own = targets[test], y[test], scorer.on_rows(test if splits else None)
            scores = []
            for chunk in _chunks(len(alphas), held_out.size):
                found = search.errors(split, *chunk)
                warn_if_unconverged(found["is_converged"])
                for errors in np.hsplit(found["errors"], chunk[1]):
                    scores.append(
                        self._score_predictions(own, held_out - errors, truth, per_target)
                    )
            total += np.array(scores, float)
        means: Floats = total / len(tests)
        return means

    def _score_fits(
        self,
        search: Any,
        x: Any,
        y: Any,
        k: int,
        alphas: Floats,
        splits: Splits,
        scorer: Scorer,
        per_target: bool,
    ) -> Floats:
        """The mean over the splits, from a callable that may ask anything of the estimator."""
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
            for first, count in _chunks(len(alphas), p * k):
                fits = search.path(split, first, count)
                warn_if_unconverged(fits.is_converged)
                for i, alpha in enumerate(alphas[first : first + count]):
                    scores.append(
                        [
                            own(fitted(alpha, fits, i * k + t, 1), x_test, column)
                            for t, column in enumerate(truth.T)
                        ]
                        if per_target
                        else own(fitted(alpha, fits, i * k, k), x_test, truth)
                    )
            total += np.array(scores, float)
        means: Floats = total / len(splits)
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
