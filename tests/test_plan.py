"""The route that `plan` picks for a problem, without solving it."""

import pytest

from ridgekit import _native

FULL, SPARSE = {"has_diagonal_prior": False}, {"is_sparse": True}
VARIANCES, LEVERAGES = {"need": "variances"}, {"need": "leverages"}


def shifts(count):
    return {"n_problems": count, "n_shifts": count}


@pytest.mark.parametrize(
    ("n", "p", "job", "form"),
    [
        (100, 10, {}, "primal"),
        (1000, 1000, {}, "primal"),
        (999, 1000, {}, "dual"),
        (50, 20_000, {"is_penalised": False}, "dual"),
        (50, 2000, FULL, "primal"),
        (50, 20_000, VARIANCES, "dual"),
        (300, 100_000, SPARSE, "dual"),
        (2900, 100_000, SPARSE | {"per_row": 100}, "iterative"),
        (200_000, 1000, SPARSE, "primal"),
        (50_000, 2900, SPARSE, "iterative"),
        (50_000, 2900, SPARSE | {"n_problems": 200}, "primal"),
        (50_000, 9000, SPARSE | {"n_problems": 20_000}, "iterative"),
        (50_000, 500, SPARSE | {"per_row": 3, "n_levels": 250}, "eliminated"),
        (10**6, 10**5, SPARSE | {"per_row": 7, "n_levels": 10**5 - 30}, "eliminated"),
        (10**6, 10**5, SPARSE | {"per_row": 2, "n_levels": 50_000}, "iterative"),
        (10**5, 5300, SPARSE | VARIANCES | {"per_row": 2, "n_levels": 5000}, "eliminated"),
        (10**5, 5300, SPARSE | FULL | {"per_row": 2, "n_levels": 5000}, "primal"),
        (9000, 4000, SPARSE | FULL, "primal"),
        (9000, 4000, SPARSE | VARIANCES, "primal"),
        (20_000, 300, LEVERAGES | shifts(20), "primal"),
        (1001, 1000, LEVERAGES | {"is_penalised": False}, "dual"),
        (1010, 1000, LEVERAGES | shifts(20), "dual"),
        (1010, 1000, LEVERAGES | shifts(20) | {"is_penalised": False}, "primal"),
    ],
)
def test_form(n, p, job, form):
    assert _native.core.plan(n, p, **job)["form"] == form


@pytest.mark.parametrize(
    ("n", "p", "job", "most_apart"),
    [
        (5000, 300, {}, 6),
        (300, 5000, {}, 6),
        (5000, 300, VARIANCES, 4),
        (300, 5000, LEVERAGES, 4),
        (5000, 300, LEVERAGES, 1),
    ],
)
def test_enough_shifts_share_one_factor(n, p, job, most_apart):
    shares = [_native.core.plan(n, p, **job, **shifts(m))["shares_shifts"] for m in range(1, 12)]
    assert shares == [m > most_apart for m in range(1, 12)]


@pytest.mark.parametrize(
    ("n", "p", "job", "limit"),
    [
        (5000, 100, {}, 1e10),
        (5000, 512, {"n_problems": 2}, 1e14),
        (5000, 512, {"n_problems": 3}, 1e10),
        (100, 5000, {}, 1e10),
        (5000, 512, FULL | {"has_rows": False}, 1e4),
        (5000, 100, VARIANCES, 1e6),
        (200, 100, LEVERAGES, 1e6),
        (1100, 100, LEVERAGES, 1e8),
        (1_000_000, 100, LEVERAGES, 1e10),
        (100, 5000, LEVERAGES, 1e7),
    ],
)
def test_the_condition_up_to_which_the_gram_matrix_serves(n, p, job, limit):
    assert _native.core.plan(n, p, **job)["gram_limit"] == limit


def test_cost_follows_the_shorter_side():
    tall, wide = (_native.core.plan(*shape)["cost"] for shape in [(10**6, 100), (100, 10**6)])
    assert tall == wide == pytest.approx(10**6 * 100**2 / 2, rel=0.03)


@pytest.mark.parametrize(
    ("n", "p", "k", "is_penalised", "route"),
    [
        (20_000, 300, 50, True, "apart"),
        (2000, 3000, 5000, True, "whole_dual"),
        (200, 50_000, 1, True, "whole_dual"),
        (200, 50_000, 1, False, "row_space"),
    ],
)
def test_the_route_of_five_folds(n, p, k, is_penalised, route):
    assert _native.core.plan_folds(n, p, k, 15, 5, is_penalised) == route


@pytest.mark.parametrize(
    ("n", "job", "is_rounded"),
    [
        (599, {}, False),
        (600, {}, True),
        (600, {"n_problems": 6}, True),
        (600, {"n_problems": 7}, False),
        (600, shifts(16), True),
        (600, shifts(17), False),
        (5000, {"is_penalised": False}, False),
        (5000, {"has_even_weights": False}, False),
        (5000, VARIANCES, False),
    ],
)
def test_when_a_kernel_gets_a_float32_factor(n, job, is_rounded):
    assert _native.core.plan(n, n, is_kernel=True, **job)["is_rounded"] == is_rounded


SINGLE = {"is_single": True}


@pytest.mark.parametrize(
    ("n", "p", "k", "job", "route"),
    [
        (2000, 3000, 5000, SINGLE, "solves_rows is_single"),
        (2400, 2200, 4500, SINGLE, "solves_rows is_single"),
        (2400, 2200, 1500, SINGLE, "solves_rows is_single"),
        (2400, 2200, 1500, {}, None),
        (900, 6000, 1000, SINGLE, "is_single"),
        (900, 6000, 1000, SINGLE | {"is_penalised": False}, None),
        (900, 6000, 400, SINGLE, None),
        (200, 2000, 2000, {}, ""),
        (100, 2000, 3000, SINGLE, "solves_rows"),
        (70, 9, 13_000, {}, "solves_rows"),
        (5000, 300, 1000, SINGLE, "is_single has_single_gram"),
        (5000, 300, 1000, {}, None),
        (5000, 300, 1000, SINGLE | {"n_shifts": 2}, None),
        (5000, 300, 1000, SINGLE | {"is_plain": False}, None),
        (5000, 300, 1000, SINGLE | VARIANCES, None),
        (200, 2000, 1000, SINGLE | FULL, None),
        (5000, 140, 1000, SINGLE, "is_single"),
        (12_000, 600, 64, SINGLE, None),
        (5000, 30, 1000, SINGLE, None),
        (5000, 3000, 2500, SINGLE, "is_single"),
        pytest.param(
            40_000,
            2000,
            30,
            SINGLE,
            None,
            marks=pytest.mark.skipif(
                _native.core.instruction_set == "baseline",
                reason="rounded rows win by their integer products",
            ),
        ),
    ],
)
def test_many_targets(n, p, k, job, route):
    found = _native.core.plan(n, p, k, **{"is_plain": True} | job)
    steps = [step for step in ("solves_rows", "is_single", "has_single_gram") if found[step]]
    assert (" ".join(steps) if found["is_many"] else None) == route
    assert not (found["is_many"] and found["is_rounded"])


@pytest.mark.parametrize(
    ("k", "job", "limit"), [(24, SINGLE, 1e7), (23, SINGLE, 1e4), (24, {}, 1e4)]
)
def test_the_condition_up_to_which_nothing_is_refined(k, job, limit):
    for shape in [(5000, 50), (50, 5000)]:
        assert _native.core.plan(*shape, k, is_plain=True, **job)["direct_limit"] == limit
