"""Change one import: the same pipelines on the diabetes data, with each library's estimators."""

import numpy as np
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import ridgekit

X, X_test, y, y_test = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
models = {
    "Ridge": {"alpha": 100},
    "RidgeCV": {"alphas": np.geomspace(1, 1e4, 20)},
    "Lasso": {"alpha": 3},
    "ElasticNet": {"alpha": 1, "l1_ratio": 0.8},
}

print(f"{'test R²':12}{'scikit-learn':>14}{'ridgekit':>10}")
for name, parameters in models.items():
    theirs, ours = (
        make_pipeline(PolynomialFeatures(2), StandardScaler(), getattr(library, name)(**parameters))
        .fit(X, y)
        .score(X_test, y_test)
        for library in (linear_model, ridgekit)
    )
    print(f"{name:12}{theirs:14.4f}{ours:10.4f}")

# Beyond scikit-learn: rows that arrive in chunks give exactly the fit of all of them.
stream = ridgekit.Ridge(0.1)
for rows in np.array_split(np.arange(len(y)), 10):
    stream.partial_fit(X[rows], y[rows])
difference = abs(stream.coef_ - ridgekit.Ridge(0.1).fit(X, y).coef_).max()
print(f"partial_fit in 10 chunks differs from fit by {difference:.0e}")
