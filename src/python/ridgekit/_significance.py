"""From estimates and their standard errors to p values and intervals."""

from typing import Any, NamedTuple

import numpy as np

from ._input import Floats, require_number


class Test(NamedTuple):
    """Student's two-sided test that a coefficient is zero, and the interval that goes with it."""

    dof: Floats  # for each problem and target, (..., k) or (..., 1); infinite for the normal
    level: Any  # as the user gave it

    def columns(self, estimate: Floats, std_error: Floats) -> dict[str, Floats]:
        """For arrays of shape (..., n_terms, k)."""
        from scipy import special

        require_number(self.level, "level")
        if not 0 < float(self.level) < 1:
            raise ValueError(
                f"level is {self.level}, but it must lie between 0 and 1, as 0.95 does"
            )
        dof = np.asarray(self.dof)[..., None, :]
        # Many problems have few distinct degrees of freedom, and a quantile is slow to find.
        distinct, places = np.unique(dof, return_inverse=True)
        quantiles = -special.stdtrit(distinct, (1 - float(self.level)) / 2)
        # A level of a category that is fixed at 0 has no statistic.
        with np.errstate(all="ignore"):
            statistic = estimate / std_error
            reach = quantiles[places].reshape(dof.shape) * std_error
        return {
            "statistic": statistic,
            "p_value": 2 * special.stdtr(dof, -np.abs(statistic)),
            "lower": estimate - reach,
            "upper": estimate + reach,
        }
