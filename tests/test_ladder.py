"""The accuracy promise, for every method, against exact arithmetic."""

import warnings

import numpy as np
import pytest

import exact
import ridgekit as rk
from problems import assert_close, definite, laplacian, one_rank_warning

CONDITIONS = [10.0**power for power in range(13)]
NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{number}" for number in range(1, 6)]


def conditioned(rng, n, p, condition):
    """Singular values from 1 down to 1 / condition."""
    rank = min(n, p)
    left, right = (np.linalg.qr(rng.standard_normal((size, rank)))[0] for size in (n, p))
    return left * np.geomspace(1, 1 / condition, rank) @ right.T


def targets(rng, X, k, noise):
    W = rng.standard_normal((X.shape[1], k)) / np.linalg.norm(X, axis=0)[:, None]
    return X @ W + noise * rng.standard_normal((len(X), k))


def assert_within_bound(X, Y, alpha, **arguments):
    fit = rk.solve(X, Y, alpha, **arguments)
    assert not fit.rank_deficient
    assert exact.share_of_bound(fit.coef, X, Y, alpha, **arguments) <= 1, fit.method
    return fit.method


@pytest.mark.parametrize("name", NIST)
def test_nist_to_ten_digits(backend, data_dir, name):
    X, y, entry = exact.nist_sets(data_dir)[name]
    fit = rk.solve(X, y, 0, fit_intercept=entry["intercept"])
    found = np.append(fit.coef, [fit.intercept] * entry["intercept"])
    expected = exact.minimiser(X, y, 0, fit_intercept=entry["intercept"])[:, 0]
    assert exact.correct_digits(found, expected) >= 10
    # Rounding Filip's powers to float64 moves the minimiser itself in the eighth digit.
    certified = np.roll(np.array(entry["coef"], dtype=float), -int(entry["intercept"]))
    assert exact.correct_digits(found, certified) >= (7 if name == "Filip" else 10)


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("scale", [1, 1e6])
def test_primal(isa, rng, noise, scale):
    methods = set()
    for condition in CONDITIONS:
        X = conditioned(rng, 40, 7, condition) * np.geomspace(1, scale, 7)
        Y = targets(rng, X, 1, noise)
        methods.add(assert_within_bound(X, Y, 0.0, fit_intercept=True))
        weights, mean = rng.uniform(0.5, 2, 40), rng.standard_normal((7, 1)) / scale
        assert_within_bound(X, Y, condition**-2, sample_weight=weights, prior_mean=mean)
    assert methods == {"cholesky", "cholesky+refinement", "qr+refinement"}


def test_many_targets_refine_in_working_precision(isa, rng):
    for condition in CONDITIONS:
        X = conditioned(rng, 200, 6, condition)
        Y = targets(rng, X, 200, 0)
        fit = rk.solve(X, Y, condition**-2, fit_intercept=True, prior_precision=laplacian(6))
        arguments = {"fit_intercept": True, "prior_precision": laplacian(6)}
        assert exact.share_of_bound(fit.coef[:, 7], X, Y[:, 7], condition**-2, **arguments) <= 1


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_dual(rng, noise, fit_intercept):
    methods = set()
    for condition in CONDITIONS:
        X = conditioned(rng, 8, 18, condition)
        Y = targets(rng, X, 1, noise)
        methods.add(assert_within_bound(X, Y, condition**-2, fit_intercept=fit_intercept))
        prior = rng.uniform(0.5, 2, 18) * (np.arange(18) > 1)
        assert_within_bound(X, Y, condition**-2, prior_precision=prior, fit_intercept=fit_intercept)
    assert methods >= {"dual+cholesky", "dual+cholesky+refinement", "dual+qr+refinement"}


@pytest.mark.parametrize("n_large", [1, 3])
@pytest.mark.parametrize("scaled", ["X", "prior_precision", "sample_weight"])
def test_dual_with_unequal_scales(rng, n_large, scaled):
    for scale in [*CONDITIONS, 1e14] if scaled != "sample_weight" else CONDITIONS[:9]:
        X = rng.standard_normal((8, 18))
        arguments = {"prior_precision": np.ones(18), "sample_weight": np.ones(8)}
        if scaled == "X":
            X[:, 5 : 5 + n_large] *= scale
        else:
            arguments[scaled][5 : 5 + n_large] = scale ** (2 if scaled == "sample_weight" else -2)
        for fit_intercept in (False, True):
            assert_within_bound(
                X, targets(rng, X, 1, 0.1), 1.0, fit_intercept=fit_intercept, **arguments
            )


