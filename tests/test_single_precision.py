"""The promises for float32 X on hard data, whether its products run in float32 or fall back."""

import numpy as np
import pytest
from sklearn.model_selection import KFold

import ridgekit as rk

ALPHAS = np.geomspace(1, 1e6, 9)
KINDS = ["plain", "offsets", "outliers", "twins", "scales", "exact", "spectrum"]


def hard_data(rng, kind, n, p, k):
    """A float32 X and a float64 Y."""
    X, noise = rng.standard_normal((n, p)), 1.0
    if kind == "outliers":
        X[::97] *= 300
    elif kind == "twins":
        X[:, 1::2] = X[:, : p - 1 : 2] + 1e-4 * X[:, 1::2]
        X[1::10] = X[: n - 1 : 10] + 1e-3 * X[1::10]
    elif kind == "spectrum":
        X = 30 * (X / np.arange(1, p + 1)) @ np.linalg.qr(rng.standard_normal((p, p)))[0]
    elif kind == "exact":
        X[:, 8:] *= 1e-4
        noise = np.where(np.arange(k) % 40 == 39, 1e-5, 1)
    X = X.astype(np.float32)
    Y = X @ rng.standard_normal((p, k)) / np.sqrt(p) + noise * rng.standard_normal((n, k))
    if kind == "offsets":
        X, Y = X + np.float32(1e3), Y + 1e5
    elif kind == "outliers":
        Y[5, ::7] = 1e5
    elif kind == "scales":
        Y *= np.geomspace(1e-15, 1e15, k)
        Y[:, -9] *= 1e40
        Y[:, -8] *= 1e-70
        Y[:, -7] = 3
    return X, Y


def path_by_svd(X, Y, alphas, weights):
    """Coefficients (n_alphas, p, k), and the means of X and Y."""
    X, roots = X.astype(np.float64), np.sqrt(weights)[:, None]
    x_mean = np.average(X, axis=0, weights=weights)
    y_mean = Y[0] + np.average(Y - Y[0], axis=0, weights=weights)
    left, values, right = np.linalg.svd(roots * (X - x_mean), full_matrices=False)
    along = left.T @ (roots * (Y - y_mean))
    gains = values / (values**2 + np.reshape(alphas, (-1, 1)))
    return right.T @ (gains[..., None] * along), x_mean, y_mean


def errors_by_folds(X, Y, weights, cv):
    for train, test in cv.split(X):
        coef, x_mean, y_mean = path_by_svd(X[train], Y[train], ALPHAS, weights[train])
        yield test, Y[test] - y_mean - (X[test] - x_mean) @ coef


def errors_by_leverages(X, Y, weights):
    roots = np.sqrt(weights)[:, None]
    basis = np.linalg.qr(roots, mode="complete")[0][:, 1:]
    left, values, _ = np.linalg.svd(basis.T @ (roots * (X.astype(float) - X[0])))
    left, values = basis @ left, np.pad(values, (0, len(left) - len(values)))
    shares = 1 / (values**2 + ALPHAS[:, None])
    residuals = left @ (shares[..., None] * (left.T @ (roots * (Y - Y[0])))) / roots
    yield np.arange(len(X)), residuals / (shares @ left.T**2)[..., None]


def held_out(X, Y, weights, cv):
    return errors_by_folds(X, Y, weights, cv) if cv else errors_by_leverages(X, Y, weights)


def assert_lengths_within(errors, values, share):
    assert (np.linalg.norm(errors, axis=0) <= share * np.linalg.norm(values, axis=0)).all()


def assert_promise(coef, intercept, X, Y, alpha, weights):
    """For unrounded coefficients, and for the fitted values that they give."""
    alphas, which = np.unique(np.broadcast_to(alpha, Y.shape[1]), return_inverse=True)
    path, x_mean, y_mean = path_by_svd(X, Y, alphas, weights)
    expected, roots = path[which, :, np.arange(len(which))].T, np.sqrt(weights)[:, None]
    centred = roots * (X - x_mean)
    norms = np.linalg.norm(centred, axis=0)[:, None]
    whole = np.vstack([norms * expected, roots * (Y - y_mean)])
    assert_lengths_within(norms * (coef - expected), whole, 1e-6)
    assert_lengths_within(centred @ (coef - expected), centred @ expected, 1e-6)
    fitted = (X - x_mean) @ expected + y_mean
    assert_lengths_within(X @ coef + intercept - fitted, fitted, 1e-6)


