"""BandedRidgeCV against NumPy and himalaya, on the same candidates and folds."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit

import ridgekit as rk
from problems import assert_close

CANDIDATES = np.array([[1, 1, 1], [2.8, 0.2, 0], [1e-9, 0.3, 2.7], [0.3, 2.4, 0.3]]) / 3
FEW, MANY = np.array([30, 0.3, 3]), np.geomspace(0.1, 1e3, 6)


def banded(rng, n, p, k):
    """Each target depends on one band. The bands' columns are interleaved."""
    X, bands = rng.standard_normal((n, p)) + rng.normal(size=p), np.arange(p) % 3
    coef = rng.standard_normal((p, k)) * (bands[:, None] == np.arange(k) % 3)
    return X, X @ coef + rng.standard_normal((n, k)) + 5, bands


def fit_by_svd(X, Y, weights, penalties, intercept):
    means = [np.average(Z, axis=0, weights=weights) * intercept for Z in (X, Y)]
    roots, scales = np.sqrt(weights)[:, None], penalties**-0.5
    U, s, Vt = np.linalg.svd(roots * (X - means[0]) * scales, full_matrices=False)
    coef = (scales * Vt).T * (s / (s**2 + 1)) @ (U.T @ (roots * (Y - means[1])))
    return coef, means[1] - means[0] @ coef


def assert_is_best(search, X, Y, weights, tolerance):
    splits = list((search.cv or LeaveOneOut()).split(X))
    with np.errstate(divide="ignore"):
        grid = search.alphas[None, :, None] / CANDIDATES[:, None, :]
    errors = np.zeros((*grid.shape[:2], Y.shape[1]))
    for index in np.ndindex(grid.shape[:2]):
        for train, test in splits:
            coef, levels = fit_by_svd(
                X[train], Y[train], weights[train], grid[index][search.bands], search.fit_intercept
            )
            errors[index] += weights[test] @ (Y[test] - X[test] @ coef - levels) ** 2
    errors /= sum(weights[test].sum() for _, test in splits)
    np.testing.assert_allclose(-search.cv_scores_, errors.min(axis=1), rtol=100 * tolerance)
    best = grid.reshape(-1, 3)[errors.reshape(-1, Y.shape[1]).argmin(axis=0)]
    np.testing.assert_array_equal(search.alphas_, best)
    for t in range(min(Y.shape[1], 9)):
        coef, levels = fit_by_svd(
            X, Y[:, [t]], weights, best[t, search.bands], search.fit_intercept
        )
        assert_close(search.coef_[t], coef[:, 0], tolerance)
        assert_close(search.predict(X)[:, t], X @ coef[:, 0] + levels, 10 * tolerance)
        assert not search.coef_[t, np.isinf(best[t, search.bands])].any()


@pytest.mark.parametrize("shape", [(60, 9), (24, 45)])
@pytest.mark.parametrize("cv", [None, KFold(4, shuffle=True, random_state=0), TimeSeriesSplit(2)])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("alphas", [FEW, MANY])
def test_equals_numpy(rng, shape, cv, intercept, alphas):
    X, Y, bands = banded(rng, *shape, 5)
    weights = rng.uniform(0.5, 2, len(X)) * (np.arange(len(X)) != 13)
    search = rk.BandedRidgeCV(bands, alphas, candidates=CANDIDATES, cv=cv, fit_intercept=intercept)
    assert_is_best(search.fit(X, Y, weights), X, Y, weights, 1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-6)])
@pytest.mark.parametrize("shape", [(120, 12), (50, 90)])
def test_many_targets(rng, backend, dtype, tolerance, shape):
    X, Y, bands = banded(rng, *shape, 250)
    X = X.astype(dtype)
    search = rk.BandedRidgeCV(bands, MANY, candidates=CANDIDATES, cv=KFold(3)).fit(X, Y)
    assert search.coef_.dtype == dtype
    assert_is_best(search, X.astype(float), Y, np.ones(len(X)), tolerance)


@pytest.mark.parametrize("scale", [1e2, 1e5])
def test_a_kernel_that_would_lose_digits(rng, scale):
    X, Y, bands = banded(rng, 24, 45, 3)
    X[:, :2] *= scale
    search = rk.BandedRidgeCV(bands, MANY, candidates=CANDIDATES, cv=KFold(3)).fit(X, Y)
    assert_is_best(search, X, Y, np.ones(24), 1e-9)


