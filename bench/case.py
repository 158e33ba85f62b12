"""What a line of the table is, and how its sizes are drawn."""

import importlib
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

REDRAWN_WITHIN = 0.3
# `shrink` leaves sizes up to this alone, and keeps the order of the others.
SMALL_SIZE = 30
# Relative to the largest entry of an answer. The peers lose digits to the condition.
TOLERANCES = {"float64": 1e-8, "float32": 3e-3}
# These cases take as long as all the others together, so they run only when named.
ON_REQUEST = "huge"


@dataclass
class Race:
    """Contestants, each a function that returns its answer: an array, or a tuple of them."""

    ours: Callable
    peers: dict[str, Callable]
    tolerance: float | None = None  # by default that of the answers' type
    flops: float = 0  # the least operations and bytes that the job needs, where they are known
    n_bytes: float = 0
    is_against_itself: bool = False
    same_answer: bool = True

    def difference(self, ours, theirs):
        """The largest relative difference between two answers. Raises if it is too large."""
        largest = 0.0
        parts = [answer if isinstance(answer, tuple) else (answer,) for answer in (ours, theirs)]
        for mine, other in zip(*parts, strict=True):
            mine, other = np.asarray(mine), np.asarray(other)
            if mine.shape != other.shape:
                raise AssertionError(f"the answers have shapes {mine.shape} and {other.shape}")
            is_single = np.float32 in (mine.dtype, other.dtype)
            tolerance = self.tolerance or TOLERANCES["float32" if is_single else "float64"]
            gap = np.abs(np.subtract(mine, other, dtype=float)).max()
            gap = float(gap and gap / np.abs(other).max())
            if not gap <= tolerance:
                raise AssertionError(f"the answers differ by {gap:.1e}, over {tolerance:g}")
            largest = max(largest, gap)
        return largest


def against_itself(ours, name, other, *, same_answer=False, **more):
    """A race against another call of ridgekit, which shows what an option or a size costs."""
    return Race(ours, {name: other}, is_against_itself=True, same_answer=same_answer, **more)


def alone(ours, **more):
    """A job with no peer, run for its time and memory. `ours` checks its own answer."""
    return Race(ours, {}, is_against_itself=True, **more)


@dataclass(init=False)
class Case:
    """`build(rng, **arguments)` returns a `Race`. The arguments also complete the label.

    Every integer argument is a size, which a redraw changes; bind any other to `build` first.
    `target` is the ratio to reach against a peer, `at_most` the cost allowed against ridgekit
    itself, and `megabytes` the memory allowed. A `headline` puts the case in the README's chart.
    """

    title: str
    build: Callable
    arguments: dict
    goals: dict
    headline: str | None
    family: str = field(default="")

    def __init__(
        self, title, build, *, target=None, at_most=None, megabytes=None, headline=None, **arguments
    ):
        self.title, self.build, self.arguments, self.headline = title, build, arguments, headline
        self.goals = {"target": target, "at_most": at_most, "megabytes": megabytes}

    @property
    def name(self):
        """The same in every draw."""
        return f"{self.family}: {self.label(self.arguments)}"

    def label(self, arguments):
        shown = {key: describe(key, value) for key, value in arguments.items()}
        axes = "np" if "n" in shown else ""
        shape = " × ".join(f"{arguments[key]:,}" for key in axes if shown.pop(key, None))
        if shown.pop("problems", None):
            shape = f"{arguments['problems']:,} × ({shape})"
        return ", ".join(filter(None, [f"{self.title} {shape}".strip(), *shown.values()]))

    def draw(self, seed=0, shrink=False):
        """A generator and the arguments. Seed 0 keeps the listed sizes."""
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])

        def resized(size):
            if seed:
                reach = int(size * REDRAWN_WITHIN)
                size += int(rng.integers(-reach, reach + 1))
            if shrink and size > SMALL_SIZE:
                size = round(SMALL_SIZE * (size / SMALL_SIZE) ** 0.35)
            return size

        return rng, {
            key: resized(value) if type(value) is int else value
            for key, value in self.arguments.items()
        }


def describe(key, value):
    words = key.replace("_", " ")
    if isinstance(value, bool):
        return words if value else ""
    if isinstance(value, int | float):
        return f"{words} = {value:,}" if isinstance(value, int) else f"{words} = {value:g}"
    return value


def as_typed(text):
    """So that a pattern may have x for × and leave out commas."""
    return text.replace("×", "x").replace(",", "").lower()


def holds(name, pattern):
    """As plain text too, since a pasted name may have brackets."""
    try:
        return pattern in name or bool(re.search(pattern, name))
    except re.error:
        return False


def select(patterns=()):
    """The cases in whose name any of the patterns is found; by default the table."""
    patterns = [as_typed(pattern) for pattern in patterns]
    for path in sorted((Path(__file__).parent / "cases").glob("*.py")):
        if path.stem == ON_REQUEST and not any(ON_REQUEST in pattern for pattern in patterns):
            continue
        for case in importlib.import_module(f"cases.{path.stem}").CASES:
            case.family = path.stem
            if not patterns or any(holds(as_typed(case.name), pattern) for pattern in patterns):
                yield case
