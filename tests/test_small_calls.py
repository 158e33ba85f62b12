"""The kernels for very few columns or rows, and the queue of an accumulator's short chunks."""

import copy
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ridgekit as rk
from problems import LAYOUTS


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
@pytest.mark.parametrize(("p", "k"), [(1, 1), (2, 1), (1, 3), (2, 3), (4, 1), (5, 1)])
def test_fits_on_few_columns(rng, backend, p, k, dtype):
    for n, layout in zip([9, 16, 515, 1100] * 9, LAYOUTS.values(), strict=False):
        X = (20 * rng.standard_normal((n, p)) + 100).astype(dtype)
        Y, x = rng.standard_normal((n, k)), X.astype(float)
        for weights in (None, rng.random(n) * (np.arange(n) % 9 > 0)):
            fit = rk.solve(layout(X), layout(Y), 2.0, sample_weight=weights, fit_intercept=True)
            m = np.ones(n) if weights is None else weights
            z = x - np.average(x, 0, m)
            expected = np.linalg.solve(z.T * m @ z + 2 * np.eye(p), z.T * m @ Y)
            assert_allclose(fit.coef, expected, 1e-6 if dtype is np.float32 else 1e-10, 1e-14)
            assert (fit.n_samples == np.count_nonzero(m)).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("k", [1, 2, 3, 40])
