"""Rolling fits with a halflife."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import exact
import reference
import ridgekit as rk
from problems import MODELS, assert_close, definite, model_arguments, one_rank_warning, regression


def dense(X, y, decays, weights, penalty, fit_intercept):
    """The estimates and their errors, with any intercept's last, the noise, its dof, and R²."""
    Z = np.column_stack([X, np.ones((len(X), int(fit_intercept)))])
    penalty, total = np.pad(penalty, (0, int(fit_intercept))), decays * weights
    C = np.linalg.inv(Z.T * total @ Z + penalty)
    coef, twice = C @ Z.T @ (total * y), Z.T * (decays * total) @ Z
    rss, dof = total @ (y - Z @ coef) ** 2, decays[weights > 0].sum() - np.trace(C @ twice)
    errors = np.sqrt(rss / dof * np.diag(C @ (twice + penalty) @ C))
    level = np.average(y, weights=total) if fit_intercept else 0
    return coef, errors, rss / dof, dof, 1 - rss / (total @ (y - level) ** 2)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("window", [None, 30, 600])
@pytest.mark.parametrize(("p", "has_times"), [(2, False), (3, True), (9, False)])
def test_against_the_dense_formulas(rng, backend, fit_intercept, window, p, has_times):
    n, halflife, alphas = 1500, 17.5, [0.0, 2.0]
    X, Y = regression(rng, n, p, 2)
    weights, groups, prior = rng.integers(0, 9, n) / 4, rng.integers(0, 2, n), definite(rng, p)
    X[::19, 0] = Y[::23, 1] = Y[900:930] = np.nan
    times = rng.integers(0, 2, n).cumsum() if has_times else None
    model = {"sample_weight": weights, "prior_precision": prior, "fit_intercept": fit_intercept}
    model |= {"nan_policy": "omit", "times": times, "groups": groups, "return_std": True}
    fits = rk.solve_rolling(X, Y, window, alphas, halflife=halflife, min_periods=p + 3, **model)
    for i in [*range(100, n, 131), 899, 912, 931]:
        rows = np.flatnonzero(groups[: i + 1] == groups[i])
        ages = times[i] - times[rows] if has_times else np.arange(len(rows))[::-1]
        for t, alpha in enumerate(alphas):
            kept = (ages < (window or n)) & ~np.isnan(X[rows, 0] + Y[rows, t])
            own = rows[kept]
            assert fits.n_samples[i, t] == np.count_nonzero(weights[own])
            if fits.n_samples[i, t] < p + 3:
                assert np.isnan(fits.coef[i, :, t]).all()
                continue
            decays, size = 0.5 ** (ages[kept] / halflife), p + fit_intercept
            expected = dense(X[own], Y[own, t], decays, weights[own], alpha * prior, fit_intercept)
            found = [
                np.append(fits.coef[i, :, t], fits.intercept[i, t])[:size],
                np.append(fits.coef_std[i, :, t], fits.intercept_std[i, t])[:size],
                *(
                    field[i, t]
                    for field in (fits.noise_variance, fits.residual_dof, fits.r_squared)
                ),
            ]
            for actual, wanted in zip(found, expected, strict=True):
                assert_close(actual, wanted, 1e-9)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("missing", [False, True])
def test_models(rng, model, missing):
    X, Y = regression(rng, 40, 3, 2)
    if missing:
        X[20, 1] = Y[24] = Y[27, 0] = np.nan
    arguments = model_arguments(model, rng, 40, 3, 2, fit_intercept=missing, nan_policy="omit")
    fits = rk.solve_rolling(X, Y, 15, halflife=4, min_periods=7, **arguments)
    assert (fits.status[:6] == rk.Status.NO_DATA).all()
    for i in (14, 24, 30, 39):
        rows = slice(i - 14, i + 1)
        own = reference.take_rows(arguments, rows)
        own["sample_weight"] = (
            own.get("sample_weight", np.ones(15)).T * 2 ** (np.arange(-14, 1) / 4)
        ).T
        coef, intercept = reference.solve(X[rows], Y[rows], **own)
        assert_close(np.append(fits.coef[i], fits.intercept[i]), np.append(coef, intercept), 1e-9)


