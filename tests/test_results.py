"""`Fit`: its shapes, and that it is immutable, picklable, readable and free of the data."""

import copy
import pickle
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest

import ridgekit as rk
from problems import MODELS, assert_close, model_arguments, one_rank_warning, regression

FIELDS = ["coef", "intercept", "rank_deficient", "method"]


@pytest.fixture(params=[np.float64, np.float32])
def data(request, rng):
    return [a.astype(request.param) for a in regression(rng, 20, 3, 2)]


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("targets", [0, slice(1), slice(2)], ids=["1-D", "one column", "two"])
def test_shapes_follow_y(data, targets, fit_intercept):
    X, Y = data[0], data[1][:, targets]
    fit = rk.solve(X, Y, 1, fit_intercept=fit_intercept)
    assert fit.coef.shape == (3, *Y.shape[1:])
    assert fit.intercept.shape == Y.shape[1:]
    assert np.isscalar(fit.intercept) == (Y.ndim == 1)
    assert np.any(fit.intercept) == fit_intercept
    assert fit.rank_deficient is False
    for n in (0, 1, 20):
        assert_close(fit.predict(X[:n]), X[:n] @ fit.coef + fit.intercept, 1e-6)


@pytest.mark.parametrize(
    "duplicate",
    [lambda fit: fit, copy.copy, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))],
)
def test_a_fit_is_immutable(data, duplicate):
    fit = duplicate(rk.solve(*data, 1, fit_intercept=True))
    for name in [*FIELDS, "note"]:
        with pytest.raises(AttributeError):
            setattr(fit, name, 0)
        with pytest.raises(AttributeError):
            delattr(fit, name)
    for array in (fit.coef, fit.intercept):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_reshaping_coef_in_place_does_not_reach_the_fit(data):
    fit = rk.solve(*data, 1)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        fit.coef.shape = (2, 3)
    assert fit.coef.shape == (3, 2)


def test_predictions_belong_to_the_caller(data):
    fit = rk.solve(*data, 1)
    first = fit.predict(data[0])
    first *= 2
    np.testing.assert_array_equal(first, 2 * fit.predict(data[0]))


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_keeps_values_types_names_and_policy(data, protocol):
    X, Y = data
    X[:, 2], X[4, 0] = X[:, 1], np.nan
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    with one_rank_warning():
        fit = rk.solve(frame, Y[:, 0], 0, fit_intercept=True, nan_policy="omit")
    loaded = pickle.loads(pickle.dumps(fit, protocol))
    assert type(loaded) is rk.Fit
    for name in FIELDS:
        np.testing.assert_array_equal(getattr(loaded, name), getattr(fit, name), strict=True)
    np.testing.assert_array_equal(loaded.predict(frame), fit.predict(frame), strict=True)
    with pytest.raises(ValueError, match="columns of X differ"):
        loaded.predict(frame[["b", "a", "c"]])


def test_a_pickle_names_no_private_module_and_no_frame_library(data):
    stored = pickle.dumps(rk.solve(pd.DataFrame(data[0]), data[1], 1))
    assert b"ridgekit._" not in stored
    assert b"pandas" not in stored


def test_a_pickle_from_a_later_release_is_refused(data):
    state = rk.solve(*data, 1).__getstate__()
    state["format"] += 1
    with pytest.raises(ValueError, match="upgrade ridgekit"):
        rk.Fit.__new__(rk.Fit).__setstate__(state)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(30, 4, 2), (5, 9, 2)])
def test_a_fit_holds_no_reference_to_its_arguments(rng, model, shape):
    arguments = dict(zip("XY", regression(rng, *shape), strict=True))
    arguments.update(model_arguments(model, rng, *shape))
    watchers = [weakref.ref(value) for value in arguments.values() if np.ndim(value)]
    fit = rk.solve(**arguments)
    assert fit.predict(arguments["X"]).shape == arguments["Y"].shape
    del arguments
    assert all(watcher() is None for watcher in watchers)


def test_repr_shows_every_field():
    fit = rk.solve([[0], [1], [2], [3]], [1.5, 3.5, 5.5, 7.5], 0, fit_intercept=True)
    assert repr(fit).splitlines() == [
        "Fit(",
        "    coef=[2.],",
        "    intercept=1.5,",
        "    rank_deficient=False,",
        "    method='cholesky',",
        ")",
    ]


@pytest.mark.parametrize(("p", "k"), [(2000, 1), (300, 200)])
def test_repr_of_a_large_fit_is_short(rng, p, k):
    text = repr(rk.solve(*regression(rng, 5, p, k), 1, fit_intercept=True))
    assert "..." in text
    assert len(text.splitlines()) < 25


def test_the_rank_warning_points_at_the_caller():
    with pytest.warns(rk.RankWarning, match="rank-deficient") as caught:
        rk.solve(np.ones((3, 2)), [1, 2, 3], 0)
    assert [warning.filename for warning in caught] == [__file__]
