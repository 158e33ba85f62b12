"""The arguments that have a row for each sample, and the check that their rows are paired."""

import itertools
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, ColumnNames, Rows
from .design import MixedColumns
from .frames import axis_labels, column_names, dimensions_of, is_polars, row_index
from .kinds import library_of
from .labels import exact_label, show_label
from .values import as_array, with_shape


class Data(NamedTuple):
    """The rows, as the core reads them."""

    x: Rows
    y: Array
    weights: Array | None
    row_noise: Array | None
    omit_nan: bool
    row_covariance: Array | float | None = None  # a matrix, or the rho of AR1


class Table(NamedTuple):
    """X, Y and the weights, whose rows are known to be paired."""

    x: Rows | MixedColumns
    y: Array
    weights: Array | None
    column_names: ColumnNames
    target_names: ColumnNames
    is_polars: bool
    row_index: Any  # of pandas, if any argument has one


def index_difference(index: Any, other: Any, first_row: int = 0) -> str | None:
    """Where two indexes first differ, in words."""
    # Unequal lengths are reported as shapes.
    if index is other or len(index) != len(other) or index.equals(other):
        return None
    for row, labels in enumerate(zip(index, other, strict=True), first_row):
        if exact_label(labels[0]) != exact_label(labels[1]):
            return f"first at row {row}: {show_label(labels[0])} and {show_label(labels[1])}"
    return None


def check_indexes(name: str, index: Any, other_name: str, other: Any) -> None:
    if difference := index_difference(index, other):
        raise ValueError(
            f"the indexes of {name} and {other_name} differ, {difference}; put the rows in one "
            f"order, or pass {other_name}.to_numpy() to match them by position"
        )


def check_dimensions(of_x: tuple[Hashable, ...], name: str, other: Any) -> None:
    """Refuses an xarray object whose rows run along another dimension than those of X."""
    own = dimensions_of(other)
    firsts = {*of_x[:1], *own[:1]}
    if len(firsts) == 2 and firsts & {*of_x[1:], *own[1:]}:
        raise ValueError(
            f"X has the dimensions {of_x} and {name} has {own}; "
            "transpose them so that the one they share comes first"
        )


def check_rows(**arguments: Any) -> Any:
    """Refuses arguments whose rows are labelled, but not alike. Returns their index, if any."""
    first = None
    for name, value in arguments.items():
        if value is None:
            continue
        if name != "X" and library_of(value) == "xarray":
            check_dimensions(dimensions_of(arguments.get("X")), name, value)
        if (index := row_index(value)) is not None:
            if first:
                check_indexes(*first, name, index)
            first = first or (name, index)
    return first and first[1]


def check_stacks(**arguments: Any) -> Any:
    """The same for a batch, whose first axis runs over the problems and whose second over rows."""
    stacks = {name: own for name, own in arguments.items() if library_of(own) and np.ndim(own) > 1}
    samples = {
        name: index
        for name, own in arguments.items()
        if library_of(own) in ("pandas", "xarray") and hasattr(own, "loc") and own.ndim
        if (index := axis_labels(own)[min(own.ndim - 1, 1)]) is not None
    }
    for first, second in itertools.pairwise(samples.items()):
        check_indexes(*first, *second)
    return check_rows(**stacks)


def read_weights(sample_weight: Any, n: int, k: int, target_names: ColumnNames) -> Array | None:
    if sample_weight is None:
        return None
    shapes = {"a scalar": (), "(n_samples,)": (n,), "(n_samples, n_targets)": (n, k)}
    weights = with_shape(sample_weight, "sample_weight", shapes)
    # Columns of weights may have names of their own, so only the targets' names move them.
    names = column_names(sample_weight) if weights.ndim == 2 and target_names else None
    places = {name: t for t, name in enumerate(names or ())}
    if target_names and len(places) == k and places.keys() == set(target_names):
        return weights[:, [places[name] for name in target_names]]
    return weights if weights.ndim else np.broadcast_to(weights, n)


def check_target_shape(y: Array, n: int) -> None:
    if y.ndim not in (1, 2) or len(y) != n or y.size == 0:
        raise ValueError(
            f"Y has shape {y.shape}, but X has {n} rows, so it must be ({n},) or "
            f"({n}, n_targets) with at least one target"
        )


def read_table(x: Rows | MixedColumns, X: Any, Y: Any, sample_weight: Any, **more: Any) -> Table:
    """From X as given and as read. `more` are the other arguments that follow the rows."""
    y, n = as_array(Y, "Y"), x.shape[0]
    if 0 in x.shape:
        raise ValueError(f"X has shape {x.shape}, but it needs at least one row and one column")
    index = None
    if library_of(X) or library_of(Y) or library_of(sample_weight) or more:
        index = check_rows(X=X, Y=Y, sample_weight=sample_weight, **more)
    check_target_shape(y, n)
    targets = column_names(Y)
    weights = read_weights(sample_weight, n, y.size // n, targets)
    return Table(x, y, weights, column_names(X), targets, is_polars(X), index)


def check_names(names: ColumnNames, known: ColumnNames, name: str, owner: str) -> None:
    if names is None or known is None or names == known:
        return
    old, new = set(known), set(names)
    missing = [label for label in known if label not in new]
    unknown = [label for label in names if label not in old]
    fault = (
        f"missing {missing[:10]}, unexpected {unknown[:10]}"
        if missing or unknown
        else f"expected the order {list(known[:10])}, got {list(names[:10])}"
    )
    raise ValueError(f"the columns of {name} differ from those of {owner}: {fault}")


def check_columns(
    names: ColumnNames,
    n_found: int,
    n_features: int,
    fitted_names: ColumnNames,
    owner: str = "the fit",
) -> None:
    """Refuse new rows whose columns are not those of `owner`."""
    check_names(names, fitted_names, "X", owner)
    if n_found != n_features:
        raise ValueError(f"X has {n_found} columns, but there are {n_features} features in {owner}")


def check_targets(names: ColumnNames, known: ColumnNames) -> None:
    if names and known and names != known:
        raise ValueError(f"Y has the columns {names}, but the rows so far have {known}")
