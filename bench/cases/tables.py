"""Data frames and labels."""

import numpy as np
import pandas as pd

import data
import peers
import ridgekit as rk
from case import Case, Race, against_itself


def to_numpy(frame):
    if isinstance(frame, pd.DataFrame):
        return frame.to_numpy(float)
    if hasattr(frame, "to_numpy"):
        return frame.to_numpy()
    return np.array([column.to_numpy() for column in frame.columns]).T


def fit(rng, n, p, frame):
    X, y = data.regression(rng, n, p)
    X, y = data.as_frame(X, frame), data.as_frame(y[:, None], frame.split()[0])["x0"]
    return Race(
        lambda: rk.solve(X, y, 1.0).coef,
        {"to_numpy and NumPy": lambda: peers.numpy_ridge(to_numpy(X), y.to_numpy(), 1.0)},
        **peers.direct_cost(n, p),
    )


def predict(rng, n, p, frame):
    X, y = data.regression(rng, n, p)
    X = data.as_frame(X, frame)
    fitted = rk.solve(X, y, 1.0)
    return Race(
        lambda: fitted.predict(X), {"to_numpy and NumPy": lambda: to_numpy(X) @ fitted.coef}
    )


LABELS = {
    "categorical labels": lambda codes: data.names(codes).astype("category"),
    "string labels": data.names,
    "two columns of labels": lambda codes: pd.DataFrame({"firm": codes // 20, "year": codes % 20}),
}


def group_labels(rng, n, p, groups, labels):
    X, y = data.regression(rng, n, p)
    codes = rng.permutation(np.arange(n) % groups)
    own = LABELS[labels](codes)
    return against_itself(
        lambda: rk.solve_groups(X, y, own, 1.0).coef,
        "integer labels",
        lambda: rk.solve_groups(X, y, codes, 1.0).coef,
        same_answer=True,
    )


def class_labels(rng, n, p):
    X, codes = data.features(rng, n, p), rng.integers(3, size=n)
    labels = data.names(codes)
    return against_itself(
        lambda: rk.RidgeClassifier().fit(X, labels).coef_,
        "integer labels",
        lambda: rk.RidgeClassifier().fit(X, codes).coef_,
        same_answer=True,
    )


KINDS = ["pandas", "pandas mixed", "polars", "Arrow"]
LONG_KINDS = [*KINDS, "pandas nullable", "pandas Arrow-backed", "polars mixed"]
CASES = [
    *(Case("solve", fit, n=100, p=10, frame=kind) for kind in KINDS),
    *(Case("solve", fit, n=200, p=5_000, frame=kind, target=0.9) for kind in KINDS),
    *(Case("solve", fit, n=200_000, p=30, frame=kind) for kind in LONG_KINDS),
    *(Case("predict", predict, n=200_000, p=30, frame=kind) for kind in ("pandas", "polars")),
    *(
        Case(
            "solve_groups", group_labels, n=1_000_000, p=4, groups=20_000, labels=kind, at_most=most
        )
        for kind, most in zip(LABELS, (1.3, 4, 3), strict=True)
    ),
    Case("RidgeClassifier, string labels,", class_labels, n=100_000, p=20, at_most=4),
]
