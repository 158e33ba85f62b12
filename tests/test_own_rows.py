"""Many targets with their own missing rows or weights, which share their passes over X."""

import numpy as np
import pytest

import exact
import ridgekit as rk
from problems import definite

# They reach the pairs in float64 and in float32, the downdates and the dual.
SHAPES = [(700, 5, 130), (500, 60, 40), (900, 30, 14), (40, 150, 50)]


def draw(rng, n, p, k, own, condition=10.0):
    side = min(n, p)
    left, right = (np.linalg.qr(rng.standard_normal((rows, side)))[0] for rows in (n, p))
    X = left * np.geomspace(1, 1 / condition, side) @ right.T * np.sqrt(n)
    Y = X @ rng.standard_normal((p, k)) + 0.01 * rng.standard_normal((n, k))
    weights = {"gaps": None, "gaps and a weight": rng.uniform(0, 2, n)}.get(
        own, rng.uniform(0.1, 2, (n, k)) * (rng.random((n, k)) > 0.05)
    )
    if "gaps" in own:
        Y[rng.random((n, k)) < np.where(np.arange(k) % 7 == 3, 0.7, 0.05)] = np.nan
    return X, Y, weights


def own_problem(X, Y, weights, t):
    own = np.ones(len(X)) if weights is None else weights[:, t] if weights.ndim > 1 else weights
    rows = ~np.isnan(Y[:, t] + X.sum(axis=1)) & (own > 0)
    return X[rows], Y[rows, t], own[rows]


def by_least_squares(X, y, weights, alpha, prior, mean, fit_intercept):
    x_mean, y_mean = (np.average(z, 0, weights) * fit_intercept for z in (X, y))
    roots, prior_root = np.sqrt(weights), np.sqrt(alpha) * np.linalg.cholesky(prior).T
    design = np.vstack([(X - x_mean) * roots[:, None], prior_root])
    coef = np.linalg.lstsq(design, np.r_[(y - y_mean) * roots, prior_root @ mean], rcond=0)[0]
    return coef, y_mean - x_mean @ coef


