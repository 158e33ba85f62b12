"""The lasso and the elastic net with alpha chosen by cross-validation."""

import numbers
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import linear_model
from sklearn.model_selection import check_cv
from sklearn.utils import check_scalar, column_or_1d

from .. import _native
from .._cross_validation import read_splits
from .._input import Array, Floats, is_single, read_alphas
from .._results import DESCENT_REMEDY
from ._base import warn_if_unconverged
from ._elastic_net import DESCENT_RULES, ElasticNet, Lasso, alpha_grid, require_path_memory
from ._linear import LinearRegressor, sweep_limit
from ._rules import (
    ARRAY,
    COUNT,
    FLAG,
    FOLDS,
    FRACTION,
    INTEGER,
    NONE,
    POSITIVE,
    VERBOSE,
    Rule,
    one_of,
)
from ._scorers import Metadata
from ._search import route, with_test_weight


def _is_unset(alphas: Any) -> bool:
    """Before scikit-learn 1.9, the default defers to `n_alphas`."""
    return alphas is None or (isinstance(alphas, str) and alphas == "warn")


_ALPHAS = COUNT | ARRAY
_RULES = {
    **DESCENT_RULES,
    "cv": FOLDS,
    "eps": POSITIVE,
    "n_jobs": INTEGER | NONE,
    "precompute": one_of("auto") | ARRAY | FLAG,
    "verbose": VERBOSE,
    "alphas": Rule(lambda v: _ALPHAS.accepts(v) or _is_unset(v), _ALPHAS.descriptions),
}


class _ElasticNetSearch(LinearRegressor):
    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None, **params: Any) -> Self:
        """Choose alpha and fit one target. With metadata routing, `params` go to the splitter."""
        self._with_rows(partial(self._fit, params), X, y, sample_weight)
        return self

    def _read_ratios(self) -> Floats:
        ratios = read_alphas(np.atleast_1d(getattr(self, "l1_ratio", 1.0)), "l1_ratio")
        if ratios.max() > 1:
            raise ValueError(f"l1_ratio holds {ratios.max()}, but it must be at most 1")
        return ratios

    def _read_alphas(self) -> Floats | int:
        """Their falling values, or their count."""
        if _is_unset(self.alphas):
            count = getattr(self, "n_alphas", "deprecated")
            if count == "deprecated":
                return 100
            return int(check_scalar(count, "n_alphas", numbers.Integral, min_val=1))
        if isinstance(self.alphas, numbers.Integral):
            return int(self.alphas)
        for i, alpha in enumerate(self.alphas):
            check_scalar(alpha, f"alphas[{i}]", numbers.Real, min_val=0.0)
        return np.sort(read_alphas(self.alphas))[::-1].copy()

    def _fit(self, params: Metadata, x: Any, y: Array, weights: Array | None) -> None:
        if y.size > len(y):
            raise ValueError(f"For multi-task outputs, use MultiTask{type(self).__name__}")
        y = column_or_1d(y, warn=True) if y.ndim > 1 else y
        ratios, alphas = self._read_ratios(), self._read_alphas()
        count = alphas if isinstance(alphas, int) else len(alphas)
        require_path_memory(count, x.shape[1])
        data = self._problem(x, y, weights, 0.0)[0]
        splitting = check_cv(self.cv).split(x, y, **route(self, weights, params).splitter)
        splits = with_test_weight(data.weights, read_splits(splitting, x, y, len(y)))
        search = _native.core.LassoSearch(
            data,
            splits,
            bool(self.fit_intercept),
            bool(self.positive),
            float(self.tol),
            sweep_limit(self.max_iter),
            count,
        )
        if isinstance(alphas, int):
            entry = search.entry_point()
            grids = np.array([alpha_grid(entry, ratio, self.eps, count) for ratio in ratios])
            self.alphas_ = grids if len(ratios) > 1 else grids[0]
        else:
            self.alphas_, grids = alphas, np.tile(alphas, (len(ratios), 1))
        found = search.errors(ratios, grids)
        errors = found["means"].reshape(len(ratios), len(splits), count)
        row, column = np.unravel_index(errors.mean(axis=1).argmin(), grids.shape)
        path, sweeps, gaps = search.fit(float(ratios[row]), float(grids[row, column]), is_single(x))
        warn_if_unconverged(found["is_converged"] and path.is_converged, DESCENT_REMEDY)
        self._set_coefficients(path.coef, path.intercept, 1, is_single(x))
        self.mse_path_ = np.squeeze(errors.swapaxes(1, 2)).astype(self.coef_.dtype)
        self.alpha_, self.n_iter_ = grids[row, column], int(sweeps[0])
        self.dual_gap_ = self.coef_.dtype.type(gaps[0])
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[row]


class ElasticNetCV(_ElasticNetSearch, linear_model.ElasticNetCV):  # type: ignore[misc]
    """`ElasticNet` at the alpha and `l1_ratio` of least mean held-out squared error.

    Parameters
    ----------
    l1_ratio : float or (n_ratios,)
    alphas : int or (n_alphas,)
        The values, or how many to take for each ratio: from the least alpha that leaves every
        coefficient at zero, down to `eps` times that.
    cv : int, splitter or iterable of (train, test)
        Five folds by default.
    fit_intercept, positive, max_iter, tol
        As for `ElasticNet`.
    precompute, copy_X, verbose, n_jobs, random_state, selection
        Accepted, and without effect.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
    alphas_ : (n_alphas,), or (n_ratios, n_alphas) for a count and several ratios
    mse_path_ : (n_ratios, n_alphas, n_folds), less any axis of length 1
    coef_, intercept_, dual_gap_, n_iter_, n_features_in_, feature_names_in_
    """

    _rules: ClassVar[dict[str, Rule]] = _RULES | {"l1_ratio": FRACTION | ARRAY}
    path = staticmethod(ElasticNet.path)


class LassoCV(_ElasticNetSearch, linear_model.LassoCV):  # type: ignore[misc]
    """`Lasso` at the alpha of least mean held-out squared error: `ElasticNetCV` at `l1_ratio=1`."""

    _rules: ClassVar[dict[str, Rule]] = _RULES

    @staticmethod
    def path(X: Any, y: Any, **arguments: Any) -> tuple[Any, ...]:
        """`ElasticNet.path` at `l1_ratio=1`."""
        return Lasso.path(X, y, l1_ratio=1.0, **arguments)
