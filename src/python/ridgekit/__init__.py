"""Every kind of ridge regression, fast and accurate by default."""

from ._config import show_config
from ._fits import BatchFit, GroupFit, RollingFit, Status
from ._many import solve_batch, solve_groups, solve_rolling
from ._posterior import BestPosterior, Posterior, maximize_evidence, posterior
from ._results import Fit, RankWarning
from ._solve import solve
from ._validation import CrossValidation, cross_validate, solve_path

__version__ = "0.1.0"

__all__ = [
    "BatchFit",
    "BestPosterior",
    "CrossValidation",
    "Fit",
    "GroupFit",
    "Posterior",
    "RankWarning",
    "RollingFit",
    "Status",
    "cross_validate",
    "maximize_evidence",
    "posterior",
    "show_config",
    "solve",
    "solve_batch",
    "solve_groups",
    "solve_path",
    "solve_rolling",
]

# Pickles and tracebacks then use the public names, which stay put when the modules move.
for _public in list(globals().values()):
    if isinstance(_public, type) and _public.__name__ in __all__:
        _public.__module__ = __name__
