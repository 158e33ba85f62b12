"""`sample_covariance`, against the dense equations of generalised least squares and statsmodels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse, stats

import ridgekit as rk
from problems import assert_close, definite, regression, with_zeros


def as_matrix(covariance, n):
    if isinstance(covariance, rk.AR1):
        return covariance.rho ** abs(np.subtract.outer(np.arange(n), np.arange(n)))
    return covariance


class Dense:
    """The fit of one target, with the intercept as a last coefficient."""

    def __init__(self, X, y, alpha, sample_covariance, sample_weight=1.0, fit_intercept=False):
        X, weights = (
            X.toarray() if sparse.issparse(X) else X,
            np.broadcast_to(sample_weight, len(y)),
        )
        self.kept = kept = (weights > 0) & ~np.isnan(y) & ~np.isnan(X).any(axis=1)
        roots, p = np.sqrt(weights[kept]), X.shape[1]
        self.noise = as_matrix(sample_covariance, len(y))[np.ix_(kept, kept)] / np.outer(
            roots, roots
        )
        M, y = np.linalg.inv(self.noise), y[kept]
        Z = np.column_stack([X[kept], np.full(len(y), fit_intercept)])
        prior = np.diag([alpha] * p + [0.0])
        inverse = np.linalg.pinv(Z.T @ M @ Z + prior, rcond=1e-14, hermitian=True)
        self.coef, self.leverage = inverse @ Z.T @ M @ y, np.diag(Z @ inverse @ Z.T @ M)
        residuals, gaps = y - Z @ self.coef, y - fit_intercept * M.sum(axis=0) @ y / M.sum()
        self.rss = residuals @ M @ residuals
        self.covariance = inverse * self.rss / (len(y) - self.leverage.sum())
        self.r_squared = 1 - self.rss / (gaps @ M @ gaps)


COVARIANCES = {
    "AR1": lambda rng, n: rk.AR1(0.8),
    "negative AR1": lambda rng, n: rk.AR1(-0.6),
    "matrix": definite,
    # Its whitened constant column is zero but for one entry.
    "random walk": lambda rng, n: np.minimum.outer(np.arange(n), np.arange(n)) + 1,
}


@pytest.mark.parametrize("kind", COVARIANCES)
@pytest.mark.parametrize(("n", "p"), [(150, 11), (20, 45)])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csc_array])
def test_every_entry_point(backend, rng, kind, n, p, convert):
    X, Y = regression(rng, n, p, 1)
    X, y = convert(X * (rng.random(X.shape) < 0.5)), Y[:, 0]
    weighted = {"sample_weight": with_zeros(rng.uniform(0.5, 2, n), 5)}
    for model in [{}, weighted, {"fit_intercept": True}, {"fit_intercept": True, **weighted}]:
        model = {**model, "sample_covariance": COVARIANCES[kind](rng, n)}
        expected = Dense(X, y, 2.0, **model)
        system = pickle.loads(pickle.dumps(rk.factorize(X, 2.0, **model)))
        posteriors = [rk.posterior(X, y, 2.0, **model), system.posterior(y)]
        for fit in [rk.solve(X, y, 2.0, **model), system.solve(y), *posteriors]:
            assert_close(np.append(fit.coef, fit.intercept), expected.coef, 1e-9)
            assert fit.n_samples == expected.kept.sum()
        for fit in posteriors:
            assert_close(fit.covariance(intercept=True), expected.covariance, 1e-9)
            assert_close(fit.coef_std, np.sqrt(expected.covariance.diagonal()[:-1]), 1e-9)
            assert_close([fit.r_squared, fit.rss], [expected.r_squared, expected.rss], 1e-9)
        assert posteriors[0].log_evidence == pytest.approx(posteriors[1].log_evidence, rel=1e-9)
        assert_close(system.leverage[expected.kept], expected.leverage, 1e-9)
        assert_close(system.leverage[~expected.kept].sum() + 1, 1.0)
        path = rk.solve_path(X, y, [7.0, 2.0], **model)
        assert_close(np.append(path.coef[1], path.intercept[1]), expected.coef, 1e-9)


@pytest.mark.parametrize("kind", ["AR1", "matrix"])
@pytest.mark.parametrize(("n", "p"), [(60, 3), (18, 40)])
def test_each_target_keeps_the_block_of_its_own_rows(backend, rng, kind, n, p):
    X, Y = regression(rng, n, p, 4)
    X[0, 1] = Y[3:6, 0] = Y[:, 1] = Y[-2:, 3] = np.nan
    weights, alphas = rng.uniform(0.5, 2, (n, 4)), np.array([1, 2, 3, 4.0])
    model = {"sample_covariance": COVARIANCES[kind](rng, n), "fit_intercept": True}
    more = {"sample_weight": weights, "nan_policy": "omit", **model}
    fit, plain = rk.posterior(X, Y, alphas, **more), rk.solve(X, Y, alphas, **more)
    fit = pickle.loads(pickle.dumps(fit))
    assert_close(plain.coef, fit.coef)
    assert np.isnan(fit.coef[:, 1]).all()
    for t in [0, 2, 3]:
        expected = Dense(X, Y[:, t], alphas[t], sample_weight=weights[:, t], **model)
        assert_close(np.append(fit.coef[:, t], fit.intercept[t]), expected.coef, 1e-9)
        assert_close(fit.coef_std[:, t], np.sqrt(expected.covariance.diagonal()[:-1]), 1e-9)


@pytest.mark.parametrize(("n", "p"), [(40, 3), (12, 30)])
def test_weights_that_cancel_the_whitened_constant(backend, rng, n, p):
    X, Y = regression(rng, n, p, 1)
    weights = np.resize([16, 4, 1, 9], n)
    model = {"sample_covariance": rk.AR1(0.5), "sample_weight": weights, "fit_intercept": True}
    fit, expected = rk.posterior(X, Y[:, 0], 1, **model), Dense(X, Y[:, 0], 1, **model)
    assert_close(np.append(fit.coef, fit.intercept), expected.coef)
    assert_close(fit.covariance(intercept=True), expected.covariance)


@pytest.mark.parametrize("kind", ["AR1", "matrix"])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_evidence_with_a_full_noise(rng, kind, fit_intercept, weighted):
    X, Y = regression(rng, 15, 3, 2)
    model = {"sample_covariance": COVARIANCES[kind](rng, 15), "fit_intercept": fit_intercept}
    if weighted:
        model["sample_weight"] = with_zeros(rng.uniform(0.5, 2, 15), 5)
    noise, dense = definite(rng, 2), Dense(X, Y[:, 0], 1, **model)
    fit, x = rk.posterior(X, Y, 3, noise_covariance=noise, **model), X[dense.kept]
    # A flat prior of density 1 is the limit of a broad one over its height.
    broad = 1e7 * fit_intercept
    whole = np.kron(dense.noise, noise) + np.kron(x @ x.T / 3 + broad, np.eye(2))
    factor = stats.Covariance.from_cholesky(np.linalg.cholesky(whole))
    expected = stats.multivariate_normal(None, factor).logpdf(Y[dense.kept].ravel())
    expected += np.log(2 * np.pi * broad) if fit_intercept else 0
    assert fit.log_evidence == pytest.approx(expected, abs=1e-5)


def test_the_table_of_statsmodels():
    data = sm.datasets.macrodata.load_pandas().data
    X, y = data[["realgdp", "unemp", "tbilrate"]], data.realinv
    peer = sm.GLS(y, X.assign(one=1.0), as_matrix(rk.AR1(0.9), len(y))).fit()
    for covariance in (rk.AR1(0.9), as_matrix(rk.AR1(0.9), len(y))):
        fit = rk.posterior(X, y, 0, sample_covariance=covariance, fit_intercept=True)
        found = fit.to_frame()[["estimate", "std_error", "p_value"]]
        np.testing.assert_allclose(found, np.c_[peer.params, peer.bse, peer.pvalues], rtol=1e-8)
        assert fit.r_squared == pytest.approx(peer.rsquared, rel=1e-10)


def test_soil_samples_that_are_correlated_in_space(table):
    soil = table("jura")
    places, X, y = soil.iloc[:, :2].to_numpy(), soil[["Ni", "Zn"]], soil.Cd
    covariance = np.exp(-np.linalg.norm(places[:, None] - places, axis=2) / 0.3) + 0.2 * np.eye(
        len(y)
    )
    fit = rk.posterior(X, y, 0, sample_covariance=covariance, fit_intercept=True).to_frame()
    peer = sm.GLS(y, X.assign(one=1.0), covariance).fit()
    np.testing.assert_allclose(
        fit[["estimate", "std_error"]], np.c_[peer.params, peer.bse], rtol=1e-10
    )


@pytest.mark.parametrize("kind", ["AR1", "matrix"])
def test_categories_float32_and_a_constant_column(rng, kind):
    X, Y = regression(rng, 200, 2, 1)
    model = {"sample_covariance": COVARIANCES[kind](rng, 200), "fit_intercept": True}
    frame = pd.DataFrame(X).assign(firm=pd.Categorical(np.arange(200) // 4))
    dummies = pd.get_dummies(frame, drop_first=True, dtype=float).to_numpy()
    expected = Dense(dummies, Y[:, 0], 0, **model).coef[:-1]
    assert_close(np.delete(rk.solve(frame, Y[:, 0], 0, **model).coef, 2), expected, 1e-9)
    single = rk.solve(X.astype(np.float32), Y[:, 0], 0, **model)
    assert single.coef.dtype == np.float32
    assert_close(single.coef, Dense(X, Y[:, 0], 0, **model).coef[:-1], 1e-6)
    with pytest.warns(rk.RankWarning):
        padded = rk.solve(np.column_stack([X, np.full(200, 0.1)]), Y[:, 0], 0, **model)
    assert_close(padded.coef, np.pad(single.coef, (0, 1)), 1e-6)


def test_intervals_cover(rng):
    from scipy.signal import lfilter

    x, Y = (lfilter([1], [1, -0.9], rng.standard_normal((400, k)), axis=0)[100:] for k in (1, 1000))
    frame = rk.posterior(x, Y, 0, fit_intercept=True, sample_covariance=rk.AR1(0.9)).to_frame()
    assert 0.935 < ((frame.lower < 0) & (frame.upper > 0)).mean() < 0.965


@pytest.mark.parametrize("kind", ["negative AR1", "matrix"])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_a_bad_value_is_named_as_it_was_given(backend, rng, kind, convert):
    X, Y = regression(rng, 30, 3, 2)
    model = {"sample_covariance": COVARIANCES[kind](rng, 30), "fit_intercept": True}
    bad_x, bad_y = X.copy(), Y.copy()
    bad_x[7, 2], bad_y[20, 1] = np.inf, np.nan
    for weights in (None, np.arange(30) != 7):
        with pytest.raises(ValueError, match="X holds inf at row 7, column 2"):
            rk.solve(convert(bad_x), Y, 1, sample_weight=weights, **model)
    with pytest.raises(ValueError, match="Y holds NaN at row 20, column 1"):
        rk.posterior(convert(X), bad_y, 1, **model)
    with pytest.raises(ValueError, match="Y holds NaN at row 20, column 1"):
        rk.factorize(convert(X), 1, sample_weight=np.arange(30) != 20, **model).solve(bad_y)


REFUSED = {
    r"sample_covariance has shape \(6,\)": {"sample_covariance": np.ones(6)},
    "must be positive definite": {"sample_covariance": np.ones((6, 6))},
    "singular or indefinite": {"sample_covariance": -np.eye(6)},
    "must be symmetric": {"sample_covariance": np.eye(6) + np.eye(6, k=1) / 3},
    "sample_covariance holds NaN at row 0": {"sample_covariance": np.eye(6) * np.nan},
    "indexes of X and sample_covariance": {"sample_covariance": pd.DataFrame(np.eye(6))[::-1]},
    "a noise for each row": {"noise_precision": np.tile(np.eye(2), (6, 1, 1))},
    "must share their rows": {
        "prior_target_precision": np.eye(2) + 1,
        "sample_weight": np.eye(6, 2) + 1,
    },
    "no row": {"sample_weight": 0},
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input(rng, message):
    X, Y = regression(rng, 6, 2, 2)
    with pytest.raises(ValueError, match=message):
        rk.solve(pd.DataFrame(X), Y, 1, **{"sample_covariance": rk.AR1(0.5), **REFUSED[message]})


@pytest.mark.parametrize("rho", [1, -1.0, np.nan, "0.5", None, True])
def test_a_bad_rho(rho):
    with pytest.raises((ValueError, TypeError), match="rho"):
        rk.AR1(rho)


def test_the_other_entry_points_refuse_it_by_name(rng):
    import dask.array as da

    X, Y = regression(rng, 12, 2, 1)
    lazy, given = da.from_array(X), {"sample_covariance": rk.AR1(0.5)}
    calls = [
        lambda: rk.solve_batch(X[None], Y[None], 1, **given),
        lambda: rk.solve_groups(X, Y, np.arange(12) % 2, 1, **given),
        lambda: rk.solve_rolling(X, Y, 5, 1, **given),
        lambda: rk.solve_lasso(X, Y, 1, **given),
        lambda: rk.cross_validate(X, Y, [1], **given),
        lambda: rk.Accumulator().update(X, Y).solve(1, **given),
        lambda: rk.solve(lazy, Y, 1, **given),
        lambda: rk.posterior(lazy, Y, 1, **given),
        lambda: rk.solve_path(lazy, Y, [1], **given),
    ]
    for call in calls:
        with pytest.raises(TypeError, match="sample_covariance"):
            call()
