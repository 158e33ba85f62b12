"""A target without data gets NaN, with no warning, and spoils no other."""

import warnings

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

OMIT = {"nan_policy": "omit"}
SHAPES = [(30, 4, 3), (7, 12, 3)]
TIED = ["kronecker", "kronecker, all full", "entry weights, tied", "covariance per row"]
ERRORS = ["coef_std", "intercept_std"]


def without_target(rng, shape):
    X, Y = regression(rng, *shape)
    Y[:, 1] = np.nan
    return X, Y


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_every_model(rng, model, shape, fit_intercept):
    X, Y = without_target(rng, shape)
    arguments = model_arguments(model, rng, *shape, fit_intercept=fit_intercept, **OMIT)
    coef, intercept = reference.solve(X, Y, **arguments)
    if model not in TIED:
        coef[:, 1] = np.nan
    if model not in TIED or fit_intercept:
        intercept[1] = np.nan
    batch = {name: value for name, value in arguments.items() if name != "sample_weight"}
    weights = np.asarray(arguments.get("sample_weight", np.ones(len(X))))
    many = rk.solve_batch(X[None], Y[None], sample_weight=weights[None], **batch)
    assert many.status == [rk.Status.MISSING_TARGET]
    assert_close(many.coef[0], coef)
    assert_close(many.predict(X)[0], X @ coef + intercept)
    count = np.count_nonzero(weights.reshape(len(X), -1)[:, 0])
    for fit in (
        rk.solve(X, Y, **arguments),
        rk.solve(sp.csr_array(X), Y, **arguments),
        rk.posterior(X, Y, **{**arguments, **noise_for(model)}),
        rk.solve_lasso(X, Y, 1e-12, tol=1e-13, **arguments),
    ):
        assert_close(fit.coef, coef, 1e-9)
        assert_close(fit.intercept, intercept, 1e-9)
        assert_close(fit.predict(X), X @ coef + intercept, 1e-9)
        assert fit.n_samples.tolist() == many.n_samples[0].tolist() == [count, 0, count]
        assert not fit.rank_deficient


def noise_for(model):
    return {"noise_precision": 1.0} if model == "entry weights, tied" else {}


