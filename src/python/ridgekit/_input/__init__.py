"""From whatever users hold to arrays, names, codes and times. Every entry point reads here."""

from .alignment import Axes, Axis, GroupAxis, RowAxis
from .arrays import (
    Array,
    ColumnNames,
    Floats,
    Lazy,
    Rows,
    Shape,
    is_core_type,
    is_foreign,
    is_single,
    object_vector,
    read_only,
)
from .categories import unknown_prior
from .design import dense_features, read_dense_design, read_design
from .frames import column_names, dataset_as_array, is_polars, row_index
from .kinds import is_dask, is_instance, is_masked, is_sparse, library_of
from .labels import Labels, find_labels, one_group, read_labels, text_labels
from .layout import Layout
from .model import (
    Model,
    ModelArguments,
    NanPolicy,
    PriorArguments,
    argument_shapes,
    read_alphas,
    read_model,
)
from .problem import Lasso, Problem, build_problem, layout_of, read_fit_table, read_problem
from .rows import (
    Data,
    Table,
    check_columns,
    check_names,
    check_rows,
    check_stacks,
    check_targets,
    index_difference,
    read_table,
)
from .scalars import as_flag, is_finite, omits_nan, read_count
from .times import ENDLESS, read_times
from .values import as_array, refuse_dates, with_shape

__all__ = [
    "ENDLESS",
    "Array",
    "Axes",
    "Axis",
    "ColumnNames",
    "Data",
    "Floats",
    "GroupAxis",
    "Labels",
    "Lasso",
    "Layout",
    "Lazy",
    "Model",
    "ModelArguments",
    "NanPolicy",
    "PriorArguments",
    "Problem",
    "RowAxis",
    "Rows",
    "Shape",
    "Table",
    "argument_shapes",
    "as_array",
    "as_flag",
    "build_problem",
    "check_columns",
    "check_names",
    "check_rows",
    "check_stacks",
    "check_targets",
    "column_names",
    "dataset_as_array",
    "dense_features",
    "find_labels",
    "index_difference",
    "is_core_type",
    "is_dask",
    "is_finite",
    "is_foreign",
    "is_instance",
    "is_masked",
    "is_polars",
    "is_single",
    "is_sparse",
    "layout_of",
    "library_of",
    "object_vector",
    "omits_nan",
    "one_group",
    "read_alphas",
    "read_count",
    "read_dense_design",
    "read_design",
    "read_fit_table",
    "read_labels",
    "read_model",
    "read_only",
    "read_problem",
    "read_table",
    "read_times",
    "refuse_dates",
    "row_index",
    "text_labels",
    "unknown_prior",
    "with_shape",
]
