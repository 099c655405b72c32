"""From the shards of a table to a Dataset: a column for each leaf, the files that it names, and its splits."""

import math
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing

import numpy as np

from batchline.codecs.media import kind_by_name
from batchline.core.column import Column
from batchline.core.errors import Error, RecordError, listed, unknown_name
from batchline.core.field import Kind
from batchline.core.hashing import digest
from batchline.core.labels import LabelColumn
from batchline.core.memory import RecordIds
from batchline.core.rows import Rows
from batchline.core.threads import in_parallel
from batchline.dataset.dataset import Dataset
from batchline.formats import description
from batchline.formats.base import Source
from batchline.formats.containers import offsets
from batchline.formats.detection import METADATA_NAMES
from batchline.formats.fill import dtype_holding, fills_by_stored_name, find_name
from batchline.formats.payloads import HEAD_BYTES, SAMPLED_ROWS, decoded, kind_by_content, prevailing, sampled_heads
from batchline.formats.split_names import SPLITS, canonical, in_order
from batchline.formats.tables.columns import (
    FileLists,
    JsonText,
    NumbersWithStrays,
    TableArrays,
    TableBlobs,
    TableClassNames,
    TableNumbers,
    TableText,
)
from batchline.formats.tables.links import (
    EmbeddedFiles,
    LinkedFiles,
    LinkedIds,
    TemplatePaths,
    checked_templates,
    template_columns,
    tidy,
)
from batchline.formats.tables.shards import LINE, PIXELS, STRAYS, Leaf, ShardedTable, TableShard, pixel_columns
from batchline.formats.tables.stores import categories
from batchline.storage import cache
from batchline.storage.files import File

IN_MEMORY_BYTES = 1 << 28  # of one column of arrays; a column of single numbers is always kept
SPLIT = "split"
MOST_SPLITS = 64  # a column with more values means something else
_FILE_NAME = re.compile(r"(?:(.+)_)?file_name", re.IGNORECASE)


def open_table(
    shards: Sequence[TableShard], source: Source, files: Mapping[str, str] | None = None, *, texts: Sequence[File] = ()
) -> Dataset:
    """The rows of `source.split`. `files` holds path templates by field.

    For text tables, `texts` are the files that the shards were parsed from. Their paths are media even where the
    files are missing.
    """
    builder = TableBuilder(shards, source, texts)
    templates = {name: builder.paths_from(template) for name, template in checked_templates(files).items()}
    if _is_metadata(shards[0], builder.columns):
        builder.link_file_names()
    elif not builder.is_export:
        used = {name.lower() for name in template_columns(files)}
        builder.link_path_columns(skip=used, must_exist=not texts or files is not None)
    for name, paths in templates.items():
        builder.link(name, paths)
    ds = Dataset(builder.columns, ids=builder.ids())
    rows = _rows_of_split(shards, builder.table.counts, source) if builder.has_split_column else None
    return ds if rows is None else ds[rows]


def splits_in(shards: Sequence[TableShard], source: Source) -> list[str]:
    """The splits that the table's split column names, if it has one, as they are stored."""
    return in_order({name for shard in shards for name in _split_column(shard, source)[0] if name})


