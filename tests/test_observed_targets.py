"""Predictions from a row's other targets, against the conditional Gaussian."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ridgekit as rk
from problems import assert_close, definite, regression


def conditional(fit, X, observed):
    """The filled targets, and their standard errors without and with the noise."""
    k, noise = observed.shape[1], fit.noise_covariance
    whole, means, found = (
        fit.covariance(intercept=True),
        fit.predict(X),
        np.zeros((3, *observed.shape)),
    )
    for i, (x, y) in enumerate(zip(X, observed, strict=True)):
        known = ~np.isnan(y)
        contrasts = np.eye(k)
        contrasts[:, known] -= noise[:, known] @ np.linalg.inv(noise[np.ix_(known, known)])
        rows = np.kron(np.append(x, 1), contrasts)
        found[0, i] = means[i] - contrasts @ np.nan_to_num(y - means[i])
        found[0, i, known] = y[known]
        found[1, i] = np.diag(rows @ whole @ rows.T)
        found[2, i] = found[1, i] + np.diag(contrasts @ noise @ contrasts.T)
    return found[0], *np.sqrt(found[1:])


MODELS = {
    "estimated": lambda rng: {},
    "an alpha each": lambda rng: {"alpha": [0.1, 3, 3, 40]},
    "diagonal": lambda rng: {"noise_precision": [1, 2, 3, 4]},
    "kronecker": lambda rng: {
        "noise_covariance": definite(rng, 4),
        "prior_target_precision": definite(rng, 4),
    },
    "coupled": lambda rng: {"noise_covariance": definite(rng, 4), "nan_policy": "omit"},
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("n", "p"), [(40, 3), (14, 20)])
def test_against_the_conditional_gaussian(backend, rng, name, n, p):
    X, Y = regression(rng, n + 30, p, 4)
    Y += rng.standard_normal((n + 30, 1))
    Y[n:][rng.random((30, 4)) < 0.5] = Y[-1] = np.nan
    if name == "coupled":
        Y[:3, 1] = np.nan
    fit = rk.posterior(X[:n], Y[:n], fit_intercept=True, **{"alpha": 2, **MODELS[name](rng)})
    fit, new, observed = pickle.loads(pickle.dumps(fit)), X[n:], Y[n:]
    means, of_means, of_rows = conditional(fit, new, observed)
    assert_close(fit.predict(new, observed=observed), means, 1e-9)
    assert_close(fit.predict_std(new, observed=observed), of_means, 1e-9)
    assert_close(fit.predict_std(new, True, observed=observed), of_rows, 1e-9)
    assert_close(of_means[-1], fit.predict_std(new)[-1], 1e-9)


def test_repeated_targets_and_one_without_data(rng):
    X, Y = regression(rng, 40, 2, 2)
    Y = np.column_stack([Y, Y[:, 0], np.full(40, np.nan)])
    fit = rk.posterior(X, Y, 1, nan_policy="omit")
    observed = np.array([[1, np.nan, 1, 5], [2, np.nan, np.nan, np.nan]])
    pair = rk.posterior(X, Y[:, :2], 1)
    filled, errors = (
        fit.predict(X[:2], observed=observed),
        fit.predict_std(X[:2], True, observed=observed),
    )
    assert_close(filled[:, :2], pair.predict(X[:2], observed=observed[:, :2]))
    assert_close(errors[:, :2], pair.predict_std(X[:2], True, observed=observed[:, :2]))
    assert_close(filled[:, 2:], [[1, 5], [2, np.nan]])
    assert_close(errors[:, 2:], [[0, 0], [0, np.nan]], 1e-6)


@pytest.mark.parametrize("name", ["estimated", "an alpha each", "diagonal", "kronecker"])
def test_a_new_level_is_a_column_without_rows(rng, name):
    X, Y = regression(rng, 42, 1, 4)
    frame = pd.DataFrame({"x": X[:, 0], "firm": pd.Categorical([*"abcd"] * 10 + ["a", "z"])})
    dummies, model = pd.get_dummies(frame, dtype=float), {"alpha": 2, **MODELS[name](rng)}
    Y[40:, ::2] = np.nan
    fit, expected = (rk.posterior(x[:40], Y[:40], **model) for x in (frame, dummies))
    for method in (rk.Posterior.predict, rk.Posterior.predict_std):
        assert_close(
            method(fit, frame[40:], observed=Y[40:]),
            method(expected, dummies[40:], observed=Y[40:]),
        )


def test_a_vector_float32_and_a_dropped_row(rng):
    X, Y = regression(rng, 30, 2, 1)
    X = X.astype(np.float32)
    fit, X[2, 0] = rk.posterior(X, Y[:, 0], 1, nan_policy="omit", errors="HC1"), np.nan
    observed = np.array([7, np.nan, np.nan])
    filled, errors = (
        fit.predict(X[:3], observed=observed),
        fit.predict_std(X[:3], observed=observed),
    )
    assert filled.dtype == errors.dtype == np.float32
    assert_close(filled, [7, fit.predict(X[:2])[1], np.nan], 1e-6)
    assert_close(errors, [0, fit.predict_std(X[:2])[1], np.nan], 1e-6)


def test_the_other_metals_help_to_predict_cadmium(table):
    soil = table("jura")
    X, Y, is_train = soil.iloc[:, :2], soil[["Cd", "Ni", "Zn"]], soil.train == 1
    fit = rk.posterior(X[is_train], Y[is_train], 0, fit_intercept=True)
    filled = fit.predict(X[~is_train], observed=Y[~is_train].assign(Cd=np.nan))[:, 0]
    # For least squares, that is the regression on X and the other targets.
    both = X.join(Y[["Ni", "Zn"]])
    direct = rk.solve(both[is_train], Y.Cd[is_train], 0, fit_intercept=True)
    assert_close(filled, direct.predict(both[~is_train]))


@pytest.mark.parametrize("method", [rk.Posterior.predict, rk.Posterior.predict_std])
def test_bad_input(rng, method):
    X, Y = (pd.DataFrame(own, columns=["a", "b"]) for own in regression(rng, 10, 2, 2))
    fit = rk.posterior(X, Y, 1)
    refused = {
        r"observed has shape \(3, 2\)": Y[:3],
        "columns of observed differ": Y[["b", "a"]],
        "indexes of X and observed differ": Y[::-1],
        "observed holds inf at row 0, column 1": Y.assign(b=np.inf),
    }
    for message, observed in refused.items():
        with pytest.raises(ValueError, match=message):
            method(fit, X, observed=observed)
    apart = rk.posterior(X, Y, 1, sample_weight=np.eye(10, 2) + 1)
    with pytest.raises(ValueError, match="observed needs noise_covariance"):
        method(apart, X, observed=Y)
