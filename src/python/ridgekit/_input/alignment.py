"""Labelled model arguments, put in the order of the features, the targets and the groups."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, ColumnNames
from .frames import axis_labels
from .kinds import is_instance, library_of
from .labels import exact_label, places_among, show_label
from .rows import check_indexes
from .values import as_array


def _some(labels: Sequence[Any]) -> str:
    return ", ".join(map(show_label, labels[:10])) + (", ..." if len(labels) > 10 else "")


def _repeated(name: str, label: Any) -> ValueError:
    return ValueError(f"{name} has the label {show_label(label)} more than once")


class NamedAxis(NamedTuple):
    """The features or the targets. A level of a category also answers to its column's name."""

    names: ColumnNames
    owner: str
    categories: Mapping[int, Hashable] = {}  # by position, the column that a level is from

    def holds(self, labels: Any) -> bool:
        return not set(map(exact_label, labels)).isdisjoint(map(exact_label, self.names or ()))

    def order(self, labels: Any, name: str) -> Array | None:
        """For each name, its place among the labels. None to match by position."""
        if self.names is None:
            return None
        given, wanted = list(map(exact_label, labels)), list(map(exact_label, self.names))
        # The numbers that pandas gives to columns without names count only if they are used.
        if given == wanted or (wanted == list(range(len(wanted))) and not self.holds(labels)):
            return None
        places: dict[Any, int] = {}
        for place, label in enumerate(given):
            if places.setdefault(label, place) != place:
                raise _repeated(name, labels[place])
        if len(set(wanted)) < len(wanted):
            raise ValueError(
                f"{self.owner} has repeated names, so {name} cannot be matched to them; pass "
                f"{name}.to_numpy() to match by position"
            )
        order = [places.get(label, -1) for label in wanted]
        for j, column in self.categories.items():
            order[j] = order[j] if order[j] >= 0 else places.get(exact_label(column), -1)
        columns = set(self.categories.values())
        known, prefixes = {*wanted, *map(exact_label, columns)}, tuple(f"{c}=" for c in columns)
        missing = [label for label, place in zip(self.names, order, strict=True) if place < 0]
        unknown = [
            labels[place]
            for label, place in places.items()
            if label not in known and not (isinstance(label, str) and label.startswith(prefixes))
        ]
        if missing or unknown:
            faults = {"missing": missing, "unknown": unknown}
            listed = "; ".join(f"{fault} {_some(own)}" for fault, own in faults.items() if own)
            raise ValueError(
                f"the labels of {name} differ from the names of {self.owner}: {listed}; correct "
                f"them, or pass {name}.to_numpy() to match by position"
            )
        return np.array(order)


class GroupAxis(NamedTuple):
    """The sorted labels of the groups. An argument may have more."""

    names: Array
    parts: ColumnNames  # the columns of a key that has several

    def _places(self, labels: Any) -> Array:
        """The levels of an index that are named after the key's columns may be in any order."""
        levels = getattr(labels, "names", ())
        if self.parts and len(levels) == len(self.parts) == len({*levels} & {*self.parts}):
            labels = labels.reorder_levels(self.parts)
        return places_among(np.asarray(labels), self.names)

    def holds(self, labels: Any) -> bool:
        return bool((self._places(labels) >= 0).any())

    def order(self, labels: Any, name: str) -> Array:
        places = self._places(labels)
        rows = np.flatnonzero(places >= 0)
        counts = np.bincount(places[rows], minlength=len(self.names))
        if counts.max() > 1:
            raise _repeated(name, self.names[counts.argmax()])
        if counts.min() == 0:
            missing = _some(list(self.names[counts == 0][:11]))
            raise ValueError(f"{name} is indexed by group, but is missing {missing}")
        return np.asarray(rows[np.argsort(places[rows])])


class RowAxis(NamedTuple):
    """The rows of X, whose index a value for each row or window must share."""

    index: Any

    def order(self, labels: Any, name: str) -> None:
        if self.index is not None:
            check_indexes("X", self.index, name, labels)


Axis = NamedAxis | GroupAxis | RowAxis
BY_POSITION = NamedAxis(None, "")


class Axes(NamedTuple):
    features: NamedAxis
    targets: NamedAxis
    vector_target: bool
    problems: Axis | None = None  # where a call has many
    rows: Axis = BY_POSITION


class Labelled(NamedTuple):
    """An argument's values, and for each axis its labels or None."""

    values: Array
    labels: list[Any]


def _is_default(labels: Any) -> bool:
    return is_instance(labels, "pandas", "RangeIndex") and (labels.start, labels.step) == (0, 1)


def read_labelled(value: Any, name: str) -> Labelled:
    values = as_array(value, name)
    found = axis_labels(value) if library_of(value) and values.ndim else []
    if len(found) != values.ndim:
        found = [None] * values.ndim
    return Labelled(values, [None if _is_default(own) else own for own in found])


