"""Each argument as blocks of whole rows, and the cutting of one to match another."""

import itertools
import math
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from .._input import is_instance, is_sparse


class Input(NamedTuple):
    name: str
    value: Any
    # Delayed, and empty for a value in memory.
    blocks: list[Any]

    @property
    def is_lazy(self) -> bool:
        return bool(self.blocks)

    @property
    def is_frame(self) -> bool:
        return _is_frame(self.value)

    @property
    def has_labels(self) -> bool:
        if self.is_frame:
            return not is_instance(self.value, "dask.dataframe", "Index")
        return labels_of(self.value) is not None

    @property
    def known_counts(self) -> list[int] | None:
        if not self.is_lazy:
            return [count_rows(self.value)]
        if self.is_frame or math.isnan(self.value.shape[0]):
            return None
        return list(self.value.chunks[0])


def _is_frame(value: Any) -> bool:
    return is_instance(value, "dask.dataframe", "DataFrame", "Series")


def _unwrap(value: Any) -> Any:
    """A Dask frame, a Dask array in whole rows, or something in memory."""
    if is_instance(value, "xarray", "DataArray", "Variable"):
        value = value.data
    if is_instance(value, "dask.dataframe.dask_expr", "Scalar") or (
        isinstance(value, da.Array) and not value.ndim
    ):
        return value.compute()
    if isinstance(value, da.Array) and math.prod(value.numblocks[1:]) > 1:
        return value.rechunk(dict.fromkeys(range(1, value.ndim), -1))
    return value


def read_inputs(arguments: dict[str, Any]) -> list[Input]:
    """Nothing is optimised: X and Y would each redo a shuffle that they share, in another order."""
    values = {name: _unwrap(value) for name, value in arguments.items()}
    blocks = {
        name: list(value.to_delayed(optimize_graph=False).ravel())
        for name, value in values.items()
        if isinstance(value, da.Array)
    }
    if frames := {name: value for name, value in values.items() if _is_frame(value)}:
        from .expressions import partitions

        blocks |= partitions(frames)
    return [Input(name, value, blocks.get(name, [])) for name, value in values.items()]


def labels_of(block: Any) -> Any:
    """The pandas index of the rows, or None."""
    return block.index if is_instance(block, "pandas", "DataFrame", "Series") else None


def count_rows(block: Any) -> int:
    return int(block.shape[0]) if is_sparse(block) else len(block)


def join(*pieces: Any) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    if labels_of(pieces[0]) is not None:
        from dask.dataframe.dispatch import concat

        return concat(list(pieces))
    # Dask's own choice keeps masks and sparsity.
    return da.core.concatenate_lookup.dispatch(type(pieces[0]))(list(pieces), axis=0)


def _cut(block: Any, begin: int, end: int) -> Any:
    return (block if labels_of(block) is None else block.iloc)[begin:end]


def _checked_cut(block: Any, name: str, expected: int, begin: int, end: int) -> Any:
    if (found := count_rows(block)) != expected:
        raise ValueError(
            f"a block of {name} has {found} rows, but {expected} were counted or declared; "
            "persist() it if it changes from one run to the next"
        )
    return _cut(block, begin, end)


def recut(source: Input, own: list[int], wanted: list[int]) -> list[Any]:
    """The rows, which are in blocks of the sizes `own`, in blocks of the sizes `wanted`."""
    spans = list(itertools.pairwise(itertools.accumulate(wanted, initial=0)))
    if not source.is_lazy:
        return [_cut(source.value, begin, end) for begin, end in spans]
    if own == wanted:
        return source.blocks
    edges, cuts = np.cumsum([0, *own]), []
    for begin, end in spans:
        first = min(int(np.searchsorted(edges, begin, "right")) - 1, len(own) - 1)
        stop = max(int(np.searchsorted(edges, end)), first + 1)
        pieces = [
            dask.delayed(_checked_cut)(
                source.blocks[i], source.name, own[i], max(begin - edges[i], 0), end - edges[i]
            )
            for i in range(first, stop)
        ]
        cuts.append(dask.delayed(join)(*pieces))
    return cuts
