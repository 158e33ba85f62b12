"""Errors, flags and the evidence where a design is at the edge of its rank."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.preprocessing import SplineTransformer

import ridgekit as rk
from problems import assert_close, one_rank_warning

pytestmark = pytest.mark.filterwarnings("ignore::ridgekit.RankWarning")


@pytest.mark.parametrize(("offset", "gap"), [(0, 1e-7), (0, 1e-11), (1.7e9, 1)])
def test_a_repeated_column_leaves_nearly_collinear_ones_determined(rng, offset, gap):
    for _ in range(10):
        near = offset + rng.standard_normal((20, 1)) + gap * rng.standard_normal((20, 3))
        X, y = np.column_stack([rng.standard_normal(20), near]), rng.standard_normal(20)
        expected = rk.posterior(X, y, 0, noise_precision=1)
        for j in (0, 1):
            fit = rk.posterior(np.column_stack([X, X[:, j]]), y, 0, noise_precision=1)
            assert np.flatnonzero(np.isinf(fit.coef_std)).tolist() == [j, 4]
            assert_allclose(np.delete(fit.coef_std, [j, 4]), np.delete(expected.coef_std, j), 1e-3)
            new = rng.standard_normal((3, 4))
            found = fit.predict_std(np.column_stack([new, new[:, j]]))
            assert_allclose(found, expected.predict_std(new), 1e-3)


def test_a_duration_is_undetermined_beside_its_start_and_end(rng):
    start, duration = 1.7e9 + rng.integers(10**9, size=50), rng.integers(2, size=50)
    X = np.column_stack([start, start + duration, duration, rng.standard_normal(50)])
    fit = rk.posterior(X, rng.standard_normal(50), 0)
    assert np.isinf(fit.coef_std).tolist() == [True, True, True, False]


@pytest.mark.parametrize("unit", [1, 1e-4, 1e-12])
def test_a_constant_column_hides_a_wide_intercept_in_any_units(unit):
    X = np.array([[unit, 1.3e8, 0.12], [unit, 1.2e8, 0.11]])
    fit = rk.posterior(X, [1.0, 2.0], 0, fit_intercept=True, noise_precision=1)
    assert np.isinf(fit.intercept_std)
    assert_allclose(fit.predict_std(X), 1)


def test_faint_degrees_of_freedom_add_up_under_a_given_noise(rng):
    X, Y = rng.standard_normal((3, 6)), rng.standard_normal((3, 2))
    prior, alphas = np.eye(6) + 0.1, np.array([1e-7, 1e-5])
    values = np.linalg.eigvalsh(X @ np.linalg.solve(prior, X.T))[:, None]
    fit = rk.posterior(X, Y, alphas, prior_precision=prior, noise_precision=1)
    assert fit.residual_dof == pytest.approx((alphas / (values + alphas)).sum(), rel=1e-4)


def test_no_evidence_where_the_prior_is_lost_in_rounding(rng):
    X = np.column_stack([np.full(30, 5e16), rng.standard_normal(30)])
    with one_rank_warning():
        fit = rk.posterior(X, rng.standard_normal(30), 1.0, fit_intercept=True)
    with pytest.raises(ValueError, match="too faint"):
        _ = fit.log_evidence


@pytest.mark.parametrize(("alpha", "is_lost"), [(1e-12, True), (1.0, False)])
def test_one_row_follows_the_rank_rule(alpha, is_lost):
    fit = rk.solve([[1.7e9, 1.0]], [2.0], alpha, fit_intercept=True)
    twice = rk.solve([[1.7e9, 1.0]] * 2, [2.0] * 2, alpha, fit_intercept=True)
    assert fit.rank_deficient == twice.rank_deficient == is_lost


@pytest.mark.parametrize("factor", [1, 0.1])
@pytest.mark.parametrize(("p", "order"), [(8, 1), (40, 2), (120, 2)])
@pytest.mark.parametrize("alpha", [1e-2, 1e4])
def test_float32_splines_add_up_to_the_intercept(rng, factor, p, order, alpha):
    x, grid = rng.uniform(0, 1, (300, 1)), np.linspace(0.05, 0.95, 50)[:, None]
    splines, steps = SplineTransformer(n_knots=p - 2).fit(x), np.diff(np.eye(p), order, axis=0)
    X, new = splines.transform(x), splines.transform(grid)
    y = np.sin(6 * x[:, 0]) + rng.standard_normal(300)
    model = {"prior_precision": factor * steps.T @ steps}
    expected = rk.posterior(X, y, alpha, **model)
    X, new, model["fit_intercept"] = X.astype(np.float32), new.astype(np.float32), True
    stream = rk.Accumulator().update(X[:200], y[:200]).update(X[200:], y[200:])
    for fit in (
        lambda: rk.solve(sp.csr_array(X), y, alpha, **model),
        lambda: rk.solve_path(X, y, alpha * np.arange(1.0, 9), **model),
        lambda: rk.solve_batch(X[None], y[None], alpha, **model),
        lambda: stream.solve(alpha, **model),
        lambda: stream.solve_path([alpha, 2 * alpha], **model),
        lambda: pickle.loads(pickle.dumps(stream)).posterior(alpha, **model),
        lambda: rk.posterior(X, y, alpha, **model),
    ):
        with one_rank_warning():
            result = fit()
        assert_close(result.predict(new).reshape(-1, 50)[0], expected.predict(new), 1e-5)
    assert result.effective_dof == pytest.approx(expected.effective_dof, rel=1e-5)
    assert_allclose(result.predict_std(new), expected.predict_std(new), 1e-4)
