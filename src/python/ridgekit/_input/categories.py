"""Categorical columns of X: a coefficient for each level, and the rows as a sparse matrix."""

import itertools
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from .arrays import Array, ColumnNames, Floats, Lazy, Rows
from .design import Entries, MixedColumns, assemble, beside_vectors, one_hot, read_design
from .kinds import is_sparse
from .labels import Labels, places_among, show_label
from .values import as_array


class LevelPrior(NamedTuple):
    """The prior of a level that the fit has not seen. NaN where the arguments do not tell."""

    is_penalised: bool
    mean: Floats  # for each target
    precision: float  # its entry of Λ


class NewLevel(NamedTuple):
    rows: Array
    subject: str  # as messages name it
    prior: LevelPrior


def term_of(column: Hashable, level: Any) -> str:
    if isinstance(level, np.datetime64):
        level = np.datetime_as_string(level, "auto")  # whatever the unit of storage
    return f"{column}={level}"


def incomplete_rows(columns: MixedColumns) -> Array:
    is_incomplete = np.zeros(columns.shape[0], bool)
    for part in columns.parts:
        if isinstance(part, Entries):
            is_incomplete[part.rows] |= np.isnan(part.values)
        elif (part.ranks < 0).any():
            is_incomplete |= part.places() < 0
    return is_incomplete


