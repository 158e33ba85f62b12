from functools import partial

import numpy as np
import pytest
from scipy.linalg import cho_factor, cho_solve
from sklearn.linear_model import Ridge

import peers
import ridgekit as rk
from workloads import normal_equations_cost, regression


def scikit_learn(X, Y, weights):
    return Ridge(1.0, fit_intercept=False).fit(X, Y, weights).coef_.T


def test_tiny(race, rng):
    X, y, weights = regression(rng, 100, 10, 1)
    race(
        "solve 100 × 10",
        lambda: rk.solve(X, y, 1.0, sample_weight=weights).coef,
        {"NumPy": lambda: peers.normal_equations(X, y, weights, 1.0)},
        3,
        **normal_equations_cost(100, 10, 1),
    )


@pytest.mark.parametrize(
    ("n", "p", "k", "target"),
    [(1_000_000, 20, 4, 5), (200_000, 256, 16, 2), (8_000, 2_000, 200, 1.2)],
)
def test_tall(race, rng, n, p, k, target):
    X, Y, weights = regression(rng, n, p, k)
    blocked = partial(peers.symmetric_blocks, X, Y, weights, 1.0)
    race(
        f"solve {n:,} × {p:,}, k = {k}",
        lambda: rk.solve(X, Y, 1.0, sample_weight=weights).coef,
        {
            "NumPy": partial(blocked, n),
            "NumPy, blocks of 2,048": partial(blocked, 2048),
            "NumPy, blocks of 8,192": partial(blocked, 8192),
            "scikit-learn": partial(scikit_learn, X, Y, weights),
        },
        target,
        **normal_equations_cost(n, p, k),
    )


def test_wide(race, rng):
    X, Y, _ = regression(rng, 500, 20_000, 8)
    race(
        "solve 500 × 20,000, k = 8",
        lambda: rk.solve(X, Y, 1.0).coef,
        {
            "NumPy": lambda: peers.dual_form(X, Y, 1.0),
            "scikit-learn": partial(scikit_learn, X, Y, None),
        },
        1.3,
        **normal_equations_cost(500, 20_000, 8),
    )


def test_wide_with_many_targets(race, rng):
    X, Y, _ = regression(rng, 200, 2_000, 2_000)
    race(
        "solve 200 × 2,000, k = 2,000",
        lambda: rk.solve(X, Y, 1.0).coef,
        {"NumPy": lambda: peers.dual_form(X, Y, 1.0)},
        1.2,
    )


def test_smoothing_prior(race, rng):
    X, y, _ = regression(rng, 200, 2_000, 1)
    differences = np.diff(np.eye(2_000), axis=0)
    prior = differences.T @ differences

    def peer():
        factor = cho_factor(X.T @ X + prior, overwrite_a=True, check_finite=False)
        return cho_solve(factor, X.T @ y, check_finite=False)

    race(
        "solve 200 × 2,000, singular tridiagonal Λ",
        lambda: rk.solve(X, y, 1.0, prior_precision=prior).coef,
        {"SciPy": peer},
        1,
    )


def test_factorize(race, rng):
    X, Y, _ = regression(rng, 5_000, 1_000, 30)
    targets = list(np.ascontiguousarray(Y.T))

    def ours():
        system = rk.factorize(X, 1.0)
        return np.array([system.solve(y).coef for y in targets])

    def peer():
        factor = cho_factor(X.T @ X + np.eye(1_000), overwrite_a=True, check_finite=False)
        return np.array([cho_solve(factor, y @ X, check_finite=False) for y in targets])

    race("factorize 5,000 × 1,000, 30 targets in turn", ours, {"SciPy": peer}, 1.1)


def test_kronecker(race, rng):
    X, Y, _ = regression(rng, 4_000, 1_000, 100)
    G, H = (np.cov(rng.standard_normal((100, 300))) for _ in range(2))
    race(
        "Kronecker 4,000 × 1,000, k = 100",
        lambda: rk.solve(X, Y, 1.0, noise_precision=G, prior_target_precision=H).coef,
        {"NumPy": lambda: peers.two_eigendecompositions(X, Y, G, H, 1.0)},
        1.6,
        **normal_equations_cost(4_000, 1_000, 100),
    )


def test_noise_per_row(race, rng):
    n, p, k = 100_000, 30, 4
    X, Y, _ = regression(rng, n, p, k)
    roots = rng.standard_normal((n, k, 2 * k))
    S = roots @ roots.swapaxes(1, 2)
    forms = {"pairs of targets": peers.noise_per_row, "products": peers.noise_per_row_by_products}
    race(
        "noise per row 100,000 × 30, k = 4",
        lambda: rk.solve(X, Y, 1.0, noise_precision=S).coef,
        {
            f"NumPy, {name}, blocks of {block:,}": partial(form, X, Y, S, 1.0, block)
            for name, form in forms.items()
            for block in (250, 1000, 4000)
        },
        3,
        flops=n * p * (p + 1) * k * (k + 1) / 2,
        n_bytes=X.nbytes + Y.nbytes + S.nbytes,
    )


def test_ill_conditioned(race, rng):
    X, y, weights = regression(rng, 200_000, 64, 1)
    rotation = np.linalg.qr(rng.standard_normal((64, 64)))[0]
    easy, hard = (X * np.geomspace(1, 1 / condition, 64) @ rotation for condition in (10, 1e7))
    race(
        "solve 200,000 × 64 at condition 1e7",
        lambda: rk.solve(hard, y, 0.0, sample_weight=weights).coef,
        {"itself at condition 10": lambda: rk.solve(easy, y, 0.0, sample_weight=weights).coef},
        1 / 5,
        tolerance=None,
    )


@pytest.mark.parametrize("variant", ["odd size", "F order", "float32", "intercept"])
@pytest.mark.parametrize(
    "shape", [(100, 10, 1), (1_000_000, 20, 4), (200_000, 256, 16), (500, 20_000, 8)]
)
def test_neighbourhood(race, rng, shape, variant):
    n, p, k = shape
    X, Y, weights = regression(rng, n, p, k, weighted=n > p)
    other, work = X, 1
    if variant == "odd size":
        other = rng.standard_normal((n, p + 1))
        work = normal_equations_cost(n, p + 1, k)["flops"] / normal_equations_cost(n, p, k)["flops"]
    elif variant != "intercept":
        other = np.asfortranarray(X) if variant == "F order" else X.astype(np.float32)
    centre = variant == "intercept"
    race(
        f"solve {n:,} × {p:,}, {variant}",
        lambda: rk.solve(other, Y, 1.0, sample_weight=weights, fit_intercept=centre).coef,
        {"itself, plain": lambda: rk.solve(X, Y, 1.0, sample_weight=weights).coef},
        1 / (1.3 * work),
        tolerance=None,
    )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_memory(footprint, rng, order, dtype):
    X, y, weights = regression(rng, 1_000_000, 50, 1)
    X = np.asarray(X, dtype, order)
    label = f"solve 1,000,000 × 50, {order} order, {dtype}"
    coef = footprint(label, lambda: rk.solve(X, y, 1.0, sample_weight=weights).coef, 30e6)
    np.testing.assert_allclose(
        coef, peers.symmetric_blocks(X, y[:, None], weights, 1.0, 8192)[:, 0], atol=1e-9
    )
