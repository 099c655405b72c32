"""The small file beside every export that lets it open again as the dataset it was.

Exports outlive releases: a key never changes its meaning, and a reader ignores the keys that it does not know.
"""

import base64
import json
import math
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from batchline.codecs.encoded import stored_bytes
from batchline.core import collate
from batchline.core.column import AddressableColumn, Column, DerivedColumn, RowAddresses, locate
from batchline.core.errors import Error, RecordError
from batchline.core.field import Field, Kind, Link, Shape
from batchline.core.ragged import Ragged, Values
from batchline.core.rows import Keys, Rows
from batchline.dataset.dataset import Dataset
from batchline.dataset.links import linked
from batchline.formats.base import Source
from batchline.storage.files import File

NAME = "_batchline.json"  # Arrow and Spark pass over names that begin with an underscore
INDEX = "_batchline.index"  # see `export_index`
UNFINISHED = "_batchline.unfinished"  # present while an export's files are not all in place
VERSION = 1
_NUMERIC_DTYPES = {np.dtype(code).name for code in "?bhiqBHIQefdFD"}
_MODES_BY_CHANNELS: dict[Shape, str] = {(): "gray", (1,): "gray", (4,): "rgba"}


@dataclass(frozen=True)
class Entry:
    """One exported field."""

    field: Field
    stored_as: str  # the name that the format gives the field
    base64: bool = False  # whether its bytes are spelt as text


@dataclass(frozen=True)
class Description:
    """The content of the file."""

    files: Sequence[str]  # the data files that it speaks for, which lie beside it
    fields: Mapping[str, Entry]
    rows: int | None = None  # in all of the files; not known of older exports
    is_split: bool = False  # whether the folder is one split of a larger export
    beside: Sequence[str] = ()  # the folders beside such a split that hold files of its, with "./" for the one above
    id_folder: str = ""  # of a split with kept names: its own folder, with which the ids in its source began

    def encode(self) -> bytes:
        """The file's bytes."""
        fields = {name: _entry_as_json(name, entry) for name, entry in self.fields.items()}
        content = {"version": VERSION, "files": list(self.files), "rows": self.rows, "is_split": self.is_split or None}
        content |= {"beside": list(self.beside) or None, "id_folder": self.id_folder or None}
        given = {key: value for key, value in content.items() if value is not None}
        return json.dumps(given | {"fields": fields}, indent=1).encode() + b"\n"


def read(file: File) -> Description:
    """Parse the file. Raises if it is damaged, or from a later release."""
    try:
        content = json.loads(file.read())
        if content["version"] > VERSION:
            raise Error(
                f"{file.name} has version {content['version']}, and this batchline reads up to {VERSION}. "
                "Upgrade batchline to open this export."
            )
        fields = {name: _entry_from_json(name, entry) for name, entry in content["fields"].items()}
        files, beside = _strings(content["files"]), _strings(content.get("beside", []))
        rows, is_split = _count(content.get("rows")), bool(content.get("is_split"))
        return Description(files, fields, rows, is_split, beside, str(content.get("id_folder", "")))
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise Error(
            f"{file.name} is damaged ({type(error).__name__}: {error}). Export or copy the dataset again, "
            "or delete this file to open the data without its class names and types."
        ) from error


def restore(ds: Dataset, source: Source) -> Dataset | None:
    """`ds` with the fields that it was exported with, or None if its files are no export."""
    if (entries := _entries(source)) is None:
        return None

    stored = dict(ds.columns)
    columns = {
        name: restored(stored.pop(entry.stored_as), entry.field, f"{NAME} beside {source.files[0].name}", entry.base64)
        for name, entry in entries.items()
        if entry.stored_as in stored
    }
    written = _description_of(source.files[0], source) if len(source.files) == 1 else None
    ids = _IdsInFolder(ds.ids, written.id_folder) if written and written.id_folder else ds.ids
    return Dataset(columns | {name: stored[name] for name in stored if name not in columns}, ids=ids)


class _IdsInFolder(DerivedColumn):
    def __init__(self, ids: Column, folder: str) -> None:
        super().__init__([ids], ids.field)
        self.folder = folder

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        return [posixpath.normpath(f"{self.folder}/{own}") for own in self.inputs[0].read(rows, keys)]


def stored_fields(source: Source) -> dict[str, Field] | None:
    """The exported fields under their stored names, for formats whose own records leave them in doubt."""
    entries = _entries(source)
    return None if entries is None else {entry.stored_as: entry.field for entry in entries.values()}


