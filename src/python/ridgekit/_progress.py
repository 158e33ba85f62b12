"""Progress bars, fed by the core whenever it checks for Ctrl-C."""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from . import _native

_STYLE = {"delay": 1, "leave": False, "miniters": 0}
# A bar as wide as the terminal would wrap at the echo of Ctrl-C, and then could not be cleared.
_WITH_SHARE, _WITHOUT_SHARE = "{l_bar}{bar:30}| {elapsed}", "{desc}: {elapsed}"


class _Display:
    """One bar for a call: that of a loop in Python, or else of the core's current stage."""

    def __init__(self, tqdm: Any) -> None:
        self._tqdm = tqdm
        self._bar: Any = None
        self.is_counting = False

    def show(self, stage: str, share: float) -> None:
        if self._bar is None:
            self._bar = self._tqdm(total=1, **_STYLE)
        self._bar.set_description_str(stage, refresh=False)
        self._bar.bar_format = _WITHOUT_SHARE if math.isnan(share) else _WITH_SHARE
        self._bar.n = self._bar.last_print_n = 0 if math.isnan(share) else min(share, 1)
        self._bar.update(0)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def follow_core(self, stage: str | None, share: float) -> None:
        """`stage` is None when the core's call ends."""
        if self.is_counting:
            self._bar.update(0)
        elif stage is None:
            self.close()
        else:
            self.show(stage, share)


_display: ContextVar[_Display | None] = ContextVar("display", default=None)


@contextlib.contextmanager
def progress() -> Iterator[None]:
    """Inside this block, a call that lasts over a second shows a progress bar on standard error.

    The bar names the stage that the call is in, and is cleared when the call ends. It follows calls
    from the main thread, and Dask's local schedulers. Each call is timed alone, so a loop of short
    ones, as in `GridSearchCV`, shows nothing. It needs tqdm, from the `progress` extra.
    """
    from tqdm.auto import tqdm

    display = _Display(tqdm)
    token = _display.set(display)
    outer = _native.core.set_progress(display.follow_core)
    try:
        yield
    finally:
        _native.core.set_progress(outer)
        _display.reset(token)
        display.close()


@contextlib.contextmanager
def counted(stage: str, total: int) -> Iterator[Callable[[int], None]]:
    """One bar for a loop in Python and its calls of the core. Yields what to call with steps done.

    Inside another such loop it does nothing.
    """
    display = _display.get()
    if display is None or display.is_counting:
        yield lambda _: None
        return
    done = 0

    def advance(steps: int) -> None:
        nonlocal done
        done += steps
        display.show(stage, done / total)

    display.show(stage, 0)
    display.is_counting = True
    try:
        yield advance
    finally:
        display.is_counting = False
        display.close()


@contextlib.contextmanager
def dask_tasks() -> Iterator[None]:
    """A bar for each Dask computation inside."""
    if _display.get() is None:
        yield
        return
    from tqdm.dask import TqdmCallback

    with TqdmCallback(desc="tasks", bar_format=_WITH_SHARE, **_STYLE):
        yield