def unrounded(fit):
    return fit._solution.coef, fit._solution.intercept


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(150, 220, 400), (400, 64, 400), (500, 70, 2)], ids=str)
@pytest.mark.parametrize("cv", [None, KFold(3, shuffle=True, random_state=0)], ids=["one", "folds"])
def test_held_out_errors(rng, kind, shape, cv):
    X, Y = hard_data(rng, kind, *shape[:2], 400)
    Y, weights = Y[:, -shape[2] :], rng.uniform(0.5, 2, len(X))
    squares = sum(weights[test] @ errors**2 for test, errors in held_out(X, Y, weights, cv))
    found = rk.cross_validate(X, Y, ALPHAS, cv=cv, sample_weight=weights, fit_intercept=True)
    np.testing.assert_allclose(found.errors, squares / weights.sum(), 1e-5)


@pytest.mark.parametrize("shape", [(150, 220, 250), (400, 64, 250)], ids=str)
@pytest.mark.parametrize("cv", [None, KFold(3)], ids=["one", "folds"])
def test_each_target_chooses_its_alpha(rng, backend, shape, cv):
    X, Y = hard_data(rng, "plain", *shape)
    weights = rng.uniform(0.5, 2, len(X))
    losses = np.mean(
        [weights[t] @ abs(e) / weights[t].sum() for t, e in held_out(X, Y, weights, cv)], axis=0
    )
    search = rk.RidgeCV(ALPHAS, cv=cv, scoring="neg_mean_absolute_error", alpha_per_target=True)
    search.fit(X, Y, weights)
    np.testing.assert_allclose(search.best_score_, -losses.min(axis=0), 1e-5)
    coef, intercept = search._unrounded
    assert_promise(coef.T, intercept, X, Y, search.alpha_, weights)


@pytest.mark.parametrize("alpha", [1e2, 1e5, 1e9])
def test_the_correlation_of_faint_predictions(rng, alpha):
    (X, Y), cv = hard_data(rng, "plain", 150, 220, 300), KFold(3)
    search = rk.RidgeCV([alpha], cv=cv, scoring="correlation", alpha_per_target=True)
    expected = search.fit(X.astype(float), Y).best_score_
    np.testing.assert_allclose(search.fit(X, Y).best_score_, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(150, 300, 400), (140, 600, 130)], ids=str)
@pytest.mark.parametrize("alpha", [1e-2, 1e3])
def test_many_targets(rng, kind, shape, alpha):
    X, Y = hard_data(rng, kind, *shape)
    Y[:, -9] = Y[:, -10]  # whose coefficients float32 can hold
    weights = rng.uniform(0.5, 2, len(X)) * (np.arange(len(X)) != 3)
    fit = rk.solve(X, Y, alpha, sample_weight=weights, fit_intercept=True)
    assert_promise(*unrounded(fit), X, Y, alpha, weights)
    assert "float32" in fit.method or kind not in ("plain", "offsets", "scales")


def test_targets_that_x_barely_explains_fall_back(rng, backend):
    X, Y = hard_data(rng, "twins", 150, 300, 400)
    X[1::2] = X[::2]
    Y[1::2] = 1e-3 * Y[1::2] - Y[::2]
    fit = rk.solve(X, Y, 10.0, fit_intercept=True)
    assert fit.method == "dual+cholesky"
    assert_promise(*unrounded(fit), X, Y, 10.0, np.ones(150))


