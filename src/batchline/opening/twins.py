"""Data that a source holds twice: packed beside unpacked, downloaded again, or copied into itself."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from batchline.core.errors import Error
from batchline.formats.detection import (
    DetectedFile,
    FormatDetector,
    ListedFile,
    is_document,
    shapes,
)
from batchline.formats.file_index import ListedRun, paths_of
from batchline.formats.folder import without_wrapper
from batchline.formats.split_names import split_in
from batchline.storage import cache
from batchline.storage.compression import CHUNK_BYTES, StreamError, Unpacked, plain_name
from batchline.storage.files import File
from batchline.storage.trees import common_folder

COMPARED_BYTES = 1 << 20
COPY_MARK = re.compile(r"(?: ?\(\d+\)| copy(?: \d+)?| - Copy)(?=(?:\.[^/ ]+)?$)")


def without_twins(files: list[ListedFile], detector: FormatDetector) -> list[ListedFile]:
    """Leave out each compressed file beside its whole unpacked copy, and each second download."""
    paths = {file.path for file in files}
    if len(paths) == len(files) and len(set(shapes(paths))) == 1:  # one series of shards
        return files
    keys = [(file.rank, twin_key(file.path)) for file in files]
    plainest: dict[tuple[int, str], ListedFile] = {}
    for key, file in zip(keys, files, strict=True):
        if key not in plainest or len(file.path) < len(plainest[key].path):
            plainest[key] = file
    kept = []
    for key, file in zip(keys, files, strict=True):
        if plainest[key] is not file:
            if not is_document(file.path):
                _check_same_size(detector.detect(plainest[key]), detector.detect(file))
        elif not _is_second_download(file, plainest):
            kept.append(file)
    return kept


def twin_key(path: str) -> str:
    """The same for a compressed file and its unpacked copy, which archivers may rename or give a folder of its own."""
    folder, _, name = plain_name(path).replace(".idx", "-idx").rpartition("/")
    return folder if folder.rpartition("/")[2] == name else f"{folder}/{name}" if folder else name


def _check_same_size(copy: DetectedFile, twin: DetectedFile) -> None:
    if twin.fault:  # a bad download tells nothing about the good file beside it
        return
    if isinstance(twin.file, Unpacked) and twin.file.codec == "gzip" and not isinstance(copy.file, Unpacked):
        packed = twin.file.source  # which ends in its content's size, unless it is made of several streams
        if int.from_bytes(packed.peek(packed.size - 4, 4), "little") == copy.file.size % (1 << 32):
            return
    try:
        sizes = _content_size(copy.file), _content_size(twin.file)
    except StreamError:
        return
    if sizes[0] != sizes[1]:
        raise Error(
            f"{copy.file.name} holds {sizes[0]:,} bytes and its twin {twin.file.name} {sizes[1]:,}, so one is "
            f"incomplete or has been changed. Move one away, or open one: bl.open({twin.file.name!r})."
        )


def _content_size(file: File) -> int:
    """Without keeping an unpacked copy."""
    if not isinstance(file, Unpacked):
        return file.size

    def count() -> cache.Arrays:
        return {"size": np.array(sum(len(chunk) for chunk, _ in file.chunks(CHUNK_BYTES)))}

    return int(cache.arrays("unpacked-size", file.identity, count, source=file.name)["size"])


def _is_second_download(file: ListedFile, by_key: dict[tuple[int, str], ListedFile]) -> bool:
    """Whether this is "x (1).bin", and repeats the "x.bin" beside it."""
    name = COPY_MARK.sub("", file.path) if "(" in file.path or " " in file.path else file.path
    if name == file.path or file.is_named or not (original := by_key.get((file.rank, twin_key(name)))):
        return False
    one, other = file.tree.file(file.path), original.tree.file(original.path)
    if one is None or other is None or one.size != other.size:
        return False
    return one.head(COMPARED_BYTES) == other.head(COMPARED_BYTES)


def without_inner_copy(media: list[ListedRun]) -> list[ListedRun]:
    """Some archives hold everything twice: in flowers/, and again in flowers/flowers/."""
    top = common_folder([run.folder for run in media])
    tops = Counter(run.folder[len(top) :].partition("/")[0] for run in media)
    for inner in (f"{top}{name}/" for name, count in tops.items() if 2 * count == len(media) and "" not in tops):
        outer = [run for run in media if not run.folder.startswith(inner)]
        if any(run.folder == inner for run in media):
            continue
        copies = paths_of(run for run in media if run.folder.startswith(inner))
        if without_wrapper(copies, inner).data == without_wrapper(paths_of(outer), top).data:
            return outer
    return media


def refuse_repacked(media: Sequence[ListedRun]) -> None:
    """Raise if an archive's media lie beside it in other folders, into which they were sorted."""
    loose = [run for run in media if run.tree.source is None]
    if not loose or len(loose) == len(media):
        return
    names = {(split_in(run.folder), name) for run in loose for name in run.names}
    packed: dict[File, bool] = {}
    for run in media:
        if (archive := run.tree.source) and packed.get(archive := archive.outermost, True):
            split = split_in(run.folder)
            packed[archive] = all((split, name) in names for name in run.names)
    for archive in (archive for archive, is_repeated in packed.items() if is_repeated):
        raise Error(
            f"Every file in {archive.name} is named like one that lies unpacked beside it, in another folder. Open it "
            f"alone with bl.open({archive.name!r}). To open the rest, move it away, or unpack it if it is more data."
        )
