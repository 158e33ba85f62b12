"""NumPy object arrays of 1,024-bit numbers, with FLINT's products and solves."""

import flint
import numpy as np

flint.ctx.prec = 1024
exactly = np.frompyfunc(lambda value: flint.arb(float(value)), 1, 1)


def _packed(matrix):
    return flint.arb_mat(*matrix.shape, matrix.ravel().tolist())


def _unpacked(matrix):
    return np.array(matrix.mid().entries(), object).reshape(matrix.nrows(), matrix.ncols())


def product(left, right):
    return _unpacked(_packed(left) * _packed(right))


def solution(matrix, right, bits=flint.ctx.prec):
    with flint.ctx.workprec(bits):
        return _unpacked(_packed(matrix).solve(_packed(right), algorithm="approx"))


def inverse(matrix, bits=flint.ctx.prec):
    return solution(matrix, np.eye(len(matrix)), bits)


def log_determinant(matrix):
    return float(_packed(matrix).det().log())


def root(squares):
    """In float64, of numbers that rounding may have left just below zero."""
    return np.sqrt(np.maximum(np.array(squares, float), 0))


def singular_values(gram, norms):
    """Ascending and good to 1e-17, of the design behind `gram` with columns over `norms`."""
    scales = 1 / np.where(norms > 0, norms, 1)
    squares = np.linalg.eigvalsh(gram.astype(float) * np.outer(scales, scales))
    if (is_small := squares < 1e-9).any():
        # Float64 resolves 13 digits on each side of the shift from the shifted inverse.
        shift, scales = 1e-20, exactly(scales)
        shifted = gram * np.outer(scales, scales) + np.diag(np.full(len(gram), shift))
        reciprocals = np.linalg.eigvalsh(inverse(shifted, 256).astype(float))[::-1]
        squares[is_small] = 1 / reciprocals[is_small] - shift
    return root(squares)
