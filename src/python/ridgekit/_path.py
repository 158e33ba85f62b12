"""One fit for each of many alphas."""

from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._fits import BatchFit, path_result
from ._input import (
    Floats,
    ModelArguments,
    Problem,
    SampleCovariance,
    build_problem,
    is_dask,
    read_alphas,
    read_fit_table,
    with_row_covariance,
)


def read_path(
    X: Any, Y: Any, alphas: Floats, model: ModelArguments, covariance: SampleCovariance = None
) -> list[tuple[Any, Problem, Floats]]:
    """Selections of the alphas, each with a problem and the scales of its prior.

    Categories give up a level where they are unpenalised, so alphas of 0 are a problem apart.
    """
    if covariance is None and (problem := _native.core.plain_problem(X, Y, 1.0, model)):
        return [(slice(None), problem, alphas)]
    table = read_fit_table(X, Y, model.get("sample_weight"))

    def problem_at(alpha: float) -> Problem:
        return with_row_covariance(build_problem(table, alpha, model)[0], table, covariance)

    problem = problem_at(1.0)
    # The core reports an alpha that is negative or not finite.
    if not (problem.layout.categories and alphas.min() == 0 and np.isfinite(alphas).all()):
        return [(slice(None), problem, alphas)]
    is_zero = alphas == 0
    parts = [(is_zero, problem_at(0.0), np.ones(is_zero.sum()))]
    return parts if is_zero.all() else [*parts, (~is_zero, problem, alphas[~is_zero])]


def solve_path(
    X: Any,
    Y: Any,
    alphas: ArrayLike,
    *,
    sample_covariance: SampleCovariance = None,
    **model: Unpack[ModelArguments],
) -> BatchFit:
    """`solve` for each of `alphas` (n_alphas,), which share their passes over X.

    The result has one problem per alpha, so `coef` is (n_alphas, p) or (n_alphas, p, k).

    The alphas are finite, at least 0 and in any order. Each fit is as accurate as that of `solve`.
    """
    scales = read_alphas(alphas)
    if is_dask(X):
        from ._dask import accumulate

        summary, rest = accumulate(X, Y, 1.0, model, sample_covariance)
        return summary.solve_path(scales, **rest)
    core = _native.core
    solve = core.solve_path if sample_covariance is None else core.solve_correlated
    paths = [
        (chosen, layout.call(solve, data, arguments, own), layout)
        for chosen, (data, arguments, layout), own in read_path(
            X, Y, scales, model, sample_covariance
        )
    ]
    return path_result(paths, scales)
