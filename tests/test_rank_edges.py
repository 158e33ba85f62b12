"""Designs in which the rounding of one column can hide, or stand in for, another."""

import zlib

import numpy as np
import pytest
import scipy.sparse as sp

import ridgekit as rk
from differential import functions
from differential.checks import check_fit, observe
from differential.generate import Awkward, Draw
from differential.oracle import Oracle
from problems import assert_close


def checked_fit(X, y, alpha, convert=np.asarray, **model):
    fit, warned = observe(rk.solve, convert(X), y[:, None], alpha, **model)
    check_fit(Oracle(X, y[:, None], alpha, model), fit.coef, fit.intercept, warned)
    return fit


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n_free", [2, 7])
def test_a_wide_fit_counts_what_unpenalised_columns_make_up_for(rng, convert, n_free):
    X, y = rng.standard_normal((8, 14)), rng.standard_normal(8)
    X[:, 0] += 1.7e9
    model = {"fit_intercept": True, "prior_precision": 1.0 * (np.arange(14) >= n_free)}
    assert checked_fit(X, y, 1e-14, convert, **model).rank_deficient
    assert not checked_fit(X, y, 1e-4, convert, **model).rank_deficient


@pytest.mark.parametrize(("offset", "scale", "gap"), [(1.7e9, 1e3, 1e-6), (0, 1e12, 1e-7)])
def test_a_large_noisy_column_does_not_hide_two_clean_ones(rng, offset, scale, gap):
    a, b, c = rng.standard_normal((3, 30))
    noisy = a + b * 1e-9 if offset == 0 else b + offset
    X = np.column_stack([scale * a, scale * noisy, b + gap * c, b - gap * c])
    fit = checked_fit(X, b + c, 0, fit_intercept=True)
    assert fit.rank_deficient
    assert_close(fit.predict(X)[:, 0], b + c, 1e-5)


def test_dummies_are_dependent_beside_a_barely_independent_pair(rng):
    # With these counts, the null vector is almost orthogonal to the start of the estimate.
    dummies = np.eye(2)[[0] * 11 + [1] * 9]
    for _ in range(500):
        X = np.column_stack([rng.standard_normal((20, 5)), dummies])
        X[:, 1] = X[:, 0] + 2e-14 * X[:, 1]
        fit, warned = observe(rk.solve, X, rng.standard_normal(20), 0, fit_intercept=True)
        assert warned
        assert abs(fit.coef[5:]).max() < 100


def test_a_wide_fit_passes_through_rows_of_very_different_sizes(rng):
    X, y = 1e-10 * rng.standard_normal((3, 9)), rng.standard_normal(3)
    X[0, 0] = 1
    assert_close(X @ checked_fit(X, y, 0, fit_intercept=False).coef[:, 0], y, 1e-10)


@pytest.mark.parametrize("p", [60, 300])
@pytest.mark.parametrize("order", [2, 3])
def test_a_rounded_multiple_of_a_difference_penalty_keeps_its_null_space(rng, p, order):
    X, y = rng.standard_normal((400, p)), rng.standard_normal(400)
    steps = np.diff(np.eye(p), order, axis=0)
    expected = rk.solve(X, y, 1e16, prior_precision=steps.T @ steps).coef
    for factor, penalty in [(0.1, 0.1 * steps.T @ steps), (1 / 9, (steps / 3).T @ (steps / 3))]:
        assert_close(rk.solve(X, y, 1e16 / factor, prior_precision=penalty).coef, expected, 1e-9)


def test_a_kept_factor_leaves_no_rounding_of_a_far_prior_mean_in_the_fit(rng):
    X, y = rng.standard_normal((8, 12)) * np.logspace(-8, 6, 12), rng.standard_normal(8)
    X[:, -4:] *= np.logspace(0, 3, 4)
    system = rk.factorize(X, 0, fit_intercept=True, prior_precision=np.eye(12) + 1)
    fit, _ = observe(system.solve, y, prior_mean=1e4 * rng.standard_normal(12))
    assert_close(fit.predict(X), y, 1e-9)


@pytest.mark.parametrize(
    ("seed", "number"),
    [(31, 2572), (31, 3850), (31, 4468), (33, 2911), (33, 4193), (33, 14204), (41, 1730)],
)
def test_past_faults_of_awkward_designs(seed, number):
    functions.solve(Awkward([seed, zlib.crc32(b"solve"), number]))


def test_a_wide_fit_of_full_rank_keeps_what_unpenalised_columns_nearly_span(rng):
    X, y = rng.standard_normal((8, 9)), rng.standard_normal(8)
    X[:, 2:] = X[:, :1] + 1.7e9 + 1e-6 * X[:, 2:]
    X[:, 1] += 1.7e9
    X[:, 2:4] = 1e3 * rng.standard_normal((8, 2))
    model = {"fit_intercept": True, "prior_precision": 1.0 * (np.arange(9) > 1)}
    fit = checked_fit(X, y, 1e-4, **model)
    assert "pivoted-qr" in fit.method
    assert not fit.rank_deficient


@pytest.mark.parametrize(("alpha", "is_deficient"), [(1e-16, True), (1e-4, False)])
def test_a_prior_must_register_beside_a_constant_column_of_sparse_data(rng, alpha, is_deficient):
    levels = np.eye(41)[np.arange(410) % 41, 1:]
    X = sp.csr_array(np.column_stack([levels, np.full(410, 1.7e9)]))
    fit, warned = observe(rk.solve, X, rng.standard_normal(410), alpha, fit_intercept=True)
    assert "elimination" in fit.method
    assert warned == is_deficient
    assert fit.coef[-1] == 0


def test_a_batch_keeps_a_small_term_of_a_dependence_among_large_means():
    X = np.random.default_rng(0).standard_normal((2000, 8, 9))
    X[..., 1:7] = X[..., :1] + 1e-4 * X[..., 1:7]
    X[..., 3] = X[..., 0]
    X[..., [6, 8]] += 1.7e9
    differences = X - X[:, :1]
    y = differences.sum(axis=2)
    fits, _ = observe(rk.solve_batch, X, y, 0, fit_intercept=True)
    assert abs(np.einsum("bij,bj->bi", differences, fits.coef) - y).max() < 1e-9


def test_a_singular_iteration_does_not_lose_the_direction_of_a_light_row():
    functions.solve_iteratively(Draw([77, zlib.crc32(b"solve_iteratively"), 8734]))