class TableBuilder:
    """Makes `columns`, one for each leaf, and then turns columns of paths into the files that they name."""

    def __init__(self, shards: Sequence[TableShard], source: Source, texts: Sequence[File] = ()) -> None:
        self.source, self.texts, self.is_export = source, texts, description.covers(source)
        label = (source.label or "label").lower()
        unmerged = None if texts or self.is_export else label  # a text table's pixels are merged as it is parsed
        key = digest([shard.identity for shard in shards], unmerged)
        name = f"table {digest([posixpath.basename(shard.file.path) for shard in shards], unmerged)}"
        found = shards[0].cached("table", lambda: _survey(shards, unmerged), key, recorded_as=name)
        survey = offsets.unpack(found["notes"])
        self.table = ShardedTable(shards, survey["counts"])
        self.contents: dict[str, str | None] = survey["contents"]
        self.first_paths: dict[str, list[str]] = survey["paths"]
        leaves = [
            Leaf(tuple(path), form, dtype, tuple(shape), *rest) for path, form, dtype, shape, *rest in survey["leaves"]
        ]
        if not (leaves := [leaf for leaf in leaves if leaf.name != LINE]):
            raise Error(f"{shards[0].file.name} has no columns. Check that it is the file you meant.")
        strays = {leaf.name.removesuffix(STRAYS): leaf for leaf in leaves if leaf.name.endswith(STRAYS)}
        leaves = [leaf for leaf in leaves if not leaf.name.endswith(STRAYS)]
        self.names = [leaf.name for leaf in leaves]
        self.has_split_column = any(name.lower() == SPLIT for name in self.names)
        self.label = find_name(source.label or "label", self.names)
        self.fill = fills_by_stored_name(source.fill, {leaf.name: self._kind(leaf) for leaf in leaves})
        self.columns = {leaf.name: self._column(leaf) for leaf in leaves}
        for name, notes in strays.items():
            self.columns[name] = NumbersWithStrays(self.columns[name], TableBlobs(self.table, notes), name)
        self.id_paths: TemplatePaths | None = None

    def paths_from(self, template: str) -> TemplatePaths:
        """The paths that a template makes of the columns."""
        columns = {}
        for name in template_columns({"": template}):
            if (stored := find_name(name, self.names)) is None:
                raise unknown_name("column", name, self.names)
            columns[name] = self.columns[stored]
        return TemplatePaths(template, columns, self.table)

    def link(self, name: str, paths: TemplatePaths) -> None:
        """Make `name` the files at `paths`."""
        self.columns[name] = self._media_at(paths, name)
        self.id_paths = self.id_paths or paths

    def link_path_columns(self, skip: set[str], must_exist: bool) -> None:
        """Link each column whose first values are paths of media, but for the lower-case names in `skip`."""
        for name, paths in self.first_paths.items():
            is_there = (self.source.beside(self.table.shards[0].file, path) for path in paths)
            if name.lower() not in skip and name != self.label and (not must_exist or any(is_there)):
                self.link(name, TemplatePaths.of(self.columns[name], self.table))

    def link_file_names(self) -> None:
        """Hugging Face's rule: `file_name` is the row's media, and `x_file_name` is the media called `x`."""
        columns = {}
        for name, column in self.columns.items():
            if not (match := _FILE_NAME.fullmatch(name)):
                columns[name] = column
                continue
            paths = TemplatePaths.of(column, self.table)
            files = self._media_at(paths, name)
            field = match[1] or files.field.kind
            columns[name if field in self.names else field] = files
            self.id_paths = (self.id_paths or paths) if match[1] else paths
        self.columns = columns

    def ids(self) -> Column:
        """The paths of the first linked files, or else the rows' places."""
        places = RecordIds([shard.file.path for shard in self.table.shards], self.table.counts)
        return places if self.id_paths is None else LinkedIds(self.id_paths, places)

    def _kind(self, leaf: Leaf) -> str | None:
        if leaf.classes is not None:
            return "class"
        return self.contents.get(leaf.name, leaf.media) or _kind_of_paths(self.first_paths.get(leaf.name, []))

    def _media_at(self, paths: TemplatePaths, name: str) -> Column:
        blobs = self._linked(paths, name)
        kind = _kind_of_paths(self.first_paths.get(name, [paths.template]))
        return decoded(blobs, kind or _kind_of_paths(_first_paths(paths)) or _kind_of_files(blobs))

    def _linked(self, paths: TemplatePaths, name: str) -> LinkedFiles:
        assert self.source.blobs_beside is not None
        return LinkedFiles(paths, self.source.blobs_beside, digest(name, paths.template, self.fill))

    def _column(self, leaf: Leaf) -> Column:
        table, fill = self.table, self.fill.get(leaf.name)
        if leaf.media:
            paths = TableText(table, Leaf((*leaf.path[:-1], "path"), "text"), fill)
            blobs = EmbeddedFiles(TableBlobs(table, leaf), self._linked(TemplatePaths.of(paths, table), leaf.name))
            return decoded(blobs, self.contents.get(leaf.name, leaf.media))
        if leaf.form == "bytes":
            return decoded(TableBlobs(table, leaf, fill), self.contents.get(leaf.name))
        if leaf.form == "json":
            return JsonText(table, leaf, fill, self.texts)
        if leaf.form == "list of files":
            return FileLists(table, leaf)
        if leaf.form == "null" and not isinstance(fill, str) and (fill is not None or leaf.name == self.label):
            leaf = leaf._replace(form="number", dtype="int64")
        if leaf.classes is not None and not self.is_export:
            return LabelColumn(TableNumbers(table, leaf, fill), leaf.classes, where=table.where)
        if leaf.form != "number" or (isinstance(fill, str) and not leaf.shape):
            is_label = leaf.name == self.label and not self.is_export
            return (TableClassNames if is_label else TableText)(table, Leaf(leaf.path, "text"), fill)
        leaf = leaf._replace(dtype=dtype_holding(leaf.dtype, fill).name, classes=None)
        size = len(table) * math.prod(size or 0 for size in leaf.shape) * np.dtype(leaf.dtype).itemsize
        is_on_disk = None in leaf.shape or (leaf.shape and size > IN_MEMORY_BYTES)
        return (TableArrays if is_on_disk else TableNumbers)(table, leaf, fill)


