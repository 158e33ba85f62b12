"""What a fit remembers of its inputs."""

from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, ColumnNames, Floats, Rows, column_names, is_single, read_only
from .rows import check_columns, read_design


class Layout(NamedTuple):
    """How the inputs looked, and so how results and new rows must look."""

    vector_target: bool
    single_precision: bool
    feature_names: ColumnNames = None
    omit_nan: bool = False
    target_names: ColumnNames = None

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
        per_target = read_only(per_target)
        return read_only(self.round(per_target[..., 0] if self.vector_target else per_target))[()]

    def present_counts(self, per_target: Array | None) -> Any:
        if per_target is None:
            return None
        return read_only(per_target[..., 0] if self.vector_target else per_target)[()]

    def read_new_rows(self, X: Any, n_features: int) -> Rows:
        x = read_design(X)
        check_columns(column_names(X), x.shape[1], n_features, self.feature_names)
        return x

    def present_predictions(self, per_target: Floats, x: Rows) -> Floats:
        values = per_target[..., 0] if self.vector_target else per_target
        return self.round(values) if is_single(x) else values
