"""Wide problems whose columns have means far beyond their spreads, against extended precision."""

import zlib

import numpy as np
import pytest

from differential import functions, many
from differential.generate import Draw


def seed_of(trial, number):
    return [21, zlib.crc32(trial.__name__.encode()), number]


@pytest.mark.parametrize(
    ("trial", "number"),
    [
        pytest.param(functions.correlated, 5597, id="a faint prior keeps the light rows"),
        pytest.param(functions.correlated, 1253, id="the row space has no origin of X"),
        pytest.param(many.solve_groups, 3466, id="later columns explain a small remainder"),
    ],
)
def test_large_means_cost_no_direction(trial, number):
    trial(Draw(seed_of(trial, number)))


def test_a_rank_deficient_alpha_does_not_spoil_the_rest_of_its_path():
    class WithFaintAlpha(Draw):
        def alphas(self, *counts):
            return np.append(1e-6, super().alphas(*counts))

    functions.correlated(WithFaintAlpha(seed_of(functions.correlated, 5597)))
