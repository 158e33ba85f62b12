"""What the linear estimators share: the way into the core, coefficients and predictions."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight

from .. import _native
from .._input import (
    Array,
    Data,
    Floats,
    Labels,
    Model,
    ModelArguments,
    PriorArguments,
    is_single,
    read_design,
    read_problem,
    text_labels,
    with_shape,
)
from .._lasso import lasso_path
from .._records import Solution
from .._results import DESCENT_REMEDY, to_single
from ._base import Estimator, PairedScore, T, warn_about_fit, warn_if_unconverged
from ._rules import ARRAY, NONE, POSITIVE, instance_of, one_of

PRIOR_RULES = {
    "prior_coef": NONE | ARRAY,
    "prior_precision": NONE | ARRAY,
    "prior_target_precision": NONE | ARRAY,
    "noise_precision": NONE | POSITIVE | ARRAY,
}
CLASS_WEIGHT = instance_of(dict, "dict") | one_of("balanced") | NONE

_NO_L1 = np.zeros(1)
_MOST_SWEEPS = 2**31 - 1


def sweep_limit(max_iter: int | None) -> int:
    """At most what `n_iter_` can count."""
    return min(int(max_iter or _MOST_SWEEPS), _MOST_SWEEPS)


def as_columns(y: Array) -> Array:
    return y if y.ndim == 2 else y[:, None]


def read_prior(estimator: Any, p: int, k: int) -> PriorArguments:
    """Those of the four arguments beyond scikit-learn's that are set, as `solve` names them."""
    prior: PriorArguments = {}
    if estimator.prior_coef is not None:
        shapes = {"(n_targets, n_features)": (k, p), **({"(n_features,)": (p,)} if k == 1 else {})}
        prior_coef = with_shape(estimator.prior_coef, "prior_coef", shapes)
        assert_all_finite(prior_coef, input_name="prior_coef")
        prior["prior_mean"] = prior_coef.reshape(k, p).T
    if estimator.prior_precision is not None:
        prior["prior_precision"] = estimator.prior_precision
    if estimator.prior_target_precision is not None:
        prior["prior_target_precision"] = estimator.prior_target_precision
    if estimator.noise_precision is not None:
        prior["noise_precision"] = estimator.noise_precision
    return prior


def _is_rounding_of(shown: Any, unrounded: Floats) -> bool:
    return bool(np.asarray(shown).tobytes() == to_single(unrounded).tobytes())


def predictions(X: Any, coef: Array, intercept: Any, single: bool) -> Floats:
    """From values shaped like `coef_` and `intercept_`, with a last axis only if `coef` has two."""
    if (out := _native.core.plain_predictions(X, coef.T, intercept, False, single)) is not None:
        return out
    x = read_design(X)
    if x.shape[1] != coef.shape[-1]:
        raise ValueError(f"X has {x.shape[1]} features, but coef_ has shape {coef.shape}")
    levels = np.empty(len(coef) if coef.ndim == 2 else 1)
    levels[:] = intercept
    return _native.core.predictions(x, coef.T, levels, False, single)


