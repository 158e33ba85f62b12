"""The columns of any frame library, through narwhals. Imported when the first one arrives."""

import importlib
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from .arrays import Array, not_real, object_vector, real_values
from .kinds import is_instance, library_of


class Codes(NamedTuple):
    """An integer for each row's value. A value may have several, and so may a missing one."""

    keys: Array
    look_up: Callable[[Array], Any]  # from row numbers to a native column of their values


def _for_narwhals(value: Any) -> Any:
    """The frame or column that narwhals knows, for the near relatives that it does not."""
    if library_of(value) == "pandas":
        import pandas as pd

        if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
            value = pd.Series(value, copy=False)
        if isinstance(value, pd.Series) and isinstance(value.dtype, pd.ArrowDtype):
            import pyarrow as pa

            if pa.types.is_dictionary(value.dtype.pyarrow_dtype):
                value = pa.array(value.array)
    if library_of(value) == "pyarrow":
        import pyarrow as pa

        if isinstance(value, pa.Array):
            return pa.chunked_array([value])
        if isinstance(value, pa.RecordBatch):
            return pa.Table.from_batches([value])
    return value


def wrap(value: Any, name: str) -> Any:
    """A narwhals frame or series, or None for another object of a frame library."""
    if "pandas" in sys.modules:
        # narwhals looks inside pandas, so wait for a thread that is still importing it.
        importlib.import_module("pandas")
    wrapped = nw.from_native(_for_narwhals(value), allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame, but it must be in memory; pass {name}.collect()")
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


class Column:
    """A column with its label, and with what messages call it."""

    def __init__(self, native: Any, name: str, label: Hashable = None) -> None:
        self.series: nw.Series[Any] = wrap(native, name)
        self.native, self.dtype = self.series.to_native(), self.series.dtype
        self.name, self.label, self.library = name, label, library_of(self.native)

    def __len__(self) -> int:
        return len(self.series)

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.dtype, nw.Categorical | nw.Enum)

    @property
    def may_hold_text(self) -> bool:
        return self.is_categorical or self.dtype == nw.String

    @property
    def is_numpy_float(self) -> bool:
        """Whether its only mark for what is missing is NaN."""
        return (
            self.library == "pandas"
            and self.dtype.is_float()
            and isinstance(self.native.dtype, np.dtype)
        )

    @property
    def is_temporal(self) -> bool:
        return self.dtype.is_temporal() or self.is_periodic

    @property
    def is_periodic(self) -> bool:
        return self.library == "pandas" and is_instance(self.native.dtype, "pandas", "PeriodDtype")

    @property
    def time_zone(self) -> Any:
        zone = getattr(self.dtype, "time_zone", None)
        # pandas holds an object, whose name may not lead back to it.
        return self.native.dt.tz if zone and self.library == "pandas" else zone

    @property
    def _is_word(self) -> bool:
        """Whether NumPy has this type of integer."""
        is_wide = isinstance(self.dtype, nw.Int128 | nw.UInt128)
        return (self.dtype.is_integer() and not is_wide) or self.dtype == nw.Boolean

    def fields(self) -> list["Column"]:
        """The parts of a struct, or else the column alone."""
        if not isinstance(self.dtype, nw.Struct):
            return [self]
        names = [field.name for field in self.dtype.fields]
        return [Column(self.series.struct.field(name), self.name, name) for name in names]

    def is_null(self) -> Array:
        return np.asarray(self.series.is_null().to_numpy(), bool)

    def exact_values(self) -> Array:
        """Of a column without nulls, with no rounding. Only pandas keeps a zone, and others UTC."""
        if self.dtype == nw.Time and ((since_midnight := self._nanoseconds()) % 1000).any():
            return since_midnight.astype("timedelta64[ns]")  # Python's times end at microseconds
        if self.library == "pandas":
            return np.asarray(self.native)
        is_dated = isinstance(self.dtype, nw.Datetime | nw.Duration | nw.Date)
        if self._is_word or self.dtype.is_float() or is_dated:
            return self.series.to_numpy()
        return object_vector(self.series.to_list())

    def _nanoseconds(self) -> Array:
        """Of times of day."""
        if self.library == "polars":
            return np.asarray(self.native.to_physical())
        import pyarrow as pa

        return np.asarray(self.series.to_arrow().cast(pa.time64("ns")).cast(pa.int64()))

    def instants(self) -> Array:
        """`exact_values`, with times in NumPy's types and in UTC."""
        if self.library == "pandas" and isinstance(self.dtype, nw.Datetime | nw.Duration):
            kind = "datetime64" if isinstance(self.dtype, nw.Datetime) else "timedelta64"
            return np.asarray(self.native.to_numpy(f"{kind}[{self.dtype.time_unit}]"))
        return self.exact_values()

    def numbers(self) -> Array:
        """With NaN for nulls. Categories of numbers count as those numbers."""
        dtype, series = self.dtype, self.series
        if self.is_temporal or (dtype == nw.String and self.library != "pandas"):
            raise not_real(self.name, f"its type is {self._native_type}", dtype == nw.String)
        if self.is_categorical and (codes := self.codes()):
            _, firsts, places = np.unique(codes.keys, return_index=True, return_inverse=True)
            return Column(codes.look_up(firsts), self.name).numbers()[places]
        if self.library == "pandas":
            return real_values(np.asarray(self.native.astype(object)), self.name)
        if self._is_word and series.null_count():
            # Arrow refuses to cast an integer that a float would round.
            whole = series.fill_null(False if dtype == nw.Boolean else 0).to_numpy()
            return np.where(self.is_null(), np.nan, whole.astype(np.float64))
        if self._is_word or dtype.is_float() or dtype.is_nested():
            return real_values(series.to_numpy(), self.name)
        if dtype.is_numeric():
            return series.cast(nw.Float64).to_numpy()
        return real_values(object_vector(series.to_list()), self.name)

    @property
    def _native_type(self) -> object:
        return self.native.type if self.library == "pyarrow" else self.native.dtype

    def codes(self) -> Codes | None:
        """The library's own, which narwhals does not show. None where the values will do."""
        if self.library == "pandas":
            return None if isinstance(self.native.dtype, np.dtype) else _pandas_codes(self.native)
        if not self.may_hold_text:
            return None
        if self.library == "polars":
            return _polars_codes(self.native)
        return _arrow_codes(self.series.to_arrow() if self.library != "pyarrow" else self.native)


