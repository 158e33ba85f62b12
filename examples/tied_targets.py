"""Does tying related targets together help? Forecast a year of Pacific sea temperatures.

The 12 months of one year predict the 12 of the next. Neighbouring months should have similar
coefficients, which a chain Laplacian in H expresses while G stays the identity.
"""

import numpy as np
from statsmodels.datasets import elnino

import ridgekit as rk

temperatures = elnino.load_pandas().data.drop(columns="YEAR").to_numpy()
X, Y = temperatures[:-1], temperatures[1:]
X_train, Y_train, X_test, Y_test = X[:40], Y[:40], X[40:], Y[40:]

alphas = np.logspace(-3, 4, 29)
steps = np.diff(np.eye(12), axis=0)
priors = {tie: np.eye(12) + tie * steps.T @ steps for tie in (0.1, 1, 10, 100, 1000)}


def validate(H=None):
    """Leave-one-out on the training years: the held-out years take no part in any choice."""
    return rk.cross_validate(X_train, Y_train, alphas, prior_target_precision=H, fit_intercept=True)


def yearly_errors(alpha, H=None):
    fit = rk.solve(X_train, Y_train, alpha, prior_target_precision=H, fit_intercept=True)
    return ((Y_test - fit.predict(X_test)) ** 2).mean(axis=1)


independent = validate()
tied = {tie: validate(H) for tie, H in priors.items()}
tie = min(tied, key=lambda tie: tied[tie].errors.mean(axis=1).min())
print(f"independent: alpha = {independent.best_alpha:.3g}")
print(f"tied: alpha = {tied[tie].best_alpha:.3g}, tie = {tie}")

tied_errors = yearly_errors(tied[tie].best_alpha, priors[tie])
rivals = {
    "monthly means": ((Y_test - Y_train.mean(axis=0)) ** 2).mean(axis=1),
    "independent, one alpha": yearly_errors(independent.best_alpha),
    "independent, alpha per month": yearly_errors(independent.best_alpha_per_target),
}
print(f"\nmean squared error on {len(Y_test)} held-out years, and its excess over the tied model's")
print(f"{'tied':28} {tied_errors.mean():.3f}")
for label, errors in rivals.items():
    excess = errors - tied_errors
    std = excess.std(ddof=1) / np.sqrt(len(excess))
    print(f"{label:28} {errors.mean():.3f}  {excess.mean():+.3f} ± {std:.3f}")
