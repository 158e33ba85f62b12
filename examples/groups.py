"""One investment equation for each of Grunfeld's 11 firms, alone and shrunk to the pooled fit."""

import numpy as np
import pandas as pd
import polars as pl
from statsmodels.datasets import grunfeld

import ridgekit as rk

table = grunfeld.load_pandas().data
features = ["value", "capital"]

fits = rk.solve_groups(
    table[features], table["invest"], table["firm"], 0, fit_intercept=True, return_std=True
)
slopes = pd.DataFrame(fits.coef, fits.groups, features)
print(slopes.join(pd.DataFrame(fits.coef_std, fits.groups, features).add_suffix("_std")).round(3))

# A polars table goes in the same way.
frame = pl.DataFrame(table.to_dict("list"))
fits = rk.solve_groups(frame[features], frame["invest"], frame["firm"], 0, fit_intercept=True)
frame = frame.with_columns(fitted=fits.predict(frame[features], frame["firm"]))
print(frame.filter(year=1954).select("firm", "invest", "fitted").head(3))

# With five years for each firm, its own fit is noisy. Logarithms put all firms on one scale. An
# intercept is never penalised, so a column of ones stands in for it and shrinks like the slopes.
is_early = table["year"] < 1940
logs = np.log(table[features])
X, y = (logs - logs[is_early].mean()).assign(one=1.0), np.log(table["invest"])
X_early, y_early, firms = X[is_early], y[is_early], table["firm"][is_early]
pooled = rk.solve(X_early, y_early, 0)

print("root mean squared error of log investment in the later years")
for alpha in (0, 0.01, 0.1, 1, 10, 1e6):
    fits = rk.solve_groups(X_early, y_early, firms, alpha, prior_mean=pooled.coef)
    errors = (y - fits.predict(X, table["firm"]))[~is_early]
    note = {0: ", each firm alone", 1e6: ", nearly the pooled fit"}.get(alpha, "")
    print(f"{np.sqrt(np.mean(errors**2)):.3f} at alpha = {alpha:g}{note}")
