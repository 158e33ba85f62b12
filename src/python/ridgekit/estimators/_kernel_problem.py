"""From a kernel and training rows to the core's problems."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

from .. import _native
from .._cross_validation import Splits
from .._input import Array, Floats, Lazy, ModelArguments, Rows, as_array, is_sparse, read_problem
from .._kernels import KINDS, KernelFunction
from .._records import PosteriorState, Solution
from .._results import RankWarning, warn

# Standard errors from new rows, their kernel with the centres, and `include_noise`.
Deviations = Callable[[Any, Rows, bool], Floats]


def warn_of_rounding() -> None:
    warn(
        "the kernel's rounding is not small beside alpha, so the fit leaves out what it "
        "hides; raise alpha, or scale X if its columns are uneven",
        RankWarning,
    )


class Kernel(NamedTuple):
    """A kernel of the core's where it has one, and otherwise of scikit-learn's."""

    metric: Any
    parameters: dict[str, Any]

    @property
    def is_precomputed(self) -> bool:
        return isinstance(self.metric, str) and self.metric == "precomputed"

    def between(self, x: Any, z: Any, columns: Any = slice(None)) -> Rows:
        """Of the rows of x with z, which are the training rows at `columns`."""
        if self.is_precomputed:
            return as_array(x[:, columns].toarray() if is_sparse(x) else x[:, columns], "X")
        if isinstance(self.metric, str) and self.metric in KINDS:
            function = KernelFunction.read(self.metric, n_features=x.shape[1], **self.parameters)
            if not (is_sparse(x) or is_sparse(z)):
                return function.between(x, z)
            if self.metric == "rbf":
                return function.between_sparse(x, z)
        # scikit-learn would round the kernel of float32 rows, and chi2 takes no gamma of None.
        given = {
            name: value
            for name, value in self.parameters.items()
            if value is not None or callable(self.metric)
        }
        rows = x.astype(np.float64)
        others = None if z is x else z.astype(np.float64)
        return as_array(
            pairwise_kernels(rows, others, self.metric, filter_params=True, **given), "the kernel"
        )

    def among(self, z: Any, columns: Any = slice(None)) -> Rows:
        """Of the training rows at `columns` with each other, checked."""
        matrix = self.between(z, z, columns)
        if not isinstance(matrix, Lazy):
            _native.core.require_symmetric_kernel(matrix)
        return matrix

    def require_self_values(self) -> None:
        if self.is_precomputed:
            raise ValueError(
                "return_std needs each new row's kernel with itself, which is not precomputed"
            )

    def self_values(self, x: Any, cross: Rows) -> Floats:
        if self.metric == "rbf":
            return np.ones(x.shape[0])
        if isinstance(cross, Lazy):
            return _native.core.kernel_self_values(cross.native)
        self.require_self_values()
        blocks = (x[first : first + 64] for first in range(0, x.shape[0], 64))
        return np.concatenate(
            [
                np.diag(_native.core.fill_kernel(self.between(block, block), True))
                for block in blocks
            ]
        )


def _kept_errors(state: PosteriorState) -> dict[str, Any]:
    return {
        "factors": state.factors.to_plain(),
        "noise_variance": state.statistics["noise_variance"],
    }


def _design_deviations(
    errors: dict[str, Any], new: Any, cross: Rows, include_noise: bool
) -> Floats:
    """Of a fit with the kernel as its design."""
    noise = errors["noise_variance"] if include_noise else None
    return _native.core.Covariance(errors["factors"]).predict_std(cross, noise, False)


class CentresSummary(NamedTuple):
    """What a fit with `n_centers` keeps in place of its rows, as plain data."""

    metric: Any
    parameters: dict[str, Any]
    centres: Array  # rows of the training set
    errors: dict[str, Any] | str  # or why there are none
    prior_variances: Floats | None  # for each target, under the function penalty

    def cross(self, new: Any, centre_rows: Any) -> Rows:
        return Kernel(self.metric, self.parameters).between(new, centre_rows, self.centres)

    def deviations(self, centre_rows: Any) -> Deviations:
        if isinstance(self.errors, str):
            raise ValueError(self.errors)
        spanned, variances = partial(_design_deviations, self.errors), self.prior_variances
        if variances is None:
            return spanned
        core, kernel = _native.core, Kernel(self.metric, self.parameters)
        factor = core.factor_of_centres(
            core.fill_kernel(kernel.among(centre_rows, self.centres), True)
        )

        def whole(new: Any, cross: Rows, include_noise: bool) -> Floats:
            left = core.unspanned_values(factor, cross, kernel.self_values(new, cross))
            unspanned = np.sqrt(np.outer(left, variances))
            deviations: Floats = np.hypot(spanned(new, cross, include_noise), unspanned)
            return deviations

        return whole


class KernelProblem(NamedTuple):
    """All that a fit is made from. A fit on all rows keeps it as plain data, for `return_std`."""

    metric: Any
    parameters: dict[str, Any]
    x: Any
    y: Array
    alpha: Any
    arguments: ModelArguments
    penalises_function: bool
    centres: Array | None = None  # rows of x; None for all

    @property
    def kernel(self) -> Kernel:
        return Kernel(self.metric, self.parameters)

    @property
    def is_exact(self) -> bool:
        """Whether this is the function penalty on all rows, and not a design of kernel values."""
        return self.penalises_function and self.centres is None

    def centre_rows(self) -> Any:
        return self.x if self.centres is None else self.x[self.centres]

    def cross(self, new: Any, centre_rows: Any) -> Rows:
        return self.kernel.between(
            new, centre_rows, slice(None) if self.centres is None else self.centres
        )

    def with_spanning_centres(self) -> tuple["KernelProblem", bool]:
        """Without the centres that the others span, which would make the prior singular.

        The flag tells whether rounding then hides a part of the kernel that alpha would not.
        """
        assert self.centres is not None
        found = _native.core.spanning_centres(self.kernel.among(self.centre_rows(), self.centres))
        weights = self.arguments["sample_weight"]
        total = len(self.y) if weights is None else np.sum(weights, dtype=float)
        hides_part = bool(found["hidden"] * total > 0.1 * np.min(self.alpha) >= 0)
        return self._replace(centres=np.sort(self.centres[found["chosen"]])), hides_part

    def _for_core(self) -> tuple[Any, Any]:
        arguments = self.arguments
        if self.centres is None:
            _native.core.require_kernel_memory(len(self.y), 1 if self.is_exact else 3)
            return read_problem(self.kernel.among(self.x), self.y, self.alpha, arguments)[:2]
        z = self.centre_rows()
        if self.penalises_function:
            prior = _native.core.fill_kernel(self.kernel.among(z, self.centres), True)
            arguments = {**arguments, "prior_precision": prior}
        return read_problem(self.cross(self.x, z), self.y, self.alpha, arguments)[:2]

    def solve(self) -> Solution:
        """With every row as a centre."""
        core = _native.core
        return (core.solve_kernel if self.is_exact else core.solve)(*self._for_core())

    def solve_on_centres(self, may_reread: bool = False) -> tuple[Solution, CentresSummary]:
        """With `may_reread`, the errors get their last digits from another pass over the rows."""
        assert self.centres is not None
        fit = _native.core.fit_centres(*self._for_core(), self.penalises_function, may_reread)
        prior = fit["prior_variances"] if self.penalises_function else None
        errors = found if isinstance(found := fit["errors"], str) else _kept_errors(found)
        kept = CentresSummary(self.metric, self.parameters, self.centres, errors, prior)
        return fit["solution"], kept

    def search(self, alphas: Floats, splits: Splits) -> Any:
        """The core's search over alpha, with every training row as a centre."""
        core, (data, model) = _native.core, self._for_core()
        if splits and isinstance(data.x, Lazy):  # each fold would compute it again
            data = data._replace(x=core.fill_kernel(data.x, True))
        if self.penalises_function:
            return core.KernelFolds(data, bool(self.arguments["fit_intercept"]), alphas, splits)
        return (core.search_centres if splits else core.Search)(data, model, alphas, splits)

    def deviations(self, centre_rows: Any) -> Deviations:
        """With every row as a centre. The result holds an n × n factor."""
        core, kernel = _native.core, self.kernel
        if not self.penalises_function:
            return partial(_design_deviations, _kept_errors(core.posterior(*self._for_core())))
        kernel.require_self_values()
        posterior = core.KernelPosterior(*self._for_core())
        return lambda new, cross, include_noise: posterior.deviations(
            cross, kernel.self_values(new, cross), include_noise
        )
