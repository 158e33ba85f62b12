"""The linear estimators, against scikit-learn's with the same parameters."""

import numpy as np
from sklearn import linear_model

import data
import peers
import ridgekit as rk
from case import Case, Race


def fitting(library, name, *problem, **parameters):
    estimator = getattr(library, name)
    return lambda: estimator(**parameters).fit(*problem).coef_


def namesake(name, **parameters):
    def build(rng, n, p, k=1, classes=0, dtype="float64", frame=None):
        X, Y = data.regression(rng, n, p, classes or k, dtype)
        X, Y = data.as_frame(X, frame) if frame else X, Y.argmax(axis=1) if classes else Y
        return Race(
            fitting(rk, name, X, Y, **parameters),
            {"scikit-learn": fitting(linear_model, name, X, Y, **parameters)},
            **peers.direct_cost(n, p, classes or k, dtype),
        )

    return build


def scoring(rng, n, p):
    X, y = data.regression(rng, n, p)
    ours, theirs = rk.Ridge().fit(X, y), linear_model.Ridge().fit(X, y)
    return Race(lambda: ours.score(X, y), {"scikit-learn": lambda: theirs.score(X, y)})


def bayesian(rng, n, p):
    """scikit-learn stops at its default tolerance, which leaves a few digits."""
    problem = data.regression(rng, n, p)
    ours, theirs = (fitting(library, "BayesianRidge", *problem) for library in (rk, linear_model))
    return Race(ours, {"scikit-learn": theirs}, 1e-2)


def banded(rng, n, p, k):
    """Three bands, two candidates, 15 alphas and five folds, on float32."""
    import himalaya.kernel_ridge
    import himalaya.ridge

    X, Y = data.regression(rng, n, p, k, "float32")
    bands, alphas = np.arange(p) * 3 // p, np.geomspace(1, 1e7, 15)
    candidates = rng.dirichlet(np.ones(3), 2)
    blocks = [np.ascontiguousarray(X[:, bands == band]) for band in range(3)]
    options = {"n_iter": candidates, "alphas": alphas, "cv": 5, "progress_bar": False}
    options |= {"fit_intercept": True}

    def on_kernels():
        kernels = np.stack([block @ block.T for block in blocks])
        return himalaya.kernel_ridge.solve_multiple_kernel_ridge_random_search(
            kernels, Y, return_weights="dual", **options
        )

    def on_features():
        return himalaya.ridge.solve_group_ridge_random_search(
            blocks, Y, return_weights=True, **options
        )

    ours = rk.BandedRidgeCV(bands, alphas, candidates=candidates)
    theirs = on_kernels if p > n else on_features
    return Race(
        # Near ties fall either way in float32, so the choices are compared on average.
        lambda: np.log(ours.fit(X, Y).alphas_).mean(),
        {"himalaya": lambda: -theirs()[0].mean()},
        tolerance=1e-2,
    )


ridge, linear, classifier = map(namesake, ["Ridge", "LinearRegression", "RidgeClassifier"])
classifier_cv = namesake("RidgeClassifierCV", alphas=np.geomspace(0.1, 1e4, 10))
CASES = [
    Case("Ridge", ridge, n=100, p=10, target=15, headline="A small fit"),
    Case("Ridge", ridge, n=100_000, p=100),
    Case("Ridge", ridge, n=100_000, p=100, dtype="float32"),
    Case("Ridge", ridge, n=100_000, p=30, frame="pandas mixed"),
    Case("Ridge", ridge, n=1_000, p=1_000),
    Case("Ridge", ridge, n=300, p=10_000),
    Case("Ridge", ridge, n=2_000, p=3_000, k=5_000, dtype="float32", target=1.2),
    Case("BandedRidgeCV, float32, 3 bands,", banded, n=2_000, p=3_000, k=1_000, target=3),
    Case("BandedRidgeCV, float32, 3 bands,", banded, n=2_000, p=150, k=50),
    Case("BayesianRidge", bayesian, n=5_000, p=400, target=4),
    Case("BayesianRidge", bayesian, n=200, p=10),
    Case("BayesianRidge", bayesian, n=200, p=2_000),
    Case("Ridge.score", scoring, n=100_000, p=20),
    Case("LinearRegression", linear, n=100, p=10),
    Case("LinearRegression", linear, n=100_000, p=50),
    Case("LinearRegression", linear, n=600, p=500),
    Case("LinearRegression", linear, n=200, p=3_000),
    Case("LinearRegression", linear, n=10_000, p=100, k=100, dtype="float32"),
    Case(
        "LinearRegression, positive,", namesake("LinearRegression", positive=True), n=5_000, p=100
    ),
    Case("RidgeClassifier", classifier, n=200, p=10, classes=3),
    Case("RidgeClassifier", classifier, n=30_000, p=784, classes=10, dtype="float32"),
    Case("RidgeClassifier", classifier, n=200, p=10_000, classes=4),
    Case("RidgeClassifierCV", classifier_cv, n=10_000, p=100, classes=5),
    Case("RidgeClassifierCV", classifier_cv, n=500, p=10_000, classes=5),
]
