"""Investment of eleven firms over twenty years, with an effect for each firm and each year."""

import matplotlib.pyplot as plt
import pandas as pd
from statsmodels.datasets import grunfeld

import ridgekit as rk

panel = grunfeld.load_pandas().data.astype({"firm": "category", "year": int})
X = panel[["value", "capital", "firm", "year"]].astype({"year": "category"})

kinds = {
    "classical": None,
    "HC1": "HC1",
    "by firm": rk.Clustered(panel.firm),
    "by firm and year": rk.Clustered(panel.firm, panel.year),
}
fits = {
    name: rk.posterior(X, panel.invest, 0, fit_intercept=True, errors=errors)
    for name, errors in kinds.items()
}
slopes = {name: fit.to_frame().set_index("term").head(2) for name, fit in fits.items()}

print(f"R² is {fits['classical'].r_squared:.3f}. The slopes are the same; their errors are not.\n")
print(pd.concat(slopes).swaplevel().sort_index(level=0, sort_remaining=False).round(4).to_string())

figure, ax = plt.subplots(figsize=(6.4, 2.2), layout="constrained")
for name, table in slopes.items():
    capital = table.loc["capital"]
    ax.errorbar(capital.estimate, name, xerr=capital.upper - capital.estimate, fmt="o", color="C0")
ax.set(xlabel="slope on capital, with its 95% interval", ylim=(3.5, -0.5))
figure.savefig("panel.png")
print("\nwrote panel.png")
