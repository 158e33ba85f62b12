"""Ridge regression with a penalty for each band of columns."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state

from .. import _native
from .._input import Array, ColumnNames, Floats, is_single
from .._input.alignment import NamedAxis, read_labelled
from .._input.kinds import is_instance
from .._input.labels import exact_vector, missing_among, read_labels
from .._progress import counted
from ._base import warn_about_fit
from ._linear import LinearRegressor
from ._rules import ARRAY, COUNT, FLAG, FOLDS, NONE, POSITIVE, RANDOM_STATE, Rule
from ._scorers import Metadata
from ._search import REGRESSION_SCORING, Searching, best_places, read_positive_alphas

# Of the Dirichlet draws, in turn: uniform on the simplex, and near its faces, where bands drop out.
_CONCENTRATIONS = (1.0, 0.1)


def _in_order(values: Array, labels: Any, name: str, axis: NamedAxis) -> Array:
    """Along the last axis, by the labels that it has."""
    order = None if labels is None else axis.order(labels, name)
    return values if order is None else values[..., order]


def _read_bands(bands: Any, p: int, columns: ColumnNames) -> tuple[Array, Array]:
    """The sorted labels, and the position among them of each column's."""
    labels = np.zeros(p, np.intp) if bands is None else np.asarray(bands)
    if isinstance(bands, list | tuple) and labels.shape == (p,):
        labels = exact_vector(bands, "bands", p)
    if labels.shape != (p,):
        raise ValueError(f"bands has shape {labels.shape}, but X has {p} columns to label")
    if missing_among(labels).any():
        raise ValueError("bands holds a missing label, but every column needs one")
    if is_instance(bands, "pandas", "Series") and list(bands.index) != list(range(p)):
        labels = _in_order(labels, bands.index, "bands", NamedAxis(columns, "X"))
    found = read_labels(labels, p, "bands")
    return found.names, found.places()


def _draw_candidates(count: int, n_bands: int, random_state: Any) -> Floats:
    """The first weighs the bands equally. One band has no other."""
    rng = check_random_state(random_state)
    _native.core.require_memory(min(count, 2**63) * n_bands, "the candidates", "draw fewer")
    weights = np.full((count if n_bands > 1 else 1, n_bands), 1 / n_bands)
    for i in range(1, len(weights)):
        weights[i] = rng.dirichlet(np.full(n_bands, _CONCENTRATIONS[i % len(_CONCENTRATIONS)]))
    return weights


def _read_candidates(candidates: Any, bands: Array) -> Floats:
    given, n_bands = read_labelled(candidates, "candidates"), len(bands)
    weights = np.array(given.values, np.float64)
    if weights.ndim != 2 or weights.shape[1] != n_bands or len(weights) == 0:
        raise ValueError(
            f"candidates has shape {weights.shape}, but it needs rows of {n_bands} weights, one "
            "for each band"
        )
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any(axis=1).all()):
        raise ValueError("the weights of each candidate must be finite, at least 0 and not all 0")
    axis = NamedAxis(tuple(bands.tolist()), "the bands")
    return np.ascontiguousarray(_in_order(weights, given.labels[1], "candidates", axis))


