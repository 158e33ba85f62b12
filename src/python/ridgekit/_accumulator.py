"""Fits from rows that are seen once."""

import copy
import os
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._fits import BatchFit, path_result
from ._input import (
    ColumnNames,
    Data,
    Layout,
    Model,
    NanPolicy,
    PriorArguments,
    argument_shapes,
    as_array,
    check_columns,
    check_rows,
    check_targets,
    column_names,
    is_polars,
    is_single,
    omits_nan,
    read_alphas,
    read_design,
    read_model,
    with_shape,
)
from ._posterior_result import Posterior
from ._records import Solution
from ._results import PICKLE_FORMAT, Fit, check_pickle_format, fit_of_path, warn_about
from ._storage import MARK, State, from_arrays, to_arrays

if TYPE_CHECKING:
    from ._core import RunningFit


@dataclass(slots=True)
class _Contents:
    """The rows at one moment. An update makes new contents, so that a failed one adds nothing."""

    state: State
    layout: Layout
    # The last model that was solved, with factors that spare the next fit a factorisation.
    running: "RunningFit | None" = None

    def model(self, alpha: Any, arguments: PriorArguments) -> tuple[Model, Layout]:
        state, layout = self.state, self.layout
        if misplaced := arguments.keys() & {"sample_weight", "nan_policy"}:
            raise TypeError(f"{min(misplaced)} depends on the rows, so pass it to update")
        p, k = state.n_features, state.n_targets
        shapes = argument_shapes((p,) if layout.vector_target else (p, k), None)
        model = read_model(alpha, arguments, k, shapes, layout.axes())
        return model, layout._replace(has_intercept=model.fit_intercept)

    def solve(self, model: Model) -> Solution:
        self.running = running = _native.core.RunningFit(self.state, model, self.running)
        return running.solution(self.layout.single_precision)


def _no_rows(p: int, k: int) -> State:
    _native.core.require_memory(2.0 * (p + k) ** 2, "the summary of the rows", "use fewer features")
    zeros = np.zeros(p + k)
    return State(p, k, 0, 0.0, 0.0, zeros, zeros, zeros, zeros, np.zeros((p + k, p + k)))


def _joined_layout(old: _Contents, p: int, k: int, new: Layout) -> Layout:
    state, layout = old.state, old.layout
    check_columns(new.feature_names, p, state.n_features, layout.feature_names, "the rows so far")
    if k != state.n_targets:
        raise ValueError(f"Y has {k} targets, but the rows so far have {state.n_targets}")
    # A lone series cannot be swapped, and its name may be a date or a file's.
    if not (layout.vector_target or new.vector_target):
        check_targets(new.target_names, layout.target_names)
    return Layout(
        layout.vector_target and new.vector_target,
        layout.single_precision and new.single_precision,
        layout.feature_names or new.feature_names,
        layout.omit_nan or new.omit_nan,
        layout.target_names or new.target_names,
        is_polars=layout.is_polars if layout.feature_names else new.is_polars,
    )


def _target_names(Y: Any, n_axes: int) -> ColumnNames:
    """Of a series, only a name that a file can hold."""
    names = column_names(Y)
    return names if n_axes == 2 or (names and isinstance(names[0], str | int)) else None


