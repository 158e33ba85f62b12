"""Options and data that only together reach a method, against the reference or a plainer call."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import block_diag
from sklearn.preprocessing import SplineTransformer

import reference
import ridgekit as rk
from evidence_reference import differences
from problems import assert_close, assert_same_fit, definite, laplacian, one_rank_warning
from test_elimination import mixed
from test_sparse import scattered
from test_sparse_iteration import dummies, every_level, joined


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_levels_beside_twins_and_near_twins(rng, fit_intercept):
    n = 600
    age, scatter = rng.standard_normal(n), scattered(rng, n, 4, 0.1)
    near = age + 1e-6 * rng.standard_normal(n)
    X = joined(scatter[:, :1], scatter, dummies(every_level(rng, n, 80))[:, 1:], age, near)
    y = rng.standard_normal(n)
    with one_rank_warning():
        fit = rk.solve(X, y, 0, fit_intercept=fit_intercept)
    assert "elimination" in fit.method
    assert "qr" in fit.method
    dense = X.toarray()[:, 1:]
    centred = dense - fit_intercept * dense.mean(axis=0)
    coef = np.linalg.lstsq(centred, y - fit_intercept * y.mean(), rcond=None)[0]
    coef = np.r_[coef[0] / 2, coef[0] / 2, coef[1:]]
    assert_close(fit.coef, coef, 1e-7)
    assert_close(fit.coef[:-2], coef[:-2], 1e-7)


@pytest.mark.parametrize("errors", ["HC1", "HC3", rk.NeweyWest(3), "clustered"], ids=str)
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("n_used", [1200, 100])
def test_robust_errors_beside_levels_and_a_constant(rng, errors, fit_intercept, n_used):
    used = (np.arange(1200) < n_used).astype(float)
    X = joined(dummies(np.arange(1200) % 30), rng.standard_normal((1200, 2)), 5 * used)
    y = rng.standard_normal(1200)
    errors = rk.Clustered(np.arange(1200) // 10) if errors == "clustered" else errors
    model = {"errors": errors, "fit_intercept": fit_intercept, "sample_weight": used}
    fit, whole = (rk.posterior(x, y, 0.5, **model) for x in (X, X.toarray()))
    assert "elimination" in fit.method
    assert_close(fit.coef_std, whole.coef_std)
    assert_close(fit.predict_std(X[:50]), whole.predict_std(X[:50].toarray()))


def test_tied_targets_on_dependent_levels(rng):
    X = joined(dummies(every_level(rng, 500, 60)), dummies(every_level(rng, 500, 5)))
    Y = rng.standard_normal((500, 3))
    model = {"prior_target_precision": laplacian(3), "noise_precision": definite(rng, 3)}
    with one_rank_warning():
        fit = rk.solve(X, Y, 2, fit_intercept=True, **model)
    assert "elimination" in fit.method
    assert_same_fit(fit, *reference.solve(X.toarray(), Y, 2, fit_intercept=True, **model))


def test_a_faint_scattered_column_beside_levels(rng):
    X, y = mixed(rng, 400), rng.standard_normal(400)
    faint = X @ sp.diags(np.r_[1e-170, np.ones(X.shape[1] - 1)])
    fit = rk.solve(faint, y, 1)
    assert "elimination" in fit.method
    assert_close(fit.coef[1:], reference.solve(X.toarray()[:, 1:], y, 1)[0])
    with pytest.raises(ValueError, match="too small"):
        rk.solve(faint, y, 0)


def test_correlated_rows_with_levels_and_an_intercept(rng):
    X, y = mixed(rng, 400, 120), rng.standard_normal(400)
    model = {"sample_covariance": rk.AR1(0.5), "fit_intercept": True}
    fit, whole = (rk.posterior(x, y, 1, **model) for x in (X, X.toarray()))
    assert_close(fit.predict_std(X[:50]), whole.predict_std(X[:50].toarray()))


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_leverages_of_a_wide_design_with_repeated_rows(rng, fit_intercept):
    X = rng.standard_normal((8, 30))[[0, 1, 2, 3, 4, 5, 6, 7, 0, 0, 1]]
    leverages = rk.factorize(X, 0, fit_intercept=fit_intercept).leverage
    assert_close(leverages, [1 / 3, 1 / 2, 1, 1, 1, 1, 1, 1, 1 / 3, 1 / 3, 1 / 2])


def test_folds_of_many_rows_targets_and_alphas(rng):
    X, Y, alphas = (
        rng.standard_normal((600, 20)),
        rng.standard_normal((600, 300)),
        2.0 ** np.arange(12),
    )
    folds = np.array_split(np.arange(600), 3)
    search = rk.cross_validate(X, Y, alphas, cv=3)
    squares = np.zeros((12, 300))
    for test in folds:
        x, y = np.delete(X, test, axis=0), np.delete(Y, test, axis=0)
        for a, alpha in enumerate(alphas):
            coef = np.linalg.solve(x.T @ x + alpha * np.eye(20), x.T @ y)
            squares[a] += np.square(Y[test] - X[test] @ coef).sum(axis=0)
    assert_close(search.errors, squares / 600)


def test_a_coupled_lasso_on_float32_splines(rng):
    x = np.sort(rng.uniform(size=(200, 1)), axis=0)
    X = SplineTransformer(n_knots=11).fit_transform(x)
    Y = np.sin(6 * x) + 0.1 * rng.standard_normal((200, 2))
    model = {
        "prior_precision": differences(13) / 3 + differences(13, 1) / 7,
        "noise_precision": definite(rng, 2, 200),
        "fit_intercept": True,
    }
    fit = rk.solve_lasso(X.astype(np.float32), Y, l1=0.05, alpha=1, **model)
    double = rk.solve_lasso(X, Y, l1=0.05, alpha=1, **model)
    assert_close(fit.predict(X), double.predict(X), 1e-5)


def test_a_dependent_smooth_beside_many_levels(rng):
    n, x = 1500, rng.uniform(size=(1500, 1))
    codes = every_level(rng, n, 300)
    X = joined(SplineTransformer(n_knots=8).fit_transform(x), dummies(codes))
    y = np.sin(6 * x[:, 0]) + rng.standard_normal(300)[codes] + rng.standard_normal(n)
    penalties = [rk.Penalty(slice(0, 10), differences(10)), rk.Penalty(slice(10, 310))]
    with one_rank_warning():
        best = rk.maximize_evidence(X, y, penalties=penalties, fit_intercept=True)
    prior = block_diag(best.alpha[0] * differences(10), best.alpha[1] * np.eye(300))
    expected = reference.solve(X.toarray(), y, 1, prior_precision=prior, fit_intercept=True)
    assert_same_fit(best, *expected, 1e-8)


@pytest.mark.parametrize("n", [300, 450])
def test_leave_one_out_of_rare_levels_over_many_decades(rng, n):
    levels = rng.permutation(np.r_[np.arange(12), rng.integers(2, size=n - 12)])
    X, y, alphas = np.eye(12)[levels], levels + rng.standard_normal(n), np.geomspace(1e-5, 1e3, 25)
    # Each level's mean is shrunk towards an intercept, which has a closed form.
    counts, sums = X.sum(axis=0) - X, y @ X - y[:, None] * X
    squares = []
    for alpha in alphas:
        gains = 1 / (counts + alpha)
        intercepts = (sums * gains).sum(axis=1) / (counts * gains).sum(axis=1)
        effects = (sums - counts * intercepts[:, None]) * gains
        squares.append(np.mean((y - intercepts - (effects * X).sum(axis=1)) ** 2))
    assert_close(rk.cross_validate(X, y, alphas, fit_intercept=True).errors[:, 0], squares, 1e-8)