@pytest.mark.parametrize("k", [100, 500])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_many_float64_targets_equal_a_few_at_a_time(rng, backend, k, fit_intercept):
    X, Y = hard_data(rng, "offsets" if fit_intercept else "plain", 50, 130, k)
    model = {
        "sample_weight": rng.uniform(0.5, 2, 50) * (np.arange(50) != 3),
        "prior_precision": rng.uniform(0.5, 2, 130),
        "fit_intercept": fit_intercept,
    }
    many, few = (rk.solve(X.astype(float), some, 2.0, **model) for some in (Y, Y[:, -5:]))
    assert many.method == "dual+cholesky"
    assert_lengths_within(many.coef[:, -5:] - few.coef, few.coef, 1e-10)
    np.testing.assert_allclose(many.intercept[-5:], few.intercept, 1e-10)


def test_a_bad_value_among_many_targets_is_named(rng):
    X, Y = hard_data(rng, "plain", 150, 300, 400)
    Y[7, 333] = np.nan
    for fit in (lambda: rk.solve(X, Y, 1.0), lambda: rk.cross_validate(X, Y, ALPHAS, cv=3)):
        with pytest.raises(ValueError, match="row 7, column 333"):
            fit()


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(
    ("gamma", "alpha", "solver"),
    [
        (0.1, 0.1, "cholesky+refinement+float32"),
        (20, 1, "cholesky+refinement+float32"),
        (0.1, 1e-6, "cholesky"),
    ],
)
def test_a_float32_factor_of_a_kernel(rng, backend, k, fit_intercept, gamma, alpha, solver):
    n = 650
    X, Y = rng.standard_normal((n, 8)), rng.standard_normal((n, k)) * [1, 1e-50, 1e50][:k]
    weights = rng.uniform(0.5, 2, n) if fit_intercept else np.ones(n)
    model = rk.KernelRidge(alpha, kernel="rbf", gamma=gamma, fit_intercept=fit_intercept)
    assert set(model.fit(X, Y, weights).solver_.split("+")) == set(solver.split("+"))
    system = np.pad(rk.kernel_matrix(X, gamma=gamma) + np.diag(alpha / weights), (0, 1), "maximum")
    system[n], system[:, n], system[n, n] = fit_intercept, fit_intercept, not fit_intercept
    expected = np.linalg.solve(system, np.pad(Y, [(0, 1), (0, 0)]))
    found = np.vstack([model.dual_coef_, model.intercept_])
    assert_lengths_within(found - expected, expected, 1e-10 if alpha > 1e-3 else 1e-7)


@pytest.mark.parametrize("gap", [-1e-3, 1e-8])
def test_a_kernel_that_float32_cannot_factorise(rng, gap):
    """Its least eigenvalue is below zero by about alpha, which no sample of rows shows."""
    vectors = np.linalg.qr(rng.standard_normal((620, 620)))[0]
    K = vectors * np.r_[gap - 0.5, rng.uniform(0, 3, 619)] @ vectors.T
    y = rng.standard_normal(620)
    model = rk.KernelRidge(0.5, kernel="precomputed").fit((K + K.T) / 2, y)
    assert "float32" not in model.solver_
    expected = np.linalg.solve(K + 0.5 * np.eye(620), y)
    assert_lengths_within(model.dual_coef_ - expected, expected, 1e-14 / abs(gap))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("alpha", [1e-2, 1e3])
def test_many_targets_of_a_tall_x(rng, kind, alpha):
    X, Y = hard_data(rng, kind, 2200, 320, 400)
    Y[:, -9] = Y[:, -10]
    weights = rng.uniform(0.5, 2, len(X)) * (np.arange(len(X)) != 3)
    fit = rk.solve(X, Y, alpha, sample_weight=weights, fit_intercept=True)
    assert_promise(*unrounded(fit), X, Y, alpha, weights)
    assert "float32" in fit.method or kind not in ("plain", "offsets", "scales")


@pytest.mark.parametrize("count", [5, 390, 400])
def test_residuals_as_targets_of_a_tall_x_fall_back(rng, backend, count):
    X, Y = hard_data(rng, "plain", 700, 320, 400)
    last = Y[:, -count:]
    last -= 0.9999 * rk.solve(X, last, 0, fit_intercept=True).predict(X.astype(float))
    fit = rk.solve(np.asfortranarray(X), Y, 10.0, fit_intercept=True)
    assert ("float32" in fit.method) == (count == 5)
    assert_promise(*unrounded(fit), X, Y, 10.0, np.ones(700))


