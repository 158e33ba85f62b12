import pickle

import numpy as np
import pytest
import statsmodels.api as sm

import exact
import reference
import ridgekit as rk
from problems import (
    MODELS,
    assert_close,
    assert_same_fit,
    definite,
    laplacian,
    model_arguments,
    one_rank_warning,
    regression,
)


def check_posterior(X, Y, has_evidence=True, tolerance=1e-9, **arguments):
    result, expected = rk.posterior(X, Y, **arguments), reference.posterior(X, Y, **arguments)
    assert_same_fit(result, *reference.solve(X, Y, **arguments))
    for name in ("coef_std", "intercept_std", "rss", "effective_dof", "residual_dof"):
        np.testing.assert_allclose(getattr(result, name), getattr(expected, name), rtol=tolerance)
    if expected.covariance is None:
        assert result.noise_covariance is None
    else:
        assert_close(result.covariance(), expected.covariance, tolerance)
    new = np.nan_to_num(X[:5]) * [[1], [2], [-1], [0], [1]] + np.eye(5, X.shape[1])
    assert_close(result.predict_std(new), expected.predict_std(new), tolerance)
    if has_evidence:
        assert result.log_evidence == pytest.approx(expected.log_evidence(), rel=tolerance)
    else:
        with pytest.raises(ValueError, match="improper"):
            _ = result.log_evidence
    return result


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(40, 5, 3), (14, 25, 4)])
@pytest.mark.parametrize("missing", [False, True])
def test_models(rng, isa, model, shape, missing):
    X, Y = regression(rng, *shape)
    if missing:
        X[3, 1] = Y[0, 0] = Y[5] = Y[7, 1:] = np.nan
    for fit_intercept in (False, True):
        arguments = model_arguments(
            model, rng, *shape, fit_intercept=fit_intercept, nan_policy="omit"
        )
        if "tied" in model:
            arguments["noise_precision"] = 2.0
        check_posterior(X, Y, model not in ("free features", "smoothing"), **arguments)


@pytest.mark.parametrize("shape", [(300, 140, 3), (140, 150, 3)])
def test_shared_eigenvectors_of_a_large_matrix(rng, backend, shape):
    X, Y = regression(rng, *shape)
    check_posterior(X, Y, **model_arguments("kronecker", rng, *shape, fit_intercept=True))


@pytest.mark.parametrize("alpha", [0.0, 2.0])
def test_g_that_cancels_in_the_fit_still_shapes_the_errors(rng, alpha):
    X, Y = regression(rng, 30, 4, 3)
    G = definite(rng, 3)
    result = check_posterior(
        X, Y, alpha > 0, alpha=alpha, noise_precision=G, prior_target_precision=G
    )
    assert_close(result.noise_variance, np.diag(np.linalg.inv(G)))
    assert_close(
        result.predict_std(X, True) ** 2, result.predict_std(X) ** 2 + result.noise_variance
    )


def test_singular_target_prior(rng):
    X, Y = regression(rng, 30, 4, 4)
    check_posterior(
        X, Y, False, alpha=3.0, noise_covariance=2.0, prior_target_precision=laplacian(4)
    )


def test_wide_with_repeated_rows_and_uneven_columns(rng):
    X, Y = regression(rng, 12, 20, 2)
    X[4] = X[2]
    check_posterior(X, Y, alpha=0.5, fit_intercept=True)
    X[:, 3] *= 1e7
    result = rk.posterior(X, Y[:, 0], 0.5, noise_precision=1.0)
    matrix = exact.exactly(X).T @ exact.exactly(X) + exact.exactly(0.5 * np.eye(20))
    variances = np.diag(exact.eliminate(matrix, exact.exactly(np.eye(20)))).astype(float)
    np.testing.assert_allclose(result.coef_std, np.sqrt(variances), rtol=1e-8)


@pytest.mark.parametrize("model", ["alpha per target", "kronecker", "precision per row"])
@pytest.mark.parametrize("shape", [(30, 3, 3), (4, 6, 2)])
def test_samples_have_the_posterior_s_moments(rng, model, shape):
    X, Y = regression(rng, *shape)
    result = rk.posterior(X, Y, **model_arguments(model, rng, *shape, fit_intercept=True))
    draws = result.sample(40_000, rng=1)
    assert draws.shape == (40_000, *result.coef.shape)
    scaled = ((draws - result.coef) / result.coef_std).reshape(len(draws), -1)
    correlation = result.covariance() / np.outer(result.coef_std, result.coef_std)
    np.testing.assert_allclose(scaled.T @ scaled / len(draws), correlation, atol=0.03)
    np.testing.assert_array_equal(result.sample(2, rng=5), result.sample(2, rng=5))
    assert result.sample(0).shape == (0, *result.coef.shape)


