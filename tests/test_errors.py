"""Bad input is refused with the argument, what arrived and where, and is left as it was."""

import copy
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

import reference
import ridgekit as rk
from problems import LAYOUTS, MODELS, assert_close, definite, model_arguments, regression

N, P, K = 12, 4, 3
INDEFINITE = np.array([[1.0, 2, 0], [2, 1, 0], [0, 0, 1]])
SINGULAR = np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]])
NON_FINITE = {"NaN": np.nan, "inf": np.inf, "-inf": -np.inf}


@pytest.fixture
def good(rng):
    X, Y = regression(rng, N, P, K)
    return {"X": X, "Y": Y, "alpha": 1.0}


def assert_refused(arguments, *phrases, error=ValueError):
    arrays = {name: a for name, a in arguments.items() if isinstance(a, np.ndarray)}
    before = {name: array.tobytes() for name, array in arrays.items()}
    with pytest.raises(error) as caught:
        rk.solve(**arguments)
    for phrase in phrases:
        assert re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", str(caught.value)), caught.value
    assert {name: array.tobytes() for name, array in arrays.items()} == before


def position(name, index):
    """How an error names the entry at this index."""
    if len(index) == 3:
        return f"{name}[{index[0]}]", f"row {index[1]}, column {index[2]}"
    if len(index) == 2:
        return name, f"row {index[0]}, column {index[1]}"
    return name, f"{'row' if name in ('Y', 'sample_weight') else 'index'} {index[0]}"


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(150, 9, 3), (9, 150, 3)])
def test_a_non_finite_value_in_each_argument_in_turn(backend, rng, model, shape):
    X, Y = regression(rng, *shape)
    arguments = {"X": X, "Y": Y, **model_arguments(model, rng, *shape)}
    for name in [name for name, value in arguments.items() if np.ndim(value)]:
        for label, value in NON_FINITE.items():
            spoiled = arguments[name].copy()
            index = tuple(rng.integers(spoiled.shape))
            spoiled[index] = value
            excused = label == "NaN" and name in ("X", "Y")
            for nan_policy in ["raise"] if excused else ["raise", "omit"]:
                for fit_intercept in (False, True):
                    options = {"nan_policy": nan_policy, "fit_intercept": fit_intercept}
                    given = {**arguments, name: spoiled, **options}
                    assert_refused(given, label, *position(name, index))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("shape", [(19, 9), (9, 19)])
def test_nan_is_found_at_every_position(isa, rng, layout, dtype, shape):
    X, Y = regression(rng, *shape, 1)
    X = LAYOUTS[layout](X.astype(dtype))
    for i, j in np.ndindex(shape):
        kept, X[i, j] = X[i, j], np.nan
        with pytest.raises(ValueError, match=f"X holds NaN at row {i}, column {j};"):
            rk.solve(X, Y, 1.0)
        X[i, j] = kept


@pytest.mark.parametrize("name", ["X", "Y"])
@pytest.mark.parametrize("shape", [(N, P, K), (5, 9, K)])
@pytest.mark.parametrize("model", ["plain", "kronecker", "precision per row"])
def test_infinity_is_an_error_even_in_a_row_that_is_dropped(rng, name, shape, model):
    X, Y = regression(rng, *shape)
    arguments = {"X": X, "Y": Y, **model_arguments(model, rng, *shape)}
    arguments[name][2, 1] = np.inf
    phrases = ("inf", *position(name, (2, 1)))
    assert_refused({**arguments, "sample_weight": np.arange(len(X)) != 2}, *phrases)
    X[2, 0] = Y[2, 0] = np.nan
    assert_refused({**arguments, "nan_policy": "omit"}, *phrases)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1.0, 10**400], ids=["NaN", "inf", "-1", "huge"])
@pytest.mark.parametrize("name", ["alpha", "sample_weight", "noise_precision", "noise_covariance"])
def test_bad_scalars(good, name, value):
    assert_refused({**good, name: value}, name)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("alpha", (K,)),
        ("sample_weight", (N,)),
        ("sample_weight", (N, K)),
        ("noise_precision", (K,)),
        ("noise_covariance", (K,)),
        ("prior_precision", (P,)),
        ("prior_target_precision", (K,)),
    ],
)
def test_negative_entries(good, name, shape):
    values, index = np.ones(shape), (2, 1)[: len(shape)]
    values[index] = -0.25
    assert_refused({**good, name: values}, "-0.25", *position(name, index))


