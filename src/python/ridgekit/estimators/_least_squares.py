"""Least squares without a penalty."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import _native
from .._arrays import Array, is_single, is_sparse
from ._linear import LinearRegressor, as_columns
from ._rules import FLAG, INTEGER, NON_NEGATIVE, NONE, Rule


class LinearRegression(LinearRegressor):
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
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit X (n, p), dense or sparse, to y (n,) or (n, k), with a weight for each row."""
        self._with_rows(self._fit, X, y, sample_weight)
        return self

    def _fit(self, x: Any, y: Array, weights: Array | None) -> None:
        self.__dict__.pop("rank_", None)
        if self.positive:
            solution = self._solve_positive(x, y, weights, 0.0)[0]
        else:
            solution = self._solve(x, y, weights, 0.0)
            if not is_sparse(x):
                self.rank_ = self._rank(x, y, weights) if solution[2] else x.shape[1]
        self._set_coefficients(*solution[:2], y.ndim, is_single(x), flatten=False)

    def _rank(self, x: Array, y: Array, weights: Array | None) -> int:
        data, model = self._problem(x, as_columns(y)[:, :1], weights, 0.0)
        # A given noise, because a perfect fit leaves nothing to estimate it from.
        statistics = _native.core.posterior(data, model._replace(noise=np.ones(1)))[2]
        return round(float(statistics["effective_dof"])) - int(self.fit_intercept)
