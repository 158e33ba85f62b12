"""The `errors` argument: which standard errors a fit reports."""

import dataclasses
import enum
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .arrays import Array
from .labels import read_labels
from .model import Model
from .scalars import read_count


@dataclasses.dataclass(frozen=True, eq=False)
class Clustered:
    """Standard errors for noise that is correlated in any way within a cluster of rows.

    `labels` has one for each row, of any sortable type; a frame of several columns makes one key.
    With `second`, rows may be correlated if they share either label.

    In the notation of `posterior`, S sums `(Σsᵢ)(Σsᵢ)ᵀ` over the g clusters that have a usable row,
    times `g / (g − 1) · (n − 1) / (n − d)`. g must be at least 2, and no label may be missing.
    pyfixest leaves effects that are nested in the clusters out of d, unless it is given
    `ssc(k_fixef="full")`.

    Two ways give `S(labels) + S(second) − S(both)`. A variance can then be negative: its standard
    error is NaN, and `sample` raises `ValueError`.
    """

    labels: Any
    second: Any = None

    def __post_init__(self) -> None:
        for name, own in self.ways().items():
            if own is None or isinstance(own, str):
                column = f", such as table[{own!r}]" if own else ""
                raise TypeError(f"{name} is {own!r}, but it must have a label for each row{column}")

    def ways(self) -> dict[str, Any]:
        """The labels of each way of clustering, by the name that messages give them."""
        ways = {"labels": self.labels}
        return ways if self.second is None else {**ways, "second": self.second}


@dataclasses.dataclass(frozen=True)
class NeweyWest:
    """Standard errors for noise that is correlated between rows up to `lags` apart.

    The rows must be in the order of time. Lags count rows, dropped ones included.

    In the notation of `posterior`, S sums `(1 − |l| / (lags + 1)) Σ sᵢsᵢ₋ₗᵀ` over l from −`lags` to
    `lags`.
    """

    lags: int

    def __post_init__(self) -> None:
        read_count(self.lags, "lags", 0)


Errors: TypeAlias = Literal["HC0", "HC1", "HC2", "HC3"] | Clustered | NeweyWest | None


class ErrorKind(enum.IntEnum):
    """In the order of the core's."""

    CLASSICAL = 0
    HC0 = 1
    HC1 = 2
    HC2 = 3
    HC3 = 4
    CLUSTERED = 5
    NEWEY_WEST = 6


class ErrorRule(NamedTuple):
    """What the core reads of `errors`."""

    kind: ErrorKind = ErrorKind.CLASSICAL
    lags: int = 0
    clusters: tuple[Array, ...] = ()  # a code for each row, for each way of clustering

    @property
    def is_robust(self) -> bool:
        return self.kind != ErrorKind.CLASSICAL


CLASSICAL = ErrorRule()


def read_errors(errors: Errors, n_rows: int | None = None) -> ErrorRule:
    """Clusters need `n_rows`, and are refused without it."""
    if errors is None:
        return CLASSICAL
    if isinstance(errors, NeweyWest):
        return ErrorRule(ErrorKind.NEWEY_WEST, read_count(errors.lags, "lags", 0))
    if isinstance(errors, Clustered):
        if n_rows is None:
            raise ValueError(
                'errors is Clustered, which only posterior takes; here it may be "HC0" to "HC3" '
                "or NeweyWest(lags)"
            )
        codes = (read_labels(own, n_rows, name).codes for name, own in errors.ways().items())
        ways = tuple(np.ascontiguousarray(own, np.intp) for own in codes)
        return ErrorRule(ErrorKind.CLUSTERED, clusters=ways)
    if isinstance(errors, str) and errors in ("HC0", "HC1", "HC2", "HC3"):
        return ErrorRule(ErrorKind[errors])
    shown = repr(errors) if isinstance(errors, str) else f"of type {type(errors).__name__}"
    raise (ValueError if isinstance(errors, str) else TypeError)(
        f'errors is {shown}, but it must be None, "HC0", "HC1", "HC2", "HC3", Clustered(labels) '
        "or NeweyWest(lags)"
    )


def _ties_targets(model: Model) -> bool:
    ties = model.prior_target_precision
    if ties is None or ties.ndim < 2 or ties.shape[-1] != ties.shape[-2]:
        return False
    return bool(np.count_nonzero(ties) > np.count_nonzero(np.diagonal(ties, 0, -2, -1)))


def check_errors_fit(rule: ErrorRule, model: Model, has_row_noise: bool, **others: Any) -> None:
    """Refuses robust errors beside a model of the noise, or any of `others` that is not None."""
    if not rule.is_robust:
        return
    given = [name for name, value in others.items() if value is not None]
    if has_row_noise or model.noise is not None:
        given.append("noise_covariance" if model.noise_is_covariance else "noise_precision")
    if _ties_targets(model):
        given.append("a prior_target_precision that is not diagonal")
    if given:
        raise ValueError(
            f"errors cannot be combined with {given[0]}, since robust errors take each target's "
            "noise from its own residuals; leave out one of the two"
        )


def cluster_labels(errors: Errors) -> dict[str, Any]:
    """Those that must pair with the rows of X."""
    return errors.ways() if isinstance(errors, Clustered) else {}
