"""Where an archive's members appear among a source's files, and whether they lie there unpacked already."""

import io
import os
import posixpath
from collections.abc import Callable, Iterable
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from batchline.codecs.media import kind_by_name
from batchline.core.errors import Error
from batchline.formats.detection import (
    DetectedFile,
    is_document,
)
from batchline.formats.split_names import plain_split, split_in
from batchline.storage import cache
from batchline.storage.compression import CHUNK_BYTES, TAR, Unpacked
from batchline.storage.paths import Paths, pack
from batchline.storage.trees import Run, Tree, common_folder, is_hidden, runs_of

if TYPE_CHECKING:
    from batchline.storage.archives import Archive

COMPARED_SIZES = 1000  # of an archive's members, with those of their unpacked copies
FIRST_MEMBERS_BYTES = 1 << 20


class Surroundings(NamedTuple):
    """The files around an archive, by their paths in the source."""

    names: Callable[[str], set[str]]  # of what a folder holds
    size: Callable[[str], int | None]
    location: Callable[[str], str]  # for messages


class MountedArchive(NamedTuple):
    """An open archive, with its members where unpacking would put them."""

    archive: "Archive"
    runs: list[Run]
    wrapper: str  # the folders around all that it holds


class _UnpackedCopy(NamedTuple):
    place: str  # the folder into which an archive was unpacked
    wrapper: str  # the archive's own folders that were dropped
    missing: list[Run]


def mount(found: DetectedFile, around: Surroundings) -> MountedArchive | None:
    """Open an archive. None if it has been unpacked where it lies; one that has been unpacked in part raises."""
    may_pass = not found.listed.is_named
    if may_pass and _is_unpacked_stream(around, found):
        return None
    archive = _open(found)
    members = list(archive.walk())
    if may_pass and _is_unpacked(around, found, members, partial(size_in, archive)):
        return None
    top = archive.shown_as = _mount_point(found, members)
    return MountedArchive(archive, [Run(top + folder, names) for folder, names in members], top + _wrapper(members))


def size_in(tree: Tree, path: str) -> int | None:
    """A file's size, if it is there."""
    return file.size if (file := tree.file(path)) else None


def _is_unpacked_stream(around: Surroundings, found: DetectedFile) -> bool:
    """`_is_unpacked` for a compressed tar, without keeping a second copy that could fill the disk."""
    if found.kind != TAR or not isinstance(found.file, Unpacked):
        return False
    from batchline.storage import tar

    if not _copy_of(around, found, _visible_runs(tar.first_members(found.file.head(FIRST_MEMBERS_BYTES)).names)):
        return False
    sizes = _streamed_sizes(found.file)
    return _is_unpacked(around, found, _visible_runs(sizes), sizes.__getitem__)


def _copy_of(around: Surroundings, found: DetectedFile, members: list[Run]) -> _UnpackedCopy | None:
    """Where most of the members lie unpacked, if any do."""
    best, most = None, sum(len(run.names) for run in members)
    for place in (found.listed.folder, f"{found.listed.folder}{_stem(found)}/"):
        names = around.names(place) - {found.listed.name}
        for wrapper in dict.fromkeys(("", _wrapper(members))) if names else ():
            missing = []
            for folder, own in members:
                top, slash, _ = (inner := folder[len(wrapper) :]).partition("/")
                there = around.names(place + inner) if top + slash in names else set() if inner else names
                absent = [name for name in own if name not in there] if there else own
                missing += [Run(folder, absent)] if absent else []
            if (count := sum(len(run.names) for run in missing)) < most:
                best, most = _UnpackedCopy(place, wrapper, missing), count
    return best


