"""The exact fit of the stored numbers, and how far from it the promised bound lets a result be."""

from functools import cached_property

import numpy as np
import scipy.linalg

from exact import EPSILON
from reference import as_matrix

from .arithmetic import exactly, inverse, product, root, singular_values, solution
from .generate import noise_of

DIRECT_FLOOR, ITERATIVE_FLOOR = 1e-10, 1e-8
# A penalty far below every real curvature, which picks the minimiser nearest the prior mean.
TIE_BREAK = 1e-130
# Within this factor of the rank rule's threshold, either verdict is right.
RANK_MARGIN = 8
# What float32's rounding may leave of a combination of unit columns, with that margin.
SINGLE_ROUNDING = RANK_MARGIN * float(np.finfo(np.float32).eps)
norm = np.linalg.norm


def is_diagonal(matrix):
    return matrix.ndim == 2 and not (matrix - np.diag(matrix.diagonal())).any()


def entry_weights(X, Y, model):
    """(n, k), and zero where an entry is not usable."""
    weights = model.get("sample_weight", np.ones(len(X))).reshape(len(X), -1)
    return weights * (~np.isnan(Y) & ~np.isnan(X).any(axis=1)[:, None])


def row_precisions(weights, noise, is_covariance):
    """(n, k, k), with unusable entries marginalised."""
    n, k = weights.shape
    precisions, known = exactly(np.zeros((n, k, k))), {}
    for i, row in enumerate(weights):
        seen, own = np.flatnonzero(row), i if noise.ndim == 3 else 0
        block, key = np.ix_(seen, seen), (own, seen.tobytes())
        if key not in known:
            matrix = noise.reshape(-1, k, k)[own]
            known[key] = inverse((matrix if is_covariance else inverse(matrix))[block])
        precisions[i][block] = known[key] * row[seen]
    return precisions


def moments(columns, weights, covariance=None):
    return product(columns.T, precision_times(covariance, weights, columns))


def design_of(X, fit_intercept):
    return exactly(np.nan_to_num(np.column_stack([X] + [np.ones(len(X))] * fit_intercept)))


def precision_times(covariance, weights, columns):
    """M times the columns, for a `sample_covariance` and the rows of positive weight."""
    if covariance is None:
        return columns * weights[:, None]
    kept, result = np.flatnonzero(weights), 0 * columns
    if hasattr(covariance, "rho"):
        block = exactly(covariance.rho) ** abs(kept - kept[:, None]).astype(object)
    else:
        block = covariance[np.ix_(kept, kept)]
    roots = np.array([[weight.sqrt()] for weight in exactly(weights[kept])])
    result[kept] = roots * solution(block, roots * columns[kept])
    return result


def with_empty_filled(matrix):
    """With a 1 on the diagonal for the intercept of a target without data."""
    return matrix + np.diag(1.0 * (matrix.diagonal().astype(float) == 0))


def eliminated(matrix, kept):
    """The Schur complement on the `kept` mask, and the others' regression on those."""
    block, cross = matrix[np.ix_(kept, kept)], matrix[np.ix_(~kept, kept)]
    if kept.all():
        return block, cross
    means = solution(with_empty_filled(matrix[np.ix_(~kept, ~kept)]), cross)
    return block - product(cross.T, means), means


