"""A fit for each problem of a stack."""

from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._fits import BatchFit
from ._input import (
    Array,
    Data,
    Errors,
    Layout,
    ModelArguments,
    RowAxis,
    as_array,
    check_stacks,
    column_names,
    dense_features,
    is_single,
    omits_nan,
    with_shape,
)
from ._many import fill_fields, read_request, read_stacked_model


def _count_problems(x: Array, y: Array, alpha: Any, arguments: ModelArguments) -> int:
    """The first leading axis other than 1, since weights or priors alone may make the batch."""
    if (size := max(len(x), len(y))) > 1:
        return size
    axes = {"alpha": 2, "sample_weight": 2, "noise_precision": 4, "noise_covariance": 4}
    axes |= {"prior_mean": y.ndim, "prior_precision": 3, "prior_target_precision": 3}
    for name, value in {"alpha": alpha, **arguments}.items():
        if (
            name in axes
            and value is not None
            and (array := as_array(value, name)).ndim >= axes[name]
        ):
            size = max(size, len(array))
    return size


def solve_batch(
    X: ArrayLike,
    Y: ArrayLike,
    alpha: ArrayLike,
    *,
    min_periods: int = 1,
    return_std: bool = False,
    errors: Errors = None,
    **model: Unpack[ModelArguments],
) -> BatchFit:
    """`solve` for each of B problems of one size.

    Parameters
    ----------
    X : (B, n, p)
    Y : (B, n) or (B, n, k)
        A leading axis of 1, on either, is shared by all problems without a copy.
    alpha : scalar, (k,), (B, 1) or (B, k)
    min_periods : int
        A target with fewer usable rows in a problem gets NaN there. A row is usable if its weight
        and precision are positive and `nan_policy` has not dropped it.
    return_std : bool
        Whether to add standard errors and residual statistics, as in `posterior`.
    errors : None, "HC0" to "HC3", or NeweyWest
        Robust standard errors in place of the classical ones. It implies `return_std`. Under HC2
        or HC3, a leverage of 1 gives NaN errors to its own problem.
    **model
        As for `solve`, and shared in any shape that it takes. Values for each problem are
        `sample_weight` (B, n) or (B, n, k), `prior_mean` in the shape of `coef`, `prior_precision`
        (B, p, p), `prior_target_precision` (B, k, k), and noise (B, 1, k, k) or (B, n, k, k).
        A vector `alpha` is always per target, and weights with two axes are never (n, k).

    Notes
    -----
    The index of a frame runs over the problems, and its columns over the rows.

    Bad input fails the whole call. Small problems are solved several at a time, in SIMD lanes.
    Coupled models are slower, since they go one at a time. So do a full G or H if it or a row of
    alphas is given per problem, and standard errors under a full G.
    """
    x, y = dense_features(X, "X"), as_array(Y, "Y")
    if x.ndim != 3 or 0 in x.shape[1:]:
        raise ValueError(
            f"X has shape {x.shape}, but it must be (n_problems, n_samples, n_features) with at "
            "least one sample and one feature; pass X[None] to share one X"
        )
    n, p = x.shape[1:]
    if (
        y.ndim not in (2, 3)
        or y.shape[1] != n
        or 0 in y.shape[1:]
        or len({len(x), len(y)} - {1}) > 1
    ):
        raise ValueError(
            f"Y has shape {y.shape}, but X has shape {x.shape}, so it must be (n_problems, {n}) or "
            f"(n_problems, {n}, n_targets); a leading axis of 1 is shared"
        )
    size = _count_problems(x, y, alpha, model) if len(x) and len(y) else 0
    targets = y if y.ndim == 3 else y[..., None]
    k = targets.shape[2]
    layout = Layout(
        y.ndim == 2,
        is_single(x),
        column_names(X),
        omits_nan(model.get("nan_policy", "raise")),
        column_names(Y) if y.ndim == 3 else None,
        model.get("fit_intercept", False),
    )
    given, index, weights = model.get("sample_weight"), None, None
    if not (type(X) is type(Y) is np.ndarray and given is None):
        index = check_stacks(X=X, Y=Y, sample_weight=given)
    stacked, row_noise = read_stacked_model(
        alpha, model, (p, *y.shape[2:]), n, size, True, lambda: layout.axes(RowAxis(index))
    )
    if given is not None:
        shapes = {
            "a scalar": (),
            "(n_samples,)": (n,),
            "(1, n_samples)": (1, n),
            "(n_problems, n_samples)": (size, n),
        }
        shapes |= {
            "(1, n_samples, n_targets)": (1, n, k),
            "(n_problems, n_samples, n_targets)": (size, n, k),
        }
        weights = with_shape(given, "sample_weight", shapes)
        weights = np.atleast_3d(weights if weights.ndim else np.broadcast_to(weights, n))
    data = Data(x, targets, weights, row_noise, layout.omit_nan)
    request = read_request(min_periods, return_std, errors)
    fields = fill_fields(
        lambda out: not size or layout.call(_native.core.solve_batch, data, stacked, out, request),
        data,
        stacked,
        (size, p, k),
        request,
        "problems",
    )
    return BatchFit(fields, layout)
