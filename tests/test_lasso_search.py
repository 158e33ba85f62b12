"""LassoCV and ElasticNetCV against scikit-learn's, and paths against single fits."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from sklearn import linear_model
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import ridgekit as rk
from problems import assert_close
from versions import has_sklearn

CONVERGED = {"tol": 1e-13, "max_iter": 100_000}


def few_matter(rng, n, p, shared=0.5):
    X = rng.standard_normal((n, p)) + shared * rng.standard_normal((n, 1)) + rng.normal(size=p)
    return X, X[:, :4] @ [2, -1, 0.5, 1] + rng.standard_normal(n) + 3


def assert_same_search(name, X, y, weights=None, **parameters):
    if isinstance(parameters["alphas"], int) and not has_sklearn("1.7"):
        parameters["n_alphas"] = parameters.pop("alphas")
    ours = getattr(rk, name)(**parameters).fit(X, y, weights)
    theirs = getattr(linear_model, name)(**parameters, **CONVERGED).fit(X, y, weights)
    for attribute in ("alphas_", "mse_path_", "alpha_", "coef_", "intercept_"):
        assert np.shape(getattr(ours, attribute)) == np.shape(getattr(theirs, attribute))
        assert_close(getattr(ours, attribute), getattr(theirs, attribute), 1e-8)
    assert getattr(ours, "l1_ratio_", None) == getattr(theirs, "l1_ratio_", None)
    assert {name for name in vars(theirs) if name[0] != "_"} <= vars(ours).keys()


@pytest.mark.parametrize("shape", [(80, 12), (30, 60)])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("LassoCV", {}),
        ("LassoCV", {"positive": True, "fit_intercept": False}),
        ("LassoCV", {"alphas": [0.1, 1, 0.3], "cv": TimeSeriesSplit(2)}),
        ("ElasticNetCV", {"cv": ShuffleSplit(3, train_size=0.6, test_size=0.2, random_state=0)}),
        ("ElasticNetCV", {"l1_ratio": [0.2, 0.9, 1], "cv": KFold(3, shuffle=True, random_state=0)}),
        ("ElasticNetCV", {"l1_ratio": [0.3, 0.7], "alphas": [0.5]}),
    ],
)
def test_equals_scikit_learn(rng, shape, is_sparse, name, parameters):
    X, y = few_matter(rng, *shape)
    X = sp.csr_matrix(X * (abs(X) > 0.7)) if is_sparse else X
    assert_same_search(name, X, y, **{"alphas": 12, "eps": 0.03} | parameters)


@pytest.mark.parametrize("shape", [(80, 12), (30, 60)])
def test_weights_and_repeated_rows(rng, backend, shape):
    X, y = few_matter(rng, *shape)
    weights = rng.integers(0, 4, len(y)).astype(float)
    bootstrap = [(rng.integers(20, size=25), np.arange(20, 30)) for _ in range(2)]
    for cv in (3, bootstrap):
        assert_same_search("LassoCV", X, y, weights, alphas=10, eps=0.05, cv=cv)


@pytest.mark.skipif(has_sklearn("1.9"), reason="scikit-learn 1.9 has no n_alphas")
@pytest.mark.parametrize("count", [0, 2.5, "many"])
def test_a_bad_n_alphas_is_refused(rng, count):
    with pytest.raises((TypeError, ValueError), match="n_alphas"):
        rk.LassoCV(n_alphas=count).fit(*few_matter(rng, 20, 4))


def test_groups_are_routed(rng):
    X, y = few_matter(rng, 40, 6)
    groups = np.arange(40) % 7
    with sklearn.config_context(enable_metadata_routing=True):
        routed = rk.LassoCV(cv=GroupKFold(3)).fit(X, y, groups=groups)
    listed = rk.LassoCV(cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y)
    np.testing.assert_array_equal(routed.mse_path_, listed.mse_path_)


def test_offsets_and_types_change_nothing(rng):
    X, y = few_matter(rng, 60, 8)
    X = np.round(8 * X)
    plain = rk.LassoCV(alphas=20).fit(X, y)
    for other in (X + 2.0**30, np.asfortranarray(X, np.int16)):
        assert_close(rk.LassoCV(alphas=20).fit(other, y).mse_path_, plain.mse_path_, 1e-6)
    single = rk.LassoCV(alphas=20).fit(X.astype(np.float32), y)
    assert single.coef_.dtype == np.float32
    assert_close(single.coef_, plain.coef_, 1e-6)


@pytest.mark.parametrize("shape", [(300, 120), (60, 200)])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize("shared", [0, 5])
def test_every_fit_of_a_path_is_optimal(rng, shape, l1_ratio, shared):
    """Coefficients come and go, so the factor that the path keeps is updated both ways."""
    X, y = few_matter(rng, *shape, shared)
    alphas, coefs, _ = rk.ElasticNet.path(X, y, l1_ratio=l1_ratio, alphas=60, eps=1e-4)
    slopes = X.T @ (y[:, None] - X @ coefs) / len(y) - alphas * (1 - l1_ratio) * coefs
    slopes /= alphas * l1_ratio
    assert abs(slopes - np.sign(coefs))[coefs != 0].max() < 1e-7
    assert abs(slopes).max() < 1 + 1e-7


@pytest.mark.parametrize("alpha", [0.3, 0.002])
@pytest.mark.parametrize("order", "CF")
def test_a_tall_fit_without_the_whole_gram_matrix(rng, alpha, order):
    X, y = few_matter(rng, 900, 450)
    X, weights = np.asarray(X, order=order), rng.uniform(0.5, 2, 900)
    fit = rk.Lasso(alpha).fit(X, y, weights)
    slopes = X.T @ (weights * (y - fit.predict(X))) / weights.sum() / alpha
    assert abs(slopes - np.sign(fit.coef_))[fit.coef_ != 0].max() < 1e-8
    assert abs(slopes).max() < 1 + 1e-8


def test_what_is_refused(rng):
    X, y = few_matter(rng, 30, 5)
    with pytest.raises(ValueError, match="use MultiTaskLassoCV"):
        rk.LassoCV().fit(X, X)
    with pytest.raises(ValueError, match="not supported for l1_ratio=0"):
        rk.ElasticNetCV(l1_ratio=0).fit(X, y)
    with pytest.raises(ValueError, match="l1_ratio holds 2"):
        rk.ElasticNetCV(l1_ratio=[0.5, 2]).fit(X, y)
    with pytest.raises(ValueError, match="training rows of split 0"):
        rk.LassoCV(cv=2).fit(X, y, np.arange(30) < 15)
