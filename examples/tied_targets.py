"""Tie related targets together, so that each learns from the rows of the others.

A country's fertility rates up to 1990 predict those of each later year. Suppose that only a dozen
countries are surveyed in a year: neighbouring years should still have similar coefficients.
"""

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import fertility

import ridgekit as rk

years = np.arange(1991, 2011)
rates = fertility.load_pandas().data[[str(year) for year in (1970, 1980, 1985, 1990, *years)]]
rates = rates.dropna().to_numpy()
X, truth = np.column_stack([rates[:, :4], np.ones(len(rates))]), rates[:, 4:]
is_surveyed = np.random.default_rng(0).random(truth.shape) < 12 / len(X)
Y = np.where(is_surveyed, truth, np.nan)

steps = np.diff(np.eye(len(years)), axis=0)
alphas = np.logspace(-5, 1, 13)


def fit_with(tie):
    """Its held-out error on the surveys, and its error in each year on what they missed."""
    model = {"prior_target_precision": np.eye(len(years)) + tie * steps.T @ steps}
    model["nan_policy"] = "omit"
    validation = rk.cross_validate(X, Y, alphas, cv=5, **model)
    errors = rk.solve(X, Y, validation.best_alpha, **model).predict(X) - truth
    missed = np.sqrt(np.mean(errors**2, axis=0, where=~is_surveyed))
    return validation.errors.mean(axis=1).min(), missed


fits = {tie: fit_with(tie) for tie in (0, 1e3, 1e4, 1e5, 1e6)}
tie = min(fits, key=lambda tie: fits[tie][0])

figure, ax = plt.subplots(figsize=(7, 3.4), layout="constrained")
for own, color, label in [
    (0, "C1", "each year alone"),
    (tie, "C0", f"years tied, tie = {tie:,.0f}"),
]:
    print(f"{label}: error {fits[own][1].mean():.2f} births per woman")
    ax.plot(years, fits[own][1], "o-", color=color, label=label)
ax.set(ylabel="Error (births per woman)", ylim=(0, None), xticks=years[4::5])
ax.legend(frameon=False)
ax.spines[["top", "right"]].set_visible(False)
figure.savefig("tied-targets.png")
