"""The exact minimiser of the stored numbers, in mpmath, and the promised bound on the error."""

import json

import mpmath
import numpy as np

import reference

EPSILON = np.finfo(float).eps
mpmath.mp.dps = 120
exactly = np.frompyfunc(lambda value: mpmath.mpf(float(value)), 1, 1)


def eliminate(matrix, right):
    """Gauss-Jordan elimination of a positive definite system of mpmath numbers."""
    table = np.column_stack([matrix, right])
    for i in range(len(table)):
        table[i] = table[i] / table[i, i]
        others = np.arange(len(table)) != i
        table[others, i:] -= np.outer(table[others, i], table[i, i:])
    return table[:, len(table) :]


def minimiser(
    X,
    Y,
    alpha,
    *,
    sample_weight=None,
    noise_precision=None,
    prior_mean=None,
    prior_precision=None,
    prior_target_precision=None,
    fit_intercept=False,
):
    """The slopes (p, k), followed by a row of intercepts if they are fitted."""
    (n, p), Y = X.shape, Y.reshape(len(X), -1)
    k = Y.shape[1]
    Z = exactly(np.column_stack([X, np.ones(n)]) if fit_intercept else X)
    weighted = Z if sample_weight is None else Z * exactly(sample_weight)[:, None]
    penalty, mean = exactly(np.zeros((Z.shape[1],) * 2)), exactly(np.zeros((Z.shape[1], k)))
    penalty[:p, :p] = exactly(reference.as_matrix(prior_precision, p))
    if prior_mean is not None:
        mean[:p] = exactly(prior_mean).reshape(p, k)
    alphas = exactly(np.broadcast_to(alpha, k))
    if noise_precision is None and prior_target_precision is None:
        gram, cross = weighted.T @ Z, weighted.T @ exactly(Y)
        columns = [
            eliminate(gram + penalty * alphas[t], cross[:, t] + penalty @ mean[:, t] * alphas[t])
            for t in range(k)
        ]
        return np.column_stack(columns).astype(float)
    roots = np.array([mpmath.sqrt(value) for value in alphas])
    H = exactly(reference.as_matrix(prior_target_precision, k)) * np.outer(roots, roots)
    G = exactly(reference.as_matrix(noise_precision, k))
    if G.ndim == 2:
        data, pulled = np.kron(weighted.T @ Z, G), exactly(Y) @ G
    else:
        data = sum(np.kron(np.outer(weighted[i], Z[i]), G[i]) for i in range(n))
        pulled = np.array([G[i] @ exactly(Y[i]) for i in range(n)])
    right = weighted.T @ pulled + penalty @ mean @ H
    return eliminate(data + np.kron(penalty, H), right.ravel()).reshape(-1, k).astype(float)


def root_of(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return np.sqrt(np.maximum(values, 0))[:, None] * vectors.T


def share_of_bound(coef, X, Y, alpha, **arguments):
    """‖S(Ŵ − W)‖ over max(1e-10, 10ε(κ + κ²ρ))(‖SW‖ + ‖Y‖): at most 1 if the promise holds.

    κ is that of the least penalised target, and everything is centred where that is stricter.
    """
    (n, p), Y = X.shape, Y.reshape(len(X), -1)
    k = Y.shape[1]
    W = minimiser(X, Y, alpha, **arguments)[:p]
    weights = arguments.get("sample_weight", np.ones(n))
    if arguments.get("fit_intercept"):
        X, Y = (a - np.average(a, axis=0, weights=weights) for a in (X, Y))
    X, Y = np.sqrt(weights)[:, None] * X, np.sqrt(weights)[:, None] * Y
    G = reference.as_matrix(arguments.get("noise_precision"), k)
    H = reference.as_matrix(arguments.get("prior_target_precision"), k)
    H = H * np.sqrt(np.outer(*[np.broadcast_to(alpha, k)] * 2))
    shift = max(
        np.linalg.eigvals(np.linalg.solve(G.mean(axis=0) if G.ndim > 2 else G, H)).real.min(), 0
    )
    prior = root_of(reference.as_matrix(arguments.get("prior_precision"), p))
    design = np.vstack([X, np.sqrt(shift) * prior])
    kappa = np.linalg.cond(design / np.linalg.norm(design, axis=0))
    S = np.linalg.norm(X, axis=0)[:, None]
    size = np.linalg.norm(S * W) + np.linalg.norm(Y)
    rho = np.linalg.norm(Y - X @ W) / size
    bound = max(1e-10, 10 * EPSILON * (kappa + kappa**2 * rho))
    return np.linalg.norm(S * (coef.reshape(p, k) - W)) / (bound * size)


def nist_sets(data_dir):
    """Each set's design, response and entry of nist.json, by name."""
    sets = {}
    for name, entry in json.loads((data_dir / "nist" / "nist.json").read_text()).items():
        X = np.array(entry["x"], dtype=float)
        if entry["model"] == "polynomial":
            # Some of NumPy's vectorised powers are not exact even for small integers.
            X = np.array(
                [[x**d for d in range(1, entry["degree"] + 1)] for x in X.ravel().tolist()]
            )
        sets[name] = X, np.array(entry["y"], dtype=float), entry
    return sets


def correct_digits(values, exact):
    """Of the worst entry, at most 16."""
    return float(-np.log10(max(np.max(np.abs(values - exact) / np.abs(exact)), 1e-16)))
