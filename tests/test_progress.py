"""rk.progress, with the delay taken away so that short calls show their bars."""

import sys

import dask.array as da
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import ridgekit as rk
from ridgekit import _progress


@pytest.fixture(autouse=True)
def _at_once(monkeypatch):
    monkeypatch.setattr(_progress, "_STYLE", {**_progress._STYLE, "delay": 0, "mininterval": 0})
    with threadpool_limits(1, user_api="ridgekit"):
        yield


def repeated(rng, shape):
    """Many rows that take little memory."""
    return np.broadcast_to(rng.standard_normal(shape[1:]), shape)


def long_fit(rng):
    return rk.solve(repeated(rng, (3_000_000, 100)), repeated(rng, (3_000_000, 1)), 1e6)


def long_batch(rng):
    X, Y = rng.standard_normal((300, 100)), repeated(rng, (4000, 300, 1))
    return rk.solve_batch(
        np.broadcast_to(X, (4000, *X.shape)), Y, 1.0, sample_weight=Y[..., 0] ** 2
    )


def long_search(rng):
    X = rng.standard_normal((200, 30))
    return rk.BandedRidgeCV(np.arange(30) % 3, [1, 10], candidates=5).fit(X, X[:, 0])


def on_dask(rng):
    X = da.from_array(rng.standard_normal((100, 3)), chunks=(25, 3))
    return rk.solve(X, X[:, 0], 1.0)


def gathered(rng):
    X = da.from_array(rng.standard_normal((100, 3)), chunks=(25, 3))
    return rk.Ridge().fit(X, X[:, 0])


@pytest.mark.parametrize(
    ("call", "stage"),
    [
        (long_fit, "rows"),
        (long_batch, "problems"),
        (long_search, "candidates"),
        (on_dask, "tasks"),
        (gathered, "tasks"),
    ],
)
def test_a_bar_shows_inside_the_block_alone(rng, capsys, call, stage):
    with rk.progress():
        call(rng)
    shown = capsys.readouterr()
    assert f"{stage}:" in shown.err
    assert "%" in shown.err
    assert not shown.out
    call(rng)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("cv", [None, 2])
@pytest.mark.parametrize("scoring", [lambda *_: 1.0, "explained_variance"], ids=["own", "named"])
def test_a_scorer_in_python_fills_the_bar(rng, capsys, cv, scoring):
    X = rng.standard_normal((30, 3))
    with rk.progress():
        rk.RidgeCV([1.0, 2.0], cv=cv, scoring=scoring).fit(X, X[:, 0])
    assert "scores: 100%" in capsys.readouterr().err


def test_the_pass_that_counts_rows_has_its_own_bar(rng, capsys):
    X = rng.standard_normal((100, 3))
    blocks = da.from_array(X, chunks=(25, 3))
    with rk.progress():
        rk.solve(blocks[blocks[:, 0] < 100], X[:, 0], 1.0)
    bars = capsys.readouterr().err.split(" \r\rtasks:   0%")
    assert len(bars) == 2


def test_an_inner_block_leaves_the_outer_one_on(rng, capsys):
    with rk.progress():
        with rk.progress():
            pass
        long_fit(rng)
    assert "rows:" in capsys.readouterr().err


def test_only_the_block_needs_tqdm(monkeypatch, rng):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ImportError, match="tqdm"), rk.progress():
        pass
    assert long_search(rng).coef_.shape == (30,)


def test_a_short_call_shows_nothing(monkeypatch, rng, capsys):
    monkeypatch.undo()
    with rk.progress():
        on_dask(rng)
        rk.solve(np.eye(3), np.ones(3), 1.0)
    assert capsys.readouterr() == ("", "")


def test_an_error_ends_the_block(rng, capsys):
    with pytest.raises(ValueError, match="alpha"), rk.progress():
        rk.solve(np.eye(3), np.ones(3), -1.0)
    long_fit(rng)
    assert capsys.readouterr() == ("", "")
