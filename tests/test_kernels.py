import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.kernel_ridge
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.utils.estimator_checks import parametrize_with_checks

import exact
import reference
import ridgekit as rk
from problems import assert_close, definite, one_rank_warning
from ridgekit import KernelRidge, KernelRidgeCV

FORMULAS = {
    "rbf": lambda X, Z, gamma: np.exp(-gamma * cdist(X, Z, "sqeuclidean")),
    "laplacian": lambda X, Z, gamma: np.exp(-gamma * cdist(X, Z, "cityblock")),
    "polynomial": lambda X, Z, gamma: (gamma * X @ Z.T + 1) ** 3,
    "linear": lambda X, Z, gamma: X @ Z.T,
}
rbf = FORMULAS["rbf"]


def curve(rng, n, p, k):
    X = rng.standard_normal((n, p))
    return X, np.sin(X @ rng.standard_normal((p, k))) + 2 + 0.1 * rng.standard_normal((n, k))


@pytest.mark.parametrize("kernel", FORMULAS)
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (5, 33, 3), (99, 270, 17), (40, 50, 47), (101, 35, 48)]
)
def test_kernel_matrix(rng, backend, kernel, shape):
    n, m, p = shape
    X, Z = rng.standard_normal((n, p)), np.asfortranarray(rng.standard_normal((m, p)))
    assert_close(rk.kernel_matrix(X, Z, kernel=kernel), FORMULAS[kernel](X, Z, 1 / p), 1e-14)
    K = rk.kernel_matrix(X, kernel=kernel, gamma=0.3)
    assert_close(K, FORMULAS[kernel](X, X, 0.3), 1e-14)
    np.testing.assert_array_equal(K, K.T)


def test_the_exponential_over_its_whole_range(isa):
    x = np.append(np.linspace(0, 707, 20_001), [1e-300, 800, 1e300])
    values = rk.kernel_matrix([[0.0]], x[:, None], kernel="laplacian", gamma=1)[0]
    np.testing.assert_allclose(values, np.exp(-x), rtol=3e-16)


@pytest.mark.parametrize("p", [3, 60])
@pytest.mark.parametrize(("dtype", "shift"), [(np.float64, 1e8), (np.float32, 1e4)])
def test_far_from_the_origin_and_between_neighbours(rng, isa, p, dtype, shift):
    X, Y = curve(rng, 60, p, 1)
    X[1] = X[0] + 1e-3
    far = (X + shift).astype(dtype)
    near = far.astype(float) - shift
    K = rk.kernel_matrix(far)
    assert K.dtype == dtype
    assert (np.diag(K) == 1).all()
    assert K.max() == 1
    assert_close(rk.kernel_matrix(near, gamma=1e5), rbf(near, near, 1e5), 1e-15)
    predictions = (KernelRidge(kernel="rbf").fit(rows, Y).predict(rows) for rows in (far, near))
    assert_close(*predictions, 10 * np.finfo(dtype).eps)


