"""A fit for each group of the rows of a long table."""

from typing import Any, Unpack

from numpy.typing import ArrayLike

from . import _native
from ._fits import GroupFit
from ._input import (
    Errors,
    GroupAxis,
    ModelArguments,
    read_design,
    read_labels,
    read_table,
)
from ._many import fill_fields, read_long_table, read_request


def solve_groups(
    X: Any,
    Y: Any,
    groups: Any,
    alpha: ArrayLike,
    *,
    min_periods: int = 1,
    return_std: bool = False,
    errors: Errors = None,
    **model: Unpack[ModelArguments],
) -> GroupFit:
    """`solve` for each group of the rows of a long table.

    Parameters
    ----------
    X : (n, p)
    Y : (n,) or (n, k)
    groups : (n,), or a frame of several columns
        Labels of any sortable type, in any order. Problems follow the labels sorted by value, even
        for a categorical, whose unused categories are left out. A missing label is an error.
    alpha, min_periods, return_std, errors, **model
        As for `solve_batch`, but weights and noise per row have the shapes of `solve`.
        A frame indexed by group gives a value for each group.

    Notes
    -----
    In a frame of values per group, the index is the group, whose levels may come in any order if
    they are named after the key's columns. The columns are:

    - for `alpha`, the targets, or one column for all;
    - for a diagonal precision or noise, or the `prior_mean` of a 1-D Y, the features or targets;
    - for a full matrix, or the `prior_mean` of a 2-D Y, the matrix's columns. Its rows are then the
      last level of the index, as from `groupby(...).cov()`.
    """
    x = read_design(X)
    table = read_table(x, X, Y, model.get("sample_weight"), groups=groups)
    labels = read_labels(groups, len(x))
    data, stacked, layout, shape = read_long_table(
        x, table, alpha, model, len(labels.names), GroupAxis(labels.names, labels.parts)
    )
    request = read_request(min_periods, return_std, errors)
    fields = fill_fields(
        lambda out: layout.call(_native.core.solve_groups, data, stacked, out, request, labels),
        data,
        stacked,
        shape,
        request,
        "groups",
    )
    shown = {"groups": labels.names, "group_parts": labels.parts, "group_zone": labels.zone}
    return GroupFit({**fields, **shown}, layout)
