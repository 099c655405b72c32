"""The steps that lead from what the user typed to its catalog.

Opening is: expand the source to files (`sources`), ask the layouts, or else classify the files (`classify`) and divide
them into splits (`splitting`); then read one split (`reading`) and name its classes (`class_folders`, `fields`).
"""

import os
import posixpath
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from batchline.core.errors import Error, unknown_name
from batchline.formats import registry
from batchline.formats.detection import TABLE_FORMATS, FormatDetector
from batchline.formats.file_index import FileIndex
from batchline.formats.split_names import in_order, plain_split, sole_split, usual_names
from batchline.layouts.base import BuiltSplit, FileView, InnerFolder, LayoutMatch
from batchline.layouts.finding import find_layouts
from batchline.opening import fields, folder_roles, known_layouts, sources
from batchline.opening.catalog import AnySplit, SourceCatalog, working_call
from batchline.opening.classify import classify, lone_wrapper
from batchline.opening.sources import Advisor, ExpandedSource
from batchline.opening.splitting import divide, joined, lone_split
from batchline.storage.compression import plain_name
from batchline.storage.remote.urls import is_url

TABLE_OPTIONS = {"encoding", "delimiter", "decimal", "header", "text"}


def find_catalog(source: sources.SourcePaths, format: str | None = None, **options: Any) -> SourceCatalog:
    """Look over a source, without reading its rows. The arguments are those of `bl.open`."""
    typed, arguments = sources.absolute(source), options | {"format": format}
    expanded = _expand(typed, options.pop("storage_options", None))
    fields.fill_by_stored_name(options.pop("fill", None), None)
    options = {name: value for name, value in options.items() if value is not None or name not in ("layout", "files")}
    format = registry.resolve(format) if format else _implied_format(options)
    has_templates = "files" in options and format in (None, "folder") and not options.keys() & TABLE_OPTIONS
    index = _index_of(expanded, FormatDetector(format, among=TABLE_FORMATS if "files" in options else None))
    if has_templates:
        catalog = _from_templates(expanded, index, options)
    else:
        catalog = _from_layout(expanded, index, options, arguments) if not format else None
    return replace(catalog or _from_contents(expanded, index, options), typed=typed, arguments=arguments)


def _expand(source: str | list[str], storage_options: Mapping[str, Any] | None) -> ExpandedSource:
    if not any(map(is_url, [source] if isinstance(source, str) else source)):
        return sources.expand(source)
    from batchline.opening import remote_sources

    return remote_sources.expand(source, storage_options)


def _implied_format(options: Mapping[str, Any]) -> str | None:
    return "layout" if "layout" in options else "table" if options.keys() & TABLE_OPTIONS else None


def _index_of(source: ExpandedSource, detector: FormatDetector) -> FileIndex:
    if source.is_whole and source.items[0].paths == [""]:
        return FileIndex(detector, source.items[0].tree)
    index = FileIndex(detector)
    for rank, item in enumerate(source.items):
        index.add(item.tree, item.runs(), rank, item.is_named)
    return index


def _from_templates(source: ExpandedSource, index: FileIndex, options: Mapping[str, Any]) -> SourceCatalog | None:
    from batchline.opening import templates

    parsed, runs = templates.parse(options["files"]), index.walk()
    if index.detector.format is None and templates.has_table(runs, parsed, index.detector):
        return None
    for name in options.keys() - {"files"}:
        raise unknown_name("option beside files= on a folder", name, ["files", "fill"])
    view, wrapper = FileView(index), lone_wrapper(index, {run.tree for run in runs})
    splits = templates.template_splits(source, view, runs, parsed, wrapper)
    if list(splits) == [None]:
        splits = {_split_by_own_name(source, index): splits[None]}
    return _catalog_of(source, splits, reason="its paths match the templates of files=", views=[view])


