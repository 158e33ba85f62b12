"""Robust standard errors, against a dense sandwich and against statsmodels and pyfixest."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse

import ridgekit as rk
from problems import assert_close, laplacian, regression, with_zeros

KINDS = ["HC0", "HC1", "HC2", "HC3", "one way", "two ways", "lags"]


def errors_of(kind, rng, n):
    if kind == "one way":
        return rk.Clustered(rng.permutation(n) % max(n // 6, 3))
    if kind == "two ways":
        return rk.Clustered(rng.permutation(n) % max(n // 4, 3), np.arange(n) % 7)
    return rk.NeweyWest(3) if kind == "lags" else kind


def middle(errors, kept, n, dof, leverages):
    """The n x n matrix between the scores."""
    if isinstance(errors, rk.NeweyWest):
        return np.maximum(1 - abs(kept[:, None] - kept) / (errors.lags + 1), 0)
    if isinstance(errors, str):
        with np.errstate(divide="ignore"):
            spare = 1 / (1 - leverages)
        return np.eye(n) * [1, n / (n - dof), spare, spare**2][int(errors[2])]
    labels = [np.asarray(own)[kept] for own in errors.ways().values()]
    shared = [own[:, None] == own for own in labels]
    terms = [(1, own) for own in shared] + [(-1, shared[0] & shared[-1])] * (len(shared) - 1)
    counts = [len(np.unique(own.argmax(axis=1))) for _, own in terms]
    total = sum(sign * g / (g - 1) * own for (sign, own), g in zip(terms, counts, strict=True))
    return total * (n - 1) / (n - dof)


def sandwich(X, y, alpha, errors, **model):
    """The covariance of the coefficients and then the intercept."""
    X = X.toarray() if sparse.issparse(X) else np.asarray(X, float)
    p, weights = X.shape[1], np.broadcast_to(model.get("sample_weight", 1.0), len(y))
    kept = np.flatnonzero((weights > 0) & ~np.isnan(y) & ~np.isnan(X).any(axis=1))
    roots, prior = np.sqrt(weights[kept]), np.zeros((p + 1, p + 1))
    precision = np.asarray(model.get("prior_precision", np.ones(p)))
    prior[:p, :p] = alpha * (precision if precision.ndim == 2 else np.diag(precision))
    has_intercept = model.get("fit_intercept", False)
    Z = roots[:, None] * np.column_stack([X[kept], np.full(len(kept), has_intercept)])
    targets = roots * (y[kept] - X[kept] @ model.get("prior_mean", np.zeros(p)))
    influences = np.linalg.pinv(Z.T @ Z + prior, rcond=1e-13, hermitian=True) @ Z.T
    hat = Z @ influences
    scores = influences * (targets - hat @ targets)
    return scores @ middle(errors, kept, len(kept), hat.trace(), hat.diagonal()) @ scores.T


def assert_errors(fit, expected, new, tolerance=1e-9):
    rows = np.column_stack([new.toarray() if sparse.issparse(new) else new, np.ones(new.shape[0])])
    with np.errstate(invalid="ignore"):
        of_terms = np.sqrt(expected.diagonal())
        of_rows = np.sqrt(np.einsum("ij,jk,ik->i", rows, expected, rows))
    assert_close(np.append(fit.coef_std, fit.intercept_std), of_terms, tolerance)
    assert_close(fit.predict_std(new), of_rows, tolerance)
    assert_close(fit.covariance(intercept=True), expected, tolerance)
    assert_close(fit.covariance(), expected[:-1, :-1], tolerance)


MODELS = {
    "plain": lambda rng, n, p: {},
    "weights": lambda rng, n, p: {
        "sample_weight": with_zeros(rng.uniform(0.5, 2, n), 7),
        "fit_intercept": True,
    },
    "free features": lambda rng, n, p: {
        "prior_precision": with_zeros(rng.uniform(0.5, 2, p), p // 2),
        "prior_mean": rng.standard_normal(p),
        "fit_intercept": True,
    },
    "smoothing": lambda rng, n, p: {"prior_precision": laplacian(p), "fit_intercept": True},
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "p"), [(300, 7), (25, 60)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_against_the_dense_sandwich(backend, rng, kind, n, p, convert):
    for make in MODELS.values():
        X, Y = regression(rng, n + 5, p, 1)
        X = convert(X * (rng.random(X.shape) < 0.6))
        errors, model = errors_of(kind, rng, n), make(rng, n, p)
        fit = rk.posterior(X[:n], Y[:n, 0], 2.5, errors=errors, **model)
        expected = sandwich(X[:n], Y[:n, 0], 2.5, errors, **model)
        assert_errors(pickle.loads(pickle.dumps(fit)), expected, X[n:])
        mean = model.pop("prior_mean", None)
        again = rk.factorize(X[:n], 2.5, **model).posterior(
            Y[:n, 0], prior_mean=mean, errors=errors
        )
        assert_close(again.coef_std, fit.coef_std, 1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "p"), [(90, 4), (24, 40)])
def test_each_target_has_its_own_rows_and_alpha(backend, rng, kind, n, p):
    X, Y = regression(rng, n, p, 5)
    new, alphas, errors = X[:3].copy(), np.array([1, 4, 1, 0.3, 2]), errors_of(kind, rng, n)
    X[2, 1] = Y[:, 1] = Y[4:10, 2] = np.nan
    model = {"fit_intercept": True, "nan_policy": "omit", "sample_weight": rng.uniform(1, 3, n)}
    fit = rk.posterior(X, Y, alphas, errors=errors, **model)
    assert np.isnan(fit.coef_std[:, 1]).all()
    rows = np.column_stack([new, np.ones(3)])
    for t in [0, 2, 3, 4]:
        expected = sandwich(X, Y[:, t], alphas[t], errors, **model)
        with np.errstate(invalid="ignore"):
            assert_close(fit.coef_std[:, t], np.sqrt(expected.diagonal()[:-1]), 1e-9)
            of_rows = np.sqrt(np.diag(rows @ expected @ rows.T))
        assert_close(fit.predict_std(new)[:, t], of_rows, 1e-9)


def panel(rng, n_firms=150, n_years=6):
    firm, year = np.divmod(np.arange(n_firms * n_years), n_years)
    frame = pd.DataFrame(
        {"a": rng.normal(size=len(firm)) + 0.01 * firm, "b": rng.normal(size=len(firm))}
    )
    y = frame.a - frame.b + np.sin(firm) + 0.1 * year + rng.normal(size=len(firm)) * (1 + firm % 3)
    frame = frame.assign(firm=pd.Categorical(firm), year=pd.Categorical(year))
    kept = np.sort(rng.permutation(len(firm))[: len(firm) * 19 // 20])
    return frame.iloc[kept].reset_index(drop=True), y.to_numpy()[kept]


@pytest.mark.parametrize("kind", [*KINDS, "firm", "year", "firm and year"])
@pytest.mark.parametrize(("alpha", "fit_intercept"), [(0, True), (1.5, True), (1.5, False)])
def test_an_eliminated_category(backend, rng, kind, alpha, fit_intercept):
    frame, y = panel(rng)
    errors = errors_of(kind, rng, len(y))
    if kind not in KINDS:
        errors = rk.Clustered(*(frame[name] for name in kind.split(" and ")))
    model = {"fit_intercept": fit_intercept, "sample_weight": rng.uniform(0.5, 2, len(y))}
    fit = rk.posterior(frame, y, alpha, errors=errors, **model)
    assert "elimination" in fit.method
    X = pd.get_dummies(frame, dtype=float).to_numpy(copy=True)
    X[:, [2, 152]] *= alpha > 0
    expected = sandwich(X, y, alpha, errors, **model)
    assert_errors(
        pickle.loads(pickle.dumps(fit)), expected, np.vstack([X[:3], X[5:40].mean(axis=0)]), 1e-8
    )
    assert_close(fit.predict_std(frame[:50]), fit.predict_std(X[:50]))


def test_a_large_panel_keeps_nothing_for_each_pair_of_levels(rng):
    frame, y = panel(rng, 3000, 8)
    for errors in ["HC1", rk.Clustered(frame.firm, frame.year), rk.NeweyWest(2)]:
        fit = rk.posterior(frame, y, 0, fit_intercept=True, errors=errors)
        assert len(pickle.dumps(fit)) < 0.03 * 8 * 3000**2


@pytest.mark.parametrize("lags", [0, 1, 130, 299, 300, 5000, 2**70])
def test_any_number_of_lags(backend, rng, lags):
    X, Y = regression(rng, 300, 3, 1)
    fit = rk.posterior(X, Y[:, 0], 20, errors=rk.NeweyWest(lags))
    assert_errors(fit, sandwich(X, Y[:, 0], 20, rk.NeweyWest(min(lags, 2**60))), X[:2])


def statsmodels_options(errors):
    if isinstance(errors, rk.NeweyWest):
        return {"cov_type": "HAC", "cov_kwds": {"maxlags": errors.lags}}
    if isinstance(errors, rk.Clustered):
        codes = np.column_stack([pd.factorize(own)[0] for own in errors.ways().values()])
        return {"cov_type": "cluster", "cov_kwds": {"groups": codes.squeeze()}}
    return {"cov_type": errors or "nonrobust"}


@pytest.mark.parametrize("kind", [None, *KINDS])
def test_the_table_of_statsmodels(kind):
    data = sm.datasets.grunfeld.load_pandas().data
    X, y, weights = data[["value", "capital"]], data.invest, 1 / data.value
    ways = {"one way": rk.Clustered(data.firm), "two ways": rk.Clustered(data.firm, data.year)}
    errors = {**ways, "lags": rk.NeweyWest(4)}.get(kind, kind)
    fit = rk.posterior(X, y, 0, sample_weight=weights, fit_intercept=True, errors=errors)
    peer = sm.WLS(y, X.assign(one=1.0), weights).fit(use_t=True, **statsmodels_options(errors))
    found, bounds = fit.to_frame(level=0.9), peer.conf_int(0.1)
    expected = [peer.params, peer.bse, peer.tvalues, peer.pvalues, bounds[0], bounds[1]]
    assert list(found) == [
        "term",
        "estimate",
        "std_error",
        "statistic",
        "p_value",
        "lower",
        "upper",
    ]
    np.testing.assert_allclose(found.iloc[:, 1:], np.column_stack(expected), rtol=1e-8)
    assert fit.r_squared == pytest.approx(peer.rsquared, rel=1e-11)


def test_factor_betas_of_many_portfolios(table):
    returns = table("french_monthly").select_dtypes("number")
    X, Y, errors = returns.iloc[:, :4], returns.iloc[:, 5:17], rk.NeweyWest(6)
    fit = rk.posterior(X, Y, 0, fit_intercept=True, errors=errors)
    peers = [sm.OLS(Y[name], X.assign(one=1.0)).fit(**statsmodels_options(errors)) for name in Y]
    expected = np.column_stack([peer.bse for peer in peers])
    np.testing.assert_allclose(np.vstack([fit.coef_std, fit.intercept_std]), expected, rtol=1e-10)


@pytest.mark.filterwarnings("ignore:::pyfixest")
def test_the_slopes_of_pyfixest(rng):
    pyfixest = pytest.importorskip("pyfixest")
    frame, y = panel(rng)
    fit = rk.posterior(frame, y, 0, fit_intercept=True, errors=rk.Clustered(frame.firm))
    peer = pyfixest.feols(
        "y ~ a + b | firm + year",
        frame.assign(y=y),
        vcov={"CRV1": "firm"},
        ssc=pyfixest.ssc(k_fixef="full"),
    )
    found = fit.to_frame()[["estimate", "std_error", "p_value"]][:2]
    np.testing.assert_allclose(
        found, np.c_[peer.coef(), peer.se(), peer.pvalue()], rtol=1e-5, atol=1e-12
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("kind", ["HC1", "HC3", "one way", "lags"])
def test_offsets_and_units_cost_no_digits(backend, rng, kind, convert):
    X, Y = (np.round(own * 64) / 64 for own in regression(rng, 200, 3, 1))
    errors, units = errors_of(kind, rng, 200), np.array([2.0**-200, 1, 2.0**150])
    plain = rk.posterior(X, Y, 0, fit_intercept=True, errors=errors)
    moved = convert((X + 2.0**32) * units), (Y - 2.0**36) * 2.0**-180
    fit = rk.posterior(*moved, 0, fit_intercept=True, errors=errors, sample_weight=2.0**90)
    assert_close(fit.coef_std * units[:, None] * 2.0**180, plain.coef_std)


def test_nearly_dependent_columns_and_a_quiet_group_keep_their_digits(backend, rng):
    X, Y = (np.round(own * 64) / 64 for own in regression(rng, 200, 2, 1))
    mixing = np.array([[1, 1], [0, 2.0**-22]])
    fit, plain = (rk.posterior(x, Y, 0, errors="HC2") for x in (X @ mixing, X))
    assert_close(fit.predict_std(X @ mixing), plain.predict_std(X), 1e-7)
    group = np.arange(200) % 2
    y = rng.standard_normal(200) * np.where(group, 1, 1e-6)
    means = rk.posterior(group[:, None], y, 0, fit_intercept=True, errors="HC0")
    assert means.intercept_std == pytest.approx(y[::2].std() / 10, rel=1e-8)


@pytest.mark.parametrize("kind", ["HC0", "HC3"])
def test_a_wide_fit_near_interpolation(rng, kind):
    X, Y = regression(rng, 15, 50, 1)
    inverse = np.linalg.inv(X @ X.T + 1e-11 * np.eye(15))
    spare = 1e-11 * inverse.diagonal() if kind == "HC3" else 1
    scores = X.T @ inverse * (1e-11 * inverse @ Y[:, 0] / spare)
    assert_close(
        rk.posterior(X, Y[:, 0], 1e-11, errors=kind).coef_std, np.linalg.norm(scores, axis=1)
    )


@pytest.mark.parametrize(("n", "p"), [(60, 5), (12, 30)])
@pytest.mark.filterwarnings("ignore::ridgekit.RankWarning")
def test_what_is_undetermined_stays_infinite(rng, n, p):
    X, Y = regression(rng, n, p, 1)
    X[:, 1] = X[:, 0]
    model = {"prior_precision": (np.arange(p) > 1) * 1.0, "fit_intercept": True}
    fit = rk.posterior(X, Y[:, 0], 1, errors="HC2", **model)
    expected = sandwich(X, Y[:, 0], 1, "HC2", **model)
    assert np.isinf(fit.coef_std[:2]).all()
    assert_close(fit.coef_std[2:], np.sqrt(expected.diagonal()[2:-1]), 1e-9)
    assert np.isinf(fit.predict_std([X[0], np.eye(p)[0]])).tolist() == [False, True]


@pytest.mark.parametrize("design", ["tall", "wide", "panel"])
def test_draws_have_the_robust_covariance(rng, design):
    X, y = (
        panel(rng)
        if design == "panel"
        else regression(rng, *{"tall": (80, 4), "wide": (20, 30)}[design], 1)
    )
    for errors in ["HC1", rk.Clustered(np.arange(len(y)) % 5)]:
        fit = rk.posterior(X, y.ravel(), 1, fit_intercept=True, errors=errors)
        found = np.cov(fit.sample(6000, 0, intercept=True).T)
        assert_close(found, fit.covariance(intercept=True), 0.08)


def test_two_ways_may_give_a_negative_variance():
    first, second = np.divmod(np.arange(16), 4)
    errors, ones = rk.Clustered(first, second), np.ones((16, 1))
    fit = rk.posterior(ones, (-1.0) ** (first + second), 0, errors=errors)
    assert fit.covariance()[0, 0] < 0
    assert np.isnan([fit.coef_std[0], fit.predict_std(ones)[0], fit.to_frame().p_value[0]]).all()
    with pytest.raises(ValueError, match="negative variance"):
        fit.sample(1)
    sound = rk.posterior(ones, first + second, 0, errors=errors)
    assert sound.sample(5000, 0).std() == pytest.approx(sound.coef_std[0], rel=0.05)


def test_float32_and_an_exact_fit(rng):
    X, Y = regression(rng, 50, 3, 2)
    X, Y[:, 1] = X.astype(np.float32), 4
    fit = rk.posterior(X, Y, 0, fit_intercept=True, errors="HC1")
    assert fit.coef_std.dtype == np.float32
    expected = sandwich(X, Y[:, 0], 0, "HC1", fit_intercept=True)
    assert_close(fit.coef_std[:, 0], np.sqrt(expected.diagonal()[:3]), 1e-6)
    assert (fit.coef_std[:, 1] == 0).all()
    assert np.isnan(fit.r_squared[1])


@pytest.mark.parametrize("noise", ["uneven", "clustered", "serial"])
def test_intervals_cover(rng, noise):
    from scipy.signal import lfilter

    n, trials = 4000, 1000
    x, Y, labels = rng.standard_normal(n), rng.standard_normal((n, trials)), np.arange(n) // 10
    if noise == "uneven":
        Y, errors = Y * x[:, None] ** 2, "HC3"
    elif noise == "clustered":
        x, Y, errors = x + 2 * x[::10][labels], Y + 2 * Y[::10][labels], rk.Clustered(labels)
    else:
        x, Y = (lfilter([1], [1, -0.7], own, axis=0) for own in (x, Y))
        errors = rk.NeweyWest(25)

    def coverage(errors):
        frame = rk.posterior(x[:, None], Y, 0, fit_intercept=True, errors=errors).to_frame()
        return ((frame.lower < 0) & (frame.upper > 0))[frame.term == "x0"].mean()

    assert coverage(None) < 0.8
    assert 0.925 < coverage(errors) < 0.97


N = 12
REFUSED = {
    "errors is 'hc1'": {"errors": "hc1"},
    "combined with noise_precision": {"noise_precision": 1.0},
    "combined with noise_covariance": {"noise_covariance": np.tile(np.eye(2), (N, 1, 1))},
    "prior_target_precision that is not diagonal": {"prior_target_precision": np.eye(2) + 1},
    "combined with sample_covariance": {"sample_covariance": np.eye(N)},
    "labels puts all the usable rows in one cluster": {
        "errors": rk.Clustered(np.arange(N) > 0),
        "sample_weight": np.arange(N),
    },
    "second puts all": {"errors": rk.Clustered(np.arange(N), ["a"] * N)},
    "labels is missing at row 1": {"errors": rk.Clustered(["a", None] * 6)},
    "second is missing at row 0": {"errors": rk.Clustered(range(N), [np.nan, 1] * 6)},
    r"labels has shape \(3,\)": {"errors": rk.Clustered([1, 2, 3])},
    "indexes of X and labels differ": {"errors": rk.Clustered(pd.Series(range(N))[::-1])},
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input(rng, message):
    X, Y = regression(rng, N, 2, 2)
    with pytest.raises(ValueError, match=message):
        rk.posterior(pd.DataFrame(X), Y, 1, **{"errors": "HC1", **REFUSED[message]})


def test_a_column_name_is_not_labels():
    with pytest.raises(TypeError, match=r"second is 'year', .* such as table\['year'\]"):
        rk.Clustered([1, 2], "year")


@pytest.mark.parametrize("p", [3, 40])
@pytest.mark.parametrize("kind", ["HC2", "HC3"])
def test_a_leverage_of_one_is_refused(rng, kind, p):
    X, Y = regression(rng, N, p, 1)
    X[:, 0] = np.arange(N) == 5
    model = {"prior_precision": np.arange(p), "fit_intercept": True}
    assert np.isfinite(rk.posterior(X, Y, 1, errors="HC1", **model).coef_std).all()
    with pytest.raises(ValueError, match=f"row 5 has a leverage of 1, so {kind}"):
        rk.posterior(X, Y, 1, errors=kind, **model)


def test_what_robust_errors_cannot_give(rng):
    import dask.array as da

    X, Y = regression(rng, N, 2, 2)
    fit = rk.posterior(X, Y, 1, errors="HC0", prior_target_precision=np.diag([1, 2]))
    with pytest.raises(ValueError, match="no log_evidence: robust"):
        _ = fit.log_evidence
    for ask in (fit.covariance, lambda: fit.sample(1), lambda: fit.predict_std(X, observed=Y)):
        with pytest.raises(ValueError, match="for each target alone"):
            ask()
    with pytest.raises(TypeError, match="errors is of type int"):
        rk.posterior(X, Y, 1, errors=1)
    with pytest.raises(TypeError, match="Dask input does not take errors"):
        rk.posterior(da.from_array(X), Y, 1, errors="HC0")
    with pytest.raises(ValueError, match="lags is -1"):
        rk.NeweyWest(-1)
    with pytest.raises(TypeError, match="lags must be a whole number"):
        rk.NeweyWest(1.5)
    with pytest.raises(ValueError, match="indexes of X and labels differ"):
        rk.factorize(pd.DataFrame(X), 1).posterior(
            Y, errors=rk.Clustered(pd.Series(range(N))[::-1])
        )


@pytest.mark.parametrize("alpha", [1.0, 1e-5])
def test_sparse_columns_that_repeat_or_are_empty(backend, rng, alpha):
    X = sparse.random(900, 60, density=0.05, random_state=rng).toarray()
    X[:, 7], X[:, 9] = X[:, 30], 0
    y, X = rng.standard_normal(900), sparse.csr_array(X)
    fit = rk.posterior(X, y, alpha, fit_intercept=True, errors="HC1")
    merged = np.delete(X.toarray(), [7, 9], axis=1)
    precision = np.where(np.arange(58) == 28, 0.5, 1)
    expected = sandwich(merged, y, alpha, "HC1", fit_intercept=True, prior_precision=precision)
    found = np.delete(fit.coef_std, [7, 9]) / precision
    assert_close(found, np.sqrt(expected.diagonal()[:-1]), 1e-7)
    assert fit.coef_std[9] == 0
