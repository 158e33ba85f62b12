import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm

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


@pytest.mark.parametrize("model", MODELS)
def test_models(rng, backend, model):
    groups = rng.permutation(np.repeat(np.arange(11), [4, 70, 5, 33, 32, 31, 6, 9, 7, 8, 64]))
    X, Y = regression(rng, len(groups), 3, 2)
    X[0, 1] = Y[1] = Y[2, 0] = np.nan
    arguments = model_arguments(model, rng, len(X), 3, 2, fit_intercept=True, nan_policy="omit")
    arguments.setdefault(
        "noise_covariance" if "noise_covariance" in arguments else "noise_precision", 2.0
    )
    result = rk.solve_groups(X, Y, groups, return_std=True, **arguments)
    for g in range(11):
        assert_member(
            result, g, X[groups == g], Y[groups == g], **reference.take_rows(arguments, groups == g)
        )


def test_very_unequal_groups_equal_their_own_calls(rng, isa):
    groups = rng.permutation(np.repeat(np.arange(40), [150_000, 5000, *range(3, 41)]))
    X, Y = regression(rng, len(groups), 2, 1)
    alphas, means = rng.uniform(0, 9, (40, 1)), rng.standard_normal((40, 2))
    result = rk.solve_groups(X, Y[:, 0], groups, alphas, prior_mean=means)
    for g in range(40):
        rows = groups == g
        assert_close(
            result.coef[g], rk.solve(X[rows], Y[rows, 0], alphas[g], prior_mean=means[g]).coef
        )
        alone = rk.solve_groups(X[rows], Y[rows, 0], groups[rows], alphas[g], prior_mean=means[g])
        np.testing.assert_array_equal(result.coef[g], alone.coef[0])


