"""What the expression of a Dask frame proves about its rows. This needs `dask.dataframe`."""

from collections.abc import Hashable
from typing import Any

from dask.base import tokenize
from dask.dataframe.dask_expr import _expr as expr
from dask.dataframe.dask_expr._categorical import Categorize
from dask.dataframe.dask_expr._concat import Concat
from dask.dataframe.dask_expr._cumulative import CumulativeAggregations
from dask.dataframe.dask_expr._dummies import GetDummies
from dask.dataframe.dask_expr._indexing import Loc
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr._rolling import RollingReduction
from dask.dataframe.dask_expr.io import FromPandas
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.utils import methodcaller

from .allowed import ROW_FOR_ROW_METHODS

# Row i of each partition of the result stands for row i of that partition of the operand.
_ROW_FOR_ROW = (
    expr.Elemwise,
    expr.UFuncElemwise,
    expr.CombineFirst,
    expr.Diff,
    expr.Shift,
    expr.FFill,
    expr.FillnaCheck,
    Categorize,
    CumulativeAggregations,
    GetDummies,
    RollingReduction,
)


def _is_row_for_row(step: Any) -> bool:
    if type(step) is expr.MapPartitions:
        return isinstance(step.func, methodcaller) and step.func.method in ROW_FOR_ROW_METHODS
    if isinstance(step, Concat):
        return step.axis == 1 and len(set(map(_rows, step.dependencies()))) == 1
    return isinstance(step, _ROW_FOR_ROW)


def _mask_of(step: Any) -> Any:
    """Of `frame[mask]` or `frame.loc[mask]`, and None for any other step."""
    if isinstance(step, expr.Filter):
        return step.predicate
    return step.iindexer if type(step) is Loc and isinstance(step.iindexer, expr.Expr) else None


def _rows(step: Any) -> Hashable:
    masks = []
    while (mask := _mask_of(step)) is not None or _is_row_for_row(step):
        if mask is not None:
            masks.append(mask._name)
            step = step.frame
        else:
            # In `frame.mean() - frame`, the operand with fewer axes is broadcast.
            step = max(step.dependencies(), key=lambda operand: operand.ndim)
    return step._name, *masks


def rows_of(frame: Any) -> Hashable:
    """Equal for frames that hold the same rows, partition by partition, within one computation."""
    return _rows(frame.expr)


def _with_sizes_settled(steps: list[Any]) -> list[Any]:
    """Dask measures the partitions to resize once they are optimised, which may join files."""
    for step in (step for last in steps for step in last.walk()):
        if type(step) is Repartition and step.partition_size is not None:
            settled = step.optimize(fuse=False)
            return _with_sizes_settled([last.substitute(step, settled) for last in steps])
    return steps


def partitions(frames: dict[str, Any]) -> dict[str, list[Delayed]]:
    """The partitions of each frame, in one graph where a step that they share appears once."""
    # Lowered apart, a step whose function holds a changing state would get two names.
    lowered: dict[str, Any] = {}
    tasks, keys = {}, {}
    steps = _with_sizes_settled([frame.expr for frame in frames.values()])
    for name, step in zip(frames, steps, strict=True):
        while (lower := step.lower_once(lowered))._name != step._name:
            step = lower
        tasks.update(step.__dask_graph__())
        keys[name] = step.__dask_keys__()
    layer = f"partitions-{tokenize(keys)}"
    graph = HighLevelGraph.from_collections(layer, tasks, dependencies=())
    return {name: [Delayed(key, graph, layer=layer) for key in own] for name, own in keys.items()}


def sorted_indexes(frame: Any) -> frozenset[str]:
    """Tokens of the indexes that `from_pandas` sorted, which it does without a task."""
    sources = (step for step in frame.expr.walk() if isinstance(step, FromPandas) and step.sort)
    indexes = (source.operand("frame").index for source in sources)
    return frozenset(tokenize(index) for index in indexes if not index.is_monotonic_increasing)
