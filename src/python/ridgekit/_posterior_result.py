"""A fit with its uncertainty."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._input import Floats, Layout, Model, as_flag, read_only, unknown_prior
from ._records import PosteriorState
from ._results import Fit, spread_solution
from ._sampling import Sampler


def prior_variances(model: Model, noise_variance: Floats | None) -> Floats:
    """For each target, of a coefficient that no row bears on and whose entry of Λ is 1."""
    ties = model.prior_target_precision
    if ties is not None and ties.ndim == 2:
        variances = np.diag(np.linalg.inv(ties.astype(np.float64)))
    else:
        variances = np.ones(1) if ties is None else 1 / ties.astype(np.float64)
    if model.noise is None and noise_variance is not None:
        variances = variances * noise_variance
    return np.asarray(variances / model.alpha)


def note_prior_variances(state: PosteriorState, model: Model, layout: Layout) -> PosteriorState:
    """Adds what `predict_std` needs for a new level."""
    if layout.categories and layout.categories.takes_new_levels():
        state.statistics["prior_variances"] = prior_variances(
            model, state.statistics["noise_variance"]
        )
    return state


class Posterior(Fit):
    """A `Fit` with its Gaussian posterior. Weights are precisions, and errors are classical.

    With a given noise, `rss`, `effective_dof` and `residual_dof` are totals over the targets.
    Otherwise each target has its own, and its estimated variance scales its noise and prior alike.
    Whatever a rank-deficient design leaves undetermined has an infinite standard error.
    """

    __slots__ = ("_cached_samplers", "_factors", "_statistics")

    def __init__(self, state: PosteriorState, layout: Layout) -> None:
        self._factors, statistics = state.factors, state.statistics
        super().__init__(spread_solution(state.solution, layout), layout)
        self._statistics = statistics
        if "coef_std" in statistics:
            self._keep_errors(statistics)

    def _keep_errors(self, errors: dict[str, Any]) -> None:
        coef_std = self._layout.spread(errors["coef_std"])
        self._statistics = {**self._statistics, **errors, "coef_std": coef_std}

    def _errors(self) -> tuple[Floats, Floats]:
        """Of `coef` and `intercept`. A wide fit works them out on first use."""
        if "coef_std" not in self._statistics:
            self._keep_errors(_native.core.standard_errors(self._factors))
        return self._statistics["coef_std"], self._statistics["intercept_std"]

    def _statistic(self, name: str) -> Any:
        value = self._statistics[name]
        return self._layout.present(value) if isinstance(value, np.ndarray) else value

    @property
    def coef_std(self) -> Any:
        """The standard errors of `coef`, in its shape."""
        return self._layout.present(self._errors()[0])

    @property
    def intercept_std(self) -> Any:
        """The standard errors of `intercept`, in its shape. Zero unless it was fitted."""
        return self._layout.present(self._errors()[1])

    @property
    def effective_dof(self) -> Any:
        """The trace of the hat matrix, the intercept included."""
        return self._statistic("effective_dof")

    @property
    def residual_dof(self) -> Any:
        """The observations of non-zero weight, less `effective_dof`."""
        return self._statistic("residual_dof")

    @property
    def rss(self) -> Any:
        """The weighted residual sum of squares; with a given noise, the data term of L, a χ²."""
        return self._statistic("rss")

    @property
    def noise_variance(self) -> Any:
        """For each target, the variance of a row of weight 1. None with noise per row."""
        return self._statistic("noise_variance")

    @property
    def noise_covariance(self) -> Floats | None:
        """(n_targets, n_targets), for a row of weight 1: as given, or estimated from the residuals.

        None with noise per row. It is estimated for up to 1,000 targets that share their rows and
        weights, and is otherwise None too.
        """
        stored = self._statistics["noise_covariance"]
        if stored is None:
            return None
        if len(stored) == 1:
            # A diagonal; the sum spreads the NaN of a target without data.
            stored = np.diag(stored[0]) + 0 * (stored + stored.T)
        return read_only(self._layout.round(stored))

    @property
    def log_evidence(self) -> float:
        """ln p(Y), with all constants. Raises `ValueError` where the prior is improper."""
        if reason := self._statistics["why_no_evidence"]:
            raise ValueError(f"there is no log_evidence: {reason}")
        return float(self._statistics["log_evidence"])

    def covariance(self, *, intercept: bool = False) -> Floats:
        """The (p k, p k) covariance of `coef` flattened by rows, built on each call.

        With `intercept=True`, the intercept is one more row of `coef`, the last.
        """
        whole = _native.core.covariance(self._factors, as_flag(intercept, "intercept"))
        if self._layout.categories:
            k = len(self._solution.intercept)
            blocks = self._layout.spread(whole.reshape(len(whole) // k, k, -1, k))
            blocks = self._layout.spread(blocks, axis=2)
            whole = blocks.reshape(len(blocks) * k, -1).copy()
        return self._layout.round(whole)

    def predict_std(self, X: ArrayLike, include_noise: bool = False) -> Floats:
        """The standard error of `predict(X)`, or with `include_noise` of a new row of weight 1."""
        noise = self._statistics["noise_variance"] if include_noise else None
        if include_noise and noise is None:
            raise ValueError("include_noise needs one noise for all rows, but each row had its own")
        layout = self._layout
        x, levels = layout.read_new_rows(X, len(self._solution.coef), for_core=True)
        deviations = layout.call(_native.core.predict_std, self._factors, x, noise, layout.omit_nan)
        for rows, subject, prior in levels:
            if np.isnan(prior.precision).any():
                raise unknown_prior(subject, "prior_precision")
            spread = np.sqrt(self._statistics["prior_variances"] / prior.precision)
            deviations[rows] = np.hypot(deviations[rows], spread)
        return layout.present_predictions(deviations, x)

    def sample(self, size: int, rng: Any = None, *, intercept: bool = False) -> Floats:
        """Draws of `coef`, of shape (size, *coef.shape). `rng` is a NumPy generator or a seed.

        With `intercept=True`, each draw has the intercept as one more row, the last.
        """
        if operator.index(size) < 0:
            raise ValueError(f"size is {size}, but it must not be negative")
        flag = as_flag(intercept, "intercept")
        if not hasattr(self, "_cached_samplers"):
            self._cached_samplers: dict[bool, Sampler] = {}
        if (sampler := self._cached_samplers.get(flag)) is None:
            sampler = Sampler(self._factors, self._solution, self._layout, flag)
            self._cached_samplers[flag] = sampler
        return sampler.draw(size, rng)

    def _frame_fields(self) -> dict[str, tuple[Floats, Floats]]:
        return {**super()._frame_fields(), "std_error": self._errors()}

    @classmethod
    def _from_format_1(cls, state: dict[str, Any]) -> dict[str, Any]:
        factors, nothing = dict(state["_factors"]), np.empty((0, 0))
        factors |= {
            "parts": [(*part, nothing, nothing) for part in factors["parts"]],
            "duals": [],
            "x": None,
            "link": int(factors.pop("is_coupled")),
            "noise_covariance": nothing,
            "shifts": np.empty(0),
            "places": np.empty(0, np.intp),
            "n_targets": 0,
        }
        statistics = {**state["_statistics"], "noise_covariance": None}
        return {**super()._from_format_1(state), "_factors": factors, "_statistics": statistics}

    def __repr__(self) -> str:
        fields = "coef", "coef_std", "intercept", "intercept_std", "noise_variance", "effective_dof"
        return self._describe(*fields, "rank_deficient", "method")
