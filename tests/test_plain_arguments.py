"""The short ways in for clean arguments give the records of the long one."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_equal

import ridgekit as rk
from problems import regression
from ridgekit import _native
from ridgekit._input import argument_shapes, build_problem, read_fit_table, read_model, read_table
from ridgekit._input.design import read_features


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("alpha", [2, 0.5, np.float64(3)])
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"fit_intercept": True, "nan_policy": "omit", "prior_mean": None},
        {"noise_precision": 3, "sample_weight": np.arange(20.0), "nan_policy": "raise"},
    ],
)
def test_a_plain_problem_is_the_general_one(rng, dtype, alpha, arguments):
    X, Y = regression(rng, 20, 3, 2)
    X = X.astype(dtype)
    for y, k in ((Y, 2), (Y[:, 0], 1)):
        table = read_table(X, X, y, arguments.get("sample_weight"))
        model = read_model(alpha, arguments, k, argument_shapes((3, *y.shape[1:]), 20))
        general = build_problem(table, alpha, arguments)[0]._replace(model=model)
        assert_equal(_native.core.plain_problem(X, y, alpha, arguments), general)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior_means": None}, "unexpected keyword"),
        ({"fit_intercept": 1}, "True or False"),
        ({"nan_policy": "drop"}, "nan_policy"),
        ({"noise_precision": -1.0}, "noise_precision holds -1;"),
        ({"noise_precision": 1.0, "noise_covariance": 1.0}, "not both"),
        ({"sample_weight": np.ones(7)}, "sample_weight"),
    ],
)
def test_plain_arrays_skip_no_check(rng, arguments, message):
    X, Y = regression(rng, 20, 3, 1)
    for call in (
        lambda: rk.posterior(X, Y, 1.0, **arguments),
        lambda: rk.solve_path(X, Y, [1.0], **arguments),
        lambda: rk.cross_validate(X, Y, [1.0], **arguments),
        lambda: rk.solve_batch(X[None], Y[None], 1.0, **arguments),
        lambda: rk.solve_groups(X, Y, np.zeros(20, int), 1.0, **arguments),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_a_plain_table_is_the_general_one(rng):
    X, Y = regression(rng, 20, 3, 2)
    frames = [pd.DataFrame(X, columns=[*"abc"]), pl.DataFrame(X), pd.DataFrame(X).iloc[:, ::-1], X]
    targets = [pd.Series(Y[:, 0], name=name) for name in (None, "", "y", 0, np.nan)]
    targets += [pl.Series(Y[:, 0]), pl.Series("y", Y[:, 0]), pl.DataFrame(Y), pd.DataFrame(Y), Y]
    for x in frames:
        for y in targets:
            found, general = read_fit_table(x, y, 2.0), read_table(read_features(x), x, y, 2.0)
            assert_equal(found[:-1], general[:-1])
            assert found.row_index is general.row_index
    with pytest.raises(ValueError, match="indexes of X and Y differ"):
        rk.solve(frames[0], targets[0][::-1], 1.0)
