"""X as the core reads it: dense or sparse, or as columns of which some are categorical."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import _native
from .arrays import Array, Lazy, Rows, Shape
from .frames import (
    as_column,
    column_numbers,
    result_type,
    side_by_side,
    split,
    vector_of,
    whole_numbers,
)
from .kinds import PANDAS_FRAME, is_instance, is_sparse, kind_of, library_of
from .labels import Labels, plain_levels, read_levels
from .values import as_array

if TYPE_CHECKING:
    from .columns import Column

_SPARSE_FORMATS = ("csr", "csc", "coo")

# A stored entry takes about three times the memory of a dense one.
_MOST_DENSITY = 1 / 3


class Entries(NamedTuple):
    """A column of numbers, which is zero in the rows that are not listed."""

    rows: Array | slice  # a slice of all for a dense column
    values: Array

    @property
    def is_dense(self) -> bool:
        return isinstance(self.rows, slice)

    def filled(self, n_rows: int) -> Array:
        if self.is_dense:
            return self.values
        vector = np.zeros(n_rows, self.values.dtype)
        vector[self.rows] = self.values
        return vector

    def listed_rows(self) -> Array:
        return np.arange(len(self.values)) if isinstance(self.rows, slice) else self.rows


class MixedColumns(NamedTuple):
    """The columns of a frame with categories."""

    parts: list[Entries | Labels]
    shape: Shape
    dtype: np.dtype[Any]


def _read_sparse(X: Any) -> Lazy:
    if X.ndim != 2:
        raise ValueError(f"X has shape {X.shape}, but it must be (n_samples, n_features)")
    matrix = X if X.format in _SPARSE_FORMATS else X.tocsr()
    indices = (
        (matrix.row, matrix.col) if matrix.format == "coo" else (matrix.indptr, matrix.indices)
    )
    values, outer, inner = (as_array(part, "X") for part in (matrix.data, *indices))
    if {values.ndim, outer.ndim, inner.ndim} != {1} or "f" in (outer.dtype.kind, inner.dtype.kind):
        raise ValueError("the sparse X is malformed: it needs vectors of values and of integers")
    n, p = matrix.shape
    native = _native.core.sparse(_SPARSE_FORMATS.index(matrix.format), n, p, values, outer, inner)
    return Lazy(native, (n, p), values.dtype)


def assemble(pieces: Iterable[tuple[Array, Any, Any]], shape: Shape, dtype: Any) -> Lazy:
    """A sparse matrix from (rows, columns, values). A scalar serves all the rows of its piece."""
    pieces = list(pieces)
    ends = np.cumsum([0, *(len(piece[0]) for piece in pieces)])
    index_type = np.int32 if max(shape) < 2**31 else np.int64
    rows, columns = np.empty((2, ends[-1]), index_type)
    values = np.empty(ends[-1], dtype)
    for piece, begin, end in zip(pieces, ends, ends[1:], strict=False):
        rows[begin:end], columns[begin:end], values[begin:end] = piece
    coo = _SPARSE_FORMATS.index("coo")
    return Lazy(
        _native.core.sparse(coo, shape[0], shape[1], values, rows, columns), shape, values.dtype
    )


def one_hot(codes: list[Array], columns: list[Array], shape: Shape) -> Lazy:
    """For each category, row i has a 1 in column `columns[codes[i]]`, unless that is negative."""
    indices = ([np.ascontiguousarray(a, np.intp) for a in arrays] for arrays in (codes, columns))
    return Lazy(_native.core.one_hot(shape[0], shape[1], *indices), shape, np.dtype(float))


def beside_vectors(scattered: Lazy, vectors: dict[int, Array], dtype: np.dtype[Any]) -> Lazy:
    """With vectors, read in place, for columns that `scattered` leaves empty. Their keys rise."""
    places = np.array(list(vectors), np.intp)
    native = _native.core.beside_vectors(scattered, tuple(vectors.values()), places)
    return Lazy(native, scattered.shape, dtype)


def _stored_entries(column: "Column") -> Entries | None:
    """Of a sparse pandas column that leaves out zeros."""
    if column.library != "pandas" or not is_instance(column.native.dtype, "pandas", "SparseDtype"):
        return None
    array = column.native.array
    if not isinstance(array.fill_value, int | float | np.number | np.bool_) or array.fill_value:
        return None
    return Entries(array.sp_index.to_int_index().indices, as_array(array.sp_values, column.name))


def refuse_categories(columns: "list[Column]") -> None:
    for column in columns:
        if column.is_categorical:
            raise TypeError(
                f"{column.name} is categorical, which only a single fit to rows in memory takes; "
                "encode it as columns of numbers, or cast it to a number if it is a quantity"
            )


def _pandas_columns(frame: Any) -> "list[Column | Array | Labels]":
    """With plain columns straight from their blocks, since wrapping each outlasts a small fit."""
    plain: dict[int, Array | Labels] = {}
    for block in frame._mgr.blocks:
        values = block.values
        if type(values) is np.ndarray and values.dtype.kind in "fiub" and values.itemsize <= 8:
            plain.update(zip(block.mgr_locs.as_array.tolist(), values, strict=True))
        elif levels := plain_levels(values):
            plain[int(block.mgr_locs.as_array[0])] = levels
    if len(plain) == frame.shape[1]:
        return [plain[j] for j in range(len(plain))]
    return [
        plain[j] if j in plain else as_column(frame.iloc[:, j], f"column {label!r} of X", label)
        for j, label in enumerate(frame.columns)
    ]


def _read_column(column: "Column | Array | Labels") -> Entries | Labels:
    if isinstance(column, Labels):
        return column
    if isinstance(column, np.ndarray):
        return Entries(slice(None), column)
    if column.is_categorical:
        return read_levels(column, column.name)
    return _stored_entries(column) or Entries(slice(None), vector_of(column))


def _read_columns(columns: "Sequence[Column | Array | Labels]", n_rows: int) -> Rows | MixedColumns:
    shape, parts = (n_rows, len(columns)), list(map(_read_column, columns))
    numbers = [part for part in parts if isinstance(part, Entries)]
    dtype = np.dtype(result_type(part.values for part in numbers))
    if len(numbers) < len(parts):
        return MixedColumns(parts, shape, dtype)
    dense = {j: part.values for j, part in enumerate(numbers) if part.is_dense}
    if dense and sum(len(part.values) for part in numbers) > _MOST_DENSITY * shape[0] * shape[1]:
        return side_by_side([own.filled(shape[0]) for own in numbers], shape[0])
    pieces = [(own.listed_rows(), j, own.values) for j, own in enumerate(numbers) if j not in dense]
    scattered = assemble(pieces, shape, dtype)
    return beside_vectors(scattered, dense, dtype) if dense else scattered


def _as_matrix(x: Array, X: Any, name: str) -> Array:
    if x.ndim == 2:
        return x
    if x.ndim == 1 and library_of(X):
        return x[:, None]
    hint = f"; pass {name}.reshape(-1, 1) for one feature, {name}[None] for one row"
    raise ValueError(
        f"{name} has shape {x.shape}, but it must be (n_samples, n_features)"
        + (hint if x.ndim == 1 else "")
    )


def read_features(X: Any, takes_categories: bool = True) -> Rows | MixedColumns:
    if type(X) is np.ndarray:
        return _as_matrix(as_array(X, "X"), X, "X")
    if library_of(X):
        if (x := whole_numbers(X, keeps_sparse=True)) is not None:
            return _as_matrix(x, X, "X")
        if takes_categories and kind_of(X) == PANDAS_FRAME and X.shape[1]:
            return _read_columns(_pandas_columns(X), len(X))
        found = split(X, "X")
        columns = found if isinstance(found, list) else [] if found is None else [found]
        if not takes_categories:
            refuse_categories(columns)
        if columns and (columns is found or not columns[0].dtype.is_nested()):
            return _read_columns(columns, len(columns[0]))
    if is_sparse(X):
        return _read_sparse(X)
    return X if isinstance(X, Lazy) else _as_matrix(as_array(X, "X"), X, "X")


def read_design(X: Any) -> Rows:
    """X where categories are not allowed."""
    x = read_features(X, takes_categories=False)
    assert not isinstance(x, MixedColumns)
    return x


def dense_features(X: Any, name: str) -> Array:
    """With any number of axes, and without categories."""
    if not library_of(X):
        return as_array(X, name)
    if (x := whole_numbers(X)) is not None:
        return x
    found = split(X, name)
    if found is not None and not isinstance(found, list):
        refuse_categories([found])
        return column_numbers(found)
    refuse_categories(found or [])
    return side_by_side(list(map(vector_of, found)), len(found[0])) if found else as_array(X, name)


def read_dense_design(X: Any, name: str) -> Array:
    return _as_matrix(dense_features(X, name), X, name)
