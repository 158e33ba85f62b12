"""Restricted likelihoods from the n x n covariance of the rows, in NumPy."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space


def differences(size, order=2):
    steps = np.diff(np.eye(size), order, axis=0)
    return steps.T @ steps


def embedded(penalty, p):
    columns = np.arange(p)[penalty.columns]
    own = np.ones(len(columns)) if penalty.matrix is None else np.asarray(penalty.matrix)
    whole = np.zeros((p, p))
    whole[np.ix_(columns, columns)] = own if own.ndim == 2 else np.diag(own)
    return whole


class Evidence(NamedTuple):
    value: float
    gradient: np.ndarray  # in ln alpha
    noise_precision: np.ndarray
    penalty_dof: np.ndarray


def evidence(X, Y, matrices, alphas, sample_weight=None, fit_intercept=False, prior_mean=None):
    """ln p(Y) at the best G, with a flat prior of density 1 on what no matrix covers."""
    Y = (Y if prior_mean is None else Y - X @ prior_mean).reshape(len(X), -1)
    weights = np.ones(len(X)) if sample_weight is None else sample_weight
    roots = np.sqrt(weights[weights > 0])[:, None]
    X, Y, k = roots * X[weights > 0], roots * Y[weights > 0], Y.shape[1]
    values, vectors = np.linalg.eigh(sum(S / np.abs(S).max() for S in matrices))
    held, free = vectors[:, values > 1e-11], vectors[:, values <= 1e-11]
    fixed = np.hstack([X @ free, roots[:, : int(fit_intercept)]])
    contrasts = null_space(fixed.T, 1e-10) if fixed.size else np.eye(len(X))
    n, Z, Y = contrasts.shape[1], contrasts.T @ X @ held, contrasts.T @ Y
    terms = [alpha * held.T @ S @ held for alpha, S in zip(alphas, matrices, strict=True)]
    spread = np.linalg.solve(sum(terms), Z.T)
    inverse = np.linalg.inv(np.eye(n) + Z @ spread)
    G = n * np.linalg.inv(Y.T @ inverse @ Y)
    of_rows = 2 * np.log(roots).sum() - n * np.log(2 * np.pi) - n + np.linalg.slogdet(inverse)[1]
    of_rows -= np.linalg.slogdet(fixed.T @ fixed)[1]
    changes = [spread.T @ term @ spread for term in terms]
    dof = np.array([np.sum(inverse * change) for change in changes])
    demand = np.array([np.sum(G * (Y.T @ inverse @ change @ inverse @ Y)) for change in changes])
    return Evidence((k * of_rows + n * np.linalg.slogdet(G)[1]) / 2, (k * dof - demand) / 2, G, dof)