class Exact:
    """The fit of `targets`, which nothing ties to the others. Vectors are W flattened by rows."""

    def __init__(self, X, Y, targets, weights, noise, H, alphas, model):
        self.targets, self.p, self.k = targets, X.shape[1], len(targets)
        self.fit_intercept = model["fit_intercept"]
        self.places = targets if len(noise.T) > 1 else [0]  # among the weights and the noise
        self.counts = (weights[:, self.places] > 0).sum(axis=0)
        n_rows, self.n_slopes = weights.any(axis=1).sum(), self.p * self.k
        self.threshold = EPSILON * max(16, np.sqrt(n_rows), self.p)
        self._sum_rows(X, Y, weights, noise, model)
        self.is_single = np.array_equal(X, X.astype(np.float32), equal_nan=True)

        self.feature_prior = exactly(as_matrix(model.get("prior_precision"), self.p))
        roots = np.array([alpha.sqrt() for alpha in exactly(alphas)])
        self.target_prior = H * np.outer(roots, roots)
        self.prior = np.kron(self.feature_prior, self.target_prior)
        self.mean = model.get("prior_mean", np.zeros((self.p, Y.shape[1])))[:, targets].ravel()

        is_level = np.arange(len(self.sums)) >= self.n_slopes
        is_level[-1] = False
        self.centred, self.means = eliminated(self.sums, ~is_level)
        self.data, self.cross = self.centred[:-1, :-1], self.centred[:-1, -1]
        self.system = self.data + self.prior
        self.exact_coef = self.minimiser(np.full(self.n_slopes, TIE_BREAK))
        self.coef = self.exact_coef.astype(float)
        self.norms = root((self.system if "prior_mean" in model else self.data).diagonal())
        self.target_norm = float(root(self.centred[-1, -1]))

    def _sum_rows(self, X, Y, weights, noise, model):
        """The data term's matrix over the slopes, the intercepts and, last, the response."""
        k, q, is_covariance = self.k, self.p + self.fit_intercept, "noise_covariance" in model
        Z = design_of(X, self.fit_intercept)
        columns = np.column_stack([Z, exactly(np.nan_to_num(Y[:, self.targets]))])
        self.is_shared = noise.ndim == 2 and (weights == weights[:, :1]).all()
        if self.is_shared:
            self.G = row_precisions(np.ones((1, k)), noise, is_covariance)[0]
            self.shared = moments(columns, weights[:, 0], model.get("sample_covariance"))
        else:
            precisions = row_precisions(weights, noise, is_covariance)
        self.sums = exactly(np.zeros((q * k + 1,) * 2))
        for s, t in np.ndindex(k, k):
            if self.is_shared:
                part = self.shared * self.G[s, t]
            else:
                part = moments(columns, precisions[:, self.places[s], self.places[t]])
            self.sums[s:-1:k, t:-1:k] = part[:q, :q]
            self.sums[s:-1:k, -1] += part[:q, q + t]
            self.sums[-1, -1] += part[q + s, q + t]
        self.sums[-1, :-1] = self.sums[:-1, -1]

    def minimiser(self, extra_penalty):
        right = (self.cross - self.data @ self.mean)[:, None]
        return self.mean + solution(self.system + np.diag(extra_penalty), right)[:, 0]

    def rss(self, coef):
        extended = np.append(coef, -1.0)
        return extended @ self.centred @ extended

    def loss(self, coef):
        step = exactly(-self.mean) + coef
        return self.rss(coef) + step @ self.prior @ step

    def intercept(self, coef):
        """The best one for these slopes."""
        if not self.fit_intercept:
            return np.zeros(self.k)
        return -(self.means @ np.append(coef, -1.0)).astype(float)

    def _designs(self):
        """The centred matrix and the uncentred diagonal of each design that the rank rule sees."""
        if self.k == 1 or not self.is_shared:
            return [(self.system, self.sums.diagonal()[: self.n_slopes] + self.prior.diagonal())]
        q = self.p + self.fit_intercept
        gram = eliminated(self.shared[:q, :q], np.arange(q) < self.p)[0]
        shifts = scipy.linalg.eigvalsh(self.target_prior.astype(float), self.G.astype(float))
        shifts[: nullity(inverse(self.target_prior + TIE_BREAK * np.eye(self.k)))] = 0
        priors = [self.feature_prior * abs(shift) for shift in shifts]
        return [(gram + P, self.shared.diagonal()[: self.p] + P.diagonal()) for P in priors]

    @property
    def uncentred_norms(self):
        """For each coefficient, in the least penalised design."""
        squares = self._designs()[0][1]
        return root(
            np.kron(squares, self.G.diagonal()) if self.is_shared and self.k > 1 else squares
        )

    @cached_property
    def spectrum(self):
        """The singular values that the rank rule judges, and κ of the directions that it keeps."""
        judged, kappa = [], 1.0
        for gram, squares in self._designs():
            before, after = root(squares), root(gram.diagonal())
            values = singular_values(gram, before)
            judged += list(values)
            n_lost = (values < self.threshold / RANK_MARGIN).sum()
            if self.fit_intercept:
                after = np.where(after > self.threshold * before, after, before)
                values = singular_values(gram, after)
            if n_lost < len(values):
                kappa = max(kappa, values[-1] / max(values[n_lost], EPSILON**2))
        return np.sort(judged), kappa

    @property
    def n_lost(self):
        return (self.spectrum[0] < self.threshold / RANK_MARGIN).sum()

    @property
    def n_doubtful(self):
        near = (self.spectrum[0] < self.threshold * RANK_MARGIN).sum()
        return near - self.n_lost + self._n_lost_in_single

    @cached_property
    def _n_lost_in_single(self):
        """The directions that a full Λ leaves free, and that X shows only by float32's rounding."""
        if (
            not self.is_single
            or is_diagonal(self.feature_prior.astype(float))
            or not self.prior.astype(float).any()
        ):
            return 0
        lengths = root(self.data.diagonal())
        scales = exactly(1 / np.maximum(lengths, lengths[lengths > 1e-50].min(initial=np.inf)))
        free = (self.data + 1e100 * self.prior) * np.outer(scales, scales)
        inverses = np.linalg.eigvalsh(inverse(free + 1e-26 * np.eye(len(free))).astype(float))
        return ((inverses > SINGLE_ROUNDING**-2) & (inverses < 0.999e26)).sum()

    @cached_property
    def covariance(self):
        """Of the slopes and then the intercepts; of order 1 / TIE_BREAK where they are open."""
        system = self.sums[:-1, :-1].copy()
        system[: self.n_slopes, : self.n_slopes] += self.prior + TIE_BREAK * np.eye(self.n_slopes)
        return inverse(with_empty_filled(system))

    @property
    def has_one_answer(self):
        """False where the rank is in doubt, or a dependence holds only up to rounding."""
        if self.n_doubtful or not self.n_lost:
            return not self.n_doubtful
        # The rank rule lets a column move in its last digits, and so the null space by this much.
        before, after = self.uncentred_norms, root(self.system.diagonal())
        varies = after > self.threshold * before
        if (
            self.threshold * self.spectrum[1] * np.max(before[varies] / after[varies], initial=1)
            > 1
        ):
            return False
        if self._has_rounded_pair():
            return False
        return self.n_lost == nullity(self.covariance[: self.n_slopes, : self.n_slopes])

    def _has_rounded_pair(self):
        """Whether one or two columns are dependent by the rank rule, but not exactly.

        With few rows the others can make up the difference, so that the nullity does not show it.
        """
        gram, squares = self._designs()[0]
        seen = np.flatnonzero(squares.astype(float) > 0)
        gram, squares = gram[np.ix_(seen, seen)], squares[seen]
        own = gram.diagonal() / squares
        determinants = np.outer(own, own) - gram * gram / np.outer(squares, squares)
        own = own.astype(float)
        least = np.append(determinants.astype(float) / (np.add.outer(own, own) + 1e-60), own)
        return ((least > 1e-50) & (least < self.threshold**2)).any()

    def needs(self, i):
        """Whether a dependence is clearly lost without the column of coefficient i."""
        if i >= self.n_slopes:
            return True
        gram, squares = self._designs()[0]
        others = np.arange(len(gram)) != i * len(gram) // self.n_slopes
        before = singular_values(gram, root(squares))
        after = singular_values(gram[np.ix_(others, others)], root(squares)[others])
        n_lost = (before < self.threshold / RANK_MARGIN).sum()
        return (after < self.threshold * RANK_MARGIN).sum() < n_lost

    def size(self, coef):
        return norm(self.norms * coef.astype(float)) + self.target_norm

    def tolerance(self, floor=DIRECT_FLOOR, coef=None):
        """The right side of the bound."""
        coef = self.exact_coef if coef is None else coef
        kappa, size = self.spectrum[1], self.size(coef)
        stable = 10 * EPSILON * (kappa * size + kappa**2 * root(self.loss(coef)))
        # What the tie-break itself moves, where the exact answer is zero.
        return max(floor * size, stable, 1e-50)

    def allowance(self, floor=DIRECT_FLOOR):
        """How far each coefficient may be off."""
        norms = np.where(self.norms > 1e-50, self.norms, root(self.system.diagonal()))
        if not self.n_lost:
            return self.tolerance(floor) / norms
        # Rounding turns a null vector by εκ in scaled units, and the length is in the caller's.
        norms = root(self.system.diagonal())
        norms = norms[norms > 1e-50] if norms.max() > 1e-50 else np.ones(1)
        turn = 10 * EPSILON * self.spectrum[1] * norms.max() / norms.min()
        length = norm(self.coef) + norm(self.mean)
        return np.full(self.n_slopes, self.tolerance(floor) / norms.min() + (floor + turn) * length)


