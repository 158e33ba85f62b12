"""The labels of groups and the levels of categories: numbered, sorted and looked up exactly."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import _native
from .arrays import Array, is_foreign, object_vector, real_values, to_numpy
from .clock import exact_time, in_one_unit, numpy_time
from .frames import as_column, split
from .kinds import is_instance, is_masked

if TYPE_CHECKING:
    from .columns import Column


class Labels(NamedTuple):
    """Row i has the label `names[ranks[codes[i]]]`.

    Only among the levels of a category can a rank be repeated, or be -1 for a missing value.
    """

    codes: Array
    ranks: Array
    names: Array
    parts: tuple[Hashable, ...] | None = None  # the columns of a key that has several
    zone: Any = None  # of names that are times in UTC; for a key of several columns, one for each

    def places(self) -> Array:
        """Of each row's label among the names."""
        return np.asarray(self.ranks[self.codes])


def missing_error(name: str, row: object) -> ValueError:
    return ValueError(f"{name} is missing at row {row}; drop that row or give it a value")


def is_missing(label: Any) -> bool:
    if isinstance(label, tuple):
        return any(map(is_missing, label))
    return (
        label is None or is_instance(label, "pandas.api.typing", "NAType") or bool(label != label)
    )


def missing_among(values: Array) -> Array:
    if values.dtype.kind != "O":
        return np.asarray(values != values)
    if set(map(type, values)) <= {str, int}:
        return np.zeros(len(values), bool)
    return np.fromiter(map(is_missing, values), bool, len(values))


def check_length(shape: tuple[int, ...], name: str, n_rows: int) -> None:
    if shape != (n_rows,):
        raise ValueError(
            f"{name} has shape {shape}, but X has {n_rows} rows, so it must be ({n_rows},)"
        )


def exact_vector(values: Any, name: str, n_rows: int) -> Array:
    """A sequence, an array or a tensor with an entry for each row, none rounded or promoted."""
    kinds = set(map(type, values)) if isinstance(values, list | tuple) else set()
    if any(issubclass(kind, str | bytes | tuple) for kind in kinds):
        array = object_vector(values)
    elif kinds in ({np.datetime64}, {np.timedelta64}):
        array = in_one_unit(values, name)
    else:
        array = to_numpy(values, name)
    check_length(array.shape, name, n_rows)
    if is_masked(values):
        raise missing_error(name, values.mask.argmax())
    if array.dtype.kind == "f" and any(issubclass(kind, int | np.integer) for kind in kinds):
        return object_vector([v.item() if isinstance(v, np.generic) else v for v in values])
    return real_values(array, name) if is_foreign(array.dtype) else array


def _number(keys: Array) -> tuple[Array, Array]:
    """A code for each row, in order of first appearance, and the rows of those appearances."""
    if keys.dtype.kind not in "fiubmMSU":
        keys = keys.astype(object, copy=False)
    codes = np.empty(len(keys), np.intp)
    return codes, _native.core.number_labels(np.ascontiguousarray(keys), codes)


def _sort(found: Array) -> tuple[Array, Array]:
    """The rank of each label among the distinct ones, and those in order."""
    if found.dtype.kind == "O":
        if (found[:-1] < found[1:]).all():
            return np.arange(len(found)), found
        # Python's sort knows strings and integers, and is twice as fast on them.
        order = np.array(sorted(range(len(found)), key=found.tolist().__getitem__), np.intp)
    else:
        order = np.argsort(found)
    names, is_new, ranks = found[order], np.ones(len(found), bool), np.empty_like(order)
    is_new[1:] = names[1:] != names[:-1]
    ranks[order] = np.cumsum(is_new) - 1
    return ranks, names[is_new]


def _levels_of_array(values: Array) -> Labels:
    codes, firsts = _number(values)
    found = values[firsts] if values.dtype.kind in "fiubmMSU" else values[firsts].astype(object)
    if found.dtype.kind in "iub":
        # None is missing, and no two codes stand for one value.
        order, ranks = found.argsort(), np.empty_like(firsts)
        ranks[order] = np.arange(len(order))
        return Labels(codes, ranks, found[order])
    is_known, ranks = ~missing_among(found), np.full(len(firsts), -1)
    ranks[is_known], names = _sort(found[is_known])
    return Labels(codes, ranks, names)


def _levels_of_column(column: "Column") -> Labels:
    if (coded := column.codes()) is None:
        if column.library != "pandas" and column.series.null_count():
            raise missing_error(column.name, column.is_null().argmax())
        return _levels_of_array(column.exact_values())
    codes, firsts = _number(coded.keys)
    # Categories mostly come sorted, which in that order one pass shows.
    known = coded.keys[firsts].astype(np.int64).argsort()  # NumPy is slow on 16 bits
    values = as_column(coded.look_up(firsts[known]), column.name)
    if (is_null := values.is_null()).any():
        known = known[~is_null]
        values = as_column(coded.look_up(firsts[known]), column.name)
    found, ranks = values.exact_values(), np.full(len(firsts), -1)
    is_known = ~missing_among(found)
    ranks[known[is_known]], names = _sort(found[is_known])
    return Labels(codes, ranks, names)


