"""Least squares without a penalty."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model

from .. import _native
from .._input import Array, Floats, is_single, is_sparse
from ._linear import LinearRegressor, as_columns
from ._rules import FLAG, INTEGER, NON_NEGATIVE, NONE, Rule


class LinearRegression(LinearRegressor, linear_model.LinearRegression):  # type: ignore[misc]
    """Weighted least squares. Of many minimisers it returns the shortest.

    Parameters
    ----------
    fit_intercept : bool
    positive : bool
        Whether to keep every coefficient at or above zero.
    copy_X, tol, n_jobs
        Accepted, and without effect: X is only read, and the rank is decided at rounding level.

    Attributes
    ----------
    coef_ : (n_features,) for a 1-D y, or else (n_targets, n_features)
    intercept_ : float or (n_targets,)
    rank_ : int
        Of X, centred if there is an intercept. Only for a dense X without `positive`.
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "copy_X": FLAG,
        "fit_intercept": FLAG,
        "n_jobs": NONE | INTEGER,
        "positive": FLAG,
        "tol": NON_NEGATIVE,
    }

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        super().__init__(
            fit_intercept=fit_intercept, copy_X=copy_X, n_jobs=n_jobs, positive=positive
        )
        self.tol = tol  # which scikit-learn 1.6 lacks

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit X (n, p), dense or sparse, to y (n,) or (n, k), with a weight for each row."""
        self._with_rows(self._fit, X, y, sample_weight)
        return self

    def _fit(self, x: Any, y: Array, weights: Array | None) -> None:
        for stale in ("rank_", "_factor"):
            self.__dict__.pop(stale, None)
        if self.positive:
            solution = self._solve_positive(x, y, weights, 0.0)[0]
        elif is_sparse(x):
            solution = self._solve(x, y, weights, 0.0)
        else:
            problem = self._problem(x, as_columns(y), weights, 0.0)
            fit = _native.core.solve_with_factor(*problem)
            solution, self.rank_, self._factor = fit.solution, fit.rank, (fit.factor, min(x.shape))
        self._set_coefficients(
            solution.coef, solution.intercept, y.ndim, is_single(x), flatten=False
        )

    @property
    def singular_(self) -> Floats:
        """The singular values that go with `rank_`, worked out on each access."""
        if "_factor" not in self.__dict__:
            raise AttributeError("singular_ needs a fit to a dense X without positive=True")
        factor, size = self._factor
        values = _native.core.singular_values(factor)
        return np.pad(values, (0, size - len(values))).astype(self.coef_.dtype)
