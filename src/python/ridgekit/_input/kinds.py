"""What an object is, found without importing the library that made it."""

import sys
from typing import Any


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


def is_frame(value: object) -> bool:
    return is_instance(value, "pandas", "DataFrame") or is_instance(value, "polars", "DataFrame")


def is_sparse(value: object) -> bool:
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def is_dask(value: object) -> bool:
    return hasattr(type(value), "__dask_graph__")