@pytest.mark.parametrize("shape", [(700, 320, 400), (200, 100, 400)], ids=["sums", "operator"])
def test_the_first_targets_do_not_speak_for_the_rest(rng, shape):
    X, Y = hard_data(rng, "plain", *shape)
    last = Y[:, 250:]
    last -= 0.9999 * rk.solve(X, last, 0, fit_intercept=True).predict(X.astype(float))
    fit = rk.solve(X, Y, 10.0, fit_intercept=True)
    assert fit.method == "cholesky"
    assert_promise(*unrounded(fit), X, Y, 10.0, np.ones(len(X)))


@pytest.mark.parametrize("offset", [3, 4, 5, 6, 7, 8])
def test_thousands_of_targets_whose_errors_share_a_direction(rng, offset):
    X = (rng.standard_normal((140, 400)) + offset).astype(np.float32)
    exact = X.astype(float)
    Y = (exact - offset) @ rng.standard_normal((400, 3000)) + 30 * rng.standard_normal((140, 3000))
    fitted = exact @ rk.solve(exact, Y, 10.0).coef
    assert_lengths_within(exact @ unrounded(rk.solve(X, Y, 10.0))[0] - fitted, fitted, 1e-6)


@pytest.mark.parametrize("column", [0, 25, 375])
def test_a_bad_value_in_a_sampled_target_is_named(rng, column):
    X, Y = hard_data(rng, "plain", 700, 320, 400)
    Y[600, column] = np.nan
    with pytest.raises(ValueError, match=f"row 600, column {column}"):
        rk.solve(X, Y, 1.0)


def test_a_tall_x_with_a_full_prior_and_a_bad_target(rng):
    X, Y = hard_data(rng, "plain", 700, 320, 400)
    steps = np.diff(np.eye(320), axis=0)
    fit, exact = (rk.solve(x, Y, 50, prior_precision=steps.T @ steps) for x in (X, X.astype(float)))
    assert "float32" in fit.method
    assert_lengths_within(unrounded(fit)[0] - exact.coef, exact.coef, 1e-6)
    Y[600, 333] = np.inf
    with pytest.raises(ValueError, match="row 600, column 333"):
        rk.solve(X, Y, 1.0)
    X[:, 1] = X[:, 0]
    with pytest.warns(rk.RankWarning):
        assert "float32" not in rk.solve(X, Y[:, :330], 0).method


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("order", ["C", "F"])
def test_predictions(rng, backend, kind, order):
    X, Y = hard_data(rng, kind, 700, 40, 80)
    Y[:, -9:-7] = Y[:, :2]  # whose predictions float32 can hold
    fit = rk.solve(X, Y, 1e-6, fit_intercept=True)
    coef, intercept = unrounded(fit)
    found, expected = fit.predict(np.asarray(X, order=order)), X @ coef + intercept
    assert found.dtype == np.float32
    assert_lengths_within(found - expected, expected, 1e-6)


def test_a_few_predictions_that_cancel(rng):
    X, Y = hard_data(rng, "plain", 700, 40, 80)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    Y = X[:, 2:] @ rng.standard_normal((38, 80)).astype(np.float32).astype(float)
    Y[:, 5] = 1e4 * (X[:, 1] - X[:, 0].astype(float))
    fit = rk.solve(X, Y, 0)
    assert_lengths_within(fit.predict(X) - Y, Y, 1e-6)
    X[600, 3] = np.nan
    with pytest.raises(ValueError, match="row 600, column 3"):
        fit.predict(X)


def test_thousands_of_predictions_near_the_limit(rng):
    """Offsets spread the targets' errors on both sides of 1e-6, where probes may pass by luck."""
    fit = rk.solve(rng.standard_normal((400, 100), np.float32), rng.standard_normal((400, 4000)), 1)
    coef, _ = unrounded(fit)
    for offset in (10, 15, 20, 30, 50, 100):
        X = rng.standard_normal((480, 100), np.float32) + np.float32(offset)
        expected = X @ coef
        assert_lengths_within(fit.predict(X) - expected, expected, 1e-6)