@pytest.mark.parametrize("shape", [(30, 6), (6, 10)])
@pytest.mark.parametrize("scale", [1, 1e6])
@pytest.mark.parametrize("prior", [None, "smooth"])
def test_alpha_per_target(rng, shape, scale, prior):
    methods = set()
    for condition in CONDITIONS:
        X = conditioned(rng, *shape, condition) * np.geomspace(1, scale, shape[1])
        alpha = np.geomspace(max(condition**-2, 1e-24 * scale**2), 10, 9)
        Y = targets(rng, X, 9, 0)
        arguments = {"prior_precision": laplacian(shape[1])} if prior else {}
        fit = rk.solve(X, Y, alpha, **arguments)
        methods.update(fit.method.split("+"))
        for t in (0, 3, 6, 8):
            assert exact.share_of_bound(fit.coef[:, t], X, Y[:, t], alpha[t], **arguments) <= 1
    assert "qr" in methods
    assert "tridiagonal" in methods or (shape[0] < shape[1] and scale > 1)


@pytest.mark.parametrize(("shape", "k"), [((30, 4), 3), ((30, 4), 7), ((5, 9), 3)])
@pytest.mark.parametrize("spread", [1, 1e6])
def test_kronecker(rng, shape, k, spread):
    for condition in CONDITIONS:
        X = conditioned(rng, *shape, condition) * np.geomspace(1, 1e3, shape[1])
        method = assert_within_bound(
            X,
            targets(rng, X, k, 0),
            np.geomspace(1, spread**2, k) * max(condition**-2, 1e-18),
            noise_precision=definite(rng, k),
            prior_target_precision=definite(rng, k),
            fit_intercept=True,
        )
        assert method.startswith("kronecker")


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_noise_per_row(rng, fit_intercept):
    methods = set()
    for condition in CONDITIONS:
        X = conditioned(rng, 20, 4, condition)
        noise = definite(rng, 2, 20)
        noise = (noise + noise.swapaxes(1, 2)) / 2
        Y = targets(rng, X, 2, 0)
        methods.add(
            assert_within_bound(X, Y, 0.0, noise_precision=noise, fit_intercept=fit_intercept)
        )
    assert methods == {"coupled+cholesky", "coupled+cholesky+refinement", "coupled+qr+refinement"}


@pytest.mark.parametrize("n_heavy", [1, 3, 15])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_weights_that_differ_by_1e16(isa, rng, n_heavy, fit_intercept):
    X = rng.standard_normal((40, 5)) + 3
    y = targets(rng, X, 1, 0.1)
    weights = np.ones(40)
    weights[20 : 20 + n_heavy] = 1e16
    arguments = {"sample_weight": weights, "fit_intercept": fit_intercept}
    assert_close(rk.solve(X, y, 0, **arguments).coef, exact.minimiser(X, y, 0, **arguments)[:5])


def test_a_light_outlier_at_the_top_does_not_set_the_origin(isa, rng):
    X = rng.standard_normal((60, 2))
    X[:20] += 1e9
    y = X @ [1.0, 2.0] + rng.standard_normal(60)
    arguments = {"sample_weight": np.where(np.arange(60) < 20, 1e-22, 1), "fit_intercept": True}
    assert_close(rk.solve(X, y, 0, **arguments).coef, exact.minimiser(X, y, 0, **arguments)[:2, 0])


@pytest.mark.parametrize("n", [30, 5])
def test_minimum_norm_across_scales(isa, rng, n):
    big, middle, small = rng.integers(-99, 99, (3, n, 2)) * [[[2.0**20]], [[1]], [[2.0**-20]]]
    difference = big[:, :1] + middle[:, :1]
    X = np.hstack([big, big[:, :1], small, 2 * small[:, :1], middle])
    y = targets(rng, X, 1, 0.1)
    for design in (X, np.hstack([X[:, :2], difference, middle, small])[: n + 1]):
        with one_rank_warning():
            coef = rk.solve(design, y, 0).coef
        scales = np.linalg.norm(design, axis=0)[:, None]
        assert_close(scales * coef, scales * exact.minimiser(design, y, 1e-70), 1e-9)


