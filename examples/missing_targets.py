"""Targets with gaps, and one with no data at all, on the Linnerud exercise data."""

import numpy as np
from sklearn.datasets import load_linnerud

import ridgekit as rk

X, Y = load_linnerud(return_X_y=True, as_frame=True)
fit = rk.posterior(X, Y, 10.0, fit_intercept=True)
spreads = np.sqrt(np.diag(fit.noise_covariance))
print("noise correlation between targets:")
print((fit.noise_covariance / np.outer(spreads, spreads)).round(2), end="\n\n")

Y.loc[:4, "Waist"] = np.nan
Y["Pulse"] = np.nan
gappy = rk.posterior(X, Y, 10.0, fit_intercept=True, nan_policy="omit")
print("usable rows:", dict(zip(gappy.target_names, gappy.n_samples.tolist(), strict=True)))
print(gappy.to_frame().round(3))
