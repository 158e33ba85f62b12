"""Ridge regression and classification at a given alpha."""

import operator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model
from sklearn.utils.metaestimators import available_if

from .. import _native
from .._accumulator import Accumulator
from .._input import (
    Array,
    ColumnNames,
    PriorArguments,
    as_array,
    check_targets,
    column_names,
    is_single,
)
from .._records import Solution
from .._solve import PLAIN_LAYOUTS
from ._base import warn_about_fit
from ._linear import (
    CLASS_WEIGHT,
    PRIOR_RULES,
    LinearClassifier,
    LinearModel,
    LinearRegressor,
    as_columns,
    read_prior,
)
from ._rules import ARRAY, COUNT, FLAG, NON_NEGATIVE, NONE, RANDOM_STATE, Rule, one_of

_RULES = {
    "alpha": NON_NEGATIVE | ARRAY,
    "copy_X": FLAG,
    "fit_intercept": FLAG,
    "max_iter": COUNT | NONE,
    "positive": FLAG,
    "random_state": RANDOM_STATE,
    "solver": one_of("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"),
    "tol": NON_NEGATIVE,
}
_parameters_in = operator.attrgetter(*_RULES, *PRIOR_RULES)


class _RidgeModel(LinearModel):
    alpha: Any
    max_iter: int | None
    positive: bool
    solver: str

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.solver == "lbfgs" and not self.positive:
            raise ValueError("'lbfgs' solver can be used only when positive=True.")
        if self.positive and self.solver not in ("auto", "lbfgs"):
            raise ValueError(
                f"solver='{self.solver}' does not support positive fitting. Choose 'auto' or "
                "'lbfgs', or positive=False."
            )

    def _read_alpha(self, k: int) -> Any:
        if isinstance(self.alpha, float | int):
            return float(self.alpha)
        alphas = as_array(self.alpha, "alpha").reshape(-1)
        if len(alphas) not in (1, k):
            raise ValueError(
                f"Number of targets and number of penalties do not correspond: {len(alphas)} != {k}"
            )
        return float(alphas[0]) if len(alphas) == 1 else alphas

    def _fit_targets(self, x: Any, y: Array, weights: Array | None) -> None:
        k = y.size // len(y)
        alpha = self._read_alpha(k)
        if self.positive:
            solution, sweeps = self._solve_positive(x, y, weights, alpha, self.max_iter)
            self.n_iter_ = np.maximum(sweeps, 1).astype(np.int32)
        else:
            solution, self.n_iter_ = self._solve(x, y, weights, alpha), np.ones(k, np.int32)
        self.solver_ = solution.method
        self._set_coefficients(solution.coef, solution.intercept, y.ndim, is_single(x))


def _names_of_targets(y: Any) -> ColumnNames:
    """Of a frame. A lone series cannot be swapped with another."""
    return column_names(y) if len(getattr(y, "shape", ())) == 2 else None