@pytest.mark.parametrize("p", [2, 9, 70])
def test_rank_is_judged_at_the_stated_threshold(isa, rng, p):
    n = 400
    threshold = exact.EPSILON * max(20, p)
    X = np.linalg.qr(rng.standard_normal((n, p)))[0]
    y = rng.standard_normal(n)
    fresh = X[:, -1].copy()
    X[:, -1] = X[:, 0] + 3 * threshold * fresh
    assert not rk.solve(X, y, 0).rank_deficient
    X[:, -1] = X[:, 0] + 0.5 * threshold * fresh
    with one_rank_warning():
        assert rk.solve(X, y, 0).rank_deficient


def test_a_column_that_varies_only_in_its_last_digit_is_constant(isa, rng):
    x = rng.standard_normal(50)
    X = np.column_stack([x, 1e9 + np.spacing(1e9) * rng.integers(0, 2, 50)])
    with one_rank_warning():
        fit = rk.solve(X, 3 * x + 1, 0, fit_intercept=True)
    assert_close(np.append(fit.coef, fit.intercept), [3.0, 0, 1])


def test_a_negligible_alpha_does_not_hide_rank_deficiency(rng):
    X, y = rng.standard_normal((6, 15)), rng.standard_normal(6)
    for design, target in [(X, y), (np.tile(X, (3, 1)), np.tile(y, 3))]:
        with one_rank_warning():
            assert_close(rk.solve(design, target, 1e-40).coef, np.linalg.pinv(X) @ y)


def test_a_smoothly_vanishing_spectrum_still_fits(isa):
    x = np.linspace(0, 1, 300)
    X = x[:, None] ** np.arange(1, 40)
    with one_rank_warning():
        fit = rk.solve(X, np.sin(5 * x), 0, fit_intercept=True)
    assert_close(fit.predict(X), np.sin(5 * x), 1e-11)


@pytest.mark.parametrize("p", [7, 8, 9, 23, 33, 130, 620])
def test_qr_around_its_panels(backend, rng, p):
    X = conditioned(rng, 2 * p + 131, p, 1e7)
    W = rng.standard_normal((p, 3))
    fit = rk.solve(X, X @ W + 1e-9, 1e-30, fit_intercept=True)
    assert fit.method.startswith("qr")
    assert_close(fit.coef, W, 10 * exact.EPSILON * 1e7)


def rank_margin(X, alpha, sample_weight, fit_intercept):
    """The least singular value of the rank rule, over its threshold."""
    (n, p), values, weights = X.shape, exact.exactly(X), exact.exactly(sample_weight)
    norms = np.sqrt(sample_weight @ X**2 + alpha)
    if fit_intercept:
        values = values - weights @ values / weights.sum()
    matrix = values.T @ (weights[:, None] * values) + exact.exactly(alpha * np.eye(p))
    inverse = norms[:, None] * exact.eliminate(matrix, exact.exactly(np.diag(norms))).astype(float)
    return np.linalg.norm(inverse, 2) ** -0.5 / (exact.EPSILON * max(16, np.sqrt(n), p))


def check_flag_and_fit(X, y, alpha, **arguments):
    """The flag follows the rule. Without it the bound holds, and with it the fit is still good."""
    with warnings.catch_warnings(action="ignore", category=rk.RankWarning):
        fit = rk.solve(X, y, alpha, **arguments)
    margin = rank_margin(X, alpha, **arguments)
    assert margin < 2 if fit.rank_deficient else margin > 0.5
    if not fit.rank_deficient:
        assert exact.share_of_bound(fit.coef, X, y, alpha, **arguments) <= 1
        return False
    ordinary = np.abs(X).max(axis=0) < 1e3
    smaller = rk.solve(X[:, ordinary], y, alpha, **arguments)
    light = arguments["sample_weight"] == 1
    losses = [
        np.sqrt(np.sum((y - own.predict(rows))[light] ** 2) + alpha * np.sum(own.coef**2))
        for own, rows in ((fit, X), (smaller, X[:, ordinary]))
    ]
    # What the rule counts as zero may still reach the fitted values.
    hidden = 25 * exact.EPSILON * np.sqrt(arguments["sample_weight"] @ X**2) @ np.abs(fit.coef)
    assert losses[0] <= losses[1] * (1 + 1e-9) + hidden
    return True


