"""Stateless randomness and digests. Saved loader states rely on these values never changing."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The constants of the SplitMix64 generator.
_GOLDEN, _FIRST, _SECOND, _ALL_BITS = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, (1 << 64) - 1
GOLDEN = np.uint64(_GOLDEN)
MULTIPLIERS = np.uint64(_FIRST), np.uint64(_SECOND)
SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31)


def mix(value: Any) -> Any:
    """Scramble uint64 values one to one. Takes arrays here, and scalars inside kernels."""
    value = (value ^ (value >> SHIFTS[0])) * MULTIPLIERS[0]
    value = (value ^ (value >> SHIFTS[1])) * MULTIPLIERS[1]
    return value ^ (value >> SHIFTS[2])


def row_seed(key: Any, row: Any, salt: Any) -> Any:
    """The uint64 seed of one random step (`salt`) on one visit (`key`) to one row. Arrays or kernel scalars."""
    return mix(mix(key ^ salt) + row * GOLDEN)


def row_seeds(rows: NDArray[np.int64], keys: NDArray[np.uint64], salt: int) -> NDArray[np.uint64]:
    """`row_seed` for a batch."""
    if rows.shape == keys.shape == (1,):  # for ds[i]: Python's integers are ten times faster than arrays of one
        return np.array([_mix_int(_mix_int(keys.item() ^ salt) + rows.item() * _GOLDEN)], np.uint64)
    seeds: NDArray[np.uint64] = row_seed(keys, rows.view(np.uint64), np.uint64(salt))
    return seeds


def _mix_int(value: int) -> int:
    value &= _ALL_BITS
    value = (value ^ value >> 30) * _FIRST & _ALL_BITS
    value = (value ^ value >> 27) * _SECOND & _ALL_BITS
    return value ^ value >> 31


class RandomStep:
    """One random op at one place in a pipeline. Columns that hold the very same step make the same draws."""

    def __init__(self, *place: object, replaces: "RandomStep | None" = None) -> None:
        self.salt, self.replaces = seed_of(*place), replaces

    def seeds(self, rows: NDArray[np.int64], keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """The seed that this step draws from for each row."""
        return row_seeds(rows, keys, self.salt)


def noise(count: int, salt: int) -> NDArray[np.uint64]:
    """`count` distinct random values, fixed by the salt."""
    values: NDArray[np.uint64] = row_seed(np.zeros(1, np.uint64), np.arange(count, dtype=np.uint64), np.uint64(salt))
    return values


def to_unit(bits: Any) -> Any:
    """Map scrambled uint64 values to floats in [0, 1). Arrays or kernel scalars."""
    return (bits >> np.uint64(11)) * 2.0**-53


def digest(*parts: object) -> str:
    """32 hex digits for bytes, arrays, and values whose repr is stable."""
    state = hashlib.sha256()
    for part in parts:
        data: Any = part
        if isinstance(part, np.ndarray | np.generic):  # a large array is hashed where it lies
            data = (
                part.reshape(-1).view(np.uint8).data if part.flags.c_contiguous and part.size > 64 else part.tobytes()
            )
        encoded = data if isinstance(data, bytes | memoryview) else repr(data).encode()
        state.update(len(encoded).to_bytes(8, "little"))
        state.update(encoded)
    return state.hexdigest()[:32]


def digest_of_chunks(size: int, chunks: Iterable[NDArray[Any]]) -> str:
    """The `digest` of one array of `size` bytes, which is given in pieces."""
    state = hashlib.sha256(size.to_bytes(8, "little"))
    for chunk in chunks:
        state.update(chunk.tobytes())
    return state.hexdigest()[:32]


def seed_of(*parts: object) -> int:
    """A 63-bit seed. The parts are hashed together, so that seed 1 at epoch 0 is not seed 0 at epoch 1."""
    return int(digest(*parts)[:16], 16) >> 1
