"""The sparse iteration keeps its promise on the answer, and the rank rule."""

import contextlib

import numpy as np
import pytest
import scipy.sparse as sp

import ridgekit as rk
from problems import assert_close, model_arguments, one_rank_warning
from ridgekit import _native
from test_sparse import scattered


@contextlib.contextmanager
def iterating():
    """At every size."""
    previous = _native.core.set_largest_direct_side(0)
    try:
        yield
    finally:
        _native.core.set_largest_direct_side(previous)


def dummies(codes, size=None):
    shape = len(codes), size or codes.max() + 1
    return sp.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)), shape=shape)


def every_level(rng, n, size):
    return rng.permutation(np.arange(n) % size)


def joined(*blocks):
    columns = [sp.csr_array(b.reshape(b.shape[0], -1)) if b.ndim < 2 else b for b in blocks]
    return sp.hstack([sp.csr_array(block) for block in columns], format="csr")


def check_against_direct(X, Y, alpha, is_deficient=False, tolerance=1e-8, **model):
    """On the scale of the promise, and with no help from a factorisation."""
    fits = []
    for scope in (contextlib.nullcontext(), iterating()):
        with scope, one_rank_warning() if is_deficient else contextlib.nullcontext():
            fits.append(rk.solve(X, Y, alpha, **model))
    direct, fit = fits
    assert set(fit.method.split("+")) <= {"kronecker", "dual", "refinement", "conjugate-gradient"}
    weights = np.sqrt(model.get("sample_weight", np.ones(len(Y))).reshape(len(Y), -1)[:, :1])
    norms = np.linalg.norm(weights * (X.toarray() - X.toarray().mean(axis=0)), axis=0)
    assert_close(norms * fit.coef.T, norms * direct.coef.T, tolerance)
    assert_close(fit.predict(X), direct.predict(X), tolerance)
    return fit


@pytest.mark.parametrize("model", ["plain", "weights", "diagonal", "free features", "kronecker"])
@pytest.mark.parametrize("shape", [(300, 120, 3), (120, 300, 3), (200, 80, 37), (90, 200, 1)])
@pytest.mark.parametrize("alpha", [1e-7, 0.7])
def test_models(rng, backend, model, shape, alpha):
    X, Y = scattered(rng, *shape[:2], 0.06), rng.standard_normal(shape[::2]) + 3
    if model == "free features":
        X = joined(X[:, :1], rng.standard_normal(shape[0]), X[:, 2:])
    arguments = model_arguments(model, rng, *shape, alpha=alpha, fit_intercept=True)
    if alpha < 0.1 and model == "free features" and shape[0] < shape[1]:
        arguments["alpha"] = 1e-3
    check_against_direct(X, Y, **arguments)


@pytest.mark.parametrize("iterates", [False, True])
def test_a_start_and_an_end_time_beside_dummies(rng, iterates):
    n, codes = 20_000, every_level(rng, 20_000, 3100)
    start, gap = 1.7e9 + rng.uniform(0, 3e8, n), rng.uniform(0, 5, n)
    end, y = start + gap, gap + 1e-5 * start + 0.1 * rng.standard_normal(n)
    with iterating() if iterates else contextlib.nullcontext():
        model = rk.Ridge().fit(joined(dummies(codes), start, end), y)
    assert ("conjugate-gradient" if iterates else "elimination") in model.solver_
    # The same model in the start and the exact difference, with the dummies eliminated by hand.
    Z, counts = np.column_stack([start - 1.7e9, end - start, np.ones(n), y]), np.bincount(codes)
    shrink = (1 - 1 / np.sqrt(1 + counts)) / counts
    Z -= (shrink[:, None] * (dummies(codes).T @ Z))[codes]
    Z = np.vstack([Z, [[1, -1, 0, 0], [0, 1, 0, 0]]])
    scales = np.linalg.norm(Z[:, :3], axis=0)
    level, slope, _ = np.linalg.lstsq(Z[:, :3] / scales, Z[:, 3], None)[0] / scales
    np.testing.assert_allclose(model.coef_[-2:], [level - slope, slope], rtol=1e-8)
    np.testing.assert_allclose(model.coef_[-2:], [-1, 1], atol=0.01)


