"""What batches, groups and windows share: a model for each problem, and the result's fields."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._fits import Status, report_status
from ._input import (
    CLASSICAL,
    Array,
    Axes,
    Axis,
    Data,
    ErrorRule,
    Errors,
    Layout,
    Model,
    ModelArguments,
    RowAxis,
    Rows,
    Shape,
    Table,
    argument_shapes,
    as_flag,
    check_errors_fit,
    layout_of,
    omits_nan,
    read_count,
    read_errors,
    read_model,
)

_STATISTICS = ("intercept_std", "noise_variance", "rss", "residual_dof", "r_squared")


class Request(NamedTuple):
    """What is wanted of each problem."""

    min_periods: int
    errors: ErrorRule
    has_std: bool


_ESTIMATES = Request(1, CLASSICAL, False)


def _shapes_per_problem(
    coef_shape: Shape, n: int, size: int, is_stacked: bool
) -> dict[str, dict[str, Shape]]:
    p, k = coef_shape[0], (*coef_shape, 1)[1]
    noise: dict[str, Shape] = {"(n_problems, 1, n_targets, n_targets)": (size, 1, k, k)}
    if is_stacked:
        noise["(n_problems, n_samples, n_targets, n_targets)"] = (size, n, k, k)
    more: dict[str, dict[str, Shape]] = {
        "alpha": {"(n_problems, 1)": (size, 1), "(n_problems, n_targets)": (size, k)},
        "noise_precision": noise,
        "noise_covariance": noise,
        "prior_mean": {"the shape of coef": (size, *coef_shape)},
        "prior_precision": {"(n_problems, n_features, n_features)": (size, p, p)},
        "prior_target_precision": {"(n_problems, n_targets, n_targets)": (size, k, k)},
    }
    shapes = argument_shapes(coef_shape, n)
    shapes["prior_mean"] = {"the shape of one problem's coef": coef_shape}
    return {name: {**shapes[name], **more[name]} for name in shapes}


def _diagonals_if_plain(matrices: Array | None) -> Array | None:
    """A row for each problem where all its matrices are diagonal, which keeps targets separate."""
    if matrices is None or matrices.ndim < 3:
        return matrices
    diagonals = np.diagonal(matrices, 0, 1, 2)
    is_plain = np.count_nonzero(matrices) == np.count_nonzero(diagonals)
    return diagonals[:, None] if is_plain else matrices


def read_stacked_model(
    alpha: Any,
    arguments: ModelArguments,
    coef_shape: Shape,
    n: int,
    size: int,
    is_stacked: bool,
    axes: Callable[[], Axes],
) -> tuple[Model, Array | None]:
    """The model, whose arrays are shared vectors or have three axes, and any noise per row."""
    k = (*coef_shape, 1)[1]
    if model := _native.core.plain_model(alpha, arguments, k):
        return model, None
    shapes = _shapes_per_problem(coef_shape, n, size, is_stacked)
    model = read_model(alpha, arguments, k, shapes, axes())
    noise, row_noise, mean = model.noise, None, model.prior_mean
    if noise is not None and noise.ndim == 4 and noise.shape[1] == 1:
        noise = noise[:, 0]
    elif noise is not None and noise.ndim > 2:
        noise, row_noise = None, noise
    if mean is not None and len(coef_shape) == 1:
        mean = mean[..., None]
    arrays = (
        model.alpha[..., None, :],
        _diagonals_if_plain(noise),
        mean,
        model.prior_precision,
        _diagonals_if_plain(model.prior_target_precision),
    )
    stacks: list[Any] = [None if a is None else a[(None,) * (3 - a.ndim)] for a in arrays]
    return Model._make([*stacks, model.noise_is_covariance, model.fit_intercept]), row_noise


def read_request(min_periods: Any, return_std: Any, errors: Errors) -> Request:
    if errors is None and return_std is False and type(min_periods) is int and min_periods == 1:
        return _ESTIMATES
    rule = read_errors(errors)
    least = max(read_count(min_periods, "min_periods", 0), 1)
    return Request(least, rule, as_flag(return_std, "return_std") or rule.is_robust)


def fill_fields(
    solve: Callable[[dict[str, Array]], bool],
    data: Data,
    model: Model,
    shape: Shape,
    request: Request,
    noun: str,
) -> dict[str, Array]:
    """Has `solve` fill the fields of a result whose `coef` has this shape, and say if all is OK."""
    size, p, k = shape
    if request.has_std:
        check_errors_fit(request.errors, model, data.row_noise is not None)
    n_doubles = size * k * (2 * p + 7 if request.has_std else p + 2)
    _native.core.require_memory(n_doubles, "the results", "solve fewer problems at a time")
    has_entry_weights = (
        data.weights is not None and data.weights.ndim > 1 and data.weights.shape[-1] > 1
    )
    counts_differ = data.omit_nan or has_entry_weights or data.row_noise is not None
    fields: dict[str, Array] = {
        "coef": np.empty(shape),
        "intercept": np.zeros((size, k)),
        "n_samples": np.empty((size, k if counts_differ else 1), np.intp),
        "is_deficient": np.zeros(size, bool),
    }
    if request.has_std:
        fields["coef_std"] = np.empty(shape)
        fields |= {name: np.empty((size, k)) for name in _STATISTICS}
    is_ok, is_deficient = solve(fields), fields.pop("is_deficient")
    fields["status"] = status = (
        np.zeros(size, np.int8)
        if is_ok
        else report_status(is_deficient, fields["n_samples"], request.min_periods, noun)
    )
    if fields["n_samples"].shape[1] < k:
        fields["n_samples"] = np.broadcast_to(fields["n_samples"], (size, k))
    if request.has_std and (model.noise is not None or data.row_noise is not None):
        for name in ("rss", "residual_dof"):
            fields[name] = np.where(
                status == Status.NO_DATA, np.nan, np.nansum(fields[name], axis=1)
            )
        if data.row_noise is not None:
            del fields["noise_variance"]
    return fields


def read_long_table(
    x: Rows, table: Table, alpha: Any, arguments: ModelArguments, size: int, problems: Axis
) -> tuple[Data, Model, Layout, Shape]:
    (n, p), y = x.shape, table.y
    omit_nan = omits_nan(arguments.get("nan_policy", "raise"))
    layout = layout_of(table, omit_nan, arguments.get("fit_intercept", False))
    model, row_noise = read_stacked_model(
        alpha,
        arguments,
        (p, *y.shape[1:]),
        n,
        size,
        False,
        lambda: layout.axes(problems, RowAxis(table.row_index)),
    )
    return Data(x, y, table.weights, row_noise, omit_nan), model, layout, (size, p, y.size // n)
