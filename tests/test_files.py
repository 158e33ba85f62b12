"""Saving and loading an Accumulator."""

import os
import pickle
import stat
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ridgekit as rk
from problems import regression

FIXTURES = Path(__file__).parent / "fixtures"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="gives a file to another user")


@pytest.mark.parametrize(
    "columns", [["é", "b\0"], [0, 1], pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])]
)
def test_save_writes_exactly_its_path(rng, tmp_path, columns):
    X, Y = regression(rng, 20, 2, 1)
    frame = pd.DataFrame(X.astype(np.float32), columns=columns)
    accumulator = rk.Accumulator()
    for _ in range(2):
        accumulator.save(tmp_path / "state.bin")
        loaded = rk.Accumulator.load(str(tmp_path / "state.bin"))
        assert loaded.n_samples == accumulator.n_samples
        predictions = [
            own.update(frame, Y[:, 0]).solve(1).predict(frame) for own in (accumulator, loaded)
        ]
        np.testing.assert_array_equal(*predictions, strict=True)
    assert [path.name for path in tmp_path.iterdir()] == ["state.bin"]
    with pytest.raises(ValueError, match="expected the order"):
        loaded.update(frame.iloc[:, ::-1], Y)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "state.npz"
    path.write_text("old")

    def interrupted(file, **arrays):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        rk.Accumulator().save(path)
    assert [(own, own.read_text()) for own in tmp_path.iterdir()] == [(path, "old")]


def test_load_names_what_is_wrong(tmp_path):
    path, whole = tmp_path / "state.npz", (FIXTURES / "accumulator-1.npz").read_bytes()
    with np.load(FIXTURES / "accumulator-1.npz") as archive:
        good = dict(archive)
    flipped = bytes(byte ^ (i == len(whole) // 2) for i, byte in enumerate(whole))
    for content, message in [
        (b"", "truncated"),
        (whole[:-30], "truncated"),
        (flipped, "damaged"),
        (pickle.dumps(rk.Accumulator()), "not an .npz archive"),
        ({"weights": np.ones(3)}, "not a saved Accumulator"),
        (good | {"ridgekit_accumulator": 3}, "upgrade ridgekit"),
        ({"ridgekit_accumulator": 0}, "no format 0"),
        (good | {"n_samples": [5]}, "n_samples has the wrong"),
        (good | {"n_samples": np.uint64(2**63)}, "damaged"),
        (good | {"omit_nan": "no"}, "omit_nan has the wrong"),
        (good | {"raw_squares": -good["raw_squares"]}, "negative"),
        (good | {"feature_names": '"ab"'}, "list of 2 names"),
        (good | {"feature_names": "[" * 100_000}, "damaged"),
        (good | {"target_names": '["y", "z"]'}, "list of 1 names"),
        (good | {"factor": np.eye(2)}, "factor must hold"),
        (good | {"mean": np.array([print], object)}, "allow_pickle"),
        ({name: good[name] for name in good if name != "mean"}, "lacks 'mean'"),
    ]:
        path.write_bytes(content) if isinstance(content, bytes) else np.savez(path, **content)
        with pytest.raises(ValueError, match=message):
            rk.Accumulator.load(path)


def contents(path):
    return pickle.dumps(rk.Accumulator.load(path))


@pytest.mark.parametrize("is_empty", [False, True])
def test_no_flipped_bit_or_truncation_changes_what_loads(tmp_path, is_empty):
    path = tmp_path / "state.npz"
    path.write_bytes((FIXTURES / "accumulator-1.npz").read_bytes())
    if is_empty:
        np.savez(path, ridgekit_accumulator=1)
    whole, expected = path.read_bytes(), contents(path)
    assert rk.Accumulator.load(path).n_samples == (0 if is_empty else 5)
    directory = whole.index(b"PK\1\2")
    with path.open("r+b", buffering=0) as file:
        for position, byte in enumerate(whole):
            # To be quick, the bytes of the later arrays and their entries get one flip each.
            is_thorough = is_empty or 0 <= position - directory < 80 or position >= len(whole) - 22
            for bit in range(8) if is_thorough else [position % 8]:
                os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), position)
                try:
                    loaded = contents(path)
                except ValueError:
                    continue
                assert loaded == expected, (position, bit)
            os.pwrite(file.fileno(), bytes([byte]), position)
        for size in reversed(range(len(whole))):
            file.truncate(size)
            with pytest.raises(ValueError, match="truncated"):
                rk.Accumulator.load(path)


