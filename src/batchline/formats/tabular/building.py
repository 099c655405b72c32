"""From the shards of a table to a Dataset."""

import math
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.column import Column
from batchline.core.errors import Error, RecordError, unknown_name
from batchline.core.hashing import digest
from batchline.core.memory import RecordIds
from batchline.dataset.dataset import Dataset
from batchline.formats import description
from batchline.formats.base import Source
from batchline.formats.tabular import media
from batchline.formats.tabular.columns import Arrays, Cells, Labels, Numbers, Strings
from batchline.formats.tabular.links import Embedded, Linked, PathIds, Paths, template_parts
from batchline.formats.tabular.shards import Leaf, Shard, remembered
from batchline.formats.tabular.splitting import rows_of_split
from batchline.formats.tabular.stores import Table

IN_MEMORY_BYTES = 1 << 28  # of one column of arrays; a column of single numbers is always kept
METADATA_NAMES = ("metadata.csv", "metadata.jsonl")
_FILE_NAME = re.compile(r"(?:(.+)_)?file_name", re.IGNORECASE)


def open_table(
    shards: Sequence[Shard], source: Source, files: Mapping[str, str] | None = None, *, is_manifest: bool = False
) -> Dataset:
    """`files` holds path templates by field. In a manifest, paths are media even if their files are missing."""
    builder = _Builder(shards, source)
    templates = {name: builder.paths_from(template) for name, template in checked_templates(files).items()}
    if _is_metadata(shards[0], builder.columns):
        builder.link_file_names()
    elif not builder.is_export:
        used = {name.lower() for name in template_columns(files)}
        builder.link_path_columns(skip=used, must_exist=not is_manifest or files is not None)
    for name, paths in templates.items():
        builder.link(name, paths)
    ds = Dataset(builder.columns, ids=builder.ids())
    rows = rows_of_split(shards, builder.table.counts, source) if builder.has_split_column else None
    return ds if rows is None else ds[rows]


def checked_templates(files: object) -> Mapping[str, str]:
    if files is not None and not isinstance(files, Mapping):
        raise Error(f'files= maps fields to templates, as in {{"image": "train/{{id}}.jpg"}}, not {files!r:.80}.')
    return files or {}


def template_columns(files: object) -> list[str]:
    templates = checked_templates(files).values()
    return [name for template in templates for _, name, _ in template_parts(template) if name is not None]


class _Builder:
    def __init__(self, shards: Sequence[Shard], source: Source) -> None:
        survey = remembered("table", shards, lambda: _survey(shards))
        self.table, self.source, self.is_export = Table(shards, survey["counts"]), source, description.covers(source)
        self.contents: dict[str, str | None] = survey["contents"]
        self.first_paths: dict[str, list[str]] = survey["paths"]
        leaves = [
            Leaf(tuple(path), form, dtype, tuple(shape), *rest) for path, form, dtype, shape, *rest in survey["leaves"]
        ]
        if not leaves:
            raise Error(f"{shards[0].file.name} has no columns. Check that it is the file you meant.")
        self.names = [leaf.name for leaf in leaves]
        self.has_split_column = any(name.lower() == "split" for name in self.names)
        self.label = _find(source.label or "label", self.names)
        usual_names = {leaf.name: self._usual_name(leaf) for leaf in leaves}
        self.fill = {_stored_name(name, usual_names): value for name, value in source.fill.items()}
        self.columns = {leaf.name: self._column(leaf) for leaf in leaves}
        self.id_paths: Paths | None = None

    def paths_from(self, template: str) -> Paths:
        columns = {}
        for name in template_columns({"": template}):
            if (stored := _find(name, self.names)) is None:
                raise unknown_name("column", name, self.names)
            columns[name] = self.columns[stored]
        return Paths(template, columns, self.table)

    def link(self, name: str, paths: Paths) -> None:
        """Make `name` the files at `paths`."""
        self.columns[name] = self._media_at(paths, name)
        self.id_paths = self.id_paths or paths

    def link_path_columns(self, skip: set[str], must_exist: bool) -> None:
        for name, paths in self.first_paths.items():
            is_there = (self.source.beside(self.table.shards[0].file, path) for path in paths)
            if name.lower() not in skip and name != self.label and (not must_exist or any(is_there)):
                self.link(name, Paths.of(self.columns[name], self.table))

    def link_file_names(self) -> None:
        """Hugging Face's rule: `file_name` is the row's media, and `x_file_name` is the media called `x`."""
        columns = {}
        for name, column in self.columns.items():
            if not (match := _FILE_NAME.fullmatch(name)):
                columns[name] = column
                continue
            paths = Paths.of(column, self.table)
            files = self._media_at(paths, name)
            field = match[1] or files.field.kind
            columns[name if field in self.names else field] = files
            self.id_paths = (self.id_paths or paths) if match[1] else paths
        self.columns = columns

    def ids(self) -> Column:
        places = RecordIds([shard.file.path for shard in self.table.shards], self.table.counts)
        return places if self.id_paths is None else PathIds(self.id_paths, places)

    def _usual_name(self, leaf: Leaf) -> str | None:
        """What the field will be called if it is the only one of its kind."""
        if leaf.classes is not None:
            return "label"
        return self.contents.get(leaf.name, leaf.media) or media.kind_by_name(self.first_paths.get(leaf.name, []))

    def _media_at(self, paths: Paths, name: str) -> Column:
        blobs = self._linked(paths, name)
        kind = media.kind_by_name(self.first_paths.get(name, [paths.template]))
        return media.decoded(blobs, kind or media.kind_by_name(_first_paths(paths)) or _kind_of_files(blobs))

    def _linked(self, paths: Paths, name: str) -> Linked:
        assert self.source.blobs_beside is not None
        return Linked(paths, self.source.blobs_beside, digest(name, paths.template, self.fill))

    def _column(self, leaf: Leaf) -> Column:
        table, fill = self.table, self.fill.get(leaf.name)
        if leaf.media:
            paths = Strings(table, Leaf((*leaf.path[:-1], "path"), "text"), self._typed_fill(leaf, fill, str))
            blobs = Embedded(Cells(table, leaf), self._linked(Paths.of(paths, table), leaf.name))
            return media.decoded(blobs, self.contents.get(leaf.name, leaf.media))
        if leaf.form == "bytes":
            cells = Cells(table, leaf, self._typed_fill(leaf, fill, bytes))
            return media.decoded(cells, self.contents.get(leaf.name))
        if leaf.form == "null" and not isinstance(fill, str) and (fill is not None or leaf.name == self.label):
            leaf = leaf._replace(form="number", dtype="int64")
        if leaf.classes is not None and not self.is_export:
            number = leaf.classes.index(fill) if fill in leaf.classes else fill
            if number is not None and not isinstance(number, int | np.integer):
                raise unknown_name("class", number, leaf.classes)
            return Labels(table, leaf, None if number is None else np.asarray(number))
        if leaf.form != "number" or (isinstance(fill, str) and not leaf.shape):
            return Strings(table, Leaf(leaf.path, "text"), None if fill is None else str(fill))
        return self._numbers(leaf, fill)

    def _numbers(self, leaf: Leaf, fill: Any) -> Column:
        if fill is not None:
            fill = _number_fill(leaf, fill)
            leaf = leaf._replace(dtype=fill.dtype.name)
        if None in leaf.shape:
            return Arrays(self.table, leaf, fill)
        size = len(self.table) * math.prod(size or 0 for size in leaf.shape) * np.dtype(leaf.dtype).itemsize
        return (Arrays if leaf.shape and size > IN_MEMORY_BYTES else Numbers)(self.table, leaf, fill)

    @staticmethod
    def _typed_fill(leaf: Leaf, fill: Any, wanted: type) -> Any:
        if fill is not None and not isinstance(fill, wanted):
            raise Error(f"The fill for {leaf.name!r} must be {'a path' if leaf.media else 'bytes'}, not {fill!r:.80}.")
        return fill


