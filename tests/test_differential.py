"""Every entry point on random awkward problems, against extended precision."""

import itertools
import time
import zlib

import numpy as np
import pytest
import scipy.sparse as sp

import ridgekit as rk
from differential import estimators, functions, kernels, many, sandwiches
from differential.checks import check_fit, observe
from differential.generate import Draw
from differential.oracle import Oracle
from problems import assert_close

# The trials of a default run.
COUNTS = {
    functions.solve: 500,
    functions.solve_large: 4,
    functions.factorize: 200,
    functions.solve_iteratively: 200,
    functions.solve_huge_sparse: 1,
    functions.solve_path: 100,
    functions.posterior: 200,
    functions.correlated: 150,
    functions.cross_validate: 100,
    functions.maximize_evidence: 50,
    functions.solve_lasso: 150,
    functions.solve_lasso_large: 4,
    functions.accumulator: 100,
    many.solve_batch: 100,
    many.solve_groups: 100,
    many.solve_rolling: 100,
    sandwiches.robust_posterior: 100,
    sandwiches.robust_members: 60,
    sandwiches.solve_fading: 60,
    estimators.linear_regression: 50,
    estimators.ridge: 100,
    estimators.ridge_cv: 30,
    estimators.classifiers: 40,
    estimators.elastic_net: 50,
    kernels.kernel_ridge: 80,
    kernels.kernel_ridge_large: 3,
    kernels.kernel_ridge_on_centres: 60,
    kernels.kernel_ridge_cv: 40,
}


def trial_numbers(trial, config):
    if (number := config.getoption("--differential-trial")) is not None:
        return [number]
    if (minutes := config.getoption("--differential-minutes")) is None:
        return range(COUNTS[trial])
    end = time.monotonic() + 60 * minutes / len(COUNTS)
    return itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(COUNTS[trial]))


@pytest.mark.parametrize("trial", COUNTS, ids=lambda trial: trial.__name__)
def test_trials(trial, request):
    name, seed = trial.__name__, request.config.getoption("--differential-seed")
    failures, n_trials = [], 0
    for number in trial_numbers(trial, request.config):
        draw = Draw([seed, zlib.crc32(name.encode()), number])
        n_trials += 1
        try:
            trial(draw)
        except Exception as error:
            report = (
                f"{name}: {error!r} on {', '.join(draw.notes)}\n"
                f"    python -m pytest 'tests/test_differential.py::test_trials[{name}]' "
                f"--differential-seed={seed} --differential-trial={number}"
            )
            if request.config.getoption("--differential-trial") is not None:
                error.add_note(report)
                raise
            failures.append(report)
    print(f"{name}: {n_trials} trials")
    if failures:
        pytest.fail("\n".join([f"{len(failures)} of {n_trials} failed", *failures]), pytrace=False)


# Trials that once found a fault, by their seeds.
FOUND = {
    functions.solve: {7: [3113], 11: [1897]},
    functions.factorize: {1: [456], 11: [1386]},
    functions.solve_iteratively: {7: [303, 1283]},
    functions.posterior: {5: [616], 21: [272, 3041, 3966]},
    functions.accumulator: {5: [785, 1308], 21: [1012]},
    functions.solve_path: {5: [709], 13: [501]},
    functions.correlated: {0: [71, 131, 175], 12: [469], 21: [10187]},
    functions.cross_validate: {7: [408, 522], 11: [270], 12: [164], 21: [5452, 5485, 5561, 5687]},
    functions.maximize_evidence: {5: [674, 1597, 2158], 7: [637, 1322], 21: [1883, 7359]},
    functions.solve_lasso: {7: [235], 11: [1439]},
    many.solve_batch: {5: [235], 21: [2733, 7879]},
    many.solve_groups: {5: [877, 1477], 11: [1173], 21: [435]},
    many.solve_rolling: {5: [207, 209, 451, 518]},
    sandwiches.robust_posterior: {1: [590, 817]},
    sandwiches.robust_members: {21: [9514]},
    sandwiches.solve_fading: {0: [14], 1: [78, 1317]},
    estimators.ridge_cv: {12: [575]},
    estimators.ridge: {5: [452, 751, 2528]},
}


@pytest.mark.parametrize(
    ("trial", "seed", "number"),
    [(trial, seed, n) for trial in FOUND for seed in FOUND[trial] for n in FOUND[trial][seed]],
)
def test_past_faults(trial, seed, number):
    trial(Draw([seed, zlib.crc32(trial.__name__.encode()), number]))


@pytest.mark.parametrize("gap", [1e-6, 1e-8, 1e-11])
def test_predictions_keep_their_variance_beside_several_collinear_pairs(rng, gap):
    X = rng.standard_normal((20, 3)).repeat(2, axis=1) + gap * rng.standard_normal((20, 6))
    fit = rk.posterior(X, rng.standard_normal(20), 0, fit_intercept=True, noise_precision=1.0)
    assert (fit.predict_std(X) ** 2).sum() == pytest.approx(7, rel=1e-14 / gap)


