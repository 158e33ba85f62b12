"""`solve` with a covariance between the rows."""

from typing import Any

from . import _native
from ._input import ModelArguments, SampleCovariance, is_dask, read_problem, refuse_row_covariance
from ._results import ONE_SCALE, Fit, fit_of_path, warn_about


def solve_correlated(
    X: Any, Y: Any, alpha: Any, arguments: ModelArguments, covariance: SampleCovariance
) -> Fit:
    if is_dask(X):
        raise refuse_row_covariance("a fit to Dask input")
    data, model, layout = read_problem(X, Y, alpha, arguments, covariance)
    path = layout.call(_native.core.solve_correlated, data, model, ONE_SCALE)
    fit = fit_of_path(path, layout)
    warn_about(fit.rank_deficient, path.is_converged)
    return fit
