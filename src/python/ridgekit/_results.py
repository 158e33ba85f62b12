"""What a fit returns."""

import inspect
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._input import (
    ColumnNames,
    Floats,
    Layout,
    is_single,
    is_sparse,
    library_of,
    read_only,
)
from ._long_frame import coefficient_frame
from ._records import Solution

ONE_SCALE = read_only(np.ones(1))
PICKLE_FORMAT = 2
# For an iteration that has not converged.
SPARSE_REMEDY, DESCENT_REMEDY = "scale X or raise alpha", "raise max_iter"
# From this many values, the core's threads round them faster than NumPy does.
_LEAST_SHARED_VALUES = 100_000


def to_single(values: Floats) -> Floats:
    """A float32 copy in C order."""
    if values.size < _LEAST_SHARED_VALUES or values.ndim != 2:
        return values.astype(np.float32, "C")
    return _native.core.to_single(values)


class RankWarning(UserWarning):
    """The data and the prior leave the coefficients undetermined."""


class ConvergenceWarning(UserWarning):
    """An iterative method stopped before it met its tolerance."""


def warn(message: str, category: type[Warning]) -> None:
    """Warns at the line that called into ridgekit."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__package__", "") in (
        __package__,
        f"{__package__}.estimators",
    ):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def warn_about(
    rank_deficient: bool,
    is_converged: bool = True,
    subject: str = "the design is",
    remedy: str = SPARSE_REMEDY,
) -> None:
    if rank_deficient:
        warn(
            f"{subject} rank-deficient, so the minimiser nearest the prior mean is returned; "
            "drop dependent columns or penalise them for a unique fit",
            RankWarning,
        )
    if not is_converged:
        warn(f"the iteration stopped before it met its tolerance; {remedy}", ConvergenceWarning)


def check_pickle_format(found: int, name: str) -> None:
    if found > PICKLE_FORMAT:
        raise ValueError(
            f"this {name} was pickled in format {found}, and this release reads up to format "
            f"{PICKLE_FORMAT}; upgrade ridgekit"
        )


def csr_predictions(X: Any, coef: Floats, intercept: float) -> Floats | None:
    """In float64, without a copy of X. None where the general route must compute, or complain."""
    if coef.ndim != 1 or not is_sparse(X) or X.format != "csr":
        return None
    if X.shape != (len(X.indptr) - 1, len(coef)):
        return None
    return _native.core.csr_predictions(X.data, X.indptr, X.indices, coef, intercept)


class Result:
    """Immutable through read-only properties, and pickled as plain data with a format version.

    The state has a key for each stored attribute, `"_layout"` and `"format"`. An older format opens
    with its own answers, and None for the members that it lacks. A newer one raises `ValueError`.
    """

    __slots__ = ("_layout",)
    _layout: Layout

    @property
    def feature_names(self) -> ColumnNames:
        """A name for each coefficient, such as `"firm=A"` for a level. None if X had no names."""
        return self._layout.feature_names

    @property
    def target_names(self) -> ColumnNames:
        """A name for each target. None if Y had no names."""
        return self._layout.target_names

    def __getstate__(self) -> dict[str, Any]:
        names = [name for cls in type(self).__mro__[:-1] for name in vars(cls)["__slots__"]]
        state = {name: getattr(self, name) for name in names if not name.startswith("_cached")}
        return {**state, "_layout": self._layout.to_plain(), "format": PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_pickle_format(state["format"], type(self).__name__)
        for name, value in (self._from_format_1(state) if state["format"] == 1 else state).items():
            if name != "format":
                setattr(self, name, Layout.from_plain(value) if name == "_layout" else value)

    @classmethod
    def _from_format_1(cls, state: dict[str, Any]) -> dict[str, Any]:
        return state

    def _describe(self, *fields: str) -> str:
        lines = [type(self).__name__ + "("]
        for field in fields:
            value, lead = getattr(self, field), f"    {field}="
            if isinstance(value, np.ndarray | np.floating):
                text = np.array2string(np.asarray(value), separator=", ", prefix=lead, threshold=40)
            else:
                text = repr(value)
            lines.append(f"{lead}{text},")
        return "\n".join([*lines, ")"])


class Fit(Result):
    """The coefficients of one fit. Immutable and picklable; it holds no reference to the data."""

    __slots__ = ("_solution",)

    def __init__(self, solution: Solution, layout: Layout) -> None:
        self._solution = solution
        self._layout = layout

    @property
    def coef(self) -> Floats:
        """W, of shape (n_features, n_targets), or (n_features,) for a 1-D Y."""
        coef = self._solution.coef
        return read_only(to_single(coef)) if self._layout.single_precision else coef.view()

    @property
    def intercept(self) -> Any:
        """b, of shape (n_targets,), or a scalar for a 1-D Y. Zero unless it was fitted."""
        return self._layout.present(self._solution.intercept)

    @property
    def rank_deficient(self) -> bool:
        """Whether the minimiser is not unique, so that `coef` is the one nearest the prior mean."""
        return bool(self._solution.rank_deficient)

    @property
    def method(self) -> str:
        """What ran, such as `"cholesky"` or `"dual+cholesky+refinement"`."""
        return self._solution.method

    @property
    def n_samples(self) -> Any:
        """The usable rows of each target, in the shape of `intercept`. With none, it has NaN."""
        counts = self._solution.n_samples
        return self._layout.present_counts(
            None if counts is None else np.full(len(self._solution.intercept), counts)
        )

    def predict(self, X: ArrayLike) -> Floats:
        """`X @ coef + intercept`, for X of shape (n_rows, n_features), summed in float64.

        NaN in X is an error, unless the fit had `nan_policy="omit"`: that row then predicts NaN.
        The result is float32 if both this X and the fit's are. A frame must have the fit's columns,
        in their order.

        A new level of a category takes the prior of its own label, or else of the column's, or else
        the one that all known levels share. It is an error if there is none, if that leaves it
        unpenalised, or if it is text where the fit had other levels, or the reverse.
        """
        coef, intercept = self._solution.coef, self._solution.intercept
        layout, core = self._layout, _native.core
        options = layout.omit_nan, layout.single_precision
        is_unnamed = layout.feature_names is None and layout.categories is None
        if is_unnamed and (out := core.plain_predictions(X, coef, intercept, *options)) is not None:
            return out
        if (
            layout.categories is None
            and not library_of(X)
            and (out := csr_predictions(X, coef, intercept[0])) is not None
        ):
            return layout.round(out) if is_single(X) else out
        rows = layout.read_new_rows(X, len(coef))
        if not rows.levels:
            return layout.call_on_new_rows(core.predictions, rows.x, coef, intercept, *options)
        unrounded = layout.call_on_new_rows(
            core.predictions, rows.x, coef.reshape(len(coef), -1), intercept, layout.omit_nan, False
        )
        rows.add_new_levels(unrounded)
        return layout.present_predictions(unrounded, rows.x)

    def _frame_fields(self) -> dict[str, tuple[Floats, Floats]]:
        coef, intercept = self._solution.coef, self._solution.intercept
        return {"estimate": (coef.reshape(len(coef), -1), intercept)}

    def to_frame(self) -> Any:
        """A row for each coefficient and a fitted intercept: `term`, `estimate` and, for a 2-D Y,
        `target`. It is a polars frame if X was one, and otherwise a pandas frame.
        """
        return coefficient_frame(None, self._frame_fields(), self._layout)

    @classmethod
    def _from_format_1(cls, state: dict[str, Any]) -> dict[str, Any]:
        return {**state, "_solution": (*state["_solution"], None)}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_solution": tuple(self._solution)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._solution = Solution(*self._solution)
        read_only(self._solution.coef)
        read_only(self._solution.intercept)

    def __repr__(self) -> str:
        return self._describe("coef", "intercept", "rank_deficient", "method")


def spread_solution(solution: Solution, layout: Layout) -> Solution:
    return solution._replace(coef=layout.spread(solution.coef)) if layout.categories else solution


def fit_of_path(path: Solution, layout: Layout) -> Fit:
    """From a path with one scale."""
    coef = layout.spread(path.coef[:, 0] if layout.vector_target else path.coef)
    return Fit(path._replace(coef=coef, rank_deficient=bool(path.rank_deficient.any())), layout)
