"""Exports whose files keep the paths and names of the files that they come from."""

import io
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchline.codecs.media import kind_by_name
from batchline.core.column import Column, DerivedColumn, inputs_of
from batchline.core.errors import Error
from batchline.core.field import BYTES
from batchline.core.locks import ForkSafeLock
from batchline.core.rows import Keys, Rows, chunks, fixed_keys
from batchline.core.system import WINDOWS, absolute_path, slashed
from batchline.core.views import source_rows
from batchline.dataset.dataset import Dataset
from batchline.exporting.media import LOSSY, MediaFiles
from batchline.formats.containers.webdataset.columns import SampleMembers
from batchline.formats.tables.links import EmbeddedFiles, LinkedFiles
from batchline.opening.api import source_paths
from batchline.storage.blobs import Blobs
from batchline.storage.loose_files import LooseFiles
from batchline.storage.paths import without_extension

LIST = ".batchline-files"  # beside an export's description: the files that it wrote, for `--overwrite`
LOCKS = 64
_TYPES = {"jpeg": "jpg", "jpe": "jpg", "jfif": "jpg", "mpo": "jpg", "apng": "png", "wave": "wav"}
_ARCHIVE = re.compile(r"(?i)\.(zip|tgz|tar(\.\w+)?)(?=/)")
# A backslash would be read back as a slash, and JSON holds only Unicode.
_UNWRITABLE = re.compile(r"^/|(^|/)\.\.(/|$)|[\0\\\ud800-\udfff]")
_NOT_ON_WINDOWS = re.compile(r'[\0-\x1f:*?"<>|]|[. ](/|$)')
# To Windows these are devices, in any folder and with any suffix.
DEVICE_NAME = re.compile(r"(?i)(?<![^/])(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³])(?= *([./]|\Z))")


class SourceFile(NamedTuple):
    """The file that a value was read from. In its `path`, archives are folders."""

    path: str
    blobs: Blobs
    row: int


def source_files(column: Column, rows: Rows) -> list[SourceFile | None]:
    """The file behind each row, through views, ops and decoders. None for a row that has no file of its own."""
    found: list[SourceFile | None] = [None] * len(rows)
    for source, own, _, slots in source_rows(column, rows, fixed_keys(len(rows))):
        places = np.arange(len(rows)) if slots is None else slots
        for part, files in _files_in(source, own):
            for place, file in zip(places[part].tolist(), files, strict=True):
                found[place] = file
    return found


def _files_in(source: Any, rows: Rows) -> Iterator[tuple[Any, list[SourceFile | None]]]:
    if isinstance(source, LinkedFiles | EmbeddedFiles):
        yield from ((slots, source_files(blobs, at)) for slots, blobs, at in source.parts(rows))
    elif inputs := inputs_of(source):
        if (own := source.input_rows(inputs[0], rows)) is not None:
            yield slice(None), source_files(inputs[0], own)
    elif isinstance(source, Blobs):
        yield slice(None), [_file(source, row) for row in rows.tolist()]


def _file(blobs: Blobs, row: int) -> SourceFile | None:
    if isinstance(blobs, LooseFiles):
        return SourceFile(absolute_path(blobs.where(row)), blobs, row)
    if isinstance(blobs, SampleMembers):
        shard = slashed(blobs.ranges.files[int(blobs.ranges.file_numbers[row])].name)
        path = posixpath.dirname(shard) + posixpath.normpath(f"/./{blobs.keys[row]}.{blobs.name}")
    else:
        path = slashed(blobs.where(row))
    return SourceFile(posixpath.normpath(_ARCHIVE.sub("", path)), blobs, row) if kind_by_name(path) else None


def source_root(splits: Iterable[tuple[Dataset, Sequence[str]]]) -> str:
    """The folder that kept paths count from, with its slash. Each dataset comes with its media fields, the main first.

    It is the folder that was opened, or the one that the ids count from, or else one above these that holds every file.
    """
    folders = set()
    for ds, fields in splits:
        for part in chunks(len(ds)):
            rows = np.arange(part.start, part.stop)
            for name in fields:
                files = source_files(ds[name], rows)
                if name == fields[0] and None in files:
                    raise Error(
                        f"There are no names to keep: row {rows[files.index(None)]} of {name!r} is stored in an array, "
                        "a table or a record, and not as a file. Leave out --keep-names (keep_names=True)."
                    )
                folders |= {file.path[: file.path.rfind("/") + 1] for file in files if file}
        (first,) = source_files(ds[fields[0]], np.array([0]))
        assert first is not None
        opened = [f"{absolute_path(path)}/" for path in source_paths(ds) if os.path.isdir(path)]
        stem, tail = without_extension(first.path), f"/{ds.ids[0]}"
        if isinstance(first.blobs, LooseFiles) and (above := list(filter(first.path.startswith, opened))):
            folders.add(above[0])
        elif stem.endswith(tail):
            folders.add(f"{stem.removesuffix(tail)}/")
    shared = posixpath.commonprefix(list(folders))
    return shared[: shared.rfind("/") + 1]


class NamedFile(NamedTuple):
    """A file to write, at a path from the top of the export."""

    path: str
    data: bytes


