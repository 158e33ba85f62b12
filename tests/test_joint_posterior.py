"""The covariance between targets, and with the intercept."""

import numpy as np
import pytest
import scipy.sparse as sp

import reference
import ridgekit as rk
from problems import (
    MODELS,
    assert_close,
    definite,
    laplacian,
    model_arguments,
    one_rank_warning,
    regression,
)

ALPHAS = {"one": 0.7, "two": [0.1, 5, 0.1, 5], "many": [0.1, 1, 5, 30]}


def correlated(rng, n, p):
    X, Y = regression(rng, n, p, 4)
    return X, Y + 2 * rng.standard_normal((n, 1))


def assert_draws_have(fit, covariance):
    draws = fit.sample(40_000, 0, intercept=True).reshape(40_000, -1)
    scales = np.sqrt(np.diag(covariance))
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(scales, scales)).max() < 0.03
    assert np.abs((draws.mean(axis=0) - np.append(fit.coef, fit.intercept)) / scales).max() < 0.03


@pytest.mark.parametrize("alpha", ALPHAS.values(), ids=ALPHAS)
@pytest.mark.parametrize("shape", [(30, 5), (6, 9)])
@pytest.mark.parametrize("prior", ["identity", "free", "smooth"])
def test_estimated_noise(isa, rng, alpha, shape, prior):
    (X, Y), p = correlated(rng, *shape), shape[1]
    weights = rng.uniform(0.5, 2, len(X))
    precision = {"identity": np.eye(p), "free": np.diag(np.arange(p)), "smooth": laplacian(p)}[
        prior
    ]
    model = {"prior_precision": precision, "fit_intercept": True}
    expected = reference.posterior(X, Y, alpha, sample_weight=weights, **model)
    noise, covariance = expected.estimated_noise, expected.covariance_with_intercept
    summary = rk.Accumulator().update(X, Y, weights)
    fit = rk.posterior(X, Y, alpha, sample_weight=weights, **model)
    for result in (fit, summary.posterior(alpha, **model)):
        assert_close(result.noise_covariance, noise, 1e-9)
        np.testing.assert_array_equal(result.noise_covariance.diagonal(), result.noise_variance)
        assert_close(result.covariance(intercept=True), covariance, 1e-9)
        assert_close(result.covariance(), covariance[:-4, :-4], 1e-9)
    assert_draws_have(fit, covariance)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(30, 4, 2), (6, 9, 2)])
def test_the_intercept_under_a_given_noise(rng, model, shape):
    X, Y = regression(rng, *shape)
    arguments = model_arguments(model, rng, *shape, fit_intercept=True)
    if "noise_covariance" not in arguments:
        arguments.setdefault("noise_precision", 2.0)
    covariance = reference.posterior(X, Y, **arguments).covariance_with_intercept
    fit = rk.posterior(X, Y, **arguments)
    assert_close(fit.covariance(intercept=True), covariance, 1e-9)
    assert_draws_have(fit, covariance)


def test_an_intercept_that_was_not_fitted_does_not_vary(rng):
    X, Y = regression(rng, 20, 3, 1)
    fit = rk.posterior(X, Y[:, 0], 1)
    assert_close(fit.covariance(intercept=True), np.pad(fit.covariance(), (0, 1)))
    np.testing.assert_array_equal(fit.sample(5, intercept=True)[:, 3], 0)
    assert fit.noise_covariance.tolist() == [[fit.noise_variance]]


def test_a_given_noise_is_reported_as_a_covariance(rng):
    (X, Y), G = regression(rng, 20, 3, 2), definite(rng, 2)
    assert_close(rk.posterior(X, Y, 1, noise_precision=G).noise_covariance, np.linalg.inv(G))
    assert_close(rk.posterior(X, Y, 1, noise_precision=4.0).noise_covariance, np.eye(2) / 4)
    assert rk.posterior(X, Y, 1, noise_precision=definite(rng, 2, 20)).noise_covariance is None


@pytest.mark.parametrize("size", [1e-4, 1e-9])
def test_residuals_far_below_the_targets(rng, size):
    X, noise = rng.standard_normal((50, 3)), rng.standard_normal((50, 2)) @ [[1, 0.8], [0, 0.6]]
    fit = rk.posterior(X, X @ rng.standard_normal((3, 2)) + size * noise, 0)
    assert_close(fit.noise_covariance, size**2 * rk.posterior(X, noise, 0).noise_covariance, 1e-6)


def test_a_wide_fit_that_all_but_interpolates(rng):
    X, Y = correlated(rng, 6, 20)
    inverse = np.linalg.inv(X @ X.T)
    expected = 1e-12 * Y.T @ inverse @ inverse @ Y / np.trace(inverse)
    assert_close(rk.posterior(X, Y, 1e-12).noise_covariance, expected, 1e-8)


def test_the_difference_of_two_market_betas(table):
    frame = table("french_monthly")
    X, Y = frame[["MktRF", "SMB", "HML"]], frame[["S1V1", "S1M1"]].sub(frame["RF"], axis=0)
    contrast = np.array([1, -1, 0, 0, 0, 0])
    error = np.sqrt(contrast @ rk.posterior(X, Y, 0, fit_intercept=True).covariance() @ contrast)
    assert error == pytest.approx(0.030355, abs=5e-7)


@pytest.mark.parametrize("cause", ["rows", "weights", "many"])
def test_where_the_noise_between_targets_is_unknown_it_is_not_zero(rng, cause):
    X, Y = regression(rng, 12, 2, 1001 if cause == "many" else 2)
    Y[0, 0] = np.nan if cause == "rows" else 0
    weights = rng.uniform(1, 2, Y.shape) if cause == "weights" else None
    fit = rk.posterior(X, Y, 1, sample_weight=weights, nan_policy="omit")
    assert fit.noise_covariance is None
    assert np.isfinite(fit.coef_std).all()
    for call in (fit.covariance, lambda: fit.sample(1)):
        with pytest.raises(ValueError, match=r"give noise_precision .* fit the targets apart"):
            call()
    if cause == "many":
        assert rk.posterior(X, Y[:, 1:], 1).noise_covariance.shape == (1000, 1000)


@pytest.mark.parametrize("store", [np.array, sp.csr_array])
def test_a_repeated_column_leaves_the_intercept_its_error(rng, store):
    for _ in range(10):
        x, y = rng.standard_normal((2, 30)) * [rng.random(30) < 0.4, np.ones(30)]
        with one_rank_warning():
            fit = rk.posterior(store(np.c_[x, x]), y, 0, fit_intercept=True)
        once = rk.posterior(x[:, None], y, 0, fit_intercept=True)
        assert fit.intercept_std == pytest.approx(once.intercept_std)
