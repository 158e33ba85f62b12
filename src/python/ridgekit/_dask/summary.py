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
    argument_shapes,
    as_array,
    check_rows,
    dataset_as_array,
    is_instance,
    is_sparse,
    library_of,
    omits_nan,
    read_model,
)
from .blocks import Input, count_rows, labels_of, read_input, recut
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
    # For each DataArray, what gives one of its blocks its names again.
    namers: dict[str, Callable[[Any], Any]]


class _Part(NamedTuple):
    rows: Accumulator
    labels: list[LabelSummary]
    # Returned and not raised, so that the first is reported in whatever order the blocks run.
    mismatch: str | None = None


class _MisalignedError(ValueError):
    """Blocks did not hold the same rows."""


def _summarise(blocks: dict[str, Any], options: _Options, index: int, start: int | None) -> _Part:
    place = f"block {index}" if start is None else f"block {index}, which starts at row {start}"
    if len(set(map(count_rows, blocks.values()))) > 1:
        counts = ", ".join(f"{name} has {count_rows(block)}" for name, block in blocks.items())
        raise _MisalignedError(f"in {place}: the numbers of rows differ: {counts}")
    if mismatch := label_mismatch(blocks, start or 0):
        if start is None:
            raise _MisalignedError(mismatch)
        return _Part(Accumulator(), [], mismatch)
    rows, weights = Accumulator(), blocks.get("sample_weight", options.weight)
    named = blocks | {name: namer(blocks[name]) for name, namer in options.namers.items()}
    try:
        rows.update(named["X"], named["Y"], weights, nan_policy=options.nan_policy)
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
    parts = [
        dask.delayed(_summarise)({name: own[i] for name, own in cuts.items()}, options, i, start)
        for i, start in enumerate(starts)
    ]
    while len(parts) > 1:
        firsts = range(0, len(parts), _MERGED_AT_ONCE)
        parts = [dask.delayed(_merge)(*parts[i : i + _MERGED_AT_ONCE]) for i in firsts]
    return cast(_Part, parts[0].compute())


def _summarise_all(inputs: list[Input], options: _Options) -> tuple[_Part, dict[str, list[Any]]]:
    """The summary, and the blocks of which it was made."""
    leader = next((source for source in inputs if source.is_lazy), inputs[0])
    n_blocks = len(leader.blocks)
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
    wanted = counts[leader.name]
    cuts = {source.name: recut(source, counts[source.name], wanted) for source in inputs}
    return _reduce(cuts, options, np.cumsum([0, *wanted[:-1]]).tolist()), cuts


def _read(value: Any, name: str) -> Input:
    source = read_input(value, name)
    if source.is_lazy or source.has_labels or (name == "X" and is_sparse(value)):
        return source
    return read_input(as_array(source.value, name), name)


def _with_names(block: Any, columns: Any, name: Any) -> Any:
    import xarray as xr

    if is_sparse(block):
        return block
    coords = {} if columns is None else {"column": np.asarray(columns)}
    return xr.DataArray(block, coords, ("row", "column")[: block.ndim], name)


def _namers(**arguments: Any) -> dict[str, Callable[[Any], Any]]:
    return {
        name: functools.partial(
            _with_names,
            columns=value.indexes.get(value.dims[1]) if value.ndim == 2 else None,
            name=value.name,
        )
        for name, value in arguments.items()
        if is_instance(value, "xarray", "DataArray")
    }


def _as_matrix(X: Any) -> Any:
    """A series is one feature."""
    if is_instance(X, "dask.dataframe", "Series"):
        return X.to_frame()
    if is_instance(X, "xarray", "DataArray") and X.ndim == 1:
        return X.expand_dims({"feature": 1 if X.name is None else [X.name]}, axis=1)
    return X


def _check_axes(inputs: list[Input]) -> None:
    for source in inputs:
        axes = {"X": (2,), "Y": (1, 2), "sample_weight": (1,)}[source.name]
        if source.value.ndim not in axes:
            allowed = " or ".join(map(str, axes))
            raise ValueError(
                f"{source.name} has {source.value.ndim} axes, but with Dask it needs {allowed}"
            )


def accumulate(
    X: Any, Y: Any, alpha: Any, arguments: ModelArguments
) -> tuple[Accumulator, PriorArguments]:
    """The summary of all rows, and the arguments that remain to be applied to it."""
    rest: dict[str, Any] = dict(arguments)
    nan_policy, weights = rest.pop("nan_policy", "raise"), rest.pop("sample_weight", None)
    omits_nan(nan_policy)
    X, Y = (dataset_as_array(value, name) for value, name in ((X, "X"), (Y, "Y")))
    X = _as_matrix(X)
    # The index of a DataArray is in memory, and its blocks do not carry it.
    given = {"X": X, "Y": Y, "sample_weight": weights}
    if any(library_of(value) == "xarray" for value in given.values()):
        check_rows(**given)
    inputs = [_read(X, "X"), _read(Y, "Y")]
    if weights is not None:
        source = _read(weights, "sample_weight")
        inputs, weights = ([*inputs, source], None) if source.value.ndim else (inputs, source.value)
    _check_axes(inputs)
    # A mistake in the model should not wait for the whole pass.
    x, y = (source.value.shape[1:] for source in inputs[:2])
    read_model(alpha, cast(PriorArguments, rest), (*y, 1)[0], argument_shapes((*x, *y), None))
    pairs = pairs_to_check(inputs)
    labelled = next(source.name for source in inputs if source.has_labels) if pairs else None
    options = _Options(nan_policy, weights, labelled, _namers(X=X, Y=Y))
    (rows, labels, mismatch), cuts = _summarise_all(inputs, options)
    if mismatch:
        raise ValueError(mismatch)
    if labelled:
        indexes = map(dask.delayed(labels_of), cuts[labelled])
        require_telling_labels(pairs, labels, lambda: dask.compute(*indexes))
    return rows, cast(PriorArguments, rest)
