"""A one-hot block that is eliminated as a diagonal gives the answers of the whole matrix."""

import contextlib
import pickle

import numpy as np
import pandas as pd
import pytest

import exact
import reference
import ridgekit as rk
from problems import assert_close, assert_same_fit, model_arguments, one_rank_warning
from test_sparse import scattered
from test_sparse_iteration import dependent_designs, dummies, every_level, joined


def mixed(rng, n, n_levels=60):
    """A block with values of its own and rows that lack it, between other columns."""
    block = dummies(every_level(rng, n, n_levels + 1))[:, 1:]
    block.data = rng.uniform(0.5, 2, block.nnz)
    age = 50 + rng.standard_normal(n)
    return joined(scattered(rng, n, 7, 0.2), age, block, rng.standard_normal((n, 2)))


@pytest.mark.parametrize("model", ["plain", "weights", "diagonal", "free features", "kronecker"])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_models(rng, backend, model, fit_intercept):
    X, Y = mixed(rng, 400).tolil(), rng.standard_normal((400, 3)) + 3
    X[3, 2] = X[9, 7] = Y[5] = np.nan
    arguments = model_arguments(
        model, rng, *X.shape, 3, fit_intercept=fit_intercept, nan_policy="omit"
    )
    fit = rk.solve(X, Y, **arguments)
    assert "elimination" in fit.method
    assert_same_fit(fit, *reference.solve(X.toarray(), Y, **arguments))


NAMES = [name for name in dependent_designs(np.random.default_rng(0)) if "wide" not in name]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("has_mean", [False, True])
def test_dependences_give_the_shortest_fit(rng, name, has_mean):
    X = joined(dummies(every_level(rng, 900, 160)), dependent_designs(rng)[name])
    Y, sizes = rng.standard_normal((900, 2)), np.abs(X).max(axis=0).toarray().reshape(-1, 1)
    model = {
        "prior_mean": rng.standard_normal((X.shape[1], 2)) / (1 + sizes) if has_mean else None,
        "sample_weight": rng.uniform(0.5, 2, 900),
        "fit_intercept": True,
    }
    with one_rank_warning():
        fit = rk.solve(X, Y, 0, **model)
    with one_rank_warning():
        whole = rk.solve(X.toarray(), Y, 0, **model)
    assert "elimination" in fit.method
    norms = X.toarray().std(axis=0)[:, None]
    assert_close(norms * fit.coef, norms * whole.coef, 1e-9)
    assert_close(fit.predict(X), whole.predict(X), 1e-9)


def test_one_hot_blocks_need_no_qr(rng):
    levels = [np.append(np.arange(m), rng.zipf(1.3, 5000 - m) % m) for m in (200, 40, 7)]
    X, y = joined(*map(dummies, levels)), rng.standard_normal(5000)
    with one_rank_warning():
        fit = rk.solve(X, y, 0, fit_intercept=True)
    assert "qr" not in fit.method
    assert_same_fit(fit, *reference.solve(X.toarray(), y, 0, fit_intercept=True))


@pytest.mark.parametrize("alpha", [0, 1e-9])
@pytest.mark.parametrize("degree", [3, 6, 9, 12])
def test_the_promise_holds_beside_a_polynomial(rng, alpha, degree):
    t = rng.uniform(0, 1, (150, 1))
    X = joined(dummies(every_level(rng, 150, 21))[:, 1:], t ** np.arange(1, degree + 1))
    Y = X @ rng.standard_normal((X.shape[1], 1)) + 1e-6 * rng.standard_normal((150, 1))
    fit = rk.solve(X, Y, alpha, fit_intercept=True)
    assert "elimination" in fit.method
    assert exact.share_of_bound(fit.coef, X.toarray(), Y, alpha, fit_intercept=True) <= 1


@pytest.mark.parametrize("alpha", [1e-14, 1e-10, 1e-6])
def test_a_faint_prior_decides_between_dummies_and_the_intercept(rng, alpha):
    X = joined(dummies(every_level(rng, 200, 20)), rng.standard_normal(200))
    Y = rng.standard_normal((200, 1))
    fit = rk.solve(X, Y, alpha, fit_intercept=True)
    assert exact.share_of_bound(fit.coef, X.toarray(), Y, alpha, fit_intercept=True) <= 1


def assert_same_posterior(found, whole, X):
    assert "elimination" in found.method
    for name in ("coef", "coef_std", "intercept_std", "effective_dof", "noise_variance"):
        np.testing.assert_allclose(getattr(found, name), getattr(whole, name), 1e-8, 1e-11)
    for rows in (X, X.toarray()):
        np.testing.assert_allclose(found.predict_std(rows), whole.predict_std(X.toarray()), 1e-8)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("noise", [{}, {"noise_covariance": [[2, 1], [1, 3]]}])
