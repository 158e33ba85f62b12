"""The NumPy arrays that the core reads in place, from anything that has no labels."""

import decimal
import numbers
import sys
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .kinds import is_dask, is_sparse

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Shape = tuple[int, ...]
ColumnNames = tuple[Hashable, ...] | None

_REAL = (numbers.Real, decimal.Decimal, np.bool_)

CORE_TYPE_CODES = "?bBhHiIlLqQefd"

# By number, as other packages add types of the same kind and size, such as 8-bit floats.
_CORE_TYPES = frozenset(np.dtype(code).num for code in CORE_TYPE_CODES)


class Lazy:
    """A sparse or kernel matrix, which the core reads a block at a time."""

    __slots__ = ("dtype", "native", "shape")

    def __init__(self, native: object, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.native, self.shape, self.dtype = native, shape, dtype

    def __len__(self) -> int:
        return self.shape[0]


Rows = Array | Lazy


def is_core_type(dtype: np.dtype[Any]) -> bool:
    return dtype.num in _CORE_TYPES


def is_foreign(dtype: np.dtype[Any]) -> bool:
    """Whether a package other than NumPy defines it."""
    return dtype.isbuiltin == 2


def is_single(array: Any) -> bool:
    return array.dtype.type is np.float32


def read_only(array: Array) -> Array:
    """A view that cannot be made writable, and whose shape is its own."""
    array.setflags(False)  # type: ignore[call-arg]  # a keyword would double the cost
    return array.view()


def object_vector(items: Collection[Any]) -> Array:
    """NumPy alone would turn a number among strings into a string, and tuples into a table."""
    return np.fromiter(items, object, len(items))


def not_real(name: str, found: str, is_text: bool = False) -> TypeError:
    hint = '; to fit text as levels, give X a frame column with .astype("category")'
    return TypeError(f"{name} must hold real numbers, but {found}{hint if is_text else ''}")


def real_values(array: Array, name: str) -> Array:
    """In a type that the core knows, with NaN for what is missing."""
    if array.dtype.num in _CORE_TYPES:
        return array
    if array.dtype.kind == "O":
        return _from_objects(array, name)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise not_real(name, f"its type is {array.dtype}", array.dtype.kind in "SUT")
    # What overflows becomes infinity, which the core reports with its position.
    with np.errstate(over="ignore"):
        return array.astype(np.float64)


def require_in_memory(value: Any, name: str) -> None:
    if is_dask(value):
        raise TypeError(
            f"{name} is a Dask collection, but it must be in memory here; compute it first"
        )


def to_numpy(value: Any, name: str) -> Array:
    """A sequence, a buffer or a tensor as an array of whatever type it has."""
    require_in_memory(value, name)
    if is_sparse(value):
        raise TypeError(f"{name} is sparse, but it must be dense here; pass {name}.toarray()")
    if getattr(value, "requires_grad", False) is True:
        value = value.detach()
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error
    except (TypeError, BufferError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be read as an array in main memory: {error}") from error


def _from_objects(array: Array, name: str) -> Array:
    missing = (type(None), type(getattr(sys.modules.get("pandas"), "NA", None)))
    values = np.empty(array.size)
    for i, item in enumerate(array.flat):
        if isinstance(item, _REAL) and not isinstance(item, np.timedelta64):
            try:
                values[i] = float(item)
            except OverflowError:
                values[i] = np.inf
        elif isinstance(item, missing):
            values[i] = np.nan
        else:
            position = ", ".join(map(str, np.unravel_index(i, array.shape)))
            where = f" at [{position}]" if position else ""
            raise not_real(name, f"it holds {item!r:.80}{where}", isinstance(item, str | bytes))
    return values.reshape(array.shape)
