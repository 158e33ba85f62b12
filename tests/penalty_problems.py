"""Problems with several penalties, and the check that a fit is at the peak of their evidence."""

import numpy as np
import pytest

import ridgekit as rk
from evidence_reference import differences, embedded, evidence
from problems import assert_close

LAYOUTS = {
    "bands": lambda p: [rk.Penalty(slice(0, p // 3)), rk.Penalty(slice(p // 3, p))],
    "bands and covariates": lambda p: [
        rk.Penalty(np.arange(2, p, 2), np.linspace(1, 3, len(range(2, p, 2)))),
        rk.Penalty(np.arange(3, p, 2)),
    ],
    "nested bands": lambda p: [rk.Penalty(slice(1, p)), rk.Penalty(slice(p // 2, p))],
    "smooths": lambda p: [
        rk.Penalty(slice(0, p // 2), differences(p // 2)),
        rk.Penalty(np.arange(p - 1, p // 2, -1), differences(p - 1 - p // 2, 1)),
    ],
    "smooth and small": lambda p: [
        rk.Penalty(slice(0, p - 4), differences(p - 4)),
        rk.Penalty(slice(2, p)),
    ],
    "surface": lambda p: [
        rk.Penalty(slice(0, p), np.kron(differences(6), np.eye(p // 6))),
        rk.Penalty(slice(0, p), np.kron(np.eye(6), differences(p // 6, 1))),
    ],
    "one smooth": lambda p: [rk.Penalty(slice(1, p), differences(p - 1))],
    "one band": lambda p: [rk.Penalty(slice(3, p))],
}


def drawn(rng, n, p, k, penalties):
    """From the prior, so that no alpha is likely to be infinite."""
    matrices = [embedded(penalty, p) for penalty in penalties]
    values, vectors = np.linalg.eigh(sum(8.0**j * S for j, S in enumerate(matrices)))
    scales = np.where(values > 1e-9, values, 1) ** -0.5
    X = rng.standard_normal((n, p)) + rng.standard_normal(p)
    signal = X @ vectors @ (scales[:, None] * rng.standard_normal((p, k)))
    noise = rng.standard_normal((n, k)) @ (np.eye(k) + 0.4)
    return X, signal + (2 if n > p else 5) * noise + 3, matrices


def assert_at_the_peak(best, X, Y, matrices, tolerance=1e-6, **arguments):
    alphas = np.atleast_1d(best.alpha)
    expected = evidence(X, Y, matrices, alphas, **arguments)
    np.testing.assert_allclose(expected.gradient, 0, atol=tolerance)
    np.testing.assert_allclose(best.penalty_dof, expected.penalty_dof, atol=tolerance)
    assert best.log_evidence == pytest.approx(expected.value, abs=tolerance)
    assert_close(best.noise_precision, expected.noise_precision, tolerance)
    G, precision = best.noise_precision, sum(a * S for a, S in zip(alphas, matrices, strict=True))
    fit = rk.posterior(
        X, Y, 1, prior_precision=precision, noise_precision=G, prior_target_precision=G, **arguments
    )
    for name in ("coef", "intercept", "coef_std", "intercept_std", "effective_dof"):
        assert_close(getattr(best, name), getattr(fit, name), tolerance)
    assert_close(best.predict_std(X[:5]), fit.predict_std(X[:5]), tolerance)
