"""The model with a Laplace prior as well."""

import numbers
from typing import Any, Unpack

from numpy.typing import ArrayLike

from . import _native
from ._input import (
    Array,
    Data,
    Lasso,
    Model,
    ModelArguments,
    as_flag,
    build_problem,
    is_finite,
    read_count,
    read_fit_table,
)
from ._records import LassoPath
from ._results import DESCENT_REMEDY, ONE_SCALE, Fit, RankWarning, fit_of_path, warn, warn_about


def lasso_path(
    data: Data,
    model: Model,
    l1: Array,
    *,
    positive: bool,
    tol: float,
    max_iter: int,
    scales: Array = ONE_SCALE,
    start: Array | None = None,
) -> LassoPath:
    """A fit for each scale of `l1` (1,) or (p,) and alpha together, each from the one before.

    The first starts from the finite `start` (p, k). It does not warn.
    """
    return _native.core.solve_lasso(data, model, l1, scales, start, positive, tol, max_iter)


def solve_lasso(
    X: Any,
    Y: Any,
    l1: ArrayLike,
    alpha: ArrayLike = 0.0,
    *,
    positive: bool = False,
    tol: float = 1e-8,
    max_iter: int = 10_000,
    **model: Unpack[ModelArguments],
) -> Fit:
    """Minimise `L + Σⱼₜ l1ⱼ |W − W₀|ⱼₜ`, where L is the objective of `solve`.

    Parameters
    ----------
    X, Y, alpha, **model
        As for `solve`. X may be sparse.
    l1 : scalar or (p,)
        At least 0, on the scale of L itself: neither is divided by the number of rows.
    positive : bool
        Whether to keep every coefficient at or above zero.
    tol : float
        Bounds the relative error of each coefficient, down to the accuracy of `solve`.
    max_iter : int
        The most sweeps over the coefficients. Reaching it gives a `ConvergenceWarning`.

    Notes
    -----
    Of many minimisers, as with repeated columns, it returns one without a warning. It reports rank
    deficiency only for columns that the Gaussian prior covers but cannot tell apart. Where descent
    cannot show its accuracy, an active-set method finishes and `method` includes `refinement`. For
    m columns in play that needs about 4m² numbers; without the memory, the fit warns.
    """
    lasso = Lasso(l1, as_flag(positive, "positive"))
    table = read_fit_table(X, Y, model.get("sample_weight"))
    (data, arguments, layout), penalties = build_problem(table, alpha, model, lasso)
    assert penalties is not None
    if not isinstance(tol, numbers.Real) or not (is_finite(tol) and float(tol) >= 0):
        raise ValueError(f"tol is {tol!r}, but it must be a finite number of at least 0")
    sweeps = read_count(max_iter, "max_iter", 1)
    result = layout.call(
        lambda: lasso_path(
            data,
            arguments,
            penalties.reshape(-1),
            positive=lasso.positive,
            tol=float(tol),
            max_iter=sweeps,
        )
    )
    fit = fit_of_path(result.path, layout)
    if fit.rank_deficient:
        warn(
            "the design is rank-deficient in spite of alpha, so one of many minimisers is "
            "returned; drop dependent columns or raise alpha for a unique fit",
            RankWarning,
        )
    warn_about(False, result.path.is_converged, remedy=DESCENT_REMEDY)
    return fit