NAMES = np.array(["a", "a b", "b", "é"])
DAYS = np.arange("2020-01-30", "2020-02-03", dtype="datetime64[D]")
LABELS = {
    "negative": lambda codes: codes - 2,
    "huge": lambda codes: codes.astype(np.uint64) + np.uint64(2**63 + 1),
    "bytes swapped": lambda codes: codes.astype(">i2"),
    "signed zeros": lambda codes: np.where(codes, codes / 2, [0.0, -0.0] * (len(codes) // 2)),
    "strings": lambda codes: NAMES[codes],
    "list": lambda codes: NAMES[codes].tolist(),
    "variable strings": lambda codes: pd.Series(NAMES[codes], dtype="string"),
    "categorical": lambda codes: pd.Categorical(NAMES[codes], ["unused", *NAMES[::-1]]),
    "nullable": lambda codes: pd.Series(codes, dtype="Int64"),
    "polars strings": lambda codes: pl.Series(NAMES[codes]),
    "polars categorical": lambda codes: pl.Series(NAMES[codes], dtype=pl.Categorical),
    "datetime64": lambda codes: DAYS[codes],
    "dates": lambda codes: [datetime.date(2020, 1, 1 + code) for code in codes],
    "zoned": lambda codes: pd.DatetimeIndex(DAYS[codes], tz="UTC"),
    "tuples": lambda codes: [(code // 2, "xy"[code % 2]) for code in codes],
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels(rng, kind):
    codes = rng.integers(0, 4, 60)
    X, Y = regression(rng, 60, 2, 1)
    result = pickle.loads(pickle.dumps(rk.solve_groups(X, Y, LABELS[kind](codes), 1)))
    np.testing.assert_array_equal(result.coef, rk.solve_groups(X, Y, codes, 1).coef)
    assert list(result.groups) == sorted(set(LABELS[kind](codes)))
    expected = np.einsum("ij,ijk->ik", X, result.coef[codes])
    assert_close(result.predict(X[:4], LABELS[kind](codes[:4])), expected[:4])


def test_thousands_of_long_labels(rng):
    codes = rng.permutation(np.arange(9000) % 3000)
    X, Y = regression(rng, 9000, 1, 1)
    result = rk.solve_groups(X, Y, np.char.mod("label %05d", codes), 1)
    assert_close(
        result.coef.ravel(),
        np.bincount(codes, (X * Y).ravel()) / (np.bincount(codes, X.ravel() ** 2) + 1),
    )


@pytest.mark.parametrize(
    "labels",
    [
        [1.0, 2.0, np.nan],
        ["a", "b", None],
        ["a", "b", np.nan],
        pd.Series([1, 2, pd.NA], dtype="Int64"),
        pd.Series(["a", "b", pd.NA], dtype="string"),
        pd.Categorical(["a", "b", None]),
        pl.Series(["a", "b", None]),
        np.array(["2020", "2021", "NaT"], "datetime64[D]"),
        np.ma.masked_equal([1, 2, 3], 3),
    ],
)
def test_a_missing_label_is_an_error(labels):
    with pytest.raises(ValueError, match="groups is missing at row 2"):
        rk.solve_groups(np.ones((3, 1)), np.ones(3), labels, 1, nan_policy="omit")


def test_bad_input(rng):
    X, Y = regression(rng, 6, 2, 1)
    result = rk.solve_groups(X, Y, list("ababab"), 1)
    for labels, shown in ([list("ababcb"), "'c' at row 4"], [[7] * 6, "7 at row 0"]):
        with pytest.raises(ValueError, match=shown):
            result.predict(X, labels)
    with pytest.raises(TypeError, match="sorted"):
        rk.solve_groups(X, Y, [1, "1"] * 3, 1)
    X[5, 1] = np.nan
    with pytest.raises(ValueError, match=r"^X holds NaN at row 5, column 1"):
        rk.solve_groups(X, Y, list("ababab"), 1)


def test_empty_and_short_groups_among_healthy_ones(rng):
    groups = np.repeat(np.arange(4), [9, 5, 2, 8])
    X, Y = regression(rng, 24, 4, 1)
    Y[groups == 1] = np.nan
    with one_rank_warning():
        result = rk.solve_groups(X, Y, groups, 0, nan_policy="omit")
    assert list(result.status) == [
        rk.Status.OK,
        rk.Status.NO_DATA,
        rk.Status.RANK_DEFICIENT,
        rk.Status.OK,
    ]
    assert np.isnan(result.coef[1]).all()
    for g in (0, 2, 3):
        assert_close(result.coef[g], np.linalg.pinv(X[groups == g]) @ Y[groups == g])


def test_gapminder_by_country(table):
    frame = table("gapminder").sample(frac=1, random_state=0)
    result = rk.solve_groups(
        frame[["year"]], frame["lifeExp"], frame["country"], 0, fit_intercept=True, return_std=True
    )
    for g, (country, rows) in enumerate(frame.groupby("country")):
        peer = sm.OLS(rows["lifeExp"], sm.add_constant(rows["year"])).fit()
        assert result.groups[g] == country
        np.testing.assert_allclose([result.intercept[g], *result.coef[g]], peer.params, rtol=1e-8)
        np.testing.assert_allclose(
            [result.intercept_std[g], *result.coef_std[g]], peer.bse, rtol=1e-8
        )


@pytest.mark.parametrize(
    ("fitted", "asked"),
    [
        (DAYS[:2].astype("datetime64[ns]"), [pd.Timestamp(DAYS[1])]),
        (np.array([2**60, 2**60 + 1]), np.array([2**60 + 1], np.uint64)),
    ],
)
def test_known_labels_of_another_type(fitted, asked):
    assert rk.solve_groups([[1], [1]], [3, 5], fitted, 0).predict([[1]], asked) == 5


@pytest.mark.parametrize("n_rows", [1, 3])
def test_gaps_in_one_group_do_not_hide_the_rank_of_another(rng, isa, n_rows):
    groups = np.repeat([0, 1], [8, n_rows])
    X, Y = regression(rng, len(groups), 2, 2)
    X[8:] = X[8]
    Y[0, 0] = Y[1, 1] = np.nan
    with pytest.warns(rk.RankWarning):
        fits = rk.solve_groups(
            X, Y, groups, 0, noise_precision=[[1, 0.5], [0.5, 1]], nan_policy="omit"
        )
    assert list(fits.status) == [rk.Status.OK, rk.Status.RANK_DEFICIENT]
