"""Whatever users hold, as NumPy arrays that the core reads in place."""

import decimal
import numbers
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .kinds import is_dask, is_frame, is_instance, is_sparse, loaded_class

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Shape = tuple[int, ...]
ColumnNames = tuple[Hashable, ...] | None


_REAL = (numbers.Real, decimal.Decimal, np.bool_)


class Lazy:
    """A sparse or kernel matrix, which the core reads a block at a time."""

    __slots__ = ("dtype", "native", "shape")

    def __init__(self, native: object, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.native, self.shape, self.dtype = native, shape, dtype

    def __len__(self) -> int:
        return self.shape[0]


Rows = Array | Lazy


def is_single(array: Rows) -> bool:
    return array.dtype.char == "f"


def column_names(value: Any) -> ColumnNames:
    if not is_frame(value):
        return None
    # NaN would not equal itself at the next frame.
    return tuple(
        None if isinstance(name, float) and name != name else name for name in value.columns
    )


def as_array(value: Any, name: str) -> Array:
    """Real numbers of at most 64 bits, with NaN for what is missing. Copies only where it must."""
    if type(value) is not np.ndarray:
        value = _unwrap(value, name)
    array: Array = value
    if array.dtype.kind in "fiub":
        return array if array.itemsize <= 8 else _narrow(array)
    if array.dtype.kind == "O":
        return _from_objects(array, name)
    raise _not_real(name, array.dtype)


def with_shape(value: Any, name: str, shapes: dict[str, Shape]) -> Array:
    """`as_array`, for an argument that must have one of these described shapes."""
    array = as_array(value, name)
    if array.shape not in shapes.values():
        allowed = " or ".join(
            f"{label} = {shape}" if shape else label for label, shape in shapes.items()
        )
        raise ValueError(f"{name} has shape {array.shape}, but it must be {allowed}")
    return array


def read_only(array: Array) -> Array:
    """A view that cannot be made writable, and whose shape is its own."""
    array.setflags(write=False)
    return array.view()


def _not_real(name: str, found: object) -> TypeError:
    return TypeError(f"{name} must hold real numbers, but its type is {found}")


def _narrow(array: Array) -> Array:
    # What overflows becomes infinity, which the core reports with its position.
    with np.errstate(over="ignore"):
        return array.astype(np.float64)


def _unwrap(value: Any, name: str) -> Array:
    if is_frame(value):
        return _from_frame(value, name)
    if is_instance(value, "pandas", "Series", "Index") or is_instance(
        value, "pandas.api.extensions", "ExtensionArray"
    ):
        return _from_pandas_column(value, name)
    if is_instance(value, "polars", "Series"):
        return _from_polars_column(value, name)
    if is_instance(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        array = as_array(np.asarray(value.filled(0)), name)
        return np.where(value.mask, np.nan, array if is_single(array) else _narrow(array))
    if is_dask(value):
        raise TypeError(
            f"{name} is a Dask collection, but it must be in memory here; compute it first"
        )
    if is_sparse(value):
        raise TypeError(f"{name} is sparse, but it must be dense here; pass {name}.toarray()")
    if value is None:
        raise TypeError(f"{name} must hold real numbers, but it is None")
    if (
        isinstance(value, list | tuple)
        and (masked := loaded_class("numpy.ma", "MaskedArray"))
        and any(issubclass(kind, masked) for kind in set(map(type, value)))
    ):
        return _unwrap(np.ma.array(value), name)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from error


def _from_frame(frame: Any, name: str) -> Array:
    types = {str(dtype) for dtype in frame.dtypes}
    is_pandas = is_instance(frame, "pandas", "DataFrame")
    if types in ([{"float64"}, {"float32"}] if is_pandas else [{"Float64"}, {"Float32"}]):
        return np.asarray(frame.to_numpy())
    columns = frame.items() if is_pandas else frame.to_dict().items()
    all_single = all(label.lower() in ("float32", "float[pyarrow]") for label in types)
    array = np.empty(frame.shape, np.float32 if all_single else np.float64, order="F")
    for j, (label, column) in enumerate(columns):
        values = as_array(column, f"column {label!r} of {name}")
        if values.ndim != 1:
            raise _not_real(f"column {label!r} of {name}", column.dtype)
        array[:, j] = values
    return array


def _from_pandas_column(column: Any, name: str) -> Array:
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return np.asarray(column)
    if dtype.kind in "mMc":
        raise _not_real(name, dtype)
    if dtype.kind not in "fiub":
        return np.asarray(column.astype(object))
    single = dtype.kind == "f" and getattr(dtype, "itemsize", None) == 4
    return np.asarray(column.to_numpy(np.float32 if single else np.float64, na_value=np.nan))


def _from_polars_column(column: Any, name: str) -> Array:
    dtype = column.dtype
    if dtype.is_float() or dtype.is_nested():
        return np.asarray(column.to_numpy())
    if not dtype.is_numeric() and str(dtype) not in ("Boolean", "Null"):
        raise _not_real(name, dtype)
    return np.asarray(column.cast(float).to_numpy())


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
            raise TypeError(f"{name} must hold real numbers, but it holds {item!r:.80}{where}")
    return values.reshape(array.shape)