def _is_unpacked(
    around: Surroundings, found: DetectedFile, members: list[Run], size_of: Callable[[str], int | None]
) -> bool:
    """Whether all that an archive holds lies beside it. Raises if only some does."""
    if (copy := _copy_of(around, found, members := _without_documents(members))) is None:
        return False
    if copy.missing:
        problem = f"lacks {copy.missing[0].folder}{copy.missing[0].names[0]}"
    else:
        paths = [folder + name for folder, names in members for name in names]
        sample = {path: copy.place + path[len(copy.wrapper) :] for path in paths[:: len(paths) // COMPARED_SIZES + 1]}
        if not (changed := next((path for path, own in sample.items() if around.size(own) != size_of(path)), None)):
            return True
        problem = f"has another {changed}"
    inner = around.location(copy.place + _wrapper(members)[len(copy.wrapper) :])
    is_own_folder = inner != around.location(found.listed.folder) and os.path.isdir(inner)
    other = f"the copy as it is with bl.open({inner!r})" if is_own_folder else "move it away to open the rest"
    raise Error(
        f"The copy of {found.file.name} that lies beside it {problem}, so it is incomplete or has been changed. "
        f"Open the archive with bl.open({found.file.name!r}), or {other}."
    )


def _open(found: DetectedFile) -> "Archive":
    if found.kind == TAR:
        from batchline.storage.archives import Archive

        return Archive(found.file)
    from batchline.storage.zips import Zip

    return Zip(found.file)


def _mount_point(found: DetectedFile, members: list[Run]) -> str:
    """An archive gets a folder of its own name if it has no folders, or if only that name tells its split."""
    folder, stem = found.listed.folder, _stem(found)
    inner = _data_folders(members)
    depth = common_folder(inner).count("/") + 1
    names = {name for each in inner for name in each.split("/")[:depth]}
    tells_split = split_in(stem) and not any(name == stem or plain_split(name) for name in names)
    return f"{folder}{stem}/" if (inner == {""} or tells_split) and members != [Run("", [stem])] else folder


def _wrapper(members: list[Run]) -> str:
    """The folders that hold all of an archive but its documents, down to the first that names a split."""
    common = common_folder(_data_folders(members)).split("/")[:-1]
    return "".join(f"{name}/" for name in takewhile(lambda name: not plain_split(name), common))


def _stem(found: DetectedFile) -> str:
    return posixpath.splitext(posixpath.basename(found.file.path))[0]


def _data_folders(members: list[Run]) -> set[str]:
    """The folders that hold more than documents, or else all."""
    found = {folder for folder, names in members if any(kind_by_name(name) or not is_document(name) for name in names)}
    return found or {run.folder for run in members}


def _without_documents(members: list[Run]) -> list[Run]:
    """Leave out the READMEs and the like at an archive's top, which say nothing about whether its data is there."""
    top = common_folder(_data_folders(members))
    runs = (
        run._replace(names=[name for name in run.names if kind_by_name(name) or not is_document(name)])
        if top.startswith(run.folder) or not run.folder.startswith(top)
        else run
        for run in members
    )
    return [run for run in runs if run.names] or members


def _normal(name: str) -> str:
    return posixpath.normpath(f"/{name}").lstrip("/")


def _visible_runs(names: Iterable[str]) -> list[Run]:
    paths = (path for path in map(_normal, names) if path and not any(map(is_hidden, path.split("/"))))
    return list(runs_of(sorted(paths)))


def _streamed_sizes(file: Unpacked) -> dict[str, int]:
    """The size of each member of a compressed tar, which is read through and not kept."""
    found = cache.arrays("member-sizes", file.identity, partial(_scan_stream, file), source=file.name)
    return dict(zip(Paths(found["names"].tobytes()).all(), found["sizes"].tolist(), strict=True))


def _scan_stream(file: Unpacked) -> cache.Arrays:
    import tarfile

    try:
        with tarfile.open(fileobj=_ChunkReader(file), mode="r|") as archive:
            sizes = {_normal(member.name): member.size for member in archive if member.isfile()}
    except tarfile.TarError as error:
        raise Error(
            f"{file.name} is an incomplete or damaged tar ({error}). Download it again, or move it away."
        ) from error
    return {"names": np.frombuffer(pack(sizes), np.uint8), "sizes": np.array(list(sizes.values()), np.int64)}


class _ChunkReader(io.RawIOBase):
    def __init__(self, file: Unpacked) -> None:
        self.chunks, self.rest = (chunk for chunk, _ in file.chunks(CHUNK_BYTES) if chunk), memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self.rest = self.rest or memoryview(next(self.chunks, b""))
        size = min(len(buffer), len(self.rest))
        buffer[:size], self.rest = self.rest[:size], self.rest[size:]
        return size
