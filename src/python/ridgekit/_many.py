"""Many small problems in one call: stacked, grouped or rolling."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._fits import BatchFit, GroupFit, RollingFit, Status, report_status
from ._input import (
    CLASSICAL,
    ENDLESS,
    Array,
    Axes,
    Axis,
    Data,
    ErrorRule,
    Errors,
    GroupAxis,
    Labels,
    Layout,
    Model,
    ModelArguments,
    RowAxis,
    Rows,
    Shape,
    Table,
    argument_shapes,
    as_array,
    as_flag,
    check_errors_fit,
    check_stacks,
    column_names,
    dense_features,
    is_single,
    is_sparse,
    layout_of,
    omits_nan,
    read_count,
    read_dense_design,
    read_design,
    read_errors,
    read_labels,
    read_model,
    read_table,
    read_times,
    with_shape,
)
from ._input.times import read_amount

_STATISTICS = ("intercept_std", "noise_variance", "rss", "residual_dof", "r_squared")


class Request(NamedTuple):
    """What is wanted of each problem."""

    min_periods: int
    errors: ErrorRule
    has_std: bool


_ESTIMATES = Request(1, CLASSICAL, False)


class Windows(NamedTuple):
    """What the core reads of a rolling fit's windows. Lengths are in rows, or else in `times`."""

    labels: Labels | None
    times: Array | None
    span: float
    halflife: float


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


