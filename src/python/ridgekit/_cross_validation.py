"""Exact cross-validation over alpha."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._input import (
    Array,
    Floats,
    Layout,
    ModelArguments,
    check_rows,
    object_vector,
    read_alphas,
    read_only,
)
from ._long_frame import Key, long_frame
from ._path import read_path
from ._results import Result, warn_about


class Split(NamedTuple):
    train: Array
    test: Array


Splits = list[Split]


class CrossValidation(Result):
    """Held-out errors for each alpha. Where several are equally good, the first is the best."""

    __slots__ = ("_alphas", "_errors", "_n_samples")

    def __init__(self, alphas: Floats, errors: Floats, n_samples: Array, layout: Layout) -> None:
        self._alphas, self._errors, self._n_samples = alphas, errors, n_samples
        self._layout = layout

    @classmethod
    def _from_format_1(cls, state: dict[str, Any]) -> dict[str, Any]:
        return {**state, "_n_samples": None}

    @property
    def alphas(self) -> Floats:
        """The alphas, in the order given."""
        return read_only(self._alphas)

    @property
    def errors(self) -> Floats:
        """Σ m e² / Σ m over the held-out rows, of shape (n_alphas, n_targets), in float64.

        NaN for a target that was never both fitted and held out.
        """
        return read_only(self._errors)

    @property
    def n_samples(self) -> Any:
        """The usable rows of each target, of shape (n_targets,), or a scalar for a 1-D Y."""
        return self._layout.present_counts(self._n_samples)

    @property
    def best_alpha(self) -> float:
        """The alpha with the least mean of `errors` over the targets that have them."""
        return float(self._alphas[np.nanmean(self._errors, axis=1).argmin()])

    @property
    def best_alpha_per_target(self) -> Floats:
        """The alpha with the least error for each target, or `best_alpha` if it has no errors.

        Passed as `alpha`, it reproduces those errors only if G and H are diagonal.
        """
        own = self._alphas[self._errors.argmin(axis=0)]
        return read_only(np.where(np.isnan(self._errors[0]), self.best_alpha, own))

    def to_frame(self) -> Any:
        """`errors` as a long frame of `alpha`, `estimate` and, for a 2-D Y, `target`.

        Its `term` is "mean_squared_error". It is polars if X was, and otherwise pandas.
        """
        axes = [[Key("alpha", self._alphas)], [Key("term", object_vector(["mean_squared_error"]))]]
        return long_frame(axes, {"estimate": self._errors[:, None]}, self._layout)

    def plot(self, ax: Any = None) -> Any:
        """Draw the errors against alpha, and return the axes. Needs `ridgekit[plot]`."""
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.subplots(layout="constrained")[1]
        order = np.argsort(self._alphas)
        alphas, errors = self._alphas[order], self._errors[order][:, ~np.isnan(self._errors[0])]
        if errors.shape[1] > 1:
            ax.plot(alphas, errors, color="0.75", linewidth=1)[0].set_label("each target")
        label = "mean over targets" if errors.shape[1] > 1 else None
        ax.plot(alphas, errors.mean(axis=1), marker=".", label=label)
        best = self.best_alpha
        ax.axvline(best, color="C1", linestyle="--", label=f"best alpha = {best:.3g}")
        if alphas[0] > 0:
            ax.set_xscale("log")
        elif alphas[-1] > 0:
            ax.set_xscale("symlog", linthresh=alphas[alphas > 0][0])
            ax.set_xlim(left=0)
            ax.xaxis.get_major_locator().set_params(numticks=6)
        if errors.max() > 30 * errors.min() > 0:
            ax.set_yscale("log")
        ax.set(xlabel="alpha", ylabel="held-out mean squared error")
        ax.legend()
        return ax

    def __repr__(self) -> str:
        return self._describe("best_alpha", "best_alpha_per_target", "alphas", "errors")


def _read_indices(rows: Any, n: int, subject: str) -> Array:
    indices = np.asarray(rows)
    if indices.dtype.kind == "b" and indices.shape == (n,):
        return np.flatnonzero(indices)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise ValueError(f"{subject} must be a vector of row numbers, or a mask of all {n} rows")
    if (outside := (indices < -n) | (indices >= n)).any():
        raise ValueError(f"{subject} include {indices[outside][0]}, but X has {n} rows")
    return indices.astype(np.intp) % n


def read_splits(cv: Any, X: Any, Y: Any, n: int) -> Splits:
    if isinstance(cv, int | np.integer) and not isinstance(cv, bool):
        if not 2 <= cv <= n:
            raise ValueError(f"cv is {cv}, but {n} rows allow from 2 to {n} folds")
        # Each training set wraps round to the rows before its fold, and so is a view.
        rows = np.tile(np.arange(n), 2)
        folds = np.array_split(rows[:n], int(cv))
        return [Split(rows[fold[-1] + 1 : fold[0] + n], fold) for fold in folds]
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(
            f"cv must be None, a number of folds, a splitter or (train, test) pairs, not {cv!r}"
        )
    splits = []
    for i, pair in enumerate(cv.split(X, Y) if hasattr(cv, "split") else cv):
        if not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(f"split {i} of cv must be a (train, test) pair of row numbers")
        for rows in pair:
            if np.asarray(rows).dtype.kind == "b":
                check_rows(X=X, Y=Y, mask=rows)
        train = _read_indices(pair[0], n, f"the training rows of split {i} of cv")
        splits.append(Split(train, _read_indices(pair[1], n, f"the test rows of split {i} of cv")))
    if not splits:
        raise ValueError("cv holds no splits")
    return splits


def cross_validate(
    X: Any, Y: Any, alphas: ArrayLike, *, cv: Any = None, **model: Unpack[ModelArguments]
) -> CrossValidation:
    """The held-out error of `solve` for each of `alphas`, equal to that of explicit refits.

    Parameters
    ----------
    X, Y, **model
        As for `solve`.
    alphas : (n_alphas,)
    cv : None, int, splitter or iterable
        None leaves out one row at a time. Otherwise a number of contiguous folds, a scikit-learn
        splitter, or (train, test) pairs of row numbers or masks, such as
        `splitter.split(X, groups=...)`.

    Notes
    -----
    - Missing entries of Y do not count, nor does a split for a target that its training rows lack.
      A training set with no usable row for any target raises `ValueError`. Rank-deficient ones give
      one `RankWarning` for the call.
    - Leave-one-out takes one decomposition, where `cv=n` holds n splits. It refits every row of a
      coupled model. On a wide X it does so too if `alphas` holds 0 while the rows are dependent or
      Λ ≠ I, if one column is over about 1e14 times the others, or if the prior mean predicts over
      1e5 times Y.
    - Folds on a tall X share one pass, unless they repeat a row or cut the rows into over n / 4
      blocks. On a wide X they can share a decomposition if all penalties are positive and each
      split trains on all the rows that it does not test.
    """
    scales = read_alphas(alphas)
    parts = read_path(X, Y, scales, model)
    y = parts[0][1].data.y
    splits = [] if cv is None else read_splits(cv, X, Y, len(y))
    errors, is_deficient, is_converged = np.empty((len(scales), y.size // len(y))), False, True
    for chosen, (data, arguments, layout), own in parts:
        search = layout.call(_native.core.Search, data, arguments, own, splits)
        sums = layout.call(search.score, "summed_squares")
        squares, weights = sums["totals"], sums["weights"]
        if not (n_weights := np.count_nonzero(weights)):
            raise ValueError("cv holds out no row of positive weight")
        if np.count_nonzero(np.isfinite(squares)) < squares.size:
            raise ValueError("the held-out errors are too large for float64; rescale Y")
        if n_weights < weights.size:
            weights = np.where(weights > 0, weights, np.nan)
        errors[chosen] = squares / weights
        is_deficient |= sums["is_rank_deficient"]
        is_converged &= sums["is_converged"]
    warn_about(is_deficient, is_converged, "some training sets are")
    return CrossValidation(scales, errors, _native.core.usable_counts(data, arguments), layout)
