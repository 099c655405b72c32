"""The catalog of a source, from which its splits are opened."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from batchline.codecs.media import MEDIA
from batchline.core.column import Column, fingerprints
from batchline.core.errors import Error, UnknownNameError
from batchline.core.hashing import digest
from batchline.dataset.dataset import Dataset
from batchline.formats import folder
from batchline.formats.labels import is_integer, refuse_twin_spellings, shared_classes
from batchline.layouts.base import BuiltSplit, FileView
from batchline.opening import class_folders, fields, folder_roles, reading, side_lists, sources
from batchline.opening.classify import SourceContents
from batchline.opening.reading import StoredRows
from batchline.opening.recipe import Recipe
from batchline.opening.sources import Advisor, ExpandedSource
from batchline.opening.splitting import DataSplit, MediaSplit, chosen_split
from batchline.storage import cache
from batchline.storage.files import File

AnySplit = DataSplit | MediaSplit | BuiltSplit


@dataclass(frozen=True, eq=False, repr=False)
class SourceCatalog:
    """The format, splits and files found at a path. `find_catalog` makes it."""

    source: ExpandedSource
    find: "Callable[..., SourceCatalog]"  # `find_catalog`, for the splits beside it, for advice and for pickles
    splits: Mapping[str | None, AnySplit]  # train, val and test first; the one key None if there are none
    reason: str  # why the source is read as it is
    layout: str | None = None  # the name of the well-known layout that it has
    stored_names: Mapping[str, str] = field(default_factory=dict)  # each also chooses its split
    joined: AnySplit | None = None  # a list of files as one split, for when no split is asked for
    contents: SourceContents = field(default_factory=SourceContents)
    views: Sequence[FileView] = ()  # through which a layout reads
    leftovers: Callable[[], Iterable[str]] = list  # files that are in no split
    # What the user passed:
    typed: str | list[str] = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)  # those that are for the format

    @property
    def format(self) -> str:
        first = next(iter(self.splits.values()))
        return "folder" if isinstance(first, BuiltSplit) else first.format

    @property
    def split_names(self) -> list[str | None]:
        return list(self.splits)

    def data_files(self, split: str | None) -> list[File]:
        """A split's data files. Media are not listed."""
        chosen = self.choose(split)[1]
        return [found.file for found in chosen.data] if isinstance(chosen, DataSplit) else []

    @property
    def left_out(self) -> dict[str, int]:
        """How many files are in no row: "hidden" ones, "twins" of others, and "other" ones."""
        if not self.layout or not self.views:
            return dict(+self.contents.left_out)
        index = self.views[0].index
        twins, other = list(index.archives.values()).count(None), len(self.unexplained)
        return dict(+Counter(twins=twins, other=other, hidden=index.hidden))

    @cached_property
    def unexplained(self) -> list[str]:
        """The files that could be data and are in no row, though they are not hidden, documents or twins."""
        if not (paths := list(self.leftovers())):
            return []
        used = set()  # such as labels and class names, which formats find for themselves
        for name, split in self.splits.items():
            with suppress(Error):  # which comes up again when the split is opened
                used |= {
                    posixpath.basename(file.name) for file in self._read(name, split, self._fill(None), None).files
                }
        return sorted(path for path in paths if posixpath.basename(path) not in used)

    def choose(self, split: str | None) -> tuple[str | None, AnySplit]:
        """The split that `split=` stands for, with its name."""
        if split is None and self.joined and len(self.splits) > 1:
            return None, self.joined
        name = chosen_split(self.source.name, split, self.split_names, self.stored_names)
        return name, self.splits[name]

    def open(
        self, split: str | None = None, classes: Iterable[object] | None = None, label: str | None = None
    ) -> Dataset:
        """One split, as `bl.open` gives it."""
        class_names = fields.checked_classes(classes)
        fill = self._fill(fields.checked_label(label))
        name, chosen = self.choose(split)
        rows = self._read(name, chosen, fill, label)
        labels = partial(self._labels, name, chosen, rows, fill, class_names)
        ds = fields.with_classes(rows.ds, label, class_names, fill, labels, is_export=rows.is_export)
        arguments = {"split": split, "classes": class_names, "label": label, **self.arguments}
        files = {file.outermost.name: file.outermost for file in rows.files}
        if any(file.is_remote for file in files.values()):
            from batchline.storage.remote.files import count_together

            count_together(files.values())
        paths = self.source.locations() + [view.location() for view in self.views if "" not in view.targets]
        ids = "" if isinstance(chosen, DataSplit) else fingerprints(ds.ids)
        outline = digest([each.classes for each in ds.fields.values()], ids)
        return Recipe(partial(_open_again, self.find), self.typed, arguments, paths, [*files.values()], outline).attach(
            ds
        )

    def _fill(self, label: str | None) -> dict[str, Any]:
        return fields.fill_by_stored_name(self.arguments.get("fill"), label)

    def _read(self, name: str | None, split: AnySplit, fill: Mapping[str, Any], label: str | None) -> StoredRows:
        if isinstance(split, BuiltSplit):
            return self._read_built(split)
        reading.check_options(split.format, self.options)
        if isinstance(split, MediaSplit):
            return self._read_media(name, split)
        if self.source.is_whole and not any(found.listed.is_named for found in split.data):
            if not self.views:
                reading.check_one_dataset(split, self.source)
            reading.check_complete(split, self.source)
        about = {"split": name, "fill": fill, "label": label, "format": self.arguments.get("format")}
        rows = reading.read_data(split, self.options, about)
        if split.format == "webdataset" and self.source.is_whole and not (self.views or about["format"]):
            reading.check_shard(split, rows.ds, self._advisor(name))
        ds = fields.with_class_names(rows.ds, split.classes) if split.classes else rows.ds
        files = [*rows.files, *(file for view in self.views for file in view.used.values())]
        return rows._replace(ds=split.finish(ds) if split.finish else ds, files=files)

    def _read_built(self, split: BuiltSplit) -> StoredRows:
        before = [dict(view.used) for view in self.views]
        ds, files = split.build(), list[File]()
        for view, used in zip(self.views, before, strict=True):
            files += view.used.values()
            view.used = used  # so that a pickle does not depend on which other splits were opened
        return StoredRows(ds, files)

    def _read_media(self, name: str | None, split: MediaSplit) -> StoredRows:
        media = folder.of_kind(split.media, self.source.name, self.options.get("media"))
        rows = reading.read_media(media, self.source.name, self.contents.wrapper)
        first = next(iter(rows.ds.fields))
        split = replace(split, media=[run for run in media if run.kind == first])
        others = [each for each in self.splits.values() if isinstance(each, MediaSplit)]
        is_trusted = self.arguments.get("format") == "folder"
        advisor = self._advisor(name)
        labels = class_folders.folder_labels(advisor, split, others, self._class_folders_beside, is_trusted)
        if self.source.is_whole and not is_trusted:
            folder_roles.check_split_names(advisor, others)
            side_lists.check_lists(advisor, self.contents.lists, split.media, name, labels is not None)
        return (
            rows if labels is None else rows._replace(ds=Dataset({**rows.ds.columns, "label": labels}, ids=rows.ds.ids))
        )

    def _advisor(self, split: str | None) -> Advisor:
        return Advisor(self.source, partial(working_call, self.find, self.arguments, split))

    def _beside(self) -> list[str]:
        """The other splits that lie beside a source that is one split. They are numbered together."""
        is_one_place = self.source.is_whole or (len(self.source.items) == 1 and not self.source.is_file_list)
        if len(self.splits) > 1 or not is_one_place or any("" not in view.targets for view in self.views):
            return []
        return class_folders.splits_beside(self.source.name if self.source.is_whole else self.source.below(""))

    def _class_folders_beside(self, own: set[str]) -> list[set[str]]:
        found = []
        for location in self._beside():
            with suppress(Error):  # they were not asked for, so their faults are no reason to fail
                if os.path.isdir(location):
                    found.append(class_folders.class_folders_at(location, own))
                else:
                    splits = self.find(location, "folder").splits.values()
                    found += [class_folders.class_folders_in(each) for each in splits if isinstance(each, MediaSplit)]
        return found

    def _labels(
        self,
        name: str | None,
        split: AnySplit,
        rows: StoredRows,
        fill: Mapping[str, Any],
        classes: list[str] | None,
        field: str,
    ) -> Column:
        """Names are numbered together with those of the splits that share one."""
        stored = rows.ds[field]
        if isinstance(split, MediaSplit) and not classes:
            refuse_twin_spellings(stored.field.classes or ())

        def others() -> list[set[str]]:
            return self._other_class_names(split, field, fill) + self._names_beside(field, fill)

        # A table's labels may be numbers only because this split lacks the classes that have other names.
        may_be_text = isinstance(split, DataSplit) and split.format == "table" and not rows.is_export
        if stored.field.is_numeric and not (may_be_text and stored.field.dtype.kind == "i" and _has_words(others)):
            return fields.from_numbers(stored, classes)
        codes = self._codes(name, split, rows, field)
        own = set(codes["names"].tolist())
        shared = own if classes else shared_classes(own, others())
        return fields.from_names(stored, codes, shared, classes)

    def _names_beside(self, field: str, fill: Mapping[str, Any]) -> list[set[str]]:
        beside, found = self._beside(), []
        are_files = all(map(os.path.isfile, beside)) and self.format != "folder"
        for source in [beside] if beside and are_files else beside:
            with suppress(Error):
                found += self.find(source, **self.arguments)._other_class_names(None, field, fill)
        return found

    def _other_class_names(self, but: AnySplit | None, field: str, fill: Mapping[str, Any]) -> list[set[str]]:
        """The values of a field in each other split."""
        found = []
        for name, split in self.splits.items():
            if split is not but and not isinstance(split, MediaSplit) and (isinstance(split, BuiltSplit) or split.data):
                try:
                    rows = self._read(name, split, fill, field)
                except UnknownNameError:  # it lacks a field that `fill` names
                    rows = self._read(name, split, {}, field)
                if field in rows.ds and fields.holds_names(rows.ds[field]):
                    found.append(set(self._codes(name, split, rows, field)["names"].tolist()))
        return found

    def _codes(self, name: str | None, split: AnySplit, rows: StoredRows, field: str) -> cache.Arrays:
        scan = partial(fields.named_codes, rows.ds[field])
        if not isinstance(split, DataSplit) or split.finish:
            return scan()
        given = {key: value for key, value in self.arguments.items() if key != "storage_options"}
        key = digest([file.identity for file in rows.files], name, field, given)
        return cache.arrays("labels", key, scan, source=self.source.name)


