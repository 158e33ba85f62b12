"""Results as long frames of pandas or polars, with a row for each estimate."""

import math
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ._input import Array, ColumnNames, Floats, Layout, object_vector
from ._significance import Test

# The coarser units of NumPy that polars lacks.
_POLARS_UNITS = dict.fromkeys("YMW", "D") | dict.fromkeys("hms", "ms")


class Key(NamedTuple):
    """A column that says what an estimate is of, with a value for each place on one axis."""

    name: str
    values: Any
    zone: Any = None  # of times, whose values are in UTC; for tuples, one for each part
    parts: tuple[Hashable, ...] | None = None  # of tuples


def _pandas_column(key: Key, places: Array) -> Any:
    import pandas as pd

    column = pd.Series(key.values)
    if isinstance(key.zone, tuple):
        parts = [
            own if zone is None else pd.DatetimeIndex(own, tz="UTC").tz_convert(zone)
            for own, zone in zip(zip(*key.values, strict=True), key.zone, strict=True)
        ]
        column = pd.Series(object_vector(list(zip(*parts, strict=True))))
    elif key.zone is not None:
        column = column.dt.tz_localize("UTC").dt.tz_convert(key.zone)
    return column.array.take(places)


def _polars_series(values: Any, parts: tuple[Hashable, ...] | None = None) -> Any:
    import polars as pl

    if not isinstance(values, np.ndarray):
        return pl.Series(list(map(str, values)))  # periods
    if values.dtype.kind in "mM":
        unit = np.datetime_data(values.dtype)[0]
        unit = _POLARS_UNITS.get(unit, unit)
        unit = "ms" if values.dtype.kind == "m" and unit == "D" else unit
        return pl.Series(values.astype(f"{values.dtype.kind}8[{unit}]"))
    if values.dtype.kind != "O":
        return pl.Series(values.astype(values.dtype.newbyteorder("=")))
    if all(isinstance(item, tuple) for item in values) and len(set(map(len, values))) == 1:
        fields = [_polars_series(object_vector(own)) for own in zip(*values, strict=True)]
        is_named = parts is not None and len(set(map(str, parts))) == len(fields)
        names = parts if parts and is_named else [f"field_{i}" for i in range(len(fields))]
        return pl.DataFrame(dict(zip(map(str, names), fields, strict=True))).to_struct()
    if all(isinstance(item, np.generic) for item in values):
        return _polars_series(np.array(values.tolist()))
    return pl.Series(values.tolist(), strict=False)


def _in_zone(column: Any, zone: Any) -> Any:
    import polars as pl

    if isinstance(zone, tuple):
        return pl.DataFrame(list(map(_in_zone, column.struct.unnest(), zone))).to_struct()
    if zone is None:
        return column
    # polars knows zones by place, and not by offset.
    place = str(zone) if re.fullmatch(r"\w+(/[\w+-]+)+", str(zone)) else "UTC"
    return column.dt.replace_time_zone("UTC").dt.convert_time_zone(place)


def _polars_column(key: Key, places: Array) -> Any:
    return _in_zone(_polars_series(key.values, key.parts), key.zone).gather(places)


def long_frame(axes: list[list[Key]], values: dict[str, Floats], layout: Layout) -> Any:
    """From arrays of one shape, whose last axis runs over the targets, and the other axes' keys."""
    shape = next(iter(values.values())).shape
    if not layout.vector_target:
        names = layout.target_names
        axes = [*axes, [Key("target", object_vector(names) if names else np.arange(shape[-1]))]]
    make_column = _polars_column if layout.is_polars else _pandas_column
    columns: dict[str, Any] = {}
    for axis, keys in enumerate(axes):
        places = np.arange(shape[axis]).repeat(math.prod(shape[axis + 1 :]))
        places = np.tile(places, math.prod(shape[:axis]))
        columns |= {key.name: make_column(key, places) for key in keys}
    columns |= {name: array.flatten() for name, array in values.items()}
    if layout.is_polars:
        import polars as pl

        return pl.DataFrame(columns)
    import pandas as pd

    return pd.DataFrame(columns)


def _terms(names: ColumnNames, count: int, has_intercept: bool) -> Key:
    features = names or [f"x{j}" for j in range(count)]
    return Key("term", object_vector([*features, *["intercept"] * has_intercept]))


def coefficient_table(
    fields: dict[str, tuple[Floats, Floats]], layout: Layout, test: Test | None = None
) -> tuple[Key, dict[str, Floats]]:
    """The terms, and columns of shape (..., n_terms, k). A `test` needs the field `std_error`.

    Each field pairs values for coef (..., p, k) with values for the intercept (..., k).
    """
    coef, intercept = fields["estimate"]
    has_intercept = layout.has_intercept
    if has_intercept is None:
        has_intercept = bool(np.nan_to_num(intercept).any())
    values = {
        name: np.concatenate([own, level[..., None, :]], -2) if has_intercept else own
        for name, (own, level) in fields.items()
    }
    if test:
        values |= test.columns(values["estimate"], values["std_error"])
    return _terms(layout.feature_names, coef.shape[-2], bool(has_intercept)), values


def coefficient_frame(
    problems: list[Key] | None,
    fields: dict[str, tuple[Floats, Floats]],
    layout: Layout,
    test: Test | None = None,
) -> Any:
    """`coefficient_table` as a long frame."""
    terms, values = coefficient_table(fields, layout, test)
    # A ratio and a tail probability may lie beyond the range of float32.
    values = {
        name: own if name in ("statistic", "p_value") else layout.round(own)
        for name, own in values.items()
    }
    return long_frame([[terms]] if problems is None else [problems, [terms]], values, layout)
