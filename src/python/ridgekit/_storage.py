"""The file format of a saved `Accumulator`, which docs/streaming.md describes."""

import json
import os
import secrets
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ._arrays import Array, Floats
from ._results import Layout

FILE_FORMAT = 1
_MARK = "ridgekit_accumulator"
_FLAGS = ("vector_target", "single_precision", "omit_nan")
_NAMES = ("feature_names", "target_names")


class State(NamedTuple):
    """The core reads these fields by position. Vectors have an entry for each column of [X, Y]."""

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


def _plain_name(name: Any) -> Any:
    if isinstance(name, np.generic) and name.dtype.kind in "biuf":
        return name.item()
    raise TypeError(
        f"the column name {name!r} cannot be saved; use strings, numbers or tuples, or pickle"
    )


def _hashable(name: Any) -> Any:
    return tuple(map(_hashable, name)) if isinstance(name, list) else name


def to_arrays(contents: tuple[State, Layout] | None) -> dict[str, Any]:
    if contents is None:
        return {_MARK: FILE_FORMAT}
    state, layout = contents
    flags = {name: getattr(layout, name) for name in _FLAGS}
    names = {name: json.dumps(getattr(layout, name), default=_plain_name) for name in _NAMES}
    return {_MARK: FILE_FORMAT, **state._asdict(), **flags, **names}


def _read_state(arrays: dict[str, Array]) -> State:
    counts = [int(arrays[name].astype(np.int64, casting="safe")) for name in State._fields[:3]]
    size = counts[0] + counts[1]
    shapes = [(), (), *[(size,)] * 4, (size, size)]
    values = []
    for name, shape in zip(State._fields[3:], shapes, strict=True):
        value = arrays[name].astype(np.float64, casting="equiv")
        if value.shape != shape or not np.isfinite(value).all():
            raise ValueError(f"{name} must hold finite values of shape {shape}")
        values.append(value[()])
    state = State._make([*counts, *values])
    if min(counts[:2]) < 1 or counts[2] < 0 or np.sign(state.total_weight) != np.sign(counts[2]):
        raise ValueError("its counts are impossible")
    if np.tril(state.factor, -1).any():
        raise ValueError("factor must be upper triangular")
    return state


def from_arrays(arrays: dict[str, Array], source: str) -> tuple[State, Layout] | None:
    if _MARK not in arrays or arrays[_MARK].shape or arrays[_MARK].dtype.kind not in "iu":
        raise ValueError(f"{source!r} is a NumPy archive, but not a saved Accumulator")
    if arrays[_MARK] > FILE_FORMAT:
        raise ValueError(
            f"{source!r} has format {arrays[_MARK]}, and this release reads up to "
            f"format {FILE_FORMAT}; upgrade ridgekit"
        )
    if len(arrays) == 1:
        return None
    try:
        vector_target, single_precision, omit_nan = (bool(arrays[name]) for name in _FLAGS)
        names, targets = (_hashable(json.loads(arrays[name].item())) for name in _NAMES)
        state = _read_state(arrays)
        if (vector_target and state.n_targets > 1) or (names and len(names) != state.n_features):
            raise ValueError("its description does not match its sizes")
    except KeyError as error:
        raise ValueError(f"{source!r} is damaged: it lacks {error}") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"{source!r} is damaged: {error}") from None
    return state, Layout(vector_target, single_precision, names, omit_nan, targets)


def write_archive(path: str | os.PathLike[str], arrays: dict[str, Any]) -> None:
    target = Path(path).resolve()
    temporary = target.with_name(f".ridgekit-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, temporary)
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def read_archive(path: str | os.PathLike[str]) -> dict[str, Array]:
    source = os.fspath(path)
    with open(path, "rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise ValueError(f"{source!r} is not an .npz archive, so not a saved Accumulator")
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                is_ours = _MARK in archive.files
                return {name: np.asarray(archive[name]) for name in archive.files if is_ours}
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            ValueError,
            RuntimeError,
        ) as error:
            raise ValueError(f"{source!r} is truncated or damaged: {error}") from None
