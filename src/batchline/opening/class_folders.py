"""The classes that folders of media stand for. No label is made up: folders that may mean something else raise."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from batchline.codecs.media import kind_by_name
from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.core.system import join
from batchline.formats.detection import suffix_of
from batchline.formats.labels import class_column, shared_classes
from batchline.formats.split_names import evident_splits, split_words
from batchline.opening.folder_roles import MEDIA_FOLDER, FolderPaths, are_classes
from batchline.opening.sources import Advisor, ExpandedSource
from batchline.opening.splitting import MediaSplit, common_length
from batchline.storage.trees import DiskTree, folder_names

LEVELS_ABOVE = 3  # how far above a source the folder of its split is looked for
MOST_SPLITS = 16

# Folders that only cut a long list of files into pieces.
_PIECE_FOLDER = re.compile(r"(.*[-_ ])?(fold|part|batch|shard|chunk|subset|images|imgs)[-_ ]?\d+", re.IGNORECASE)


def folder_labels(
    advisor: Advisor,
    split: MediaSplit,
    others: Sequence[MediaSplit],
    beside: Callable[[set[str]], list[set[str]]],
    is_trusted: bool,
) -> Column | None:
    """The label of each file of `split`, or None if its folders are no classes.

    Args:
        advisor: For messages.
        split: The files.
        others: The source's other splits.
        beside: Gives the class folders of each split that lies beside the source, from the names of those inside.
        is_trusted: Whether the user has said that the folders are classes.
    """
    source, everyone = advisor.source, [_paths(each, is_trusted) for each in (split, *others)]
    if not (own_names := {name for path in everyone[0].values() for name in path}):
        return None
    outside = beside(own_names)
    known = set().union(*map(_branches, everyone), *outside)
    depths = [_class_depth(paths, known) for paths in everyone]
    paths, depth = everyone[0], depths[0]
    if depth is None:
        return None
    if not is_trusted and not are_classes(advisor, split, paths, depth):
        return None
    if any(len(path) <= depth for path in paths.values()):
        if source.is_file_list:
            return None
        raise _strays(source, split, paths, depth)
    names = [_names_at(each, at) for each, at in zip(everyone, depths, strict=True) if at is not None]
    codes = {name: code for code, name in enumerate(shared_classes(names[0], names[1:] + outside))}
    own = np.array([codes[paths[run.folder][depth]] for run in split.media], np.min_scalar_type(len(codes)))
    return class_column(list(codes), own.repeat([run.length for run in split.media]))


def _paths(split: MediaSplit, is_trusted: bool) -> FolderPaths:
    """The folders on the way to each of the split's, but for that which names the split."""
    places = {run.folder: split.places[run.folder] for run in split.media}
    shared = common_length([place.above for place in split.places.values() if place.split])
    paths = {folder: place.above[shared:] + place.below for folder, place in places.items()}
    depth = common_length(paths.values())
    names = _names_at(paths, depth)
    if not is_trusted and names and all(map(_PIECE_FOLDER.fullmatch, names)):
        return {folder: path[:depth] + path[depth + 1 :] for folder, path in paths.items()}
    return paths


def _names_at(paths: FolderPaths, depth: int) -> set[str]:
    return {path[depth] for path in paths.values() if len(path) > depth}


def _branches(paths: FolderPaths) -> set[str]:
    """The first folders that lie side by side."""
    names = _names_at(paths, common_length(paths.values()))
    return names if len(names) > 1 and not any(MEDIA_FOLDER.fullmatch(name.lower()) for name in names) else set()


def _class_depth(paths: FolderPaths, known: set[str]) -> int | None:
    """Where in the paths the classes are. A lone folder is one only if another split has it among its classes."""
    shared, first = common_length(paths.values()), next(iter(paths.values()))
    own = _branches(paths)
    lone = next((depth for depth in range(shared) if first[depth] in known - own), None)
    return lone if lone is not None else shared if _names_at(paths, shared) else None


def _strays(source: ExpandedSource, split: MediaSplit, paths: FolderPaths, depth: int) -> Error:
    outside = [run for run in split.media if len(paths[run.folder]) <= depth]
    count, first = sum(run.length for run in outside), outside[0].first
    loose, nested = (source.below(outside[0].folder + glob) for glob in (f"*{posixpath.splitext(first)[1]}", "*/*"))
    return Error(
        f"{source.name} holds {count:,} media files outside any class folder, such as {first}, and "
        f"{sum(run.length for run in split.media) - count:,} inside one. Open those inside with bl.open({nested!r}), "
        f"or those outside with bl.open({loose!r})."
    )


def splits_beside(location: str) -> list[str]:
    """The same file or folder in each other split, where a local path is one split or lies in one.

    data/val/images gives data/train/images, and val.csv gives train.csv.
    """
    tail = ""
    for level in range(LEVELS_ABOVE if os.path.exists(location) else 0):
        location, name = os.path.split(location)
        suffix = suffix_of(name) if level == 0 and os.path.isfile(join(location, name)) else ""
        if level == 0 or split_words(name):
            stems = dict(_stems(folder_names(location, None if split_words(name) else MOST_SPLITS), suffix))
            evident = evident_splits({*stems.values()})
            own = stems.get(name) or stems.get(f"{name}/")
            if len(set(evident.values())) > 1 or ("train" in evident.values() and len(stems) <= MOST_SPLITS):
                chosen = (each for each, stem in stems.items() if stem in evident or len(stems) <= MOST_SPLITS)
                found = (join(location, each.rstrip("/") + tail) for each in chosen if stems[each] != own)
                return sorted(filter(os.path.exists, found))
        tail = f"/{name}{tail}"
    return []


def _stems(names: Iterable[str], suffix: str) -> Iterator[tuple[str, str]]:
    """The files with this suffix, or else the folders and archives, each with its name less that suffix."""
    archives = (".tar", ".zip")
    for name in names:
        own = "" if name[-1] == "/" else suffix_of(name)
        if (own == suffix and (own or name[-1] == "/")) or (
            {own, suffix} <= {"", *archives} and (own or name[-1] == "/")
        ):
            yield name, name[: name.lower().rfind(own)] if own and own in name.lower() else name.rstrip("/")


def class_folders_at(location: str, own: set[str]) -> set[str]:
    """The first folders of media that lie side by side below a folder on disk. Those in `own` are taken on trust."""
    names = {name[:-1] for name in folder_names(location) if name[-1] == "/"}
    names = {name for name in names if name in own or _holds_media(join(location, name))}
    if len(names) == 1 and not os.path.islink(inner := join(location, min(names))):
        return class_folders_at(inner, own)
    return set() if any(MEDIA_FOLDER.fullmatch(name.lower()) for name in names) else names


def class_folders_in(split: MediaSplit) -> set[str]:
    """The first folders that lie side by side in a split that has been listed."""
    return _branches(_paths(split, False))


def _holds_media(location: str) -> bool:
    return any(kind_by_name(name) for run in DiskTree(location).walk() for name in run.names)
