"""Data like that of real problems, drawn quickly."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.fft
import scipy.sparse as sp

VALUES_PER_BLOCK = 250_000
MOST_CAUSES = 40


def features(rng, n, p, dtype="float64", decay=1.0):
    """Correlated columns of variance about 1, whose eigenvalues fall as 1 / j ** decay."""
    scales = np.arange(1.0, p + 1) ** (-decay / 2)
    scales = (scales * np.sqrt(12 / np.mean(scales**2))).astype(dtype)
    X = np.empty((n, p), dtype)
    rows = max(1, VALUES_PER_BLOCK // p)
    blocks = [X[first : first + rows] for first in range(0, n, rows)]

    def fill(block, generator):
        generator.random(out=block, dtype=dtype)
        block -= 0.5
        block *= scales
        block[:] = scipy.fft.idct(block, norm="ortho", overwrite_x=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, blocks, rng.spawn(len(blocks))))
    return X


def targets(rng, X, k=1):
    """A few columns explain about half of each target. One target is a vector."""
    n, p = X.shape
    causes = X[:, :: -(-p // MOST_CAUSES)]
    dtype = "float32" if X.dtype == np.float32 else "float64"
    Y = causes @ (rng.standard_normal((causes.shape[1], k)) / causes.shape[1] ** 0.5).astype(dtype)
    Y += (rng.random((n, k), dtype) - 0.5) * 12**0.5
    return Y[:, 0] if k == 1 else Y


def regression(rng, n, p, k=1, dtype="float64", order="C order", decay=1.0):
    X = features(rng, n, p, dtype, decay)
    return np.asarray(X, order=order[0]), targets(rng, X, k)


def weights(rng, shape, dtype="float64"):
    return 0.5 + 1.5 * rng.random(shape, dtype)


def genotypes(rng, n, p):
    """Counts of 0 to 2 as int8, each row related to the nine others of its family."""
    bits = np.unpackbits(rng.integers(256, size=(n + n // 10 + 1, p // 8 + 1), dtype=np.uint8), 1)
    return (bits[:n, :p] + bits[n + np.arange(n) // 10, :p]).view(np.int8)


def zipf(rng, size, levels):
    """Codes from 0, of which the jth is about 1 / j times as frequent as the first."""
    return ((levels + 1) ** rng.random(size)).astype(np.int32) - 1


def from_columns(values, columns, p):
    """A CSR matrix with the same number of entries in each row, less repeats."""
    n, per_row = columns.shape
    offsets = np.arange(0, columns.size + 1, per_row, dtype=np.int32)
    X = sp.csr_array((values.ravel(), columns.ravel().astype(np.int32), offsets), (n, p))
    X.sum_duplicates()
    return X


def scattered(rng, n, p, per_row):
    return from_columns(rng.standard_normal((n, per_row)), rng.integers(p, size=(n, per_row)), p)


def tf_idf(rng, n, p, per_row):
    """Documents of Zipf words, with rows of norm 1."""
    X = from_columns(np.ones((n, per_row)), zipf(rng, (n, per_row), p), p)
    X.data *= 1 + np.log((1 + n) / (1 + np.bincount(X.indices, minlength=p)))[X.indices]
    X.data /= np.repeat(np.sqrt(np.add.reduceat(X.data**2, X.indptr[:-1])), np.diff(X.indptr))
    return X


def one_hot(rng, n, p, blocks):
    """Blocks of dummies, each with half of the levels that are left."""
    edges = [0, *(p - (p >> (block + 1)) for block in range(blocks - 1)), p]
    codes = [edges[b] + zipf(rng, n, edges[b + 1] - edges[b]) for b in range(blocks)]
    return from_columns(np.ones((n, blocks)), np.column_stack(codes), p)


def sparse_targets(rng, X, k=1):
    Y = X @ rng.standard_normal((X.shape[1], k))
    Y = Y / Y.std() + rng.standard_normal(Y.shape)
    return Y[:, 0] if k == 1 else Y


def names(codes):
    return (
        pd.Series(np.char.mod("firm %05d", np.arange(codes.max() + 1)))
        .take(codes)
        .set_axis(pd.RangeIndex(len(codes)))
    )


def as_frame(X, kind):
    """X as a library, then optionally its types: "pandas", "polars mixed" and so on."""
    library, _, types = kind.partition(" ")
    columns = {f"x{j}": column for j, column in enumerate(np.ascontiguousarray(X.T))}
    if types == "mixed":
        cycle = [float, int, np.float32, bool]
        columns = {
            name: (3 * column + 1).round(1).astype(cycle[j % len(cycle)])
            for j, (name, column) in enumerate(columns.items())
        }
    frame = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "Arrow": pa.table}[library](columns)
    backed = {"nullable": "Float64", "Arrow-backed": "float64[pyarrow]"}
    return frame.astype(backed[types]) if types in backed else frame
