"""Dask input: a summary of each block of rows, and a tree of merges on the active scheduler."""

import contextlib
import functools
import itertools
import math
import operator
from typing import Any, cast

import dask
import dask.array as da
import numpy as np

from ._accumulator import Accumulator
from ._input import (
    ModelArguments,
    NanPolicy,
    PriorArguments,
    argument_shapes,
    as_array,
    omits_nan,
    read_model,
)

_MERGED_AT_ONCE = 8


def _as_blocks(value: Any, name: str) -> Any:
    """A Dask array in whole rows, a Dask frame as it is, and anything else as a NumPy array."""
    if not dask.is_dask_collection(value):
        return as_array(value, name)
    if isinstance(value, da.Array) and value.ndim == 2 and value.numblocks[1] > 1:
        return value.rechunk({1: -1})
    return value


def _row_counts(blocks: Any) -> Any:
    """The number of rows in each block, perhaps still to be computed."""
    if isinstance(blocks, np.ndarray):
        return [len(blocks)]
    if isinstance(blocks, da.Array) and not math.isnan(blocks.shape[0]):
        return list(blocks.chunks[0])
    return [dask.delayed(len)(block) for block in _delayed_blocks(blocks)]


def _delayed_blocks(blocks: Any) -> list[Any]:
    # Optimised apart, X and Y would each redo a shuffle that they share, and in another order.
    parts = blocks.to_delayed(optimize_graph=False)
    return list(parts.ravel() if isinstance(parts, np.ndarray) else parts)


def _unordered_shuffles(blocks: Any) -> set[Any]:
    """The tasks of Dask's disk shuffle, whose rows come out in another order at every run."""
    if isinstance(blocks, np.ndarray):
        return set()
    graph = _delayed_blocks(blocks)[0].__dask_graph__()
    return {
        key for key in graph if isinstance(key, tuple) and str(key[0]).startswith("diskshuffle-")
    }


def _require_paired(inputs: dict[str, Any]) -> None:
    shuffles = {name: _unordered_shuffles(blocks) for name, blocks in inputs.items()}
    for name, own in shuffles.items():
        if own != shuffles["X"]:
            raise ValueError(
                f"X and {name} do not come from the same shuffle, so their rows may not match; "
                "put both in one frame, persist() that whole frame, and select them from it"
            )


def _rows_of(block: Any, name: str, begin: int, end: int) -> Any:
    return as_array(block, name)[begin:end]


def _cut_like(blocks: Any, name: str, own: list[int], wanted: list[int]) -> list[Any]:
    """The rows of Y or the weights, in the blocks of X."""
    edges, own_edges = np.cumsum([0, *wanted]), np.cumsum([0, *own])
    if edges[-1] != own_edges[-1]:
        raise ValueError(f"{name} has {own_edges[-1]} rows, but X has {edges[-1]}")
    if isinstance(blocks, np.ndarray):
        return np.split(blocks, edges[1:-1])
    parts = _delayed_blocks(blocks)
    if own == wanted:
        return parts
    cuts = []
    for begin, end in itertools.pairwise(edges):
        first = min(int(np.searchsorted(own_edges, begin, "right")) - 1, len(parts) - 1)
        stop = max(int(np.searchsorted(own_edges, end)), first + 1)
        pieces = [
            dask.delayed(_rows_of)(parts[i], name, max(begin - own_edges[i], 0), end - own_edges[i])
            for i in range(first, stop)
        ]
        cuts.append(dask.delayed(np.concatenate)(pieces))
    return cuts


class _MisalignedError(ValueError):
    """Blocks of unknown size did not match."""


def _summarise(x: Any, y: Any, weights: Any, nan_policy: NanPolicy, place: str) -> Accumulator:
    if len(y) != len(x) or (np.ndim(weights) and len(weights) != len(x)):
        raise _MisalignedError(place)
    try:
        return Accumulator().update(x, y, weights, nan_policy=nan_policy)
    except (ValueError, TypeError) as error:
        raise type(error)(f"in {place}: {error}") from None


def _merge(*parts: Accumulator) -> Accumulator:
    return functools.reduce(operator.add, parts)


def _reduce(
    cuts: dict[str, list[Any]], weight: Any, nan_policy: NanPolicy, places: list[str]
) -> Accumulator:
    weights = cuts.get("sample_weight", [weight] * len(places))
    blocks = zip(cuts["X"], cuts["Y"], weights, places, strict=True)
    parts = [dask.delayed(_summarise)(x, y, w, nan_policy, place) for x, y, w, place in blocks]
    while len(parts) > 1:
        firsts = range(0, len(parts), _MERGED_AT_ONCE)
        parts = [dask.delayed(_merge)(*parts[i : i + _MERGED_AT_ONCE]) for i in firsts]
    return cast(Accumulator, parts[0].compute())


def _summarise_all(inputs: dict[str, Any], weight: Any, nan_policy: NanPolicy) -> Accumulator:
    counts = {name: _row_counts(blocks) for name, blocks in inputs.items()}
    n_blocks = len(counts["X"])
    # Columns of one frame match block for block, so counting their rows would be a wasted pass.
    if all(len(own) == n_blocks and dask.is_dask_collection(own[0]) for own in counts.values()):
        cuts = {name: _delayed_blocks(blocks) for name, blocks in inputs.items()}
        with contextlib.suppress(_MisalignedError):
            return _reduce(cuts, weight, nan_policy, [f"block {i}" for i in range(n_blocks)])
    (counts,) = dask.compute(counts)
    cuts = {
        name: _cut_like(blocks, name, counts[name], counts["X"]) for name, blocks in inputs.items()
    }
    starts = np.cumsum([0, *counts["X"]])
    places = [f"block {i}, which starts at row {starts[i]}" for i in range(n_blocks)]
    return _reduce(cuts, weight, nan_policy, places)


def accumulate(
    X: Any, Y: Any, alpha: Any, arguments: ModelArguments
) -> tuple[Accumulator, PriorArguments]:
    """The summary of all rows, and the arguments that remain to be applied to it."""
    rest: dict[str, Any] = dict(arguments)
    nan_policy, weights = rest.pop("nan_policy", "raise"), rest.pop("sample_weight", None)
    omits_nan(nan_policy)
    inputs = {"X": _as_blocks(X, "X"), "Y": _as_blocks(Y, "Y")}
    if weights is not None and (weights := _as_blocks(weights, "sample_weight")).ndim:
        inputs["sample_weight"] = weights
    for name, axes in {"X": (2,), "Y": (1, 2), "sample_weight": (1,)}.items():
        if name in inputs and inputs[name].ndim not in axes:
            allowed = " or ".join(map(str, axes))
            raise ValueError(
                f"{name} has {inputs[name].ndim} axes, but with Dask it needs {allowed}"
            )
    # A mistake in the model should not wait for the whole pass.
    coef_shape = (inputs["X"].shape[1], *inputs["Y"].shape[1:])
    read_model(
        alpha, cast(PriorArguments, rest), (*coef_shape, 1)[1], argument_shapes(coef_shape, None)
    )
    _require_paired(inputs)
    return _summarise_all(inputs, weights, nan_policy), cast(PriorArguments, rest)
