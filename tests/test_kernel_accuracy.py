"""Every kernel route on awkward inputs, against extended precision."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from sklearn.metrics.pairwise import sigmoid_kernel

import exact
import ridgekit as rk
from problems import assert_close, one_rank_warning


def exact_fit(K, y, shifts, fit_intercept):
    """The dual coefficients and fitted values, refined with residuals summed in mpmath."""
    n = len(y)
    size, border = n + fit_intercept, abs(K).max() + shifts.min()
    system = np.pad(K, (0, 1), constant_values=border)[:size, :size]
    system[n:, n:] = 0
    shifts, right = (np.append(values, 0)[:size] for values in (shifts, y))
    factor = scipy.linalg.lu_factor(system + np.diag(shifts))
    rows, x = exact.exactly(system), exact.exactly(np.zeros(size))
    fitted = x.copy()
    for _ in range(3):
        x += scipy.linalg.lu_solve(factor, (right - fitted - shifts * x).astype(float))
        fitted = np.array([mpmath.fdot(row, x) for row in rows])
    return x[:n].astype(float), fitted[:n].astype(float)


def assert_within_bound(K, y, alpha, weights, fit_intercept, solver):
    model = rk.KernelRidge(alpha, kernel="precomputed", fit_intercept=fit_intercept)
    model.fit(K, y, weights)
    assert model.solver_ == solver
    bound = max(1e-10, 10 * exact.EPSILON * np.linalg.cond(K + np.diag(alpha / weights)))
    found = model.dual_coef_, model.predict(K)
    for values, expected in zip(
        found, exact_fit(K, y, alpha / weights, fit_intercept), strict=True
    ):
        assert np.linalg.norm(values - expected) <= bound * np.linalg.norm(expected)


@pytest.mark.parametrize(("n", "solver"), [(100, "cholesky"), (400, "low-rank+refinement")])
def test_an_intercept_that_the_kernel_does_not_span(rng, n, solver):
    X = rng.standard_normal((n, 2))
    assert_within_bound(
        rk.kernel_matrix(X, kernel="linear"), X @ [1, 2] + 3, 1e-8, np.ones(n), True, solver
    )


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_a_low_rank_kernel_with_two_heavy_rows(fit_intercept):
    X = np.random.default_rng(1).standard_normal((400, 2)) + 1
    y, weights = X[:, 0] + 1e8, np.where(np.arange(400) < 2, 1e10, 1)
    assert_within_bound(
        rk.kernel_matrix(X, kernel="linear"), y, 0.25, weights, fit_intercept, "low-rank+refinement"
    )


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_an_indefinite_kernel_with_uneven_weights(rng, isa, fit_intercept):
    K, weights = sigmoid_kernel(rng.standard_normal((40, 3))), np.geomspace(1e-6, 1e10, 40)
    assert_within_bound(K, rng.standard_normal(40), 1e-5, weights, fit_intercept, "eigen")


@pytest.mark.parametrize("alpha", [0, 1e-20])
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_a_singular_fit_with_an_intercept_is_least_squares(rng, isa, alpha, kernel):
    X, weights = rng.standard_normal((30, 2)) + 1, rng.uniform(0.5, 2, 30)
    y = X @ [1, 2] + 5 + rng.standard_normal(30)
    model = rk.KernelRidge(alpha, kernel=kernel, degree=1, fit_intercept=True)
    with one_rank_warning():
        model.fit(X, y, weights)
    assert_close(model.predict(X), rk.LinearRegression().fit(X, y, weights).predict(X))


@pytest.mark.parametrize("n_centers", [None, 20])
@pytest.mark.parametrize("penalty", ["function", "coefficients"])
@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_matrix])
def test_sparse_rbf_keeps_its_digits_far_from_the_origin(rng, backend, n_centers, penalty, form):
    X = rng.standard_normal((150, 6)) * (rng.random((150, 6)) < 0.4)
    X[:, 0] += 1.7e9
    X[::3, 1] += 1e8
    X[1] = 0
    y = rng.standard_normal(150)
    model = rk.KernelRidge(kernel="rbf", penalty=penalty, n_centers=n_centers, random_state=0)
    expected = model.fit(X, y).predict(X[:9], return_std=True)
    for train, new in [(X, form(X[:9])), (form(X), X[:9]), (form(X), form(X[:9]))]:
        assert_close(model.fit(train, y).predict(new, return_std=True), expected)


def test_sparse_rbf_sums_repeated_entries_and_refuses_nan():
    X = sp.csr_array(([1.0, 2, 3, 4], [1, 0, 1, 0], [0, 3, 4, 4]), shape=(3, 2))
    model = rk.KernelRidge(kernel="rbf")
    expected = model.fit(X.toarray(), [1, 2, 3]).dual_coef_
    assert_close(model.fit(X, [1, 2, 3]).dual_coef_, expected)
    assert X.nnz == 4
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X * np.nan)


@pytest.mark.parametrize("penalty", ["function", "coefficients"])
@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("model", [{"alpha": [1e-3, 1e-2, 1]}, {"noise_precision": np.eye(3) + 1}])
def test_errors_of_many_rows_on_centres(rng, penalty, noise, model):
    X, new = rng.standard_normal((8000, 5)), rng.standard_normal((9, 5))
    weights = rng.uniform(0.5, 2, len(X))
    fitted = rk.KernelRidge(kernel="rbf", penalty=penalty, n_centers=90, random_state=0)
    Z = fitted.set_params(fit_intercept=True, **model).fit(X, X[:, :3], weights).X_fit_
    K, cross, among = (rk.kernel_matrix(rows, Z) for rows in (X, new, Z))
    Y = K @ rng.standard_normal((90, 3)) + noise * rng.standard_normal((len(X), 3))
    arguments = {"alpha": 1, **model, "sample_weight": weights, "fit_intercept": True}
    expected = rk.posterior(
        K, Y, prior_precision=among if penalty == "function" else None, **arguments
    )
    variances = expected.predict_std(cross, include_noise=True) ** 2
    if penalty == "function":
        left = 1 - (cross * np.linalg.solve(among, cross.T).T).sum(axis=1)
        variances += np.outer(
            left, expected.noise_variance / model["alpha"] if "alpha" in model else 1
        )
    assert_close(fitted.fit(X, Y, weights).predict(new, True, True)[1] ** 2, variances, 1e-7)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"alpha": 0}, "would be infinite"),
        ({"prior_target_precision": np.eye(2) + 1}, "cannot be estimated"),
        ({"alpha": 0, "penalty": "coefficients", "n_centers": 6}, "no residual degrees"),
    ],
)
def test_a_fit_on_centres_succeeds_where_its_errors_cannot(rng, parameters, message):
    X, Y = rng.standard_normal((6, 3)), rng.standard_normal((6, 2))
    model = rk.KernelRidge(kernel="rbf", n_centers=3).set_params(**parameters).fit(X, Y)
    assert np.isfinite(model.predict(X)).all()
    with pytest.raises(ValueError, match=message):
        model.predict(X, return_std=True)


@pytest.mark.parametrize(("fit_intercept", "alpha"), [(False, 0.1), (True, 1e-3)])
def test_a_low_rank_fit_that_reads_only_some_rows_of_the_kernel(rng, fit_intercept, alpha):
    n = 4200
    X, weights = rng.standard_normal((n, 2)), rng.uniform(0.5, 2, n)
    X[:20] *= 5
    Y = np.c_[np.sin(X.sum(axis=1)), rng.standard_normal(n)]
    model = rk.KernelRidge(alpha, kernel="rbf", gamma=0.3, fit_intercept=fit_intercept)
    assert model.fit(X, Y, weights).solver_ == "low-rank+refinement"
    K = rk.kernel_matrix(X, gamma=0.3)
    whole = rk.KernelRidge(alpha, kernel="precomputed", fit_intercept=fit_intercept)
    expected = whole.fit(K, Y, weights).dual_coef_
    residuals = Y - K @ expected - whole.intercept_ - alpha * expected / weights[:, None]
    assert np.linalg.norm(residuals) <= 1e-12 * np.linalg.norm(expected)
    bound = max(1e-10, 10 * exact.EPSILON * K.sum() / n / alpha)
    errors = np.linalg.norm(model.dual_coef_ - expected, axis=0)
    assert (errors <= bound * np.linalg.norm(expected, axis=0)).all()


@pytest.mark.parametrize("p", [3, 60])
def test_a_float32_kernel_matrix_is_the_rounded_float64_one(rng, backend, p):
    X = rng.standard_normal((700, p), np.float32)
    for rows in [(X,), (X[:150], X)]:
        found, whole = rk.kernel_matrix(*rows), rk.kernel_matrix(*(x.astype(float) for x in rows))
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, whole, 6.1e-8)
    np.testing.assert_array_equal(rk.kernel_matrix(X), rk.kernel_matrix(X).T)
    with pytest.raises(ValueError, match="too large for float32"):
        rk.kernel_matrix(1e20 * X, kernel="linear")


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear"])
@pytest.mark.parametrize(
    ("m", "n", "p"), [(1, 130, 1001), (7, 131, 170), (30, 125, 970), (70, 1, 170), (75, 1001, 50)]
)
def test_wide_rows_in_distant_clusters(rng, backend, kernel, m, n, p):
    """Whichever side is packed, and whether or not a pair is taken again from differences."""
    X, Z = (
        rng.standard_normal((rows, p)) + 1e4 * rng.integers(2, size=(rows, 1)) for rows in (m, n)
    )
    X[0] = Z[-1]
    gaps, gamma = X[:, None] - Z, 1 / p
    expected = {
        "rbf": lambda: np.exp(-gamma * (gaps**2).sum(axis=2)),
        "laplacian": lambda: np.exp(-gamma * abs(gaps).sum(axis=2)),
        "poly": lambda: (gamma * X @ Z.T + 1) ** 3,
        "linear": lambda: X @ Z.T,
    }[kernel]()
    for order in "CF":
        found = rk.kernel_matrix(X.copy(order), Z.copy(order), kernel=kernel)
        assert abs(found - expected).max() <= 1e-14 * abs(expected).max()
    assert kernel in ("poly", "linear") or found[0, -1] == 1


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
@pytest.mark.parametrize("m", [3, 200])
@pytest.mark.parametrize("name", "XZ")
def test_a_bad_value_in_wide_rows_is_named(rng, backend, kernel, m, name):
    rows = {"X": rng.standard_normal((m, 60)), "Z": rng.standard_normal((150, 60))}
    rows[name][-1, 5] = np.inf
    with pytest.raises(ValueError, match=rf"{name}\b.*\b{len(rows[name]) - 1}\b.*must be finite"):
        rk.kernel_matrix(**rows, kernel=kernel)


@pytest.mark.parametrize("n_new", [2, 10, 17])
def test_errors_of_a_few_rows_from_a_large_factor(rng, backend, n_new):
    X, new = rng.standard_normal((901, 4)), rng.standard_normal((n_new, 4))
    model = rk.KernelRidge(kernel="rbf", noise_precision=1.0).fit(X, X[:, 0])
    cross = rk.kernel_matrix(X, new)
    explained = (cross * np.linalg.solve(rk.kernel_matrix(X) + np.eye(len(X)), cross)).sum(axis=0)
    assert_close(model.predict(new, return_std=True)[1] ** 2, 1 - explained)


def test_wide_rows_on_a_line_have_a_low_rank(rng):
    X = np.outer(rng.standard_normal(800), rng.standard_normal(60))
    model = rk.KernelRidge(kernel="rbf").fit(X, X[:, 0])
    assert model.solver_ == "low-rank+refinement"
    assert_close(model.dual_coef_, np.linalg.solve(rk.kernel_matrix(X) + np.eye(800), X[:, 0]))
