"""KernelRidgeCV against refits in NumPy."""

import numpy as np
import pytest
from sklearn.metrics import get_scorer, make_scorer, r2_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit

import ridgekit as rk
from problems import assert_close

FEW, MANY = [1.0, 0.01, 0.1], np.geomspace(1e-3, 10, 7)
SHUFFLED = KFold(3, shuffle=True, random_state=0)


def curves(rng, n=24, k=2):
    X = rng.uniform(-2, 2, (n, 2))
    noise = np.linspace(0.02, 1, k) * rng.standard_normal((n, k))
    return X, np.sin(X @ rng.standard_normal((2, k))) + noise + 2


def predictions(K, Y, weights, train, test, centres, alpha, penalty, intercept):
    """Of a fit to the training rows."""
    if penalty == "function":
        design, right = K[np.ix_(train, train)] + alpha * np.diag(1 / weights[train]), Y[train]
        ones = np.ones((len(train), int(intercept)))
        bordered = np.block([[design, ones], [ones.T, np.zeros((int(intercept),) * 2)]])
        coef = np.linalg.solve(bordered, np.vstack([right, np.zeros((int(intercept), Y.shape[1]))]))
        return np.hstack([K[:, train], np.ones((len(K), int(intercept)))])[test] @ coef
    Z = np.hstack([K[:, centres], np.ones((len(K), int(intercept)))])
    penalties = np.diag(alpha * (np.arange(Z.shape[1]) < len(centres)))
    weighted = Z[train].T * weights[train]
    return Z[test] @ np.linalg.solve(weighted @ Z[train] + penalties, weighted @ Y[train])


def held_out(X, Y, weights, cv, gamma, alpha, penalty="function", intercept=False):
    """The test rows of each split, with their predictions."""
    K = rbf_kernel(X, gamma=gamma)
    for train, test in (cv or LeaveOneOut()).split(X):
        centres, used = train if cv else np.arange(len(X)), train[weights[train] > 0]
        yield test, predictions(K, Y, weights, used, test, centres, alpha, penalty, intercept)


def pooled_squares(Y, weights, splits):
    tests, values = map(np.concatenate, zip(*splits, strict=True))
    return np.average((Y[tests] - values) ** 2, axis=0, weights=weights[tests])


@pytest.mark.parametrize("cv", [None, SHUFFLED, TimeSeriesSplit(2)])
@pytest.mark.parametrize("penalty", ["function", "coefficients"])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("alphas", "spread"), [(FEW, 2), (MANY, 2), (MANY, 1e4)])
def test_errors_equal_refits(rng, cv, penalty, intercept, alphas, spread):
    X, Y = curves(rng)
    weights = spread ** rng.uniform(-0.5, 0.5, len(X)) * (np.arange(len(X)) != 17)
    gammas, shared = [0.2, 1.5], {"kernel": "rbf", "penalty": penalty, "fit_intercept": intercept}
    search = rk.KernelRidgeCV(alphas, gammas=gammas, cv=cv, alpha_per_target=True, **shared)
    search.fit(X, Y, weights)
    errors = np.array(
        [
            [
                pooled_squares(Y, weights, held_out(X, Y, weights, cv, g, a, penalty, intercept))
                for a in alphas
            ]
            for g in gammas
        ]
    )
    assert_close(search.cv_errors_, errors.mean(axis=2), 1e-8)
    best = errors.min(axis=1).mean(axis=1).argmin()
    assert search.gamma_ == gammas[best]
    np.testing.assert_array_equal(search.alpha_, np.take(alphas, errors[best].argmin(axis=0)))
    assert_close(search.best_score_, -errors[best].min(axis=0), 1e-8)
    refit = rk.KernelRidge(search.alpha_, gamma=search.gamma_, **shared).fit(X, Y, weights)
    for found, expected in zip(
        search.predict(X + 0.1, return_std=True),
        refit.predict(X + 0.1, return_std=True),
        strict=True,
    ):
        assert_close(found, expected, 1e-8)


def correlation(y, values, sample_weight):
    moments = np.cov(y, values, aweights=sample_weight)
    return moments[0, 1] / np.sqrt(moments[0, 0] * moments[1, 1])


@pytest.mark.parametrize("cv", [None, SHUFFLED, TimeSeriesSplit(2)])
@pytest.mark.parametrize("alphas", [FEW, MANY])
@pytest.mark.parametrize(
    "scoring", ["correlation", "r2", "explained_variance", make_scorer(r2_score)]
)
def test_scorers(rng, cv, alphas, scoring):
    X, Y = curves(rng)
    weights = rng.uniform(0.5, 2, len(X)) * (np.arange(len(X)) != 17)
    metric = correlation if scoring == "correlation" else get_scorer(scoring)._score_func

    def score(alpha):
        splits = list(held_out(X, Y, weights, cv, 0.5, alpha, intercept=True))
        splits = splits if cv else [tuple(map(np.concatenate, zip(*splits, strict=True)))]
        return np.mean(
            [
                metric(Y[test, t], values[:, t], sample_weight=weights[test])
                for test, values in splits
                for t in range(2)
            ]
        )

    search = rk.KernelRidgeCV(alphas, gammas=[0.5], cv=cv, scoring=scoring, fit_intercept=True)
    scores = np.array([score(alpha) for alpha in alphas])
    assert_close(-search.fit(X, Y, weights).cv_errors_[0], scores, 1e-8)
    assert search.alpha_ == alphas[scores.argmax()]


@pytest.mark.parametrize("cv", [None, SHUFFLED])
def test_many_targets_on_a_precomputed_kernel(rng, cv):
    X, Y = curves(rng, 40, 300)
    ones = np.ones(40)
    search = rk.KernelRidgeCV(
        MANY, kernel="precomputed", cv=cv, alpha_per_target=True, fit_intercept=True
    ).fit(rbf_kernel(X, gamma=0.5), Y)
    errors = [
        pooled_squares(Y, ones, held_out(X, Y, ones, cv, 0.5, a, intercept=True)) for a in MANY
    ]
    assert_close(search.best_score_, -np.min(errors, axis=0), 1e-8)


@pytest.mark.parametrize("cv", [SHUFFLED, TimeSeriesSplit(2)])
@pytest.mark.parametrize("scoring", [None, "correlation", "explained_variance"])
def test_a_lost_alpha_is_never_chosen(rng, cv, scoring):
    X, Y = curves(rng)
    search = rk.KernelRidgeCV([1e-30, 1.0], kernel="linear", cv=cv, scoring=scoring).fit(X, Y)
    assert (search.alpha_, search.cv_errors_[0, 0]) == (1, np.inf)
