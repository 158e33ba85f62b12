"""The estimators within scikit-learn: its checks, its meta-estimators and its messages."""

import pickle
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from sklearn import kernel_ridge, linear_model
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError
from sklearn.metrics import get_scorer, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils import estimator_checks

import ridgekit as rk
from problems import assert_close, regression
from ridgekit.estimators import _all
from versions import has_sklearn, needs_sklearn

NAMES = [
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "Lasso",
    "ElasticNet",
    "LassoCV",
    "ElasticNetCV",
    "BayesianRidge",
]
each_class = pytest.mark.parametrize("name", NAMES)
# The parameters that scikit-learn has since dropped, or given another default or rule.
REVISED = set() if has_sklearn("1.9") else {"alpha", "alphas", "n_alphas"}
REVISED |= set() if has_sklearn("1.7") else {"store_cv_results", "store_cv_values"}


def problem(rng, name, n=30, p=4):
    X, Y = regression(rng, n, p, 1)
    return X, (Y[:, 0] > np.median(Y)).astype(int) if "Classifier" in name else Y[:, 0]


CHECKS = estimator_checks.parametrize_with_checks(
    [getattr(rk, name)() for name in _all.__all__] + [rk.RidgeCV(cv=3)]
)


@pytest.mark.filterwarnings("ignore:The least populated class")
# scikit-learn < 1.9 gives a generator, which pytest deprecates.
@pytest.mark.parametrize(CHECKS.args[0], list(CHECKS.args[1]), **CHECKS.kwargs)
def test_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


@pytest.mark.filterwarnings("ignore:partial_fit after fit")
@each_class
def test_column_names(rng, name):
    estimator_checks.check_dataframe_column_names_consistency(name, getattr(rk, name)())
    X, y = problem(rng, name)
    estimator = getattr(rk, name)().fit(pd.DataFrame(X, columns=list("abcd")), y)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        estimator.predict(X)
    assert not hasattr(estimator.fit(X, y), "feature_names_in_")


@each_class
def test_parameters_and_methods_are_scikit_learns(name):
    ours, theirs = getattr(rk, name)(), getattr(linear_model, name)()
    defaults = {item for item in theirs.get_params().items() if item[0] not in REVISED}
    assert defaults <= ours.get_params().items()
    # `param` is a loop variable that a class body of scikit-learn's leaves behind.
    assert {member for member in dir(theirs) if member[0] != "_"} - {"param"} <= set(dir(ours))
    assert ours.get_params().keys() - REVISED <= ours._rules.keys()


@pytest.mark.parametrize("name", [*NAMES, "KernelRidge"])
def test_each_is_an_instance_of_its_namesake(name):
    module = kernel_ridge if name == "KernelRidge" else linear_model
    assert isinstance(getattr(rk, name)(), getattr(module, name))


def test_ransac_knows_how_many_rows_least_squares_needs(rng):
    X, y = problem(rng, "LinearRegression", 60, 2)
    y[:5] += 50
    ours, theirs = (
        linear_model.RANSACRegressor(lib.LinearRegression(), random_state=0).fit(X, y)
        for lib in (rk, linear_model)
    )
    assert_close(ours.estimator_.coef_, theirs.estimator_.coef_)


