"""Which features of the diabetes data matter? A permutation test on one factorisation."""

import numpy as np
from sklearn.datasets import load_diabetes

import ridgekit as rk

X, y = load_diabetes(return_X_y=True, as_frame=True)
system = rk.factorize(X, 0.1, fit_intercept=True)
fit = system.solve(y)

# The largest chance coefficient of each permutation corrects for testing ten features at once.
rng = np.random.default_rng(0)
largest = np.array([abs(system.solve(rng.permutation(y)).coef).max() for _ in range(2000)])
for name, coef in zip(system.feature_names, fit.coef, strict=True):
    print(f"{name:>4} {coef:8.1f}   p = {np.mean(largest >= abs(coef)):.3f}")

print("row of greatest leverage:", system.leverage.argmax(), f"({system.leverage.max():.3f})")
