"""The fit at the greatest evidence, which takes over the last factor of the search."""

import numpy as np
import pytest
import scipy.sparse as sp

import ridgekit as rk
from evidence_reference import differences, embedded, evidence
from problems import assert_close

WIDTH = 12
SMOOTH = rk.Penalty(slice(0, WIDTH), differences(WIDTH))
LEVELS = rk.Penalty(slice(WIDTH + 1, None))
LAYOUTS = {
    "levels": [LEVELS],
    "band and levels": [rk.Penalty(slice(0, WIDTH)), LEVELS],
    "smooth and levels": [SMOOTH, LEVELS],
    "smooth alone": [SMOOTH],
    "overlap and levels": [SMOOTH, rk.Penalty(slice(4, WIDTH + 1)), LEVELS],
}


def beside_a_category(rng, n, n_levels, k):
    """Half of the other columns are scattered, and the rest have a mean."""
    others = rng.standard_normal((n, WIDTH + 1)) + 3
    others[:, ::2] *= rng.uniform(size=(n, 7)) < 0.04
    codes = rng.permutation(n) % (n_levels + 1)
    X = np.hstack([others, np.eye(n_levels + 1)[codes, 1:]])
    return X, X @ rng.standard_normal((X.shape[1], k)) + rng.standard_normal((n, k))


def assert_is_the_posterior(best, X, y, penalties, target=None, **arguments):
    own = ... if target is None else (..., target)
    alphas = np.atleast_1d(np.asarray(best.alpha)[own])
    matrices = [embedded(penalty, X.shape[1]) for penalty in penalties]
    reference = evidence(X, y, matrices, alphas, **arguments)
    np.testing.assert_allclose(reference.gradient, 0, atol=1e-5)
    G = reference.noise_precision
    precision = sum(alpha * S for alpha, S in zip(alphas, matrices, strict=True))
    fit = rk.posterior(
        X, y, 1, prior_precision=precision, noise_precision=G, prior_target_precision=G, **arguments
    )
    for name in ("coef", "intercept", "coef_std", "intercept_std"):
        assert_close(np.asarray(getattr(best, name))[own], getattr(fit, name), 1e-7)
    assert_close(best.predict_std(X[:5])[own], fit.predict_std(X[:5]), 1e-7)
    return reference.value, fit.effective_dof


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("n_levels", "fit_intercept"), [(60, True), (150, True), (150, False)])
def test_beside_a_category(rng, layout, n_levels, fit_intercept):
    X, Y = beside_a_category(rng, 450, n_levels, 2)
    penalties = LAYOUTS[layout]
    arguments = {"fit_intercept": fit_intercept, "sample_weight": rng.uniform(0.5, 2, len(X))}
    best = rk.maximize_evidence(sp.csr_array(X), Y, penalties=penalties, **arguments)
    value, dof = assert_is_the_posterior(best, X, Y, penalties, **arguments)
    assert best.log_evidence == pytest.approx(value, abs=1e-6)
    assert_close(best.effective_dof, dof, 1e-7)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_each_target_takes_its_own_factor(rng, layout, form):
    X, Y = beside_a_category(rng, 400, 120, 3)
    penalties = LAYOUTS[layout]
    best = rk.maximize_evidence(
        form(X), Y, penalties=penalties, per_target=True, fit_intercept=True
    )
    for t, y in enumerate(Y.T):
        assert_is_the_posterior(best, X, y, penalties, t, fit_intercept=True)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_evidence_of_a_proper_full_prior(rng, form):
    """Its determinant comes from the fit, which must count the change of coordinates."""
    X, Y = beside_a_category(rng, 300, 60, 1)
    scales = np.geomspace(0.1, 30, WIDTH + 1)
    full = np.outer(scales, scales) * (differences(WIDTH + 1, 1) + np.eye(WIDTH + 1))
    penalties = [rk.Penalty(slice(0, WIDTH + 1), full), LEVELS]
    best = rk.maximize_evidence(form(X), Y, penalties=penalties, fit_intercept=True)
    value, _ = assert_is_the_posterior(best, X, Y, penalties, fit_intercept=True)
    assert best.log_evidence == pytest.approx(value, abs=1e-7)


def test_an_empty_unpenalised_level_beside_a_smooth(rng):
    X, Y = beside_a_category(rng, 300, 60, 1)
    X[:, -1] = 0
    with pytest.warns(rk.RankWarning):
        best = rk.maximize_evidence(sp.csr_array(X), Y, penalties=[SMOOTH], fit_intercept=True)
    without = rk.maximize_evidence(X[:, :-1], Y, penalties=[SMOOTH], fit_intercept=True)
    assert best.rank_deficient
    assert_close(best.coef, np.vstack([without.coef, [0]]), 1e-8)


def test_an_endless_alpha_costs_a_smooth_no_digits(rng):
    """Its fit is that of the straight lines, which the penalty leaves free."""
    X = rng.standard_normal((400, 2 * WIDTH))
    line = np.vander(np.arange(WIDTH), 2)
    penalties = [SMOOTH, rk.Penalty(slice(WIDTH, None))]
    noise = rng.standard_normal(len(X))
    noise -= X @ np.linalg.lstsq(X, noise, rcond=None)[0]
    y = X[:, :WIDTH] @ line @ [0.5, 1] + X[:, WIDTH:] @ rng.standard_normal(WIDTH) + noise
    best = rk.maximize_evidence(X, y, penalties=penalties)
    narrow = np.hstack([X[:, :WIDTH] @ line, X[:, WIDTH:]])
    prior = np.diag([0, 0] + [best.alpha[1]] * WIDTH)
    coef = np.linalg.solve(narrow.T @ narrow + prior, narrow.T @ y)
    assert best.alpha[0] > 1e9
    assert_close(best.coef, np.concatenate([line @ coef[:2], coef[2:]]), 1e-9)


def test_a_climb_finds_a_peak_that_is_barely_higher(rng):
    """The levels want a small alpha and the last column a large one, which wins as they fade."""
    codes = np.arange(300) % 150
    X = np.column_stack([np.eye(150)[codes], 30 * rng.standard_normal(300)])
    effects, rest = rng.standard_normal(150)[codes], X[:, -1] / 60 + rng.standard_normal(300)
    sparse, low, high = sp.csr_array(X), 0, 1
    for _ in range(12):
        size = (low + high) / 2
        y = size * effects + rest
        best = rk.maximize_evidence(X, y)
        found = rk.maximize_evidence(sparse, y)
        assert found.log_evidence == pytest.approx(best.log_evidence, abs=1e-4)
        low, high = (low, size) if best.effective_dof > 5 else (size, high)
    assert 0 < low < high < 1
