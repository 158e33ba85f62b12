"""Inputs on which other libraries' solvers have gone wrong."""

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
    check_solve,
    model_arguments,
    one_rank_warning,
    regression,
)


def test_many_float32_rows_keep_a_small_column(isa, rng):
    X = (rng.standard_normal((500_000, 2)) * [1, 0.01]).astype(np.float32)
    fit = rk.solve(X, X[:, 0] + 100 * X[:, 1], 0)
    assert not fit.rank_deficient
    np.testing.assert_allclose(fit.coef, [1, 100], rtol=2e-7)


def test_large_float32_values_of_low_rank(isa, rng):
    signal = rng.standard_normal((20_000, 10)) @ rng.standard_normal((10, 50))
    X = (1000 * signal / signal.std() + rng.standard_normal(signal.shape)).astype(np.float32)
    y = (X @ rng.standard_normal(50) + rng.standard_normal(len(X))).astype(np.float32)
    stacked = np.vstack([X.astype(float), np.eye(50)]), np.append(y, np.zeros(50))
    assert_close(rk.solve(X, y, 1).coef, np.linalg.lstsq(*stacked, rcond=None)[0], 1e-7)


@pytest.mark.parametrize("constant", [1.0, 0.1, 1e9 / 3])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_large_offset_beside_a_constant_column(backend, rng, constant, weighted):
    column = 1e9 + rng.standard_normal(1000)
    X = np.column_stack([column, np.full(1000, constant)])
    weights = rng.uniform(0.5, 2, 1000) if weighted else None
    fit = rk.solve(X, 2 * (column - 1e9), 1e-6, sample_weight=weights, fit_intercept=True)
    # Alpha shrinks the slope by one part in 1e9.
    np.testing.assert_allclose(fit.coef, [2, 0], rtol=2e-9)
    assert not fit.rank_deficient


@pytest.mark.parametrize("shape", [(30, 6, 2), (6, 14, 2)], ids=["tall", "wide"])
@pytest.mark.parametrize("model", ["plain", "diagonal", "free features"])
def test_a_large_offset_in_every_column_leaves_the_slopes(rng, shape, model):
    X, Y = (np.round(8 * a) for a in regression(rng, *shape))
    arguments = model_arguments(model, rng, *shape, fit_intercept=True)
    expected = reference.solve(X, Y, **arguments)[0]
    for moved in [(X + 1e9, Y), (X, Y + 1e9)]:
        assert_close(rk.solve(*moved, **arguments).coef, expected)


