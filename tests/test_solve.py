"""The conformance suite: every model, type, layout and size against the reference."""

import numpy as np
import pytest

import reference
import ridgekit as rk
from problems import (
    LAYOUTS,
    MODELS,
    assert_close,
    check_solve,
    definite,
    laplacian,
    model_arguments,
    one_rank_warning,
    regression,
)

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(40, 5, 3), (11, 12, 2), (12, 12, 2), (14, 37, 9), (90, 26, 8)])
def test_models(rng, model, shape):
    X, Y = regression(rng, *shape)
    for fit_intercept in (False, True):
        check_solve(X, Y, **model_arguments(model, rng, *shape, fit_intercept=fit_intercept))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("model", ["weights", "kronecker", "covariance per row"])
def test_types_and_layouts(rng, layout, dtype, model):
    for shape in [(139, 19, 3), (19, 43, 2)]:
        X, Y = (LAYOUTS[layout](a.astype(dtype)) for a in regression(rng, *shape))
        arguments = model_arguments(model, rng, *shape, fit_intercept=True)
        arguments = {
            name: LAYOUTS[layout](value) if np.ndim(value) > 1 else value
            for name, value in arguments.items()
        }
        fit = check_solve(X, Y, **arguments)
        assert fit.coef.dtype == fit.intercept.dtype == fit.predict(X).dtype == dtype
        assert_close(fit.predict(X), X.astype(float) @ fit.coef + fit.intercept, 1e-6)


@pytest.mark.parametrize("order", "CF")
def test_widths_around_vectors_tiles_and_panels(rng, order):
    for p in [*range(1, 35), 47, 48, 49, 64, 65, 95, 96, 97, 119, 121, 239, 240, 241, 500, 610]:
        X, Y = regression(rng, p + 45, p, 1)
        weights = rng.uniform(0.5, 2, len(X))
        X = np.asarray(X, order=order)
        check_solve(X, Y[:, 0], alpha=5.0, sample_weight=weights, fit_intercept=p % 2 == 0)


@pytest.mark.parametrize("order", "CF")
def test_heights_around_blocks(rng, order):
    for n in [*range(1, 19), 63, 64, 65, 95, 96, 97, 127, 128, 129, 255, 256, 257, 513]:
        for p in (3, 20, 40, 100):
            X, Y = regression(rng, n, p, 1)
            check_solve(np.asarray(X, order=order), Y, alpha=2.0, fit_intercept=True)


def test_many_targets_equal_their_own_fits(rng):
    for k in (7, 8, 9, 23, 24, 25, 250):
        X, Y = regression(rng, 70, 30, k)
        alpha = rng.uniform(0.1, 9, k)
        for alphas in (alpha, np.full(k, 2.0)):
            fit = rk.solve(X, Y, alphas, fit_intercept=True)
            for t in (0, k // 2, k - 1):
                assert_close(
                    fit.coef[:, t], reference.solve(X, Y[:, t], alphas[t], fit_intercept=True)[0]
                )


@pytest.mark.parametrize("p", [1, 2, 3, 47, 48, 49, 130])
def test_tridiagonal_form_around_its_groups(rng, p):
    X, Y = regression(rng, 3 * p + 20, p, 7)
    fit = check_solve(X, Y, **model_arguments("kronecker", rng, len(X), p, 7))
    assert fit.method == "kronecker+tridiagonal"


def test_long_sums_are_taken_in_runs(rng):
    X, Y = regression(rng, 210_001, 2, 1)
    assert_close(rk.solve(X, Y, 0).coef, np.linalg.lstsq(X, Y, rcond=None)[0], 1e-13)


def test_the_smaller_system_is_factorised(rng):
    X, Y = regression(rng, 20, 21, 2)
    assert rk.solve(X, Y, 1).method == "dual+cholesky"
    assert rk.solve(X[:, :20], Y, 1).method == "cholesky"
    assert rk.solve(X, Y, 1, prior_precision=definite(rng, 21)).method == "cholesky"


@pytest.mark.parametrize("shape", [(50, 6, 4), (9, 30, 4)])
def test_the_gradient_vanishes(rng, shape):
    n, p, k = shape
    X, Y = regression(rng, *shape)
    m, G, H, W0 = (
        rng.uniform(0.5, 2, n),
        definite(rng, k),
        definite(rng, k),
        rng.normal(size=(p, k)),
    )
    prior = rng.uniform(0.5, 2, p)
    fit = rk.solve(
        X,
        Y,
        3.0,
        sample_weight=m,
        noise_precision=G,
        prior_mean=W0,
        prior_precision=prior,
        prior_target_precision=H,
        fit_intercept=True,
    )
    pull = m[:, None] * (X @ fit.coef + fit.intercept - Y) @ G
    assert_close(X.T @ pull, -3.0 * prior[:, None] * (fit.coef - W0) @ H, 1e-11)
    np.testing.assert_allclose(pull.sum(axis=0), 0, atol=1e-11)


def test_g_cancels_when_h_equals_g(rng):
    X, Y = regression(rng, 30, 5, 4)
    G = definite(rng, 4)
    plain = rk.solve(X, Y, 2.0)
    tied = rk.solve(X, Y, 2.0, noise_precision=G, prior_target_precision=G)
    assert tied.method == "cholesky"
    np.testing.assert_array_equal(tied.coef, plain.coef)
    inverted = rk.solve(X, Y, 2.0, noise_covariance=np.linalg.inv(G), prior_target_precision=G)
    assert_close(inverted.coef, plain.coef, 1e-13)
    assert np.abs(rk.solve(X, Y, 2.0, noise_precision=G).coef - plain.coef).max() > 1e-3


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(60, 4, 3), (14, 20, 3)])
def test_missing_values_are_marginalised(rng, model, shape):
    X, Y = regression(rng, *shape)
    X[3, 1] = Y[0, 0] = Y[5] = Y[7, 1:] = Y[9, 2] = np.nan
    for fit_intercept in (False, True):
        arguments = model_arguments(model, rng, *shape, fit_intercept=fit_intercept)
        fit = check_solve(X, Y, nan_policy="omit", **arguments)
        assert ("coupled" in fit.method) == any(
            word in model for word in ("kronecker", "tied", "per row")
        )


