"""Files that a table names by their paths."""

import posixpath
import string
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from batchline.core import collate
from batchline.core.column import Column, StoredIn, stored_in
from batchline.core.errors import Error, RecordError
from batchline.core.field import TEXT
from batchline.core.hashing import digest
from batchline.core.recovery import bad_slots, read_around_errors
from batchline.core.rows import Keys, Rows, Segments, fixed_keys
from batchline.formats.tables.columns import TableBlobs
from batchline.formats.tables.shards import ShardedTable
from batchline.storage.blobs import Blobs, Buffer, RowParts
from batchline.storage.files import File
from batchline.storage.paths import without_extension

# Rows that one Blobs holds: their positions in the batch, the Blobs, and their rows in it.
BlobRows = tuple[Rows, Blobs, Rows]


class TemplatePaths(Column):
    """Paths made by filling a template such as "train/{id}.jpg" from other columns."""

    field = TEXT

    def __init__(self, template: str, columns: Mapping[str, Column], table: ShardedTable) -> None:
        self.template, self.columns, self.table = template, columns, table

    @classmethod
    def of(cls, column: Column, table: ShardedTable) -> Self:
        """The paths that one column holds whole."""
        return cls("{path}", {"path": column}, table)

    def __len__(self) -> int:
        return len(self.table)

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        parts: list[Sequence[str]] = []
        for literal, name, spec in template_parts(self.template):
            parts.append([literal] * len(rows))
            if name is not None:
                parts.append([self._formatted(value, spec) for value in self.columns[name].read(rows, keys)])
        return [tidy("".join(pieces)) for pieces in zip(*parts, strict=True)]

    def _formatted(self, value: Any, spec: str) -> str:
        try:
            return format(int(value) if spec.endswith("d") else value, spec)
        except (ValueError, TypeError) as error:
            raise RecordError(f"The template {self.template!r} cannot take the value {value!r}: {error}.") from error


class LinkedIds(Column):
    """Each row's path less its extension, or its place in the table where it has no path."""

    field = TEXT

    def __init__(self, paths: TemplatePaths, places: Column) -> None:
        self.paths, self.places = paths, places

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        ids: list[str] = []
        for part, paths in read_around_errors(lambda part: self.paths.read(rows[part], keys[part]), len(rows)):
            ids += (
                self.places.read(rows[part], keys[part]) if isinstance(paths, Error) else map(without_extension, paths)
            )
        return ids


class _ScatteredBlobs(Blobs):
    """Blobs whose rows lie in several others."""

    @abstractmethod
    def parts(self, rows: Rows) -> Iterator[BlobRows]:
        """Where the rows lie."""

    def fetch(self, rows: Rows, most: int | None = None) -> Sequence[Buffer]:
        return self.collect(rows, lambda blobs, at: blobs.fetch(at, most))

    def fetch_parts(self, rows: Rows, offsets: Rows, sizes: Rows) -> RowParts | None:
        parts, row_sizes = list[Buffer]([b""] * len(rows)), np.zeros_like(rows)
        try:
            for slots, blobs, at in self.parts(rows):
                if not (found := blobs.fetch_parts(at, offsets[slots], sizes[slots])) or len(slots) == len(rows):
                    return found
                collate.scatter(parts, slots, list(found.parts))
                row_sizes[slots] = found.row_sizes
        except RecordError:  # `fetch` says which row of the table is at fault
            return None
        return RowParts(parts, row_sizes)

    def versions(self, rows: Rows) -> Rows | None:
        versions, found = np.zeros(len(rows), np.int64), False
        for slots, blobs, at in self.parts(rows):
            if (part := blobs.versions(at)) is not None:
                versions[slots], found = part, True
        return versions if found else None

    def collect(self, rows: Rows, get: Callable[[Blobs, Rows], Sequence[Buffer]]) -> Sequence[Buffer]:
        values: list[Buffer] = [b""] * len(rows)
        for slots, blobs, at in self.parts(rows):
            for slot, value in zip(slots.tolist(), get(blobs, at), strict=True):
                values[slot] = value
        return values


