"""Dask input for the estimators, which need their rows in memory."""

from typing import Any

import dask

from .._progress import dask_tasks
from .blocks import count_rows, join, labels_of, read_inputs
from .pairing import (
    label_mismatch,
    pairs_to_check,
    require_telling_labels,
    summarise_labels,
)


@dask_tasks()
def gather(**arguments: Any) -> list[Any]:
    """The arguments in memory. They are computed together, so that a shared shuffle runs once.

    As in scikit-learn, rows match by position. Labels count only where the order is in doubt.
    """
    inputs = read_inputs({name: value for name, value in arguments.items() if _has_rows(value)})
    doubtful = [pair for pair in pairs_to_check(inputs) if pair.may_differ_in_order()]
    (blocks,) = dask.compute({source.name: source.blocks for source in inputs if source.is_lazy})
    whole = arguments | {name: join(*parts) for name, parts in blocks.items()}
    tables = {source.name: whole[source.name] for source in inputs if source.has_labels}
    # Unequal lengths are left to scikit-learn's own message.
    if doubtful and len(set(map(count_rows, tables.values()))) == 1:
        if mismatch := label_mismatch(tables):
            raise ValueError(mismatch)
        parts = next(blocks[name] for name in tables if name in blocks)
        labels = [labels_of(part) for part in parts]
        summaries = [summary for own in labels for summary in summarise_labels(own)]
        require_telling_labels(doubtful, summaries, lambda: labels)
    return list(whole.values())


def _has_rows(value: Any) -> bool:
    return bool(getattr(value, "ndim", hasattr(value, "__len__")))