@pytest.mark.parametrize("cv", [None, 10])
def test_a_wide_search_reports_dependent_unpenalised_columns(rng, cv):
    X, y = rng.standard_normal((40, 100)), rng.standard_normal(40)
    X[:, :2] = np.eye(2)[np.arange(40) % 2]
    model = {"cv": cv, "prior_precision": 1.0 * (np.arange(100) > 1)}
    assert not observe(rk.cross_validate, X, y, [1.0, 10.0], fit_intercept=False, **model)[1]
    assert observe(rk.cross_validate, X, y, [1.0, 10.0], fit_intercept=True, **model)[1]


@pytest.mark.parametrize("offset", [0, 1e4, 1.7e9])
def test_a_wide_fit_tells_determined_coefficients_beside_large_means(rng, offset):
    X = rng.standard_normal((5, 9))
    X[:, 3:] = X[:, 2:3] * 2.0 ** np.arange(6)
    X[:, 2:] += offset * np.append(1, 2.0 ** np.arange(6))
    fit, _ = observe(rk.posterior, X, X[:, 0], 0, fit_intercept=False, noise_precision=1.0)
    assert np.array_equal(np.isfinite(fit.coef_std), np.arange(9) < 2)
    X[:, 2:] = offset + rng.standard_normal((5, 7))
    fit, _ = observe(rk.posterior, X, X[:, 0], 0, fit_intercept=False, noise_precision=1.0)
    assert np.isinf(fit.coef_std).all()


@pytest.mark.parametrize("covariance", [None, rk.AR1(0.5), np.eye(6) + 0.5])
@pytest.mark.parametrize("p", [3, 9])
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_a_time_in_two_units_is_one_column(rng, covariance, p, convert):
    X, Y = rng.standard_normal((6, p)), rng.standard_normal((6, 1))
    X[:, :2] = (X[:, :1] + 1.7e9) * [1, 2.54]
    model = {"fit_intercept": True, "prior_precision": 1.0 * (np.arange(p) > 1)}
    model["sample_covariance"] = covariance
    with pytest.warns(rk.RankWarning):
        fit = rk.solve(convert(X), Y, 1.0, **model)
    check_fit(Oracle(X, Y, 1.0, model), fit.coef, fit.intercept, fit.rank_deficient)
    assert fit.coef[1] == pytest.approx(2.54 * fit.coef[0], rel=1e-5)


@pytest.mark.parametrize("covariance", [rk.AR1(0.8), np.eye(30) + 0.5])
@pytest.mark.parametrize("per_target", [False, True])
def test_the_evidence_of_correlated_rows_ignores_offsets(rng, covariance, per_target):
    X = rng.integers(-999, 999, (30, 3)) / 512
    Y = X @ rng.integers(-3, 4, (3, 2)) + rng.integers(-999, 999, (30, 2)) / 512
    model = {"fit_intercept": True, "sample_covariance": covariance, "per_target": per_target}
    x_shift, y_shift = np.array([2.0**31, 0, 2.0**40]), np.array([2.0**30, -(2.0**35)])
    plain = rk.maximize_evidence(X, Y, **model)
    moved = rk.maximize_evidence(X + x_shift, Y + y_shift, **model)
    assert_close(moved.coef, plain.coef, 1e-9)
    assert_close(moved.intercept, plain.intercept + y_shift - x_shift @ plain.coef, 1e-9)
    assert_close(moved.predict_std(X + x_shift), plain.predict_std(X), 1e-9)


@pytest.mark.parametrize(
    ("alpha", "step", "shift", "flagged", "message"),
    [
        (1.0, [0, 0, 1e-8], 0, False, "coefficients"),
        (1.0, [0, 0, 0], 1e-8, False, "intercept"),
        (1.0, [0, 0, 0], 0, True, "rank flag is false"),
        (0.0, [0, 0, 0], 0, False, "rank flag missing"),
        (0.0, [0, 0, 1e-8], 0, True, "fitted values"),
        (0.0, [1e-8, -1e-8, 0], 0, True, "shortest solution"),
    ],
)
def test_a_slightly_wrong_fit_fails(rng, alpha, step, shift, flagged, message):
    X, Y = rng.standard_normal((30, 2))[:, [0, 0, 1]], rng.standard_normal((30, 1))
    oracle, fit = Oracle(X, Y, alpha, {"fit_intercept": True}), rk.Ridge(alpha).fit(X, Y[:, 0])
    check_fit(oracle, fit.coef_[:, None], fit.intercept_, alpha == 0)
    with pytest.raises(AssertionError, match=message):
        check_fit(oracle, (fit.coef_ + np.array(step))[:, None], fit.intercept_ + shift, flagged)
