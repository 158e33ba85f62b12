"""The tridiagonal eigensolver, on the spectra that are known to trouble such solvers."""

import numpy as np
import pytest
import scipy.linalg

from ridgekit import _native

EPSILON = np.finfo(float).eps


def with_spectrum(rng, values):
    rotation = np.linalg.qr(rng.standard_normal((len(values), len(values))))[0]
    form = scipy.linalg.hessenberg(rotation * values @ rotation.T)
    return np.diag(form), np.append(np.diag(form, -1), 0)


def glued_wilkinson(n, glue):
    position = np.arange(n) % 21
    return np.abs(position - 10.0), np.where(position == 20, glue, 1.0)


def scattered(rng, n, decades):
    return rng.standard_normal(n) * 10 ** rng.uniform(-decades, 0, n)


MATRICES = {
    "random": lambda rng, n: rng.standard_normal((2, n)),
    "zero": lambda rng, n: np.zeros((2, n)),
    "diagonal": lambda rng, n: (rng.integers(-3, 3, n) * 1.0, np.zeros(n)),
    "second differences": lambda rng, n: (np.full(n, 2.0), -np.ones(n)),
    "nearly the identity": lambda rng, n: (np.ones(n), 1e-14 * rng.standard_normal(n)),
    "Clement": lambda rng, n: (np.zeros(n), np.sqrt(np.arange(1, n + 1) * np.arange(n)[::-1])),
    "Wilkinson": lambda rng, n: (np.abs(np.arange(n) - n // 2) * 1.0, np.ones(n)),
    "glued tightly": lambda rng, n: glued_wilkinson(n, 1e-4),
    "glued loosely": lambda rng, n: glued_wilkinson(n, 1e-12),
    "graded": lambda rng, n: (np.geomspace(1, 1e-30, n), np.geomspace(0.5, 1e-30, n)),
    "scattered": lambda rng, n: (scattered(rng, n, 16), scattered(rng, n, 16)),
    "underflowing": lambda rng, n: (np.zeros(n), scattered(rng, n, 320)),
    "rank one": lambda rng, n: with_spectrum(rng, np.arange(n) == 0),
    "geometric": lambda rng, n: with_spectrum(rng, np.geomspace(1, 1e-17, n)),
    "clustered": lambda rng, n: with_spectrum(
        rng, rng.integers(-2, 3, n) + scattered(rng, n, 16) / 1e6
    ),
}


def eigensystem(diagonal, off_diagonal):
    found = _native.core.tridiagonal_eigensystem(diagonal, off_diagonal)
    return found["values"], found["vectors"]


def errors(diagonal, off_diagonal, values, vectors):
    """Of the orthogonality and the residuals, which bound the eigenvalues', in units of epsilon."""
    links = off_diagonal[:-1]
    matrix = np.diag(diagonal) + np.diag(links, 1) + np.diag(links, -1)
    norm = np.abs(matrix).sum(axis=1).max() or 1.0
    return (
        np.abs(vectors.T @ vectors - np.eye(len(values))).max() / EPSILON,
        np.linalg.norm((matrix @ vectors - vectors * values) / norm, axis=0).max() / EPSILON,
    )


@pytest.mark.parametrize("name", MATRICES)
def test_errors_are_at_the_level_of_rounding(rng, backend, name):
    for n in (1, 2, 3, 16, 17, 33, 100, 259):
        matrix = MATRICES[name](rng, n)
        values, vectors = eigensystem(*matrix)
        assert (np.diff(values) >= 0).all()
        assert np.max(errors(*matrix, values, vectors)) < 20 + 2 * np.sqrt(n), n


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**-500, 2.0**500, 2.0**1020])
def test_the_scale_changes_no_digit(rng, isa, scale):
    matrix = rng.uniform(1, 2, (2, 70))
    values, vectors = eigensystem(*matrix)
    scaled = eigensystem(*(scale * matrix))
    np.testing.assert_array_equal(scaled[0], scale * values)
    np.testing.assert_array_equal(scaled[1], vectors)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_refused(value):
    with pytest.raises(ValueError, match="did not converge"):
        _native.core.tridiagonal_eigensystem(np.append(np.ones(40), value), np.ones(41))