def check(X, Y, weights, alpha, tolerance=1e-10, prior=None, mean=None, fit_intercept=False):
    (p, k), alphas = (X.shape[1], Y.shape[1]), np.broadcast_to(alpha, Y.shape[1])
    fit = rk.solve(
        X,
        Y,
        alpha,
        sample_weight=weights,
        prior_precision=prior,
        prior_mean=mean,
        fit_intercept=fit_intercept,
        nan_policy="omit",
    )
    prior = np.eye(p) if prior is None else prior if prior.ndim > 1 else np.diag(prior)
    for t in {*range(0, k, max(1, k // 4)), 3, k - 1}:
        own = own_problem(X, Y, weights, t)
        own_mean = np.zeros(p) if mean is None else mean[:, t]
        coef, intercept = by_least_squares(*own, alphas[t], prior, own_mean, fit_intercept)
        assert fit.n_samples[t] == len(own[1])
        np.testing.assert_allclose(fit.coef[:, t], coef, rtol=0, atol=tolerance * abs(coef).max())
        np.testing.assert_allclose(fit.intercept[t], intercept, atol=1e3 * tolerance)
    return fit


@pytest.mark.parametrize("own", ["gaps", "gaps and a weight", "weights", "gaps and weights"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_target_gets_the_fit_of_its_own_rows(backend, rng, shape, own):
    X, Y, weights = draw(rng, *shape, own)
    assert "qr" not in check(X, Y, weights, 0.5).method
    X += 10 * rng.standard_normal(X.shape[1])
    X[[0, 17], [1, 0]] = np.nan
    _, p, k = shape
    prior = definite(rng, p) if len(X) > p else rng.uniform(0.1, 3, p)
    alphas, mean = rng.uniform(0.1, 5, k), rng.standard_normal((p, k))
    check(np.asfortranarray(X), Y + 50, weights, alphas, 1e-10, prior, mean, fit_intercept=True)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("condition", [2e2, 1e3, 3e4, 1e6])
@pytest.mark.parametrize("own", ["gaps", "weights"])
@pytest.mark.parametrize("shape", SHAPES)
def test_no_digit_is_lost_to_the_condition(rng, shape, own, condition, fit_intercept):
    X, Y, weights = draw(rng, *shape, own, condition)
    model = {"fit_intercept": fit_intercept}
    fit = rk.solve(X, Y, 1e-12, sample_weight=weights, nan_policy="omit", **model)
    for t in (0, 3):
        x, y, w = own_problem(X, Y, weights, t)
        alone = rk.solve(x, y, 1e-12, sample_weight=w, **model).coef
        residual = np.linalg.norm(y - x @ alone) / np.linalg.norm(y) * (len(x) > x.shape[1])
        bound = max(1e-11, 10 * exact.EPSILON * (condition + condition**2 * min(residual, 0.01)))
        assert np.linalg.norm(fit.coef[:, t] - alone) <= bound * np.linalg.norm(alone)


@pytest.mark.parametrize("shape", SHAPES)
def test_targets_that_share_rows_in_any_order(backend, rng, shape):
    X, Y, _ = draw(rng, *shape, "weights")
    patterns = rng.random((len(X), 9)) < 0.1
    Y[patterns[:, rng.integers(9, size=Y.shape[1])]] = np.nan
    check(X, Y, None, 0.3, fit_intercept=True)
    check(X, Y, None, np.where(np.arange(Y.shape[1]) == 3, 9.0, 0.3))


@pytest.mark.parametrize("how", ["NaN", "zero weight", "tiny weight"])
@pytest.mark.parametrize("shape", SHAPES)
def test_an_outlier_that_a_target_lacks_leaves_no_trace(rng, shape, how):
    X, Y, weights = draw(rng, *shape, "gaps" if how == "NaN" else "weights")
    X[0] *= 1e7
    Y[:16] += 1e9
    if how == "NaN":
        Y[:16] = np.nan
    else:
        weights[:16] = 0 if how == "zero weight" else 1e-30
    check(X, Y, weights, 0.5, fit_intercept=True)


@pytest.mark.parametrize("scale", [1e-100, 1e-22, 1e21, 1e100])
@pytest.mark.parametrize("shape", SHAPES)
def test_units_beyond_float32(rng, shape, scale):
    X, Y, weights = draw(rng, *shape, "weights")
    plain = rk.solve(X, Y, 0.5, sample_weight=weights).coef
    scaled = rk.solve(X * scale, Y, 0.5 * scale**2, sample_weight=weights).coef
    np.testing.assert_allclose(scaled * scale, plain, atol=1e-10)
    weighted = rk.solve(X, Y, 0.5 * scale**2, sample_weight=weights * scale**2).coef
    np.testing.assert_allclose(weighted, plain, atol=1e-10)


@pytest.mark.parametrize("shape", SHAPES[:3])
def test_a_column_that_only_missing_rows_have_is_undetermined(rng, shape):
    X, Y, _ = draw(rng, *shape, "gaps")
    X[:, 1] = 0
    X[:4, 1], Y[:4, 0], Y[:4, 1:] = rng.standard_normal(4), np.nan, 1
    with pytest.warns(rk.RankWarning):
        fit = rk.solve(X, Y, 0, nan_policy="omit")
    assert fit.coef[1, 0] == 0
    np.testing.assert_allclose(fit.coef[:, 1], rk.solve(X, Y[:, 1], 0, nan_policy="omit").coef)


@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
@pytest.mark.parametrize(("name", "value"), [("X", np.inf), ("Y", -np.inf), ("sample_weight", -1)])
@pytest.mark.parametrize("shape", SHAPES)
def test_bad_values_are_found_in_rows_without_weight(rng, shape, name, value, nan_policy):
    arguments = dict(zip(["X", "Y", "sample_weight"], draw(rng, *shape, "weights"), strict=True))
    arguments["sample_weight"][33] = 0
    arguments[name][33, 2] = value
    with pytest.raises(ValueError, match=f"{name}.*33"):
        rk.solve(alpha=1.0, nan_policy=nan_policy, **arguments)


@pytest.mark.parametrize("shape", SHAPES)
def test_paths_and_repeats(backend, rng, shape):
    X, Y, weights = draw(rng, *shape, "gaps and weights")
    model = {"sample_weight": weights, "nan_policy": "omit"}
    coef = rk.solve(X, Y, 2.0, **model).coef
    np.testing.assert_array_equal(rk.solve(X, Y, 2.0, **model).coef, coef)
    np.testing.assert_allclose(rk.solve_path(X, Y, [1.0, 2.0], **model).coef[1], coef, atol=1e-10)


@pytest.mark.parametrize("p", [5, 30, 100])
def test_a_column_of_zeros_is_undetermined_at_any_width(rng, p):
    X = rng.standard_normal((200, p))
    X[:, 1] = 0
    with pytest.warns(rk.RankWarning):
        assert rk.solve(X, X.sum(axis=1), 0, prior_mean=np.full(p, 7.0)).coef[1] == 7
