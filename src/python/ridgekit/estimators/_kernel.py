"""Kernel ridge regression."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import kernel_ridge
from sklearn.utils import check_random_state

from .._input import (
    Array,
    as_array,
)
from ._kernel_base import KERNEL_RULES, KernelRegressor
from ._rules import (
    ARRAY,
    COUNT,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    RANDOM_STATE,
    Rule,
)


class KernelRidge(KernelRegressor, kernel_ridge.KernelRidge):  # type: ignore[misc]
    """Minimise `Σ mᵢ (yᵢ − f(xᵢ))² + alpha · penalty(a)` for `f(x) = Σ aⱼ k(x, xⱼ) + b`.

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
        Restricts f to this many training rows (Nyström), so that no n × n matrix is needed.
    random_state : int or RandomState
        Picks the centres.

    Attributes
    ----------
    dual_coef_ : (n_centers,) or (n_centers, n_targets)
        a, always in float64.
    X_fit_ : (n_centers, n_features)
        A copy of the centres: all training rows unless `n_centers` is set.
    intercept_ : float or (n_targets,)
    solver_ : str
        What ran, such as "cholesky" or "low-rank+refinement".

    Notes
    -----
    - With weights M and no intercept, a is `(K + αM⁻¹)⁻¹Y` under the function penalty and `(KMK +
      αI)⁻¹KMY` under the coefficient penalty. Under the second, a row of zero weight stays a
      centre. NaN is an error.
    - Where the rounding of K is not small beside alpha, the fit is the solution of least norm, with
      a `RankWarning`.
    - `n_centers` draws uniformly from the rows of non-zero weight. Under the function penalty the
      kernel must then be positive semi-definite, and centres that the others span are dropped. What
      the centres do not span keeps its prior variance. Unless `solver_` has `qr`, standard errors
      are accurate to about ε times the condition of the centres' system.
    - "rbf", "laplacian", "polynomial" and "linear" are computed a block at a time. Other kernels,
      and all but "rbf" on sparse X, are computed whole by scikit-learn.
    - An exact fit holds one n × n matrix, or three under the coefficient penalty. It holds four for
      an eigendecomposition, which serves a singular system or many distinct alphas.
    """

    gamma: float | None
    _rules: ClassVar[dict[str, Rule]] = {
        "alpha": NON_NEGATIVE | ARRAY,
        "bandwidth": POSITIVE | NONE,
        "gamma": NON_NEGATIVE | NONE,
        "n_centers": COUNT | NONE,
        "random_state": RANDOM_STATE,
        **KERNEL_RULES,
    }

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
        super().__init__(
            alpha,
            kernel=kernel,
            gamma=gamma,
            degree=degree,
            coef0=coef0,
            kernel_params=kernel_params,
        )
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
        return 0.5 / float(self.bandwidth) / float(self.bandwidth)

    def _pick_centres(self, n: int, weights: Array | None) -> Array:
        rows = np.arange(n) if weights is None else np.flatnonzero(weights)
        if len(rows) == 0:
            raise ValueError("there is no row to fit: every sample_weight is zero")
        return np.sort(check_random_state(self.random_state).permutation(rows)[: self.n_centers])

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to X (n, p) and y (n,) or (n, k), with a scalar weight or one for each row."""
        self._with_rows(self._fit, X, y, sample_weight)
        return self

    def _fit(self, x: Any, targets: Array, weights: Array | None) -> None:
        if self.noise_precision is not None and np.ndim(self.noise_precision) > 2:
            raise ValueError(
                "noise_precision must be shared by all rows; use sample_weight for theirs"
            )
        alpha = as_array(self.alpha, "alpha")
        problem = self._problem(
            x,
            targets,
            weights,
            self._gamma(),
            alpha.reshape(()) if alpha.size == 1 else alpha,
            noise_precision=self.noise_precision,
            prior_target_precision=self.prior_target_precision,
        )
        hides_part = False
        if self.n_centers is not None:
            problem = problem._replace(centres=self._pick_centres(len(targets), weights))
            if problem.penalises_function:
                problem, hides_part = problem.with_spanning_centres()
        self._fit_problem(problem, hides_part=hides_part)
