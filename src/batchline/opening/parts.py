"""Dividing a source's contents into its splits."""

import inspect
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from batchline.core.errors import Error
from batchline.formats import registry
from batchline.formats.base import Source
from batchline.formats.folder import Group
from batchline.formats.split_names import canonical, split_in
from batchline.opening import names
from batchline.opening.contents import Contents
from batchline.opening.neighbours import Neighbours
from batchline.opening.previews import FEW_MEDIA
from batchline.opening.recognition import Stored, Verdict

OTHER = "other"  # the split of what belongs to none, beside a single named one


@dataclass
class Part:
    """One split: data files of one format, or media."""

    format: str
    data: list[Verdict] = field(default_factory=list)
    media: list[Group] = field(default_factory=list)
    suspects: list[Verdict] = field(default_factory=list)  # named like the data, but not recognised

    @property
    def media_count(self) -> int:
        return sum(group.length for group in self.media)


Parts = dict[str | None, Part]


def divide(contents: Contents, options: Mapping[str, Any]) -> Parts:
    parts = _data_parts(contents, options) if contents.data else _media_parts(contents, options)
    if len(parts) > 1 and None in parts and not contents.listing.is_file_list:
        unplaced = parts.pop(None)
        if len(parts) == 1 and (unplaced.data or unplaced.media_count > FEW_MEDIA):
            parts[OTHER] = unplaced
        else:
            contents.left_out["other"] += len(unplaced.data) + unplaced.media_count
    elif list(parts) == [None]:
        return {_title_split(contents): parts[None]}
    return parts


def joined(contents: Contents, parts: Parts) -> Part | None:
    """The files of a list as one split, in their order. None if one of them holds several splits itself."""
    holders = [
        {found.file.outermost.name for found in part.data}
        | {group.tree.source.outermost.name for group in part.media if group.tree.source}
        for part in parts.values()
    ]
    if contents.metadata or sum(map(len, holders)) > len(set().union(*holders)):
        return None
    labels = {group.folder: group.label for part in parts.values() for group in part.media}
    media = [group._replace(label=labels.get(group.folder)) for group in contents.media]
    suspects = [found for part in parts.values() for found in part.suspects]
    whole = Part(next(iter(parts.values())).format, contents.data, media, suspects)
    _drop_unlabelled(whole, contents)
    return whole


def _title_split(contents: Contents) -> str | None:
    is_archive = len(contents.trees) > 1
    return split_in(contents.title) if is_archive else names.plain_split(contents.title)


def _data_parts(contents: Contents, options: Mapping[str, Any]) -> Parts:
    format = contents.data[0].kind
    assert format is not None
    suspects = _suspects(contents)
    contents.left_out["other"] += len(contents.rest) - len(suspects)
    stored, exported = [found.stored for found in contents.data + suspects], _exported_splits(contents)
    splits = _splits_by_name(stored) | {each.path: exported[each.folder] for each in stored if each.folder in exported}
    parts: Parts = {}
    for found in contents.data:
        for split in _inner_splits(format, found, options) or [splits[found.stored.path]]:
            parts.setdefault(split, Part(format)).data.append(found)
    for found in suspects:
        split = splits[found.stored.path]
        for part in [parts.setdefault(split, Part(format))] if split else parts.values():
            part.suspects.append(found)
    return parts


def _exported_splits(contents: Contents) -> dict[str, str]:
    """Exported folders that lie side by side are splits, whatever their names."""
    own = {folder: posixpath.split(folder.rstrip("/")) for folder in contents.exports if folder}
    if len(own) < 2 or len({parent for parent, _ in own.values()}) > 1:
        return {}
    is_distinct = len({canonical(name) for _, name in own.values()}) == len(own)
    return {folder: canonical(name) if is_distinct else name for folder, (_, name) in own.items()}


def _splits_by_name(files: list[Stored]) -> dict[str, str | None]:
    """Folders decide where they tell splits apart, and the files' own names where they do not."""
    places = names.folder_places(dict.fromkeys((stored.folder for stored in files), False))
    by_folder = {stored.path: places[stored.folder].split for stored in files}
    by_file = names.file_splits(by_folder)
    folder_count, file_count = (len(set(splits.values()) - {None}) for splits in (by_folder, by_file))
    first, second = (by_file, by_folder) if folder_count <= 1 < file_count else (by_folder, by_file)
    return {path: first[path] or second[path] for path in by_folder}


def _inner_splits(format: str, found: Verdict, options: Mapping[str, Any]) -> list[str | None]:
    splits: Callable[..., list[str]] | None = getattr(registry.get(format), "splits", None)
    if splits is None:
        return []
    own = {name: value for name, value in options.items() if name in option_names(splits)}
    return list(dict.fromkeys(map(canonical, splits(Source([found.file], beside=Neighbours([found]).file), **own))))


