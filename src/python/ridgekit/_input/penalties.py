"""The penalties whose alphas `maximize_evidence` learns."""

import dataclasses
import operator
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .alignment import Axes, NamedAxis, align
from .arrays import Array, Floats
from .categories import Categories
from .labels import exact_label, show_label
from .layout import Layout
from .values import with_shape


@dataclasses.dataclass(frozen=True, eq=False)
class Penalty:
    """One term wᵀSw of the prior, on some columns of X, with an alpha of its own.

    Parameters
    ----------
    columns : slice, positions, names or a boolean mask
        The name of a categorical column stands for all its levels, and `"firm=A"` for one.
        Positions count coefficients.
    matrix : (m, m) or its diagonal (m,)
        S on those m coefficients, positive semi-definite. The identity by default. A labelled one
        is matched to the columns' names.
    """

    columns: Any
    matrix: ArrayLike | None = None


class Term(NamedTuple):
    """What the core reads of a penalty."""

    columns: Array
    matrix: Array | None
    name: str  # of the matrix, in messages

    def diagonal(self) -> Floats:
        if self.matrix is None:
            return np.ones(len(self.columns))
        return np.asarray(np.diag(self.matrix) if self.matrix.ndim == 2 else self.matrix, float)

    def among(self, sources: Array) -> "Term":
        """On the core's columns. A level that is fixed at 0 has no penalty to lose."""
        own = sources[self.columns]
        if (is_kept := own >= 0).all() or self.matrix is None:
            return self._replace(columns=own)
        matrix = self.matrix[np.ix_(*[is_kept] * self.matrix.ndim)]
        return self._replace(columns=own[is_kept], matrix=matrix)


def _is_position(item: Any) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


class ColumnFinder:
    """From a slice, positions, names or a mask to the positions of coefficients."""

    def __init__(self, layout: Layout, n_coefficients: int) -> None:
        self._layout, self._size = layout, n_coefficients
        categories = layout.categories
        self._names = layout.feature_names or ()
        self._spans: dict[Any, range | None] = {}
        if categories:
            for j, block in enumerate(categories.blocks()):
                self._note(categories.column_name(j), range(block.start, block.stop))
        self._has_levels_noted = False

    def _note(self, name: Hashable, span: range) -> None:
        label = exact_label(name)
        self._spans[label] = span if self._spans.get(label, span) == span else None

    def _knows(self, name: Any) -> bool:
        # A category may have thousands of levels, whose names few penalties use.
        if exact_label(name) not in self._spans and not self._has_levels_noted:
            self._has_levels_noted = True
            for j, own in enumerate(self._names):
                self._note(own, range(j, j + 1))
        return exact_label(name) in self._spans

    def _span(self, name: Any, subject: str) -> range:
        if not isinstance(name, Hashable):
            raise TypeError(f"{subject} must be a slice, positions or names, but it holds {name!r}")
        if not self._knows(name):
            fault = "is not a column of X" if self._names else "X has no column names"
            link = "which" if self._names else "but"
            raise ValueError(f"{subject} holds {show_label(name)}, {link} {fault}")
        if (span := self._spans[exact_label(name)]) is None:
            raise ValueError(
                f"{subject} holds {show_label(name)}, which names several columns of X"
            )
        return span

    def _are_names(self, numbers: list[Any]) -> bool:
        """Whether X has these numbers as names, and not as the positions that pandas fills in."""
        categories = self._layout.categories
        names = (categories.column_names if categories else self._names) or ()
        return names != tuple(range(len(names))) and set(numbers) <= set(names)

    def positions(self, columns: Any, subject: str) -> Array:
        if isinstance(columns, slice):
            try:
                return np.arange(self._size)[columns]
            except TypeError:
                raise TypeError(f"{subject} is {columns}, but a slice takes positions") from None
        if isinstance(columns, set | frozenset):
            raise TypeError(f"{subject} is a set, which has no order; pass a list")
        is_one = isinstance(columns, str) or not isinstance(columns, Iterable)
        if is_one or (isinstance(columns, tuple) and columns in self._names):
            columns = [columns]
        items = columns.tolist() if isinstance(columns, np.ndarray) else list(columns)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            if len(items) != self._size:
                raise ValueError(
                    f"{subject} is a mask of {len(items)}, but there are {self._size} coefficients"
                )
            return np.flatnonzero(items)
        if all(map(_is_position, items)) and not self._are_names(items):
            for item in (min(items, default=0), max(items, default=0)):
                if not -self._size <= operator.index(item) < self._size:
                    raise ValueError(
                        f"{subject} holds {item}, but there are {self._size} coefficients"
                    )
            found = np.array(items, np.intp) % self._size
        else:
            found = np.array([j for item in items for j in self._span(item, subject)], np.intp)
        if (counts := np.bincount(found)).max(initial=0) > 1:
            j = int(counts.argmax())
            column = show_label(self._names[j]) if self._names else j
            raise ValueError(f"{subject} holds column {column} more than once")
        return found


