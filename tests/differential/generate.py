"""Awkward problems. Each choice is noted, so that a failure can describe its problem."""

import numpy as np
import scipy.sparse as sp

from problems import LAYOUTS, definite, laplacian

SPARSE_FORMS = {"csr": sp.csr_array, "csc": sp.csc_matrix, "coo": sp.coo_array}
PRIORS = {"prior_mean", "prior_precision", "prior_target_precision"}
EVERYTHING = PRIORS | {"weights", "entry weights", "noise", "covariance", "row noise", "nan"}


class Draw:
    """The random choices of one trial."""

    def __init__(self, seed):
        self.rng, self.notes = np.random.default_rng(seed), []
        # For options that are added, so that the trials which are kept by number stay as they are.
        self.spare = np.random.default_rng([*seed, 1])

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def choose(self, name, *options):
        choice = self.pick(*options)
        self.notes.append(f"{name}={choice}")
        return choice

    def maybe(self, name, chance):
        if happens := bool(self.rng.random() < chance):
            self.notes.append(name)
        return happens

    def magnitudes(self, decades, size=None):
        return 10 ** self.rng.uniform(-decades, decades, size)

    def shape(self):
        n = self.pick(1, 2, 3, 5, 8, 13, 20, 33, 65, 130, 250, 500)
        return n, self.pick(1, 2, 3, 4, 5, 7, 9, 12, 17, 26), self.pick(1, 1, 2, 3)

    def design(self, n, p):
        rng = self.rng
        X = rng.standard_normal((n, p))
        if self.maybe("zeros", 0.25):
            X *= rng.random((n, p)) < 0.4
        if p > 1 and self.maybe("near-collinear", 0.25):
            gap = self.choose("gap", 1e-2, 1e-4, 1e-6, 1e-8, 1e-11)
            for j in rng.integers(1, p, self.pick(1, p)):
                X[:, j] = X[:, 0] + gap * rng.standard_normal(n)
        if p > 3 and self.spare.random() < 0.08:
            gap = self.spare.choice([1e-4, 1e-7, 1e-10])
            self.notes.append(f"collinear pairs, gap={gap}")
            X[:, 1::2] = X[:, : p - 1 : 2] + gap * X[:, 1::2]
        if self.maybe("offsets", 0.3):
            X += self.choose("offset", 10, 1e4, 1.7e9) * (rng.random(p) < 0.5)
        if self.maybe("scales", 0.3):
            X *= self.magnitudes(self.choose("decades", 1, 3, 8), p)
        if p > 1 and self.maybe("one-hot", 0.15):
            levels = rng.integers(2, min(p, 6) + 1)
            X[:, -levels:] = np.eye(levels)[rng.integers(levels, size=n)]
        if p > 1 and self.maybe("repeated", 0.15):
            source, copy = rng.choice(p, 2, replace=False)
            X[:, copy] = X[:, source] * self.choose("times", 1, -2, 1024, 2.54)
        if self.maybe("constant", 0.08):
            X[:, rng.integers(p)] = self.choose("value", 0, 1, 0.1)
        if n > 2 and self.maybe("repeated row", 0.08):
            X[-1] = X[0]
        return X.astype(np.float32).astype(float) if self.maybe("float32", 0.12) else X

    def targets(self, X, k):
        spread = X.std(axis=0)
        spread = np.where(spread > 1e-12 * abs(X).max(axis=0), spread, 1)
        Y = (X - X.mean(axis=0)) / spread @ self.rng.standard_normal((X.shape[1], k))
        Y += self.choose("noise", 1e-9, 1e-3, 1, 1) * self.rng.standard_normal(Y.shape)
        if self.maybe("target offset", 0.2):
            Y += self.pick(5, 1e6)
        return Y * self.magnitudes(4) if self.maybe("target scale", 0.2) else Y

    def weights(self, shape):
        weights = self.magnitudes(self.choose("weight decades", 0.3, 0.3, 3, 8), shape)
        if self.maybe("zero weights", 0.3):
            weights[1:][self.rng.random(weights[1:].shape) < 0.2] = 0
        return weights

    def prior(self, name, size):
        """Singular ones have exact entries, and so an exact null space."""
        kind = self.choose(name, "diagonal", "with zeros", "full", "laplacian", "low rank")
        if kind == "full":
            return symmetric(definite(self.rng, size))
        if kind == "laplacian":
            return laplacian(size) * self.pick(1, 0.1)
        if kind == "low rank":
            factor = self.rng.integers(-3, 4, (max(size - 2, 1), size)).astype(float)
            return factor.T @ factor
        values = self.magnitudes(self.pick(0.3, 4), size)
        return values * (self.rng.random(size) < 0.7) if kind == "with zeros" else values

    def noise(self, n, k, allowed):
        names = ["noise_precision"] + ["noise_covariance"] * ("covariance" in allowed)
        kinds = ["diagonal", "full"] + ["per row"] * ("row noise" in allowed)
        name = self.pick(*names)
        kind = self.choose(name, *kinds)
        if kind == "diagonal":
            return {name: self.magnitudes(1, k)}
        return {name: symmetric(definite(self.rng, k, *[n] * (kind == "per row")))}

    def alpha(self):
        return self.choose("alpha", 0.0, 0.0, 1e-12, 1e-6, 1e-2, 1.0, 1.0, 1e3, 1e10)

    def alphas(self, *counts):
        alphas = np.sort(self.magnitudes(self.pick(2, 8), self.pick(*counts)))
        alphas[0] *= not self.maybe("alpha 0", 0.3)
        self.notes.append(f"{len(alphas)} alphas in [{alphas[0]:.1g}, {alphas[-1]:.1g}]")
        return alphas

    def alpha_per_target(self, k):
        alpha = self.alpha()
        return alpha * self.magnitudes(2, k) if self.maybe("alpha per target", 0.2) else alpha

    def problem(self, n, p, k, allowed=EVERYTHING):
        """X, Y (n, k) and the keywords of `solve`."""
        self.notes.append(f"n={n} p={p} k={k}")
        rng, X = self.rng, self.design(n, p)
        Y, model = self.targets(X, k), {"fit_intercept": self.maybe("intercept", 0.6)}

        def wants(name, chance):
            return name in allowed and rng.random() < chance

        if wants("noise", 0.3):
            model |= self.noise(n, k, allowed)
        if wants("weights", 0.4):
            per_entry = np.ndim(noise_of(model)) < 2 and wants("entry weights", 0.3)
            model["sample_weight"] = self.weights((n, k) if per_entry else n)
            self.notes += ["entry weights"] * per_entry
        if wants("prior_precision", 0.35):
            model["prior_precision"] = self.prior("Λ", p)
        if wants("prior_target_precision", 0.25):
            model["prior_target_precision"] = self.prior("H", k)
        if wants("prior_mean", 0.25):
            model["prior_mean"] = rng.standard_normal((p, k)) * self.choose("W₀", 1, 1, 1e4)
        if "nan" in allowed and self.maybe("nan", 0.2):
            model["nan_policy"] = "omit"
            X[1:][rng.random(n - 1) < 0.1, rng.integers(p)] = np.nan
            Y[1:][rng.random((n - 1, k)) < self.pick(0, 0.2)] = np.nan
            if k > 1 and self.maybe("empty target", 0.3):
                Y[:, rng.integers(k)] = np.nan
        return X, Y, model

    def stored(self, X, sparse=True):
        """The same numbers, as a caller might hold them."""
        X = X.astype(np.float32 if "float32" in self.notes else float)
        if sparse and self.maybe("sparse", 0.25):
            return SPARSE_FORMS[self.choose("form", *SPARSE_FORMS)](X)
        return LAYOUTS[self.pick(*LAYOUTS)](X)


class Awkward(Draw):
    """Small designs with several troubles at once, and hardly a penalty."""

    def maybe(self, name, chance):
        raised = {"offsets": 0.7, "scales": 0.5, "near-collinear": 0.5}
        raised |= {"repeated": 0.3, "one-hot": 0.25, "zeros": 0.3}
        return super().maybe(name, raised.get(name, chance))

    def choose(self, name, *options):
        harder = {"offset": (1e4, 1.7e9, 1.7e9), "alpha": (0.0, 0.0, 0.0, 1e-12, 1e-6, 1.0)}
        return super().choose(name, *harder.get(name, options))

    def shape(self):
        return self.pick(2, 3, 5, 8, 13, 20), self.pick(3, 4, 5, 7, 9, 12), self.pick(1, 1, 1, 2)


def symmetric(matrix):
    return (matrix + np.swapaxes(matrix, -1, -2)) / 2


def noise_of(model):
    return model.get("noise_precision", model.get("noise_covariance"))


def on_rows(model, rows):
    """The keywords for a subset of the rows."""
    return {
        name: value[rows] if name == "sample_weight" or np.ndim(value) == 3 else value
        for name, value in model.items()
    }
