"""Dividing a source's contents into its splits. Datasets are never added up, nor splits merged."""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

from batchline.core.errors import Error, listed, unknown_name
from batchline.dataset.dataset import Dataset
from batchline.formats import registry
from batchline.formats.base import Source, option_names
from batchline.formats.detection import HEAD_BYTES, DetectedFile, shapes, suffix_of
from batchline.formats.file_index import ListedRun, Neighbours
from batchline.formats.split_names import (
    canonical,
    evident_splits,
    plain_split,
    sole_split,
    split_words,
    telling_words,
)
from batchline.opening.classify import SourceContents
from batchline.opening.sources import ExpandedSource
from batchline.storage.compression import plain_name

OTHER = "other"  # the split of what belongs to none, beside named ones
FIELD_FILE_FORMATS = ("idx", "npy", "cifar", "stl10", "svhn")  # whose files' names tell fields as well as splits
NUMBERED_SHARD = re.compile(r"(.*?)(\d+)-of-(\d{1,9})(.*)")
VERSION = re.compile(r"(?<![a-z])(?:v|ver|version)[-_ ]?\d+|(?<![\d.])\d+\.\d+\.\d+(?![\d.])", re.IGNORECASE)


@dataclass(frozen=True, eq=False, repr=False)
class DataSplit:
    """A split that is data files of one format."""

    format: str
    data: Sequence[DetectedFile]
    suspects: Sequence[DetectedFile] = ()  # named like the data, but not recognised
    # What a layout knows of them:
    options: Mapping[str, Any] = field(default_factory=dict)
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    finish: Callable[[Dataset], Dataset] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class MediaSplit:
    """A split that is media files."""

    media: Sequence[ListedRun]
    places: Mapping[str, "FolderPlace"]  # of their folders
    format: str = "folder"


class FolderPlace(NamedTuple):
    """A folder's path, cut at the folder that names its split."""

    split: str | None  # as stored
    above: tuple[str, ...]
    below: tuple[str, ...]


class Division(NamedTuple):
    """The splits of a source, by their stored names."""

    splits: Mapping[str | None, DataSplit | MediaSplit]
    inner: Collection[str | None] = ()  # those that lie inside files, whose format knows them by these names
    unexplained: Sequence[str] = ()  # files that belong to none


def divide(source: ExpandedSource, contents: SourceContents, options: Mapping[str, Any]) -> Division:
    """The key None stands for files of no split. Only in a list of files can it come beside named splits."""
    return (_data_splits if contents.data else _media_splits)(source, contents, options)


def chosen_split(
    source: str, split: str | None, names: Sequence[str | None], stored_names: Mapping[str, str]
) -> str | None:
    """The one of `names` that `split=` stands for. `source` is for messages."""
    named = [name for name in names if name is not None]
    if split is None:
        if len(names) > 1:
            raise Error(f"{source} holds several splits: {listed(named)}. Choose one, as in split={named[0]!r}.")
        return names[0]
    if not named:
        raise Error(f"{source} has no splits, so none is {split!r}. Leave out split=, or use ds.split.")
    for name in (
        str(split),
        stored_names.get(str(split)),
        canonical(str(split)),
        stored_names.get(canonical(str(split))),
    ):
        if name in named:
            return name
    if len(parts := [name for name in named if name.startswith(str(split))]) > 1:
        raise Error(
            f"{source} has no split {split!r}, but has {listed(parts)}. Choose one, or join them: "
            f"bl.concat([bl.open({source!r}, split=name) for name in {parts}])."
        )
    raise unknown_name("split", split, named)


def joined(contents: SourceContents, division: Division) -> DataSplit | MediaSplit | None:
    """The files of a list as one split, in their order. None if one of them holds several splits itself."""
    holders = [
        {found.file.outermost.name for found in split.data}
        if isinstance(split, DataSplit)
        else {run.tree.source.outermost.name for run in split.media if run.tree.source}
        for split in division.splits.values()
    ]
    if contents.metadata or sum(map(len, holders)) > len(set().union(*holders)):
        return None
    first = next(iter(division.splits.values()))
    if isinstance(first, DataSplit):
        return DataSplit(first.format, contents.data, contents.suspects)
    return replace(first, media=contents.media)


