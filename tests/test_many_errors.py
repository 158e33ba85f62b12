"""Robust errors, R² and the table of tests, for batches, groups and windows."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from threadpoolctl import threadpool_limits

import ridgekit as rk
from problems import assert_close, definite, one_rank_warning, regression

KINDS = ["HC0", "HC1", "HC2", "HC3", *map(rk.NeweyWest, [0, 3, 70])]


def sandwich(X, y, alpha, errors, weights=None, fit_intercept=False, prior=None, mean=0):
    """The standard errors, with any intercept's last. A row with NaN keeps its place."""
    p = X.shape[1]
    Z = np.column_stack([X, np.ones((len(X), int(fit_intercept)))])
    weights = np.where(np.isnan(X.sum(axis=1) + y), 0, 1 if weights is None else weights)
    Z, y = np.nan_to_num(Z) * np.sqrt(weights)[:, None], np.nan_to_num(y) * np.sqrt(weights)
    penalty = np.pad(alpha * (np.eye(p) if prior is None else prior), (0, int(fit_intercept)))
    C = np.linalg.inv(Z.T @ Z + penalty)
    coef = C @ (Z.T @ y + penalty[:, :p] @ np.broadcast_to(mean, p))
    scores, leverage = Z * (y - Z @ coef)[:, None], np.sum(Z @ C * Z, axis=1)
    n, rows = np.count_nonzero(weights), np.arange(len(Z))
    if isinstance(errors, rk.NeweyWest):
        kernel = np.maximum(1 - abs(rows - rows[:, None]) / (errors.lags + 1), 0)
    else:
        factors = [1, n / (n - leverage.sum()), 1 / (1 - leverage), 1 / (1 - leverage) ** 2]
        kernel = np.eye(len(Z)) * factors[int(errors[2])]
    return np.sqrt(np.diag(C @ scores.T @ kernel @ scores @ C))


def errors_of(fits, i, t, fit_intercept):
    return np.append(fits.coef_std[i, :, t], fits.intercept_std[i, t])[
        : None if fit_intercept else -1
    ]


@pytest.mark.parametrize("errors", KINDS, ids=str)
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_against_the_dense_sandwich(rng, backend, errors, fit_intercept):
    X, Y = regression(rng, 450, 3, 3)
    weights, alphas = rng.integers(0, 5, 450) / 2, np.array([0, 4.0, 4.0])
    X[::17, 1] = Y[::13, 2] = np.nan
    prior, mean = definite(rng, 3), rng.standard_normal((3, 3))
    model = {"fit_intercept": fit_intercept, "prior_precision": prior, "prior_mean": mean}
    model |= {"errors": errors, "nan_policy": "omit"}
    order, groups = np.arange(450), rng.integers(0, 11, 450)
    stack = order.reshape(9, 50)
    for fits, rows_of in [
        (rk.solve_batch(X[stack], Y[stack], alphas, sample_weight=weights[stack], **model), stack),
        (
            rk.solve_groups(X, Y, groups, alphas, sample_weight=weights, **model),
            [order[groups == g] for g in range(11)],
        ),
        (
            rk.solve_rolling(
                X, Y, 40, alphas, groups=order % 2, min_periods=12, sample_weight=weights, **model
            ),
            {i: order[i % 2 : i + 1 : 2][-40:] for i in [61, 79, 80, 200, 449]},
        ),
    ]:
        for i, rows in rows_of.items() if isinstance(rows_of, dict) else enumerate(rows_of):
            for t in range(3):
                own = weights[rows], fit_intercept, prior, mean[:, t]
                expected = sandwich(X[rows], Y[rows, t], alphas[t], errors, *own)
                assert_close(errors_of(fits, i, t, fit_intercept), expected, 1e-9)


