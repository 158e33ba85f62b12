"""pool_groups, against the dense mixed model and lme4."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

import ridgekit as rk
from evidence_reference import pooled
from problems import assert_close


def drawn(rng, sizes, p, spread=1.0):
    groups = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    X = rng.standard_normal((len(groups), p)) + 1
    coef = 1 + spread * rng.standard_normal((len(sizes), p + 1)) @ np.triu(np.ones((p + 1, p + 1)))
    y = (X * coef[groups, :p]).sum(axis=1) + coef[groups, p] + rng.standard_normal(len(X))
    return X, y, groups


def assert_at_the_peak(fit, X, y, groups, varying, fit_intercept, weights=None):
    def whole(result, suffix=""):
        own, level = getattr(result, "coef" + suffix), getattr(result, "intercept" + suffix)
        return np.concatenate([own, np.asarray(level)[..., None]], -1) if fit_intercept else own

    if fit_intercept:
        X, varying = np.column_stack([X, np.ones(len(X))]), [*varying, X.shape[1]]
    between, noise = fit.between_covariance, fit.pooled.noise_variance
    weights = np.ones(len(y)) if weights is None else weights
    expected = pooled(X, y, groups, varying, between, noise, weights)
    # The conditions for a maximum over semi-definite matrices.
    np.testing.assert_allclose(expected.slope @ between, 0, atol=1e-6)
    assert np.linalg.eigvalsh(expected.slope).max() < 1e-6
    assert np.linalg.eigvalsh(between).min() >= -1e-14 * np.abs(between).max()
    assert expected.noise_slope == pytest.approx(0, abs=1e-6)
    assert fit.pooled.log_evidence == pytest.approx(expected.value, abs=1e-8)
    assert_close(whole(fit.pooled), expected.mean, 1e-9)
    assert_close(whole(fit.pooled, "_std"), expected.mean_std, 1e-9)
    assert_close(whole(fit), expected.coef, 1e-9)
    assert_close(whole(fit, "_std"), expected.coef_std, 1e-9)


@pytest.mark.parametrize(
    ("varying", "fit_intercept"), [([0, 1, 2], True), ([], True), ([2, 0], True), ([1], False)]
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_peak_of_the_dense_likelihood(backend, rng, varying, fit_intercept, is_weighted):
    X, y, groups = drawn(rng, [70, 33, *rng.integers(1, 5, 68)], 3)
    weights = rng.uniform(0.2, 3, len(y)) if is_weighted else None
    fit = rk.pool_groups(
        X, y, groups, varying=varying, sample_weight=weights, fit_intercept=fit_intercept
    )
    assert isinstance(fit, rk.GroupFit)
    np.testing.assert_array_equal(fit.n_samples, np.bincount(groups))
    assert_at_the_peak(fit, X, y, groups, varying, fit_intercept, weights)


@pytest.mark.parametrize("seed", range(30))
def test_few_groups_and_little_spread(seed):
    rng = np.random.default_rng(seed)
    p, spread = rng.integers(1, 5), rng.choice([0, 0.1, 1, 10])
    X, y, groups = drawn(rng, [9, 8, *rng.integers(1, 12, rng.integers(12))], p, spread)
    fit = rk.pool_groups(X, y, groups, fit_intercept=True)
    assert_at_the_peak(fit, X, y, groups, range(p), True)


def test_groups_that_agree_have_no_covariance_at_all(rng):
    X, y, _ = drawn(rng, [10], 2)
    fit = rk.pool_groups(np.tile(X, (6, 1)), np.tile(y, 6), np.arange(60) // 10, fit_intercept=True)
    plain = rk.posterior(np.tile(X, (6, 1)), np.tile(y, 6), 0, fit_intercept=True)
    assert not fit.between_covariance.any()
    assert_close(fit.coef, np.tile(plain.coef, (6, 1)), 1e-12)
    assert_close(fit.coef_std[3], plain.coef_std, 1e-12)
    assert fit.pooled.effective_dof == 3


def test_growth_by_country_matches_lme4(isa, table):
    data = table("gapminder")
    X = pd.DataFrame({"t": (data["year"] - 1980) / 10})
    fit = rk.pool_groups(X, data["lifeExp"], data["country"], fit_intercept=True)
    japan = list(fit.groups).index("Japan")
    found = [fit.pooled.intercept, *fit.pooled.coef, fit.intercept[japan], *fit.coef[japan]]
    np.testing.assert_allclose(found, [59.637391, 3.259038, 74.952329, 3.505521], rtol=1e-6)
    between = [[2.505469, -1.436561], [-1.436561, 123.6712]]
    np.testing.assert_allclose(fit.between_covariance, between, rtol=2e-4)
    assert fit.pooled.noise_variance == pytest.approx(4.755852, rel=1e-5)


def test_random_intercepts_are_a_learned_category(rng):
    X, y, groups = drawn(rng, rng.integers(1, 9, 300), 2)
    fit = rk.pool_groups(X, y, groups, varying=[], fit_intercept=True)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "g": pd.Categorical(groups)})
    best = rk.maximize_evidence(frame, y, penalties=["g"], fit_intercept=True)
    assert_close(fit.between_covariance[0], best.noise_variance / best.alpha, 1e-8)
    assert_close(fit.predict(X, groups), best.predict(frame), 1e-9)
    assert fit.pooled.log_evidence == pytest.approx(best.log_evidence, abs=1e-8)
    assert fit.pooled.r_squared == pytest.approx(best.r_squared, rel=1e-8)
    assert fit.pooled.effective_dof == pytest.approx(best.effective_dof, rel=1e-8)


def test_units_and_offsets_do_not_matter(rng):
    X, y, groups = drawn(rng, rng.integers(1, 12, 40), 3)
    X, units = np.round(X * 1024) / 1024, 2.0 ** np.array([-40, 0, 40])
    fit = rk.pool_groups(X, y, groups, varying=[0, 1], fit_intercept=True)
    moved = (X + 2.0**30) * units
    other = rk.pool_groups(moved, 1e-20 * y, groups, varying=[0, 1], fit_intercept=True)
    assert_close(other.coef * units * 1e20, fit.coef, 1e-9)
    assert_close(other.coef_std * units * 1e20, fit.coef_std, 1e-9)


def test_groups_that_lie_far_apart(rng):
    X, y, groups = drawn(rng, [12] * 30, 2, spread=1e7)
    fit = rk.pool_groups(X, y, groups, fit_intercept=True)
    apart = rk.solve_groups(X, y, groups, 0, fit_intercept=True, return_std=True)
    assert_close(fit.coef, apart.coef, 1e-12)
    assert_close(fit.pooled.noise_variance, apart.noise_variance.mean(), 1e-7)
    assert_close(fit.between_covariance, np.cov(apart.coef.T, apart.intercept), 1e-6)


def test_one_slope_may_dwarf_the_others(rng):
    X, y, groups = drawn(rng, [10] * 60, 3, spread=0)
    slopes, levels = rng.standard_normal((2, 60))[:, groups]
    mild, wild = (
        rk.pool_groups(X, y + levels + size * slopes * X[:, 1], groups, fit_intercept=True)
        for size in (1e5, 1e8)
    )
    assert_close(wild.pooled.noise_variance, mild.pooled.noise_variance, 1e-5)
    assert_close(wild.intercept, mild.intercept, 1e-4)


def test_a_slope_on_a_property_of_the_groups(rng):
    X, y, groups = drawn(rng, [20, 22], 2)
    X[:, 0] = groups
    with pytest.warns(RuntimeWarning, match="mark the groups"):
        fit = rk.pool_groups(X, y, groups, fit_intercept=True)
    assert_at_the_peak(fit, X, y, groups, range(2), True)


def test_missing_values_and_an_empty_group(rng):
    X, y, groups = drawn(rng, rng.integers(3, 9, 30), 2)
    weights = np.ones(len(y))
    X[0, 1], y[groups == 4], weights[1] = np.nan, np.nan, 0
    is_kept = (groups != 4) & (np.arange(len(y)) > 1)
    expected = rk.pool_groups(X[is_kept], y[is_kept], groups[is_kept], fit_intercept=True)
    fit = rk.pool_groups(X, y, groups, sample_weight=weights, fit_intercept=True, nan_policy="omit")
    assert_close(np.delete(fit.coef, 4, axis=0), expected.coef, 1e-8)
    assert fit.n_samples[4] == 0
    np.testing.assert_array_equal(fit.coef[4], fit.pooled.coef)
    variances = np.diag(fit.between_covariance)[:2] + fit.pooled.coef_std**2
    assert_close(fit.coef_std[4] ** 2, variances, 1e-12)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_new_labels_and_pickles(rng, library):
    X, y, groups = drawn(rng, rng.integers(2, 9, 20), 2)
    expected = rk.pool_groups(X, y, groups, varying=[1], fit_intercept=True)
    frame = library.DataFrame({"a": X[:, 0], "b": X[:, 1]})
    labels = library.Series([f"g{group:02}" for group in groups])
    fit = rk.pool_groups(frame, y, labels, varying=["b"], fit_intercept=True)
    fit = pickle.loads(pickle.dumps(fit))
    np.testing.assert_array_equal(fit.coef, expected.coef)
    predicted = fit.predict(frame[:2], ["new", "g07"])
    assert_close(predicted[0], fit.pooled.predict(frame[:1])[0], 1e-14)
    assert_close(predicted[1], X[1] @ fit.coef[7] + fit.intercept[7], 1e-14)
    assert fit.to_frame().shape[0] == 60
    assert list(fit.pooled.to_frame()["term"]) == ["a", "b", "intercept"]
    assert "between_covariance" in repr(fit)
    with pytest.raises(TypeError, match="those of the fit are like 'g00'"):
        fit.predict(frame[:1], [7])
    with pytest.raises(ValueError, match="read-only"):
        fit.between_covariance[0, 0] = 1


def test_any_kind_of_array(rng):
    X, y, groups = drawn(rng, rng.integers(2, 9, 20), 2)
    X = np.round(3 * X)
    expected = rk.pool_groups(X, y, groups)
    for rows in (sp.csr_array(X), X.astype(np.int8), np.asfortranarray(X, "f"), X.astype(">f8")):
        assert_close(rk.pool_groups(rows, y, groups).coef, expected.coef, 1e-7)
    assert rk.pool_groups(X.astype("f"), y, groups).between_covariance.dtype == np.float32
    assert rk.pool_groups(X, y[:, None], groups).pooled.coef.shape == (2, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y, g: {"y": np.column_stack([y, y])}, "one target"),
        (lambda X, y, g: {"groups": 0 * g}, "two groups"),
        (lambda X, y, g: {"groups": np.arange(len(g))}, "every group has one row"),
        (lambda X, y, g: {"groups": g[1:]}, "groups"),
        (lambda X, y, g: {"varying": [], "fit_intercept": False}, "nothing differs"),
        (lambda X, y, g: {"varying": ["z"]}, "varying holds 'z'"),
        (lambda X, y, g: {"X": X.assign(b=2 * X["a"] + 1)}, r"column 1 \('b'\) of X depends"),
        (lambda X, y, g: {"X": X.assign(b=pd.Categorical(g))}, "categor"),
        (lambda X, y, g: {"X": X.mask(X.iloc[5, 1] == X)}, r"row 5, column 1 \('b'\)"),
        (lambda X, y, g: {"X": X * 1e200}, "too large"),
        (lambda X, y, g: {"y": X["a"] + 1}, "fits y exactly"),
        (lambda X, y, g: {"y": X["a"] * g}, "within each group"),
        (lambda X, y, g: {"sample_weight": g - 1}, "sample_weight"),
        (lambda X, y, g: {"sample_weight": 0 * g}, "no row"),
        (lambda X, y, g: {"X": X[:3], "y": y[:3], "groups": [0, 0, 1]}, "no more rows"),
    ],
)
def test_bad_input(rng, change, message):
    X, y, groups = drawn(rng, [6] * 8, 2)
    X = pd.DataFrame(X, columns=["a", "b"])
    given = {"X": X, "y": y, "groups": groups, "fit_intercept": True}
    with pytest.raises((ValueError, TypeError), match=message):
        rk.pool_groups(**given | change(X, y, groups))


@pytest.mark.parametrize("weight", [None, 3.0])
@pytest.mark.parametrize(
    ("columns", "size", "message"),
    [
        (lambda x: [1 + 0 * x], 1, "every group has one row"),
        (lambda x: [x, 5 + 0 * x], 1, "every group has one row"),
        (lambda x: [np.cos(x), np.sin(x)], 1, "every group has one row"),
        (lambda x: [1 + 0 * x, np.arange(len(x)) % 2], 2, "no group has more rows"),
    ],
)
def test_noise_that_is_a_spread_between_groups(rng, columns, size, message, weight):
    x, y = rng.standard_normal((2, 200))
    weights = None if weight is None else np.full(200, weight)
    with pytest.raises(ValueError, match=message):
        rk.pool_groups(np.transpose(columns(x)), y, np.arange(200) // size, sample_weight=weights)


def test_single_rows_can_show_a_spread(rng):
    """By a column that varies in size, or by known differences in the noise."""
    groups, weights = np.arange(150), np.geomspace(0.05, 20, 150)
    for X, given in [(3 * rng.standard_normal((150, 1)), None), (np.ones((150, 1)), weights)]:
        noise = rng.standard_normal(150) / np.sqrt(1 if given is None else given)
        y = X[:, 0] * rng.standard_normal(150) + noise
        fit = rk.pool_groups(X, y, groups, sample_weight=given)
        assert_at_the_peak(fit, X, y, groups, [0], False, given)


def test_columns_that_mark_the_groups(rng):
    X, y, groups = drawn(rng, [9] * 5, 1)
    X = np.hstack([X, np.eye(5)[groups, 1:]])
    with pytest.warns(RuntimeWarning, match="part of between_covariance is arbitrary"):
        rk.pool_groups(X, y, groups, varying=[], fit_intercept=True)