def test_predictions_of_every_small_shape(rng, backend, k, dtype):
    for p in (1, 2, 5, 8, 9, 17, 40):
        fit = rk.solve(rng.random((50, p), dtype), rng.random((50, k)), 1.0, fit_intercept=True)
        for n in (1, 3, 8, 1030):
            X = rng.random((n, p), dtype)
            for layout in LAYOUTS.values():
                found = fit.predict(layout(X))
                assert found.dtype == dtype
                expected = X.astype(float) @ fit.coef + fit.intercept
                assert_allclose(found, expected, atol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("p", [1, 3, 20])
def test_predictions_name_a_bad_value_anywhere(rng, p, dtype):
    fit = rk.solve(rng.random((50, p), dtype), 1e3 * rng.random(50), 1.0)
    for row in (0, 1500, 2050):
        X = rng.random((2051, p), dtype)
        X[row, -1] = np.nan
        with pytest.raises(ValueError, match=f"at row {row}"):
            fit.predict(X)
        X[row] = np.finfo(dtype).max
        with pytest.raises(ValueError, match="too large"):
            fit.predict(X)


@pytest.mark.parametrize("size", [1, 30, 700])
def test_short_chunks_give_the_fit_of_all_the_rows(rng, size):
    X, Y = rng.standard_normal((5000, 20)) + 1e3, rng.standard_normal((5000, 2))
    weights, rows = np.ones(5000), rk.Accumulator()
    weights[2100:4200] = rng.random(2100) * (rng.random(2100) < 0.8)
    for first in range(0, 5000, size):
        x, y, m = (values[first : first + size].copy() for values in (X, Y, weights))
        rows.update(x, y, None if (m == 1).all() else m)
        x[:] = y[:] = m[:] = np.nan
        assert rows.n_samples == np.count_nonzero(weights[: first + size])
    found = rows.posterior(1.0, fit_intercept=True)
    expected = rk.posterior(X, Y, 1.0, sample_weight=weights, fit_intercept=True)
    for name in ("coef", "coef_std", "log_evidence"):
        assert_allclose(getattr(found, name), getattr(expected, name), 1e-9, 1e-12)


@pytest.fixture
def queued(rng):
    X, y = rng.standard_normal((103, 2), np.float32), rng.standard_normal(103)
    rows = rk.Accumulator().update(X[:100], y[:100])
    for i in range(100, 103):
        rows.update(X[i : i + 1], y[i : i + 1])
    return rows, X, y


@pytest.mark.parametrize(
    ("x", "y", "weight"),
    [
        ([np.nan, 0], 0, 1),
        ([0, 0], np.inf, 1),
        ([0, 0], 1e200, 1),
        ([0, 0], 0, -1),
        ([0, 0], 0, np.nan),
        ([0, 0, 0], 0, 1),
    ],
)
def test_a_bad_short_chunk_fails_at_once(queued, x, y, weight):
    rows, X, Y = queued
    with pytest.raises(ValueError, match=r"X|Y|sample_weight"):
        rows.update(np.array([x], np.float32), np.array([y], float), np.array([weight], float))
    assert rows.n_samples == 103
    assert_allclose(rows.solve(1.0).coef, rk.solve(X, Y, 1.0).coef, 1e-6)


def test_a_short_chunk_can_change_the_type_and_shape_of_results(queued):
    rows, X, y = queued
    assert rows.update(X[:1].astype(float), y[:1]).solve(1.0).coef.dtype == np.float64
    assert rows.update(X[:1], y[:1]).update(X[:1], y[:1, None]).solve(1.0).coef.shape == (2, 1)


@pytest.mark.parametrize(
    "twin_of", [copy.copy, copy.deepcopy, lambda rows: rows + rk.Accumulator()]
)
def test_copies_have_the_queued_rows_and_go_their_own_way(queued, twin_of):
    rows, X, y = queued
    twin = twin_of(rows).update(X[:2], y[:2])
    assert (rows.update(X[:1], y[:1]).n_samples, twin.n_samples) == (104, 105)


def test_a_pickle_holds_no_queued_row(queued):
    rows, _, y = queued
    assert y[-1].tobytes() not in pickle.dumps(rows)


def test_threads_lose_no_short_chunk_while_others_fit():
    rows, X = rk.Accumulator(), np.ones((1, 1))

    def feed(target):
        for i in range(1500):
            rows.update(X, np.array([target]))
            if i % 37 == 0:
                rows.solve(0.0)

    threads = [threading.Thread(target=feed, args=(target,)) for target in (1.0, 2.0, 6.0)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert rows.n_samples == 4500
    assert_allclose(rows.solve(0.0).coef, 3, 1e-12)


@pytest.mark.parametrize("targets", [(), (1,), (2,)])
@pytest.mark.parametrize("p", [1, 3])
def test_priors_as_arrays_equal_priors_as_lists(rng, p, targets):
    X, Y = rng.standard_normal((20, p)), rng.standard_normal((20, *targets))
    for precision in (1 + rng.random(p), np.eye(p) + 0.5):
        model = {"prior_precision": precision, "prior_mean": rng.random((p, *targets))}
        listed = {name: values.tolist() for name, values in model.items()}
        assert np.array_equal(rk.solve(X, Y, 2, **model).coef, rk.solve(X, Y, 2, **listed).coef)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("prior_mean", shape) for shape in [(3,), (3, 1), (2, 3), (3, 2, 1)]]
    + [("prior_precision", shape) for shape in [(2,), (1, 3), (3, 1), (3, 2), (3, 3, 3)]],
)
def test_a_prior_of_the_wrong_shape_is_named(rng, name, shape):
    with pytest.raises(ValueError, match=f"{name} has shape"):
        rk.solve(rng.random((9, 3)), rng.random((9, 2)), 1.0, **{name: np.ones(shape)})


@pytest.mark.parametrize("p", [70, 250, 300])
def test_predictions_from_longer_rows_and_more_columns(rng, backend, p):
    fit = rk.solve(rng.random((50, p)), rng.random(50), 1.0, fit_intercept=True)
    X = rng.random((1101, p))
    for rows in (X, np.asfortranarray(X)):
        assert_allclose(fit.predict(rows), X @ fit.coef + fit.intercept, atol=1e-13)


def test_drawing_leaves_a_pickle_and_later_draws_as_they_were(rng):
    fit = rk.posterior(rng.random((30, 4)), rng.random(30), 1.0, fit_intercept=True)
    before = pickle.dumps(fit)
    first = fit.sample(3, 7, intercept=True)
    assert fit.sample(2, 7).shape == (2, 4)
    assert pickle.dumps(fit) == before
    assert np.array_equal(pickle.loads(before).sample(3, 7, intercept=True), first)
