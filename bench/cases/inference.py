"""Standard errors and samples."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

import data
import peers
import ridgekit as rk
from case import Case, Race, against_itself


def tall_errors(X, Y):
    covariance = np.linalg.inv(peers.add_to_diagonal(X.T @ X, 1.0))
    return covariance @ (X.T @ Y), covariance


def tall(rng, n, p, k=1, dtype="float64"):
    X, Y = data.regression(rng, n, p, k, dtype)

    def ours():
        fit = rk.posterior(X, Y, 1.0, noise_precision=1.0)
        return fit.coef, fit.coef_std.reshape(p, k)[:, 0]

    def numpy():
        coef, covariance = tall_errors(X, Y)
        return coef, np.sqrt(covariance.diagonal())

    return Race(ours, {"NumPy": numpy}, **peers.direct_cost(n, p, k, dtype))


def wide(rng, n, p, new_rows=0):
    (X, y), new = data.regression(rng, n, p), data.features(rng, new_rows, p)

    def ours():
        fit = rk.posterior(X, y, 1.0, noise_precision=1.0)
        return fit.coef, fit.coef_std, fit.predict_std(new) if new_rows else 0

    def numpy():
        root = np.linalg.inv(np.linalg.cholesky(peers.add_to_diagonal(X @ X.T, 1.0)))
        whitened = root @ X
        seen = new @ whitened.T
        of_rows = np.einsum("ij,ij->i", new, new) - np.einsum("ij,ij->i", seen, seen)
        of_coef = 1 - np.einsum("ij,ij->j", whitened, whitened)
        return root @ y @ whitened, of_coef**0.5, of_rows**0.5 if new_rows else 0

    return Race(ours, {"NumPy": numpy})


def predict_std(rng, n, p):
    X, y = data.regression(rng, 3 * p, p)
    fit, new = rk.posterior(X, y, 1.0, noise_precision=1.0), data.features(rng, n, p)
    root = np.linalg.cholesky(tall_errors(X, y)[1])

    def numpy():
        whitened = new @ root
        return np.sqrt(np.einsum("ij,ij->i", whitened, whitened))

    return Race(lambda: fit.predict_std(new), {"NumPy": numpy})


def sample(rng, p, draws):
    """The draws differ, so they are checked through their whitened mean square."""
    X, y = data.regression(rng, 3 * p, p)
    fit = rk.posterior(X, y, 1.0, noise_precision=1.0)
    coef, covariance = tall_errors(X, y)
    root = np.linalg.cholesky(covariance)
    whitened = solve_triangular(root, (fit.sample(5_000, rng=rng) - coef).T, lower=True)
    np.testing.assert_allclose(np.mean(whitened**2), 1, atol=0.05)
    return Race(
        lambda: fit.sample(draws, rng=rng),
        {"NumPy": lambda: coef + rng.standard_normal((draws, p)) @ root.T},
        same_answer=False,
    )


def errors_beside_solve(rng, n, p):
    (X, y), weights = data.regression(rng, n, p), data.weights(rng, n)
    return against_itself(
        lambda: rk.posterior(X, y, 1.0, sample_weight=weights).coef_std,
        "solve",
        lambda: rk.solve(X, y, 1.0, sample_weight=weights).coef,
    )


def panel(rng, n, firms, years):
    import pandas as pd
    import pyfixest

    X, y = data.regression(rng, n, 5)
    firm, year = rng.permutation(n) % firms, rng.permutation(n) % years
    y = y + rng.standard_normal(firms)[firm] + rng.standard_normal(years)[year]
    frame = pd.DataFrame(X, columns=list("abcde"))
    frame = frame.assign(firm=pd.Categorical(firm), year=pd.Categorical(year))
    whole, counting = frame.assign(y=y, firm=firm, year=year), pyfixest.ssc(k_fixef="full")

    def ours():
        fit = rk.posterior(frame, y, 0, fit_intercept=True, errors=rk.Clustered(frame.firm))
        return fit.coef[:5], fit.coef_std[:5]

    def peer():
        model = "y ~ a + b + c + d + e | firm + year"
        fit = pyfixest.feols(
            model, whole, vcov={"CRV1": "firm"}, ssc=counting, lean=True, copy_data=False
        )
        return fit.coef().to_numpy(), fit.se().to_numpy()

    peer()  # its first call takes seconds
    # pyfixest removes the effects by an iteration.
    return Race(ours, {"pyfixest": peer}, tolerance=1e-5)


def robust(rng, n, p, errors, k=1, dtype="float64"):
    X, Y = data.regression(rng, n, p, k, dtype)
    kinds = {
        "clustered": rk.Clustered(np.arange(n) % max(n // 100, 2)),
        "20 lags": rk.NeweyWest(20),
    }
    errors = kinds.get(errors, errors)
    return against_itself(
        lambda: rk.posterior(X, Y, 1.0, fit_intercept=True, errors=errors).coef_std,
        "classical",
        lambda: rk.posterior(X, Y, 1.0, fit_intercept=True).coef_std,
    )


def autoregression(rng, n, p, dtype="float64"):
    X, y = data.regression(rng, n, p, 1, dtype)
    return against_itself(
        lambda: rk.solve(X, y, 1.0, fit_intercept=True, sample_covariance=rk.AR1(0.7)).coef,
        "independent rows",
        lambda: rk.solve(X, y, 1.0, fit_intercept=True).coef,
    )


def correlated(rng, n, p):
    X, y = data.regression(rng, n, p)
    places = rng.random(n)
    covariance = np.exp(-10 * abs(places[:, None] - places)) + np.eye(n)

    def scipy():
        white = solve_triangular(cholesky(covariance, lower=True), np.c_[X, y], lower=True)
        products = white.T @ white
        return np.linalg.solve(peers.add_to_diagonal(products[:p, :p], 1.0), products[:p, p])

    return Race(lambda: rk.solve(X, y, 1.0, sample_covariance=covariance).coef, {"SciPy": scipy})


ERRORS = "posterior with coef_std"
CASES = [
    Case(ERRORS, tall, n=100, p=10),
    Case(ERRORS, tall, n=500_000, p=20),
    Case(ERRORS, tall, n=20_000, p=300, dtype="float32"),
    Case(ERRORS, tall, n=5_000, p=100, k=300),
    Case(ERRORS, tall, n=1_500, p=1_000),
    Case(ERRORS, wide, n=30, p=300),
    Case(ERRORS, wide, n=300, p=10_000, target=1.2),
    Case("posterior with predict_std", wide, n=300, p=10_000, new_rows=300, target=1.2),
    Case("predict_std", predict_std, n=1, p=50),
    Case("predict_std", predict_std, n=50_000, p=100),
    Case("Posterior.sample", sample, p=10, draws=1),
    Case("Posterior.sample", sample, p=200, draws=5_000),
    Case(ERRORS, errors_beside_solve, n=20_000, p=300, at_most=1.5),
    Case("panel with clustered errors", panel, n=200_000, firms=5_000, years=20, target=2),
    Case("robust errors", robust, n=1_000_000, p=20, errors="HC1", at_most=3),
    Case("robust errors", robust, n=500_000, p=20, errors="clustered"),
    Case("robust errors", robust, n=500_000, p=20, errors="20 lags"),
    Case("robust errors", robust, n=20_000, p=300, errors="HC3", dtype="float32"),
    Case("robust errors", robust, n=300, p=10_000, errors="HC1"),
    Case("AR1 rows", autoregression, n=1_000_000, p=20, at_most=2),
    Case("AR1 rows", autoregression, n=20_000, p=300, dtype="float32"),
    Case("sample_covariance", correlated, n=2_000, p=20),
]