class LinkedFiles(_ScatteredBlobs):
    """The files at `paths`, each relative to the shard that its row is in."""

    def __init__(self, paths: TemplatePaths, beside: Callable[[File, Sequence[str]], Blobs], identity: str) -> None:
        self.paths, self.table, self.beside, self._identity = paths, paths.table, beside, identity

    def __len__(self) -> int:
        return len(self.paths)

    def parts(self, rows: Rows) -> Iterator[BlobRows]:
        paths = self.paths.read(rows, fixed_keys(len(rows)))
        for owner, slots in Segments.groups(self.table.segments.numbers(rows)):
            blobs = self.beside(self.table.shards[owner].file, [paths[slot] for slot in slots.tolist()])
            yield slots, blobs, np.arange(len(slots))

    def collect(self, rows: Rows, get: Callable[[Blobs, Rows], Sequence[Buffer]]) -> Sequence[Buffer]:
        collect = super().collect
        try:
            return collect(rows, get)
        except RecordError:
            for slot, error in bad_slots(lambda part: collect(rows[part], get), len(rows), RecordError):
                raise RecordError(
                    f"{self.table.where(rows[slot])} names {self.paths[rows[slot]]!r}: {error} Paths count from the "
                    "table's folder; if the files lie elsewhere, give a template, such as "
                    'files={"image": "images/{column}"}.'
                ) from None
            raise

    def versions(self, rows: Rows) -> Rows | None:
        read, versions, found = super().versions, np.zeros(len(rows), np.int64), False
        for part, outcome in read_around_errors(lambda part: read(rows[part]), len(rows)):
            if outcome is not None:  # a row without a path has no version, and fails when it is read
                versions[part], found = 0 if isinstance(outcome, Error) else outcome, True
        return versions if found else None

    def row_files(self) -> Iterator[str]:
        rows = np.arange(len(self))
        for _, parts in read_around_errors(lambda part: list(self.parts(rows[part])), len(rows)):
            for _, blobs, at in () if isinstance(parts, Error) else parts:
                yield from map(blobs.where, at.tolist())

    def where(self, row: int) -> str:
        try:
            _, blobs, _ = next(self.parts(np.array([row])))
        except RecordError:
            return self.table.where(row)
        return f"{blobs.where(0)} ({self.table.where(row)})"

    @property
    def identity(self) -> str:
        return digest(self.table.identity, self._identity)


class EmbeddedFiles(_ScatteredBlobs):
    """Files that are stored in the table, or else named by it, as in Hugging Face's image and audio columns."""

    def __init__(self, stored: TableBlobs, linked: LinkedFiles) -> None:
        self.stored, self.linked = stored, linked

    def __len__(self) -> int:
        return len(self.stored)

    def _stored_in(self) -> StoredIn | None:
        return stored_in(self.stored)

    def parts(self, rows: Rows) -> Iterator[BlobRows]:
        missing = self.stored.is_missing(rows)
        for blobs, slots in ((self.stored, np.flatnonzero(~missing)), (self.linked, np.flatnonzero(missing))):
            if len(slots):
                yield slots, blobs, rows[slots]

    def row_files(self) -> Iterator[str]:
        return self.linked.row_files()

    def where(self, row: int) -> str:
        return next(self.parts(np.array([row])))[1].where(row)

    @property
    def identity(self) -> str:
        return digest(self.stored.identity, self.linked.identity)


def tidy(path: str) -> str:
    """A path with forward slashes, and without needless dots."""
    return posixpath.normpath(path.replace("\\", "/"))


def template_parts(template: str) -> list[tuple[str, str | None, str]]:
    """Each run of plain text, with the column and the format that follow it."""
    try:
        parts = [(literal, name, spec or "") for literal, name, spec, _ in string.Formatter().parse(template)]
    except (ValueError, TypeError):
        parts = []
    if not any(name for _, name, _ in parts):
        raise Error(f'A template in files= needs a name in braces, as "train/{{id}}.jpg" has, not {template!r:.80}.')
    return parts


def checked_templates(files: object) -> Mapping[str, str]:
    """The templates in the user's `files=`, by field."""
    if files is not None and not isinstance(files, Mapping):
        raise Error(f'files= maps fields to templates, as in {{"image": "train/{{id}}.jpg"}}, not {files!r:.80}.')
    return files or {}


def template_columns(files: object) -> list[str]:
    """The columns that the templates in `files=` name."""
    templates = checked_templates(files).values()
    return [name for template in templates for _, name, _ in template_parts(template) if name is not None]
