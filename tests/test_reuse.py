"""Routes on which a later step takes over a summary or a factor, against fits that start afresh."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import ridgekit as rk
from exact import share_of_bound
from problems import assert_close
from test_sparse_iteration import iterating

pytestmark = pytest.mark.filterwarnings("ignore::ridgekit.RankWarning")


def graded(rng, n, p, condition):
    left, right = (np.linalg.qr(rng.standard_normal((side, p)))[0] for side in (n, p))
    return np.sqrt(n) * left * np.geomspace(1, 1 / condition, p) @ right.T


def errors_by_refits(X, Y, alphas, weights, **model):
    squares = np.zeros(len(alphas))
    for row, weight in enumerate(weights):
        others = np.arange(len(X)) != row
        for place, alpha in enumerate(alphas):
            fit = rk.solve(X[others], Y[others], alpha, sample_weight=weights[others], **model)
            squares[place] += weight * np.mean((Y[row] - fit.predict(X[row : row + 1])) ** 2)
    return squares / weights.sum()


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("n_apart", [1, 2, 4])
@pytest.mark.parametrize("kind", ["direction", "column", "faint direction"])
def test_rows_of_full_leverage_are_left_out_exactly(rng, kind, n_apart, fit_intercept):
    n, p, alphas = 120, 8, [1e-14, 1e-9, 1.0]
    X = rng.standard_normal((n, p)) + 2
    X[:, :n_apart] *= 1e-6 if kind == "faint direction" else 1e-4
    X[:n_apart, :n_apart] += np.eye(n_apart)
    if kind != "column":
        X = X @ np.linalg.qr(rng.standard_normal((p, p)))[0]
    Y, weights = rng.standard_normal((n, 2)), rng.uniform(0.5, 2, n)
    found = rk.cross_validate(X, Y, alphas, sample_weight=weights, fit_intercept=fit_intercept)
    expected = errors_by_refits(X, Y, alphas, weights, fit_intercept=fit_intercept)
    np.testing.assert_allclose(found.errors.mean(axis=1), expected, rtol=1e-7)


@pytest.mark.parametrize("condition", [1e7, 1e13])
@pytest.mark.parametrize("has_mean", [False, True])
@pytest.mark.parametrize("per_target", [False, True])
def test_a_refit_from_kept_qr_factors(rng, condition, has_mean, per_target):
    X = graded(rng, 80, 6, condition)
    Y = X @ rng.standard_normal((6, 3)) + rng.standard_normal((80, 3)) * [1e-3, 1, 30] / condition
    mean = rng.standard_normal((3, 6)) if has_mean else None
    alphas = np.array([1e-3, 1, 1e7]) / condition**2
    model = rk.RidgeCV(alphas, alpha_per_target=per_target, prior_coef=mean).fit(X, Y)
    prior = {"prior_mean": mean.T} if has_mean else {}
    assert share_of_bound(model.coef_.T, X, Y, model.alpha_, fit_intercept=True, **prior) <= 1


@pytest.mark.parametrize("form", ["tall", "wide", "one-hot"])
def test_the_unseen_part_of_tied_targets_comes_from_the_same_system(rng, form):
    n, p = {"tall": (40, 8), "wide": (8, 20), "one-hot": (900, 122)}[form]
    X = rng.standard_normal((n, p)) + 3
    if form == "one-hot":
        X[:, 2:] = np.eye(p - 2)[np.arange(n) % (p - 2)]
    X[:, 1] = X[:, 0]
    Y, steps = rng.standard_normal((n, 3)), np.diff(np.eye(3), axis=0)
    model = {"prior_target_precision": steps.T @ steps, "noise_precision": [1.0, 2.0, 5.0]}
    given = sp.csr_array(X) if form == "one-hot" else X
    fit = rk.solve(given, Y, 2.0, fit_intercept=True, **model)
    centred, roots = X - X.mean(axis=0), np.sqrt(model["noise_precision"])
    design = np.vstack([np.kron(centred, np.diag(roots)), np.sqrt(2) * np.kron(np.eye(p), steps)])
    sides = np.append((Y - Y.mean(axis=0)) * roots, np.zeros(2 * p))
    coef = np.linalg.lstsq(design, sides, rcond=1e-10)[0].reshape(p, 3)
    assert_close(fit.coef, coef)
    assert_close(fit.intercept, Y.mean(axis=0) - X.mean(axis=0) @ coef)


@pytest.mark.parametrize("alpha", [0.0, 1e-9])
@pytest.mark.parametrize("is_singular", [False, True])
def test_a_fit_without_an_intercept_goes_on(rng, alpha, is_singular):
    X, y = rng.standard_normal((60, 5)) + 10, rng.standard_normal(60)
    if is_singular:
        X[:, 4] = X[:, 0]
    model = rk.Ridge(alpha, fit_intercept=False).fit(X[:40], y[:40])
    assert_close(model.coef_, rk.solve(X[:40], y[:40], alpha).coef)
    assert_close(model.partial_fit(X[40:], y[40:]).predict(X), rk.solve(X, y, alpha).predict(X))


@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("spread", [1, 1e4])
def test_a_kernel_search_over_few_alphas_has_its_fit(rng, per_target, spread):
    X, weights = rng.standard_normal((90, 2)), np.geomspace(1, spread, 90)
    Y = np.sin(X) + rng.standard_normal((90, 2)) * [0.01, 2]
    model = {"kernel": "rbf", "fit_intercept": True}
    search = rk.KernelRidgeCV([0.01, 1, 100], gammas=[0.5], alpha_per_target=per_target, **model)
    search.fit(X, Y, weights)
    afresh = rk.KernelRidge(search.alpha_, gamma=0.5, **model).fit(X, Y, weights)
    assert_close(search.predict(X + 1), afresh.predict(X + 1))


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("spread", [1, 1e8])
def test_folds_in_the_row_space_share_it_with_the_refit(rng, fit_intercept, spread):
    X, y = rng.standard_normal((24, 400)) + 1, rng.standard_normal(24)
    weights, alphas = rng.permutation(np.geomspace(1, spread, 24)), np.geomspace(1e-3, 1e3, 9)
    splits = [(np.arange(last), np.arange(last, last + 6)) for last in (6, 12, 18)]
    model = {"fit_intercept": fit_intercept}
    expected = np.zeros(len(alphas))
    for train, test in splits:
        for place, alpha in enumerate(alphas):
            fit = rk.solve(X[train], y[train], alpha, sample_weight=weights[train], **model)
            expected[place] += weights[test] @ (y[test] - fit.predict(X[test])) ** 2
    found = rk.cross_validate(X, y, alphas, cv=splits, sample_weight=weights, **model)
    assert_close(found.errors.ravel(), expected / weights[6:].sum())
    search = rk.RidgeCV(alphas, cv=splits, **model).fit(X, y, weights)
    assert_close(search.coef_, rk.solve(X, y, search.alpha_, sample_weight=weights, **model).coef)


# Of 7 targets on 128 rows, just over one block.
COPIES = np.arange(2**24 // 128 + 500) % 7


def test_blocks_of_targets_share_one_dual_with_the_refit(rng):
    X = rng.standard_normal((128, 140)) + 1
    Y = X @ rng.standard_normal((140, 7)) + rng.standard_normal((128, 7)) * np.arange(7) * 5
    expected = rk.RidgeCV([1.0, 300.0], alpha_per_target=True).fit(X, Y)
    found = rk.RidgeCV([1.0, 300.0], alpha_per_target=True).fit(X, Y[:, COPIES])
    assert_close(found.best_score_, expected.best_score_[COPIES])
    assert_close(found.coef_[::997], expected.coef_[COPIES[::997]])


@pytest.mark.parametrize("are_complements", [False, True])
def test_blocks_of_targets_share_one_dual_between_folds(rng, are_complements):
    X, Y = rng.standard_normal((128, 400)) + 1, rng.standard_normal((128, 7))
    splits = [(np.arange(last), np.arange(last, last + 8)) for last in (100, 110, 120)]
    search = {"alphas": [1.0, 300.0], "cv": 4 if are_complements else splits}
    expected = rk.cross_validate(X, Y, **search).errors
    assert_close(rk.cross_validate(X, Y[:, COPIES], **search).errors, expected[:, COPIES])


@pytest.mark.parametrize("shape", [(40, 8), (12, 30)])
@pytest.mark.parametrize("is_full", [False, True])
def test_the_refit_of_tied_targets_takes_the_shifts_of_the_search(rng, shape, is_full):
    X, Y = rng.standard_normal(shape), rng.standard_normal((shape[0], 3))
    ties = np.cov(rng.standard_normal((3, 9))) if is_full else rng.uniform(1, 2, 3)
    model = {"prior_target_precision": ties, "noise_precision": [0.7, 2.3, 5.1]}
    search = rk.RidgeCV([0.3], **model).fit(X, Y)
    assert_close(search.coef_.T, rk.solve(X, Y, 0.3, fit_intercept=True, **model).coef, 1e-12)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_an_iteration_that_stalls_keeps_its_factor(rng, fit_intercept):
    n = 300
    X = sp.dia_array((np.outer([1, -2, 1], np.ones(n)), [-1, 0, 1]), shape=(n, n - 2)).tocsr()
    targets = [rng.standard_normal((n, k)) for k in (1, 1, 3, 3, 1)]
    with iterating():
        system = rk.factorize(X, 1e-14, fit_intercept=fit_intercept)
        fits = [system.solve(Y) for Y in targets]
        with ThreadPoolExecutor(2) as pool:
            again = list(pool.map(system.solve, targets))
    for Y, fit, repeated in zip(targets, fits, again, strict=True):
        assert "conjugate-gradient" not in fit.method
        assert_close(fit.coef, rk.solve(X.toarray(), Y, 1e-14, fit_intercept=fit_intercept).coef)
        assert_close(repeated.coef, fit.coef)


def test_a_fit_with_a_constant_column_goes_on(rng):
    X, y = rng.standard_normal((9000, 20)), rng.standard_normal(9000)
    X[:8000, 3] = 1
    model = rk.Ridge(0).fit(X[:8000], y[:8000]).partial_fit(X[8000:], y[8000:])
    assert_close(model.coef_, rk.solve(X, y, 0, fit_intercept=True).coef)