def _from_layout(
    source: ExpandedSource, index: FileIndex, options: Mapping[str, Any], arguments: Mapping[str, Any]
) -> SourceCatalog | None:
    is_local = source.is_whole and os.path.exists(source.name)
    if not source.is_whole and not (source.is_file_list and index.walk() and len(index.archives) >= len(source.items)):
        return None
    if not (found := find_layouts(index, source.name if is_local else None, options)):
        return None
    name, files, answer, taken = found[0]
    known_layouts.check_nothing_else(source, index, found)
    if isinstance(answer, InnerFolder) and len(found) == 1:
        if files.index.trees(files.root + answer.folder)[0].source:
            return None
        rest = {key: value for key, value in arguments.items() if key not in taken}
        inner = find_catalog(files.location(answer.folder), **rest)
        return replace(inner, layout=inner.layout or name, reason=f"{answer.reason}; {inner.reason}")
    try:
        splits = known_layouts.layout_splits(source, found)
    except Error as error:
        advisor = Advisor(source, partial(working_call, find_catalog, arguments, None))
        media = [run for run in index.walk() if run.kind]
        if len(found) > 1 and (call := folder_roles.roles_in_classes(advisor, media)):
            raise Error(f"{error} If their folders are classes: {call}.") from None
        raise
    rest = {key: value for key, value in options.items() if key not in taken}
    for key in rest if all(isinstance(split, BuiltSplit) for split in splits.values()) else ():
        raise unknown_name(f"option of the {name} layout", key, taken)
    views, leftovers = [each.files for each in found], partial(known_layouts.unaccounted, index, found)
    fixed = list(splits) if isinstance(answer, LayoutMatch) and answer.keeps_names else []
    return _catalog_of(
        source, splits, fixed, reason=answer.reason, layout=name, views=views, leftovers=leftovers, options=rest
    )


def _from_contents(source: ExpandedSource, index: FileIndex, options: Mapping[str, Any]) -> SourceCatalog:
    contents = classify(source, index, index.walk(), wants_table="files" in options)
    division = divide(source, contents, options)
    splits = {name: known_layouts.with_manifest_spans(index, split) for name, split in division.splits.items()}
    if list(splits) == [None]:
        folders = [run.folder for run in contents.media] + [found.listed.folder for found in contents.metadata]
        splits = {lone_split(set(folders), _split_by_own_name(source, index)): splits[None]}
    left_out = contents.left_out + Counter(other=len(division.unexplained))
    first = next(iter(splits.values()))
    reason = (
        "it holds media files, and no other data" if first.format == "folder" else "its files' content shows the format"
    )
    return _catalog_of(
        source,
        splits,
        division.inner,
        reason="format= or an option names the format" if index.detector.format else reason,
        joined=known_layouts.with_manifest_spans(index, joined(contents, division)) if source.is_file_list else None,
        contents=replace(contents, left_out=left_out),
        leftovers=partial(list, [*contents.unexplained, *division.unexplained]),
        options=options,
    )


def _split_by_own_name(source: ExpandedSource, index: FileIndex) -> str | None:
    """The name of the folder or the lone archive that holds all of a source, if it is that of a split."""
    archives = [listed.name for listed, archive in index.archives.items() if archive and not listed.tree.source]
    if len(archives) == 1 and sole_split(stem := posixpath.splitext(plain_name(archives[0]))[0]):
        return stem
    name = posixpath.basename(source.items[0].tree.name)
    return name if plain_split(name) else None


def _catalog_of(
    source: ExpandedSource, stored: Mapping[str | None, AnySplit], fixed: Collection[str | None] = (), **known: Any
) -> SourceCatalog:
    """The catalog of these splits, under their usual names. Those in `fixed` keep their own."""
    names = usual_names(filter(None, stored)) | {name: name for name in fixed if name}
    by_name = {name and names[name]: split for name, split in stored.items()}
    order: list[str | None] = [*in_order(set(names.values())), None]
    splits = {name: by_name[name] for name in order if name in by_name}
    aliases = {usual: names[name] for name, usual in usual_names(names).items()} | names
    return SourceCatalog(source, find_catalog, splits, stored_names=aliases, **known)
