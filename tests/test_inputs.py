"""Every form of input gives the fit of the same numbers in a plain array."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest

import reference
import ridgekit as rk
from problems import (
    LAYOUTS,
    MODELS,
    assert_close,
    assert_same_fit,
    check_solve,
    model_arguments,
    regression,
)

SHAPES = [(70, 11, 3), (9, 21, 3)]
TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "g"]


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    moved[...] = array
    return moved


def record_field(array):
    """Strides that are no multiple of the item size."""
    records = np.zeros(array.shape, [("value", array.dtype), ("flag", "u1")])
    records["value"] = array
    return records["value"]


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def labelled(library):
    return lambda a: {1: library.Series, 2: library.DataFrame}.get(a.ndim, np.asarray)(a)


class Wrapper:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


FORMS = {
    **LAYOUTS,
    "list": np.ndarray.tolist,
    "tuple of rows": tuple,
    "objects": lambda a: a.astype(object),
    "long double": lambda a: a.astype(np.longdouble),
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": unaligned,
    "unaligned F": lambda a: unaligned(a.T).T,
    "record field": record_field,
    "read-only": read_only,
    "nothing masked": lambda a: np.ma.array(a, mask=False),
    "buffer": memoryview,
    "__array__": Wrapper,
    "pandas": labelled(pd),
    "polars": labelled(pl),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_argument_takes_every_form(isa, rng, form):
    for model in MODELS:
        for shape in SHAPES:
            X, Y = regression(rng, *shape)
            plain = {"X": X, "Y": Y, **model_arguments(model, rng, *shape, fit_intercept=True)}
            given = {
                name: FORMS[form](value.copy()) if np.ndim(value) else value
                for name, value in plain.items()
            }
            expected, fit = rk.solve(**plain), rk.solve(**given)
            assert_same_fit(fit, expected.coef, expected.intercept)
            assert_close(fit.predict(given["X"]), X @ expected.coef + expected.intercept)
            for name, value in plain.items():
                np.testing.assert_array_equal(np.asarray(given[name]), value, err_msg=name)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("code", TYPES)
def test_every_real_type(isa, rng, code, byte_order):
    dtype = np.dtype(code).newbyteorder(byte_order)
    for n, p, k in SHAPES:
        low, high = {"b": (0, 2), "u": (0, 250)}.get(dtype.kind, (-120, 120))
        X, Y = (rng.uniform(low, high, (n, m)).astype(int).astype(dtype) for m in (p, k))
        weights = (rng.integers(0, 5, n) * 1.5).astype(dtype)
        for form in (np.asarray, np.asfortranarray, unaligned):
            fit = check_solve(form(X), form(Y), alpha=50, sample_weight=weights, fit_intercept=True)
            result = np.float32 if code == "f4" else np.float64
            assert fit.coef.dtype == fit.intercept.dtype == fit.predict(X).dtype == result


@pytest.mark.parametrize("code", TYPES[1:9])
def test_integers_at_the_ends_of_their_range(isa, code):
    limits = np.iinfo(code)
    X = np.array([[limits.min], [limits.max], [1]], code)
    check_solve(X, [1, 2, 4], alpha=0)


def test_every_finite_float16_is_read_exactly(isa):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)]
    identity = rk.solve([[1]], [1], 0)
    np.testing.assert_array_equal(identity.predict(values[:, None]), values.astype(float))


def test_only_x_decides_the_type_of_the_results(rng):
    X, Y = regression(rng, 20, 3, 2)
    single = rk.solve(X.astype(np.float32), Y, 1)
    assert single.coef.dtype == np.float32
    assert single.predict(X).dtype == np.float64
    assert rk.solve(X, Y.astype(np.float32), np.float32(1)).coef.dtype == np.float64


@pytest.mark.parametrize(
    "two", [2, np.float32(2), np.uint8(2), np.array(2.0), Fraction(2), Decimal(2)], ids=repr
)
@pytest.mark.parametrize("name", ["alpha", "sample_weight", "noise_precision", "noise_covariance"])
def test_scalars_of_any_type(rng, name, two):
    X, Y = regression(rng, 20, 3, 2)
    fit = rk.solve(X, Y, **{"alpha": 1.0, name: two})
    assert_same_fit(fit, *reference.solve(X, Y, **{"alpha": 1.0, name: 2.0}))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_zero_strides(backend, rng, shape, dtype):
    n, _, k = shape
    X, Y = (a.astype(dtype) for a in regression(rng, *shape))
    for design in (X[:1], X[:, :1], X[0, 0]):
        check_solve(np.broadcast_to(design, X.shape), Y, alpha=1.0)
    for targets in (Y[:1], Y[:, :1]):
        check_solve(X, np.broadcast_to(targets, Y.shape), alpha=1.0)
    check_solve(X, Y, alpha=1.0, sample_weight=np.broadcast_to(np.arange(1, k + 1), (n, k)))
    check_solve(X, Y, alpha=1.0, noise_covariance=np.broadcast_to(np.eye(k) + 1, (n, k, k)))


def test_overlapping_windows_of_a_series(backend, rng):
    windows = np.lib.stride_tricks.sliding_window_view(rng.standard_normal(200), 12)
    check_solve(windows[:, :-1], windows[:, -1], alpha=0.0, fit_intercept=True)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("order", "CF")
def test_read_only_memory_maps(backend, rng, tmp_path, shape, order):
    X, Y = regression(rng, *shape)
    plain = {"X": X, "Y": Y, **model_arguments("kronecker", rng, *shape)}
    mapped = {}
    for name, value in plain.items():
        np.save(tmp_path / name, np.asarray(value, order=order))
        mapped[name] = np.load(tmp_path / f"{name}.npy", mmap_mode="r")
    assert_same_fit(rk.solve(**mapped), *reference.solve(**plain))


def masked(a):
    return np.ma.array(np.nan_to_num(a, nan=99), mask=np.isnan(a))


# Each turns an array of whole numbers and NaN into a form with its own mark for what is missing.
GAPS = {
    "masked": masked,
    "masked integers": lambda a: masked(a).astype(int),
    "masked rows": lambda a: list(masked(a)),
    "masked rows after a plain one": lambda a: [a[0], *masked(a)[1:]],
    "None": lambda a: np.where(np.isnan(a), None, a).tolist(),
    "float16": lambda a: a.astype(np.float16),
    "pandas Int64": lambda a: pd.DataFrame(a).astype("Int64"),
    "pandas Float64": lambda a: pd.DataFrame(a).astype("Float64"),
    "pandas objects": lambda a: pd.DataFrame(a).astype("Int64").astype(object),
    "pandas sparse": lambda a: pd.DataFrame(a).astype(pd.SparseDtype(float)),
    "polars Float64": lambda a: pl.DataFrame(a).fill_nan(None),
    "polars Int16": lambda a: pl.DataFrame(a).fill_nan(None).cast(pl.Int16),
    "polars Decimal": lambda a: pl.DataFrame(a).fill_nan(None).cast(pl.Decimal(9, 2)),
}


@pytest.mark.parametrize("form", GAPS)
def test_every_mark_for_a_missing_value_counts_as_nan(rng, form):
    X, Y = (np.round(5 * a) for a in regression(rng, 20, 3, 2))
    complete = X.copy()
    X[4, 2] = Y[7, 1] = np.nan
    with pytest.raises(ValueError, match="X holds NaN at row 4, column 2"):
        rk.solve(GAPS[form](X), complete, 1)
    with pytest.raises(ValueError, match="Y holds NaN at row 7, column 1"):
        rk.solve(complete, GAPS[form](Y), 1)
    fit = rk.solve(GAPS[form](X), GAPS[form](Y), 1, nan_policy="omit")
    assert_same_fit(fit, *reference.solve(X, Y, 1))


def test_a_mask_hides_infinity_and_leaves_the_data_alone(rng):
    X, Y = regression(rng, 20, 3, 2)
    X[4, 2] = np.inf
    hidden = np.ma.masked_invalid(X)
    fit = rk.solve(hidden, Y, 1, nan_policy="omit")
    assert_same_fit(fit, *reference.solve(np.delete(X, 4, 0), np.delete(Y, 4, 0), 1))
    assert hidden.data[4, 2] == np.inf


@pytest.mark.parametrize(
    ("library", "types"),
    [
        (pd, ["Int64", "boolean", "Float32", "UInt8"]),
        (pl, [pl.Int64, pl.Boolean, pl.Float32, pl.UInt8]),
    ],
)
def test_frames_of_mixed_types(rng, library, types):
    X, y = rng.integers(0, 2, (30, 4)).astype(float), rng.standard_normal(30)
    X[[3, 5, 8, 13], range(4)] = np.nan
    values = np.where(np.isnan(X), None, np.nan_to_num(X).astype(int)).T.tolist()
    convert = pd.Series.astype if library is pd else pl.Series.cast
    columns = [convert(library.Series(v), dtype) for v, dtype in zip(values, types, strict=True)]
    frame = library.DataFrame(dict(zip("abcd", columns, strict=True)))
    fit = rk.solve(frame, library.Series(y), 1, nan_policy="omit")
    assert fit.coef.dtype == np.float64
    assert_same_fit(fit, *reference.solve(X, y, 1))


@pytest.mark.parametrize(
    "form", [pd.DataFrame, pl.DataFrame, lambda a: pd.DataFrame(a).astype("Float32"), masked]
)
def test_float32_stays_float32_in_a_container(rng, form):
    X, Y = (a.astype(np.float32) for a in regression(rng, 20, 3, 2))
    X[4, 2] = np.nan
    fit = rk.solve(form(X), Y, 1, nan_policy="omit")
    assert fit.coef.dtype == np.float32
    assert_same_fit(fit, *reference.solve(X, Y, 1), 1e-7)


@pytest.mark.parametrize("fitted_on", [pd, pl])
@pytest.mark.parametrize("asked_with", [pd, pl])
def test_predict_checks_column_names(rng, fitted_on, asked_with):
    X, Y = regression(rng, 20, 3, 2)

    def frame(library, names):
        return library.DataFrame(dict(zip(names, X.T, strict=False)))

    fit = rk.solve(frame(fitted_on, "abc"), Y, 1)
    assert_close(fit.predict(frame(asked_with, "abc")), X @ fit.coef)
    assert_close(fit.predict(X), X @ fit.coef)
    assert_close(rk.solve(X, Y, 1).predict(frame(asked_with, "xyz")), X @ fit.coef)
    for names, fault in [
        ("acb", r"order \['a', 'b', 'c'\], got \['a', 'c', 'b'\]"),
        ("abd", r"missing \['c'\], unexpected \['d'\]"),
        ("ab", r"missing \['c'\]"),
    ]:
        with pytest.raises(ValueError, match=fault):
            fit.predict(frame(asked_with, names))


@pytest.mark.parametrize(
    "names",
    [[2, 0, 1], ["a", "a", "b"], [("a", 1), ("a", 2), ("b", 1)], [1.0, 2.0, np.nan]],
    ids=["numbers", "repeated", "levels", "NaN, as from a pivot"],
)
def test_column_names_need_not_be_distinct_strings(rng, names):
    X, Y = regression(rng, 20, 3, 2)
    frame = pd.DataFrame(X, columns=pd.Index(names))
    fit = rk.solve(frame, Y, 1)
    assert_close(fit.predict(frame), X @ reference.solve(X, Y, 1)[0])
    with pytest.raises(ValueError, match="columns of X differ"):
        fit.predict(frame.iloc[:, ::-1])
