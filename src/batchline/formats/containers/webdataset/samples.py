"""Grouping a shard's members into samples, and telling a shard from any other tar."""

import operator
import re
from collections.abc import Collection
from itertools import compress, count
from typing import NamedTuple

import numpy as np

from batchline.codecs.media import KIND_OF_SUFFIX
from batchline.core.errors import Error
from batchline.core.field import Kind
from batchline.core.rows import Rows
from batchline.formats.split_names import SPLITS
from batchline.storage import tar
from batchline.storage.archives import Archive
from batchline.storage.files import File

KINDS: dict[str, Kind] = {
    **{suffix[1:]: kind for suffix, kind in KIND_OF_SUFFIX.items()},
    **dict.fromkeys(("txt", "text", "transcript", "json", "jsn"), "text"),
    **dict.fromkeys(("cls", "cls2", "index", "inx", "id"), "class"),
    **dict.fromkeys(("pkl", "pickle", "pyd", "pth", "npz", "mp", "msg", "cbor", "ten", "tb"), "bytes"),
    "npy": "array",
}
SNIFFED_SAMPLES = 8
SORTED_NAMES_BYTES = 1 << 14
SNIFFED_BYTES = [1 << bits for bits in range(14, 27, 2)]

# Hidden files and folders, what macOS adds, and WebDataset's own metadata.
_HIDDEN = re.compile(r"(?:^|/)(?:\.(?!\.?/)|__MACOSX/)|^__[^/]*__(?:/|$)")
_NUMBERED = re.compile(r"\d{9}")


class ShardSamples(NamedTuple):
    """The members of one shard, grouped into samples."""

    keys: list[str]  # one a sample
    extensions: list[str]  # each once
    # One a member:
    samples: Rows  # into `keys`
    codes: Rows  # into `extensions`
    offsets: Rows
    sizes: Rows


def grouped(members: tar.Members) -> ShardSamples:
    """Group members by key, which is a name up to the first dot of its last part."""
    names, offsets, sizes = members
    text = "\0".join([*names, ""])
    letters = np.frombuffer(bytearray(text.encode(errors="surrogateescape")), np.uint8)
    ends, slashes, dots = (np.flatnonzero(letters == ord(mark)) for mark in "\0/.")
    last_parts = np.maximum(np.append(-1, ends[:-1]), np.append(-1, slashes)[slashes.searchsorted(ends)])
    splits = np.append(dots, len(letters))[dots.searchsorted(last_parts)]
    is_kept = splits < ends
    parts = "/" + text.replace("\0", "/").replace("/./", "/").removeprefix("./")
    if "/." in parts or "/__" in parts:  # rare, and slow to test name by name
        is_kept &= [_HIDDEN.search(name) is None for name in names]
    if not is_kept.all():
        return grouped(tar.Members(list(compress(names, is_kept.tolist())), offsets[is_kept], sizes[is_kept]))

    letters[splits] = 0
    halves = letters.tobytes().decode(errors="surrogateescape").split("\0")
    keys, endings = halves[:-1:2], halves[1::2]
    numbers: dict[str, int] = {}
    code_of = {ending: numbers.setdefault(ending.lower(), len(numbers)) for ending in dict.fromkeys(endings)}
    codes = np.fromiter(map(code_of.__getitem__, endings), np.int64)
    is_first = bytes(map(operator.ne, keys, [None, *keys]))
    samples = np.frombuffer(is_first, np.uint8).cumsum(dtype=np.int64) - 1
    found = ShardSamples(list(compress(keys, is_first)), list(numbers), samples, codes, offsets, sizes)
    return found if len(set(found.keys)) == len(found.keys) else _reunited(found)


def _reunited(runs: ShardSamples) -> ShardSamples:
    """Join the runs of members that share a key, unless an extension repeats: then each run is a sample of its own."""
    first_runs: dict[str, int] = {}
    owners = np.fromiter(map(first_runs.setdefault, runs.keys, count()), np.int64, len(runs.keys))
    places = np.sort(owners[runs.samples] * len(runs.extensions) + runs.codes)
    is_reused = np.isin(owners, places[1:][places[1:] == places[:-1]] // len(runs.extensions))
    firsts, samples = np.unique(np.where(is_reused, np.arange(len(owners)), owners), return_inverse=True)
    return runs._replace(keys=[runs.keys[run] for run in firsts.tolist()], samples=samples[runs.samples])


def last_extension(extension: str) -> str:
    """ "txt" for "caption.txt.gz"."""
    return extension.removesuffix(".gz").rpartition(".")[2]


def media_name(extensions: Collection[str]) -> str:
    """The name of a media field whose rows have these extensions, such as `jpg` and `png`."""
    first, *others = extensions
    return first.rpartition(".")[0] or KINDS[first] if others else first


def sniff(file: File) -> bool:
    """Whether the file is a tar whose members form samples."""
    try:
        if tar.is_tar(file.head(SNIFFED_BYTES[0])):
            for size in SNIFFED_BYTES:
                first = grouped(tar.first_members(head := file.head(size)))
                is_all = len(head) < size
                if (is_shard := _is_shard(first, is_all)) or is_all or len(first.keys) > SNIFFED_SAMPLES:
                    return is_shard or (not is_all and _is_unsorted_shard(file, first))
    except Error:
        pass  # opening it as an archive reports the damage
    return False


def _is_unsorted_shard(file: File, first: ShardSamples) -> bool:
    """Whether members pair up once they are sorted. The listing is cached, and any other tar needs it too."""
    if KINDS.keys().isdisjoint(map(last_extension, first.extensions)):
        return False
    packed = Archive(file).index["names"][:SORTED_NAMES_BYTES].tobytes()
    names = packed.decode(errors="surrogateescape").split("\0")[:-1]
    nowhere = np.zeros(len(names), np.int64)
    by_name = grouped(tar.Members(names, nowhere, nowhere))
    return 2 * len(by_name.codes) > 3 * len(by_name.keys) and _is_shard(by_name, is_all=False)


def _is_shard(first: ShardSamples, is_all: bool) -> bool:
    """Whether samples repeat a set of fields, or are numbered as only shards' are."""
    if first.keys and all(map(_NUMBERED.fullmatch, first.keys)):
        return True
    if len(first.keys) < (1 if is_all else 2):
        return False
    common = np.flatnonzero(np.bincount(first.codes) >= min(2, len(first.keys)))
    extensions = [first.extensions[code] for code in common]
    types = set(map(last_extension, extensions))
    if len(first.extensions) == 1:
        return types <= {"txt", "json", "cls"} and all(key[-1:].isdigit() for key in first.keys)
    paired = np.flatnonzero(np.bincount(first.samples[np.isin(first.codes, common)]) > 1)
    # Among a folder's pictures, train.json beside train.txt is no sample, nor are a few with a .mat file beside them.
    count = sum(first.keys[sample].rpartition("/")[2] not in SPLITS for sample in paired)
    is_paired = count > (0 if len(types & KINDS.keys()) > 1 else len(first.keys) // 2)
    is_a_series = len(types) == 1 and any(extension[:1].isdigit() for extension in extensions)  # cat.1.jpg, cat.2.jpg
    return is_paired and not is_a_series and not types.isdisjoint(KINDS)
