"""Predicting total cholesterol, with and without the other results of a blood test."""

import numpy as np
from sklearn.datasets import load_diabetes

import ridgekit as rk

patients = load_diabetes(as_frame=True, scaled=False).data
X = patients[["age", "sex", "bmi", "bp"]]
Y = patients[["s1", "s2", "s3", "s5"]].set_axis(["total", "LDL", "HDL", "triglycerides"], axis=1)
train, test = slice(None, 300), slice(300, None)

fit = rk.posterior(X[train], Y[train], 1.0, fit_intercept=True)

for known in [[], ["LDL"], ["LDL", "HDL"], ["LDL", "HDL", "triglycerides"]]:
    observed = Y[test][known].reindex(columns=Y.columns)
    errors = Y.total[test] - fit.predict(X[test], observed=observed)[:, 0]
    expected = fit.predict_std(X[test], include_noise=True, observed=observed)[:, 0]
    print(
        f"knowing {', '.join(known) or 'no other result':24}: "
        f"error {np.mean(errors**2) ** 0.5:4.1f}, "
        f"95% intervals hold {np.mean(abs(errors) < 1.96 * expected):.0%}"
    )
