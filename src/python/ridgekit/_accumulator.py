"""Fits from rows that are seen once."""

import os
import threading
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
    require_number,
    with_shape,
)
from ._posterior_result import Posterior
from ._records import Solution
from ._results import PICKLE_FORMAT, Fit, check_pickle_format, warn_about
from ._storage import MARK, State, from_arrays, to_arrays
from ._summary import describe_errors

if TYPE_CHECKING:
    from ._core import RowQueue, Stream


class _Contents:
    """The rows so far. Short chunks join the queue, and any other step makes new contents, so that
    a failed one adds nothing.
    """

    __slots__ = ("layout", "queue", "stream")

    def __init__(self, stream: "Stream", layout: Layout) -> None:
        self.stream, self.layout = stream, layout
        self.queue: RowQueue | None = None

    def settled(self) -> "_Contents":
        """The same rows, with no queue."""
        stream, queue = self.stream, self.queue
        return _Contents(stream.with_queue(queue) if queue else stream, self.layout)

    def enqueue(self, data: Data) -> bool:
        """Whether the rows were few and ordinary enough."""
        if self.queue is None:
            self.queue = _native.core.RowQueue(self.stream)
        return self.queue.push(data)

    def model(self, alpha: Any, arguments: PriorArguments) -> tuple[Model, Layout]:
        layout = self.layout
        if misplaced := arguments.keys() & {"sample_weight", "nan_policy"}:
            raise TypeError(f"{min(misplaced)} depends on the rows, so pass it to update")
        p, k = self.stream.n_features(), self.stream.n_targets()
        if (model := _native.core.plain_model(alpha, arguments, k)) is None:
            shapes = argument_shapes((p,) if layout.vector_target else (p, k), None)
            model = read_model(alpha, arguments, k, shapes, layout.axes())
        return model, layout._replace(has_intercept=model.fit_intercept)

    def solve(self, model: Model) -> Solution:
        layout = self.layout
        self.stream = stream = self.stream.fitted(model, layout.single_precision)
        return stream.solution(layout.vector_target, layout.single_precision)


def _no_rows(p: int, k: int) -> "Stream":
    _native.core.require_memory(2.0 * (p + k) ** 2, "the summary of the rows", "use fewer features")
    return _native.core.Stream(p, k)