class Categories(NamedTuple):
    """How the columns of a frame became coefficients, and those the columns that the core saw."""

    column_names: ColumnNames
    levels: list[Array | None]  # for each column, in order; None for numbers
    sources: Array  # for each coefficient its column in the core, or -1 if it is fixed at 0
    # For each categorical column by position: by term, and under None for any other new level.
    priors: dict[int, dict[str | None, LevelPrior]]

    @classmethod
    def of(cls, columns: MixedColumns, names: ColumnNames, is_kept: Array | None) -> Self:
        """With the levels that the kept rows have, and no coefficient fixed."""
        levels: list[Array | None] = []
        for part in columns.parts:
            if isinstance(part, Entries):
                levels.append(None)
            else:
                is_seen = np.zeros(len(part.names) + 1, bool)
                is_seen[part.ranks if is_kept is None else part.places()[is_kept]] = True
                levels.append(part.names[is_seen[:-1]])
        return cls(names, levels, np.arange(sum(map(_width, levels))), {})

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> Self:
        priors = {
            j: {term: LevelPrior(*prior) for term, prior in own.items()}
            for j, own in state["priors"].items()
        }
        return cls(**{**state, "priors": priors})

    def to_plain(self) -> dict[str, Any]:
        priors = {
            j: {term: tuple(prior) for term, prior in own.items()} for j, own in self.priors.items()
        }
        return {**self._asdict(), "priors": priors}

    def column_name(self, j: int) -> Hashable:
        return self.column_names[j] if self.column_names else f"x{j}"

    def blocks(self) -> list[slice]:
        """The coefficients of each column."""
        edges = itertools.accumulate(map(_width, self.levels), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(edges)))

    def categorical(self) -> Iterator[tuple[int, slice]]:
        return ((j, block) for j, block in enumerate(self.blocks()) if self.levels[j] is not None)

    def feature_names(self) -> tuple[Hashable, ...]:
        names: list[Hashable] = []
        for j, levels in enumerate(self.levels):
            column = self.column_name(j)
            if levels is None:
                names.append(column)
            elif levels.dtype.kind in "iuU":
                names += map(f"{column}=".__add__, map(str, levels.tolist()))
            else:
                names += [term_of(column, own) for own in levels]
        return tuple(names)

    def unfixed(self) -> Self:
        return self._replace(sources=np.arange(len(self.sources)))

    def column_of(self, source: int) -> int:
        """The column of the frame behind one of the core's."""
        coefficient = int(np.argmax(self.sources == source))
        return next(j for j, block in enumerate(self.blocks()) if coefficient < block.stop)

    @property
    def n_sources(self) -> int:
        """The core needs a column even if every coefficient is fixed."""
        return max(int(self.sources.max()) + 1, 1)

    def spread(self, values: Floats, axis: int = 0) -> Floats:
        """From a value for each of the core's columns, and any after them, to the coefficients."""
        after = np.arange(self.n_sources, values.shape[axis])
        sources = np.concatenate([self.sources, after])
        result = values.take(sources, axis)
        result.swapaxes(0, axis)[sources < 0] = 0
        return result

    def places_of(self, j: int, part: Labels) -> Array:
        """For each code, its level's place in column j: -1 if it is new, and -2 if missing."""
        levels = self.levels[j]
        assert levels is not None
        is_same = levels.dtype == part.names.dtype and np.array_equal(levels, part.names)
        known = np.arange(len(levels)) if is_same else places_among(part.names, levels)
        return np.asarray(np.append(known, -2)[part.ranks])

    def encode(self, columns: MixedColumns, for_core: bool, omit_nan: bool) -> Lazy:
        """With the core's columns, or one for each coefficient. A new level has no entry."""
        sources = self.sources if for_core else np.arange(len(self.sources))
        shape = columns.shape[0], self.n_sources if for_core else len(sources)
        pieces: list[tuple[Array, Any, Any]] = []
        vectors, codes, targets = {}, [], []
        for j, (part, block) in enumerate(zip(columns.parts, self.blocks(), strict=True)):
            if isinstance(part, Labels):
                places = self.places_of(j, part)
                codes.append(part.codes)
                targets.append(np.append(sources[block], [-1, -1])[places])
                if (places == -2).any():
                    pieces.append((self._missing_rows(j, places[part.codes], omit_nan), 0, np.nan))
            elif part.is_dense:
                vectors[int(sources[block.start])] = part.values
            else:
                pieces.append((part.listed_rows(), sources[block.start], part.values))
        if not pieces:
            return beside_vectors(one_hot(codes, targets, shape), vectors, columns.dtype)
        # A missing level is marked in the first column.
        if 0 in vectors:
            pieces.append((np.arange(shape[0]), 0, vectors.pop(0)))
        for own_codes, own_targets in zip(codes, targets, strict=True):
            own = own_targets[own_codes]
            pieces.append((np.flatnonzero(own >= 0), own[own >= 0], 1))
        return beside_vectors(assemble(pieces, shape, columns.dtype), vectors, columns.dtype)

    def _missing_rows(self, j: int, places: Array, omit_nan: bool) -> Array:
        rows = np.flatnonzero(places == -2)
        if len(rows) and not omit_nan:
            raise ValueError(
                f"X holds NaN at row {rows[0]}, column {j} "
                f'({self.column_name(j)!r}); fit with nan_policy="omit" to leave out such rows'
            )
        return rows

    def without_fixed(self, X: Any) -> Rows:
        """The core's columns, from rows that have one for each coefficient."""
        kept = np.flatnonzero(self.sources >= 0)
        if len(kept) == 0:
            return 0 * as_array(X.toarray() if is_sparse(X) else X, "X")[:, :1]
        return read_design(X.tocsc()[:, kept] if is_sparse(X) else as_array(X, "X")[:, kept])

    def require_same_kinds(self, x: Rows | MixedColumns) -> MixedColumns:
        """Refuses new rows unless the same columns are categorical."""
        for j, levels in enumerate(self.levels):
            found = isinstance(x, MixedColumns) and isinstance(x.parts[j], Labels)
            if found != (levels is not None):
                raise changed_kind(self.column_name(j), found)
        assert isinstance(x, MixedColumns)
        return x

    def _require_same_level_type(self, j: int, part: Labels) -> None:
        """A CSV reader or polars turns the level 1 into "1", which would pass for a new one."""
        levels = self.levels[j]
        assert levels is not None
        if isinstance(part.names[0], str) != isinstance(levels[0], str):
            raise TypeError(
                f"column {self.column_name(j)!r} of X holds levels such as "
                f"{show_label(part.names[0])}, but those of the fit are like "
                f"{show_label(levels[0])}; make them text in both, or in neither"
            )

    def takes_new_levels(self) -> bool:
        return any(prior.is_penalised for own in self.priors.values() for prior in own.values())

    def new_levels(self, columns: MixedColumns) -> list[NewLevel]:
        """Grouped by their prior. Refuses those of which the fit can say nothing."""
        found = []
        for j, _ in self.categorical():
            part = columns.parts[j]
            assert isinstance(part, Labels)
            is_new = self.places_of(j, part) == -1
            if not is_new.any():
                continue
            is_new = is_new[part.codes]
            self._require_same_level_type(j, part)
            rows = np.flatnonzero(is_new & ~incomplete_rows(columns))
            places, priors = part.places()[rows], self.priors[j]
            groups: dict[str | None, list[int]] = {}
            for place in np.unique(places):
                term = term_of(self.column_name(j), part.names[place])
                groups.setdefault(term if term in priors else None, []).append(place)
            for key, own in groups.items():
                chosen = np.flatnonzero(np.isin(places, own))
                subject = (
                    f"column {self.column_name(j)!r} of X holds the new level "
                    f"{show_label(part.names[places[chosen[0]]])} at row {rows[chosen[0]]}"
                )
                found.append(NewLevel(rows[chosen], subject, priors[key]))
        for _, subject, prior in found:
            if not prior.is_penalised:
                raise ValueError(
                    f"{subject}, but it is unpenalised, so nothing is known of that level"
                )
            if np.isnan(prior.mean).any():
                raise unknown_prior(subject, "prior_mean")
        return found


def changed_kind(column: Hashable, is_categorical: bool) -> TypeError:
    if is_categorical:
        return TypeError(f"column {column!r} of X is categorical, but the fit took it as numbers")
    return TypeError(
        f'column {column!r} of X was categorical in the fit; pass it with .astype("category")'
    )


def unknown_prior(subject: str, name: str) -> ValueError:
    return ValueError(
        f"{subject}, of which {name} says nothing; give it a label for that level or for the "
        "whole column"
    )


def _width(levels: Array | None) -> int:
    return 1 if levels is None else len(levels)
