"""The routes that keep awkward members of batches, groups and windows in the lanes."""

import numpy as np
import pytest

import exact
import ridgekit as rk
from problems import assert_close, definite, one_rank_warning, regression

pytestmark = pytest.mark.filterwarnings("ignore::ridgekit.RankWarning")


def assert_as_alone(fits, i, X, Y, alpha, tolerance=1e-9, **model):
    """Problem i equals the single solver's, in its rank and in what is infinite too."""
    alone = (rk.solve if fits.coef_std is None else rk.posterior)(X, Y, alpha, **model)
    assert (fits.status[i] == rk.Status.RANK_DEFICIENT) == alone.rank_deficient
    np.testing.assert_array_equal(fits.n_samples[i], alone.n_samples)
    assert_close(
        np.append(fits.coef[i], fits.intercept[i]),
        np.append(alone.coef, alone.intercept),
        tolerance,
    )
    if fits.coef_std is not None:
        for name in ("coef_std", "intercept_std", "rss", "residual_dof", "r_squared"):
            np.testing.assert_allclose(
                getattr(fits, name)[i], getattr(alone, name), rtol=10 * tolerance, err_msg=name
            )


def spoil(rng, X, how):
    n = len(X)
    if how == "constant":
        X[:, 1] = 3.7
    elif how == "zero":
        X[:, 0] = 0
    elif how == "repeated":
        X[:, 3] = X[:, 1]
    elif how == "rescaled":
        X[:, 0] = 1e5 / 3 * X[:, 2]
    elif how == "rounded sum":
        X[:, 2] = 0.3 * X[:, 0] - 0.7 * X[:, 3]
    elif how == "dummies":
        X[:, 1:] = np.arange(n)[:, None] % 3 == np.arange(3)
    elif how == "two dependences":
        X[:, 2], X[:, 3] = X[:, 0] + X[:, 1], X[:, 0] - 2 * X[:, 1]
    elif how == "last digit":
        X[:, 2] = 1 + rng.integers(0, 2, n) * 2.0**-52
    elif how == "nearly collinear":
        X[:, 3] = X[:, 0] + 1e-4 * X[:, 3]


