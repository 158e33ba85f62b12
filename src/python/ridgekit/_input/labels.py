"""Group labels and times, as users hold them."""

import datetime
import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .arrays import Array, as_array
from .kinds import is_instance
from .scalars import is_finite

ENDLESS = 2**64 - 1

_MONTHS = {"Y": 12, "M": 1}
_ATTOSECONDS = {unit: 1000**i for i, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms", "s"])}
_ATTOSECONDS |= {
    unit: s * 10**18 for unit, s in {"m": 60, "h": 3600, "D": 86400, "W": 604800}.items()
}


class Labels(NamedTuple):
    """Row i has the label `names[ranks[codes[i]]]`. The core reads the first two by position."""

    codes: Array
    ranks: Array
    names: Array


def one_group(n_rows: int) -> Labels:
    zero = np.zeros(1, np.intp)
    return Labels(np.zeros(n_rows, np.intp), zero, zero)


def _per_row(values: Any, name: str, n_rows: int) -> Array:
    if isinstance(values, list | tuple) and any(isinstance(v, str | bytes | tuple) for v in values):
        # NumPy would turn a number among strings into a string, and tuples into a table.
        array = np.fromiter(values, object, len(values))
    else:
        array = np.asarray(values)
    if array.shape != (n_rows,):
        raise ValueError(
            f"{name} has shape {array.shape}, but X has {n_rows} rows, so it must be ({n_rows},)"
        )
    if is_instance(values, "numpy.ma", "MaskedArray") and np.ma.is_masked(values):
        raise _missing(name, values.mask.argmax())
    return array


def _missing(name: str, row: object) -> ValueError:
    return ValueError(f"{name} is missing at row {row}; drop that row or give it a value")


def _is_missing(label: Any) -> bool:
    is_na = is_instance(label, "pandas.api.typing", "NAType")
    return label is None or is_na or bool(label != label)


def read_labels(groups: Any, n_rows: int) -> Labels:
    labels = _per_row(groups, "groups", n_rows)
    if labels.dtype.kind == "f" and labels.itemsize <= 8:
        labels = labels + 0.0  # equal labels need equal bytes, and -0.0 + 0.0 is 0.0
    elif labels.dtype.kind not in "iubmMSU":
        labels = labels.astype(object, copy=False)
    codes = np.empty(n_rows, np.intp)
    try:
        firsts = _native.core.number_labels(np.ascontiguousarray(labels), codes)
        names = labels[firsts]
        missing = [_is_missing(name) for name in names] if names.dtype == object else names != names
        if np.any(missing):
            raise _missing("groups", firsts[np.argmax(missing)])
        order = np.argsort(names)
    except TypeError as error:
        raise TypeError(f"groups must hold labels that can be hashed and sorted: {error}") from None
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return Labels(codes, ranks, names[order])


def find_labels(labels: Labels, known: Array) -> Array:
    """The place among the sorted `known` labels of each row's label."""
    names = labels.names
    try:
        if "M" in (known.dtype.kind, names.dtype.kind):
            known, names = (_as_datetimes(values, len(values)) for values in (known, names))
        elif known.dtype.kind != names.dtype.kind:
            # Python compares integers and floats exactly, where NumPy would round.
            known, names = known.astype(object), names.astype(object)
        places = np.minimum(np.searchsorted(known, names), len(known) - 1)
        is_unknown = known[places] != names
    except TypeError:
        places, is_unknown = np.zeros(len(labels.names), np.intp), np.ones(len(labels.names), bool)
    if is_unknown.any():
        group = is_unknown.argmax()
        label, row = labels.names[group], (labels.ranks[labels.codes] == group).argmax()
        shown = repr(str(label)) if isinstance(label, str) else str(label)
        raise ValueError(f"groups holds {shown} at row {row}, a label that the fit has not seen")
    return np.asarray(places[labels.ranks][labels.codes])


def _as_datetimes(times: Any, n_rows: int) -> Array:
    """The times as an array, with time zones turned into UTC."""
    if getattr(getattr(times, "dtype", None), "tz", None) is not None:
        times = np.asarray(times, dtype=f"datetime64[{times.dtype.unit}]")
    array = _per_row(times, "times", n_rows)
    if array.dtype != object or not any(isinstance(item, datetime.date) for item in array):
        return array
    naive = [
        item.astimezone(datetime.UTC).replace(tzinfo=None)
        if getattr(item, "tzinfo", None)
        else item
        for item in array
    ]
    return np.array([None if _is_missing(item) else item for item in naive], "datetime64[us]")


def _length_of(span: Any) -> tuple[int, bool]:
    """In attoseconds or else in months, as a Python integer, which cannot overflow."""
    if isinstance(span, datetime.timedelta):
        return span // datetime.timedelta(microseconds=1) * _ATTOSECONDS["us"], False
    unit, count = np.datetime_data(span.dtype)
    if unit == "generic":
        raise ValueError(f"window is {span!r}, which has no unit")
    return int(span.astype(np.int64)) * count * (_ATTOSECONDS | _MONTHS)[unit], unit in _MONTHS


def _dated_span(times: Array, window: Any) -> tuple[Array, int]:
    if np.isnat(times).any():
        raise _missing("times", np.isnat(times).argmax())
    if window is None:
        return times.astype(np.int64), ENDLESS
    if not isinstance(window, datetime.timedelta | np.timedelta64):
        raise TypeError(f"times are dates, so window must be a timedelta, not {window!r}")
    unit = np.datetime_data(times.dtype)[0]
    length, is_months = _length_of(window.to_numpy() if hasattr(window, "to_numpy") else window)
    if is_months and unit not in _MONTHS:
        raise ValueError(f"window is {window!r}, which has no fixed length; give days or less")
    if length <= 0:
        raise ValueError(f"window is {window!r}, but it must be positive")
    if unit in _MONTHS and not is_months:
        times = times.astype("datetime64[D]")
    tick = _length_of(np.ones((), times.dtype.str.replace("M", "m", 1))[()])[0]
    return times.astype(np.int64), min(-(-length // tick), ENDLESS)


def read_span(times: Any, window: Any, n_rows: int) -> tuple[Array, int | float]:
    """Times and the window on one scale: int64 with a whole span, or float64 with a real one."""
    array = _as_datetimes(times, n_rows)
    if array.dtype.kind in "mM":
        return _dated_span(array, window)
    array = as_array(array, "times")
    if window is not None:
        if isinstance(window, bool | np.timedelta64) or not isinstance(window, numbers.Real):
            raise TypeError(f"times are numbers, so window must be a number, not {window!r}")
        if window <= 0 or window != window:
            raise ValueError(f"window is {window}, but it must be positive")
    span = window if window is not None and is_finite(window) else math.inf
    if array.dtype.kind != "f":
        # Only differences count, so unsigned times may move to the signed range.
        whole = (array - np.uint64(2**63) if array.dtype == np.uint64 else array).astype(np.int64)
        return whole, ENDLESS if span >= ENDLESS else math.ceil(span)
    if not np.isfinite(array).all():
        row = np.isfinite(array).argmin()
        raise ValueError(f"times holds {array[row]} at row {row}; times must be finite")
    return np.require(array, np.float64, ["C", "A"]), float(span)