@pytest.mark.parametrize("errors", [None, *KINDS[:6]], ids=str)
def test_the_table_equals_that_of_statsmodels(errors):
    table = sm.datasets.grunfeld.load_pandas().data
    X, y, weights = table[["value", "capital"]], table["invest"], 1 / table["value"]
    model = {"sample_weight": weights, "fit_intercept": True, "errors": errors, "return_std": True}
    fits = rk.solve_groups(X, y, table["firm"], 0, **model)
    frame = fits.to_frame(level=0.9)
    options = {"cov_type": errors or "nonrobust", "use_t": True}
    if isinstance(errors, rk.NeweyWest):
        options |= {"cov_type": "HAC", "cov_kwds": {"maxlags": errors.lags}}
    for g, firm in enumerate(fits.groups):
        rows = table["firm"] == firm
        peer = sm.WLS(y[rows], X[rows].assign(intercept=1), weights[rows]).fit(**options)
        columns = ["estimate", "std_error", "statistic", "p_value", "lower", "upper"]
        expected = [peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.1)]
        np.testing.assert_allclose(
            frame.loc[frame["group"] == firm, columns], np.column_stack(expected), rtol=1e-8
        )
        assert fits.r_squared[g] == pytest.approx(peer.rsquared, rel=1e-10)


@pytest.mark.parametrize("errors", ["HC1", "HC3", rk.NeweyWest(2)], ids=str)
@pytest.mark.parametrize(
    ("n", "p", "is_shared"), [(4200, 2, False), (130, 100, False), (60, 30, True), (8, 12, False)]
)
def test_every_route_gives_robust_errors(rng, errors, n, p, is_shared):
    X, Y = rng.standard_normal((1 if is_shared else 2, n, p)), rng.standard_normal((2, n, 2))
    fits = rk.solve_batch(X, Y, 3.0, errors=errors, fit_intercept=True)
    if n > 4000:
        alone = rk.posterior(X[-1], Y[1, :, 1], 3.0, errors=errors, fit_intercept=True)
        expected = np.append(alone.coef_std, alone.intercept_std)
    else:
        expected = sandwich(X[-1], Y[1, :, 1], 3.0, errors, fit_intercept=True)
    assert_close(errors_of(fits, 1, 1, True), expected, 1e-9)
    residuals = Y[1] - fits.predict(X[-1])[1]
    assert_close(fits.r_squared[1], 1 - (residuals**2).mean(axis=0) / Y[1].var(axis=0))


def test_ill_conditioned_and_singular_members(rng, isa):
    X, Y = rng.standard_normal((3, 40, 3)), rng.standard_normal((3, 40, 1))
    expected = [sandwich(X[i, :, :size], Y[i, :, 0], 0, "HC2") for i, size in enumerate([3, 2, 2])]
    X[0, :, 2] = X[0, :, 1] + 2**-17 * X[0, :, 2]
    X[1, :, 2], X[2, :, 2] = 0, 3 * X[2, :, 1]
    with one_rank_warning():
        errors = rk.solve_batch(X, Y, 0, errors="HC2").coef_std[..., 0]
    np.testing.assert_allclose(errors[0, ::2], expected[0][::2] * [1, 2**17], rtol=1e-8)
    np.testing.assert_allclose(errors[1], [*expected[1], np.inf], rtol=1e-10)
    np.testing.assert_allclose(errors[2], [expected[2][0], np.inf, np.inf], rtol=1e-10)


@pytest.mark.parametrize("n", [20, 4200])
def test_a_leverage_of_one_spoils_only_its_own_errors(rng, n):
    X, y = rng.standard_normal((3, n, 2)), rng.standard_normal((3, n))
    X[1, :, 1] = np.arange(n) == 7
    for errors in ("HC2", "HC3"):
        fits = rk.solve_batch(X, y, 0, errors=errors, fit_intercept=True)
        assert np.isnan(fits.coef_std[1]).all()
        assert np.isnan(fits.intercept_std[1])
        assert np.isfinite(fits.coef_std[::2]).all()
        assert np.isfinite(fits.coef).all()
        assert not fits.status.any()
    assert np.isfinite(rk.solve_batch(X, y, 0, errors="HC1").coef_std).all()


