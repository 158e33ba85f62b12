"""The manual's recipe for ONNX, where its two packages are installed."""

import re
from pathlib import Path

import numpy as np
import pytest

import ridgekit as rk
from problems import assert_close, regression

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
PAGE = Path(__file__).resolve().parents[1] / "docs/scikit-learn.md"


@pytest.fixture(scope="module")
def recipe():
    pytest.importorskip("skl2onnx")
    pytest.importorskip("onnxruntime")
    namespace = {}
    exec(re.search(r"^```py\n(.*?)^```$", PAGE.read_text("utf-8"), re.M | re.S)[1], namespace)
    return namespace


@pytest.mark.parametrize(
    ("name", "k"),
    [
        *((name, 1) for name in ("LinearRegression", "RidgeCV", "LassoCV", "ElasticNet")),
        *((name, 3) for name in ("Ridge", "Lasso", "BandedRidgeCV")),
    ],
)
def test_the_recipe_serves_every_linear_regressor(rng, recipe, name, k):
    X, Y = regression(rng, 40, 5, k)
    X, estimator = X.astype(np.float32), getattr(rk, name)()
    recipe["register"](type(estimator))
    exported = recipe["to_onnx"](estimator.fit(X, Y.squeeze()), X[:1])
    session = recipe["InferenceSession"](exported.SerializeToString())
    assert_close(session.run(None, {"X": X})[0].squeeze(), estimator.predict(X), 1e-5)