class LinearModel(Estimator):
    fit_intercept: bool
    # `coef_` and `intercept_` in float64, where they are shown in float32.
    _unrounded: tuple[Floats, Floats | None] | None = None

    def _read_prior(self, p: int, k: int) -> PriorArguments:
        return {}

    def _problem(self, x: Any, y: Array, weights: Array | None, alpha: Any) -> tuple[Data, Model]:
        Y = as_columns(y)
        arguments: ModelArguments = {
            **self._read_prior(x.shape[1], Y.shape[1]),
            "sample_weight": weights,
            "nan_policy": "raise",
            "fit_intercept": self.fit_intercept,
        }
        return read_problem(x, Y, alpha, arguments)[:2]

    def _call_core(
        self,
        plain: Callable[..., T | None],
        general: Callable[[Data, Model], T],
        x: Any,
        y: Array,
        weights: Array | None,
        alpha: Any,
    ) -> T:
        """Takes the short way in where there is no prior and the core accepts the arrays."""
        result = None
        if not self._read_prior(x.shape[1], y.size // len(y)):
            result = plain(x, y, alpha, weights, self.fit_intercept)
        return general(*self._problem(x, y, weights, alpha)) if result is None else result

    def _solve(self, x: Any, y: Array, weights: Array | None, alpha: Any) -> Solution:
        core = _native.core
        solution = self._call_core(core.solve_plain, core.solve, x, y, weights, alpha)
        warn_about_fit(solution, alpha)
        return solution

    def _solve_positive(
        self, x: Any, y: Array, weights: Array | None, alpha: Any, max_iter: int | None = None
    ) -> tuple[Solution, Array]:
        """The solution, and the sweeps for each target."""
        fit = lasso_path(
            *self._problem(x, y, weights, alpha),
            _NO_L1,
            positive=True,
            tol=1e-12,
            max_iter=sweep_limit(max_iter or 15_000),
        )
        warn_if_unconverged(fit.path.is_converged, DESCENT_REMEDY)
        return fit.path._replace(rank_deficient=False), fit.sweeps

    def _set_coefficients(
        self, coef: Floats, intercept: Floats, y_ndim: int, single: bool, flatten: bool = True
    ) -> None:
        """From the core's (p, k) and (k,). `flatten` drops the axis of a lone column of y."""
        dtype, k = np.float32 if single else np.float64, len(intercept)
        is_flat = y_ndim == 1 or (flatten and k == 1)
        shown = to_single(coef.T) if single else coef.T.copy()
        self.coef_: Any = shown.reshape(-1 if is_flat else (k, -1))
        self.intercept_: Any = 0.0
        if self.fit_intercept:
            self.intercept_ = dtype(intercept[0]) if y_ndim == 1 else intercept.astype(dtype)
        self._unrounded = None
        if single:
            levels = intercept if self.fit_intercept else None
            self._unrounded = coef.T.reshape(self.coef_.shape), levels

    def _predictions(self, x: Any) -> Floats:
        """From the unrounded fit, unless the user has changed `coef_` or `intercept_`."""
        shown = np.asarray(self.coef_)
        if self._unrounded is not None:
            coef, levels = self._unrounded
            if (
                shown.shape == coef.shape
                and _is_rounding_of(shown, coef)
                and (
                    not np.count_nonzero(self.intercept_)
                    if levels is None
                    else _is_rounding_of(self.intercept_, levels)
                )
            ):
                return predictions(x, coef, self.intercept_ if levels is None else levels, True)
        return predictions(x, shown, self.intercept_, is_single(shown))


class LinearRegressor(PairedScore, LinearModel):
    def predict(self, X: Any) -> Floats:
        """`X @ coef_.T + intercept_`, summed in float64, before any rounding to float32."""
        return self._with_new_rows(self._predictions, X)


def _plain_classes(y: Any) -> Array | None:
    """The classes of a vector of labels about which `LabelBinarizer` would have nothing to say."""
    if y.ndim != 1 or y.dtype.kind not in "fiubU":
        return None
    classes: Array = np.unique(y)
    is_continuous = y.dtype.kind == "f" and (classes % 1).any()
    return classes if 2 <= len(classes) <= len(y) / 2 and not is_continuous else None


def _indicators(y: Array, classes: Array) -> Array:
    is_member: Array = y[:, None] == (classes[1:] if len(classes) == 2 else classes)
    return 2 * is_member.view(np.int8) - 1


class LinearClassifier(PairedScore, LinearModel):
    """Regresses on targets of −1 and 1: one column for two classes, and otherwise one for each."""

    class_weight: Any
    _has_numeric_targets = False

    @cached_property
    def classes_(self) -> Any:
        """Set by a fit. This hides the read-only property of scikit-learn 1.6."""
        raise AttributeError(f"{type(self).__name__!r} object has no attribute 'classes_'")

    def _with_rows(
        self,
        action: Callable[[Any, Any, Array | None], T],
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        reset: bool = True,
    ) -> T:
        """Strings pass the checks as codes, since scikit-learn would sort them several times."""
        labels = text_labels(y)
        if labels is None or not 2 <= len(labels.names) <= len(labels.codes) / 2:
            return super()._with_rows(action, X, y, sample_weight, reset=reset)
        labels = labels._replace(names=labels.names.astype(str))  # as scikit-learn has them
        return super()._with_rows(
            lambda x, _, weights: action(x, labels, weights),
            X,
            labels.codes,
            sample_weight,
            reset=reset,
        )

    def _encode_text(
        self, labels: Labels, weights: Array | None
    ) -> tuple[Any, Array, Array | None]:
        places, self.classes_ = labels.places(), labels.names
        if self.class_weight:
            by_class = (
                compute_sample_weight(self.class_weight, labels.names)[places]
                if isinstance(self.class_weight, dict)
                else compute_sample_weight(self.class_weight, places)
            )
            weights = by_class if weights is None else weights * by_class
        return labels.names[places], _indicators(places, np.arange(len(labels.names))), weights

    def _encode(self, y: Any, weights: Array | None) -> tuple[Any, Array, Array | None]:
        """The labels, the targets, and the weights with the classes' own."""
        self._multilabel: LabelBinarizer | None = None
        if isinstance(y, Labels):
            return self._encode_text(y, weights)
        if (classes := _plain_classes(y)) is not None:
            targets = _indicators(y, classes)
        else:
            binarizer = LabelBinarizer(neg_label=-1, pos_label=1)
            targets, classes = binarizer.fit_transform(y), binarizer.classes_
            if binarizer.y_type_.startswith("multilabel"):
                self._multilabel = binarizer
            else:
                y = column_or_1d(y, warn=True)
        self.classes_ = classes
        if self.class_weight:
            by_class = compute_sample_weight(self.class_weight, y)
            weights = by_class if weights is None else weights * by_class
        return y, targets, weights

    def _labels_of(self, scores: Floats) -> Any:
        if self._multilabel is not None:
            return self._multilabel.inverse_transform(np.where(scores > 0, 1.0, -1.0))
        return self.classes_.take(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1))

    def decision_function(self, X: Any) -> Floats:
        """A score for each class, or for two classes one score that is positive for the second."""
        scores = self._with_new_rows(self._predictions, X)
        return scores[:, 0] if scores.shape[1:] == (1,) else scores

    def predict(self, X: Any) -> Any:
        """The class of highest score, or after a multi-label fit each label of positive score."""
        return self._labels_of(self.decision_function(X))
