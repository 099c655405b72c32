"""Media files, one a row."""

from collections.abc import Sequence
from itertools import groupby

from batchline.codecs.media import MEDIA
from batchline.core.column import Column
from batchline.core.errors import Error, unknown_name
from batchline.core.views import Concat
from batchline.dataset.dataset import Dataset
from batchline.formats.file_index import ListedRun, paths_of
from batchline.storage.paths import PathIds, Paths, pack, without_extension


def of_kind(runs: Sequence[ListedRun], name: str, media: str | None) -> Sequence[ListedRun]:
    """The runs that the option `media=` chooses. `name` is the source's path or URL, for messages."""
    if media is not None and media not in MEDIA:
        raise unknown_name("kind of media", media, MEDIA)
    chosen = [_without_originals(run) for run in runs if media in (None, run.kind)]
    if not chosen and media == "audio":  # the sound of videos
        chosen = [run._replace(kind="audio") for run in runs if run.kind == "video"]
    if not chosen:
        raise Error(f"{name} holds no {media} files. Leave out media=.")
    return chosen


def _without_originals(run: ListedRun) -> ListedRun:
    """Leave out each m4a file that has a converted copy beside it, which would be the same recording twice."""
    if run.kind != "audio" or b".m4a\0" not in run.paths.lower():
        return run
    copies = {without_extension(name) for name in run.names if not name.lower().endswith(".m4a")}
    return run.with_names([name for name in run.names if name[-4:].lower() != ".m4a" or name[:-4] not in copies])


def open(runs: Sequence[ListedRun], name: str, wrapper: str = "", *, media: str | None = None) -> Dataset:
    """A row for each file, with one field for each kind of media.

    Args:
        runs: The files.
        name: The source's path or URL, for messages.
        wrapper: The top folders of an archive, such as "pets/". A row's id is its path without them.
        media: The one kind to keep, such as "image".
    """
    runs = of_kind(runs, name, media)
    by_kind = {kind: own for kind in MEDIA if (own := [run for run in runs if run.kind == kind])}
    paths = {kind: paths_of(own) for kind, own in by_kind.items()}
    first, *others = paths
    for other in others:
        _check_pairs({first: paths[first], other: paths[other]}, name)
    columns = {kind: _column(kind, own, paths[kind]) for kind, own in by_kind.items()}
    return Dataset(columns, ids=PathIds(without_wrapper(paths[first], wrapper)))


def without_wrapper(paths: Paths, wrapper: str) -> Paths:
    """The paths without the prefix `wrapper`, such as "pets/", where they have it."""
    return Paths((b"\0" + paths.data).replace(b"\0" + pack([wrapper])[:-1], b"\0")[1:]) if wrapper else paths


def _column(kind: str, runs: list[ListedRun], paths: Paths) -> Column:
    decoded = MEDIA[kind].column
    if all(run.tree is runs[0].tree for run in runs):
        return decoded(runs[0].tree.blobs(paths))
    return Concat([decoded(tree.blobs(paths_of(own))) for tree, own in groupby(runs, lambda run: run.tree)])


def _check_pairs(by_kind: dict[str, Paths], name: str) -> None:
    one, other = (list(map(without_extension, paths.all())) for paths in by_kind.values())
    if one != other:
        held = " and ".join(f"{len(paths):,} {kind} files (such as {paths[0]})" for kind, paths in by_kind.items())
        choices = " or ".join(f'media="{kind}"' for kind in by_kind)
        raise Error(f"{name} holds {held}, whose names do not pair up. Choose one kind with {choices}, or with a glob.")
