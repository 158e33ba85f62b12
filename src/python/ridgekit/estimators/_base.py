"""scikit-learn's checks of parameters and data, with a short way past them for plain arrays.

The core finds non-finite values in the pass that it makes anyway. scikit-learn looks at the values
only after such a failure, so that the message is its own.
"""

import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from .._input import (
    Array,
    as_array,
    is_core_type,
    is_dask,
    is_foreign,
    is_instance,
    is_masked,
    is_sparse,
    refuse_dates,
)
from .._input.frames import pandas_types
from .._records import Solution
from .._results import SPARSE_REMEDY, warn, warn_about
from ._rules import InvalidParameterError, Rule

T = TypeVar("T")


def _is_plain(value: Any) -> bool:
    return type(value) is np.ndarray and value.size > 0 and is_core_type(value.dtype)


def _readable(value: Any) -> Any:
    """scikit-learn would read what a mask hides, and fail on number types from other packages."""
    if isinstance(value, np.ndarray) and (is_masked(value) or is_foreign(value.dtype)):
        return as_array(value, "the array")
    return value


def _with_sparse_floats(X: Any) -> Any:
    """scikit-learn would make a sparse frame dense if it has booleans, as `get_dummies` gives."""
    types = pandas_types(X) or set()
    if any(own.kind == "b" for own in types) and all(
        is_instance(own, "pandas", "SparseDtype") and np.array_equal(own.fill_value, 0)
        for own in types
    ):
        return X.astype(type(types.pop())(np.float64, 0.0))
    return X


def in_memory(X: Any, y: Any = None, sample_weight: Any = None) -> Sequence[Any]:
    """scikit-learn would compute Dask inputs apart, each with its own run of a shuffle."""
    if is_dask(X) or is_dask(y) or is_dask(sample_weight):
        from .._dask import gather

        return gather(X=X, y=y, sample_weight=sample_weight)
    return X, y, sample_weight


def _read_weights(sample_weight: Any, n: int) -> Any:
    if sample_weight is None or (_is_plain(sample_weight) and sample_weight.shape == (n,)):
        return sample_weight
    if isinstance(sample_weight, numbers.Real):
        return np.full(n, as_array(sample_weight, "sample_weight"), np.float64)
    try:
        weights: Array = check_array(
            sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
    except OverflowError:
        raise ValueError("sample_weight holds a value too large for float64") from None
    if weights.ndim != 1:
        raise ValueError(
            f"Sample weights must be 1D array or scalar, got {weights.ndim}D array. Expected "
            f"either a scalar value or a 1D array of length {n}."
        )
    if len(weights) != n:
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n,)}!")
    return weights


def _check_weight_values(weights: Array) -> None:
    check_array(weights, ensure_2d=False, input_name="sample_weight")
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    check_non_negative(weights, "`sample_weight`")


def warn_if_unconverged(is_converged: bool, remedy: str = SPARSE_REMEDY) -> None:
    if not is_converged:
        warn(f"Objective did not converge; {remedy}.", ConvergenceWarning)


def warn_about_fit(solution: Solution, alpha: Any) -> None:
    """Like scikit-learn, it takes the shortest fit at alpha 0 as what was asked for."""
    warn_if_unconverged(solution.is_converged)
    if solution.rank_deficient and np.all(alpha > 0):
        warn_about(True, subject="in spite of alpha, the design is")


class PairedScore:
    """Comes before scikit-learn's mixin, whose `score` would read X and y apart."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² for a regressor, and accuracy for a classifier."""
        return float(super().score(*in_memory(X, y, sample_weight)))  # type: ignore[misc]


