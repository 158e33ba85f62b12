"""What the core returns."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class Solution(NamedTuple):
    """In float64. That of a path has a column and a rank flag for each target at each scale."""

    coef: NDArray[Any]
    intercept: NDArray[Any]
    rank_deficient: Any
    method: str
    n_samples: NDArray[Any] | int | None  # of each target, or of all; None in what 0.1 stored
    is_converged: bool = True
