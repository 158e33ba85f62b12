"""Jobs that take too long for every run. `python bench/run.py huge:` runs them."""

from functools import partial

import numpy as np

import data
import ridgekit as rk
from case import Case, Race, alone
from cases import kernels, search


def many_rows_of_a_kernel(rng, n, p, centres):
    X = data.features(rng, n, p)
    y = np.sin(X[:, 0])
    estimator = rk.KernelRidge(1e-3, kernel="rbf", n_centers=centres, random_state=0)

    def ours():
        assert estimator.fit(X, y).score(X[:10_000], y[:10_000]) > 0.9

    return alone(ours)


def endless_stream(rng, n, p):
    coef, pool, rows = np.arange(float(p)), data.features(rng, n // 400, p), n // 4000

    def ours():
        accumulator = rk.Accumulator()
        for first in rng.integers(len(pool) - rows, size=4000):
            # A pool under a fresh scale and noise, since drawing every row would take minutes.
            X = pool[first : first + rows] * rng.uniform(0.5, 2)
            accumulator.update(X, np.einsum("ij,j", X, coef) + rng.standard_normal(rows))
        np.testing.assert_allclose(accumulator.solve(1.0).coef, coef, atol=20 / n**0.5)

    return alone(ours)


def on_a_cluster(rng, n, p):
    import dask
    import dask.array as da
    from dask.distributed import Client, wait

    # The cluster lasts for as long as a contestant refers to its client.
    client = Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        set_as_default=False,
    )
    generator = da.random.default_rng(rng.integers(2**32))
    X = generator.standard_normal((n, p), chunks=(n // 40, p))
    X, y = client.persist([X, generator.standard_normal(n, chunks=n // 40)])
    with client.as_current():
        wait([X, y])

    def ours():
        with dask.config.set(scheduler=client):
            return rk.solve(X, y, 0.0).coef

    def gram_sums():
        return np.linalg.solve(*client.compute([X.T @ X, X.T @ y], sync=True))

    return Race(ours, {"Dask Gram sums": gram_sums})


CASES = [
    Case("RidgeCV, 5 folds,", partial(search.ridge_cv, cv=5), n=20_000, p=300, k=50, target=60),
    Case(
        search.EACH,
        search.alpha_for_each,
        n=2_000,
        p=3_000,
        k=5_000,
        scoring="neg_mean_squared_error",
        target=3,
        megabytes=600,
    ),
    Case("KernelRidge", kernels.nystroem, n=200_000, p=8, centres=1_000, target=2),
    Case("KernelRidge", many_rows_of_a_kernel, n=1_000_000, p=8, centres=1_000, megabytes=300),
    Case("Accumulator", endless_stream, n=400_000_000, p=20, megabytes=300),
    Case("solve on a local cluster", on_a_cluster, n=10_000_000, p=50),
]
