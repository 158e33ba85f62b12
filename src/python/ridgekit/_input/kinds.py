"""What an object is, found without importing the library that made it."""

import functools
import sys
from typing import Any

# The packages whose frames and columns narwhals reads, or recognises as lazy.
_FRAME_LIBRARIES = {"pandas", "polars", "pyarrow", "narwhals", "modin", "cudf"}
_LAZY_LIBRARIES = {"duckdb", "_duckdb", "ibis", "pyspark", "sqlframe"}
_NARWHALS_PROTOCOLS = ("__narwhals_dataframe__", "__narwhals_lazyframe__", "__narwhals_series__")

# A library, and the name of its class, which is empty for all but those below.
Kind = tuple[str, str]
PANDAS_FRAME, PANDAS_SERIES = ("pandas", "DataFrame"), ("pandas", "Series")
POLARS_FRAME, POLARS_SERIES = ("polars", "DataFrame"), ("polars", "Series")
XARRAY_ARRAY, XARRAY_DATASET = ("xarray", "DataArray"), ("xarray", "Dataset")
ARROW_FRAMES = {("pyarrow", "Table"), ("pyarrow", "RecordBatch")}
ARROW_COLUMNS = {("pyarrow", "ChunkedArray"), ("pyarrow", "Array")}
_KINDS = {PANDAS_FRAME, PANDAS_SERIES, POLARS_FRAME, POLARS_SERIES, XARRAY_ARRAY, XARRAY_DATASET}
_KINDS |= ARROW_FRAMES | ARROW_COLUMNS


@functools.lru_cache(256)
def _kind_of_class(cls: Any) -> Kind | None:
    bases = [(str(base.__module__).partition(".")[0], base.__name__) for base in cls.__mro__]
    if known := _KINDS.intersection(bases):
        return known.pop()
    for package, _ in bases:
        if package in {*_FRAME_LIBRARIES, *_LAZY_LIBRARIES, "xarray"}:
            return package, ""
    return ("narwhals", "") if any(hasattr(cls, name) for name in _NARWHALS_PROTOCOLS) else None


def kind_of(value: Any) -> Kind | None:
    """Of a frame, a column or an xarray object. None for what can have no labels."""
    return _kind_of_class(type(value))  # type: ignore[arg-type]


def library_of(value: Any) -> str | None:
    kind = _kind_of_class(type(value))  # type: ignore[arg-type]
    return kind and kind[0]


def loaded_class(module: str, name: str) -> Any:
    """A class for `isinstance`, or `()`, which nothing matches, if it does not exist yet.

    A module is listed from the start of its import, which another thread may still be running.
    """
    return getattr(sys.modules.get(module), name, ())


def is_instance(value: object, module: str, *class_names: str) -> bool:
    """`isinstance` for a library that may not be imported, or even installed."""
    return module in sys.modules and any(
        isinstance(value, loaded_class(module, name)) for name in class_names
    )


def is_sparse(value: object) -> bool:
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def is_masked(value: Any) -> bool:
    return isinstance(value, loaded_class("numpy.ma", "MaskedArray")) and bool(value.mask.any())


def is_dask(value: Any) -> bool:
    # An xarray object has the method even when it is in memory.
    return hasattr(type(value), "__dask_graph__") and (
        library_of(value) != "xarray" or value.__dask_graph__() is not None
    )
