"""What the tasks of a collection show about the order of its rows.

Dask keeps no expression for an array that was made from a frame, so the tasks are all there is.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import dask
from dask._task_spec import Task, TaskRef, convert_legacy_graph
from dask.delayed import Delayed

from .._input import is_instance
from .allowed import keeps_order
from .blocks import Input, labels_of


class History(NamedTuple):
    """The keys at which a walk upstream stops: a possible shuffle, or data."""

    shuffles: frozenset[Any] = frozenset()
    sources: frozenset[Any] = frozenset()
    sorted_indexes: frozenset[str] = frozenset()
    persisted: dict[Any, Delayed] = {}  # noqa: RUF012 (never changed)


def _functions(node: Any) -> Iterator[Any]:
    """All that a task may call. A fused task holds its steps in a dictionary."""
    if isinstance(node, Task):
        for part in (node.func, *node.args, node.kwargs):
            yield from _functions(part)
    elif isinstance(node, dict):
        for part in node.values():
            yield from _functions(part)
    elif callable(node):
        yield node


def _is_persisted_partition(key: Any, value: Any, graph: Any) -> bool:
    is_data = isinstance(value, TaskRef) or is_instance(value, "pandas", "DataFrame", "Series")
    # The blocks of a persisted array have a layer of their own name.
    return is_data and isinstance(key, tuple) and len(key) == 2 and key[0] not in graph.layers


def history_of(source: Input) -> History:
    if not source.is_lazy:
        return History()
    graph = source.blocks[0].dask
    written = dict(graph)
    tasks = convert_legacy_graph(written)
    shuffles, sources = set(), set()
    seen = {block.key for block in source.blocks}
    waiting = list(seen)
    while waiting:
        task = tasks.get(key := waiting.pop())
        if task is None or not task.dependencies:
            sources.add(key)
        if task is None:
            continue
        if all(map(keeps_order, _functions(task))):
            waiting.extend(task.dependencies - seen)
            seen.update(task.dependencies)
        else:
            shuffles.add(key)
    persisted = {
        key: Delayed(key, {key: written[key]})
        for key in sources
        if _is_persisted_partition(key, written.get(key), graph)
    }
    sorts: frozenset[str] = frozenset()
    if source.is_frame:
        from .expressions import sorted_indexes

        sorts = sorted_indexes(source.value)
    return History(frozenset(shuffles), frozenset(sources), sorts, persisted)


def shuffled_apart(a: History, b: History) -> bool:
    """Whether one may have been reordered in a way that the other was not.

    A key runs once in a computation, so inputs that rest on the same keys see the same order.
    """
    if a.shuffles or b.shuffles:
        return (a.shuffles, a.sources) != (b.shuffles, b.sources)
    return a.sorted_indexes != b.sorted_indexes


def _ends_if_increasing(partition: Any) -> list[Any] | None:
    labels = labels_of(partition)
    if labels is None or len(labels) == 0:
        return []
    if not (labels.is_monotonic_increasing and labels.is_unique):
        return None
    return [labels[[0, -1]]]


def persisted_apart(a: History, b: History) -> bool:
    """Whether one rests on a persisted frame, unknown to the other, that may have been shuffled.

    Such a frame has forgotten its tasks. Only an index that rises throughout vouches for its order.
    """
    partitions = a.persisted | b.persisted
    unshared = sorted(a.persisted.keys() ^ b.persisted.keys())
    for _, keys in itertools.groupby(unshared, lambda key: key[0]):
        found = dask.compute(*(dask.delayed(_ends_if_increasing)(partitions[key]) for key in keys))
        if any(ends is None for ends in found):
            return True
        for before, after in itertools.pairwise(itertools.chain(*found)):
            join = before[1:].append(after[:1])
            if not (join.is_monotonic_increasing and join.is_unique):
                return True
    return False