def working_call(
    find: Callable[..., SourceCatalog],
    arguments: Mapping[str, Any],
    split: str | None,
    location: str,
    label: str | None = None,
    **options: Any,
) -> str | None:
    """The call that opens `location` with these options, if it gives a row with media. `arguments` are the user's."""
    if options.get("format") == "folder" and "media" in arguments:
        options["media"] = arguments["media"]
    with suppress(Error):
        found = find(location, storage_options=arguments.get("storage_options"), **options)
        name = split if split in found.splits else found.split_names[0]
        ds = found.open(name, label=label)
        media = [column for column in ds.columns.values() if column.field.kind in MEDIA]
        if media and len(ds):
            if found.format != "folder":  # a table's paths are only tried when they are read
                media[0][0]
            chosen = {"split": name if len(found.splits) > 1 else None, **options, "label": label}
            return sources.call_text(location, {key: value for key, value in chosen.items() if value})
    return None


def _has_words(class_names: Callable[[], list[set[str]]]) -> bool:
    with suppress(Error):
        return not all(is_integer(name) for names in class_names() for name in names)
    return False


def _open_again(
    find: Callable[..., SourceCatalog],
    source: str | list[str],
    *,
    split: str | None,
    classes: list[str] | None,
    label: str | None,
    **options: Any,
) -> Dataset:
    return find(source, **options).open(split, classes, label)
