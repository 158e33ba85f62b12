"""How strongly US investment and consumption move with GDP, over rolling ten-year windows."""

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import macrodata

import ridgekit as rk

table = macrodata.load_pandas().data
growth = 100 * np.log(table[["realgdp", "realinv", "realcons"]]).diff().dropna()
years = (table["year"] + (table["quarter"] - 1) / 4)[1:]
X, Y = growth[["realgdp"]], growth[["realinv", "realcons"]]

fits = rk.solve_rolling(X, Y, 40, 0, fit_intercept=True, return_std=True)
is_full = fits.status == rk.Status.OK
# With lag=1 the beta comes from earlier quarters only.
errors = (Y - fits.predict(X, lag=1)).dropna()

figure, axes = plt.subplots(2, sharex=True, layout="constrained")
for t, (name, ax) in enumerate(zip(["investment", "consumption"], axes, strict=True)):
    beta, margin = fits.coef[is_full, 0, t], 1.96 * fits.coef_std[is_full, 0, t]
    print(
        f"{name:11}: beta from {beta.min():.2f} to {beta.max():.2f}, last {beta[-1]:.2f} ± "
        f"{margin[-1]:.2f}; next quarter's error {np.sqrt((errors.iloc[:, t] ** 2).mean()):.2f}%"
    )
    ax.plot(years[is_full], beta)
    ax.fill_between(years[is_full], beta - margin, beta + margin, alpha=0.25)
    ax.set(ylabel=f"beta of {name}")
axes[-1].set(xlabel="end of the window")
figure.savefig("rolling-betas.png")
print("wrote rolling-betas.png")
