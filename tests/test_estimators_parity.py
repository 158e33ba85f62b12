"""The same values, shapes and types as scikit-learn's, wherever those are accurate."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.base import is_classifier
from sklearn.model_selection import ShuffleSplit

import ridgekit as rk
from problems import assert_close, regression
from versions import has_sklearn

ALPHAS = [0.03, 2.0, 11.0, 300.0]
TIGHT = {"tol": 1e-13, "max_iter": 100_000}
# These describe the method, not the fit.
OWN = {"n_iter_", "solver_", "dual_gap_"}


def assert_alike(ours, theirs, tolerance, name):
    if name == "rank_":
        theirs = int(theirs)  # its type follows SciPy's version
    if name == "alpha_" and type(ours) is float and not has_sklearn("1.8"):
        theirs = float(theirs)
    assert type(ours) is type(theirs), name
    assert getattr(ours, "dtype", None) == getattr(theirs, "dtype", None), name
    if np.asarray(theirs).dtype.kind == "f":
        assert_close(ours, theirs, tolerance)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=name)


def compare(name, parameters, X, y, weights=None, tolerance=1e-8):
    if "cv" in parameters and not has_sklearn("1.7"):  # whose folds are scored without weights
        parameters, weights = {k: v for k, v in parameters.items() if k != "class_weight"}, None
    ours, theirs = (
        getattr(lib, name)(**parameters).fit(X, y, weights) for lib in (rk, linear_model)
    )
    for attribute in vars(theirs):
        if attribute.endswith("_") and attribute[0] != "_" and attribute != "singular_":
            value = getattr(ours, attribute)
            if attribute not in OWN:
                assert_alike(value, getattr(theirs, attribute), tolerance, attribute)
    for method in ["predict"] + ["decision_function"] * is_classifier(ours):
        assert_alike(getattr(ours, method)(X), getattr(theirs, method)(X), tolerance, method)
    return ours, theirs


def targets(Y):
    return Y[:, 0], Y[:, :1], Y


REGRESSORS = [
    ("LinearRegression", {}),
    ("Ridge", {"alpha": 3}),
    ("Ridge", {"alpha": np.array([0.5]), "solver": "svd"}),
    ("RidgeCV", {"alphas": ALPHAS, "store_cv_results": True}),
    ("RidgeCV", {"alphas": ALPHAS, "scoring": "neg_mean_absolute_error", "store_cv_results": True}),
    ("RidgeCV", {"alphas": ALPHAS, "cv": 3}),
    (
        "RidgeCV",
        {
            "alphas": ALPHAS,
            "cv": ShuffleSplit(2, test_size=6, random_state=0),
            "scoring": "explained_variance",
        },
    ),
    ("Lasso", {"alpha": 0.1, **TIGHT}),
    ("ElasticNet", {"alpha": 0.2, "l1_ratio": 0.3, **TIGHT}),
    (
        "ElasticNet",
        {"alpha": 0.2, "positive": True, "selection": "random", "random_state": 0, **TIGHT},
    ),
]


@pytest.mark.parametrize(("name", "parameters"), REGRESSORS)
@pytest.mark.parametrize("shape", [(40, 5), (18, 30)])
def test_regressors(rng, name, parameters, shape):
    X, Y = regression(rng, *shape, 3)
    options = [
        (True, None),
        (True, rng.uniform(0.5, 2, len(X))),
        (False, rng.uniform(0.5, 2, len(X))),
    ]
    for y, (fit_intercept, weights) in itertools.product(targets(Y), options):
        compare(name, {**parameters, "fit_intercept": fit_intercept}, X, y, weights)


@pytest.mark.parametrize(("name", "parameters"), REGRESSORS)
def test_forms_of_input(rng, name, parameters):
    if "store_cv_results" in parameters and not has_sklearn("1.9"):
        pytest.skip("scikit-learn < 1.9 gives cv_results_ another type")
    X, Y = regression(rng, 40, 5, 2)
    loose = {**parameters, "tol": 1e-6} if "tol" in parameters else parameters
    compare(name, loose, X.astype(np.float32), Y[:, 0].astype(np.float32), tolerance=1e-4)
    compare(name, parameters, pd.DataFrame(X, columns=list("abcde")), pd.Series(Y[:, 0]))
    compare(
        name,
        parameters,
        (9 * X).astype(int),
        (9 * Y).astype(int),
        None if "cv" in parameters or "scoring" in parameters else 2.5,
    )
    compare(name, parameters, X.tolist(), Y.tolist(), list(range(1, 41)))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *REGRESSORS,
        ("RidgeClassifier", {}),
        ("RidgeClassifierCV", {"cv": 3}),
        ("LinearRegression", {"positive": True}),
    ],
)
@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_array])
def test_sparse_equals_dense(rng, name, parameters, form):
    X, Y = regression(rng, 40, 6, 2)
    X[X < 0.5] = 0
    y, weights = Y[:, 0] > 1 if "Classifier" in name else Y, rng.uniform(0.5, 2, 40)
    sparse, dense = (getattr(rk, name)(**parameters).fit(x, y, weights) for x in (form(X), X))
    assert_close(sparse.coef_, dense.coef_)
    assert_close(sparse.predict(form(X)) + 0.0, dense.predict(X) + 0.0)


@pytest.mark.parametrize("p", [5, 90])
def test_singular_values(rng, p):
    X, Y = regression(rng, 40, p, 1)
    X[:, 1] = X[:, 0]
    ours, theirs = compare("LinearRegression", {}, X, Y, rng.uniform(0.5, 2, 40))
    assert_close(ours.singular_, theirs.singular_)
    assert ours.rank_ == theirs.rank_


@pytest.mark.parametrize("scoring", [None, "r2"])
def test_alpha_per_target(rng, scoring):
    X, Y = regression(rng, 40, 5, 3)
    Y += rng.standard_normal(Y.shape) * [0, 4, 40]
    options = {"alphas": ALPHAS, "scoring": scoring, "alpha_per_target": True}
    chosen = compare("RidgeCV", options, X, Y, rng.uniform(0.5, 2, 40))[0].alpha_
    assert len(set(chosen)) > 1
    compare("Ridge", {"alpha": chosen}, X, Y)
    ours = rk.RidgeCV(cv=4, **options).fit(X, Y)
    for t in range(3):
        alone = linear_model.RidgeCV(ALPHAS, cv=4).fit(X, Y[:, t])
        assert ours.alpha_[t] == alone.alpha_
        assert_close(ours.best_score_[t], alone.best_score_)
        assert_close(ours.coef_[t], alone.coef_)


@pytest.mark.parametrize("solver", ["cholesky", "lsqr", "sparse_cg", "sag", "saga"])
def test_every_solver_gives_the_exact_fit(rng, solver):
    X, Y = regression(rng, 40, 5, 2)
    ours = rk.Ridge(solver=solver, max_iter=1, tol=0.5).fit(X, Y)
    assert_close(ours.coef_, linear_model.Ridge().fit(X, Y).coef_)
    assert (ours.solver_, ours.n_iter_.tolist()) == ("cholesky", [1, 1])


def test_positive(rng):
    X, Y = regression(rng, 40, 8, 3)
    for y, weights in itertools.product(targets(Y), [None, rng.uniform(0.5, 2, 40)]):
        compare("LinearRegression", {"positive": True}, X, y, weights)
        ours = compare("Ridge", {"positive": True, "tol": 1e-8}, X, y, weights, 1e-4)[0]
        assert ours.coef_.min() == 0
    # L-BFGS-B gets no closer than above, but the penalty is also a set of extra rows.
    extended = np.vstack([X, 2 * np.eye(8)]), np.vstack([Y, np.zeros((8, 3))])
    exact = linear_model.LinearRegression(positive=True, fit_intercept=False).fit(*extended)
    assert_close(rk.Ridge(4, positive=True, fit_intercept=False).fit(X, Y).coef_, exact.coef_)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("RidgeClassifier", {"alpha": 2.0}),
        ("RidgeClassifier", {"fit_intercept": False, "class_weight": "balanced"}),
        (
            "RidgeClassifierCV",
            {"alphas": ALPHAS, "store_cv_results": True, "class_weight": "balanced"},
        ),
        ("RidgeClassifierCV", {"alphas": ALPHAS, "cv": 3}),
        (
            "RidgeClassifierCV",
            {"alphas": ALPHAS, "cv": 3, "scoring": "f1_macro", "class_weight": "balanced"},
        ),
    ],
)
def test_classifiers(rng, name, parameters):
    X, Y = regression(rng, 60, 5, 3)
    Y = Y - Y.mean(axis=0)
    labels = [Y[:, 0] > 0.5, np.array(["x", "y", "z"])[Y.argmax(axis=1)], (Y > 0).astype(int)]
    for y, weights in itertools.product(labels, [None, rng.uniform(0.5, 2, 60)]):
        compare(name, parameters, X, y, weights)


@pytest.mark.parametrize("kind", [float, object, np.uint8])
def test_kinds_of_label(rng, kind):
    if kind is np.uint8 and has_sklearn("1.8") and not has_sklearn("1.9"):
        pytest.skip("scikit-learn 1.8 fits other targets to unsigned labels")
    X, Y = regression(rng, 30, 5, 3)
    labels = np.array(["x", "y", "z"] if kind is object else [7, 0, 200], kind)
    compare("RidgeClassifier", {}, X, labels[(Y - Y.mean(axis=0)).argmax(axis=1)])


def test_classifier_scores_by_leave_one_out(rng):
    X, Y = regression(rng, 60, 5, 3)
    options = {"alphas": ALPHAS, "scoring": "accuracy", "store_cv_results": True}
    compare("RidgeClassifierCV", options, X, Y.argmax(axis=1), rng.uniform(0.5, 2, 60))


def test_lasso_attributes(rng):
    X, Y = regression(rng, 40, 8, 2)
    for y in targets(Y):
        ours, theirs = compare("Lasso", {"alpha": 0.4, **TIGHT}, X, y)
        for name in ("n_iter_", "dual_gap_", "sparse_coef_"):
            assert type(getattr(ours, name)) is type(getattr(theirs, name))
            assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_close(ours.sparse_coef_.toarray(), theirs.sparse_coef_.toarray(), 1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"alphas" if has_sklearn("1.9") else "n_alphas": 7, "l1_ratio": 1},
        {"alphas": [0.1, 1, 0.5], "positive": True, "coef_init": np.ones(8)},
    ],
)
def test_path(rng, options):
    X, Y = regression(rng, 40, 8, 2)
    for y in [Y[:, 0]] + [Y] * ("positive" not in options):
        ours, theirs = (
            lib.Lasso.path(X, y, return_n_iter=True, **options, **TIGHT)
            for lib in (rk, linear_model)
        )
        assert_close(ours[0], theirs[0])
        assert_close(ours[1], theirs[1], 1e-8)
        assert (ours[2].shape, len(ours[3])) == (theirs[2].shape, len(theirs[3]))
