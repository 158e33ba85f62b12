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
    build_problem,
    is_dask,
    read_alphas,
    read_fit_table,
)


def read_path(
    X: Any, Y: Any, alphas: Floats, model: ModelArguments
) -> list[tuple[Any, Problem, Floats]]:
    """Selections of the alphas, each with a problem and the scales of its prior.

    Categories give up a level where they are unpenalised, so alphas of 0 are a problem apart.
    """
    table = read_fit_table(X, Y, model.get("sample_weight"))
    problem, is_zero = build_problem(table, 1.0, model)[0], alphas == 0
    is_valid = (np.isfinite(alphas) & (alphas >= 0)).all()
    if not (problem.layout.categories and is_zero.any() and is_valid):
        return [(slice(None), problem, alphas)]
    parts = [(is_zero, build_problem(table, 0.0, model)[0], np.ones(is_zero.sum()))]
    return parts if is_zero.all() else [*parts, (~is_zero, problem, alphas[~is_zero])]


def solve_path(X: Any, Y: Any, alphas: ArrayLike, **model: Unpack[ModelArguments]) -> BatchFit:
    """`solve` for each of `alphas` (n_alphas,), which share their passes over X.

    The result has one problem per alpha, so `coef` is (n_alphas, p) or (n_alphas, p, k).
    """
    scales = read_alphas(alphas)
    if is_dask(X):
        from ._dask import accumulate

        summary, rest = accumulate(X, Y, 1.0, model)
        return summary.solve_path(scales, **rest)
    paths = [
        (chosen, layout.call(_native.core.solve_path, data, arguments, own), layout)
        for chosen, (data, arguments, layout), own in read_path(X, Y, scales, model)
    ]
    return path_result(paths, scales)
