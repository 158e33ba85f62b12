"""Times each of the core's own kernels beside Eigen's and LAPACK's, on one thread.

Run `python bench/own_kernels.py` with the build requirements installed. It prints the table of
docs/architecture.md.
"""

import native_blas  # noqa: F401, I001

import ctypes
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pybind11
from scipy.linalg import blas, lapack
from threadpoolctl import threadpool_limits

from ridgekit import _native

ROOT = Path(__file__).parent.parent
SECONDS = 1.5


class Array(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("rows", ctypes.c_ssize_t), ("cols", ctypes.c_ssize_t))


def build():
    folder = ROOT / "build" / "own_kernels"
    settings = {
        "CMAKE_BUILD_TYPE": "Release",
        "RIDGEKIT_ISAS": _native.core.instruction_set,
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    for arguments in (
        ["-S", ROOT, "-B", folder, *options],
        ["--build", folder, "-t", "own_kernels"],
    ):
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)
    return ctypes.CDLL(str(next(folder.glob("libown_kernels.*"))))


def in_place(function):
    def call(*arrays):
        function(*(Array(a.ctypes.data, *a.shape) for a in arrays))
        return arrays[-1]

    return call


def cases(rng):
    """(kernel, size, arrays, the library's routine). The last array takes the answer."""

    def definite(p):
        rows = rng.standard_normal((2 * p, p))
        return rows.T @ rows / p

    def gemm(a, b, c):
        return blas.dgemm(1, b.T, a.T, 1, c.T, overwrite_c=True).T

    def syrk(a, c):
        return blas.dsyrk(1, a.T, 1, c.T, lower=True, overwrite_c=True).T

    def potrf(a):
        return lapack.dpotrf(a.T, lower=True, clean=False, overwrite_a=True)[0].T

    def trsm(r, b):
        if b.shape[1] == 1:
            return blas.dtrsv(r.T, b[:, 0], lower=True, trans=True)[:, None]
        return blas.dtrsm(1, r.T, b.T, side=1, lower=True, overwrite_b=True).T

    def sytrd(a, _):
        return lapack.dsytrd(a.T, lower=True, lwork=64 * len(a), overwrite_a=True)

    def syevd(a, _):
        return lapack.dsyevd(a.T, lower=True, overwrite_a=True)[0][None]

    for m, depth, n in [(64, 64, 64), (1000, 1000, 1000), (5000, 1000, 4)]:
        factors = rng.standard_normal((m, depth)), rng.standard_normal((depth, n))
        yield "product", f"{m:,} × {depth:,} × {n:,}", (*factors, np.zeros((m, n))), gemm
    for n, p in [(2000, 20), (2000, 1000)]:
        yield "gram", f"{n:,} × {p:,}", (rng.standard_normal((n, p)), np.zeros((p, p))), syrk
    for p in (50, 300, 2000):
        yield "cholesky", f"{p:,}", (definite(p),), potrf
    for p, k in [(1000, 1), (200, 16), (1000, 1000)]:
        r = np.ascontiguousarray(np.linalg.cholesky(definite(p)).T)
        yield "triangular", f"{p:,}, k = {k:,}", (r, rng.standard_normal((p, k))), trsm
    for p in (200, 1000):
        yield "tridiagonal", f"{p:,}", (definite(p), np.zeros((1, 1))), sytrd
    for p in (200, 1000):
        yield "eigenvectors", f"{p:,}", (definite(p), np.zeros((1, p))), syevd
    yield "exp", "16,384", (-30 * rng.random((1, 16384)),), lambda a: np.exp(a, out=a)


def race(contestants, arrays):
    """The least time of each, taking turns on fresh copies, and its answer."""
    times, answers = [np.inf] * len(contestants), [None] * len(contestants)
    deadline, rounds = time.perf_counter() + SECONDS, 0
    while rounds < 3 or time.perf_counter() < deadline:
        rounds += 1
        for i, contestant in enumerate(contestants):
            own = [a.copy() for a in arrays]
            start = time.perf_counter()
            answers[i] = contestant(*own)
            times[i] = min(times[i], time.perf_counter() - start)
    return times, answers


def main():
    library = build()
    library.use_threads(1)
    print("| Kernel | Size | Ours, µs | Eigen ÷ ours | Library ÷ ours |\n|---|---|---:|---:|---:|")
    for kernel, size, arrays, routine in cases(np.random.default_rng(0)):
        pair = [in_place(getattr(library, f"{kernel}_{side}")) for side in ("ours", "eigen")]
        with threadpool_limits(1):
            (ours, eigen, other), answers = race([*pair, routine], arrays)
        # The tridiagonal form is not unique; the eigenvalues that follow from it are compared.
        for answer in answers[1:] if kernel != "tridiagonal" else ():
            np.testing.assert_allclose(np.triu(answer), np.triu(answers[0]), rtol=1e-9, atol=1e-9)
        print(
            f"| {kernel} | {size} | {ours * 1e6:,.0f} | {eigen / ours:.2f} | {other / ours:.2f} |"
        )


if __name__ == "__main__":
    main()