def _read_term(penalty: Any, name: str, finder: ColumnFinder, layout: Layout) -> Term:
    if not isinstance(penalty, Penalty):
        penalty = Penalty(penalty)
    columns = np.ascontiguousarray(finder.positions(penalty.columns, f"{name}.columns"), np.intp)
    if (m := len(columns)) == 0:
        raise ValueError(f"{name}.columns is empty")
    name = f"{name}.matrix"
    if penalty.matrix is None:
        return Term(columns, None, name)
    names = layout.feature_names and tuple(layout.feature_names[j] for j in columns)
    axis = NamedAxis(names, "its columns")
    shapes = {"(n_columns, n_columns)": (m, m), "its diagonal": (m,)}
    matrix = with_shape(align(penalty.matrix, name, Axes(axis, axis, True)), name, shapes)
    if not matrix.any():
        raise ValueError(f"{name} is zero, so it has no alpha to learn")
    return Term(columns, matrix, name)


def read_penalties(penalties: Any, layout: Layout, n_coefficients: int) -> list[Term]:
    if isinstance(penalties, str) or not isinstance(penalties, Iterable):
        raise TypeError(f"penalties must be a list; pass [{penalties!r}]")
    if isinstance(penalties, Mapping):
        raise TypeError("penalties must be a list; give a matrix as Penalty(columns, matrix)")
    if isinstance(penalties, set | frozenset):
        raise TypeError("penalties must be a list, since alpha follows its order; a set has none")
    finder = ColumnFinder(layout, n_coefficients)
    terms = [_read_term(own, f"penalties[{j}]", finder, layout) for j, own in enumerate(penalties)]
    if not terms:
        raise ValueError("penalties is empty; leave it out for one alpha on all columns")
    return terms


def covered_by(terms: list[Term], n_coefficients: int) -> Floats:
    """1 for each coefficient that a penalty bears on, and otherwise 0."""
    is_covered = np.zeros(n_coefficients)
    for term in terms:
        is_covered[term.columns[term.diagonal() != 0]] = 1
    return is_covered


def second_noise(categories: Categories, terms: list[Term], n_rows: int) -> int | None:
    """The position of a column with a level for each row, and a plain penalty of its own."""
    for j, block in categories.categorical():
        if block.stop - block.start != n_rows:
            continue
        levels = np.arange(block.start, block.stop)
        own = [term for term in terms if np.isin(term.columns, levels).any()]
        if len(own) == 1 and own[0].matrix is None and np.array_equal(own[0].columns, levels):
            return j
    return None


def with_learned_priors(categories: Categories, terms: list[Term], alphas: Floats) -> Categories:
    """A new level gets the precision that the known ones share, unless a penalty ties them."""
    weights = np.zeros((len(categories.sources), len(terms)))
    for j, term in enumerate(terms):
        weights[term.columns, j] = term.diagonal()
        if term.matrix is not None and term.matrix.ndim == 2:
            weights[term.columns[np.count_nonzero(term.matrix, axis=1) > 1], j] = np.nan
    priors = {}
    for j, block in categories.categorical():
        own = weights[block]
        precision = own[0] @ alphas if (own == own[0]).all() else np.nan
        if np.size(precision) > 1:
            precision = np.nan_to_num(precision, nan=1)  # for a target without data
        priors[j] = {
            term: prior._replace(precision=precision)
            for term, prior in categories.priors[j].items()
        }
    return categories._replace(priors=priors)
