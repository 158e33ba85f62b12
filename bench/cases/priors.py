"""Priors, and noise that ties the targets together."""

from functools import partial

import numpy as np
from scipy.linalg import cho_solve

import data
import peers
import ridgekit as rk
from case import Case, Race


def full_prior(X, y, prior):
    def scipy():
        gram = peers.scipy_gram(X)
        gram += prior.T
        return cho_solve(peers.scipy_factor(gram, 0), peers.scipy_cross(X, y), check_finite=False)

    small = {"NumPy": lambda: np.linalg.solve(X.T @ X + prior, X.T @ y)}
    return Race(
        lambda: rk.solve(X, y, 1.0, prior_precision=prior).coef,
        {"SciPy": scipy} | (small if len(prior) <= peers.NUMPY_UP_TO else {}),
    )


def smoothing(rng, n, p, order=1):
    steps = np.diff(np.eye(p), order, axis=0)
    return full_prior(*data.regression(rng, n, p), steps.T @ steps)


def dense_prior(rng, n, p):
    root = data.features(rng, 2 * p, p)
    return full_prior(*data.regression(rng, n, p), root.T @ root / p)


def diagonal_prior(rng, n, p):
    (X, y), precisions, mean = data.regression(rng, n, p), data.weights(rng, p), rng.random(p)

    def numpy():
        if n >= p:
            gram = peers.add_to_diagonal(X.T @ X, precisions)
            return np.linalg.solve(gram, y @ X + precisions * mean)
        scales = precisions**-0.5
        return mean + scales * peers.numpy_ridge(X * scales, y - X @ mean, 1.0)

    return Race(
        lambda: rk.solve(X, y, 1.0, prior_precision=precisions, prior_mean=mean).coef,
        {"NumPy": numpy},
    )


def own_alphas(rng, n, p, k):
    (X, Y), alphas = data.regression(rng, n, p, k), np.geomspace(0.1, 1e3, k)

    def numpy():
        values, vectors = np.linalg.eigh(X.T @ X if n >= p else X @ X.T)
        solved = vectors @ (vectors.T @ (X.T @ Y if n >= p else Y) / (values[:, None] + alphas))
        return solved if n >= p else X.T @ solved

    return Race(lambda: rk.solve(X, Y, alphas).coef, {"NumPy eigh": numpy})


def kronecker(rng, n, p, k):
    X, Y = data.regression(rng, n, p, k)
    G, H = (np.cov(rng.standard_normal((k, 3 * k))) for _ in range(2))

    def numpy():
        whitener = np.linalg.inv(np.linalg.cholesky(G))
        shifts, directions = np.linalg.eigh(whitener @ H @ whitener.T)
        V = whitener.T @ directions
        values, Q = np.linalg.eigh(X.T @ X)
        return Q @ (Q.T @ (X.T @ Y @ (G @ V)) / (values[:, None] + shifts)) @ V.T

    return Race(
        lambda: rk.solve(X, Y, 1.0, noise_precision=G, prior_target_precision=H).coef,
        {"NumPy": numpy},
        **peers.direct_cost(n, p, k),
    )


def by_pairs_of_targets(X, Y, S, block):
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
    return np.linalg.solve(peers.add_to_diagonal(system, 1.0), cross.ravel()).reshape(p, k)


def by_products_of_features(X, Y, S, block):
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
    return np.linalg.solve(peers.add_to_diagonal(system, 1.0), cross.ravel()).reshape(p, k)


def noise_per_row(rng, n, p, k):
    X, Y = data.regression(rng, n, p, k)
    roots = rng.standard_normal((n, k, 2 * k))
    S = roots @ roots.swapaxes(1, 2)
    forms = {"pairs of targets": by_pairs_of_targets, "products": by_products_of_features}
    return Race(
        lambda: rk.solve(X, Y, 1.0, noise_precision=S).coef,
        {
            f"NumPy, {name}, blocks of {block:,}": partial(form, X, Y, S, block)
            for name, form in forms.items()
            for block in (250, 1000)
        },
        flops=n * p * (p + 1) * k * (k + 1) / 2,
        n_bytes=X.nbytes + Y.nbytes + S.nbytes,
    )


CASES = [
    Case("solve, singular tridiagonal Λ,", smoothing, n=200, p=2_000, target=1),
    Case("solve, singular tridiagonal Λ,", smoothing, n=5_000, p=100),
    Case("solve, second differences as Λ,", partial(smoothing, order=2), n=100, p=1_500),
    Case("solve, full Λ,", dense_prior, n=100, p=10),
    Case("solve, full Λ,", dense_prior, n=3_000, p=600),
    Case("solve, diagonal Λ and a prior mean,", diagonal_prior, n=20_000, p=100),
    Case("solve, diagonal Λ and a prior mean,", diagonal_prior, n=200, p=10_000),
    Case("solve, an alpha for each target,", own_alphas, n=5_000, p=200, k=200),
    Case("solve, an alpha for each target,", own_alphas, n=300, p=3_000, k=50),
    Case("solve, full G and H,", kronecker, n=4_000, p=1_000, k=100, target=1.6),
    Case("solve, full G and H,", kronecker, n=200, p=10, k=4),
    Case("solve, noise for each row,", noise_per_row, n=100_000, p=30, k=4, target=3),
]
