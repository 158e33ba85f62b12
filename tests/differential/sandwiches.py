"""Trials of the errors that are sandwiches: robust ones, and those of rows that fade."""

from functools import partial

import numpy as np

import ridgekit as rk

from .arithmetic import product, root
from .checks import (
    LEAST_DOF,
    check_deviations,
    observe,
    require,
    require_within,
    residual_dof,
    residual_slack,
    variance_tolerance,
)
from .functions import check_member, check_result, small_shape, through_system
from .generate import PRIORS, noise_of, on_rows
from .many import draw_alphas, draw_windows, field_of
from .oracle import TIE_BREAK, Oracle, design_of, entry_weights, moments, norm

UNTIED = {"weights", "entry weights", "nan", "prior_mean", "prior_precision"}


def draw_errors(draw, n=None):
    """The argument, and what it stands for: a name, a number of lags, or a list of labels."""
    kinds = ["HC0", "HC1", "HC2", "HC3", "lags"] + ["one way", "two ways"] * (n is not None)
    kind = draw.choose("errors", *kinds)
    if kind == "lags":
        lags = draw.choose("lags", 0, 1, 3, 20)
        return rk.NeweyWest(lags), lags
    if kind.startswith("HC"):
        return kind, kind
    labels = list(draw.rng.integers(draw.pick(3, 20), size=(1 + (kind == "two ways"), n)))
    return rk.Clustered(*labels), labels


def summed_scores(kind, scores, is_used, dof):
    """The variances from each row's scores, and a bound on the norm of that quadratic form."""
    n = is_used.sum()
    if isinstance(kind, str):
        factor = n / dof if kind == "HC1" else 1
        return factor * (scores**2).sum(axis=0), factor
    if isinstance(kind, int):
        terms = [
            (1 - lag / (kind + 1)) * (1 + (lag > 0)) * (scores[lag:] * scores[: len(scores) - lag])
            for lag in range(min(kind + 1, len(scores)))
        ]
        return np.vstack(terms).sum(axis=0), kind + 1
    ways = [(1, labels) for labels in kind]
    ways += [(-1, 100 * kind[0] + kind[-1])] * (len(kind) == 2)
    variances = bound = 0
    for sign, labels in ways:
        members = labels[is_used] == np.unique(labels[is_used])[:, None]
        factor = len(members) / (len(members) - 1) * (n - 1) / dof
        variances += sign * factor * ((members @ scores[is_used]) ** 2).sum(axis=0)
        bound += factor * members.sum(axis=1).max()
    return variances, bound


def found_deviations(read, part):
    (t,) = part.targets
    return np.append(read("coef_std")[:, t], [read("intercept_std")[t]][: part.fit_intercept])


def slacks_of(part, X, weights):
    """Each row's influence on the coefficients, and one less its leverage."""
    Z = design_of(X, part.fit_intercept)
    influence = product(Z, part.covariance)
    return influence.astype(float), (1 - weights * (influence * Z).sum(axis=1)).astype(float)


def is_spent(part, slacks, kind):
    """Whether the errors may be refused, since a divisor of theirs is lost in rounding."""
    least = min(residual_dof(part), slacks.min() if kind in ("HC2", "HC3") else 1)
    return not part.has_one_answer or least < LEAST_DOF + 100 * variance_tolerance(part, float)


def check_robust(part, X, Y, model, kind, read):
    (t,) = part.targets
    weights = entry_weights(X, Y, model)[:, t]
    influence, slacks = slacks_of(part, X, weights)
    if is_spent(part, slacks, name := str(kind)):
        return
    dof, tolerance = residual_dof(part), variance_tolerance(part, read("coef").dtype)
    coef = np.append(part.exact_coef, -part.means @ np.append(part.exact_coef, -1.0))
    residuals = np.nan_to_num(Y[:, t]) - design_of(X, part.fit_intercept) @ coef
    residuals = np.sqrt(weights) * residuals.astype(float)
    factors = slacks ** -{"HC2": 0.5, "HC3": 1}.get(name, 0)
    scores = (np.sqrt(weights) * residuals * factors)[:, None] * influence
    expected, bound = summed_scores(kind, scores, weights > 0, dof)
    # How far the bounds on the residuals, the inverse and the divisors let the scores move.
    classical, sizes = part.covariance.diagonal().astype(float), norm(scores, axis=0)
    moves = root(classical) * factors.max() * (tolerance * norm(residuals) + residual_slack(part))
    moves += sizes * tolerance * (factors.max() ** 2 + len(coef) / dof)
    found = found_deviations(read, part).astype(float)
    errors = found**2 - expected
    if isinstance(kind, list) and len(kind) == 2:
        errors = np.where(np.isnan(found), np.maximum(expected, 0), errors)
    seen = classical <= 1e-70 / TIE_BREAK
    require(np.isfinite(errors[seen]).all(), "a robust error is not finite, but is determined")
    require_within(errors[seen], (bound * moves * (2 * sizes + moves))[seen], "robust errors")
    missed = np.flatnonzero((classical > 1e-6 / TIE_BREAK) & np.isfinite(found))
    require(not any(map(part.needs, missed)), "a robust error is finite")


