import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from dask.distributed import Client, LocalCluster
from scipy import sparse

import ridgekit as rk
from dask_pipelines import table, through
from problems import assert_close, assert_same_fit, model_arguments, one_rank_warning, regression


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False},
        local_directory=str(tmp_path_factory.mktemp("dask")),
        silence_logs=50,
    ) as running:
        yield running


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    if request.param == "threads":
        yield
        return
    with Client(request.getfixturevalue("cluster")):
        yield


def test_inputs_chunked_differently(rng, scheduler):
    X, Y = regression(rng, 200, 5, 2)
    arguments = model_arguments("kronecker", rng, 200, 5, 2, fit_intercept=True)
    expected = rk.posterior(X, Y, **arguments)
    blocks = da.from_array(X, ((0, 1, 99, *[5] * 20, 0), (2, 3)))
    weights = arguments.pop("sample_weight")
    for y, w in [(da.from_array(Y, (33, 1)), da.from_array(weights, 70)), (Y, weights)]:
        assert_same_fit(
            rk.solve(blocks, y, sample_weight=w, **arguments), expected.coef, expected.intercept
        )
    result = rk.posterior(blocks, Y, sample_weight=weights, **arguments)
    assert_close(result.coef_std, expected.coef_std)
    assert result.log_evidence == pytest.approx(expected.log_evidence, rel=1e-10)
    assert_close(
        rk.solve_path(blocks, Y, [1, 2], sample_weight=3).coef,
        rk.solve_path(X, Y, [1, 2], sample_weight=3).coef,
    )


def test_unknown_chunk_sizes_and_frames(rng, scheduler):
    frame = pd.DataFrame(rng.standard_normal((120, 4)), columns=list("abcy"))
    frame.loc[40:79, "a"] = -1
    lazy = dd.from_pandas(frame, npartitions=3)
    lazy, frame = lazy[lazy.a > 0], frame[frame.a > 0]
    expected = rk.solve(frame[["b", "c"]], frame.y, 1, sample_weight=frame.a).coef
    for X in (lazy[["b", "c"]].to_dask_array(), lazy[["b", "c"]]):
        for y in (lazy.y.to_dask_array(), lazy.y.repartition(npartitions=2), frame.y):
            fit = rk.solve(X, y, 1, sample_weight=lazy.a)
            assert_close(fit.coef, expected)
    with pytest.raises(ValueError, match="expected the order"):
        fit.predict(frame[["c", "b"]])


def test_a_nan_is_reported_with_its_block(rng, scheduler):
    X, Y = regression(rng, 100, 3, 1)
    X[57, 2] = np.nan
    with pytest.raises(
        ValueError, match="in block 2, which starts at row 50: X holds NaN at row 7, column 2"
    ):
        rk.solve(da.from_array(X, (25, 3)), Y, 1)
    assert_close(
        rk.solve(da.from_array(X, (25, 3)), Y, 1, nan_policy="omit").coef,
        rk.solve(X, Y, 1, nan_policy="omit").coef,
    )


def test_a_worker_dies_during_the_fit(rng, cluster, tmp_path):
    X, Y = regression(rng, 400, 3, 1)
    witness = tmp_path / "died"

    def die_once(block, block_id=None):
        if block_id[0] == 11 and not witness.exists():
            witness.touch()
            os._exit(1)
        return block

    blocks = da.from_array(X, (20, 3))
    with Client(cluster):
        survived = rk.solve(blocks.map_blocks(die_once, meta=X[:0]), Y, 1)
    assert witness.exists()
    np.testing.assert_array_equal(survived.coef, rk.solve(blocks, Y, 1).coef)