class Accumulator:
    """A summary of any number of rows, of size O((p + k)²), from which to fit any prior.

    It holds the rows' weighted mean and their triangular factor, and so meets the accuracy bound of
    `solve` in one pass. `a + b` summarises the rows of both. It is safe from several threads.
    """

    __slots__ = ("_contents", "_locks")

    def __init__(self) -> None:
        self._contents: _Contents | None = None
        # By process: a forked child inherits a held lock, but not the thread that would free it.
        self._locks: dict[int, threading.Lock] = {}

    @classmethod
    def _of(cls, state: State, layout: Layout) -> Self:
        accumulator = cls()
        accumulator._contents = _Contents(state, layout)
        return accumulator

    @classmethod
    def _named(cls, p: int, k: int, features: ColumnNames, targets: ColumnNames) -> Self:
        """Without rows, for arrays that were cut from a table and have lost its names."""
        return cls._of(_no_rows(p, k), Layout(True, True, features, False, targets))

    @property
    def n_samples(self) -> int:
        """The number of rows of non-zero weight so far."""
        return self._contents.state.n_samples if self._contents else 0

    def update(
        self,
        X: Any,
        Y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        nan_policy: NanPolicy = "raise",
    ) -> Self:
        """Add rows: X (n, p), Y (n,) or (n, k), and a scalar weight or one for each row.

        Frames must keep their column names. If it fails or is interrupted, nothing is added.
        `nan_policy="omit"` drops a row with NaN in X or in all of Y.
        """
        x, y = read_design(X), as_array(Y, "Y")
        n, p = x.shape
        if p == 0 or y.ndim not in (1, 2) or len(y) != n or 0 in y.shape[1:]:
            raise ValueError(
                f"X has shape {x.shape} and Y {y.shape}, but they must be (n, n_features) and "
                "(n,) or (n, n_targets), with at least one feature and one target"
            )
        check_rows(X=X, Y=Y, sample_weight=sample_weight)
        weights = None
        if sample_weight is not None:
            shapes = {"a scalar": (), "one weight for each row": (n,)}
            weights = np.broadcast_to(with_shape(sample_weight, "sample_weight", shapes), n)
        k, data = (*y.shape, 1)[1], Data(x, y, weights, None, omits_nan(nan_policy))
        names, targets = column_names(X), _target_names(Y, y.ndim)
        layout = Layout(
            y.ndim == 1, is_single(x), names, data.omit_nan, targets, is_polars=is_polars(X)
        )
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            old = self._contents or _Contents(_no_rows(p, k), layout)
            layout = _joined_layout(old, p, k, layout)
            if n > 0:
                added = layout.call(_native.core.add_rows, old.state, data, old.running)
                self._contents = _Contents(State(**added["state"]), layout, added["running"])
        return self

    def __add__(self, other: "Accumulator") -> "Accumulator":
        if not isinstance(other, Accumulator):
            return NotImplemented
        total, mine, theirs = Accumulator(), self._contents, other._contents
        total._contents = copy.copy(mine or theirs)
        if mine and theirs:
            layout = _joined_layout(mine, *theirs.state[:2], theirs.layout)
            total._contents = _Contents(
                State(**_native.core.merge_states(mine.state, theirs.state)), layout
            )
        return total

    def __radd__(self, other: int) -> "Accumulator":
        """Lets `sum` start from its 0."""
        return self + Accumulator() if isinstance(other, int) and other == 0 else NotImplemented

    def _given(self) -> _Contents:
        if self._contents is None:
            raise ValueError("there is no row to fit: none has been given")
        return self._contents

    def solve(self, alpha: ArrayLike, **model: Unpack[PriorArguments]) -> Fit:
        """`ridgekit.solve` on all the rows so far, with the arguments that need no rows.

        While the model stays the same, each row added between fits costs O(p²), the fit included.
        """
        rows = self._given()
        arguments, layout = rows.model(alpha, model)
        fit = fit_of_path(rows.solve(arguments), layout)
        warn_about(fit.rank_deficient)
        return fit

    def posterior(self, alpha: ArrayLike, **model: Unpack[PriorArguments]) -> Posterior:
        """`ridgekit.posterior` on all the rows so far."""
        rows = self._given()
        arguments, layout = rows.model(alpha, model)
        result = Posterior(
            _native.core.posterior_of_state(rows.state, arguments, layout.vector_target), layout
        )
        warn_about(result.rank_deficient)
        return result

    def solve_path(self, alphas: ArrayLike, **model: Unpack[PriorArguments]) -> BatchFit:
        """`ridgekit.solve_path` on all the rows so far."""
        scales = read_alphas(alphas)
        rows = self._given()
        arguments, layout = rows.model(1.0, model)
        path = _native.core.solve_state(rows.state, arguments, scales, layout.single_precision)
        return path_result([(slice(None), path, layout)], scales)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.npz` archive to exactly this path, replacing a regular file atomically."""
        from ._archive import write_archive  # its imports would add a third to ridgekit's

        rows = self._contents
        write_archive(path, to_arrays((rows.state, rows.layout) if rows else None))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote, without unpickling. A bad file raises `ValueError`."""
        from ._archive import read_archive

        contents = from_arrays(read_archive(path, MARK), os.fspath(path))
        return cls._of(*contents) if contents else cls()

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin._contents, twin._locks = copy.copy(self._contents), {}
        return twin

    def __getstate__(self) -> dict[str, Any]:
        if (rows := self._contents) is None:
            return {"format": PICKLE_FORMAT}
        state, layout = rows.state, rows.layout
        return {"format": PICKLE_FORMAT, "state": state.to_plain(), "layout": layout.to_plain()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        check_pickle_format(saved["format"], "Accumulator")
        Accumulator.__init__(self)
        if "state" in saved:
            self._contents = _Contents(State(**saved["state"]), Layout.from_plain(saved["layout"]))

    def __repr__(self) -> str:
        p, k = self._contents.state[:2] if self._contents else (None, None)
        return f"Accumulator(n_samples={self.n_samples}, n_features={p}, n_targets={k})"
