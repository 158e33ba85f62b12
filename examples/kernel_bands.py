"""Polynomial and kernel fits, with error bands, to three years of CO₂ readings that have gaps."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.preprocessing import PolynomialFeatures
from statsmodels.datasets import co2

import ridgekit as rk

weekly = co2.load_pandas().data["co2"].loc["1962":"1964"].dropna()
years, ppm = (weekly.index.year + weekly.index.day_of_year / 365.25).to_numpy(), weekly.to_numpy()
grid = np.linspace(1961.8, 1965.2, 400)
# Powers of the calendar year itself would be all but collinear.
t, new_t = ((values[:, None] - 1963.5) / 1.5 for values in (years, grid))


def powers(values, degree):
    return PolynomialFeatures(degree, include_bias=False).fit_transform(values)


def polynomial_error(degree):
    return rk.cross_validate(powers(t, degree), ppm, [0.0], fit_intercept=True).errors.item()


degree = min(range(1, 16), key=polynomial_error)
polynomial = rk.posterior(powers(t, degree), ppm, 0, fit_intercept=True)
design = powers(new_t, degree)

kernel = rk.KernelRidgeCV(
    np.geomspace(1e-4, 10, 21), gammas=np.geomspace(1, 300, 15), fit_intercept=True
).fit(t, ppm)
weeks = 1.5 * 52.18 / np.sqrt(2 * kernel.gamma_)

panels = {
    f"Polynomial of degree {degree}": (
        polynomial_error(degree),
        polynomial.predict(design),
        polynomial.predict_std(design),
        polynomial.predict_std(design, include_noise=True),
    ),
    f"Gaussian kernel, bandwidth {weeks:.0f} weeks": (
        -kernel.best_score_,
        *kernel.predict(new_t, return_std=True),
        kernel.predict(new_t, return_std=True, include_noise=True)[1],
    ),
}

figure, axes = plt.subplots(2, figsize=(8, 6), sharex=True, sharey=True, layout="constrained")
for ax, (name, (error, mean, of_curve, of_reading)) in zip(axes, panels.items(), strict=True):
    title = f"{name}: leave-one-out error {np.sqrt(error):.2f} ppm"
    print(title)
    ax.plot(years, ppm, "k.", markersize=4, zorder=3, label="weekly mean")
    ax.plot(grid, mean, color="C0", label="fit")
    for std, opacity, label in [(of_curve, 0.35, "the curve"), (of_reading, 0.15, "a new reading")]:
        band = mean - 1.96 * std, mean + 1.96 * std
        ax.fill_between(grid, *band, color="C0", alpha=opacity, lw=0, label=f"95% for {label}")
    ax.set_title(title, loc="left", fontsize="medium")
    ax.set(ylabel="CO₂ at Mauna Loa (ppm)", xlim=grid[[0, -1]], ylim=(312, 326))
    ax.set_xticks(range(1962, 1966))
    ax.spines[["top", "right"]].set_visible(False)

figure.legend(
    *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
)
figure.savefig("curves.png")
print("wrote curves.png")