def test_the_posterior(rng, fit_intercept, noise):
    X, Y = mixed(rng, 300, 30), rng.standard_normal((300, 2))
    model = {"sample_weight": rng.uniform(0, 2, 300), "fit_intercept": fit_intercept, **noise}
    found, whole = (rk.posterior(x, Y, 0.3, **model) for x in (X, X.toarray()))
    found = pickle.loads(pickle.dumps(found))
    assert_same_posterior(found, whole, mixed(rng, 50, 30))
    assert found.log_evidence == pytest.approx(whole.log_evidence, rel=1e-10)
    assert_close(*(own.covariance(intercept=fit_intercept) for own in (found, whole)))
    np.testing.assert_allclose(found.sample(20_000, 0).std(axis=0), whole.coef_std, 0.04)


@pytest.mark.parametrize("extra", ["nothing", "empty", "constant", "of a level", "polynomial"])
def test_the_posterior_without_a_prior(rng, extra):
    codes, t = np.append(0, 1 + every_level(rng, 1999, 40)), rng.uniform(0, 1, (2000, 1))
    columns = {
        "nothing": t,
        "empty": np.hstack([t, 0 * t]),
        "constant": np.hstack([t, 0 * t + 0.3]),
        "of a level": np.column_stack([t, np.where(codes == 3, 0.7, 0)]),
        "polynomial": t ** np.arange(1, 8),
    }[extra]
    X, y, fits = joined(dummies(codes)[:, 1:], columns), rng.standard_normal(2000), []
    for x in (X, X.toarray()):
        is_regular = extra in ("nothing", "polynomial")
        with contextlib.nullcontext() if is_regular else one_rank_warning():
            fits.append(rk.posterior(x, y, 0, fit_intercept=True))
    assert_same_posterior(*fits, mixed(rng, 50, X.shape[1] - 10))
    assert_same_posterior(*fits, X[:50])


def test_a_system(rng):
    X, Y = mixed(rng, 300, 30), rng.standard_normal((300, 2))
    model = {"sample_weight": rng.uniform(0, 2, 300), "fit_intercept": True}
    found, whole = (rk.factorize(x, 0.3, **model) for x in (X, X.toarray()))
    assert_close(found.solve(Y).coef, whole.solve(Y).coef)
    assert_close(found.leverage, whole.leverage)
    assert_same_posterior(found.posterior(Y), whole.posterior(Y), X)


def test_too_many_levels_for_their_square(rng):
    n, n_levels = 300_000, 100_000
    codes, x = every_level(rng, n, n_levels), rng.standard_normal(n)
    y = 2 * x + rng.standard_normal(n_levels)[codes] + rng.standard_normal(n)
    fit = rk.posterior(pd.DataFrame({"x": x, "firm": pd.Categorical(codes)}), y, 0)
    x, y = (v - (np.bincount(codes, v) / 3)[codes] for v in (x, y))
    slope = x @ y / (x @ x)
    variance = np.sum((y - slope * x) ** 2) / (n - n_levels - 1)
    assert fit.coef[0] == pytest.approx(slope, rel=1e-10)
    assert fit.coef_std[0] == pytest.approx(np.sqrt(variance / (x @ x)), rel=1e-10)


@pytest.mark.parametrize("n_levels", [3, 40])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_of_many_types_beside_a_category(rng, backend, n_levels, library):
    n, codes = 700, every_level(rng, 700, n_levels)
    numbers = [rng.standard_normal(n), rng.integers(1990, 2020, n), rng.random(n) < 0.5]
    numbers += [rng.standard_normal(n).astype("f4") for _ in range(17)]
    X = pd.DataFrame({f"x{j}": column for j, column in enumerate(numbers)})
    X.insert(2, "firm", pd.Categorical([f"{code:02}" for code in codes]))
    full = np.column_stack([*numbers[:2], dummies(codes).toarray(), *numbers[2:]])
    X = pytest.importorskip("polars").from_pandas(X) if library == "polars" else X
    y, model = rng.standard_normal(n), {"fit_intercept": True, "sample_weight": rng.random(n)}
    for result in (
        lambda X: rk.solve(X, y, 1e-4, **model).predict(X),
        lambda X: rk.posterior(X, y, 1, **model).coef_std,
        lambda X: rk.factorize(X, 1, **model).solve(y).coef,
        lambda X: rk.cross_validate(X, y, [0.1, 10], **model).errors,
        lambda X: rk.cross_validate(X, y, [0.1, 10], cv=3, **model).errors,
        lambda X: rk.solve_lasso(X, y, 1, 1, **model).predict(X),
    ):
        assert_close(result(X), result(full), 1e-8)


def test_a_column_of_zeros_among_many_is_a_deficiency(rng):
    X = np.column_stack([rng.standard_normal((200, 40)), np.zeros(200)])
    with one_rank_warning():
        assert rk.solve(X, X[:, 0], 0).rank_deficient


def test_a_tiny_column_does_not_spoil_the_shortest_fit(rng):
    blocks = dummies(rng.integers(0, 40, 60), 40), scattered(rng, 60, 80, 0.05)
    X, y = joined(1e-6 * rng.standard_normal(60), *blocks), rng.standard_normal(60)
    with one_rank_warning():
        fit = rk.solve(X, y, 0, fit_intercept=True)
    centred = X.toarray() - X.mean(axis=0)
    assert "elimination" in fit.method
    assert_close(fit.coef, np.linalg.lstsq(centred, y - y.mean(), 1e-11)[0], 1e-7)
