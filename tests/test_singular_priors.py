"""Λ and H keep their null space through scaling, roots and refinement."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import SplineTransformer

import exact
import ridgekit as rk
from problems import assert_close, laplacian, one_rank_warning


def differences(size, order):
    steps = np.diff(np.eye(size), order, axis=0)
    return steps.T @ steps


def star(size):
    ties = np.eye(size)
    ties[0], ties[:, 0] = -1, -1
    ties[0, 0] = size - 1
    return ties


def test_splines_that_add_up_to_the_intercept(isa, table):
    frame = table("mcycle")
    X, y = SplineTransformer(n_knots=38).fit_transform(frame[["times"]]), frame["accel"]
    curve = rk.solve(X, y, 1e4, prior_precision=differences(40, 2)).predict(X)
    with one_rank_warning():
        fit = rk.posterior(X, y, 1e4, prior_precision=differences(40, 2), fit_intercept=True)
    assert fit.rank_deficient
    assert_close(fit.predict(X), curve)
    assert fit.effective_dof == pytest.approx(2.7057, abs=5e-5)


@pytest.mark.parametrize("factor", [1, 0.1, 1 / 0.37**4], ids=["exact", "tenth", "spacing"])
@pytest.mark.parametrize(("p", "order"), [(12, 1), (40, 2), (40, 3), (120, 2)])
@pytest.mark.parametrize("alpha", [1e-3, 1, 1e4, 1e9])
def test_a_constant_that_neither_the_data_nor_the_prior_sees(rng, factor, p, order, alpha):
    x = rng.uniform(0, 1, (200, 1))
    X, y = SplineTransformer(n_knots=p - 2).fit_transform(x), np.sin(6 * x[:, 0]) + 3
    model = {"prior_precision": factor * differences(p, order)}
    curve = rk.solve(X, y, alpha, **model).predict(X)
    model["fit_intercept"] = True
    for fit in (
        lambda: rk.solve(X, y, alpha, **model),
        lambda: rk.solve(sp.csr_array(X), y, alpha, **model),
        lambda: rk.solve_path(X, y, alpha * np.arange(1.0, 9), **model),
        lambda: rk.Accumulator().update(X, y).solve(alpha, **model),
        lambda: rk.solve_batch(X[None], y[None], alpha, **model),
    ):
        with one_rank_warning():
            result = fit()
        assert_close(result.predict(X).reshape(-1, 200)[0], curve, 1e-8)
        coef = result.coef.reshape(-1, p)[0]
        assert abs(coef.sum()) < 1e-7 * np.abs(coef).sum()


@pytest.mark.parametrize("ties", [star(4), laplacian(4), 0.3 * star(4)])
@pytest.mark.parametrize("alpha", [1e9, 1e15, 3e19])
@pytest.mark.parametrize("gap", [False, True])
def test_targets_that_agree_are_not_shrunk_by_a_laplacian(isa, rng, ties, alpha, gap):
    X = rng.standard_normal((100, 1))
    Y = np.tile(2 * X, 4)
    Y[7, 2] = np.nan if gap else Y[7, 2]
    fit = rk.solve(X, Y, alpha, prior_target_precision=ties, nan_policy="omit")
    assert_close(fit.coef, np.full((1, 4), 2.0))


@pytest.mark.parametrize("alpha", [1e6, 1e12, 1e16])
@pytest.mark.parametrize("n_targets", [1, 300])
def test_a_stiff_penalty_leaves_its_polynomials_alone(rng, alpha, n_targets):
    X, line = rng.standard_normal((90, 30)), 1 + np.arange(30.0)
    Y = np.tile((X @ line)[:, None], n_targets)
    fit = rk.solve(X, Y, alpha, prior_precision=differences(30, 2), prior_mean=0 * Y[:30] + 5)
    assert_close(fit.coef[:, -1], line, 1e-8)


def test_a_long_third_difference_keeps_its_faintest_directions(rng):
    p, places = 900, np.arange(0, 900, 100)
    X, y, steps = np.eye(p)[places], rng.standard_normal(9), np.diff(np.eye(p), 3, axis=0)
    expected = np.linalg.lstsq(np.vstack([X, 1e5 * steps]), np.append(y, np.zeros(p - 3)), None)[0]
    assert_close(rk.solve(X, y, 1e10, prior_precision=steps.T @ steps).coef, expected, 1e-6)


@pytest.mark.parametrize("alpha", [[1e12, 3e12, 7e12, 2e12], [1e12, 0, 7e12, 2e12], 1e9])
@pytest.mark.parametrize("floor", [0, 2.0**-36])
def test_an_alpha_for_each_target_does_not_round_the_ties(rng, alpha, floor):
    X, Y = rng.standard_normal((40, 2)), rng.standard_normal((40, 4))
    ties = laplacian(4) + floor * np.eye(4)
    for noise in (np.eye(4), np.tile(np.eye(4), (40, 1, 1))):
        model = {"prior_target_precision": ties, "noise_precision": noise}
        assert_close(
            rk.solve(X, Y, alpha, **model).coef, exact.minimiser(X, Y, alpha, **model), 1e-9
        )


@pytest.mark.parametrize("factor", [1, 0.1, 1 / 3, np.pi])
@pytest.mark.filterwarnings("ignore::ridgekit.RankWarning")
def test_bounds_and_the_lasso_keep_the_null_space(table, factor):
    frame = table("mcycle")
    X, y = SplineTransformer(n_knots=38).fit_transform(frame[["times"]]), frame["accel"]
    prior = factor * differences(40, 2)
    curve = rk.solve(X, y, 1e5, prior_precision=prior).predict(X)
    assert_close(
        rk.Ridge(1e5, positive=True, prior_precision=prior).fit(X, y).predict(X), curve, 1e-8
    )
    fit = rk.solve_lasso(X, y, 1e-12, 1e5, prior_precision=prior, fit_intercept=True)
    assert_close(fit.predict(X), curve, 1e-8)
