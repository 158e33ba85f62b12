"""Every kind of ridge regression, fast and accurate by default."""

import importlib as _importlib
from typing import TYPE_CHECKING

from ._accumulator import Accumulator
from ._batch import solve_batch
from ._config import show_config
from ._cross_validation import CrossValidation, cross_validate
from ._evidence import BestPosterior, maximize_evidence
from ._fits import BatchFit, GroupFit, RollingFit, Status
from ._groups import solve_groups
from ._input import AR1, Clustered, NeweyWest
from ._input.penalties import Penalty
from ._kernels import kernel_matrix
from ._lasso import solve_lasso
from ._path import solve_path
from ._pooling import PooledFit, pool_groups
from ._posterior import posterior
from ._posterior_result import Posterior
from ._progress import progress
from ._results import ConvergenceWarning, Fit, RankWarning
from ._rolling import solve_rolling
from ._solve import solve
from ._system import System, factorize

if TYPE_CHECKING:
    from .estimators._all import (
        BandedRidgeCV,
        BayesianRidge,
        ElasticNet,
        ElasticNetCV,
        KernelRidge,
        KernelRidgeCV,
        Lasso,
        LassoCV,
        LinearRegression,
        Ridge,
        RidgeClassifier,
        RidgeClassifierCV,
        RidgeCV,
    )

__version__ = "0.2.0"

__all__ = [
    "AR1",
    "Accumulator",
    "BandedRidgeCV",
    "BatchFit",
    "BayesianRidge",
    "BestPosterior",
    "Clustered",
    "ConvergenceWarning",
    "CrossValidation",
    "ElasticNet",
    "ElasticNetCV",
    "Fit",
    "GroupFit",
    "KernelRidge",
    "KernelRidgeCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "NeweyWest",
    "Penalty",
    "PooledFit",
    "Posterior",
    "RankWarning",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "RollingFit",
    "Status",
    "System",
    "cross_validate",
    "factorize",
    "kernel_matrix",
    "maximize_evidence",
    "pool_groups",
    "posterior",
    "progress",
    "show_config",
    "solve",
    "solve_batch",
    "solve_groups",
    "solve_lasso",
    "solve_path",
    "solve_rolling",
]

# Pickles and tracebacks then use the public names, which stay put when the modules move.
for _public in list(globals().values()):
    if isinstance(_public, type) and _public.__name__ in __all__:
        _public.__module__ = __name__

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        # The estimators import scikit-learn, which takes longer than all the rest.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(".estimators._all", __name__), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