def covers(source: Source) -> bool:
    """Whether the files are an export, whose fields are known and need no guessing."""
    return _description_of(source.files[0], source) is not None


def check_complete(source: Source) -> None:
    """For a folder that is opened whole: raise if it lacks a file that its export wrote."""
    first, present = source.files[0], {posixpath.basename(file.path) for file in source.files}
    description = _description_of(first, source)
    for name in description.files if description else ():
        if name not in present and source.beside(first, name) is None:
            raise Error(
                f"The export in {posixpath.dirname(first.name)} is incomplete: it lacks {name}. Copy that too, or "
                "open the files that are there with a glob."
            )


def check_rows(source: Source, counts: list[int]) -> None:
    """Raise if the files, of `counts` rows each, include all shards of an export and not the rows that it wrote.

    A shard that is cut between two records is still a valid file.
    """
    folders: dict[str, dict[str, tuple[File, int]]] = {}
    for file, count in zip(source.files, counts, strict=True):
        folders.setdefault(file.name.rpartition("/")[0], {})[file.path.rpartition("/")[2]] = file, count
    for folder, opened in folders.items():
        first, _ = next(iter(opened.values()))
        written = (beside := source.beside(first, NAME)) and read(beside)
        if not written or written.rows is None:
            continue
        shards = {name for name in written.files if not name.endswith(".idx")}
        if shards <= set(opened) and (rows := sum(opened[name][1] for name in shards)) != written.rows:
            raise Error(
                f"The export in {folder} has {rows:,} rows, and {written.rows:,} were written, so a shard is cut short "
                f'or was changed. Copy it again or, to open it as it is, take "rows" out of its {NAME}.'
            )


def unfinished(folder: str) -> Error:
    """The error for a folder whose export was interrupted."""
    return Error(f"{folder} holds an export that did not finish. Run the export again, or delete it.")


def _entries(source: Source) -> Mapping[str, Entry] | None:
    one_a_folder = {file.name.rpartition("/")[0]: file for file in source.files}
    descriptions = (_description_of(file, source) for file in one_a_folder.values())
    first, *others = (description.fields if description else None for description in descriptions)
    if any(other != first for other in others):
        raise Error(
            f"{source.files[0].name} and the files opened with it are not all exports with the same fields and "
            "classes. Open each on its own, and put them together with bl.concat."
        )
    return first


def _description_of(file: File, source: Source) -> Description | None:
    beside = source.beside(file, NAME)
    description = beside and read(beside)
    return description if description and posixpath.basename(file.path) in description.files else None


def _entry_as_json(name: str, entry: Entry) -> dict[str, Any]:
    field = entry.field
    content: dict[str, Any] = {"kind": field.kind}
    if field.is_numeric:
        content |= {"dtype": field.dtype.name, "shape": field.shape}
    unusual = {
        "classes": field.classes,
        "rate": field.rate,
        "frame_rate": field.frame_rate,
        "channels_first": field.channels_first or None,
        "stored_as": None if entry.stored_as == name else entry.stored_as,
        "base64": entry.base64 or None,
        "link": {key: value for key, value in field.link._asdict().items() if value is not None and value is not False}
        or None,
    }
    if field.filler != 0:
        content["filler"] = None if field.filler is None else float(field.filler)
    return content | {key: value for key, value in unusual.items() if value is not None}


def _entry_from_json(name: str, content: dict[str, Any]) -> Entry:
    kind, dtype = content["kind"], content.get("dtype")
    is_numeric = kind not in ("text", "bytes")
    if kind not in get_args(Kind) or (is_numeric and dtype not in _NUMERIC_DTYPES):
        raise ValueError(f"the field {name!r} has an unknown kind or dtype")
    field = Field(
        kind,
        np.dtype(dtype if is_numeric else object),
        tuple(_count(size) for size in content["shape"]) if is_numeric else (),
        _strings(content["classes"]) if "classes" in content else None,
        _count(content.get("rate")),
        bool(content.get("channels_first")),
        filler=None if (filler := content.get("filler", 0)) is None else float(filler),
        frame_rate=float(content["frame_rate"]) if "frame_rate" in content else None,
    )
    field = field.replace(link=_link_from_json(content.get("link", {}), field.shape))
    return Entry(field, str(content.get("stored_as", name)), bool(content.get("base64")))