def test_scikit_learn_is_imported_on_first_use():
    code = (
        "import sys, ridgekit as rk; assert 'Ridge' in dir(rk) and not hasattr(rk, 'Rigde');"
        "assert 'sklearn' not in sys.modules; rk.Ridge; assert 'sklearn' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@each_class
def test_pickle_and_clone(rng, name):
    X, y = problem(rng, name)
    fitted = getattr(rk, name)(fit_intercept=False).fit(X, y)
    saved = pickle.dumps(fitted, protocol=0)
    assert f"cridgekit\n{name}\n".encode() in saved
    assert b"ridgekit." not in saved
    np.testing.assert_array_equal(pickle.loads(saved).predict(X), fitted.predict(X))
    with pytest.raises(NotFittedError):
        clone(fitted).predict(X)
    np.testing.assert_array_equal(clone(fitted).fit(X, y).coef_, fitted.coef_)


def test_grid_search_over_a_pipeline_in_two_processes(rng):
    X, y = problem(rng, "Ridge", 80, 3)
    grid = {"ridge__alpha": [0.1, 30], "polynomialfeatures__degree": [1, 2]}
    ours, theirs = (
        GridSearchCV(
            make_pipeline(PolynomialFeatures(), StandardScaler(), ridge), grid, n_jobs=jobs
        ).fit(X, y + X[:, 0] ** 2)
        for ridge, jobs in [(rk.Ridge(), 2), (linear_model.Ridge(), 1)]
    )
    assert ours.best_params_ == theirs.best_params_
    assert_close(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@each_class
def test_weights_are_routed_to_fit(rng, routing, name):
    X, y = problem(rng, name)
    weights = rng.uniform(0.1, 3, len(y))
    estimator = (
        getattr(rk, name)()
        .set_fit_request(sample_weight=True)
        .set_score_request(sample_weight=False)
    )
    runs = cross_validate(
        estimator,
        X,
        y,
        cv=2,
        params={"sample_weight": weights},
        return_estimator=True,
        return_indices=True,
    )
    train = runs["indices"]["train"][0]
    assert_close(
        runs["estimator"][0].coef_, clone(estimator).fit(X[train], y[train], weights[train]).coef_
    )


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
@pytest.mark.parametrize("scoring", ["default", "weighted", "unweighted", "custom"])
def test_metadata_is_routed_to_the_splitter_and_scorer(rng, routing, cv, scoring):
    X, y = problem(rng, "RidgeCV")
    params = {"sample_weight": rng.uniform(0.1, 3, 30)} | (
        {"groups": np.arange(30) % 7} if cv else {}
    )
    scorer = None
    if scoring == "custom":
        scorer = make_scorer(lambda y, guess, cost: -cost @ abs(y - guess)).set_score_request(
            cost=True
        )
        params["cost"] = rng.uniform(size=30)
    elif scoring != "default":
        scorer = get_scorer("neg_mean_absolute_error").set_score_request(
            sample_weight=scoring == "weighted"
        )
    ours, theirs = (
        lib.RidgeCV(cv=cv, scoring=scorer).fit(X, y, **params) for lib in (rk, linear_model)
    )
    assert ours.alpha_ == theirs.alpha_
    assert_close(ours.best_score_, theirs.best_score_)


def test_metadata_that_has_nowhere_to_go(rng):
    X, y = problem(rng, "RidgeCV")
    with pytest.raises(ValueError, match="enable_metadata_routing=True"):
        rk.RidgeCV(cv=3).fit(X, y, groups=y)
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(UnsetMetadataPassedError):
            rk.RidgeCV(scoring=get_scorer("r2").set_score_request(sample_weight=None)).fit(
                X, y, abs(y)
            )
        assert "check_input" not in rk.Lasso().get_metadata_routing().fit.requests


def assert_same_error(name, call, **parameters):
    messages = []
    for lib in (rk, linear_model):
        with pytest.raises((ValueError, TypeError)) as caught:
            call(getattr(lib, name)(**parameters))
        # scikit-learn lists the options in the order of a set, and names an inner class.
        text = re.sub(r"\{(.*)\}", lambda m: str(sorted(m[1].split(", "))), str(caught.value))
        text = text.replace("_RidgeGCV", name).replace("\"'correlation'\", ", "")  # ours alone
        text = text.replace("numpy.bool_", "numpy.bool")  # as NumPy 1 calls it
        messages.append(
            (text, isinstance(caught.value, TypeError), isinstance(caught.value, ValueError))
        )
    assert messages[0] == messages[1]


@each_class
def test_messages_for_bad_parameters(rng, name):
    X, y = problem(rng, name)
    for parameter in getattr(linear_model, name)().get_params().keys() - REVISED:
        for value in ("nonsense", -1.5, np.nan, np.inf):
            assert_same_error(name, lambda e: e.fit(X, y), **{parameter: value})


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        pytest.param("Ridge", {"alpha": [1, 2]}, marks=needs_sklearn("1.9", "takes no list")),
        ("RidgeCV", {"alphas": [1, 0]}),
        ("RidgeCV", {"alphas": [-1.0], "cv": 3}),
        ("RidgeCV", {"alphas": [1, "2"]}),
        ("RidgeCV", {"cv": 3, "store_cv_results": True}),
        ("RidgeCV", {"cv": 31}),
    ],
)
def test_messages_for_parameters_that_do_not_suit(rng, name, parameters):
    X, y = problem(rng, name)
    assert_same_error(name, lambda e: e.fit(X, y), **parameters)


