"""BayesianRidge against scikit-learn's, run to convergence."""

import pickle

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import ridgekit as rk
from problems import assert_close
from versions import has_sklearn


def noisy(rng, n, p):
    X = rng.standard_normal((n, p)) / np.arange(1, p + 1) + rng.normal(size=p)
    return X, X @ rng.standard_normal(p) + 0.5 * rng.standard_normal(n) + 3


def their_predictions(fit, X):
    """Before 1.9, scikit-learn does not centre the rows for their standard deviations."""
    rows = X if has_sklearn("1.9") else X - fit.X_offset_
    return fit.predict(X), fit.predict(rows, return_std=True)[1]


@pytest.mark.parametrize("shape", [(60, 8), (25, 25), (20, 50)])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"fit_intercept": False},
        {"alpha_1": 2, "alpha_2": 3, "lambda_1": 0.5, "lambda_2": 1},
        {"alpha_init": 0.1, "lambda_init": 30},
    ],
)
def test_equals_scikit_learn(rng, shape, is_weighted, parameters):
    if (is_weighted or shape[0] < shape[1]) and not has_sklearn("1.7"):
        pytest.skip("scikit-learn < 1.7 has other results with weights or a wide X")
    X, y = noisy(rng, *shape)
    weights = rng.integers(0, 5, len(y)) + rng.random(len(y)) if is_weighted else None
    parameters = parameters | {"compute_score": True, "max_iter": 3000}
    ours = rk.BayesianRidge(**parameters).fit(X, y, weights)
    theirs = linear_model.BayesianRidge(tol=1e-14, **parameters).fit(X, y, weights)
    for name in ("coef_", "intercept_", "alpha_", "lambda_", "sigma_", "X_offset_", "X_scale_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-7)
    assert_close(ours.scores_[[0, 1, 2, -1]], theirs.scores_[[0, 1, 2, -1]], 1e-8)
    assert len(ours.scores_) == ours.n_iter_ + 1
    new = X[:7] + 1
    expected, ours = their_predictions(theirs, new), pickle.loads(pickle.dumps(ours))
    X[:] = 0
    for found, wanted in zip(ours.predict(new, return_std=True), expected, strict=True):
        assert_close(found, wanted, 1e-7)


@pytest.mark.parametrize("case", ["constant y", "constant X", "exact fit", "repeated", "one row"])
def test_degenerate_data(rng, case):
    X, y = noisy(rng, 30, 4)
    X, y = {
        "constant y": (X, 0 * y + 2),
        "constant X": (0 * X + 1, y),
        "exact fit": (X, X @ [1, 2, 3, 4]),
        "repeated": (np.hstack([X, X]), y),
        "one row": (X[:1], y[:1]),
    }[case]
    # scikit-learn stops as soon as the coefficients stand still, so it starts from our answer.
    ours = rk.BayesianRidge().fit(X, y)
    theirs = linear_model.BayesianRidge(alpha_init=ours.alpha_, lambda_init=ours.lambda_).fit(X, y)
    assert_close(ours.alpha_, theirs.alpha_, 1e-6)
    assert_close(ours.predict(X, return_std=True), their_predictions(theirs, X), 1e-6)


def test_weights_that_add_up_to_less_than_the_degrees_of_freedom(rng):
    X, y = noisy(rng, 60, 8)
    X, weights = 1e3 * X, np.full(60, 1 / 60)
    fit = rk.BayesianRidge(compute_score=True).fit(X, y, weights)
    assert fit.alpha_ > 0
    assert fit.scores_[-1] >= fit.scores_.max() - 1e-9


def test_stopping_early_warns(rng):
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        assert rk.BayesianRidge(max_iter=1).fit(*noisy(rng, 30, 4)).n_iter_ == 1
