"""Predict the lower half of a handwritten digit from three bands of features, two of them poor."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ridgekit as rk

pixels = load_digits().data / 16
rng = np.random.default_rng(0)
features = {
    "top rows": pixels[:, :16],
    "middle rows": pixels[:, 16:32],
    "noise": rng.random((len(pixels), 300)),
}
X, Y = np.hstack(list(features.values())), pixels[:, 32:][:, pixels[:, 32:].std(axis=0) > 0.1]
bands = np.repeat(list(features), [block.shape[1] for block in features.values()])
X, X_test, Y, Y_test = train_test_split(X, Y, train_size=300, random_state=0)

alphas = np.geomspace(0.01, 1e4, 13)
plain = rk.RidgeCV(alphas, cv=5, alpha_per_target=True).fit(X, Y)
banded = rk.BandedRidgeCV(bands, alphas, candidates=30, random_state=0).fit(X, Y)

print(f"held-out R² with one penalty:       {plain.score(X_test, Y_test):.3f}")
print(f"held-out R² with one for each band: {banded.score(X_test, Y_test):.3f}")
for name, penalty in zip(banded.bands_, np.median(banded.alphas_, axis=0), strict=True):
    print(f"median penalty of {name}: {penalty:.3g}")
