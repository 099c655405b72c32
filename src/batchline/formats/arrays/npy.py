"""NumPy's files: .npy, which is a header and one array, and .npz, which is a zip archive of those."""

import io
import math
import posixpath
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.core.progress import progress
from batchline.dataset.dataset import Dataset
from batchline.formats.arrays import named_arrays
from batchline.formats.arrays.named_arrays import DEFAULT_FIELD, LABEL_NAMES, NAMELESS_ARRAY
from batchline.formats.arrays.stored_arrays import HeaderParts, StoredArray, declared_array
from batchline.formats.base import Destination, Source
from batchline.formats.split_names import SPLITS, canonical, split_in, words
from batchline.formats.writing import Extent, measure, refusal
from batchline.storage.cached_file import CachedFile
from batchline.storage.compression import check_room
from batchline.storage.files import File
from batchline.storage.ranges import RangeReader
from batchline.storage.records import RecordRun
from batchline.storage.zips import LOCAL_HEADER, Zip

INPUT_NAMES = ("x", "image", "images", "img", "imgs", "features", "input", "inputs", "data")
ZIP_MAGIC = b"PK\3\4"
MAGIC = b"\x93NUMPY"
MOST_HEADER_BYTES = 1 << 14
MOST_AXES = 32
TRANSPOSED_BYTES = 1 << 25  # at a time
TILE_VALUES = 64
_TEXT_OR_LONG_MARK = re.compile(rb"""('[^']*'|"[^"]*")|(?<=\d)L""")


class ObjectArrayError(Error):
    """An array of Python objects, which is stored as a pickle."""


class NpyHeader(NamedTuple):
    """What an .npy header declares."""

    start: int  # of the values
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool


def sniff(file: File) -> bool:
    """Whether the file is an .npy or an .npz."""
    head = file.head(1024)
    if head.startswith(ZIP_MAGIC) and len(head) >= LOCAL_HEADER.size:
        first_member = head[LOCAL_HEADER.size :][: LOCAL_HEADER.unpack_from(head)[1]]
        # A zipped folder of .npy files is an archive like any other.
        return first_member.endswith(b".npy") and not file.path.lower().endswith(".zip")
    return head.startswith(MAGIC)


def splits(source: Source) -> list[str]:
    """The splits that the names in an .npz show."""
    return named_arrays.splits(name for file in source.files if _is_npz(file) for name in _members(file))


def open(source: Source, *, arrays: Sequence[str] | None = None) -> Dataset:
    """`arrays` names the arrays of an .npz to read."""
    files = [_arrays(file) for file in source.files]
    if arrays is None and all(list(own) == [NAMELESS_ARRAY] for own in files):
        return named_arrays.dataset(_shards(source.files, [own[NAMELESS_ARRAY] for own in files]), source)
    return named_arrays.open(source, files, arrays)


def header(file: File) -> HeaderParts:
    """The parts of the header, for `batchline info`."""
    if not _is_npz(file):
        return _npy_header_parts(file)
    name_size = LOCAL_HEADER.unpack(file.read(0, LOCAL_HEADER.size))[1]
    return [(0, 4, "zip signature"), (8, 2, "compression method"), (LOCAL_HEADER.size, name_size, "first array's name")]


def _is_npz(file: File) -> bool:
    return file.head(4) == ZIP_MAGIC


def _members(file: File) -> dict[str, File]:
    """By name, in the order in which they were saved."""
    archive = Zip(file)
    paths = sorted(archive.numbers, key=lambda path: archive.index["offsets"][archive.numbers[path]])
    return {
        path.removesuffix(".npy"): archive.member(archive.numbers[path], f"{file.name}/{path}", file.path)
        for path in paths
        if path.endswith(".npy")
    }


def _arrays(file: File) -> named_arrays.NamedArrays:
    if not _is_npz(file):
        return {NAMELESS_ARRAY: _array(file)}
    arrays: dict[str, StoredArray | Error] = {}
    for name, member in _members(file).items():
        try:
            arrays[name] = _array(member)
        except ObjectArrayError as error:
            arrays[name] = error
    return arrays


