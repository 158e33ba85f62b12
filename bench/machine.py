"""The machine's limits, measured through BLAS with the threads that the benchmarks use."""

import ctypes
import re
import timeit
from pathlib import Path

import numpy as np


def flops_per_second():
    a, b, out = np.ones((3, 2500, 2500))
    return 2 * 2500**3 / min(timeit.repeat(lambda: np.matmul(a, b, out=out), number=1, repeat=6))


def bytes_per_second():
    matrix, vector = np.ones((50_000, 1000)), np.ones(1000)
    flat = matrix.ravel()
    reads = [lambda: matrix @ vector, lambda: flat @ flat]
    return matrix.nbytes / min(min(timeit.repeat(read, number=1, repeat=10)) for read in reads)


def limits():
    return flops_per_second(), bytes_per_second()


def least_time(flops, n_bytes, rates):
    return max(flops / rates[0], n_bytes / rates[1])


def with_peak_memory(function):
    """The function's result, and the bytes by which it raised the resident set. Needs glibc."""

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    return function(), max(peak() - before, 0)
