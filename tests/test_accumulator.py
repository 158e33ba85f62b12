import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import exact
import reference
import ridgekit as rk
from problems import (
    MODELS,
    assert_close,
    assert_same_fit,
    model_arguments,
    one_rank_warning,
    regression,
)

FIXTURES = Path(__file__).parent / "fixtures"
CHUNKINGS = {"whole": [], "rows": range(1, 80), "ragged": [0, 0, 1, 3, 3, 40, 79, 80]}


def accumulate(X, Y, weights=None, edges=()):
    weights = np.ones(len(X)) if weights is None else weights
    accumulator = rk.Accumulator()
    for rows in np.split(np.arange(len(X)), edges):
        accumulator.update(X[rows], Y[rows], weights[rows])
    return accumulator


@pytest.mark.parametrize(
    "model", [name for name in MODELS if "row" not in name and "entry" not in name]
)
@pytest.mark.parametrize("chunking", CHUNKINGS)
def test_models(rng, backend, model, chunking):
    X, Y = regression(rng, 80, 6, 3)
    for fit_intercept in (False, True):
        arguments = model_arguments(model, rng, 80, 6, 3, fit_intercept=fit_intercept)
        whole = rk.posterior(X, Y, **arguments)
        expected = reference.solve(X, Y, **arguments)
        accumulator = accumulate(X, Y, arguments.pop("sample_weight", None), CHUNKINGS[chunking])
        assert_same_fit(accumulator.solve(**arguments), *expected)
        streamed = accumulator.posterior(**arguments)
        for name in ("coef_std", "intercept_std", "rss", "residual_dof"):
            assert_close(getattr(streamed, name), getattr(whole, name))
        if model not in ("free features", "smoothing"):
            assert streamed.log_evidence == pytest.approx(whole.log_evidence, rel=1e-10)


@pytest.mark.parametrize("chunking", CHUNKINGS)
@pytest.mark.parametrize("condition", [1, 1e2, 1e4, 1e8, 1e12])
def test_one_pass_meets_the_bound(rng, chunking, condition):
    rotation = np.linalg.qr(rng.standard_normal((4, 4)))[0]
    X = (
        rng.standard_normal((80, 4))
        * np.geomspace(1, 1 / condition, 4)
        @ rotation
        * [1, 1e6, 1e-6, 1]
    )
    X[:, 0] += 1e9 if condition < 1e3 else 0
    y, weights = (
        X @ [1, 1e-6, 1e6, 1] + 1e-6 * rng.standard_normal(80),
        rng.permutation(np.geomspace(1, 1e3, 80)),
    )
    accumulator = accumulate(X, y, weights, CHUNKINGS[chunking])
    for fit_intercept in (False, True):
        coef = accumulator.solve(0, fit_intercept=fit_intercept).coef
        assert (
            exact.share_of_bound(coef, X, y, 0, sample_weight=weights, fit_intercept=fit_intercept)
            <= 1
        )


@pytest.mark.parametrize("chunking", CHUNKINGS)
def test_constant_and_repeated_columns(rng, chunking):
    X, Y = regression(rng, 80, 4, 1)
    X[:, 1], X[:, 2] = 0.1, X[:, 0]
    with one_rank_warning():
        fit = accumulate(X, Y, None, CHUNKINGS[chunking]).solve(0, fit_intercept=True)
    assert_same_fit(fit, *reference.solve(X, Y, 0, fit_intercept=True))


def test_merges_and_threads(rng):
    X, Y = regression(rng, 400, 3, 2)
    blocks = np.split(np.arange(400), 40)
    parts = [rk.Accumulator(), *(rk.Accumulator().update(X[rows], Y[rows]) for rows in blocks)]
    shared = rk.Accumulator()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: shared.update(X[rows], Y[rows]), blocks))
    for total in (sum(parts), shared):
        assert total.n_samples == 400
        assert_close(total.solve_path([1, 9]).coef, rk.solve_path(X, Y, [1, 9]).coef)
    assert parts[1].n_samples == 10


def test_a_failed_update_changes_nothing(rng):
    X, Y = regression(rng, 20, 2, 1)
    frame = pd.DataFrame(X, columns=["a", "b"])
    accumulator = rk.Accumulator().update(frame, Y)
    before = pickle.dumps(accumulator)
    for arguments, message in [
        ((X * [1, np.nan], Y), "X holds NaN at row 0, column 1"),
        ((X * 1e200, Y), "too large"),
        ((X, Y, -np.ones(20)), "sample_weight holds -1"),
        ((X, Y, np.ones((20, 1))), "one weight for each row"),
        ((X[:, :1], Y), "X has 1 columns"),
        ((X, np.tile(Y, 2)), "Y has 2 targets"),
        ((frame[["b", "a"]], Y), "expected the order"),
    ]:
        with pytest.raises(ValueError, match=message):
            accumulator.update(*arguments)
        assert pickle.dumps(accumulator) == before


def test_targets_keep_their_order(rng):
    X, Y = regression(rng, 9, 2, 2)
    frame = pd.DataFrame(Y, columns=["y", "z"])
    with pytest.raises(ValueError, match="Y has the columns"):
        rk.Accumulator().update(X, frame).update(X, frame[["z", "y"]])


def test_omitted_rows_and_no_rows(rng):
    X, Y = regression(rng, 20, 2, 2)
    X[0, 0] = Y[1] = np.nan
    assert_close(
        rk.Accumulator().update(X, Y, nan_policy="omit").solve(1).coef,
        rk.solve(X[2:], Y[2:], 1).coef,
    )
    Y[5, 0] = np.nan
    with pytest.raises(ValueError, match="only some of its targets"):
        rk.Accumulator().update(X, Y, nan_policy="omit")
    for empty in (rk.Accumulator(), rk.Accumulator().update(X[9:], Y[9:], 0)):
        with pytest.raises(ValueError, match="no row to fit"):
            empty.solve(1)


@pytest.mark.skipif(np.__version__.startswith("1."), reason="NumPy 2 pickled these arrays")
def test_what_format_1_stored_still_opens():
    X = pd.DataFrame({"a": [0.0, 1, 2, 3, 4], "b": [1.0, 0, 2, 5, 3]})
    y, weights = [1, 3, 2, 7, 8], [1, 2, 1, 2, 1]
    expected = rk.posterior(X, y, 0.5, sample_weight=weights, fit_intercept=True)
    stored = {
        name: pickle.loads((FIXTURES / f"{name}-1.pickle").read_bytes())
        for name in ("fit", "posterior", "accumulator")
    }
    assert_close(stored["fit"].predict(X), expected.predict(X))
    accumulators = [stored["accumulator"], rk.Accumulator.load(FIXTURES / "accumulator-1.npz")]
    for result in [
        stored["posterior"],
        *(own.posterior(0.5, fit_intercept=True) for own in accumulators),
    ]:
        assert_close(
            result.predict(X) + result.predict_std(X), expected.predict(X) + expected.predict_std(X)
        )
        assert result.log_evidence == pytest.approx(expected.log_evidence)