def test_no_degrees_of_freedom_leave_no_errors(rng):
    X, Y = regression(rng, 6, 2, 1)
    fits = rk.solve_rolling(X, Y[:, 0], None, 0, min_periods=2, errors="HC0")
    assert np.isnan(fits.coef_std[:2]).all()
    assert np.isfinite(fits.coef_std[2:]).all()
    assert fits.to_frame()["p_value"].isna().sum() == 4


def test_r_squared_and_the_normal_with_a_given_noise(rng):
    X, Y = rng.standard_normal((4, 12, 2)), rng.standard_normal((4, 12, 2))
    Y[0, :, 0] = 0
    assert rk.solve_batch(X, Y, 1).r_squared is None
    fits = rk.solve_batch(X, Y, 1, noise_precision=[2, 3], return_std=True)
    with np.errstate(invalid="ignore"):
        assert_close(fits.r_squared, 1 - ((Y - fits.predict(X)) ** 2).sum(1) / (Y**2).sum(1))
    frame = fits.to_frame(level=0.8)
    assert_close(frame["upper"] - frame["estimate"], stats.norm.ppf(0.9) * frame["std_error"])


def test_windows_repeat_at_any_number_of_threads(rng):
    X, Y = regression(rng, 3000, 2, 1)
    options = {"groups": np.arange(3000) // 37, "min_periods": 9, "errors": rk.NeweyWest(25)}
    results = []
    for n_threads in (1, 3):
        with threadpool_limits(n_threads, user_api="ridgekit"):
            results.append(rk.solve_rolling(X, Y, 30, 1, **options).coef_std)
    np.testing.assert_array_equal(*results)


def coverage(fits):
    frame = fits.to_frame().query("term == 'x0'")
    return np.mean((frame["lower"] < 1) & (frame["upper"] > 1))


def test_intervals_cover_under_uneven_noise(rng):
    x = rng.standard_normal((4000, 200))
    y = x + x * rng.standard_normal(x.shape)
    assert coverage(rk.solve_batch(x[..., None], y, 0, return_std=True)) < 0.8
    assert 0.935 < coverage(rk.solve_batch(x[..., None], y, 0, errors="HC3")) < 0.965


def test_intervals_cover_under_serial_correlation(rng):
    from scipy.signal import lfilter

    x, noise = lfilter([1], [1, -0.6], rng.standard_normal((2, 2000, 1500)))
    assert coverage(rk.solve_batch(x[..., None], x + noise, 0, return_std=True)) < 0.85
    assert (
        0.925
        < coverage(rk.solve_batch(x[..., None], x + noise, 0, errors=rk.NeweyWest(15)))
        < 0.965
    )


CALLS = {
    "batch": lambda X, Y, **model: rk.solve_batch(X[None], Y[None], 1, **model),
    "groups": lambda X, Y, **model: rk.solve_groups(X, Y, np.arange(6) % 2, 1, **model),
    "rolling": lambda X, Y, **model: rk.solve_rolling(X, Y, 4, 1, **model),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        ({"errors": "HC4"}, ValueError, "errors is 'HC4'"),
        ({"errors": True}, TypeError, "errors is of type bool"),
        ({"errors": rk.Clustered(np.arange(6))}, ValueError, "only posterior"),
        ({"noise_precision": 2}, ValueError, "combined with noise_precision"),
        ({"noise_covariance": np.ones((6, 1, 1)) * np.eye(2)}, ValueError, "noise_covariance"),
        ({"prior_target_precision": [[2, 1], [1, 2]]}, ValueError, "not diagonal"),
    ],
)
def test_bad_input(rng, call, model, error, message):
    with pytest.raises(error, match=message):
        CALLS[call](*regression(rng, 6, 2, 2), **{"errors": "HC1", **model})


def test_a_bad_level(rng):
    with pytest.raises(ValueError, match="level is 95"):
        CALLS["batch"](*regression(rng, 6, 2, 2), errors="HC0").to_frame(level=95)