def test_statsmodels_weighted_least_squares(rng):
    X, Y = regression(rng, 50, 4, 1)
    y, weights = Y[:, 0], rng.uniform(0.1, 5, 50)
    peer = sm.WLS(y, sm.add_constant(X), weights).fit()
    result = rk.posterior(X, y, 0, sample_weight=weights, fit_intercept=True)
    assert_close(np.append(result.intercept_std, result.coef_std), peer.bse)
    assert_close(result.predict_std(X), peer.get_prediction().se_mean)
    assert (result.rss, result.residual_dof) == pytest.approx((peer.ssr, peer.df_resid))
    assert result.noise_variance == pytest.approx(peer.scale)


def test_nist_certified_deviations(data_dir):
    for name, (X, y, entry) in exact.nist_sets(data_dir).items():
        result = rk.posterior(X, y, 0, fit_intercept=entry["intercept"])
        found = np.append(result.intercept_std, result.coef_std)[0 if entry["intercept"] else 1 :]
        found = np.append(found, np.sqrt(result.noise_variance))
        certified = np.array([*entry["coef_sd"], entry["residual_sd"]], dtype=float)
        if certified.any():
            # Rounding Filip's powers to float64 already moves its answers in the eighth digit.
            assert exact.correct_digits(found, certified) > (7 if name == "Filip" else 10), name
        else:
            assert found.max() < 1e-15 * np.abs(y).max(), name


def test_berkey(table):
    trials = table("berkey98")
    Y = trials[["PD", "AL"]].to_numpy()
    S = trials.iloc[:, [-3, -2, -2, -1]].to_numpy().reshape(-1, 2, 2)
    means = rk.posterior(np.ones((5, 1)), Y, 0, noise_covariance=S)
    np.testing.assert_allclose(means.coef_std[0], [0.0286, 0.0186], atol=5e-5)
    assert (means.rss, means.residual_dof) == pytest.approx((128.2267, 8), abs=5e-5)
    assert means.noise_variance is None
    with pytest.raises(ValueError, match="include_noise"):
        means.predict_std([[1.0]], include_noise=True)
    T = np.array([[0.0080, 0.0093], [0.0093, 0.0250]])
    trend = rk.posterior(
        trials[["pubyear"]] - 1983, Y, 0, noise_covariance=S + T, fit_intercept=True
    )
    np.testing.assert_allclose(trend.intercept_std, [0.0520, 0.0787], atol=2e-4)
    np.testing.assert_allclose(trend.coef_std[0], [0.0154, 0.0243], atol=2e-4)


def test_gasoline(table):
    spectra = table("gasoline").to_numpy()
    # The reference does not centre, and would lose the tenth digit to the baseline.
    spectra = spectra - spectra.mean(axis=0)
    X, Y = spectra[:50, 1:], spectra[:50, :1]
    result = check_posterior(X, Y, tolerance=1e-8, alpha=1e-3, fit_intercept=True)
    errors = result.predict(spectra[50:, 1:]) - spectra[50:, :1]
    assert np.sqrt(np.mean(errors**2)) < 0.5


def test_intervals_cover(rng):
    G, H, covered = definite(rng, 2), definite(rng, 2), []
    for _ in range(600):
        X = rng.standard_normal((8, 3))
        W = rng.multivariate_normal([0, 0], np.linalg.inv(H), 3)
        Y = X @ W + rng.multivariate_normal([0, 0], np.linalg.inv(G), 8)
        result = rk.posterior(X, Y, 1, noise_precision=G, prior_target_precision=H)
        covered.append(np.abs(result.coef - W) < 1.96 * result.coef_std)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.012)


def test_predictions_are_surest_near_the_mean(rng):
    x = np.linspace(80, 100, 50)[:, None]
    result = rk.posterior(x, x[:, 0] + rng.standard_normal(50), 1.0, fit_intercept=True)
    spread = result.predict_std(np.arange(121.0)[:, None])
    assert spread.argmin() == 90
    assert spread[0] > 10 * spread[90]


def test_unseen_directions_keep_the_prior_variance(rng):
    X, Y = regression(rng, 10, 20, 1)
    unseen = np.linalg.svd(X)[2][10:]
    assert_close(rk.posterior(X, Y[:, 0], 1, noise_precision=1).predict_std(unseen), np.ones(10))


def test_a_far_origin_costs_no_digits(rng):
    X, Y = np.round(rng.standard_normal((40, 3)) * 64), rng.standard_normal(40)
    near, far = (rk.posterior(X + shift, Y, 1, fit_intercept=True) for shift in (0, 1e12))
    assert_close(far.predict_std(X + 1e12), near.predict_std(X))


