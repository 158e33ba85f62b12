"""A smooth curve through a century of the Nile's flow, with its smoothness learned."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.preprocessing import SplineTransformer
from statsmodels.datasets import nile

import ridgekit as rk

data = nile.load_pandas().data
years, flow = data[["year"]].to_numpy(), data["volume"]
splines = SplineTransformer(n_knots=38).fit(years)
X = splines.transform(years)
bends = np.diff(np.eye(X.shape[1]), 2, axis=0)
S = bends.T @ bends

best = rk.maximize_evidence(X, flow, prior_precision=S)
print(f"alpha {best.alpha:.3g} leaves {best.effective_dof:.1f} of {X.shape[1]} degrees of freedom")

grid = np.linspace(years.min(), years.max(), 400)
basis = splines.transform(grid[:, None])
curve, std = best.predict(basis), best.predict_std(basis)
figure, ax = plt.subplots(figsize=(8, 3.6), layout="constrained")
ax.plot(years, flow, "k.", markersize=4)
rough = rk.solve(X, flow, best.alpha / 1000, prior_precision=S).predict(basis)
ax.plot(grid, rough, color="0.7", lw=1, label="a thousandth of that alpha")
ax.plot(grid, curve, label=f"learned alpha, {best.effective_dof:.1f} degrees of freedom")
ax.fill_between(grid, curve - 1.96 * std, curve + 1.96 * std, alpha=0.25, lw=0, label="95% band")
ax.set(ylabel="Flow at Aswan (10⁸ m³ a year)")
ax.legend(frameon=False, reverse=True)
ax.spines[["top", "right"]].set_visible(False)
figure.savefig("smooth-curve.png")
