"""What a fit remembers of its inputs."""

import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Self, TypeVar, TypeVarTuple

import numpy as np

from .alignment import BY_POSITION, Axes, Axis, NamedAxis
from .arrays import Array, ColumnNames, Floats, Rows, is_single, read_only
from .categories import Categories, NewLevel, changed_kind
from .design import MixedColumns, read_features
from .frames import column_names, plain_parts
from .labels import Labels
from .rows import check_columns

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

# The ways in which the core's messages point at a feature or a target, by its number.
_POSITION = re.compile(
    r"\b(?:([XYZ]) holds \S+ at row \d+, column "
    r"|column (?=\d+ of ([XY])\b)"
    r"|(prior_precision|l1) holds \S+ at index )(?P<number>\d+)"
)
_LONE_COLUMN = re.compile(r"\b([XY]) holds \S+ at row \d+(?=;)")


class NewRows(NamedTuple):
    x: Rows
    levels: list[NewLevel]  # that the fit has not seen

    def add_new_levels(self, predictions: Floats) -> None:
        """To predictions whose last two axes run over the rows and the targets."""
        for level in self.levels:
            predictions[..., level.rows, :] += level.prior.mean


class Layout(NamedTuple):
    """How the inputs looked, and so how results and new rows must look."""

    vector_target: bool
    single_precision: bool
    feature_names: ColumnNames = None
    omit_nan: bool = False
    target_names: ColumnNames = None
    has_intercept: bool | None = None  # None in what 0.1 stored
    is_polars: bool = False  # whether X was, and so the frames that results make are
    categories: Categories | None = None

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> Self:
        categories = state.get("categories")
        return cls(**{**state, "categories": categories and Categories.from_plain(categories)})

    def to_plain(self) -> dict[str, Any]:
        """Without a private class, so that a pickle outlives changes to them."""
        return {**self._asdict(), "categories": self.categories and self.categories.to_plain()}

    def axes(self, problems: Axis | None = None, rows: Axis = BY_POSITION) -> Axes:
        """The names to which labelled arguments are matched."""
        columns: dict[int, Hashable] = {}
        if self.categories:
            for j, block in self.categories.categorical():
                name = self.categories.column_name(j)
                columns |= dict.fromkeys(range(block.start, block.stop), name)
        features = NamedAxis(self.feature_names, "X", columns)
        return Axes(features, NamedAxis(self.target_names, "Y"), self.vector_target, problems, rows)

    def call(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Calls the core, and adds names to the columns that its errors count."""
        try:
            return function(*arguments)
        except ValueError as error:
            message = _POSITION.sub(self._name_column, str(error))
            error.args = (_LONE_COLUMN.sub(self._name_lone_column, message),)
            raise

    def call_on_new_rows(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """`call`, for rows that have a column for each coefficient."""
        layout = self._replace(categories=self.categories.unfixed()) if self.categories else self
        return layout.call(function, *arguments)

    def _name_column(self, found: re.Match[str]) -> str:
        j, argument = int(found["number"]), found[1] or found[2] or found[3]
        names = self.target_names if argument == "Y" else self.feature_names
        if argument == "X" and self.categories:
            j, names = self.categories.column_of(j), self.categories.column_names
        text = f"{found[0].removesuffix(found['number'])}{j}"
        return f"{text} ({names[j]!r})" if names and j < len(names) and names[j] != j else text

    def _name_lone_column(self, found: re.Match[str]) -> str:
        names = self.target_names if found[1] == "Y" else self.feature_names
        if found[1] == "X" and self.categories:
            j = self.categories.column_of(0)
            names = (self.categories.column_name(j),)
        is_named = names is not None and len(names) == 1 and names[0] != 0
        return f"{found[0]}, in column {names[0]!r}" if names and is_named else found[0]

    def spread(self, values: Floats, axis: int = 0) -> Floats:
        """From the core's columns to the coefficients, with zeros for the levels that are fixed."""
        return read_only(self.categories.spread(values, axis)) if self.categories else values

    def round(self, values: Floats) -> Floats:
        """From float64 to the type of the results."""
        if not self.single_precision:
            return values
        try:
            with np.errstate(over="raise"):
                return values.astype(np.float32)
        except FloatingPointError:
            raise ValueError("the result is too large for float32; pass X as float64") from None

    def present(self, per_target: Floats) -> Any:
        """A read-only result, from float64 values whose last axis runs over the targets."""
        per_target.setflags(False)  # type: ignore[call-arg]
        if not self.single_precision:
            return per_target[..., 0][()] if self.vector_target else per_target.view()
        return read_only(self.round(per_target[..., 0] if self.vector_target else per_target))[()]

    def present_counts(self, per_target: Array | None) -> Any:
        if per_target is None:
            return None
        return read_only(per_target[..., 0] if self.vector_target else per_target)[()]

    def read_new_rows(self, X: Any, n_features: int, for_core: bool = False) -> NewRows:
        """With a column for each coefficient, or with `for_core` for each that is not fixed."""
        if self.categories is None and (parts := plain_parts(X)) and parts[0].ndim == 2:
            plain, names, _ = parts
            if plain.shape[1] != n_features or (names and names != self.feature_names):
                check_columns(names, plain.shape[1], n_features, self.feature_names)
            return tuple.__new__(NewRows, (plain, []))  # twice as fast as the class
        categories, names, x = self.categories, column_names(X), read_features(X)
        is_mixed = isinstance(x, MixedColumns)
        if categories and (is_mixed or names not in (None, self.feature_names)):
            check_columns(names, x.shape[1], len(categories.levels), categories.column_names)
            columns = categories.require_same_kinds(x)
            levels = categories.new_levels(columns)
            return NewRows(categories.encode(columns, for_core, self.omit_nan), levels)
        check_columns(names, x.shape[1], n_features, self.feature_names)
        if isinstance(x, MixedColumns):
            j = [isinstance(part, Labels) for part in x.parts].index(True)
            raise changed_kind(names[j] if names else j, is_categorical=True)
        return NewRows(categories.without_fixed(X) if categories and for_core else x, [])

    def present_predictions(self, per_target: Floats, x: Rows) -> Floats:
        values = per_target[..., 0] if self.vector_target else per_target
        return self.round(values) if is_single(x) else values
