"""A summary of each block of rows, and a tree of merges on the active scheduler."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import dask
import numpy as np

from .._accumulator import Accumulator
from .._input import (
    ModelArguments,
    NanPolicy,
    PriorArguments,
    SampleCovariance,
    refuse_row_covariance,
)
from .._progress import dask_tasks
from .arguments import read_arguments
from .blocks import Input, count_rows, labels_of, recut
from .pairing import (
    LabelSummary,
    label_mismatch,
    pairs_to_check,
    require_telling_labels,
    summarise_labels,
)

_MERGED_AT_ONCE = 8


class _Options(NamedTuple):
    nan_policy: NanPolicy
    # The weight of every row, where there is not one for each.
    weight: Any
    # The argument whose labels are to be summarised, if any.
    labelled: str | None
    # Makes an accumulator that knows the names of the columns.
    new_summary: Callable[[], Accumulator]


class _Part(NamedTuple):
    rows: Accumulator
    labels: list[LabelSummary]
    # Returned and not raised, so that the first is reported in whatever order the blocks run.
    mismatch: str | None = None


class _MisalignedError(ValueError):
    """Blocks did not hold the same rows."""


def _summarise(
    names: list[str], options: _Options, index: int, start: int | None, *parts: Any
) -> _Part:
    blocks = dict(zip(names, parts, strict=True))
    place = f"block {index}" if start is None else f"block {index}, which starts at row {start}"
    if len(set(map(count_rows, blocks.values()))) > 1:
        counts = ", ".join(f"{name} has {count_rows(block)}" for name, block in blocks.items())
        raise _MisalignedError(f"in {place}: the numbers of rows differ: {counts}")
    if mismatch := label_mismatch(blocks, start or 0):
        if start is None:
            raise _MisalignedError(mismatch)
        return _Part(Accumulator(), [], mismatch)
    rows = options.new_summary() if count_rows(blocks["X"]) else Accumulator()
    weights = blocks.get("sample_weight", options.weight)
    try:
        rows.update(blocks["X"], blocks["Y"], weights, nan_policy=options.nan_policy)
    except (ValueError, TypeError) as error:
        raise type(error)(f"in {place}: {error}") from None
    labels = summarise_labels(labels_of(blocks[options.labelled])) if options.labelled else []
    return _Part(rows, labels)


def _merge(*parts: _Part) -> _Part:
    return _Part(
        functools.reduce(operator.add, (part.rows for part in parts)),
        [summary for part in parts for summary in part.labels],
        next((part.mismatch for part in parts if part.mismatch), None),
    )


def _reduce(cuts: dict[str, list[Any]], options: _Options, starts: list[Any]) -> _Part:
    # Blocks go as plain arguments: inside a container, Dask would optimise a copy of their graph.
    summarise = dask.delayed(functools.partial(_summarise, list(cuts), options))
    blocks = zip(starts, *cuts.values(), strict=True)
    parts = [summarise(i, *own) for i, own in enumerate(blocks)]
    while len(parts) > 1:
        firsts = range(0, len(parts), _MERGED_AT_ONCE)
        parts = [dask.delayed(_merge)(*parts[i : i + _MERGED_AT_ONCE]) for i in firsts]
    return cast(_Part, parts[0].compute())


def _summarise_all(inputs: list[Input], options: _Options) -> tuple[_Part, dict[str, list[Any]]]:
    """The summary, and the blocks of which it was made."""
    n_blocks = len(inputs[0].blocks)
    # Columns of one frame match block for block, so counting their rows would be a wasted pass.
    if any(source.known_counts is None for source in inputs) and all(
        source.is_lazy and len(source.blocks) == n_blocks for source in inputs
    ):
        cuts = {source.name: source.blocks for source in inputs}
        with contextlib.suppress(_MisalignedError):
            return _reduce(cuts, options, [None] * n_blocks), cuts
    counts = {
        source.name: source.known_counts or list(map(dask.delayed(count_rows), source.blocks))
        for source in inputs
    }
    (counts,) = dask.compute(counts)
    for name, own in counts.items():
        if sum(own) != sum(counts["X"]):
            raise ValueError(f"{name} has {sum(own)} rows, but X has {sum(counts['X'])}")
    wanted = counts["X"]
    cuts = {source.name: recut(source, counts[source.name], wanted) for source in inputs}
    return _reduce(cuts, options, np.cumsum([0, *wanted[:-1]]).tolist()), cuts


@dask_tasks()
def accumulate(
    X: Any, Y: Any, alpha: Any, model: ModelArguments, covariance: SampleCovariance
) -> tuple[Accumulator, PriorArguments]:
    """The summary of all rows, and the arguments that remain to be applied to it."""
    if covariance is not None:
        raise refuse_row_covariance("a fit to Dask input")
    rest: Any = dict(model)
    nan_policy = rest.pop("nan_policy", "raise")
    arguments = read_arguments(X, Y, rest.pop("sample_weight", None))
    x, y = (np.zeros((1, *source.value.shape[1:])) for source in arguments.inputs[:2])
    names = arguments.feature_names, arguments.target_names
    new_summary = functools.partial(Accumulator._named, x.size, y.size, *names)
    # A mistake in the model should not wait for the whole pass.
    sample = new_summary().update(x, y, arguments.weight, nan_policy=nan_policy)
    sample._given().model(alpha, rest)

    pairs = pairs_to_check(arguments.inputs)
    labelled = next(own.name for own in arguments.inputs if own.has_labels) if pairs else None
    options = _Options(nan_policy, arguments.weight, labelled, new_summary)
    (rows, labels, mismatch), cuts = _summarise_all(arguments.inputs + arguments.indexes, options)
    if mismatch:
        raise ValueError(mismatch)
    if labelled:
        indexes = map(dask.delayed(labels_of), cuts[labelled])
        require_telling_labels(pairs, labels, lambda: dask.compute(*indexes))
    return rows, rest
