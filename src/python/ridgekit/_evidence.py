"""The alpha and noise of greatest evidence."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._input import Floats, ModelArguments, NanPolicy, read_only, read_problem
from ._posterior_result import Posterior, note_prior_variances
from ._results import warn


class BestPosterior(Posterior):
    """The `Posterior` at the alpha and the noise precision that `maximize_evidence` learnt."""

    __slots__ = ()

    @property
    def alpha(self) -> float:
        """The strength of the prior, with H = G."""
        return float(self._statistics["alpha"])

    @property
    def noise_precision(self) -> Floats:
        """G, of shape (n_targets, n_targets), in float64. NaN for a target without data."""
        return read_only(self._statistics["noise_precision"])

    def __repr__(self) -> str:
        fields = "alpha", "noise_precision", "coef", "coef_std", "intercept", "intercept_std"
        return self._describe(*fields, "effective_dof", "method")


def maximize_evidence(
    X: Any,
    Y: Any,
    *,
    sample_weight: ArrayLike | None = None,
    prior_mean: ArrayLike | None = None,
    prior_precision: ArrayLike | None = None,
    fit_intercept: bool = False,
    nan_policy: NanPolicy = "raise",
) -> BestPosterior:
    """Learn alpha and the full noise precision G by maximising ln p(Y), with H = G.

    Alpha is searched from 1e-18 times the least non-zero eigenvalue of Λ⁻¹XᵀMX to 1e8 times the
    greatest, with a `RuntimeWarning` if the best lies at either end. The arguments are those of
    `solve`, with one weight per row and a positive definite `prior_precision`. Targets that are
    collinear, or more than the rows, raise `ValueError`. So does a row that lacks only some of
    the targets that have data; a target with no data at all gets NaN.
    """
    keywords: ModelArguments = {
        "sample_weight": sample_weight,
        "prior_mean": prior_mean,
        "prior_precision": prior_precision,
        "fit_intercept": fit_intercept,
        "nan_policy": nan_policy,
    }
    data, model, layout = read_problem(X, Y, 1.0, keywords)
    found = layout.call(_native.core.maximize_evidence, data, model)
    alpha, noise = found["alpha"], found["noise_precision"]
    if end := found["end"]:
        which, meaning = (
            ("least", "X fits Y almost exactly") if end < 0 else ("greatest", "X says nothing of Y")
        )
        message = f"the evidence is greatest at the {which} alpha searched, {alpha:.3g}: {meaning}"
        warn(message, RuntimeWarning)
    # A target without data stands apart, so any noise will do for it.
    known = np.where(np.isnan(noise), np.eye(len(noise)), noise)
    best = model._replace(alpha=np.array([alpha]), noise=known, prior_target_precision=known)
    state = note_prior_variances(found["posterior"], best, layout)
    state.statistics.update(alpha=alpha, noise_precision=noise)
    return BestPosterior(state, layout)
