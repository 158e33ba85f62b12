"""How closely does party follow ideology at each age? Many ages have only a few respondents."""

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import anes96

import ridgekit as rk

survey = anes96.load_pandas().data
survey = survey[survey["age"] <= 80]
X, party, ages = survey[["selfLR"]] - 4, survey["PID"], survey["age"]

fit = rk.pool_groups(X, party, ages, fit_intercept=True)
apart = rk.solve_groups(X, party, ages, 0, fit_intercept=True)
print(fit.pooled.to_frame())
print("standard deviations between ages:", np.sqrt(np.diag(fit.between_covariance)).round(3))

figure, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
ax.plot([apart.intercept, fit.intercept], [apart.coef[:, 0], fit.coef[:, 0]], color="0.85", lw=0.8)
for own, color, label in [(apart, "C1", "each age alone"), (fit, "C0", "partially pooled")]:
    ax.scatter(own.intercept, own.coef[:, 0], 1.5 * fit.n_samples, color, zorder=2, label=label)
ax.plot(fit.pooled.intercept, fit.pooled.coef[0], "k+", markersize=14, label="learned mean")
ax.set(xlabel="Party of a moderate (0 Democrat, 6 Republican)", ylabel="Slope on ideology")
ax.legend(frameon=False)
ax.spines[["top", "right"]].set_visible(False)
figure.savefig("pooling.png")
