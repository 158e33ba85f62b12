"""Every estimator behind one import, so that threads which ask for different ones take turns.

Threads that enter scikit-learn by different modules can deadlock or find them half imported. For
the same reason its top level comes first, which waits for any other thread that is importing it.
"""

import sklearn  # noqa: F401

from ._banded import BandedRidgeCV
from ._bayesian_ridge import BayesianRidge
from ._elastic_net import ElasticNet, Lasso
from ._elastic_net_cv import ElasticNetCV, LassoCV
from ._kernel import KernelRidge
from ._kernel_cv import KernelRidgeCV
from ._least_squares import LinearRegression
from ._ridge import Ridge, RidgeClassifier
from ._ridge_cv import RidgeClassifierCV, RidgeCV

__all__ = [
    "BandedRidgeCV",
    "BayesianRidge",
    "ElasticNet",
    "ElasticNetCV",
    "KernelRidge",
    "KernelRidgeCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
]
