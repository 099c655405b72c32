"""Telling which columns of a table hold pictures or sounds, or the paths of some."""

import posixpath
from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np

from batchline.codecs.audio import EncodedAudio, is_audio
from batchline.codecs.image import EncodedImages, is_image
from batchline.codecs.suffixes import AUDIO_SUFFIXES, IMAGE_SUFFIXES
from batchline.core.column import Column
from batchline.core.errors import RecordError
from batchline.formats.tabular.links import tidy
from batchline.formats.tabular.shards import Leaf, Shard
from batchline.storage.blobs import Blobs, Buffer

PROBED_ROWS = 8
HEAD_BYTES = 1024


def first_values(shard: Shard, leaf: Leaf) -> list[bytes]:
    """The heads of the first few strings that a leaf has."""
    from batchline.formats.tabular.packing import pack

    with shard.decoding(), closing(shard.arrays(leaf.path)) as arrays:
        for array in arrays:
            data, index = pack(array, leaf)
            if spans := index[index[:, 1] > 0][:PROBED_ROWS].tolist():
                return [data[start : start + min(size, HEAD_BYTES)].tobytes() for start, size in spans]
    return []


def as_paths(texts: Sequence[bytes]) -> list[str]:
    """The texts as paths, if they name media files; otherwise none."""
    names = [text.decode(errors="replace") for text in texts if b"://" not in text and b"\0" not in text]
    return [tidy(name) for name in names] if len(names) == len(texts) and kind_by_name(names) else []


def kind_by_name(paths: Sequence[str]) -> str | None:
    suffixes = [posixpath.splitext(path)[1].lower() for path in paths]
    return _prevailing(["image" if s in IMAGE_SUFFIXES else "audio" if s in AUDIO_SUFFIXES else None for s in suffixes])


def kind_by_content(heads: Sequence[Buffer]) -> str | None:
    return _prevailing(["image" if is_image(head) else "audio" if is_audio(bytes(head)) else None for head in heads])


def readable_heads(blobs: Blobs) -> list[Buffer]:
    heads: list[Buffer] = []
    for row in np.arange(min(len(blobs), PROBED_ROWS))[:, None]:
        with suppress(RecordError):
            heads += blobs.heads(row, HEAD_BYTES)
    return heads


def decoded(blobs: Blobs, kind: str | None) -> Column:
    return EncodedImages(blobs) if kind == "image" else EncodedAudio(blobs) if kind == "audio" else blobs


def _prevailing(kinds: list[str | None]) -> str | None:
    """The kind of half or more, so that a damaged value among the first changes nothing."""
    return next((kind for kind in ("image", "audio") if 2 * kinds.count(kind) >= len(kinds) > 0), None)
