"""What a result must share with the oracle."""

import warnings

import numpy as np

import ridgekit as rk
from exact import EPSILON

from .arithmetic import exactly, product, root, solution
from .generate import on_rows
from .oracle import (
    DIRECT_FLOOR,
    ITERATIVE_FLOOR,
    RANK_MARGIN,
    TIE_BREAK,
    Oracle,
    entry_weights,
    norm,
)

# Variances come from the normal equations up to a condition of 1e6.
VARIANCE_FLOOR = 1e-8
# Fewer residual degrees of freedom may count as none.
LEAST_DOF = 1e-6


def require(condition, message):
    if not condition:
        raise AssertionError(message)


def require_within(error, allowed, what):
    share = np.max(np.abs(error) / np.maximum(allowed, 1e-300), initial=0)
    require(share <= 1, f"{what}: {share:.2g} times the allowed error")


def observe(function, *arguments, **keywords):
    """The result, and whether it gave its one `RankWarning`. Any other warning is an error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", rk.RankWarning)
        result = function(*arguments, **keywords)
    require(len(caught) <= 1, "more than one RankWarning")
    return result, bool(caught)


def floor_of(method):
    return ITERATIVE_FLOOR if "conjugate-gradient" in method else DIRECT_FLOOR


def check_flag(flagged, is_deficient):
    if is_deficient is not None:
        require(flagged == is_deficient, "rank flag " + ("missing" if is_deficient else "is false"))


def check_fitted_values(part, coef, floor, rounding):
    """Of a rank-deficient fit, on the rows of the data and of the prior."""
    expected, slack = part.exact_coef, rounding * norm(root(part.system.diagonal()) * coef)
    error = expected - coef
    allowed = np.sqrt(len(coef)) * (part.tolerance(floor) + slack)
    if not part.has_one_answer and root(error @ part.system @ error) > allowed:
        # The rule may drop the lost directions, as a penalty between them and the kept ones does.
        kept, before = np.append(part.spectrum[0], 1)[part.n_lost], part.uncentred_norms
        expected = part.minimiser(part.threshold * kept * before**2 + TIE_BREAK)
        terms = sum(norm(before * w.astype(float)) for w in (coef, expected, part.mean))
        slack += part.threshold * (terms + part.size(expected) / kept)
    error = expected - coef
    allowed = np.sqrt(len(coef)) * (part.tolerance(floor, expected) + slack)
    require_within(root(error @ part.system @ error), allowed, "fitted values")


def check_intercept(part, coef, intercept, floor, rounding):
    seen = part.counts > 0
    if not part.fit_intercept:
        require(not intercept[seen].any(), "an intercept that was not asked for")
        return
    require(np.isnan(intercept[~seen]).all(), "an intercept without data")
    terms = abs(part.means.astype(float)) @ np.append(abs(coef), 1)
    spread = part.size(coef) / root(part.sums.diagonal()[part.n_slopes : -1])[seen]
    allowed = (100 * EPSILON + rounding) * terms[seen] + (floor + rounding) * spread
    if part.k > 1:
        # Tied targets share one bound, so each has the rounding of the others' terms.
        allowed += 4 * EPSILON * terms[seen].max()
    if part.k > 1 and not part.is_shared:
        # Here the intercept is one more column of the system, and shares its bound.
        allowed += (abs(part.means[:, :-1].astype(float)) @ part.allowance(floor))[seen]
    require_within((intercept - part.intercept(coef))[seen], allowed, "intercept")


def check_fit(oracle, coef, intercept, flagged=None, floor=DIRECT_FLOOR):
    """`coef` is (p, k). `flagged` is None for a result that does not report its rank."""
    rounding = float(np.finfo(coef.dtype).eps)
    coef, intercept = coef.astype(float), np.broadcast_to(intercept, coef.shape[1]).astype(float)
    require(np.isnan(coef[:, oracle.absent]).all(), "a target without data is not NaN")
    if flagged is not None:
        check_flag(flagged, oracle.is_deficient)
    for part in oracle.parts:
        own = coef[:, part.targets].ravel()
        require(np.isfinite(own).all(), "coefficients are not finite")
        if part.n_doubtful and flagged is not False:
            continue
        if part.n_lost:
            check_fitted_values(part, own, floor, rounding)
            if part.has_one_answer:
                allowed = part.allowance(floor) + rounding * abs(own)
                require_within(own - part.coef, allowed, "shortest solution")
        else:
            allowed = part.tolerance(floor) + rounding * norm(part.norms * part.coef)
            require_within(norm(part.norms * (own - part.coef)), allowed, "coefficients")
        check_intercept(part, own, intercept[part.targets], floor, rounding)


def residual_dof(part):
    return part.counts.sum() - float((part.covariance * part.sums[:-1, :-1]).sum())


def residual_slack(part):
    """How far the bound lets the weighted residuals move."""
    return np.sqrt(part.n_slopes) * part.tolerance()


def variance_tolerance(part, dtype):
    return max(VARIANCE_FLOOR, 100 * EPSILON * part.spectrum[1]) + 4 * float(np.finfo(dtype).eps)


def check_deviations(found, variances, scale, tolerance, what, needs=lambda i: True):
    """`variances` are for a noise variance of 1, and `scale` is the reported one."""
    variances = variances.astype(float)
    # No determined variance comes near this, so above it the tie-break's share is all there is.
    is_open = variances > 1e-70 / TIE_BREAK
    require(np.isfinite(found[~is_open]).all(), f"{what} is not finite, but is determined")
    expected = root(variances * scale)[~is_open]
    require_within(found[~is_open] - expected, tolerance * expected, what)
    # A coefficient's share of an open direction can be too small for float64 to see.
    is_plain = variances > 1e-6 / TIE_BREAK
    missed = np.flatnonzero(is_plain & np.isfinite(found))
    require(not any(map(needs, missed)), f"{what} is finite, but is undetermined")


def check_errors(oracle, read, is_noise_given):
    """The statistics that posteriors and batches share. `read` gives one by its name."""
    if not all(part.has_one_answer for part in oracle.parts) or not oracle.parts:
        return
    dtype = read("coef_std").dtype
    rounding, totals = float(np.finfo(dtype).eps), np.zeros(4)
    for part in oracle.parts:
        tolerance, dof, scale = variance_tolerance(part, dtype), residual_dof(part), 1.0
        rss = float(part.rss(part.exact_coef))
        slack = residual_slack(part) + (1e-9 + rounding) * root(rss)
        dof_slack = tolerance * (part.n_slopes + 1) + rounding * abs(dof)
        dof_slack += dof * (dof <= LEAST_DOF)
        totals += rss, slack, dof, dof_slack
        if not is_noise_given:
            if dof < LEAST_DOF + dof_slack:
                continue
            (t,) = part.targets
            found_rss, found_dof = float(read("rss")[t]), float(read("residual_dof")[t])
            require_within(root(found_rss) - root(rss), slack, "rss")
            require_within(found_dof - dof, dof_slack, "residual_dof")
            scale = float(read("noise_variance")[t])
            require_within(scale - found_rss / found_dof, 8 * rounding * scale, "noise_variance")
        variances, seen = part.covariance.diagonal(), part.counts > 0
        found = read("coef_std")[:, part.targets].ravel()
        check_deviations(
            found, variances[: part.n_slopes], scale, tolerance, "coef_std", part.needs
        )
        if part.fit_intercept:
            found, variances = read("intercept_std")[part.targets], variances[part.n_slopes :]
            check_deviations(found[seen], variances[seen], scale, tolerance, "intercept_std")
    if is_noise_given and len(oracle.counts) <= 3:
        require_within(root(read("rss")) - root(totals[0]), totals[1], "rss")
        require_within(read("residual_dof") - totals[2], totals[3], "residual_dof")


def check_covariance(oracle, fit, is_noise_given):
    """Of a full-rank fit whose targets all have data, the intercepts included."""
    found, k = fit.covariance(intercept=True), len(oracle.counts)
    for first in oracle.parts:
        for second in oracle.parts:
            expected = first.covariance
            if not is_noise_given:
                middle = first.sums[:-1, :-1].copy()
                middle[: first.p, : first.p] += (
                    first.feature_prior
                    * (first.target_prior[0, 0] * second.target_prior[0, 0]).sqrt()
                )
                expected = product(product(expected, middle), second.covariance)
                expected *= float(fit.noise_covariance[first.targets[0], second.targets[0]])
            elif first is not second:
                expected = np.zeros((len(expected), len(second.covariance)))
            rows, columns = (
                np.add.outer(k * np.arange(part.p + part.fit_intercept), part.targets).ravel()
                for part in (first, second)
            )
            deviations = root(found.diagonal())
            tolerance = sum(variance_tolerance(part, found.dtype) for part in (first, second))
            allowed = tolerance * np.outer(deviations[rows], deviations[columns])
            allowed += float(np.finfo(found.dtype).tiny)
            error = found[np.ix_(rows, columns)] - expected.astype(float)
            require_within(error, allowed, "covariance")


def held_out_errors(X, Y, alpha, model, splits):
    """By exact refits: each target's root mean squared error, its allowance, and the verdicts."""
    weights, verdicts = entry_weights(X, Y, model), set()
    squares, slacks, totals = np.zeros((3, Y.shape[1]))
    for train, test in splits:
        oracle = Oracle(X[train], Y[train], alpha, on_rows(model, train))
        verdicts.add(oracle.is_deficient)
        x, y = np.nan_to_num(X[test]), np.nan_to_num(Y[test])
        for part in oracle.parts:
            levels, centre = np.zeros(part.k), np.zeros((part.k, part.p))
            if part.fit_intercept:
                levels = -part.means @ np.append(part.exact_coef, -1.0)
                centre = part.means[:, :-1].astype(float).reshape(part.k, part.p, -1).sum(axis=2)
            errors = x @ part.exact_coef.reshape(part.p, -1) + levels - y[:, part.targets]
            allowance = part.allowance().reshape(part.p, -1)
            for i in np.flatnonzero(part.counts):
                t, coef = part.targets[i], part.coef[i :: part.k]
                slack = abs(x - centre[i]) @ allowance[:, i]
                slack += 100 * EPSILON * (abs(x) @ abs(coef) + abs(y[:, t]))
                squares[t] += weights[test, t] @ errors[:, i].astype(float) ** 2
                slacks[t] += weights[test, t] @ slack**2 if part.has_one_answer else np.inf
                totals[t] += weights[test, t].sum()
    totals[totals == 0] = np.nan
    expected = np.sqrt(squares / totals)
    return expected, np.sqrt(slacks / totals) + VARIANCE_FLOOR * expected, verdicts


