"""The fit with its uncertainty."""

from typing import Any, Unpack

from numpy.typing import ArrayLike

from . import _native
from ._input import ModelArguments, is_dask, read_problem
from ._posterior_result import Posterior, note_prior_variances
from ._results import warn_about


def posterior(X: Any, Y: Any, alpha: ArrayLike, **model: Unpack[ModelArguments]) -> Posterior:
    """`solve`, with standard errors, samples and the evidence. It takes the same arguments.

    A given `noise_precision` or `noise_covariance` is absolute. Without one, each target's noise
    variance is estimated, which at `alpha=0` gives the textbook standard errors.
    """
    if is_dask(X):
        from ._dask import accumulate

        summary, rest = accumulate(X, Y, alpha, model)
        return summary.posterior(alpha, **rest)
    data, arguments, layout = read_problem(X, Y, alpha, model)
    state = layout.call(_native.core.posterior, data, arguments)
    result = Posterior(note_prior_variances(state, arguments, layout), layout)
    warn_about(result.rank_deficient)
    return result
