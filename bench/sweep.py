"""Prints the share of the machine's limit that `solve` reaches over many shapes, to show cliffs.

python bench/sweep.py
"""

import itertools
import timeit

import native_blas  # noqa: F401

# isort: split
import numpy as np
from threadpoolctl import threadpool_limits

import machine
import ridgekit as rk
from workloads import normal_equations_cost

FEATURES = [1, 2, 3, 4, 7, 8, 9, 16, 17, 31, 32, 33, 64, 65, 96, 97, 128, 129, 256, 257, 511, 512]
TARGETS = [2, 3, 8, 9, 32, 100, 1000]
FORMS = list(itertools.product((1, 2), "CF", (np.float64, np.float32)))
VALUES = 6_000_000


def shares(pool, p, k, limits):
    n = VALUES // (p + k)
    weights = 1 + np.abs(pool[:n, 0]) / 4
    for threads, order, dtype in FORMS:
        values = pool[:, 0].astype(dtype)
        X, Y = (
            values[: n * p].reshape((n, p), order=order),
            values[-n * k :].reshape((n, k), order=order),
        )
        with threadpool_limits(threads, user_api="ridgekit"):
            seconds = min(
                timeit.repeat(
                    lambda X=X, Y=Y: rk.solve(X, Y, 1.0, sample_weight=weights), number=1, repeat=4
                )
            )
        cost = normal_equations_cost(n, p, k, X.itemsize)
        yield (
            machine.least_time(cost["flops"], cost["n_bytes"] + weights.nbytes, limits[threads])
            / seconds
        )


def main():
    limits = {}
    for threads in (1, 2):
        with threadpool_limits(threads):
            limits[threads] = machine.limits()
    pool = np.random.default_rng(0).standard_normal((VALUES, 1))
    names = [f"{threads} × {order} {np.dtype(dtype).name}" for threads, order, dtype in FORMS]
    print("| p | k | " + " | ".join(names) + " |\n" + "|---" * (2 + len(names)) + "|")
    for p, k in [*((p, 1) for p in FEATURES), *itertools.product((2, 20, 200), TARGETS)]:
        print(f"| {p} | {k} | " + " | ".join(f"{s:.0%}" for s in shares(pool, p, k, limits)) + " |")


if __name__ == "__main__":
    main()
