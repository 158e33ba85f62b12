"""From a frame of numbers and categories to a frame of results, on Fair's survey of marriages."""

import numpy as np
import pandas as pd
from statsmodels.datasets import fair

import ridgekit as rk

# Occupations are stored as numbers, but they are not quantities.
table = fair.load_pandas().data.astype({"occupation": int, "occupation_husb": int})
couple = table["occupation"].astype(str) + "-" + table["occupation_husb"].astype(str)
X = table[["age", "yrs_married", "children"]].assign(
    religious=table["religious"].astype(int).astype("category"), couple=couple.astype("category")
)
y = table["rate_marriage"]

# Some pairs of occupations are rare, so only those are shrunk. One label covers all their levels.
penalty = pd.Series(0.0, X.columns)
penalty["couple"] = 1.0
model = {"prior_precision": penalty, "fit_intercept": True}

search = rk.cross_validate(X, y, np.logspace(0, 4, 9), **model)
print(search.to_frame().round(4), end="\n\n")

results = rk.posterior(X, y, search.best_alpha, **model).to_frame().set_index("term")
is_couple = results.index.str.startswith("couple=")
print(results[~is_couple].round(3), end="\n\n")
print(results[is_couple].nlargest(3, "estimate").round(3))
