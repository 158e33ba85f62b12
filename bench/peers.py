"""The fastest NumPy formulations that we could find. None checks its input."""

import numpy as np


def add_to_diagonal(matrix, alpha):
    matrix.flat[:: len(matrix) + 1] += alpha
    return matrix


def normal_equations(X, Y, weights, alpha):
    weighted = X.T * weights
    return np.linalg.solve(add_to_diagonal(weighted @ X, alpha), weighted @ Y)


def symmetric_blocks(X, Y, weights, alpha, block):
    """Scaling by √weights lets BLAS form one triangle, and blocks keep the copies in cache."""
    gram, cross = 0, 0
    for first in range(0, len(X), block):
        roots = np.sqrt(weights[first : first + block])[:, None]
        scaled = X[first : first + block] * roots
        gram += scaled.T @ scaled
        cross += scaled.T @ (Y[first : first + block] * roots)
    return np.linalg.solve(add_to_diagonal(gram, alpha), cross)


def dual_form(X, Y, alpha):
    return (np.linalg.solve(add_to_diagonal(X @ X.T, alpha), Y).T @ X).T


def two_eigendecompositions(X, Y, G, H, alpha):
    whitener = np.linalg.inv(np.linalg.cholesky(G))
    shifts, directions = np.linalg.eigh(alpha * whitener @ H @ whitener.T)
    V = whitener.T @ directions
    values, Q = np.linalg.eigh(X.T @ X)
    return Q @ (Q.T @ (X.T @ Y @ (G @ V)) / (values[:, None] + shifts)) @ V.T


def noise_per_row(X, Y, S, alpha, block):
    """One product for each block of rows, over the distinct pairs of targets only."""
    p, k = X.shape[1], Y.shape[1]
    upper = np.triu_indices(k)
    grams = 0
    for first in range(0, len(X), block):
        rows = np.ascontiguousarray(X[first : first + block].T)
        pairs = np.ascontiguousarray(S[first : first + block, upper[0], upper[1]].T)
        grams += (pairs[:, None, :] * rows).reshape(-1, rows.shape[1]) @ rows.T
    system = np.empty((k, k, p, p))
    system[upper] = system[upper[::-1]] = grams.reshape(-1, p, p)
    system = system.transpose(2, 0, 3, 1).reshape(p * k, p * k)
    cross = X.T @ np.einsum("nst,nt->ns", S, Y)
    return np.linalg.solve(add_to_diagonal(system, alpha), cross.ravel()).reshape(p, k)


def noise_per_row_by_products(X, Y, S, alpha, block):
    """The same from the distinct products of features, which halves the multiplications."""
    p, k = X.shape[1], Y.shape[1]
    features, targets = np.triu_indices(p), np.triu_indices(k)
    sums, products = 0, np.empty((len(features[0]), block))
    for first in range(0, len(X), block):
        rows = np.ascontiguousarray(X[first : first + block].T)
        used, at = products[:, : rows.shape[1]], 0
        for j in range(p):
            np.multiply(rows[j], rows[j:], out=used[at : at + p - j])
            at += p - j
        sums += used @ S[first : first + block, targets[0], targets[1]]
    blocks, system = np.empty((len(sums), k, k)), np.empty((p, p, k, k))
    blocks[:, targets[0], targets[1]] = blocks[:, targets[1], targets[0]] = sums
    system[features] = system[features[::-1]] = blocks
    system = system.transpose(0, 2, 1, 3).reshape(p * k, p * k)
    cross = X.T @ np.einsum("nst,nt->ns", S, Y)
    return np.linalg.solve(add_to_diagonal(system, alpha), cross.ravel()).reshape(p, k)