def test_wide_integer_weights_give_the_shortest_fit_of_repeated_rows(backend, rng):
    X, Y = regression(rng, 15, 30, 1)
    counts = rng.permutation(np.arange(15) % 5)
    rows, y = X.repeat(counts, axis=0), Y[:, 0].repeat(counts)
    coef = np.linalg.lstsq(rows - rows.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    for given, weights in [((X, Y[:, 0]), counts), ((rows, y), None)]:
        with one_rank_warning():
            fit = rk.solve(*given, 0, sample_weight=weights, fit_intercept=True)
        assert_same_fit(fit, coef, y.mean() - rows.mean(axis=0) @ coef)


def test_exactly_collinear_buildings(backend, table):
    data = table("enb2012")
    X, Y = data.iloc[:, :8], data[["Y1", "Y2"]]
    with one_rank_warning():
        fit = rk.solve(X, Y, 0, fit_intercept=True)
    assert fit.rank_deficient
    shortest = exact.minimiser(X.to_numpy(), Y.to_numpy(), 1e-50, fit_intercept=True)
    assert_same_fit(fit, shortest[:8], shortest[8])


def test_nullable_integers():
    X = pd.DataFrame({"x": pd.array([0, 1, 2, 3], "Int64")})
    y = 1 + 2 * X["x"]
    assert_same_fit(rk.solve(X, y, 0, fit_intercept=True), np.array([2.0]), 1, 1e-14)
    X.loc[2, "x"] = pd.NA
    for name, given in [("X", (X, y)), ("Y", (X.fillna(2), 1 + 2 * X["x"]))]:
        with pytest.raises(ValueError, match=f"{name} holds NaN at row 2"):
            rk.solve(*given, 0, fit_intercept=True)
        fit = rk.solve(*given, 0, fit_intercept=True, nan_policy="omit")
        assert_same_fit(fit, np.array([2.0]), 1, 1e-14)


def fit_or_advice(**arguments):
    """The fit, or the text of the error."""
    try:
        return rk.solve(**arguments)
    except ValueError as error:
        return str(error)


@pytest.mark.parametrize("scale", [1e-300, 1e-200, 1e-155, 1e-100, 1e100, 1e155, 1e200, 1e300])
@pytest.mark.parametrize("shape", [(8, 2, 2), (3, 4, 2)])
@pytest.mark.parametrize("model", ["weights", "kronecker", "precision per row"])
@pytest.mark.filterwarnings("ignore::ridgekit.RankWarning")
def test_extreme_values_give_the_right_fit_or_ask_to_rescale(rng, scale, shape, model):
    X, Y = regression(rng, *shape)
    arguments = {"X": X, "Y": Y, **model_arguments(model, rng, *shape, fit_intercept=True)}
    arguments["prior_precision"] = rng.uniform(0.5, 2, shape[1])
    for name in arguments.keys() - {"fit_intercept"}:
        given = {**arguments, name: scale * arguments[name]}
        fit = fit_or_advice(**given)
        if isinstance(fit, str):
            assert "rescale" in fit
            assert not 1e-120 < scale < 1e120, name
        elif fit.rank_deficient:
            # A wide design under a negligible prior: many fits are right, and all interpolate.
            seen = arguments.get("sample_weight", np.ones(len(X))) > 0
            assert shape[0] < shape[1], name
            misfit = (fit.predict(given["X"]) - given["Y"])[seen]
            assert np.abs(misfit).max() <= 1e-10 * (np.abs(given["X"]) @ np.abs(fit.coef)).max()
        else:
            with exact.mpmath.workdps(1400):
                expected = exact.minimiser(**given)
            assert_same_fit(fit, expected[:-1], expected[-1])


@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e-110, 1e110, 1e160, 1e200])
@pytest.mark.parametrize("model", ["plain", "entry weights", "precision per row"])
def test_one_extreme_column_is_never_dropped_silently(rng, scale, model):
    X, Y = regression(rng, 20, 3, 2)
    arguments = model_arguments(model, rng, 20, 3, 2, alpha=0.0, fit_intercept=True)
    units = np.array([1, scale, 1])
    fit = fit_or_advice(X=X * units, Y=Y, **arguments)
    if isinstance(fit, str):
        assert "rescale" in fit
        assert not 1e-120 < scale < 1e120
    else:
        assert_close(fit.coef * units[:, None], reference.solve(X, Y, **arguments)[0])


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 1), (2, 2)])
@pytest.mark.parametrize("model", MODELS)
def test_the_smallest_problems(rng, shape, model):
    for k in (1, 2):
        X, Y = regression(rng, *shape, k)
        arguments = model_arguments(model, rng, *shape, k)
        check_solve(X, Y, **arguments)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_offsets_beyond_two_to_the_31_elements(backend, rng, tmp_path, dtype):
    step = 2**28 + 1
    path = tmp_path / "sparse"
    mapped = np.memmap(path, dtype, "w+", shape=10 * step)
    path.unlink()
    for width in (3, 17):
        view = mapped.reshape(10, step)[:, :width]
        view[:] = rng.integers(-9, 9, view.shape)
        for X in (view, view.T, view[::-1], view.T[:, ::-1]):
            fit = check_solve(X, X[:, -1], alpha=1.0, fit_intercept=True)
            assert_close(fit.predict(X), X.astype(float) @ fit.coef + fit.intercept, 1e-6)
