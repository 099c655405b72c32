"""What the layouts of picture datasets share: reading their lists, and matching those with the pictures."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeVar

from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.dataset.dataset import Dataset
from batchline.formats import folder as media_folder
from batchline.formats.file_index import ListedRun
from batchline.layouts.base import FileView
from batchline.storage.paths import PathIds, Paths, pack

_Listed = TypeVar("_Listed")


def undoubled(files: FileView, folder: str) -> str:
    """`folder`, or the folder of the same name inside it, which unpacking into a folder of its own leaves."""
    inner = folder + folder[folder.rfind("/", 0, -1) + 1 :]
    return inner if files.exists(inner) else folder


def read_list(files: FileView, path: str, names: Sequence[str] | None = None) -> dict[str, Any]:
    """The columns of a CSV file, or of a list that blanks divide. `names` is for one without a header."""
    from batchline.formats.tables.text import read_columns

    return read_columns(files.file(path), names, delimiter=None if path.endswith(".csv") else " ")


def looked_up(files: FileView, path: str, found: dict[str, _Listed], keys: Iterable[str]) -> list[_Listed]:
    """What the list at `path` says of each key. Raises if it lacks one."""
    try:
        return list(map(found.__getitem__, keys))
    except KeyError as error:
        raise Error(
            f"{files.location(path)} has no line for {error.args[0]}, so it is incomplete or belongs to another copy "
            "of the dataset. Mend it, or download it again."
        ) from None


def distinct_names(names: dict[str, str]) -> list[str]:
    """The names of classes, by their ids. Those that two classes share, such as "crane", gain their ids."""
    counts = Counter(names.values())
    return [name if counts[name] == 1 else f"{name} ({key})" for key, name in names.items()]


def incomplete(files: FileView, folder: str, lacking: str, says: str) -> Error:
    """The error for a folder that lacks a picture or a class which the list `says` names."""
    return Error(
        f"{files.location(folder)} is incomplete: it lacks {lacking}, which {says} names. Unpack or download it "
        'again. To open what is there by its folders alone, pass format="folder".'
    )


def listed_images(files: FileView, folder: str, names: Sequence[str], says: str) -> Column:
    """The pictures that the list `says` names, by paths that count from `folder`. Raises if one is missing."""
    if not names:
        raise Error(f"{files.location(says)} names no pictures for this split. Mend it, or download it again.")
    start = len(files.root + folder)
    there = {run.folder[start:] + name for run in picture_runs(files, folder) for name in run.names}
    if not there.issuperset(names):
        raise incomplete(files, folder, next(name for name in names if name not in there), says)
    return files.media([folder + name for name in names], "image")


def listed_rows(files: FileView, folder: str, names: Sequence[str], says: str, **fields: Any) -> Dataset:
    """One row for each of `listed_images`, with its name as its id."""
    return Dataset({"image": listed_images(files, folder, names, says), **fields}, ids=PathIds(Paths(pack(names))))


def picture_runs(files: FileView, folder: str) -> list[ListedRun]:
    """The pictures below `folder`, by the folders that they lie in. Millions take no work each."""
    runs = (run for run in files.index.walk(files.root + folder) if run.kind == "image")
    return sorted(runs, key=lambda run: (run.folder, run.first))


def inner_folders(files: FileView, folder: str, runs: Iterable[ListedRun]) -> list[str]:
    """The folder of each run, counted from `folder`."""
    return [run.folder[len(files.root + folder) :] for run in runs]


def folder_rows(files: FileView, folder: str, runs: Sequence[ListedRun], split: str, **fields: Any) -> Dataset:
    """One row for each picture of `picture_runs`. Ids begin with `split`, whatever the folder is called."""
    places = zip(runs, inner_folders(files, folder, runs), strict=True)
    ids = PathIds(Paths(b"".join(pack(run.names, f"{split}/{inner}") for run, inner in places)))
    return Dataset({**media_folder.open(runs, files.location(folder)).columns, **fields}, ids=ids)


def check_all_there(files: FileView, folder: str, runs: Collection[ListedRun], path: str) -> None:
    """Raise if the list at `path`, whose lines begin with a picture's path, is longer than `runs`."""
    if files.text(path).strip().count("\n") >= sum(run.length for run in runs):
        places = zip(runs, inner_folders(files, folder, runs), strict=True)
        there = {inner + name.rpartition(".")[0] for run, inner in places for name in run.names}
        for name in (line.split()[0] for line in files.lines(path)):
            if name not in there and name.rpartition(".")[0] not in there:
                raise incomplete(files, folder, name, path)