class KeptNames:
    """Writes files into `out` at the paths that their sources have below `root`."""

    def __init__(self, root: str, out: Path) -> None:
        self.root, self.out, self.locks = root, out, [ForkSafeLock() for _ in range(LOCKS)]

    def write(self, file: NamedFile) -> None:
        """Rows that come from one file, and are still the same, share one."""
        path = file.path
        if device := DEVICE_NAME.search(path):
            raise Error(
                f"The name {path!r} cannot be kept, since {device[0]!r} is a device on Windows. "
                "Rename it, or leave out --keep-names."
            )
        if _UNWRITABLE.search(path) or (WINDOWS and _NOT_ON_WINDOWS.search(path)):
            raise Error(f"The name {path!r} cannot be kept. Rename the file, or leave out --keep-names.")
        with self.locks[hash(path.casefold()) % LOCKS]:
            try:
                _create(self.out / path, file.data)
            except FileExistsError:
                if not (self.out / path).is_file() or (self.out / path).read_bytes() != file.data:
                    raise Error(
                        f"Two different files would be written as {path!r}. If their names differ in the suffix, leave "
                        "out --to, so that each keeps its own. If they differ only in letter case, rename one. If ops "
                        "make several rows of one file, leave out --keep-names."
                    ) from None


def _create(place: Path, data: bytes) -> None:
    try:
        file = place.open("xb")
    except FileNotFoundError:
        place.parent.mkdir(parents=True, exist_ok=True)
        file = place.open("xb")
    with file:
        file.write(data)


def _file_type(path: str) -> str:
    suffix = posixpath.splitext(path)[1][1:].lower()
    return _TYPES.get(suffix, suffix)


class NamedFiles(DerivedColumn):
    """Each row as a `NamedFile`, of the type that its name says.

    A field that has no files of its own is named after the `main` one, with its `tag`, as in cat.mask.png.
    """

    def __init__(
        self, files: MediaFiles, root: str, quality: int | None, *, main: Column | None, tag: str, is_mask: bool
    ) -> None:
        super().__init__([files], BYTES)
        self.files, self.root, self.quality = files, root, quality
        self.main, self.tag, self.is_mask = main, tag, is_mask
        self.by_type = {
            own: MediaFiles(files.given, own, quality if own in LOSSY else None) for own in files.kind.file_types
        }

    def read(self, rows: Rows, keys: Keys) -> list[Any]:
        sources = source_files(self.files.given, rows)
        mains = [None] * len(rows) if self.main is None else source_files(self.main, rows)
        paths = list(map(self._path, sources, mains))
        writers, found = list(map(self._writer, paths)), {}
        for writer in dict.fromkeys(writers):
            slots = [slot for slot, own in enumerate(writers) if own is writer]
            for slot, data in zip(slots, writer.read(rows[slots], keys[slots]), strict=True):
                is_encoded = writer.stored is None and writer.kind.name == "image"
                found[slot] = self._converted(data, paths[slot], sources[slot]) if is_encoded else data
        return [NamedFile(path, found[slot]) for slot, path in enumerate(paths)]

    def _path(self, source: Any, main: SourceFile | None) -> str:
        files, kind = self.files, self.files.kind
        if main and (source is None or source.path == main.path):
            return f"{without_extension(main.path.removeprefix(self.root))}.{self.tag}.{files.to or kind.file_types[0]}"
        path: str = source.path.removeprefix(self.root)
        if files.stored is None and kind_by_name(path) not in (None, kind.name):  # such as a spectrogram of a sound
            to: str | None = files.to or kind.file_types[0]
        else:
            to = None if kind.name == "video" else files.to
        return path if to in (None, _file_type(path)) else f"{without_extension(path)}.{to}"

    def _writer(self, path: str) -> MediaFiles:
        file_type, files = _file_type(path), self.files
        is_copied = files.stored is not None and (self.quality is None or file_type not in LOSSY)
        if files.to or is_copied or self.is_mask or files.kind.name == "video":
            return files
        if files.kind.name == "audio" and file_type != "wav":
            raise Error(f"Sound that has been changed is written as WAV, and cannot be {path!r}. Add --to wav.")
        return self.by_type.get(file_type) or self.by_type["png"]

    def _converted(self, data: bytes, path: str, source: SourceFile | None) -> bytes:
        """A PNG file as one of the rarer types, and a mask with the palette that it had. A mask is never made lossy."""
        file_type = _file_type(path)
        is_rare = file_type not in self.files.kind.file_types and not (self.is_mask and file_type == "avif")
        if not is_rare and not self.is_mask:
            return data
        from PIL import Image

        pillow_type = Image.registered_extensions().get(f".{file_type}", "PNG") if is_rare else "PNG"
        image, file = Image.open(io.BytesIO(data), formats=["PNG"]), io.BytesIO()
        if self.is_mask and source and image.mode == "L" and (palette := _palette(source)):
            image.putpalette(palette + [0] * (768 - len(palette)))
        elif pillow_type == "PNG":
            return data
        image.save(file, pillow_type, optimize=False)
        return file.getvalue()


def _palette(source: SourceFile) -> list[int] | None:
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(source.blobs.stream(source.row), formats=["PNG", "GIF", "BMP", "TIFF"])
    except UnidentifiedImageError:
        return None
    return image.getpalette() if image.mode == "P" else None
