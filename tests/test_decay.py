"""An accumulator that forgets."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ridgekit as rk


def weighted_ridge(X, Y, weights, alpha, fit_intercept):
    if fit_intercept:
        X, Y = (values - np.average(values, 0, weights) for values in (X, Y))
    return np.linalg.solve(X.T * weights @ X + alpha * np.eye(X.shape[1]), X.T * weights @ Y)


def forgetful(X, Y, factor, size):
    rows = rk.Accumulator()
    for first in range(0, len(X), size):
        rows.decay(factor).update(X[first : first + size], Y[first : first + size])
    ages = (len(X) - 1) // size - np.arange(len(X)) // size
    return rows, factor**ages


@pytest.mark.parametrize("size", [1, 7, 100])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_fits_are_those_of_the_decayed_weights(rng, size, fit_intercept):
    X, Y = rng.standard_normal((300, 4)) + 5, rng.standard_normal((300, 2))
    rows, weights = forgetful(X, Y, 0.9, size)
    assert rows.n_samples == 300
    path = rows.solve_path([0.0, 3.0], fit_intercept=fit_intercept)
    for alpha, on_path in zip([0.0, 3.0], path.coef, strict=True):
        expected = weighted_ridge(X, Y, weights, alpha, fit_intercept)
        assert_allclose(rows.solve(alpha, fit_intercept=fit_intercept).coef, expected, atol=1e-11)
        assert_allclose(on_path, expected, atol=1e-11)


def test_kept_factors_and_queued_rows_decay_too(rng):
    X, y = rng.standard_normal((260, 12)), rng.standard_normal(260)
    rows, weights = rk.Accumulator().update(X[:200], y[:200]), np.ones(260)
    for i in range(200, 260):
        rows.update(X[i : i + 1], y[i : i + 1])
        if i % 2:
            rows.solve(2.0)
        if i % 7 == 0:
            rows.decay(0.5)
            weights[: i + 1] *= 0.5
        expected = weighted_ridge(X[: i + 1], y[: i + 1], weights[: i + 1], 2.0, False)
        assert_allclose(rows.solve(2.0).coef, expected, atol=1e-12)


def test_a_posterior_needs_the_noise(rng):
    X, y = rng.standard_normal((90, 3)), rng.standard_normal(90)
    rows, weights = forgetful(X, y, 0.8, 10)
    model = {"noise_precision": 2.0, "fit_intercept": True}
    found = rows.posterior(1.0, **model)
    expected = rk.posterior(X, y, 1.0, sample_weight=weights, **model)
    for name in ("coef_std", "intercept_std", "rss", "log_evidence"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-10)
    plain = rk.Accumulator().update(X, y)
    for decayed in (rows, rows + plain, plain + rows, copy.copy(rows).update(X, y)):
        with pytest.raises(ValueError, match="give noise_precision"):
            decayed.posterior(1.0)
    assert plain.decay(1).posterior(1.0).rss == pytest.approx(rk.posterior(X, y, 1.0).rss)


def test_files_and_pickles_remember_it(rng, tmp_path):
    X, y = rng.standard_normal((40, 3)), rng.standard_normal(40)
    rows, path = rk.Accumulator().update(X, y), tmp_path / "rows.npz"
    for factor, version in [(1.0, 1), (0.5, 2)]:
        rows.decay(factor).save(path)
        with np.load(path) as saved:
            assert saved["ridgekit_accumulator"] == version
    for twin in (rk.Accumulator.load(path), pickle.loads(pickle.dumps(rows))):
        assert np.array_equal(twin.solve(1.0).coef, rows.solve(1.0).coef)
        with pytest.raises(ValueError, match="after decay"):
            twin.posterior(1.0)


def test_a_long_silence_does_not_underflow(rng):
    X, y = rng.standard_normal((2, 30, 3)), rng.standard_normal((2, 30))
    rows = rk.Accumulator().update(X[0], y[0])
    for _ in range(50):
        rows.decay(1e-40)
    assert_allclose(rows.solve(0.0).coef, np.linalg.lstsq(X[0], y[0], rcond=None)[0], rtol=1e-11)
    assert_allclose(rows.solve(1.0).coef, 0, atol=1e-100)
    expected = weighted_ridge(X[1], y[1], np.ones(30), 1.0, False)
    assert_allclose(rows.update(X[1], y[1]).solve(1.0).coef, expected, rtol=1e-11)


@pytest.mark.filterwarnings("ignore::ridgekit.RankWarning")
@pytest.mark.parametrize("value", [0.0, 0.3])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_columns_that_stop_varying_fade_away(rng, value, fit_intercept):
    rows = rk.Accumulator().update(rng.standard_normal((9, 3)), rng.standard_normal((9, 2)))
    for step in range(130):
        X = np.column_stack([rng.standard_normal((5, 2)), np.full(5, value)])
        Y = np.column_stack([X[:, :2] @ [1, 2], np.full(5, value)])
        fit = rows.decay(1e-3).update(X, Y).solve(0.0, fit_intercept=fit_intercept)
        if step > 8:
            assert_allclose(fit.coef[:2, 0], [1, 2], rtol=1e-9)
            assert_allclose(fit.predict(X)[:, 0], Y[:, 0], atol=1e-9)


@pytest.mark.parametrize("factor", [0, -0.5, 1.01, np.nan, np.inf, 10**400, "0.5", None, True, [1]])
def test_a_bad_factor_changes_nothing(factor):
    rows = rk.Accumulator().update([[1.0]], [2.0])
    with pytest.raises((TypeError, ValueError), match="factor"):
        rows.decay(factor)
    assert rows.solve(1.0).coef == pytest.approx(1)
