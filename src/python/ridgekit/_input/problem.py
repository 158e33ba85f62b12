"""From the arguments of one fit to what the core takes."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .alignment import RowAxis, align
from .arrays import Array, is_single
from .categories import Categories, incomplete_rows
from .design import MixedColumns, read_features
from .frames import column_names, dimensions_of, plain_parts, row_index
from .kinds import library_of
from .layout import Layout
from .level_priors import Prior, fix_first_levels, new_level_priors
from .model import Model, ModelArguments, argument_shapes, read_model
from .row_covariance import SampleCovariance, read_row_covariance
from .rows import (
    Data,
    Table,
    check_dimensions,
    check_indexes,
    check_rows,
    check_target_shape,
    read_table,
    read_weights,
)
from .scalars import omits_nan
from .values import as_array, with_shape


class Problem(NamedTuple):
    data: Data
    model: Model
    layout: Layout


class Lasso(NamedTuple):
    """What `solve_lasso` adds to the model."""

    l1: Any
    positive: bool


def read_fit_table(X: Any, Y: Any, sample_weight: Any, **more: Any) -> Table:
    """For a single fit, whose X may have categories."""
    is_labelled = more or (sample_weight is not None and library_of(sample_weight))
    if not is_labelled and (of_y := plain_parts(Y)) and (of_x := plain_parts(X)):
        (x, names, index), (y, targets, of_targets) = of_x, of_y
        if x.ndim == 2 and x.size:
            if index is None:
                index = of_targets
            elif of_targets is not None:
                check_indexes("X", index, "Y", of_targets)
            n = len(x)
            check_target_shape(y, n)
            weights = read_weights(sample_weight, n, y.size // n, targets)
            return Table(x, y, weights, names, targets, library_of(X) == "polars", index)
    return read_table(read_features(X), X, Y, sample_weight, **more)


def layout_of(table: Table, omit_nan: bool, has_intercept: bool) -> Layout:
    x, y, _, names, target_names, is_polars, _ = table
    return Layout(
        y.ndim == 1, is_single(x), names, omit_nan, target_names, has_intercept, is_polars
    )


def _complete_rows(columns: MixedColumns, y: Array) -> Array:
    """Those that `nan_policy="omit"` keeps."""
    is_complete = ~incomplete_rows(columns) & ~np.isnan(y).reshape(len(y), -1).all(axis=1)
    return np.asarray(is_complete)


def _find_levels(columns: MixedColumns, is_kept: Array | None, layout: Layout) -> Layout:
    categories = Categories.of(columns, layout.feature_names, is_kept)
    for j, block in categories.categorical():
        if block.start == block.stop:
            raise ValueError(
                f"there is no row to fit: column {categories.column_name(j)!r} of X is missing "
                "in every row that has the other values"
            )
    return layout._replace(feature_names=categories.feature_names(), categories=categories)


def _without_fixed(model: Model, l1: Array | None, is_kept: Array) -> tuple[Model, Array | None]:
    if is_kept.all():
        return model, l1
    if not is_kept.any():
        # The core needs a column, so it gets an empty one with a prior.
        unit = {"alpha": np.ones(1), "prior_precision": None, "prior_target_precision": None}
        return model._replace(prior_mean=None, **unit), None if l1 is None else np.zeros(1)  # type: ignore[arg-type]
    mean, precision = model.prior_mean, model.prior_precision
    model = model._replace(
        prior_mean=None if mean is None else mean[is_kept],
        prior_precision=None
        if precision is None
        else precision[np.ix_(*[is_kept] * precision.ndim)],
    )
    return model, l1[is_kept] if l1 is not None and l1.ndim else l1


def _prior_of(model: Model, l1: Array | None) -> Prior:
    return Prior(
        model.alpha, model.prior_mean, model.prior_precision, model.prior_target_precision, l1
    )


def build_problem(
    table: Table,
    alpha: Any,
    arguments: ModelArguments,
    lasso: Lasso | None = None,
    precision_of: Callable[[Layout, int], Array] | None = None,
) -> tuple[Problem, Array | None]:
    """The problem, and the lasso's l1 for the columns that the core sees.

    `precision_of` makes the prior precision from the layout and the number of coefficients.
    """
    x, y, weights = table[:3]
    omit_nan = omits_nan(arguments.get("nan_policy", "raise"))
    layout = layout_of(table, omit_nan, arguments.get("fit_intercept", False))
    (n, p), k, is_kept = x.shape, y.size // len(y), None
    if isinstance(x, MixedColumns):
        is_kept = _complete_rows(x, y) if omit_nan else None
        layout = _find_levels(x, is_kept, layout)
        p = len(layout.feature_names or ())
    model = _native.core.plain_model(alpha, arguments, k)
    if model and not (isinstance(x, MixedColumns) or lasso or precision_of):
        return Problem(Data(x, y, weights, None, omit_nan), model, layout), None
    axes = layout.axes(rows=RowAxis(table.row_index))
    model = model or read_model(alpha, arguments, k, argument_shapes((p, *y.shape[1:]), n), axes)
    if precision_of:
        model = model._replace(prior_precision=precision_of(layout, p))
    l1 = row_noise = None
    if lasso:
        l1 = with_shape(align(lasso.l1, "l1", axes), "l1", {"a scalar": (), "(n_features,)": (p,)})
    if model.noise is not None and model.noise.ndim == 3:
        row_noise, model = model.noise, model._replace(noise=None)
    if isinstance(x, MixedColumns):
        assert layout.categories
        prior, is_positive = _prior_of(model, l1), bool(lasso and lasso.positive)
        given = {**arguments, "l1": lasso and lasso.l1}
        priors = new_level_priors(layout.categories, prior, given, axes, k, is_positive)
        categories = layout.categories._replace(priors=priors)
        # Under a bound, a level fixed at 0 would also keep the others from lying below it.
        if not is_positive:
            is_used = np.ones(n, bool) if is_kept is None else is_kept
            if weights is not None:
                is_used = is_used & (weights > 0).reshape(n, -1).any(axis=1)
            categories = fix_first_levels(categories, x, is_used, prior, model.fit_intercept)
        model, l1 = _without_fixed(model, l1, categories.sources >= 0)
        x, layout = categories.encode(x, True, omit_nan), layout._replace(categories=categories)
    return Problem(Data(x, y, weights, row_noise, omit_nan), model, layout), l1


def with_row_covariance(problem: Problem, table: Table, covariance: SampleCovariance) -> Problem:
    if covariance is None:
        return problem
    found = read_row_covariance(covariance, len(table.y), table.row_index)
    return problem._replace(data=problem.data._replace(row_covariance=found))


def read_problem(
    X: Any, Y: Any, alpha: Any, arguments: ModelArguments, covariance: SampleCovariance = None
) -> Problem:
    if covariance is None and (problem := _native.core.plain_problem(X, Y, alpha, arguments)):
        return problem
    table = read_fit_table(X, Y, arguments.get("sample_weight"))
    return with_row_covariance(build_problem(table, alpha, arguments)[0], table, covariance)


@contextlib.contextmanager
def without_nan_policy(advice: str) -> Iterator[None]:
    """For an entry point that does not take that keyword, and so must not advise it."""
    try:
        yield
    except ValueError as error:
        error.args = (re.sub(r";[^;]*nan_policy=.*", f"; {advice}", str(error)),)
        raise


class Features:
    """A problem without its targets, which come later and any number of times."""

    def __init__(
        self, X: Any, alpha: Any, arguments: ModelArguments, covariance: SampleCovariance
    ) -> None:
        x, weights = read_features(X), arguments.get("sample_weight")
        n = x.shape[0]
        self._alpha = with_shape(alpha, "alpha", {"a scalar": ()})
        if weights is not None:
            with_shape(weights, "sample_weight", {"a scalar": (), "(n_samples,)": (n,)})
        table = read_table(x, X, np.broadcast_to(0.0, n), weights)
        problem = build_problem(table, self._alpha, arguments)[0]
        self.problem = with_row_covariance(problem, table, covariance)
        self.shape = n, len(self.problem.layout.feature_names or range(x.shape[1]))
        self._precision = arguments.get("prior_precision")
        self._index, self._dimensions = table.row_index, dimensions_of(X)
        self._index_owner = "sample_weight" if row_index(X) is None else "X"

    def with_targets(self, Y: Any, prior_mean: Any, **more: Any) -> Problem:
        """`more` are the other arguments that follow the rows."""
        data, model, layout = self.problem
        n, p = self.shape
        y = as_array(Y, "Y")
        for name, value in {"Y": Y, **more}.items():
            check_dimensions(self._dimensions, name, value)
            if self._index is not None and (index := row_index(value)) is not None:
                check_indexes(self._index_owner, self._index, name, index)
        if more:
            check_rows(Y=Y, **more)
        check_target_shape(y, n)
        layout = layout._replace(vector_target=y.ndim == 1, target_names=column_names(Y))
        categories, k = layout.categories, y.size // n
        if prior_mean is not None or categories:
            given: Any = {"prior_mean": prior_mean, "prior_precision": self._precision}
            axes = layout.axes()
            model = read_model(self._alpha, given, k, argument_shapes((p, *y.shape[1:]), n), axes)
            if categories:
                priors = new_level_priors(categories, _prior_of(model, None), given, axes, k, False)
                layout = layout._replace(categories=categories._replace(priors=priors))
                model = _without_fixed(model, None, categories.sources >= 0)[0]
        return Problem(data._replace(y=y), model, layout)
