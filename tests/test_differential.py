"""Every entry point on random awkward problems, against extended precision."""

import itertools
import time
import zlib

import numpy as np
import pytest

import ridgekit as rk
from differential import estimators, functions, kernels, many
from differential.checks import check_fit
from differential.generate import Draw
from differential.oracle import Oracle

# The trials of a default run.
COUNTS = {
    functions.solve: 500,
    functions.solve_large: 4,
    functions.factorize: 200,
    functions.solve_iteratively: 200,
    functions.solve_huge_sparse: 1,
    functions.solve_path: 100,
    functions.posterior: 200,
    functions.cross_validate: 100,
    functions.maximize_evidence: 50,
    functions.solve_lasso: 150,
    functions.solve_lasso_large: 4,
    functions.accumulator: 100,
    many.solve_batch: 100,
    many.solve_groups: 100,
    many.solve_rolling: 100,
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


# Trials of seed 5 that once found a fault.
FOUND = {
    functions.posterior: [616],
    functions.accumulator: [785, 1308],
    functions.solve_path: [709],
    functions.maximize_evidence: [674, 1597, 2158],
    many.solve_batch: [235],
    many.solve_groups: [877, 1477],
    many.solve_rolling: [207, 209, 451, 518],
    estimators.ridge: [751, 2528],
}


@pytest.mark.parametrize(
    ("trial", "number"), [(trial, number) for trial in FOUND for number in FOUND[trial]]
)
def test_past_faults(trial, number):
    trial(Draw([5, zlib.crc32(trial.__name__.encode()), number]))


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


def test_leaving_out_rows_beside_others_that_span_nothing():
    functions.cross_validate(Draw([7, zlib.crc32(b"cross_validate"), 522]))
