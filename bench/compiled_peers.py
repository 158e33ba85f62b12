"""Many small fits by Numba and the polars plugins, which are slow to import."""

import numba
import numpy as np
import polars as pl
import polars_ds
import polars_ols


@numba.njit(parallel=True, fastmath=True, cache=True)
def numba_batch(X, y, weights):
    size, _, p = X.shape
    coef = np.empty((size, p))
    for i in numba.prange(size):
        weighted = X[i] * weights[i].reshape(-1, 1)
        gram = weighted.T @ X[i]
        for j in range(p):
            gram[j, j] += 1
        coef[i] = np.linalg.solve(gram, y[i] @ weighted)
    return coef


def as_frame(X, y, **more):
    names = [f"x{j}" for j in range(X.shape[1])]
    return pl.from_numpy(X, names, orient="row").with_columns(y=y, **more), names


def lists_to_array(series):
    return series.explode().to_numpy().reshape(len(series), -1)


def polars_ds_groups(frame, names):
    # Its test of the determinant would refuse a few dozen correlated columns.
    options = {"l2_reg": 1.0, "solver": "cholesky", "singular_x_tol": 0.0}
    fit = polars_ds.lin_reg(*names, target="y", **options).alias("coef")
    return lists_to_array(frame.group_by("group").agg(fit).sort("group")["coef"])


def polars_ds_rolling(frame, names, window):
    fit = polars_ds.rolling_lin_reg(*names, target="y", window_size=window, l2_reg=1.0)
    return lists_to_array(frame.select(fit).to_series().struct.field("coeffs")[window - 1 :])


def polars_ols_rolling(frame, names, window):
    options = polars_ols.RollingKwargs(window_size=window, alpha=1.0)
    fit = polars_ols.compute_rolling_least_squares(
        "y", *names, mode="coefficients", rolling_kwargs=options
    )
    return frame.select(fit).to_series().struct.unnest().to_numpy()[window - 1 :]
