"""Factors of rounded rows, forced on at small sizes, and the exact Gram matrices of bytes."""

import numpy as np
import pytest

import exact
import reference
import ridgekit as rk
from differential import estimators, functions
from differential.generate import Draw
from problems import (
    MODELS,
    assert_close,
    check_solve,
    model_arguments,
    one_rank_warning,
    regression,
)
from ridgekit import _native
from test_ladder import CONDITIONS, NIST, assert_within_bound, conditioned, targets


@pytest.fixture
def rounded(isa):
    _native.core.set_rounding(True)
    yield
    _native.core.set_rounding(None)


def is_rounded(method):
    return bool({"int16", "float32"} & set(method.split("+")))


def fit_both_ways(X, Y, alpha, **arguments):
    """The fit, once it has been compared with that from float64 products."""
    fit = rk.solve(X, Y, alpha, **arguments)
    _native.core.set_rounding(False)
    expected = rk.solve(X.astype(float), Y, alpha, **arguments)
    _native.core.set_rounding(True)
    assert not is_rounded(expected.method)
    scales = np.linalg.norm(X.astype(float) - X.mean(axis=0, dtype=float), axis=0)
    assert_close(fit.coef.T * scales, expected.coef.T * scales, 1e-6 if X.itemsize == 4 else 1e-10)
    return fit


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shape", [(70, 19), (19, 70)])
def test_every_model(backend, rounded, rng, name, shape):
    X, Y = regression(rng, *shape, 3)
    check_solve(X, Y, **model_arguments(name, rng, *shape, 3, fit_intercept=True))


LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "float32 F": lambda X: np.asfortranarray(X, np.float32),
    "strided": lambda X: np.repeat(X, 2, axis=1)[::-1, ::2],
    "int16": lambda X: (100 * X).astype(np.int16),
    "offset": lambda X: X + 1e4,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("n", "p", "k"), [(1101, 107, 1), (531, 47, 5), (53, 1101, 2)])
def test_layouts_across_blocks_and_strips(backend, rounded, rng, layout, n, p, k):
    X, Y = regression(rng, n, p, k)
    weights = rng.uniform(0, 2, n) * (np.arange(n) % 9 > 0)
    for arguments in ({"fit_intercept": True}, {"fit_intercept": True, "sample_weight": weights}):
        fit = fit_both_ways(LAYOUTS[layout](X), Y, 1.0, **arguments)
        assert is_rounded(fit.method)
        assert np.array_equal(fit.coef, rk.solve(LAYOUTS[layout](X), Y, 1.0, **arguments).coef)


def test_many_alphas_share_one_rounded_factor(rounded, rng):
    X, Y = regression(rng, 300, 40, 12)
    fit = fit_both_ways(X, Y, np.geomspace(1e-3, 1e3, 12), fit_intercept=True)
    assert is_rounded(fit.method)
    assert "tridiagonal" in fit.method


@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
def test_a_small_target_keeps_its_digits_beside_a_large_one(rounded, rng, shape):
    X, Y = regression(rng, *shape, 2)
    X, Y, noise = X.astype(np.float32), Y * [1, 1e6], [[1, 0.5], [0.5, 1]]
    fit = rk.solve(X, Y, 0.01, noise_precision=noise)
    expected = reference.solve(X.astype(float), Y, 0.01, noise_precision=np.array(noise))[0]
    assert_close(fit.coef[:, 0], expected[:, 0], 1e-6)


@pytest.mark.parametrize("shape", [(40, 7), (8, 18)])
@pytest.mark.parametrize("noise", [0, 1e-3, 1])
def test_the_bound_at_every_condition(rounded, rng, shape, noise):
    methods = []
    for condition in sorted([*CONDITIONS, 30, 300, 600]):
        X = conditioned(rng, *shape, condition)
        Y = targets(rng, X, 1, noise)
        methods.append(assert_within_bound(X, Y, condition**-2, fit_intercept=True))
    assert is_rounded(methods[0])
    assert not is_rounded(methods[-1])


@pytest.mark.parametrize("name", NIST)
def test_nist_to_ten_digits(rounded, data_dir, name):
    X, y, entry = exact.nist_sets(data_dir)[name]
    fit = rk.solve(X, y, 0, fit_intercept=entry["intercept"])
    expected = exact.minimiser(X, y, 0, fit_intercept=entry["intercept"])[:, 0]
    found = np.append(fit.coef, [fit.intercept] * entry["intercept"])
    assert exact.correct_digits(found, expected) >= 10


@pytest.mark.parametrize(
    "trial",
    [functions.solve, functions.solve_path, functions.cross_validate, estimators.linear_regression],
    ids=lambda trial: trial.__name__,
)
def test_differential_trials(rounded, trial):
    for number in range(200 if trial is functions.solve else 25):
        trial(Draw([16, number]))


def with_outlier(X):
    X[17] *= 1e7
    return X


