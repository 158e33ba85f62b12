"""Real data sets, against published values where there are some."""

import numpy as np
import pytest

import exact
import ridgekit as rk
from problems import assert_close, check_solve


def assert_printed(values, printed, decimals):
    np.testing.assert_allclose(values, printed, rtol=0, atol=0.5 * 10.0**-decimals)


@pytest.fixture
def prostate(table):
    """Training and test rows, standardised together as for table 3.3 of Hastie et al."""
    data = table("prostate")
    X, y, train = data.iloc[:, :8], data["lpsa"], data["train"] == 1
    Z = (X - X.mean()) / X.std()
    return Z[train], y[train], Z[~train], y[~train]


def test_prostate_least_squares(isa, prostate):
    Z, y, Z_test, y_test = prostate
    fit = rk.solve(Z, y, 0, fit_intercept=True)
    assert_printed(fit.intercept, 2.465, 3)
    assert_printed(fit.coef, [0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267], 3)
    assert_printed(np.mean((fit.predict(Z_test) - y_test) ** 2), 0.521, 3)


def test_prostate_ridge(isa, prostate):
    Z, y, Z_test, y_test = prostate
    # The table fixes the intercept at the mean of y, and this alpha leaves 5 degrees of freedom.
    fit = rk.solve(Z, y - y.mean(), 24.176)
    assert_printed(fit.coef, [0.420, 0.238, -0.046, 0.162, 0.227, 0.000, 0.040, 0.133], 3)
    assert_printed(np.mean((y.mean() + fit.predict(Z_test) - y_test) ** 2), 0.492, 3)


@pytest.fixture
def berkey(table):
    """Years since 1983, the two outcomes, and each trial's covariance."""
    data = table("berkey98")
    covariance = data[["var_PD", "cov_PD_AL", "cov_PD_AL", "var_AL"]].to_numpy().reshape(-1, 2, 2)
    return data[["pubyear"]] - 1983, data[["PD", "AL"]].to_numpy(), covariance


def test_berkey_fixed_effect(isa, berkey):
    _, Y, covariance = berkey
    precision = np.linalg.inv(covariance)
    for noise in ({"noise_covariance": covariance}, {"noise_precision": precision}):
        means = rk.solve(np.ones((5, 1)), Y, 0, **noise).coef[0]
        assert_printed(means, [0.3072, -0.3944], 4)
        assert_printed(np.einsum("ns,nst,nt", Y - means, precision, Y - means), 128.2267, 4)


def test_berkey_meta_regression(isa, berkey):
    years, Y, covariance = berkey
    between_trials = np.array([[0.0080, 0.0093], [0.0093, 0.0250]])
    fit = rk.solve(years, Y, 0, noise_covariance=covariance + between_trials, fit_intercept=True)
    # The published covariance between trials is rounded, which moves the fit by up to 2e-4.
    np.testing.assert_allclose(fit.intercept, [0.3479, -0.3351], rtol=0, atol=2e-4)
    np.testing.assert_allclose(fit.coef[0], [0.0010, -0.0108], rtol=0, atol=2e-4)


@pytest.fixture
def supernovae(table):
    """Redshift and host mass, the three light-curve parameters, and their covariance per row."""
    data = table("jla_lcparams")
    X = np.column_stack([np.log10(data["zcmb"]), data["zcmb"], data["3rdvar"]])
    covariance = np.zeros((len(data), 3, 3))
    covariance[:, range(3), range(3)] = data[["dmb", "dx1", "dcolor"]] ** 2
    cross = data[["cov_m_s", "cov_m_c", "cov_s_c"]]
    covariance[:, [0, 0, 1], [1, 2, 2]] = covariance[:, [1, 2, 2], [0, 0, 1]] = cross
    return X, data[["mb", "x1", "color"]].to_numpy(copy=True), covariance


def test_jla_equals_least_squares_on_whitened_rows(backend, supernovae):
    X, Y, covariance = supernovae
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    design = np.vstack([np.kron([*x, 1], root) for x, root in zip(X, whiten, strict=True)])
    expected = np.linalg.lstsq(design, (whiten @ Y[..., None]).ravel(), rcond=None)[0]
    fit = rk.solve(X, Y, 0, noise_covariance=covariance, fit_intercept=True)
    assert fit.method.startswith("coupled")
    assert_close(np.append(fit.coef, fit.intercept), expected)


def test_jla_with_missing_colours_and_a_prior(backend, supernovae):
    X, Y, covariance = supernovae
    Y[::3, 2] = Y[::7, 1] = np.nan
    arguments = {"noise_covariance": covariance, "fit_intercept": True, "nan_policy": "omit"}
    check_solve(X, Y, alpha=[1, 10, 1000], prior_mean=np.diag([5.0, 0, 0]), **arguments)


def test_gasoline_spectra_in_the_dual(isa, table):
    data = table("gasoline").to_numpy()
    X, y = data[:20, 1::10], data[:20, 0]
    for alpha in (1e-2, 1e-8):
        fit = rk.solve(X, y, alpha, fit_intercept=True)
        assert fit.method.startswith("dual")
        assert exact.share_of_bound(fit.coef, X, y, alpha, fit_intercept=True) <= 1
