"""Every kind of ridge regression, fast and accurate by default."""

from ._config import show_config
from ._results import Fit, RankWarning
from ._solve import solve

__version__ = "0.1.0"

__all__ = ["Fit", "RankWarning", "show_config", "solve"]

# Pickles and tracebacks then use the public names, which stay put when the modules move.
for _public in (Fit, RankWarning):
    _public.__module__ = __name__
