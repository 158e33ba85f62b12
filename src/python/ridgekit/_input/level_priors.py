"""What the prior means for categories: which levels are fixed, and what a new level gets."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .alignment import Axes, Labelled, align, read_labelled, square_labels
from .arrays import Array, Floats
from .categories import Categories, LevelPrior
from .design import Entries, MixedColumns
from .kinds import library_of
from .labels import Labels, exact_label


class Prior(NamedTuple):
    """The arguments that decide what is penalised, in the order of the coefficients."""

    alpha: Array
    mean: Array | None
    precision: Array | None
    target_precision: Array | None
    l1: Array | None

    def is_uniform(self) -> bool:
        """Whether it is one positive alpha and nothing else, which holds every level alike."""
        is_bare = all(own is None for own in self[1:]) and self.alpha.size == 1
        return is_bare and 0 < self.alpha.item() < np.inf

    def is_valid(self) -> bool:
        """If not, the core must see every entry, to name the one at fault."""
        strengths = (self.alpha, self.precision, self.target_precision, self.l1)
        return all(a is None or np.isfinite(a).all() for a in self) and all(
            a is None or (_diagonal(a) >= 0).all() for a in strengths
        )

    def target_strengths(self) -> Array:
        ties = self.target_precision
        return np.asarray((self.alpha != 0) & (True if ties is None else _diagonal(ties) != 0))

    def is_unpenalised(self, n_coefficients: int) -> Array:
        """For each coefficient, whether it is so for every target."""
        is_free: Any = np.ones(n_coefficients, bool)
        if self.target_strengths().any():
            is_free[:] = False
            if self.precision is not None:
                is_zero = np.atleast_2d(self.precision == 0)
                is_free = is_zero.all(axis=0) & (is_zero.all(axis=1) | (len(is_zero) == 1))
        return np.asarray(is_free if self.l1 is None else is_free & (self.l1 == 0))

    def holds_every_target(self) -> bool:
        ties = self.target_precision
        if not (self.is_valid() and self.target_strengths().all()):
            return False
        if ties is None or ties.ndim == 1:
            return True
        scales = np.sqrt(np.diag(ties).astype(np.float64))
        return bool(np.linalg.matrix_rank(ties / np.outer(scales, scales)) == len(ties))


def _diagonal(values: Array) -> Array:
    return np.diag(values) if values.ndim == 2 else values


def _is_constant(column: Entries, is_used: Array) -> bool:
    # The first rows mostly settle it.
    first = column.values[:16][is_used[:16]] if column.is_dense else column.values[:0]
    if (first != first[:1]).any():
        return False
    values = column.values[is_used[column.rows]]
    return bool(0 < len(values) == is_used.sum() and values[0] != 0 and (values == values[0]).all())


def fix_first_levels(
    categories: Categories, columns: MixedColumns, is_used: Array, prior: Prior, has_intercept: bool
) -> Categories:
    """An unpenalised category spans the constant, so it gives up a level if there is one."""
    if prior.is_uniform() or not (prior.is_valid() and is_used.any()):
        return categories
    is_free = prior.is_unpenalised(len(categories.sources))
    free = [
        (j, part, block)
        for j, (part, block) in enumerate(zip(columns.parts, categories.blocks(), strict=True))
        if is_free[block].all()
    ]
    has_constant = has_intercept or any(
        isinstance(part, Entries) and _is_constant(part, is_used) for _, part, _ in free
    )
    is_kept = np.ones(len(is_free), bool)
    for j, part, block in free:
        if isinstance(part, Labels):
            places = categories.places_of(j, part)
            if not is_used.all():
                places = places[part.codes[is_used]]
            if has_constant and (places >= 0).all():
                is_kept[block.start + places.min()] = False
            has_constant = True
    return categories._replace(sources=np.where(is_kept, np.cumsum(is_kept) - 1, -1))


def _by_label(value: Any, name: str, axes: Axes) -> dict[Any, Array]:
    """What a labelled argument gives to each label of a feature. For Λ, the diagonal entry."""
    if not library_of(value):
        return {}
    values, labels = read_labelled(value, name)
    if name == "prior_precision" and values.ndim == 2:
        labels = square_labels(*labels)
        return {} if labels[0] is None else _diagonal_by_label(Labelled(values, labels))
    if not labels or labels[0] is None:
        return {}
    if name == "prior_mean":
        values = align(value, name, axes._replace(features=axes.features._replace(names=None)))
    return dict(zip(map(exact_label, labels[0]), values, strict=True))


def _diagonal_by_label(matrix: Labelled) -> dict[Any, Array]:
    """Negative where the label is tied to others, so that its own variance is not the inverse."""
    columns = {exact_label(label): j for j, label in enumerate(matrix.labels[1])}
    entries = {}
    for label, row in zip(map(exact_label, matrix.labels[0]), matrix.values, strict=True):
        if label in columns:
            entries[label] = float(row[columns[label]]) * (1 if np.count_nonzero(row) < 2 else -1)
    return {label: np.array(entry) for label, entry in entries.items()}


def _common(values: Array) -> Floats:
    """Along the first axis, the value that all share, or NaN."""
    return np.where((values == values[0]).all(axis=0), values[0], np.nan)


def new_level_priors(
    categories: Categories,
    prior: Prior,
    given: dict[str, Any],
    axes: Axes,
    n_targets: int,
    is_positive: bool,
) -> dict[int, dict[str | None, LevelPrior]]:
    """From the level's own label, or else its column's, or else what all known levels share."""
    if prior.is_uniform():
        usual = LevelPrior(True, np.zeros(n_targets), 1.0)
        return {j: {None: usual} for j, _ in categories.categorical()}
    p, seen = len(categories.sources), set(axes.features.names or ())
    means, precisions, l1s = (
        _by_label(given.get(name), name, axes) for name in ("prior_mean", "prior_precision", "l1")
    )
    mean = np.zeros((p, 1)) if prior.mean is None else prior.mean.reshape(p, -1)
    diagonal = np.ones(p) if prior.precision is None else _diagonal(prior.precision)
    l1 = np.broadcast_to(0 if prior.l1 is None else prior.l1, p)
    is_tied = np.zeros(p, bool)
    if prior.precision is not None and prior.precision.ndim == 2:
        is_tied = np.count_nonzero(prior.precision, axis=1) > 1
    is_held = prior.holds_every_target()

    def prior_of(block: slice, *labels: Hashable) -> LevelPrior:
        def entries(by_label: dict[Any, Array], otherwise: Array) -> Array:
            return next((by_label[own][None] for own in labels if own in by_label), otherwise)

        precision = entries(precisions, np.where(is_tied, -1.0, 1.0)[block] * diagonal[block])
        has_l1 = (entries(l1s, l1[block]) > 0).all()
        shared = float(_common(precision))
        own_mean = _common(entries(means, mean[block])) * np.ones(n_targets)
        return LevelPrior(
            bool(has_l1 or (is_held and precision.all())),
            np.maximum(own_mean, 0) if is_positive else own_mean,
            shared if shared > 0 else np.nan,
        )

    priors = {}
    for j, block in categories.categorical():
        column = categories.column_name(j)
        own: dict[str | None, LevelPrior] = {None: prior_of(block, exact_label(column))}
        for term in {*means, *precisions, *l1s} - seen:
            if isinstance(term, str) and term.startswith(f"{column}="):
                own[term] = prior_of(block, term, exact_label(column))
        priors[j] = own
    return priors