def test_a_slope_is_the_ratio_of_pandas_moments(rng):
    x, y = (pd.Series(column) for column in rng.standard_normal((2, 500)))
    fits = rk.solve_rolling(x, y, None, 0, halflife=20, min_periods=2, fit_intercept=True)
    assert_close(fits.coef[:, 0], x.ewm(halflife=20).cov(y) / x.ewm(halflife=20).var())


def test_a_long_halflife_gives_the_classical_errors(rng):
    X, Y = regression(rng, 300, 3, 2)
    for model in [{}, {"noise_precision": [2, 5], "prior_target_precision": definite(rng, 2)}]:
        model |= {"fit_intercept": True, "return_std": True}
        plain, slow = (rk.solve_rolling(X, Y, 50, 2, halflife=h, **model) for h in (None, 1e14))
        for name in ("coef", "coef_std", "intercept_std", "rss", "residual_dof"):
            assert_close(getattr(slow, name), getattr(plain, name))


DAYS = np.array([0, 1, 1, 4, 6, 7, 11, 12])
CLOCKS = {
    "reals": (DAYS / 8, 2.5 / 8),
    "unsigned": (DAYS.astype(np.uint64) + np.uint64(2**63 - 5), 2.5),
    "huge": ([10**30 + int(day) for day in DAYS], 2.5),
    "days": (DAYS.astype("datetime64[D]"), "60h"),
    "zoned": (pd.to_datetime(DAYS, unit="D", utc=True), datetime.timedelta(2.5)),
    "months": ((2 * DAYS).astype("datetime64[M]"), np.timedelta64(5, "M")),
    "periods": (pd.period_range("2020-01", periods=13, freq="2M")[DAYS], 2.5),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_ages_in_time(rng, clock):
    y = rng.standard_normal(8)
    times, halflife = CLOCKS[clock]
    means = rk.solve_rolling(np.ones((8, 1)), y, None, 0, times=times, halflife=halflife).coef
    decays = np.tril(0.5 ** ((DAYS[:, None] - DAYS) / 2.5))
    assert_close(means[:, 0], decays @ y / decays.sum(axis=1), 1e-14)


@pytest.mark.parametrize("window", [None, 50_000])
def test_a_long_trending_series_keeps_the_promise(rng, window):
    n, halflife = 120_000, 3
    price = 1e4 + rng.standard_normal(n).cumsum()
    near = price + np.geomspace(1, 1e-6, n) * rng.standard_normal(n)
    X = np.column_stack([1.7e9 + 60 * np.arange(n), price, near])
    y = X @ [1e-3, 2, -1] + 1e-3 * rng.standard_normal(n)
    X[70_000, 0] = 1e15
    options = {"halflife": halflife, "min_periods": 9, "fit_intercept": True}
    results = []
    for n_threads in (1, 3):
        with threadpool_limits(n_threads, user_api="ridgekit"):
            results.append(rk.solve_rolling(X, y, window, 0, **options).coef)
    np.testing.assert_array_equal(*results)
    model = {"sample_weight": 2 ** (np.arange(-299, 1) / halflife), "fit_intercept": True}
    for i in (500, 50_001, 71_000, n - 1):
        rows = slice(i - 299, i + 1)
        assert exact.share_of_bound(results[0][i], X[rows], y[rows], 0, **model) <= 1


def test_a_dummy_fades_away(rng, isa):
    n = 30_000
    x, y = rng.standard_normal((2, n))
    X = np.column_stack([x, np.arange(n) == 0])
    options = {"halflife": 10, "min_periods": 20, "fit_intercept": True, "return_std": True}
    with one_rank_warning():
        fits = rk.solve_rolling(X, y, None, 0, **options)
    without = rk.solve_rolling(X[1:, :1], y[1:], None, 0, **options)
    assert_close(fits.coef[21:, 0], without.coef[20:, 0])
    assert_close(fits.coef_std[1000:, 0], without.coef_std[999:, 0])
    # While its row counts at all, the dummy fits it.
    assert_close(
        fits.coef[21:4000, 1], (y[0] - x[0] * without.coef[:, 0] - without.intercept)[20:3999]
    )
    assert np.all(fits.coef_std[21:4000, 1] > 0.5)
    assert not fits.status[21:4000].any()
    assert np.all(fits.status[5000:] == rk.Status.RANK_DEFICIENT)
    assert not fits.coef[5000:, 1].any()
    assert not rk.solve_rolling(X, y, None, 1, **options).status[20:].any()


def test_long_silences(rng):
    X, Y = regression(rng, 9000, 2, 1)
    Y[50:8950] = np.nan
    options = {"halflife": 4, "min_periods": 5, "nan_policy": "omit", "fit_intercept": True}
    with one_rank_warning():  # the first two rows after the silence
        free, shrunk = (rk.solve_rolling(X, Y, None, alpha, **options) for alpha in (0, 1))
    assert_close(free.coef[49:8950], np.tile(free.coef[49], (8901, 1, 1)))
    assert np.abs(shrunk.coef[8949]).max() < 1e-20
    assert shrunk.n_samples[8949, 0] == 50
    assert_close(shrunk.intercept[8949], np.average(Y[:50], 0, 2 ** (np.arange(50) / 4)))
    assert_close(shrunk.coef[-1], rk.solve_rolling(X[-50:], Y[-50:], None, 1, **options).coef[-1])


def test_a_gap_in_time_forgets_everything(rng):
    X, Y = regression(rng, 60, 2, 1)
    times = np.arange(60) + 1e9 * (np.arange(60) >= 30)
    with warnings.catch_warnings(action="ignore", category=rk.RankWarning):
        whole, late = (
            rk.solve_rolling(X[s], Y[s], None, 0, times=times[s], halflife=5, fit_intercept=True)
            for s in (slice(None), slice(30, None))
        )
    assert_close(whole.coef[30:], late.coef)


@pytest.mark.parametrize("window", [None, 40])
def test_intervals_cover(rng, window):
    series, n = 3000, 150
    X = rng.standard_normal((series * n, 2))
    y = X.sum(axis=1) + 3 + 2 * rng.standard_normal(len(X))
    options = {"groups": np.arange(len(X)) // n, "min_periods": 40, "fit_intercept": True}
    fits = rk.solve_rolling(X, y, window, 0, halflife=20, return_std=True, **options)
    last = slice(n - 1, None, n)
    assert fits.noise_variance[last].mean() == pytest.approx(4, rel=0.02)
    from scipy.stats import t

    reach = t.ppf(0.975, fits.residual_dof[last])
    assert 0.94 < np.mean(abs(fits.coef[last] - 1) < reach[:, None] * fits.coef_std[last]) < 0.965
    assert 0.935 < np.mean(abs(fits.intercept[last] - 3) < reach * fits.intercept_std[last]) < 0.968


DATES = np.arange(4).astype("datetime64[D]")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"halflife": 0}, ValueError, "halflife is 0, but it must be positive"),
        ({"halflife": np.nan}, ValueError, "halflife is nan"),
        ({"halflife": True}, TypeError, "halflife must be a number of rows"),
        ({"halflife": "3D"}, TypeError, "there are no times"),
        ({"halflife": "3D", "times": [1, 2, 3, 4]}, TypeError, "halflife must be a number"),
        ({"times": DATES}, TypeError, "halflife must be a timedelta"),
        ({"times": DATES, "halflife": "1M"}, ValueError, "halflife is '1M', which has no fixed"),
        ({"times": DATES, "halflife": "soon"}, ValueError, "halflife is 'soon'"),
        ({"times": DATES, "halflife": datetime.timedelta(-1)}, ValueError, "must be positive"),
        ({"errors": "HC1"}, ValueError, "combined with halflife, .* fading weights"),
        ({"noise_precision": np.ones((4, 1, 1)), "return_std": True}, ValueError, "with halflife"),
        ({"Y": [1, np.nan, 1, 1]}, ValueError, "Y holds NaN at row 1"),
        ({"Y": [1e200, 1, 1, 1]}, ValueError, "too large"),
        ({"X": np.full((4, 1), 1e-200), "alpha": 0}, ValueError, "too small"),
        ({"alpha": [[1], [1], [-1], [1]]}, ValueError, "alpha holds -1"),
    ],
)
def test_bad_input(arguments, error, message):
    plain = {"X": np.ones((4, 1)), "Y": np.ones(4), "window": None, "alpha": 1, "halflife": 2}
    with pytest.raises(error, match=message):
        rk.solve_rolling(**plain | arguments)
