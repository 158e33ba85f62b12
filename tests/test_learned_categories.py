"""maximize_evidence with penalties on categorical columns, which are random effects."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import SplineTransformer

import ridgekit as rk
from evidence_reference import differences
from problems import assert_close


def panel(rng, n, sizes):
    codes = {name: rng.integers(size, size=n) for name, size in zip("abc", sizes, strict=False)}
    X = pd.DataFrame({"x": rng.standard_normal(n) + 5, **codes}).astype(
        dict.fromkeys(codes, "category")
    )
    effects = sum(rng.standard_normal((own.max() + 1, 2))[own] for own in codes.values())
    return X, effects + X[["x"]].to_numpy() + rng.standard_normal((n, 2))


def test_crossed_categories_match_lme4(isa, table):
    data = table("gapminder")
    X = data[["country", "year"]].astype("category").assign(income=np.log(data["gdpPercap"]))
    best = rk.maximize_evidence(
        X, data["lifeExp"], penalties=["country", "year"], fit_intercept=True
    )
    found = [best.intercept, best.intercept_std, best.coef[-1], best.coef_std[-1]]
    np.testing.assert_allclose(found, [38.81761, 2.613469, 2.531849, 0.2470646], rtol=1e-4)
    np.testing.assert_allclose(best.noise_variance / best.alpha, [75.35076, 26.75261], rtol=1e-4)
    assert best.noise_variance == pytest.approx(11.85455, rel=1e-5)


@pytest.mark.parametrize("names", ["a", "b", "ab", "abx", "bc"])
@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("per_target", [False, True])
def test_categories_match_their_dummies(backend, rng, names, k, per_target):
    X, Y = panel(rng, 900, (150, 9, 4))
    arguments = {"fit_intercept": True, "per_target": per_target}
    if k > 1:
        arguments["sample_weight"] = rng.uniform(0.5, 2, len(X))
    best = rk.maximize_evidence(X, Y[:, :k], penalties=list(names), **arguments)
    is_kept = best.coef_std[:, 0] > 0
    owners = np.array([name[0] for name in best.feature_names])[is_kept]
    dummies = pd.get_dummies(X).to_numpy(float)[:, is_kept]
    penalties = [owners == name for name in names]
    expected = rk.maximize_evidence(dummies, Y[:, :k], penalties=penalties, **arguments)
    for name in ("alpha", "penalty_dof", "log_evidence", "noise_precision", "intercept_std"):
        assert_close(getattr(best, name), getattr(expected, name), 1e-7)
    assert_close(best.coef[is_kept], expected.coef, 1e-7)
    assert_close(best.coef_std[is_kept], expected.coef_std, 1e-7)


@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("library", [pd, pl])
def test_a_new_level_has_the_learned_variance(rng, per_target, library):
    X, Y = panel(rng, 400, (20, 8))
    X = X.astype({"a": str, "b": str})
    new = X[:1].assign(a="new")
    if library is pl:
        X, new = (
            pl.DataFrame(own.to_dict("list")).cast({pl.String: pl.Categorical}) for own in (X, new)
        )
    else:
        X, new = (own.astype({"a": "category", "b": "category"}) for own in (X, new))
    best = rk.maximize_evidence(X, Y, penalties=["a", "b"], per_target=per_target)
    best = pickle.loads(pickle.dumps(best))
    row = np.array([[name == f"b={new['b'][0]}" for name in best.feature_names]], float)
    row[0, 0] = new["x"][0]
    assert_close(best.predict(new), best.predict(row), 1e-12)
    variances = best.predict_std(row) ** 2 + best.noise_variance / best.alpha[0]
    assert_close(best.predict_std(new) ** 2, variances, 1e-10)


@pytest.mark.parametrize("names", [["a"], []])
@pytest.mark.parametrize("has_constant", [False, True])
@pytest.mark.parametrize("per_target", [False, True])
def test_a_smooth_beside_a_large_category(rng, names, has_constant, per_target):
    frame, Y = panel(rng, 1500, (160,))
    first = int(not has_constant)
    splines = SplineTransformer(n_knots=8).fit_transform(frame[["x"]])[:, first:]
    Y += np.sin(3 * frame[["x"]].to_numpy())
    X = pd.DataFrame(splines).add_prefix("s").assign(a=frame["a"])
    smooth = rk.Penalty(slice(0, 10 - first), differences(10)[first:, first:])
    dummies = np.hstack([splines, pd.get_dummies(frame["a"], drop_first=not names)])
    arguments = {"fit_intercept": True, "per_target": per_target}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if has_constant else "error", rk.RankWarning)
        best = rk.maximize_evidence(X, Y, penalties=[smooth, *names], **arguments)
        penalties = [smooth, slice(10 - first, None)][: 1 + len(names)]
        expected = rk.maximize_evidence(dummies, Y, penalties=penalties, **arguments)
    is_kept = best.coef_std[:, 0] > 0
    assert best.rank_deficient == has_constant
    assert_close(best.alpha, expected.alpha, 1e-7)
    assert_close(best.coef[is_kept], expected.coef, 1e-7)
    assert_close(best.intercept, expected.intercept, 1e-7)
    assert_close(best.predict_std(X), expected.predict_std(dummies), 1e-7)
    np.testing.assert_allclose(best.coef_std[is_kept], expected.coef_std, 1e-6)
    np.testing.assert_allclose(best.intercept_std, expected.intercept_std, 1e-6)


@pytest.mark.parametrize("n_firms", [12, 400])
def test_industries_beside_unpenalised_firms(rng, n_firms):
    firm, day = np.arange(4000) % n_firms, rng.integers(9, size=4000)
    X = pd.DataFrame({"firm": firm, "industry": firm % 4, "day": day}).astype("category")
    y = rng.standard_normal(n_firms)[firm] + rng.standard_normal(9)[day] + rng.standard_normal(4000)
    expected = rk.maximize_evidence(X[["firm", "day"]], y, penalties=["day"], fit_intercept=True)
    with pytest.warns(RuntimeWarning, match=r"alpha of penalties\[0\]"):
        best = rk.maximize_evidence(X, y, penalties=["industry", "day"], fit_intercept=True)
    assert best.alpha[1] == pytest.approx(expected.alpha[0], rel=1e-6)
    np.testing.assert_allclose(best.coef_std[:n_firms], expected.coef_std[:-9], rtol=1e-5)
    with pytest.raises(ValueError, match="does not depend on alpha"):
        rk.maximize_evidence(X, y, penalties=["industry"], fit_intercept=True)


@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("count", [1, 2])
def test_a_large_category_with_a_prior_mean_and_gaps(rng, per_target, count):
    codes, X = rng.integers(150, size=900), rng.standard_normal((900, 3))
    X = np.hstack([np.eye(150)[codes], X])
    mean, weights = rng.standard_normal((153, 2)), rng.uniform(0.5, 2, 900)
    Y = X @ (mean + rng.standard_normal((153, 2))) + rng.standard_normal((900, 2))
    Y[5] = np.nan
    arguments = {"prior_mean": mean, "sample_weight": weights, "per_target": per_target}
    arguments |= {"penalties": [slice(150), slice(150, None)][:count], "nan_policy": "omit"}
    best, dense = (rk.maximize_evidence(rows, Y, **arguments) for rows in (sp.csr_array(X), X))
    assert "elimination" in best.method
    for name in ("alpha", "coef", "coef_std", "r_squared", "log_evidence"):
        assert_close(getattr(best, name), getattr(dense, name), 1e-7)


def test_a_level_for_each_row_is_a_second_noise(rng):
    codes = np.arange(60) % 6
    X = pd.DataFrame({"firm": codes, "row": np.arange(60)}).astype("category")
    y = rng.standard_normal(6)[codes] + rng.standard_normal(60)
    arguments = {"fit_intercept": True, "nan_policy": "omit"}
    for target in (y, np.where(np.arange(60) < 3, np.nan, y)):
        with pytest.warns(RuntimeWarning, match="'row' of X has a level for each row"):
            rk.maximize_evidence(X, target, penalties=["firm", "row"], **arguments)
    # Known differences in the noise tell the two apart, as in a meta-analysis.
    weights = np.geomspace(0.1, 10, 60)
    y += rng.standard_normal(60) / np.sqrt(weights)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rk.maximize_evidence(X, y, penalties=["firm", "row"], sample_weight=weights, **arguments)
