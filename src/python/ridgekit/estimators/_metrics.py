"""scikit-learn's named scores for all alphas at once, where the core does not have them.

Its own functions check their arguments on each call, which takes longer than a small search. A
result that is None or not finite leaves the answer, with its warning or error, to them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import median_absolute_error

from .._input import Array, Floats

# Scores come as ±1 less an error, whose rounding would rank equal rows by their classes.
_RANKED_DECIMALS = 12


def with_ties(scores: Floats) -> Floats:
    return np.round(scores, _RANKED_DECIMALS)


def _total(values: Array, weights: Floats | None) -> Any:
    return values.sum(axis=-1) if weights is None else np.einsum("...i,i", values, weights)


def _mean(values: Array, weights: Floats | None) -> Any:
    return _total(values, weights) / (values.shape[-1] if weights is None else weights.sum())


def _variance(values: Floats, weights: Floats | None) -> Any:
    values -= _mean(values, weights)[..., None]
    return _mean(np.square(values, out=values), weights)


def _share_explained(loss: Floats, of_constant: Floats) -> Any:
    return np.where(of_constant == 0, loss == 0, 1 - loss / of_constant)


def _d2_absolute(y: Floats, errors: Floats, weights: Floats | None) -> Any:
    """Every median leaves the same absolute error, so any of them will do."""
    if weights is None:
        y.partition(middle := y.shape[1] // 2)
        medians = y[:, middle, None]
    else:
        order = y.argsort()
        places = (weights[order].cumsum(axis=1) < weights.sum() / 2).sum(axis=1, keepdims=True)
        medians = np.take_along_axis(y, np.take_along_axis(order, places, 1), 1)
    loss = _mean(np.abs(errors, out=errors), weights)
    return _share_explained(loss, _mean(np.abs(y - medians), weights))


def _explained_variance(y: Floats, errors: Floats, weights: Floats | None) -> Any:
    return _share_explained(_variance(errors, weights), _variance(y, weights))


def _percentage(y: Floats, errors: Floats, weights: Floats | None) -> Any:
    errors /= np.maximum(np.abs(y), np.finfo(float).eps)
    return -_mean(np.abs(errors, out=errors), weights)


def _squared_log(y: Floats, errors: Floats, weights: Floats | None) -> Any:
    errors /= np.where(y > -1, -1 - y, np.nan)
    return -_mean(np.square(np.log1p(errors, out=errors), out=errors), weights)


def _median(y: Floats, errors: Floats, weights: Floats | None) -> Any:
    sizes, n = np.abs(errors, out=errors), y.shape[1]
    if weights is None:
        sizes.partition(n // 2)
        return -(sizes[..., : (n + 1) // 2].max(axis=-1) + sizes[..., n // 2]) / 2
    columns = sizes.reshape(-1, n).T
    return -median_absolute_error(
        np.zeros_like(columns), columns, sample_weight=weights, multioutput="raw_values"
    ).reshape(sizes.shape[:2])


def _greatest(y: Floats, errors: Floats, weights: Floats | None) -> Any:
    return -np.abs(errors, out=errors).max(axis=-1) if weights is None else None


def _gamma(y: Floats, errors: Floats, weights: Floats | None) -> Any:
    ratios = np.divide(np.where(y > 0, y, np.nan), np.subtract(y, errors, out=errors), out=errors)
    ratios -= np.log(ratios)
    return 2 * _mean(np.subtract(1, ratios, out=ratios), weights)


def _poisson(y: Floats, errors: Floats, weights: Floats | None) -> Any:
    mean_error, means = _mean(errors, weights), np.subtract(y, errors, out=errors)
    if y.min() < 0 or means.min() <= 0:
        return None
    logs = np.log(np.divide(means, np.where(y > 0, y, 1), out=means), out=means)
    return 2 * (_mean(np.multiply(logs, y, out=logs), weights) + mean_error)


# From y (k, n) and its errors (n_alphas, k, n), which they may overwrite, to (n_alphas, k).
_OF_ONE_TARGET = {
    "neg_max_error": _greatest,
    "neg_mean_gamma_deviance": _gamma,
    "neg_mean_poisson_deviance": _poisson,
}
_OF_TARGETS: dict[str, Callable[[Floats, Floats, Floats | None], Any]] = {
    "d2_absolute_error_score": _d2_absolute,
    "explained_variance": _explained_variance,
    "neg_mean_absolute_percentage_error": _percentage,
    "neg_mean_squared_log_error": _squared_log,
    "neg_median_absolute_error": _median,
    "neg_root_mean_squared_log_error": lambda *given: -np.sqrt(-_squared_log(*given)),
}


def target_scores(
    name: str, y: Array, errors: Floats, weights: Floats | None, per_target: bool
) -> Floats | None:
    """(n_alphas,) or (n_alphas, k), from y (n, k) and its errors (n, n_alphas, k)."""
    metric = _OF_TARGETS.get(name)
    if metric is None and (per_target or y.shape[1] == 1):
        metric = _OF_ONE_TARGET.get(name)
    if metric is None or len(y) < 2:
        return None
    scores: Floats | None = metric(
        y.T.astype(float, "C"), errors.transpose(1, 2, 0).copy(), weights
    )
    return scores if scores is None or per_target else scores.mean(axis=1)


def _ranking_with_ties(is_roc: bool, is_positive: Array, values: Floats, weights: Any) -> Any:
    """From the weights of the two classes at each distinct value, falling."""
    order = np.argsort(values := -with_ties(values))
    starts = np.flatnonzero(np.diff(values[order], prepend=-np.inf))
    positive, negative = (
        np.add.reduceat((weights * side)[order], starts) for side in (is_positive, ~is_positive)
    )
    hits = positive.cumsum()
    if is_roc:
        return (negative * (hits - positive / 2)).sum() / (hits[-1] * negative.sum())
    return (positive * hits / (hits + negative.cumsum())).sum() / hits[-1]


def _ranking(is_roc: bool, y: Array, errors: Floats, weights: Floats | None) -> Floats:
    """The area under the ROC curve or the average precision, from y (n,) and errors (n_alphas, n).

    Without weights or ties, both follow from the places of the positive rows. Each value then
    carries its class in its last bit, since sorting values is much faster than finding their order.
    """
    is_positive, (n_alphas, n) = y > 0, errors.shape
    scores, is_open = np.empty(n_alphas), np.ones(n_alphas, bool)
    if weights is None and 0 < (count := np.count_nonzero(is_positive)) < n:
        values = np.subtract(errors, y.astype(float), order="C")
        bits = values.view(np.int64)
        bits &= ~1
        bits |= is_positive.astype(np.int64)
        values.sort()
        sizes = 1 + np.abs(values[:, 0]) + np.abs(values[:, -1])
        is_open = np.diff(values).min(axis=1) <= 10.0**-_RANKED_DECIMALS * sizes
        places = np.flatnonzero((bits.astype(np.uint8) & 1).view(bool)).reshape(n_alphas, count)
        places -= n * np.arange(n_alphas)[:, None] - 1
        if is_roc:
            scores = 1 - (places.sum(axis=1) - count * (count + 1) / 2) / count / (n - count)
        else:
            scores = (np.arange(1.0, count + 1) / places).mean(axis=1)
    for i in np.flatnonzero(is_open):
        own = 1.0 if weights is None else weights
        scores[i] = _ranking_with_ties(is_roc, is_positive, y - errors[i], own)
    return scores


def _class_totals(y: Array, errors: Floats, weights: Floats | None) -> tuple[Any, Any, Any]:
    """For each class, the weight of its hits and of its predictions at each alpha, and its own."""
    _, n_alphas, k = errors.shape
    if k == 1:
        sides, chosen = y.T > 0, (y > errors[..., 0]).T.copy()
        rows = _total(np.concatenate([~sides, sides]), weights)
        right, wrong = _total(chosen & sides, weights), _total(chosen & ~sides, weights)
        hits = np.stack([_total(~(chosen | sides), weights), right], 1)
        misses = np.stack([_total(sides & ~chosen, weights), wrong], 1)
        return hits, hits + misses, rows
    truth, chosen = y.argmax(axis=1), (y[:, None] - errors).argmax(axis=2)
    cells = 2 * (chosen + k * np.arange(n_alphas)) + (chosen == truth[:, None])
    each = None if weights is None else weights.repeat(n_alphas)
    totals = np.bincount(cells.ravel(), each, 2 * n_alphas * k).reshape(n_alphas, k, 2)
    return totals[..., 1], totals.sum(axis=2), np.bincount(truth, weights, k)


def _matthews(hits: Array, predicted: Array, rows: Array) -> Floats:
    total = float(rows.sum())
    spreads = (total**2 - (predicted**2).sum(axis=1)) * (total**2 - (rows**2).sum())
    scores: Floats = (total * hits.sum(axis=1) - (predicted * rows).sum(axis=1)) / np.sqrt(spreads)
    return scores


_BY_CLASS: dict[str, Callable[[Any, Any, Any], Floats]] = {
    "f1": lambda hits, predicted, rows: 2 * hits / (rows + predicted),
    "jaccard": lambda hits, predicted, rows: hits / (rows + predicted - hits),
    "precision": lambda hits, predicted, rows: hits / predicted,
    "recall": lambda hits, predicted, rows: hits / rows,
}


def class_scores(
    name: str, classes: Array, y: Array, errors: Floats, weights: Floats | None
) -> Floats | None:
    """(n_alphas,), from the indicators y (n, k) of one class each. NaN where a class is lacking."""
    metric, _, average = name.replace("balanced_accuracy", "recall_macro").partition("_")
    is_binary = len(classes) == 2
    has_positive_class = is_binary and classes.dtype.kind in "biuf" and 1 in classes
    is_precision = name == "average_precision" and has_positive_class and classes[1] == 1
    if is_precision or (name == "roc_auc" and is_binary):
        return _ranking(not is_precision, y[:, 0], errors[..., 0].T, weights)
    if name == "matthews_corrcoef":
        return _matthews(*_class_totals(y, errors, weights))
    if metric not in _BY_CLASS or average == "samples" or not (average or has_positive_class):
        return None
    hits, predicted, rows = _class_totals(y, errors, weights)
    if average == "micro":
        return _BY_CLASS[metric](hits.sum(axis=1), rows.sum(), rows.sum())
    each = _BY_CLASS[metric](hits, predicted, rows)
    if not average:
        return each[:, classes.tolist().index(1)]
    means: Floats = _mean(each, rows if average == "weighted" else None)
    return means