def _survey(shards: Sequence[Shard]) -> dict[str, Any]:
    """All that opening needs from inside the files, so that opening them again does not import pyarrow."""
    from batchline.formats.tabular.schemas import survey

    counts, leaves = survey(shards)
    first = next((shard for shard, count in zip(shards, counts, strict=True) if count), shards[0])
    contents, paths = {}, {}
    for leaf in leaves:
        if leaf.form == "text" and (found := media.as_paths(media.first_values(first, leaf))):
            paths[leaf.name] = found
        elif leaf.form == "bytes" and leaf.media in (None, "file"):
            contents[leaf.name] = media.kind_by_content(media.first_values(first, leaf))
            if leaf.media and not contents[leaf.name]:
                names = media.first_values(first, Leaf((*leaf.path[:-1], "path"), "text"))
                contents[leaf.name] = media.kind_by_name(media.as_paths(names))
    return {"counts": counts, "leaves": leaves, "contents": contents, "paths": paths}


def _number_fill(leaf: Leaf, fill: Any) -> NDArray[Any]:
    """The fill as one row, in the column's dtype unless that cannot hold it."""
    try:
        value = np.asarray(fill)
        if value.dtype.kind not in "biuf":
            raise ValueError
        with np.errstate(invalid="ignore", over="ignore"):
            fits = np.dtype(leaf.dtype).kind == "f" or bool((value.astype(leaf.dtype) == value).all())
        given = value.shape if value.ndim == len(leaf.shape) else (int(value.size > 0),) * len(leaf.shape)
        shape = [other if size is None else size for size, other in zip(leaf.shape, given, strict=True)]
        dtype = leaf.dtype if fits else np.result_type(leaf.dtype, value)
        return np.broadcast_to(value if value.size else 0, shape).astype(dtype)
    except ValueError:
        raise Error(
            f"The fill for {leaf.name!r} must be numbers that fit the shape {leaf.shape}, not {fill!r:.80}."
        ) from None


def _first_paths(paths: Paths) -> list[str]:
    try:
        return list(paths[: media.PROBED_ROWS])
    except RecordError:
        return []


def _kind_of_files(blobs: Linked) -> str | None:
    heads = media.readable_heads(blobs)
    if len(blobs) and not heads:
        blobs[0]  # raises, naming the missing file
    return media.kind_by_content(heads)


def _is_metadata(shard: Shard, names: Iterable[str]) -> bool:
    return posixpath.basename(shard.file.path).lower() in METADATA_NAMES and any(map(_FILE_NAME.fullmatch, names))


def _stored_name(name: str, usual_names: Mapping[str, str | None]) -> str:
    renamed = [stored for stored, usual in usual_names.items() if usual == name]
    return _find(name, list(usual_names)) or (renamed[0] if len(renamed) == 1 else name)


def _find(name: str, names: Sequence[str]) -> str | None:
    """The column of that name, in the same letter case if there is one."""
    return name if name in names else next((other for other in names if other.lower() == str(name).lower()), None)
