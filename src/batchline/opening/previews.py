"""Telling what was made from a dataset and left beside it, such as a contact sheet or an export, from the data."""

import posixpath
from collections.abc import Callable, Iterable

from batchline.formats.folder import Group
from batchline.opening import names
from batchline.opening.recognition import ARCHIVES, Stored, Verdict
from batchline.storage.paths import Paths

FEW_MEDIA = 3
RIVALS_TRIED = 4
ANY_ARRAYS = ("npy", "hdf5", "svhn")  # beside class folders, these hold features, weights or annotations


def are_previews(media: list[Group], others: Iterable[Stored], judge: Callable[[Stored], Verdict]) -> bool:
    """Whether the data is among the `others`. One file of each common extension is looked at."""
    count = sum(group.length for group in media)
    are_few = count <= FEW_MEDIA and len(media) == 1
    are_in_classes = len({group.folder for group in media}) > 1
    for first, *alike in _by_suffix(others)[:RIVALS_TRIED]:
        rival, sample = first.tree.file(first.path), media[0].tree.file(Paths(media[0].paths)[0])
        if not rival or not sample or _annotates(first, media):
            continue
        is_larger = rival.size * (1 + len(alike)) > sample.size * count
        kind = judge(first).kind if is_larger or are_few else None
        if kind in ("table", *ARCHIVES):
            if is_larger and are_few:
                return True
        elif kind and not (are_in_classes and kind in ANY_ARRAYS):
            return True
    return False


def side_exports(
    exports: set[str], media: list[Group], others: list[Stored], judge: Callable[[Stored], Verdict]
) -> tuple[str, ...]:
    """The exported folders that lie inside another dataset, and not where one of its splits would."""
    inside = tuple(exports)
    media = [group for group in media if not group.folder.startswith(inside)]
    others = [stored for stored in others if not stored.folder.startswith(inside)]
    has_media = len(media) > 1 or sum(group.length for group in media) > FEW_MEDIA
    if not has_media and all(judge(alike[0]).kind in (None, "table") for alike in _by_suffix(others)[:RIVALS_TRIED]):
        return ()
    own = {group.folder for group in media} | {stored.folder for stored in others}

    def is_split(export: str) -> bool:
        parent, name = posixpath.split(export.rstrip("/"))
        is_among_own = any(folder.startswith(posixpath.join(parent, "")) for folder in own)
        return is_among_own and names.plain_split(name) is not None

    return tuple(export for export in exports if not is_split(export))


def _by_suffix(files: Iterable[Stored]) -> list[list[Stored]]:
    """The commonest first, without documents."""
    groups: dict[str, list[Stored]] = {}
    for stored in files:
        if not stored.is_named and not names.is_document(stored.path):
            groups.setdefault(names.suffix(stored.path), []).append(stored)
    return sorted(groups.values(), key=len, reverse=True)


def _annotates(stored: Stored, media: list[Group]) -> bool:
    """Whether a file shares its name with a medium, as a mask or an embedding does."""
    stem = posixpath.basename(stored.path).partition(".")[0].encode(errors="surrogateescape") + b"."
    return any(group.paths.startswith(stem) or b"/" + stem in group.paths for group in media)
