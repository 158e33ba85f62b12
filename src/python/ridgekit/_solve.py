from typing import Any

from numpy.typing import ArrayLike

from . import _native
from ._correlated import solve_correlated
from ._input import (
    Layout,
    ModelArguments,
    NanPolicy,
    SampleCovariance,
    build_problem,
    is_dask,
    layout_of,
    read_fit_table,
)
from ._results import Fit, spread_solution, warn_about

# By Y.ndim, whether X is float32, and fit_intercept. Making one costs a tenth of a small fit.
PLAIN_LAYOUTS = {
    ndim: {
        single: {
            flag: Layout(ndim == 1, single, has_intercept=flag) for flag in (False, True, None)
        }
        for single in (False, True)
    }
    for ndim in (1, 2)
}
_new = object.__new__


def solve(
    X: Any,
    Y: Any,
    alpha: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    sample_covariance: SampleCovariance = None,
    noise_precision: ArrayLike | None = None,
    noise_covariance: ArrayLike | None = None,
    prior_mean: ArrayLike | None = None,
    prior_precision: ArrayLike | None = None,
    prior_target_precision: ArrayLike | None = None,
    fit_intercept: bool = False,
    nan_policy: NanPolicy = "raise",
) -> Fit:
    """Minimise `tr(M R G Rᵀ) + tr(Λ D H Dᵀ)`, with `R = X W + b − Y` and `D = W − W₀`.

    Each matrix defaults to the identity, and a vector stands for a diagonal matrix. A Series or
    a frame given for the prior, the noise or alpha is matched to the names of X and Y.

    Parameters
    ----------
    X : (n, p) array, data frame, SciPy sparse matrix, or Dask array or frame
        Arrays are read in place. float32 gives float32 results, and every other type float64.
        A categorical column of a frame gets a coefficient for each level.
    Y : (n,) or (n, k)
    alpha : scalar or (k,)
        The strength of the prior, at least 0: H becomes `diag(√alpha) H diag(√alpha)`.
    sample_weight : scalar, (n,) or (n, k)
        M, at least 0 and never normalised. A weight for each entry needs a diagonal G.
    sample_covariance : (n, n) or AR1
        Σ, positive definite, for correlated rows. M is then `diag(√m) Σ⁻¹ diag(√m)` for weights m.
    noise_precision : scalar, (k,), (k, k) or (n, k, k)
        G, positive definite, or a positive semi-definite matrix for each row.
    noise_covariance : scalar, (k,), (k, k) or (n, k, k)
        The inverse of `noise_precision`, to give instead of it; positive definite.
    prior_mean : the shape of `coef`
        W₀; zero by default.
    prior_precision : (p,) or (p, p)
        Λ, positive semi-definite. A zero leaves a feature unpenalised.
    prior_target_precision : (k,) or (k, k)
        H, positive semi-definite.
    fit_intercept : bool
        Whether to fit b, which is never penalised.
    nan_policy : "raise" or "omit"
        "omit" drops a row with NaN in X and marginalises a NaN in Y.

    Returns
    -------
    Fit
        Where the minimiser is not unique, the one nearest W₀, with a `RankWarning`.
    """
    is_plain = prior_mean is None and prior_precision is None
    if (
        sample_covariance is None
        and noise_precision is None
        and noise_covariance is None
        and prior_target_precision is None
        and type(nan_policy) is str
        and nan_policy == "raise"
    ):
        solution = (
            _native.core.solve_plain(X, Y, alpha, sample_weight, fit_intercept)
            if is_plain
            else _native.core.solve_plain_with_prior(
                X, Y, alpha, sample_weight, fit_intercept, prior_mean, prior_precision
            )
        )
        if solution:
            if solution.rank_deficient:
                warn_about(rank_deficient=True)
            # Calling the class would add a twentieth to a small fit.
            fit = _new(Fit)
            fit._solution = solution
            fit._layout = PLAIN_LAYOUTS[Y.ndim][X.itemsize == 4][fit_intercept]
            return fit
    else:
        is_plain = False
    arguments: ModelArguments = {
        "sample_weight": sample_weight,
        "noise_precision": noise_precision,
        "noise_covariance": noise_covariance,
        "prior_mean": prior_mean,
        "prior_precision": prior_precision,
        "prior_target_precision": prior_target_precision,
        "fit_intercept": fit_intercept,
        "nan_policy": nan_policy,
    }
    if sample_covariance is not None:
        return solve_correlated(X, Y, alpha, arguments, sample_covariance)
    if is_dask(X):
        from ._dask import accumulate

        summary, rest = accumulate(X, Y, alpha, arguments)
        return summary.solve(alpha, **rest)
    table, solution = read_fit_table(X, Y, sample_weight), None
    if is_plain:
        # Frames of floats are plain arrays by now.
        layout = layout_of(table, False, fit_intercept)
        x, y, weights = table[:3]
        solution = layout.call(_native.core.solve_plain, x, y, alpha, weights, fit_intercept)
    if solution is None:
        data, model, layout = build_problem(table, alpha, arguments)[0]
        solution = spread_solution(layout.call(_native.core.solve, data, model), layout)
    warn_about(solution.rank_deficient, solution.is_converged)
    return Fit(solution, layout)
