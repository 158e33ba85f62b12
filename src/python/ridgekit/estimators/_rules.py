"""What a parameter may be, in the words of scikit-learn's messages."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from .._input import is_finite, is_sparse


class InvalidParameterError(ValueError, TypeError):
    """Like scikit-learn's private class of this name, it is caught as either kind."""


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    descriptions: tuple[str, ...]

    def __or__(self, other: "Rule") -> "Rule":
        first, second = self.accepts, other.accepts
        return Rule(lambda v: first(v) or second(v), self.descriptions + other.descriptions)

    def __str__(self) -> str:
        *others, last = self.descriptions
        return f"{', '.join(others)} or {last}" if others else last


def rule(description: str, accepts: Callable[[Any], bool]) -> Rule:
    return Rule(accepts, (description,))


def one_of(*options: str) -> Rule:
    return rule(
        f"a str among {{{', '.join(map(repr, options))}}}",
        lambda v: isinstance(v, str) and v in options,
    )


def instance_of(kind: type, name: str) -> Rule:
    return rule(f"an instance of {name!r}", lambda v: isinstance(v, kind))


# The concrete types come first, because a test against an abstract one is slow.
_REAL: Any = (float, int, numbers.Real)
_INTEGRAL: Any = (int, numbers.Integral)

NONE = rule("None", lambda v: v is None)
CALLABLE = rule("a callable", callable)
FLAG = rule(
    "an instance of 'bool' or an instance of 'numpy.bool'",
    lambda v: v is True or v is False or isinstance(v, np.bool_),
)
INTEGER = instance_of(numbers.Integral, "int")
COUNT = rule("an int in the range [1, inf)", lambda v: isinstance(v, _INTEGRAL) and v >= 1)
FINITE = rule("a float in the range (-inf, inf)", lambda v: isinstance(v, _REAL) and is_finite(v))
NON_NEGATIVE = rule(
    "a float in the range [0.0, inf)", lambda v: isinstance(v, _REAL) and is_finite(v) and v >= 0
)
POSITIVE = rule(
    "a float in the range (0.0, inf)", lambda v: isinstance(v, _REAL) and is_finite(v) and v > 0
)
FRACTION = rule("a float in the range [0.0, 1.0]", lambda v: isinstance(v, _REAL) and 0 <= v <= 1)
ARRAY = rule(
    "an array-like",
    lambda v: (
        (hasattr(v, "__len__") or hasattr(v, "__array__")) and not (np.isscalar(v) or is_sparse(v))
    ),
)
RANDOM_STATE = rule(
    "an int in the range [0, 4294967295], an instance of 'numpy.random.mtrand.RandomState' or None",
    lambda v: (
        v is None
        or (isinstance(v, _INTEGRAL) and 0 <= v < 2**32)
        or isinstance(v, np.random.RandomState)
    ),
)
VERBOSE = Rule(
    lambda v: FLAG.accepts(v) or (isinstance(v, _INTEGRAL) and v >= 0),
    ("an int in the range [0, inf)", "an instance of 'bool'", "an instance of 'numpy.bool'"),
)
FOLDS = rule(
    "an int in the range [2, inf), an object implementing 'split' and 'get_n_splits', an "
    "iterable or None",
    lambda v: (
        v is None
        or (isinstance(v, _INTEGRAL) and v >= 2)
        or (hasattr(v, "split") and hasattr(v, "get_n_splits"))
        or (isinstance(v, Iterable) and not isinstance(v, str))
    ),
)
