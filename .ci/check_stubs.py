"""Runs stubtest on the compiled modules. The stub `_core` describes the one that was loaded."""

import sys

from mypy import stubtest

from ridgekit import _native

sys.modules["ridgekit._core"] = _native.core
options = ["--mypy-config-file", "pyproject.toml", "--allowlist", ".ci/stubtest_allowlist.txt"]
sys.exit(stubtest.test_stubs(stubtest.parse_options(["ridgekit._core", "ridgekit._cpu", *options])))
