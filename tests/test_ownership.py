"""A fit keeps no training row that it is not made of, and shares no memory with its caller."""

import gc
import pickle
import weakref
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import ridgekit as rk
import stored
from problems import assert_close

MADE_OF_ROWS = {
    "KernelRidge",
    "KernelRidge-tied",
    "KernelRidge-coefficients",
    "KernelRidgeCV",
    "posterior-wide",
    "system",
}
# Arguments, unlike fits, refer to what they were given.
FITS = stored.OBJECTS.keys() - {"AR1", "Clustered", "NeweyWest", "Penalty"}


def arrays_in(value):
    """Every array in the pickle of a value."""
    found = []

    class Collector(pickle.Pickler):
        def reducer_override(self, item):
            if isinstance(item, np.ndarray):
                found.append(item)
            return NotImplemented

    Collector(type("Sink", (), {"write": len})()).dump(value)
    return found


def rows_held(value, rows):
    """How many of the rows can be read from some array of the value."""
    held = np.concatenate([a.ravel() for a in arrays_in(value) if a.dtype.kind == "f"])
    return np.isin(rows, held).all(axis=1).sum()


@pytest.mark.parametrize("name", sorted(FITS))
def test_an_object_shares_nothing_with_its_inputs(name):
    made = stored.OBJECTS[name][0]()
    inputs = [
        np.asarray(v) for v in vars(stored).values() if isinstance(v, np.ndarray | pd.DataFrame)
    ]
    # An estimator's parameters stay the caller's own objects, as scikit-learn requires.
    parameters = made.get_params().values() if hasattr(made, "get_params") else []
    for array in arrays_in(made):
        if not any(array is parameter for parameter in parameters):
            assert not any(np.shares_memory(array, given) for given in inputs)


@pytest.mark.parametrize("name", sorted(FITS - MADE_OF_ROWS))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickle_holds_no_rows_but_centres(name):
    path = min(Path(__file__).parent.glob(f"fixtures/*/{name}.pickle"))
    released = pickle.loads(pickle.loads(path.read_bytes())[0])
    for made in (stored.OBJECTS[name][0](), released):
        assert rows_held(made, stored.X) == len(getattr(made, "X_fit_", []))
        assert rows_held(made, stored.Y[:, :1]) == rows_held(made, stored.WIDE) == 0


KERNEL_FITS = [
    rk.KernelRidge(kernel="rbf"),
    rk.KernelRidge(kernel="cosine", penalty="coefficients"),
    rk.KernelRidge(kernel="rbf", n_centers=5),
    rk.KernelRidge(kernel="precomputed", penalty="coefficients"),
    rk.KernelRidge(kernel="precomputed", penalty="coefficients", n_centers=5),
    rk.KernelRidgeCV(),
]


@pytest.mark.parametrize("model", KERNEL_FITS, ids=str)
@pytest.mark.parametrize(
    "form", [np.asarray, sp.csr_array, sp.csc_matrix, partial(pd.DataFrame, copy=False)]
)
def test_a_kernel_fit_outlives_its_inputs(rng, model, form):
    base = rng.uniform(0.5, 1, (1000, 22))
    base[:20, :20] = rk.kernel_matrix(base[:20])
    X, y, weights = form(base[:20, :20]), base[:20, 20], base[:20, 21]
    new = rng.uniform(0.5, 1, (3, 20))
    before = model.fit(X, y, weights).predict(new, return_std=True), pickle.dumps(model.X_fit_)
    base *= 2
    if sp.issparse(X):
        X.data *= 2
    np.testing.assert_array_equal(model.predict(new, return_std=True), before[0])
    assert pickle.dumps(model.X_fit_) == before[1]
    alive = weakref.ref(base)
    del base, X, y, weights
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("penalty", ["function", "coefficients"])
def test_a_fit_on_centres_pickles_small(rng, penalty):
    X = rng.standard_normal((200_000, 10))
    y = np.sin(X[:, 0]) + rng.standard_normal(len(X))
    model = rk.KernelRidge(kernel="rbf", n_centers=50, penalty=penalty, random_state=0).fit(X, y)
    pickled = pickle.dumps(model)
    assert len(pickled) < 50_000
    found = pickle.loads(pickled).predict(X[:9], return_std=True)
    assert_close(found, model.predict(X[:9], return_std=True), 1e-15)