def _survey(shards: Sequence[TableShard], unmerged: str | None) -> cache.Arrays:
    """All that opening needs from inside the files, so that opening them again does not import pyarrow.

    Numbered columns merge, but for the one called `unmerged`. If that is None, none do.
    """
    from batchline.formats.tables.flattening import common_leaves

    counts, leaves = common_leaves(shards)
    if unmerged is not None:
        leaves = _with_pixels_merged(shards, leaves, unmerged)
    first = next((shard for shard, count in zip(shards, counts, strict=True) if count), shards[0])
    contents, paths = {}, {}
    for leaf in leaves:
        if leaf.form == "text" and (found := _as_paths(_first_values(first, leaf))):
            paths[leaf.name] = found
        elif leaf.form == "bytes" and leaf.media in (None, "file"):
            contents[leaf.name] = kind_by_content(_first_values(first, leaf))
            if leaf.media and not contents[leaf.name]:
                names = _first_values(first, Leaf((*leaf.path[:-1], "path"), "text"))
                contents[leaf.name] = _kind_of_paths(_as_paths(names))
    return {"notes": offsets.pack({"counts": counts, "leaves": leaves, "contents": contents, "paths": paths})}


def _with_pixels_merged(shards: Sequence[TableShard], leaves: list[Leaf], unmerged: str) -> list[Leaf]:
    from batchline.formats.tables.flattening import fits_bytes, leaf_arrays, numbers

    by_name = {leaf.name: leaf for leaf in leaves}
    names = pixel_columns([name for name in by_name if name.lower() != unmerged])
    pixels = [by_name.pop(name) for name in names]
    are_numbers = all(leaf == Leaf((leaf.name,), "number", leaf.dtype) and leaf.dtype != "bool" for leaf in pixels)
    if len(pixels) < 2 or not are_numbers or PIXELS in by_name:
        return leaves
    dtype = np.result_type(*{leaf.dtype for leaf in pixels}).name
    merged = Leaf((PIXELS,), "number", dtype, (len(names),), pixels=names)

    def holds_bytes(shard: TableShard) -> bool:
        with shard.decoding(), closing(leaf_arrays(shard, merged)) as arrays:
            return all(fits_bytes(numbers(array.values, dtype)) for array in arrays)

    is_bytes = dtype == "uint8" or all(map(holds_bytes, shards))
    return [*by_name.values(), merged._replace(dtype="uint8") if is_bytes else merged]


def _first_values(shard: TableShard, leaf: Leaf) -> list[bytes]:
    """The heads of the first few strings that a leaf has."""
    from batchline.formats.tables.flattening import flatten

    with shard.decoding(), closing(shard.arrays(leaf.path)) as arrays:
        for array in arrays:
            data, index = flatten(array, leaf)
            if spans := index[index[:, 1] > 0][:SAMPLED_ROWS].tolist():
                return [data[start : start + min(size, HEAD_BYTES)].tobytes() for start, size in spans]
    return []


