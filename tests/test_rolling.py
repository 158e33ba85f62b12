import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from statsmodels.regression.rolling import RollingOLS
from threadpoolctl import threadpool_limits

import exact
import reference
import ridgekit as rk
from problems import (
    MODELS,
    assert_close,
    assert_member,
    model_arguments,
    one_rank_warning,
    regression,
)


def assert_window(result, i, rows, X, Y, **arguments):
    assert_member(result, i, X[rows], Y[rows], **reference.take_rows(arguments, rows))


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("missing", [False, True])
def test_models(rng, isa, model, missing):
    X, Y = regression(rng, 45, 3, 2)
    if missing:
        X[20, 1] = Y[24] = Y[27, 0] = np.nan
    arguments = model_arguments(model, rng, 45, 3, 2, fit_intercept=missing, nan_policy="omit")
    if "tied" in model:
        arguments["noise_precision"] = 2.0
    result = rk.solve_rolling(X, Y, 12, min_periods=7, return_std=True, **arguments)
    assert (result.status[:6] == rk.Status.NO_DATA).all()
    for i in range(8, 45, 2):
        assert_window(result, i, slice(max(i - 11, 0), i + 1), X, Y, **arguments)


@pytest.mark.parametrize("window", [1, 2, 127, 128, 129, 130, 300, None])
@pytest.mark.parametrize("p", [2, 8, 66])
def test_windows_around_the_blocks(rng, backend, window, p):
    X, Y = regression(rng, 700 if p < 60 else 320, p, 1)
    result = rk.solve_rolling(X, Y[:, 0], window, 1.0, min_periods=1, fit_intercept=True)
    for i in range(0, len(X), 1 if p == 2 else 13):
        rows = slice(max(i + 1 - (window or 700), 0), i + 1)
        alone = rk.solve(X[rows], Y[rows, 0], 1.0, fit_intercept=True)
        assert_close(
            np.append(result.coef[i], result.intercept[i]), np.append(alone.coef, alone.intercept)
        )


START = np.datetime64("2021-03-20T00", "s")
HOUR = np.timedelta64(1, "h")
TIMES = {
    "integers": lambda hours: (hours, 30),
    "a real span": lambda hours: (hours, 29.5),
    "unsigned": lambda hours: (hours.astype(np.uint64) + np.uint64(2**63 - 99), 30),
    "reals": lambda hours: (hours / 4, 7.5),
    "datetime64": lambda hours: (START + hours * HOUR, np.timedelta64(30, "h")),
    "coarse": lambda hours: (
        hours.astype("datetime64[h]"),
        datetime.timedelta(hours=29, minutes=1),
    ),
    "datetimes": lambda hours: ((START + hours * HOUR).tolist(), datetime.timedelta(hours=30)),
    "zoned": lambda hours: (
        pd.Series(pd.DatetimeIndex(START + hours * HOUR, tz="UTC").tz_convert("Europe/Oslo")),
        pd.Timedelta(hours=30),
    ),
    "polars": lambda hours: (
        pl.Series((START + hours * HOUR).astype("datetime64[ms]")),
        datetime.timedelta(hours=30),
    ),
}


@pytest.mark.parametrize("kind", TIMES)
def test_time_spans_within_groups(rng, kind):
    hours, groups = (
        np.cumsum(rng.choice([0, 1, 2, 3, 40], 150, p=[0.3, 0.3, 0.2, 0.18, 0.02])),
        rng.integers(0, 3, 150),
    )
    X, Y = regression(rng, 150, 2, 1)
    times, window = TIMES[kind](hours)
    alphas = rng.uniform(1, 2, (150, 1))
    result = rk.solve_rolling(X, Y, window, alphas, times=times, groups=groups)
    for i in range(150):
        rows = (np.arange(150) <= i) & (hours > hours[i] - 30) & (groups == groups[i])
        assert_close(result.coef[i], rk.solve(X[rows], Y[rows], alphas[i]).coef)


def test_a_row_that_has_left_leaves_no_trace(isa):
    x = np.array([1, 2, 1e12, 1e7, 6, 5, 8, 7])[:, None]
    y = [2, 1, 3, -1e12, 4, 7, 6, 9]
    result = rk.solve_rolling(x, y, 3, 0, fit_intercept=True)
    assert (result.coef[-1, 0], result.intercept[-1]) == pytest.approx((-1 / 7, 58 / 7), rel=1e-14)
    result = rk.solve_rolling(
        [[1], [10], [20], [30]], [1, np.nan, 20, 30], 2, 0, fit_intercept=True, nan_policy="omit"
    )
    assert list(result.status) == [rk.Status.NO_DATA] * 3 + [rk.Status.OK]
    assert (result.coef[-1, 0], result.intercept[-1]) == pytest.approx((1, 0), abs=1e-13)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("window", [40, None])
def test_trends_and_near_collinearity_keep_the_promise(rng, window, fit_intercept):
    price = 1e4 + np.cumsum(rng.standard_normal(400))
    X = np.column_stack(
        [
            1.7e9 + 60 * np.arange(400),
            price,
            price + np.geomspace(1, 1e-7, 400) * rng.standard_normal(400),
        ]
    )
    y = X @ [1e-3, 2, -1] + 1e-3 * rng.standard_normal(400)
    results = []
    for n_threads in (1, 3):
        with threadpool_limits(n_threads, user_api="ridgekit"):
            results.append(
                rk.solve_rolling(X, y, window, 0, min_periods=40, fit_intercept=fit_intercept).coef
            )
    np.testing.assert_array_equal(*results)
    for i in range(39, 400, 45):
        rows = slice(i - 39 if window else 0, i + 1)
        assert (
            exact.share_of_bound(results[0][i], X[rows], y[rows], 0, fit_intercept=fit_intercept)
            <= 1
        )


