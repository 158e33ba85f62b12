"""Draws from a posterior."""

from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._input import Floats, Layout
from ._records import Solution

if TYPE_CHECKING:
    from ._core import Covariance

# Up to these numbers of coefficients, a draw is one product with a kept matrix. With several
# targets that matrix is mostly zeros, which cost less than the call only while it is small.
_MOST_OF_ONE_TARGET, _MOST_OF_SEVERAL = 256, 48


class Sampler:
    """What repeated draws share. Each is the mean plus a linear map of standard normal values."""

    __slots__ = ("_factors", "_layout", "_loadings", "_mean", "_n_normals", "_with_intercept")

    def __init__(
        self, factors: "Covariance", solution: Solution, layout: Layout, with_intercept: bool
    ) -> None:
        self._factors, self._layout, self._with_intercept = factors, layout, with_intercept
        mean, levels = solution.coef, solution.intercept
        if with_intercept:
            mean = np.concatenate([mean, levels.reshape(1, *mean.shape[1:])])
        self._mean, self._n_normals = mean, factors.n_normals()
        self._loadings = None
        most = _MOST_OF_ONE_TARGET if len(levels) == 1 else _MOST_OF_SEVERAL
        if mean.size <= most and 0 < self._n_normals <= 2 * most:
            units = np.eye(self._n_normals)
            self._loadings = self._deviations(units).reshape(len(units), -1)

    def _deviations(self, normals: Floats) -> Floats:
        draws = self._factors.draw(normals, self._with_intercept)
        targets = self._mean.shape[1:]
        n_rows = draws.shape[1] // (*targets, 1)[0]
        return self._layout.spread(draws.reshape(len(normals), n_rows, *targets), axis=1)

    def draw(self, size: int, rng: Any) -> Floats:
        generator = rng if type(rng) is np.random.Generator else np.random.default_rng(rng)
        normals, mean = generator.standard_normal((size, self._n_normals)), self._mean
        if self._loadings is None:
            draws = mean + self._deviations(normals)
        elif mean.ndim == 1:
            draws = _native.core.predictions(normals, self._loadings, mean, False, False)
        else:
            draws = _native.core.predictions(normals, self._loadings, mean.ravel(), False, False)
            draws = draws.reshape(size, *mean.shape)
        return self._layout.round(draws)
