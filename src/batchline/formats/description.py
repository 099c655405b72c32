"""The small file beside every export that lets it open again as the dataset it was.

Exports outlive releases: a key never changes its meaning, and a reader ignores the keys that it does not know.
"""

import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from batchline.core.errors import Error
from batchline.core.field import Field, Kind
from batchline.dataset.dataset import Dataset
from batchline.formats.base import Source
from batchline.storage.files import File

NAME = "_batchline.json"  # Arrow and Spark pass over names that begin with an underscore
UNFINISHED = "_batchline.unfinished"  # present while an export's files are not all in place
VERSION = 1


@dataclass(frozen=True)
class Entry:
    field: Field
    stored_as: str  # the name that the format gives the field
    base64: bool = False  # whether its bytes are spelt as text


@dataclass(frozen=True)
class Description:
    files: Sequence[str]  # the data files that it speaks for, which lie beside it
    fields: Mapping[str, Entry]

    def encode(self) -> bytes:
        fields = {name: _entry_as_json(name, entry) for name, entry in self.fields.items()}
        return json.dumps({"version": VERSION, "files": list(self.files), "fields": fields}, indent=1).encode() + b"\n"


def read(file: File) -> Description:
    try:
        content = json.loads(file.read())
        if content["version"] > VERSION:
            raise Error(
                f"{file.name} has version {content['version']}, and this batchline reads up to {VERSION}. "
                "Upgrade batchline to open this export."
            )
        fields = {name: _entry_from_json(name, entry) for name, entry in content["fields"].items()}
        return Description(_strings(content["files"]), fields)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise Error(
            f"{file.name} is damaged ({type(error).__name__}: {error}). Export or copy the dataset again, "
            "or delete this file to open the data without its class names and types."
        ) from error


def restore(ds: Dataset, source: Source) -> Dataset | None:
    """`ds` with the fields that it was exported with, or None if its files are no export."""
    if (entries := _entries(source)) is None:
        return None
    from batchline.formats.restored import restored

    stored = dict(ds.columns)
    columns = {
        name: restored(stored.pop(entry.stored_as), entry.field, f"{NAME} beside {source.files[0].name}", entry.base64)
        for name, entry in entries.items()
        if entry.stored_as in stored
    }
    return Dataset(columns | {name: stored[name] for name in stored if name not in columns}, ids=ds.ids)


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


def unfinished(folder: str) -> Error:
    return Error(f"{folder} holds an export that did not finish. Run the export again, or delete it.")


def _entries(source: Source) -> Mapping[str, Entry] | None:
    one_a_folder = {posixpath.dirname(file.name): file for file in source.files}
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
        "channels_first": field.channels_first or None,
        "stored_as": None if entry.stored_as == name else entry.stored_as,
        "base64": entry.base64 or None,
    }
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
    )
    return Entry(field, str(content.get("stored_as", name)), bool(content.get("base64")))


def _strings(values: object) -> list[str]:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise TypeError(f"{values!r:.40} is not a list of names")
    return values


def _count(value: object) -> int | None:
    if value is None or (isinstance(value, int) and 0 <= value < 1 << 40):
        return value
    raise ValueError(f"{value!r:.40} is not a size")


_NUMERIC_DTYPES = {np.dtype(code).name for code in "?bhiqBHIQefdFD"}
