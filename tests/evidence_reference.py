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


class Pooled(NamedTuple):
    value: float
    slope: np.ndarray  # in the covariance between groups
    noise_slope: float  # in the logarithm of the noise
    mean: np.ndarray
    mean_std: np.ndarray
    coef: np.ndarray
    coef_std: np.ndarray


def pooled(X, y, groups, varying, between, noise, weights):
    """The mixed model at a given covariance and noise. X has a column for any intercept."""
    members = groups[:, None] == np.unique(groups)
    Z, placed = X[:, varying], np.eye(X.shape[1])[:, varying]
    inverse = np.linalg.inv((members @ members.T) * (Z @ between @ Z.T) + np.diag(noise / weights))
    of_mean = np.linalg.inv(X.T @ inverse @ X)
    P = inverse - inverse @ X @ of_mean @ X.T @ inverse
    mean, spread = of_mean @ X.T @ inverse @ y, np.outer(P @ y, P @ y) - P
    value = np.linalg.slogdet(inverse)[1] + np.linalg.slogdet(of_mean)[1] - y @ P @ y
    # Henderson's equations, with each group's effects in units of a root of their covariance.
    values, vectors = np.linalg.eigh(between)
    root, units = vectors * np.sqrt(values.clip(0)), np.eye(members.shape[1])
    design = np.hstack([X, *(own[:, None] * Z @ root for own in members.T)])
    prior = np.diag(np.arange(design.shape[1]) >= X.shape[1])
    joint = np.linalg.inv(design.T * (weights / noise) @ design + prior)
    picks = np.array([np.hstack([np.eye(len(mean)), np.kron(own, placed @ root)]) for own in units])
    coef = picks @ (joint @ (design.T @ (weights / noise * y)))
    variances = picks @ joint @ picks.swapaxes(1, 2)
    slope = sum(Z[own].T @ spread[np.ix_(own, own)] @ Z[own] for own in members.T) / 2
    return Pooled(
        (value - (len(y) - len(mean)) * np.log(2 * np.pi)) / 2,
        slope,
        np.diag(spread) @ (noise / weights) / 2,
        mean,
        np.sqrt(np.diag(of_mean)),
        coef,
        np.sqrt(np.diagonal(variances, 0, 1, 2)),
    )
