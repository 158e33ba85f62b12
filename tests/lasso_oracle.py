"""The exact minimiser of the lasso's objective, by an active-set method in 150-digit arithmetic."""

import mpmath
import numpy as np

DIGITS = 150


def exact(values):
    return np.vectorize(mpmath.mpf, otypes=[object])(np.asarray(values, float))


def as_matrix(value, size):
    value = np.ones(size) if value is None else np.asarray(value, float)
    return exact(np.diag(value) if value.ndim == 1 else value)


def solved(matrix, right):
    """Gaussian elimination, for a positive definite matrix."""
    rows = np.column_stack([matrix, right])
    for i in range(len(rows)):
        rows[i] /= rows[i, i]
        others = np.arange(len(rows)) != i
        rows[others, i:] -= np.outer(rows[others, i], rows[i, i:])
    return rows[:, len(rows) :]


def quadratic(
    X,
    Y,
    alpha=0.0,
    fit_intercept=False,
    sample_weight=None,
    noise_precision=None,
    prior_mean=None,
    prior_precision=None,
    prior_target_precision=None,
):
    """Q, c and W₀ with L = w'Qw − 2c'w + a constant, for W flattened by rows."""
    (n, p), k = X.shape, Y.shape[1]
    Z, Y = exact(np.column_stack([X, np.ones(n)]) if fit_intercept else X), exact(Y)
    weights = exact(np.ones(n) if sample_weight is None else sample_weight)
    if np.ndim(noise_precision) == 3:
        noises = exact(noise_precision) * weights[:, None, None]
        Q = sum(np.kron(np.outer(z, z), G) for z, G in zip(Z, noises, strict=True))
        c = sum(np.kron(z, G @ y) for z, G, y in zip(Z, noises, Y, strict=True))
    else:
        G = as_matrix(noise_precision, k)
        Q, c = np.kron(Z.T * weights @ Z, G), (Z.T * weights @ Y @ G).ravel()
    size = p * k
    if fit_intercept:
        eliminated = Q[:size, size:] @ solved(
            Q[size:, size:], np.column_stack([Q[size:, :size], c[size:]])
        )
        Q, c = Q[:size, :size] - eliminated[:, :size], c[:size] - eliminated[:, size]
    prior = np.kron(as_matrix(prior_precision, p), as_matrix(prior_target_precision, k)) * alpha
    mean = exact(np.zeros(size) if prior_mean is None else np.ravel(prior_mean))
    return Q + prior, c + prior @ mean, mean


@mpmath.workdps(DIGITS)
def minimiser(X, Y, l1, start, positive=False, **model):
    """The minimiser (p, k), if it is unique, and the norms of the columns with the prior's rows.

    `start` only saves steps: the loop ends where the optimality conditions hold to 80 digits.
    """
    Q, c, mean = quadratic(X, Y, **model)
    half = exact(np.repeat(np.broadcast_to(l1, X.shape[1]), Y.shape[1])) / 2
    norms = np.sqrt(Q.diagonal().astype(float))
    # Makes a singular face solvable, with a step so long that it ends at a kink.
    damped = Q + np.diag(Q.diagonal() * mpmath.mpf(10) ** -100)
    bound = 0 if positive else -mpmath.inf
    w = exact(np.ravel(start))
    sides = {j: 1 if w[j] > mean[j] else -1 for j in range(len(w)) if w[j] not in (mean[j], bound)}
    for _ in range(50 * len(w)):
        face, signs = list(sides), np.array(list(sides.values()), object)
        if face:
            step = solved(damped[np.ix_(face, face)], (c - Q @ w)[face] - signs * half[face])[:, 0]
            stops = [(1, -1, 0)]
            for j, move in zip(face, step, strict=True):
                if move < 0 or (move > 0 and sides[j] < 0):
                    kink = max(mean[j], bound) if move * sides[j] < 0 else bound
                    stops.append(((kink - w[j]) / move, j, kink))
            length, stopped, kink = min(stops)
            w[face] += step * length
            if stopped >= 0:
                w[stopped] = mpmath.mpf(kink)
                del sides[stopped]
                continue
        pull, slopes = c - Q @ w, [(1e-80, -1, 0)]
        for j in set(range(len(w))) - set(sides):
            for way in (1, -1) if w[j] > bound else (1,):
                side = way if w[j] == mean[j] else 1 if w[j] > mean[j] else -1
                slopes.append((way * (pull[j] - side * half[j]) / norms[j], j, side))
        _, entering, side = max(slopes)
        if entering < 0:
            return w.astype(float).reshape(-1, Y.shape[1]), norms.reshape(-1, Y.shape[1])
        sides[entering] = side
    raise AssertionError("the oracle did not converge")
