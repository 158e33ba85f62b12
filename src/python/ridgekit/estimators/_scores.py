"""Held-out scores for each alpha, as scikit-learn defines them. Higher is better.

Each function returns (n_alphas, n_targets) scores if `per_target`, and otherwise (n_alphas,).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from .. import _native
from .._input import Array, Data, Floats, Model
from .._results import warn
from .._validation import Splits
from ._base import warn_if_unconverged

# Held-out predictions are made for as many alphas at a time as fit in this many values.
CHUNK_VALUES = 1 << 24


def _new_errors(n: int, n_columns: int) -> Floats:
    _native.core.require_memory(float(n) * n_columns, "the held-out errors", "use fewer alphas")
    return np.empty((n, n_columns))


def leave_one_out_squares(
    data: Data, model: Model, alphas: Floats, per_target: bool, keep: bool
) -> tuple[Floats, Floats | None]:
    """Minus the plain mean of m e², and with `keep` each m e², as (n, n_alphas, k)."""
    n, k = data.y.shape
    errors = _new_errors(n, len(alphas) * k) if keep else None
    sums = _native.core.leave_one_out(data, model, alphas, errors)[0].reshape(-1, k)
    if errors is not None:
        errors *= errors
        if data.weights is not None:
            errors *= data.weights[:, None]
        errors = errors.reshape(n, -1, k)
    return (sums if per_target else sums.mean(axis=1)) / -n, errors


def leave_one_out_scored(
    data: Data, model: Model, alphas: Floats, score: Callable[[Floats], Any], keep: bool
) -> tuple[Floats, Floats | None]:
    """`score` of each alpha's predictions (n, k), and with `keep` these as (n, n_alphas, k)."""
    n, k = data.y.shape
    step = len(alphas) if keep else max(1, CHUNK_VALUES // (n * k))
    buffer = _new_errors(n, min(step, len(alphas)) * k).reshape(-1)
    scores: list[Any] = []
    for first in range(0, len(alphas), step):
        chunk = alphas[first : first + step]
        values = buffer[: n * len(chunk) * k].reshape(n, -1, k)
        _native.core.leave_one_out(data, model, chunk, values.reshape(n, -1))
        np.subtract(data.y[:, None], values, out=values)
        scores += [score(values[:, i].copy()) for i in range(len(chunk))]
    return np.array(scores, float), values if keep else None


def _with_test_weight(data: Data, splits: Splits) -> Splits:
    weights = data.weights
    kept = [s for s in splits if len(s[1]) and (weights is None or weights[s[1]].any())]
    if not kept:
        raise ValueError("cv holds out no row of positive weight")
    return kept


def fold_r2(data: Data, model: Model, alphas: Floats, splits: Splits, per_target: bool) -> Floats:
    """The mean over the folds of the weighted R²."""
    splits, k = _with_test_weight(data, splits), data.y.shape[1]
    squares, _, _, method = _native.core.validate_splits(data, model, alphas, splits)
    warn_if_unconverged(method)
    squares = squares.reshape(len(splits), -1, k)
    totals = np.array([_native.core.target_squares(data, test) for _, test in splits])[:, None]
    # A constant target scores 1 if it is predicted exactly, and otherwise 0.
    scores: Floats = 1 - np.divide(squares, totals, out=np.sign(squares), where=totals > 0)
    if any(len(test) < 2 for _, test in splits):
        warn("R^2 score is not well-defined with less than two samples.", UndefinedMetricWarning)
        scores[:] = np.nan
    means: Floats = scores.mean(axis=0 if per_target else (0, 2))
    return means


def fold_scored(
    data: Data,
    model: Model,
    alphas: Floats,
    splits: Splits,
    score_fold: Callable[[Array, Floats, Floats], Any],
) -> Floats:
    """The mean of `score_fold(test rows, coef (p, n_alphas, k), intercept (n_alphas, k))`."""
    n, k = data.y.shape
    scores = []
    for train, test in _with_test_weight(data, splits):
        # Weights select the training rows, so that X is not copied.
        counts = np.bincount(train, minlength=n)
        fold = data._replace(weights=counts if data.weights is None else counts * data.weights)
        coef, intercept, _, method, _ = _native.core.solve_path(fold, model, alphas)
        warn_if_unconverged(method)
        scores.append(score_fold(test, coef.reshape(len(coef), -1, k), intercept.reshape(-1, k)))
    means: Floats = np.mean(scores, axis=0, dtype=float)
    return means
