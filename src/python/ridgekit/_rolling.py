"""A fit for each row, on the window that ends with it."""

import math
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._fits import RollingFit
from ._input import (
    ENDLESS,
    Array,
    Errors,
    Labels,
    ModelArguments,
    RowAxis,
    is_sparse,
    read_count,
    read_dense_design,
    read_labels,
    read_table,
    read_times,
)
from ._input.times import read_amount
from ._many import fill_fields, read_long_table, read_request


class Windows(NamedTuple):
    """What the core reads of a rolling fit's windows. Lengths are in rows, or else in `times`."""

    labels: Labels | None
    times: Array | None
    span: float
    halflife: float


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
    request = read_request(least if min_periods is None else min_periods, return_std, errors)
    if times is None and request.min_periods > span:
        raise ValueError(
            f"min_periods is {request.min_periods}, but a window holds only {window} rows"
        )
    data, stacked, layout, shape = read_long_table(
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
    fields = fill_fields(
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
