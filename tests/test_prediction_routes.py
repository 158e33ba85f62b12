"""Predictions whose shape or storage selects a kernel of its own."""

import numpy as np
import pytest
import scipy.sparse

import ridgekit as rk


def fitted(rng, p, *k, dtype=float):
    X = rng.standard_normal((40, p)).astype(dtype)
    return rk.solve(X, rng.standard_normal((40, *k)), 1.0, fit_intercept=True)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_csr_rows_may_be_empty_unsorted_or_repeat_a_column(rng, backend, dtype, index_type):
    n, p = 30_000, 17
    starts = np.r_[0, rng.integers(8, size=n).cumsum()]
    values = rng.integers(-9, 9, starts[-1]).astype(dtype)
    X = scipy.sparse.csr_array((values, rng.integers(p, size=starts[-1]), starts), (n, p))
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    fit = fitted(rng, p, dtype=dtype)
    found, expected = fit.predict(X), fit.predict(X.toarray())
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, 2 * np.finfo(dtype).eps, 1e-13)


@pytest.mark.parametrize(
    ("part", "place", "value", "message"),
    [
        *(("indices", place, value, "malformed") for place in (3, 4, 5) for value in (-1, 3)),
        *(("indptr", place, value, "malformed") for place in (0, 1, 4) for value in (-1, 13)),
        ("data", 4, np.nan, "row 1, column 1"),
        ("data", 5, np.inf, "row 1, column 2"),
    ],
)
def test_a_faulty_csr_matrix_is_refused(rng, part, place, value, message):
    X = scipy.sparse.csr_array(np.ones((4, 3)))
    getattr(X, part)[place] = value
    with pytest.raises(ValueError, match=message):
        fitted(rng, 3).predict(X)


@pytest.mark.parametrize("n", [4, 7, 9, 16, 17])
@pytest.mark.parametrize("k", [512, 1003])
def test_a_few_rows_with_many_targets(rng, backend, n, k):
    fit, X = fitted(rng, 29, k), rng.standard_normal((n, 29))
    np.testing.assert_allclose(fit.predict(X), X @ fit.coef + fit.intercept, 0, 1e-13)
