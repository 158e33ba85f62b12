"""For comparisons that only a recent release of another library can take part in."""

import pytest
import sklearn
from packaging.version import Version


def has_sklearn(version):
    return Version(sklearn.__version__).release >= Version(version).release


def needs_sklearn(version, reason):
    return pytest.mark.skipif(not has_sklearn(version), reason=f"scikit-learn < {version} {reason}")
