"""Frames, columns and tensors of every kind, their rows, and results as frames."""

import datetime
import pickle
import tracemalloc

import ml_dtypes
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import ridgekit as rk
from problems import assert_close, regression


def test_a_target_sorted_the_other_way_is_refused(table):
    returns = table("french_monthly")
    X, y = returns.iloc[:, 1:4], returns.iloc[:, -1]
    with pytest.raises(ValueError, match=r"first at row 0: .*Y\.to_numpy\(\)"):
        rk.solve(X, y[::-1], 0)
    assert_close(
        rk.solve(X, y[::-1].to_numpy(), 0).coef, rk.solve(X.values, y.values[::-1], 0).coef
    )


@pytest.mark.parametrize(
    "indexes",
    [
        (pd.RangeIndex(3), pd.Index([0, 1, 2], "Int64")),
        (pd.Index([1.0, np.nan, 3.0]), pd.Index([1, None, 3], object)),
        (pd.date_range("2020", periods=3, unit="s"), pd.date_range("2020", periods=3, unit="ns")),
        (pd.CategoricalIndex(list("aab")), pd.Index(list("aab"))),
    ],
)
def test_equal_indexes_of_different_types(indexes):
    X, y = pd.Series([1, 2, 3], indexes[0]), pd.Series([2, 4, 6], indexes[1])
    assert_close(rk.solve(X, y, 0).coef, [2])


def test_any_two_indexes_are_compared(rng):
    X, Y = regression(rng, 6, 2, 1)
    y, shifted = pd.Series(Y[:, 0]), pd.Series(np.ones(6), range(1, 7))
    with pytest.raises(ValueError, match="indexes of Y and sample_weight"):
        rk.solve(X, y, 1, sample_weight=shifted)
    with pytest.raises(ValueError, match="indexes of X and Y"):
        rk.solve(nw.from_native(pd.DataFrame(X)), shifted, 1)
    with pytest.raises(ValueError, match="indexes of X and groups"):
        rk.solve_groups(X, y, np.ones(6), 1).predict(pd.DataFrame(X), shifted)
    with pytest.raises(ValueError, match="indexes of X and alpha"):
        rk.solve_rolling(pd.DataFrame(X), y, 3, shifted.to_frame())
    frame = pd.DataFrame(np.ones((2, 6)), list("ab"))
    with pytest.raises(ValueError, match="indexes of Y and sample_weight"):
        rk.solve_batch(X[None], frame, 1, sample_weight=frame[::-1])


def test_xarray_dimensions_and_batches(rng):
    X = xr.DataArray(rng.standard_normal((4, 4)), dims=["time", "feature"])
    with pytest.raises(ValueError, match="transpose"):
        rk.solve(X, xr.DataArray(np.ones((4, 4)), dims=["site", "time"]), 1)
    coords = {"site": list("pq"), "time": range(5), "feature": list("ab")}
    stack = xr.DataArray(rng.standard_normal((2, 5, 2)), coords)
    y = stack.sum("feature")
    fits = rk.solve_batch(stack, y, 0)
    assert fits.feature_names == ("a", "b")
    assert_close(fits.predict(stack), y.values)
    for other in (y[::-1], y[:, ::-1]):
        with pytest.raises(ValueError, match="indexes of X and Y"):
            rk.solve_batch(stack, other, 0)


def test_weights_that_are_named_after_the_targets_follow_them(rng):
    X, Y = regression(rng, 9, 2, 2)
    Y, weights = (pd.DataFrame(a, columns=["y", "z"]) for a in (Y, rng.random((9, 2))))
    expected = rk.solve(X, Y, 1, sample_weight=weights.values).coef
    for given in (weights[["z", "y"]], weights.add_prefix("w_")):
        assert_close(rk.solve(X, Y, 1, sample_weight=given).coef, expected)


def test_swapped_arrow_columns(rng):
    X, Y = regression(rng, 9, 2, 1)
    rows, y = pa.table({"a": X[:, 0], "b": X[:, 1]}), Y[:, 0]
    for use in (
        rk.solve(rows, y, 1).predict,
        lambda X: rk.Accumulator().update(rows, y).update(X, y),
    ):
        with pytest.raises(ValueError, match="columns of X differ"):
            use(rows.select(["b", "a"]))


@pytest.mark.parametrize(
    "column",
    [
        pa.array([1, None, 2**60 + 1]),
        pa.array([1, None, 2**60 + 1]).dictionary_encode(null_encoding="encode"),
        pa.array([1, None, 2**60 + 1], pa.decimal128(25, 2)),
        pd.Series([1, None, 2**60 + 1], dtype="Int64").astype("category"),
        pd.array([1, None, 2**60 + 1], "int64[pyarrow]"),
        pl.Series([1, None, 2**60 + 1], dtype=pl.Int128),
        pd.Index([1, None, 2**60 + 1]),
    ],
)
def test_targets_with_nulls_and_large_integers(column):
    fit = rk.solve(np.eye(3), column, 1, nan_policy="omit")
    np.testing.assert_allclose(fit.coef, [0.5, 0, 2.0**59])


@pytest.mark.parametrize("frame", [pa.table, pl.DataFrame])
def test_a_column_of_nothing_but_nulls_is_missing(frame):
    fit = rk.solve([[1], [2]], frame({"y": [2, 4], "z": [None, None]}), 0, nan_policy="omit")
    assert_close(fit.coef, [[2, np.nan]])


def test_a_polars_column_of_arrays_is_a_matrix(rng):
    X, Y = regression(rng, 9, 2, 1)
    fit = rk.solve(pl.Series("embedding", X), Y, 1)
    assert fit.feature_names is None
    assert_close(fit.coef, rk.solve(X, Y, 1).coef)


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn", "bfloat16", "int4"])
def test_foreign_number_types_are_converted(rng, name):
    X, Y = (a.astype(getattr(ml_dtypes, name)) for a in regression(rng, 30, 3, 1))
    expected = rk.solve(X.astype(float), Y.astype(float), 1)
    assert_close(rk.solve(X, Y, 1).coef, expected.coef)
    assert_close(expected.predict(X), X.astype(float) @ expected.coef)
    assert_close(rk.solve_batch(X[None], Y[None], 1).coef[0], expected.coef)
    assert_close(rk.Ridge(fit_intercept=False).fit(X, Y).coef_, expected.coef[:, 0])
    assert len(rk.solve_groups(X, Y, Y[:, 0], 1)) == len(np.unique(Y.astype(float)))


class Capsule:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Tensor:
    def __init__(self, array, requires_grad=True):
        self.array, self.requires_grad = array, requires_grad

    def detach(self):
        return Tensor(self.array, False)

    def __array__(self, dtype=None, copy=None):
        if self.requires_grad or self.array is None:
            raise RuntimeError("not here")
        return self.array


@pytest.mark.parametrize("tensor", [Capsule, Tensor])
def test_tensors(rng, tensor):
    X, Y = regression(rng, 12, 2, 1)
    arrays = {"X": X, "Y": Y, "times": np.arange(12), "groups": np.arange(12) % 2}
    fits = rk.solve_rolling(window=5, alpha=1, **{k: tensor(a) for k, a in arrays.items()})
    assert_close(fits.coef, rk.solve_rolling(window=5, alpha=1, **arrays).coef)


def test_a_tensor_elsewhere_is_refused():
    with pytest.raises(TypeError, match="X cannot be read as an array in main memory: not here"):
        rk.solve(Tensor(None), [1], 1)


@pytest.mark.parametrize(
    "X", [[["a"], ["b"]], np.array([["a"], [1]], object), pd.Series(["a", "b"])]
)
def test_strings_point_to_categories(X):
    with pytest.raises(TypeError, match=r'\.astype\("category"\)'):
        rk.solve(X, [1, 2], 1)


@pytest.mark.parametrize("kind", ["dummies", "beside numbers", "categorical"])
def test_no_dense_copy_of_dummies(rng, kind):
    table = pd.DataFrame({"firm": pd.Categorical(np.arange(20_000) % 500)})
    y = rng.standard_normal(len(table))
    if kind == "beside numbers":
        table["empty"] = 0.0
    X = table if kind == "categorical" else pd.get_dummies(table, sparse=True)
    rk.solve(X.iloc[:5], y[:5], 1)
    tracemalloc.start()
    fit = rk.solve(X, y, 1)
    predictions = fit.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6
    assert_close(predictions, np.tile(y.reshape(40, 500).sum(axis=0) / 41, 40))


@pytest.mark.parametrize(
    "beside", [{}, {"size": pd.arrays.SparseArray(np.arange(8000) == 3) * 2.5}]
)
def test_estimators_keep_dummies_sparse(rng, beside):
    X = pd.get_dummies(np.arange(8000) % 300, prefix="firm", sparse=True).assign(**beside)
    y, ridge = rng.standard_normal(len(X)), rk.Ridge()
    tracemalloc.start()
    predictions = ridge.fit(X, y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size / 4
    assert_close(predictions, rk.solve(X, y, 1, fit_intercept=True).predict(X))
    assert ridge.feature_names_in_.tolist() == list(X)


def test_an_error_of_range_names_its_column():
    X = pd.DataFrame({"kind": pd.Categorical(list("aab")), "size": [1e300, 0, -1e300]})
    with pytest.raises(ValueError, match=r"column 1 \('size'\) of X is too large"):
        rk.solve(X, [1, 2, 3], 1)


DATES = pd.date_range("2020", periods=4, unit="s")


@pytest.mark.parametrize("estimator", [rk.LinearRegression, rk.RidgeCV, rk.Lasso, rk.KernelRidge])
@pytest.mark.parametrize(
    "X",
    [
        DATES.to_numpy()[:, None],
        (DATES - DATES[0]).to_numpy()[:, None],
        [[date] for date in DATES.to_numpy()],
        pd.DataFrame({"date": DATES}),
        pd.DataFrame({"date": DATES.tz_localize("UTC")}),
        pd.DataFrame({"date": pd.Categorical(DATES)}),
        pl.DataFrame({"date": DATES.date.tolist()}),
        pa.table({"date": DATES.to_numpy()}),
        xr.DataArray(DATES.to_numpy()[:, None]),
    ],
)
def test_estimators_refuse_dates(estimator, X):
    with pytest.raises(TypeError, match="holds dates"):
        estimator().fit(X, [1, 2, 3, 4])
    with pytest.raises(TypeError, match="holds dates"):
        estimator().fit(np.arange(4.0)[:, None], [1, 2, 3, 4]).predict(X)


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize("library", [pd, pl])
def test_partial_fit_checks_the_names_of_the_targets(rng, library, first):
    X, values = regression(rng, 20, 3, 2)
    Y = library.DataFrame({"y": values[:, 0], "z": values[:, 1]})
    model = pickle.loads(pickle.dumps(getattr(rk.Ridge(), first)(X, Y)))
    with pytest.raises(ValueError, match="Y has the columns"):
        model.partial_fit(X, Y[["z", "y"]])
    assert_close(model.partial_fit(X, Y).coef_, rk.Ridge(0.5).fit(X, Y).coef_)
    assert_close(model.fit(X, Y[["z", "y"]]).coef_, rk.Ridge().fit(X, Y).coef_[::-1])


def test_an_accumulator_takes_series_that_are_named_by_date(tmp_path):
    returns = pd.DataFrame(np.arange(8.0).reshape(4, 2), DATES)
    rows = sum(rk.Accumulator().update(np.eye(2), returns.loc[date]) for date in DATES)
    rows.save(tmp_path / "rows")
    assert_close(rk.Accumulator.load(tmp_path / "rows").solve(0).coef, [3, 4])


@pytest.mark.parametrize("weight", [None, "balanced", {"b": 3}])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "column",
    [pd.Series, pd.Categorical, pl.Series, np.array, lambda y: np.array(y, object)],
    ids=["pandas", "categorical", "polars", "NumPy", "objects"],
)
def test_classifiers_on_strings_equal_scikit_learn(rng, column, n_classes, weight):
    from sklearn import linear_model

    X, y = rng.standard_normal((40, 3)), column(rng.choice(list("cba")[:n_classes], 40).tolist())
    for name, more in [("RidgeClassifier", {}), ("RidgeClassifierCV", {"cv": 3})]:
        ours, peer = (
            getattr(module, name)(class_weight=weight, **more).fit(X, y)
            for module in (rk, linear_model)
        )
        assert_close(ours.coef_, peer.coef_, 1e-9)
        np.testing.assert_array_equal(ours.predict(X), peer.predict(X), strict=True)


def test_the_frame_of_a_fit(rng):
    X, Y = regression(rng, 20, 2, 2)
    named = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame(Y, columns=["y", "z"])
    post = rk.posterior(*named, 1, fit_intercept=True)
    assert post.to_frame().iloc[:, :4].to_dict("list") == {
        "term": ["a", "a", "b", "b", "intercept", "intercept"],
        "target": ["y", "z"] * 3,
        "estimate": [*post.coef.ravel(), *post.intercept],
        "std_error": [*post.coef_std.ravel(), *post.intercept_std],
    }
    fit = rk.solve(X.astype(np.float32), Y[:, 0], 1.0)
    assert fit.to_frame().to_dict("list") == {"term": ["x0", "x1"], "estimate": list(fit.coef)}
    assert fit.to_frame().estimate.dtype == np.float32
    assert (
        list(rk.solve(X, 0 * Y[:, 0], 1.0, fit_intercept=True).to_frame().term)[-1] == "intercept"
    )
    frame = fit.to_frame()
    frame.loc[0, "estimate"] = 0
    assert fit.coef[0] != 0


def test_the_frames_of_batches_paths_and_errors(rng):
    X, Y = regression(rng, 20, 2, 2)
    batch = rk.solve_batch(X.reshape(2, 10, 2), Y.reshape(2, 10, 2), 1, return_std=True)
    row = batch.to_frame().set_index(["problem", "term", "target"]).loc[1, "x0", 1]
    assert (row.estimate, row.std_error) == (batch.coef[1, 0, 1], batch.coef_std[1, 0, 1])
    path = rk.solve_path(X, Y[:, 0], [3, 1])
    assert_close(path.to_frame().set_index(["alpha", "term"]).loc[1.0].estimate, path.coef[1])
    search = rk.cross_validate(X, Y, [3, 1])
    assert search.to_frame().to_dict("list") == {
        "alpha": [3, 3, 1, 1],
        "term": ["mean_squared_error"] * 4,
        "target": [0, 1, 0, 1],
        "estimate": list(search.errors.ravel()),
    }


@pytest.mark.parametrize("convert", [lambda table: table, pl.from_pandas], ids=["pandas", "polars"])
def test_the_frames_of_groups_and_windows(convert):
    times = pd.date_range("2020", periods=4, tz="Europe/Oslo")
    table = convert(pd.DataFrame({"x": 1.0, "y": [1, 2, 3, 4], "g": list("baba"), "t": times}))
    fits = rk.solve_rolling(table[["x"]], table["y"], None, 0, times=table["t"], groups=table["g"])
    frame = fits.to_frame()
    assert {name: list(frame[name]) for name in frame.columns} == {
        "row": [0, 1, 2, 3],
        "group": list("baba"),
        "time": list(times),
        "term": ["x"] * 4,
        "estimate": pytest.approx([1, 2, 2, 3]),
    }
    keys = list(rk.solve_groups(table[["x"]], table["y"], table[["g", "y"]], 0).to_frame()["group"])
    assert keys[0] in [("a", 2), {"g": "a", "y": 2}]


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["2020", "2021"], "datetime64[Y]"),
        np.array([1, 2], "timedelta64[D]"),
        np.array([1, 2], ">i2"),
        np.array(["a", "b"]),
        [1, 2.5],
        [5, 2**70],
        [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)],
        pd.period_range("2020", periods=2, freq="M"),
        pd.DataFrame({"a": DATES[:2], "b": ["x", "y"]}),
    ],
)
@pytest.mark.parametrize("library", [pd, pl])
def test_any_label_reaches_a_frame(library, labels):
    frame = rk.solve_groups(library.Series([1, 1]), [3, 4], labels, 0).to_frame()
    assert list(frame["estimate"]) == [3, 4]
    assert frame["group"][0] != frame["group"][1]


def test_a_saved_accumulator_keeps_its_names_and_its_library(tmp_path):
    table = pl.DataFrame({"x": [1, 2], "y": [2, 4]})
    rk.Accumulator().update(table["x"], table["y"]).save(tmp_path / "rows")
    fit = rk.Accumulator.load(tmp_path / "rows").solve(0)
    assert fit.target_names == ("y",)
    assert fit.to_frame().rows() == [("x", pytest.approx(2))]


def test_other_errors_name_their_column():
    X = pd.DataFrame({"a": [1, 2], "b": [3, np.inf]})
    for call in (
        lambda: rk.kernel_matrix(X),
        lambda: rk.kernel_matrix(np.eye(2), X),
        lambda: rk.solve(X[:1], [1], 1).predict(X),
        lambda: rk.solve_path(X[:1], [1], [1]).predict(X),
        lambda: rk.solve_batch(xr.DataArray(X).expand_dims("problem"), [[1, 2]], 1),
        lambda: rk.solve(X[:1], [1], 1, prior_precision=pd.Series({"b": -1, "a": 1})),
        lambda: rk.solve_lasso(X[:1], [1], pd.Series({"b": -1, "a": 1})),
    ):
        with pytest.raises(ValueError, match=r"1 \('b'\)"):
            call()


def test_errors_name_a_lone_column():
    good, bad = pd.Series([1, 2], name="a"), pd.Series([1, np.inf], name="b")
    for X, y in [(good, bad), (bad, good)]:
        with pytest.raises(ValueError, match="holds inf at row 1, in column 'b'"):
            rk.solve(X, y, 1)


def test_times_with_an_offset_reach_polars_in_utc():
    times = DATES.tz_localize(datetime.timezone(datetime.timedelta(minutes=330)))
    fits = rk.solve_rolling(pl.Series([1] * 4), [1] * 4, "1D", 0, times=times)
    assert list(fits.to_frame()["time"]) == list(times)


def test_noise_per_row_shares_the_index():
    noise = xr.DataArray(np.ones((2, 1, 1)), {"row": [1, 0]}, ["row", "i", "j"])
    with pytest.raises(ValueError, match="indexes of X and noise_precision"):
        rk.solve(pd.Series([1, 2]), [1, 2], 1, noise_precision=noise)


def test_the_rows_of_a_batch_are_compared_across_frames(rng):
    X, Y = rng.standard_normal((1, 6, 2)), pd.DataFrame(rng.standard_normal((2, 6)))
    weights = pd.Series(rng.random(6))
    assert_close(
        rk.solve_batch(X, Y, 1, sample_weight=weights).coef,
        rk.solve_batch(X, Y.values, 1, sample_weight=weights.array).coef,
    )
    for moved in (weights[::-1], pd.DataFrame([weights[::-1]] * 2)):
        with pytest.raises(ValueError, match="indexes of Y and sample_weight"):
            rk.solve_batch(X, Y, 1, sample_weight=moved)


def test_a_transposed_target_is_refused_beside_any_xarray_object(rng):
    X = xr.DataArray(rng.standard_normal((4, 2)), {"time": range(4), "feature": list("ab")})
    Y = xr.DataArray(rng.standard_normal((4, 4)), dims=["site", "time"])
    for features in (X, X.to_dataset("feature")):
        with pytest.raises(ValueError, match="transpose"):
            rk.solve(features, Y, 1)
        with pytest.raises(ValueError, match="transpose"):
            rk.factorize(features, 1).solve(Y)
        assert_close(rk.factorize(features, 1).solve(Y.T).coef, rk.solve(X, Y.T, 1).coef)


def test_the_fields_of_a_struct_are_names(rng):
    frame = pl.DataFrame(rng.standard_normal((5, 3)), ["a", "b", "y"])
    fit = rk.solve(frame["a", "b"].to_struct(), frame["y"], 1)
    assert fit.feature_names == ("a", "b")
    with pytest.raises(ValueError, match="columns of X differ"):
        fit.predict(frame["b", "a"].to_struct())


def test_a_system_advises_only_keywords_that_it_takes():
    whole, broken = pd.Series([1, 2, 3], name="a"), pd.Series([1, None, 3], name="a")
    system = rk.factorize(whole, 1)
    for call in (
        lambda: rk.factorize(broken, 1),
        lambda: rk.factorize(broken.astype("category"), 1),
        lambda: system.solve(broken),
        lambda: system.posterior(broken),
    ):
        with pytest.raises(ValueError, match=r"NaN at row 1.*'a'.*drop that row") as caught:
            call()
        assert "nan_policy" not in str(caught.value)
    with pytest.raises(ValueError, match=r"NaN at row 1.*must be finite$"):
        rk.kernel_matrix(broken)


@pytest.mark.parametrize("n", [50, 12_000])
@pytest.mark.parametrize("kind", ["pandas", "nullable", "Arrow-backed", "Arrow", "chunks"])
@pytest.mark.parametrize(
    "types", [["float64", "int8", "float32", "int64"], ["float32"] * 2, ["float32", "int8"]]
)
def test_columns_that_lie_apart_are_joined_exactly(backend, rng, n, kind, types):
    table = pd.DataFrame({f"x{j}": rng.uniform(0, 99, n).astype(t) for j, t in enumerate(types)})
    table.iloc[3, 0] = np.nan
    arrow = pa.Table.from_pandas(table)
    frame = {
        "pandas": table,
        "nullable": table.astype({f"x{j}": t.capitalize() for j, t in enumerate(types)}),
        "Arrow-backed": arrow.to_pandas(types_mapper=pd.ArrowDtype),
        "Arrow": arrow,
        "chunks": pa.concat_tables([arrow[:7], arrow[7:]]),
    }[kind]
    X = np.asfortranarray(table.to_numpy("float32" if set(types) == {"float32"} else "float64"))
    y = rng.standard_normal(n)
    coef, expected = (rk.solve(own, y, 1.0, nan_policy="omit").coef for own in (frame, X))
    np.testing.assert_array_equal(coef, expected, strict=True)


@pytest.mark.parametrize("library", [pl, pd])
@pytest.mark.parametrize("key", ["day", ["firm", "day"]])
def test_labels_come_back_in_their_time_zone(rng, library, key):
    days = pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo").repeat(4)
    table = pl.from_pandas(pd.DataFrame({"firm": "A", "day": days}))
    X, y = library.DataFrame({"x": rng.standard_normal(12)}), rng.standard_normal(12)
    fits = rk.solve_groups(X, y, table[key], 1.0), rk.solve_rolling(X, y, 2, 1, groups=table[key])
    for fit, expected in zip(fits, (days[::4], days), strict=True):
        labels = list(fit.to_frame()["group"])
        if key != "day":
            labels = [label["day"] if library is pl else label[1] for label in labels]
        assert labels == list(expected)
        assert {str(label.tzinfo) for label in labels} == {"Europe/Oslo"}