def _as_paths(texts: Sequence[bytes]) -> list[str]:
    """The texts as paths, if they name media files; otherwise none."""
    names = [text.decode(errors="replace") for text in texts if b"://" not in text and b"\0" not in text]
    return [tidy(name) for name in names] if len(names) == len(texts) and _kind_of_paths(names) else []


def _kind_of_paths(paths: Sequence[str]) -> Kind | None:
    return prevailing([kind_by_name(path) for path in paths])


def _first_paths(paths: TemplatePaths) -> list[str]:
    try:
        return list(paths[:SAMPLED_ROWS])
    except RecordError:
        return []


def _kind_of_files(blobs: LinkedFiles) -> str | None:
    heads = list(sampled_heads(blobs, np.arange(min(len(blobs), SAMPLED_ROWS))))
    if len(blobs) and not heads:
        blobs[0]  # raises, naming the missing file
    return kind_by_content(heads)


def _is_metadata(shard: TableShard, names: Iterable[str]) -> bool:
    return posixpath.basename(shard.file.path).lower() in METADATA_NAMES and any(map(_FILE_NAME.fullmatch, names))


def _rows_of_split(shards: Sequence[TableShard], counts: Sequence[int], source: Source) -> Rows | None:
    """The rows that belong to the split asked for, or None for all."""
    columns = in_parallel(lambda shard: _split_column(shard, source), shards, "Reading splits")
    columns = [(_completed(*column, shard, source), column[1]) for column, shard in zip(columns, shards, strict=True)]
    splits = in_order({name for names, _ in columns for name in names})
    if len(splits) < 2:
        return None
    if source.split is None:
        raise Error(f"The split column of {shards[0].file.name} names {listed(splits)}. Choose one with split=.")
    if source.split not in splits:
        raise unknown_name("split", source.split, splits)
    chosen = [
        (np.array(names) == source.split)[codes] if names else np.ones(count, bool)
        for (names, codes), count in zip(columns, counts, strict=True)
    ]
    return np.flatnonzero(np.concatenate(chosen))


def _completed(names: list[str], codes: Rows, shard: TableShard, source: Source) -> list[str]:
    """The names that the splits go by, with the fill in place of an empty one. Two never fall together."""
    fill = next((value for name, value in source.fill.items() if name.lower() == SPLIT), None)
    if "" in names and fill is None:
        raise Error(
            f"{shard.file.name}, row {(codes == names.index('')).argmax()} has no value in its split column. "
            'Say where such rows belong with fill={column: "train"}, naming the column as the table does.'
        )
    usual = {name: canonical(name) for name in names if name}
    if source.split in usual or len(set(usual.values())) < len(usual):
        usual = {name: name for name in usual}
    return [usual.get(name or str(fill)) or canonical(str(fill)) for name in names]


def _split_column(shard: TableShard, source: Source) -> tuple[list[str], Rows]:
    """The names in a shard's split column, if it has one, and each row's number among them."""
    # An export is one split, whatever its fields are called.
    if not shard.mentions(SPLIT) or description.covers(source):
        return [], np.empty(0, np.int64)
    if not (found := shard.cached("table-splits", lambda: _scan_splits(shard))):
        return [], np.empty(0, np.int64)
    names = [name.strip() for name in offsets.unpack(found["names"])]
    names = [name.lower() if name.lower() in SPLITS else name for name in names]
    return names if any(names) else [], found["codes"]


def _scan_splits(shard: TableShard) -> cache.Arrays:
    from batchline.formats.tables.flattening import leaves_of

    with shard.decoding():
        for leaf in leaves_of(shard.outline()[1]):
            if leaf.name.lower() == SPLIT and leaf.form in ("text", "number") and not leaf.shape:
                found = categories(shard, leaf, MOST_SPLITS)
                if found and leaf.classes:
                    numbers = offsets.unpack(found["names"])
                    found["names"] = offsets.pack([number and leaf.classes[int(number)] for number in numbers])
                return found
    return {}