MODELS = {
    "plain": lambda rng: {"alpha": 0.3},
    "alpha per target": lambda rng: {"alpha": [0.1, 1, 5]},
    "kronecker": lambda rng: {
        "alpha": 0.5,
        "noise_precision": definite(rng, 3),
        "prior_target_precision": definite(rng, 3),
    },
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("penalty", ["function", "coefficients"])
@pytest.mark.parametrize("n_centers", [None, 12])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_both_penalties_are_ridge_on_the_kernel(rng, isa, model, penalty, n_centers, fit_intercept):
    X, Y = curve(rng, 40, 3, 3)
    new, weights = rng.standard_normal((7, 3)), rng.uniform(0.5, 2, 40) * (np.arange(40) != 3)
    arguments = {**MODELS[model](rng), "fit_intercept": fit_intercept}
    fitted = KernelRidge(
        kernel="rbf",
        bandwidth=0.5,
        penalty=penalty,
        n_centers=n_centers,
        random_state=0,
        **arguments,
    ).fit(X, Y, weights)
    fitted = pickle.loads(pickle.dumps(fitted))
    Z = fitted.X_fit_
    prior, cross = rbf(Z, Z, 2) if penalty == "function" else None, rbf(new, Z, 2)
    arguments |= {"sample_weight": weights, "prior_precision": prior}
    coef, intercept = reference.solve(rbf(X, Z, 2), Y, **arguments)
    mean, std = fitted.predict(new, return_std=True)
    assert_close(mean, cross @ coef + intercept, 1e-9)
    expected = reference.posterior(rbf(X, Z, 2), Y, **arguments)
    variances = expected.predict_std(cross) ** 2
    G = arguments.get("noise_precision")
    noise = expected.rss / expected.residual_dof if G is None else np.diag(np.linalg.inv(G))
    if prior is not None:
        spread = noise if G is None else np.diag(np.linalg.inv(arguments["prior_target_precision"]))
        variances += np.outer(
            1 - (cross * np.linalg.solve(prior, cross.T).T).sum(axis=1), spread / arguments["alpha"]
        )
    assert_close(std**2, variances, 1e-8)
    assert_close(fitted.predict(new, True, include_noise=True)[1] ** 2, variances + noise, 1e-8)


@pytest.mark.parametrize("alpha", [1e-3, 1e-9])
def test_both_penalties_meet_the_bound(rng, alpha):
    X, Y = curve(rng, 30, 1, 1)
    K = rk.kernel_matrix(X)
    bound = max(1e-10, 10 * exact.EPSILON * np.linalg.cond(K + alpha * np.eye(30)))
    shifted = exact.exactly(K) + exact.exactly(alpha * np.eye(30))
    for penalty, expected in [
        ("function", exact.eliminate(shifted, exact.exactly(Y))),
        ("coefficients", exact.minimiser(K, Y, alpha)),
    ]:
        assert_close(
            KernelRidge(alpha, kernel="rbf", penalty=penalty).fit(X, Y).dual_coef_,
            expected.astype(float),
            bound,
        )


@pytest.mark.parametrize(
    ("kernel", "p", "gamma", "solver"),
    [
        ("rbf", 1, 0.5, "low-rank"),
        ("linear", 70, 1, "low-rank"),
        ("polynomial", 3, 0.2, "low-rank"),
        ("rbf", 8, 0.1, "cholesky"),
        ("laplacian", 1, 1, "cholesky"),
    ],
)
def test_low_rank_is_found_and_keeps_the_bound(rng, backend, kernel, p, gamma, solver):
    X, Y = curve(rng, 700, p, 2)
    weights, alphas = rng.uniform(0.5, 2, 700), [0.1, 2]
    fitted = KernelRidge(alphas, kernel=kernel, gamma=gamma, fit_intercept=True).fit(X, Y, weights)
    assert fitted.solver_.startswith(solver)
    for t, alpha in enumerate(alphas):
        system = np.pad(
            FORMULAS[kernel](X, X, gamma) + np.diag(alpha / weights), (0, 1), constant_values=1
        )
        system[-1, -1] = 0
        assert_close(
            np.append(fitted.dual_coef_[:, t], fitted.intercept_[t]),
            np.linalg.solve(system, np.append(Y[:, t], 0)),
        )


def test_an_indefinite_kernel_that_looks_of_low_rank_on_its_diagonal(rng):
    K = np.ones((450, 450))
    K[7, 9] = K[9, 7] = 4
    y = rng.standard_normal(450)
    assert_close(
        KernelRidge(kernel="precomputed").fit(K, y).dual_coef_, np.linalg.solve(K + np.eye(450), y)
    )


@pytest.mark.parametrize(
    "kernel",
    [
        "linear",
        "poly",
        "rbf",
        "laplacian",
        "sigmoid",
        "cosine",
        "chi2",
        "additive_chi2",
        "precomputed",
        np.dot,
    ],
)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.filterwarnings("ignore:Singular matrix in solving dual problem")
def test_parity_with_scikit_learn(rng, kernel, form):
    X, Y = curve(rng, 30, 4, 2)
    X = X @ X.T if kernel == "precomputed" else np.abs(X)
    X[5] = X[4] if kernel != "precomputed" else X[5]
    X = form(X) if kernel in ("linear", "rbf", "cosine") else X
    for y, weights in [(Y, None), (Y[:, 0], rng.uniform(0.5, 2, 30)), (Y[:, :1], 2.0)]:
        ours, theirs = (
            cls(0.4, kernel=kernel, gamma=0.3)
            for cls in (KernelRidge, sklearn.kernel_ridge.KernelRidge)
        )
        ours.fit(X, y, weights)
        # scikit-learn's fallback for an indefinite kernel reads a matrix that Cholesky has spoilt.
        K = sklearn.metrics.pairwise_kernels(
            X, metric=kernel, filter_params=True, **({} if callable(kernel) else {"gamma": 0.3})
        )
        assert_close(
            ours.dual_coef_,
            np.linalg.solve(K + 0.4 * np.eye(30) / (1 if weights is None else weights), y),
        )
        assert_close(ours.predict(X), theirs.fit(X, y, weights).predict(X))


def test_duplicate_rows_without_a_penalty(rng):
    X, Y = curve(rng, 20, 4, 1)
    X[1] = X[0]
    with one_rank_warning():
        fitted = KernelRidge(0, kernel="rbf").fit(X, Y)
    assert_close(fitted.dual_coef_, np.linalg.pinv(rbf(X, X, 0.25), 1e-12) @ Y)


@pytest.mark.parametrize("k", [50, 200])
def test_each_target_equals_its_own_fit(rng, k):
    X, Y = curve(rng, 100, 1000, k)
    for alpha in (np.ones(k), rng.uniform(0.5, 2, k)):
        fitted = KernelRidge(alpha).fit(X, Y)
        assert_close(fitted.predict(X), X @ X.T @ fitted.dual_coef_)
        for t in (0, k // 2, k - 1):
            assert_close(fitted.dual_coef_[:, t], KernelRidge(alpha[t]).fit(X, Y[:, t]).dual_coef_)


@pytest.mark.parametrize("penalty", ["function", "coefficients"])
def test_centres_that_coincide(rng, penalty):
    X, Y = curve(rng, 30, 1, 1)
    X, Y = np.repeat(X, 5, axis=0), np.repeat(Y, 5, axis=0)
    whole, on_centres = (
        KernelRidge(0.1, kernel="rbf", penalty=penalty, n_centers=size).fit(X, Y)
        for size in (None, 150)
    )
    assert_close(on_centres.predict(X), whole.predict(X), 1e-7)


def test_motorcycle_against_a_gaussian_process(table):
    frame = table("mcycle")
    X, y, new = (
        frame.iloc[:, :1].to_numpy(),
        frame.iloc[:, 1].to_numpy(),
        np.linspace(0, 60, 25)[:, None],
    )
    ours = KernelRidge(
        0.25, kernel="rbf", bandwidth=5, noise_precision=1 / 500, prior_target_precision=[1 / 500]
    ).fit(X, y)
    process = GaussianProcessRegressor(
        ConstantKernel(2000) * RBF(5), alpha=500, optimizer=None
    ).fit(X, y)
    assert_close(ours.predict(new, return_std=True), process.predict(new, return_std=True), 1e-9)


def test_jura(table):
    frame = table("jura")
    X, y, train = (
        frame.iloc[:, :2].to_numpy(),
        frame["Ni"].to_numpy(),
        frame["train"].to_numpy() == 1,
    )
    tuned = KernelRidgeCV(
        np.geomspace(0.01, 10, 7), gammas=[0.3, 1, 3], kernel="laplacian", fit_intercept=True
    ).fit(X[train], y[train])
    mean, std = tuned.predict(X[~train], return_std=True, include_noise=True)
    assert np.mean((mean - y[~train]) ** 2) < 0.75 * np.var(y[~train])
    assert np.mean(np.abs(mean - y[~train]) < 1.96 * std) > 0.85


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("spread", [1, 4, 1e8])
def test_leave_one_out_equals_refits(rng, fit_intercept, spread):
    X, Y = curve(rng, 14, 2, 2)
    weights, alphas, gammas = (
        np.geomspace(1, spread, 14) * (np.arange(14) != 2),
        np.geomspace(1e-3, 10, 6),
        [0.3, 2],
    )
    tuned = KernelRidgeCV(alphas, gammas=gammas, fit_intercept=fit_intercept).fit(X, Y, weights)
    expected = np.zeros((2, 6))
    for g, a, i in np.ndindex(2, 6, 14):
        refit = KernelRidge(
            alphas[a], kernel="rbf", gamma=gammas[g], fit_intercept=fit_intercept
        ).fit(X, Y, weights * (np.arange(14) != i))
        expected[g, a] += (
            weights[i] * np.mean((refit.predict(X[i : i + 1]) - Y[i]) ** 2) / weights.sum()
        )
    np.testing.assert_allclose(tuned.cv_errors_, expected, rtol=1e-8)
    assert expected[gammas.index(tuned.gamma_), list(alphas).index(tuned.alpha_)] == expected.min()


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"kernel": "precomputed"}, np.ones((3, 2)), "must be square"),
        ({"kernel": "precomputed"}, np.triu(np.ones((3, 3))), "must be symmetric"),
        ({"bandwidth": 0}, np.eye(3), "'bandwidth' parameter"),
        ({"bandwidth": 1, "gamma": 1}, np.eye(3), "not both"),
        ({"gamma": -1}, np.eye(3), "'gamma' parameter"),
        ({"kernel": "gaussian"}, np.eye(3), "'kernel' parameter"),
        ({"penalty": "l2"}, np.eye(3), "'penalty' parameter"),
        ({"n_centers": 0}, np.eye(3), "'n_centers' parameter"),
        ({"kernel": "poly", "degree": 0.5, "coef0": -9}, np.eye(3), "fractional power"),
    ],
)
def test_bad_input(parameters, X, message):
    with pytest.raises(ValueError, match=message):
        KernelRidge(**parameters).fit(X, np.ones(3))


