"""The nearest few of millions of short vectors, in time that grows as sorting does.

Each round sorts the vectors by the side that they lie on of 32 random planes. Close vectors then tend to stand close,
so each is measured against only a few beside it, however many are alike.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from batchline.core.rows import chunks

Vectors = NDArray[np.int8]

ROUNDS = 10
PLANES = 32
WINDOW = 3  # neighbours on each side
KEPT = 2
SAMPLED = 4096
CHUNK = 1 << 13


def nearest(
    vectors: Vectors,
    is_asked: NDArray[np.bool_],
    others: Vectors,
    is_offered: NDArray[np.bool_],
    reach: float,
    advance: Callable[[int], None],
) -> NDArray[np.int32]:
    """`(KEPT, len(vectors))`: the rows of `others` within `reach`, nearest first, or -1. In one array, earlier rows."""
    found = np.full((KEPT, len(vectors)), -1, np.int32)
    if not (is_asked.any() and is_offered.any()):
        return found
    distances = np.full(found.shape, reach**2, np.float16)
    sample = others[np.flatnonzero(is_offered)[:: -(-np.count_nonzero(is_offered) // SAMPLED)]].astype(np.float32)
    random = np.random.default_rng(0)
    for _ in range(ROUNDS):
        planes = random.standard_normal((vectors.shape[1], PLANES), np.float32)
        offsets = (sample.mean(0) + random.standard_normal(vectors.shape[1], np.float32) * reach / 4) @ planes
        offered = _sorted_keys(others, is_offered, planes, offsets)
        asked = offered if others is vectors else _sorted_keys(vectors, is_asked, planes, offsets)
        for part in chunks(len(asked), CHUNK):
            places = np.arange(part.start, part.stop) if others is vectors else offered.searchsorted(asked[part])
            rows = asked[part].astype(np.int32)
            own = vectors.take(rows, 0).astype(np.float32)
            for step in range(-WINDOW, WINDOW + 1):
                beside = offered.take(places + step, mode="clip").astype(np.int32)
                gaps = own - others.take(beside, 0)
                squares = np.einsum("ij,ij->i", gaps, gaps)
                close = np.flatnonzero((squares < reach**2) & ((others is not vectors) | (beside < rows)))
                _keep(found, distances, rows[close], beside[close], squares[close])
            advance(0)
    return found


def _sorted_keys(
    vectors: Vectors, is_used: NDArray[np.bool_], planes: NDArray[np.float32], offsets: NDArray[np.float32]
) -> NDArray[np.uint64]:
    """Each holds a vector's sides of the planes, and in its lower half the row."""
    keys = np.arange(len(vectors), dtype=np.uint64)
    for part in chunks(len(vectors), CHUNK):
        sides = np.packbits(vectors[part].astype(np.float32) @ planes > offsets).view(np.uint32)
        keys[part] |= sides.astype(np.uint64) << 32
    keys = keys[is_used]
    keys.sort()
    return keys


def _keep(
    found: NDArray[np.int32],
    distances: NDArray[np.float16],
    rows: NDArray[np.int32],
    beside: NDArray[np.int32],
    squares: NDArray[np.float32],
) -> None:
    """Put each new neighbour in its place among a row's nearest."""
    is_new = (found[:, rows] != beside).all(0)
    rows, beside, squares = rows[is_new], beside[is_new], squares[is_new]
    for held, held_squares in zip(found, distances, strict=True):
        old, old_squares = held[rows], held_squares[rows]
        is_nearer = squares < old_squares
        held[rows], beside = np.where(is_nearer, beside, old), np.where(is_nearer, old, beside)
        held_squares[rows], squares = np.minimum(squares, old_squares), np.maximum(squares, old_squares)
