import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster, wait

import ridgekit as rk
from workloads import normal_equations_cost, regression


def test_accumulator(race, rng):
    X, y, weights = regression(rng, 1_000_000, 50, 1)
    chunks = [slice(first, first + 100_000) for first in range(0, len(X), 100_000)]

    def streamed():
        accumulator = rk.Accumulator()
        for rows in chunks:
            accumulator.update(X[rows], y[rows], weights[rows])
        return accumulator.solve(1.0).coef

    peers = {"one solve": lambda: rk.solve(X, y, 1.0, sample_weight=weights).coef}
    race(
        "Accumulator, chunks of 100,000 × 50",
        streamed,
        peers,
        0.7,
        **normal_equations_cost(len(X), 50, 1),
    )


def test_cluster(race):
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):
        generator = da.random.default_rng(0)
        X = generator.standard_normal((10_000_000, 50), chunks=(250_000, 50)).persist()
        y = generator.standard_normal(10_000_000, chunks=250_000).persist()
        wait([X, y])
        race(
            "solve on a local cluster, 10,000,000 × 50",
            lambda: rk.solve(X, y, 0.0).coef,
            {"dask.array.linalg.lstsq": lambda: da.linalg.lstsq(X, y)[0].compute()},
            3,
            **normal_equations_cost(10_000_000, 50, 1),
        )


def test_64_gigabytes(footprint, rng):
    coef, pool = np.arange(20.0), rng.standard_normal((1_000_000, 20))

    def streamed():
        accumulator = rk.Accumulator()
        for _ in range(4000):
            # A pool under a fresh scale and noise, since drawing every row would take minutes.
            X = pool[(first := rng.integers(900_000)) : first + 100_000] * rng.uniform(0.5, 2)
            accumulator.update(X, np.einsum("ij,j", X, coef) + rng.standard_normal(len(X)))
        return accumulator.solve(1.0).coef

    fitted = footprint("Accumulator, 400,000,000 × 20 generated rows", streamed, 300e6)
    np.testing.assert_allclose(fitted, coef, atol=5e-4)
