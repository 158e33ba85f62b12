"""Ridge regression that learns its noise and its penalty."""

import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model
from sklearn.utils import column_or_1d

from .. import _native
from .._input import Array, Floats, is_single, read_design
from ._base import warn_about_fit, warn_if_unconverged
from ._linear import LinearRegressor, sweep_limit
from ._rules import COUNT, FLAG, NON_NEGATIVE, NONE, POSITIVE, VERBOSE, Rule


class GammaPrior(NamedTuple):
    shape: float
    rate: float
    start: float  # NaN for the default

    @classmethod
    def read(cls, shape: Any, rate: Any, start: Any) -> "GammaPrior":
        return cls(float(shape), float(rate), math.nan if start is None else float(start))


class BayesianRidge(LinearRegressor, linear_model.BayesianRidge):  # type: ignore[misc]
    """Ridge for one target, at the precisions that maximise the evidence times their priors.

    Parameters
    ----------
    alpha_1, alpha_2, lambda_1, lambda_2 : float
        The shape and rate of the gamma priors on the noise's precision and on the coefficients'.
    alpha_init, lambda_init : float
        Where the iteration starts: by default at 1 / var(y) and 1.
    max_iter, tol
        It runs until the precisions have twelve digits, or for `max_iter` steps. It warns if the
        last step changed one by more than `tol` of its size.
    compute_score : bool
        Whether to keep `scores_`.
    fit_intercept : bool
    copy_X, verbose
        Accepted, and without effect.

    Attributes
    ----------
    alpha_, lambda_ : float
        The precision of the noise, and of the coefficients.
    scores_ : (n_iter_ + 1,)
        The objective before each step, and after the last.
    coef_, intercept_, n_iter_, X_offset_, X_scale_, n_features_in_, feature_names_in_

    Notes
    -----
    The objective is scikit-learn's, which counts all n rows even with an intercept, where
    `maximize_evidence` counts n − 1. `alpha_` stays positive even if the weights add up to less
    than the degrees of freedom. A wide fit keeps a copy of X for `sigma_` and `return_std`.
    """

    _sparse_formats = ()
    _rules: ClassVar[dict[str, Rule]] = {
        **dict.fromkeys(("alpha_1", "alpha_2", "lambda_1", "lambda_2"), NON_NEGATIVE),
        **dict.fromkeys(("alpha_init", "lambda_init"), NONE | NON_NEGATIVE),
        **dict.fromkeys(("compute_score", "copy_X", "fit_intercept"), FLAG),
        "max_iter": COUNT,
        "tol": POSITIVE,
        "verbose": VERBOSE,
    }

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit a dense X (n, p) to y (n,). A row's weight counts as so many copies of it."""
        self._with_rows(self._fit, X, y, sample_weight)
        return self

    def _fit(self, x: Any, y: Array, weights: Array | None) -> None:
        found = _native.core.bayesian_ridge(
            *self._problem(x, column_or_1d(y, warn=True) if y.ndim > 1 else y, weights, 1.0),
            GammaPrior.read(self.alpha_1, self.alpha_2, self.alpha_init),
            GammaPrior.read(self.lambda_1, self.lambda_2, self.lambda_init),
            sweep_limit(self.max_iter),
        )
        solution, self._factors = found["posterior"].solution, found["posterior"].factors.to_plain()
        warn_about_fit(solution, 1.0)
        warn_if_unconverged(found["last_change"] <= self.tol, "raise max_iter")
        self._set_coefficients(solution.coef, solution.intercept, 1, is_single(x))
        self.alpha_ = np.float64(found["noise_precision"])
        self.lambda_ = np.float64(found["coef_precision"])
        self.n_iter_ = len(found["scores"]) - 1
        self.scores_: Any = found["scores"].copy() if self.compute_score else []
        self.X_offset_ = found["feature_means"].astype(self.coef_.dtype)
        self.X_scale_ = np.ones_like(self.X_offset_)
        self._variance_of_mean = 1 / found["total_weight"] if self.fit_intercept else 0.0

    @property
    def sigma_(self) -> Floats:
        """The posterior covariance of `coef_`, worked out on each access."""
        covariance: Floats = _native.core.Covariance(self._factors).dense(False) / self.alpha_
        return covariance.astype(self.coef_.dtype, copy=False)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predictions, and with `return_std` a pair of them and a new row's standard deviations.

        As in scikit-learn, those include the noise but take the mean of y as known.
        """
        return self._with_new_rows(self._with_deviations if return_std else self._predictions, X)

    def _with_deviations(self, x: Any) -> tuple[Floats, Floats]:
        means = self._predictions(x)
        factors = _native.core.Covariance(self._factors)
        at_unit_noise = factors.predict_std(read_design(x), None, False)[:, 0]
        variances = np.maximum(at_unit_noise**2 - self._variance_of_mean, 0) + 1
        return means, np.sqrt(variances / self.alpha_).astype(means.dtype)