AWKWARD = {
    "an outlying entry in each column": lambda X: X + 1e9 * np.eye(*X.shape),
    "an outlying row": with_outlier,
    "drifting scales": lambda X: X * np.geomspace(1e-6, 1e6, len(X))[:, None],
    "mixed units": lambda X: X * np.geomspace(1e-100, 1e100, X.shape[1]),
    "near twins": lambda X: np.column_stack([X[:, 1:], X[:, 1] + 1e-5 * X[:, 0]]),
    "a large mean": lambda X: X + 1e9,
    "an empty column": lambda X: X * (np.arange(X.shape[1]) != 3),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_rows_converge_or_fall_back(rounded, rng, name):
    X = AWKWARD[name](rng.standard_normal((600, 6)))
    Y = rng.standard_normal((600, 1))
    for weights in (np.ones(600), np.where(np.arange(600) % 200, 1, 1e12)):
        assert_within_bound(X, Y, 1e-3, fit_intercept=True, sample_weight=weights)


def test_the_rate_is_measured_where_roundings_add_up(rounded, rng):
    X = np.full((1800, 600), 0.03 / 600, np.float32)
    X[np.arange(1800), np.arange(1800) % 600] += 0.97
    y = X @ rng.standard_normal(600)
    expected = reference.solve(X.astype(float), y, 0.002, fit_intercept=True)[0]
    error = rk.solve(X, y, 0.002, fit_intercept=True).coef - expected
    assert np.linalg.norm(error) < 2e-7 * np.linalg.norm(expected)


def peaked_probabilities(rng):
    odds = np.exp(14 * np.eye(400)[np.arange(2048) % 400] + 0.01 * rng.standard_normal((2048, 400)))
    return odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: np.eye(128)[np.arange(1024) % 128],
        peaked_probabilities,
        lambda rng: rng.standard_normal((600, 20)) @ rng.standard_normal((20, 21)),
        lambda rng: rng.standard_normal((19, 300))[np.arange(20) % 19],
    ],
    ids=["balanced dummies", "probabilities", "a dependent column", "a repeated row"],
)
def test_rounding_does_not_hide_a_null_space(rounded, rng, make):
    X = make(rng)
    y = rng.standard_normal(len(X))
    with one_rank_warning():
        fit = rk.solve(X, y, 0, fit_intercept=True)
    assert not is_rounded(fit.method)
    assert_close(fit.coef, np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0], 1e-8)


def test_the_largest_sums_and_entries_do_not_overflow(rounded, rng):
    """Equal columns meet Cauchy-Schwarz with equality. An overflow would force a fall-back."""
    signs, spike = rng.choice([-1.0, 1.0], (1024, 1)), np.eye(1024, 1)
    X = np.hstack([np.ones((1024, 100)), signs, -signs, spike, -spike] * 2)
    assert is_rounded(fit_both_ways(X, rng.standard_normal(1024), 300.0).method)


@pytest.mark.parametrize("shape", [(600, 50), (50, 600)])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_values_are_named(rounded, rng, shape, bad):
    X, Y = regression(rng, *shape, 1)
    X[-1, -1] = bad
    with pytest.raises(ValueError, match="X"):
        rk.solve(X, Y, 1.0)


def test_a_fit_that_can_be_resumed_keeps_exact_sums(rounded, rng):
    X, Y = regression(rng, 900, 30, 1)
    resumed = rk.Ridge().fit(X[:800], Y[:800]).partial_fit(X[800:], Y[800:])
    assert_close(resumed.coef_.ravel(), reference.solve(X, Y, 1.0, fit_intercept=True)[0].ravel())


BYTES = {
    "int8": lambda rng, shape: rng.choice(np.array([-128, -128, 127], np.int8), shape),
    "uint8": lambda rng, shape: rng.choice(np.array([0, 255, 255, 255], np.uint8), shape),
    "bool": lambda rng, shape: rng.choice(np.array([0, 0, 1, 7], np.uint8), shape).view(bool),
}


@pytest.mark.parametrize("name", BYTES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1101, 53), (53, 1101), (1102, 149), (149, 1103)])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_bytes_have_an_exact_gram_matrix(backend, rng, name, order, shape, fit_intercept):
    X = np.asarray(BYTES[name](rng, shape), order=order)
    floats = (X != 0 if name == "bool" else X).astype(float)
    Y = floats[:, :9] @ rng.standard_normal((9, 2)) + rng.standard_normal((len(X), 2)) + 5
    found, expected = (rk.posterior(x, Y, 0.5, fit_intercept=fit_intercept) for x in (X, floats))
    assert found.method == expected.method
    for field in ("coef", "intercept", "coef_std", "effective_dof"):
        assert_close(getattr(found, field), getattr(expected, field), 1e-9)


@pytest.mark.parametrize(
    ("n", "p", "job", "expected"),
    [
        (40_000, 1000, {}, True),
        (8000, 2000, {}, True),
        (1000, 20_000, {}, True),
        (1_000_000, 100, {}, False),
        (40_000, 1000, {"n_problems": 200}, False),
        (40_000, 1000, {"need": "variances"}, False),
        (40_000, 1000, {"has_rows": False}, False),
    ],
)
def test_rows_are_rounded_where_it_pays(isa, n, p, job, expected):
    assert _native.core.plan(n, p, **job)["is_rounded"] == expected
