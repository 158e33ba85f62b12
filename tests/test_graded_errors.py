"""Errors and leverages where columns or weights differ greatly in size, against exact ones."""

import zlib
from functools import partial

import numpy as np
import pytest

import ridgekit as rk
from differential import functions, sandwiches
from differential.arithmetic import exactly, inverse, product
from differential.checks import check_errors, observe
from differential.generate import Draw
from differential.many import field_of
from differential.oracle import Oracle


@pytest.mark.parametrize(
    ("trial", "number"),
    [
        (functions.correlated, 4144),
        (functions.correlated, 6369),
        (sandwiches.solve_fading, 1212),
        (sandwiches.robust_posterior, 2106),
        (sandwiches.robust_posterior, 6036),
        (sandwiches.robust_members, 9514),
    ],
)
def test_past_faults(trial, number):
    trial(Draw([21, zlib.crc32(trial.__name__.encode()), number]))


def graded(rng, n, p):
    return rng.standard_normal((n, p)) * rng.permutation(np.logspace(-8, 8, p))


@pytest.mark.parametrize("alpha", [0.0, [0.0, 1.0], [1e-3, 0.0, 1.0, 2.0, 3.0, 4.0, 5.0]])
@pytest.mark.parametrize("p", [7, 50])
def test_what_is_determined_does_not_depend_on_units(rng, alpha, p):
    X, Y = rng.standard_normal((4, p)), rng.standard_normal((4, np.size(alpha)))
    X[:, 3:] = X[:, 2:3] * 2.0 ** rng.integers(-3, 3, p - 3)
    X[:, 1] = X[:, 1] + 1.7e9
    X[:, :2] *= [2.0**-40, 2.0**20]
    model = {"fit_intercept": False, "noise_precision": 1.0}
    fit, _ = observe(rk.posterior, X, Y, alpha, **model)
    unpenalised = np.argmin(alpha)
    narrow = X[:, :3] / abs(X[:, :3]).max(axis=0)
    expected = np.linalg.norm(np.linalg.pinv(narrow), axis=1) / abs(X[:, :3]).max(axis=0)
    assert fit.coef_std[:2, unpenalised] == pytest.approx(expected[:2], rel=1e-8, abs=0)
    assert np.isinf(fit.coef_std[2:, unpenalised]).all()
    assert np.isfinite(fit.predict_std(X)).all()
    assert np.isinf(fit.predict_std(X + np.eye(p)[-1])[:, unpenalised]).all()
    check_errors(Oracle(X, Y, alpha, model), partial(getattr, fit), True)


@pytest.mark.parametrize("covariance", [None, rk.AR1(0.5), np.eye(6) + 0.5])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_leverages_without_a_prior_do_not_depend_on_units(rng, covariance, offset):
    X = rng.standard_normal((6, 17)) + offset * (np.arange(17) % 2)
    X[-1] = X[0]
    scaled = X * 2.0 ** (6 * np.arange(17) - 48)
    system, _ = observe(rk.factorize, scaled, 0, fit_intercept=False, sample_covariance=covariance)
    span = np.vstack([np.eye(5), np.eye(5)[0]])
    lags = abs(np.arange(6) - np.arange(6)[:, None])
    matrix = np.eye(6) if covariance is None else covariance
    right = np.linalg.solve(0.5**lags if isinstance(matrix, rk.AR1) else matrix, span)
    expected = np.diag(span @ np.linalg.solve(span.T @ right, right.T))
    assert system.leverage == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("covariance", [rk.AR1(0.5), np.eye(8) + 0.5])
def test_a_repeated_time_leaves_the_intercept_of_correlated_rows_determined(rng, covariance):
    X, y = (rng.standard_normal((8, 3)) + 1.7e9) * [785.1, 23.4, 239.9], rng.standard_normal(8)
    model = {"fit_intercept": True, "sample_covariance": covariance}
    twice, _ = observe(rk.posterior, np.column_stack([X, 1024 * X[:, 1]]), y, 0, **model)
    assert twice.intercept_std == pytest.approx(rk.posterior(X, y, 0, **model).intercept_std)