@pytest.mark.parametrize(
    "estimator",
    [KernelRidge(kernel="cosine"), KernelRidge(penalty="coefficients"), KernelRidgeCV()],
)
def test_an_exact_fit_that_cannot_fit_is_refused(estimator):
    with pytest.raises(MemoryError, match="n_centers"):
        estimator.fit(np.ones((3_000_000, 1)), np.ones(3_000_000))


@parametrize_with_checks(
    [
        KernelRidge(),
        KernelRidge(kernel="rbf", fit_intercept=True),
        KernelRidge(kernel="precomputed"),
        KernelRidgeCV(cv=3, alpha_per_target=True),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_what_rounding_hides_is_never_silent(rng):
    X = rng.standard_normal((100, 2))
    with one_rank_warning():
        KernelRidge(1e-3, n_centers=50, random_state=0).fit(X * [1e8, 1], X[:, 1])
    assert (
        KernelRidge(1e-3, n_centers=50, random_state=0)
        .fit(X * [1e4, 1], X[:, 1])
        .score(X * [1e4, 1], X[:, 1])
        > 0.999
    )
    with pytest.raises(ValueError, match="every alpha is lost"):
        KernelRidgeCV(kernel="poly").fit(2000 + X[:, :1], X[:, 1])
    with pytest.raises(ValueError, match="semi-definite"):
        KernelRidge(10, kernel="sigmoid").fit(X, X[:, 1]).predict(3 * X, return_std=True)


def test_a_fit_outlives_a_failed_refit_and_changes_to_y(rng):
    X, Y = curve(rng, 30, 2, 1)
    fitted = KernelRidge(kernel="rbf").fit(X, Y)
    before = fitted.predict(X, return_std=True)
    Y *= 10
    for bad in (Y * np.nan, np.ma.masked_greater(Y, 20)):
        with pytest.raises(ValueError, match="NaN"):
            fitted.fit(X + 3, bad)
    np.testing.assert_array_equal(fitted.predict(X, return_std=True), before)