def nullity(tie_broken_inverse):
    return round(float(tie_broken_inverse.trace()) * TIE_BREAK)


class Oracle:
    """The independent `parts` of a problem, and the targets that must be NaN."""

    def __init__(self, X, Y, alpha, model, min_periods=1):
        k = Y.shape[1]
        weights, alphas = entry_weights(X, Y, model), np.broadcast_to(alpha, k)
        weights[:, (weights > 0).sum(axis=0) < min_periods] = 0
        self.counts = (weights > 0).sum(axis=0)
        noise, H = as_matrix(noise_of(model), k), as_matrix(model.get("prior_target_precision"), k)
        has_prior, is_fitted = np.any(model.get("prior_precision", 1)), self.counts > 0
        ties = H * np.outer(alphas, alphas) * has_prior != 0
        for _ in range(k * (not is_diagonal(ties * 1))):
            is_fitted = is_fitted | ties[is_fitted].any(axis=0)
        self.absent, fitted = np.flatnonzero(~is_fitted), np.flatnonzero(is_fitted)
        self.parts = []
        if is_diagonal(noise) and is_diagonal(ties * 1):
            # Of many targets, the first two and the last stand for all.
            for t in np.union1d(fitted[:2], fitted[-1:])[:, None]:
                block = np.ix_(t, t)
                self.parts += [
                    Exact(X, Y, t, weights[:, t], noise[block], H[block], alphas[t], model)
                ]
        elif len(fitted):
            tied = H[np.ix_(fitted, fitted)]
            self.parts += [Exact(X, Y, fitted, weights, noise, tied, alphas[fitted], model)]

    @property
    def is_deficient(self):
        """None where the rank rule could go either way."""
        if any(part.n_lost for part in self.parts):
            return True
        return None if any(part.n_doubtful for part in self.parts) else False
