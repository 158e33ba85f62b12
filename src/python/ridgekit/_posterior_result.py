"""A fit with its uncertainty."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._input import (
    Floats,
    Layout,
    Model,
    Rows,
    as_array,
    as_flag,
    check_names,
    check_rows,
    column_names,
    read_only,
    unknown_prior,
)
from ._long_frame import coefficient_frame, coefficient_table
from ._records import Filling, PosteriorState
from ._results import Fit, spread_solution
from ._sampling import Sampler
from ._significance import Test
from ._summary import Section, Summary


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
        # Only how it goes together between the targets matters, and not its scale.
        if model.noise is None:
            state.statistics["prior_links"] = state.statistics["noise_covariance"]
        elif (ties := model.prior_target_precision) is not None and ties.ndim == 2:
            state.statistics["prior_links"] = np.linalg.inv(ties.astype(np.float64))
    return state


def noise_matrix(stored: Floats) -> Floats:
    """One row stands for a diagonal. The sum spreads the NaN of a target without data."""
    return np.diag(stored[0]) + 0 * (stored + stored.T) if len(stored) == 1 else stored


class Posterior(Fit):
    """A `Fit` with its Gaussian posterior. Weights are precisions.

    With a given noise, `rss`, `effective_dof` and `residual_dof` are totals over the targets.
    Otherwise each target has its own, and its estimated variance scales its noise and prior alike.
    Whatever a rank-deficient design leaves undetermined has an infinite standard error.
    With `errors`, the standard errors, `covariance`, `predict_std` and `sample` are robust.
    """

    __slots__ = ("_cached_samplers", "_factors", "_statistics")

    def __init__(self, state: PosteriorState, layout: Layout, errors: str | None = None) -> None:
        solution, self._factors, self._statistics = state
        self._solution, self._layout = spread_solution(solution, layout), layout
        self._statistics["errors"] = errors

    def _coef_errors(self) -> Floats:
        """Worked out on first use, since for a wide fit they cost as much as the fit."""
        if (errors := self._statistics.get("coef_std")) is None:
            errors = self._statistics["coef_std"] = self._layout.spread(self._factors.coef_std())
        return errors

    def _intercept_errors(self) -> Floats:
        if (errors := self._statistics.get("intercept_std")) is None:
            errors = self._statistics["intercept_std"] = self._factors.intercept_std()
        return errors

    def _statistic(self, name: str) -> Any:
        value = self._statistics.get(name)
        return self._layout.present(value) if isinstance(value, np.ndarray) else value

    @property
    def coef_std(self) -> Any:
        """The standard errors of `coef`, in its shape."""
        return self._layout.present(self._coef_errors())

    @property
    def intercept_std(self) -> Any:
        """The standard errors of `intercept`, in its shape. Zero unless it was fitted."""
        return self._layout.present(self._intercept_errors())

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
    def r_squared(self) -> Any:
        """For each target, the share of its weighted squares that the fit explains.

        They are about the mean if an intercept is fitted, and otherwise about zero.
        """
        return self._statistic("r_squared")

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
        return None if stored is None else read_only(self._layout.round(noise_matrix(stored)))

    @property
    def log_evidence(self) -> float:
        """ln p(Y), with W integrated out, estimated variances plugged in and all constants kept.

        The intercept's flat prior has density 1, so compare models that all have one or all lack
        it. It raises `ValueError` where it does not exist: for an alpha of 0, a singular Λ or H, a
        prior too faint to register, robust errors, an exact fit under estimated noise, or an
        intercept that singular precisions per row never observe.
        """
        if reason := self._statistics["why_no_evidence"]:
            raise ValueError(f"there is no log_evidence: {reason}")
        return float(self._statistics["log_evidence"])

    def covariance(self, *, intercept: bool = False) -> Floats:
        """The (p k, p k) covariance of `coef` flattened by rows, built on each call.

        With `intercept=True`, the intercept is one more row of `coef`, the last.

        Like `sample`, it raises `ValueError` for a rank-deficient design, and where the noise
        between targets is neither given nor estimated.
        """
        whole = self._factors.dense(as_flag(intercept, "intercept"))
        if self._layout.categories:
            k = len(self._solution.intercept)
            blocks = self._layout.spread(whole.reshape(len(whole) // k, k, -1, k))
            blocks = self._layout.spread(blocks, axis=2)
            whole = blocks.reshape(len(blocks) * k, -1).copy()
        return self._layout.round(whole)

    def _read_observed(self, X: Any, observed: Any, x: Rows) -> Floats:
        layout, k = self._layout, len(self._solution.intercept)
        if self._statistics["noise_covariance"] is None:
            reason = (
                "only one noise for all rows, or an estimate for up to 1,000 targets that share "
                "their rows and weights, gives it"
                if "r_squared" in self._statistics
                else "an earlier release made this fit, so refit it"
            )
            raise ValueError(f"observed needs noise_covariance, which this fit lacks: {reason}")
        y, shape = (
            as_array(observed, "observed"),
            (len(x),) if layout.vector_target else (len(x), k),
        )
        check_names(column_names(observed), layout.target_names, "observed", "the fit's Y")
        if y.shape != shape:
            raise ValueError(
                f"observed has shape {y.shape}, but it must have that of the predictions, {shape}, "
                "with NaN for the targets to predict"
            )
        check_rows(X=X, observed=observed)
        return y.reshape(len(x), k)

    def predict(self, X: ArrayLike, *, observed: Any = None) -> Floats:
        """`X @ coef + intercept`, as in `Fit.predict`.

        `observed` is Y for these rows, with NaN where a target is unknown. It is returned with each
        NaN filled by its mean given the row's other targets, under `noise_covariance`.
        """
        if observed is None:
            return super().predict(X)
        layout = self._layout
        # The residuals must not be rounded to float32.
        exact = Fit(self._solution, layout._replace(single_precision=False, vector_target=False))
        means, x = exact.predict(X), layout.read_new_rows(X, len(self._solution.coef)).x
        y = self._read_observed(X, observed, x)
        filled = _native.core.fill_targets(means, y, self._statistics["noise_covariance"])
        return layout.present_predictions(filled, x)

    def predict_std(
        self, X: ArrayLike, include_noise: bool = False, *, observed: Any = None
    ) -> Floats:
        """The standard error of `predict(X)`, or with `include_noise` of a new row of weight 1.

        With `observed`, it is that of `predict(X, observed=observed)`, and 0 for a known target.

        A new level adds its prior variance. `include_noise` is an error with noise per row, and
        takes a variance of 1 in any `sample_covariance`.
        """
        own, layout, factors = self._statistics, self._layout, self._factors
        noise = own["noise_variance"] if include_noise else None
        if include_noise and noise is None:
            raise ValueError("include_noise needs one noise for all rows, but each row had its own")
        x, levels = layout.read_new_rows(X, len(self._solution.coef), for_core=True)
        of_levels = np.zeros((len(x), len(self._solution.intercept))) if levels else None
        for rows, subject, prior in levels:
            if np.isnan(prior.precision).any():
                raise unknown_prior(subject, "prior_precision")
            assert of_levels is not None
            spread = np.sqrt(own["prior_variances"] / prior.precision)
            of_levels[rows] = np.hypot(of_levels[rows], spread)
        if observed is None:
            deviations = layout.call(factors.predict_std, x, noise, layout.omit_nan)
            if of_levels is not None:
                deviations = np.hypot(deviations, of_levels)
        else:
            question = Filling(
                self._read_observed(X, observed, x),
                own["noise_covariance"],
                bool(include_noise),
                of_levels,
                own.get("prior_links"),
            )
            deviations = layout.call(factors.filled_std, x, question, layout.omit_nan)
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
        errors = self._coef_errors(), self._intercept_errors()
        return {**super()._frame_fields(), "std_error": errors}

    def _test(self, level: float) -> Test:
        own = self._statistics
        if not isinstance(own["residual_dof"], np.ndarray):
            return Test(np.full(1, np.inf), level)
        return Test(own["n_clusters"] - 1 if "n_clusters" in own else own["residual_dof"], level)

    def to_frame(self, level: float = 0.95) -> Any:
        """As in `Fit`, with `std_error`, `statistic`, `p_value`, and the interval `lower`, `upper`.

        They are two-sided, from Student's t with `residual_dof`, or with one less than the least
        number of clusters, or from the normal distribution if the noise was given.
        """
        return coefficient_frame(None, self._frame_fields(), self._layout, self._test(level))

    def summary(self, level: float = 0.95) -> Summary:
        """The table of `to_frame` with the fit's statistics, to print or to show in a notebook.

        Over 100 terms, it leaves out the levels of long categories and then the middle rows. It
        shows up to 20 targets.
        """
        own, layout, test = self._statistics, self._layout, self._test(level)
        terms, columns = coefficient_table(self._frame_fields(), layout, test)
        k, is_given = len(self._solution.intercept), bool(np.isinf(test.dof).all())
        noise, counts = own["noise_variance"], self._solution.n_samples
        clusters = own.get("n_clusters")
        facts: dict[str, Any] = {
            "Rows": counts,
            "Clusters": clusters,
            "R²" if layout.has_intercept else "R² about zero": own.get("r_squared"),
            "Noise std": None if noise is None else np.sqrt(noise),
            "χ² of the fit": own["rss"] if is_given else None,
            "Residual dof": own["residual_dof"] if clusters is None else None,
            "Dof of t": None if clusters is None else test.dof,
        }
        facts = {name: np.broadcast_to(v, k) for name, v in facts.items() if v is not None}
        targets = layout.target_names or [None if layout.vector_target else t for t in range(k)]
        sections = (
            Section(
                name,
                {fact: values[t] for fact, values in facts.items()},
                {column: values[:, t] for column, values in columns.items()},
            )
            for t, name in enumerate(targets)
        )
        errors = own.get("errors") or ("from the given noise" if is_given else "classical")
        return Summary(errors, "z" if is_given else "t", level, terms.values, layout, sections, k)

    @classmethod
    def _from_format_1(cls, state: dict[str, Any]) -> dict[str, Any]:
        factors = dict(state["_factors"])
        fields = "columns", "origin", "root", "variances", "null"
        factors["parts"] = [dict(zip(fields, part, strict=True)) for part in factors["parts"]]
        if unseen := factors.pop("unseen"):
            fields_of_unseen = "origin", "scales", "basis", "variances"
            factors["unseen"] = dict(zip(fields_of_unseen, unseen, strict=True))
        factors["link"] = int(factors.pop("is_coupled"))
        statistics = {**state["_statistics"], "noise_covariance": None}
        return {**super()._from_format_1(state), "_factors": factors, "_statistics": statistics}

    def __getstate__(self) -> dict[str, Any]:
        factors, statistics = self._factors.to_plain(), dict(self._statistics)
        if np.array_equal(factors.get("noise_covariance", ()), statistics["noise_covariance"]):
            factors["noise_covariance"] = statistics["noise_covariance"]  # to be stored once
        return {**super().__getstate__(), "_factors": factors, "_statistics": statistics}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        plain: Any = self._factors
        self._factors = _native.core.Covariance(plain)

    def __repr__(self) -> str:
        fields = "coef", "coef_std", "intercept", "intercept_std", "noise_variance", "effective_dof"
        return self._describe(*fields, "rank_deficient", "method")