@pytest.mark.parametrize("shape", [(80, 12), (30, 60)])
@pytest.mark.parametrize("scoring", [None, "r2", "correlation", "explained_variance"])
def test_one_candidate_is_a_prior_of_ridge(rng, shape, scoring):
    X, Y, bands = banded(rng, *shape, 4)
    ours = rk.BandedRidgeCV(bands, MANY, candidates=CANDIDATES[3:], scoring=scoring).fit(X, Y)
    ridge = rk.RidgeCV(
        MANY,
        cv=5,
        scoring=scoring or "neg_mean_squared_error",
        alpha_per_target=True,
        prior_precision=1 / CANDIDATES[3, bands],
    ).fit(X, Y)
    assert_close(ours.best_score_, ridge.best_score_, 1e-9)
    assert_close(ours.coef_, ridge.coef_, 1e-9)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", [(80, 12), (30, 60)])
def test_equals_himalaya(rng, shape):
    himalaya = pytest.importorskip("himalaya.ridge")
    X, Y, bands = banded(rng, *shape, 6)
    candidates = CANDIDATES[[0, 2, 3]]
    ours = rk.BandedRidgeCV(bands, MANY, candidates=candidates, fit_intercept=False).fit(X, Y)
    theirs = himalaya.GroupRidgeCV(
        groups=bands,
        cv=KFold(5),
        solver_params={"n_iter": candidates, "alphas": MANY, "progress_bar": False},
    ).fit(X, Y)
    assert_close(np.log(ours.alphas_), -theirs.deltas_.T, 1e-6)
    assert_close(ours.predict(X), theirs.predict(X), 1e-6)


def test_forms_of_input(rng):
    X, Y, bands = banded(rng, 30, 36, 3)
    names = np.array(["c", "a", "b"])[bands]
    search = rk.BandedRidgeCV(names, MANY, candidates=6, random_state=0).fit(X, Y)
    assert search.bands_.tolist() == ["a", "b", "c"]
    assert_close(search.candidates_.sum(axis=1), np.ones(6))
    expected = pickle.loads(pickle.dumps(search))
    for other in (sp.csr_array(X), np.asfortranarray(X), pd.DataFrame(X), X + 1e5):
        assert_close(search.fit(other, Y).coef_, expected.coef_, 1e-8)
    assert_close(search.fit(X, Y[:, 1]).coef_, expected.coef_[1], 1e-9)
    assert search.alphas_.shape == (1, 3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bands": [0, 1]}, "X has 6 columns"),
        ({"bands": [0, 1, 2, np.nan, 1, 2]}, "missing label"),
        ({"bands": pd.Series([*"aabbc", None], dtype="string")}, "missing label"),
        ({"alphas": [1, 0]}, "must be positive"),
        ({"candidates": [[1, 1]]}, "rows of 3 weights"),
        ({"candidates": [[1, -1, 1]]}, "at least 0"),
        ({"candidates": [[0, 0, 0]]}, "not all 0"),
    ],
)
def test_what_is_refused(rng, parameters, message):
    X, Y, bands = banded(rng, 20, 6, 2)
    with pytest.raises(ValueError, match=message):
        rk.BandedRidgeCV(**{"bands": bands} | parameters).fit(X, Y)


def test_a_list_of_labels_is_never_rounded(rng):
    X, Y, bands = banded(rng, 20, 6, 2)
    names = [5, 2**63 + 1, 2**63 + 2]
    search = rk.BandedRidgeCV([names[j] for j in bands], candidates=2).fit(X, Y)
    assert search.bands_.tolist() == names
    with pytest.raises(TypeError, match="hashed and sorted"):
        rk.BandedRidgeCV([1, "1"] * 3).fit(X, Y)


def test_labelled_bands_and_candidates_are_matched_by_name(rng):
    X, Y, bands = banded(rng, 30, 6, 3)
    X = pd.DataFrame(X, columns=list("uvwxyz"))
    labels = pd.Series(np.array(list("abc"))[bands], X.columns)
    candidates = pd.DataFrame(CANDIDATES, columns=list("abc"))

    def fit(bands, candidates):
        return rk.BandedRidgeCV(bands, MANY, candidates=candidates).fit(X, Y).cv_scores_

    expected = fit(bands, CANDIDATES)
    assert_close(fit(labels.iloc[::-1], CANDIDATES), expected)
    assert_close(fit(labels, candidates[["b", "c", "a"]]), expected)
    assert_close(fit(labels.reset_index(drop=True), pd.DataFrame(CANDIDATES)), expected)
    with pytest.raises(ValueError, match="missing 'u'; unknown 't'"):
        fit(labels.rename({"u": "t"}), CANDIDATES)
    with pytest.raises(ValueError, match="missing 'c'; unknown 'd'"):
        fit(labels, candidates.rename(columns={"c": "d"}))
