"""One dense fit."""

import numpy as np
from scipy.linalg import cho_solve

import data
import peers
import ridgekit as rk
from case import Case, Race, against_itself


def fit(rng, n, p, k=1, dtype="float64", order="C order", intercept=False, decay=1.0):
    X, Y = data.regression(rng, n, p, k, dtype, order, decay)
    forms = peers.ridge_forms(n, p, k)
    forms = {name: peers.centred(form) if intercept else form for name, form in forms.items()}
    return Race(
        lambda: rk.solve(X, Y, 1.0, fit_intercept=intercept).coef,
        {name: lambda form=form: form(X, Y, 1.0) for name, form in forms.items()},
        **peers.direct_cost(n, p, k, dtype),
    )


def weighted(rng, n, p, k=1, dtype="float64"):
    (X, Y), weights = data.regression(rng, n, p, k, dtype), data.weights(rng, n, dtype)

    def directly():
        scaled = X.T * weights
        return np.linalg.solve(peers.add_to_diagonal(scaled @ X, 1.0), scaled @ Y)

    return Race(
        lambda: rk.solve(X, Y, 1.0, sample_weight=weights).coef,
        {"NumPy": directly} if n < 1000 else peers.weighted_forms(X, Y, 1.0, weights),
        **peers.direct_cost(n, p, k, dtype),
    )


def integers(rng, n, p):
    X = data.genotypes(rng, n, p)
    y = data.targets(rng, X)
    return Race(
        lambda: rk.solve(X, y, float(p)).coef,
        {"SciPy": lambda: peers.scipy_ridge(X.astype(float), y, float(p))},
    )


def least_squares(rng, n, p, condition):
    """Too ill-conditioned for the normal equations."""
    X, y = data.regression(rng, n, p, decay=2 * np.log(condition) / np.log(p))
    return Race(
        lambda: rk.solve(X, y, 0.0).coef, {"NumPy lstsq": lambda: np.linalg.lstsq(X, y)[0]}, 1e-6
    )


def in_turn(rng, n, p, k):
    X, Y = data.regression(rng, n, p, k)
    columns = list(np.ascontiguousarray(Y.T))

    def ours():
        system = rk.factorize(X, 1.0)
        return [system.solve(y).coef for y in columns]

    def tall():
        factor = peers.scipy_factor(peers.scipy_gram(X), 1.0)
        return [cho_solve(factor, peers.scipy_cross(X, y), check_finite=False) for y in columns]

    def wide():
        factor = peers.scipy_factor(peers.scipy_gram(X.T), 1.0)
        return [peers.scipy_cross(X, cho_solve(factor, y, check_finite=False)) for y in columns]

    return Race(ours, {"SciPy": tall if n >= p else wide})


def leverage(rng, n, p):
    X = data.features(rng, n, p)

    def numpy():
        root = np.linalg.inv(np.linalg.cholesky(peers.add_to_diagonal(X.T @ X, 1.0)))
        whitened = X @ root.T
        return np.einsum("ij,ij->i", whitened, whitened)

    return Race(lambda: rk.factorize(X, 1.0).leverage, {"NumPy": numpy})


def ill_conditioned(rng, n, p, condition):
    easy, y = data.regression(rng, n, p)
    hard = data.features(rng, n, p, decay=2 * np.log(condition) / np.log(p))
    return against_itself(
        lambda: rk.solve(hard, y, 0.0), "well conditioned", lambda: rk.solve(easy, y, 0.0)
    )


def variant(rng, n, p, k, change):
    X, Y = data.regression(rng, n, p, k)
    weights = data.weights(rng, n) if n > p else None
    other = {
        "one more column": lambda: data.features(rng, n, p + 1),
        "F order": lambda: np.asfortranarray(X),
        "float32": lambda: X.astype(np.float32),
        "intercept": lambda: X,
    }[change]()
    intercept = change == "intercept"
    return against_itself(
        lambda: rk.solve(other, Y, 1.0, sample_weight=weights, fit_intercept=intercept).coef,
        "plain",
        lambda: rk.solve(X, Y, 1.0, sample_weight=weights).coef,
    )


