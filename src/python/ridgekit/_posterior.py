"""The fit with its uncertainty."""

from typing import Any, Unpack

from numpy.typing import ArrayLike

from . import _native
from ._input import (
    CLASSICAL,
    Errors,
    ModelArguments,
    SampleCovariance,
    build_problem,
    check_errors_fit,
    cluster_labels,
    is_dask,
    read_errors,
    read_fit_table,
    read_problem,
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

    Notes
    -----
    **Estimated noise** needs a diagonal H and some residual degrees of freedom; 1e-6 or fewer count
    as none where rounding could explain them. The noise between targets s and t is `Σ̂ₛₜ = Σ m eₛeₜ
    / √(dofₛ dofₜ)`, and their block of the covariance is `Σ̂ₛₜ Cₛ (A + √(αₛαₜ) Λ) Cₜ`, with `A =
    XᵀMX` and `Cₜ = (A + αₜΛ)⁻¹`.

    **Robust errors.** Let zᵢ be row i with its 1 for the intercept and eᵢ its residual, both times
    the root of its weight. Let `C = (Σ zᵢzᵢᵀ + αΛ)⁻¹`, `hᵢ = zᵢᵀCzᵢ`, `sᵢ = zᵢeᵢ`, d be
    `effective_dof` and n count the usable rows. The covariance is `C S C`. For HC0 to HC3, S is `Σ
    sᵢsᵢᵀ` with each term times 1, `n / (n − d)`, `1 / (1 − hᵢ)` or `1 / (1 − hᵢ)²`, so the last two
    refuse a leverage of 1. They cost a pass over the rows for each target, and those two another.
    With several targets there is no `covariance`, `sample` or `predict_std(observed=)`. Dask input
    does not take them.

    **Memory.** Only a coupled model, and `covariance()`, form a (p k, p k) matrix. A wide fit with
    a diagonal Λ keeps an n × n factor and a copy of X, in its pickle too, and works out `coef_std`
    on first use, which takes about as long as the fit. If it is rank-deficient or has a condition
    above 1e12, it keeps float64 factors of the size of X instead.
    """
    if is_dask(X):
        from ._dask import accumulate

        if errors is not None:
            raise TypeError(
                "a fit to Dask input does not take errors, which need the rows a second time; "
                "compute X and Y first"
            )
        summary, rest = accumulate(X, Y, alpha, model, sample_covariance)
        return summary.posterior(alpha, **rest)
    if errors is None:
        rule = CLASSICAL
        data, arguments, layout = read_problem(X, Y, alpha, model, sample_covariance)
    else:
        table = read_fit_table(X, Y, model.get("sample_weight"), **cluster_labels(errors))
        rule, problem = read_errors(errors, len(table.y)), build_problem(table, alpha, model)[0]
        data, arguments, layout = with_row_covariance(problem, table, sample_covariance)
        check_errors_fit(
            rule, arguments, data.row_noise is not None, sample_covariance=sample_covariance
        )
    state = layout.call(_native.core.posterior, data, arguments, None if errors is None else rule)
    state = note_prior_variances(state, arguments, layout)
    result = Posterior(state, layout, describe_errors(arguments, data, rule))
    warn_about(state.solution.rank_deficient)
    return result
