"""Making an export appear whole or not at all, and replacing an earlier one without touching anything else."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path

from batchline.core.errors import Error
from batchline.exporting.names import METADATA
from batchline.formats import description
from batchline.formats.description import NAME, UNFINISHED
from batchline.storage.files import DiskFile

STAGING = ".batchline-partial"


@contextmanager
def staged(out: Path, *, overwrite: bool, sources: Set[str]) -> Iterator[Path]:
    """Yield a hidden folder to fill. Its content becomes that of `out` if the block succeeds.

    Only an earlier export's files are deleted, and none in `sources`: the real paths of files, and of their folders.
    """
    try:
        place = Path(os.path.realpath(out))
        is_new = not place.exists()
        # A folder that exists may be a mount point or someone's working folder, so it is filled, not replaced.
        staging = place.with_name(f".{place.name[:50]}{STAGING}") if is_new else place / STAGING
        if not is_new:
            _check_usable(place, overwrite)
        with _claimed(staging, out):
            doomed = [] if is_new else _clear_way(place, overwrite, sources)
            yield staging
            if is_new:
                (staging / UNFINISHED).unlink()
                staging.rename(place)
            else:
                _move_in(staging, place, doomed)
    except OSError as error:
        raise Error(
            f"{out} cannot be written: {error.strerror or error}. Make room there, or export to another folder."
        ) from error


def _check_usable(out: Path, overwrite: bool) -> None:
    if not out.is_dir():
        raise Error(f"{out} is a file, and an export is a folder. Choose another name.")
    ours = {STAGING, UNFINISHED, *(path.split("/")[0] for path in _interrupted(out))}
    if not overwrite and any(name not in ours for name in os.listdir(out)):
        raise Error(
            f"{out} is not empty. Choose a new folder, or pass --overwrite (overwrite=True) to replace "
            "an earlier export in it."
        )


@contextmanager
def _claimed(staging: Path, out: Path) -> Iterator[None]:
    """Hold the staging folder, empty of what a killed export left, and remove it afterwards."""
    staging.mkdir(parents=True, exist_ok=True)
    with open(staging / UNFINISHED, "ab") as marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"Another export to {out} is running. Wait for it, or choose another folder.") from None
        try:
            _empty(staging)
            yield
        finally:
            with suppress(OSError):
                _empty(staging)  # the marker goes last, in case this too is cut short
            shutil.rmtree(staging, ignore_errors=True)


def _empty(staging: Path) -> None:
    for path in staging.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != UNFINISHED:
            path.unlink()


def _clear_way(out: Path, overwrite: bool, sources: Set[str]) -> list[str]:
    """The files in `out` that are to go: an earlier export's, as its own records list them."""
    doomed = _interrupted(out)
    if overwrite:
        for record in [*out.glob(NAME), *out.glob(f"*/{NAME}")]:
            prefix = "" if record.parent == out else f"{record.parent.name}/"
            with suppress(Error, OSError, ValueError, AttributeError):  # what cannot be told to be ours stays
                doomed.extend(prefix + path for path in _exported_files(record))
    for path in doomed:
        place = f"{out}/{path}"
        if (place in sources or os.path.dirname(place) in sources) and os.path.lexists(place):
            raise _would_destroy(out, path, "the dataset is read from")
    return doomed


def _exported_files(record: Path) -> Iterator[str]:
    files = description.read(DiskFile(record)).files
    yield from (record.name, *files)
    if METADATA in files:
        with open(record.with_name(METADATA), "rb") as lines:
            for line in lines:
                yield from (str(value) for key, value in json.loads(line).items() if key.endswith("file_name"))


def _interrupted(out: Path) -> list[str]:
    """The files that an export was deleting and moving in when it was killed."""
    journal = out / UNFINISHED
    return journal.read_text(errors="surrogateescape").split("\0") if journal.is_file() else []


def _move_in(staging: Path, out: Path, doomed: list[str]) -> None:
    new = [path for path in _files_under(staging) if path != UNFINISHED]
    folders = {os.path.dirname(path) for path in new}
    for folder in folders - _real_folders(out, folders):
        raise Error(f"{out / folder} is a link or a file, where the export needs a folder. Move it away.")
    for path in sorted(set(new) - set(doomed)):
        if os.path.lexists(f"{out}/{path}"):
            raise _would_destroy(out, path, "no earlier export lists as its own")
    # While the journal is there, `bl.open` refuses the folder, and the next export knows what to clear.
    # A split's folder can be opened on its own, so each that is about to change is marked as well.
    splits = {os.path.dirname(path) for path in [*doomed, *new] if os.path.basename(path) in (NAME, UNFINISHED)}
    marks = [f"{split}/{UNFINISHED}" for split in _real_folders(out, splits - {""}) if (out / split).is_dir()]
    journal = staging / "journal"
    journal.write_text("\0".join([*doomed, *new, *marks]), errors="surrogateescape")
    journal.replace(out / UNFINISHED)
    for mark in marks:
        with suppress(FileExistsError):
            (out / mark).touch(exist_ok=False)  # which follows no link
    _delete(out, [path for path in doomed if path not in marks])
    _merge(staging, out)
    _delete(out, marks)
    (out / UNFINISHED).unlink()


def _files_under(root: Path) -> Iterator[str]:
    for folder, _, names in os.walk(root):
        prefix = "" if folder == str(root) else f"{os.path.relpath(folder, root)}/"
        yield from (prefix + name for name in names)


def _real_folders(out: Path, folders: Iterable[str]) -> set[str]:
    """Those that lead nowhere but into `out`, and that are folders if they are there."""
    places = {folder: out / folder for folder in folders if not os.path.isabs(folder)}
    return {folder for folder, place in places.items() if os.path.realpath(place) == str(place) and not place.is_file()}


def _would_destroy(out: Path, path: str, why_kept: str) -> Error:
    return Error(f"Exporting to {out} would destroy {path}, which {why_kept}. Choose a new folder.")


def _delete(out: Path, paths: list[str]) -> None:
    folders = _real_folders(out, {os.path.dirname(path) for path in paths})
    for path in paths:
        if os.path.dirname(path) in folders and os.path.isfile(place := f"{out}/{path}"):
            os.unlink(place)
    for folder in sorted(folders - {""}, reverse=True):
        with suppress(OSError):  # it still holds files that are not ours
            (out / folder).rmdir()


def _merge(source: Path, target: Path) -> None:
    for path in source.iterdir():
        if path.is_dir() and (target / path.name).is_dir():
            _merge(path, target / path.name)
        elif path.name != UNFINISHED:
            path.replace(target / path.name)
