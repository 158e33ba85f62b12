"""Numbers that do not fit their type: float32 coefficients, and arguments beyond 64 bits."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone, is_classifier

import ridgekit as rk
from problems import assert_close

LINEAR = [
    rk.LinearRegression(),
    rk.Ridge(1e-6),
    rk.RidgeCV([1e-6, 1e-5]),
    rk.RidgeCV([1e-6, 1e-5], cv=3),
    rk.RidgeClassifier(1e-6),
    rk.RidgeClassifierCV([1e-6, 1e-5]),
    rk.Lasso(0),
    rk.ElasticNet(1e-9, l1_ratio=0),
]


def years(rng, model, k):
    year = rng.integers(1990, 2021, 200)
    X = np.column_stack([year, year**2]).astype(np.float32)
    curve = (year - 2005.0) ** 2
    if is_classifier(model):
        return X, np.digitize(curve, [50, 120][:k])
    return X, np.squeeze(curve[:, None] + rng.standard_normal((200, k)))


def outputs(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


@pytest.mark.parametrize("model", LINEAR, ids=str)
@pytest.mark.parametrize("k", [1, 2])
def test_float32_predictions_are_those_of_float64_rounded(rng, model, k):
    X, y = years(rng, model, k)
    expected = outputs(clone(model).fit(X.astype(float), y), X)
    fitted = clone(model).fit(X, y)
    assert fitted.coef_.dtype == outputs(fitted, X).dtype == np.float32
    for same in (
        fitted,
        copy.copy(fitted),
        copy.deepcopy(fitted),
        pickle.loads(pickle.dumps(fitted)),
    ):
        assert_close(outputs(same, X), expected, 1e-7)
    assert_close(outputs(fitted, sp.csr_array(X)), expected, 1e-7)
    assert_close(
        outputs(fitted.fit(X[::2].astype(float), y[::2]), X),
        outputs(clone(model).fit(X[::2], y[::2]), X),
        1e-7,
    )


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_float32_predictions_after_partial_fit(rng, fit_intercept):
    model = rk.Ridge(1e-6, fit_intercept=fit_intercept)
    X, y = years(rng, model, 1)
    expected = clone(model).fit(X.astype(float), y).predict(X)
    model.partial_fit(X[:90], y[:90]).partial_fit(X[90:], y[90:])
    assert_close(model.predict(X), expected, 1e-7)


@pytest.mark.parametrize("model", LINEAR, ids=str)
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("name", ["coef_", "intercept_"])
@pytest.mark.parametrize("in_place", [False, True])
def test_predictions_follow_changed_coefficients(rng, model, fit_intercept, name, in_place):
    X, y = years(rng, model, 2)
    fitted = clone(model).set_params(fit_intercept=fit_intercept).fit(X, y)
    value = getattr(fitted, name)
    if in_place and np.ndim(value):
        value[-1] += 1
    else:
        setattr(fitted, name, value + 1)
    expected = X.astype(float) @ fitted.coef_.T + fitted.intercept_
    assert_close(outputs(fitted, X), expected, 1e-7)


X = np.array([[0.123456, 1], [2, 0.5], [1, 3], [4, 2]])
y = np.array([0, 1, 0, 1])
HUGE = [2**63, np.uint64(2**64 - 1), 10**30, 10**400, -(10**400)]
HUGE_IDS = ["2^63", "uint64", "1e30", "1e400", "-1e400"]


@pytest.mark.parametrize("count", HUGE[:-1], ids=HUGE_IDS[:-1])
def test_a_count_beyond_64_bits_is_no_limit(count):
    for model in (rk.Ridge(positive=True), rk.RidgeClassifier(positive=True), rk.Lasso(0.1)):
        expected = clone(model).fit(X, y).coef_
        assert_close(model.set_params(max_iter=count).fit(X, y).coef_, expected)
    assert_close(rk.solve_lasso(X, y, 0.1, max_iter=count).coef, rk.solve_lasso(X, y, 0.1).coef)
    assert len(rk.KernelRidge(kernel="rbf", n_centers=count).fit(X, y).X_fit_) == len(X)
    expanding = rk.solve_rolling(X, y, None, 1.0).coef
    for times in (None, np.arange(4), np.arange(4.0)):
        assert_close(rk.solve_rolling(X, y, count, 1.0, times=times, min_periods=1).coef, expanding)


def calls_with_a_number():
    kernels = rk.KernelRidge(kernel="poly"), rk.KernelRidgeCV(kernel="poly")
    for model in (*LINEAR, rk.Ridge(positive=True), *kernels):
        for name in model.get_params():
            yield lambda v, m=model, name=name: clone(m).set_params(**{name: v}).fit(X, y)
            yield lambda v, m=model, name=name: clone(m).set_params(**{name: [v]}).fit(X, y)
        yield lambda v, m=model: clone(m).fit(X, y, v)
        yield lambda v, m=model: clone(m).fit(X, y, [v] * 4)
    for name in ("gamma", "degree", "coef0"):
        yield lambda v, name=name: rk.kernel_matrix(X, kernel="poly", **{name: v})
    for name in ("l1_ratio", "eps", "n_alphas", "alphas", "max_iter", "tol"):
        yield lambda v, name=name: rk.ElasticNet.path(X, y, **{name: v})
    for name in ("l1", "alpha", "tol", "max_iter", "sample_weight", "noise_precision"):
        yield lambda v, name=name: rk.solve_lasso(X, y, **{"l1": 1, name: v})
    yield lambda v: rk.solve(X, 1.0 * y, v)
    yield lambda v: rk.cross_validate(X, y, [1], cv=v)
    yield lambda v: rk.posterior(X, y, 1).sample(v)
    yield lambda v: rk.solve_rolling(X, y, v, 1).predict(X, lag=v)
    yield lambda v: rk.solve_rolling(X, y, v, 1, times=np.arange(4), min_periods=v)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("number", HUGE, ids=HUGE_IDS)
def test_a_huge_number_gives_a_fit_or_an_error_without_the_data(number):
    messages = []
    for call in calls_with_a_number():
        try:
            call(number)
        except (ValueError, TypeError, MemoryError) as error:
            messages.append(str(error))
    assert messages
    assert [text for text in messages if "0.1234" in text or "incompatible function" in text] == []
