import pickle
import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

import exact
import reference
import ridgekit as rk
from problems import MODELS, assert_close, one_rank_warning, regression

ALPHAS = np.geomspace(0.01, 100, 8)


def by_refits(X, Y, alphas, cv, **arguments):
    Y = Y.reshape(len(X), -1)
    weights = np.reshape(arguments.get("sample_weight", np.ones(len(X))), (len(X), -1))
    squares, total = np.zeros((len(alphas), Y.shape[1])), 0
    for train, test in cv if isinstance(cv, list) else (cv or LeaveOneOut()).split(X):
        for i, alpha in enumerate(alphas):
            with warnings.catch_warnings(action="ignore", category=rk.RankWarning):
                fit = rk.solve(X[train], Y[train], alpha, **reference.take_rows(arguments, train))
            errors = Y[test] - fit.predict(X[test])
            squares[i] += np.nansum(weights[test] * errors**2, axis=0)
        total += (weights[test] * ~np.isnan(errors)).sum(axis=0)
    return squares / total


def check(X, Y, alphas=ALPHAS, cv=None, **arguments):
    result = rk.cross_validate(X, Y, alphas, cv=cv, **arguments)
    np.testing.assert_allclose(result.errors, by_refits(X, Y, alphas, cv, **arguments), rtol=1e-8)
    return result


def problem(rng, model, shape, **more):
    arguments = {**MODELS[model](rng, *shape), **more}
    arguments.pop("alpha", None)
    return *regression(rng, *shape), arguments


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(40, 5, 3), (12, 30, 2)])
def test_paths(rng, backend, model, shape):
    X, Y, arguments = problem(rng, model, shape, fit_intercept=True)
    path = rk.solve_path(X, Y, ALPHAS, **arguments)
    predictions = path.predict(X)
    for i, alpha in enumerate(ALPHAS):
        coef, intercept = reference.solve(X, Y, alpha, **arguments)
        assert_close(path.coef[i], coef)
        assert_close(predictions[i], X @ coef + intercept)
    assert (path.status == rk.Status.OK).all()
    assert path.coef_std is None


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(24, 4, 3), (12, 13, 2), (11, 26, 2)])
@pytest.mark.parametrize("cv", [None, KFold(3)], ids=["one out", "folds"])
@pytest.mark.parametrize("missing", [False, True])
def test_errors_equal_refits(rng, model, shape, cv, missing):
    for fit_intercept in (False, True):
        X, Y, arguments = problem(rng, model, shape, fit_intercept=fit_intercept, nan_policy="omit")
        if missing:
            X[3, 1] = Y[0, 0] = Y[5] = np.nan
        check(X, Y, ALPHAS[::2], cv, **arguments)


@pytest.mark.parametrize("shape", [(300, 6, 2), (30, 70, 2)])
def test_blocks_and_threads(rng, backend, shape):
    X, Y, arguments = problem(rng, "kronecker", shape, fit_intercept=True)
    check(X, Y, ALPHAS[::3], **arguments)
    check(X, Y, ALPHAS, KFold(4, shuffle=True, random_state=0), **arguments)


def test_any_splitter(rng):
    X, Y, arguments = problem(rng, "weights", (200, 3, 2), fit_intercept=True)
    repeats = [(rng.integers(0, 200, 200), np.array([5, 5, -1]))]
    masks = [(X[:, 0] > 0, X[:, 0] <= 0)]
    for cv in (TimeSeriesSplit(4), ShuffleSplit(9, random_state=0), repeats, masks):
        check(X, Y, cv=cv, **arguments)
    assert_close(*(rk.cross_validate(X, Y, ALPHAS, cv=cv).errors for cv in (7, KFold(7))))


def test_weights_of_very_different_sizes(rng):
    X, Y = regression(rng, 100, 2, 1)
    for fit_intercept in (False, True):
        check(X, Y, [1e-3], sample_weight=np.geomspace(2e5, 2e11, 100), fit_intercept=fit_intercept)


def test_noise_free_data(rng):
    X = rng.standard_normal((100, 50))
    y = X @ rng.standard_normal(50)
    for cv in (None, KFold(5)):
        errors = rk.cross_validate(X, y, [1e-15, 1e-3], cv=cv).errors
        # At the first alpha, both are the square of rounding in y.
        np.testing.assert_allclose(
            errors, by_refits(X, y, [1e-15, 1e-3], cv), rtol=1e-8, atol=1e-26
        )


