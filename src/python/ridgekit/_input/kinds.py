"""What an object is, found without importing the library that made it."""

import functools
import sys
from typing import Any

# The packages whose frames and columns narwhals reads, or recognises as lazy.
_FRAME_LIBRARIES = {"pandas", "polars", "pyarrow", "narwhals", "modin", "cudf"}
_LAZY_LIBRARIES = {"duckdb", "_duckdb", "ibis", "pyspark", "sqlframe"}
_NARWHALS_PROTOCOLS = ("__narwhals_dataframe__", "__narwhals_lazyframe__", "__narwhals_series__")


@functools.lru_cache(256)
def _library_of_class(cls: type) -> str | None:
    for base in cls.__mro__:
        package = str(base.__module__).partition(".")[0]
        if package in {*_FRAME_LIBRARIES, *_LAZY_LIBRARIES, "xarray"}:
            return package
    return "narwhals" if any(hasattr(cls, name) for name in _NARWHALS_PROTOCOLS) else None


def library_of(value: object) -> str | None:
    """The library of a frame, a column or an xarray object, and None for what has no labels."""
    cls: Any = type(value)
    return _library_of_class(cls)


def loaded_class(module: str, name: str) -> Any:
    """A class for `isinstance`, or `()`, which nothing matches, if it does not exist yet.

    A module is listed from the start of its import, which another thread may still be running.
    """
    return getattr(sys.modules.get(module), name, ())


def is_instance(value: object, module: str, *class_names: str) -> bool:
    """`isinstance` for a library that may not be imported, or even installed."""
    for name in class_names:  # noqa: SIM110, as a generator costs a tenth of a small fit
        if isinstance(value, loaded_class(module, name)):
            return True
    return False


def is_sparse(value: object) -> bool:
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def is_masked(value: Any) -> bool:
    return isinstance(value, loaded_class("numpy.ma", "MaskedArray")) and bool(value.mask.any())


def is_dask(value: Any) -> bool:
    # An xarray object has the method even when it is in memory.
    return hasattr(type(value), "__dask_graph__") and (
        library_of(value) != "xarray" or value.__dask_graph__() is not None
    )
