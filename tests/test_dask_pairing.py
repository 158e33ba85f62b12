"""With y = 2x, a fit gives 2 or is refused."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import ridgekit as rk
from dask_pipelines import FORMS, STEPS, table, through
from problems import assert_close


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture
def rows(rng):
    return table(rng)


@pytest.fixture
def frame(rows):
    return dd.from_pandas(rows, 3)


@pytest.fixture
def from_files(frame, tmp_path):
    """Its index starts again in each partition."""
    return dd.read_csv(frame.to_csv(tmp_path / "*.csv", index=False))


def assert_paired(X, y, **arguments):
    assert_close(rk.solve(X, y, 0, **arguments).coef, [2])


def assert_refused(X, y, message="one Dask frame", **arguments):
    with pytest.raises(ValueError, match=message):
        rk.solve(X, y, 0, **arguments)


@pytest.mark.parametrize("step", STEPS)
def test_columns_of_one_frame_take_one_pass(frame, step):
    seen = []

    def note(part):
        seen.append(len(part))
        return part

    frame = through(frame, [step, "renumber"])
    frame = frame.map_partitions(note, meta=frame._meta)
    assert_paired(frame[["x"]] - 1, np.exp(np.log(frame.y)) - 2, sample_weight=frame.u + 1)
    assert len(seen) == frame.npartitions


def test_expressions_of_one_frame(from_files):
    d = from_files.shuffle("g")
    assert_paired(d[["x"]] - d[["x"]].mean(), d.y - d.y.mean(), sample_weight=d.u.max())
    assert_paired(d[["x"]][d.u > 9], d.y[d.u > 9])
    assert_paired(d.loc[d.u > 9, ["x"]], d.loc[d.u > 9, "y"], sample_weight=d.u[d.u > 9])
    assert_refused(d.loc[d.u > 9, ["x"]], d.loc[d.u > 19, "y"], "rows")
    assert_paired(d.drop(columns=["y", "g", "u"]).cumsum(), d[["x", "y"]].max(axis=1).cumsum())
    assert_paired(dd.concat([d.x, d.u], axis=1, ignore_unknown_divisions=True)[["x"]], d.y.ffill())


def test_a_step_that_differs_at_every_run(frame, rng):
    frame = frame.shuffle("g").map_partitions(lambda part: part.sample(frac=1, random_state=rng))
    frame = frame.reset_index(drop=True)
    assert_paired(frame[["x"]], frame.y)


def test_an_array_beside_an_index_with_ties_and_a_filter(frame):
    frame = through(frame, ["index with ties", "filter"])
    assert_refused(frame[["x"]], frame.y.to_dask_array(), "same shuffle")
    assert_refused(frame[["x"]], frame.y, "X and sample_weight", sample_weight=np.ones(len(frame)))


@pytest.mark.parametrize("step", ["shuffle", "index with ties", "merge"])
def test_frames_persisted_apart(frame, step):
    frame = through(frame, [step])
    X, y = frame[["x"]].persist(), frame.y.persist()
    for targets in (y, y.to_dask_array(), y.compute()[::-1], y.compute().to_numpy()):
        assert_refused(X, targets)


@pytest.mark.parametrize("step", ["shuffle", "task shuffle", "sort", "lookup", "groupby"])
def test_arrays_must_share_what_reorders_them(frame, rows, step):
    moved = through(frame, [step])
    for y in (moved.y.to_dask_array(), rows.y.to_numpy(), rows.y):
        assert_refused(moved[["x"]].to_dask_array(), y, "X and Y do not come from the same shuffle")
    held, both = moved.persist(), moved[["x", "y"]].to_dask_array()
    assert_paired(held[["x"]].to_dask_array(), held.y.to_dask_array())
    assert_paired(both[:, :1], both[:, 1])


def test_the_sort_of_from_pandas(rows):
    rows = rows.set_index("u")
    X = dd.from_pandas(rows[["x"]], 3)
    assert_refused(X, rows.y.to_numpy(), "same shuffle")
    assert_refused(X, rows.y, "differ, first at row 0")
    assert_paired(X, dd.from_pandas(rows.y, 2))
    assert_paired(dd.from_pandas(rows[["x"]], 3, sort=False), rows.y)


def test_other_frames_need_equal_indexes(frame, rows):
    assert_paired(frame[["x"]].persist(), dd.from_pandas(rows.y, 4).persist())
    assert_paired(frame.set_index("u")[["x"]], frame[["u", "y"]].set_index("u").y)
    assert_refused(frame[["x"]], dd.from_pandas(rows.y.rename({59: 99}), 3), "first at row 59")
    tied = rows.set_index("g").sort_index()
    assert_paired(dd.from_pandas(tied[["x"]], 3), dd.from_pandas(tied.y, 2))


def test_labels_that_prove_nothing(frame, rows, from_files):
    assert_refused(from_files[["x"]], from_files.y.compute(), "repeats a label across")
    unsorted = rows.set_index(rows.u.replace(rows.u[59], rows.u[0]))
    assert_refused(dd.from_pandas(unsorted[["x"]], 3, sort=False), unsorted.y, "repeats a label")
    assert_refused(through(frame, ["sort", "one", "renumber"])[["x"]], frame.y, "only number")
    assert_refused(frame.set_index("g")[["x"]], frame[["g", "y"]].set_index("g").y, "has ties")


@pytest.mark.parametrize(
    "prepare",
    [
        lambda d: d.dropna().query("u > 3").astype(float).assign(z=1),
        lambda d: (d / d.x.std()).fillna(d.x.mean()),
        lambda d: dd.concat([d, d]).repartition(npartitions=7),
        lambda d: dd.get_dummies(d.categorize("g")).map_partitions(pd.DataFrame.abs),
    ],
)
def test_steps_that_keep_order_allow_arrays(from_files, prepare):
    frame = prepare(from_files)
    assert_paired(frame[["x"]].to_dask_array(lengths=True), frame.y.to_dask_array())
    assert_paired(frame[["x"]], frame.y.compute().to_numpy())


def test_parquet_that_dask_partitions_by_its_columns(rows, tmp_path):
    dd.from_pandas(rows, 9).to_parquet(tmp_path, write_index=False)
    frame = dd.read_parquet(tmp_path)
    assert_paired(frame[["x"]], frame.y)
    assert_paired(frame[["x"]], frame.y.to_dask_array())
    for size in ("100B", "1kB"):
        resized = frame[["x", "y"]].repartition(partition_size=size)
        assert rk.solve(resized[["x"]], resized.y, 0).n_samples == len(rows)


@pytest.mark.parametrize("estimator", [rk.Ridge(1e-9), rk.KernelRidge(1e-9), rk.RidgeClassifier()])
def test_estimators_gather_their_inputs_together(frame, estimator):
    runs = np.random.default_rng(0)
    frame = frame.assign(y=(frame.y > 3) * 2.0, x=(frame.y > 3) * 1.0).shuffle("g")
    frame = frame.map_partitions(lambda part: part.sample(frac=1, random_state=runs))
    model = clone(estimator).fit(frame[["x"]], frame.y, frame.u + 1)
    assert model.score(frame[["x"]], frame.y) == pytest.approx(1)
    assert list(model.feature_names_in_) == ["x"]
    for method in (model.fit, model.score):
        for y in (frame.y.to_dask_array(), frame.y.compute(), frame.y.compute().to_numpy()):
            with pytest.raises(ValueError, match="one Dask frame"):
                method(frame[["x"]], y)


def test_estimators_match_plain_frames_by_position(from_files, rows):
    model = rk.LinearRegression()
    for y in (rows.y, list(rows.y), from_files.y.to_dask_array()):
        assert_close(model.fit(from_files[["x"]], y, 2.0).coef_, [2])
    assert_close(model.predict(from_files[["x"]]), rows.y)
    assert_close(model.fit(rows[["x"]], from_files.y).coef_, [2])


def test_partial_fit_checks_the_names_of_dask_targets(frame):
    model = rk.Ridge().partial_fit(frame[["x"]], frame[["y", "u"]])
    with pytest.raises(ValueError, match="Y has the columns"):
        model.partial_fit(frame[["x"]], frame[["u", "y"]])


@pytest.mark.parametrize("seed", range(30))
def test_random_pipelines(seed):
    rng = np.random.default_rng(seed)
    frame = dd.from_pandas(table(rng), 3)
    steps = rng.choice(list(STEPS), rng.integers(3))
    if rng.random() < 0.5:
        left = right = through(frame, steps)
    else:
        left, right = (through(frame.drop(columns=name), steps) for name in "yx")
    X = FORMS[rng.choice([form for form in FORMS if form not in ("pandas", "numpy")])](left[["x"]])
    try:
        outcome = rk.solve(X, FORMS[rng.choice(list(FORMS))](right.y), 0).coef[0]
    except ValueError as error:
        outcome = str(error)
    assert outcome == pytest.approx(2) or "one Dask frame" in str(outcome)
