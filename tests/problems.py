"""Random problems that cover the model, and the comparison with the reference."""

import contextlib
import warnings

import numpy as np

import reference
import ridgekit as rk


def definite(rng, size, *stack):
    root = rng.standard_normal((*stack, size, size + 3))
    return root @ np.swapaxes(root, -1, -2) / (size + 3) + 0.2 * np.eye(size)


def laplacian(size):
    difference = np.diff(np.eye(size), axis=0)
    return difference.T @ difference


def regression(rng, n, p, k):
    X = rng.standard_normal((n, p)) + 0.3
    return X, X @ rng.standard_normal((p, k)) + rng.standard_normal((n, k)) + 1


def with_zeros(values, step=3):
    values[1::step] = 0
    return values


# Each makes model arguments from (rng, n, p, k).
MODELS = {
    "plain": lambda rng, n, p, k: {},
    "weights": lambda rng, n, p, k: {"sample_weight": with_zeros(rng.uniform(0.5, 2, n), 7)},
    "alpha per target": lambda rng, n, p, k: {"alpha": rng.uniform(0.1, 9, k)},
    "diagonal": lambda rng, n, p, k: {
        "noise_covariance": rng.uniform(0.5, 2, k),
        "prior_precision": rng.uniform(0.5, 2, p),
        "prior_target_precision": rng.uniform(0.5, 2, k),
        "prior_mean": rng.standard_normal((p, k)),
    },
    "free features": lambda rng, n, p, k: {
        "prior_precision": with_zeros(rng.uniform(0.5, 2, p), max(p // 2, 2)),
        "sample_weight": rng.uniform(0.5, 2, n),
    },
    "smoothing": lambda rng, n, p, k: {
        "prior_precision": laplacian(p),
        "prior_mean": rng.standard_normal((p, k)),
        "alpha": rng.uniform(0.1, 9, k),
    },
    "kronecker": lambda rng, n, p, k: {
        "noise_precision": definite(rng, k),
        "prior_target_precision": definite(rng, k),
        "prior_mean": rng.standard_normal((p, k)),
        "sample_weight": rng.uniform(0.5, 2, n),
    },
    "kronecker, all full": lambda rng, n, p, k: {
        "noise_covariance": definite(rng, k),
        "prior_target_precision": definite(rng, k),
        "prior_precision": definite(rng, p),
        "alpha": rng.uniform(0.1, 9, k),
    },
    "entry weights": lambda rng, n, p, k: {
        "sample_weight": rng.uniform(0.5, 2, (n, 2))[:, np.arange(k) % 2],
        "noise_precision": rng.uniform(0.5, 2, k),
        "prior_mean": rng.standard_normal((p, k)),
    },
    "entry weights, tied": lambda rng, n, p, k: {
        "sample_weight": rng.uniform(0.5, 2, (n, k)),
        "prior_target_precision": definite(rng, k),
    },
    "precision per row": lambda rng, n, p, k: {
        "noise_precision": definite(rng, k, n),
        "prior_mean": rng.standard_normal((p, k)),
    },
    "covariance per row": lambda rng, n, p, k: {
        "noise_covariance": definite(rng, k, n),
        "sample_weight": rng.uniform(0.5, 2, n),
        "prior_precision": definite(rng, p),
        "prior_target_precision": definite(rng, k),
    },
}


def model_arguments(name, rng, n, p, k, **more):
    return {"alpha": 0.7, **MODELS[name](rng, n, p, k), **more}


def assert_close(actual, expected, tolerance=1e-10):
    """Relative to the largest expected value."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape
    size = np.abs(np.nan_to_num(expected)).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * size)


def assert_same_fit(fit, coef, intercept, tolerance=1e-10):
    assert fit.coef.shape == coef.shape
    assert_close(np.append(fit.coef, fit.intercept), np.append(coef, intercept), tolerance)


def check_solve(X, Y, **arguments):
    fit = rk.solve(X, Y, **arguments)
    tolerance = 1e-7 if fit.coef.dtype == np.float32 else 1e-10
    assert_same_fit(fit, *reference.solve(X, Y, **arguments), tolerance)
    return fit


@contextlib.contextmanager
def one_rank_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    assert [warning.category for warning in caught] == [rk.RankWarning]


LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda a: np.repeat(np.repeat(a, 2, 0), 3, -1)[::2][..., ::3],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
}


def assert_member(result, i, X, Y, tolerance=1e-9, **arguments):
    """Problem i of a batch equals the reference, and its errors equal those of `posterior`."""
    coef, intercept = reference.solve(X, Y, **arguments)
    assert result.coef[i].shape == coef.shape
    assert_close(
        np.append(result.coef[i], result.intercept[i]), np.append(coef, intercept), tolerance
    )
    if result.coef_std is not None:
        alone = rk.posterior(X, Y, **arguments)
        for name in ("coef_std", "intercept_std", "noise_variance", "rss", "residual_dof"):
            if getattr(alone, name) is None:
                assert getattr(result, name) is None
            else:
                assert_close(getattr(result, name)[i], getattr(alone, name), tolerance)