def robust_posterior(draw):
    n, p, k = small_shape(draw)
    is_kept = draw.maybe("factorize", 0.2)
    X, Y, model = draw.problem(n, p, k, UNTIED - {"entry weights", "nan"} if is_kept else UNTIED)
    alpha = draw.alpha() if is_kept else draw.alpha_per_target(k)
    (errors, kind), oracle = draw_errors(draw, n), Oracle(X, Y, alpha, model)
    function = partial(through_system, "posterior") if is_kept else rk.posterior
    call = partial(function, draw.stored(X), Y, alpha, **model)
    weights = entry_weights(X, Y, model).T
    if isinstance(kind, list) and any(len(set(way[w > 0])) == 1 for way in kind for w in weights):
        return
    try:
        fit, warned = observe(call, errors=errors)
    except ValueError as error:
        if "degrees of freedom" not in str(error) and "leverage" not in str(error):
            raise
        slacks = [slacks_of(part, X, weights[part.targets[0]])[1] for part in oracle.parts]
        require(any(map(partial(is_spent, kind=str(kind)), oracle.parts, slacks)), str(error))
        return
    draw.notes.append(fit.method)
    check_result(oracle, fit, warned)
    for part in oracle.parts:
        check_robust(part, X, Y, model, kind, partial(getattr, fit))


def robust_members(draw):
    size, n = draw.pick(1, 3, 9), draw.pick(5, 12, 30, 70)
    X, Y, model = draw.problem(n * size, draw.pick(1, 2, 3, 5, 9), draw.pick(1, 1, 2), UNTIED)
    (errors, kind), stored = draw_errors(draw), draw.stored(X, sparse=False)
    route, options = draw.choose("route", "batch", "groups", "rolling"), {"min_periods": 1}
    alpha, alphas = draw_alphas(draw, len(X) if route == "rolling" else size, Y.shape[1])
    rows = np.arange(len(X)).reshape(size, n)
    if route == "batch":
        call = partial(rk.solve_batch, stored[rows], Y[rows], alpha, **on_rows(model, rows))
    elif route == "groups":
        groups = draw.rng.permutation(len(X)) // n
        rows = np.argsort(groups, kind="stable").reshape(size, n)
        call = partial(rk.solve_groups, stored, Y, groups, alpha, **model)
    else:
        window, rows_of = draw_windows(draw, len(X), options)
        call = partial(rk.solve_rolling, stored, Y, window, alpha, **model)
    fits, warned = observe(call, errors=errors, **options)
    for i in draw.rng.permutation(len(alphas))[:2]:
        own = rows_of(i) if route == "rolling" else rows[i]
        x, y, rest = X[own], Y[own], on_rows(model, own)
        oracle = Oracle(x, y, alphas[i], rest)
        draw.notes.append(f"[member {i}: {oracle.counts} rows]")
        check_member(oracle, fits, i, warned)
        for part in oracle.parts:
            check_robust(part, x, y, rest, kind, partial(field_of, fits, i))


def check_faded_errors(part, X, weights, decays, noise, read):
    """`weights` have the decays in them. `noise` is None, or the given precision of each target."""
    (t,), Z = part.targets, design_of(X, part.fit_intercept)
    tolerance, scale = variance_tolerance(part, read("coef").dtype), 1.0
    twice = moments(Z, weights[:, t] * decays * (1 if noise is None else noise[t]))
    if noise is None:
        total, rss = decays[weights[:, t] > 0].sum(), float(part.rss(part.exact_coef))
        dof = float(total - (part.covariance * twice).sum())
        slack = tolerance * (len(twice) + total)
        if dof < LEAST_DOF + 2 * slack:
            return
        require_within(read("residual_dof")[t] - dof, slack, "residual_dof")
        allowed = residual_slack(part) + tolerance * root(rss)
        require_within(root(read("rss")[t]) - root(rss), allowed, "rss")
        scale = float(read("noise_variance")[t])
        require_within(scale * dof - read("rss")[t], 2 * scale * slack, "noise_variance")
    twice[: part.p, : part.p] += part.prior
    variances = (product(part.covariance, twice) * part.covariance).sum(axis=1)
    is_open = part.covariance.diagonal().astype(float) > 1e-70 / TIE_BREAK
    variances[is_open] = part.covariance.diagonal()[is_open]
    check_deviations(
        found_deviations(read, part), variances, scale, tolerance, "coef_std", part.needs
    )


def solve_fading(draw):
    n, p, k = draw.pick(6, 15, 36, 90, 600), draw.pick(1, 2, 3, 5, 9), draw.pick(1, 1, 2)
    options = {"return_std": draw.maybe("return_std", 0.5), "min_periods": 1}
    tying = set() if options["return_std"] else PRIORS | {"noise", "covariance", "row noise"}
    X, Y, model = draw.problem(n, p, k, UNTIED | tying)
    if options["return_std"] and draw.maybe("noise given", 0.3):
        model["noise_precision"] = draw.magnitudes(1, k)
    window, rows_of = draw_windows(draw, n, options)
    # The promise covers weights that differ by 1e16.
    halflife = (window or n) / draw.choose("halflives", 0.1, 3, 3, 50)
    alpha, alphas = draw_alphas(draw, n, k)
    stored = draw.stored(X, sparse=False)
    fits, warned = observe(
        rk.solve_rolling, stored, Y, window, alpha, halflife=halflife, **model, **options
    )
    for i in draw.rng.permutation(n)[:2]:
        rows = rows_of(i)
        ticks = options["times"][rows] if "times" in options else np.arange(len(rows))
        decays, own = 0.5 ** ((ticks[-1] - ticks) / halflife), on_rows(model, rows)
        own["sample_weight"] = (own.get("sample_weight", np.ones(len(rows))).T * decays).T
        oracle = Oracle(X[rows], Y[rows], alphas[i], own)
        draw.notes.append(f"[member {i}: {oracle.counts} rows]")
        check_member(oracle, fits, i, warned)
        weights = entry_weights(X[rows], Y[rows], own)
        for part in oracle.parts * options["return_std"]:
            if part.has_one_answer:
                read = partial(field_of, fits, i)
                check_faded_errors(part, X[rows], weights, decays, noise_of(model), read)