@pytest.mark.parametrize("weight", [1e5, 1e8, 1e12])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_a_few_heavy_rows(rng, weight, fit_intercept):
    X, coef = scattered(rng, 12_000, 3100, 0.003), rng.standard_normal(3100)
    weights = np.where(np.arange(12_000) < 5, weight, 1)
    with iterating():
        fit = rk.solve(X, X @ coef, 1e-9, sample_weight=weights, fit_intercept=fit_intercept)
    assert set(fit.method.split("+")) <= {"refinement", "conjugate-gradient"}
    assert_close(fit.coef, coef, 1e-8)


def test_dummies_that_cover_every_row(rng):
    codes = np.append(np.arange(3100), rng.zipf(1.5, 9000) % 3100)
    y = rng.standard_normal(len(codes))
    with iterating(), one_rank_warning():
        fit = rk.solve(dummies(codes), y, 0, fit_intercept=True)
    means = np.bincount(codes, y) / np.bincount(codes)
    assert fit.rank_deficient
    assert_close(fit.coef, means - means.mean(), 1e-8)
    assert fit.intercept == pytest.approx(means.mean(), abs=1e-8)


def dependent_designs(rng):
    n, codes, others = 900, every_level(rng, 900, 150), rng.integers(0, 20, 900)
    base, times = scattered(rng, n, 100, 0.05).tocsc(), 1.7e9 + 1e6 * rng.integers(0, 99, n)
    return {
        "two ways": joined(dummies(codes), dummies(others)),
        "nested, a few": joined(dummies(codes), dummies(codes % 12)),
        "nested, many": joined(dummies(codes), dummies(codes % 75)),
        "a level's own covariate": joined(dummies(codes), 1e6 * rng.integers(1, 99, 150)[codes]),
        "repeated": joined(base, base[:, :3]),
        "all repeated": joined(base, 2 * base),
        "rescaled": joined(base, 0.1 * base[:, :1], 2.0**-30 * base[:, 1:2], 1e6 * base[:, 2:3]),
        "seconds and milliseconds": joined(dummies(codes), times, 1000 * times),
        "a tiny column beside dummies": joined(dummies(codes), 1e-9 * base[:, :1]),
        "empty and constant": joined(base, np.zeros(n), np.full(n, 0.3)),
        "wide": scattered(rng, 80, 300, 0.1),
        "wide, repeated rows": sp.vstack([scattered(rng, 60, 300, 0.1)] * 2, format="csr"),
        "wide, with times": joined(scattered(rng, 80, 300, 0.1), 100 * times[:80]),
    }


@pytest.mark.parametrize("name", dependent_designs(np.random.default_rng(0)))
@pytest.mark.parametrize("has_mean", [False, True])
def test_accidental_dependences_give_the_shortest_fit(rng, name, has_mean):
    X = dependent_designs(rng)[name]
    Y, norms = rng.standard_normal((X.shape[0], 2)), np.abs(X).max(axis=0).toarray().ravel()
    mean = rng.standard_normal((X.shape[1], 2)) / (1 + norms[:, None]) if has_mean else None
    fit = check_against_direct(X, Y, 0, True, fit_intercept=True, prior_mean=mean)
    assert fit.rank_deficient


@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-7])
def test_sparse_near_twins_are_told_apart(rng, gap):
    base = scattered(rng, 900, 200, 0.05).tocsc()
    twins = base[:, :4].copy()
    twins.data *= 1 + gap * rng.standard_normal(twins.nnz)
    X = joined(base, twins)
    check_against_direct(X, X @ rng.standard_normal(204) + 0.1 * rng.standard_normal(900), 0)


