"""Few rows under a banded prior, which need no matrix of side p but the prior itself."""

import numpy as np
import pytest
from scipy import linalg, sparse

import ridgekit as rk

N, P = 30, 400


def differences(order):
    return np.diff(np.eye(P), order, axis=0)


ROOTS = {
    "first differences": lambda: differences(1),
    "second differences": lambda: differences(2),
    "definite": lambda: np.vstack([differences(1), np.eye(P) / 8]),
    "uneven": lambda: differences(1) * 2.0 ** (np.arange(P - 1) % 5)[:, None],
    "two curves and a free column": lambda: np.delete(differences(1), [149, 150], axis=0),
    "shuffled": lambda: differences(1)[:, np.random.default_rng(1).permutation(P)],
}


def by_qr(X, Y, alpha, root, weights, mean, intercept):
    """Coefficients with the intercept last."""
    ones = np.ones((len(X), int(intercept)))
    scales = np.sqrt(weights)[:, None]
    prior = np.sqrt(alpha) * np.hstack([root, np.zeros((len(root), ones.shape[1]))])
    q, r = np.linalg.qr(np.vstack([scales * np.hstack([X, ones]), prior]))
    return np.linalg.solve(r, q.T @ np.vstack([scales * Y, np.sqrt(alpha) * root @ mean]))


def assert_close(found, exact, tolerance=1e-10):
    assert np.abs(found - exact).max() <= tolerance * np.abs(exact).max()


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return rng.standard_normal((N, P)), rng.standard_normal((N, 40)), rng


@pytest.mark.parametrize("name", ROOTS)
@pytest.mark.parametrize("k", [1, 40])
def test_the_fit_is_that_of_qr(backend, data, name, k):
    (X, Y, rng), root = data, ROOTS[name]()
    Y, weights, mean = Y[:, :k], rng.random(N), rng.standard_normal((P, k))
    weights[3] = 0
    fit = rk.solve(
        X + 1,
        Y,
        30.0,
        prior_precision=root.T @ root,
        prior_mean=mean,
        sample_weight=weights,
        fit_intercept=True,
    )
    exact = by_qr(X + 1, Y, 30.0, root, weights, mean, True)
    assert_close(np.vstack([fit.coef, fit.intercept]), exact)
    assert "dual" in fit.method


@pytest.mark.parametrize("scale", [1, 0.3])
@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("cuts", [[], [20], [20, 45, 200]])
def test_polynomials_stay_free_under_a_huge_alpha(data, scale, order, cuts):
    X, y = data[0], data[1][:, 0]
    lengths = np.diff([0, *cuts, P])
    root = linalg.block_diag(*(np.diff(np.eye(m), order, axis=0) for m in lengths))
    free = linalg.block_diag(*(np.vander(np.linspace(-1, 1, m), order) for m in lengths))
    fit = rk.solve(X, y, 1e21, prior_precision=scale * root.T @ root)
    assert_close(
        fit.coef, free @ np.linalg.lstsq(X @ free, y, rcond=None)[0], 1e-8 if scale == 1 else 1e-3
    )


@pytest.mark.parametrize("form", [np.asfortranarray, sparse.csr_array, np.float32])
def test_a_path_on_any_form_of_x(data, form):
    (X, Y, _), root = data, differences(1)
    X, alphas = X.astype(np.float32).astype(float), [1e-4, 1, 1e6]
    path = rk.solve_path(form(X), Y[:, :1], alphas, prior_precision=root.T @ root)
    for coef, alpha in zip(path.coef, alphas, strict=True):
        exact = by_qr(X, Y[:, :1], alpha, root, np.ones(N), np.zeros((P, 1)), False)
        assert_close(coef, exact, 1e-6 if form is np.float32 else 1e-10)


def test_rows_with_nan_are_left_out(data):
    (X, Y, _), prior = data, differences(1).T @ differences(1)
    X[2, 5] = Y[7, 0] = np.nan
    fit = rk.solve(X, Y[:, 0], 1.0, prior_precision=prior, nan_policy="omit")
    kept = np.delete(np.arange(N), [2, 7])
    assert_close(fit.coef, rk.solve(X[kept], Y[kept, 0], 1.0, prior_precision=prior).coef)


def test_a_free_direction_that_x_does_not_see_is_flagged(data):
    (X, Y, _), prior = data, differences(1).T @ differences(1)
    with pytest.warns(rk.RankWarning):
        fit = rk.solve(X - X.mean(1, keepdims=True), Y[:, 0], 1.0, prior_precision=prior)
    assert abs(fit.coef.sum()) < 1e-10


def test_a_tiny_alpha_gives_the_smoothest_interpolant(data):
    (X, Y, _), prior = data, differences(1).T @ differences(1)
    fit = rk.solve(X, Y[:, 0], 1e-13, prior_precision=prior)
    conditions = np.block([[prior, X.T], [X, np.zeros((N, N))]])
    assert_close(fit.coef, np.linalg.solve(conditions, np.r_[np.zeros(P), Y[:, 0]])[:P], 1e-7)


@pytest.mark.parametrize(
    ("entry", "message"), [((300, 301), "symmetric"), ((5, 390), "symmetric"), ((9, 9), "negative")]
)
def test_a_bad_band_is_refused(data, entry, message):
    prior = differences(1).T @ differences(1)
    prior[entry] -= 1
    with pytest.raises(ValueError, match=message):
        rk.solve(data[0], data[1], 1.0, prior_precision=prior)
