"""The fastest NumPy and SciPy forms of a ridge fit that we could find. None checks its input.

NumPy and SciPy each have their own BLAS threads, so a form keeps to one of them.
"""

from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve, get_blas_funcs

# SciPy's Cholesky pays from about the first side, and NumPy's LU never does past the second.
SCIPY_FROM, NUMPY_UP_TO = 64, 700


def add_to_diagonal(matrix, alpha):
    matrix.flat[:: len(matrix) + 1] += alpha
    return matrix


def numpy_ridge(X, Y, alpha):
    if len(X) >= X.shape[1]:
        return np.linalg.solve(add_to_diagonal(X.T @ X, alpha), X.T @ Y)
    return (np.linalg.solve(add_to_diagonal(X @ X.T, alpha), Y).T @ X).T


def numpy_operator(X, Y, alpha):
    """For many targets: the inverse is applied to whichever of X and Y is the smaller."""
    if len(X) >= X.shape[1]:
        inverse = np.linalg.inv(add_to_diagonal(X.T @ X, alpha))
        return inverse @ X.T @ Y if len(X) < Y.shape[1] else inverse @ (X.T @ Y)
    inverse = np.linalg.inv(add_to_diagonal(X @ X.T, alpha))
    return X.T @ inverse @ Y if X.shape[1] < Y.shape[1] else X.T @ (inverse @ Y)


def scipy_gram(X):
    """The upper triangle of XᵀX, with no copy in either order."""
    syrk = get_blas_funcs("syrk", [X])
    return syrk(1, X, trans=1) if X.flags.f_contiguous else syrk(1, X.T)


def scipy_cross(X, Y):
    """XᵀY, likewise."""
    gemv, gemm = get_blas_funcs(["gemv", "gemm"], [X])
    left, is_turned = (X, True) if X.flags.f_contiguous else (X.T, False)
    if Y.ndim == 1:
        return gemv(1, left, Y, trans=is_turned)
    if Y.flags.f_contiguous:
        return gemm(1, left, Y, trans_a=is_turned)
    return gemm(1, left, Y.T, trans_a=is_turned, trans_b=True)


def scipy_factor(gram, alpha):
    return cho_factor(add_to_diagonal(gram, alpha), overwrite_a=True, check_finite=False)


def scipy_ridge(X, Y, alpha):
    if len(X) >= X.shape[1]:
        return cho_solve(scipy_factor(scipy_gram(X), alpha), scipy_cross(X, Y), check_finite=False)
    return scipy_cross(X, cho_solve(scipy_factor(scipy_gram(X.T), alpha), Y, check_finite=False))


def weighted_blocks(X, Y, alpha, weights, block):
    """Scaling by √weights lets BLAS form one triangle, and blocks keep the copies in cache."""
    gram, cross = 0, 0
    for first in range(0, len(X), block):
        roots = np.sqrt(weights[first : first + block])
        scaled = X[first : first + block] * roots[:, None]
        gram += scaled.T @ scaled
        cross += scaled.T @ (Y[first : first + block].T * roots).T
    return np.linalg.solve(add_to_diagonal(gram, alpha), cross)


def ridge_forms(n, p, k):
    """The forms that can be the fastest at this shape, by name."""
    side = min(n, p)
    forms = {"NumPy": numpy_ridge} if side <= NUMPY_UP_TO else {}
    forms |= {"SciPy": scipy_ridge} if side >= SCIPY_FROM else {}
    return forms | ({"NumPy, inverse": numpy_operator} if k >= side > 1 else {})


def weighted_forms(X, Y, alpha, weights):
    blocks = {min(block, len(X)) for block in (2048, 8192)}
    return {
        f"NumPy, blocks of {block:,}": partial(weighted_blocks, X, Y, alpha, weights, block)
        for block in sorted(blocks)
    }


def corrected_gram(X, Y, alpha):
    """An intercept with no centred copy of X. It loses digits where a mean is large."""
    shares = np.full(len(X), 1 / len(X), X.dtype)
    sums = len(X) * (shares @ X)
    gram = add_to_diagonal(X.T @ X - np.outer(sums, sums / len(X)), alpha)
    return np.linalg.solve(gram, X.T @ Y - np.multiply.outer(sums, shares @ Y))


def centred(form):
    def with_intercept(X, Y, alpha):
        if form is numpy_ridge and len(X) >= X.shape[1]:
            return corrected_gram(X, Y, alpha)
        return form(X - X.mean(axis=0), Y - Y.mean(axis=0), alpha)

    return with_intercept


def direct_cost(n, p, k=1, dtype="float64"):
    """The least work of a direct fit: a triangle of the Gram matrix, its factor and the solves.

    A float32 operation counts as half of one.
    """
    long, short, itemsize = max(n, p), min(n, p), np.dtype(dtype).itemsize
    flops = long * short * (short + 2 * k) + short**3 / 3 + 2 * short**2 * k
    return {"flops": flops * itemsize / 8, "n_bytes": itemsize * n * (p + k)}
