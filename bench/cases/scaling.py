"""Ten times the rows, features or problems should take about ten times as long."""

import data
import ridgekit as rk
from case import Case, against_itself
from cases.batches import stack
from cases.search import ALPHAS


def tenfold(prepare, size):
    """`prepare(rng, **sizes)` returns the call, which is also made with a tenth of `size`."""

    def build(rng, **sizes):
        smaller = sizes | {size: sizes[size] // 10}
        name = f"a tenth of the {({'n': 'rows', 'p': 'features'}).get(size, size)}"
        return against_itself(prepare(rng, **sizes), name, prepare(rng, **smaller))

    return build


def on_table(fit, size="n"):
    def prepare(rng, **sizes):
        X, Y = data.regression(rng, **sizes)
        return lambda: fit(X, Y)

    return tenfold(prepare, size)


def batch(rng, **sizes):
    X, y = stack(rng, **sizes)
    return lambda: rk.solve_batch(X, y, 1.0)


def groups(rng, n, p):
    (X, y), labels = data.regression(rng, n, p), rng.integers(1 + n // 50, size=n)
    return lambda: rk.solve_groups(X, y, labels, 1.0)


def sparse(rng, n, p):
    X, y = data.scattered(rng, n, p, 10), rng.random(n)
    return lambda: rk.solve(X, y, 1.0)


def solve(X, Y):
    return rk.solve(X, Y, 1.0)


def errors(X, y):
    return rk.posterior(X, y, 1.0, noise_precision=1.0).coef_std


JOBS = [
    ("solve", on_table(solve), {"n": 4_000_000, "p": 20, "k": 4}),
    ("solve", on_table(solve, "p"), {"n": 500, "p": 100_000, "k": 8}),
    ("solve, sparse", tenfold(sparse, "n"), {"n": 1_000_000, "p": 1_000}),
    ("posterior with coef_std", on_table(errors, "p"), {"n": 300, "p": 100_000}),
    ("solve_batch", tenfold(batch, "problems"), {"problems": 500_000, "n": 32, "p": 4}),
    ("solve_groups", tenfold(groups, "n"), {"n": 8_000_000, "p": 8}),
    (
        "solve_rolling",
        on_table(lambda X, y: rk.solve_rolling(X, y, 250, 1.0)),
        {"n": 3_000_000, "p": 8},
    ),
    (
        "cross_validate",
        on_table(lambda X, Y: rk.cross_validate(X, Y, ALPHAS)),
        {"n": 100_000, "p": 300, "k": 10},
    ),
    (
        "solve_lasso",
        on_table(lambda X, y: rk.solve_lasso(X, y, 0.02 * len(X))),
        {"n": 100_000, "p": 500},
    ),
    (
        "KernelRidge of low rank",
        on_table(lambda X, y: rk.KernelRidge(kernel="rbf", gamma=0.5).fit(X, y)),
        {"n": 30_000, "p": 2},
    ),
]
CASES = [Case(title, build, **sizes, at_most=13) for title, build, sizes in JOBS]
