"""Exports as one media file a row, in a folder a class, with the other fields in metadata.jsonl."""

import base64
import json
import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from batchline.codecs.media import KIND_OF_FILE_TYPE, MEDIA
from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.core.field import Field, Kind, main_field
from batchline.core.ragged import Values
from batchline.core.rows import Rows, fixed_keys
from batchline.core.scan import scan
from batchline.core.system import BINARY
from batchline.dataset.dataset import Dataset
from batchline.exporting.media import MediaFiles, check_exact, fits_a_file, mask_as_picture
from batchline.exporting.names import DEVICE_NAME, LIST, KeptNames, NamedFiles
from batchline.formats import description
from batchline.formats.description import Description, Entry

DIGITS = 5
_as_json = json.JSONEncoder(ensure_ascii=False).encode

METADATA = "metadata.jsonl"
LONGEST_BYTES = 120
MAIN_KINDS: tuple[Kind, ...] = ("image", "video", "audio")

_UNSAFE = re.compile(r'[/\\:*?"<>|]|^[. ]|[. ]$')
_RESERVED = (METADATA, "metadata.csv", description.NAME, description.UNFINISHED, "__macosx", "__pycache__")


def write_folder(
    ds: Dataset, folder: Path, split: str | None, to: str | None, quality: int | None, kept: KeptNames | None
) -> Description:
    """Write the rows of `ds` into `folder` as files of the type `to`. Files with `kept` names may lie beside it."""
    writer = _FolderWriter(ds, folder, to, quality, kept)
    # metadata.jsonl takes its name last, so that it never lists a part of the rows.
    partial = folder / f".{METADATA}"
    batches = scan(ds, writer.write, description=f"Exporting {split or 'rows'}")
    with partial.open("xb") as metadata, closing(batches):
        metadata.writelines(batches)
    if kept:
        (folder / LIST).write_bytes(b"".join(writer.listed))
    partial.rename(folder / METADATA)
    return Description([METADATA], writer.entries, beside=sorted(writer.beside))


def media_fields(ds: Dataset, to: str | None) -> list[str]:
    """The fields that become files. The main one comes first."""
    main = _main_field(ds, to)
    return [main, *(name for name in ds.fields if name != main and fits_a_file(mask_as_picture(ds[name])))]


class _FolderWriter:
    def __init__(self, ds: Dataset, folder: Path, to: str | None, quality: int | None, kept: KeptNames | None) -> None:
        self.folder, self.digits, self.kept = folder, max(DIGITS, len(str(len(ds) - 1))), kept
        self.main, *others = media_fields(ds, to)
        check_exact(self.main, ds[self.main], to or "png")
        self.media = {name: MediaFiles(mask_as_picture(ds[name])) for name in ds.fields if name in others}
        self.media[self.main] = MediaFiles(ds[self.main], to, quality if to else None)
        # What tells a row's other files from its main one: "mask" in 00007.mask.png.
        names = [name for name in ds.fields if name in self.media]
        self.name_parts = dict(zip(names, folder_names(names), strict=True))
        files: dict[str, Column] = dict(self.media)
        if kept:
            for name, own in self.media.items():
                main, is_mask = None if name == self.main else ds[self.main], ds.fields[name].kind == "mask"
                files[name] = NamedFiles(own, kept.root, quality, main=main, tag=self.name_parts[name], is_mask=is_mask)
        self.ds = Dataset({**ds.columns, **files}, ids=ds.ids)
        self.entries = {name: self._entry(name, field) for name, field in ds.fields.items()}
        self.listed: list[bytes] = []  # the kept names of each run of rows
        self.beside: set[str] = set()
        self.label = main_field(ds.fields, "class")
        classes = ds.fields[self.label].classes if self.label else None
        self.class_folders = dict(enumerate(folder_names(classes or [])))
        self.made: set[str] = set()

    def _entry(self, name: str, field: Field) -> Entry:
        main_name = self.media[self.main].decoded_field.kind
        if name == self.main:
            return Entry(self.media[name].decoded_field, main_name)
        # These names would be taken for the main file or for another one.
        stored_as = f"{name}_" if name == main_name or name.endswith("file_name") else name
        if name in self.media:
            return Entry(field if field.kind == "mask" else self.media[name].decoded_field, stored_as)
        if field.shape.count(None) > 1:
            raise Error(
                f"The field {name!r} ({field}) has a shape that {METADATA} cannot hold. "
                "Export to webdataset, or leave it out with --fields or ds.select."
            )
        return Entry(field, stored_as, base64=not _fits_json(self.ds, name))

    def write(self, rows: Rows) -> bytes:
        """Write the files of `rows`, and return their lines of metadata."""
        batch = self.ds.read(rows, fixed_keys(len(rows)))
        folders = self._folders(batch[self.label]) if self.label and not self.kept else [""] * len(rows)
        stems = [f"{folder}{row:0{self.digits}}" for folder, row in zip(folders, rows.tolist(), strict=True)]
        table = {"file_name": self._write_files(self.main, stems, batch.pop(self.main))}
        for name, values in batch.items():
            entry = self.entries[name]
            if name in self.media:
                tagged = [f"{stem}.{self.name_parts[name]}" for stem in stems]
                table[f"{entry.stored_as}_file_name"] = self._write_files(name, tagged, values)
            else:
                table[entry.stored_as] = _json_values(values, entry)
        lines = "".join(
            _as_json(dict(zip(table, row, strict=True))) + "\n" for row in zip(*table.values(), strict=True)
        )
        try:
            return lines.encode()
        except UnicodeEncodeError as error:
            raise Error(
                f"Rows {rows[0]} to {rows[-1]} have text that is not Unicode, which {METADATA} cannot hold. "
                "Leave that field out with --fields, or ds.select."
            ) from error

    def _folders(self, labels: Values) -> list[str]:
        folders = [f"{self.class_folders.get(label, label)}/" for label in np.asarray(labels).tolist()]
        for folder in set(folders) - self.made:
            (self.folder / folder).mkdir(exist_ok=True)
            self.made.add(folder)
        return folders

    def _write_files(self, name: str, stems: list[str], files: Values) -> list[Any]:
        if self.kept:
            return self._write_named(self.kept, files)
        suffix = self.media[name].suffix
        paths = [f"{stem}{suffix(data)}" for stem, data in zip(stems, files, strict=True)]
        for path, data in zip(paths, files, strict=True):
            _write_file(f"{self.folder}/{path}", data)
        return paths

    def _write_named(self, kept: KeptNames, files: Any) -> list[str]:
        for file in files:
            kept.write(file)
        paths = [file.path for file in files]
        if self.folder != kept.out:
            own = f"{self.folder.name}/"
            self.beside.update({path[: path.find("/") + 1] or "./" for path in paths} - {own})
            paths = [path.removeprefix(own) if path.startswith(own) else f"../{path}" for path in paths]
        self.listed.append("".join(f"{path}\0" for path in paths).encode())
        return paths