def test_what_a_deficient_design_leaves_open_is_infinite(rng):
    X, Y = regression(rng, 30, 3, 1)
    doubled = np.column_stack([X, 3 * X[:, 0]])
    with one_rank_warning():
        result = rk.posterior(doubled, Y[:, 0], 0, fit_intercept=True)
    clean = rk.posterior(X, Y[:, 0], 0, fit_intercept=True)
    np.testing.assert_allclose(result.coef_std, [np.inf, *clean.coef_std[1:], np.inf])
    assert result.intercept_std == pytest.approx(clean.intercept_std)
    assert result.residual_dof == clean.residual_dof
    assert_close(result.predict_std(doubled), clean.predict_std(X))
    assert result.predict_std([[1, 0, 0, 0]]) == np.inf
    for improper in (result.covariance, lambda: result.sample(1)):
        with pytest.raises(ValueError, match="infinite variance"):
            improper()


def test_errors_name_their_cause(rng):
    X, Y = regression(rng, 4, 3, 2)
    with pytest.raises(ValueError, match="no residual degrees of freedom"):
        rk.posterior(X, Y, 0, fit_intercept=True)
    with pytest.raises(ValueError, match="prior_target_precision is not diagonal"):
        rk.posterior(X, Y, 1, prior_target_precision=definite(rng, 2))
    with pytest.raises(ValueError, match="variance is zero"):
        _ = rk.posterior(X, np.zeros(4), 1).log_evidence
    with pytest.raises(ValueError, match="X holds NaN at row 0, column 1"):
        rk.posterior(X, Y, 1).predict_std([[0, np.nan, 0]])
    with pytest.raises(TypeError, match="fit_intercep'"):
        rk.posterior(X, Y, 1, fit_intercep=True)


@pytest.mark.parametrize("shape", [(20, 3, 2), (5, 9, 2)])
def test_pickles_and_float32(rng, shape):
    X, Y = regression(rng, *shape)
    result = rk.posterior(X.astype(np.float32), Y, 1, fit_intercept=True)
    copy = pickle.loads(pickle.dumps(result))
    np.testing.assert_array_equal(copy.predict_std(X), result.predict_std(X))
    assert copy.coef_std.dtype == copy.sample(1).dtype == copy.covariance().dtype == np.float32
    assert repr(copy) == repr(result)
    assert not copy.coef_std.flags.writeable


@pytest.mark.parametrize("shape", [(60, 5, 3), (25, 40, 2), (200, 70, 1)])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_learnt_evidence_is_a_maximum(rng, shape, fit_intercept):
    n, p, k = shape
    X = rng.standard_normal((n, p)) * np.geomspace(1, 0.01, p)
    Y = X @ rng.standard_normal((p, k)) + rng.standard_normal((n, k)) @ definite(rng, k) / 2
    arguments = {
        "sample_weight": rng.uniform(0.5, 2, n),
        "prior_mean": 0.1 * rng.standard_normal((p, k)),
        "prior_precision": definite(rng, p) if n > p else rng.uniform(0.5, 2, p),
        "fit_intercept": fit_intercept,
    }
    best = rk.maximize_evidence(X, Y, **arguments)

    def evidence(alpha, G):
        return reference.posterior(
            X, Y, alpha, noise_precision=G, prior_target_precision=G, **arguments
        ).log_evidence()

    assert best.log_evidence == pytest.approx(evidence(best.alpha, best.noise_precision), rel=1e-9)
    for step in (-1e-3, 1e-3):
        assert evidence(best.alpha * (1 + step), best.noise_precision) < best.log_evidence
        assert (
            evidence(best.alpha, best.noise_precision + step * definite(rng, k)) < best.log_evidence
        )
    assert pickle.loads(pickle.dumps(best)).alpha == best.alpha


def test_the_search_warns_at_its_ends_and_refuses_degenerate_targets(rng):
    X, Y = regression(rng, 30, 3, 2)
    with pytest.warns(RuntimeWarning, match="least alpha"):
        rk.maximize_evidence(X, X @ [1, 2, 3])
    with pytest.warns(RuntimeWarning, match="greatest alpha"):
        rk.maximize_evidence(X, Y - rk.solve(X, Y, 0).predict(X))
    with pytest.raises(ValueError, match="collinear"):
        rk.maximize_evidence(X, Y @ [[1, 0, 1], [0, 1, 1]])
    with pytest.raises(ValueError, match="combination of the targets"):
        rk.maximize_evidence(X, np.column_stack([Y[:, 0], Y[:, 0] + X[:, 0]]))
    with pytest.raises(ValueError, match="too few"):
        rk.maximize_evidence(X[:2], Y[:2], fit_intercept=True)


def test_noise_of_a_wide_fit_that_all_but_interpolates(rng):
    X, y = 1e4 * rng.standard_normal((10, 40)), rng.standard_normal(10)
    inverse = np.linalg.inv(X @ X.T + 1e-3 * np.eye(10))
    expected = 1e-3 * np.sum((inverse @ y) ** 2) / np.trace(inverse)
    assert rk.posterior(X, y, 1e-3).noise_variance == pytest.approx(expected, rel=1e-10, abs=0)
