"""What the core returns."""

from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

if TYPE_CHECKING:
    from ._core import Covariance, Stream


class Solution(NamedTuple):
    """In float64. That of a path has a column and a rank flag for each target at each scale."""

    coef: NDArray[Any]
    intercept: NDArray[Any]
    rank_deficient: Any
    method: str
    n_samples: NDArray[Any] | int | None  # of each target, or of all; None in what 0.1 stored
    is_converged: bool = True


class ResumableFit(NamedTuple):
    solution: Solution
    stream: "Stream | None"  # of its rows, where the fit made one on its way


class PosteriorState(NamedTuple):
    solution: Solution
    factors: "Covariance"
    statistics: dict[str, Any]  # by their public names


class LassoPath(NamedTuple):
    """Column s k + t of each array is target t at scale s. Gaps are on the scale of L."""

    path: Solution
    sweeps: NDArray[Any]
    gaps: NDArray[Any]


class FactoredFit(NamedTuple):
    solution: Solution
    factor: NDArray[Any]  # with the singular values of the centred X
    rank: int


class Filling(NamedTuple):
    """What the standard errors of filled targets depend on, beside the fit and X."""

    observed: NDArray[Any]
    noise_covariance: NDArray[Any]  # one row stands for a diagonal
    include_noise: bool
    of_new_levels: NDArray[Any] | None  # standard deviations, for each row and target
    prior_links: NDArray[Any] | None  # a covariance with the correlations of those