def _joined_layout(old: _Contents, p: int, k: int, new: Layout) -> Layout:
    layout, n_features, n_targets = old.layout, old.stream.n_features(), old.stream.n_targets()
    check_columns(new.feature_names, p, n_features, layout.feature_names, "the rows so far")
    if k != n_targets:
        raise ValueError(f"Y has {k} targets, but the rows so far have {n_targets}")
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

    Short dense chunks wait in a queue of at most 32 MB, so their length does not matter for speed.
    Different chunkings agree to rounding, not bit for bit. Updates from several threads take turns,
    so for parallel work give each its own accumulator and add them.
    """

    __slots__ = ("_contents", "_locks")

    def __init__(self) -> None:
        self._contents: _Contents | None = None
        # By process: a forked child inherits a held lock, but not the thread that would free it.
        self._locks: dict[int, threading.Lock] = {}

    @classmethod
    def _of(cls, stream: "Stream", layout: Layout) -> Self:
        accumulator = cls()
        accumulator._contents = _Contents(stream, layout)
        return accumulator

    @classmethod
    def _named(cls, p: int, k: int, features: ColumnNames, targets: ColumnNames) -> Self:
        """Without rows, for arrays that were cut from a table and have lost its names."""
        return cls._of(_no_rows(p, k), Layout(True, True, features, False, targets))

    @property
    def n_samples(self) -> int:
        """The number of rows of non-zero weight so far."""
        if (rows := self._contents) is None:
            return 0
        return rows.stream.n_samples() + (rows.queue.n_samples() if rows.queue else 0)

    def _lock(self) -> threading.Lock:
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, threading.Lock())

    def _settled(self) -> _Contents | None:
        """With every row in the stream. It never waits, since a signal handler may call it."""
        if (rows := self._contents) is None or not rows.queue:
            return rows
        if not (lock := self._lock()).acquire(blocking=False):
            return rows.settled()
        try:
            assert self._contents is not None
            self._contents = rows = self._contents.settled()
            return rows
        finally:
            lock.release()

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
        `nan_policy="omit"` drops a row with NaN in X or in all of Y. A row with only some of its
        targets is an error.
        """
        if type(X) is np.ndarray and type(nan_policy) is str and nan_policy == "raise":
            with self._lock():
                if rows := self._contents:
                    layout, queue = rows.layout, rows.queue
                    if queue is None:
                        queue = rows.queue = _native.core.RowQueue(rows.stream)
                    if queue.push_plain(
                        X, Y, sample_weight, layout.vector_target, layout.single_precision
                    ):
                        return self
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
        with self._lock():
            rows = self._contents or _Contents(_no_rows(p, k), layout)
            layout = _joined_layout(rows, p, k, layout)
            if n == 0 or (layout == rows.layout and rows.enqueue(data)):
                return self
            rows = _Contents(rows.settled().stream, layout)
            if not rows.enqueue(data):
                rows = _Contents(layout.call(_native.core.add_rows, rows.stream, data), layout)
            self._contents = rows
        return self

    def decay(self, factor: float) -> Self:
        """Multiply the weight of every row so far by `factor`, in (0, 1]. No prior decays.

        Called with `2 ** (-1 / h)` before each update, it forgets with a half-life of h updates.
        From then on, `posterior` needs a given noise.

        `n_samples` still counts every row. A stream may run for ever: the total weight stops
        falling at 1e-150, and a column whose weighted squares fall below 1e-260 counts as constant.
        """
        require_number(factor, "factor")
        if not 0 < factor <= 1:
            raise ValueError(f"factor is {factor}, but it must be above 0 and at most 1")
        with self._lock():
            if rows := self._contents:
                self._contents = _Contents(rows.settled().stream.decayed(factor), rows.layout)
        return self

    def __add__(self, other: "Accumulator") -> "Accumulator":
        if not isinstance(other, Accumulator):
            return NotImplemented
        mine, theirs = self._settled(), other._settled()
        if mine and theirs:
            p, k = theirs.stream.n_features(), theirs.stream.n_targets()
            layout = _joined_layout(mine, p, k, theirs.layout)
            return Accumulator._of(mine.stream.merged(theirs.stream), layout)
        return (self if mine else other)._successor(shares=True)

    def __radd__(self, other: int) -> "Accumulator":
        """Lets `sum` start from its 0."""
        return self + Accumulator() if isinstance(other, int) and other == 0 else NotImplemented

    def _given(self) -> _Contents:
        if (rows := self._settled()) is None:
            raise ValueError("there is no row to fit: none has been given")
        return rows

    def solve(self, alpha: ArrayLike, **model: Unpack[PriorArguments]) -> Fit:
        """`ridgekit.solve` on all the rows so far, with the arguments that need no rows.

        While the model stays the same, each row added between fits costs O(p²), the fit included.

        It costs O(p³) after a change of model, a sum, a decay, a load, a rank-deficient fit or over
        p / 4 new rows, and with over 32 distinct alphas. So do `posterior` and `solve_path`.
        """
        rows = self._given()
        arguments, layout = rows.model(alpha, model)
        fit = Fit(rows.solve(arguments), layout)
        warn_about(fit.rank_deficient)
        return fit

    def posterior(self, alpha: ArrayLike, **model: Unpack[PriorArguments]) -> Posterior:
        """`ridgekit.posterior` on all the rows so far."""
        rows = self._given()
        arguments, layout = rows.model(alpha, model)
        state = _native.core.posterior_of_stream(
            rows.stream, arguments, layout.vector_target, layout.single_precision
        )
        result = Posterior(state, layout, describe_errors(arguments))
        warn_about(result.rank_deficient)
        return result

    def solve_path(self, alphas: ArrayLike, **model: Unpack[PriorArguments]) -> BatchFit:
        """`ridgekit.solve_path` on all the rows so far."""
        scales = read_alphas(alphas)
        rows = self._given()
        arguments, layout = rows.model(1.0, model)
        path = _native.core.path_of_stream(rows.stream, arguments, scales, layout.single_precision)
        return path_result([(slice(None), path, layout)], scales)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.npz` archive to exactly this path, replacing a regular file atomically.

        The file keeps its mode, and its owner and group where the process may set them; any other
        group gets only the rights that everyone had. With Z = [X, Y], q = p + k and sums over the
        rows of non-zero weight m, it holds these arrays, or before any row the first alone:

        - `ridgekit_accumulator`, int64: the format, which is 2 after a decay and otherwise 1.
        - `n_features`, `n_targets`, `n_samples`, int64.
        - `total_weight`, `log_weights`, float64: Σ m and Σ ln m.
        - `mean`, `mean_remainder`, (q,): their sum is the weighted mean z̄. Two parts keep the
          digits of data far from the origin.
        - `centred_squares`, `raw_squares`, (q,): Σ m (z − z̄)² and Σ m z² for each column.
        - `factor`, (q, q): upper triangular R, with RᵀR = Σ m (z − z̄)(z − z̄)ᵀ.
        - `vector_target`, `single_precision`, `omit_nan`, bool: every Y was 1-D, every X was
          float32, and some update had `nan_policy="omit"`.
        - `has_decayed`, in format 2, and `is_polars`, if X was a polars frame: bool.
        - `feature_names`, `target_names`: JSON strings of a list or `null`.
        """
        from ._archive import write_archive  # its imports would add a third to ridgekit's

        rows = self._settled()
        write_archive(path, to_arrays((rows.stream.state(), rows.layout) if rows else None))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote, without unpickling. A bad file raises `ValueError`.

        The message says whether it is foreign, damaged or of a newer format. A compressed copy
        loads too, unless it would unpack to over 16 MB plus 20 times its size.
        """
        from ._archive import read_archive

        contents = from_arrays(read_archive(path, MARK), os.fspath(path))
        return cls._of(_native.core.stream_from(contents[0]), contents[1]) if contents else cls()

    def _successor(self, shares: bool = False) -> Self:
        """A copy. Unless it `shares`, its next fit may cost this one the speed of its own."""
        twin = type(self).__new__(type(self))
        rows = self._settled()
        twin._contents, twin._locks = rows and _Contents(rows.stream, rows.layout), {}
        if rows and shares:
            rows.stream.share()
        return twin

    def _refitted_with(self, X: Any, Y: Any, weights: Any) -> tuple[Self, Solution] | None:
        """A successor with more rows, and its fit of the last model. None unless they are plain."""
        if (rows := self._contents) is None or rows.queue is not None:
            return None
        is_vector, is_single = rows.layout.vector_target, rows.layout.single_precision
        if (stream := rows.stream.refitted_with_plain(X, Y, weights, is_vector, is_single)) is None:
            return None
        return self._of(stream, rows.layout), stream.solution(is_vector, is_single)

    def __copy__(self) -> Self:
        return self._successor(shares=True)

    def __getstate__(self) -> dict[str, Any]:
        if (rows := self._settled()) is None:
            return {"format": PICKLE_FORMAT}
        state, layout = rows.stream.state(), rows.layout
        return {"format": PICKLE_FORMAT, "state": state, "layout": layout.to_plain()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        check_pickle_format(saved["format"], "Accumulator")
        Accumulator.__init__(self)
        if "state" in saved:
            stream = _native.core.stream_from(State(**saved["state"]))
            self._contents = _Contents(stream, Layout.from_plain(saved["layout"]))

    def __repr__(self) -> str:
        rows = self._contents
        p, k = (rows.stream.n_features(), rows.stream.n_targets()) if rows else (None, None)
        return f"Accumulator(n_samples={self.n_samples}, n_features={p}, n_targets={k})"
