"""A trial of each function that fits many problems. A few members of each result are checked."""

from functools import partial

import numpy as np

import ridgekit as rk

from .checks import check_errors, observe
from .functions import check_member, with_noise_if_tied
from .generate import EVERYTHING, noise_of, on_rows
from .oracle import Oracle


def draw_table(draw, size):
    """A table of about `size` problems, at times across the lanes' limits, and all keywords."""
    n, p, k = draw.pick(2, 5, 12, 30, 70), draw.pick(1, 2, 3, 5, 9), draw.pick(1, 1, 2, 3)
    allowed = EVERYTHING
    if draw.maybe("at a limit", 0.04):
        across, allowed = draw.pick(0, 1), {"weights", "prior_mean"}
        n, p, k = draw.pick((90, 64 + across, 1), (12, 3, 256 + across), (4096 + across, 2, 1))
    X, Y, model = draw.problem(n * size, p, k, allowed)
    options = {"return_std": draw.maybe("return_std", 0.5), "min_periods": draw.pick(1, 1, 2)}
    return X, Y, with_noise_if_tied(model) if options["return_std"] else model, options


def draw_alphas(draw, size, k):
    """The argument, and the value of each problem."""
    if draw.maybe("alpha per problem", 0.3):
        alphas = draw.alpha() * draw.magnitudes(2, (size, 1))
        return alphas, alphas
    alpha = draw.alpha_per_target(k)
    return alpha, [alpha] * size


def field_of(fits, i, name):
    return getattr(fits, name)[i]


def check_members(draw, X, Y, alphas, model, options, result, rows_of):
    fits, warned = result
    for i in draw.rng.permutation(len(alphas))[: 3 if X.size < 5000 else 1]:
        rows = rows_of(i)
        oracle = Oracle(X[rows], Y[rows], alphas[i], on_rows(model, rows), options["min_periods"])
        draw.notes.append(f"[member {i}: {oracle.counts[:3]} rows]")
        check_member(oracle, fits, i, warned)
        if options["return_std"]:
            is_given = noise_of(model) is not None
            check_errors(oracle, partial(field_of, fits, i), is_given)
        draw.notes.pop()


def solve_batch(draw):
    size = draw.pick(1, 3, 9)
    X, Y, model, options = draw_table(draw, size)
    alpha, alphas = draw_alphas(draw, size, Y.shape[1])
    rows = np.arange(len(X)).reshape(size, -1)
    stacked = draw.stored(X[rows], sparse=False)
    result = observe(rk.solve_batch, stacked, Y[rows], alpha, **on_rows(model, rows), **options)
    check_members(draw, X, Y, alphas, model, options, result, lambda i: rows[i])


def solve_groups(draw):
    size = draw.pick(1, 3, 9)
    X, Y, model, options = draw_table(draw, size)
    groups = draw.rng.integers(size, size=len(X))
    if draw.maybe("sorted", 0.3):
        groups.sort()
    labels = np.unique(groups)
    alpha, alphas = draw_alphas(draw, len(labels), Y.shape[1])
    result = observe(rk.solve_groups, draw.stored(X), Y, groups, alpha, **model, **options)
    check_members(draw, X, Y, alphas, model, options, result, lambda i: groups == labels[i])


def draw_windows(draw, n, options):
    """The window, and the rows of each fit. Any groups and times go into `options`."""
    window, order = draw.choose("window", None, n // 3, n // 3, 4), np.arange(n)
    groups, times = np.zeros(n, int), None
    if draw.maybe("groups", 0.3):
        options["groups"] = groups = draw.rng.integers(2, size=n)
    if window and draw.maybe("times", 0.3):
        options["times"] = times = draw.rng.integers(3, size=n).cumsum()

    def rows_of(i):
        rows = order[(order <= i) & (groups == groups[i])]
        return rows[-(window or n) :] if times is None else rows[times[rows] > times[i] - window]

    return window, rows_of


def solve_rolling(draw):
    X, Y, model, options = draw_table(draw, 3)
    window, rows_of = draw_windows(draw, len(X), options)
    alpha, alphas = draw_alphas(draw, len(X), Y.shape[1])
    stored = draw.stored(X, sparse=False)
    result = observe(rk.solve_rolling, stored, Y, window, alpha, **model, **options)
    check_members(draw, X, Y, alphas, model, options, result, rows_of)