def spoilt(values, bad):
    values = values.astype(float)
    values.flat[5] = bad
    return values


@each_class
def test_messages_for_bad_data(rng, name):
    X, y = problem(rng, name)
    ones = np.ones(30)
    for arguments in [
        (spoilt(X, np.inf), y),
        (spoilt(X, np.inf), y, np.arange(30) != 1),
        (sp.csr_array(spoilt(X, np.inf)), y),
        (X, spoilt(y, np.nan)),
        (X, spoilt(y, np.nan), np.arange(30) != 5),
        (X, None),
        (X[:, 0], y),
        (X[:0], y[:0]),
        (X[:, :0], y),
        (X, y[1:]),
        (X + 1j, y),
        (X, y, ones[1:]),
        *([(X, y, X), (X, y, 0 * ones)] if has_sklearn("1.9") else []),
        (X, y, spoilt(ones, np.nan)),
    ]:
        assert_same_error(name, lambda e, arguments=arguments: e.fit(*arguments))
    for new in (spoilt(X, np.inf), X[:, 1:], X[0], X[:0]):
        assert_same_error(name, lambda e, new=new: e.fit(X, y).predict(new))
    assert_same_error(name, lambda e: e.predict(X))
    with pytest.raises(ValueError, match=f"Input X contains NaN.\n{name} does not accept"):
        getattr(rk, name)().fit(spoilt(X, np.nan), y)
    with pytest.raises(ValueError, match="Negative values in data passed to `sample_weight`"):
        getattr(rk, name)().fit(X, y, spoilt(ones, -1))


@pytest.mark.parametrize("parameters", [{"solver": "lbfgs"}, {"solver": "svd", "positive": True}])
def test_a_solver_that_contradicts_positive(rng, parameters):
    with pytest.raises(ValueError, match="positive"):
        rk.Ridge(**parameters).fit(*problem(rng, "Ridge"))


@each_class
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_x_is_never_copied(rng, name, dtype):
    X, y = problem(rng, name, 2000, 200)
    X, estimator = np.asfortranarray(10 * X, dtype), getattr(rk, name)()
    estimator.fit(X, y)
    tracemalloc.start()
    estimator.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@each_class
def test_read_only_memory_maps(rng, tmp_path, name):
    arrays = (*problem(rng, name), rng.uniform(1, 2, 30))
    for i, array in enumerate(arrays):
        np.save(tmp_path / f"{i}.npy", array)
    maps = [np.load(tmp_path / f"{i}.npy", mmap_mode="r") for i in range(3)]
    estimator = getattr(rk, name)()
    if not is_classifier(estimator) and name != "RidgeCV":
        estimator.set_params(copy_X=False)
    assert_close(estimator.fit(*maps).coef_, clone(estimator).fit(*arrays).coef_, 1e-14)
    for mapped, array in zip(maps, arrays, strict=True):
        np.testing.assert_array_equal(mapped, array)
