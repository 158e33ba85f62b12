"""The model in pure NumPy: the whole pk × pk system, dense and obvious."""

from types import SimpleNamespace

import numpy as np


def as_matrix(value, size):
    if value is None:
        return np.eye(size)
    value = np.asarray(value, dtype=float)
    return np.diag(np.broadcast_to(value, size)) if value.ndim < 2 else value


def row_precisions(X, Y, sample_weight, noise_precision, noise_covariance):
    """The (n, k, k) precisions, with weights applied and missing values marginalised."""
    n, k = Y.shape
    noise = as_matrix(noise_precision if noise_covariance is None else noise_covariance, k)
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, dtype=float)
    weights = np.broadcast_to(weights[:, None] if weights.ndim == 1 else weights, (n, k))
    precisions = np.zeros((n, k, k))
    for i, matrix in enumerate(np.broadcast_to(noise, (n, k, k))):
        seen = ~np.isnan(Y[i]) & ~np.isnan(X[i]).any()
        block = np.ix_(seen, seen)
        if noise_covariance is not None:
            precisions[i][block] = np.linalg.inv(matrix[block])
        elif seen.all():
            precisions[i] = matrix
        elif seen.any():
            precisions[i][block] = np.linalg.inv(np.linalg.inv(matrix)[block])
        precisions[i] *= np.sqrt(np.outer(weights[i], weights[i]))
    return precisions


def system(
    X,
    Y,
    alpha,
    *,
    sample_weight=None,
    noise_precision=None,
    noise_covariance=None,
    prior_mean=None,
    prior_precision=None,
    prior_target_precision=None,
    fit_intercept=False,
    nan_policy="raise",
):
    """The normal equations for W flattened by rows, followed by the intercepts if any."""
    X = np.asarray(X, dtype=float)
    Y = np.asarray(Y, dtype=float).reshape(len(X), -1)
    (n, p), k = X.shape, Y.shape[1]
    precisions = row_precisions(X, Y, sample_weight, noise_precision, noise_covariance)
    Z = np.nan_to_num(np.column_stack([X, np.ones(n)]) if fit_intercept else X)
    Y = np.nan_to_num(Y)
    size = Z.shape[1] * k
    data = np.zeros((size, size))
    for s, t in np.ndindex(k, k):
        unit = np.outer(np.eye(k)[s], np.eye(k)[t])
        data += np.kron(Z.T @ (precisions[:, s, t, None] * Z), unit)
    root = np.sqrt(np.broadcast_to(np.asarray(alpha, dtype=float), k))
    H = as_matrix(prior_target_precision, k) * np.outer(root, root)
    prior = np.zeros((size, size))
    prior[: p * k, : p * k] = np.kron(as_matrix(prior_precision, p), H)
    mean = np.zeros(size)
    if prior_mean is not None:
        mean[: p * k] = np.ravel(prior_mean)
    right = (Z.T @ np.einsum("nst,nt->ns", precisions, Y)).ravel() + prior @ mean
    return SimpleNamespace(
        data=data, prior=prior, right=right, mean=mean, Z=Z, Y=Y, precisions=precisions, p=p, k=k
    )


def minimiser(parts):
    """The solution whose slopes are nearest the prior mean."""
    matrix = parts.data + parts.prior
    values, vectors = np.linalg.eigh(matrix)
    kept = values > 1e-12 * values.max()
    if kept.all():
        return np.linalg.solve(matrix, parts.right)
    flat = vectors[:, kept] @ (vectors[:, kept].T @ parts.right / values[kept])
    null, slopes = vectors[:, ~kept], slice(parts.p * parts.k)
    left, lengths, right = np.linalg.svd(null[slopes], full_matrices=False)
    moves = lengths > 1e-8
    along = left[:, moves].T @ (parts.mean - flat)[slopes] / lengths[moves]
    return flat + null @ right[moves].T @ along


def unflatten(flat, parts, Y):
    """Slopes and intercepts in the shapes that go with Y."""
    table = flat.reshape(-1, parts.k)
    intercept = table[parts.p] if len(table) > parts.p else np.zeros(parts.k)
    if np.ndim(Y) == 1:
        return table[: parts.p, 0], intercept[0]
    return table[: parts.p], intercept


def solve(X, Y, alpha, **arguments):
    parts = system(X, Y, alpha, **arguments)
    return unflatten(minimiser(parts), parts, Y)


