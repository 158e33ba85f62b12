"""Frames and columns taken apart: their numbers, their names and their labels."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import Array, ColumnNames, not_real, real_values, require_in_memory, to_numpy
from .kinds import is_instance, library_of, loaded_class

if TYPE_CHECKING:
    from .columns import Column


def _wrap(value: Any, name: str) -> Any:
    from .columns import wrap

    return wrap(value, name)


def as_column(native: Any, name: str, label: Hashable = None) -> "Column":
    from .columns import Column

    return Column(native, name, label)


def pandas_types(value: Any) -> set[Any] | None:
    """The types in a pandas frame or series. `dtypes` alone takes five times a small fit."""
    if is_instance(value, "pandas", "DataFrame"):
        blocks = getattr(value._mgr, "blocks", None)
        return {block.dtype for block in blocks} if blocks else set(value.dtypes)
    return {value.dtype} if is_instance(value, "pandas", "Series") else None


def whole_numbers(value: Any, keeps_sparse: bool = False) -> Array | None:
    """A frame of plain numbers in one call of its library, or else None.

    narwhals takes 8 µs a column to tell the types, which is longer than most fits.
    """
    if types := pandas_types(value):
        is_numpy = is_single = True
        for dtype in types:
            if dtype.kind not in "fiub":
                return None
            if not isinstance(dtype, np.dtype):
                is_numpy = False
                if isinstance(dtype, loaded_class("pandas", "SparseDtype")):
                    if keeps_sparse:
                        return None
                    dtype = dtype.subtype
            if dtype.itemsize > 8:
                return None
            is_single = is_single and dtype.kind == "f" and dtype.itemsize == 4
        result = np.float32 if is_single else np.float64
        values: Array
        if not is_numpy:
            values = value.to_numpy(result, na_value=np.nan)
        else:
            values = value.to_numpy() if len(types) == 1 else value.to_numpy(result)
        return real_values(values, "the frame")
    if is_instance(value, "polars", "DataFrame", "Series"):
        import polars as pl

        types = set(value.dtypes) if isinstance(value, pl.DataFrame) else {value.dtype}
        widened = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.Boolean}
        if types == {pl.Float32} or (pl.Float64 in types and types <= widened):
            return np.asarray(value.to_numpy())
    return None


def _check_dataset(dataset: Any, name: str) -> None:
    if len({variable.dims for variable in dataset.data_vars.values()}) != 1 or any(
        variable.ndim != 1 for variable in dataset.data_vars.values()
    ):
        raise ValueError(f"the variables of {name} must all lie along one and the same dimension")


def dataset_as_array(value: Any, name: str) -> Any:
    """An xarray Dataset as a DataArray with a column for each variable. Others as they are."""
    if not is_instance(value, "xarray", "Dataset"):
        return value
    _check_dataset(value, name)
    return value.to_dataarray().transpose()


def _table_of(dataset: Any, name: str) -> Any:
    require_in_memory(dataset, name)
    _check_dataset(dataset, name)
    return dataset[list(dataset.data_vars)].reset_coords(drop=True).to_dataframe()


def split(value: Any, name: str) -> "list[Column] | Column | None":
    """The columns of a frame, a lone column, or None for anything else."""
    if library_of(value) == "xarray":
        if not is_instance(value, "xarray", "Dataset"):
            return None
        value = _table_of(value, name)
    if library_of(value) is None:
        return None
    if is_instance(value, "pandas", "MultiIndex"):
        value = value.to_frame(index=False, allow_duplicates=True)
    items: Iterable[tuple[Hashable, Any]]
    if is_instance(value, "pandas", "DataFrame"):
        items = value.items()  # narwhals refuses a repeated name
    elif (wrapped := _wrap(value, name)) is None:
        return None
    elif hasattr(wrapped, "iter_columns"):
        items = ((column.name, column) for column in wrapped.iter_columns())
    else:
        return as_column(wrapped, name)
    return [as_column(column, f"column {label!r} of {name}", label) for label, column in items]


def column_numbers(column: "Column") -> Array:
    values = whole_numbers(column.native)
    return column.numbers() if values is None else values


def vector_of(column: "Column") -> Array:
    values = column_numbers(column)
    if values.ndim != 1:
        raise not_real(column.name, f"its type is {column.dtype}")
    return values


def result_type(vectors: Iterable[Array]) -> type[np.floating[Any]]:
    return np.float32 if {vector.dtype.type for vector in vectors} == {np.float32} else np.float64


def side_by_side(vectors: list[Array], n_rows: int) -> Array:
    matrix = np.empty((n_rows, len(vectors)), result_type(vectors), order="F")
    for j, vector in enumerate(vectors):
        matrix[:, j] = vector
    return matrix


def frame_numbers(value: Any, name: str) -> Array:
    """Of any object of a library with labels."""
    if (values := whole_numbers(value)) is not None:
        return values
    columns = split(value, name)
    if columns is None:
        return real_values(to_numpy(value, name), name)
    if not isinstance(columns, list):
        return column_numbers(columns)
    return side_by_side([vector_of(column) for column in columns], len((columns or [value])[0]))


def plain_names(names: list[Hashable]) -> tuple[Hashable, ...]:
    """NaN would not equal itself at the next frame."""
    return tuple([None if isinstance(name, float) and name != name else name for name in names])


def column_names(value: Any) -> ColumnNames:
    """Of a frame, of the last axis of a DataArray, or the one name of a column that has one."""
    library = library_of(value)
    if library is None:
        return None
    if library == "pandas" and is_instance(value, "pandas", "DataFrame"):
        return plain_names(value.columns.tolist())
    if library == "xarray" and is_instance(value, "xarray", "Dataset"):
        return tuple(value.data_vars)
    if library == "xarray" and value.ndim > 1:
        index = axis_labels(value)[-1]
        return None if index is None else plain_names(index.tolist())
    if library not in ("pandas", "xarray"):
        if library == "polars" and is_instance(value, "polars", "DataFrame"):
            return tuple(value.columns)
        value = _wrap(value, "the frame")
        if hasattr(value, "columns"):
            return tuple(value.columns)
        if value is None or value.dtype.is_nested():
            return None
    name = getattr(value, "name", None)
    return None if name is None or (isinstance(name, str) and not name) else plain_names([name])


def row_index(value: Any) -> Any:
    """The pandas index of the rows, or None."""
    library = library_of(value)
    if library == "pandas":
        return getattr(value, "index", None)
    if library == "xarray" and value.dims and hasattr(value, "indexes"):
        if is_instance(value, "xarray", "Dataset"):
            value = next(iter(value.data_vars.values()))
        return value.indexes.get(value.dims[0])
    if library in ("narwhals", "modin", "cudf"):
        native = value.to_native() if library == "narwhals" else value
        index = getattr(native, "index", None)
        return index if is_instance(index, "pandas", "Index") else None
    return None


def axis_labels(value: Any) -> list[Any]:
    """For each axis of a frame, a column or a DataArray: a pandas index, a tuple or None."""
    if is_instance(value, "pandas", "DataFrame", "Series"):
        return list(value.axes)
    if is_instance(value, "xarray", "DataArray"):
        return [value.indexes.get(dimension) for dimension in value.dims]
    is_frame = is_instance(value, "xarray", "Dataset") or hasattr(_wrap(value, "it"), "columns")
    return [row_index(value), column_names(value)] if is_frame else [row_index(value)]


def is_polars(X: Any) -> bool:
    library = library_of(X)
    if library == "narwhals" and hasattr(X, "to_native"):
        library = library_of(X.to_native())
    return library == "polars"
