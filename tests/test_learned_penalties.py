"""maximize_evidence with singular priors, several penalties and an alpha for each target."""

import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from sklearn.preprocessing import SplineTransformer

import ridgekit as rk
from evidence_reference import differences, embedded, evidence
from penalty_problems import LAYOUTS, assert_at_the_peak, drawn
from problems import assert_close
from ridgekit import _native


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