def _shards(files: Sequence[File], found: Sequence[StoredArray | Error]) -> list[dict[str, StoredArray]]:
    """Each shard's arrays, by field. A file is a shard of its own, unless names such as x.npy and y.npy pair up."""
    arrays = []
    for array in found:
        if isinstance(array, Error):
            raise array
        if not array.shape:
            raise Error(f"{array.name} holds a single value, which has no rows. Open the other files without it.")
        arrays.append(array)
    named = [_field_and_shard(file) for file in files]
    fields = {field for field, _ in named}
    if len(fields) == 1 or fields.isdisjoint(INPUT_NAMES + LABEL_NAMES):
        return [{"label" if fields <= {"label", "labels"} else DEFAULT_FIELD: array} for array in arrays]
    shards: dict[tuple[str, ...], dict[str, StoredArray]] = {}
    for (field, (folder, *rest)), array in zip(named, arrays, strict=True):
        shard = (folder if len(fields) < len(files) else "", *rest)
        if (other := shards.setdefault(shard, {}).setdefault(field, array)) is not array:
            raise Error(f"{other.name} and {array.name} are named alike. Open the one that you mean.")
    return list(shards.values())


def _field_and_shard(file: File) -> tuple[str, tuple[str, ...]]:
    """("x", (its folder, "train", "2")) for x_train_2.npy."""
    stem = posixpath.splitext(posixpath.basename(file.path))[0]
    split, rest = named_arrays.split_and_field(stem)
    letters = [word for word in words(rest) if not word.isdigit() and word not in SPLITS]
    field = next(([word] for names in (LABEL_NAMES, INPUT_NAMES) for word in letters if word in names), letters)
    shard = [canonical(word) for word in words(rest) if word not in field]
    return "_".join(field) or DEFAULT_FIELD, (posixpath.dirname(file.name), split or "", *shard)


def write(ds: Dataset, out: Destination) -> dict[str, str]:
    """One uncompressed .npz, with an array a field."""
    for name, field in ds.fields.items():
        if field.kind == "bytes":
            raise refusal("An .npz", name, field, "NumPy's byte strings lose any zeros at their end")
    extents = measure(ds, out, "An .npz", ranged=[name for name, field in ds.fields.items() if field.kind == "text"])
    dtypes = {name: _stored_dtype(name, field, extents[name]) for name, field in ds.fields.items()}
    stored_names = {name: _stored_name(name, position, ds) for position, name in enumerate(ds.fields)}
    stem = out.split if out.split and split_in(out.split) == out.split else "data"
    with out.create(f"{stem}.npz") as file, zipfile.ZipFile(file, "w") as archive:
        for name, dtype in dtypes.items():
            with archive.open(f"{stored_names[name]}.npy", "w", force_zip64=True) as member:
                member.write(encode_header(dtype, (len(ds), *extents[name].shape)))
                for batch in out.batches(ds.select(name), encoded=False):
                    member.write(np.ascontiguousarray(batch[name], dtype).reshape(-1).view(np.uint8).data)
    return stored_names


def _stored_dtype(name: str, field: Field, extent: Extent) -> np.dtype[Any]:
    if 0 in extent.shape:
        raise refusal("An .npz", name, field, "its rows are empty")
    return field.dtype if field.is_numeric else np.dtype(f"U{max(1, extent.high)}")


def _stored_name(name: str, position: int, ds: Dataset) -> str:
    """The field's own name, unless `open` would read something into it."""
    is_special = name == NAMELESS_ARRAY or named_arrays.split_and_field(name)[0] in ("train", "test")
    if re.fullmatch(r"\w[\w .-]{0,99}", name) and not is_special:
        return name
    return next(stored for n in range(len(ds.fields) + 1) if (stored := f"field{'_' * n}{position}") not in ds.fields)