def _read_stacked_model(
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


def _read_request(min_periods: Any, return_std: Any, errors: Errors) -> Request:
    if errors is None and return_std is False and type(min_periods) is int and min_periods == 1:
        return _ESTIMATES
    rule = read_errors(errors)
    least = max(read_count(min_periods, "min_periods", 0), 1)
    return Request(least, rule, as_flag(return_std, "return_std") or rule.is_robust)


def _fill(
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


def _count_problems(x: Array, y: Array, alpha: Any, arguments: ModelArguments) -> int:
    """The first leading axis other than 1, since weights or priors alone may make the batch."""
    if (size := max(len(x), len(y))) > 1:
        return size
    axes = {"alpha": 2, "sample_weight": 2, "noise_precision": 4, "noise_covariance": 4}
    axes |= {"prior_mean": y.ndim, "prior_precision": 3, "prior_target_precision": 3}
    for name, value in {"alpha": alpha, **arguments}.items():
        if (
            name in axes
            and value is not None
            and (array := as_array(value, name)).ndim >= axes[name]
        ):
            size = max(size, len(array))
    return size


def solve_batch(
    X: ArrayLike,
    Y: ArrayLike,
    alpha: ArrayLike,
    *,
    min_periods: int = 1,
    return_std: bool = False,
    errors: Errors = None,
    **model: Unpack[ModelArguments],
) -> BatchFit:
    """`solve` for each of B problems of one size.

    Parameters
    ----------
    X : (B, n, p)
    Y : (B, n) or (B, n, k)
        A leading axis of 1, on either, is shared by all problems without a copy.
    alpha : scalar, (k,), (B, 1) or (B, k)
    min_periods : int
        A target with fewer usable rows in a problem gets NaN there. A row is usable if its weight
        and precision are positive and `nan_policy` has not dropped it.
    return_std : bool
        Whether to add standard errors and residual statistics, as in `posterior`.
    errors : None, "HC0" to "HC3", or NeweyWest
        Robust standard errors in place of the classical ones. It implies `return_std`. Under HC2
        or HC3, a leverage of 1 gives NaN errors to its own problem.
    **model
        As for `solve`, and shared in any shape that it takes. Values for each problem are
        `sample_weight` (B, n) or (B, n, k), `prior_mean` in the shape of `coef`, `prior_precision`
        (B, p, p), `prior_target_precision` (B, k, k), and noise (B, 1, k, k) or (B, n, k, k).
        A vector `alpha` is always per target, and weights with two axes are never (n, k).

    Notes
    -----
    The index of a frame runs over the problems, and its columns over the rows.

    Bad input fails the whole call. Small problems are solved several at a time, in SIMD lanes.
    Coupled models are slower, since they go one at a time. So do a full G or H if it or a row of
    alphas is given per problem, and standard errors under a full G.
    """
    x, y = dense_features(X, "X"), as_array(Y, "Y")
    if x.ndim != 3 or 0 in x.shape[1:]:
        raise ValueError(
            f"X has shape {x.shape}, but it must be (n_problems, n_samples, n_features) with at "
            "least one sample and one feature; pass X[None] to share one X"
        )
    n, p = x.shape[1:]
    if (
        y.ndim not in (2, 3)
        or y.shape[1] != n
        or 0 in y.shape[1:]
        or len({len(x), len(y)} - {1}) > 1
    ):
        raise ValueError(
            f"Y has shape {y.shape}, but X has shape {x.shape}, so it must be (n_problems, {n}) or "
            f"(n_problems, {n}, n_targets); a leading axis of 1 is shared"
        )
    size = _count_problems(x, y, alpha, model) if len(x) and len(y) else 0
    targets = y if y.ndim == 3 else y[..., None]
    k = targets.shape[2]
    layout = Layout(
        y.ndim == 2,
        is_single(x),
        column_names(X),
        omits_nan(model.get("nan_policy", "raise")),
        column_names(Y) if y.ndim == 3 else None,
        model.get("fit_intercept", False),
    )
    given, index, weights = model.get("sample_weight"), None, None
    if not (type(X) is type(Y) is np.ndarray and given is None):
        index = check_stacks(X=X, Y=Y, sample_weight=given)
    stacked, row_noise = _read_stacked_model(
        alpha, model, (p, *y.shape[2:]), n, size, True, lambda: layout.axes(RowAxis(index))
    )
    if given is not None:
        shapes = {
            "a scalar": (),
            "(n_samples,)": (n,),
            "(1, n_samples)": (1, n),
            "(n_problems, n_samples)": (size, n),
        }
        shapes |= {
            "(1, n_samples, n_targets)": (1, n, k),
            "(n_problems, n_samples, n_targets)": (size, n, k),
        }
        weights = with_shape(given, "sample_weight", shapes)
        weights = np.atleast_3d(weights if weights.ndim else np.broadcast_to(weights, n))
    data = Data(x, targets, weights, row_noise, layout.omit_nan)
    request = _read_request(min_periods, return_std, errors)
    fields = _fill(
        lambda out: not size or layout.call(_native.core.solve_batch, data, stacked, out, request),
        data,
        stacked,
        (size, p, k),
        request,
        "problems",
    )
    return BatchFit(fields, layout)


def _read_long_table(
    x: Rows, table: Table, alpha: Any, arguments: ModelArguments, size: int, problems: Axis
) -> tuple[Data, Model, Layout, Shape]:
    (n, p), y = x.shape, table.y
    omit_nan = omits_nan(arguments.get("nan_policy", "raise"))
    layout = layout_of(table, omit_nan, arguments.get("fit_intercept", False))
    model, row_noise = _read_stacked_model(
        alpha,
        arguments,
        (p, *y.shape[1:]),
        n,
        size,
        False,
        lambda: layout.axes(problems, RowAxis(table.row_index)),
    )
    return Data(x, y, table.weights, row_noise, omit_nan), model, layout, (size, p, y.size // n)


def solve_groups(
    X: Any,
    Y: Any,
    groups: Any,
    alpha: ArrayLike,
    *,
    min_periods: int = 1,
    return_std: bool = False,
    errors: Errors = None,
    **model: Unpack[ModelArguments],
) -> GroupFit:
    """`solve` for each group of the rows of a long table.

    Parameters
    ----------
    X : (n, p)
    Y : (n,) or (n, k)
    groups : (n,), or a frame of several columns
        Labels of any sortable type, in any order. Problems follow the labels sorted by value, even
        for a categorical, whose unused categories are left out. A missing label is an error.
    alpha, min_periods, return_std, errors, **model
        As for `solve_batch`, but weights and noise per row have the shapes of `solve`.
        A frame indexed by group gives a value for each group.

    Notes
    -----
    In a frame of values per group, the index is the group, whose levels may come in any order if
    they are named after the key's columns. The columns are:

    - for `alpha`, the targets, or one column for all;
    - for a diagonal precision or noise, or the `prior_mean` of a 1-D Y, the features or targets;
    - for a full matrix, or the `prior_mean` of a 2-D Y, the matrix's columns. Its rows are then the
      last level of the index, as from `groupby(...).cov()`.
    """
    x = read_design(X)
    table = read_table(x, X, Y, model.get("sample_weight"), groups=groups)
    labels = read_labels(groups, len(x))
    data, stacked, layout, shape = _read_long_table(
        x, table, alpha, model, len(labels.names), GroupAxis(labels.names, labels.parts)
    )
    request = _read_request(min_periods, return_std, errors)
    fields = _fill(
        lambda out: layout.call(_native.core.solve_groups, data, stacked, out, request, labels),
        data,
        stacked,
        shape,
        request,
        "groups",
    )
    shown = {"groups": labels.names, "group_parts": labels.parts, "group_zone": labels.zone}
    return GroupFit({**fields, **shown}, layout)


def solve_rolling(
    X: Any,
    Y: Any,
    window: Any,
    alpha: ArrayLike,
    *,
    times: Any = None,
    groups: Any = None,
    halflife: Any = None,
    min_periods: int | None = None,
    return_std: bool = False,
    errors: Errors = None,
    **model: Unpack[ModelArguments],
) -> RollingFit:
    """`solve` for each row, on the window that ends with it.

    Parameters
    ----------
    X : (n, p)
    Y : (n,) or (n, k)
    window : int, span or None
        A number of rows, or with `times` a span: fit i uses the rows j ≤ i with
        `times[j] > times[i] - window`. None uses all rows so far.
    times : (n,)
        Numbers, datetimes or periods, sorted within each group. The span of datetimes is a
        timedelta or a string such as "30D", and that of periods a count.
    groups : (n,), or a frame of several columns
        Labels. A window holds only rows of its own group.
    halflife : number or span
        A row's weight halves whenever its age grows by this: in rows of its group, or with `times`
        in time, like `window`. The prior does not decay. It cannot be combined with `errors`.
    min_periods : int
        A target with fewer usable rows in a window gets NaN there. By default `window` for a
        number of rows, and otherwise 1.
    alpha, return_std, errors, **model
        As for `solve_groups`, with one problem for each row.

    Notes
    -----
    Times are compared exactly, and in UTC if they have a zone. Rounding decides for a float time on
    the very edge, so use integers or datetimes for a regular grid, and periods for months. Of rows
    with equal times, a fit sees only those up to its own. A dropped or zero-weight row keeps its
    place in a window, but does not count towards `min_periods`.

    With `halflife`, row j has its weight mⱼ times `dⱼ = 2^(−age / halflife)`, but counts in
    `n_samples` whatever its age. An old row is not a noisier one. With zⱼ the row and its 1 for the
    intercept, `C = (Σ dⱼmⱼzⱼzⱼᵀ + αΛ)⁻¹` and `A₂ = Σ dⱼ²mⱼzⱼzⱼᵀ`, the covariance is `s² C (A₂ + αΛ)
    C`. Unless the noise is given, s² is `rss = Σ dⱼmⱼeⱼ²` over `residual_dof = Σ dⱼ − tr(C A₂)`.
    These errors need diagonal noise and a model that is not coupled. A column that has been zero
    for about 430 halflives has faded away, which without a penalty is a rank deficiency.
    """
    if is_sparse(X):
        raise TypeError("X is sparse, but it must be dense for rolling fits; pass X.toarray()")
    x = read_dense_design(X, "X")
    table = read_table(x, X, Y, model.get("sample_weight"), times=times, groups=groups)
    n = len(x)
    shown: dict[str, Any] = {}
    labels = None if groups is None else read_labels(groups, n)
    span: float
    keys, least = None, 1
    if times is not None:
        keys, span, half, shown["times"], shown["time_zone"] = read_times(
            times, window, halflife, n
        )
    else:
        half = float(read_amount(halflife, "halflife", "there are no times", "a number of rows"))
        span = (
            ENDLESS if window is None else (least := read_count(window, "window without times", 1))
        )
    request = _read_request(least if min_periods is None else min_periods, return_std, errors)
    if times is None and request.min_periods > span:
        raise ValueError(
            f"min_periods is {request.min_periods}, but a window holds only {window} rows"
        )
    data, stacked, layout, shape = _read_long_table(
        x, table, alpha, model, n, RowAxis(table.row_index)
    )
    if request.errors.is_robust and halflife is not None:
        raise ValueError(
            "errors cannot be combined with halflife, since robust errors are not available for "
            "fading weights; pass return_std=True for classical ones, or use a window alone"
        )
    order = {}
    if labels is not None:
        shown |= {"groups": labels.names[labels.ranks], "group_parts": labels.parts}
        shown["group_zone"] = labels.zone
        order["codes"] = labels.codes
    if times is not None:
        order["is_tied"] = np.zeros(n, bool)
    windows = Windows(labels, keys, span, max(half, math.ulp(0)))
    fields = _fill(
        lambda out: layout.call(
            _native.core.solve_rolling, data, stacked, out | order, request, windows
        ),
        data,
        stacked,
        shape,
        request,
        "windows",
    )
    return RollingFit(fields | order | shown, layout)
