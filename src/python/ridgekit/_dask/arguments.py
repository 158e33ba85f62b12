"""X, Y and the weights of a fit to Dask input, checked as far as they can be before the pass."""

from typing import Any, NamedTuple

from .._input import (
    ColumnNames,
    as_array,
    check_rows,
    column_names,
    dataset_as_array,
    is_instance,
    library_of,
    read_design,
    row_index,
)
from .blocks import Input, read_inputs

_AXES = {"X": (2,), "Y": (1, 2), "sample_weight": (1,)}


class Arguments(NamedTuple):
    inputs: list[Input]
    # Series that hold the row labels of each DataArray, for the pass to compare with a Dask frame.
    indexes: list[Input]
    # The weight of every row, where there is not one for each.
    weight: Any
    feature_names: ColumnNames
    target_names: ColumnNames


def _as_matrix(X: Any) -> Any:
    """A series is one feature."""
    if is_instance(X, "dask.dataframe", "Series"):
        return X.to_frame()
    if is_instance(X, "xarray", "DataArray") and X.ndim == 1:
        return X.expand_dims({"feature": 1 if X.name is None else [X.name]}, axis=1)
    return X


def _checked(source: Input) -> Input:
    name = source.name
    if not (source.is_lazy or source.has_labels):
        source = source._replace(value=as_array(source.value, name))
    n_axes = source.value.ndim
    if n_axes not in _AXES[name] and (name, n_axes) != ("sample_weight", 0):
        allowed = " or ".join(map(str, _AXES[name]))
        raise ValueError(f"{name} has {n_axes} axes, but with Dask it needs {allowed}")
    if source.is_lazy:
        # Dask's empty stand-in has the types of the blocks, and is refused as they would be.
        empty = source.value._meta
        read_design(empty) if name == "X" else as_array(empty, name)
    return source


def read_arguments(X: Any, Y: Any, sample_weight: Any) -> Arguments:
    given = {"X": _as_matrix(dataset_as_array(X, "X")), "Y": dataset_as_array(Y, "Y")}
    if sample_weight is not None:
        given["sample_weight"] = sample_weight
    inputs = list(map(_checked, read_inputs(given)))
    check_rows(**given)
    weight = None if inputs[-1].value.ndim else inputs.pop().value
    indexes = [
        Input(f"the DataArray {name}", index.to_series(), [])
        for name, value in given.items()
        if library_of(value) == "xarray" and any(source.is_frame for source in inputs)
        if (index := row_index(value)) is not None
    ]
    return Arguments(inputs, indexes, weight, column_names(given["X"]), column_names(given["Y"]))
