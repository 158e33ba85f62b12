import numpy as np
import pandas as pd
import pytest

import ridgekit as rk
from workloads import normal_equations_cost, regression


def numpy_ridge(frame, column):
    X, y = frame.to_numpy(float), column.to_numpy()
    if len(X) > X.shape[1]:
        return np.linalg.solve(X.T @ X + np.eye(X.shape[1]), X.T @ y)
    return X.T @ np.linalg.solve(X @ X.T + np.eye(len(X)), y)


@pytest.mark.parametrize("types", [[float], [float, int, np.float32, bool]], ids=["float", "mixed"])
@pytest.mark.parametrize(("n", "p"), [(100, 10), (200, 5000)])
def test_frame(race, rng, n, p, types):
    X, y, _ = regression(rng, n, p, 1)
    columns = {f"x{j}": (3 * X[:, j] + 1).round(1).astype(types[j % len(types)]) for j in range(p)}
    frame, column = pd.DataFrame(columns), pd.Series(y, name="y")
    race(
        f"solve, pandas {n} × {p:,}, {'mixed types' if len(types) > 1 else 'float64'}",
        lambda: rk.solve(frame, column, 1.0).coef,
        {"NumPy": lambda: numpy_ridge(frame, column)},
        0.9,
        slack=20e-6 if p == 10 else 0,
        **normal_equations_cost(n, p, 1),
    )


def names(codes):
    return pd.Series(np.char.mod("firm %05d", np.arange(codes.max() + 1))[codes])


LABELS = {
    "categorical": (lambda codes: names(codes).astype("category"), 1.3),
    "strings": (names, 4),
    "two columns": (lambda codes: pd.DataFrame({"firm": codes // 20, "year": codes % 20}), 3),
}


@pytest.mark.parametrize("kind", LABELS)
def test_group_labels(race, rng, kind):
    X, y, _ = regression(rng, 1_000_000, 4, 1)
    codes = rng.permutation(np.arange(len(X)) % 20_000)
    labels, most = LABELS[kind][0](codes), LABELS[kind][1]
    race(
        f"solve_groups 1,000,000 × 4, labels: {kind}",
        lambda: rk.solve_groups(X, y, labels, 1.0).coef,
        {"itself, integer labels": lambda: rk.solve_groups(X, y, codes, 1.0).coef},
        1 / most,
    )


def test_class_labels(race, rng):
    X, codes = rng.standard_normal((100_000, 20)), rng.integers(0, 3, 100_000)
    labels = names(codes)
    race(
        "RidgeClassifier 100,000 × 20, labels: strings",
        lambda: rk.RidgeClassifier().fit(X, labels).coef_,
        {"itself, integer labels": lambda: rk.RidgeClassifier().fit(X, codes).coef_},
        1 / 4,
    )