def folder_places(folders: Mapping[str, bool]) -> dict[str, FolderPlace]:
    """Where each folder's split is named. `folders` tells of each whether it holds media, and not data files."""
    has_media = any(folders.values())
    paths = {folder: tuple(folder.split("/")[:-1]) for folder in folders}
    shared = common_length(paths.values())
    for depth in range(shared, max(map(len, paths.values()), default=0)):
        nested: dict[str, bool] = {}  # whether each name has more below it than a class would
        for folder, own in paths.items():
            if len(own) > depth:
                nested[own[depth]] = nested.get(own[depth], False) or len(own) > depth + 1 or not folders[folder]
        splits = _qualified_splits(nested) or evident_splits(nested)
        branches = {own[shared:][:1] for own in paths.values()} if splits else set()
        holders = {own[shared:][:1] for own in paths.values() if splits and own[depth:][:1] == (min(splits),)}
        # Beside dog/, cat/extra/ is a part of the class cat, and no split.
        is_within_a_class = has_media and depth > shared and len(splits) == 1 and holders < branches
        if splits and not is_within_a_class and _are_splits(splits, nested, has_media):
            homes = {own[:depth] for own in paths.values() if len(own) > depth and own[depth] in splits}
            others = [is_nested for name, is_nested in nested.items() if name not in splits]
            are_classes = has_media and len(others) > 1 and not any(others) and any(map(nested.get, splits))
            return {
                folder: FolderPlace(own[depth], own[:depth], own[depth + 1 :])
                if len(own) > depth and own[:depth] in homes and (own[depth] in splits or not are_classes)
                else FolderPlace(None, (), own)
                for folder, own in paths.items()
            }
    return {folder: FolderPlace(None, (), own) for folder, own in paths.items()}


def common_length(paths: Collection[tuple[str, ...]]) -> int:
    """How many leading folders all the paths share."""
    return len(posixpath.commonprefix(list(paths)))


def lone_split(folders: Collection[str], fallback: str | None) -> str | None:
    """The name of a source's only split: the innermost folder around all its files that is named as a split is."""
    paths = [folder.split("/")[:-1] for folder in folders]
    around = list(posixpath.commonprefix(paths))
    if around[-1:] == ["train"] and len(paths) == 1 and (fallback or any(map(plain_split, around[:-1]))):
        around.pop()  # in val/, this can only be the class of trains
    return next((name for name in reversed(around) if plain_split(name)), fallback)


def _qualified_splits(nested: Mapping[str, bool]) -> dict[str, str]:
    """Folders such as test-clean and test-other are splits. Classes such as steam_train and toy_train are not."""
    splits = {name: split for name in nested if (split := sole_split(name))}
    meant = set(splits.values())
    is_beside_a_plain_one = len(meant) > 1 and any(map(plain_split, splits))  # Training/ and PublicTest/
    are_splits = all(nested.values()) or meant in ({"val"}, {"test"}) or is_beside_a_plain_one
    return splits if are_splits and len(splits) == len(nested) > 1 else {}


def _are_splits(splits: Mapping[str, str], nested: Mapping[str, bool], has_media: bool) -> bool:
    """Tell train/ and test/ from the classes car/, plane/ and train/."""
    others = [is_nested for name, is_nested in nested.items() if name not in splits]
    plain = set(map(plain_split, splits))
    are_several = len(set(splits.values())) > 1
    if not has_media or not others or (are_several and len(splits) > len(others)):
        return True
    if "train" in plain and plain & {"val", "test"}:
        return True
    return any(nested[name] for name in splits) and (are_several or not any(others))


def _data_splits(source: ExpandedSource, contents: SourceContents, options: Mapping[str, Any]) -> Division:
    format = contents.data[0].kind
    assert format is not None
    files, exported = [*contents.data, *contents.suspects], _exported_splits(contents.exports)
    stored = _stored_splits([found.listed.path for found in files], format)
    stored |= {found.listed.path: exported[found.listed.folder] for found in files if found.listed.folder in exported}
    meant = {name and sole_split(name) for name in set(stored.values())}
    if not source.is_whole and len(meant) == 1 and None not in meant:  # the user has picked these files of one split
        stored = dict.fromkeys(stored, meant.pop())
    data: dict[str | None, list[DetectedFile]] = {}
    has_inner = hasattr(registry.get(format), "splits")
    inner = _inner_splits_by_file(format, contents.data, options) if has_inner else [[]] * len(contents.data)
    within = {split for splits in inner for split in splits}
    usual = {name: own for name in set(stored.values()) if name and (own := plain_split(name)) in within}
    stored = {path: name and usual.get(name, name) for path, name in stored.items()}
    for found, held in zip(contents.data, inner, strict=True):
        for split in held or [stored[found.listed.path]]:
            data.setdefault(split, []).append(found)
    unexplained = []
    if len(data) > 1 and None in data and not source.is_file_list:
        strays, model = data.pop(None), next(iter(data.values()))[0]
        is_alone = len(data) == 1
        for found in strays:
            if format == "table" and _first_line(found) != _first_line(model):
                unexplained.append(found.listed.path)
            else:
                data.setdefault(_stray_split(found.listed.path, is_alone), []).append(found)
    suspects: dict[str | None, list[DetectedFile]] = {}
    for found in contents.suspects:
        for split in [stored[found.listed.path]] if stored[found.listed.path] else list(data):
            suspects.setdefault(split, []).append(found)
    names = dict.fromkeys([*data, *suspects])
    return Division(
        {name: DataSplit(format, data.get(name, ()), suspects.get(name, ())) for name in names}, within, unexplained
    )


