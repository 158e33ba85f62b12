"""Categorical columns give the fit of their dummies."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import statsmodels.formula.api as smf

import ridgekit as rk
from problems import assert_close, definite, one_rank_warning

NAMES = ["firm=A", "firm=B", "firm=C", "x", "year=9", "year=10"]


@pytest.fixture
def X(rng):
    firms = pd.Categorical(np.array(list("CAB"))[np.arange(36) % 3], list("CZBA"))
    years = pd.Categorical(np.where(np.arange(36) < 15, 10, 9))
    return pd.DataFrame({"firm": firms, "x": rng.standard_normal(36), "year": years})


@pytest.fixture
def Y(rng, X):
    values = dummies(X) @ rng.standard_normal((6, 2)) * 3 + rng.standard_normal((36, 2))
    return pd.DataFrame(values, columns=["y", "z"])


def dummies(X, names=NAMES):
    frame = pd.get_dummies(X, prefix_sep="=").reindex(columns=names, fill_value=0)
    return frame.to_numpy(float)


def with_firm(X, firm):
    return X[:3].assign(firm=pd.Categorical(["A", firm, "B"]))


def test_rock_types_that_are_integers(table):
    jura = table("jura").astype({"Rock": "category"})
    post = rk.posterior(jura[["Rock", "Ni"]], jura["Co"], 0, fit_intercept=True)
    peer = smf.ols("Co ~ C(Rock) + Ni", jura).fit()
    assert post.feature_names == (*(f"Rock={rock}" for rock in sorted(set(jura.Rock))), "Ni")
    assert (post.coef[0], post.coef_std[0], len(post.coef)) == (0, 0, 6)
    assert_close([post.intercept, *post.coef[1:]], peer.params)
    assert_close([post.intercept_std, *post.coef_std[1:]], peer.bse)


@pytest.mark.parametrize(
    ("model", "fixed"),
    [
        ({"alpha": 1, "fit_intercept": True}, []),
        ({"alpha": 0, "fit_intercept": True}, [0, 4]),
        ({"alpha": [0, 0]}, [4]),
        ({"alpha": 1, "prior_target_precision": [0, 0]}, [4]),
        ({"alpha": 1, "prior_precision": [0, 0, 0, 1, 1, 1]}, []),
        ({"alpha": 1, "prior_precision": [0, 0, 0, 1, 1, 1], "fit_intercept": True}, [0]),
        ({"alpha": 1, "prior_precision": [0, 1, 0, 1, 0, 0], "fit_intercept": True}, [4]),
        ({"alpha": 1, "prior_precision": np.diag([1, 1, 1, 1, 0, 0]), "fit_intercept": True}, [4]),
        ({"alpha": 0, "prior_mean": np.ones((6, 2)), "noise_covariance": np.eye(2) + 1}, [4]),
    ],
)
def test_first_levels_are_fixed_where_there_is_a_constant(X, Y, model, fixed):
    kept, reduced = np.delete(np.arange(6), fixed), dict(model)
    if "prior_precision" in model:
        precision = np.asarray(model["prior_precision"])
        reduced["prior_precision"] = precision[np.ix_(*[kept] * precision.ndim)]
    if "prior_mean" in model:
        reduced["prior_mean"] = model["prior_mean"][kept]
    full = dummies(X)
    post = pickle.loads(pickle.dumps(rk.posterior(X, Y, **model)))
    expected = rk.posterior(full[:, kept], Y, **reduced)
    on_sparse = rk.posterior(sp.csr_array(full[:, kept]), Y, **reduced)
    assert post.feature_names == tuple(NAMES)
    for found in (post.coef, rk.solve(X, Y, **model).coef, rk.solve_lasso(X, Y, 0, **model).coef):
        assert_close(found[kept], expected.coef)
        assert not found[fixed].any()
    assert_close(post.coef_std[kept], expected.coef_std)
    assert not post.coef_std[fixed].any()
    assert_close(post.residual_dof, expected.residual_dof)
    for rows in (X, full, sp.coo_array(full), pd.DataFrame(full, columns=NAMES)):
        assert_close(post.predict(rows), expected.predict(full[:, kept]))
        assert_close(post.predict_std(rows), expected.predict_std(full[:, kept]))
    for intercept in (False, True):
        rows = [*kept, 6] if intercept else kept
        blocks = post.covariance(intercept=intercept).reshape(6 + intercept, 2, -1, 2)
        assert_close(
            blocks[rows][:, :, rows].ravel(), expected.covariance(intercept=intercept).ravel()
        )
        assert not blocks[fixed].any()
        assert not blocks[:, :, fixed].any()
        draws = post.sample(3, 0, intercept=intercept)
        # Draws depend on the root of the covariance, and so on the route.
        assert_close(draws[:, rows], on_sparse.sample(3, 0, intercept=intercept))
        assert not draws[:, fixed].any()


def test_a_constant_column_counts_only_if_unpenalised(X, Y):
    X = X[["firm"]].assign(one=2)
    means = Y.y.groupby(X.firm.astype(str)).mean().to_numpy()
    assert_close(rk.solve(X, Y.y, 0).coef, [*(means - means[0]), means[0] / 2])
    assert_close(rk.solve(X, Y.y, 1, prior_precision=[0, 0, 0, 1]).coef, [*means, 0])


def test_a_lone_level_leaves_only_the_intercept(Y):
    X = pd.Series(pd.Categorical(["A"] * 36))
    post = rk.posterior(X, Y.y, 0, fit_intercept=True)
    assert (post.feature_names, post.coef, post.coef_std) == (("x0=A",), 0, 0)
    assert_close([post.intercept, post.intercept_std], [Y.y.mean(), Y.y.sem()])
    assert_close(post.covariance(intercept=True), np.diag([0, Y.y.sem() ** 2]))
    assert_close(post.predict_std(np.ones((1, 1))), [Y.y.sem()])
    assert_close(rk.solve_path(X, Y.y, [0, 1], fit_intercept=True).intercept, [Y.y.mean()] * 2)


def test_a_category_that_only_some_targets_penalise_follows_the_rank_rule(X, Y):
    with one_rank_warning():
        fit = rk.solve(X, Y, [0, 1], fit_intercept=True)
    for t, name in enumerate(Y):
        assert_close(fit.predict(X)[:, t], rk.solve(X, Y[name], t, fit_intercept=True).predict(X))


def test_paths_and_errors_equal_single_fits(X, Y):
    alphas = [1, 0, 3, 0]
    path = rk.solve_path(X, Y, alphas, fit_intercept=True)
    for i, alpha in enumerate(alphas):
        fit = rk.solve(X, Y, alpha, fit_intercept=True)
        assert_close(path.coef[i], fit.coef)
        assert_close(path.predict(X)[i], fit.predict(X))
    assert not path.status.any()
    for cv in (None, 3):
        errors = rk.cross_validate(X, Y, alphas, cv=cv, fit_intercept=True).errors
        for i, alpha in enumerate(alphas):
            design = dummies(X)[:, [1, 2, 3, 5]] if alpha == 0 else dummies(X)
            expected = rk.cross_validate(design, Y, [alpha], cv=cv, fit_intercept=True)
            assert_close(errors[i], expected.errors[0])
    with pytest.raises(ValueError, match="index 2"):
        rk.solve_path(X, Y, [0, 1, -1])


def test_a_level_that_a_fold_lacks_follows_the_rank_rule(X, Y):
    splits = [(X.firm != "B", X.firm == "B")]
    with one_rank_warning():
        found = rk.cross_validate(X, Y, [0], cv=splits, fit_intercept=True)
    with one_rank_warning():
        expected = rk.cross_validate(
            dummies(X)[:, [1, 2, 3, 5]], Y, [0], cv=splits, fit_intercept=True
        )
    assert_close(found.errors, expected.errors)


def test_the_lasso(X, Y):
    l1 = pd.Series({"x": 1, "year": 5, "firm": 0})
    fit = rk.solve_lasso(X, Y.y, l1, fit_intercept=True)
    expected = rk.solve_lasso(dummies(X)[:, 1:], Y.y, [0, 0, 1, 5, 5], fit_intercept=True)
    assert fit.coef[0] == 0
    assert_close(fit.predict(X), expected.predict(dummies(X)[:, 1:]), 1e-7)
    new = X[:1].assign(year=pd.Categorical([11]))
    assert_close(fit.predict(new), dummies(new) @ fit.coef + fit.intercept)
    with pytest.raises(ValueError, match="unpenalised"):
        fit.predict(with_firm(X, "N"))


def test_a_bound_does_not_make_the_first_level_the_least(X):
    y = np.where(X.firm == "A", 5.0, 1.0)
    fit = rk.solve_lasso(X.firm, y, 0, positive=True, fit_intercept=True)
    assert_close(fit.predict(X.firm), y, 1e-7)


def test_a_label_may_name_a_column_for_all_its_levels(rng, X, Y):
    given = pd.Series({"year": 3, "firm=B": 7, "x": 2, "firm": 5, "firm=Z": 9})
    values = np.array([5, 7, 5, 2, 3, 3])
    for name in ("prior_mean", "prior_precision"):
        expected = rk.solve(X, Y.y, 1, **{name: values})
        assert_close(rk.solve(X, Y.y, 1, **{name: given}).coef, expected.coef)
    matrix = pd.DataFrame(np.diag(given), given.index, given.index)
    assert_close(rk.solve(X, Y.y, 1, prior_precision=matrix).coef, expected.coef)
    with pytest.raises(ValueError, match="missing 'firm=A', 'firm=C'; unknown 'x=1'"):
        rk.solve(X, Y.y, 1, prior_mean=given.rename({"firm": "x=1"}))
    with pytest.raises(ValueError, match=r"prior_mean has shape \(3,\)"):
        rk.solve(X, Y.y, 1, prior_mean=[1, 2, 3])


@pytest.mark.parametrize("noise", ["estimated", "given", "tied"])
def test_a_new_level_takes_its_prior(rng, X, Y, noise):
    model = {"alpha": [2, 0.5], "fit_intercept": True}
    if noise != "estimated":
        model["noise_precision"] = definite(rng, 2)
    if noise == "tied":
        model["prior_target_precision"] = definite(rng, 2)
    labels = ["firm", "firm=M", "x", "year"]
    mean = pd.DataFrame(rng.standard_normal((4, 2)), labels, ["z", "y"])
    precision = pd.Series([3, 0.25, 1, 2], labels)
    post = rk.posterior(X, Y, prior_mean=mean, prior_precision=precision, **model)
    post = pickle.loads(stored := pickle.dumps(post))
    assert b"ridgekit._" not in stored
    names, sources = [*NAMES, "firm=M", "firm=N", "year=11"], [0, 0, 0, 2, 3, 3, 1, 0, 3]
    expected = rk.posterior(
        dummies(X, names),
        Y,
        prior_mean=mean.values[sources, ::-1],
        prior_precision=precision.values[sources],
        **model,
    )
    new = X[:4].assign(firm=pd.Categorical(list("NAMN")), year=pd.Categorical([9, 9, 9, 11]))
    assert_close(post.predict(new), expected.predict(dummies(new, names)))
    assert_close(post.predict_std(new, True), expected.predict_std(dummies(new, names), True))


def test_a_new_level_on_a_path_and_at_the_best_evidence(X, Y):
    new, names = with_firm(X, "N"), [*NAMES, "firm=N"]
    found, expected = (
        rk.maximize_evidence(rows, Y, fit_intercept=True) for rows in (X, dummies(X, names))
    )
    assert_close(found.predict_std(new), expected.predict_std(dummies(new, names)), 1e-8)
    mean = np.array([4, 4, 4, 0, 1, 2, 4])
    path = rk.solve_path(X, Y.y, [1, 2], prior_mean=mean[:6])
    expected = rk.solve_path(dummies(X, names), Y.y, [1, 2], prior_mean=mean)
    assert_close(path.predict(new), expected.predict(dummies(new, names)))


def test_a_new_level_without_a_prior_is_refused(X, Y):
    new = with_firm(X, "N")
    subject = "column 'firm' of X holds the new level 'N' at row 1"
    for fit in (rk.solve(X, Y, 0), rk.solve_path(X, Y, [1, 0])):
        with pytest.raises(ValueError, match=f"{subject}, but it is unpenalised"):
            fit.predict(new)
    with pytest.raises(ValueError, match=f"{subject}, of which prior_mean says nothing"):
        rk.solve(X, Y.y, 1, prior_mean=range(6)).predict(new)
    post = rk.posterior(X, Y.y, 1, prior_precision=range(1, 7))
    assert_close(post.predict(new), dummies(new) @ post.coef)
    with pytest.raises(ValueError, match="prior_precision says nothing"):
        post.predict_std(new)


def test_new_rows_are_read_by_level_and_not_by_code(X, Y):
    fit = rk.solve(X, Y, 1)
    rows = X[X.firm != "A"]
    expected = dummies(rows) @ fit.coef
    recoded = rows.assign(firm=rows.firm.cat.set_categories(["B", "Q", "C"]))
    for new in (recoded, pa.Table.from_pandas(recoded, preserve_index=False)):
        assert_close(fit.predict(new), expected)
    assert fit.predict(X[:0]).shape == (0, 2)
    with pytest.raises(TypeError, match="column 'year' of X was categorical in the fit"):
        fit.predict(X.astype({"year": int}))
    with pytest.raises(TypeError, match="column 'year' of X is categorical, but"):
        rk.solve(X[["year"]].astype(int), Y, 1).predict(X[["year"]])


def test_polars_enums_and_float32(X, Y):
    frame = pl.DataFrame(
        {"firm": pl.Series(list(X.firm), dtype=pl.Enum(list("ZCBA"))), "x": X.x.to_numpy("f4")}
    )
    fit = rk.solve(frame, Y.y, 1)
    assert fit.coef.dtype == fit.predict(frame).dtype == np.float32
    assert_close(fit.coef, rk.solve(dummies(X)[:, :4], Y.y, 1).coef, 1e-6)


def test_missing_values(X, Y):
    y = Y.y.mask(X.firm == "A")
    X.loc[2, "year"] = np.nan
    with pytest.raises(ValueError, match=r"X holds NaN at row 2, column 2 \('year'\)"):
        rk.solve(X, Y, 0)
    fit = rk.solve(X, y, 0, fit_intercept=True, nan_policy="omit")
    is_complete = y.notna() & X.year.notna()
    expected = rk.solve(X[is_complete], y[is_complete], 0, fit_intercept=True)
    assert fit.feature_names == expected.feature_names == tuple(NAMES[1:])
    assert_close(fit.coef, expected.coef)
    new = with_firm(X, "N").assign(x=[0, np.nan, 0], firm=pd.Categorical(list("BNB")))
    assert np.isnan(fit.predict(new)).tolist() == [False, True, True]
    with pytest.raises(ValueError, match="no row to fit"):
        rk.solve(X, y * np.nan, 0, nan_policy="omit")


def test_a_level_without_weight_is_not_the_reference(X, Y):
    is_used = X.firm != "A"
    with one_rank_warning():
        post = rk.posterior(X, Y.y, 0, sample_weight=is_used, fit_intercept=True)
    expected = rk.posterior(X[is_used], Y.y[is_used], 0, fit_intercept=True)
    assert_close(post.coef_std[1:], expected.coef_std)
    assert post.coef_std[0] == np.inf


def test_a_bad_entry_for_a_fixed_level_is_still_reported(X, Y):
    with pytest.raises(ValueError, match="prior_precision holds -1 at index 4"):
        rk.solve(X, Y.y, 0, prior_precision=[1, 1, 1, 1, -1, 1], fit_intercept=True)


def test_batches_and_kernels_refuse_categories(X, Y):
    for call in (lambda: rk.solve_batch(X, Y, 1), lambda: rk.kernel_matrix(X)):
        with pytest.raises(TypeError, match="column 'firm' of X is categorical"):
            call()


def test_levels_that_became_text_are_not_taken_for_new_ones(X, Y):
    as_text = X.assign(year=X.year.astype(str).astype("category"))
    for seen, new in [(X, as_text), (as_text, X), (X, pl.from_pandas(as_text))]:
        post = rk.posterior(seen, Y, 1)
        for call in (post.predict, post.predict_std, rk.solve_path(seen, Y, [1]).predict):
            with pytest.raises(TypeError, match=r"column 'year' .* text in both"):
                call(new)