def _link_from_json(content: dict[str, Any], shape: Shape) -> Link:
    image, boxes = (None if content.get(key) is None else _strings([content[key]])[0] for key in ("image", "boxes"))
    mirrored = tuple(map(int, content.get("mirrored", ())))
    if mirrored and (shape[1:2] != (len(mirrored),) or max(mirrored) >= len(mirrored)):
        raise ValueError("the twins of its points do not fit them")
    fill = None if content.get("fill") is None else float(content["fill"])
    return Link(image, boxes, mirrored or None, fill, bool(content.get("has_channels")))


def _strings(values: object) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise TypeError(f"{values!r:.40} is not a list of names")
    return values


def _count(value: object) -> int | None:
    if value is None or (isinstance(value, int) and 0 <= value < 1 << 40):
        return value
    raise ValueError(f"{value!r:.40} is not a size")


def restored(column: Column, field: Field, described_in: str, is_base64: bool = False) -> Column:
    """The column that a format read, as the `field` that the file `described_in` declares."""
    files = stored_bytes(column)
    if files is not None and column.field.kind == field.kind:
        return _decoded_as(column, field, described_in)
    if files is not None and field.kind == "mask":
        from batchline.codecs.image.masks import EncodedMasks

        column, files = EncodedMasks(files, has_colors=field.dtype == np.int32), None
    if column.field == field:
        return linked(column, **field.link._asdict())
    return _RestoredColumn(column if files is None else files, field, described_in, is_base64)


def _decoded_as(column: Column, field: Field, described_in: str) -> Column:
    """Encoded files stay encoded, so that ops still fuse with their decoding."""
    if field.kind == "image" and (field.dtype != np.uint8 or field.shape[2:] != (3,)):
        from batchline.ops.decode import Decode

        modes = _MODES_BY_CHANNELS if field.dtype == np.uint8 else {}
        column = Decode(mode=modes.get(field.shape[2:], "native")).attach(column)
    lost_an_axis = field.shape[-1:] == (1,) and len(column.field.shape) < len(field.shape)
    return _RestoredColumn(column, field, described_in) if lost_an_axis else column


class _RestoredColumn(DerivedColumn, AddressableColumn):
    """Stored values, converted back to the dtype and shape that they were exported with."""

    def __init__(self, column: Column, field: Field, described_in: str, is_base64: bool = False) -> None:
        super().__init__([column], field)
        self.described_in, self.is_base64 = described_in, is_base64
        self.is_lookup = field.is_numeric and (column.field.dtype, column.field.shape) == (field.dtype, field.shape)

    def locate(self, rows: Rows) -> RowAddresses | None:
        return locate(self.inputs[0], rows) if self.is_lookup else None

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        return self.inputs[0].lengths(rows, keys) if self.is_lookup else super().lengths(rows, keys)

    def read(self, rows: Rows, keys: Keys) -> Values:
        values, field = self.inputs[0].read(rows, keys), self.field
        if self.is_lookup:
            return values
        try:
            if isinstance(values, np.ndarray) and field.is_dense:
                return values.astype(field.dtype, copy=False).reshape(len(rows), *field.shape)
            if isinstance(values, Ragged) and (regrouped := _regrouped(values, field)) is not None:
                return regrouped
            converted = [self._converted(value) for value in values]
            return collate.stack(converted, field) if field.is_dense else converted
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise RecordError(
                f"The stored value is not the {field} that {self.described_in} describes ({error}). "
                "Export the dataset again, or delete that file."
            ) from error

    def _converted(self, value: Any) -> Any:
        field, names = self.field, self.inputs[0].field.classes
        if names is not None and not field.is_numeric:
            value = names[value]
        if isinstance(value, str):
            value = base64.b64decode(value) if self.is_base64 else value.encode(errors="surrogateescape")
        if field.kind == "text":
            return str(value, errors="surrogateescape")
        if field.kind == "bytes":
            return bytes(memoryview(value))
        array = np.frombuffer(value, field.dtype.newbyteorder("<")) if isinstance(value, bytes) else np.asarray(value)
        is_shaped = array.ndim == len(field.shape) and field.shape.count(None) > 1
        shape = array.shape if is_shaped else [-1 if size is None else size for size in field.shape]
        return array.astype(field.dtype).reshape(shape)


def _regrouped(values: Ragged, field: Field) -> Ragged | None:
    """Flat rows in the dtype and shape of a ragged field, if each is a whole number of its steps."""
    step: Any = field.shape[1:]
    if not field.is_ragged or 0 in step or values.data.ndim != 1 or (values.lengths % math.prod(step)).any():
        return None
    data = values.packed().data.astype(field.dtype, copy=False)
    return Ragged.end_to_end(data.reshape(-1, *step), values.lengths // math.prod(step))
