"""How strongly US investment moves with GDP, when a quarter's weight halves every five years."""

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import macrodata

import ridgekit as rk

table = macrodata.load_pandas().data
growth = 100 * np.log(table[["realgdp", "realinv"]]).diff().dropna()
years = (table["year"] + (table["quarter"] - 1) / 4)[1:]
X, y = growth[["realgdp"]], growth["realinv"]
options = {"min_periods": 20, "fit_intercept": True, "return_std": True}

figure, ax = plt.subplots(layout="constrained")
for label, window, halflife in [("halflife of 5 years", None, 20), ("window of 5 years", 20, None)]:
    fits = rk.solve_rolling(X, y, window, 0, halflife=halflife, **options)
    beta = fits.to_frame(level=0.95).query("term == 'realgdp'")
    error = np.sqrt(np.nanmean((y - fits.predict(X, lag=1)) ** 2))
    last = beta.iloc[-1]
    print(
        f"{label:19}: last beta {last['estimate']:.2f} ({last['lower']:.2f} to "
        f"{last['upper']:.2f}); next quarter's error {error:.2f}%"
    )
    ax.plot(years, beta["estimate"], label=label, linewidth=2 if halflife else 0.8)
    if halflife:
        ax.fill_between(years, beta["lower"], beta["upper"], alpha=0.25, label="its 95% band")
ax.set(xlabel="year", ylabel="beta of investment")
ax.legend()
figure.savefig("weighted-betas.png")
print("wrote weighted-betas.png")
