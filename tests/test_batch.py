import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import exact
import ridgekit as rk
from problems import (
    LAYOUTS,
    MODELS,
    assert_close,
    assert_member,
    definite,
    model_arguments,
    one_rank_warning,
)


def stack(rng, size, n, p, k):
    X = rng.standard_normal((size, n, p)) + 0.3
    return X, X @ rng.standard_normal((size, p, k)) + rng.standard_normal((size, n, k)) + 1


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(35, 4, 3), (6, 9, 2)])
@pytest.mark.parametrize("return_std", [False, True])
def test_shared_models(rng, isa, model, shape, return_std):
    X, Y = stack(rng, 9, *shape)
    X[1, 0, 1] = Y[2, 0] = Y[3, 4, 0] = np.nan
    for fit_intercept in (False, True):
        arguments = model_arguments(
            model, rng, *shape, fit_intercept=fit_intercept, nan_policy="omit"
        )
        if "tied" in model:
            arguments["noise_precision"] = 2.0
        shared = dict(arguments)
        if "entry" in model:
            shared["sample_weight"] = arguments["sample_weight"][None]
        result = rk.solve_batch(X, Y, return_std=return_std, **shared)
        for i in (0, 1, 2, 3, 8):
            assert_member(result, i, X[i], Y[i], **arguments)


PER_PROBLEM = {
    "alpha": lambda rng, size: {"alpha": rng.uniform(0, 5, (size, 1))},
    "alpha per target": lambda rng, size: {"alpha": rng.uniform(0, 5, (size, 3))},
    "weights": lambda rng, size: {"sample_weight": rng.integers(0, 4, (size, 20))},
    "entry weights": lambda rng, size: {"sample_weight": rng.uniform(0, 4, (size, 20, 3))},
    "mean": lambda rng, size: {"prior_mean": rng.standard_normal((size, 3, 3))},
    "prior": lambda rng, size: {"prior_precision": definite(rng, 3, size)},
    "tie": lambda rng, size: {"prior_target_precision": definite(rng, 3, size)},
    "noise": lambda rng, size: {"noise_precision": definite(rng, 3, size, 1)},
    "row noise": lambda rng, size: {"noise_precision": definite(rng, 3, size, 20)},
}


@pytest.mark.parametrize("own", PER_PROBLEM)
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("shares_data", [False, True])
def test_values_per_problem(rng, own, tied, shares_data):
    # All of size, p and k are 3, so that no reading can lean on their differing.
    X, Y = stack(rng, 1 if shares_data else 3, 20, 3, 3)
    common = {"alpha": 2.0, "noise_precision": [1, 2, 3], "prior_precision": definite(rng, 3)}
    common |= {"fit_intercept": True, "prior_target_precision": definite(rng, 3) if tied else None}
    values = PER_PROBLEM[own](rng, 3)
    result = rk.solve_batch(X, Y, return_std=True, **common | values)
    for i in range(3):
        mine = {
            name: value[i, 0] if own in ("alpha", "noise") else value[i]
            for name, value in values.items()
        }
        assert_member(result, i, X[i % len(X)], Y[i % len(Y)], **common | mine)


def test_sizes_around_the_vector_width(rng, backend):
    sizes = [
        (1, 1),
        (2, 2),
        (3, 3),
        (4, 4),
        (5, 5),
        (7, 7),
        (8, 8),
        (9, 9),
        (15, 15),
        (16, 16),
        (17, 17),
        (3, 31),
        (9, 33),
        (2, 64),
        (2, 65),
    ]
    for size, p in sizes:
        X, Y = stack(rng, size, 3 * p + 14, p, 1)
        weights = rng.uniform(0.5, 2, X.shape[:2])
        result = rk.solve_batch(X, Y[..., 0], 1.0, sample_weight=weights, fit_intercept=p % 2 == 1)
        for i in range(size):
            assert_member(
                result,
                i,
                X[i],
                Y[i, :, 0],
                alpha=1.0,
                sample_weight=weights[i],
                fit_intercept=p % 2 == 1,
            )


