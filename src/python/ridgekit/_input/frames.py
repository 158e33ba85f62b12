"""Frames and columns taken apart: their numbers, their names and their labels."""

import functools
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from .arrays import (
    CORE_TYPE_CODES,
    Array,
    ColumnNames,
    is_core_type,
    not_real,
    real_values,
    require_in_memory,
    to_numpy,
)
from .kinds import (
    ARROW_COLUMNS,
    ARROW_FRAMES,
    PANDAS_FRAME,
    PANDAS_SERIES,
    POLARS_FRAME,
    POLARS_SERIES,
    XARRAY_ARRAY,
    XARRAY_DATASET,
    is_dask,
    is_instance,
    kind_of,
    library_of,
)

if TYPE_CHECKING:
    from .columns import Column

_NUMPY_NUMBERS = frozenset(map(np.dtype, CORE_TYPE_CODES))

# From this length on, the core's threads gain more on a column than Python takes to hand it over.
_LEAST_LONG_ROWS = 10_000


def _wrap(value: Any, name: str) -> Any:
    from .columns import wrap

    return wrap(value, name)


def as_column(native: Any, name: str, label: Hashable = None) -> "Column":
    from .columns import Column

    return Column(native, name, label)


def pandas_types(value: Any) -> set[Any] | None:
    """The types in a pandas frame or series. `dtypes` alone takes five times a small fit."""
    kind = kind_of(value)
    if kind == PANDAS_FRAME:
        return {block.dtype for block in value._mgr.blocks}
    return {value.dtype} if kind == PANDAS_SERIES else None


def _joined_blocks(frame: Any) -> Array:
    """`to_numpy(float)`, without the checks that make that longer than a small fit."""
    if len(frame) >= _LEAST_LONG_ROWS:
        vectors: list[Any] = [None] * frame.shape[1]
        for block in frame._mgr.blocks:
            for place, vector in zip(block.mgr_locs, block.values, strict=True):
                vectors[place] = vector
        return side_by_side(vectors, len(frame))
    columns = np.empty(frame.shape[::-1])
    for block in frame._mgr.blocks:
        columns[block.mgr_locs.indexer] = block.values
    return columns.T


def _pandas_numbers(value: Any, types: set[Any], keeps_sparse: bool) -> Array | None:
    if len(types) == 1 and types <= _NUMPY_NUMBERS:
        return value.values  # type: ignore[no-any-return]
    if types <= _NUMPY_NUMBERS:
        return _joined_blocks(value)
    is_sparse = [is_instance(dtype, "pandas", "SparseDtype") for dtype in types]
    plain = [dtype.subtype if own else dtype for dtype, own in zip(types, is_sparse, strict=True)]
    if (keeps_sparse and any(is_sparse)) or not all(
        dtype.kind in "fiub" and dtype.itemsize <= 8 for dtype in plain
    ):
        return None
    is_single = all(dtype.kind == "f" and dtype.itemsize == 4 for dtype in plain)
    wanted = np.float32 if is_single else np.float64
    if value.ndim == 2 and len(value) >= _LEAST_LONG_ROWS and not any(is_sparse):
        vectors = [column.to_numpy(wanted, na_value=np.nan) for _, column in value.items()]
        return side_by_side(vectors, len(value))
    return np.asarray(value.to_numpy(wanted, na_value=np.nan))


@functools.lru_cache(256)
def _polars_joins(types: frozenset[type]) -> bool:
    """Whether polars turns columns of these types into the array that we would."""
    import polars as pl

    widened = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8, pl.Boolean}
    return types == {pl.Float32} or (pl.Float64 in types and types <= widened)


def _polars_numbers(value: Any, dtypes: list[Any]) -> Array | None:
    # Their classes hash several times as fast as they do.
    return value.to_numpy() if _polars_joins(frozenset(map(type, dtypes))) else None


def _arrow_numbers(columns: list[Any]) -> list[Array] | None:
    import pyarrow as pa

    types = {column.type for column in columns}
    if types and all(pa.types.is_floating(own) or pa.types.is_integer(own) for own in types):
        return [column.to_numpy(zero_copy_only=False) for column in columns]
    return None


def _arrow_tensor(frame: Any) -> Array | None:
    """Arrow's own conversion, which makes no Python object for each column."""
    import pyarrow as pa

    batches = frame.to_batches() if isinstance(frame, pa.Table) else [frame]
    if len(batches) != 1 or not hasattr(batches[0], "to_tensor"):
        return None
    try:
        matrix: Array = batches[0].to_tensor(null_to_nan=True, row_major=False).to_numpy()
    except (pa.ArrowTypeError, pa.ArrowNotImplementedError):
        return None
    # Any other type may stand for a mixture, whose results are float64.
    return (
        matrix if matrix.dtype == np.float64 or set(frame.schema.types) == {pa.float32()} else None
    )


def whole_numbers(value: Any, keeps_sparse: bool = False) -> Array | None:
    """A frame or a column of plain numbers, straight from its library, or else None.

    narwhals takes 100 µs to wrap a frame and more for each column, far longer than a small fit.
    """
    if types := pandas_types(value):
        return _pandas_numbers(value, types, keeps_sparse)
    kind = kind_of(value)
    if kind == POLARS_FRAME:
        return _polars_numbers(value, value.dtypes)
    if kind == POLARS_SERIES:
        return _polars_numbers(value, [value.dtype])
    if kind in ARROW_FRAMES:
        if 0 < len(value) < _LEAST_LONG_ROWS and (matrix := _arrow_tensor(value)) is not None:
            return matrix
        vectors = _arrow_numbers(value.columns)
        return side_by_side(vectors, len(value)) if vectors else None
    if kind in ARROW_COLUMNS and (vectors := _arrow_numbers([value])):
        return vectors[0]
    return None


