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
    # The mean of a constant rounds, but its difference from a row that counts is exactly 0.
    y = y - y[:, 0 if weights is None else int(weights.argmax()), None]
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


def _ranking_with_ties(is_roc: bool, truth: Array, values: Floats, weights: Any) -> Any:
    """From the weights of the two classes at each distinct value, falling."""
    order = np.argsort(values := -with_ties(values))
    starts = np.flatnonzero(np.diff(values[order], prepend=-np.inf))
    positive, negative = (
        np.add.reduceat((weights * side)[order], starts) for side in (truth, ~truth)
    )
    hits = positive.cumsum()
    if is_roc:
        return (negative * (hits - positive / 2)).sum() / (hits[-1] * negative.sum())
    return (positive * hits / (hits + negative.cumsum())).sum() / hits[-1]


def _ranking(is_roc: bool, truth: Array, values: Floats, weights: Floats | None) -> Floats:
    """The area under the ROC curve or the average precision, of values (n_alphas, n) for one label.

    Without weights or ties, both follow from the places of the positive rows. Each value then
    carries its class in its last bit, since sorting values is much faster than finding their order.
    """
    n_alphas, n = values.shape
    scores, is_open = np.empty(n_alphas), np.ones(n_alphas, bool)
    if weights is None and 0 < (count := np.count_nonzero(truth)) < n:
        keys = -values
        bits = keys.view(np.int64)
        bits &= ~1
        bits |= truth.astype(np.int64)
        keys.sort()
        sizes = 1 + np.abs(keys[:, 0]) + np.abs(keys[:, -1])
        is_open = np.diff(keys).min(axis=1) <= 10.0**-_RANKED_DECIMALS * sizes
        places = np.flatnonzero((bits.astype(np.uint8) & 1).view(bool)).reshape(n_alphas, count)
        places -= n * np.arange(n_alphas)[:, None] - 1
        if is_roc:
            scores = 1 - (places.sum(axis=1) - count * (count + 1) / 2) / count / (n - count)
        else:
            scores = (np.arange(1.0, count + 1) / places).mean(axis=1)
    for i in np.flatnonzero(is_open):
        scores[i] = _ranking_with_ties(
            is_roc, truth, values[i], 1.0 if weights is None else weights
        )
    return scores


def _among_two_best(truth: Array, values: Floats) -> Array:
    """Whether at most one class scores above a row's own. Of equals, the later one does."""
    places, values = truth.argmax(axis=0), with_ties(values)
    own = values[:, places, np.arange(len(places))][:, None]
    is_above = (values > own) | ((values == own) & (np.arange(len(truth))[:, None] > places))
    return np.asarray(is_above.sum(axis=1) < 2)


def _chosen(values: Floats, is_multilabel: bool) -> Array:
    """Whether each class is predicted, along the last axis but one. Of equals, the first is."""
    if is_multilabel:
        return values > 0
    if values.shape[-2] == 1:
        return np.concatenate([values <= 0, values > 0], -2)
    chosen: Array = values == values.max(axis=-2, keepdims=True)
    has_ties = np.count_nonzero(chosen) > chosen.size // chosen.shape[-2]
    return chosen & (chosen.cumsum(axis=-2) == 1) if has_ties else chosen


def _pairs_apart(totals: Array) -> Any:
    """The weight of the pairs of rows in different classes: exactly 0 if there is one class."""
    return (totals * (totals.sum(axis=-1, keepdims=True, dtype=float) - totals)).sum(axis=-1)


def _matthews(hits: Array, predicted: Array, rows: Array) -> Any:
    covariance = float(rows.sum()) * hits.sum(axis=1) - (predicted * rows).sum(axis=1)
    return covariance / np.sqrt(_pairs_apart(predicted) * _pairs_apart(rows))


# From the weight of each class's hits, of its predictions and of its rows.
_BY_CLASS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "f1": lambda hits, predicted, rows: 2 * hits / (rows + predicted),
    "jaccard": lambda hits, predicted, rows: hits / (rows + predicted - hits),
    "precision": lambda hits, predicted, rows: hits / predicted,
    "recall": lambda hits, predicted, rows: hits / rows,
}


def class_scores(
    name: str, classes: Array, is_multilabel: bool, y: Array, errors: Floats, weights: Floats | None
) -> Any:
    """(n_alphas,), from the indicators y (n, k) and their errors. NaN where a class is lacking."""
    signs = y.T.astype(float, "C")
    values = np.subtract(signs, errors.transpose(1, 2, 0), order="C")
    is_binary = len(signs) == 1
    positive = classes.tolist().index(1) if is_binary and 1 in classes.tolist() else None
    if (name == "roc_auc" and (is_binary or is_multilabel)) or (
        name == "average_precision" and (positive == 1 or not is_binary)
    ):
        labels = zip(signs > 0, values.swapaxes(0, 1), strict=True)
        return sum(_ranking(name == "roc_auc", *own, weights) for own in labels) / len(signs)

    if name == "top_k_accuracy" and not (is_binary or is_multilabel):
        has_all = (signs > 0).any(axis=1).all()
        return _mean(_among_two_best(signs > 0, values), weights) if has_all else None
    if name.endswith("likelihood_ratio") and is_binary and weights is None:
        side = _chosen(values, False)[:, int(name.startswith("positive"))]
        ratios = _mean(side, 1.0 + signs[0]) / _mean(side, 1.0 - signs[0])
        return ratios if name.startswith("positive") else -ratios

    if name == "balanced_accuracy" and not is_multilabel:
        name = "recall_macro"
    metric, _, average = name.partition("_")
    is_matthews = name == "matthews_corrcoef" and not is_multilabel
    if not (metric in _BY_CLASS or is_matthews):
        return None
    truth, chosen = _chosen(signs, is_multilabel), _chosen(values, is_multilabel)
    cells = chosen & truth, chosen, truth
    if average == "samples":
        each = _BY_CLASS[metric](*(own.sum(axis=-2) for own in cells))
        return _mean(each, weights) if is_multilabel else None
    totals = [_total(own, weights) for own in cells]
    if is_matthews:
        return _matthews(*totals)
    if average == "micro":
        return _BY_CLASS[metric](*(own.sum(axis=-1) for own in totals))
    each = _BY_CLASS[metric](*totals)
    if not average:
        return None if positive is None else each[:, positive]
    return _mean(each, totals[2] if average == "weighted" else None)
