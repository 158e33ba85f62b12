"""Model arguments are matched by label, and labels and times are exact."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import ridgekit as rk
from problems import assert_close, definite, regression

FEATURES, TARGETS, FIRMS = list("abc"), list("yz"), list("pqr")


@pytest.fixture
def data(rng):
    X, Y = regression(rng, 30, 3, 2)
    return pd.DataFrame(X, columns=FEATURES), pd.DataFrame(Y, columns=TARGETS)


def shuffled(value):
    moved = value.iloc[np.roll(np.arange(len(value)), 1)]
    return moved.iloc[:, ::-1] if value.ndim == 2 else moved


def shared_arguments(rng):
    by_target = pd.Series([0.5, 3], TARGETS)
    matrix = pd.DataFrame(definite(rng, 2), TARGETS, TARGETS)
    return [
        ("alpha", by_target),
        ("prior_mean", pd.DataFrame(rng.standard_normal((3, 2)), FEATURES, TARGETS)),
        ("prior_precision", pd.Series([1, 5, 9], FEATURES)),
        ("prior_precision", pd.DataFrame(definite(rng, 3), FEATURES, FEATURES)),
        *(
            (name, value)
            for name in ("noise_precision", "noise_covariance", "prior_target_precision")
            for value in (by_target, matrix)
        ),
    ]


@pytest.mark.parametrize("form", [lambda value: value, xr.DataArray], ids=["pandas", "xarray"])
def test_every_argument_is_matched_by_label(rng, data, form):
    groups = np.arange(30) % 2
    calls = [
        lambda **model: rk.solve(*data, **model),
        lambda **model: rk.solve_lasso(*data, 1, **model),
        lambda **model: rk.solve_groups(*data, groups, **model),
        lambda **model: rk.solve_rolling(*data, None, **model),
        rk.Accumulator().update(*data).solve,
    ]
    for name, value in shared_arguments(rng):
        for call in calls:
            expected = call(**{"alpha": 2, name: value.to_numpy()})
            assert_close(call(**{"alpha": 2, name: form(shuffled(value))}).coef, expected.coef)


def test_missing_unknown_and_repeated_labels(rng, data):
    for name, value in shared_arguments(rng):
        first = value.index[0]
        for given, fault in [
            (value.iloc[1:], f"missing '{first}'"),
            (pd.concat([value, value.iloc[:1].rename({first: "k"})]), "unknown 'k'"),
            (pd.concat([value, value.iloc[:1]]), f"'{first}' more than once"),
        ]:
            with pytest.raises(ValueError, match=f"{name} .*{fault}"):
                rk.solve(*data, **{"alpha": 2, name: given})


def test_by_position_without_labels_or_names(data):
    X, Y = data
    values = np.array([1.0, 5, 9])
    expected = rk.solve(X, Y, 1, prior_precision=values).coef
    for given in (pd.Series(values), pl.Series("p", values), pa.array(values)):
        assert_close(rk.solve(X, Y, 1, prior_precision=given).coef, expected)
    other = pd.Series(values, list("cba"))
    for unnamed in (X.to_numpy(), pd.DataFrame(X.to_numpy())):
        assert_close(rk.solve(unnamed, Y, 1, prior_precision=other).coef, expected)
    numbered = pd.Series([9, 1, 5], [2, 0, 1])
    assert_close(rk.solve(unnamed, Y, 1, prior_precision=numbered).coef, expected)
    assert_close(rk.Ridge(prior_precision=other, fit_intercept=False).fit(X, Y).coef_.T, expected)


def test_l1_and_a_matrix_without_row_labels(rng, data):
    l1 = pd.Series([1, 20, 90], FEATURES)
    assert_close(rk.solve_lasso(*data, shuffled(l1)).coef, rk.solve_lasso(*data, l1.values).coef)
    matrix = definite(rng, 3)
    turned = pl.DataFrame(matrix[::-1, ::-1], FEATURES[::-1], orient="row")
    expected = rk.solve(*data, 9, prior_precision=matrix).coef
    assert_close(rk.solve(*data, 9, prior_precision=turned).coef, expected)


def test_repeated_names_match_only_in_their_order(data):
    X, y = data[0].set_axis(list("aab"), axis=1), data[1].y
    mean = pd.Series([1, 2, 3], X.columns)
    assert_close(rk.solve(X, y, 1e15, prior_mean=mean).coef, [1, 2, 3])
    with pytest.raises(ValueError, match="more than once"):
        rk.solve(X, y, 1, prior_mean=mean[::-1])


@pytest.mark.parametrize("n_keys", [1, 2])
def test_values_per_group(rng, data, n_keys):
    X, Y = data
    keys = pd.DataFrame({"firm": np.tile(FIRMS[::-1], 10), "year": 2020}).iloc[:, :n_keys]
    by = [keys[name] for name in keys]
    means, spreads = X.groupby(by, sort=False).mean(), X.groupby(by, sort=False).cov()
    noise = Y.groupby(by, sort=False).var()
    one = noise.y.to_frame("anything")

    def check(targets, name, given, values):
        extra = given.iloc[: len(given) // 3].rename({"r": "other"})
        found = rk.solve_groups(X, targets, keys, **{"alpha": 2, name: pd.concat([extra, given])})
        expected = rk.solve_groups(X, targets, keys, **{"alpha": 2, name: np.array(values)[::-1]})
        assert_close(found.coef, expected.coef)
        with pytest.raises(ValueError, match=r"missing \(?'r'"):
            rk.solve_groups(X, targets, keys, **{"alpha": 2, name: given.drop("r")})

    check(Y.y, "prior_mean", means[FEATURES[::-1]], means)
    check(Y, "alpha", noise[TARGETS[::-1]], noise)
    check(Y, "alpha", one, one)
    check(Y, "noise_covariance", noise[TARGETS[::-1]], [[np.diag(v)] for v in noise.values])
    check(Y.y, "noise_precision", one, one.values[:, None, None])
    check(Y, "prior_precision", means.abs(), [np.diag(v) for v in means.abs().values])
    check(Y, "prior_precision", spreads[FEATURES[::-1]], spreads.values.reshape(3, 3, 3))
    stacked = spreads.iloc[:, :2].set_axis(TARGETS, axis=1)
    check(Y, "prior_mean", stacked, stacked.values.reshape(3, 3, 2))


def test_a_series_as_alpha_is_never_per_group(data):
    with pytest.raises(ValueError, match="labels of alpha differ from the names of Y"):
        rk.solve_groups(data[0], data[1].y, FIRMS * 10, pd.Series([1, 2, 3], FIRMS))


BIG = [2**63 + 1, 2**63 + 2, 5, 5]
NANOSECONDS = np.array([100, 101, 0, 0], "timedelta64[ns]") + np.datetime64("2020", "ns")
ZONED = pa.array(NANOSECONDS, pa.timestamp("ns", "Europe/Oslo"))
WORDS = ["b", "c", "a", "a"]


def dictionary(indices, values):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), values)


@pytest.mark.parametrize(
    "labels",
    [
        BIG,
        [np.uint64(2**63 + 1), np.uint64(2**63 + 2), np.int64(-1), np.int64(-1)],
        [2**53, 2**53 + 1, 0.5, 0.5],
        pl.Series([2**100, 2**100 + 1, 5, 5], dtype=pl.Int128),
        pl.Series([Decimal(2**70), Decimal(2**70 + 1), Decimal(5), Decimal(5)]),
        pd.Series(BIG, dtype="UInt64"),
        pd.Series(BIG, dtype="uint64[pyarrow]"),
        pd.Categorical(np.array(BIG, np.uint64)),
        pa.array(BIG, pa.uint64()),
        ZONED,
        pa.array([1000, 1001, 0, 0], pa.time64("ns")),
        pd.array(pa.array([1000, 1001, 0, 0], pa.time64("ns")), pd.ArrowDtype(pa.time64("ns"))),
        pl.Series([1000, 1001, 0, 0]).cast(pl.Time),
        pl.Series(ZONED),
        pd.Series(ZONED, dtype=pd.ArrowDtype(ZONED.type)),
        pd.Series(NANOSECONDS).dt.tz_localize("UTC"),
        pd.PeriodIndex(["2020-02", "2020-03", "2020-01", "2020-01"], freq="M"),
        pd.cut([1.5, 2.5, 0.5, 0.5], [0, 1, 2, 3, 4]),
        pl.Series(WORDS, dtype=pl.Enum(["c", "z", "b", "a"])),
        pa.array(WORDS, pa.string_view()),
        pa.chunked_array([WORDS[:3], [], WORDS[3:]], pa.string()),
        pa.chunked_array([dictionary([0, 1, 2], ["b", "c", "a"]), dictionary([1], [None, "a"])]),
        dictionary([0, 1, 2, 3], WORDS),
        pd.Series(pd.arrays.ArrowExtensionArray(dictionary([0, 1, 2, 3], WORDS))),
        pd.DataFrame({"a": [1, 1, 0, 0], "b": np.array(BIG, np.uint64)}),
        pd.MultiIndex.from_arrays([[1, 1, 0, 0], WORDS]),
        pl.DataFrame({"a": [True, True, False, False], "b": NANOSECONDS, "c": WORDS}),
        pl.DataFrame({"a": [1, 1, 0, 0], "b": WORDS}).to_struct(),
        pa.table({"a": WORDS}),
        xr.DataArray(WORDS),
    ],
)
def test_labels_are_never_rounded(labels):
    fits = rk.solve_groups(np.ones((4, 1)), [1, 2, 3, 5], labels, 0)
    assert_close(fits.coef[:, 0], [4, 1, 2])
    assert_close(fits.predict(np.ones((4, 1)), labels), [1, 2, 4, 4])
    assert_close(fits.predict(np.ones((3, 1)), list(fits.groups)), [4, 1, 2])


def test_a_key_is_found_in_any_form_but_not_in_another_order():
    keys = pd.DataFrame({"day": pd.date_range("2020", periods=2), "firm": ["a", "b"]})
    fits = rk.solve_groups([[1], [1]], [3, 5], keys, 0)
    for asked in (pl.from_pandas(keys[1:]), [(datetime.datetime(2020, 1, 2), "b")]):
        assert fits.predict([[1]], asked) == 5
    with pytest.raises(ValueError, match="columns of groups differ"):
        fits.predict([[1], [1]], keys[["firm", "day"]])


@pytest.mark.parametrize(
    "labels",
    [
        pd.DataFrame({"a": [1, 2, np.nan], "b": list("xyz")}),
        pd.MultiIndex.from_arrays([list("xyz"), [1, 2, np.nan]]),
        [("x", 1), ("y", 2), ("z", np.nan)],
        pl.DataFrame({"a": [1, 2, 3], "b": [1.0, 2.0, np.nan]}),
        pl.Series([1, 2, None]),
        pl.Series(["a", "b", None], dtype=pl.Categorical),
        pa.chunked_array([[1], [2, None]]),
        pa.chunked_array([["a"], ["b", None]]),
        pa.chunked_array([dictionary([0], ["a"]), dictionary([0, None], ["b"])]),
        dictionary([0, 0, 1], ["a", None]),
        dictionary([0, 0, 1], [1.0, np.nan]),
        pd.DatetimeIndex(["2020", "2021", None], tz="UTC"),
        pd.PeriodIndex(["2020", "2021", None], freq="Y"),
        [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2), pd.NaT],
    ],
)
def test_a_missing_label_of_any_kind(labels):
    with pytest.raises(ValueError, match="groups is missing at row 2"):
        rk.solve_groups(np.ones((3, 1)), np.ones(3), labels, 1)


TICKS = np.datetime64("2020", "ns") + np.arange(4) * np.timedelta64(100, "ns")
ZONED_TICKS = pa.array(TICKS, pa.timestamp("ns", "Asia/Tokyo"))
DAYS = pd.date_range("2020", periods=4)
MONTHS = pd.period_range("2020-11", periods=4, freq="M")


@pytest.mark.parametrize(
    ("times", "window"),
    [
        (ZONED_TICKS, np.timedelta64(200, "ns")),
        (pl.Series(ZONED_TICKS), "200ns"),
        (pd.Series(ZONED_TICKS, dtype=pd.ArrowDtype(ZONED_TICKS.type)), pd.Timedelta(200)),
        (pd.DatetimeIndex(TICKS, tz="UTC"), "0.2us"),
        (list(pd.DatetimeIndex(TICKS, tz="UTC")), "200ns"),
        (pd.Categorical(TICKS), "200ns"),
        (ZONED_TICKS.dictionary_encode(), "200ns"),
        (pd.Series(TICKS - TICKS[0]), "101ns"),
        (DAYS, "2D"),
        (DAYS, "1 days 00:00:01"),
        (DAYS.date, "1d 12h"),
        (pl.Series(DAYS.date.tolist()), "48 hours"),
        (pa.array(DAYS.date), "1441min"),
        (pd.Series(DAYS.date, dtype="date32[pyarrow]"), "2D"),
        (xr.DataArray(DAYS), "2D"),
        (np.arange(4).astype("datetime64[M]"), "2mo"),
        (MONTHS, 2),
        (pd.Series(MONTHS), 2),
        (list(MONTHS), 2),
        (pd.period_range("2020", periods=4, freq="6h"), 2),
        (pd.Series(2**60 + np.arange(4), dtype="Int64"), 2),
        (pl.Series(2**60 + np.arange(4)), 2),
        (pa.array(2**60 + np.arange(4)), 2),
        ([2**63 - 2 + i for i in range(4)], 2),
        (pl.Series([2**100 + i for i in range(4)], dtype=pl.Int128), 2),
        ([Decimal(i) / 10 for i in range(1, 5)], 0.2),
        ([0, 0.5, 1, 1.5], 1),
    ],
)
def test_times_are_never_rounded(times, window):
    fits = rk.solve_rolling(np.ones((4, 1)), [0, 1, 2, 3], window, 0, times=times)
    assert_close(fits.coef[:, 0], [0, 0.5, 1.5, 2.5])
    assert fits.to_frame().time.is_unique


@pytest.mark.parametrize(
    ("times", "window", "error", "message"),
    [
        (DAYS, "3 parsecs", ValueError, "must read like"),
        (DAYS, "-3D", ValueError, "must read like"),
        (DAYS, "", ValueError, "must read like"),
        (DAYS, "0D", ValueError, "positive"),
        (DAYS, "1M", ValueError, "no fixed length"),
        (MONTHS, "30D", TypeError, "number of periods"),
        (range(4), "30D", TypeError, "must be a number"),
        (MONTHS.insert(1, pd.NaT)[:4], 2, ValueError, "missing at row 1"),
        (pl.Series([1, None, 3, 4]), 2, ValueError, "missing at row 1"),
        (pa.chunked_array([ZONED_TICKS[:3], [None]]), "1D", ValueError, "missing at row 3"),
        ([*TICKS[:3], np.datetime64("3000")], "1D", ValueError, "row 3, beyond the range"),
        ([0, 1, 2, 2**70], 2, ValueError, "64 bits"),
        (pd.Series(list("abcd")), 2, TypeError, "real numbers"),
    ],
)
def test_bad_times_and_spans(times, window, error, message):
    with pytest.raises(error, match=message):
        rk.solve_rolling(np.ones((4, 1)), np.ones(4), window, 0, times=times)


@pytest.mark.parametrize("second", [np.arange(30) // 15, np.repeat(["u", "v"], 15)])
def test_the_levels_of_an_index_follow_the_columns_of_the_key(data, second):
    X, Y = data
    keys = pd.DataFrame({"g": np.arange(30) % 2, "h": second})

    def fit(*by):
        columns = [keys[name] for name in by]
        model = {
            "prior_mean": X.groupby(columns).mean(),
            "prior_precision": X.groupby(columns).cov(),
        }
        return rk.solve_groups(X, Y.y, keys, Y[["y"]].groupby(columns).var(), **model)

    assert_close(fit("h", "g").coef, fit("g", "h").coef)