def check_sparse_optimum(part, coef, l1, positive, tolerance):
    """No coordinate, and no Newton step on the free ones, may improve a lasso fit."""
    rounding = float(np.finfo(coef.dtype).eps)
    coef = coef.astype(float)
    require(np.isfinite(coef).all(), "coefficients are not finite")
    require(not positive or (coef >= 0).all(), "a negative coefficient")
    curvature = root(part.system.diagonal())
    before = root(part.sums.diagonal()[: part.n_slopes])
    scales = 1 / np.where(
        curvature > part.threshold * RANK_MARGIN * before + 1e-50, curvature, np.inf
    )

    def half_gradient(point):
        return part.data @ point - part.cross + part.prior @ (exactly(point) - part.mean)

    is_stuck = abs(coef - part.mean) <= rounding * abs(coef)
    gradient, signs = half_gradient(coef), np.sign(coef - part.mean) * ~is_stuck
    slope = gradient + signs * l1 / 2
    rise, fall = slope.astype(float) + is_stuck * l1 / 2, is_stuck * l1 / 2 - slope.astype(float)
    if positive:
        fall[coef == 0] = 0
    violation = np.maximum(-np.minimum(rise, fall), 0) * scales
    start = max(part.target_norm, abs(half_gradient(0 * coef).astype(float) * scales).max())
    noise = (100 * EPSILON + rounding) * (abs(coef) + abs(part.mean)) @ curvature + 1e-50
    require_within(violation, tolerance * start + noise, "optimality conditions")

    free = (scales > 0) & (~is_stuck | (l1 == 0)) & ((coef > 0) | (not positive))
    # The penalty leaves out the directions below 1e-6, which descent need not resolve.
    system = part.system[np.ix_(free, free)] + np.diag(1e-12 * curvature[free] ** 2)
    step = np.zeros(len(coef))
    step[free] = -solution(system, slope[free, None])[:, 0].astype(float)

    def objective(point):
        return part.loss(point) + (l1 * exactly(abs(point - part.mean))).sum()

    trials = [coef + length * step for length in (1, 0.3, 0.1, 0.01)]
    here = objective(coef)
    gain = max(float(here - objective(np.maximum(w, 0) if positive else w)) for w in trials)
    require_within(max(gain, 0), 1e-6 * (start**2 + float(here)) + noise**2, "lasso objective")
