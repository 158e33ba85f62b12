"""Print scikit-learn's time over ridgekit's at many shapes, and list where the swap loses.

Usage: python bench/sweep_estimators.py [most values in X]
"""

import sys
import time
import warnings
from functools import partial

import native_blas  # noqa: F401

# isort: split
import numpy as np
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import ridgekit as rk

SHAPES = [
    (10, 2),
    (100, 10),
    (20, 200),
    (1_000, 100),
    (200, 200),
    (100_000, 5),
    (100, 5_000),
    (10_000, 200),
    (500, 600),
    (500, 2_000),
]
ESTIMATORS = {
    "LinearRegression": {},
    "Ridge": {},
    "RidgeCV": {},
    "RidgeClassifier": {},
    "RidgeClassifierCV": {},
    "Lasso": {"alpha": 0.1},
    "ElasticNet": {"alpha": 0.1},
}
# BLAS threads spin for a while after a call, so each library runs a whole row after one pause.
PAUSE = 0.25
SECONDS_PER_CALL = 0.03


def best_time(function):
    times = []
    while len(times) < 2 or sum(times) < SECONDS_PER_CALL:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def times_of(library, X, y):
    """(n_estimators, 2): to fit and to predict."""
    time.sleep(PAUSE)
    times = []
    for name, parameters in ESTIMATORS.items():
        estimator = getattr(library, name)(**parameters)
        fit = partial(estimator.fit, X, y > np.median(y) if "Classifier" in name else y)
        times.append([best_time(fit), best_time(partial(estimator.predict, X))])
    return np.array(times)


def main(most_values):
    warnings.simplefilter("ignore", ConvergenceWarning)
    rng, losses = np.random.default_rng(0), []
    print(f"{'fit / predict':24}" + "".join(f"{name:>18}" for name in ESTIMATORS))
    for dtype in ("float64", "float32"):
        for n, p in (shape for shape in SHAPES if np.prod(shape) <= most_values):
            X = rng.standard_normal((n, p), dtype)
            y = X[:, :10].sum(axis=1) + rng.standard_normal(n, dtype)
            label = f"{dtype} {n:,} × {p:,}"
            ratios = times_of(linear_model, X, y) / times_of(rk, X, y)
            print(f"{label:24}" + "".join(f"{f'{a:.1f} / {b:.1f}':>18}" for a, b in ratios))
            losses += [
                f"{name}.{method}, {label}: {ratio:.2f}"
                for name, pair in zip(ESTIMATORS, ratios, strict=True)
                for method, ratio in zip(("fit", "predict"), pair, strict=True)
                if ratio < 1
            ]
    print("\nSlower than scikit-learn:", *(losses or ["nowhere"]), sep="\n  ")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else np.inf)