def test_a_wide_fit_never_drops_a_column_silently(rng):
    X, y = (rng.random((17, 25)) < 0.2) * 1.0, rng.standard_normal(17)
    X[:, 0] = 1.7e9 + rng.uniform(0, 10, 17)
    flags = [
        check_flag_and_fit(
            X, y, 1.0, sample_weight=np.append(weight, np.ones(16)), fit_intercept=True
        )
        for weight in (1e6, 1e10, 1e11, 1e12, 1e14)
    ]
    assert flags == [False, False, False, True, True]


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("offset", [1e7, 1e8, 1e9, 1e10])
@pytest.mark.parametrize("weight", [1, 1e9, 1e12, 1e15])
def test_wide_with_offset_columns_and_a_heavy_row(rng, offset, weight, fit_intercept):
    for heavy in range(4):
        X, y = rng.standard_normal((8, 12)), rng.standard_normal(8)
        X[:, :3] += offset
        weights = np.where(np.arange(8) == heavy, weight, 1)
        check_flag_and_fit(X, y, 1e-3, sample_weight=weights, fit_intercept=fit_intercept)


@pytest.mark.parametrize("scale", [1e11, 1e16, 1e28])
@pytest.mark.parametrize("alpha", [1e-13, 1.0])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(("n", "p"), [(6, 9), (9, 8), (20, 5)])
def test_a_prior_mean_on_a_large_column_does_not_swamp_the_targets(
    rng, n, p, scale, alpha, fit_intercept
):
    X, Y = rng.standard_normal((n, p)), rng.standard_normal((n, 3))
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    X[:, 3] *= scale
    model = {"prior_mean": rng.standard_normal((p, 3)), "fit_intercept": fit_intercept}
    for fit in (
        rk.solve(X, Y, alpha, **model),
        rk.Accumulator().update(X, Y).solve(alpha, **model),
    ):
        assert exact.share_of_bound(fit.coef, X, Y, alpha, **model) <= 1


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(("n", "p", "rank"), [(50, 30, 1), (30, 50, 1), (10, 20, 1), (200, 100, 2)])
def test_exact_low_rank_is_always_found(n, p, rank, fit_intercept):
    """The pivots of such a design fall so fast that estimates of its condition overflow."""
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.integers(-9, 9, (n, rank)) @ rng.integers(-9, 9, (rank, p)) * 1.0
        y = rng.standard_normal(n)
        fit = rk.LinearRegression(fit_intercept=fit_intercept).fit(X, y)
        assert fit.rank_ == rank
        assert_close(fit.coef_, np.linalg.lstsq(X - fit_intercept * X.mean(axis=0), y, 1e-10)[0])


def test_a_zero_column_keeps_its_prior_mean_under_a_faint_prior(rng):
    X = np.outer(rng.integers(-9, 9, 50), np.arange(-4, 26)) * 1.0
    y, mean = rng.standard_normal(50), rng.standard_normal(30)
    with one_rank_warning():
        fit = rk.Accumulator().update(X, y).solve(1e-40, prior_mean=mean)
    assert_close(fit.coef, mean + np.linalg.lstsq(X, y - X @ mean, 1e-10)[0])


@pytest.mark.parametrize("alpha", [1e9, 1e14])
@pytest.mark.parametrize("condition", [1, 1e2, 1e5])
@pytest.mark.parametrize("has_mean", [False, True])
def test_a_full_penalty_that_rounds_the_gram_matrix_away(rng, alpha, condition, has_mean):
    X = conditioned(rng, 60, 8, condition)
    mean = {"prior_mean": rng.standard_normal((8, 2))} if has_mean else {}
    steps = np.diff(np.eye(8), 3, axis=0)
    assert_within_bound(X, targets(rng, X, 2, 1), alpha, prior_precision=steps.T @ steps, **mean)