def with_estimated_noise(parts, residuals, residual_dof):
    """The noise covariance and that of all coefficients; None if the targets differ in weights."""
    k, weights = parts.k, np.einsum("nss->ns", parts.precisions)
    if (weights != weights[:, :1]).any():
        return None, None
    noise = (weights * residuals).T @ residuals / np.sqrt(np.outer(residual_dof, residual_dof))
    A, priors = parts.data[::k, ::k], [parts.prior[t::k, t::k] for t in range(k)]
    C = [np.linalg.inv(A + prior) for prior in priors]
    whole = np.empty_like(parts.data)
    for s, t in np.ndindex(k, k):
        between = np.sign(priors[s]) * np.sqrt(priors[s] * priors[t])
        whole[s::k, t::k] = noise[s, t] * C[s] @ (A + between) @ C[t]
    return noise, whole


def posterior(X, Y, alpha, **arguments):
    """The inverse of the whole system, with estimated variances plugged in if no noise is given."""
    parts = system(X, Y, alpha, **arguments)
    p, k = parts.p, parts.k
    covariance = np.linalg.inv(parts.data + parts.prior)
    flat = covariance @ parts.right
    residuals = parts.Y - parts.Z @ flat.reshape(-1, k)
    rss = np.einsum("ns,nst,nt->s", residuals, parts.precisions, residuals)
    effective_dof = np.diag(covariance @ parts.data).reshape(-1, k).sum(axis=0)
    residual_dof = np.count_nonzero(np.einsum("nss->ns", parts.precisions), axis=0) - effective_dof
    noise, joint = None, covariance
    if all(arguments.get(name) is None for name in ("noise_precision", "noise_covariance")):
        noise, joint = with_estimated_noise(parts, residuals, residual_dof)
        variance = rss / residual_dof
        covariance = covariance * np.tile(variance, len(flat) // k)
        parts.precisions = parts.precisions / variance
        parts.prior = parts.prior / np.tile(variance, len(flat) // k)
    else:
        rss, effective_dof, residual_dof = rss.sum(), effective_dof.sum(), residual_dof.sum()
    coef_std, intercept_std = unflatten(np.sqrt(np.diag(covariance)), parts, Y)

    def predict_std(new):
        rows = np.column_stack([new, np.ones(len(new))])[:, : len(flat) // k]
        blocks = covariance.reshape(len(flat) // k, k, -1, k)
        return np.sqrt(np.einsum("ni,itjt,nj->nt", rows, blocks, rows))

    return SimpleNamespace(
        coef_std=coef_std,
        intercept_std=intercept_std,
        covariance=None if joint is None else joint[: p * k, : p * k],
        covariance_with_intercept=joint,
        estimated_noise=noise,
        rss=rss,
        effective_dof=effective_dof,
        residual_dof=residual_dof,
        predict_std=predict_std,
        log_evidence=lambda: log_evidence(parts),
    )


def log_evidence(parts):
    """The multivariate normal density of the observed entries, integrated over any intercepts."""
    n, k, size = len(parts.Y), parts.k, parts.p * parts.k
    precision = np.einsum("ij,ist->isjt", np.eye(n), parts.precisions).reshape(n * k, n * k)
    seen = np.diag(precision) > 0
    design = np.kron(parts.Z, np.eye(k))[seen]
    slopes, levels = design[:, :size], design[:, size:]
    covariance = np.linalg.inv(precision[np.ix_(seen, seen)])
    covariance += slopes @ np.linalg.solve(parts.prior[:size, :size], slopes.T)
    y = parts.Y.ravel()[seen] - slopes @ parts.mean[:size]
    total = levels.T @ np.linalg.solve(covariance, levels)
    y = y - levels @ np.linalg.solve(total, levels.T @ np.linalg.solve(covariance, y))
    spread = np.linalg.slogdet(2 * np.pi * covariance)[1] + np.linalg.slogdet(total / 2 / np.pi)[1]
    return -(spread + y @ np.linalg.solve(covariance, y)) / 2


def take_rows(arguments, rows):
    """The model arguments for some of the rows."""
    per_row = {"sample_weight": 1, "noise_precision": 3, "noise_covariance": 3}
    return {
        name: value[rows] if np.ndim(value) >= per_row.get(name, 9) else value
        for name, value in arguments.items()
    }
