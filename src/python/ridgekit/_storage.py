"""The file format of a saved `Accumulator`, which `Accumulator.save` describes."""

import json
from typing import Any, NamedTuple

import numpy as np

from ._input import Array, ColumnNames, Floats, Layout

# Only a decayed summary needs format 2, which older releases must not take for plain weights.
PLAIN_FORMAT, FILE_FORMAT = 1, 2
MARK = "ridgekit_accumulator"
_FLAGS = ("vector_target", "single_precision", "omit_nan")
_NAMES = ("feature_names", "target_names")


class State(NamedTuple):
    """The core knows these fields by name. Vectors have an entry for each column of [X, Y]."""

    n_features: int
    n_targets: int
    n_samples: int
    total_weight: float
    log_weights: float
    mean: Floats
    mean_remainder: Floats
    centred_squares: Floats
    raw_squares: Floats
    factor: Floats
    has_decayed: bool = False


_STORED_FIELDS = State._fields[:-1]


def _plain_name(name: Any) -> Any:
    if isinstance(name, np.generic) and name.dtype.kind in "biuf":
        return name.item()
    raise TypeError(
        f"the column name {name!r} cannot be saved; use strings, numbers or tuples, or pickle"
    )


def _hashable(name: Any) -> Any:
    return tuple(map(_hashable, name)) if isinstance(name, list) else name


def to_arrays(contents: tuple[dict[str, Any], Layout] | None) -> dict[str, Any]:
    if contents is None:
        return {MARK: PLAIN_FORMAT}
    state, layout = contents
    flags = {name: getattr(layout, name) for name in _FLAGS}
    names = {name: json.dumps(getattr(layout, name), default=_plain_name) for name in _NAMES}
    if layout.is_polars:
        flags["is_polars"] = True
    version = FILE_FORMAT if "has_decayed" in state else PLAIN_FORMAT
    return {MARK: version, **state, **flags, **names}


def _scalar(arrays: dict[str, Array], name: str, kinds: str) -> Any:
    if arrays[name].shape or arrays[name].dtype.kind not in kinds:
        raise ValueError(f"{name} has the wrong type or shape")
    return arrays[name].item()


def _read_names(arrays: dict[str, Array], name: str, count: int) -> ColumnNames:
    names: ColumnNames = _hashable(json.loads(_scalar(arrays, name, "US")))
    if names is not None and not (isinstance(names, tuple) and len(names) == count):
        raise ValueError(f"{name} must be null or a list of {count} names")
    return names


def _read_state(arrays: dict[str, Array]) -> State:
    counts = [np.int64(_scalar(arrays, name, "iu")).item() for name in _STORED_FIELDS[:3]]
    size = counts[0] + counts[1]
    shapes = [(), (), *[(size,)] * 4, (size, size)]
    values = []
    for name, shape in zip(_STORED_FIELDS[3:], shapes, strict=True):
        value = arrays[name].astype(np.float64, casting="equiv")
        if value.shape != shape or not np.isfinite(value).all():
            raise ValueError(f"{name} must hold finite values of shape {shape}")
        values.append(value[()])
    has_decayed = arrays[MARK] > PLAIN_FORMAT and _scalar(arrays, "has_decayed", "biu")
    state = State._make([*counts, *values, bool(has_decayed)])
    if min(counts[:2]) < 1 or counts[2] < 0 or np.sign(state.total_weight) != np.sign(counts[2]):
        raise ValueError("its counts are impossible")
    if (state.raw_squares < 0).any():
        raise ValueError("raw_squares must not be negative")
    if np.tril(state.factor, -1).any():
        raise ValueError("factor must be upper triangular")
    return state


def from_arrays(arrays: dict[str, Array], source: str) -> tuple[State, Layout] | None:
    if MARK not in arrays or arrays[MARK].shape or arrays[MARK].dtype.kind not in "iu":
        raise ValueError(f"{source!r} is a NumPy archive, but not a saved Accumulator")
    if arrays[MARK] > FILE_FORMAT:
        raise ValueError(
            f"{source!r} has format {arrays[MARK]}, and this release reads up to "
            f"format {FILE_FORMAT}; upgrade ridgekit"
        )
    if arrays[MARK] < 1:
        raise ValueError(f"{source!r} is damaged: there is no format {arrays[MARK]}")
    if len(arrays) == 1:
        return None
    try:
        vector_target, single_precision, omit_nan = (
            bool(_scalar(arrays, name, "biu")) for name in _FLAGS
        )
        is_polars = "is_polars" in arrays and bool(_scalar(arrays, "is_polars", "biu"))
        state = _read_state(arrays)
        names = _read_names(arrays, "feature_names", state.n_features)
        targets = _read_names(arrays, "target_names", state.n_targets)
        if vector_target and state.n_targets > 1:
            raise ValueError("its description does not match its sizes")
    except KeyError as error:
        raise ValueError(f"{source!r} is damaged: it lacks {error}") from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{source!r} is damaged: {error}") from None
    return state, Layout(
        vector_target, single_precision, names, omit_nan, targets, is_polars=is_polars
    )
