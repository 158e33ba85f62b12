"""The lasso's promise is on its coefficients, whatever the offsets, units and weights."""

import numpy as np
import pytest
import scipy.sparse as sp

import ridgekit as rk
from lasso_oracle import minimiser

FORMS = [np.asarray, sp.csr_array]


def awkward_problem(seed):
    """X, Y, l1 and the other arguments, with a unique minimiser and up to two kinds of trouble."""
    rng = np.random.default_rng(seed)
    tie = rng.choice(["none", "none", "none", "shared", "per row"])
    k = 2 if tie != "none" else int(rng.integers(1, 3))
    is_wide = rng.random() < 0.4
    n, p = (rng.integers(5, 9), 12) if is_wide else (rng.integers(20, 50), rng.integers(4, 9))
    X = rng.standard_normal((n, p))
    X[:, 3:] *= rng.random((n, p - 3)) < 0.7
    X[np.arange(p) % n, np.arange(p)] += 1
    Y = X @ (rng.standard_normal((p, k)) * (rng.random((p, k)) < 0.6))
    Y += 10 ** rng.uniform(-6, 0) * rng.standard_normal((n, k))
    l1 = np.full(p, 10 ** rng.uniform(-6, 1))
    model = {"fit_intercept": rng.random() < 0.5, "positive": rng.random() < 0.4}
    model["alpha"] = 10 ** rng.uniform(-6, 1) * (rng.random() < 0.5)
    if model["positive"] and (model["alpha"] or not is_wide) and rng.random() < 0.5:
        l1[:] = 0

    kinds = ["y", "x", "ones", "units", "times", "twins", "weights", "mean", "prior"]
    kinds = set(rng.choice(kinds, 2))
    # Together these would pass the limit of the rank rule.
    size = 0.5 if kinds <= {"x", "times", "twins", "weights", "ones"} and len(kinds) > 1 else 1
    if "times" in kinds:
        gap, start = rng.uniform(0, 5, n), (1.7e9 + rng.uniform(0, 3e8, n)) * 1e-8 ** (1 - size)
        X[:, 0], X[:, 1] = start, start + gap
        Y += (gap + 1e-5 * start)[:, None]
    elif "twins" in kinds:
        X[:, 1] = rng.choice([-1, 1]) * X[:, 0] + 10 ** rng.uniform(-10 * size, -3) * X[:, 1]
    if "x" in kinds:
        X[:, :3] += 10 ** rng.uniform(3, 9 * size)
    if kinds & {"y", "ones"}:
        Y += 10 ** rng.uniform(4, 10)
    if "ones" in kinds:
        X[:, -1], l1[-1], model["fit_intercept"] = 1, 0, False
    if "units" in kinds:
        X *= 10 ** rng.uniform(-7, 7, p)
    if "weights" in kinds:
        model["sample_weight"] = rng.uniform(0.5, 2, n)
        model["sample_weight"][rng.choice(n, 2)] = 10 ** rng.uniform(6, 14 * size)
    if "mean" in kinds:
        model["prior_mean"] = rng.standard_normal((p, k)) * 10 ** rng.uniform(0, 12, (p, 1))
    if "prior" in kinds:
        root = np.diff(np.eye(p), rng.integers(1, 3), axis=0)
        model.update(prior_precision=root.T @ root, alpha=10 ** rng.uniform(-3, 12))
    if tie != "none":
        roots = np.eye(k) + 0.4 * rng.uniform(-1, 1, (k, k) if tie == "shared" else (n, k, k))
        model["noise_precision"] = roots @ roots.swapaxes(-1, -2)
        model["prior_target_precision"] = np.array([[2.0, -1.0], [-1.0, 1.0]])
    return X, Y, l1, model


def error_of(coef, X, Y, l1, **model):
    """The worst error of a coefficient over its size, or over rounding if it is that small."""
    coef = coef.reshape(X.shape[1], -1)
    expected, norms = minimiser(X, Y.reshape(len(X), -1), l1, coef, **model)
    parts = np.abs(expected) * norms
    return np.max(np.abs(coef - expected) * norms / (parts + 1e-15 * parts.max() + 1e-300))


def start_and_end_times(rng, n, n_others):
    start, gap = 1.7e9 + rng.uniform(0, 3e8, n), rng.uniform(0, 5, n)
    X = np.column_stack([start, start + gap, rng.standard_normal((n, n_others))])
    return X, gap + 1e-5 * start + 0.1 * rng.standard_normal(n)


@pytest.mark.parametrize("seed", range(120))
def test_awkward_problems(seed):
    X, Y, l1, model = awkward_problem(seed)
    fit = rk.solve_lasso(FORMS[seed % 2](X), Y, l1, **model)
    # As in `solve`, noise per row is multiplied into the rows, which rounds an offset in them.
    assert error_of(fit.coef, X, Y, l1, **model) <= (1e-6 if "coupled" in fit.method else 1e-8)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("offset", [1e4, 1e8, 1e12])
