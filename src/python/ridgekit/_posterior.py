"""The fit with its uncertainty."""

from typing import Any, Unpack

from numpy.typing import ArrayLike

from . import _native
from ._input import (
    Errors,
    ModelArguments,
    SampleCovariance,
    build_problem,
    check_errors_fit,
    cluster_labels,
    is_dask,
    read_errors,
    read_fit_table,
    refuse_row_covariance,
    with_row_covariance,
)
from ._posterior_result import Posterior, note_prior_variances
from ._results import warn_about
from ._summary import describe_errors


def posterior(
    X: Any,
    Y: Any,
    alpha: ArrayLike,
    *,
    errors: Errors = None,
    sample_covariance: SampleCovariance = None,
    **model: Unpack[ModelArguments],
) -> Posterior:
    """`solve`, with standard errors, samples and the evidence. It takes the same arguments.

    A given `noise_precision` or `noise_covariance` is absolute. Without one, each target's noise
    variance is estimated, which at `alpha=0` gives the textbook standard errors.

    `errors` asks for robust ones instead: `"HC0"` to `"HC3"` for noise of uneven size,
    `Clustered(labels)` or `NeweyWest(lags)`. They take the noise from the residuals, so they
    exclude a given noise, a full `prior_target_precision` and `sample_covariance`.
    """
    if is_dask(X):
        from ._dask import accumulate

        if sample_covariance is not None:
            raise refuse_row_covariance("a fit to Dask input")
        if errors is not None:
            raise TypeError(
                "a fit to Dask input does not take errors, which need the rows a second time; "
                "compute X and Y first"
            )
        summary, rest = accumulate(X, Y, alpha, model)
        return summary.posterior(alpha, **rest)
    table = read_fit_table(X, Y, model.get("sample_weight"), **cluster_labels(errors))
    rule, problem = read_errors(errors, len(table.y)), build_problem(table, alpha, model)[0]
    data, arguments, layout = with_row_covariance(problem, table, sample_covariance)
    check_errors_fit(
        rule, arguments, data.row_noise is not None, sample_covariance=sample_covariance
    )
    state = layout.call(_native.core.posterior, data, arguments, rule)
    state = note_prior_variances(state, arguments, layout)
    result = Posterior(state, layout, describe_errors(arguments, data, rule))
    warn_about(result.rank_deficient)
    return result
