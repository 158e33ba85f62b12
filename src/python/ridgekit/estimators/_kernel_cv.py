"""Kernel ridge regression with alpha and gamma chosen by cross-validation."""

import copy
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from .._input import (
    Array,
    Floats,
    read_alphas,
    read_problem,
)
from .._progress import counted
from .._records import Solution
from ._kernel_base import KERNEL_RULES, KernelRegressor
from ._kernel_problem import KernelProblem
from ._rules import (
    FLAG,
    FOLDS,
    Rule,
)
from ._scorers import Metadata
from ._search import REGRESSION_SCORING, Searching, Trial, best_places, read_positive_alphas


class _Choice(NamedTuple):
    """The best alpha for one gamma: a position and a score for each target, or one for all."""

    problem: KernelProblem
    gamma: float | None
    places: Any
    scores: Any
    solution: Solution | None


class KernelRidgeCV(KernelRegressor, MultiOutputMixin, RegressorMixin, Searching):  # type: ignore[misc]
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

    _rules: ClassVar[dict[str, Rule]] = KERNEL_RULES | {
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
