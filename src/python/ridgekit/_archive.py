"""NumPy `.npz` archives that are replaced atomically, and read only if they are whole."""

import contextlib
import errno
import io
import math
import os
import secrets
import shutil
import stat
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from ._input import Array

# The record that ends a ZIP archive, with its longest comment, and its count of the members.
_END_SIGNATURE, _LONGEST_END, _COUNT_FIELD = b"PK\x05\x06", 22 + 0xFFFF, slice(10, 12)
# Numbers hardly compress, so a file that would swell further than this is not worth unpacking.
_MOST_EXPANSION, _HARMLESS_BYTES = 20, 16 << 20
# Our headers take 128 bytes, and one this short cannot exhaust Python's parser.
_LONGEST_HEADER = 512
# What zipfile and NumPy's header parser raise on bytes that make no sense.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    ArithmeticError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def _file_to_replace(path: str | os.PathLike[str]) -> os.stat_result | None:
    try:
        old = os.stat(path)
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(old.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file, so it cannot be replaced")
    return old


def _copy_access(target: Path, old: os.stat_result, temporary: Path) -> None:
    # Only root may give a file away, and only a member may give it to a group.
    for owner, group in [(-1, old.st_gid), (old.st_uid, -1)]:
        with contextlib.suppress(OSError):
            os.chown(temporary, owner, group)
    shutil.copystat(target, temporary)
    if temporary.stat().st_gid != old.st_gid:
        # Another group gets only what everyone had.
        temporary.chmod(old.st_mode & (0o707 | (old.st_mode & stat.S_IRWXO) << 3))


def write_archive(path: str | os.PathLike[str], arrays: dict[str, Any]) -> None:
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".ridgekit-{secrets.token_hex(8)}.tmp"
    try:
        old = _file_to_replace(path)
        mode = 0o600 if old else 0o666
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                _copy_access(target, old, temporary)
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _check_directory(file: BinaryIO, members: list[zipfile.ZipInfo]) -> None:
    """The directory has no checksum, and zipfile skips whatever a wrong length in it covers."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _LONGEST_END, 0))
    tail = file.read()
    count = int.from_bytes(tail[tail.rindex(_END_SIGNATURE) :][_COUNT_FIELD], "little")
    if count != len({member.filename for member in members}):
        raise ValueError(f"its directory does not list the {count} arrays that it declares")
    if sum(member.file_size for member in members) > _HARMLESS_BYTES + _MOST_EXPANSION * size:
        raise ValueError(f"it declares far more data than its {size} bytes")


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    # zipfile unpacks the other methods without a bound.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} has a compression that NumPy does not write")
    # Reading to the end tests the checksum, before anything in the member is believed.
    with archive.open(member) as packed:
        content = packed.read(member.file_size)
    stream = io.BytesIO(content)
    is_version_1 = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream, max_header_size=_LONGEST_HEADER)
    n_bytes = math.prod(shape) * max(dtype.itemsize, 1)
    # read_array refuses objects, which have no fixed size.
    if n_bytes != len(content) - stream.tell() and not dtype.hasobject:
        raise ValueError(f"{member.filename} does not hold the shape {shape} that it declares")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def read_archive(path: str | os.PathLike[str], mark: str) -> dict[str, Array]:
    """The arrays by name, or none of them if there is none called `mark`."""
    source = os.fspath(path)
    with open(path, "rb") as file:
        if not b"PK\x03\x04".startswith(file.read(4)):
            raise ValueError(f"{source!r} is not an .npz archive, so not a saved Accumulator")
        try:
            with zipfile.ZipFile(file) as archive:
                members = {own.filename.removesuffix(".npy"): own for own in archive.infolist()}
                if mark not in members:
                    return {}
                _check_directory(file, archive.infolist())
                return {name: _read_array(archive, member) for name, member in members.items()}
        except _DAMAGE as error:
            raise ValueError(f"{source!r} is truncated or damaged: {error}") from None