def _check_dataset(dataset: Any, name: str) -> None:
    if len({variable.dims for variable in dataset.data_vars.values()}) != 1 or any(
        variable.ndim != 1 for variable in dataset.data_vars.values()
    ):
        raise ValueError(f"the variables of {name} must all lie along one and the same dimension")


def dataset_as_array(value: Any, name: str) -> Any:
    """An xarray Dataset as a DataArray with a column for each variable. Others as they are."""
    if kind_of(value) != XARRAY_DATASET:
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
        if kind_of(value) != XARRAY_DATASET:
            return None
        value = _table_of(value, name)
    if library_of(value) is None:
        return None
    if is_instance(value, "pandas", "MultiIndex"):
        value = value.to_frame(index=False, allow_duplicates=True)
    items: Iterable[tuple[Hashable, Any]]
    if kind_of(value) == PANDAS_FRAME:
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
    columns = np.empty((len(vectors), n_rows), result_type(vectors))
    _native.core.join_columns(vectors, columns)
    return columns.T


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


def _plain_names(names: list[Hashable]) -> tuple[Hashable, ...]:
    """NaN would not equal itself at the next frame."""
    return tuple([None if isinstance(name, float) and name != name else name for name in names])


def _own_name(name: Any) -> ColumnNames:
    if isinstance(name, str):
        return (name,) if name else None
    return None if name is None else _plain_names([name])


def _names_in(index: Any) -> tuple[Hashable, ...]:
    if getattr(index.dtype, "storage", None) == "pyarrow" and index.dtype.type is str:
        # pandas' own way out of Arrow's strings takes longer than a small fit.
        return tuple(index.array.__arrow_array__().to_pylist())
    return _plain_names(index.tolist())


def column_names(value: Any) -> ColumnNames:
    """Of a frame, of the last axis of a DataArray, of the fields of a struct, or a column's own."""
    kind = kind_of(value)
    if kind == PANDAS_FRAME:
        return _names_in(value.columns)
    if kind is None or kind in ARROW_COLUMNS:
        # A Dask collection keeps an empty stand-in of its blocks.
        return column_names(value._meta) if hasattr(value, "_meta") and is_dask(value) else None
    if kind == POLARS_FRAME:
        return tuple(value.columns)
    if kind in ARROW_FRAMES:
        return tuple(value.schema.names)
    if kind == XARRAY_DATASET:
        return tuple(value.data_vars)
    if kind == XARRAY_ARRAY and value.ndim > 1:
        index = axis_labels(value)[-1]
        return None if index is None else _names_in(index)
    if kind[0] not in ("pandas", "xarray"):
        value = value if kind == POLARS_SERIES else _wrap(value, "the frame")
        if hasattr(value, "columns"):
            return tuple(value.columns)
        if value is None:
            return None
        if value.dtype.is_nested():
            return tuple(field.name for field in getattr(value.dtype, "fields", ())) or None
    return _own_name(getattr(value, "name", None))


def plain_parts(value: Any) -> tuple[Array, ColumnNames, Any] | None:
    """The numbers, `column_names` and `row_index` of the commonest inputs, and otherwise None.

    Asking for each in turn takes several times as long as a small fit.
    """
    if type(value) is np.ndarray:
        return (value, None, None) if is_core_type(value.dtype) else None
    kind = kind_of(value)
    if kind == POLARS_FRAME:
        numbers = _polars_numbers(value, value.dtypes)
        return None if numbers is None else (numbers, tuple(value.columns), None)
    if kind == POLARS_SERIES:
        numbers = _polars_numbers(value, [value.dtype])
        return None if numbers is None else (numbers, _own_name(value.name), None)
    if kind not in (PANDAS_FRAME, PANDAS_SERIES):
        return None
    blocks = value._mgr.blocks
    numbers = blocks[0].values if len(blocks) == 1 else None
    if type(numbers) is not np.ndarray or not is_core_type(numbers.dtype):
        return None
    names = _names_in(value.columns) if kind == PANDAS_FRAME else _own_name(value.name)
    return numbers.T, names, value.index


def row_index(value: Any) -> Any:
    """The pandas index of the rows, or None."""
    library = library_of(value)
    if library == "pandas":
        return getattr(value, "index", None)
    if library == "xarray" and (dimensions := dimensions_of(value)):
        return value.indexes.get(dimensions[0])
    if library in ("narwhals", "modin", "cudf"):
        native = value.to_native() if library == "narwhals" else value
        index = getattr(native, "index", None)
        return index if is_instance(index, "pandas", "Index") else None
    return None


def dimensions_of(value: Any) -> tuple[Hashable, ...]:
    """Of an xarray object, with that of the rows first. Nothing else has any."""
    if kind_of(value) == XARRAY_DATASET:
        value = next(iter(value.data_vars.values()), None)
    return tuple(value.dims) if kind_of(value) == XARRAY_ARRAY else ()


def axis_labels(value: Any) -> list[Any]:
    """For each axis of a frame, a column or a DataArray: a pandas index, a tuple or None."""
    if kind_of(value) in (PANDAS_FRAME, PANDAS_SERIES):
        return list(value.axes)
    if kind_of(value) == XARRAY_ARRAY:
        return [value.indexes.get(dimension) for dimension in value.dims]
    is_frame = kind_of(value) == XARRAY_DATASET or hasattr(_wrap(value, "it"), "columns")
    return [row_index(value), column_names(value)] if is_frame else [row_index(value)]


def is_polars(X: Any) -> bool:
    library = library_of(X)
    if library == "narwhals" and hasattr(X, "to_native"):
        library = library_of(X.to_native())
    return library == "polars"
