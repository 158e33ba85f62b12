"""What the kernel estimators share: the fit that they keep, and its predictions."""

import copy
import os
import threading
from typing import Any, cast

import numpy as np
from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS

from .. import _native
from .._input import (
    Array,
    Floats,
    Layout,
    ModelArguments,
    Rows,
    as_flag,
    is_single,
    read_design,
)
from .._records import Solution
from ._base import Estimator, PairedScore
from ._kernel_problem import CentresSummary, Deviations, KernelProblem, warn_of_rounding
from ._rules import (
    CALLABLE,
    FINITE,
    FLAG,
    NON_NEGATIVE,
    NONE,
    instance_of,
    one_of,
)

KERNEL_RULES = {
    "coef0": FINITE,
    "degree": NON_NEGATIVE,
    "fit_intercept": FLAG,
    "kernel": one_of(*PAIRWISE_KERNEL_FUNCTIONS, "precomputed") | CALLABLE,
    "kernel_params": instance_of(dict, "dict") | NONE,
    "penalty": one_of("function", "coefficients"),
}


def _product(rows: Rows, coef: Array, intercept: Floats) -> Floats:
    values = np.empty((len(rows), len(intercept)))
    _native.core.predict(rows, coef, intercept, False, values)
    return values


class _Derived:
    """What predictions work out from one fit on first use, and keep. Threads may share it."""

    def __init__(self) -> None:
        self._deviations: Deviations | None = None
        self._linear: tuple[Any, Array, Floats] | None = None
        # By process: a forked child inherits a held lock, but not the thread that would free it.
        self._locks: dict[int, threading.Lock] = {}

    def deviations(self, kept: KernelProblem | CentresSummary, centre_rows: Any) -> Deviations:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            self._deviations = self._deviations or kept.deviations(centre_rows)
            return self._deviations

    def linear_weights(self, centre_rows: Any, dual: Array) -> Floats:
        """Xᵀa, worked out again if the user has replaced X or changed a."""
        known = self._linear
        if known is None or known[0] is not centre_rows or not np.array_equal(known[1], dual):
            zeros = np.zeros(dual.size // len(dual))
            weights = _product(read_design(centre_rows.T), dual, zeros)
            known = self._linear = centre_rows, dual.copy(), weights
        return known[2]


class KernelRegressor(PairedScore, Estimator):
    _sparse_formats = ("csr", "csc")
    # The fields of a `KernelProblem`, or with `n_centers` of a `CentresSummary`.
    _training: dict[str, Any]
    _derived: _Derived

    def _problem(
        self, x: Any, y: Array, weights: Array | None, gamma: Any, alpha: Any, **arguments: Any
    ) -> KernelProblem:
        if self.kernel == "precomputed" and x.shape[0] != x.shape[1]:
            raise ValueError(f"X has shape {x.shape}, but a precomputed kernel must be square")
        named = {"gamma": gamma, "degree": self.degree, "coef0": self.coef0}
        parameters = (self.kernel_params or {}) if callable(self.kernel) else named
        arguments |= {"sample_weight": weights, "fit_intercept": self.fit_intercept}
        # Later changes to the caller's objects must not reach `return_std`.
        parameters, y, alpha, own = copy.deepcopy(
            (parameters, y, alpha, cast(ModelArguments, arguments))
        )
        return KernelProblem(self.kernel, parameters, x, y, alpha, own, self.penalty == "function")

    def _fit_problem(
        self, problem: KernelProblem, solution: Solution | None = None, hides_part: bool = False
    ) -> None:
        kept: KernelProblem | CentresSummary
        if problem.centres is None:
            solution = solution or problem.solve()
            # Copied only now, when the factor's memory is free again.
            kept = problem._replace(x=problem.x.copy())
            self.X_fit_ = kept.x
        else:
            solution, kept = problem.solve_on_centres()
            self.X_fit_ = problem.centre_rows()
        coef, intercept, self.solver_ = solution.coef, solution.intercept, solution.method
        if hides_part or solution.rank_deficient:
            warn_of_rounding()
        self._training, self.dual_coef_ = kept._asdict(), coef.copy()
        self.intercept_ = intercept.copy() if coef.ndim > 1 else float(intercept[0])
        self._derived = _Derived()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_derived"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_training" in state:
            self._derived = _Derived()
        # Release 0.1 kept every training row beside the centres.
        training = state.get("_training", {})
        if "x" in training and training["centres"] is not None:
            summary = KernelProblem(**training).solve_on_centres(may_reread=True)[1]
            self._training = summary._asdict()

    def predict(self, X: Any, return_std: bool = False, include_noise: bool = False) -> Any:
        """Predictions for X (m, p), and with `return_std` a pair of them and their standard errors.

        The errors are those of the function, or with `include_noise` of a new row of weight 1.
        Without `n_centers` their first use makes an n × n factor, which is kept until the next fit.

        It takes one for each distinct alpha, or one for all if there are over four and the weights
        lie within a factor of 100. If they do not fit in memory, each call factorises again. A
        pickle holds the rows in their place.

        Before the intercept's share, the variance is `s² (k(x, x) − kₓᵀ(K + αM⁻¹)⁻¹kₓ) / α` under
        the function penalty, which needs alpha > 0 and a positive semi-definite kernel that is not
        precomputed. Under the coefficient penalty it is `s² kₓᵀ(KMK + αI)⁻¹kₓ`. The noise s² is
        given or estimated as in `posterior`.
        """
        if as_flag(include_noise, "include_noise") and not return_std:
            raise ValueError("include_noise needs return_std=True")
        return self._with_new_rows(lambda x: self._predict(x, return_std, include_noise), X)

    def _predict(self, X: Any, return_std: bool, include_noise: bool) -> Any:
        kept = (KernelProblem if "x" in self._training else CentresSummary)(**self._training)
        layout = Layout(self.dual_coef_.ndim == 1, is_single(self.X_fit_))
        intercept = np.atleast_1d(self.intercept_)
        is_linear = kept.metric == "linear"
        if return_std or not is_linear:
            cross = kept.cross(X, self.X_fit_)
        if is_linear:
            weights = self._derived.linear_weights(self.X_fit_, self.dual_coef_)
            mean = _product(read_design(X), weights, intercept)
        else:
            mean = _product(cross, self.dual_coef_, intercept)
        if not return_std:
            return layout.present_predictions(mean, X)
        deviations = self._derived.deviations(kept, self.X_fit_)(X, cross, include_noise)
        return layout.present_predictions(mean, X), layout.present_predictions(deviations, X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags
