"""One table in every form, given to every entry point: the same result, or the same error."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import ridgekit as rk
from problems import assert_close

N = 24
FEATURES, TARGETS = ["a", "b", "c"], ["y", "z"]


def make_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((N, 3)), columns=["a", "y", "z"])
    return table.assign(
        b=rng.integers(-3, 4, N),
        c=rng.random(N) < 0.4,
        w=rng.uniform(0.5, 2, N),
        g=np.arange(N) % 2 + 7,
        t=np.arange(N) // 3,
    )


def arrow(value):
    """In chunks of unequal length."""
    whole = pa.Table.from_pandas(pd.DataFrame(value), preserve_index=False)
    table = pa.concat_tables([whole.slice(0, 5), whole.slice(5)])
    return table if value.ndim == 2 else table.column(0)


def arrow_batch(value):
    chunked = arrow(value).combine_chunks()
    return chunked.to_batches()[0] if value.ndim == 2 else chunked


def sparse(value):
    if value.ndim == 1:
        return value.astype(pd.SparseDtype(value.dtype, value.dtype.type(0)))
    return pd.DataFrame({name: sparse(column) for name, column in value.items()})


def data_array(value):
    return xr.DataArray(value.astype(float) if value.ndim == 2 else value)


FORMS = {
    "pandas": lambda value: value,
    "pandas nullable": lambda value: value.convert_dtypes(),
    "pandas Arrow": lambda value: value.convert_dtypes(dtype_backend="pyarrow"),
    "pandas sparse": sparse,
    "pandas objects": lambda value: value.astype(object),
    "polars": pl.from_pandas,
    "Arrow": arrow,
    "Arrow batch": arrow_batch,
    "DataArray": data_array,
    "Dataset": lambda value: value.to_xarray(),
}
LAZY_FORMS = {
    "Dask": lambda value: dd.from_pandas(value, npartitions=2),
    "chunked xarray": lambda value: data_array(value).chunk(12),
    "chunked Dataset": lambda value: value.to_xarray().chunk(12),
}


def accumulate(X, Y, alpha, sample_weight, nan_policy, **model):
    rows = rk.Accumulator().update(X, Y, sample_weight, nan_policy=nan_policy)
    return rows.solve(alpha, **model)


def factorize(X, Y, nan_policy, prior_mean=None, **model):
    return rk.factorize(X, 0.5, **model).posterior(Y, prior_mean=prior_mean)


# Each takes X, Y, the other columns and the keywords.
ENTRIES = {
    "solve": lambda X, Y, _, **k: rk.solve(X, Y, 0.5, **k),
    "posterior": lambda X, Y, _, **k: rk.posterior(X, Y, 0.5, **k),
    "solve_path": lambda X, Y, _, **k: rk.solve_path(X, Y, [0, 2], **k),
    "cross_validate": lambda X, Y, _, **k: rk.cross_validate(X, Y, [0, 2], **k),
    "folds": lambda X, Y, _, **k: rk.cross_validate(X, Y, [1, 2], cv=3, **k),
    "maximize_evidence": lambda X, Y, _, **k: rk.maximize_evidence(X, Y, **k),
    "solve_lasso": lambda X, Y, _, **k: rk.solve_lasso(X, Y, 0.5, tol=1e-12, **k),
    "solve_groups": lambda X, Y, more, **k: rk.solve_groups(X, Y, more("g"), 0.5, **k),
    "solve_rolling": lambda X, Y, more, **k: rk.solve_rolling(
        X, Y, 4, 0.5, times=more("t"), groups=more("g"), **k
    ),
    "Accumulator": lambda X, Y, _, **k: accumulate(X, Y, 0.5, **k),
    "factorize": lambda X, Y, _, **k: factorize(X, Y, **k),
}
LAZY_ENTRIES = ["solve", "posterior", "solve_path"]
CASES = [
    *((form, entry) for form in FORMS for entry in ENTRIES),
    *((form, entry) for form in LAZY_FORMS for entry in LAZY_ENTRIES),
]
every_case = pytest.mark.parametrize(("form", "entry"), CASES)


@pytest.fixture
def rows():
    table = make_table()
    return table.assign(y=table.y + 2 * table.a, z=table.z - table.b)


def run(entry, form, table, features=FEATURES, targets=TARGETS, **keywords):
    convert = {**FORMS, **LAZY_FORMS, "NumPy": lambda value: value.to_numpy(float)}[form]
    return ENTRIES[entry](
        convert(table[features]),
        convert(table[targets]),
        lambda name: convert(table[name]),
        **{"sample_weight": convert(table.w), "fit_intercept": True, "nan_policy": "raise"}
        | keywords,
    )


def estimates(result):
    return np.asarray(result.to_frame()["estimate"])


def predict(result, X, groups):
    if isinstance(result, rk.GroupFit):
        return result.predict(X, groups)
    return result.predict(X, lag=1) if isinstance(result, rk.RollingFit) else result.predict(X)


@every_case
def test_results_and_names(rows, form, entry):
    expected, found = run(entry, "NumPy", rows), pickle.loads(pickle.dumps(run(entry, form, rows)))
    assert_close(estimates(found), estimates(expected), 1e-9)
    assert (expected.feature_names, expected.target_names) == (None, None)
    assert (found.feature_names, found.target_names) == (tuple(FEATURES), tuple(TARGETS))
    assert isinstance(found.to_frame(), pl.DataFrame if form == "polars" else pd.DataFrame)
    assert list(found.to_frame().columns) == list(expected.to_frame().columns)
    if isinstance(found, rk.CrossValidation):
        return
    convert = FORMS.get(form, FORMS["pandas"])
    assert_close(
        predict(found, convert(rows[FEATURES]), convert(rows.g)),
        predict(expected, rows[FEATURES].to_numpy(float), rows.g.to_numpy()),
        1e-9,
    )
    with pytest.raises(ValueError, match="columns of X differ"):
        predict(found, convert(rows[FEATURES[::-1]]), convert(rows.g))


@every_case
def test_a_series_is_one_feature(rows, form, entry):
    found = run(entry, form, rows, "a", "y")
    assert_close(estimates(found), estimates(run(entry, "NumPy", rows, ["a"], "y")), 1e-9)
    if "Arrow" not in form.split()[0]:  # whose columns have no name
        assert (found.feature_names, found.target_names) == (("a",), ("y",))


@every_case
def test_nulls_are_missing(rows, form, entry):
    rows = rows.astype({"b": float})
    rows.loc[4, "b"] = rows.loc[9, TARGETS] = np.nan
    with pytest.raises(ValueError, match=r"X holds NaN at row 4, column 1 \('b'\)"):
        run(entry, form, rows.fillna({"y": 0, "z": 0}))
    with pytest.raises(ValueError, match=r"Y holds NaN at row 9, column 0 \('y'\)"):
        run(entry, form, rows.fillna({"b": 0}))
    if entry == "factorize":  # which cannot omit rows
        return
    found, expected = (run(entry, own, rows, nan_policy="omit") for own in (form, "NumPy"))
    assert_close(estimates(found), estimates(expected), 1e-9)


@every_case
def test_labelled_arguments(rows, form, entry):
    mean = pd.DataFrame([[1, 2], [3, 4], [5, 6]], FEATURES, TARGETS)
    precision = pd.Series([0.5, 2, 4], FEATURES)
    found = run(
        entry, form, rows, prior_mean=mean.iloc[::-1, ::-1], prior_precision=precision[::-1]
    )
    expected = run(entry, "NumPy", rows, prior_mean=mean.values, prior_precision=precision.values)
    assert_close(estimates(found), estimates(expected), 1e-9)


TYPED_FORMS = ["pandas", "pandas nullable", "pandas Arrow", "polars", "Arrow", "Dataset"]


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("form", TYPED_FORMS)
def test_strings_and_dates_are_refused_by_name(rows, form, entry):
    with pytest.raises(TypeError, match=r"column 'b' of X .*\.astype\(\"category\"\)"):
        run(entry, form, rows.astype({"b": str}))
    with pytest.raises(TypeError, match="column 'z' of Y must hold real numbers"):
        run(entry, form, rows.assign(z=pd.date_range("2020", periods=N)))


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("form", ["pandas", "polars", "Arrow", "Arrow batch"])
def test_categories_are_fitted_or_refused(rows, form, entry):
    rows["b"] = pd.Categorical(np.array(["q", "p", "r"])[np.arange(N) % 3], ["r", "x", "q", "p"])
    if entry in ("solve_groups", "solve_rolling", "Accumulator"):
        with pytest.raises(TypeError, match="column 'b' of X is categorical"):
            run(entry, form, rows)
        return
    found = run(entry, form, rows, fit_intercept=False)
    names = ["a", "b=p", "b=q", "b=r", "c"]
    dummies = pd.get_dummies(rows, prefix_sep="=")
    assert found.feature_names == tuple(names)
    expected = run(entry, "NumPy", dummies, names, fit_intercept=False)
    assert_close(estimates(found), estimates(expected), 1e-8)


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(
    "form", ["pandas", "pandas sparse", "DataArray", "Dataset", "chunked xarray"]
)
def test_rows_in_another_order_are_refused(rows, form, entry):
    convert = FORMS.get(form) or (LAZY_FORMS[form] if entry in LAZY_ENTRIES else data_array)
    arguments = {"X": FEATURES, "Y": TARGETS, "sample_weight": "w", "g": "g", "t": "t"}
    used = {"solve_groups": 4, "solve_rolling": 5}.get(entry, 3)
    for moved in list(arguments)[:used]:
        given = {
            name: convert(
                rows[columns].iloc[[0, 2, 1, *range(3, N)] if name == moved else slice(N)]
            )
            for name, columns in arguments.items()
        }
        keywords = {"sample_weight": given["sample_weight"], "nan_policy": "raise"}
        with pytest.raises(ValueError, match=r"first at row 1: .*\.to_numpy\(\)"):
            ENTRIES[entry](given["X"], given["Y"], given.get, **keywords)


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_lazy_frame_is_refused(rows, entry):
    frame = pl.from_pandas(rows)
    for X, Y in [(frame[FEATURES].lazy(), frame["y"]), (frame[FEATURES], frame[TARGETS].lazy())]:
        with pytest.raises(TypeError, match=r"\.collect\(\)"):
            ENTRIES[entry](X, Y, frame.get_column, sample_weight=None, nan_policy="raise")


@pytest.mark.parametrize("form", FORMS)
def test_kernel_matrix(rows, form):
    X = FORMS[form](rows[FEATURES])
    assert_close(rk.kernel_matrix(X), rk.kernel_matrix(rows[FEATURES].to_numpy(float)))
    with pytest.raises(ValueError, match="columns of X differ"):
        rk.kernel_matrix(X, FORMS[form](rows[FEATURES[::-1]]))
