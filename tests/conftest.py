import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from ridgekit import _native

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    group = parser.getgroup("differential", "random trials against extended precision")
    group.addoption("--differential-minutes", type=float, help="run further trials for this long")
    group.addoption("--differential-seed", type=int, default=0, help="what all trials follow from")
    group.addoption("--differential-trial", type=int, help="replay the trial of this number")


@pytest.fixture(scope="session", autouse=True)
def _quiet_blas():
    """The references are small, and spinning BLAS threads would only slow the suite down."""
    import scipy.linalg  # noqa: F401

    with threadpool_limits(1, user_api="blas"):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(20240229)


@pytest.fixture(params=_native.available_instruction_sets())
def isa(request, monkeypatch):
    """Runs a test on each compiled module that this machine can run."""
    monkeypatch.setattr(_native, "core", _native.load(request.param))


@pytest.fixture(params=[1, 3], ids=["serial", "threaded"])
def backend(request, isa):
    """Each module with one thread, and with three that share even the smallest job."""
    previous = _native.core.set_work_per_thread(1)
    with threadpool_limits(request.param, user_api="ridgekit"):
        yield
    _native.core.set_work_per_thread(previous)


@pytest.fixture(scope="session")
def data_dir():
    if "RIDGEKIT_DATA" not in os.environ:
        pytest.skip("set RIDGEKIT_DATA to the folder of reference data sets")
    return Path(os.environ["RIDGEKIT_DATA"])


@pytest.fixture(scope="session")
def table(data_dir):
    import pandas as pd

    return lambda name: pd.read_csv(data_dir / f"{name}.csv")