@pytest.mark.parametrize("p", [18, 19, 20, 21, 60])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_leverage_near_one_everywhere(rng, p, fit_intercept):
    X, Y = regression(rng, 20, p, 1)
    check(X, Y, [1e-12, 1e-6, 1e-3, 1], fit_intercept=fit_intercept)


def test_leverage_near_one_in_a_few_rows(rng):
    X, Y = regression(rng, 60, 5, 2)
    X[:, 3:] = 0
    X[7, 3] = X[9, 4] = 1
    X[11] *= 1e7
    check(X, Y, [1e-10, 1e-4, 1], fit_intercept=True)
    with one_rank_warning():
        check(X, Y, [0, 1], fit_intercept=True)


def test_shortest_fits_of_wide_data(rng):
    X, Y = regression(rng, 9, 25, 1)
    for arguments in ({}, {"prior_precision": rng.uniform(0.5, 2, 25)}):
        for cv in (None, KFold(3)):
            with one_rank_warning():
                check(X, Y, [0, 1], cv, fit_intercept=True, **arguments)


@pytest.mark.parametrize("shape", [(50, 6), (12, 30)])
@pytest.mark.parametrize("cv", [None, KFold(3)])
def test_uneven_columns(rng, shape, cv):
    X, Y = regression(rng, *shape, 2)
    X[:, 2] *= 1e7
    X[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    check(X, Y, np.geomspace(1e-9, 1e3, 9), cv, fit_intercept=True)


def test_gasoline(table):
    spectra = table("gasoline").to_numpy()
    result = check(spectra[:50, 1:], spectra[:50, 0], np.geomspace(1e-7, 1, 8), fit_intercept=True)
    assert 1e-7 < result.best_alpha < 1


def test_best_alphas_plot_and_pickle(rng):
    X, Y = regression(rng, 40, 10, 2)
    Y[:, 1] = rng.standard_normal(40)
    result = pickle.loads(pickle.dumps(check(X, Y, [100, 0, 0.5, 1e4])))
    assert result.best_alpha == result.alphas[result.errors.sum(axis=1).argmin()]
    assert result.best_alpha_per_target[0] < 1 < result.best_alpha_per_target[1]
    ax = result.plot(Figure().subplots())
    np.testing.assert_array_equal(ax.lines[2].get_ydata(), result.errors.mean(axis=1)[[1, 2, 0, 3]])
    assert "best_alpha=" in repr(result)


def test_a_path_marks_its_deficient_fits(rng):
    X, Y = regression(rng, 20, 3, 1)
    with one_rank_warning():
        path = rk.solve_path(X[:, [0, 1, 1]], Y[:, 0], [1, 0])
    assert list(path.status) == [rk.Status.OK, rk.Status.RANK_DEFICIENT]
    assert path.coef.shape == (2, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alphas": []}, "non-empty"),
        ({"alphas": [1, -2]}, "alphas holds -2 at index 1"),
        ({"cv": 1}, "from 2 to 12 folds"),
        ({"cv": []}, "no splits"),
        ({"cv": [([], [1])]}, "training rows of split 0 of cv are empty"),
        ({"cv": [([1], [12])]}, "include 12"),
        ({"cv": [([1, 2], [])]}, "holds out no row"),
        ({"cv": 2, "sample_weight": np.arange(12) < 6}, "split 0 of cv are empty"),
        ({"sample_weight": np.arange(12) < 1}, "empty training fold"),
        ({"cv": 3, "sample_weight": [1] * 9 + [-1] * 3}, "sample_weight holds -1 at row 9"),
    ],
)
def test_errors_name_their_cause(rng, arguments, message):
    with pytest.raises(ValueError, match=message):
        rk.cross_validate(*regression(rng, 12, 2, 1), **{"alphas": [1], **arguments})


def test_a_prior_mean_that_predicts_far_beyond_y(rng):
    X, Y = regression(rng, 9, 25, 1)
    X[:, 0] = 1.7e9 + 86400 * np.arange(9)
    mean = np.ones((25, 1))
    assert (
        exact.share_of_bound(rk.solve(X, Y, 0.5, prior_mean=mean).coef, X, Y, 0.5, prior_mean=mean)
        <= 1
    )
    for cv in (None, KFold(3)):
        check(X, Y, [0.5, 5], cv, prior_mean=mean)
