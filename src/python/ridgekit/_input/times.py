"""The times of a rolling fit and its span, on one exact scale."""

import decimal
import math
import numbers
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, is_core_type, real_values
from .clock import in_one_unit, length_of, numpy_time, tick_of
from .frames import split
from .kinds import is_instance
from .labels import check_length, complete_labels, exact_vector, missing_among, missing_error
from .scalars import is_finite

ENDLESS = 2**64 - 1


class Times(NamedTuple):
    keys: Array  # int64 with a whole span, or float64 with a real one
    span: int | float
    values: Any  # a copy of the times for results to show, with instants in UTC
    zone: Any


def _not_finite(times: Array, row: Any) -> ValueError:
    return ValueError(f"times holds {times[row]} at row {row}; times must be finite")


def _read_times(times: Any, n_rows: int) -> tuple[Any, Any]:
    """An array, or pandas' own for periods, with the time zone. None of them is missing."""
    column, zone = split(times, "times"), None
    if isinstance(column, list):
        check_length((n_rows, len(column)), "times", n_rows)
    if column is None or isinstance(column, list):
        values = exact_vector(times, "times", n_rows)
    else:
        check_length((len(column),), "times", n_rows)
        if column.is_categorical:
            labels = complete_labels(column, "times")
            values = labels.names[labels.places()]
        elif not column.is_numpy_float and (is_null := column.is_null()).any():
            raise missing_error("times", is_null.argmax())
        elif column.is_periodic:
            return column.native.array, None
        else:
            values, zone = column.instants(), column.time_zone
    if values.dtype.kind in "mMO" and (is_null := missing_among(values)).any():
        if isinstance(values[row := is_null.argmax()], float):
            raise _not_finite(values, row)
        raise missing_error("times", row)
    return _from_objects(values) if values.dtype.kind == "O" else (values, zone)


def _from_objects(values: Array) -> tuple[Any, Any]:
    if all(is_instance(item, "pandas", "Period") for item in values):
        import pandas as pd

        return pd.PeriodIndex(values).array, None
    items = list(map(numpy_time, values))
    if set(map(type, items)) in ({np.datetime64}, {np.timedelta64}):
        return in_one_unit(items, "times"), getattr(values[0], "tzinfo", None)
    return values, None


def _dated_scale(times: Array, window: Any) -> tuple[Array, int]:
    if window is None:
        return times.astype(np.int64), ENDLESS
    length, is_monthly = length_of(window), tick_of(times.dtype).is_months
    if length.is_months and not is_monthly:
        raise ValueError(f"window is {window!r}, which has no fixed length; give days or less")
    if length.amount <= 0:
        raise ValueError(f"window is {window!r}, but it must be positive")
    if is_monthly and not length.is_months:
        times = times.astype("datetime64[D]")
    return times.astype(np.int64), min(-(-length.amount // tick_of(times.dtype).amount), ENDLESS)


def _read_amount(window: Any, subject: str, wanted: str) -> Any:
    if window is None:
        return math.inf
    is_real = isinstance(window, numbers.Real | decimal.Decimal)
    if isinstance(window, bool | np.timedelta64) or not is_real:
        raise TypeError(f"times are {subject}, so window must be {wanted}, not {window!r}")
    if window != window or window <= 0:
        raise ValueError(f"window is {window}, but it must be positive")
    return window if is_finite(window) else math.inf


def _whole_span(span: Any, ticks_per_unit: int = 1) -> int:
    if span == math.inf:
        return ENDLESS
    # By its digits, so that 0.1 is one tenth.
    return min(math.ceil(Fraction(str(span)) * ticks_per_unit), ENDLESS)


def _rational_scale(times: Array, span: Any) -> tuple[Array, int]:
    """For decimals and for integers beyond 64 bits."""
    exact = [Fraction(t) if isinstance(t, int) else Fraction(*t.as_integer_ratio()) for t in times]
    ticks, start = math.lcm(*{time.denominator for time in exact}), min(exact)
    if (max(exact) - start) * ticks >= ENDLESS:
        raise ValueError("times need more than 64 bits to be compared exactly; round them")
    keys = np.array([int((time - start) * ticks) - 2**63 for time in exact], np.int64)
    return keys, _whole_span(span, ticks)


def _numeric_scale(times: Array, window: Any) -> tuple[Array, int | float]:
    array = real_values(times, "times")
    span = _read_amount(window, "numbers", "a number")
    if array.dtype.kind != "f":
        # Only differences count, so unsigned times may move to the signed range.
        is_wide = array.dtype.kind == "u" and array.itemsize == 8
        return (array - np.uint64(2**63) if is_wide else array).astype(np.int64), _whole_span(span)
    if not np.isfinite(array).all():
        raise _not_finite(array, np.isfinite(array).argmin())
    if not is_core_type(times.dtype):
        items = np.array([int(t) if isinstance(t, np.integer) else t for t in times], object)
        if not any(isinstance(t, float | np.floating) for t in items) or (items != array).any():
            return _rational_scale(items, span)
    return np.require(array, np.float64, ["C", "A"]), float(span)


def read_times(times: Any, window: Any, n_rows: int) -> Times:
    values, zone = _read_times(times, n_rows)
    scale: tuple[Array, int | float]
    if not isinstance(values, np.ndarray):
        count = _read_amount(window, "periods", "a number of periods")
        scale = np.ascontiguousarray(values.asi8), _whole_span(count, values.freq.n)
    elif values.dtype.kind in "mM":
        scale = _dated_scale(values, window)
    else:
        scale = _numeric_scale(values, window)
    return Times(*scale, values.copy(), zone)
