"""The times of a rolling fit and its span, on one exact scale."""

import decimal
import math
import numbers
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, is_core_type, real_values
from .clock import Length, in_one_unit, length_of, numpy_time, tick_of
from .frames import split
from .kinds import is_instance
from .labels import check_length, complete_labels, exact_vector, missing_among, missing_error
from .scalars import is_finite

ENDLESS = 2**64 - 1

_Scale = tuple[Array, int | float, float]  # the first three of Times


class Times(NamedTuple):
    keys: Array  # int64 with a whole span, or float64 with a real one
    span: int | float
    halflife: float  # in keys, and infinite without one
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


def _read_length(span: Any, name: str, is_monthly: bool) -> Length | None:
    if span is None:
        return None
    length = length_of(span, name)
    if length.is_months and not is_monthly:
        raise ValueError(f"{name} is {span!r}, which has no fixed length; give days or less")
    if length.amount <= 0:
        raise ValueError(f"{name} is {span!r}, but it must be positive")
    return length


def _dated_scale(times: Array, window: Any, halflife: Any) -> _Scale:
    is_monthly = tick_of(times.dtype).is_months
    span = _read_length(window, "window", is_monthly)
    half = _read_length(halflife, "halflife", is_monthly)
    if span and half and span.is_months != half.is_months:
        raise ValueError("window and halflife must both be in months, or neither")
    if is_monthly and (length := span or half) and not length.is_months:
        times = times.astype("datetime64[D]")
    keys = times.astype(np.int64)
    if span is None and half is None:
        return keys, ENDLESS, math.inf
    tick = tick_of(times.dtype).amount
    whole_span = min(-(-span.amount // tick), ENDLESS) if span else ENDLESS
    return keys, whole_span, half.amount / tick if half else math.inf


def read_amount(value: Any, name: str, reason: str, wanted: str) -> Any:
    """A positive number, which is infinite for None."""
    if value is None:
        return math.inf
    is_real = isinstance(value, numbers.Real | decimal.Decimal)
    if isinstance(value, bool | np.timedelta64) or not is_real:
        raise TypeError(f"{reason}, so {name} must be {wanted}, not {value!r}")
    if value != value or value <= 0:
        raise ValueError(f"{name} is {value}, but it must be positive")
    return value if is_finite(value) else math.inf


def _whole_span(span: Any, ticks_per_unit: int = 1) -> int:
    if span == math.inf:
        return ENDLESS
    # By its digits, so that 0.1 is one tenth.
    return min(math.ceil(Fraction(str(span)) * ticks_per_unit), ENDLESS)


def _rational_scale(times: Array, span: Any, halflife: float) -> _Scale:
    """For decimals and for integers beyond 64 bits."""
    exact = [Fraction(t) if isinstance(t, int) else Fraction(*t.as_integer_ratio()) for t in times]
    ticks, start = math.lcm(*{time.denominator for time in exact}), min(exact)
    if (max(exact) - start) * ticks >= ENDLESS:
        raise ValueError("times need more than 64 bits to be compared exactly; round them")
    keys = np.array([int((time - start) * ticks) - 2**63 for time in exact], np.int64)
    return keys, _whole_span(span, ticks), halflife * ticks


def _numeric_scale(times: Array, window: Any, halflife: Any) -> _Scale:
    array = real_values(times, "times")
    span = read_amount(window, "window", "times are numbers", "a number")
    half = float(read_amount(halflife, "halflife", "times are numbers", "a number"))
    if array.dtype.kind != "f":
        # Only differences count, so unsigned times may move to the signed range.
        is_wide = array.dtype.kind == "u" and array.itemsize == 8
        keys = (array - np.uint64(2**63) if is_wide else array).astype(np.int64)
        return keys, _whole_span(span), half
    if not np.isfinite(array).all():
        raise _not_finite(array, np.isfinite(array).argmin())
    if not is_core_type(times.dtype):
        items = np.array([int(t) if isinstance(t, np.integer) else t for t in times], object)
        if not any(isinstance(t, float | np.floating) for t in items) or (items != array).any():
            return _rational_scale(items, span, half)
    return np.require(array, np.float64, ["C", "A"]), float(span), half


def read_times(times: Any, window: Any, halflife: Any, n_rows: int) -> Times:
    values, zone = _read_times(times, n_rows)
    scale: _Scale
    if not isinstance(values, np.ndarray):
        count, half = (
            read_amount(value, name, "times are periods", "a number of periods")
            for name, value in {"window": window, "halflife": halflife}.items()
        )
        ticks = values.freq.n
        scale = np.ascontiguousarray(values.asi8), _whole_span(count, ticks), float(half) * ticks
    elif values.dtype.kind in "mM":
        scale = _dated_scale(values, window, halflife)
    else:
        scale = _numeric_scale(values, window, halflife)
    return Times(*scale, values.copy(), zone)
