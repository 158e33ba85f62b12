"""Partial pooling: a fit for each group, shrunk towards their learned mean."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._fits import GroupFit
from ._input import (
    Data,
    Floats,
    NanPolicy,
    as_flag,
    layout_of,
    omits_nan,
    read_design,
    read_labels,
    read_only,
    read_table,
)
from ._input.labels import places_among, show_label
from ._input.penalties import ColumnFinder
from ._posterior_result import Posterior
from ._results import ConvergenceWarning, warn

# With fewer residual degrees of freedom, the groups' fits pass through every row.
_INTERPOLATING = 1e-4


class PooledFit(GroupFit):
    """The result of `pool_groups`: a `GroupFit` whose errors include the mean's uncertainty.

    They take the learned covariance and noise as known. `rss` and `residual_dof` are None.
    """

    __slots__ = ("_between_covariance", "_pooled")

    _between_covariance: Floats
    _pooled: Posterior

    @property
    def pooled(self) -> Posterior:
        """The mean of the groups' coefficients, with its errors and `noise_variance`.

        Its `log_evidence`, `r_squared` and degrees of freedom are those of the whole model.
        """
        return self._pooled

    @property
    def between_covariance(self) -> Floats:
        """Of the `varying` coefficients in their order, then an intercept. It may be singular."""
        return read_only(self._layout.round(self._between_covariance))

    def predict(self, X: ArrayLike, groups: Any) -> Floats:
        """One prediction for each row of X, by its group's fit. A new label takes `pooled`."""
        x, labels = self._read_grouped_rows(X, groups)
        places = places_among(labels.names, self.groups)
        coef, intercept = self._fields["coef"], self._fields["intercept"]
        if (is_new := places < 0).any():
            _require_same_kind(labels.names[0], self.groups[0])
            mean = self._pooled._solution
            coef = np.concatenate([coef, mean.coef.reshape(1, -1, 1)])
            intercept = np.concatenate([intercept, mean.intercept[None]])
            places = np.where(is_new, len(self), places)
        return self._predict_chosen(x, places[labels.ranks][labels.codes], coef, intercept)

    def __repr__(self) -> str:
        return self._describe("groups", "coef", "intercept", "between_covariance")


def _require_same_kind(label: Any, known: Any) -> None:
    """A CSV reader turns the label 1 into "1", which would pass for a new one."""
    if any(isinstance(label, kind) != isinstance(known, kind) for kind in (str, tuple)):
        raise TypeError(
            f"groups holds labels such as {show_label(label)}, but those of the fit are like "
            f"{show_label(known)}"
        )


def pool_groups(
    X: Any,
    y: Any,
    groups: Any,
    *,
    varying: Any = None,
    sample_weight: ArrayLike | None = None,
    fit_intercept: bool = False,
    nan_policy: NanPolicy = "raise",
) -> PooledFit:
    """A fit for each group, with coefficients drawn from one Gaussian that is learnt by REML.

    This is the mixed model `y ~ x + (x | g)` of lme4. A group may have a single row.

    Parameters
    ----------
    X : (n, p)
    y : (n,)
    groups : (n,), or a frame of several columns
        Labels, as for `solve_groups`.
    varying : slice, positions or names
        The columns whose coefficients differ by group; all by default. A fitted intercept always
        does, so `varying=[]` gives random intercepts.
    sample_weight, fit_intercept, nan_policy
        As for `solve`. A group that is left without rows gets the pooled fit.

    Notes
    -----
    X must be numbers, without categories. Dependent columns, a single group, or a y that each group
    fits exactly raise `ValueError`. So does a spread that the data cannot tell from the noise, as
    with one row and an intercept for each group. A `RuntimeWarning` tells of columns that mark the
    groups, which leave a spread undetermined, and of groups whose few rows leave no noise.
    """
    x = read_design(X)
    table = read_table(x, X, y, sample_weight, groups=groups)
    if table.y.size != len(x):
        raise ValueError(f"y has shape {table.y.shape}, but pool_groups fits one target at a time")
    labels = read_labels(groups, len(x))
    fit_intercept = as_flag(fit_intercept, "fit_intercept")
    layout = layout_of(table, omits_nan(nan_policy), fit_intercept)
    finder = ColumnFinder(layout, x.shape[1])
    columns = finder.positions(slice(None) if varying is None else varying, "varying")
    if not (len(columns) or fit_intercept):
        raise ValueError("nothing differs by group; list columns in varying, or fit an intercept")
    data = Data(x, table.y, table.weights, None, layout.omit_nan)
    found = layout.call(_native.core.pool_groups, data, labels, columns, fit_intercept)
    if not found["is_converged"]:
        message = (
            "the search for the covariance stopped before it converged; let fewer columns vary"
        )
        warn(message, ConvergenceWarning)
    if not found["is_determined"]:
        message = (
            "columns of X mark the groups, so part of between_covariance is arbitrary, and so are "
            "the errors of pooled; drop those columns, or let fewer columns vary"
        )
        warn(message, RuntimeWarning)
    size, mean = len(labels.names), found["mean"]
    if mean.statistics["residual_dof"] < _INTERPOLATING:
        message = "the likelihood is greatest with no noise at all; let fewer columns vary"
        warn(message, RuntimeWarning)
    fields = {
        "coef": np.ascontiguousarray(found["coef"][:, :-1, None]),
        "intercept": np.ascontiguousarray(found["coef"][:, -1:]),
        "coef_std": found["coef_std"][:, :-1, None],
        "intercept_std": found["coef_std"][:, -1:],
        "noise_variance": np.full((size, 1), mean.statistics["noise_variance"]),
        "n_samples": found["counts"][:, None],
        "status": np.zeros(size, np.int8),
        "groups": labels.names,
        "group_parts": labels.parts,
        "group_zone": labels.zone,
    }
    errors = "with the learned covariance and noise taken as known"
    fit = PooledFit(fields, layout)
    fit._pooled = Posterior(mean, layout, errors)
    fit._between_covariance = found["between_covariance"]
    return fit