class Ridge(LinearRegressor, _RidgeModel, linear_model.Ridge):  # type: ignore[misc]
    """Minimise the weighted squared error plus `alpha` times the squared coefficients.

    Parameters
    ----------
    alpha : float or (n_targets,)
    fit_intercept : bool
    positive : bool
        Whether to keep every coefficient at or above zero, by at most `max_iter` sweeps.
    prior_coef : the shape of `coef_`
        What the coefficients shrink towards; zero by default.
    prior_precision, prior_target_precision, noise_precision
        As for `ridgekit.solve`, but matched by position, whatever their labels.
    copy_X, tol, solver, random_state
        Accepted, and without effect: X is only read, and the method follows from the data. A
        `solver` that contradicts `positive` is still an error.

    Attributes
    ----------
    coef_ : (n_features,) for one target, or else (n_targets, n_features)
    intercept_ : float or (n_targets,)
    solver_ : str
        What ran, as in `Fit.method`.
    n_iter_ : (n_targets,)
        The sweeps of a `positive` fit, and otherwise 1.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = _RULES | PRIOR_RULES
    _rows: Accumulator | None = None
    _lacks_mean = False
    # The parameters of the last `partial_fit`, if none of them can change in place.
    _last_parameters: tuple[Any, ...] | None = None
    _target_names: ColumnNames = None

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        prior_coef: ArrayLike | None = None,
        prior_precision: ArrayLike | None = None,
        prior_target_precision: ArrayLike | None = None,
        noise_precision: ArrayLike | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.prior_coef = prior_coef
        self.prior_precision = prior_precision
        self.prior_target_precision = prior_target_precision
        self.noise_precision = noise_precision

    def _read_prior(self, p: int, k: int) -> PriorArguments:
        return read_prior(self, p, k)

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit X (n, p), dense or sparse, to y (n,) or (n, k), with a weight for each row."""
        self._with_rows(self._fit, X, y, sample_weight)
        self._target_names = _names_of_targets(y)
        return self

    def _fit(self, x: Any, y: Array, weights: Array | None) -> None:
        self._fit_targets(x, y, weights)
        self._last_parameters = None
        if self.positive:
            self._rows = None

    def _solve(self, x: Any, y: Array, weights: Array | None, alpha: Any) -> Solution:
        fit = self._call_core(
            _native.core.solve_plain_resumably, _native.core.solve_resumably, x, y, weights, alpha
        )
        warn_about_fit(fit.solution, alpha)
        layout = PLAIN_LAYOUTS[y.ndim][is_single(x)][None]
        self._rows = None if fit.stream is None else Accumulator._of(fit.stream, layout)
        self._lacks_mean = not self.fit_intercept
        return fit.solution

    @available_if(lambda self: not self.positive)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Add rows. The result equals `fit` on all the rows so far.

        A row costs O(p²), but parameters may change between calls, at the price of a new
        factorisation. A call that fails adds nothing. It goes on from `fit` too, or raises
        `ValueError` if that could not keep a summary of its rows.

        With q = p + k, `fit` keeps one if `max(n, q) q² ≤ 2,000,000`, or if X is tall, q ≤ 500 and
        the scaled Gram matrix has a condition up to 1e4, which a full set of dummies with an
        intercept does not. After a `fit` without an intercept, one cannot be turned on. A frame as
        y must keep its column names. There is no `partial_fit` with `positive=True`.
        """
        if self._last_parameters and self._goes_on_plainly(X, y, sample_weight):
            return self
        is_first, names = not hasattr(self, "coef_"), _names_of_targets(y)
        known = None if is_first else self._target_names
        check_targets(names, known)
        self._with_rows(self._add_rows, X, y, sample_weight, reset=is_first)
        self._target_names = known or names
        return self

    def _goes_on_plainly(self, X: Any, y: Any, sample_weight: Any) -> bool:
        """Adds plain rows under parameters that have been checked. False if it has done nothing."""
        before = self.__dict__.copy()
        if (
            not all(map(operator.is_, _parameters_in(self), before["_last_parameters"]))
            or "feature_names_in_" in before
            or "coef_" not in before
        ):
            return False
        try:
            if (found := before["_rows"]._refitted_with(X, y, sample_weight)) is not None:
                self._take_fit(found[0], found[1], self.alpha)
        except BaseException as error:
            self.__dict__ = before
            # The long way has scikit-learn's words for it.
            if isinstance(error, ValueError):
                return False
            raise
        return found is not None

    def _take_fit(self, rows: Accumulator, solution: Solution, alpha: Any) -> None:
        if solution.rank_deficient:
            warn_about_fit(solution, alpha)
        assert rows._contents
        coef, is_single = solution.coef, rows._contents.layout.single_precision
        self._set_coefficients(coef, solution.intercept, coef.ndim, is_single)
        self._rows, self.solver_ = rows, solution.method

    def _rows_so_far(self) -> Accumulator:
        if not hasattr(self, "coef_"):
            self._lacks_mean = False
            return Accumulator()
        if self._rows is None:
            raise ValueError(
                "partial_fit cannot go on from this fit, which kept no summary of its rows: X had "
                "too many or nearly dependent columns, or positive was set. Give all the rows to "
                "partial_fit on a new estimator"
            )
        if self.fit_intercept and self._lacks_mean:
            raise ValueError(
                "partial_fit cannot add an intercept to a fit without one; fit again, or give "
                "all the rows to partial_fit on a new estimator"
            )
        return self._rows

    def _add_rows(self, x: Any, y: Array, weights: Array | None) -> None:
        # A new summary, so that a failure leaves the old one and a shallow copy keeps its own.
        rows = self._rows_so_far()._successor().update(x, y, weights)
        k = as_columns(y).shape[1]
        alpha, prior = self._read_alpha(k), self._read_prior(x.shape[1], k)
        is_fixed = not prior and isinstance(self.alpha, float | int)
        prior_mean = prior.pop("prior_mean", None)
        contents = rows._given()
        prior["fit_intercept"] = self.fit_intercept
        model = contents.model(alpha, prior)[0]
        if prior_mean is not None:
            model = model._replace(prior_mean=np.asarray(prior_mean))
        self._take_fit(rows, contents.solve(model), alpha)
        self.n_iter_ = np.ones(k, np.int32)
        self._last_parameters = _parameters_in(self) if is_fixed else None


class RidgeClassifier(LinearClassifier, _RidgeModel, linear_model.RidgeClassifier):  # type: ignore[misc]
    """Ridge regression on class indicators of −1 and 1.

    Parameters
    ----------
    class_weight : dict, "balanced" or None
        Multiplies the weight of each row by that of its class.
    alpha, fit_intercept, copy_X, max_iter, tol, solver, positive, random_state
        As for `Ridge`.

    Attributes
    ----------
    classes_ : (n_classes,)
    coef_ : (n_features,) for two classes, or else (n_classes, n_features)
    intercept_, solver_, n_iter_, n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = _RULES | {"class_weight": CLASS_WEIGHT}

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit X (n, p), dense or sparse, to labels (n,) or a multi-label indicator (n, k)."""
        self._with_rows(self._fit, X, y, sample_weight)
        return self

    def _fit(self, x: Any, y: Any, weights: Array | None) -> None:
        self._fit_targets(x, *self._encode(y, weights)[1:])