def test_an_offset_in_an_unpenalised_column(rng, isa, form, offset):
    X = np.column_stack([rng.standard_normal((300, 3)), np.ones(300)])
    y, l1 = offset + X[:, :3] @ [1, 2, 3], [1, 1, 1, 0]
    coef = rk.solve_lasso(form(X), y, l1).coef
    np.testing.assert_allclose(coef[:3], [0.998, 1.998, 2.998], atol=1e-3)
    assert error_of(coef, X, y, l1) <= 1e-8


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("trouble", ["times", "offset", "units"])
@pytest.mark.parametrize(
    ("estimator", "l1", "alpha"),
    [
        (rk.Lasso(0.01), 2.0, 0.0),
        (rk.ElasticNet(0.01), 1.0, 0.5),
        (rk.Ridge(positive=True), 0.0, 1.0),
        (rk.LinearRegression(positive=True), 0.0, 0.0),
    ],
)
def test_estimators_with_their_default_tolerance(rng, form, trouble, estimator, l1, alpha):
    X, y = start_and_end_times(rng, 100, 4)
    if trouble == "times":
        X[:, 0] *= -1
    else:
        X[:, 0], X[:, 1] = 1, X[:, 2] + 0.1 * rng.standard_normal(100)
        X[:, 0] += (trouble == "units") * 1e8 * rng.standard_normal(100)
        y = X[:, 1:].sum(axis=1) + X[:, 0] * (1 if trouble == "units" else 1e9)
    model = {"fit_intercept": trouble != "offset", "positive": estimator.positive, "alpha": alpha}
    coef = estimator.set_params(fit_intercept=model["fit_intercept"]).fit(form(X), y).coef_
    assert error_of(coef, X, y, l1, **model) <= 1e-6


@pytest.mark.parametrize("positive", [False, True])
def test_dependent_columns_beside_an_offset(rng, positive):
    dummies, x = np.eye(4)[np.arange(60) % 4], rng.standard_normal((60, 2))
    y = 1e9 + dummies @ [1, 2, 3, 4] + x @ [1, 2] + 0.1 * rng.standard_normal(60)
    X = np.column_stack([x, dummies, np.ones(60), x[:, 0], 2 * x[:, 1]])
    coef = rk.solve_lasso(X, y, [1, 1, 0, 0, 0, 0, 0, 1, 1], positive=positive).coef
    # Repeats add up, and a doubled column takes over from its original at half the price.
    merged = np.array([coef[0] + coef[7], coef[8], *(coef[2:6] + coef[6])])
    assert coef[1] == 0
    assert error_of(merged, X[:, [0, 8, 2, 3, 4, 5]], y, [1, 1, 0, 0, 0, 0]) <= 1e-8


def test_times_among_many_sparse_columns(rng):
    times, y = start_and_end_times(rng, 6000, 0)
    dummies = sp.csr_array(sp.eye(1200))[np.arange(6000) % 1200]
    y += dummies @ rng.standard_normal(1200)
    X = sp.hstack([times, dummies], format="csr")
    fit = rk.solve_lasso(X, y, 1e-12, 1e-3, fit_intercept=True)
    np.testing.assert_allclose(fit.coef, rk.solve(X, y, 1e-3, fit_intercept=True).coef, atol=1e-7)
    np.testing.assert_allclose(fit.coef[:2], [-1, 1], atol=0.01)


@pytest.mark.parametrize("form", FORMS)
def test_omitted_rows_stay_out_of_the_active_set_method(rng, form):
    X, y = start_and_end_times(rng, 12, 60)
    Y = np.column_stack([y, -y])
    X[3, 50] = Y[5, 1] = np.nan
    fit = rk.solve_lasso(form(X), Y, 0.1, fit_intercept=True, nan_policy="omit")
    assert "refinement" in fit.method
    for t, dropped in enumerate([[3], [3, 5]]):
        kept = np.delete(np.arange(12), dropped)
        assert error_of(fit.coef[:, t], X[kept], Y[kept, t], 0.1, fit_intercept=True) <= 1e-8


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(500, 60), (80, 600)])
def test_easy_problems_need_only_descent(rng, form, shape):
    X = rng.standard_normal(shape) + rng.standard_normal((shape[0], 1))
    y = X[:, :10].sum(axis=1) + rng.standard_normal(shape[0])
    assert rk.solve_lasso(form(X), y, 20, fit_intercept=True).method == "coordinate-descent"


@pytest.mark.parametrize("form", FORMS)
def test_an_exact_fit_of_wide_data_needs_only_descent(rng, form):
    X, y = rng.standard_normal((20, 300)), rng.standard_normal(20)
    fit = rk.solve_lasso(form(X), y, 0, positive=True, fit_intercept=True)
    assert fit.method == "coordinate-descent"
    np.testing.assert_allclose(fit.predict(X), y, atol=1e-11)


def test_an_alpha_that_is_lost_beside_repeated_columns_is_reported(rng):
    X = np.repeat(rng.standard_normal((30, 1)), 2, axis=1)
    with pytest.warns(rk.RankWarning, match="in spite of alpha"):
        fit = rk.solve_lasso(X, 2 * X[:, 0], 0, 1e-40, positive=True)
    assert fit.coef.sum() == pytest.approx(2, rel=1e-12)
    np.testing.assert_allclose(rk.solve_lasso(X, 2 * X[:, 0], 0, 1e-16, positive=True).coef, 1)
