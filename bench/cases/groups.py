"""A fit for each group of a long table."""

import numpy as np

import data
import ridgekit as rk
from case import Case, Race


def by_bincount(X, y, labels):
    """Takes the labels to be 0, 1, 2 and so on, and so never sorts them."""
    columns, p = np.ascontiguousarray(X.T), X.shape[1]
    cross = np.column_stack([np.bincount(labels, column * y) for column in columns])
    gram = np.empty((len(cross), p, p))
    for i, j in zip(*np.triu_indices(p), strict=True):
        gram[:, i, j] = gram[:, j, i] = np.bincount(labels, columns[i] * columns[j])
    return np.linalg.solve(gram + np.eye(p), cross[..., None])[..., 0]


def by_loop(X, y, labels):
    members = np.split(np.argsort(labels), np.cumsum(np.bincount(labels))[:-1])
    parts = ((X[rows], y[rows]) for rows in members)
    return [np.linalg.solve(A.T @ A + np.eye(X.shape[1]), b @ A) for A, b in parts]


def draw_labels(rng, n, groups, sizes):
    if sizes == "Zipf sizes":
        return rng.permutation(np.r_[np.arange(groups), data.zipf(rng, n - groups, groups)])
    labels = np.arange(n) * groups // n
    return labels if sizes == "sorted" else rng.permutation(labels)


def fits(rng, n, p, groups, sizes="shuffled"):
    import compiled_peers as compiled

    (X, y), labels = data.regression(rng, n, p), draw_labels(rng, n, groups, sizes)
    others = {"NumPy": lambda: (by_loop if n > 200 * groups else by_bincount)(X, y, labels)}
    # The plugin refuses a group with fewer rows than features. polars-ols takes ten times as long.
    if np.bincount(labels).min() > p:
        table = compiled.as_frame(X, y, group=labels)
        others["polars-ds"] = lambda: compiled.polars_ds_groups(*table)
    return Race(
        lambda: rk.solve_groups(X, y, labels, 1.0).coef,
        others,
        n_bytes=X.nbytes + y.nbytes + labels.nbytes,
    )


def predict(rng, n, p, groups):
    (X, y), labels = data.regression(rng, n, p), draw_labels(rng, n, groups, "shuffled")
    fit = rk.solve_groups(X, y, labels, 1.0)
    return Race(
        lambda: fit.predict(X, labels),
        {"NumPy": lambda: np.einsum("ij,ij->i", X, fit.coef.take(labels, axis=0))},
    )


CASES = [
    Case("solve_groups", fits, n=2_000_000, p=8, groups=40_000, target=6),
    Case("solve_groups", fits, n=500_000, p=3, groups=20_000, sizes="sorted"),
    Case("solve_groups", fits, n=500_000, p=5, groups=10_000, sizes="Zipf sizes"),
    Case("solve_groups", fits, n=100_000, p=50, groups=20),
    Case("solve_groups", fits, n=1_000, p=3, groups=10),
    Case("GroupFit.predict", predict, n=500_000, p=5, groups=10_000),
]
