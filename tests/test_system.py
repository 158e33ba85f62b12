"""`rk.factorize` gives what `solve` and `posterior` give."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

import ridgekit as rk
from problems import assert_close, definite, one_rank_warning, regression
from test_sparse_iteration import iterating

SHAPES = [(60, 7), (9, 25)]
STORES = {"dense": np.array, "fortran": np.asfortranarray, "csr": sp.csr_array}


def model_of(rng, name, n, p):
    return {
        "plain": {},
        "intercept": {"fit_intercept": True},
        "weights": {"fit_intercept": True, "sample_weight": rng.random(n) * (np.arange(n) != 3)},
        "diagonal": {"prior_precision": rng.random(p) * (np.arange(p) > 0)},
        "full": {"prior_precision": definite(rng, p), "fit_intercept": True},
    }[name]


def hat_diagonal(X, alpha, sample_weight=1.0, prior_precision=None, fit_intercept=False):
    n, p = X.shape
    Z = np.sqrt(sample_weight * np.ones(n))[:, None] * np.c_[X, np.ones((n, int(fit_intercept)))]
    prior = np.ones(p) if prior_precision is None else prior_precision
    system = Z.T @ Z
    system[:p, :p] += alpha * (np.diag(prior) if prior.ndim == 1 else prior)
    return np.diag(Z @ np.linalg.solve(system, Z.T))


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("name", ["plain", "intercept", "weights", "diagonal", "full"])
@pytest.mark.parametrize(("n", "p"), SHAPES)
def test_a_system_equals_the_functions(rng, n, p, name, store):
    X, Y = regression(rng, n, p, 3)
    model = model_of(rng, name, n, p)
    system = rk.factorize(STORES[store](X), 0.7, **model)
    assert system.shape == (n, p)
    for y, mean in [(Y, None), (Y[:, 0], None), (Y, rng.standard_normal((p, 3)))]:
        expected = rk.posterior(X, y, 0.7, prior_mean=mean, **model)
        fit, found = system.solve(y, prior_mean=mean), system.posterior(y, prior_mean=mean)
        for field in ("coef", "intercept", "n_samples"):
            assert_close(getattr(fit, field), getattr(expected, field))
        for field in ("coef", "coef_std", "intercept_std", "noise_covariance"):
            assert_close(getattr(found, field), getattr(expected, field), 1e-8)
        if name != "diagonal":
            assert_close(found.log_evidence, expected.log_evidence)
    assert_close(system.leverage, hat_diagonal(X, 0.7, **model), 1e-9)


def test_an_iterating_system(rng):
    X, Y = regression(rng, 50, 20, 2)
    with iterating():
        system = rk.factorize(sp.csr_array(X), 1.0, fit_intercept=True)
        fit = system.solve(Y)
    assert "conjugate-gradient" in fit.method
    assert_close(fit.coef, rk.solve(X, Y, 1.0, fit_intercept=True).coef, 1e-8)
    assert_close(system.leverage, hat_diagonal(X, 1.0, fit_intercept=True), 1e-9)


def test_dependent_columns_warn_at_each_solve(rng):
    X, y = rng.standard_normal((20, 2))[:, [0, 1, 1]], rng.standard_normal(20)
    system = rk.factorize(X, 0)
    with one_rank_warning():
        fit = system.solve(y)
    assert_close(fit.coef, np.linalg.pinv(X) @ y)
    assert system.leverage.sum() == pytest.approx(2)


def test_float32_gives_float32(rng):
    X, Y = regression(rng, 30, 4, 2)
    system = rk.factorize(X.astype(np.float32), 1)
    assert system.solve(Y).coef.dtype == system.leverage.dtype == np.float32


@pytest.mark.parametrize("alpha", [0, 2.0])
def test_frames_keep_their_labels_and_categories(rng, alpha):
    X = pd.DataFrame({"x": rng.standard_normal(30), "firm": pd.Categorical(list("abc") * 10)})
    Y = pd.DataFrame(rng.standard_normal((30, 2)), columns=["u", "v"])
    mean = pd.DataFrame({"v": [1.0, 2], "u": [3.0, 4]}, index=["firm", "x"])
    system = rk.factorize(X, alpha, fit_intercept=True)
    found = system.posterior(Y, prior_mean=mean)
    expected = rk.posterior(X, Y, alpha, prior_mean=mean, fit_intercept=True)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
    assert system.feature_names == expected.feature_names
    if alpha:
        new = pd.DataFrame({"x": [1.0], "firm": pd.Categorical(["d"])})
        assert_close(system.solve(Y, prior_mean=mean).predict(new), expected.predict(new))
        assert_close(found.predict_std(new), expected.predict_std(new))
    with pytest.raises(ValueError, match="indexes of X and Y differ"):
        system.solve(Y[::-1])


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: pd.DataFrame(x, copy=False), pl.from_numpy])
@pytest.mark.parametrize(("n", "p"), SHAPES)
def test_later_changes_to_the_arguments_change_nothing(rng, n, p, wrap):
    X, Y = regression(rng, n, p, 2)
    X, weights, prior = np.asfortranarray(X), rng.random(n), rng.random(p)
    system = rk.factorize(wrap(X), 1, sample_weight=weights, prior_precision=prior)
    before = system.solve(Y).coef
    X[:], weights[:], prior[:] = 1, 1, 1
    np.testing.assert_array_equal(system.solve(Y).coef, before)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(system)).solve(Y).coef, before)


def test_without_a_copy_x_is_kept_alive_and_shared(rng):
    X, Y = regression(rng, 40, 5, 1)
    assert rk.factorize(X, 1, copy=False).__getstate__()["X"] is X
    assert_close(rk.factorize(X * 1, 1, copy=False).solve(Y).coef, rk.solve(X, Y, 1).coef)


def test_a_system_is_immutable(rng):
    system = rk.factorize(rng.standard_normal((9, 2)), 1)
    with pytest.raises(AttributeError):
        system.leverage = None
    with pytest.raises(ValueError, match="WRITEABLE"):
        system.leverage.setflags(write=True)
    assert repr(system) == "System(shape=(9, 2), alpha=1.0)"


@pytest.mark.parametrize("gap", [1, 1e-4, 1e-9])
@pytest.mark.parametrize(("n", "p"), [(300, 40), (40, 300)])
def test_threads_share_a_system(rng, n, p, gap):
    X, Y = regression(rng, n, p, 16)
    X[:, 1], X[1] = X[:, 0] + gap * X[:, 1], X[0] + gap * X[1]
    system = rk.factorize(X, 1e-20 if n > p else 1e-6)

    def use(y):
        return np.r_[system.solve(y).coef, system.posterior(y).coef_std, system.leverage]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(use, Y.T))
    np.testing.assert_allclose(found, [use(y) for y in Y.T], rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": [1, 2]}, "alpha has shape"),
        ({"alpha": -1}, "alpha"),
        ({"sample_weight": np.ones((9, 2))}, "sample_weight has shape"),
        ({"X": np.full((9, 2), np.nan)}, "X holds nan"),
    ],
)
def test_bad_arguments_are_refused_at_once(rng, change, message):
    with pytest.raises(ValueError, match=f"(?i){message}"):
        rk.factorize(**{"X": rng.standard_normal((9, 2)), "alpha": 1, **change})


@pytest.mark.parametrize("shape", [(9, 2), (9, 20)])
@pytest.mark.parametrize("method", ["solve", "posterior"])
def test_bad_targets_are_refused(rng, shape, method):
    call = getattr(rk.factorize(rng.standard_normal(shape), 1), method)
    with pytest.raises(ValueError, match="Y has shape"):
        call(np.ones(8))
    with pytest.raises(ValueError, match=r"(?i)Y holds nan at row 2"):
        call(np.where(np.arange(9) == 2, np.nan, 1))
    with pytest.raises(ValueError, match="prior_mean has shape"):
        call(np.ones(9), prior_mean=np.ones(3))


@pytest.mark.parametrize("column", [0, 3])
def test_a_sparse_column_with_a_large_mean_keeps_its_digits(rng, column):
    X, Y = regression(rng, 130, 4, 2)
    X[rng.random(X.shape) < 0.6] = 0
    X[:, column] += 1.7e9
    expected = rk.posterior(X, Y, 0.01, fit_intercept=True, errors="HC3")
    system = rk.factorize(sp.csc_array(X), 0.01, fit_intercept=True)
    assert_close(system.solve(Y).coef, expected.coef)
    assert_close(system.posterior(Y, errors="HC3").coef_std, expected.coef_std, 1e-9)
    assert_close(expected.predict_std(sp.csr_array(X)), expected.predict_std(X), 1e-9)
