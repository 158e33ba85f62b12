"""Instants and lengths of time as Python integers, which neither round nor overflow."""

import datetime
import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

MONTHS = {"Y": 12, "M": 1}
_ATTOSECONDS = {unit: 1000**i for i, unit in enumerate(["as", "fs", "ps", "ns", "us", "ms", "s"])}
_ATTOSECONDS |= {
    unit: s * 10**18 for unit, s in {"m": 60, "h": 3600, "D": 86400, "W": 604800}.items()
}

# How pandas, polars and NumPy spell each unit.
_SPELLINGS = {
    "Y": "Y y YE YS year years",
    "M": "M ME MS mo month months",
    "W": "W w week weeks",
    "D": "D d day days",
    "h": "h H hr hour hours",
    "m": "m T min minute minutes",
    "s": "s S sec second seconds",
    "ms": "ms millisecond milliseconds",
    "us": "us µs microsecond microseconds",
    "ns": "ns nanosecond nanoseconds",
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
_TERM = r"\s*(\d+(?:\.\d+)?)\s*([^\W\d]+)\s*"


class Length(NamedTuple):
    """In attoseconds, or else in months."""

    amount: int
    is_months: bool


def numpy_time(item: Any) -> Any:
    """A date, time or duration of Python or pandas as NumPy's, in UTC. Anything else as it is."""
    if isinstance(item, datetime.time) and not item.tzinfo:
        item = datetime.datetime.combine(datetime.date.min, item) - datetime.datetime.min
    if not isinstance(item, datetime.date | datetime.timedelta):
        return item
    if hasattr(item, "to_numpy"):
        return item.to_numpy()
    if isinstance(item, datetime.timedelta):
        return np.timedelta64(item)
    if isinstance(item, datetime.datetime) and item.tzinfo:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(item)


def tick_of(dtype: np.dtype[Any]) -> Length:
    unit, count = np.datetime_data(dtype)
    return Length(count * (_ATTOSECONDS | MONTHS)[unit], unit in MONTHS)


def exact_time(item: Any) -> tuple[str, Length]:
    """Of a NumPy time or duration: equal for equal values, whatever their units."""
    if item.dtype.kind == "M" and tick_of(item.dtype).is_months:
        item = item.astype("datetime64[D]")
    tick = tick_of(item.dtype)
    return item.dtype.kind, Length(int(item.astype(np.int64)) * tick.amount, tick.is_months)


def in_one_unit(items: Sequence[Any], name: str) -> Any:
    """An array of NumPy's times. NumPy takes the finest of their units, even if that overflows."""
    array = np.array(items)
    if len({item.dtype for item in items}) > 1:
        for row, (item, stored) in enumerate(zip(items, array, strict=True)):
            if not np.isnat(item) and exact_time(item) != exact_time(stored):
                raise ValueError(
                    f"{name} holds {item} at row {row}, beyond the range of {array.dtype}, which "
                    "other rows need; give them all a coarser unit"
                )
    return array


def _parse(span: str, name: str) -> Length:
    text = f"1{span}" if span in _UNITS else re.sub(r"(\d+):(\d+):([\d.]+)", r"\1h\2m\3s", span)
    terms = [(Fraction(count), _UNITS.get(word, "")) for count, word in re.findall(_TERM, text)]
    kinds = {unit in MONTHS for _, unit in terms}
    if re.sub(_TERM, "", text) or len(kinds) != 1 or not all(unit for _, unit in terms):
        raise ValueError(f'{name} is {span!r}, but a span must read like "30D", "12h" or "1h30min"')
    amount = sum(count * (_ATTOSECONDS | MONTHS)[unit] for count, unit in terms)
    return Length(math.ceil(amount), kinds.pop())


def length_of(span: Any, name: str) -> Length:
    if isinstance(span, str):
        return _parse(span, name)
    if type(span) is datetime.timedelta:
        # The longest do not fit NumPy's microseconds.
        return Length(span // datetime.timedelta(microseconds=1) * _ATTOSECONDS["us"], False)
    if not isinstance(span, datetime.timedelta | np.timedelta64):
        raise TypeError(
            f'times are dates, so {name} must be a timedelta or a span such as "30D", not {span!r}'
        )
    if np.datetime_data(numpy_time(span).dtype)[0] == "generic":
        raise ValueError(f"{name} is {span!r}, which has no unit")
    return exact_time(numpy_time(span))[1]
