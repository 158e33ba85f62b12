"""One factorisation for many right sides."""

import pickle
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._input import (
    AR1,
    ColumnNames,
    Errors,
    Features,
    Floats,
    ModelArguments,
    SampleCovariance,
    as_array,
    as_flag,
    check_errors_fit,
    cluster_labels,
    is_sparse,
    library_of,
    read_errors,
    read_only,
    without_nan_policy,
)
from ._posterior_result import Posterior, note_prior_variances
from ._results import PICKLE_FORMAT, Fit, check_pickle_format, spread_solution, warn_about
from ._summary import describe_errors

_ADVICE_ON_NAN = "a system takes no missing values, so drop that row or use solve"


def _own_copy(value: Any, name: str) -> Any:
    if value is None or isinstance(value, AR1):
        return value
    if library_of(value):
        # The copy of a polars or Arrow frame would still share a NumPy array that it was made of.
        return pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    return value.copy() if is_sparse(value) else np.array(as_array(value, name))


class System:
    """X and a penalty, factorised by `factorize`. Immutable, and safe from several threads.

    It pickles as the arguments of `factorize`, X included, and factorises again on loading.
    """

    __slots__ = ("_arguments", "_factorized", "_features", "_leverage")

    def __init__(
        self, X: Any, alpha: Any, arguments: ModelArguments, covariance: SampleCovariance = None
    ) -> None:
        self._arguments = {"X": X, "alpha": alpha, "sample_covariance": covariance, **arguments}
        with without_nan_policy(_ADVICE_ON_NAN):
            self._features = Features(X, alpha, arguments, covariance)
            data, model, layout = self._features.problem
            self._factorized = layout.call(_native.core.Factorized, data, model)
        self._leverage: Floats | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of coefficients."""
        return self._features.shape

    @property
    def feature_names(self) -> ColumnNames:
        """A name for each coefficient. None if X had no names."""
        return self._features.problem.layout.feature_names

    @property
    def leverage(self) -> Floats:
        """The hat matrix's diagonal, (n,): how much each target moves its own fitted value.

        With a `sample_covariance` it may lie outside 0 to 1, and gives no leave-one-out residual.
        """
        if self._leverage is None:
            self._leverage = self._features.problem.layout.round(self._factorized.leverages())
        return read_only(self._leverage)

    def solve(self, Y: Any, *, prior_mean: ArrayLike | None = None) -> Fit:
        """What `rk.solve` gives for Y, of shape (n,) or (n, k), which must have no NaN."""
        data, model, layout = self._features.with_targets(Y, prior_mean)
        with without_nan_policy(_ADVICE_ON_NAN):
            solution = layout.call(
                self._factorized.solve, data.y, model.prior_mean, layout.single_precision
            )
        fit = Fit(spread_solution(solution, layout), layout)
        warn_about(solution.rank_deficient, solution.is_converged)
        return fit

    def posterior(
        self, Y: Any, *, prior_mean: ArrayLike | None = None, errors: Errors = None
    ) -> Posterior:
        """What `rk.posterior` gives for Y, with each target's noise estimated."""
        data, model, layout = self._features.with_targets(Y, prior_mean, **cluster_labels(errors))
        rule = read_errors(errors, len(data.y))
        check_errors_fit(rule, model, False, sample_covariance=data.row_covariance)
        with without_nan_policy(_ADVICE_ON_NAN):
            state = layout.call(
                self._factorized.posterior, data.y, model.prior_mean, layout.single_precision, rule
            )
        state = note_prior_variances(state, model, layout)
        result = Posterior(state, layout, describe_errors(model, data, rule))
        warn_about(result.rank_deficient)
        return result

    def __repr__(self) -> str:
        return f"System(shape={self.shape}, alpha={float(self._arguments['alpha'])!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {"format": PICKLE_FORMAT, **self._arguments}

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments: Any = dict(state)
        check_pickle_format(arguments.pop("format"), "System")
        X, alpha, covariance = map(arguments.pop, ("X", "alpha", "sample_covariance"))
        System.__init__(self, X, alpha, arguments, covariance)


def factorize(
    X: Any,
    alpha: float,
    *,
    sample_weight: ArrayLike | None = None,
    sample_covariance: SampleCovariance = None,
    prior_precision: ArrayLike | None = None,
    fit_intercept: bool = False,
    copy: bool = True,
) -> System:
    """Do the part of `solve` that depends on X alone, for targets that come later.

    Parameters
    ----------
    X : (n, p) array, data frame or SciPy sparse matrix
        Tall or wide, without NaN. A categorical column gets a coefficient for each level.
    alpha : scalar
        The strength of the prior, at least 0.
    sample_weight : scalar or (n,)
    sample_covariance : (n, n) or AR1
    prior_precision : (p,) or (p, p)
    fit_intercept : bool
        These four are as in `solve`.
    copy : bool
        With False the system reads X in place, which saves its memory. X must then not change.

    Returns
    -------
    System

    Notes
    -----
    NaN is refused in X and in Y, since dropping a row would change the factor. A sparse X that is
    solved by iteration iterates in each `solve`, and keeps a factor only once an iteration has
    fallen short. Its `leverage` and `posterior` need the memory of a direct fit.
    """
    arguments: ModelArguments = {
        "sample_weight": _own_copy(sample_weight, "sample_weight"),
        "prior_precision": _own_copy(prior_precision, "prior_precision"),
        "fit_intercept": fit_intercept,
    }
    own_x = _own_copy(X, "X") if as_flag(copy, "copy") else X
    covariance = _own_copy(sample_covariance, "sample_covariance")
    return System(own_x, _own_copy(alpha, "alpha"), arguments, covariance)