def test_wide_errors_beside_unpenalised_columns_with_large_means(rng):
    X, Y = rng.standard_normal((5, 14)) + 1.7e9 * (np.arange(14) % 2), rng.standard_normal((5, 1))
    model = {"fit_intercept": False, "prior_precision": 1.0 * (np.arange(14) > 5)}
    model["prior_precision"][[0, 2]] = 1
    fit = rk.posterior(X, Y, 1.0, **model)
    check_errors(Oracle(X, Y, 1.0, model), partial(getattr, fit), False)


@pytest.mark.parametrize("alphas", [[1e-12], np.logspace(-14, 2, 9)])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_wide_leave_one_out_keeps_the_small_columns(rng, alphas, fit_intercept):
    X, y = graded(rng, 30, 33), rng.standard_normal(30)
    found = rk.cross_validate(X, y, alphas, fit_intercept=fit_intercept).errors
    kernel = product(exactly(X), exactly(X).T) + 1e120 * fit_intercept
    for alpha, error in zip(alphas, np.ravel(found), strict=True):
        precision = inverse(kernel + alpha * np.eye(30))
        expected = (precision @ y / precision.diagonal()).astype(float)
        assert error == pytest.approx(np.mean(expected**2), rel=1e-9)


@pytest.mark.parametrize("cv", [None, 6])
@pytest.mark.parametrize("value", [1e8, 1e10, 1e13])
def test_a_wide_search_holds_out_a_row_with_one_huge_value(rng, cv, value):
    X, y = rng.standard_normal((12, 30)), rng.standard_normal(12)
    X[3, 5] = value
    found = rk.cross_validate(X, y, [1.0], cv=cv, fit_intercept=True).errors
    kernel = product(exactly(X), exactly(X).T) + 1e120
    precision = inverse(kernel + np.eye(12))
    errors = [
        inverse(precision[np.ix_(rows, rows)]) @ (precision @ y)[rows]
        for rows in np.split(np.arange(12), cv or 12)
    ]
    assert found == pytest.approx(np.mean(np.array(errors, float) ** 2), rel=1e-9)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_robust_errors_of_a_very_large_column(rng, fit_intercept):
    X, y = rng.standard_normal((6, 12)), rng.standard_normal(6)
    X[:, 4] *= 2e5
    fit = rk.posterior(X, y, 1.0, fit_intercept=fit_intercept, errors="HC0")
    Z = exactly(np.column_stack([X] + [np.ones(6)] * fit_intercept))
    penalty = np.diag(1.0 * (np.arange(Z.shape[1]) < 12))
    influences = product(inverse(product(Z.T, Z) + penalty), Z.T)
    residuals = y - Z @ (influences @ y)
    expected = np.linalg.norm((influences * residuals).astype(float), axis=1)
    assert fit.coef_std == pytest.approx(expected[:12], rel=1e-9, abs=0)
    row = np.append(1e5 * np.eye(12)[4], [1.0] * fit_intercept)
    expected = np.linalg.norm(((row @ influences) * residuals).astype(float))
    assert fit.predict_std(row[None, :12])[0] == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("noise", [None, np.ones(1)])
def test_fading_errors_after_a_long_gap(rng, fit_intercept, noise):
    X, Y = rng.standard_normal((16, 4)), rng.standard_normal((16, 1))
    times = np.arange(16) + 500 * (np.arange(16) >= 10)
    model = {"fit_intercept": fit_intercept, "noise_precision": noise}
    fits = rk.solve_rolling(
        X, Y, None, 0, halflife=10, times=times, return_std=True, min_periods=8, **model
    )
    model = {name: value for name, value in model.items() if value is not None}
    for i in range(10, 16):
        decays, x = 0.5 ** ((times[i] - times[: i + 1]) / 10), X[: i + 1]
        (part,) = Oracle(x, Y[: i + 1], 0.0, {**model, "sample_weight": decays}).parts
        read = partial(field_of, fits, i)
        sandwiches.check_faded_errors(part, x, decays[:, None], decays, noise, read)
