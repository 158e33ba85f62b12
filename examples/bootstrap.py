"""Bootstrap Engel's food expenditure curve: 5,000 resamples in one call, with no copy of X.

The scatter grows with income, so the classical standard error is too small.
"""

import numpy as np
from statsmodels.datasets import engel

import ridgekit as rk

table = engel.load_pandas().data
X, y = table[["income"]].to_numpy(), table["foodexp"].to_numpy()
n = len(y)

# Drawing a row c times is the same as giving it the weight c.
counts = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), size=5000)
slopes = rk.solve_batch(X[None], y[None], 0, sample_weight=counts, fit_intercept=True).coef[:, 0]

fit = rk.posterior(X, y, 0, fit_intercept=True)
low, high = np.quantile(slopes, [0.025, 0.975])
print(f"food's share of extra income: {fit.coef[0]:.3f}")
print(f"classical standard error:     {fit.coef_std[0]:.3f}")
print(f"bootstrap standard error:     {slopes.std(ddof=1):.3f}")
print(f"95% percentile interval:      {low:.3f} to {high:.3f}")
