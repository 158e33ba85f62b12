"""Any argument as an array of real numbers."""

import datetime
from typing import Any

import numpy as np

from .arrays import Array, Shape, is_single, not_real, real_values, to_numpy
from .frames import frame_numbers, pandas_types, split
from .kinds import is_masked, is_sparse, library_of, loaded_class

_DATES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)


def as_array(value: Any, name: str) -> Array:
    """Real numbers of at most 64 bits, with NaN for what is missing. Copies only where it must."""
    if type(value) is np.ndarray:
        return real_values(value, name)
    if type(value) is float:
        return np.array(value)
    if library_of(value):
        return frame_numbers(value, name)
    if value is None:
        raise not_real(name, "it is None")
    if (
        isinstance(value, list | tuple)
        and (masked := loaded_class("numpy.ma", "MaskedArray"))
        and any(issubclass(kind, masked) for kind in set(map(type, value)))
    ):
        value = np.ma.array(value)
    if is_masked(value):
        array = real_values(np.asarray(value.filled(0)), name)
        return np.where(value.mask, np.nan, array if is_single(array) else array.astype(np.float64))
    return real_values(to_numpy(value, name), name)


def with_shape(value: Any, name: str, shapes: dict[str, Shape]) -> Array:
    """`as_array`, for an argument that must have one of these described shapes."""
    array = as_array(value, name)
    if array.shape not in shapes.values():
        allowed = " or ".join(
            f"{label} = {shape}" if shape else label for label, shape in shapes.items()
        )
        raise ValueError(f"{name} has shape {array.shape}, but it must be {allowed}")
    return array


def _holds_dates(array: Array) -> bool:
    if array.dtype.kind == "O":
        return any(issubclass(kind, _DATES) for kind in set(map(type, array.flat)))
    return array.dtype.kind in "mM"


def refuse_dates(X: Any) -> None:
    """scikit-learn would read them as counts of whichever unit they are stored in."""
    if is_sparse(X) or ((types := pandas_types(X)) and all(t.kind in "fiub" for t in types)):
        return
    dated = []
    if (columns := split(X, "X")) is not None:
        for column in columns if isinstance(columns, list) else [columns]:
            if column.is_temporal or (
                not column.dtype.is_numeric() and _holds_dates(np.asarray(column.native))
            ):
                dated.append(column.name)
    elif isinstance(X, list | tuple):
        rows = (row for row in X if isinstance(row, list | tuple | np.ndarray))
        if any(issubclass(kind, _DATES) for row in rows for kind in set(map(type, row))):
            dated.append("X")
    elif isinstance(getattr(X, "dtype", None), np.dtype) and X.dtype.kind in "mMO":
        dated = ["X"] if _holds_dates(np.asarray(X)) else []
    if dated:
        raise TypeError(
            f"{dated[0]} holds dates or durations, whose numbers depend on the unit of storage; "
            "convert them to a count of your own, such as the days since a fixed date"
        )