def _first_line(found: DetectedFile) -> set[bytes]:
    """The words that name a table's columns."""
    line = found.file.head(64 * HEAD_BYTES).lstrip().partition(b"\n")[0]
    return set(re.findall(rb'"([^"]*)"\s*:' if b"{" in line[:4] else rb"[A-Za-z_]\w*", line))


def _stray_split(path: str, is_alone: bool) -> str:
    """The split of a file whose name gives none, beside one or several named splits."""
    name = posixpath.basename(plain_name(path))
    if match := NUMBERED_SHARD.fullmatch(name):
        return match[1].strip("-_. ") or OTHER
    return OTHER if is_alone else re.sub(r"[-_. ]*\d+$", "", posixpath.splitext(name)[0]) or OTHER


def _stored_splits(paths: Sequence[str], format: str) -> dict[str, str | None]:
    """Folders decide where they tell splits apart, and the files' own names where they do not."""
    folders = {path: path[: path.rfind("/") + 1] for path in paths}
    places = folder_places(dict.fromkeys(folders.values(), False))
    lone = lone_split(places, None) if all(place.split is None for place in places.values()) else None
    by_folder = {path: places[folder].split or lone for path, folder in folders.items()}
    by_file = _file_splits(paths, format)
    folder_count, file_count = (len(set(splits.values()) - {None}) for splits in (by_folder, by_file))
    first, second = (by_file, by_folder) if folder_count <= 1 < file_count else (by_folder, by_file)
    return {path: first[path] or second[path] for path in paths}


def _file_splits(paths: Sequence[str], format: str) -> dict[str, str | None]:
    """The stored name of the split that each data file's own name gives."""
    forms = {form.rpartition("/")[2] for form in set(shapes(paths))}
    if not any(split_words(form.replace("00k", "10k")) or "-of-" in form for form in forms):
        return dict.fromkeys(paths)
    names = {path: posixpath.basename(plain_name(path)) for path in paths}
    blanks = {name: re.sub(r"(?<!t)(?<!t1)[0-9]+", "0", name) for name in names.values()}  # shards are judged once
    distinct = set(blanks.values())
    worded = set(evident_splits(distinct))
    any_word_counts = bool(worded) or all(map(split_words, distinct))
    for blank in distinct - worded:
        last_word = "".join(telling_words(posixpath.splitext(blank)[0])[-1:])
        if split_words(blank if any_word_counts else last_word):
            worded.add(blank)
    if not worded:
        stems = {name: match[1].strip("-_. ") for name in blanks if (match := NUMBERED_SHARD.fullmatch(name))}
        are_splits = len(set(stems.values())) > 1 and format not in FIELD_FILE_FORMATS
        return {path: stems.get(name) or None if are_splits else None for path, name in names.items()}
    if format in FIELD_FILE_FORMATS:
        spelt = {blank: "_".join(dict.fromkeys(split_words(blank))) for blank in worded}
        return {path: spelt.get(blanks[name]) for path, name in names.items()}
    stored = _shard_sets([name for name, blank in blanks.items() if blank in worded])
    return {path: stored.get(name) for path, name in names.items()}


def _shard_sets(names: Sequence[str]) -> dict[str, str]:
    """Each file's name less its suffix and its shard number. Numbers that do not count shards are part of the name."""
    sets: dict[tuple[str, ...], list[_ShardName]] = {}
    for parsed in map(_shard_name, names):
        versions = VERSION.findall(parsed.start + parsed.number)
        key = (parsed.start,) if "-of-" in parsed.name else (*telling_words(parsed.start), *versions)
        sets.setdefault(key, []).append(parsed)
    stored: dict[str, str] = {}
    for members in sets.values():
        is_one = are_serial_numbers([each.number for each in members])
        shortest = min(
            (each.start + each.number * bool(VERSION.search(each.start + each.number)) for each in members), key=len
        )
        stored |= {each.name: shortest.strip("-_. ") if is_one else each.start + each.number for each in members}
    return stored


class _ShardName(NamedTuple):
    name: str
    start: str
    number: str  # the first one after the split's word


