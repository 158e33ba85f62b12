"""The scikit-learn estimators. `ridgekit` exports each of them on first use."""