@pytest.mark.parametrize(
    "name", ["noise_precision", "noise_covariance", "prior_precision", "prior_target_precision"]
)
@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_matrices_must_be_symmetric_and_definite(rng, good, name, scale):
    good["X"] = good["X"][:, :K]
    needed = "positive definite" if "noise" in name else "positive semi-definite"
    assert_refused({**good, name: scale * INDEFINITE}, name, needed)
    assert_refused({**good, name: scale * np.triu(definite(rng, K))}, name, "symmetric")
    if "noise" in name:
        assert_refused({**good, name: scale * SINGULAR}, name, needed)
        assert_refused({**good, name: [scale, 0, scale]}, name, needed, "index 1")


@pytest.mark.parametrize(
    ("name", "matrix", "needed"),
    [
        ("noise_precision", INDEFINITE, "positive semi-definite"),
        ("noise_precision", np.triu(SINGULAR), "symmetric"),
        ("noise_covariance", SINGULAR, "positive definite"),
        ("noise_covariance", np.triu(SINGULAR), "symmetric"),
    ],
)
def test_a_bad_noise_matrix_is_named_by_its_row(backend, rng, good, name, matrix, needed):
    for row in range(N):
        noise = definite(rng, K, N)
        noise[row] = matrix
        assert_refused({**good, name: noise}, f"{name}[{row}]", needed)


@pytest.mark.parametrize("condition", [1e2, 1e6, 1e10])
def test_matrices_that_are_valid_up_to_rounding_are_accepted(rng, condition):
    X, Y = regression(rng, 40, 6, 6)
    for _ in range(10):
        turn = np.linalg.qr(rng.standard_normal((6, 6)))[0]
        inverse = np.linalg.inv(turn * np.geomspace(1, condition, 6) @ turn.T)
        low_rank = turn[:, :3] * np.geomspace(1, 1 / condition, 3) @ turn[:, :3].T
        for name, matrix in [
            ("noise_covariance", inverse),
            ("prior_precision", inverse),
            ("prior_precision", low_rank),
            ("prior_target_precision", low_rank),
        ]:
            expected = rk.solve(X, Y, 1, **{name: (matrix + matrix.T) / 2}).coef
            assert_close(rk.solve(X, Y, 1, **{name: matrix}).coef, expected, 1e-14 * condition)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("X", [(), (N,), (N, P, 1), (0, P), (N, 0)]),
        ("Y", [(), (N - 1,), (K, N), (N, 0), (N, K, 1)]),
        ("alpha", [(0,), (1,), (P,), (K, 1), (K, K)]),
        ("sample_weight", [(1,), (K,), (N + 1,), (N, 1), (N, N)]),
        ("noise_precision", [(N,), (N, K), (K, 1), (1, K, K), (N, K, 1)]),
        ("noise_covariance", [(N,), (P, P), (N - 1, K, K)]),
        ("prior_mean", [(), (P,), (K, P), (P + 1, K)]),
        ("prior_precision", [(), (K,), (P, K), (P + 1, P + 1)]),
        ("prior_target_precision", [(), (P,), (P, P), (N, K, K)]),
    ],
)
def test_wrong_shapes(good, name, shapes):
    for shape in shapes:
        assert_refused({**good, name: np.ones(shape)}, f"{name} has shape {shape}")


@pytest.mark.parametrize("name", ["X", "Y", "alpha", "sample_weight", "prior_mean"])
@pytest.mark.parametrize("dtype", [complex, str, bytes, "datetime64[s]", "timedelta64[s]"])
def test_arrays_that_do_not_hold_real_numbers(good, name, dtype):
    shape = {"X": (N, P), "alpha": K, "prior_mean": (P, K)}.get(name, N)
    values = np.ones(shape, int).astype(dtype)
    assert_refused({**good, name: values}, name, str(values.dtype), error=TypeError)


@pytest.mark.parametrize("name", ["X", "Y", "alpha"])
@pytest.mark.parametrize("value", [None, "1", {1: 2}, {1}, len, iter([1])], ids=type)
def test_objects_that_are_not_arrays(good, name, value):
    assert_refused({**good, name: value}, name, "real numbers", error=TypeError)


