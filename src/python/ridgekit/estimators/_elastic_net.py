"""The lasso and the elastic net, on scikit-learn's scale."""

import numbers
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model

from .. import _native
from .._input import (
    Array,
    Floats,
    as_array,
    is_single,
    is_sparse,
    read_alphas,
    read_number,
    with_shape,
)
from .._lasso import lasso_path
from .._records import LassoPath
from .._results import DESCENT_REMEDY, ONE_SCALE
from ._base import warn_if_unconverged
from ._linear import LinearRegressor, sweep_limit
from ._rules import ARRAY, COUNT, FLAG, FRACTION, NON_NEGATIVE, NONE, RANDOM_STATE, Rule, one_of

DESCENT_RULES = {
    "copy_X": FLAG,
    "fit_intercept": FLAG,
    "max_iter": COUNT,
    "positive": FLAG,
    "random_state": RANDOM_STATE,
    "selection": one_of("cyclic", "random"),
    "tol": NON_NEGATIVE,
}

# scikit-learn's grids go no lower.
_LEAST_ALPHA = 1e-15


def alpha_grid(entry_point: float, l1_ratio: float, eps: float, count: int) -> Floats:
    """From the least alpha that leaves every coefficient at zero, down to `eps` times that."""
    if l1_ratio == 0:
        raise ValueError(
            "Automatic alpha grid generation is not supported for l1_ratio=0. Please supply a grid "
            "by providing your estimator with the appropriate `alphas=` argument."
        )
    largest = entry_point / l1_ratio
    if largest <= _LEAST_ALPHA:
        return np.full(count, _LEAST_ALPHA)
    return np.geomspace(largest, largest * read_number(eps, "eps", 0), count)


def require_path_memory(count: int, n_features: int) -> None:
    _native.core.require_memory(min(abs(count), 2**63) * n_features, "the path", "use fewer alphas")


