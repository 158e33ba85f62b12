"""Error bars for a model of diabetes progression, with alpha and the noise learnt from the data."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes

import ridgekit as rk

X, y = load_diabetes(return_X_y=True, as_frame=True)
train, test = slice(None, 300), slice(300, None)

plain = rk.posterior(X[train], y[train], 0, fit_intercept=True)
ridge = rk.maximize_evidence(X[train], y[train], fit_intercept=True)
print(f"the evidence is greatest at alpha = {ridge.alpha:.3g}")

rows = np.arange(X.shape[1])
figure, ax = plt.subplots(layout="constrained")
for label, fit, shift in [("least squares", plain, -0.15), ("ridge", ridge, 0.15)]:
    errors = y[test] - fit.predict(X[test])
    covered = np.mean(abs(errors) < 1.96 * fit.predict_std(X[test], include_noise=True))
    print(
        f"{label:13}: {fit.effective_dof:4.1f} degrees of freedom, "
        f"95% intervals hold {covered:.1%} of {len(errors)} held-out patients"
    )
    ax.errorbar(fit.coef, rows + shift, xerr=1.96 * fit.coef_std, fmt="o", label=label)

ax.axvline(0, color="0.75", zorder=0)
ax.set(xlabel="coefficient, with its 95% interval", yticks=rows, yticklabels=X.columns)
ax.legend(loc="lower left")
figure.savefig("error-bars.png")
print("wrote error-bars.png")