def test_refusals_come_before_any_block_is_read(rng):
    X = da.from_delayed(dask.delayed(pytest.fail)("X was read"), (10, 2), float)
    Y = np.ones((10, 2))
    for arguments, message in [
        ({"noise_precision": np.ones((10, 2, 2))}, "noise_precision has shape"),
        ({"sample_weight": np.ones((10, 2))}, "with Dask"),
        ({"Y": Y[:9]}, "Y has 9 rows, but X has 10"),
        ({"prior_mean": [1]}, "prior_mean has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            rk.solve(**{"X": X, "Y": Y, "alpha": 1, **arguments})
    with pytest.raises(TypeError, match="Dask"):
        rk.cross_validate(X, Y, [1])


def test_one_warning_for_a_deficient_design():
    with one_rank_warning():
        assert_close(rk.solve(da.ones((40, 2), chunks=(9, 2)), np.ones(40), 0).coef, [0.5, 0.5])


def test_columns_of_a_shuffled_frame_stay_paired(rng, scheduler):
    frame = through(dd.from_pandas(table(rng), 3), ["merge", "index with ties", "filter"])
    assert_close(rk.solve(frame[["x"]], frame.y, 0, sample_weight=frame.u + 1).coef, [2])
    with pytest.raises(ValueError, match="same shuffle"):
        rk.solve(frame[["x"]], frame.y.to_dask_array(), 0)


def test_an_array_that_a_cluster_rechunks(rng, cluster):
    X, Y = regression(rng, 200, 2, 1)
    with Client(cluster):
        blocks = da.from_array(X, 50).rechunk(30, method="p2p")
        assert_close(rk.solve(blocks, Y, 1).coef, rk.solve(X, Y, 1).coef)
        assert_close(rk.Ridge().fit(blocks, Y).coef_, rk.Ridge().fit(X, Y).coef_)


def test_frames_persisted_on_a_cluster(rng, cluster):
    plain = dd.from_pandas(rows := table(rng), 3)
    shuffled = plain.shuffle("g")
    with Client(cluster):
        held = shuffled.persist()
        assert_close(rk.solve(held[["x"]], held.y.to_dask_array(), 0).coef, [2])
        assert_close(rk.solve(plain[["x"]].persist(), rows.y.to_numpy(), 0).coef, [2])
        for y in (shuffled.y.persist(), rows.y.to_numpy()):
            with pytest.raises(ValueError, match="one Dask frame"):
                rk.solve(shuffled[["x"]].persist(), y, 0)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_blocks(rng, kind):
    X, Y = regression(rng, 60, 4, 2)
    X[rng.random(X.shape) < 0.6] = 0
    expected = rk.solve(X, Y, 1, fit_intercept=True)
    for chunks in [(25, 4), (25, 3)]:
        blocks = da.from_array(X, chunks).map_blocks(kind)
        for y in (Y, da.from_array(Y, 17)):
            fit = rk.solve(blocks, y, 1, fit_intercept=True)
            assert_same_fit(fit, expected.coef, expected.intercept)


def test_a_chunked_data_array(rng):
    X, Y = regression(rng, 60, 3, 2)
    x, y = xr.DataArray(X, dims=["row", "feature"]), xr.DataArray(Y, dims=["row", "target"])
    for targets in (y.chunk(row=17), y, Y):
        fit = rk.solve(x.chunk(row=25, feature=2), targets, 1)
        assert_close(fit.coef, rk.solve(X, Y, 1).coef)


def test_names_are_kept_and_matched(rng):
    X, Y = regression(rng, 40, 2, 2)
    x, y = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame(Y, columns=["s", "t"])
    model = {"alpha": pd.Series({"t": 9, "s": 1}), "prior_precision": pd.Series({"b": 5, "a": 1})}
    expected = rk.solve(X, Y, [1, 9], prior_precision=[1, 5]).coef
    frame, array = dd.from_pandas(x, 3), xr.DataArray(x, dims=["row", "feature"]).chunk(row=9)
    for features, targets in [
        (frame, dd.from_pandas(y, 2)),
        (frame, pl.DataFrame({"s": y.s.to_numpy(), "t": y.t.to_numpy()})),
        (frame, xr.DataArray(y).chunk(15)),
        (array, y),
    ]:
        fit = rk.solve(features, targets, **model)
        assert_close(fit.coef, expected)
        assert (tuple(fit.feature_names), tuple(fit.target_names)) == (("a", "b"), ("s", "t"))
    for targets in (y[::-1], dd.from_pandas(y[::-1], 2, sort=False)):
        with pytest.raises(ValueError, match="first at row 0"):
            rk.solve(array, targets, 1)


def test_frames_are_refused_before_any_partition_is_read():
    meta = pd.DataFrame({"a": [1.0], "firm": pd.Categorical([1]), "y": [1.0]})
    frame = dd.from_delayed([dask.delayed(pytest.fail)("it was read")], meta=meta[:0])
    with pytest.raises(TypeError, match="'firm' of X is categorical"):
        rk.solve(frame[["a", "firm"]], frame.y, 1)
    with pytest.raises(ValueError, match="missing 'a'"):
        rk.solve(frame[["a"]], frame.y, 1, prior_mean=pd.Series({"b": 1}))


def test_strings_are_refused(rng):
    frame = dd.from_pandas(table(rng).astype({"g": str}), 2)
    with pytest.raises(TypeError, match=r"'g' of X.*astype"):
        rk.solve(frame[["x", "g"]], frame.y, 1)


@pytest.mark.parametrize("dtype", ["Float64", "double[pyarrow]"])
def test_nulls_are_missing(rng, dtype):
    rows = table(rng).astype(dtype)
    rows.loc[3, "x"] = rows.loc[40, "y"] = None
    frame = dd.from_pandas(rows, 3)
    fit = rk.solve(frame.x, frame.y, 0, nan_policy="omit")
    assert_close(fit.coef, [2])
    assert fit.n_samples == len(rows) - 2


def test_unknown_sizes_that_differ_block_for_block(rng):
    X, Y = regression(rng, 30, 2, 1)
    x, y = da.from_array(X, ((10, 20), 2)), da.from_array(Y[:, 0], ((25, 5),))
    assert_close(rk.solve(x[x[:, 0] < 99], y[y < 99], 1).coef, rk.solve(X, Y[:, 0], 1).coef)