class Estimator(BaseEstimator):  # type: ignore[misc]
    """A subclass lists its `_rules`, and reaches data through `_with_rows` and `_with_new_rows`."""

    _rules: ClassVar[dict[str, Rule]] = {}
    _sparse_formats: ClassVar[tuple[str, ...]] = ("csr", "csc", "coo")
    _has_numeric_targets: ClassVar[bool] = True

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # Pickles then use the public names, which stay put when the modules move.
        is_ours = cls.__module__.startswith(f"{__package__}.")
        if is_ours and cls.__name__ in sys.modules["ridgekit"].__all__:
            cls.__module__ = "ridgekit"

    def _check_parameters(self) -> None:
        for name, rule in self._rules.items():
            if not rule.accepts(value := getattr(self, name)):
                raise InvalidParameterError(
                    f"The {name!r} parameter of {type(self).__name__} must be {rule}. "
                    f"Got {value!r} instead."
                )

    def _validate(self, X: Any, *y: Any, reset: bool, finite: bool) -> Any:
        is_readable = (isinstance(X, np.ndarray) or is_sparse(X)) and is_core_type(X.dtype)
        if not is_readable:
            refuse_dates(X)
            X = _with_sparse_floats(X)
        return validate_data(
            self,
            X,
            *y,
            reset=reset,
            accept_sparse=self._sparse_formats or False,
            dtype=None if is_readable else [np.float64, np.float32],
            ensure_all_finite=finite,
            **({"multi_output": True, "y_numeric": self._has_numeric_targets} if y else {}),
        )

    def _fits_plainly(self, X: Array) -> bool:
        state = self.__dict__
        return state.get("n_features_in_") == X.shape[1] and "feature_names_in_" not in state

    def _with_rows(
        self,
        action: Callable[[Any, Array, Array | None], T],
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        reset: bool = True,
    ) -> T:
        """Check the parameters and the shapes, and return `action(x, y, weights)`.

        x is a 2-D array or a sparse matrix of any real type, y is 1-D or 2-D, and the weights are
        (n,) or None. `action` must raise `ValueError` for a value that is not allowed. A failure
        leaves the estimator as it was.
        """
        before = self.__dict__.copy()
        try:
            return self._check_and_run(action, X, y, sample_weight, reset)
        except BaseException:
            self.__dict__ = before
            raise

    def _check_and_run(
        self,
        action: Callable[[Any, Array, Array | None], T],
        X: Any,
        y: Any,
        sample_weight: Any,
        reset: bool,
    ) -> T:
        self._check_parameters()
        is_plain = _is_plain(X) and _is_plain(y)
        if not (is_plain and sample_weight is None):
            X, y, sample_weight = map(_readable, in_memory(X, y, sample_weight))
            is_plain = _is_plain(X) and _is_plain(y)
        if (
            is_plain
            and X.ndim == 2
            and y.ndim in (1, 2)
            and len(X) == len(y)
            and (self._has_numeric_targets or y.dtype.kind != "f")
            and (reset or self._fits_plainly(X))
        ):
            x, targets = X, y
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        else:
            x, targets = self._validate(X, y, reset=reset, finite=False)
            if self._has_numeric_targets and not is_core_type(targets.dtype):
                targets = targets.astype(np.float64)
        weights = _read_weights(sample_weight, x.shape[0])
        try:
            return action(x, targets, weights)
        except ValueError as error:
            failure = error
        self._validate(X, y, reset=reset, finite=True)
        if weights is not None:
            _check_weight_values(weights)
        raise failure

    def _with_new_rows(self, action: Callable[[Any], T], X: Any) -> T:
        """Check that the estimator is fitted and that X suits it, and return `action(x)`."""
        if not (is_plain := _is_plain(X)):
            X = _readable(in_memory(X)[0] if is_dask(X) else X)
            is_plain = _is_plain(X)
        is_plain = is_plain and X.ndim == 2 and self._fits_plainly(X)
        if not (is_plain and self.__sklearn_is_fitted__()):
            check_is_fitted(self)
        try:
            return action(X if is_plain else self._validate(X, reset=False, finite=False))
        except ValueError as error:
            failure = error
        self._validate(X, reset=False, finite=True)
        raise failure

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_") or hasattr(self, "dual_coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = bool(self._sparse_formats)
        tags.array_api_support = False
        return tags
