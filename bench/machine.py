"""The machine's limits, measured through BLAS with the threads that the benchmarks use."""

import timeit

import numpy as np


def flops_per_second():
    a, b, out = np.ones((3, 2500, 2500))
    return 2 * 2500**3 / min(timeit.repeat(lambda: np.matmul(a, b, out=out), number=1, repeat=6))


def bytes_per_second():
    matrix, vector = np.ones((50_000, 1000)), np.ones(1000)
    flat = matrix.ravel()
    reads = [lambda: matrix @ vector, lambda: flat @ flat]
    return matrix.nbytes / min(min(timeit.repeat(read, number=1, repeat=10)) for read in reads)