@pytest.mark.parametrize("shape", [(400, 150), (150, 400)])
@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_extreme_units(rng, shape, scale):
    X, y = scattered(rng, *shape, 0.05), rng.standard_normal(shape[0])
    check_against_direct(scale * X, y / scale, scale**2, fit_intercept=True)
    check_against_direct(X, 0 * y, 1.0)


def test_an_offset_does_not_hide_the_noise(rng):
    X = joined(scattered(rng, 600, 200, 0.05), np.ones(600))
    y, free = rng.standard_normal(600), np.append(np.ones(200), 0)
    with iterating():
        fit = rk.solve(X, y + 1e6, 1, prior_precision=free)
    assert_close(fit.coef[:-1], rk.solve(X, y, 1, prior_precision=free).coef[:-1], 1e-6)


def test_an_iteration_that_stalls_changes_method(rng):
    n = 1500
    X = sp.dia_array((np.outer([1, -2, 1], np.ones(n)), [-1, 0, 1]), shape=(n, n))
    y = rng.standard_normal(n)
    with iterating():
        fit = rk.solve(X, y, 1e-14)
    assert "conjugate-gradient" not in fit.method
    assert_close(fit.coef, rk.solve(X, y, 1e-14).coef)


@pytest.mark.parametrize("shape", [(60, 20), (20, 60)])
def test_a_dominant_prior_leaves_the_coefficients_their_digits(rng, shape):
    X = sp.csr_array(1e-6 * rng.standard_normal(shape) * (rng.random(shape) < 0.3))
    check_against_direct(X, rng.standard_normal(shape[0]), 1.0, tolerance=1e-6)


def test_shortening_keeps_the_small_directions_beside_huge_offsets(rng):
    X, y = rng.standard_normal((6, 12)) + 1.7e9 * (np.arange(12) < 4), rng.standard_normal(6)
    with iterating(), one_rank_warning():
        fit = rk.solve(sp.csr_array(X), y, 0)
    assert_close(X @ fit.coef, y, 1e-4)


def words(rng, n, p, per_row):
    """Counts of words with Zipf frequencies."""
    codes = rng.zipf(1.2, n * per_row) % p
    return sp.csr_array((np.ones(len(codes)), (np.arange(len(codes)) // per_row, codes)), (n, p))


@pytest.mark.parametrize("model", ["plain", "weights", "diagonal"])
@pytest.mark.parametrize("n_targets", [1, 20, 35])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_heavy_columns(rng, backend, model, n_targets, fit_intercept):
    X, Y = words(rng, 300, 900, 25), rng.standard_normal((300, n_targets)) + 3
    arguments = model_arguments(model, rng, 300, 900, n_targets, fit_intercept=fit_intercept)
    assert check_against_direct(X, Y, **arguments).method == "dual+conjugate-gradient"


@pytest.mark.parametrize("shape", [(400, 120), (120, 400)])
def test_alphas_share_an_iteration(rng, backend, shape):
    X, Y = words(rng, *shape, 15), rng.standard_normal((shape[0], 40))
    alphas, weights = np.logspace(5, -7, 40), rng.integers(0, 3, shape[0])
    check_against_direct(X, Y, alphas, fit_intercept=True, sample_weight=weights)


@pytest.mark.parametrize("shape", [(9000, 1500), (1500, 9000)])
@pytest.mark.parametrize("alpha", [1e-3, 1])
def test_a_short_side_keeps_the_digits_of_a_factorisation(rng, shape, alpha):
    X, y = scattered(rng, *shape, 0.004), rng.standard_normal(shape[0])
    with iterating():
        fit = rk.solve(X, y, alpha)
    assert "conjugate-gradient" in fit.method
    gram = (X.T @ X if shape[0] > shape[1] else X @ X.T).toarray() + alpha * np.eye(1500)
    coef = np.linalg.solve(gram, y @ X) if shape[0] > shape[1] else np.linalg.solve(gram, y) @ X
    norms = np.sqrt((X * X).sum(axis=0))
    bound = 1e-10 * (np.linalg.norm(norms * coef) + np.linalg.norm(y))
    assert np.linalg.norm(norms * (fit.coef - coef)) <= bound
