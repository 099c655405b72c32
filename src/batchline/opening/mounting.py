"""Where an archive's members appear among the files of a source."""

import posixpath
from itertools import takewhile
from typing import TYPE_CHECKING

from batchline.formats.split_names import split_in
from batchline.opening import names
from batchline.opening.recognition import ZIP, Verdict

if TYPE_CHECKING:
    from batchline.storage.archives import Archive


def mount(verdict: Verdict, is_alone: bool) -> "Archive":
    """Open an archive as if it had been unpacked where it lies, without its wrapping folders.

    Beside others, it keeps its own name where that tells a class or a split, as in cat.tar or train.zip.
    """
    archive, folder = _open(verdict), verdict.stored.folder
    folders = {posixpath.dirname(path) for path in archive.visible if not names.is_document(path)}
    common = posixpath.commonpath(list(folders)).split("/") if folders else []
    wrappers = list(takewhile(lambda name: name and not names.plain_split(name), common))
    archive.stored_as = "".join(f"{name}/" for name in wrappers)
    tops = {f"{inner}/"[len(archive.stored_as) :].partition("/")[0] for inner in folders}
    stem = posixpath.splitext(posixpath.basename(verdict.file.path))[0]
    tells_more = not any(map(names.plain_split, tops)) and (tops == {""} or split_in(stem) is not None)
    archive.shown_as = f"{folder}{stem}/" if tells_more and not is_alone and archive.visible != [stem] else folder
    return archive


def _open(verdict: Verdict) -> "Archive":
    if verdict.kind == ZIP:
        from batchline.storage.zips import Zip

        return Zip(verdict.file)
    from batchline.storage.archives import Archive

    return Archive(verdict.file)
