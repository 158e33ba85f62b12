"""R², the columns of `to_frame` and the table of `summary`."""

import pickle
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import ridgekit as rk
from problems import MODELS, assert_close, definite, model_arguments, regression


def r_squared(Y, fitted, weights, fit_intercept):
    weights = np.where(np.isnan(Y - fitted), 0, weights)
    means = fit_intercept * np.nansum(weights * Y, axis=0) / weights.sum(axis=0)
    return 1 - np.nansum(weights * (Y - fitted) ** 2, 0) / np.nansum(weights * (Y - means) ** 2, 0)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shape", [(40, 5, 3), (12, 30, 3)])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_r_squared_of_every_model(rng, name, shape, fit_intercept):
    X, Y = regression(rng, *shape)
    model = model_arguments(name, rng, *shape, fit_intercept=fit_intercept)
    is_row_noise = any(np.ndim(value) == 3 for value in model.values())
    if is_row_noise:
        model.pop("noise_covariance", None)
        model["noise_precision"] = definite(rng, 3, len(X))
    weights = np.reshape(model.get("sample_weight", np.ones(len(X))), (len(X), -1))
    if is_row_noise:
        weights = weights * np.diagonal(model["noise_precision"], 0, 1, 2)
    if "noise_precision" not in model and "noise_covariance" not in model:
        model.pop("prior_target_precision", None)
    fit = rk.posterior(X, Y, **model)
    assert_close(fit.r_squared, r_squared(Y, fit.predict(X), weights, fit_intercept), 1e-9)


@pytest.mark.filterwarnings("ignore::ridgekit.RankWarning")
def test_r_squared_with_gaps_of_a_stream_and_in_the_row_space(rng):
    X, Y = regression(rng, 12, 30, 2)
    X[6:] = X[:6]
    singular = rk.posterior(X, Y, 0, prior_mean=np.ones((30, 2)), fit_intercept=True)
    stream = rk.Accumulator().update(X, Y).posterior(1, fit_intercept=True)
    for fit in (singular, stream):
        assert_close(fit.r_squared, r_squared(Y, fit.predict(X), 1, True))
    Y[:3, 0] = np.nan
    for noise in (None, definite(rng, 2)):
        fit = rk.posterior(X, Y, 1, noise_covariance=noise, nan_policy="omit", fit_intercept=True)
        assert_close(fit.r_squared, r_squared(Y, fit.predict(X), 1, True))


def test_a_given_noise_takes_the_normal_and_a_fixed_level_has_no_test(rng):
    X = pl.DataFrame({"x": rng.normal(size=9), "g": [*"abc"] * 3}).cast({"g": pl.Categorical})
    fit = rk.posterior(X, rng.normal(size=(9, 2)), 0, noise_precision=1, fit_intercept=True)
    frame = fit.to_frame(0.8)
    fixed, free = frame.filter(term="g=a"), frame.filter(pl.col("term") != "g=a")
    assert fixed["p_value"].is_nan().all()
    assert fixed["lower"].to_list() == fixed["upper"].to_list() == [0, 0]
    assert_close(free["p_value"].to_numpy(), 2 * stats.norm.sf(abs(free["statistic"])))
    assert_close(free["upper"].to_numpy(), stats.norm.ppf(0.9, free["estimate"], free["std_error"]))


@pytest.mark.parametrize("level", [0, 1, 95, np.nan, "0.95", None])
def test_a_bad_level(rng, level):
    fit = rk.posterior(*regression(rng, 9, 2, 1), 1)
    for method in (fit.to_frame, fit.summary):
        with pytest.raises((TypeError, ValueError), match="level"):
            method(level)


def test_the_text():
    X = pd.DataFrame({"dose": [0, 1, 2, 3, 4, 5]})
    fit = rk.posterior(X, [1, 3, 2, 5, 4, 7], 0, fit_intercept=True)
    assert str(fit.summary()) == repr(fit.summary())
    assert str(fit.summary()).splitlines() == [
        "Standard errors: classical",
        "",
        "Rows: 6   R²: 0.7935   Noise std: 1.098   Residual dof: 4",
        "term       estimate  std error     t  p value  95% lower  95% upper",
        "-------------------------------------------------------------------",
        "dose          1.029     0.2624  3.92   0.0172     0.3001      1.757",
        "intercept     1.095     0.7944  1.38   0.2401     -1.110      3.301",
    ]


