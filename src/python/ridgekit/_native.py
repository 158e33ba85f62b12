"""Picks the compiled module for this processor, and tells threadpoolctl about its threads."""

import importlib
import importlib.util
import os
from types import ModuleType
from typing import TYPE_CHECKING

import threadpoolctl

from . import _cpu


def available_instruction_sets() -> list[str]:
    """Those that were built and that this processor runs, the widest last."""
    return [
        name
        for name in _cpu.instruction_sets.split()
        if importlib.util.find_spec(f"._ridgekit_{name}", __package__)
    ]


def load(instruction_set: str | None) -> ModuleType:
    available = available_instruction_sets()
    if not available:
        raise ImportError("this build of ridgekit has no module for this processor; reinstall it")
    if instruction_set and instruction_set not in available:
        raise ImportError(
            f"RIDGEKIT_ISA is {instruction_set!r}, but this processor and this build of ridgekit "
            f"offer only: {', '.join(available)}"
        )
    return importlib.import_module(f"._ridgekit_{instruction_set or available[-1]}", __package__)


if TYPE_CHECKING:
    from . import _core

    core = _core
else:
    core = load(os.environ.get("RIDGEKIT_ISA"))


class ThreadController(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = "ridgekit"
    internal_api = "ridgekit"
    filename_prefixes = ("_ridgekit_",)
    check_symbols = ("ridgekit_get_num_threads", "ridgekit_set_num_threads")

    def get_num_threads(self) -> int:
        return int(self.dynlib.ridgekit_get_num_threads())

    def set_num_threads(self, num_threads: int) -> None:
        self.dynlib.ridgekit_set_num_threads(num_threads)

    def get_version(self) -> str:
        from . import __version__

        return __version__


threadpoolctl.register(ThreadController)