def test_a_flipped_bit_in_the_header_of_a_large_array_is_found(rng, tmp_path):
    path = tmp_path / "state.npz"
    rk.Accumulator().update(*regression(rng, 50, 40, 1)).save(path)
    whole = path.read_bytes()
    start = whole.index(b"\x93NUMPY", whole.index(b"factor.npy"))
    for position in range(start, start + 80):
        flipped = whole[position] ^ 1 << position % 8
        path.write_bytes(whole[:position] + bytes([flipped]) + whole[position + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            rk.Accumulator.load(path)


def array_file(shape, descr="<f8", n_bytes=72):
    header = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + bytes(n_bytes)


@pytest.mark.parametrize(
    ("arguments", "compression"),
    [
        (["(1000000, 1000000)"], zipfile.ZIP_STORED),
        (["(10000, 10000)"], zipfile.ZIP_STORED),
        (["(1000000, 1000000)", "<U0", 0], zipfile.ZIP_STORED),
        (["()", "<U100000000"], zipfile.ZIP_STORED),
        ([f"(0, {10**30})", "<f8", 0], zipfile.ZIP_STORED),
        (["(-3, -3)"], zipfile.ZIP_STORED),
        (["(3, 3"], zipfile.ZIP_STORED),
        (["(3, 3)", ()], zipfile.ZIP_STORED),
        (["(3, 3)", "<,8"], zipfile.ZIP_STORED),
        (["-" * 9000 + "3"], zipfile.ZIP_STORED),
        (["(2000, 2000)", "<f8", 32_000_000], zipfile.ZIP_DEFLATED),
        (["(3, 3)"], zipfile.ZIP_BZIP2),
    ],
)
def test_a_false_header_or_a_bomb_is_refused_before_allocating(tmp_path, arguments, compression):
    path = tmp_path / "state.npz"
    with (
        zipfile.ZipFile(FIXTURES / "accumulator-1.npz") as good,
        zipfile.ZipFile(path, "w", compression) as bad,
    ):
        for name in good.namelist():
            bad.writestr(name, array_file(*arguments) if name == "factor.npy" else good.read(name))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="truncated or damaged"):
            rk.Accumulator.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()


def test_a_compressed_copy_loads(tmp_path):
    with np.load(FIXTURES / "accumulator-1.npz") as archive:
        np.savez_compressed(tmp_path / "small.npz", **archive)
    assert contents(tmp_path / "small.npz") == contents(FIXTURES / "accumulator-1.npz")


def test_save_replaces_only_a_regular_file_and_names_the_path_given(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").write_text("old")
    (tmp_path / "link").symlink_to("pipe")
    (tmp_path / "loop").symlink_to("loop")
    before = {path: path.lstat().st_ino for path in tmp_path.iterdir()}
    for name, message in [
        ("pipe", "Not a regular file"),
        ("link", "Not a regular file"),
        ("folder", "Is a directory"),
        ("file/state.npz", "Not a directory"),
        ("file/", "Not a directory"),
        ("absent/state.npz", "No such file"),
        ("loop", "symbolic links"),
    ]:
        with pytest.raises(OSError, match=message) as caught:
            rk.Accumulator().save(f"{tmp_path}/{name}")
        assert caught.value.filename == f"{tmp_path}/{name}"
    assert {path: path.lstat().st_ino for path in tmp_path.iterdir()} == before


@as_root
def test_save_keeps_the_owner_group_mode_and_link(tmp_path):
    path, link = tmp_path / "state.npz", tmp_path / "link"
    path.write_text("old")
    link.symlink_to(path)
    os.chown(path, 1234, 5678)
    os.utime(path, (0, 0))
    path.chmod(0o640)
    rk.Accumulator().save(link)
    new = path.stat()
    assert (new.st_uid, new.st_gid, stat.S_IMODE(new.st_mode)) == (1234, 5678, 0o640)
    assert new.st_mtime > 0
    assert rk.Accumulator.load(path).n_samples == 0


@as_root
def test_a_group_that_cannot_be_kept_passes_no_rights_to_another(tmp_path, monkeypatch):
    path = tmp_path / "state.npz"
    path.write_text("old")
    os.chown(path, -1, 5678)
    path.chmod(0o664)

    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    rk.Accumulator().save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
