"""The arguments that have a row for each sample."""

from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .arrays import Array, ColumnNames, Floats, Lazy, Rows, as_array, with_shape
from .kinds import is_sparse


class Data(NamedTuple):
    """The core reads these fields by position."""

    x: Rows
    y: Array
    weights: Array | None
    row_noise: Array | None
    omit_nan: bool


def _read_sparse(X: Any) -> Lazy:
    if X.ndim != 2:
        raise ValueError(f"X has shape {X.shape}, but it must be (n_samples, n_features)")
    formats = ("csr", "csc", "coo")
    matrix = X if X.format in formats else X.tocsr()
    indices = (
        (matrix.row, matrix.col) if matrix.format == "coo" else (matrix.indptr, matrix.indices)
    )
    values, outer, inner = (as_array(part, "X") for part in (matrix.data, *indices))
    if {values.ndim, outer.ndim, inner.ndim} != {1} or "f" in (outer.dtype.kind, inner.dtype.kind):
        raise ValueError("the sparse X is malformed: it needs vectors of values and of integers")
    n, p = matrix.shape
    return Lazy(
        _native.core.sparse(formats.index(matrix.format), n, p, values, outer, inner),
        (n, p),
        values.dtype,
    )


def read_design(X: Any) -> Rows:
    if type(X) is np.ndarray:
        return read_dense_design(X, "X")
    return (
        _read_sparse(X) if is_sparse(X) else X if isinstance(X, Lazy) else read_dense_design(X, "X")
    )


def read_dense_design(X: Any, name: str) -> Array:
    x = as_array(X, name)
    if x.ndim != 2:
        hint = (
            f"; pass {name}.reshape(-1, 1) for one feature, {name}[None] for one row"
            if x.ndim == 1
            else ""
        )
        raise ValueError(
            f"{name} has shape {x.shape}, but it must be (n_samples, n_features){hint}"
        )
    return x


def read_rows(X: Any, Y: Any) -> tuple[Rows, Array]:
    x, y = read_design(X), as_array(Y, "Y")
    if 0 in x.shape:
        raise ValueError(f"X has shape {x.shape}, but it needs at least one row and one column")
    if y.ndim not in (1, 2) or len(y) != len(x) or y.size == 0:
        raise ValueError(
            f"Y has shape {y.shape}, but X has {len(x)} rows, so it must be ({len(x)},) or "
            f"({len(x)}, n_targets) with at least one target"
        )
    return x, y


def read_weights(sample_weight: Any, n: int, k: int) -> Array | None:
    if sample_weight is None:
        return None
    shapes = {"a scalar": (), "(n_samples,)": (n,), "(n_samples, n_targets)": (n, k)}
    weights = with_shape(sample_weight, "sample_weight", shapes)
    return weights if weights.ndim else np.broadcast_to(weights, n)


def check_columns(
    names: ColumnNames,
    n_found: int,
    n_features: int,
    fitted_names: ColumnNames,
    owner: str = "the fit",
) -> None:
    """Refuse new rows whose columns are not those of `owner`."""
    if names is not None and fitted_names is not None and names != fitted_names:
        known, given = set(fitted_names), set(names)
        missing = [name for name in fitted_names if name not in given]
        unknown = [name for name in names if name not in known]
        fault = (
            f"missing {missing[:10]}, unexpected {unknown[:10]}"
            if missing or unknown
            else f"expected the order {list(fitted_names[:10])}, got {list(names[:10])}"
        )
        raise ValueError(f"the columns of X differ from those of {owner}: {fault}")
    if n_found != n_features:
        raise ValueError(f"X has {n_found} columns, but there are {n_features} features in {owner}")


def read_alphas(alphas: Any, name: str = "alphas") -> Floats:
    values = as_array(alphas, name)
    if values.ndim != 1 or values.size == 0:
        raise ValueError(f"{name} has shape {values.shape}, but it must be a non-empty vector")
    return values.astype(np.float64)