PRIOR = "posterior, with the penalty as the prior"
HEADINGS = [
    (0, {"noise_precision": np.ones((20, 1, 1))}, "classical; the noise is given"),
    (1, {"noise_covariance": 2}, f"{PRIOR}; the noise is given"),
    (1, {"prior_precision": [0, 0]}, "classical"),
    (0, {"errors": rk.NeweyWest(1)}, "Newey-West, 1 lag"),
    (1, {"errors": "HC3"}, "HC3; they leave out the bias from the penalty"),
    (0, {"sample_covariance": rk.AR1(0.25)}, "classical; the rows are AR(1) with rho = 0.25"),
    (1, {"sample_covariance": np.eye(20)}, f"{PRIOR}; the rows have a given covariance"),
]


@pytest.mark.parametrize(("alpha", "arguments", "heading"), HEADINGS)
def test_the_heading_says_what_the_errors_assume(rng, alpha, arguments, heading):
    fit = pickle.loads(pickle.dumps(rk.posterior(*regression(rng, 20, 2, 1), alpha, **arguments)))
    assert str(fit.summary()).splitlines()[0] == f"Standard errors: {heading}"


def test_a_system_and_a_search_name_their_penalty(rng):
    X, Y = regression(rng, 20, 2, 1)
    Y += 20 * X[:, :1]
    for fit in (rk.factorize(X, 1).posterior(Y), rk.maximize_evidence(X, Y)):
        assert str(fit.summary()).startswith(f"Standard errors: {PRIOR}")


def test_the_table_shows_what_its_numbers_rest_on(rng):
    X, Y = regression(rng, 20, 2, 1)
    with pytest.warns(rk.RankWarning):
        fit = rk.posterior(X[:, [0, 0, 1]], Y[:, 0], 0, errors=rk.Clustered(np.arange(20) % 5))
    lines = str(fit.summary()).splitlines()
    assert "R² about zero: " in lines[2]
    assert lines[2].endswith("Dof of t: 4")
    assert lines[5:7] == [f"x{j}: not determined by the data" for j in range(2)]
    assert len(lines[7].split()) == 7


def test_names_stay_text(rng):
    names = ["<b>&amp;</b>", "two\nlines\x1b", "価格", "{0} %s $a$"]
    X, Y = regression(rng, 20, 4, 2)
    frames = pd.DataFrame(X, columns=names), pd.DataFrame(Y, columns=["<i>", 7])
    summary = rk.posterior(*frames, 1, errors=rk.Clustered(np.arange(20) % 5)).summary()
    page, shown = ElementTree.fromstring(summary._repr_html_().replace("<br>", "")), [*names]
    shown[1] = r"two\nlines\x1b"
    assert [row[0].text for row in page.iterfind("table/tbody/tr")] == shown * 2
    assert [title.text for title in page.iter("strong")] == ["Target: <i>", "Target: 7"]
    lines = str(summary).splitlines()
    assert "Clusters: 5" in lines[3]
    assert [line[: len(name)] for line, name in zip(lines[6:10], shown, strict=True)] == shown
    assert len(lines[8]) == len(lines[7]) - 2


def test_long_tables_say_what_they_leave_out(rng):
    X, Y = regression(rng, 600, 150, 22)
    frame = pd.DataFrame({"x": X[:, 0], "firm": pd.Categorical(np.arange(600) % 200)})
    lines = str(rk.posterior(frame, Y[:, 0], 0, fit_intercept=True).summary()).splitlines()
    assert [line.split()[0] for line in lines[5:]] == ["x", "firm:", "intercept"]
    assert lines[6] == "firm: 200 levels, in to_frame()"
    text = str(rk.posterior(X, Y, 1).summary())
    assert text.count("\n50 more rows") == 20
    assert text.endswith("2 more targets, in to_frame()")


@pytest.mark.parametrize("name", ["posterior", "posterior-coupled", "best-posterior"])
def test_a_pickle_of_the_first_release(name):
    path = Path(__file__).parent / "fixtures" / "1" / f"{name}.pickle"
    fit = pickle.loads(pickle.loads(path.read_bytes())[0])
    assert fit.r_squared is None
    assert fit.to_frame().p_value.between(0, 1).all()
    assert "R²" not in str(fit.summary())
    rows = np.ones((1, len(fit.coef)))
    with pytest.raises(ValueError, match="refit"):
        fit.predict(rows, observed=fit.predict(rows))