F32 = "float32"
CASES = [
    Case("solve", fit, n=10, p=2),
    Case("solve", fit, n=100, p=10),
    Case("solve", fit, n=100, p=10, dtype=F32, intercept=True),
    Case("solve", fit, n=20, p=200),
    Case("solve", fit, n=60, p=60, k=5),
    Case("solve", fit, n=1_000, p=100),
    Case("solve", fit, n=1_000, p=100, dtype=F32),
    Case("solve", fit, n=300, p=300),
    Case("solve", fit, n=1_500, p=1_500),
    Case("solve", fit, n=1_500, p=1_500, dtype=F32),
    Case("solve", fit, n=2_000_000, p=1, target=0.9),
    Case("solve", fit, n=1_000_000, p=3, intercept=True),
    Case("solve", fit, n=1_000_000, p=5, dtype=F32),
    Case("solve", fit, n=500_000, p=20, order="F order"),
    Case("solve", fit, n=1_000_000, p=50, megabytes=30),
    Case("solve", fit, n=400_000, p=50, dtype=F32, order="F order", megabytes=30),
    Case("solve", fit, n=50_000, p=130, intercept=True),
    Case("solve", fit, n=20_000, p=500, decay=2.0),
    Case("solve", fit, n=20_000, p=500, order="F order", intercept=True),
    Case("solve", fit, n=40_000, p=1_000, target=2.8, headline="One large fit"),
    Case("solve", fit, n=8_000, p=2_000, target=2.3),
    Case("solve", fit, n=40_000, p=1_000, dtype=F32, target=1.6),
    Case("solve", fit, n=20_000, p=3_000, dtype=F32, target=1.6),
    Case("solve", fit, n=500, p=20_000, target=2.2),
    Case("solve", fit, n=500, p=20_000, k=8, target=1.3),
    Case("solve", fit, n=500, p=20_000, dtype=F32),
    Case("solve", fit, n=50, p=100_000, intercept=True),
    Case("solve", fit, n=200, p=2_000, k=2_000, target=1.2),
    Case("solve", fit, n=100, p=10, k=10_000),
    Case("solve", fit, n=20_000, p=5, k=500),
    Case("solve", fit, n=5_000, p=300, k=1_000),
    Case("solve", fit, n=5_000, p=300, k=1_000, dtype=F32),
    Case("solve with weights", weighted, n=100, p=10, target=3),
    Case("solve with weights", weighted, n=1_000_000, p=20, k=4, target=5),
    Case("solve with weights", weighted, n=200_000, p=256, k=16, target=2),
    Case("solve with weights", weighted, n=100_000, p=100, dtype=F32),
    Case("solve with weights", weighted, n=8_000, p=2_000, k=200, target=1.2),
    Case("solve on int8", integers, n=1_000, p=20_000),
    Case("solve on int8", integers, n=50_000, p=300),
    Case("solve at alpha 0", least_squares, n=50_000, p=50, condition=1e7),
    Case("solve at alpha 0", least_squares, n=2_000, p=400, condition=1e7),
    Case("factorize, then each target", in_turn, n=5_000, p=1_000, k=30, target=1.1),
    Case("factorize, then each target", in_turn, n=300, p=5_000, k=30),
    Case("factorize, then each target", in_turn, n=200, p=20, k=100),
    Case("System.leverage", leverage, n=20_000, p=200),
    Case("solve at alpha 0", ill_conditioned, n=200_000, p=64, condition=1e7, at_most=5),
    *(
        Case("solve", variant, n=n, p=p, k=k, change=change, at_most=1.3)
        for n, p, k in [(100, 10, 1), (500_000, 20, 4), (40_000, 256, 16), (500, 20_000, 8)]
        for change in ("one more column", "F order", F32, "intercept")
    ),
]
