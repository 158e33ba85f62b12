"""Fits that follow a summary row by row, through the factors that it keeps."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import exact
import reference
import ridgekit as rk
from problems import MODELS, assert_close, assert_same_fit, model_arguments, regression

SHARED_MODELS = [name for name in MODELS if "row" not in name and "entry" not in name]


def follow(X, Y, first, weights=None, **model):
    """The fit after `first` rows, and after each further one."""
    weights = np.ones(len(X)) if weights is None else weights
    total = rk.Accumulator().update(X[:first], Y[:first], weights[:first])
    yield total.solve(**model)
    for i in range(first, len(X)):
        yield total.update(X[i : i + 1], Y[i : i + 1], weights[i : i + 1]).solve(**model)


@pytest.mark.parametrize("model", SHARED_MODELS)
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_every_model_follows_rows_and_short_chunks(rng, isa, model, fit_intercept):
    X, Y = regression(rng, 70, 13, 3)
    arguments = model_arguments(model, rng, 70, 13, 3, fit_intercept=fit_intercept)
    weights = arguments.pop("sample_weight", np.ones(70))
    total, methods, begin = rk.Accumulator(), [], 0
    for ends in [[30], [31], [32], [35], [36, 37, 39], [67], [68], [70]]:
        for end in ends:
            total.update(X[begin:end], Y[begin:end], weights[begin:end])
            begin = end
        fit = total.solve(**arguments)
        expected = reference.solve(X[:end], Y[:end], sample_weight=weights[:end], **arguments)
        assert_same_fit(fit, *expected)
        np.testing.assert_array_equal(total.solve(**arguments).coef, fit.coef)
        methods.append(fit.method.split("+")[-1])
    assert methods == ["cholesky", *["qr"] * 4, "cholesky", "qr", "qr"]


@pytest.mark.parametrize("alpha", [0, 1e-12])
@pytest.mark.parametrize("condition", [1, 1e4, 1e8, 1e12])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_bound_holds_after_many_updates(rng, alpha, condition, fit_intercept):
    n, rotation = 600, np.linalg.qr(rng.standard_normal((4, 4)))[0]
    X = rng.standard_normal((n, 4)) * np.geomspace(1, 1 / condition, 4) @ rotation
    X = X * [1, 1e6, 1e-6, 1] + [1e9 * (condition == 1), 0, 0, 0]
    y = X @ [1, 1e-6, 1e6, 1] + 1e-6 * rng.standard_normal(n)
    weights = rng.permutation(np.geomspace(1, 1e6, n))
    *_, fit = follow(X, y, 60, weights, alpha=alpha, fit_intercept=fit_intercept)
    assert fit.method == "qr"
    model = {"sample_weight": weights, "fit_intercept": fit_intercept}
    assert exact.share_of_bound(fit.coef, X, y, alpha, **model) <= 1


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_the_rank_is_judged_after_every_row(rng, fit_intercept):
    """Too few rows, then enough, then one so heavy that the others are lost in its rounding."""
    X, Y = regression(rng, 14, 5, 1)
    X[11] = 1e18
    with warnings.catch_warnings(action="ignore", category=rk.RankWarning):
        for n, fit in enumerate(follow(X, Y, 2, alpha=0, fit_intercept=fit_intercept), 2):
            assert fit.rank_deficient == (not 5 + fit_intercept <= n <= 11)
            if n <= 11:
                assert_same_fit(fit, *reference.solve(X[:n], Y[:n], 0, fit_intercept=fit_intercept))


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("prior", [None, np.eye(6) + 0.5])
def test_columns_that_start_to_vary_keep_their_prior_mean(rng, fit_intercept, prior):
    X, Y = regression(rng, 14, 6, 2)
    X[:8, 1] = X[:11, 4] = X[:, 5] = 0
    model = {"alpha": [1, 2], "fit_intercept": fit_intercept, "prior_precision": prior}
    model["prior_mean"] = rng.standard_normal((6, 2))
    for n, fit in enumerate(follow(X, Y, 3, **model), 3):
        assert_same_fit(fit, *reference.solve(X[:n], Y[:n], **model))


def test_any_change_of_the_model_is_seen(rng):
    X, Y = regression(rng, 60, 4, 2)
    model = {"alpha": np.ones(2), "prior_mean": np.ones((4, 2)), "prior_precision": np.eye(4) + 1}
    model |= {"noise_precision": np.array([1.0, 3]), "prior_target_precision": np.eye(2) + 1}
    total, n = rk.Accumulator().update(X[:20], Y[:20]), 20

    def check():
        nonlocal n
        assert_same_fit(total.solve(**model), *reference.solve(X[:n], Y[:n], **model))
        for _ in range(2):
            n += 1
            fit = total.update(X[n - 1 : n], Y[n - 1 : n]).solve(**model)
            assert_same_fit(fit, *reference.solve(X[:n], Y[:n], **model))

    check()
    for array in model.values():
        array.flat[-1] *= 3
        check()
    model["noise_covariance"] = model.pop("noise_precision")
    check()
    model["fit_intercept"] = True
    check()


def test_copies_pickles_and_failures_leave_a_stream_alone(rng):
    X, Y = regression(rng, 30, 8, 1)
    stream = rk.Ridge()
    for i in range(20):
        stream.partial_fit(X[i : i + 1], Y[i : i + 1])
    twins = [copy.copy(stream), copy.deepcopy(stream), pickle.loads(pickle.dumps(stream))]
    with pytest.raises(ValueError, match="NaN"):
        stream.partial_fit(X[:1] * np.nan, Y[:1])
    with pytest.raises(ValueError, match="semi-definite"):
        stream.set_params(prior_precision=-np.ones(8)).partial_fit(X[:1], Y[:1])
    stream.set_params(prior_precision=None)
    for i, own in enumerate([stream, *twins], 20):
        rows = [*range(20), i]
        own.partial_fit(X[i : i + 1], Y[i : i + 1])
        assert_close(own.coef_, rk.Ridge().fit(X[rows], Y[rows]).coef_)
    assert stream.solver_ == twins[0].solver_ == "qr"


def test_threads_update_and_solve_at_once(rng):
    X, Y = regression(rng, 300, 40, 1)
    total = rk.Accumulator()

    def add(i):
        total.update(X[i : i + 1], Y[i : i + 1]).solve(1, fit_intercept=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(300)))
    assert_same_fit(
        total.solve(1, fit_intercept=True), *reference.solve(X, Y, 1, fit_intercept=True)
    )


def test_a_stream_saves_merges_and_infers_from_all_its_rows(rng, tmp_path):
    X, Y = regression(rng, 90, 5, 2)
    total, plain = rk.Accumulator(), rk.Accumulator()
    for i in range(90):
        weight = float(i != 88)
        total.update(X[i : i + 1], Y[i : i + 1], weight).solve(1)
        plain.update(X[i : i + 1], Y[i : i + 1], weight)
    total.save(tmp_path / "rows.npz")
    assert total.__getstate__()["state"].keys() == plain.__getstate__()["state"].keys()
    expected = plain.posterior(2, fit_intercept=True)
    last = rk.Accumulator().update(X[:1], Y[:1], 0)
    stored = pickle.loads(pickle.dumps(total)), rk.Accumulator.load(tmp_path / "rows.npz")
    for own in (total, total + last, last + total, *stored):
        found = own.posterior(2, fit_intercept=True)
        assert_close([found.coef, found.coef_std], [expected.coef, expected.coef_std])
        assert_close(own.solve(2, fit_intercept=True).coef, expected.coef)


def test_copies_of_an_accumulator_go_on_alike(rng):
    X, Y = regression(rng, 40, 12, 2)
    total = rk.Accumulator()
    for i in range(30):
        total.update(X[i : i + 1], Y[i : i + 1]).solve(1)
    twins = [copy.copy(total), total + rk.Accumulator(), total, copy.copy(total)]
    fits = [own.update(X[30:31], Y[30:31]).solve(1) for own in twins]
    assert_same_fit(fits[0], *reference.solve(X[:31], Y[:31], 1))
    assert all(np.array_equal(fit.coef, fits[0].coef) for fit in fits)


def test_partial_fit_checks_every_row_and_parameter_after_plain_ones(rng):
    X, Y = regression(rng, 300, 6, 1)
    y, weights, stream = Y[:, 0], rng.uniform(0, 2, 300), rk.Ridge(2.0)
    for i in range(280):
        stream.partial_fit(X[i : i + 1], y[i : i + 1], weights[i : i + 1])
    for x, target, weight, message in (
        (X[:1, :5], y[:1], None, "features"),
        (X[:1], Y[:1].repeat(2, 1), None, "targets"),
        (X[:1], y[:1] * np.inf, None, "infinity"),
        (X[:1], y[:1], -np.ones(1), "Negative"),
        (X[:1] * 1e200, y[:1], None, "too large"),
    ):
        with pytest.raises(ValueError, match=message):
            stream.partial_fit(x, target, weight)
    stream.fit_intercept = 1
    with pytest.raises(ValueError, match="fit_intercept"):
        stream.partial_fit(X[:1], y[:1])
    stream.fit_intercept = True
    for i, alpha in enumerate([2.0, 2.0, 5.0, 5.0], 280):
        stream.set_params(alpha=alpha).partial_fit(X[i : i + 1], y[i : i + 1], weights[i : i + 1])
        whole = rk.Ridge(alpha).fit(X[: i + 1], y[: i + 1], weights[: i + 1])
        assert_close(stream.coef_, whole.coef_)
        assert_close(stream.intercept_, whole.intercept_)