def option_names(function: Callable[..., object]) -> list[str]:
    return [name for name, each in inspect.signature(function).parameters.items() if each.kind is each.KEYWORD_ONLY]


def _suspects(contents: Contents) -> list[Verdict]:
    """The files that may be damaged parts of the dataset, and that must not be left out in silence."""
    if not contents.rest:
        return []
    patterns = {names.pattern(found.stored.path) for found in contents.data}
    suffixes = {names.suffix(found.stored.path) for found in contents.data} - {""}
    paths = {found.file.path for found in contents.data}

    def is_suspect(found: Verdict) -> bool:
        path, fault = found.stored.path, found.fault
        if path.endswith(names.UNFINISHED_SUFFIXES):
            path = posixpath.splitext(path)[0]
            if names.twin_key(path) in paths:
                return False
        if found.stored.is_named or contents.format == "layout":
            return not names.is_document(path)
        if names.is_document(path) and not (names.pattern(path) in patterns and any(map(str.isdigit, path))):
            return False
        is_alike = names.pattern(path) in patterns or names.suffix(path) in suffixes
        return is_alike or (fault is not None and not names.suffix(path) and split_in(path) is not None)

    return list(filter(is_suspect, contents.rest))


def _media_parts(contents: Contents, options: Mapping[str, Any]) -> Parts:
    contents.left_out["other"] += len(contents.rest)
    _drop_inner_copy(contents)
    tables = _topmost(contents.metadata)
    media = [group for group in contents.media if not group.folder.startswith(tuple(tables))]
    places = _places(contents, media, tables)
    described = {places[folder].split for folder in tables}
    is_in_classes = None in described and (len(tables) > 1 or bool(media)) and contents.listing.is_whole
    if is_in_classes or described & {places[group.folder].split for group in media}:
        tables, media = {}, contents.media  # they describe only a part of their split
        places = _places(contents, media, tables)
    contents.left_out["other"] += len(contents.metadata) - len(tables)
    parts: Parts = {}
    for folder, found in tables.items():
        named = places[folder].split
        inner = [] if named else _inner_splits("table", found, options)
        for split in inner or [named]:
            parts.setdefault(split, Part("table")).data.append(found)
    for group in media:
        split, label = places[group.folder]
        parts.setdefault(split, Part("folder")).media.append(group._replace(label=label))
    for part in parts.values():
        _drop_unlabelled(part, contents)
    return parts


def _places(contents: Contents, media: list[Group], tables: Mapping[str, Verdict]) -> dict[str, names.Place]:
    folders = {group.folder: True for group in media} | dict.fromkeys(tables, False)
    if folders == {"train/": True} and _title_split(contents) not in (None, "train"):
        return {"train/": names.Place(None, "train")}  # in val/, this can only be the class of trains
    exported = {folder: names.Place(split, None) for folder, split in _exported_splits(contents).items()}
    return names.folder_places(folders, contents.title) | (exported if tables else {})


def _drop_inner_copy(contents: Contents) -> None:
    """Some archives hold everything twice: in flowers/, and again in flowers/flowers/."""
    inner = f"{contents.title}/"
    outer = [group for group in contents.media if not group.folder.startswith(inner)]
    copies = [(group.folder, group.length) for group in contents.media if group.folder.startswith(inner)]
    if all(group.folder for group in outer) and copies == [(inner + group.folder, group.length) for group in outer]:
        contents.left_out["twins"] += sum(group.length for group in outer)
        contents.media = outer


def _topmost(tables: list[Verdict]) -> dict[str, Verdict]:
    """By folder, the metadata tables that lie below no other. JSONL wins over CSV."""
    kept: dict[str, Verdict] = {}
    for found in sorted(tables, key=lambda found: (found.stored.rank, found.stored.folder, -len(found.stored.path))):
        if not found.stored.folder.startswith(tuple(kept)):
            kept[found.stored.folder] = found
    return kept


def _drop_unlabelled(part: Part, contents: Contents) -> None:
    """Media beside the class folders are strays, unless they are many."""
    inside = sum(group.length for group in part.media if group.label is not None)
    outside = part.media_count - inside
    if not (inside and outside):
        return
    if contents.listing.is_file_list:
        part.media = [group._replace(label=None) for group in part.media]
    elif outside > min(inside, max(FEW_MEDIA, inside // 10)):
        raise Error(
            f"{contents.listing.name} holds {outside:,} media files outside any class folder, and "
            f"{inside:,} inside one. Choose either with a glob, such as *.jpg or */*.jpg."
        )
    else:
        contents.left_out["other"] += outside
        part.media = [group for group in part.media if group.label is not None]
