"""The posterior in the dual, against the primal's and against exact arithmetic."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import exact
import reference
import ridgekit as rk
from problems import assert_close, one_rank_warning, regression


def exact_deviations(X, alpha, rows, weights=1.0, precisions=1.0):
    """Of rows @ coef, at a noise variance of 1."""
    x, rows, identity = exact.exactly(X), exact.exactly(rows), np.eye(X.shape[1])
    weighted = x * exact.exactly(np.broadcast_to(weights, len(X)))[:, None]
    matrix = x.T @ weighted + exact.exactly(alpha * precisions * identity)
    return np.sqrt((rows.T * exact.eliminate(matrix, rows.T.copy())).sum(axis=0).astype(float))


@pytest.mark.parametrize("alpha", [1e-12, 1e-6, 1.0, 1e9])
@pytest.mark.parametrize("scale", [1.0, 1e2, 1e5, 1e9])
def test_variances_that_the_data_mostly_explain(rng, alpha, scale):
    X, Y = regression(rng, 8, 14, 1)
    X[:, 3] *= scale
    X[5] = np.eye(14)[6]
    fit = rk.posterior(X, Y[:, 0], alpha, noise_precision=1.0)
    expected = exact_deviations(X, alpha, np.vstack([np.eye(14), X]))
    np.testing.assert_allclose(fit.coef_std, expected[:14], rtol=1e-8)
    np.testing.assert_allclose(np.sqrt(fit.covariance().diagonal()), expected[:14], rtol=1e-8)
    # The rows' own rounding moves them out of their span, where the prior's variance counts.
    rounding = 1e-15 * np.linalg.norm(X, axis=1) / np.sqrt(alpha)
    assert (abs(fit.predict_std(X) - expected[14:]) <= 1e-8 * expected[14:] + rounding).all()


def test_unpenalised_features_beside_heavy_rows(rng):
    X, Y = regression(rng, 9, 13, 1)
    weights, precisions = np.geomspace(1e-3, 1e6, 9), np.append([0, 0], rng.uniform(0.5, 2, 11))
    model = {"sample_weight": weights, "prior_precision": precisions, "fit_intercept": True}
    fit = rk.posterior(X + 1e3, Y[:, 0], 0.3, noise_precision=1.0, **model)
    with_ones = np.column_stack([X + 1e3, np.ones(9)])
    rows = np.vstack([np.eye(14), with_ones])
    expected = exact_deviations(with_ones, 0.3, rows, weights, np.append(precisions, 0))
    found = np.concatenate([fit.coef_std, [fit.intercept_std], fit.predict_std(X + 1e3)])
    np.testing.assert_allclose(found, expected, rtol=1e-8)
    assert_close(np.sqrt(fit.covariance(intercept=True).diagonal()), expected[:14], 1e-8)


def test_a_few_heavy_rows_pin_some_of_the_unpenalised_features(rng):
    X, Y = regression(rng, 12, 16, 1)
    weights, precisions = np.append([1e10, 1e9], np.ones(10)), 1.0 * (np.arange(16) >= 5)
    model = {"sample_weight": weights, "prior_precision": precisions, "noise_precision": 1.0}
    expected = exact_deviations(X, 1.0, np.eye(16), weights, precisions)
    np.testing.assert_allclose(rk.posterior(X, Y[:, 0], 1, **model).coef_std, expected, rtol=1e-9)


@pytest.mark.parametrize("n_alphas", [1, 3, 12])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array, sp.csc_array])
def test_the_dual_gives_the_primal_s_answers(rng, backend, form, n_alphas):
    X, Y = regression(rng, 60, 530, n_alphas)
    X *= rng.uniform(size=X.shape) < 0.05
    weights, alpha = rng.uniform(0.5, 2, 60) * (np.arange(60) != 7), np.geomspace(1, 30, n_alphas)
    dual = rk.posterior(form(X), Y, alpha, sample_weight=weights, fit_intercept=True)
    rows = rk.Accumulator()
    rows.update(X, Y, weights)
    primal = rows.posterior(alpha, fit_intercept=True)
    for name in ("coef_std", "intercept_std", "noise_covariance", "effective_dof", "log_evidence"):
        assert_close(getattr(dual, name), getattr(primal, name), 1e-9)
    new = np.vstack([X, rng.standard_normal((200, 530))])
    assert_close(dual.predict_std(form(new)), primal.predict_std(new), 1e-9)
    assert dual.predict_std(new[:0]).shape == (0, n_alphas)


FORMS = {
    "int8": lambda X: X.astype(np.int8),
    "float32, by columns": lambda X: np.asfortranarray(X, np.float32),
    "swapped": lambda X: X.astype(np.dtype(np.int16).newbyteorder()),
    "strided": lambda X: np.repeat(X, 2, axis=1)[::-1, ::2][::-1],
    "sparse": sp.csr_array,
}


@pytest.mark.parametrize("form", FORMS)
def test_it_keeps_one_copy_of_x_in_its_own_type(rng, form):
    X, y = rng.binomial(2, 0.01, (40, 3000)).astype(float), rng.standard_normal(40)
    given, expected = FORMS[form](X), rk.posterior(X, y, 2.0, fit_intercept=True)
    fit = rk.posterior(given, y, 2.0, fit_intercept=True)
    values = given.data if sp.issparse(given) else given
    values[:] = 1
    pickled = pickle.dumps(fit)
    assert len(pickled) < values.nbytes + 8 * 6 * 3000
    for kept in (fit, pickle.loads(pickled)):
        assert_close(kept.coef_std, expected.coef_std, 1e-6)
        assert_close(kept.predict_std(X), expected.predict_std(X), 1e-6)


def test_without_a_penalty_only_the_rows_span_is_determined(rng):
    X, Y = regression(rng, 6, 10, 1)
    with one_rank_warning():
        fit = rk.posterior(X, Y[:, 0], 0, noise_precision=4.0)
    assert np.isinf(fit.coef_std).all()
    assert_close(fit.predict_std(X), np.full(6, 0.5))


DESIGNS = {
    "plain": lambda X: X,
    "uneven columns": lambda X: X * np.geomspace(1, 1e4, X.shape[1]),
    "very uneven columns": lambda X: X * np.geomspace(1e-9, 1, X.shape[1]),
    "centred": lambda X: X - X.mean(axis=0),
    "repeated row and column": lambda X: X[[0, *range(len(X) - 1)]][:, [0, *range(X.shape[1] - 1)]],
    "column of zeros": lambda X: X * (np.arange(X.shape[1]) != 2),
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("shape", [(90, 20), (40, 70)])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_evidence_peaks_where_singular_values_say(rng, design, shape, fit_intercept):
    X = DESIGNS[design](rng.standard_normal(shape) / np.arange(1, shape[1] + 1))
    signal = X @ rng.standard_normal(shape[1])
    y = signal / signal.std() + 0.5 * rng.standard_normal(len(X))
    best = rk.maximize_evidence(X, y, fit_intercept=fit_intercept)
    vectors, singular, _ = np.linalg.svd(X - fit_intercept * X.mean(axis=0), full_matrices=False)
    centred, n_free = y - fit_intercept * y.mean(), len(X) - fit_intercept
    along, taken = vectors.T @ centred, singular**2 / (singular**2 + best.alpha)
    squares = centred @ centred - taken @ along**2
    assert best.noise_precision[0, 0] == pytest.approx(n_free / squares, rel=1e-9)
    assert taken.sum() == pytest.approx(n_free * (taken - taken**2) @ along**2 / squares, rel=1e-9)
    G = best.noise_precision
    model = {"noise_precision": G, "prior_target_precision": G, "fit_intercept": fit_intercept}
    expected = reference.posterior(X, y[:, None], best.alpha, **model)
    np.testing.assert_allclose(best.coef_std, expected.coef_std[:, 0], rtol=1e-8)


def test_the_evidence_finds_a_peak_below_the_gram_matrix_s_rounding(rng):
    first, gap = rng.standard_normal((2, 200))
    y = gap + 0.01 * rng.standard_normal(200)
    best = rk.maximize_evidence(np.column_stack([first, first + 1e-10 * gap]), y)
    np.testing.assert_allclose(best.coef, [-1e10, 1e10], rtol=0.01)


@pytest.mark.parametrize("errors", [None, "HC1"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_unpenalised_dummies_beside_an_intercept(rng, errors, form):
    X, Y = regression(rng, 30, 70, 1)
    X[:, 1:4] = np.eye(3)[np.arange(30) % 3]
    model = {"fit_intercept": True, "errors": errors, "sample_weight": rng.uniform(0.5, 2, 30)}
    precisions, kept = 1.0 * (np.arange(70) >= 4), np.arange(70) != 3
    with one_rank_warning():
        fit = rk.posterior(form(X), Y[:, 0], 20, prior_precision=precisions, **model)
    regular = rk.posterior(X[:, kept], Y[:, 0], 20, prior_precision=precisions[kept], **model)
    new = np.vstack([X[:4] + precisions, np.ones(70)])
    for found in (fit, pickle.loads(pickle.dumps(fit))):
        assert np.isinf(
            [*found.coef_std[1:4], found.intercept_std, found.predict_std(new)[4]]
        ).all()
        assert_close(
            np.delete(found.coef_std, [1, 2, 3]), np.delete(regular.coef_std, [1, 2]), 1e-9
        )
        assert_close(found.predict_std(new)[:4], regular.predict_std(new[:4, kept]), 1e-9)
        assert found.effective_dof == pytest.approx(regular.effective_dof)
