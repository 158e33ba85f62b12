"""Standard errors where a prior leaves some columns or targets free."""

from functools import partial

import numpy as np
import pytest

import ridgekit as rk
from differential.checks import observe
from differential.functions import check_posterior
from differential.generate import Draw
from problems import assert_close


def check(X, Y, alpha, **model):
    check_posterior(Draw([0]), X, Y, alpha, model, partial(rk.posterior, X, Y, alpha, **model))


@pytest.mark.parametrize("offset", [1e4, 1e5, 1.7e9])
def test_wide_errors_survive_means_that_a_free_column_takes_out(rng, offset):
    for _ in range(20):
        X = rng.standard_normal((5, 8))
        X[:, :4] += offset * rng.uniform(1, 8, 4)
        prior = 10 ** rng.uniform(-2, 3, 8) * [0, 1, 1, 1, 0, 0, 1, 1]
        model = {"fit_intercept": False, "prior_precision": prior, "noise_precision": 1.0}
        check(X, rng.standard_normal((5, 1)), 0.01, **model)


def test_a_penalised_column_takes_no_part_in_a_dependence_of_free_ones(rng):
    for _ in range(20):
        X, Y = rng.standard_normal((2, 5)) + 1.7e9 * np.array([0, 1, 0, 1, 1]), np.ones((2, 1))
        fit, _ = observe(rk.posterior, X, Y, 1e-10, prior_precision=np.eye(5)[2], noise_precision=1)
        # The free columns explain both rows, which leaves this one its prior.
        assert fit.coef_std[2, 0] == pytest.approx(1e5, rel=1e-4)


def test_a_free_target_leaves_another_intercept_determined_under_row_noise(rng):
    for _ in range(20):
        X, roots = rng.standard_normal((5, 7)), rng.standard_normal((5, 2, 4))
        X[:, 1::2] = X[:, :-1:2] + 1e-4 * X[:, 1::2]
        X = (X + 1.7e9 * np.array([1, 1, 0, 0, 1, 1, 1])) * 10 ** rng.uniform(-3, 3, 7)
        model = {"fit_intercept": True, "noise_covariance": roots @ roots.transpose(0, 2, 1)}
        fit, _ = observe(rk.posterior, X, rng.standard_normal((5, 2)), [0, 0.25], **model)
        assert np.isfinite(fit.intercept_std).tolist() == [False, True]


def test_an_alpha_of_zero_cuts_the_only_tie(rng):
    X, Y = rng.standard_normal((20, 3)), rng.standard_normal((20, 2))
    model = {"sample_weight": rng.uniform(1, 2, (20, 2)), "noise_precision": 1.0}
    tied = rk.posterior(X, Y, [0, 2], prior_target_precision=[[1, -1], [-1, 1]], **model)
    apart = rk.posterior(X, Y, [0, 2], **model)
    assert tied.method == apart.method
    assert_close(tied.coef_std, apart.coef_std, 1e-14)
