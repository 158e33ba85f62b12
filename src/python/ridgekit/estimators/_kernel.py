"""Kernel ridge regression."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS, pairwise_kernels
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from .. import _native
from .._arrays import Array, Floats, Lazy, Rows, as_array, as_flag, is_single, is_sparse, with_shape
from .._inputs import read_alphas
from .._kernels import KINDS, KernelFunction, read_number
from .._labels import read_count
from .._model import ModelArguments, Problem, read_problem
from .._results import Layout, warn_about


class _Kernel(NamedTuple):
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
        if (
            isinstance(self.metric, str)
            and self.metric in KINDS
            and not is_sparse(x)
            and not is_sparse(z)
        ):
            return KernelFunction.read(
                self.metric, n_features=x.shape[1], **self.parameters
            ).between(x, z)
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

    def self_values(self, x: Any, cross: Rows) -> Floats:
        if isinstance(cross, Lazy):
            return _native.core.kernel_self_values(cross.native)
        if self.is_precomputed:
            raise ValueError(
                "return_std needs each new row's kernel with itself, which is not precomputed"
            )
        blocks = (x[first : first + 64] for first in range(0, x.shape[0], 64))
        return np.concatenate(
            [
                np.diag(_native.core.fill_kernel(self.between(block, block), True))
                for block in blocks
            ]
        )


class _KernelRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Fitted by `_fit_model`, which keeps what `return_std` needs to redo the factorisation."""

    def _read_rows(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Array, Array | None]:
        X, y = validate_data(
            self, X, y, accept_sparse=("csr", "csc"), multi_output=True, y_numeric=True
        )
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"X has shape {X.shape}, but a precomputed kernel must be square")
        if sample_weight is None:
            return X, y, None
        weights = with_shape(
            sample_weight, "sample_weight", {"a scalar": (), "(n_samples,)": (len(y),)}
        )
        if not weights.any():
            raise ValueError("sample_weight must contain at least one non-zero weight")
        return X, y, np.broadcast_to(weights, len(y))

    def _kernel_with(self, gamma: Any) -> _Kernel:
        if callable(self.kernel):
            return _Kernel(self.kernel, self.kernel_params or {})
        if not isinstance(self.kernel, str) or self.kernel not in (
            *PAIRWISE_KERNEL_FUNCTIONS,
            "precomputed",
        ):
            names = ", ".join(sorted(PAIRWISE_KERNEL_FUNCTIONS))
            raise ValueError(
                f"kernel is {self.kernel!r}, but it must be a callable, precomputed, or: {names}"
            )
        KernelFunction.read("rbf", gamma, self.degree, self.coef0, 1)
        return _Kernel(self.kernel, {"gamma": gamma, "degree": self.degree, "coef0": self.coef0})

    def _problem(self) -> Problem:
        x, y, alpha, arguments = self._training
        kernel, z = self._kernel, self.X_fit_
        is_whole = isinstance(self._columns, slice)
        design = kernel.among(z) if is_whole else kernel.between(x, z, self._columns)
        if self._form == "centres":
            prior = _native.core.fill_kernel(kernel.among(z, self._columns), True)
            arguments = {**arguments, "prior_precision": prior}
        return read_problem(design, y, alpha, arguments)

    def _fit_model(
        self,
        x: Any,
        y: Array,
        alpha: Any,
        arguments: ModelArguments,
        kernel: _Kernel,
        form: str,
        centres: Array | None = None,
    ) -> Self:
        """`form` is "exact" for the function norm, "centres" for it on centres, or "design"."""
        if centres is None:
            _require_memory(len(y), 1 if form == "exact" else 3)
        self._kernel, self._form, self._training = kernel, form, (x, y, alpha, arguments)
        self._columns = slice(None) if centres is None else centres
        self.X_fit_ = x if centres is None else x[centres]
        data, model, _ = self._problem()
        solution = (_native.core.solve_kernel if form == "exact" else _native.core.solve)(
            data, model
        )
        warn_about(solution[2], subject="the kernel matrix is")
        self.dual_coef_, self.solver_ = solution[0].copy(), solution[3]
        self.intercept_ = solution[1].copy() if y.ndim > 1 else float(solution[1][0])
        return self

    def predict(self, X: ArrayLike, return_std: bool = False, include_noise: bool = False) -> Any:
        """Predictions for X (m, p), and with `return_std` a pair of them and their standard errors.

        The errors are those of the function, or with `include_noise` of a new row of weight 1. They
        cost a new factorisation at each call, so ask for all rows at once.
        """
        check_is_fitted(self, "dual_coef_")
        X = validate_data(self, X, accept_sparse=("csr", "csc"), reset=False)
        cross = self._kernel.between(X, self.X_fit_, self._columns)
        layout = Layout(self.dual_coef_.ndim == 1, is_single(self.X_fit_))
        intercept = np.atleast_1d(self.intercept_)
        mean = np.empty((X.shape[0], len(intercept)))
        _native.core.predict(cross, self.dual_coef_, intercept, False, mean)
        if not return_std:
            return layout.present_predictions(mean, X)
        data, model, _ = self._problem()
        own = None if self._form == "design" else self._kernel.self_values(X, cross)
        core = _native.core
        variances = (core.kernel_variances if self._form == "exact" else core.centres_variances)(
            data, model, cross, own, as_flag(include_noise, "include_noise")
        )
        return layout.present_predictions(mean, X), layout.present_predictions(
            np.sqrt(variances), X
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "dual_coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


def _require_memory(n: int, n_matrices: int) -> None:
    way_out = "set n_centers to a few thousand to approximate it"
    _native.core.require_memory(float(n_matrices * n * n), "the exact kernel fit", way_out)


class KernelRidge(_KernelRegressor):
    """Minimise `Σ mᵢ (yᵢ − f(xᵢ) − b)² + alpha · penalty(f)` for `f(x) = Σ aⱼ k(x, xⱼ)`.

    Parameters
    ----------
    alpha : float or (n_targets,)
    kernel : str or callable
        Any name of `sklearn.metrics.pairwise_kernels`, a function of two rows, or "precomputed".
    gamma, degree, coef0 : float
        For the named kernels. gamma is 1 / n_features by default.
    kernel_params : dict
        For a callable kernel.
    penalty : "function" or "coefficients"
        The function's norm aᵀKa, as in scikit-learn, or the coefficients' aᵀa.
    bandwidth : float
        h, for gamma = 1 / (2h²), to give instead of gamma.
    fit_intercept : bool
        Whether to fit an unpenalised b.
    noise_precision, prior_target_precision : (n_targets,) or (n_targets, n_targets)
        G and H, as in `solve`.
    n_centers : int
        Restricts f to this many training rows (Nyström), in memory independent of their number.
    random_state : int or RandomState
        Picks the centres.

    Attributes
    ----------
    dual_coef_ : (n_centres,) or (n_centres, n_targets)
        a, always in float64.
    X_fit_ : (n_centres, n_features)
        The centres: all training rows unless `n_centers` is set.
    intercept_ : float or (n_targets,)
    solver_ : str
        What ran, such as "cholesky" or "low-rank+refinement".
    """

    def __init__(
        self,
        alpha: ArrayLike = 1,
        *,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        penalty: str = "function",
        bandwidth: float | None = None,
        fit_intercept: bool = False,
        noise_precision: ArrayLike | None = None,
        prior_target_precision: ArrayLike | None = None,
        n_centers: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.penalty = penalty
        self.bandwidth = bandwidth
        self.fit_intercept = fit_intercept
        self.noise_precision = noise_precision
        self.prior_target_precision = prior_target_precision
        self.n_centers = n_centers
        self.random_state = random_state

    def _gamma(self) -> float | None:
        if self.bandwidth is None:
            return self.gamma
        if self.gamma is not None:
            raise ValueError("give gamma or bandwidth, not both")
        width = read_number(self.bandwidth, "bandwidth")
        if not width > 1e-150:
            raise ValueError(f"bandwidth is {width}, but it must be positive, and above 1e-150")
        return 0.5 / width / width

    def _pick_centres(self, x: Any, weights: Array | None, kernel: _Kernel) -> Array:
        size = read_count(self.n_centers, "n_centers", 1)
        rows = np.arange(x.shape[0]) if weights is None else np.flatnonzero(weights)
        centres = np.sort(check_random_state(self.random_state).permutation(rows)[:size])
        if self.penalty == "coefficients":
            return centres
        return np.sort(centres[_native.core.spanning_centres(kernel.among(x[centres], centres))])

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to X (n, p) and y (n,) or (n, k), with a scalar weight or one for each row."""
        if not isinstance(self.penalty, str) or self.penalty not in ("function", "coefficients"):
            raise ValueError(f'penalty must be "function" or "coefficients", not {self.penalty!r}')
        if np.ndim(self.noise_precision) > 2:
            raise ValueError(
                "noise_precision must be shared by all rows; use sample_weight for theirs"
            )
        kernel = self._kernel_with(self._gamma())
        x, targets, weights = self._read_rows(X, y, sample_weight)
        arguments: ModelArguments = {
            "sample_weight": weights,
            "noise_precision": self.noise_precision,
            "prior_target_precision": self.prior_target_precision,
            "fit_intercept": self.fit_intercept,
        }
        centres = None if self.n_centers is None else self._pick_centres(x, weights, kernel)
        form = (
            "design"
            if self.penalty == "coefficients"
            else "exact"
            if centres is None
            else "centres"
        )
        alpha = as_array(self.alpha, "alpha")
        return self._fit_model(
            x,
            targets,
            alpha.reshape(()) if alpha.size == 1 else alpha,
            arguments,
            kernel,
            form,
            centres,
        )


class KernelRidgeCV(_KernelRegressor):
    """`KernelRidge` with the function penalty, at the alpha and gamma of least leave-one-out error.

    The errors equal those of explicit refits, from one decomposition for each gamma.

    Parameters
    ----------
    alphas : (n_alphas,)
        All positive.
    gammas : (n_gammas,)
        Only the kernel's default, if None.
    kernel, degree, coef0, kernel_params, fit_intercept
        As for `KernelRidge`, but the kernel is "rbf" by default.

    Attributes
    ----------
    alpha_, gamma_ : float
        The first of the best pairs.
    cv_errors_ : (n_gammas, n_alphas)
        Σ m e² / Σ m, averaged over the targets. Infinite where alpha is lost in rounding.
    best_score_ : float
        Minus the least of them.
    dual_coef_, X_fit_, intercept_, solver_
        As for `KernelRidge`.
    """

    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        gammas: ArrayLike | None = None,
        kernel: Any = "rbf",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
    ) -> None:
        self.alphas = alphas
        self.gammas = gammas
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.fit_intercept = fit_intercept

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose alpha and gamma, and fit all the rows with them."""
        alphas = read_alphas(np.atleast_1d(self.alphas))
        if not (alphas > 0).all():
            raise ValueError(f"alphas holds {alphas[(alphas > 0).argmin()]}; it must be positive")
        gammas = (
            [None]
            if self.gammas is None
            else read_alphas(np.atleast_1d(self.gammas), "gammas").tolist()
        )
        kernels = [self._kernel_with(gamma) for gamma in gammas]
        x, targets, weights = self._read_rows(X, y, sample_weight)
        if len(targets) == 1:
            raise ValueError("leaving one row out needs two, but X has 1 sample")
        _require_memory(len(targets), 4)
        arguments: ModelArguments = {"sample_weight": weights, "fit_intercept": self.fit_intercept}
        squares = []
        for kernel in kernels:
            data, model, _ = read_problem(kernel.among(x), targets, 1.0, arguments)
            squares.append(_native.core.kernel_leave_one_out(data, model, alphas).mean(axis=1))
        self.cv_errors_ = np.array(squares) / (
            len(targets) if weights is None else weights.sum(dtype=float)
        )
        row, column = np.unravel_index(self.cv_errors_.argmin(), self.cv_errors_.shape)
        self.alpha_, self.gamma_, self.best_score_ = (
            float(alphas[column]),
            gammas[row],
            -self.cv_errors_.min(),
        )
        return self._fit_model(x, targets, self.alpha_, arguments, kernels[row], "exact")