@pytest.mark.parametrize("noise", ["estimated", "diagonal", "full", "per row"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_posterior_is_that_of_the_other_targets(rng, shape, noise):
    X, Y = without_target(rng, shape)
    covariance = {
        "estimated": None,
        "diagonal": np.diag([1.0, 2, 3]),
        "full": definite(rng, 3),
        "per row": definite(rng, 3, len(X)),
    }[noise]
    given, own = {}, {}
    if covariance is not None:
        given = {"noise_precision": np.linalg.inv(covariance)}
        own = {"noise_covariance": covariance[..., ::2, ::2]}
    fit = rk.posterior(X, Y, 0.7, fit_intercept=True, **given, **OMIT)
    alone = rk.posterior(X, Y[:, ::2], 0.7, fit_intercept=True, **own)
    for found, expected in [
        *((getattr(fit, name), getattr(alone, name)) for name in ERRORS),
        (fit.predict_std(X), alone.predict_std(X)),
    ]:
        assert_close(found[..., ::2], expected)
        assert np.isnan(found[..., 1]).all()
    assert fit.log_evidence == pytest.approx(alone.log_evidence)
    assert np.nansum(fit.rss) == pytest.approx(np.sum(alone.rss))
    blocks = fit.covariance(intercept=True).reshape(-1, 3, shape[1] + 1, 3)
    assert_close(blocks[:, ::2, :, ::2].ravel(), alone.covariance(intercept=True).ravel())
    assert np.isnan(blocks[:, 1]).all()
    assert np.isnan(blocks[..., 1]).all()
    assert np.isnan(fit.sample(2, 0)).all(axis=(0, 1)).tolist() == [False, True, False]
    if noise != "per row":
        assert_close(fit.noise_covariance[::2, ::2], alone.noise_covariance)
        assert np.isnan([fit.noise_covariance[1], fit.noise_covariance[:, 1]]).all()


def test_a_tied_target_has_errors_but_no_intercept(rng):
    X, Y = without_target(rng, SHAPES[0])
    model = {"noise_precision": 1.0, "prior_target_precision": definite(rng, 3), **OMIT}
    fit = rk.posterior(X, Y, 1, fit_intercept=True, **model)
    centred = reference.posterior(X - X.mean(axis=0), Y - Y.mean(axis=0), 1, **model)
    assert_close(fit.coef_std, centred.coef_std)
    assert_close(fit.covariance(), centred.covariance)
    assert fit.effective_dof == pytest.approx(centred.effective_dof + 2)
    for values in (fit.intercept_std, fit.predict_std(X)[0], fit.sample(1, intercept=True)[0, -1]):
        assert np.isnan(values).tolist() == [False, True, False]


def test_ties_reach_along_a_chain_and_end_at_alpha_zero(rng):
    X, Y = regression(rng, 30, 3, 5)
    Y[:, 1:] = np.nan
    ties = np.zeros((5, 5))
    ties[:3, :3], ties[3:, 3:] = laplacian(3), laplacian(2)
    path = rk.solve_path(X, Y, [1, 0, 5], prior_target_precision=ties, **OMIT)
    plain = rk.solve(X, Y[:, 0], 0).coef[:, None]
    assert_close(path.coef[0], plain * [1, 1, 1, np.nan, np.nan])
    assert_close(path.coef[1], plain * [1, np.nan, np.nan, np.nan, np.nan])
    assert (path.status == rk.Status.MISSING_TARGET).all()
    assert path.n_samples.tolist() == [[30, 0, 0, 0, 0]] * 3


def test_a_trend_for_each_of_six_series(rng):
    time, Y = np.arange(40.0)[:, None], rng.standard_normal((40, 6))
    slopes = np.polyfit(time[:, 0], Y, 1)[0]
    Y[:, 4] = slopes[4] = np.nan
    for function in (rk.solve, rk.posterior):
        assert_close(function(time, Y, 0, fit_intercept=True, **OMIT).coef[0], slopes)


@pytest.mark.parametrize("cause", ["weights", "precision", "X"])
def test_other_ways_to_have_no_usable_row(rng, cause):
    X, Y = regression(rng, 20, 3, 2)
    arguments = {
        "weights": {"sample_weight": np.tile([1.0, 0], (20, 1))},
        "precision": {"noise_precision": np.tile(np.diag([1.0, 0]), (20, 1, 1))},
        "X": OMIT,
    }[cause]
    if cause == "X":
        X[:5, 0] = Y[5:, 1] = np.nan
    fit = rk.solve(X, Y, 0, **arguments)
    assert_close(fit.coef, rk.solve(X, Y[:, :1], 0, **OMIT).coef * [1, np.nan])
    assert fit.n_samples.tolist() == [15 if cause == "X" else 20, 0]


def test_a_bad_value_in_a_dropped_target_is_still_an_error(rng):
    X, Y = regression(rng, 20, 3, 2)
    Y[3, 1] = np.inf
    with pytest.raises(ValueError, match="Y holds inf at row 3, column 1"):
        rk.solve(X, Y, 1, sample_weight=np.tile([1.0, 0], (20, 1)))


def test_a_portfolio_that_starts_late(table):
    frame = table("french_monthly")
    X, Y = frame[["MktRF", "SMB", "HML"]].to_numpy(), frame[["S1V1", "S1M1"]].to_numpy(copy=True)
    Y[:500, 1] = np.nan
    model = {"fit_intercept": True, "return_std": True, **OMIT}
    both = rk.solve_rolling(X, Y, 60, 0, **model)
    for t in (0, 1):
        alone = rk.solve_rolling(X, Y[:, t], 60, 0, **model)
        for name in ("coef", "intercept", "coef_std", "rss", "n_samples"):
            assert_close(getattr(both, name)[..., t], getattr(alone, name))
    expected = [rk.Status.NO_DATA] * 59 + [rk.Status.MISSING_TARGET] * 500 + [rk.Status.OK] * 260
    assert both.status.tolist() == expected


@pytest.mark.parametrize("noise", [None, [[2, 1], [1, 2]]], ids=["apart", "coupled"])
@pytest.mark.parametrize("return_std", [False, True])
def test_min_periods_in_batches_groups_and_windows(backend, rng, noise, return_std):
    X, Y = regression(rng, 40, 2, 2)
    Y[10:17, 1] = Y[20:27] = Y[30:32, 0] = np.nan
    model = {"min_periods": 4, "noise_precision": noise, "return_std": return_std, **OMIT}
    results = [
        (rk.solve_batch(X.reshape(4, 10, 2), Y.reshape(4, 10, 2), 1, **model), slice(None)),
        (rk.solve_groups(X, Y, np.arange(40) // 10, 1, **model), slice(None)),
        (rk.solve_rolling(X, Y, 10, 1, **model), slice(9, None, 10)),
    ]
    Y[10:20, 1] = np.nan
    for fits, picks in results:
        assert fits.n_samples[picks].tolist() == [[10, 10], [10, 3], [3, 3], [8, 10]]
        assert fits.status[picks].tolist() == [0, rk.Status.MISSING_TARGET, rk.Status.NO_DATA, 0]
        assert np.isnan(fits.coef[picks][2]).all()
        for i in (0, 1, 3):
            rows = slice(10 * i, 10 * i + 10)
            alone = rk.posterior(X[rows], Y[rows], 1, noise_precision=noise, **OMIT)
            for name in ["coef", *[*ERRORS, "rss", "residual_dof"] * return_std]:
                assert_close(getattr(fits, name)[picks][i], getattr(alone, name))


def test_a_missing_target_hides_rank_deficiency_in_the_status_but_not_in_the_warning(rng):
    X, Y = without_target(rng, SHAPES[0])
    with one_rank_warning():
        fits = rk.solve_batch(X[None, :, [0, 0]], Y[None], 0, **OMIT)
    assert fits.status == [rk.Status.MISSING_TARGET]


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("noise", [None, np.eye(3) + 0.5], ids=["apart", "coupled"])
def test_a_search_averages_over_the_observed_targets(rng, shape, cv, noise):
    X, Y = without_target(rng, shape)
    alphas = [0.1, 3, 100]
    found = rk.cross_validate(X, Y, alphas, cv=cv, noise_covariance=noise, **OMIT)
    own = None if noise is None else noise[::2, ::2]
    expected = rk.cross_validate(X, Y[:, ::2], alphas, cv=cv, noise_covariance=own)
    assert_close(found.errors[:, ::2], expected.errors)
    assert np.isnan(found.errors[:, 1]).all()
    assert found.best_alpha == found.best_alpha_per_target[1] == expected.best_alpha
    assert found.n_samples.tolist() == [len(X), 0, len(X)]


def test_a_split_does_not_count_for_a_target_that_it_cannot_fit(rng):
    X, Y = regression(rng, 30, 3, 2)
    Y[:10, 1] = np.nan
    rows = np.arange(30)
    splits = [(rows[:10], rows[10:20]), (rows[:20], rows[20:])]
    errors = rk.cross_validate(X, Y, [1, 2], cv=splits, **OMIT).errors
    assert_close(errors[:, :1], rk.cross_validate(X, Y[:, 0], [1, 2], cv=splits).errors)
    assert_close(errors[:, 1:], rk.cross_validate(X, Y[:, 1], [1, 2], cv=splits[1:], **OMIT).errors)


@pytest.mark.parametrize("shape", [(40, 3, 3), (30, 45, 3)])
def test_the_evidence_leaves_out_what_is_missing(rng, shape):
    X, Y = regression(rng, *shape)
    X[:, 3:] *= 0.01
    weights = rng.uniform(0.5, 2, len(X))
    X[3, 1] = Y[3, 0] = Y[7] = Y[:, 1] = Y[9, 2] = np.nan
    weights[9] = 0
    with pytest.raises(ValueError, match="NaN"):
        rk.maximize_evidence(X, Y)
    best = rk.maximize_evidence(X, Y, sample_weight=weights, fit_intercept=True, nan_policy="omit")
    rows = np.delete(np.arange(len(X)), [3, 7, 9])
    expected = rk.maximize_evidence(
        X[rows], Y[rows][:, ::2], sample_weight=weights[rows], fit_intercept=True
    )
    assert_close(best.alpha, expected.alpha, 1e-8)
    assert_close(best.log_evidence, expected.log_evidence, 1e-8)
    assert_close(best.noise_precision[::2, ::2], expected.noise_precision, 1e-8)
    for name in ("coef", "coef_std", "intercept"):
        assert_close(getattr(best, name)[..., ::2], getattr(expected, name), 1e-8)
        assert np.isnan(getattr(best, name)[..., 1]).all()
    assert np.isnan([best.noise_precision[1], best.noise_precision[:, 1]]).all()
    with pytest.raises(ValueError, match="row 9 of Y lacks only some of its targets"):
        rk.maximize_evidence(X, Y, nan_policy="omit")


@pytest.mark.parametrize("scale", [0, 1e-12])
@pytest.mark.parametrize("n", [12, 4000])
def test_one_targets_rows_do_not_drown_in_anothers_values(rng, n, scale):
    X, Y = rng.standard_normal((2, n, 2))
    X[n // 2 :, 1] *= scale
    Y[: n // 2, 0] = np.nan
    model = {"fit_intercept": True, "nan_policy": "omit"}
    with warnings.catch_warnings(action="ignore", category=rk.RankWarning):
        fit = rk.solve(X, Y, 0, noise_covariance=np.tile(np.eye(2), (n, 1, 1)), **model)
        alone = rk.solve(X, Y[:, 0], 0, **model)
    assert fit.rank_deficient == (scale == 0)
    np.testing.assert_allclose(fit.coef[:, 0], alone.coef, rtol=1e-9)


def test_an_idle_target_prior_leaves_each_lasso_its_rows(rng):
    X, Y = rng.standard_normal((20, 3)), rng.standard_normal((20, 2))
    Y[:8, 0] = np.nan
    tied = rk.solve_lasso(
        X, Y, 1e-3, 0, prior_target_precision=[[1, -1], [-1, 1]], nan_policy="omit"
    )
    np.testing.assert_allclose(tied.coef[:, 1], rk.solve_lasso(X, Y[:, 1], 1e-3, 0).coef)