class BandedRidgeCV(LinearRegressor, MultiOutputMixin, RegressorMixin, Searching):  # type: ignore[misc]
    """Ridge with the penalty alpha / γ on each band. Each target takes its best γ and alpha.

    Parameters
    ----------
    bands : (n_features,)
        The label of each column's band. A Series is matched to the columns' names. None makes
        them all one band.
    alphas : (n_alphas,)
        All positive.
    candidates : int or (n_candidates, n_bands)
        Weights γ over the sorted bands, or how many to draw from the simplex, of which the first
        is even and the rest are Dirichlet draws of concentration 0.1 and 1 in turn. A weight of
        zero drops its band. A frame's columns are matched to the bands.
    cv : None, int, splitter or iterable of (train, test)
        None is leave-one-out.
    scoring : str, callable or None
        As for `RidgeCV`. By default it is the weighted squared error, pooled over the folds.
    fit_intercept : bool
    random_state : int or RandomState
        Draws the candidates.

    Attributes
    ----------
    alphas_ : (n_targets, n_bands)
        The penalty of each band, which is infinite where it was dropped.
    bands_ : (n_bands,)
        The sorted labels.
    candidates_ : (n_candidates, n_bands)
    cv_scores_ : (n_candidates, n_targets)
        At each candidate's best alpha. Higher is better.
    best_score_ : (n_targets,)
    coef_, intercept_, n_features_in_, feature_names_in_
        As for `Ridge`.

    Notes
    -----
    The rows are summed once for all candidates, so a wide X keeps an n × n kernel for each band. A
    sparse wide X, or a candidate whose kernel would lose digits, costs a search of `RidgeCV`.
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "alphas": ARRAY | POSITIVE,
        "bands": ARRAY | NONE,
        "candidates": COUNT | ARRAY,
        "cv": FOLDS,
        "fit_intercept": FLAG,
        "random_state": RANDOM_STATE,
        "scoring": REGRESSION_SCORING,
    }

    def __init__(
        self,
        bands: ArrayLike | None = None,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        candidates: int | ArrayLike = 50,
        cv: Any = 5,
        scoring: Any = None,
        fit_intercept: bool = True,
        random_state: Any = None,
    ) -> None:
        self.bands = bands
        self.alphas = alphas
        self.candidates = candidates
        self.cv = cv
        self.scoring = scoring
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None, **params: Any) -> Self:
        """Choose and fit. With metadata routing, `params` go to the splitter and scorer."""
        self._with_rows(partial(self._fit, params), X, y, sample_weight)
        return self

    def _candidates(self, bands: Array) -> Floats:
        given: Any = self.candidates
        if COUNT.accepts(given):
            return _draw_candidates(int(given), len(bands), self.random_state)
        return _read_candidates(given, bands)

    def _fit(self, params: Metadata, x: Any, y: Array, weights: Array | None) -> None:
        alphas = read_positive_alphas(self.alphas)
        columns = tuple(getattr(self, "feature_names_in_", ())) or None
        names, codes = _read_bands(self.bands, x.shape[1], columns)
        candidates = self._candidates(names)
        data = self._problem(x, y, weights, 1.0)[0]
        trial, k = self._trial(x, y, data, weights, params, each=True), data.y.shape[1]
        folds = _native.core.BandedFolds(
            data, bool(self.fit_intercept), codes, candidates, alphas, trial.splits
        )
        targets, scores = np.arange(k), np.empty((len(candidates), k))
        preferred, chosen = np.zeros(k, np.intp), np.empty(k)
        with counted("candidates", len(candidates)) as advance:
            for candidate in range(len(candidates)):
                on_kernel = folds.on_kernel(candidate)
                found = self._scores(on_kernel or folds.on_features(candidate), alphas, trial)[0]
                found = found.reshape(len(alphas), k)
                places = best_places(found)
                scores[candidate] = found[places, targets]
                is_better = (
                    best_places(np.array([scores[preferred, targets], scores[candidate]])) > 0
                )
                moved = np.flatnonzero(is_better) if candidate else targets
                folds.prefer(candidate, moved, places[moved], on_kernel)
                preferred[moved], chosen[moved] = candidate, alphas[places[moved]]
                del on_kernel  # before the next one takes as much memory
                advance(1)
        fit = folds.fit(is_single(x))
        warn_about_fit(fit, chosen)
        self._set_coefficients(fit.coef, fit.intercept, y.ndim, is_single(x))
        with np.errstate(divide="ignore", over="ignore"):
            self.alphas_ = chosen[:, None] / candidates[preferred]
        self.bands_, self.candidates_, self.cv_scores_ = names, candidates, scores
        self.best_score_ = scores[preferred, targets]
