"""Predict weight, waist and pulse from three exercises, with weights, a prior mean and G ≠ H."""

import numpy as np
from sklearn.datasets import load_linnerud

import ridgekit as rk

data = load_linnerud()
X, Y = data.data, data.target

# Trust the one extreme jumper less than the other 19 men.
weights = np.where(X[:, 2] > 240, 0.25, 1.0)

# A row per exercise and a column per target: expect sit-ups to go with less weight and waist.
prior_mean = np.zeros((3, 3))
prior_mean[1] = [-0.1, -0.02, 0.0]

fit = rk.solve(
    X,
    Y,
    alpha=100.0,
    sample_weight=weights,
    noise_covariance=np.cov(Y, rowvar=False),  # G⁻¹: weight and waist vary together
    prior_mean=prior_mean,
    prior_target_precision=1 / Y.var(axis=0),  # H: each target's slopes in its own units
    fit_intercept=True,
)

rk.show_config()
print(f"\nrows of coef: {data.feature_names}; columns: {data.target_names}")
print(fit)
print("\n10 chins, 150 sit-ups and 60 jumps predict", fit.predict([[10, 150, 60]])[0].round(1))