def _write_file(path: str, data: bytes) -> None:
    """Three system calls, where `open` makes seven."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, 0o666)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


def _main_field(ds: Dataset, to: str | None) -> str:
    if to is None and (name := next(filter(None, (main_field(ds.fields, kind) for kind in MAIN_KINDS)), None)):
        return name
    kind = KIND_OF_FILE_TYPE[to := to or "png"]
    if name := main_field(ds.fields, kind):
        return name
    fields = ", ".join(f"{name!r} ({field})" for name, field in ds.fields.items())
    fitting = next((media.file_types[0] for media in MEDIA.values() if main_field(ds.fields, media.name)), None)
    remedy = fitting or "a container such as npz. In Python, bl.Reshape and bl.Cast turn an array into an image"
    article = "a" if kind == "video" else "an"
    raise Error(f"{to} files need {article} {kind} field, and the dataset has only {fields}. Export to {remedy}.")


def _fits_json(ds: Dataset, name: str) -> bool:
    """JSON has no bytes, complex numbers, NaN or infinity, and its readers round the largest integers."""
    field, alone = ds.fields[name], ds.select(name)
    if field.dtype.kind != "f":
        return field.kind != "bytes" and field.dtype != np.uint64 and field.dtype.kind != "c"

    def is_finite(rows: Rows) -> bool:
        values = alone.read(rows, fixed_keys(len(rows)))[name]
        return all(np.isfinite(array).all() for array in ([values] if field.is_dense else values))

    with closing(scan(ds, is_finite, description=f"Checking {name}")) as runs:
        return all(runs)


def _json_values(values: Values, entry: Entry) -> list[Any]:
    field = entry.field
    if entry.base64:
        stored = field.dtype.newbyteorder("<")
        raw = (np.asarray(value, stored).tobytes() for value in values) if field.is_numeric else values
        return [base64.b64encode(data).decode() for data in raw]
    if field.shape:
        return [value.ravel().tolist() for value in values]
    return values.tolist() if isinstance(values, np.ndarray) else list(values)


def folder_names(names: Sequence[str]) -> list[str]:
    """A visible folder of its own for each name, also where letter case is ignored. Harmless names are kept."""
    folders = [_plain(name) for name in names]
    taken = set(_RESERVED)
    for position in sorted(range(len(names)), key=lambda position: folders[position] != names[position]):
        while _key(folders[position]) in taken:
            folders[position] += f"~{position}"
        taken.add(_key(folders[position]))
    return folders


def _plain(name: str) -> str:
    visible = "".join(character if character.isprintable() else "_" for character in name)
    safe = _UNSAFE.sub("_", visible.encode()[:LONGEST_BYTES].decode(errors="ignore"))
    return DEVICE_NAME.sub(r"\g<0>_", safe) or "_"


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
