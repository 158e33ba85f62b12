"""Summaries of a few columns, in which each lane of a vector takes a row."""

import numpy as np
import pytest

import ridgekit as rk
from problems import assert_close, check_solve, regression

LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=1)[::-1, ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8", "i2"])
def test_every_width_order_and_type(rng, backend, layout, dtype):
    for p, k in [*((p, 1) for p in (*range(1, 13), 16, 23, 28, 29)), (1, 9), (7, 4), (20, 13)]:
        n = int(rng.integers(500, 1100))
        X, Y = regression(rng, n, p, k)
        X = LAYOUTS[layout]((9 * X + 100).astype(dtype))
        weights = rng.integers(0, 4, n) if p % 3 else None
        fit = rk.solve(X, LAYOUTS[layout](Y), 0.5, sample_weight=weights, fit_intercept=True)
        weights = np.ones(n) if weights is None else weights
        x, y = (a - weights @ a / weights.sum() for a in (X.astype(float), LAYOUTS[layout](Y)))
        expected = np.linalg.solve(x.T * weights @ x + 0.5 * np.eye(p), x.T * weights @ y)
        assert_close(fit.coef, expected, 1e-6 if dtype == "f4" else 1e-11)
        np.testing.assert_array_equal(fit.n_samples, np.count_nonzero(weights))


def test_the_products_of_the_targets(rng, backend):
    X, Y = regression(rng, 700, 6, 7)
    stream = rk.Accumulator()
    stream.update(X, Y)
    residuals = Y - X @ check_solve(X, Y, alpha=0.0).coef
    assert_close(stream.posterior(0.0).rss, (residuals**2).sum(axis=0))


@pytest.mark.parametrize("row", [0, 517, 1002])
@pytest.mark.parametrize(("name", "value"), [("X", np.nan), ("Y", np.inf), ("sample_weight", -1.0)])
def test_a_bad_value_is_found_in_any_chunk(rng, backend, row, name, value):
    X, Y = regression(rng, 1003, 13, 3)
    arrays = {"X": X, "Y": Y, "sample_weight": np.zeros(1003)}
    arrays["sample_weight"][1:300] = 1
    arrays[name][row : row + 1].flat[-1] = value
    with pytest.raises(ValueError, match=f"{name}.*row {row}"):
        rk.solve(alpha=1.0, **arrays)