def _pandas_codes(column: Any) -> Codes:
    values = column.array
    if not is_instance(values, "pandas", "Categorical"):
        return Codes(values.factorize()[0], values.take)

    def look_up(rows: Array) -> Any:
        keys = values.codes[rows]
        # An index of integers has no mark for what is missing, and would turn to floats.
        known = values.categories.astype(object) if (keys < 0).any() else values.categories
        return known.to_flat_index().array.take(keys, allow_fill=True)

    return Codes(values.codes, look_up)


def _polars_codes(column: Any) -> Codes:
    import polars as pl

    coded = column.cast(pl.Categorical) if column.dtype == pl.String else column
    keys = coded.to_physical()
    return Codes(
        (keys.cast(pl.Int64).fill_null(-1) if keys.null_count() else keys).to_numpy(),
        lambda rows: column.gather(rows).cast(pl.String),
    )


def _arrow_codes(column: Any) -> Codes:
    import pyarrow as pa

    encoded = _for_narwhals(column).dictionary_encode()
    # Each chunk has a dictionary, and Arrow cannot unify those that hold a null.
    dictionaries = [pa.nulls(1, encoded.type.value_type)]
    keys, offset = [np.empty(0, np.int64)], 0
    for chunk in encoded.chunks:
        if not chunk.dictionary.equals(dictionaries[-1]):
            offset += len(dictionaries[-1])
            dictionaries.append(chunk.dictionary)
        indices = chunk.indices.cast(pa.int64())
        keys.append(indices.fill_null(-offset).to_numpy() + offset)
    values, all_keys = pa.concat_arrays(dictionaries), np.concatenate(keys)
    if values.type == pa.string_view():
        values = values.cast(pa.large_string())  # which `take` can read
    return Codes(all_keys, lambda rows: values.take(all_keys[rows]))