def square_labels(rows: Any, columns: Any) -> list[Any]:
    """A side of a square matrix that has no labels takes those of the other."""
    return [columns if rows is None else rows, rows if columns is None else columns]


def _arrange(given: Labelled, name: str, axes: Sequence[Axis], is_square: bool = False) -> Array:
    """With `is_square`, the last two axes hold a symmetric matrix."""
    values, labels = given
    if len(axes) != values.ndim:
        return values  # for the check of its shape to refuse
    if is_square and values.shape[-1] == values.shape[-2]:
        labels = [*labels[:-2], *square_labels(*labels[-2:])]
    orders = [
        None if own is None else axis.order(own, name)
        for axis, own in zip(axes, labels, strict=True)
    ]
    for position, order in enumerate(orders):
        values = values if order is None else values.take(order, position)
    if is_square and orders[-1] is not None and orders[-2] is not None:
        # The levels that share their column's label are independent of each other.
        is_shared = orders[-1][:, None] == orders[-1]
        np.fill_diagonal(is_shared, False)
        values = np.where(is_shared, 0, values)
    return values


def _is_by_group(given: Labelled, axes: Axes, inner: NamedAxis) -> bool:
    """Whether the rows of a frame stand for groups, and not for features or targets."""
    rows = given.labels[0]
    if not isinstance(axes.problems, GroupAxis) or given.values.ndim != 2 or rows is None:
        return False
    if inner.names is not None and list(map(exact_label, rows)) == list(inner.names):
        return False
    is_matrix = given.labels[1] is not None and set(rows) == set(given.labels[1])
    return not is_matrix and axes.problems.holds(rows)


def _unstack(given: Labelled, name: str, axes: Axes, inner: NamedAxis) -> Labelled | None:
    """Three axes from a frame indexed by group and then by name, as `groupby(...).cov()` is."""
    rows = given.labels[0]
    if (
        not isinstance(axes.problems, GroupAxis)
        or given.values.ndim != 2
        or getattr(rows, "nlevels", 1) < 2
        or inner.holds(rows)
        or not axes.problems.holds(rows.droplevel(-1))
    ):
        return None
    outer_codes, outer = rows.droplevel(-1).factorize()
    outer = outer.set_names(rows.names[:-1])
    inner_codes, names = rows.get_level_values(-1).factorize()
    if not rows.is_unique or len(outer) * len(names) != len(rows):
        raise ValueError(f"{name} is indexed by group, but its groups do not have the same rows")
    values = np.empty((len(outer), len(names), given.values.shape[1]))
    values[outer_codes, inner_codes] = given.values
    return Labelled(values, [outer, names, given.labels[1]])


def _per_target(given: Labelled, axes: Axes) -> Axis:
    """The axis of a frame's columns. A lone column that names no target serves them all."""
    columns = given.labels[-1]
    is_lone = given.values.shape[-1] == 1 and (columns is None or not axes.targets.holds(columns))
    return BY_POSITION if is_lone else axes.targets


def _align_matrix(given: Labelled, name: str, axes: Axes, axis: NamedAxis) -> Array:
    """A precision or a covariance: its diagonal, the matrix, or one for each problem or row."""
    is_noise, problems = name.startswith("noise"), axes.problems or BY_POSITION
    if given.values.ndim < 2:
        return _arrange(given, name, [axis])
    if stacked := _unstack(given, name, axes, axis):
        values = _arrange(stacked, name, [problems, axis, axis], is_square=True)
    elif _is_by_group(given, axes, axis):
        columns = _per_target(given, axes) if axis is axes.targets else axis
        diagonals = _arrange(given, name, [problems, columns])
        values = np.zeros((*diagonals.shape, diagonals.shape[1]))
        np.einsum("gii->gi", values)[:] = diagonals
    else:
        n_leading = given.values.ndim - 2
        first = axes.rows if is_noise and n_leading == 1 else problems
        leading = [first, BY_POSITION][:n_leading]
        return _arrange(given, name, [*leading, axis, axis], is_square=True)
    return values[:, None] if is_noise else values


def align(value: Any, name: str, axes: Axes | None) -> Any:
    """A model argument in the order of the names. One without labels stays as it is."""
    if axes is None or not library_of(value):
        return value
    given = read_labelled(value, name)
    problems = axes.problems or BY_POSITION
    if name == "l1":
        return _arrange(given, name, [axes.features])
    if name == "alpha":
        if given.values.ndim == 2:
            return _arrange(given, name, [problems, _per_target(given, axes)])
        return _arrange(given, name, [axes.targets])
    if name == "prior_mean":
        own = [axes.features] if axes.vector_target else [axes.features, axes.targets]
        if not axes.vector_target:
            given = _unstack(given, name, axes, axes.features) or given
        is_shared = axes.problems is None or given.values.ndim == len(own)
        return _arrange(given, name, own if is_shared else [problems, *own])
    axis = axes.features if name == "prior_precision" else axes.targets
    return _align_matrix(given, name, axes, axis)
