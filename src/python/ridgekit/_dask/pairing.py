"""Whether row i of one argument is row i of another.

Columns of one frame are paired by construction. Other frames are paired by their labels, which the
pass checks. Anything without labels is paired by position, unless its history casts doubt on that.

- Other frames are refused if a label repeats across partitions, as after `read_csv`, if tied labels
  may be in another order in each, or if they were persisted apart after a shuffle. Where their
  indexes are not sorted, a further pass fetches them to look for repeats.
- Only steps that are known to keep order are trusted. The user's own functions and the operations
  of `dask.array` are taken as meant. `from_pandas` counts as a sort if the index was out of order.
- Frames, and arrays of unknown chunk sizes, need a pass that counts their rows, unless they match
  block for block.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._input import index_difference
from .blocks import Input, labels_of
from .history import History, history_of, persisted_apart, shuffled_apart

_WAY_OUT = "put both in one Dask frame, and pass its columns without converting them to arrays"


class Pair(NamedTuple):
    """Two arguments, whose rows only their labels can match."""

    names: str
    first: History
    second: History

    def may_differ_in_order(self) -> bool:
        return shuffled_apart(self.first, self.second) or persisted_apart(self.first, self.second)


def _are_one_frame(a: Input, b: Input) -> bool:
    if not (a.is_frame and b.is_frame):
        return False
    from .expressions import rows_of

    return rows_of(a.value) == rows_of(b.value)


def pairs_to_check(inputs: Sequence[Input]) -> list[Pair]:
    """Refuse what nothing could match, and return what is left to `require_telling_labels`."""
    history = functools.cache(lambda i: history_of(inputs[i]))
    pairs = []
    for (i, a), (j, b) in itertools.combinations(enumerate(inputs), 2):
        if not (a.is_lazy or b.is_lazy) or _are_one_frame(a, b):
            continue
        pair = Pair(f"{a.name} and {b.name}", history(i), history(j))
        if a.has_labels and b.has_labels:
            # Two runs of a shuffle agree only by luck, on which no program should come to rely.
            both_persisted = pair.first.persisted and pair.second.persisted
            if both_persisted and persisted_apart(pair.first, pair.second):
                raise _untelling(pair, "is tied or out of order, as if persisted after a shuffle")
            pairs.append(pair)
        elif pair.may_differ_in_order():
            raise ValueError(
                f"{pair.names} do not come from the same shuffle, sort or other step that may "
                f"reorder rows, so they cannot be matched by position; {_WAY_OUT}"
            )
    return pairs


def label_mismatch(blocks: dict[str, Any], first_row: int = 0) -> str | None:
    """The message for blocks, of one length, whose indexes differ."""
    labelled = [(name, labels_of(b)) for name, b in blocks.items() if labels_of(b) is not None]
    for (name, labels), (other, others) in itertools.pairwise(labelled):
        if difference := index_difference(labels, others, first_row):
            return (
                f"the indexes of {name} and {other} differ, {difference}; {_WAY_OUT}, or match by "
                "position with .to_dask_array() or .to_numpy()"
            )
    return None


class LabelSummary(NamedTuple):
    """Of a block that is not empty."""

    # The least and the greatest label, if they are in order.
    ends: Any
    has_ties: bool
    may_be_positions: bool


def summarise_labels(labels: Any) -> list[LabelSummary]:
    if len(labels) == 0:
        return []
    in_order = labels.is_monotonic_increasing
    is_numbering = labels.name is None and labels.dtype.kind == "i" and in_order and len(labels) > 1
    return [LabelSummary(labels[[0, -1]] if in_order else None, not labels.is_unique, is_numbering)]


def _joined(indexes: Sequence[Any]) -> Any:
    return indexes[0].unique().append([index.unique() for index in indexes[1:]])


def _repeats_across(summaries: list[LabelSummary], fetch: Callable[[], Sequence[Any]]) -> bool:
    if len(summaries) < 2:
        return False
    if all(summary.ends is not None for summary in summaries):
        ends = _joined([summary.ends for summary in summaries])
        if ends.is_monotonic_increasing or not ends.is_unique:
            return not ends.is_unique
    return not _joined(fetch()).is_unique


def require_telling_labels(
    pairs: list[Pair], summaries: list[LabelSummary], fetch: Callable[[], Sequence[Any]]
) -> None:
    """Refuse labels that, though equal, do not show that the rows are.

    `fetch` gives the labels of each block, and is called only where their ends leave it open.
    """
    if _repeats_across(summaries, fetch):
        raise _untelling(pairs[0], "repeats a label across partitions")
    for pair in pairs:
        if any(summary.has_ties for summary in summaries) and pair.may_differ_in_order():
            raise _untelling(pair, "has ties that may be in another order in each")
        # A numbering that starts again in each partition was refused above.
        is_numbering = len(summaries) == 1 and summaries[0].may_be_positions
        if is_numbering and shuffled_apart(pair.first, pair.second):
            raise _untelling(pair, "may only number the rows after a shuffle or sort")


def _untelling(pair: Pair, fault: str) -> ValueError:
    return ValueError(
        f"{pair.names} are not columns of one Dask frame, and their index {fault}, so their rows "
        "may not match; put both in one frame, persist() it whole if at all, and select from that"
    )
