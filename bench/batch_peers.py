"""The fastest formulations of many small fits that we could find. None checks its input."""

import numba
import numpy as np
import polars as pl
import polars_ds
import polars_ols


def numpy_batch(X, y, weights, alpha):
    weighted = (X * weights[..., None]).swapaxes(1, 2)
    gram = weighted @ X + alpha * np.eye(X.shape[2])
    return np.linalg.solve(gram, weighted @ y[..., None])[..., 0]


@numba.njit(parallel=True, fastmath=True)
def numba_batch(X, y, weights, alpha):
    size, _, p = X.shape
    coef = np.empty((size, p))
    for i in numba.prange(size):
        weighted = X[i] * weights[i].reshape(-1, 1)
        gram = weighted.T @ X[i]
        for j in range(p):
            gram[j, j] += alpha
        coef[i] = np.linalg.solve(gram, y[i] @ weighted)
    return coef


def torch_batch(X, y, weights, alpha):
    import torch

    X, y, weights = map(torch.from_numpy, (X, y, weights))
    weighted = (X * weights[..., None]).mT
    gram = weighted @ X + alpha * torch.eye(X.shape[2], dtype=X.dtype)
    return torch.linalg.solve(gram, weighted @ y[..., None])[..., 0].numpy()


def numpy_groups(X, y, groups, alpha):
    """Takes the labels to be 0, 1, 2 and so on, and so never sorts them."""
    columns, p = np.ascontiguousarray(X.T), X.shape[1]
    cross = np.column_stack([np.bincount(groups, column * y) for column in columns])
    gram = np.empty((len(cross), p, p))
    for i, j in zip(*np.triu_indices(p), strict=True):
        gram[:, i, j] = gram[:, j, i] = np.bincount(groups, columns[i] * columns[j])
    return np.linalg.solve(gram + alpha * np.eye(p), cross[..., None])[..., 0]


def as_frame(X, y, **more):
    names = [f"x{j}" for j in range(X.shape[1])]
    return pl.from_numpy(X, names).with_columns(y=y, **more), names


def lists_to_array(series):
    return series.explode().to_numpy().reshape(len(series), -1)


def polars_ds_groups(frame, names, alpha):
    fit = polars_ds.lin_reg(*names, target="y", l2_reg=alpha, solver="cholesky").alias("coef")
    return lists_to_array(frame.group_by("group").agg(fit).sort("group")["coef"])


def polars_ols_groups(frame, names, alpha):
    fit = polars_ols.compute_least_squares(
        "y", *names, mode="coefficients", ols_kwargs=polars_ols.OLSKwargs(alpha=alpha)
    )
    return (
        frame.group_by("group")
        .agg(fit.alias("coef"))
        .sort("group")["coef"]
        .struct.unnest()
        .to_numpy()
    )


def polars_ds_rolling(frame, names, window, alpha):
    fit = polars_ds.rolling_lin_reg(*names, target="y", window_size=window, l2_reg=alpha)
    return lists_to_array(frame.select(fit).to_series().struct.field("coeffs")[window - 1 :])


def polars_ols_rolling(frame, names, window, alpha):
    options = polars_ols.RollingKwargs(window_size=window, alpha=alpha)
    fit = polars_ols.compute_rolling_least_squares(
        "y", *names, mode="coefficients", rolling_kwargs=options
    )
    return frame.select(fit).to_series().struct.unnest().to_numpy()[window - 1 :]
