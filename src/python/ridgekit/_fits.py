"""Results that hold many fits."""

import enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._input import (
    Array,
    Floats,
    Labels,
    Layout,
    Rows,
    check_columns,
    check_names,
    check_rows,
    column_names,
    dense_features,
    find_labels,
    is_sparse,
    library_of,
    read_count,
    read_labels,
    read_only,
)
from ._long_frame import Key, coefficient_frame
from ._records import Solution
from ._results import Result, warn_about
from ._significance import Test


class Status(enum.IntEnum):
    """How one problem of many fared."""

    OK = 0
    """The minimiser is unique."""
    RANK_DEFICIENT = 1
    """It is not, and the one nearest the prior mean is given."""
    NO_DATA = 2
    """No target has enough usable rows, and the results are NaN."""
    MISSING_TARGET = 3
    """Some targets have too few, and only their results are NaN. It hides `RANK_DEFICIENT`."""


class Fits(Result):
    """What the results of many fits share. The first axis of each field runs over the problems.

    The standard errors and the statistics are None without `return_std` or `errors`. They mean
    what they do in `Posterior`, and are NaN where no residual degrees of freedom are left.
    """

    __slots__ = ("_fields",)

    def __init__(self, fields: dict[str, Any], layout: Layout) -> None:
        self._fields, self._layout = fields, layout

    def _field(self, name: str) -> Any:
        values = self._fields.get(name)
        if values is None:
            return None
        return read_only(values) if values.ndim == 1 else self._layout.present(values)

    @property
    def coef(self) -> Any:
        """W, of shape (n_problems, n_features, n_targets), less the last axis for a 1-D Y."""
        return self._field("coef")

    @property
    def intercept(self) -> Any:
        """b, of shape (n_problems, n_targets), less the last axis for a 1-D Y."""
        return self._field("intercept")

    @property
    def status(self) -> Array:
        """A `Status` value for each problem."""
        return read_only(self._fields["status"])

    @property
    def n_samples(self) -> Any:
        """The usable rows of each target, in the shape of `intercept`."""
        return self._layout.present_counts(self._fields.get("n_samples"))

    @property
    def coef_std(self) -> Any:
        """The standard errors of `coef`."""
        return self._field("coef_std")

    @property
    def intercept_std(self) -> Any:
        """The standard errors of `intercept`."""
        return self._field("intercept_std")

    @property
    def noise_variance(self) -> Any:
        """In the shape of `intercept`. None with noise per row."""
        return self._field("noise_variance")

    @property
    def rss(self) -> Any:
        """In the shape of `intercept`, or with a given noise one χ² for each problem."""
        return self._field("rss")

    @property
    def residual_dof(self) -> Any:
        """In the shape of `rss`."""
        return self._field("residual_dof")

    @property
    def r_squared(self) -> Any:
        """Weighted, and about the mean if there is an intercept. In the shape of `intercept`."""
        return self._field("r_squared")

    def _read_new_rows(self, X: ArrayLike) -> Rows:
        return self._layout.read_new_rows(X, self._fields["coef"].shape[1]).x

    def _predict_chosen(self, x: Rows, choices: Array, coef: Floats, intercept: Floats) -> Floats:
        out = np.empty((len(x), coef.shape[2]))
        self._layout.call(
            _native.core.predict_chosen, x, choices, coef, intercept, self._layout.omit_nan, out
        )
        return self._layout.present_predictions(out, x)

    def _problem_keys(self) -> list[Key]:
        if "alphas" in self._fields:
            return [Key("alpha", self._fields["alphas"])]
        return [Key("problem", np.arange(len(self)))]

    def to_frame(self, level: float = 0.95) -> Any:
        """A row for each estimate of each problem, as in `Fit.to_frame`.

        The problem is given by `alpha` on a path, `problem` in a batch, `group` for groups, and
        `row`, with any `group` and `time`, for windows. Standard errors add `std_error`,
        `statistic`, `p_value`, and the interval from `lower` to `upper` at this `level`.
        """
        own = self._fields
        fields = {"estimate": (own["coef"], own["intercept"])}
        test = None
        if "coef_std" in own:
            fields["std_error"] = own["coef_std"], own["intercept_std"]
            # Only a noise estimated from a problem's own residuals has a count for each target.
            dof = own.get("residual_dof")
            is_own = dof is not None and dof.ndim > 1
            test = Test(own["residual_dof"] if is_own else np.full((len(self), 1), np.inf), level)
        return coefficient_frame(self._problem_keys(), fields, self._layout, test)

    def __len__(self) -> int:
        return len(self.status)

    def __repr__(self) -> str:
        return self._describe("coef", "intercept", "status")


class BatchFit(Fits):
    """The result of `solve_batch` and `solve_path`. Its errors are None without `return_std`."""

    __slots__ = ()

    def predict(self, X: ArrayLike) -> Floats:
        """From X of shape (n_problems, m, p) or one shared (m, p), predictions (n_problems, m, k).

        The last axis is dropped for a 1-D Y. A problem without data predicts NaN.
        """
        coef, intercept = self._fields["coef"], self._fields["intercept"]
        layout, rows = self._layout, None
        if is_sparse(X) or (library_of(X) and getattr(X, "ndim", 2) < 3):
            rows = layout.read_new_rows(X, coef.shape[1])
        x = rows.x if rows else self._read_stack(X)
        out = np.empty((len(self), x.shape[-2], coef.shape[2]))
        layout.call_on_new_rows(
            _native.core.predict_batch, x, coef, intercept, layout.omit_nan, out
        )
        if rows:
            rows.add_new_levels(out)
        return layout.present_predictions(out, x)

    def _read_stack(self, X: ArrayLike) -> Array:
        x = dense_features(X, "X")
        if x.ndim not in (2, 3) or (x.ndim == 3 and len(x) not in (1, len(self))):
            raise ValueError(
                f"X has shape {x.shape}, but it must be (n_rows, n_features) or "
                f"({len(self)}, n_rows, n_features)"
            )
        check_columns(
            column_names(X), x.shape[-1], self._fields["coef"].shape[1], self.feature_names
        )
        return x


