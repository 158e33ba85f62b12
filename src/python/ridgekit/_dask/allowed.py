"""The functions of Dask's frames that are known to keep rows in order.

Whatever is not listed counts as a shuffle. So if Dask adds or moves a function, the cost is a
refusal, and never a fit of the wrong pairs.
"""

import functools
from typing import Any

from dask.utils import methodcaller


def _words(text: str, prefix: str = "") -> frozenset[str]:
    return frozenset(prefix + word for word in text.split())


# Of pandas. Dask maps the reductions over partitions to reduce each row, or to get a statistic.
ROW_FOR_ROW_METHODS = _words(
    """abs add_prefix add_suffix all any apply astype between bfill case_when clip combine
    combine_first copy count cummax cummin cumprod cumsum diff eval ffill fillna isin isna map mask
    max mean median min notnull prod rename rename_axis replace reset_index round sem shift std sum
    to_frame to_series to_timestamp var where"""
)
_METHODS = ROW_FOR_ROW_METHODS | _words("dropna head query tail")

# Modules, classes and functions.
_PLACES = (
    _words(
        """_pyarrow categorical dispatch io rolling utils
        core._concat core.apply_and_enforce core.safe_head core.split_evenly
        methods.assign methods.boundary_slice methods.concat methods.fillna_check methods.loc
        methods.mean_aggregate methods.try_loc methods.values
        methods.cummax_aggregate methods.cummin_aggregate methods.cumprod_aggregate
        methods.cumsum_aggregate shuffle.drop_overlap shuffle.get_overlap""",
        "dask.dataframe.",
    )
    | _words(
        """_accessor _categorical _concat _cumulative _dummies _quantile _rolling datasets io
        _expr.ColumnsSetter _expr.Drop _expr.MethodOperator _expr.RenameFrame _expr.RenameSeries
        _expr.ToDatetime _expr.VarColumns _expr._combined_parts _expr._overlap_chunk
        _expr._return_input _expr.assign
        _reductions.Count _reductions.Len _reductions.Max _reductions.Min _reductions.Sum
        _reductions.Var _shuffle.SetIndexBlockwise""",
        "dask.dataframe.dask_expr.",
    )
    # A cluster rechunks arrays with the machinery of its shuffle.
    | _words("_core _rechunk", "distributed.shuffle.")
)

# Elsewhere, as in `dask.array` or the caller's own code, the order of the rows is what was asked.
_FREE_TO_REORDER = {"dask.dataframe", "dask.bag", "distributed.shuffle"}


def keeps_order(function: Any) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, methodcaller):
        return function.method in _METHODS
    if isinstance(owner := getattr(function, "__self__", None), type):
        function = owner
    named = function if hasattr(function, "__qualname__") else type(function)
    return _is_allowed(f"{getattr(named, '__module__', '')}.{named.__qualname__}")


@functools.lru_cache(1024)
def _is_allowed(path: str) -> bool:
    parts = path.split(".")
    places = {".".join(parts[: i + 1]) for i in range(len(parts))}
    return bool(places & _PLACES) or not places & _FREE_TO_REORDER
