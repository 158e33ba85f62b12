"""Every kind of X gives the same answers through the operations that the core asks of it."""

import numpy as np
import pytest
import scipy.sparse

import ridgekit as rk


def in_parts(X):
    """Its first columns are a category's levels, and the rest are dense."""
    pd = pytest.importorskip("pandas")
    return pd.DataFrame({"level": pd.Categorical(X[:, :4].argmax(1)), "a": X[:, 4], "b": X[:, 5]})


KINDS = [np.asarray, np.asfortranarray, scipy.sparse.csr_array, scipy.sparse.csc_array, in_parts]


@pytest.fixture
def rows(rng):
    X = np.c_[np.eye(4)[rng.integers(4, size=3000)], rng.standard_normal((3000, 2))]
    return X, X @ rng.standard_normal((6, 2)) + rng.standard_normal((3000, 2))


@pytest.mark.parametrize("kind", KINDS)
def test_rows_with_nan_are_counted_and_dropped(rows, kind):
    X, Y = rows
    X[[0, 7, 1365, 2999], 5] = np.nan
    kept = ~np.isnan(X[:, 5])
    fit = rk.posterior(kind(X), Y, 1.0, nan_policy="omit")
    expected = rk.posterior(X[kept], Y[kept], 1.0)
    np.testing.assert_array_equal(fit.n_samples, expected.n_samples)
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-9)
    np.testing.assert_allclose(fit.coef_std, expected.coef_std, rtol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("policy", "found"), [("raise", "NaN at row 9"), ("omit", "inf at row 20")]
)
def test_the_first_forbidden_value_is_named(rows, kind, policy, found):
    X, Y = rows
    X[9, 5] = X[20, 4] = np.nan
    X[20, 5] = X[2500, 4] = np.inf
    with pytest.raises(ValueError, match=found + ","):
        rk.solve(kind(X), Y, 1.0, nan_policy=policy)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("entry", [0, 255, 258, 259, 5000, -1])
@pytest.mark.parametrize("column", [-1, 6])
def test_a_prediction_checks_every_index_of_csr(rows, index_type, entry, column):
    X, Y = rows
    fit = rk.solve(X, Y[:, 0], 1.0)
    new = scipy.sparse.csr_array(X)
    new.indices, new.indptr = new.indices.astype(index_type), new.indptr.astype(index_type)
    np.testing.assert_allclose(fit.predict(new), X @ fit.coef + fit.intercept, atol=1e-12)
    new.indices[entry] = column
    with pytest.raises(ValueError, match="malformed"):
        fit.predict(new)