def plain_levels(values: Any) -> Labels | None:
    """`read_levels` for a pandas Categorical of integers or text with none missing, or None."""
    if not is_instance(values, "pandas", "Categorical"):
        return None
    keys, dtype = values.codes, values.categories.dtype
    if not (dtype.kind in "iu" if isinstance(dtype, np.dtype) else dtype.type is str):
        return None
    if len(keys) == 0 or keys.min() < 0:
        return None
    codes, firsts = _number(keys)
    known, ranks = keys[firsts].argsort(), np.empty_like(firsts)
    ranks[known], names = _sort(np.asarray(values.categories.array.take(keys[firsts[known]])))
    return Labels(codes, ranks, names)


def read_levels(values: "Column | Array", name: str) -> Labels:
    """Missing values get the rank -1."""
    try:
        if isinstance(values, np.ndarray):
            return _levels_of_array(values)
        return _levels_of_column(values)
    except TypeError as error:
        raise TypeError(f"{name} must hold labels that can be hashed and sorted: {error}") from None


def complete_labels(values: "Column | Array", name: str) -> Labels:
    labels = read_levels(values, name)
    if len(labels.ranks) == len(labels.names):
        return labels
    if (labels.ranks < 0).any():
        raise missing_error(name, labels.places().argmin())
    return Labels(labels.places(), np.arange(len(labels.names)), labels.names)


def _joined(parts: list[Labels], part_names: tuple[Hashable, ...] | None) -> Labels:
    """The labels of a key of several columns, as tuples."""
    codes = parts[0].codes
    for part in parts[1:]:
        codes, firsts = _number(codes * len(part.names) + part.codes)
    places = [part.ranks[part.codes[firsts]] for part in parts]
    order = np.lexsort(places[::-1])
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    values = [part.names[own[order]] for part, own in zip(parts, places, strict=True)]
    # `tolist` would turn nanoseconds into integers.
    items = [list(own) if own.dtype.kind in "mM" else own.tolist() for own in values]
    return Labels(codes, ranks, object_vector(list(zip(*items, strict=True))), part_names)


def read_labels(groups: Any, n_rows: int, name: str = "groups") -> Labels:
    found = split(groups, name)
    if found is None:
        return complete_labels(exact_vector(groups, name, n_rows), name)
    columns = found if isinstance(found, list) else found.fields()
    if not columns:
        raise ValueError(f"{name} has no columns, but it needs at least one")
    check_length((len(columns[0]),), name, n_rows)
    parts = [complete_labels(column, column.name) for column in columns]
    names = tuple(column.label for column in columns)
    is_named = names != tuple(range(len(names)))
    labels = parts[0] if len(parts) == 1 else _joined(parts, names if is_named else None)
    # pandas' times carry their own zone.
    zones = tuple(None if column.library == "pandas" else column.time_zone for column in columns)
    return labels._replace(zone=zones if len(zones) > 1 else zones[0]) if any(zones) else labels


def text_labels(values: Any) -> Labels | None:
    """Of a column or a vector of strings with none missing. None for anything else."""
    column = values if isinstance(values, np.ndarray) else split(values, "y")
    if isinstance(column, np.ndarray):
        if type(column) is not np.ndarray or column.ndim != 1 or column.dtype.kind not in "OU":
            return None
    elif column is None or isinstance(column, list) or not column.may_hold_text:
        return None
    try:
        labels = complete_labels(column, "y")
    except (TypeError, ValueError):
        return None
    return labels if all(isinstance(name, str) for name in labels.names) else None


def exact_label(label: Any) -> Any:
    """Equal, and of equal hash, for equal labels of any type. NumPy would compare by rounding."""
    if type(label) is str or type(label) is int:
        return label
    if isinstance(label, tuple):
        return tuple(map(exact_label, label))
    if is_missing(label):
        return None
    if isinstance(time := numpy_time(label), np.datetime64 | np.timedelta64):
        return exact_time(time)
    return label.item() if isinstance(label, np.generic) else label


def places_among(labels: Array | Sequence[Any], known: Array) -> Array:
    """The place of each label among the sorted `known` ones, or -1."""
    if isinstance(labels, np.ndarray) and labels.dtype == known.dtype != object and len(known):
        places = np.minimum(np.searchsorted(known, labels), len(known) - 1)
        return np.where(known[places] == labels, places, -1)
    by_label = {exact_label(label): place for place, label in enumerate(known)}
    return np.array([by_label.get(exact_label(label), -1) for label in labels], np.intp)


def show_label(label: Any) -> str:
    return repr(str(label)) if isinstance(label, str) else str(label)


def find_labels(labels: Labels, known: Array) -> Array:
    """The place among the sorted `known` labels of each row's label."""
    places: Array = places_among(labels.names, known)[labels.ranks][labels.codes]
    if len(places) and places[row := places.argmin()] < 0:
        shown = show_label(labels.names[labels.ranks[labels.codes[row]]])
        raise ValueError(f"groups holds {shown} at row {row}, a label that the fit has not seen")
    return places
