"""Changes of a problem whose effect on the fit is known, for every model."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import reference
import ridgekit as rk
from problems import MODELS, assert_close, assert_same_fit, model_arguments, regression

NOISES = ("noise_precision", "noise_covariance")
seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@st.composite
def problems(draw, models=tuple(MODELS), intercepts=(False, True)):
    """Keywords of `solve`, tall or wide, with a unique fit."""
    rng = draw(seeds)
    shape = draw(st.integers(6, 40)), draw(st.integers(1, 30)), draw(st.integers(1, 8))
    X, Y = regression(rng, *shape)
    arguments = model_arguments(draw(st.sampled_from(models)), rng, *shape)
    if draw(st.booleans()):
        X[0, -1] = Y[2, 0] = np.nan
        arguments["nan_policy"] = "omit"
    return {"X": X, "Y": Y, "fit_intercept": draw(st.sampled_from(intercepts)), **arguments}


def take_rows(problem, rows):
    per_row = {"X", "Y", "sample_weight", *(n for n in NOISES if np.ndim(problem.get(n)) == 3)}
    return {name: value[rows] if name in per_row else value for name, value in problem.items()}


def prior_mean(problem):
    return problem.get("prior_mean", np.zeros((problem["X"].shape[1], problem["Y"].shape[1])))


def prior_precision(problem):
    return problem.get("prior_precision", np.ones(problem["X"].shape[1]))


def assert_equivalent(first, second):
    expected = rk.solve(**second)
    assert_same_fit(rk.solve(**first), expected.coef, expected.intercept)


@given(problems(), seeds)
def test_the_order_of_rows_does_not_matter(problem, rng):
    assert_equivalent(take_rows(problem, rng.permutation(len(problem["X"]))), problem)


@given(problems(), seeds)
def test_integer_weights_repeat_rows_and_zero_drops_them(problem, rng):
    n = len(problem["X"])
    counts = rng.integers(0, 4, n) + (np.arange(n) < 6)
    weighted = {**problem, "sample_weight": (problem.get("sample_weight", np.ones(n)).T * counts).T}
    assert_equivalent(weighted, take_rows(problem, np.arange(n).repeat(counts)))


@given(problems(intercepts=[True]), seeds, st.integers(0, 30))
def test_shifts_move_only_the_intercept(problem, rng, power):
    # On this grid the shifted values are exact.
    X, Y = (np.round(problem[name] * 1024) / 1024 for name in "XY")
    x_shift, y_shift = (rng.integers(-9, 9, a.shape[1]) * 2.0**power for a in (X, Y))
    fit = rk.solve(**{**problem, "X": X, "Y": Y})
    moved = rk.solve(**{**problem, "X": X + x_shift, "Y": Y + y_shift})
    assert_close(moved.coef, fit.coef)
    assert_same_fit(moved, fit.coef, fit.intercept + y_shift - x_shift @ fit.coef)


@given(problems(), seeds, st.integers(0, 30))
def test_the_units_of_features_do_not_matter(problem, rng, decades):
    units = 10 ** rng.uniform(-decades, decades, problem["X"].shape[1])
    prior = prior_precision(problem)
    rescaled = {
        "X": problem["X"] * units,
        "prior_mean": prior_mean(problem) / units[:, None],
        "prior_precision": prior * (units**2 if prior.ndim == 1 else np.outer(units, units)),
    }
    fit = rk.solve(**{**problem, **rescaled})
    assert_same_fit(rk.solve(**problem), fit.coef * units[:, None], fit.intercept)


@given(problems(), seeds, st.integers(0, 8))
def test_the_units_of_targets_do_not_matter(problem, rng, decades):
    k = problem["Y"].shape[1]
    units = 10 ** rng.uniform(-decades, decades, k)
    noise, power = (NOISES[1], 1) if NOISES[1] in problem else (NOISES[0], -1)
    rescaled = {
        "Y": problem["Y"] * units,
        "prior_mean": prior_mean(problem) * units,
        "alpha": problem["alpha"] / units**2,
        noise: reference.as_matrix(problem.get(noise), k) * np.outer(units, units) ** power,
    }
    fit = rk.solve(**{**problem, **rescaled})
    assert_same_fit(rk.solve(**problem), fit.coef / units, fit.intercept / units)


@given(problems(), st.integers(-100, 100))
def test_only_the_ratio_of_weights_to_alpha_matters(problem, power):
    rescaled = {name: problem.get(name, 1) * 10.0**power for name in ("sample_weight", "alpha")}
    assert_equivalent({**problem, **rescaled}, problem)


@given(problems())
def test_a_prior_mean_is_an_offset(problem):
    mean = prior_mean(problem) + 1
    offset = rk.solve(**{**problem, "Y": problem["Y"] - problem["X"] @ mean, "prior_mean": None})
    fit = rk.solve(**{**problem, "prior_mean": mean})
    assert_same_fit(fit, offset.coef + mean, offset.intercept)


@given(problems(["plain", "weights", "alpha per target", "diagonal", "free features", "kronecker"]))
def test_primal_equals_dual(problem):
    X, (n, p) = problem["X"], problem["X"].shape
    if "nan_policy" in problem:
        problem["Y"][2] = np.nan
    # Copies of the rows at a share of their weight make it tall, and columns of zeros wide.
    tall = take_rows(problem, np.tile(np.arange(n), p))
    tall["sample_weight"] = tall.get("sample_weight", 1) / p
    wide = {
        "X": np.pad(X, [(0, 0), (0, n)]),
        "prior_mean": np.pad(prior_mean(problem), [(0, n), (0, 0)]),
        "prior_precision": np.append(prior_precision(problem), np.ones(n)),
    }
    primal, dual = rk.solve(**tall), rk.solve(**{**problem, **wide})
    assert "dual" in dual.method
    assert "dual" not in primal.method
    assert_same_fit(primal, dual.coef[:p], dual.intercept)


@given(problems(["diagonal", "kronecker", "kronecker, all full"]))
def test_the_same_noise_in_every_row_equals_shared_noise(problem):
    n, k = problem["Y"].shape
    noise = next(name for name in NOISES if name in problem)
    per_row = np.tile(reference.as_matrix(problem[noise], k), (n, 1, 1))
    assert_equivalent({**problem, noise: per_row}, problem)