def _array(file: File) -> StoredArray:
    start, dtype, shape, is_fortran = parse(file.head(MOST_HEADER_BYTES), file.name)
    if dtype.hasobject:
        raise ObjectArrayError(
            f"{file.name} holds Python objects, which are pickled, and loading those could run code. "
            "Save it again as numbers or text, or leave it out of an .npz with arrays=."
        )
    stored = declared_array(file, start, dtype, shape)
    if is_fortran and sum(size > 1 for size in shape) > 1:
        return stored._replace(runs=[RecordRun(_InRowOrder(file, start, dtype, shape), 0, stored.rows)])
    return stored


def _npy_header_parts(file: File) -> HeaderParts:
    start, dtype, shape, is_fortran = parse(file.head(MOST_HEADER_BYTES), file.name)
    major, minor = file.head(8)[6:]
    text_start = 10 if major == 1 else 12
    return [
        (0, 6, "magic string"),
        (6, 2, f"version {major}.{minor}"),
        (8, text_start - 8, f"length of the description: {start - text_start}"),
        (text_start, start - text_start, f"{dtype.str} {shape} in {'Fortran' if is_fortran else 'C'} order"),
    ]


def values_start(file: File) -> int | None:
    """Where the values begin, if the file is an .npy."""
    head = file.head(MOST_HEADER_BYTES)
    return parse(head, file.name).start if head.startswith(MAGIC) else None


def encode_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """The header of an array in C order."""
    out = io.BytesIO()
    np.lib.format.write_array_header_1_0(out, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return out.getvalue()


def parse(head: bytes, name: str) -> NpyHeader:
    """The header that `head` begins with. `name` is for messages."""
    if b"L," in head or b"L)" in head:  # as Python 2 wrote numbers, which NumPy reads only with a warning
        head = head[:10] + _TEXT_OR_LONG_MARK.sub(lambda match: match[1] or b" ", head[10:])
    stream, npy = io.BytesIO(head), np.lib.format
    try:
        version = npy.read_magic(stream)
        read = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0, (3, 0): npy.read_array_header_2_0}
        shape, is_fortran, dtype = read[version](stream)
        if version == (3, 0) and dtype.names:  # which differs from 2.0 only by being UTF-8
            dtype.names = tuple(member.encode("latin-1").decode() for member in dtype.names)
        if len(shape) > MOST_AXES or any(not 0 <= size < 1 << 62 for size in shape):
            raise ValueError(f"the shape is {shape}")
    except Exception as error:  # NumPy lets the errors of Python's tokenizer and parser through
        raise Error(
            f"{name} is incomplete or damaged: its .npy header cannot be read ({error!s:.200}). Copy or save it again."
        ) from error
    return NpyHeader(stream.tell(), dtype, tuple(map(int, shape)), is_fortran)


class _InRowOrder(CachedFile):
    """A Fortran-order array in C order. As stored, each row is scattered over the whole file."""

    def __init__(self, source: File, start: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        super().__init__(source, "transposed")
        self.start, self.item, self.shape = start, dtype, shape

    def build(self, path: Path) -> None:
        count, row_shape, itemsize = self.shape[0], self.shape[1:], self.item.itemsize
        check_room(path.parent, self.name, self.source.size)
        # Value `k` of a row in C order lies in the stored run `runs[k]`, which has it for every row.
        runs = np.arange(math.prod(row_shape)).reshape(row_shape, order="F").ravel()
        reader, step = RangeReader([self.source], gap=0), TRANSPOSED_BYTES // (len(runs) * itemsize) + 1
        with progress(f"Reordering {self.path}", count) as advance, path.open("wb") as out:
            for first in range(0, count, step):
                rows = min(step, count - first)
                offsets = self.start + (np.arange(len(runs)) * count + first) * itemsize
                buffer = reader.read(np.zeros_like(runs), offsets, np.full(len(runs), rows * itemsize)).data
                stored, block = buffer.view(self.item).reshape(len(runs), rows), np.empty((rows, len(runs)), self.item)
                for k in range(0, len(runs), TILE_VALUES):
                    block[:, k : k + TILE_VALUES] = stored[runs[k : k + TILE_VALUES]].T
                out.write(block.view(np.uint8).data)
                advance(rows)
