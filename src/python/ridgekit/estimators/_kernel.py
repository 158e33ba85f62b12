"""Kernel ridge regression."""

import copy
import os
import threading
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn import kernel_ridge
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS
from sklearn.utils import check_random_state

from .. import _native
from .._input import (
    Array,
    Floats,
    Layout,
    ModelArguments,
    Rows,
    as_array,
    as_flag,
    is_single,
    read_alphas,
    read_design,
    read_problem,
)
from .._progress import counted
from .._records import Solution
from ._base import Estimator, PairedScore
from ._kernel_problem import CentresSummary, Deviations, KernelProblem, warn_of_rounding
from ._rules import (
    ARRAY,
    CALLABLE,
    COUNT,
    FINITE,
    FLAG,
    FOLDS,
    NON_NEGATIVE,
    NONE,
    POSITIVE,
    RANDOM_STATE,
    Rule,
    instance_of,
    one_of,
)
from ._scorers import Metadata
from ._search import REGRESSION_SCORING, Searching, Trial, best_places, read_positive_alphas

_KERNEL_RULES = {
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


class _KernelRegressor(PairedScore, Estimator):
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


class KernelRidge(_KernelRegressor, kernel_ridge.KernelRidge):  # type: ignore[misc]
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
        **_KERNEL_RULES,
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


class _Choice(NamedTuple):
    """The best alpha for one gamma: a position and a score for each target, or one for all."""

    problem: KernelProblem
    gamma: float | None
    places: Any
    scores: Any
    solution: Solution | None


class KernelRidgeCV(_KernelRegressor, MultiOutputMixin, RegressorMixin, Searching):  # type: ignore[misc]
    """`KernelRidge` at the best alpha and gamma. The held-out errors equal those of refits.

    Parameters
    ----------
    alphas : (n_alphas,)
        All positive.
    gammas : (n_gammas,)
        Only the kernel's default, if None.
    cv : None, int, splitter or iterable of (train, test)
        None is leave-one-out. Under the coefficient penalty, that keeps the held-out row as a
        centre, as a zero weight does, while a fold has only its training rows as centres.
    scoring : str, callable or None
        As for `RidgeCV`. By default it is the weighted squared error, pooled over any folds.
    alpha_per_target : bool
        Whether each target chooses its own alpha. They share the gamma of best mean score.
    kernel, degree, coef0, kernel_params, penalty, fit_intercept
        As for `KernelRidge`, but the kernel is "rbf" by default.

    Attributes
    ----------
    alpha_, best_score_ : float, or (n_targets,) with `alpha_per_target`
    gamma_ : float
        With `alpha_`, the first of the best pairs.
    cv_errors_ : (n_gammas, n_alphas)
        Minus the score, averaged over the targets: by default Σ m e² / Σ m. Infinite where alpha
        is lost in rounding.
    dual_coef_, X_fit_, intercept_, solver_
        As for `KernelRidge`.

    Notes
    -----
    Under the function penalty, all folds, alphas and targets share one eigendecomposition for each
    gamma, in four or five n × n matrices. Weights that differ by over a factor of 100 cost a factor
    for each alpha, and splits that leave rows unused, as `TimeSeriesSplit` does, a fit for each
    alpha and split.
    """

    _rules: ClassVar[dict[str, Rule]] = _KERNEL_RULES | {
        "alpha_per_target": FLAG,
        "cv": FOLDS,
        "scoring": REGRESSION_SCORING,
    }
    # For the pickles of release 0.1, which lack these.
    cv, scoring, alpha_per_target, penalty = None, None, False, "function"

    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        gammas: ArrayLike | None = None,
        kernel: Any = "rbf",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        penalty: str = "function",
        fit_intercept: bool = False,
        cv: Any = None,
        scoring: Any = None,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.gammas = gammas
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.scoring = scoring
        self.alpha_per_target = alpha_per_target

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: Any
    ) -> Self:
        """Choose and fit. With metadata routing, `params` go to the splitter and scorer."""
        self._with_rows(partial(self._fit, params), X, y, sample_weight)
        return self

    def _fit(self, params: Metadata, x: Any, y: Array, weights: Array | None) -> None:
        alphas = read_positive_alphas(self.alphas)
        gammas = (
            [None]
            if self.gammas is None
            else read_alphas(np.atleast_1d(self.gammas), "gammas").tolist()
        )
        data = read_problem(x, y.reshape(len(y), -1), 1.0, {"sample_weight": weights})[0]
        trial = self._trial(x, y, data, weights, params, self.alpha_per_target)
        errors, best = [], None
        with counted("gammas", len(gammas)) as advance:
            for gamma in gammas:
                problem = self._problem(x, y, weights, gamma, 1.0)
                scores, best = self._try_gamma(problem, gamma, alphas, trial, best)
                errors.append(-scores.reshape(len(alphas), -1).mean(axis=1))
                advance(1)
        if best is None:
            raise ValueError(
                "every alpha is lost in the kernel's rounding; scale and centre X, or raise alphas"
            )
        chosen = alphas[best.places] if trial.per_target else float(alphas[best.places])
        self._fit_problem(best.problem._replace(alpha=copy.copy(chosen)), best.solution)
        self.alpha_, self.gamma_, self.best_score_ = chosen, best.gamma, best.scores
        self.cv_errors_ = np.array(errors)

    def _try_gamma(
        self,
        problem: KernelProblem,
        gamma: float | None,
        alphas: Floats,
        trial: Trial,
        best: _Choice | None,
    ) -> tuple[Floats, _Choice | None]:
        """Its scores, and the best choice so far. The search's factor is freed on return."""
        search = problem.search(alphas, trial.splits)
        scores = self._scores(search, alphas, trial)[0]
        is_lost = search.is_lost() > 0 if problem.is_exact else np.zeros(len(alphas), bool)
        scores[is_lost] = -np.inf
        if is_lost.all():
            return scores, best
        usable = np.flatnonzero(~is_lost)
        places, k = usable[best_places(scores[usable])], trial.data.y.shape[1]
        own = scores[places, np.arange(k)] if trial.per_target else scores[places]
        if best is not None and best_places(np.array([best.scores.mean(), own.mean()])) == 0:
            return scores, best
        fit = search.fit(np.resize(places, k), trial.y.ndim == 1) if problem.is_exact else None
        return scores, _Choice(problem, gamma, places, own, fit)
