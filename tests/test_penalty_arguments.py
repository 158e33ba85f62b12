"""How maximize_evidence reads its penalties, and what it refuses or warns of."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ridgekit as rk
from evidence_reference import differences
from penalty_problems import LAYOUTS, drawn
from problems import assert_close


def test_columns_by_name_position_slice_and_mask(rng):
    X, Y, _ = drawn(rng, 60, 6, 1, LAYOUTS["bands"](6))
    frame, S = pd.DataFrame(X, columns=list("abcdef")), differences(3, 1) + np.diag([1, 2, 3])
    expected = rk.maximize_evidence(X, Y, penalties=[rk.Penalty([0]), rk.Penalty(slice(3, 6), S)])
    labelled = pd.DataFrame(S, list("def"), list("def")).iloc[::-1, [1, 0, 2]]
    for penalties in (
        ["a", rk.Penalty(["d", "e", "f"], S)],
        [rk.Penalty("a"), rk.Penalty(frame.columns[3:], labelled)],
        (own for own in [0, rk.Penalty([-1, -2, -3], S[::-1, ::-1])]),
        [np.arange(6) < 1, pickle.loads(pickle.dumps(rk.Penalty(range(3, 6), S.astype("f"))))],
    ):
        best = rk.maximize_evidence(frame, Y, penalties=penalties)
        assert_close(best.alpha, expected.alpha, 1e-8)
    numbered = frame.set_axis([5, 4, 3, 2, 1, 0], axis=1)
    best = rk.maximize_evidence(numbered, Y, penalties=[5, rk.Penalty([2, 1, 0], S)])
    assert_close(best.alpha, expected.alpha, 1e-8)
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(best)).alpha[0] = 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"penalties": []}, "penalties is empty"),
        ({"penalties": "a"}, r"pass \['a'\]"),
        ({"penalties": {"a": [2.0]}}, r"as Penalty\(columns, matrix\)"),
        ({"penalties": {"a", "b"}}, "a set has none"),
        ({"penalties": [rk.Penalty({"a", "b"}, [1, 2])]}, "is a set"),
        ({"penalties": ["a"], "prior_precision": np.ones(3)}, "not both"),
        ({"penalties": ["a", "z"]}, r"penalties\[1\].columns holds 'z', which is not a column"),
        ({"penalties": [[0, 3]]}, "holds 3, but there are 3"),
        ({"penalties": [[0, -3]]}, "column 'a' more than once"),
        ({"penalties": [slice(3, 5)]}, "is empty"),
        ({"penalties": [slice("a", "b")]}, "a slice takes positions"),
        ({"penalties": [[True, False]]}, "a mask of 2"),
        ({"penalties": [np.eye(3)]}, "must be a slice, positions or names"),
        ({"penalties": [rk.Penalty([0, 1], np.eye(3))]}, r"penalties\[0\].matrix has shape"),
        ({"penalties": [rk.Penalty([0, 1], [[1, 2], [2, 1]])]}, "matrix must be positive semi"),
        ({"penalties": [rk.Penalty([0, 1], [[1, 0.5], [0, 1]])]}, "must be symmetric"),
        ({"penalties": [rk.Penalty([0, 1], [1, np.nan])]}, "must be finite"),
        ({"penalties": [rk.Penalty([0, 1], [1, -1])]}, "positive semi-definite"),
        ({"penalties": [rk.Penalty([0, 1], [0, 0])]}, "is zero"),
        ({"prior_precision": np.zeros(3)}, "is zero"),
        ({"per_target": "yes"}, "per_target"),
        ({"sample_weight": np.ones((20, 2))}, "one weight per row"),
        ({"penalties": ["a", "b"], "sample_weight": np.zeros(20)}, "no row"),
        ({"penalties": ["a", "b"], "sample_weight": np.arange(20) < 1}, "fit every row"),
    ],
)
def test_bad_arguments(rng, arguments, message):
    X = pd.DataFrame(rng.standard_normal((20, 3)), columns=list("abc"))
    with pytest.raises((ValueError, TypeError), match=message):
        rk.maximize_evidence(X, rng.standard_normal((20, 2)), **arguments)


@pytest.mark.parametrize("p", [6, 90])
@pytest.mark.parametrize("penalties", [[slice(1, None)], [slice(1, 3), slice(3, None)]])
def test_bad_data(rng, p, penalties):
    X, Y = (
        rng.standard_normal((20, p)),
        pd.DataFrame(rng.standard_normal((20, 2)), columns=["u", "v"]),
    )
    arguments = {"penalties": penalties, "fit_intercept": True}
    with pytest.raises(ValueError, match=r"column 1 \('v'\) of Y, the target is constant"):
        rk.maximize_evidence(X, Y.assign(v=2 * X[:, 0] + 1), per_target=True, **arguments)
    with pytest.raises(ValueError, match="collinear"):
        rk.maximize_evidence(X, Y.assign(v=Y["u"]), **arguments)
    with pytest.raises(ValueError, match="does not vary"):
        rk.maximize_evidence(np.where(np.arange(p) > 0, 1, X), Y, **arguments)
    X[7, 4] = np.inf
    with pytest.raises(ValueError, match="row 7, column 4"):
        rk.maximize_evidence(X, Y, **arguments)


@pytest.mark.parametrize("shape", [(50, 8), (12, 60)])
def test_an_exact_fit_warns(rng, shape):
    X = rng.standard_normal(shape)
    X[-3:] = X[:3]
    y = X @ rng.standard_normal(shape[1])
    with pytest.warns(RuntimeWarning, match="least alphas"):
        best = rk.maximize_evidence(X, y, penalties=[slice(0, 4), slice(4, None)])
    assert_close(best.predict(X), y, 1e-8)


def test_penalties_that_the_data_cannot_tell_apart(rng):
    X, Y, _ = drawn(rng, 80, 10, 1, [rk.Penalty(slice(None))])
    X[:, 9] = 0
    one = rk.maximize_evidence(X[:, :9], Y, fit_intercept=True)
    with pytest.warns(RuntimeWarning, match=r"alpha of penalties\[2\], whose columns are empty"):
        best = rk.maximize_evidence(X, Y, penalties=[slice(9), slice(9), [9]], fit_intercept=True)
    assert best.alpha[:2].sum() == pytest.approx(one.alpha, rel=1e-7)
    assert best.penalty_dof[2] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("n", "p"), [(90, 12), (40, 150)])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e5])
@pytest.mark.parametrize("noise", [1, 1e-7])
def test_a_spanned_penalty_leaves_the_model_without_it(rng, n, p, scale, noise):
    X = rng.standard_normal((n, p))
    X[-9:, 4:] = X[:9, 4:]
    y = X @ rng.standard_normal(p) + noise * rng.standard_normal(n)
    spanned = scale * (X[:, :4] @ rng.standard_normal((4, 3)) + 1)
    whole, arguments = np.hstack([X, spanned]), {"fit_intercept": True}
    expected = rk.maximize_evidence(X, y, penalties=[slice(4, p)], **arguments)
    with pytest.warns(RuntimeWarning, match=r"alpha of penalties\[0\], .* spanned"):
        best = rk.maximize_evidence(whole, y, penalties=[slice(p, None), slice(4, p)], **arguments)
    assert best.alpha[1] == pytest.approx(expected.alpha[0], rel=1e-5)
    assert best.log_evidence == pytest.approx(expected.log_evidence, abs=1e-5)
    assert_close(best.coef[:p], expected.coef, 1e-6)
    if noise == 1:
        np.testing.assert_allclose(best.coef_std[:p], expected.coef_std, rtol=1e-5)


@pytest.mark.parametrize(("n", "p"), [(90, 12), (40, 150)])
@pytest.mark.parametrize("count", [1, 2])
def test_penalties_that_are_all_spanned(rng, n, p, count):
    X = rng.standard_normal((n, 4)) @ rng.standard_normal((4, p))
    penalties = np.array_split(np.arange(4, p), count)
    with pytest.raises(ValueError, match="beyond what its unpenalised part fits"):
        rk.maximize_evidence(X, rng.standard_normal(n), penalties=penalties)


def test_a_summary_says_that_the_noise_was_learned(rng):
    X, groups = rng.standard_normal((60, 2)), np.arange(60) % 6
    y = 5 * X[:, 0] + groups + rng.standard_normal(60)
    for fit in (rk.maximize_evidence(X, y), rk.pool_groups(X, y, groups).pooled):
        assert "learned" in str(pickle.loads(pickle.dumps(fit)).summary()).splitlines()[0]
