"""Choose alpha for predicting a year of monthly sea temperatures from the year before."""

import matplotlib.pyplot as plt
import numpy as np
from statsmodels.datasets import elnino

import ridgekit as rk

temperatures = elnino.load_pandas().data.drop(columns="YEAR")
X, Y = temperatures[:-1].to_numpy(), temperatures[1:].to_numpy()
alphas = np.logspace(-2, 4, 25)

validation = rk.cross_validate(X, Y, alphas, fit_intercept=True)
print(f"the best alpha is {validation.best_alpha:.3g} for all months together")
print(f"and {validation.best_alpha_per_target[0]:.3g} for January alone")
figure, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
validation.plot(ax)
figure.savefig("cross-validation.png")

january = rk.solve_path(X, Y[:, 0], alphas, fit_intercept=True).coef
figure, ax = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
ax.semilogx(alphas, january[:, -1], label="December", zorder=3)
ax.semilogx(alphas, january[:, :-1], color="0.7", linewidth=0.8)[0].set_label("other months")
ax.set(xlabel="alpha", ylabel="coefficient for the next January")
ax.legend()
figure.savefig("path.png")
print("wrote cross-validation.png and path.png")
