"""Small record files, and the damage that readers must survive."""

import hashlib
import struct

import numpy as np

import batchline as bl

IDX_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def write_idx(path, array):
    array = np.asarray(array)
    path.parent.mkdir(parents=True, exist_ok=True)
    header = struct.pack(f">HBB{array.ndim}I", 0, IDX_CODES[array.dtype.name], array.ndim, *array.shape)
    path.write_bytes(header + array.astype(array.dtype.newbyteorder(">")).tobytes())
    return path


def arrays(ds):
    return {name: np.asarray(ds[name]) for name in ds.fields}


def assert_holds(ds, **wanted):
    """Compare the whole columns, scattered rows and a single row."""
    assert list(ds.fields) == list(wanted)
    rows = np.random.default_rng(1).integers(0, len(ds), 40)
    for name, values in wanted.items():
        values = np.asarray(values)
        np.testing.assert_array_equal(np.asarray(ds[name]), values)
        for chosen in (rows[:3], rows):
            np.testing.assert_array_equal(ds[name][chosen], values[chosen])
        np.testing.assert_array_equal(ds[-1][name], values[-1])


def assert_as_expected(column, entry):
    array = np.asarray(column)
    assert (list(array.shape), array.dtype) == (entry["shape"], np.dtype(entry["dtype"]))
    assert hashlib.sha256(array.tobytes()).hexdigest() == entry["sha256"]


def is_readable(path, **options):
    try:
        arrays(bl.open(path, **options))
    except bl.Error:
        return False
    return True


def assert_survives_damage(path, *, tries=120, within=None, may_cut=lambda size: False, **options):
    """No cut is readable unless `may_cut` says so, and no changed byte causes anything but a bl.Error."""
    content, rng = path.read_bytes(), np.random.default_rng(0)
    assert is_readable(path, **options)

    def reads(damaged, name):
        copy = path.parent / name / path.name
        copy.parent.mkdir()
        copy.write_bytes(damaged)
        return is_readable(copy, **options)

    for size in rng.permutation(len(content))[:tries].tolist():
        assert not reads(content[:size], f"cut{size}") or may_cut(size)
    for number, offset in enumerate(rng.choice(within or len(content), tries).tolist()):
        changed = bytearray(content)
        changed[offset] ^= int(rng.integers(1, 256))
        reads(changed, f"changed{number}")