def test_singular_windows_and_a_target_with_a_gap(rng):
    X, Y = regression(rng, 30, 2, 2)
    X[10:18, 1], Y[20:27, 1] = 5.0, np.nan
    arguments = {"alpha": 0.0, "fit_intercept": True, "nan_policy": "omit"}
    with one_rank_warning():
        result = rk.solve_rolling(X, Y, 5, **arguments)
    assert list(np.flatnonzero(result.status == rk.Status.RANK_DEFICIENT)) == [*range(14, 18)]
    assert list(np.flatnonzero(result.status == rk.Status.MISSING_TARGET)) == [*range(20, 30)]
    for i in range(4, 20):
        assert_window(result, i, slice(i - 4, i + 1), X, Y, **arguments)
    for i in range(20, 30):
        first = reference.solve(X[i - 4 : i + 1], Y[i - 4 : i + 1, :1], **arguments)[0]
        assert_close(result.coef[i], first * [1, np.nan])


@pytest.mark.parametrize("kind", [int, float, "datetime64[D]"])
def test_predict_lags_by_distinct_times(rng, kind):
    X, Y = regression(rng, 12, 1, 1)
    times, groups = np.array([0, 0, 0, 0, 1, 0, 3, 3, 3, 7, 9, 7]), np.arange(12) % 2
    fits = rk.solve_rolling(X, Y, None, 1, times=times.astype(kind), groups=groups)
    for lag, rows in {
        0: range(12),
        1: [-1, -1, -1, -1, 2, -1, 4, 5, 4, 7, 8, 7],
        2: [-1, -1, -1, -1, -1, -1, 2, -1, 2, 5, 4, 5],
    }.items():
        coef = np.append(fits.coef, np.nan)[list(rows), None]
        assert_close(pickle.loads(pickle.dumps(fits)).predict(X, lag=lag), X * coef)


def test_a_lagged_prediction_has_not_seen_its_own_month(rng):
    month = np.repeat(np.arange(40), 30)
    X, Y = regression(rng, len(month), 2, 1)
    before = rk.solve_rolling(X, Y, 12, 1, times=month).predict(X, lag=1)
    Y[month >= 20] += 100
    after = rk.solve_rolling(X, Y, 12, 1, times=month).predict(X, lag=1)
    assert_close(after[month <= 20], before[month <= 20])
    assert_close(before[600:630], rk.solve(X[240:600], Y[240:600], 1).predict(X[600:630]))


def test_predict_lags_within_groups(rng):
    X, Y = regression(rng, 20, 2, 1)
    for groups, step in ((None, 1), (np.arange(20) % 2, 2)):
        result = rk.solve_rolling(X, Y[:, 0], None, 1, groups=groups, fit_intercept=True)
        predictions = result.predict(X, lag=3)
        assert np.isnan(predictions[: 3 * step]).all()
        expected = (X[3 * step :] * result.coef[: -3 * step]).sum(axis=1) + result.intercept[
            : -3 * step
        ]
        assert_close(predictions[3 * step :], expected)
    with pytest.raises(ValueError, match="lag is -1"):
        result.predict(X, lag=-1)


def test_factor_betas(table):
    months = table("french_monthly")
    X, Y = months.iloc[:, 1:4], months.iloc[:, 6:9].sub(months["RF"], axis=0)
    result = rk.solve_rolling(X, Y, 60, 0, fit_intercept=True, return_std=True)
    for t, name in enumerate(Y):
        peer = RollingOLS(Y[name], sm.add_constant(X), 60).fit()
        assert_close(np.column_stack([result.intercept[:, t], result.coef[..., t]]), peer.params)
        assert_close(
            np.column_stack([result.intercept_std[:, t], result.coef_std[..., t]]), peer.bse
        )


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"window": 0}, ValueError, "at least 1"),
        ({"window": 2.5}, TypeError, "whole number"),
        ({"min_periods": 3}, ValueError, "holds only 2 rows"),
        ({"times": [1, 3, 2, 4]}, ValueError, "row 2 is earlier than row 1"),
        ({"times": [1, np.nan, 2, 4]}, ValueError, "times holds nan at row 1"),
        ({"times": [1, 2, 3, 4], "window": -1}, ValueError, "positive"),
        ({"times": START + np.arange(4) * HOUR}, TypeError, "timedelta"),
        (
            {"times": START + np.arange(4) * HOUR, "window": np.timedelta64(1, "M")},
            ValueError,
            "no fixed length",
        ),
        ({"Y": [np.inf, 1, 1, 1], "window": 9}, ValueError, "Y holds inf at row 0"),
        ({"Y": [1e200, 1, 1, 1]}, ValueError, "too large"),
        ({"X": np.full((4, 1), 1e-200), "alpha": 0}, ValueError, "too small"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        rk.solve_rolling(
            **{"X": np.ones((4, 1)), "Y": np.ones(4), "window": 2, "alpha": 1, **arguments}
        )


@pytest.mark.parametrize("days", [365 * 300, 213_504, 999_999_999])
def test_a_span_beyond_the_range_of_the_times_expands(rng, days):
    X, Y = regression(rng, 5, 2, 1)
    result = rk.solve_rolling(
        X, Y, datetime.timedelta(days), 1, times=pd.date_range("2020", periods=5, unit="ns")
    )
    np.testing.assert_array_equal(result.coef, rk.solve_rolling(X, Y, None, 1).coef)