class ElasticNet(LinearRegressor, linear_model.ElasticNet):  # type: ignore[misc]
    """Minimise `Σ m e² / (2 Σ m) + alpha l1_ratio ‖w‖₁ + alpha (1 − l1_ratio) ‖w‖² / 2`.

    Parameters
    ----------
    alpha, l1_ratio : float
    fit_intercept, positive : bool
    max_iter : int
        The most sweeps of coordinate descent, each over a working set of columns.
    tol : float
        Bounds the relative error of each coefficient, and the duality gap as a share of the
        objective at zero.
    warm_start : bool
        Whether to start from the last `coef_`, if its shape still fits.
    precompute, copy_X, random_state, selection
        Accepted, and without effect: X is only read, and the method follows from the data.

    Attributes
    ----------
    coef_ : (n_features,) for one target, or else (n_targets, n_features)

    intercept_, dual_gap_ : float or (n_targets,)
    n_iter_ : int, or a list with one for each target
    n_features_in_, feature_names_in_

    Notes
    -----
    With `alpha=0` it solves least squares directly, where scikit-learn warns and iterates.
    """

    _rules: ClassVar[dict[str, Rule]] = DESCENT_RULES | {
        "alpha": NON_NEGATIVE,
        "l1_ratio": FRACTION,
        "max_iter": COUNT | NONE,
        "precompute": FLAG | ARRAY,
        "warm_start": FLAG,
    }

    def fit(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None, check_input: bool = True
    ) -> Self:
        """Fit X (n, p), dense or sparse, to each column of y. The input is always checked."""
        self._with_rows(self._fit, X, y, sample_weight)
        return self

    def _descend(
        self, x: Any, y: Array, weights: Array | None, scales: Floats, start: Array | None
    ) -> LassoPath:
        """A fit at `alpha` times each scale, with the gaps on scikit-learn's scale."""
        total = len(y) if weights is None else float(weights.sum(dtype=np.float64))
        strength, ratio = total * float(self.alpha), float(self.l1_ratio)
        if start is not None and not np.isfinite(start).all():
            raise ValueError("the coefficients to start from must be finite")
        result = lasso_path(
            *self._problem(x, y, weights, strength * (1 - ratio)),
            np.array([2 * strength * ratio]),
            positive=bool(self.positive),
            tol=float(self.tol),
            max_iter=sweep_limit(self.max_iter),
            scales=scales,
            start=start,
        )
        warn_if_unconverged(result.path.is_converged, DESCENT_REMEDY)
        return result._replace(sweeps=result.sweeps.astype(int), gaps=result.gaps / (2 * total))

    def _fit(self, x: Any, y: Array, weights: Array | None) -> None:
        k, start = y.size // len(y), None
        if self.warm_start and hasattr(self, "coef_"):
            last = np.atleast_2d(self.coef_)
            start = last.T if last.shape == (k, x.shape[1]) else None
        path, sweeps, gaps = self._descend(x, y, weights, ONE_SCALE, start)
        self._set_coefficients(path.coef, path.intercept, y.ndim, is_single(x))
        gaps = gaps.astype(self.coef_.dtype)
        self.n_iter_ = sweeps.tolist() if k > 1 else int(sweeps[0])
        self.dual_gap_ = gaps if k > 1 else gaps[0]

    @staticmethod
    def path(
        X: Any,
        y: Any,
        *,
        l1_ratio: float = 0.5,
        eps: float = 1e-3,
        n_alphas: int | None = None,
        alphas: Any = None,
        coef_init: ArrayLike | None = None,
        return_n_iter: bool = False,
        **params: Any,
    ) -> tuple[Any, ...]:
        """Falling alphas, their coefficients (n_features, n_alphas) and gaps, with no intercept.

        `alphas` is the values or their count, 100 by default. `params` are those of `ElasticNet`.
        A 2-D y means the multi-task penalty, another model, and goes to scikit-learn's `enet_path`.

        For a 1-D y it takes no `sample_weight`, `X_offset`, `X_scale` or `do_screening`.
        """
        if is_sparse(y) or np.ndim(y) == 2:
            # Only what was given, as the defaults of these two differ between its releases.
            given = {"n_alphas": n_alphas, "alphas": alphas}
            params |= {name: value for name, value in given.items() if value is not None}
            params |= {"eps": eps, "coef_init": coef_init, "return_n_iter": return_n_iter}
            return tuple(linear_model.enet_path(X, y, l1_ratio=l1_ratio, **params))
        if alphas is None:
            alphas = 100 if n_alphas is None else n_alphas
        for without_effect in ("precompute", "Xy", "verbose", "check_input"):
            params.pop(without_effect, None)
        net = ElasticNet(1.0, l1_ratio=l1_ratio, fit_intercept=False, **params)

        def follow(x: Any, target: Array, weights: Array | None) -> tuple[Any, ...]:
            if isinstance(alphas, numbers.Integral):
                require_path_memory(int(alphas), x.shape[1])
                slopes = x.T @ target.astype(np.float64) / len(target)
                entry_point = (slopes if net.positive else abs(slopes)).max()
                grid = alpha_grid(entry_point, l1_ratio, eps, int(alphas))
            else:
                grid = as_array(alphas, "alphas")
            grid, start = np.sort(read_alphas(grid))[::-1], None
            if coef_init is not None:
                start = with_shape(coef_init, "coef_init", {"(n_features,)": x.shape[1:]})[:, None]
            path, sweeps, gaps = net._descend(x, target, weights, grid, start)
            coefs = path.coef.astype(np.float32 if is_single(x) else np.float64)
            return (grid, coefs, gaps, sweeps.tolist())[: 4 if return_n_iter else 3]

        return net._with_rows(follow, X, y, None)


class Lasso(ElasticNet, linear_model.Lasso):  # type: ignore[misc]
    """Minimise `Σ m e² / (2 Σ m) + alpha ‖w‖₁`. It is `ElasticNet` with `l1_ratio=1`."""
