"""The other splits that lie beside one that is opened alone, so that data/val is numbered like data/train."""

import os
from contextlib import suppress

from batchline.formats.folder import kind_by_name
from batchline.formats.split_names import split_in
from batchline.opening import names
from batchline.storage.trees import DiskTree, is_hidden


def other_splits(location: str) -> list[str]:
    """The files or folders beside `location` whose names differ from it only in their split and numbers."""
    parent, own = os.path.split(location)
    if split_in(own) is None:
        return []
    try:
        beside = sorted(os.listdir(parent))
    except OSError:
        return []
    alike = (name for name in beside if split_in(name) not in (None, split_in(own)) and not is_hidden(name))
    return [os.path.join(parent, name) for name in alike if names.pattern(name) == names.pattern(own)]


def class_folders(root: str, own: set[str]) -> set[str]:
    """The classes that the other splits' folders add to `own`, if they share any."""
    found: set[str] = set()
    for sibling in other_splits(root) if own else ():
        with suppress(OSError), os.scandir(sibling) as entries:
            theirs = {entry.name for entry in entries if entry.is_dir() and not is_hidden(entry.name)}
            if theirs & own:
                found |= {name for name in theirs - own if _holds_media(os.path.join(sibling, name))}
    return found


def _holds_media(location: str) -> bool:
    return any(kind_by_name(name) for run in DiskTree(location).walk() for name in run.names)
