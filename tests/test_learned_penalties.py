"""maximize_evidence with singular priors, several penalties and an alpha for each target."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from sklearn.preprocessing import SplineTransformer

import ridgekit as rk
from evidence_reference import differences, embedded, evidence
from problems import assert_close
from ridgekit import _native

LAYOUTS = {
    "bands": lambda p: [rk.Penalty(slice(0, p // 3)), rk.Penalty(slice(p // 3, p))],
    "bands and covariates": lambda p: [
        rk.Penalty(np.arange(2, p, 2), np.linspace(1, 3, len(range(2, p, 2)))),
        rk.Penalty(np.arange(3, p, 2)),
    ],
    "nested bands": lambda p: [rk.Penalty(slice(1, p)), rk.Penalty(slice(p // 2, p))],
    "smooths": lambda p: [
        rk.Penalty(slice(0, p // 2), differences(p // 2)),
        rk.Penalty(np.arange(p - 1, p // 2, -1), differences(p - 1 - p // 2, 1)),
    ],
    "smooth and small": lambda p: [
        rk.Penalty(slice(0, p - 4), differences(p - 4)),
        rk.Penalty(slice(2, p)),
    ],
    "surface": lambda p: [
        rk.Penalty(slice(0, p), np.kron(differences(6), np.eye(p // 6))),
        rk.Penalty(slice(0, p), np.kron(np.eye(6), differences(p // 6, 1))),
    ],
    "one smooth": lambda p: [rk.Penalty(slice(1, p), differences(p - 1))],
    "one band": lambda p: [rk.Penalty(slice(3, p))],
}


def drawn(rng, n, p, k, penalties):
    """From the prior, so that no alpha is likely to be infinite."""
    matrices = [embedded(penalty, p) for penalty in penalties]
    values, vectors = np.linalg.eigh(sum(8.0**j * S for j, S in enumerate(matrices)))
    scales = np.where(values > 1e-9, values, 1) ** -0.5
    X = rng.standard_normal((n, p)) + rng.standard_normal(p)
    signal = X @ vectors @ (scales[:, None] * rng.standard_normal((p, k)))
    noise = rng.standard_normal((n, k)) @ (np.eye(k) + 0.4)
    return X, signal + (2 if n > p else 5) * noise + 3, matrices


def assert_at_the_peak(best, X, Y, matrices, tolerance=1e-6, **arguments):
    alphas = np.atleast_1d(best.alpha)
    expected = evidence(X, Y, matrices, alphas, **arguments)
    np.testing.assert_allclose(expected.gradient, 0, atol=tolerance)
    np.testing.assert_allclose(best.penalty_dof, expected.penalty_dof, atol=tolerance)
    assert best.log_evidence == pytest.approx(expected.value, abs=tolerance)
    assert_close(best.noise_precision, expected.noise_precision, tolerance)
    G, precision = best.noise_precision, sum(a * S for a, S in zip(alphas, matrices, strict=True))
    fit = rk.posterior(
        X, Y, 1, prior_precision=precision, noise_precision=G, prior_target_precision=G, **arguments
    )
    for name in ("coef", "intercept", "coef_std", "intercept_std", "effective_dof"):
        assert_close(getattr(best, name), getattr(fit, name), tolerance)
    assert_close(best.predict_std(X[:5]), fit.predict_std(X[:5]), tolerance)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("k", [1, 2])
def test_a_smooth_on_far_more_features_than_rows(rng, k, fit_intercept):
    n, p = 60, 150
    X, Y, matrices = drawn(rng, n, p, k, [rk.Penalty(slice(0, p), differences(p))])
    arguments = {
        "sample_weight": rng.uniform(0.5, 2, n) * (np.arange(n) % 9 > 0),
        "prior_mean": rng.standard_normal((p, k)) / 10,
        "fit_intercept": fit_intercept,
    }
    best = rk.maximize_evidence(X, Y, prior_precision=matrices[0], **arguments)
    assert_at_the_peak(best, X, Y, matrices, 1e-5, **arguments)


def test_rounding_makes_no_peak_where_a_wide_smooth_would_interpolate(rng):
    precision = differences(40) + np.eye(40) / 100
    for _ in range(30):
        X = rng.standard_normal((12, 40))
        # Along the greatest prior variance, so the evidence rises as the noise vanishes.
        y = np.linalg.eigh(X @ np.linalg.solve(precision, X.T))[1][:, -1]
        with pytest.warns(RuntimeWarning, match="greatest at the least alpha"):
            rk.maximize_evidence(X, y + rng.standard_normal(12) / 100, prior_precision=precision)


def test_the_reference_has_the_gradient_of_its_value(rng):
    X, Y, matrices = drawn(rng, 40, 18, 2, LAYOUTS["smooth and small"](18))

    def at(log_alphas):
        return evidence(X, Y, matrices, np.exp(log_alphas), fit_intercept=True)

    slopes = [(at(1 + step).value - at(1 - step).value) / 2e-5 for step in 1e-5 * np.eye(2)]
    assert_close(at(np.ones(2)).gradient, np.array(slopes), 1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("n", "p"), [(150, 30), (70, 180)])
@pytest.mark.parametrize("k", [1, 3])
def test_the_peak_of_the_dense_evidence(backend, rng, layout, n, p, k):
    penalties = LAYOUTS[layout](p)
    X, Y, matrices = drawn(rng, n, p, k, penalties)
    arguments = {"fit_intercept": True}
    if k > 1:
        weights = rng.uniform(0.5, 2, n) * (np.arange(n) % 17 > 0)
        arguments |= {"sample_weight": weights, "prior_mean": 0.1 * rng.standard_normal((p, k))}
    if n < p:
        # Rows that repeat show the noise, which a wide X could otherwise explain away.
        X[-20:], Y[-20:] = X[:20], Y[:20] + 5 * rng.standard_normal((20, k))
    best = rk.maximize_evidence(X, Y, penalties=penalties, **arguments)
    assert best.alpha.shape == best.penalty_dof.shape == (len(penalties),)
    assert_at_the_peak(best, X, Y, matrices, **arguments)


@pytest.mark.parametrize("seed", range(12))
def test_no_start_finds_a_higher_peak(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((40, 12)) @ (np.eye(12) + rng.standard_normal((12, 12)) / 3)
    y = X @ (rng.standard_normal(12) * np.repeat(rng.choice([0, 0.1, 1], 4), 3))
    y += rng.standard_normal(40)
    penalties = [rk.Penalty(slice(j, j + 3)) for j in range(0, 12, 3)]
    matrices = [embedded(penalty, 12) for penalty in penalties]

    def loss(log_alphas):
        found = evidence(X, y, matrices, np.exp(log_alphas))
        return -found.value, -found.gradient

    starts = rng.uniform(-2, 8, (3, 4))
    least = min(minimize(loss, start, jac=True, bounds=[(-9, 22)] * 4).fun for start in starts)
    assert rk.maximize_evidence(X, y, penalties=penalties).log_evidence > -least - 1e-6


@pytest.mark.parametrize("layout", ["bands and covariates", "smooths", "surface", "one smooth"])
def test_the_units_of_the_columns_do_not_matter(rng, layout):
    penalties = LAYOUTS[layout](30)
    X, Y, matrices = drawn(rng, 150, 30, 1, penalties)
    best = rk.maximize_evidence(X, Y, penalties=penalties, fit_intercept=True)
    units, sizes = 2.0 ** rng.integers(-30, 30, 30), 2.0 ** rng.integers(-60, 60, len(matrices))
    scaled = [
        rk.Penalty(slice(None), size * S * np.outer(units, units))
        for size, S in zip(sizes, matrices, strict=True)
    ]
    other = rk.maximize_evidence(X * units, 1e9 * Y, penalties=scaled, fit_intercept=True)
    np.testing.assert_allclose(other.alpha * sizes, best.alpha, rtol=1e-7)
    assert_close(other.coef * units[:, None] / 1e9, best.coef, 1e-8)


@pytest.mark.parametrize("layout", ["bands", "smooths", "one band", "one smooth"])
def test_noise_that_the_gram_matrix_would_round_away(rng, layout):
    penalties = LAYOUTS[layout](30)
    X, Y, _ = drawn(rng, 150, 30, 1, penalties)
    plain = rk.posterior(X, Y, 0)
    precise = plain.predict(X) + 1e-7 * (Y - plain.predict(X))
    best = rk.maximize_evidence(X, precise, penalties=penalties)
    assert_close(best.noise_variance, 1e-14 * plain.noise_variance, 1e-6)
    for penalty, alpha in zip(penalties, best.alpha, strict=True):
        S, w = embedded(penalty, 30), plain.coef[:, 0]
        expected = np.linalg.matrix_rank(S) * best.noise_variance[0] / (w @ S @ w)
        assert alpha == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("shape", [(150, 30), (60, 200)])
def test_a_singular_prior_precision_is_one_penalty(rng, shape):
    n, p = shape
    for layout in ("one band", "one smooth"):
        X, Y, (S,) = drawn(rng, n, p, 2, LAYOUTS[layout](p))
        X[-20:], Y[-20:] = X[:20], Y[:20] + 5 * rng.standard_normal((20, 2))
        best = rk.maximize_evidence(X, Y, prior_precision=S)
        assert isinstance(best.alpha, float)
        assert_at_the_peak(best, X, Y, [S])


@pytest.mark.parametrize("shape", [(150, 30), (40, 200)])
def test_a_useless_band_gets_a_finite_alpha_and_no_warning(rng, shape):
    n, p = shape
    X = rng.standard_normal((n, p))
    y = X[:, : p - 5] @ rng.standard_normal(p - 5) + rng.standard_normal(n)
    X[-10:], y[-10:] = X[:10], y[:10] + rng.standard_normal(10)
    alone = rk.maximize_evidence(X[:, :-5], y)
    residuals = y - alone.predict(X[:, :-5])
    fitted = y - residuals
    X[:, -5:] -= np.outer(fitted, residuals @ X[:, -5:]) / (residuals @ fitted)
    best = rk.maximize_evidence(X, y, penalties=[slice(0, p - 5), slice(p - 5, p)])
    assert 1e6 < best.alpha[1] < np.inf
    assert best.penalty_dof[1] < 1e-7
    assert best.alpha[0] == pytest.approx(alone.alpha, rel=1e-6)
    assert best.log_evidence == pytest.approx(alone.log_evidence, abs=1e-6)


@pytest.mark.parametrize("n_smooths", [1, 2])
def test_a_straight_line_is_a_smooth_with_an_infinite_alpha(rng, n_smooths):
    X = rng.standard_normal((200, 20 * n_smooths))
    lines = np.kron(np.eye(n_smooths), np.vander(np.arange(20.0), 2))
    noise = rng.standard_normal(200)
    y = X @ lines @ np.ones(2 * n_smooths) + noise - rk.solve(X, noise, 0).predict(X)
    penalties = [rk.Penalty(slice(20 * j, 20 * j + 20), differences(20)) for j in range(n_smooths)]
    best, straight = rk.maximize_evidence(X, y, penalties=penalties), rk.posterior(X @ lines, y, 0)
    assert (best.penalty_dof < 1e-7).all()
    assert_close(best.coef, lines @ straight.coef, 1e-10)
    assert_close(best.predict_std(X), straight.predict_std(X @ lines), 1e-7)


def test_smooths_that_share_the_constant(rng):
    x = rng.uniform(size=(300, 2))
    y = np.sin(6 * x[:, 0]) + (3 * x[:, 1]) ** 2 + 0.3 * rng.standard_normal(300)
    X = SplineTransformer(n_knots=10).fit_transform(x)
    penalties = [rk.Penalty(slice(j, j + 12), differences(12)) for j in (0, 12)]
    for own in (penalties, penalties[:1]):
        with pytest.warns(rk.RankWarning):
            best = rk.maximize_evidence(X, y, penalties=own, fit_intercept=True)
        matrices = [embedded(penalty, 24) for penalty in own]
        expected = evidence(X, y, matrices, best.alpha, fit_intercept=True)
        np.testing.assert_allclose(expected.gradient, 0, atol=1e-6)
        assert_close(best.noise_precision, expected.noise_precision, 1e-8)
        assert best.effective_dof == pytest.approx(
            best.penalty_dof.sum() + (3 if len(own) > 1 else 13)
        )
        with pytest.raises(ValueError, match="undetermined"):
            _ = best.log_evidence


@pytest.mark.parametrize("shape", [(50, 8), (12, 60)])
def test_an_exact_fit_warns(rng, shape):
    X = rng.standard_normal(shape)
    X[-3:] = X[:3]
    y = X @ rng.standard_normal(shape[1])
    with pytest.warns(RuntimeWarning, match="least alphas"):
        best = rk.maximize_evidence(X, y, penalties=[slice(0, 4), slice(4, None)])
    assert_close(best.predict(X), y, 1e-8)


def test_penalties_that_the_data_cannot_tell_apart(rng):
    X, Y, _ = drawn(rng, 80, 10, 1, [rk.Penalty(slice(None))])
    X[:, 9] = 0
    one = rk.maximize_evidence(X[:, :9], Y, fit_intercept=True)
    with pytest.warns(RuntimeWarning, match=r"alpha of penalties\[2\], whose columns are empty"):
        best = rk.maximize_evidence(X, Y, penalties=[slice(9), slice(9), [9]], fit_intercept=True)
    assert best.alpha[:2].sum() == pytest.approx(one.alpha, rel=1e-7)
    assert best.penalty_dof[2] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("n", "p"), [(90, 12), (40, 150)])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e5])
@pytest.mark.parametrize("noise", [1, 1e-7])
def test_a_spanned_penalty_leaves_the_model_without_it(rng, n, p, scale, noise):
    X = rng.standard_normal((n, p))
    X[-9:, 4:] = X[:9, 4:]
    y = X @ rng.standard_normal(p) + noise * rng.standard_normal(n)
    spanned = scale * (X[:, :4] @ rng.standard_normal((4, 3)) + 1)
    whole, arguments = np.hstack([X, spanned]), {"fit_intercept": True}
    expected = rk.maximize_evidence(X, y, penalties=[slice(4, p)], **arguments)
    with pytest.warns(RuntimeWarning, match=r"alpha of penalties\[0\], .* spanned"):
        best = rk.maximize_evidence(whole, y, penalties=[slice(p, None), slice(4, p)], **arguments)
    assert best.alpha[1] == pytest.approx(expected.alpha[0], rel=1e-5)
    assert best.log_evidence == pytest.approx(expected.log_evidence, abs=1e-5)
    assert_close(best.coef[:p], expected.coef, 1e-6)
    if noise == 1:
        np.testing.assert_allclose(best.coef_std[:p], expected.coef_std, rtol=1e-5)


@pytest.mark.parametrize(("n", "p"), [(90, 12), (40, 150)])
@pytest.mark.parametrize("count", [1, 2])
def test_penalties_that_are_all_spanned(rng, n, p, count):
    X = rng.standard_normal((n, 4)) @ rng.standard_normal((4, p))
    penalties = np.array_split(np.arange(4, p), count)
    with pytest.raises(ValueError, match="beyond what its unpenalised part fits"):
        rk.maximize_evidence(X, rng.standard_normal(n), penalties=penalties)


@pytest.mark.parametrize("n_firms", [12, 400])
def test_industries_beside_unpenalised_firms(rng, n_firms):
    firm, day = np.arange(4000) % n_firms, rng.integers(9, size=4000)
    X = pd.DataFrame({"firm": firm, "industry": firm % 4, "day": day}).astype("category")
    y = rng.standard_normal(n_firms)[firm] + rng.standard_normal(9)[day] + rng.standard_normal(4000)
    expected = rk.maximize_evidence(X[["firm", "day"]], y, penalties=["day"], fit_intercept=True)
    with pytest.warns(RuntimeWarning, match=r"alpha of penalties\[0\]"):
        best = rk.maximize_evidence(X, y, penalties=["industry", "day"], fit_intercept=True)
    assert best.alpha[1] == pytest.approx(expected.alpha[0], rel=1e-6)
    np.testing.assert_allclose(best.coef_std[:n_firms], expected.coef_std[:-9], rtol=1e-5)
    with pytest.raises(ValueError, match="does not depend on alpha"):
        rk.maximize_evidence(X, y, penalties=["industry"], fit_intercept=True)


@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("count", [1, 2])
def test_a_large_category_with_a_prior_mean_and_gaps(rng, per_target, count):
    codes, X = rng.integers(150, size=900), rng.standard_normal((900, 3))
    X = np.hstack([np.eye(150)[codes], X])
    mean, weights = rng.standard_normal((153, 2)), rng.uniform(0.5, 2, 900)
    Y = X @ (mean + rng.standard_normal((153, 2))) + rng.standard_normal((900, 2))
    Y[5] = np.nan
    arguments = {"prior_mean": mean, "sample_weight": weights, "per_target": per_target}
    arguments |= {"penalties": [slice(150), slice(150, None)][:count], "nan_policy": "omit"}
    best, dense = (rk.maximize_evidence(rows, Y, **arguments) for rows in (sp.csr_array(X), X))
    assert "elimination" in best.method
    for name in ("alpha", "coef", "coef_std", "r_squared", "log_evidence"):
        assert_close(getattr(best, name), getattr(dense, name), 1e-7)


@pytest.mark.parametrize(
    ("n", "p", "n_levels", "n_penalties", "n_searches", "is_diagonal", "form"),
    [
        (5000, 600, 0, 1, 1, True, "primal"),
        (5000, 600, 0, 3, 1, True, "primal"),
        (600, 9000, 0, 1, 1, True, "dual"),
        (600, 9000, 0, 3, 1, True, "dual"),
        (600, 9000, 0, 3, 500, True, "dual"),
        (600, 9000, 0, 100, 1, True, "primal"),
        (600, 700, 0, 3, 1, True, "primal"),
        (600, 9000, 0, 1, 1, False, "primal"),
        (600, 9000, 0, 3, 1, False, "primal"),
        (200_000, 5300, 5000, 2, 1, True, "eliminated"),
        (200_000, 5300, 5000, 1, 1, True, "eliminated"),
        (200_000, 5300, 5000, 1, 1000, True, "primal"),
        (200_000, 5300, 2000, 2, 1, True, "primal"),
    ],
)
def test_the_plan_of_a_search(n, p, n_levels, n_penalties, n_searches, is_diagonal, form):
    assert _native.core.plan_evidence(n, p, n_levels, n_penalties, n_searches, is_diagonal) == form


@pytest.mark.parametrize("layout", [None, "one smooth", "bands and covariates", "smooths"])
@pytest.mark.parametrize(("n", "p"), [(80, 18), (50, 120)])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_each_target_gets_the_fit_that_it_would_have_alone(backend, rng, layout, n, p, has_gaps):
    penalties = layout and LAYOUTS[layout](p)
    X, Y, _ = drawn(rng, n, p, 9, penalties or [rk.Penalty(slice(None))])
    X[-15:], Y[-15:] = X[:15], Y[:15] + 5 * rng.standard_normal((15, 9))
    Y[:, 1] = rng.standard_normal(n)
    mean, weights = 0.1 * rng.standard_normal((p, 9)), np.ones((n, 9))
    if has_gaps:
        Y[20:24, 2:4], Y[:, 5], X[30, 1] = np.nan, np.nan, np.nan
        weights[:, 7] = rng.uniform(1, 2, n)
    arguments = {"penalties": penalties, "fit_intercept": True, "nan_policy": "omit"}
    best = rk.maximize_evidence(
        X, Y, per_target=True, prior_mean=mean, sample_weight=weights, **arguments
    )
    assert best.alpha.shape == ((len(penalties), 9) if penalties else (9,))
    total = 0
    for t in range(9):
        if np.isnan(Y[:, t]).all():
            assert np.isnan([*best.alpha[..., t].flat, *best.coef[:, t]]).all()
            continue
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*greatest alpha")
            alone = rk.maximize_evidence(
                X, Y[:, t], prior_mean=mean[:, t], sample_weight=weights[:, t], **arguments
            )
        for name in ("alpha", "coef", "coef_std", "intercept", "noise_variance", "n_samples"):
            assert_close(getattr(best, name)[..., t], getattr(alone, name), 1e-6)
        assert_close(best.predict_std(X[:3])[:, t], alone.predict_std(X[:3]), 1e-6)
        total += alone.log_evidence
    assert best.log_evidence == pytest.approx(total, abs=1e-6)
    assert best.sample(2, 0).shape == (2, p, 9)


def test_more_targets_than_rows(rng):
    X = rng.standard_normal((20, 3))
    Y = X @ rng.standard_normal((3, 3000)) + rng.standard_normal((20, 3000))
    best = rk.maximize_evidence(X, Y, per_target=True)
    assert best.alpha[7] == pytest.approx(rk.maximize_evidence(X, Y[:, 7]).alpha, rel=1e-9)
    assert len(pickle.dumps(best)) < 1e6
    with pytest.raises(ValueError, match="per_target=True"):
        rk.maximize_evidence(X, Y)


@pytest.mark.parametrize("shape", [(300, 40), (60, 240)])
@pytest.mark.parametrize("layout", ["bands and covariates", "smooths"])
def test_sparse_and_single_precision_rows(rng, shape, layout):
    penalties = LAYOUTS[layout](shape[1])
    X, Y, _ = drawn(rng, *shape, 1, penalties)
    X = np.where(rng.uniform(size=shape) < 0.1, np.round(8 * X), 0)
    X[-20:] = X[:20]
    y = X @ rng.standard_normal(shape[1]) + Y[:, 0] / Y.std()
    expected = rk.maximize_evidence(X, y, penalties=penalties, fit_intercept=True)
    for rows in (sp.csr_array(X), sp.csc_array(X), X.astype(np.int8), np.asfortranarray(X, "f")):
        best = rk.maximize_evidence(rows, y, penalties=penalties, fit_intercept=True)
        assert_close(best.alpha, expected.alpha, 1e-7)
        assert_close(best.coef, expected.coef, 1e-6)


def test_a_smooth_curve_matches_mgcv(isa, table):
    data = table("mcycle")
    X = SplineTransformer(n_knots=38).fit_transform(data[["times"]])
    for prior in (
        {"prior_precision": differences(40)},
        {"penalties": [rk.Penalty(slice(None), differences(40))]},
    ):
        best = rk.maximize_evidence(X, data["accel"], **prior)
        assert best.alpha == pytest.approx(2.930693, rel=1e-4)
        assert best.noise_variance == pytest.approx(510.4648, rel=1e-5)
        assert best.effective_dof == pytest.approx(13.25430, rel=1e-5)
        fitted = best.predict(X)[[0, 59, 132]]
        np.testing.assert_allclose(fitted, [-1.042307, -114.076733, 8.720460], atol=1e-4)


def test_crossed_categories_match_lme4(isa, table):
    data = table("gapminder")
    X = data[["country", "year"]].astype("category").assign(income=np.log(data["gdpPercap"]))
    best = rk.maximize_evidence(
        X, data["lifeExp"], penalties=["country", "year"], fit_intercept=True
    )
    found = [best.intercept, best.intercept_std, best.coef[-1], best.coef_std[-1]]
    np.testing.assert_allclose(found, [38.81761, 2.613469, 2.531849, 0.2470646], rtol=1e-4)
    np.testing.assert_allclose(best.noise_variance / best.alpha, [75.35076, 26.75261], rtol=1e-4)
    assert best.noise_variance == pytest.approx(11.85455, rel=1e-5)


def panel(rng, n, sizes):
    codes = {name: rng.integers(size, size=n) for name, size in zip("abc", sizes, strict=False)}
    X = pd.DataFrame({"x": rng.standard_normal(n) + 5, **codes}).astype(
        dict.fromkeys(codes, "category")
    )
    effects = sum(rng.standard_normal((own.max() + 1, 2))[own] for own in codes.values())
    return X, effects + X[["x"]].to_numpy() + rng.standard_normal((n, 2))


@pytest.mark.parametrize("names", ["a", "b", "ab", "abx", "bc"])
@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("per_target", [False, True])
def test_categories_match_their_dummies(backend, rng, names, k, per_target):
    X, Y = panel(rng, 900, (150, 9, 4))
    arguments = {"fit_intercept": True, "per_target": per_target}
    if k > 1:
        arguments["sample_weight"] = rng.uniform(0.5, 2, len(X))
    best = rk.maximize_evidence(X, Y[:, :k], penalties=list(names), **arguments)
    is_kept = best.coef_std[:, 0] > 0
    owners = np.array([name[0] for name in best.feature_names])[is_kept]
    dummies = pd.get_dummies(X).to_numpy(float)[:, is_kept]
    penalties = [owners == name for name in names]
    expected = rk.maximize_evidence(dummies, Y[:, :k], penalties=penalties, **arguments)
    for name in ("alpha", "penalty_dof", "log_evidence", "noise_precision", "intercept_std"):
        assert_close(getattr(best, name), getattr(expected, name), 1e-7)
    assert_close(best.coef[is_kept], expected.coef, 1e-7)
    assert_close(best.coef_std[is_kept], expected.coef_std, 1e-7)


@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("library", [pd, pl])
def test_a_new_level_has_the_learned_variance(rng, per_target, library):
    X, Y = panel(rng, 400, (20, 8))
    X = X.astype({"a": str, "b": str})
    new = X[:1].assign(a="new")
    if library is pl:
        X, new = (
            pl.DataFrame(own.to_dict("list")).cast({pl.String: pl.Categorical}) for own in (X, new)
        )
    else:
        X, new = (own.astype({"a": "category", "b": "category"}) for own in (X, new))
    best = rk.maximize_evidence(X, Y, penalties=["a", "b"], per_target=per_target)
    best = pickle.loads(pickle.dumps(best))
    row = np.array([[name == f"b={new['b'][0]}" for name in best.feature_names]], float)
    row[0, 0] = new["x"][0]
    assert_close(best.predict(new), best.predict(row), 1e-12)
    variances = best.predict_std(row) ** 2 + best.noise_variance / best.alpha[0]
    assert_close(best.predict_std(new) ** 2, variances, 1e-10)


@pytest.mark.parametrize("names", [["a"], []])
@pytest.mark.parametrize("has_constant", [False, True])
@pytest.mark.parametrize("per_target", [False, True])
def test_a_smooth_beside_a_large_category(rng, names, has_constant, per_target):
    frame, Y = panel(rng, 1500, (160,))
    first = int(not has_constant)
    splines = SplineTransformer(n_knots=8).fit_transform(frame[["x"]])[:, first:]
    Y += np.sin(3 * frame[["x"]].to_numpy())
    X = pd.DataFrame(splines).add_prefix("s").assign(a=frame["a"])
    smooth = rk.Penalty(slice(0, 10 - first), differences(10)[first:, first:])
    dummies = np.hstack([splines, pd.get_dummies(frame["a"], drop_first=not names)])
    arguments = {"fit_intercept": True, "per_target": per_target}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if has_constant else "error", rk.RankWarning)
        best = rk.maximize_evidence(X, Y, penalties=[smooth, *names], **arguments)
        penalties = [smooth, slice(10 - first, None)][: 1 + len(names)]
        expected = rk.maximize_evidence(dummies, Y, penalties=penalties, **arguments)
    is_kept = best.coef_std[:, 0] > 0
    assert best.rank_deficient == has_constant
    assert_close(best.alpha, expected.alpha, 1e-7)
    assert_close(best.coef[is_kept], expected.coef, 1e-7)
    assert_close(best.intercept, expected.intercept, 1e-7)
    assert_close(best.predict_std(X), expected.predict_std(dummies), 1e-7)
    np.testing.assert_allclose(best.coef_std[is_kept], expected.coef_std, 1e-6)
    np.testing.assert_allclose(best.intercept_std, expected.intercept_std, 1e-6)


@pytest.mark.parametrize("layout", [None, "one smooth", "bands", "bands and covariates"])
@pytest.mark.parametrize(("n", "p"), [(120, 18), (50, 150)])
@pytest.mark.parametrize("per_target", [False, True])
def test_correlated_rows(rng, layout, n, p, per_target):
    penalties = layout and LAYOUTS[layout](p)
    X, Y, _ = drawn(rng, n, p, 2, penalties or [rk.Penalty(slice(None))])
    X[-15:], Y[-15:] = X[:15], Y[:15] + 5 * rng.standard_normal((15, 2))
    covariance = 0.3 ** np.abs(np.subtract.outer(range(n), range(n)))
    whitener = np.linalg.inv(np.linalg.cholesky(covariance))
    own = [
        rk.Penalty(np.arange(p)[q.columns], q.matrix) for q in penalties or [rk.Penalty(range(p))]
    ]
    rows = whitener @ np.column_stack([X, np.ones(n)])
    expected = rk.maximize_evidence(rows, whitener @ Y, penalties=own, per_target=per_target)
    for given in (rk.AR1(0.3), covariance):
        best = rk.maximize_evidence(
            X,
            Y,
            penalties=penalties,
            per_target=per_target,
            sample_covariance=given,
            fit_intercept=True,
        )
        assert_close(np.ravel(best.alpha), expected.alpha.ravel(), 1e-6)
        assert_close(np.vstack([best.coef, best.intercept]), expected.coef, 1e-6)
        assert_close(np.vstack([best.coef_std, best.intercept_std]), expected.coef_std, 1e-6)
        jacobian = 2 * np.linalg.slogdet(whitener)[1]
        assert best.log_evidence == pytest.approx(expected.log_evidence + jacobian, abs=1e-6)


def test_columns_by_name_position_slice_and_mask(rng):
    X, Y, _ = drawn(rng, 60, 6, 1, LAYOUTS["bands"](6))
    frame, S = pd.DataFrame(X, columns=list("abcdef")), differences(3, 1) + np.diag([1, 2, 3])
    expected = rk.maximize_evidence(X, Y, penalties=[rk.Penalty([0]), rk.Penalty(slice(3, 6), S)])
    labelled = pd.DataFrame(S, list("def"), list("def")).iloc[::-1, [1, 0, 2]]
    for penalties in (
        ["a", rk.Penalty(["d", "e", "f"], S)],
        [rk.Penalty("a"), rk.Penalty(frame.columns[3:], labelled)],
        (own for own in [0, rk.Penalty([-1, -2, -3], S[::-1, ::-1])]),
        [np.arange(6) < 1, pickle.loads(pickle.dumps(rk.Penalty(range(3, 6), S.astype("f"))))],
    ):
        best = rk.maximize_evidence(frame, Y, penalties=penalties)
        assert_close(best.alpha, expected.alpha, 1e-8)
    numbered = frame.set_axis([5, 4, 3, 2, 1, 0], axis=1)
    best = rk.maximize_evidence(numbered, Y, penalties=[5, rk.Penalty([2, 1, 0], S)])
    assert_close(best.alpha, expected.alpha, 1e-8)
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(best)).alpha[0] = 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"penalties": []}, "penalties is empty"),
        ({"penalties": "a"}, r"pass \['a'\]"),
        ({"penalties": {"a": [2.0]}}, r"as Penalty\(columns, matrix\)"),
        ({"penalties": {"a", "b"}}, "a set has none"),
        ({"penalties": [rk.Penalty({"a", "b"}, [1, 2])]}, "is a set"),
        ({"penalties": ["a"], "prior_precision": np.ones(3)}, "not both"),
        ({"penalties": ["a", "z"]}, r"penalties\[1\].columns holds 'z', which is not a column"),
        ({"penalties": [[0, 3]]}, "holds 3, but there are 3"),
        ({"penalties": [[0, -3]]}, "column 'a' more than once"),
        ({"penalties": [slice(3, 5)]}, "is empty"),
        ({"penalties": [slice("a", "b")]}, "a slice takes positions"),
        ({"penalties": [[True, False]]}, "a mask of 2"),
        ({"penalties": [np.eye(3)]}, "must be a slice, positions or names"),
        ({"penalties": [rk.Penalty([0, 1], np.eye(3))]}, r"penalties\[0\].matrix has shape"),
        ({"penalties": [rk.Penalty([0, 1], [[1, 2], [2, 1]])]}, "matrix must be positive semi"),
        ({"penalties": [rk.Penalty([0, 1], [[1, 0.5], [0, 1]])]}, "must be symmetric"),
        ({"penalties": [rk.Penalty([0, 1], [1, np.nan])]}, "must be finite"),
        ({"penalties": [rk.Penalty([0, 1], [1, -1])]}, "positive semi-definite"),
        ({"penalties": [rk.Penalty([0, 1], [0, 0])]}, "is zero"),
        ({"prior_precision": np.zeros(3)}, "is zero"),
        ({"per_target": "yes"}, "per_target"),
        ({"sample_weight": np.ones((20, 2))}, "one weight per row"),
        ({"penalties": ["a", "b"], "sample_weight": np.zeros(20)}, "no row"),
        ({"penalties": ["a", "b"], "sample_weight": np.arange(20) < 1}, "fit every row"),
    ],
)
def test_bad_arguments(rng, arguments, message):
    X = pd.DataFrame(rng.standard_normal((20, 3)), columns=list("abc"))
    with pytest.raises((ValueError, TypeError), match=message):
        rk.maximize_evidence(X, rng.standard_normal((20, 2)), **arguments)


@pytest.mark.parametrize("p", [6, 90])
@pytest.mark.parametrize("penalties", [[slice(1, None)], [slice(1, 3), slice(3, None)]])
def test_bad_data(rng, p, penalties):
    X, Y = (
        rng.standard_normal((20, p)),
        pd.DataFrame(rng.standard_normal((20, 2)), columns=["u", "v"]),
    )
    arguments = {"penalties": penalties, "fit_intercept": True}
    with pytest.raises(ValueError, match=r"column 1 \('v'\) of Y, the target is constant"):
        rk.maximize_evidence(X, Y.assign(v=2 * X[:, 0] + 1), per_target=True, **arguments)
    with pytest.raises(ValueError, match="collinear"):
        rk.maximize_evidence(X, Y.assign(v=Y["u"]), **arguments)
    with pytest.raises(ValueError, match="does not vary"):
        rk.maximize_evidence(np.where(np.arange(p) > 0, 1, X), Y, **arguments)
    X[7, 4] = np.inf
    with pytest.raises(ValueError, match="row 7, column 4"):
        rk.maximize_evidence(X, Y, **arguments)


def test_a_level_for_each_row_is_a_second_noise(rng):
    codes = np.arange(60) % 6
    X = pd.DataFrame({"firm": codes, "row": np.arange(60)}).astype("category")
    y = rng.standard_normal(6)[codes] + rng.standard_normal(60)
    arguments = {"fit_intercept": True, "nan_policy": "omit"}
    for target in (y, np.where(np.arange(60) < 3, np.nan, y)):
        with pytest.warns(RuntimeWarning, match="'row' of X has a level for each row"):
            rk.maximize_evidence(X, target, penalties=["firm", "row"], **arguments)
    # Known differences in the noise tell the two apart, as in a meta-analysis.
    weights = np.geomspace(0.1, 10, 60)
    y += rng.standard_normal(60) / np.sqrt(weights)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rk.maximize_evidence(X, y, penalties=["firm", "row"], sample_weight=weights, **arguments)


def test_a_summary_says_that_the_noise_was_learned(rng):
    X, groups = rng.standard_normal((60, 2)), np.arange(60) % 6
    y = 5 * X[:, 0] + groups + rng.standard_normal(60)
    for fit in (rk.maximize_evidence(X, y), rk.pool_groups(X, y, groups).pooled):
        assert "learned" in str(pickle.loads(pickle.dumps(fit)).summary()).splitlines()[0]
