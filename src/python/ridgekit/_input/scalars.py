"""The arguments that are one flag, number or word."""

import math
import numbers
from typing import Any

import numpy as np


def is_finite(number: Any) -> bool:
    """As a float64, which a Python integer may be too large for."""
    try:
        return math.isfinite(number)
    except OverflowError:
        return False


def require_number(value: Any, name: str) -> None:
    if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")


def read_number(value: Any, name: str, least: float = -math.inf) -> float:
    require_number(value, name)
    if not (is_finite(value) and float(value) >= least):
        bound = f" and at least {least:g}" if least > -math.inf else ""
        raise ValueError(f"{name} is {value}, but it must be finite{bound}")
    return float(value)


def as_flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def read_count(value: Any, name: str, least: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or isinstance(value, np.timedelta64)
    ):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} is {value}, but it must be at least {least}")
    return min(int(value), 2**62)


def omits_nan(nan_policy: object) -> bool:
    if not isinstance(nan_policy, str) or nan_policy not in ("raise", "omit"):
        raise ValueError(f'nan_policy must be "raise" or "omit", not {nan_policy!r}')
    return nan_policy == "omit"
