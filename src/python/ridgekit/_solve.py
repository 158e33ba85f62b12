from typing import Any

from numpy.typing import ArrayLike

from . import _native
from ._input import (
    Layout,
    ModelArguments,
    NanPolicy,
    SampleCovariance,
    build_problem,
    is_dask,
    layout_of,
    read_fit_table,
    read_problem,
)
from ._results import ONE_SCALE, Fit, fit_of_path, spread_solution, warn_about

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

    There are n samples, p features and k targets. Each matrix defaults to the identity, and a
    vector stands for a diagonal one. A matrix need only be symmetric and definite up to rounding.

    Parameters
    ----------
    X : (n, p) array, data frame, SciPy sparse matrix, or Dask array or frame
        Arrays are read in place. float32 gives float32 results, and every other type float64.
        A categorical column of a frame gets a coefficient for each level.
    Y : (n,) or (n, k)
    alpha : scalar or (k,)
        The strength of the prior, at least 0: H becomes `diag(√alpha) H diag(√alpha)`. It has no
        default, because its effect depends on the units of X.
    sample_weight : scalar, (n,) or (n, k)
        M: at least 0, not all zero, never normalised. A weight for each entry needs a diagonal G.
    sample_covariance : (n, n) or AR1
        Σ, positive definite, for correlated rows. M is then `diag(√m) Σ⁻¹ diag(√m)` for weights m.
        A dropped row leaves the remaining block of Σ. It needs rows in memory and no noise per
        row, and targets that a full G or H ties must share their rows and weights.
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
        "omit" drops a row with NaN in X and marginalises a NaN in Y. None, nulls and masked
        entries count as NaN. Infinity is always an error, and so is NaN in any other argument.

    Returns
    -------
    Fit
        Where the minimiser is not unique, the one nearest W₀, with a `RankWarning`.

    Notes
    -----
    **Targets without data.** A target with no usable row gets NaN, and the others are fitted as if
    it were not there. A full H that ties it to observed targets still gives its coefficients, but
    no intercept. If no target has a usable row, the call raises `ValueError`.

    **Labels.** A Series or frame given for the prior, the noise or alpha is matched to the names of
    X and Y. A missing label is an error, and so is an unknown one, unless it is an extra level or
    group. Arrays, a default `RangeIndex`, and anything beside an X or Y without names match by
    position. A square frame with labels on one side has the same order on the other.

    **Categories.** Levels take their column's place, in sorted order. A missing one counts as NaN.
    Anywhere but in X, a category of numbers is read as those numbers.

    - The column's name stands for each level without a label of its own, such as `"firm=A"`. An
      array, as a prior or as new rows, has an entry for each coefficient.
    - The first level that has weight is fixed at 0 if the column is unpenalised for every target
      and the model has a constant: the intercept, an unpenalised constant column or an earlier
      unpenalised category. `positive=True` fixes none, since that would bound the others.
    - A level that occurs only in omitted rows gets no coefficient. One that has no weight, or is
      absent from a training fold, keeps its coefficient under the rank rule.

    **Other input.** A Series as X is one feature, and a polars struct one for each field. A pandas
    frame with sparse columns is a sparse X if at most a third of its entries are stored. In xarray,
    rows run along the first dimension, and a `Dataset` has a column for each variable. Tensors in
    main memory are read without their gradients. Lists, object arrays, long doubles, masked arrays
    and number types from other packages are copied once.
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
    if is_dask(X):
        from ._dask import accumulate

        summary, rest = accumulate(X, Y, alpha, arguments, sample_covariance)
        return summary.solve(alpha, **rest)
    if sample_covariance is not None:
        data, model, layout = read_problem(X, Y, alpha, arguments, sample_covariance)
        path = layout.call(_native.core.solve_correlated, data, model, ONE_SCALE)
        warn_about(path.rank_deficient.any(), path.is_converged)
        return fit_of_path(path, layout)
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
