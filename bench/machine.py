"""The machine: its limits through BLAS, its description and the memory that a call takes."""

import ctypes
import importlib.metadata
import platform
import re
import time
import timeit
from pathlib import Path

import numpy as np

from ridgekit._native import core

PEERS = (
    *("numpy", "scipy", "scikit-learn", "pandas", "polars", "dask", "statsmodels"),
    *("numba", "polars-ds", "polars-ols", "himalaya", "pyfixest"),
)
IDLE_SECONDS, LONGEST_WAIT = 0.01, 0.5


def flops_per_second():
    a, b, out = np.ones((3, 2000, 2000))
    return 2 * 2000**3 / min(timeit.repeat(lambda: np.matmul(a, b, out=out), number=1, repeat=3))


def bytes_per_second():
    matrix, vector = np.ones((40_000, 1000)), np.ones(1000)
    flat = matrix.ravel()
    reads = [lambda: matrix @ vector, lambda: flat @ flat]
    return matrix.nbytes / min(min(timeit.repeat(read, number=1, repeat=4)) for read in reads)


def description():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = {
        package.name.lower().replace("_", "-"): package.version
        for package in importlib.metadata.distributions()
    }
    return {
        "processor": model[1] if model else platform.machine(),
        "threads": core.thread_limit(),
        "instruction_set": core.instruction_set,
        "flops_per_second": flops_per_second(),
        "bytes_per_second": bytes_per_second(),
        "versions": {"Python": platform.python_version()}
        | {name: installed[name] for name in PEERS if name in installed},
    }


def wait_until_idle(turn):
    """BLAS threads spin for a while after a call, and would slow the next contestant down.

    A `turn` of no seconds is no measurement, and does not wait.
    """
    for _ in range(int(LONGEST_WAIT / IDLE_SECONDS) if turn else 0):
        used = time.process_time()
        time.sleep(IDLE_SECONDS)
        if time.process_time() - used < IDLE_SECONDS / 10:
            return


def start_counting_memory():
    """Returns a function that gives the resident set's greatest rise from now on. Needs glibc."""

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    return lambda: max(peak() - before, 0)
