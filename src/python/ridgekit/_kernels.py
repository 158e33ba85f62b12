"""Kernel matrices, whole or a block at a time."""

from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._input import (
    Array,
    Floats,
    Layout,
    Lazy,
    check_columns,
    column_names,
    is_single,
    read_dense_design,
    read_number,
    without_nan_policy,
)

KINDS = {"rbf": 0, "laplacian": 1, "polynomial": 2, "poly": 2, "linear": 3}

# Far below the rounding of any fit, and far above the underflow that slows arithmetic down.
_FLOOR_OF_FITS = 1e-60


class _CsrParts(NamedTuple):
    values: Array
    starts: Array
    columns: Array


def _sorted_rows(matrix: Any) -> _CsrParts:
    """A CSR copy with no entry out of order or repeated."""
    import scipy.sparse

    rows = scipy.sparse.csr_array(matrix, dtype=np.float64, copy=True)
    rows.check_format()
    rows.sum_duplicates()
    return _CsrParts(rows.data, rows.indptr.astype(np.intp), rows.indices.astype(np.intp))


class KernelFunction(NamedTuple):
    kind: int
    gamma: float
    degree: float
    coef0: float

    @classmethod
    def read(
        cls, kernel: Any, gamma: Any, degree: Any, coef0: Any, n_features: int
    ) -> "KernelFunction":
        if not isinstance(kernel, str) or kernel not in KINDS:
            raise ValueError(f"kernel is {kernel!r}, but it must be one of {', '.join(KINDS)}")
        gamma = 1 / n_features if gamma is None else read_number(gamma, "gamma", 0)
        return cls(
            KINDS[kernel], gamma, read_number(degree, "degree", 0), read_number(coef0, "coef0")
        )

    def between(self, x: Array, z: Array, floor: float = _FLOOR_OF_FITS) -> Lazy:
        return Lazy(_native.core.kernel(x, z, *self, floor), (len(x), len(z)), np.dtype(np.float64))

    def between_sparse(self, x: Any, z: Any) -> Lazy:
        """For "rbf", which loses its digits if distances come from products alone."""
        native = _native.core.sparse_rbf(
            _sorted_rows(x), _sorted_rows(z), x.shape[1], self.gamma, _FLOOR_OF_FITS
        )
        return Lazy(native, (x.shape[0], z.shape[0]), np.dtype(np.float64))


def kernel_matrix(
    X: Any,
    Z: Any = None,
    *,
    kernel: str = "rbf",
    gamma: float | None = None,
    degree: float = 3,
    coef0: float = 1,
) -> Floats:
    """The kernel between each row of X (n, p) and each row of Z (m, p), or of X itself.

    Parameters
    ----------
    kernel : str
        "rbf" is exp(−γ‖x − z‖²), "laplacian" exp(−γ‖x − z‖₁), "polynomial" (γ x·z + coef0)^degree
        and "linear" x·z.
    gamma : float
        1 / p by default.

    Returns
    -------
    (n, m) array
        Computed in float64, and rounded to float32 if both inputs are.

    Notes
    -----
    Distances come from differences wherever products would cancel, so they keep their digits far
    from the origin and between near neighbours.
    """
    x = read_dense_design(X, "X")
    z = x if Z is None else read_dense_design(Z, "Z")
    if x.shape[1] == 0:
        raise ValueError(f"X has shape {x.shape}, but it needs at least one column")
    if Z is not None:
        check_columns(column_names(X), x.shape[1], z.shape[1], column_names(Z), "Z")
    function = KernelFunction.read(kernel, gamma, degree, coef0, x.shape[1])
    layout = Layout(False, is_single(x) and is_single(z), column_names(X) or column_names(Z))
    fill = _native.core.fill_single_kernel if layout.single_precision else _native.core.fill_kernel
    with without_nan_policy("values must be finite"):
        return layout.call(lambda: fill(function.between(x, z, floor=0), Z is None))