@pytest.mark.parametrize("layout", [*LAYOUTS, "rows of a wider table"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_types_and_layouts(rng, isa, layout, dtype):
    X, Y = ((20 * a).astype(dtype) for a in stack(rng, 11, 37, 9, 2))
    arrange = LAYOUTS.get(layout, lambda a: np.tile(a, 2)[..., : a.shape[-1]])
    result = rk.solve_batch(arrange(X), arrange(Y), 1.0)
    clean = rk.solve_batch(X.astype(float), Y.astype(float), 1.0)
    assert result.coef.dtype == (np.float32 if dtype == np.float32 else np.float64)
    np.testing.assert_array_equal(result.coef, clean.coef.astype(result.coef.dtype))
    assert_close(result.predict(arrange(X)), X @ clean.coef, 1e-6)


@pytest.mark.parametrize("shape", [(40, 5), (5000, 3), (40_000, 30)])
def test_a_member_depends_on_neither_neighbours_nor_threads(rng, shape):
    X, Y = stack(rng, 3 if shape[0] > 1000 else 3000, *shape, 1)
    X[1, :, 1] = X[1, :, 0] + 1e-6 * X[1, :, 1]
    alone = [
        rk.solve_batch(X[i : i + 1], Y[i : i + 1], 0, fit_intercept=True).coef[0] for i in range(3)
    ]
    for n_threads in (1, 2, 5):
        with threadpool_limits(n_threads, user_api="ridgekit"):
            np.testing.assert_array_equal(
                rk.solve_batch(X, Y, 0, fit_intercept=True).coef[:3], alone
            )


def test_every_member_keeps_the_accuracy_promise(rng, isa):
    conditions = np.geomspace(1, 1e12, 25)
    X = np.array(
        [
            rng.standard_normal((30, 4))
            * np.geomspace(1, 1 / c, 4)
            @ np.linalg.qr(definite(rng, 4))[0]
            for c in conditions
        ]
    )
    Y = X @ rng.standard_normal(4) + 1e-9 * rng.standard_normal((25, 30))
    for fit_intercept in (False, True):
        result = rk.solve_batch(X, Y, 0, fit_intercept=fit_intercept)
        for i in range(25):
            assert (
                exact.share_of_bound(result.coef[i], X[i], Y[i], 0, fit_intercept=fit_intercept)
                <= 1
            )


def test_empty_and_singular_members_spoil_nothing(rng):
    X, Y = stack(rng, 10, 12, 3, 1)
    healthy = rk.solve_batch(X, Y, 0, return_std=True, fit_intercept=True)
    Y[2], X[4, :, 1], X[5, :, 2], Y[6, 4:] = (
        np.nan,
        X[4, :, 0],
        1 + 2e-16 * (X[5, :, 2] > 0),
        np.nan,
    )
    with one_rank_warning():
        result = rk.solve_batch(X, Y, 0, nan_policy="omit", return_std=True, fit_intercept=True)
    assert list(result.status) == [
        0,
        0,
        rk.Status.NO_DATA,
        0,
        *[rk.Status.RANK_DEFICIENT] * 2,
        0,
        0,
        0,
        0,
    ]
    for name in ("coef", "intercept", "coef_std", "rss"):
        assert np.isnan(getattr(result, name)[2]).all()
        np.testing.assert_array_equal(
            getattr(result, name)[[0, 1, 3, 7]], getattr(healthy, name)[[0, 1, 3, 7]]
        )
    assert np.isnan(result.coef_std[6]).all()
    assert np.isnan(result.predict(X)[2]).all()


def test_predict_and_pickle(rng):
    X, Y = stack(rng, 5, 20, 3, 2)
    result = pickle.loads(pickle.dumps(rk.solve_batch(X, Y, 1, fit_intercept=True)))
    for new in (X, X[0], X[:1], X[:, :0]):
        assert_close(result.predict(new), new @ result.coef + result.intercept[:, None])
    assert not result.coef.flags.writeable
    assert repr(result).startswith("BatchFit(")
    assert rk.solve_batch(X[:0], Y[:0], 1).coef.shape == (0, 3, 2)
    X[3, 2, 1] = np.inf
    with pytest.raises(ValueError, match="in problem 3, X holds inf at row 2, column 1"):
        result.predict(X)


@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
@pytest.mark.parametrize(
    ("name", "at", "value", "message"),
    [
        ("X", (9, 4, 1), np.inf, "in problem 9, X holds inf at row 4, column 1"),
        ("X", (9, 4, 1), 1e200, "in problem 9, column 1 of X is too large"),
        ("Y", (3, 0), -np.inf, "in problem 3, Y holds -inf at row 0"),
        ("sample_weight", (5, 7), -1, "in problem 5, sample_weight holds -1 at row 7"),
        ("sample_weight", (5, 7), np.nan, "in problem 5, sample_weight holds NaN at row 7"),
        ("alpha", (6, 0), -1e-9, "in problem 6, alpha holds -1e-09"),
        ("alpha", (0, 0), np.nan, "in problem 0, alpha holds NaN"),
        ("prior_mean", (2, 1), np.inf, "in problem 2, prior_mean holds inf at row 1"),
    ],
)
def test_bad_values_name_the_problem_and_the_row(rng, name, at, value, message, nan_policy):
    X, Y = stack(rng, 10, 8, 2, 1)
    arguments = {
        "X": X,
        "Y": Y[..., 0],
        "alpha": np.ones((10, 1)),
        "sample_weight": np.ones((10, 8)),
        "prior_mean": np.ones((10, 2)),
    }
    arguments[name][at] = value
    with pytest.raises(ValueError, match=message):
        rk.solve_batch(**arguments, nan_policy=nan_policy)


def test_bad_shapes(rng):
    X, Y = stack(rng, 4, 8, 2, 1)
    for arguments, message in [
        ((X[0], Y, 1), r"X\[None\]"),
        ((X, Y[:3], 1), "Y has shape"),
        ((X, Y, np.ones(4)), r"\(n_problems, 1\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            rk.solve_batch(*arguments)
    with pytest.raises(MemoryError, match="fewer problems"):
        rk.solve_batch(np.broadcast_to(X[:1], (10**13, 8, 2)), Y[:1], 1)


@given(
    seed=st.integers(0, 2**32),
    row=st.integers(0, 19),
    column=st.integers(0, 3),
    size=st.integers(0, 20),
    lightness=st.integers(0, 60),
    fit_intercept=st.booleans(),
)
def test_lanes_agree_with_solve_on_light_outliers(
    seed, row, column, size, lightness, fit_intercept
):
    table, weights = np.random.default_rng(seed).standard_normal((20, 4)), np.ones(20)
    table[row, column], weights[row] = 10.0**size, 10.0 ** -max(lightness, 2 * size)
    X, y, model = (
        table[:, :3],
        table[:, 3],
        {"sample_weight": weights, "fit_intercept": fit_intercept},
    )
    expected = rk.solve(X, y, 0.1, **model).coef
    assert_close(rk.solve_batch(X[None], y[None], 0.1, **model).coef[0], expected)
    assert_close(rk.solve_groups(X, y, np.zeros(20), 0.1, **model).coef[0], expected)
    assert_close(rk.solve_rolling(X, y, None, 0.1, **model).coef[-1], expected)


@pytest.mark.parametrize("scale", [1e100, 1e-100])
def test_errors_whose_variance_is_out_of_range(rng, scale):
    X, Y = stack(rng, 1, 24, 3, 1)
    expected = rk.posterior(X[0], Y[0], 0).coef_std
    assert_close(rk.posterior(X[0] / scale, Y[0] * scale, 0).coef_std / scale / scale, expected)
    assert_close(
        rk.solve_batch(X / scale, Y * scale, 0, return_std=True).coef_std[0] / scale / scale,
        expected,
    )
    with pytest.raises(ValueError, match="too small"):
        rk.solve_batch(X, Y * 1e-170, 0)
    with pytest.raises(ValueError, match="too small"):
        rk.solve_rolling(X[0], Y[0] * 1e-170, 9, 0)
