"""The alphas and the noise of greatest evidence."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._input import (
    Array,
    Floats,
    Layout,
    ModelArguments,
    NanPolicy,
    SampleCovariance,
    as_flag,
    build_problem,
    read_fit_table,
    read_only,
    with_row_covariance,
)
from ._input.categories import Categories
from ._input.labels import show_label
from ._input.penalties import Term, covered_by, read_penalties, second_noise, with_learned_priors
from ._posterior_result import Posterior, noise_matrix, note_prior_variances
from ._results import ConvergenceWarning, warn, warn_about
from ._summary import describe_errors


class BestPosterior(Posterior):
    """The `Posterior` at the alphas and the noise precision that `maximize_evidence` learnt.

    Its statistics are those of a given noise: `rss` is a χ², and tests use the normal distribution.
    Where the prior leaves directions free, `log_evidence` is the restricted log likelihood.
    """

    __slots__ = ()

    def _learnt(self, name: str) -> Any:
        value = self._statistics.get(name)
        return read_only(value) if isinstance(value, np.ndarray) else value

    @property
    def alpha(self) -> Any:
        """The strength of the prior, with H = G: a float, or one for each of `penalties`.

        `per_target=True` adds a last axis for the columns of a 2-D Y. It is always float64.
        """
        return self._learnt("alpha")

    @property
    def penalty_dof(self) -> Any:
        """In the shape of `alpha`, the degrees of freedom that each penalty leaves to a target.

        It is αⱼ tr((S⁺ − C)Sⱼ), and near 0 for a term that the data do not call for.
        """
        return self._learnt("penalty_dof")

    @property
    def noise_precision(self) -> Floats:
        """G, of shape (n_targets, n_targets), in float64. NaN for a target without data.

        It is diagonal with `per_target=True`.
        """
        return read_only(noise_matrix(self._statistics["noise_precision"]))

    def __repr__(self) -> str:
        fields = "alpha", "noise_variance", "coef", "coef_std", "intercept", "intercept_std"
        return self._describe(*fields, "effective_dof", "method")


def _warn_about_ends(ends: Array, alphas: Floats, is_plain: bool) -> None:
    """Only plain ridge has nothing left at an infinite alpha; other models expect some."""
    if is_plain and ends[0] > 0:
        where = f"the greatest alpha searched, {alphas.item():.3g}: X says nothing of Y"
    elif not (count := np.count_nonzero(ends < 0)):
        return
    elif alphas.size == 1:
        where = f"the least alpha searched, {alphas.item():.3g}: X fits Y almost exactly"
    else:
        subject = f"{count} of {len(ends)} targets" if len(ends) > 1 else "Y"
        where = f"the least alphas searched: X fits {subject} almost exactly"
    warn(f"the evidence is greatest at {where}", RuntimeWarning)


def _warn_about_idle(idle: Array) -> None:
    if len(idle):
        names = ", ".join(f"penalties[{j}]" for j in np.unique(idle))
        message = (
            f"the data cannot set the alpha of {names}, whose columns are empty or are spanned by "
            "the unpenalised ones; the fit takes their variance as zero"
        )
        warn(message, RuntimeWarning)


def _warn_about_second_noise(categories: Categories, terms: list[Term], n_rows: int) -> None:
    if (column := second_noise(categories, terms, n_rows)) is not None:
        message = (
            f"column {show_label(categories.column_name(column))} of X has a level for each row, "
            "so the split between its variance and the noise is arbitrary; drop it"
        )
        warn(message, RuntimeWarning)


def maximize_evidence(
    X: Any,
    Y: Any,
    *,
    penalties: Iterable[Any] | None = None,
    per_target: bool = False,
    sample_weight: ArrayLike | None = None,
    sample_covariance: SampleCovariance = None,
    prior_mean: ArrayLike | None = None,
    prior_precision: ArrayLike | None = None,
    fit_intercept: bool = False,
    nan_policy: NanPolicy = "raise",
) -> BestPosterior:
    """Learn the alphas and the noise precision G by maximising ln p(Y), with H = G.

    What no penalty covers has a flat prior, which makes this restricted maximum likelihood (REML).

    Parameters
    ----------
    X, Y, sample_weight, sample_covariance, prior_mean, fit_intercept, nan_policy
        As for `solve`.
    penalties : list of `Penalty` or column names
        The prior precision is Σ αⱼSⱼ, with an alpha for each. They may overlap.
    prior_precision : (p,) or (p, p)
        In place of `penalties`, the one penalty. It may be singular. The identity by default.
    per_target : bool
        Whether each target has its own alphas and variance. Otherwise the targets share the alphas
        and a full G, and so must share their rows and weights and be linearly independent.

    Notes
    -----
    - Free directions have a flat prior of density 1, so compare `log_evidence` only between models
      that leave the same ones free. An intercept leaves n − 1 observations.
    - With one penalty, every peak is found from 1e-18 times the least non-zero eigenvalue of
      `Λ⁻¹XᵀMX` to 1e8 times the greatest. A `RuntimeWarning` tells of the least alpha, where X fits
      Y almost exactly, and for one shared alpha on a definite Λ of the greatest, where X says
      nothing of Y.
    - Several penalties are climbed by Newton's method, which gives a `ConvergenceWarning` if it
      stops short. Higher peaks are sought only up to about 300 coefficients, or rows of a wide X.
    - A penalty on columns that are empty, or that the unpenalised ones span, gets the greatest
      alpha, which leaves the model without it, and a `RuntimeWarning`. A category with a level for
      each row cannot be told from the noise, and warns too.
    - A large category needs no p × p matrix, unless a full penalty overlaps another or comes with a
      `prior_mean`. With `per_target` and several penalties, each target has its own search and
      keeps its own covariance.
    - Collinear or constant targets, a combination of them that X fits exactly, more of them than
      observations under a full G, and an X that does not vary raise `ValueError`.
    """
    if penalties is not None and prior_precision is not None:
        raise ValueError("give penalties or prior_precision, not both")
    per_target = as_flag(per_target, "per_target")
    keywords: ModelArguments = {
        "sample_weight": sample_weight,
        "prior_mean": prior_mean,
        "prior_precision": prior_precision,
        "fit_intercept": fit_intercept,
        "nan_policy": nan_policy,
    }
    terms: list[Term] = []

    def read_terms(layout: Layout, n_coefficients: int) -> Floats:
        terms.extend(read_penalties(penalties, layout, n_coefficients))
        return covered_by(terms, n_coefficients)

    table = read_fit_table(X, Y, sample_weight)
    precision_of = None if penalties is None else read_terms
    problem = build_problem(table, 1.0, keywords, precision_of=precision_of)[0]
    data, model, layout = with_row_covariance(problem, table, sample_covariance)
    categories = layout.categories
    if categories and categories.sources.max() < 0:
        raise ValueError("prior_precision is zero, so there is no alpha to learn")
    in_core = [term.among(categories.sources) for term in terms] if categories else terms
    found = layout.call(_native.core.maximize_evidence, data, model, in_core, per_target)
    state, alphas, noise = found["posterior"], found["alphas"], found["noise_precision"]
    _warn_about_ends(found["ends"], alphas, found["is_proper"] and not (terms or per_target))
    _warn_about_idle(found["idle"])
    warn_about(state.solution.rank_deficient)
    if not found["is_converged"]:
        message = "the search for the alphas stopped before it converged; use fewer penalties"
        warn(message, ConvergenceWarning)

    if categories and data.weights is None and sample_covariance is None:
        _warn_about_second_noise(categories, terms, int(np.asarray(state.solution.n_samples).max()))

    if categories:
        # A target without data stands apart, so any noise will do for it.
        ties = noise[0] if per_target else np.where(np.isnan(noise), np.eye(len(noise)), noise)
        scales = np.ones(1) if terms else alphas[0]
        best = model._replace(alpha=scales, noise=ties, prior_target_precision=ties)
        if terms:
            layout = layout._replace(categories=with_learned_priors(categories, terms, alphas))
        state = note_prior_variances(state, best, layout)
    for name, values in (("alpha", alphas), ("penalty_dof", found["penalty_dof"])):
        shown = values if per_target and not layout.vector_target else values[:, 0]
        shown = shown if terms else shown[0]
        state.statistics[name] = shown if shown.ndim else float(shown)
    state.statistics["noise_precision"] = noise
    errors = f"{describe_errors(model, data)}; the learned alpha and noise are taken as known"
    return BestPosterior(state, layout, errors)
