"""rk.progress, with the delay taken away so that short calls show their bars."""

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


@pytest.mark.parametrize(
    ("call", "stage"),
    [(long_fit, "rows"), (long_batch, "problems"), (long_search, "candidates"), (on_dask, "tasks")],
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
