"""Predictions from a linear fit."""

import numpy as np
from sklearn import linear_model

import data
import ridgekit as rk
from case import Case, Race


def predict(rng, n, p, k=1, dtype="float64", order="C order"):
    fit = rk.solve(*data.regression(rng, 200, p, k, dtype), 1.0, fit_intercept=True)
    X = np.asarray(data.features(rng, n, p, dtype), order=order[0])
    coef, intercept = np.array(fit.coef), fit.intercept

    def numpy():
        product = X @ coef
        product += intercept
        return product

    return Race(
        lambda: fit.predict(X),
        {"NumPy": numpy},
        flops=n * p * k * X.itemsize / 4,
        n_bytes=X.itemsize * n * (p + k),
    )


def sparse(rng, n, p, per_row):
    X = data.tf_idf(rng, n, p, per_row)
    fit = rk.solve(X[:200], rng.random(min(n, 200)), 1.0)
    return Race(lambda: fit.predict(X), {"SciPy": lambda: X @ fit.coef})


def estimator(name):
    def build(rng, n, p, dtype="float64", frame=None):
        X, y = data.regression(rng, max(n, 200), p, dtype=dtype)
        X = data.as_frame(X, frame) if frame else X
        y = np.digitize(y, [-0.5, 0.5]) if "Classifier" in name else y
        ours, theirs = (getattr(lib, name)().fit(X[:200], y[:200]) for lib in (rk, linear_model))
        new = X[:n]
        return Race(lambda: ours.predict(new), {"scikit-learn": lambda: theirs.predict(new)})

    return build


CASES = [
    Case("predict", predict, n=1, p=10),
    Case("predict", predict, n=1, p=100, k=1_000, target=0.9),
    Case("predict", predict, n=1_000, p=20),
    Case("predict", predict, n=2_000_000, p=1, target=0.9),
    Case("predict", predict, n=1_000_000, p=3, target=0.9),
    Case("predict", predict, n=1_000_000, p=5, dtype="float32", target=0.9),
    Case("predict", predict, n=200_000, p=50),
    Case("predict", predict, n=200_000, p=50, order="F order"),
    Case("predict", predict, n=500, p=20_000),
    Case("predict", predict, n=20_000, p=200, k=200),
    Case("predict", predict, n=20_000, p=200, k=200, dtype="float32", target=0.9),
    Case("predict, sparse", sparse, n=50_000, p=50_000, per_row=40),
    Case("Ridge.predict", estimator("Ridge"), n=1, p=20),
    Case("Ridge.predict", estimator("Ridge"), n=100_000, p=30, dtype="float32"),
    Case("Ridge.predict", estimator("Ridge"), n=10_000, p=30, frame="pandas"),
    Case("RidgeClassifier.predict", estimator("RidgeClassifier"), n=100_000, p=20),
]