def test_rows_missing_as_a_whole_do_not_couple_the_targets(rng):
    X, Y = regression(rng, 40, 4, 3)
    Y[::5] = np.nan
    fit = check_solve(X, Y, **model_arguments("kronecker", rng, 40, 4, 3, nan_policy="omit"))
    assert fit.method == "kronecker+cholesky"


def test_singular_precision_per_row(rng):
    X, Y = regression(rng, 50, 3, 3)
    roots = rng.standard_normal((50, 3, 1))
    roots[4] = 0
    check_solve(X, Y, alpha=0.0, noise_precision=roots * roots.swapaxes(1, 2), fit_intercept=True)


@pytest.mark.parametrize(
    "model", ["plain", "weights", "diagonal", "kronecker", "precision per row"]
)
@pytest.mark.parametrize("shape", [(40, 7, 3), (8, 20, 3)])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_rank_deficient_fits_are_nearest_the_prior_mean(rng, model, shape, fit_intercept):
    X, Y = regression(rng, *shape)
    X[:, 1], X[:, 4], X[:, 5], X[6] = 2 * X[:, 0], X[:, 2] - X[:, 3], 3.0, X[5]
    X[6] = X[5]
    arguments = model_arguments(model, rng, *shape, alpha=0.0, fit_intercept=fit_intercept)
    with one_rank_warning():
        assert check_solve(X, Y, **arguments).rank_deficient


@pytest.mark.parametrize("shape", [(40, 7, 3), (40, 7, 9), (8, 20, 3)])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("singular", ["H", "alpha", "prior", "both"])
def test_singular_priors(rng, shape, fit_intercept, singular):
    _, p, k = shape
    X, Y = regression(rng, *shape)
    X[:, 1] = 2 * X[:, 0]
    arguments = model_arguments("kronecker", rng, *shape, fit_intercept=fit_intercept)
    arguments["prior_precision"] = rng.uniform(0.5, 2, p)
    if singular in ("H", "both"):
        arguments["prior_target_precision"] = laplacian(k)
    if singular in ("prior", "both"):
        arguments["prior_precision"][:2] = 0
    if singular == "alpha":
        arguments["alpha"] = np.arange(k) % 2
    with one_rank_warning():
        assert check_solve(X, Y, **arguments).rank_deficient


def test_a_laplacian_leaves_the_common_part_exactly_free(rng):
    X, Y = regression(rng, 60, 5, 6)
    fit = rk.solve(X, Y, 1e30, prior_target_precision=laplacian(6))
    pooled = rk.solve(X, Y.mean(axis=1), 0).coef
    assert_close(fit.coef, np.tile(pooled[:, None], 6), 1e-12)