class GroupFit(Fits):
    """The result of `solve_groups`."""

    __slots__ = ()

    @property
    def groups(self) -> Array:
        """The sorted labels, one for each problem."""
        return read_only(self._fields["groups"])

    def predict(self, X: ArrayLike, groups: Any) -> Floats:
        """One prediction for each row of X (m, p), by the fit of its label in `groups` (m,).

        A label that the fit has not seen is an error.
        """
        (x, labels), own = self._read_grouped_rows(X, groups), self._fields
        choices = find_labels(labels, self.groups)
        return self._predict_chosen(x, choices, own["coef"], own["intercept"])

    def _read_grouped_rows(self, X: ArrayLike, groups: Any) -> tuple[Rows, Labels]:
        x = self._read_new_rows(X)
        check_rows(X=X, groups=groups)
        labels = read_labels(groups, len(x))
        check_names(labels.parts, self._fields.get("group_parts"), "groups", "the fit")
        return x, labels

    def _problem_keys(self) -> list[Key]:
        own = self._fields
        return [Key("group", self.groups, own.get("group_zone"), own.get("group_parts"))]

    def __repr__(self) -> str:
        return self._describe("groups", "coef", "intercept", "status")


class RollingFit(Fits):
    """The result of `solve_rolling`."""

    __slots__ = ()

    def predict(self, X: ArrayLike, *, lag: int) -> Floats:
        """Apply fit i − lag to row i, counting within its group. X has a row for each fit.

        With `times`, `lag` counts distinct times, and a row gets the last fit of that earlier time.
        With `lag=0` the fit has seen the row. Rows with no such fit predict NaN.

        `lag` has no default, so that such a leak is never an accident. Rows match by position.
        """
        x = self._read_new_rows(X)
        if len(x) != len(self):
            raise ValueError(f"X has {len(x)} rows, but it needs one for each of {len(self)} fits")
        codes = self._fields.get("codes", np.zeros(len(x), np.intp))
        groups = np.arange(codes.max() + 1)
        is_tied = self._fields.get("is_tied")
        labels = Labels(codes, groups, groups)
        earlier = _native.core.lagged_rows(labels, is_tied, read_count(lag, "lag", 0))
        return self._predict_chosen(x, earlier, self._fields["coef"], self._fields["intercept"])

    def _problem_keys(self) -> list[Key]:
        own, keys = self._fields, [Key("row", np.arange(len(self)))]
        if "groups" in own:
            labels = own["groups"][own["codes"]]
            keys.append(Key("group", labels, own.get("group_zone"), own["group_parts"]))
        if "times" in own:
            keys.append(Key("time", own["times"], own["time_zone"]))
        return keys


def report_status(
    is_deficient: Array, n_samples: Array, min_periods: int, noun: str, is_converged: bool = True
) -> Array:
    """Warns of the rank-deficient problems, and returns the status of each."""
    count = np.count_nonzero(is_deficient)
    subject = f"{count} of {len(is_deficient)} {noun} {'is' if count == 1 else 'are'}"
    warn_about(bool(count), is_converged, subject)
    status = is_deficient.astype(np.int8)
    is_short = n_samples < min_periods
    if is_short.shape[1] == 1:
        status[is_short[:, 0]] = Status.NO_DATA
    elif is_short.any():
        n_short = is_short.view(np.int8).sum(axis=1)
        status[n_short > 0] = Status.MISSING_TARGET
        status[n_short == is_short.shape[1]] = Status.NO_DATA
    return status


def path_result(parts: list[tuple[Any, Solution, Layout]], alphas: Floats) -> BatchFit:
    """From the path on each selection of the alphas. The first layout is that of the result."""
    size, (_, path, layout) = len(alphas), parts[0]
    is_usual = type(path.n_samples) is int and path.n_samples > 0 and path.is_converged
    if len(parts) == 1 and is_usual and not np.count_nonzero(path.rank_deficient):
        coef = layout.spread(path.coef.reshape(len(path.coef), size, -1))
        counts = np.empty((size, coef.shape[2]), np.intp)
        counts.fill(path.n_samples)
        whole = {
            "coef": coef.swapaxes(0, 1).copy(),
            "intercept": path.intercept.reshape(size, -1),
            "n_samples": counts,
            "status": np.zeros(size, np.int8),
            "alphas": alphas,
        }
        return BatchFit(whole, layout)
    fields: dict[str, Array] = {}
    for chosen, path, layout in parts:
        coef, intercept, count = path.coef, path.intercept, len(alphas[chosen])
        own = {
            "coef": layout.spread(coef.reshape(len(coef), count, -1)).swapaxes(0, 1),
            "intercept": intercept.reshape(count, -1),
            "is_deficient": np.asarray(path.rank_deficient.reshape(count, -1).any(axis=1)),
            "n_samples": np.full((count, len(intercept) // count), path.n_samples),
        }
        for name, values in own.items():
            if name not in fields:
                fields[name] = np.empty((size, *values.shape[1:]), values.dtype)
            fields[name][chosen] = values
    is_converged = all(path.is_converged for _, path, _ in parts)
    status = report_status(fields.pop("is_deficient"), fields["n_samples"], 1, "fits", is_converged)
    return BatchFit({**fields, "status": status, "alphas": alphas}, parts[0][2])