def _shard_name(name: str) -> _ShardName:
    at = name.lower().rfind(suffix_of(name) or "\0")
    stem = name[:at] if at > 0 else name
    if match := NUMBERED_SHARD.fullmatch(stem):
        return _ShardName(name, match[1], "0")
    numbers = re.finditer(r"(?<!\d)(?!(?<=t)10k)\d+", stem)
    found = next((each for each in numbers if split_words(stem[: each.start()])), None)
    return _ShardName(name, stem[: found.start()], found[0]) if found else _ShardName(name, stem, "")


def are_serial_numbers(numbers: Sequence[str]) -> bool:
    """Whether they count things off, as 1, 2, 3 and 0007, 0012 do. Sizes (100, 360) and years (2016, 2017) do not."""
    values = sorted({int(number) for number in numbers if number})
    if len(values) < 2 or any(number[:1] == "0" for number in numbers):
        return True
    return not 1990 <= values[0] <= values[-1] <= 2050 and any(b - a == 1 for a, b in pairwise(values))


def _exported_splits(exports: Collection[str]) -> dict[str, str]:
    """Exported folders that lie side by side are splits, whatever their names."""
    own = {folder: posixpath.split(folder.rstrip("/")) for folder in exports if folder}
    are_side_by_side = len(own) > 1 and len({parent for parent, _ in own.values()}) == 1
    return {folder: name for folder, (_, name) in own.items()} if are_side_by_side else {}


def inner_splits(format: str, found: DetectedFile, options: Mapping[str, Any]) -> list[str | None]:
    """The splits that lie inside one file, as they do in an .npz."""
    return _inner_splits_by_file(format, [found], options)[0]


def _inner_splits_by_file(
    format: str, files: Sequence[DetectedFile], options: Mapping[str, Any]
) -> list[list[str | None]]:
    """Under their usual names, unless two of those would fall together."""
    stored = [_stored_inner_splits(format, found, options) for found in files]
    names = {name for own in stored for name in own}
    usual = canonical if len(set(map(canonical, names))) == len(names) else str
    return [list(map(usual, own)) for own in stored]


def _stored_inner_splits(format: str, found: DetectedFile, options: Mapping[str, Any]) -> list[str]:
    splits: Callable[..., list[str]] | None = getattr(registry.get(format), "splits", None)
    if splits is None:
        return []
    own = {name: value for name, value in options.items() if name in option_names(splits)}
    return list(dict.fromkeys(splits(Source([found.file], beside=Neighbours([found]).file), **own)))


def _media_splits(source: ExpandedSource, contents: SourceContents, options: Mapping[str, Any]) -> Division:
    tables = _topmost(contents.metadata)
    media = [run for run in contents.media if not run.folder.startswith(tuple(tables))]
    places = folder_places({run.folder: True for run in media} | dict.fromkeys(tables, False))
    if tables:
        places |= {folder: FolderPlace(name, (), ()) for folder, name in _exported_splits(contents.exports).items()}
    described = {places[folder].split for folder in tables}
    is_in_classes = None in described and (len(tables) > 1 or bool(media)) and not source.is_file_list
    if is_in_classes or described & {places[run.folder].split for run in media}:
        tables, media = {}, list(contents.media)  # they describe only a part of their split
        places = folder_places({run.folder: True for run in media})
    data: dict[str | None, list[DetectedFile]] = {}
    for folder, found in tables.items():
        named = places[folder].split
        for split in (None if named else inner_splits("table", found, options)) or [named]:
            data.setdefault(split, []).append(found)
    runs: dict[str | None, list[ListedRun]] = {}
    for run in media:
        runs.setdefault(places[run.folder].split, []).append(run)
    if len(runs) + len(data) > 1 and None in runs and not source.is_file_list:
        runs.setdefault(OTHER, []).extend(runs.pop(None))
    splits: dict[str | None, DataSplit | MediaSplit] = {name: DataSplit("table", own) for name, own in data.items()}
    splits |= {name: MediaSplit(own, places) for name, own in runs.items()}
    unused = [found.listed.path for found in contents.metadata if found.listed.folder not in tables]
    return Division(splits, data.keys() - {place.split for place in places.values()}, unused)


def _topmost(tables: Sequence[DetectedFile]) -> dict[str, DetectedFile]:
    """By folder, the metadata tables that lie below no other. JSONL wins over CSV."""
    kept: dict[str, DetectedFile] = {}
    for found in sorted(tables, key=lambda found: (found.listed.rank, found.listed.folder, -len(found.listed.path))):
        if not found.listed.folder.startswith(tuple(kept)):
            kept[found.listed.folder] = found
    return kept
