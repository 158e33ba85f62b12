"""Searches over alpha on the shapes and data that are hardest for them."""

import himalaya.kernel_ridge
import himalaya.scoring
import numpy as np
import pytest
from sklearn import linear_model

import ridgekit as rk
from workloads import regression

ALPHAS = np.geomspace(1e-6, 1e3, 20)


def eigh_path(X, y, alphas):
    values, vectors = np.linalg.eigh(X.T @ X)
    return (vectors.T @ (X.T @ y) / (values + alphas[:, None])) @ vectors.T


def eigh_leave_one_out(X, y, alphas):
    values, vectors = np.linalg.eigh(X.T @ X)
    along, variances = X @ vectors, 1 / (values[:, None] + alphas)
    residuals = y[:, None] - along @ (variances * (y @ along)[:, None])
    return ((residuals / (1 - along**2 @ variances)) ** 2).mean(axis=0)


def falling_spectrum(rng, n, p):
    """Singular values that fall as 1 / j² from √n."""
    left, right = (np.linalg.qr(rng.standard_normal((rows, p)))[0] for rows in (n, p))
    X = left * (np.sqrt(n) / np.arange(1, p + 1) ** 2) @ right
    return X, X @ rng.standard_normal(p) + 0.01 * rng.standard_normal(n)


@pytest.mark.parametrize("scoring", [None, "neg_mean_squared_error"])
def test_many_targets(race, rng, scoring):
    n, p, k, alphas = 2000, 3000, 5000, np.geomspace(1, 1e7, 15)
    X = rng.standard_normal((n, p), np.float32)
    Y = X @ rng.standard_normal((p, k), np.float32) / 50 + rng.standard_normal((n, k), np.float32)
    score = himalaya.scoring.l2_neg_loss if scoring else himalaya.scoring.r2_score
    peer = himalaya.kernel_ridge.KernelRidgeCV(
        alphas, cv=5, fit_intercept=True, solver_params={"score_func": score}
    )
    ours = rk.RidgeCV(alphas, cv=5, alpha_per_target=True, scoring=scoring)
    race(
        f"RidgeCV, 5 folds, float32 {n:,} × {p:,}, k = {k:,}, {scoring or 'R²'} for each",
        # Near ties fall either way in float32, so the choices are compared on average.
        lambda: np.log(ours.fit(X, Y).alpha_).mean(),
        {"himalaya": lambda: np.log(peer.fit(X, Y).best_alphas_).mean()},
        2,
        tolerance=1e-3,
        most_memory=600e6,
    )


def test_leave_one_out_near_a_square(race, rng):
    X, y, _ = regression(rng, 1010, 1000, 1)
    y, alphas = y.ravel(), np.geomspace(1e-2, 1e4, 20)
    race(
        "Leave-one-out 1,010 × 1,000",
        lambda: rk.cross_validate(X, y, alphas).errors[:, 0],
        {"NumPy eigh": lambda: eigh_leave_one_out(X, y, alphas)},
        1.2,
    )


def test_levels_seen_once(race, rng):
    levels = rng.permutation(np.concatenate([rng.integers(0, 100, 4900), np.arange(100, 200)]))
    X, y = np.eye(200)[levels], rng.standard_normal(200)[levels] + rng.standard_normal(5000)
    race(
        "RidgeCV, one-hot 5,000 × 200 with 100 levels seen once",
        lambda: rk.RidgeCV(ALPHAS).fit(X, y).coef_,
        {"scikit-learn": lambda: linear_model.RidgeCV(ALPHAS).fit(X, y).coef_},
        3,
    )


def test_path_on_a_falling_spectrum(race, rng):
    X, y = falling_spectrum(rng, 10_000, 200)
    race(
        "solve_path 10,000 × 200, singular values j⁻²",
        lambda: rk.solve_path(X, y, ALPHAS).coef,
        {"NumPy eigh": lambda: eigh_path(X, y, ALPHAS)},
        0.5,
        tolerance=1e-5,
    )


def test_leave_one_out_on_a_falling_spectrum(race, rng):
    X, y = falling_spectrum(rng, 10_000, 200)
    race(
        "Leave-one-out 10,000 × 200, singular values j⁻²",
        lambda: rk.cross_validate(X, y, ALPHAS).errors[:, 0],
        {"NumPy eigh": lambda: eigh_leave_one_out(X, y, ALPHAS)},
        1,
    )


@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize("scoring", ["neg_mean_absolute_error", "correlation"])
def test_named_scorer(race, rng, scoring, cv):
    X, Y, _ = regression(rng, 20_000, 300, 3)
    race(
        f"RidgeCV, {f'{cv} folds' if cv else 'leave-one-out'}, 20,000 × 300, k = 3, {scoring}",
        lambda: rk.RidgeCV(ALPHAS, cv=cv, scoring=scoring).fit(X, Y),
        {"itself with the default score": lambda: rk.RidgeCV(ALPHAS, cv=cv).fit(X, Y)},
        1 / 1.5,
        tolerance=None,
    )


def test_classifier_by_folds(race, rng):
    X, Y, _ = regression(rng, 20_000, 300, 3)
    labels = Y.argmax(axis=1)
    race(
        "RidgeClassifierCV, 5 folds, 20,000 × 300, 3 classes",
        lambda: rk.RidgeClassifierCV(ALPHAS, cv=5).fit(X, labels),
        {"itself as RidgeCV": lambda: rk.RidgeCV(ALPHAS, cv=5).fit(X, Y)},
        1 / 1.5,
        tolerance=None,
    )
