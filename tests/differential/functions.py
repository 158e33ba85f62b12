"""A trial of each function that fits one table."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import ridgekit as rk
from problems import definite
from ridgekit import _native

from .arithmetic import log_determinant, product, root
from .checks import (
    check_covariance,
    check_deviations,
    check_errors,
    check_fit,
    check_flag,
    check_intercept,
    check_sparse_optimum,
    floor_of,
    held_out_errors,
    observe,
    require,
    require_within,
    residual_dof,
    variance_tolerance,
)
from .generate import EVERYTHING, PRIORS, SPARSE_FORMS, noise_of, symmetric
from .oracle import (
    DIRECT_FLOOR,
    Oracle,
    design_of,
    eliminated,
    entry_weights,
    norm,
    precision_times,
)

# The evidence refuses a noise whose correlations have a condition of 1e13, by an estimate.
SINGULAR_NOISE = 1e13 / 4


def small_shape(draw):
    """Tied targets multiply the side of the oracle's system."""
    n, p, k = draw.shape()
    return n, min(p, 36 // k), k


def check_result(oracle, fit, warned):
    require(warned == fit.rank_deficient, "the warning and the flag disagree")
    require(np.array_equal(fit.n_samples, oracle.counts), "n_samples")
    check_fit(oracle, fit.coef, fit.intercept, warned, floor_of(fit.method))


def check_solve(draw, X, Y, model, stored):
    alpha = draw.alpha_per_target(Y.shape[1])
    fit, warned = observe(rk.solve, stored, Y, alpha, **model)
    draw.notes.append(fit.method)
    check_result(Oracle(X, Y, alpha, model), fit, warned)


def solve(draw):
    X, Y, model = draw.problem(*small_shape(draw))
    check_solve(draw, X, Y, model, draw.stored(X))


def solve_large(draw):
    """Around the panels of the factorisations, and the 256 features that extend refinement."""
    p = draw.pick(47, 49, 49, 65, 65, 145, 255, 257)
    shape = draw.pick(p // 2, p + 1, 2 * p), p, draw.pick(1, 8) if p < 100 else 1
    X, Y, model = draw.problem(*shape, {"weights", "prior_mean", "prior_precision"})
    check_solve(draw, X, Y, model, draw.stored(X))


def through_system(method, X, Y, alpha, prior_mean=None, errors=None, **model):
    options = {"errors": errors} if errors else {}
    return getattr(rk.factorize(X, alpha, **model), method)(Y, prior_mean=prior_mean, **options)


def factorize(draw):
    X, Y, model = draw.problem(*small_shape(draw), {"weights", "prior_mean", "prior_precision"})
    alpha, stored = np.max(draw.alpha_per_target(1)), draw.stored(X)
    fit, warned = observe(through_system, "solve", stored, Y, alpha, **model)
    draw.notes.append(fit.method)
    check_result(Oracle(X, Y, alpha, model), fit, warned)
    if draw.maybe("posterior", 0.3):
        check_system(draw, X, Y, alpha, model, stored)


def check_system(draw, X, Y, alpha, model, stored):
    call = partial(through_system, "posterior", stored, Y, alpha, **model)
    check_posterior(draw, X, Y, alpha, model, call)
    own = {name: value for name, value in model.items() if name != "prior_mean"}
    part, found = Oracle(X, Y, alpha, own).parts[0], rk.factorize(stored, alpha, **own).leverage
    if part.has_one_answer:
        Z, weights = design_of(X, part.fit_intercept), entry_weights(X, Y, model)[:, 0]
        left = product(Z, part.covariance)
        right = precision_times(model.get("sample_covariance"), weights, Z)
        # With correlated rows, a leverage is a product of two vectors that may be far longer.
        lengths = root(
            (left * Z).sum(axis=1) * (product(right, part.covariance) * right).sum(axis=1)
        )
        allowed = variance_tolerance(part, found.dtype) * np.maximum(lengths, 1) * np.sqrt(len(Z.T))
        require_within(found - (left * right).sum(axis=1).astype(float), allowed, "leverage")


def correlated(draw):
    n, p, k = draw.pick(2, 3, 5, 8, 13, 20, 40), draw.pick(1, 2, 4, 9, 17), draw.pick(1, 1, 2)
    route = draw.choose("route", "solve", "solve_path", "posterior", "factorize")
    allowed = EVERYTHING - {"row noise"}
    if route == "factorize":
        allowed = {"weights", "prior_mean", "prior_precision"}
    X, Y, model = draw.problem(n, p, k, allowed)
    rho = draw.choose("rho", None, None, -0.9, 0.5, 0.99)
    model["sample_covariance"] = symmetric(definite(draw.rng, n)) if rho is None else rk.AR1(rho)
    stored = draw.stored(X)
    is_tied = 2 in (np.ndim(noise_of(model)), np.ndim(model.get("prior_target_precision")))
    patterns = np.where(np.isnan(Y), -1, model.get("sample_weight", np.ones(n)).reshape(n, -1))
    if is_tied and (patterns != patterns[:, :1]).any():
        return  # They are refused unless all but one pattern is empty, which the oracle cannot fit.
    if route == "solve":
        check_solve(draw, X, Y, model, stored)
    elif route == "solve_path":
        alphas = draw.alphas(2, 7)
        check_path(X, Y, alphas, model, *observe(rk.solve_path, stored, Y, alphas, **model))
    elif route == "posterior":
        alpha, model = draw.alpha_per_target(k), with_noise_if_tied(model)
        check_posterior(draw, X, Y, alpha, model, partial(rk.posterior, stored, Y, alpha, **model))
    else:
        check_system(draw, X, Y, draw.alpha(), model, stored)


def solve_iteratively(draw):
    X, Y, model = draw.problem(*small_shape(draw), EVERYTHING - {"row noise"})
    stored = draw.pick(*SPARSE_FORMS.values())(draw.stored(X, sparse=False))
    previous = _native.core.set_largest_direct_side(0)
    try:
        check_solve(draw, X, Y, model, stored)
    finally:
        _native.core.set_largest_direct_side(previous)


def solve_huge_sparse(draw):
    """Around 3,000 columns: shuffled diagonal blocks, which the oracle can fit one by one."""
    n, p = draw.choose("block", (10, 14), (25, 10))
    alpha, model = draw.choose("alpha", 1e-4, 1e-2, 1.0), {"fit_intercept": False}
    decades, offset = draw.choose("decades", 0, 1, 3), draw.choose("offset", 0, 10)
    blocks = draw.rng.standard_normal((draw.choose("blocks", 300, 301, 301), n, p)) + offset
    blocks *= draw.magnitudes(decades, (len(blocks), 1, p))
    Y = draw.rng.standard_normal((len(blocks), n, 1))
    order = draw.rng.permutation(len(blocks) * p)
    fit, warned = observe(
        rk.solve, sp.block_diag([*map(sp.coo_array, blocks)], "csc")[:, order], Y.ravel(), alpha
    )
    draw.notes.append(fit.method)
    check_flag(warned, False)
    parts = [Oracle(x, y, alpha, model).parts[0] for x, y in zip(blocks, Y, strict=True)]
    found = fit.coef[np.argsort(order)].reshape(-1, p)
    errors = [part.norms * (coef - part.coef) for part, coef in zip(parts, found, strict=True)]
    allowed = [part.tolerance(floor_of(fit.method)) for part in parts]
    require_within(norm(errors), norm(allowed), "coefficients")


def check_path(X, Y, alphas, model, path, warned):
    for i in {0, len(alphas) // 2, len(alphas) - 1}:
        oracle = Oracle(X, Y, alphas[i], model)
        check_member(oracle, path, i, warned)


def check_member(oracle, fits, i, warned):
    """Problem i of a result that holds many."""
    status, flagged = rk.Status(fits.status[i]), None
    if not oracle.counts.all():
        expected = rk.Status.MISSING_TARGET if oracle.counts.any() else rk.Status.NO_DATA
        require(status == expected, f"status is {status.name}")
    else:
        require(status in (rk.Status.OK, rk.Status.RANK_DEFICIENT), f"status is {status.name}")
        flagged = status == rk.Status.RANK_DEFICIENT
    require(warned or not (flagged or oracle.is_deficient), "rank flag missing")
    require(not warned or (fits.status != rk.Status.OK).any(), "a warning without a status")
    check_fit(oracle, fits.coef[i], fits.intercept[i], flagged)


def solve_path(draw):
    X, Y, model = draw.problem(*small_shape(draw))
    alphas = draw.alphas(2, 6, 7, 20)
    check_path(X, Y, alphas, model, *observe(rk.solve_path, draw.stored(X), Y, alphas, **model))


def with_noise_if_tied(model):
    """The noise cannot be estimated under a full H."""
    if noise_of(model) is None and np.ndim(model.get("prior_target_precision")) == 2:
        return {**model, "noise_precision": 1.0}
    return model


def check_posterior(draw, X, Y, alpha, model, call):
    oracle, is_given = Oracle(X, Y, alpha, model), noise_of(model) is not None
    try:
        fit, warned = observe(call)
    except ValueError as error:
        if is_given or "degrees of freedom" not in str(error):
            raise
        spent = [not part.has_one_answer or residual_dof(part) < 1e-5 for part in oracle.parts]
        require(any(spent), "refused, though degrees of freedom are left")
        return
    draw.notes.append(fit.method)
    check_result(oracle, fit, warned)
    check_errors(oracle, partial(getattr, fit), is_given)
    if oracle.is_deficient is not False or not oracle.counts.all():
        return
    if is_given or fit.noise_covariance is not None:
        check_covariance(oracle, fit, is_given)
    new = draw.rng.standard_normal(X.shape[1]) * np.nanmax(abs(X), axis=0)
    found = fit.predict_std(new[None])[0]
    for part in oracle.parts:
        row = np.kron(np.append(new, [1.0] * part.fit_intercept), np.eye(part.k))
        variances = (row @ part.covariance @ row.T).diagonal()
        scale = 1.0 if is_given else fit.noise_variance[part.targets].astype(float)
        tolerance = variance_tolerance(part, fit.coef.dtype)
        check_deviations(found[part.targets], variances, scale, tolerance, "predict_std")


def posterior(draw):
    X, Y, model = draw.problem(*small_shape(draw))
    alpha, model = draw.alpha_per_target(Y.shape[1]), with_noise_if_tied(model)
    call = partial(rk.posterior, draw.stored(X), Y, alpha, **model)
    check_posterior(draw, X, Y, alpha, model, call)


def accumulator(draw):
    X, Y, model = draw.problem(*small_shape(draw), PRIORS | {"weights", "noise", "covariance"})
    model, stored = with_noise_if_tied(model), draw.stored(X, sparse=False)
    rest = {name: value for name, value in model.items() if name != "sample_weight"}
    weights, halves = (
        model.get("sample_weight", np.ones(len(X))),
        [rk.Accumulator(), rk.Accumulator()],
    )
    for rows in np.array_split(np.arange(len(X)), draw.choose("chunks", 1, 2, 7)):
        draw.pick(*halves).update(
            draw.pick(np.asarray, sp.csr_array)(stored[rows]), Y[rows], weights[rows]
        )
    total, method = sum(halves), draw.choose("method", "solve", "solve_path", "posterior")
    if method == "solve_path":
        alphas = draw.alphas(2, 7)
        check_path(X, Y, alphas, model, *observe(total.solve_path, alphas, **rest))
        return
    alpha = draw.alpha_per_target(Y.shape[1])
    if method == "solve":
        check_result(Oracle(X, Y, alpha, model), *observe(total.solve, alpha, **rest))
    else:
        check_posterior(draw, X, Y, alpha, model, partial(total.posterior, alpha, **rest))


def draw_splits(draw, n):
    """The argument `cv`, and its (train, test) pairs."""
    rows = np.arange(n)
    kind = draw.choose("cv", "leave-one-out", "folds", "pairs") if n < 20 else "folds"
    if kind == "pairs":
        pairs = [(draw.rng.integers(n, size=n), draw.rng.permutation(n)[:3]) for _ in range(2)]
        return pairs, pairs
    cv = None if kind == "leave-one-out" else draw.choose("folds", 2, 3)
    return cv, [(np.setdiff1d(rows, test), test) for test in np.array_split(rows, cv or n)]


def can_validate(X, Y, model, splits):
    usable = entry_weights(X, Y, model) > 0
    scored = [
        (usable[train].any(axis=0) & usable[test].any(axis=0)).any() for train, test in splits
    ]
    return any(scored) and all(usable[train].any() for train, _ in splits)


def cross_validate(draw):
    n, p = draw.pick(4, 7, 12, 12, 16, 60, 250), draw.pick(1, 2, 4, 7, 13)
    X, Y, model = draw.problem(n, p, draw.pick(1, 1, 2))
    alphas, (cv, splits) = draw.alphas(1, 4, 5, 8), draw_splits(draw, n)
    if not can_validate(X, Y, model, splits):
        return
    result, warned = observe(rk.cross_validate, draw.stored(X), Y, alphas, cv=cv, **model)
    for i in {0, draw.rng.integers(len(alphas))}:
        expected, allowed, verdicts = held_out_errors(X, Y, alphas[i], model, splits)
        # A split that holds out nothing need not be fitted. The least alpha has the least rank.
        if i == 0 and entry_weights(X, Y, model).all():
            check_flag(warned, True if True in verdicts else None if None in verdicts else False)
        seen = ~np.isnan(expected)
        require(np.array_equal(~np.isnan(result.errors[i]), seen), "NaN held-out errors")
        require_within((root(result.errors[i]) - expected)[seen], allowed[seen], "held-out errors")


def profile_evidence(X, Y, alpha, model):
    """ln p(Y) at the best noise for this alpha, and that noise's covariance."""
    (n, k), p = Y.shape, X.shape[1]
    tied = np.eye(k) + 1  # Any full noise has the oracle sum all the targets together.
    part = Oracle(X, Y, 1.0, {**model, "noise_precision": tied}).parts[0]
    q, weights = p + part.fit_intercept, model.get("sample_weight", np.ones(n))
    observations = np.count_nonzero(weights) - part.fit_intercept
    rows = np.column_stack([np.eye(p), np.zeros((p, q - p)), part.mean.reshape(p, k)])
    results = []
    for value in alpha:
        prior = part.feature_prior * value
        sums = part.shared + rows.T @ prior @ rows
        covariance = eliminated(sums, np.arange(q + k) >= q)[0] / int(observations)
        volume = log_determinant(sums[:q, :q]) - log_determinant(prior)
        volume -= np.log(weights[weights > 0]).sum()
        misfit = log_determinant(covariance) + k * (1 + np.log(2 * np.pi))
        results.append((-(observations * misfit + k * volume) / 2, covariance.astype(float)))
    return results


def maximize_evidence(draw):
    n, p, k = draw.pick(20, 33, 130), draw.pick(1, 2, 4, 9), draw.pick(1, 1, 2)
    X, Y, model = draw.problem(n, p, k, {"weights", "prior_mean"})
    Y += 0.1 * Y.std(axis=0) * draw.rng.standard_normal(Y.shape)
    if draw.maybe("Λ", 0.3):
        model["prior_precision"] = draw.magnitudes(2, p)
    try:
        best, _ = observe(rk.maximize_evidence, draw.stored(X), Y, **model)
    except RuntimeWarning as warning:
        # The warning names an end of the search, and there the evidence must not peak inside.
        end = float(str(warning).split("searched, ")[1].split(":")[0])
        inward = 0.01 if "greatest alpha" in str(warning) else 100.0
        values = [v for v, _ in profile_evidence(X, Y, end * inward ** np.arange(12), model)]
        require_within(max(values) - values[0], 1e-5 * n, "evidence at the end of the search")
        return
    except ValueError:
        # It may refuse an X that does not vary, and a best noise that float64 cannot invert.
        if np.ptp(X, axis=0).any():
            grid = profile_evidence(X, Y, np.logspace(-40, 40, 81), model)
            covariance = max(grid, key=lambda pair: pair[0])[1]
            spreads = root(covariance.diagonal())
            if np.linalg.cond(covariance / np.outer(spreads, spreads)) < SINGULAR_NOISE:
                raise
        return
    factors = np.array([1, 0.9, 1.1, 1e-2, 1e2, 1e-4, 1e4])
    (value, covariance), *others = profile_evidence(X, Y, best.alpha * factors, model)
    oracle = Oracle(X, Y, best.alpha, model)
    check_fit(oracle, best.coef, best.intercept, best.rank_deficient)
    tolerance = max(variance_tolerance(part, float) for part in oracle.parts)
    if best.rank_deficient:
        with pytest.raises(ValueError, match="too faint"):
            _ = best.log_evidence
    if not all(part.has_one_answer for part in oracle.parts):
        return  # The exact evidence then turns on the last digits of X.
    gain = max(other for other, _ in others) - value
    require_within(max(gain, 0), n * tolerance, "evidence at another alpha")
    tolerance *= np.linalg.cond(covariance)
    if not best.rank_deficient:
        require_within(best.log_evidence - value, n * tolerance, "log_evidence")
    require_within(best.noise_precision @ covariance - np.eye(k), tolerance, "noise_precision")


def check_lasso(oracle, coef, intercept, l1, positive, tolerance):
    require(np.isnan(coef[:, oracle.absent]).all(), "a target without data is not NaN")
    rounding = float(np.finfo(coef.dtype).eps)
    for part in oracle.parts:
        own = coef[:, part.targets].ravel()
        penalties = np.repeat(np.broadcast_to(l1, part.p), part.k)
        check_sparse_optimum(part, own, penalties, positive, tolerance)
        levels = np.broadcast_to(intercept, coef.shape[1])[part.targets]
        check_intercept(part, own.astype(float), levels, DIRECT_FLOOR, rounding)


def largest_slope(X, Y, model):
    x, y = (np.nan_to_num(values) for values in (X, Y))
    if model["fit_intercept"]:
        x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    return 2 * abs(x.T @ (entry_weights(X, Y, model) * y)).max() or 1.0


def solve_lasso(draw):
    X, Y, model = draw.problem(*small_shape(draw))
    positive, alpha = draw.maybe("positive", 0.3), draw.alpha()
    l1 = largest_slope(X, Y, model) * draw.choose("l1", 0.0 if positive else 1e-9, 1e-5, 1e-2, 0.3)
    if draw.maybe("unpenalised columns", 0.3):
        l1 = l1 * np.append(1, draw.rng.random(X.shape[1] - 1) < 0.6)
    fit, _ = observe(rk.solve_lasso, draw.stored(X), Y, l1, alpha, positive=positive, **model)
    draw.notes.append(fit.method)
    check_lasso(Oracle(X, Y, alpha, model), fit.coef, fit.intercept, l1, positive, 2e-8)


def solve_lasso_large(draw):
    """Around the Gram matrix's limits. The oracle sees the support and the steepest others."""
    p = draw.pick(130, 499, 501, 1499, 1501)
    X, Y, model = draw.problem(draw.pick(40, p + 1), p, 1, {"weights"})
    l1 = largest_slope(X, Y, model) * draw.choose("l1", 0.6, 0.8)
    fit, _ = observe(rk.solve_lasso, draw.stored(X), Y, l1, **model)
    weights, x = entry_weights(X, Y, model)[:, 0], X.astype(np.longdouble)
    x -= np.average(x, axis=0, weights=weights) * model["fit_intercept"]
    slopes = abs((weights * (x @ fit.coef - Y)[:, 0]) @ x)
    kept = np.union1d(np.flatnonzero(fit.coef), np.argsort(slopes)[-10:])
    check_lasso(Oracle(X[:, kept], Y, 0.0, model), fit.coef[kept], fit.intercept, l1, False, 2e-8)