FAULTS = ["none", "constant", "zero", "repeated", "rescaled", "rounded sum", "dummies"]
FAULTS += ["two dependences", "last digit", "nearly collinear"]


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("alpha", [0, [0, 2.0]], ids=str)
@pytest.mark.parametrize("has_mean", [False, True])
def test_singular_members(rng, isa, fit_intercept, alpha, has_mean):
    size, n = len(FAULTS), 24
    X, Y = (a.reshape(size, n, -1) for a in regression(rng, size * n, 4, 2))
    for own, how in zip(X, FAULTS, strict=True):
        spoil(rng, own, how)
    weights = rng.uniform(0.5, 2, n)
    model = {
        "fit_intercept": fit_intercept,
        "prior_mean": definite(rng, 4)[:, :2] if has_mean else None,
    }
    options = {**model, "return_std": True}
    rows = {"sample_weight": np.tile(weights, size), **options}
    table = X.reshape(-1, 4), Y.reshape(-1, 2)
    with one_rank_warning():
        batch = rk.solve_batch(X, Y, alpha, sample_weight=weights, **options)
    groups = rk.solve_groups(*table, np.arange(size * n) // n, alpha, **rows)
    windows = rk.solve_rolling(*table, n, alpha, **rows)
    for i in range(size):
        for fits, place in [(batch, i), (groups, i), (windows, (i + 1) * n - 1)]:
            assert_as_alone(fits, place, X[i], Y[i], alpha, sample_weight=weights, **model)


@pytest.mark.parametrize("p", [3, 30])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_every_condition_keeps_the_promise(rng, isa, p, fit_intercept):
    n, conditions = p + 12, np.geomspace(10, 1e12, 12 if p < 10 else 6)
    left, right = (np.linalg.qr(rng.standard_normal((side, p)))[0] for side in (n, p))
    X = np.array([left * np.geomspace(1, 1 / c, p) @ right + fit_intercept for c in conditions])
    y = X @ rng.standard_normal(p)
    batch = rk.solve_batch(X, y, 0, fit_intercept=fit_intercept)
    windows = rk.solve_rolling(X.reshape(-1, p), y.ravel(), n, 0, fit_intercept=fit_intercept)
    for i, both in enumerate(zip(batch.coef, windows.coef[n - 1 :: n], strict=True)):
        for coef in both:
            assert exact.share_of_bound(coef, X[i], y[i], 0, fit_intercept=fit_intercept) <= 1


def test_the_first_windows_of_a_series_are_nearest_the_prior_mean(rng):
    X, Y = regression(rng, 9, 6, 2)
    model = {"fit_intercept": True, "prior_mean": rng.standard_normal((6, 2))}
    fits = rk.solve_rolling(X, Y, None, 0, **model)
    for i in range(9):
        assert_as_alone(fits, i, X[: i + 1], Y[: i + 1], 0, **model)


@pytest.mark.parametrize(("n", "p"), [(1, 4), (5, 50), (27, 40), (4, 150)])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("alpha", [0, 1e-9, [0.5, 30]], ids=str)
def test_wide_members(rng, isa, n, p, fit_intercept, alpha):
    X, Y = (a.reshape(9, n, -1) for a in regression(rng, 9 * n, p, 2))
    weights = rng.uniform(0.5, 2, (9, n))
    if n > 1:
        weights[1, 0], X[2, 1], Y[3, 2, 0] = 0, X[2, 0], np.nan
    X[4] += 1e3
    for more in [
        {},
        {"prior_precision": rng.uniform(0.5, 2, p), "prior_mean": X[0, :1].T * [1, 2]},
    ]:
        model = {"fit_intercept": fit_intercept, "nan_policy": "omit", **more}
        has_std = np.ndim(alpha) > 0 and n > 1
        fits = rk.solve_batch(X, Y, alpha, sample_weight=weights, return_std=has_std, **model)
        # Two equal rows and a faint prior leave fewer digits, which the next test counts.
        for i in (0, 1, 3, 4, 8) if alpha == 1e-9 else (0, 1, 2, 3, 4, 8):
            assert_as_alone(fits, i, X[i], Y[i], alpha, 1e-8, sample_weight=weights[i], **model)


@pytest.mark.parametrize("alpha", [1e-3, 1e-9, 1e-20])
def test_wide_members_keep_the_promise(rng, isa, alpha):
    X, y = rng.standard_normal((8, 5, 12)), rng.standard_normal((8, 5))
    X[:4, 1] = X[:4, 0] + [[0], [1e-8], [1e-4], [2e-2]] * X[:4, 1]
    X[4:] *= np.geomspace(1, [10, 100, 1e4, 1e8], 12).T[:, None]
    for i, coef in enumerate(rk.solve_batch(X, y, alpha).coef):
        assert exact.share_of_bound(coef, X[i], y[i], alpha) <= 1


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_faint_uneven_prior_chooses_among_the_minimisers(rng, isa, fit_intercept, is_shared):
    X, y = rng.standard_normal((9, 4, 10)), rng.standard_normal((9, 4))
    precisions = np.tile(rng.uniform(0.1, 10, 10), (9, 1))
    prior = precisions[0] if is_shared else precisions[..., None] * np.eye(10)
    fits = rk.solve_batch(X, y, 1e-40, prior_precision=prior, fit_intercept=fit_intercept)
    for coef, rows, own, roots in zip(fits.coef, X, y, np.sqrt(precisions), strict=True):
        centred = rows - fit_intercept * rows.mean(axis=0)
        assert_close(coef, np.linalg.pinv(centred / roots, 1e-10) @ own / roots)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("labels", ["i1", "u1", "i2", "i8"])
def test_groups_of_uneven_sizes_in_any_layout(rng, backend, dtype, order, labels):
    groups = (rng.permutation(np.repeat(np.arange(19), 30 + 3 * np.arange(19))) - 7).astype(labels)
    for p, k in [(3, 1), (8, 9), (19, 2)]:
        X, Y = regression(rng, len(groups), p, k)
        X = np.asarray(9 * X, dtype, order)
        fits = rk.solve_groups(X, Y, groups, 1.0)
        for coef, label in zip(fits.coef, np.unique(groups), strict=True):
            x, y = X[groups == label].astype(float), Y[groups == label]
            expected = np.linalg.solve(x.T @ x + np.eye(p), x.T @ y)
            assert_close(coef, expected, 1e-6 if dtype == "f4" else 1e-10)


@pytest.mark.parametrize("k", [65, 131, 300])
@pytest.mark.parametrize("own", ["nothing", "alpha", "gaps", "weights"])
def test_targets_in_blocks(rng, k, own):
    X, Y = regression(rng, 60, 3, k)
    alpha = rng.integers(1, 4, k) if own == "alpha" else 1.0
    model = {"prior_mean": rng.standard_normal((3, k)), "noise_precision": 2.0}
    model |= {"fit_intercept": True, "nan_policy": "omit"}
    weights = rng.uniform(0.5, 2, (60, k) if own == "weights" else 60)
    if own == "gaps":
        Y[rng.integers(0, 60, 9), rng.integers(0, k, 9)] = Y[45, -1] = np.nan
    stack, options = np.arange(60).reshape(3, 20), {**model, "return_std": True}
    for fits, i in [
        (rk.solve_batch(X[stack], Y[stack], alpha, sample_weight=weights[stack], **options), 2),
        (rk.solve_groups(X, Y, np.arange(60) // 20, alpha, sample_weight=weights, **options), 2),
        (rk.solve_rolling(X, Y, 20, alpha, min_periods=9, sample_weight=weights, **options), 59),
    ]:
        assert_as_alone(fits, i, X[40:], Y[40:], alpha, sample_weight=weights[40:], **model)


@pytest.mark.parametrize("window", [2, 7, 150, 1100])
@pytest.mark.parametrize(("p", "k"), [(1, 1), (1, 2), (3, 1), (3, 2)])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_narrow_windows_equal_those_in_time(rng, backend, window, p, k, fit_intercept):
    n = max(2700, 9 * window)
    X, Y = regression(rng, n, p, k)
    groups = np.sort(rng.integers(0, 9, n) * rng.integers(0, 2, n))
    X += 100 * fit_intercept * groups[:, None]
    X[::29] = Y[500:520] = np.nan
    X[700:900, 0], X[1500] = 2, 1e7
    options = {"groups": groups, "sample_weight": rng.integers(0, 9, n), "min_periods": 2}
    options |= {"nan_policy": "omit", "fit_intercept": fit_intercept, "return_std": window > 2}
    by_rows, by_time = (
        rk.solve_rolling(X, Y, window, 0, times=times, **options) for times in (None, np.arange(n))
    )
    for name in ["status", "n_samples", "coef", "intercept", *["coef_std"] * (window > 2)]:
        np.testing.assert_allclose(getattr(by_rows, name), getattr(by_time, name), 1e-7, 1e-9)


def test_a_prior_for_each_problem(rng, isa):
    X, Y = (a.reshape(9, 12, -1) for a in regression(rng, 108, 4, 2))
    steps = np.diff(np.eye(4), axis=0)
    priors, means = definite(rng, 4, 9), rng.standard_normal((9, 4, 2))
    priors[1:5] = [
        0 * np.eye(4),
        np.diag([0, 1, 2, 0]),
        steps.T @ steps / 3,
        1e14 / 3 * steps.T @ steps,
    ]
    priors[5] = np.linalg.inv(priors[5])
    noise, ties = rng.uniform(0.5, 2, (2, 9, 2, 1)) * np.eye(2)
    own = {"prior_precision": priors, "prior_mean": means, "prior_target_precision": ties}
    for name in ("noise_precision", "noise_covariance"):
        fits = rk.solve_batch(X, Y, 2, return_std=True, **own, **{name: noise[:, None]})
        for i in range(9):
            model = {key: value[i] for key, value in {**own, name: noise}.items()}
            assert_as_alone(fits, i, X[i], Y[i], 2, **model)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ([[1, 2], [2, 1]], "negative eigenvalue"),
        ([[0, 1e-3], [1e-3, 1]], "negative eigenvalue"),
        ([[1, 0], [0, -1e-3]], "semi-definite"),
        ([[1, 0.5], [0.1, 1]], "symmetric"),
        ([[1, 0], [np.nan, 1]], "finite"),
        ([[np.inf, 0], [0, 1]], "finite"),
    ],
)
def test_a_bad_prior_is_named_though_the_data_would_hide_it(rng, prior, message):
    priors = definite(rng, 2, 11)
    priors[9] = prior
    X, Y = (a.reshape(11, 50, -1) for a in regression(rng, 550, 2, 1))
    with pytest.raises(ValueError, match=f"problem 9.*{message}"):
        rk.solve_batch(X, Y, 0.01, prior_precision=priors)


@pytest.mark.parametrize(("n", "p", "k"), [(30, 2, 3), (50, 14, 1), (60, 40, 3), (20, 70, 2)])
@pytest.mark.parametrize("own", ["nothing", "alpha", "mean", "noise", "gaps", "singular"])
def test_a_shared_design(rng, n, p, k, own):
    X, Y = rng.standard_normal((n, p)), rng.standard_normal((5, n, k))
    shared = {"sample_weight": rng.uniform(0.5, 2, n), "fit_intercept": True, "nan_policy": "omit"}
    values = {"alpha": rng.uniform(1, 2, (5, k)) if own == "alpha" else np.ones((5, 1))}
    if own == "mean":
        values["prior_mean"] = rng.standard_normal((5, p, k))
    elif own == "noise":
        values["noise_precision"] = rng.uniform(1, 2, (5, 1, k, 1)) * np.eye(k)
    elif own == "gaps":
        Y[1, 3, 0] = Y[2] = X[7, 0] = np.nan
    elif own == "singular":
        X[:, 1], values["alpha"][3] = X[:, 0], 0
    fits = rk.solve_batch(X[None], Y, return_std=n > p, **shared, **values)
    for i in (0, 1, 3, 4):
        mine = {
            name: value[i].squeeze(0) if len(value[i]) == 1 else value[i]
            for name, value in values.items()
        }
        assert_as_alone(fits, i, X, Y[i], **shared, **mine)
    assert (fits.status[2] == rk.Status.NO_DATA) == (own == "gaps")
    Y[4, 2, 0] = np.inf
    with pytest.raises(ValueError, match=r"problem 4.*row 2"):
        rk.solve_batch(X[None], Y, **shared, **values)