def test_leave_one_out_of_a_nearly_square_x_at_tiny_alphas(rng):
    X, y = rng.standard_normal((63, 60)), rng.standard_normal(63)
    alphas = np.geomspace(1e-9, 1e2, 12)
    for scales in (1, np.geomspace(1, 30, 63)[:, None]):
        left, values, _ = np.linalg.svd(scales * X)
        shares = 1 / (np.pad(values, (0, 3)) ** 2 + alphas[:, None])
        errors = (shares * (y @ left)) @ left.T / (shares @ left.T**2)
        found = rk.cross_validate(scales * X, y, alphas).errors[:, 0]
        np.testing.assert_allclose(found, (errors**2).mean(axis=1), 1e-8)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("n", [30, 270])
def test_more_targets_than_rows_share_an_operator(rng, backend, n, fit_intercept):
    X, Y = hard_data(rng, "offsets" if fit_intercept else "scales", n, 9, 560)
    weights = rng.uniform(0.5, 2, n) * (np.arange(n) != 0)
    weights[7] *= 100
    model = {"sample_weight": weights, "fit_intercept": fit_intercept}
    many, few = (rk.solve(X.astype(float), some, 2.0, **model) for some in (Y, Y[:, -12:]))
    assert many.method == "cholesky"
    assert_lengths_within(many.coef[:, -12:] - few.coef, few.coef, 1e-11)
    np.testing.assert_allclose(many.intercept[-12:], few.intercept, 1e-11)
    Y[0, 300] = np.nan
    with pytest.raises(ValueError, match="row 0, column 300"):
        rk.solve(X.astype(float), Y, 2.0, **model)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(150, 140, 300), (400, 70, 450), (300, 40, 30)], ids=str)
def test_many_targets_need_no_refinement(rng, kind, shape):
    X, Y = hard_data(rng, kind, *shape)
    Y[:, -9] = Y[:, -10]
    weights = rng.uniform(0.5, 2, len(X)) * (np.arange(len(X)) != 0)
    alpha = 1e-5 * np.linalg.norm(X - X.mean(axis=0), 2) ** 2
    fit = rk.solve(X, np.asfortranarray(Y), alpha, sample_weight=weights, fit_intercept=True)
    assert "refinement" not in fit.method
    assert_promise(*unrounded(fit), X, Y, alpha, weights)


def test_float32_sums_of_integer_targets_after_dropped_rows(rng, backend):
    X = rng.standard_normal((2300, 400), np.float32)
    Y = (10**6 + 100 * X + rng.integers(50, size=X.shape)).astype(np.int32)
    weights = np.r_[np.zeros(100), np.ones(2200)]
    Y[:100] = 0
    fit = rk.solve(X, Y, 1.0, sample_weight=weights, fit_intercept=True)
    assert fit.method == "cholesky+float32"
    assert_promise(*unrounded(fit), X, Y, 1.0, weights)


@pytest.mark.parametrize(("gap", "method"), [(1e-3, "cholesky+refinement"), (1e-6, "qr")])
def test_more_targets_than_rows_go_on_up_the_ladder(rng, gap, method):
    X, coef = rng.standard_normal((120, 20)), rng.standard_normal((20, 300))
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    fit = rk.solve(X, X @ coef + 3, 0, fit_intercept=True)
    assert fit.method == method
    assert_lengths_within(fit.coef - coef, coef, 1e-14 / gap)


def test_large_coefficients_are_rounded_like_small_ones(rng):
    X, Y = hard_data(rng, "plain", 40, 333, 401)
    fit, model = rk.solve(X, Y, 1.0, fit_intercept=True), rk.Ridge().fit(X, Y)
    expected = unrounded(fit)[0].astype(np.float32)
    np.testing.assert_array_equal(fit.coef, expected, strict=True)
    np.testing.assert_array_equal(model.coef_, expected.T, strict=True)
    assert model.coef_.flags.c_contiguous
