"""The `sample_covariance` argument: how the noise of one row goes with that of another."""

import dataclasses
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from .alignment import read_labelled
from .arrays import Array
from .kinds import library_of
from .rows import check_indexes
from .scalars import require_number
from .values import with_shape


@dataclasses.dataclass(frozen=True)
class AR1:
    """The `sample_covariance` with entries `rho ** abs(i - j)`, which is never formed.

    The rows must be in the order of time and evenly spaced, and -1 < `rho` < 1.

    A dropped row keeps its place in time. Dense rows are whitened as they are read, and a sparse or
    categorical X is copied with twice its entries.
    """

    rho: float

    def __post_init__(self) -> None:
        require_number(self.rho, "rho")
        if not (-1 < self.rho < 1 and abs(float(self.rho)) < 1):
            raise ValueError(f"rho is {self.rho}, but it must lie strictly between -1 and 1")


SampleCovariance: TypeAlias = ArrayLike | AR1 | None


def read_row_covariance(value: SampleCovariance, n_rows: int, index: Any) -> Array | float | None:
    """The matrix, or rho. `index` is that of the rows, if they have one."""
    if value is None:
        return None
    if isinstance(value, AR1):
        return float(value.rho)
    name = "sample_covariance"
    matrix = with_shape(value, name, {"(n_samples, n_samples)": (n_rows, n_rows)})
    if library_of(value) and index is not None:
        for labels in read_labelled(value, name).labels:
            if labels is not None:
                check_indexes("X", index, name, labels)
    return matrix


def refuse_row_covariance(subject: str = "this function") -> TypeError:
    return TypeError(
        f"{subject} does not take sample_covariance; solve, posterior, solve_path, factorize and "
        "maximize_evidence do, for rows in memory"
    )