@pytest.mark.parametrize("item", ["7", 1j, [1.0], np.timedelta64(1, "s")], ids=repr)
def test_a_stray_object_is_named_with_its_position(good, item):
    X = good["X"].astype(object)
    X[5, 2] = item
    assert_refused({**good, "X": X}, "X", repr(item), "[5, 2]", error=TypeError)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("column", [["1"] * N, np.arange(N).astype("datetime64[ms]")])
def test_a_column_that_is_not_numeric_is_named(good, library, column):
    frame = library.DataFrame({"size": np.arange(N), "label": column})
    assert_refused({**good, "X": frame}, "column 'label' of X", error=TypeError)


def test_ragged_rows(good):
    assert_refused({**good, "X": [[1, 2], [3]]}, "X", "rectangular")


def test_options(good):
    for policy in ("propagate", None, True, np.array(["raise", "omit"])):
        assert_refused({**good, "nan_policy": policy}, "nan_policy", "omit", repr(policy))
    for flag in ("no", None, 1):
        assert_refused({**good, "fit_intercept": flag}, "fit_intercept", error=TypeError)
    assert_refused({"X": good["X"], "Y": good["Y"]}, "alpha", error=TypeError)


def test_arguments_that_exclude_each_other(rng, good):
    both = {"noise_precision": 1, "noise_covariance": 1}
    assert_refused({**good, **both}, *both)
    for noise in (definite(rng, K), definite(rng, K, N)):
        arguments = {**good, "sample_weight": np.ones((N, K)), "noise_precision": noise}
        assert_refused(arguments, "sample_weight", "diagonal")


@pytest.mark.parametrize("model", ["plain", "entry weights", "kronecker", "precision per row"])
@pytest.mark.parametrize("shape", [(N, P, K), (5, 9, K)])
def test_no_row_is_left(rng, model, shape):
    X, Y = regression(rng, *shape)
    arguments = {"X": X, "Y": Y, **model_arguments(model, rng, *shape, nan_policy="omit")}
    assert_refused({**arguments, "sample_weight": 0}, "sample_weight", "zero")
    assert_refused({**arguments, "X": X * np.nan}, "X", "NaN")
    assert_refused({**arguments, "Y": Y * np.nan}, "Y", "NaN")


def test_float32_results_do_not_overflow_silently():
    X = np.array([[1e-30], [2e-30]], np.float32)
    assert_refused({"X": X, "Y": [1e30, 2e30], "alpha": 0}, "float32", "X")
    with pytest.raises(ValueError, match="too large for float32"):
        rk.solve(X, [1, 2], 0).predict(np.array([[1e30]], np.float32))


def test_predict_refuses_bad_rows(backend, good):
    fit, X = rk.solve(**good), good["X"]
    with pytest.raises(ValueError, match="X has 3 columns, but there are 4"):
        fit.predict(X[:, :3])
    with pytest.raises(ValueError, match=r"X has shape \(4,\)"):
        fit.predict(X[0])
    with pytest.raises(ValueError, match="row 1 of X is too large"):
        rk.solve([[1]], [1e100], 0).predict([[1], [1e300]])
    for label, value in NON_FINITE.items():
        X[5, 2] = value
        with pytest.raises(ValueError, match=f"X holds {label} at row 5, column 2"):
            fit.predict(X)


def test_after_omit_a_row_with_nan_predicts_nan(backend, good):
    fit, X = rk.solve(**good, nan_policy="omit"), good["X"]
    X[5, 2] = np.nan
    assert_close(fit.predict(X), X @ fit.coef)
    X[5, 3] = np.inf
    with pytest.raises(ValueError, match="X holds inf at row 5, column 3"):
        fit.predict(X)


def test_an_error_in_one_thread_leaves_the_next_fit_unharmed(backend, rng):
    X, Y = regression(rng, 600, P, K)
    arguments = {"X": X, "Y": Y, **model_arguments("covariance per row", rng, 600, P, K)}
    spoiled = copy.deepcopy(arguments)
    spoiled["noise_covariance"][590] = INDEFINITE
    assert_refused(spoiled, "noise_covariance[590]")
    assert_close(rk.solve(**arguments).coef, reference.solve(**arguments)[0])
