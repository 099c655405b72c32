"""Making an export appear whole or not at all, and replacing an earlier one without touching anything else."""

import json
import os
import posixpath
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path

from batchline.core import system
from batchline.core.cache_folder import is_abandoned, is_running, partial_name
from batchline.core.errors import Error
from batchline.core.hashing import digest
from batchline.exporting.folders import METADATA
from batchline.exporting.names import LIST
from batchline.formats import description
from batchline.formats.description import INDEX, NAME, UNFINISHED, Description
from batchline.formats.detection import is_document
from batchline.storage.files import DiskFile
from batchline.storage.trees import DiskTree

STAGING = ".batchline-partial"  # the end of a staging folder's name
MOVING = ".moving"  # in a staging folder, while its files are being moved into place
USUAL_SPLITS = ("train", "val", "test")
_ROW_FILE = re.compile(r"(?:[^/]+/)?([0-9]{5,18})((?:\.[^/]+)?)\.\w+")  # class/row number.field.type


@contextmanager
def staged(out: Path, splits: Collection[str], *, overwrite: bool, sources: Set[str]) -> Iterator[Path]:
    """Yield a hidden folder to fill. Its content becomes that of `out` if the block succeeds.

    `splits` are the subfolders that the export fills, and `sources` the real paths that its rows are read from.
    """
    try:
        place = Path(os.path.realpath(out))
        # A folder that exists may be a mount point or someone's working folder, so it is filled, not replaced.
        if is_new := not place.exists():
            home, prefix = place.parent, f".{place.name[:32]}.{digest(place.name)[:8]}."
        else:
            home, prefix = place, "."
            _check_usable(place, splits, overwrite, sources)
        with _staging_folder(home, prefix, out) as staging:
            yield staging
            if is_new:
                (staging / UNFINISHED).unlink()
                if os.path.isdir(place) and os.listdir(place):
                    raise Error(f"Another export to {out} finished first. Choose another folder.")
                system.rename(staging, place)
            else:
                (staging / MOVING).touch()
                for other in _staging_folders(home, prefix):
                    if other != staging and (other / MOVING).exists():
                        raise _is_taken(out, other)
                _move_in(staging, place, _check_usable(place, splits, overwrite, sources))
    except OSError as error:
        raise Error(
            f"{out} cannot be written: {error.strerror or error}. Make room there, or export to another folder."
        ) from error


@contextmanager
def _staging_folder(home: Path, prefix: str, out: Path) -> Iterator[Path]:
    """A folder of this export's own. It takes no lock, and leaves alone what may be live work on another machine."""
    staging = home / f"{prefix}{partial_name()}{STAGING}"
    for other in _staging_folders(home, prefix):
        if is_running(other):
            raise _is_taken(out, other)
        if is_abandoned(other):
            with suppress(OSError):
                _remove(other.rename(staging))  # were its writer alive after all, it could not publish what is left
    staging.mkdir(parents=True)
    try:
        (staging / UNFINISHED).touch()
        yield staging
    finally:
        with suppress(OSError):
            _remove(staging)


def _staging_folders(home: Path, prefix: str) -> list[Path]:
    pattern = re.compile(rf"{re.escape(prefix)}[0-9a-f-]+{re.escape(STAGING)}")
    return [home / name for name in os.listdir(home) if pattern.fullmatch(name)] if home.is_dir() else []


def _remove(staging: Path) -> None:
    for path in staging.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != UNFINISHED:  # the marker goes last, in case this too is cut short
            path.unlink()
    shutil.rmtree(staging)


def _is_taken(out: Path, staging: Path) -> Error:
    return Error(
        f"Another export to {out} is running. Wait for it, or choose another folder. If none is, delete {staging}."
    )


def _check_usable(out: Path, splits: Collection[str], overwrite: bool, sources: Set[str]) -> list[str]:
    """Raise unless the folder `out` can take an export. Returns the files to delete: those of an earlier one."""
    if not out.is_dir():
        raise Error(f"{out} is a file, and an export is a folder. Choose another name.")
    doomed = _interrupted(out)
    if not overwrite:
        ours = {UNFINISHED, *(path.split("/")[0] for path in doomed)}
        if any(name not in ours and not name.endswith(STAGING) for name in os.listdir(out)):
            raise Error(
                f"{out} is not empty. Choose a new folder, or pass --overwrite (overwrite=True) to replace "
                "an earlier export in it."
            )
        return doomed
    exports = _exports_in(out)
    for folder, written in exports.items():
        is_split = written.is_split if written.rows is not None else folder[:-1] in USUAL_SPLITS
        if not folder or is_split or folder[:-1] in splits:
            doomed += (posixpath.normpath(folder + path) for path in _exported_files(out / folder, written))
    if out.as_posix() in sources:
        raise Error(f"Exporting to {out} would destroy the dataset, which is read from there. Choose a new folder.")
    for path in doomed:
        if (place := f"{out.as_posix()}/{path}") in sources or os.path.dirname(place) in sources:
            raise _would_destroy(out, path, "the dataset is read from")
    if not doomed and (data := next(_other_data(out), None)):
        raise Error(
            f"Exporting to {out} would destroy or hide {data}, which no export wrote. "
            "--overwrite replaces only an earlier export, so choose a new folder."
        )
    return doomed


def _exports_in(out: Path) -> dict[str, Description]:
    """The exports in `out` itself and in its subfolders, by their path, which is empty or ends in a slash."""
    exports = {}
    for record in [*out.glob(NAME), *out.glob(f"[!.]*/{NAME}")]:
        with suppress(Error):  # what cannot be told to be ours stays
            exports["" if record.parent == out else f"{record.parent.name}/"] = description.read(DiskFile(record))
    return exports


def _exported_files(folder: Path, written: Description) -> list[str]:
    """The files that an export wrote. Users may add lines to its metadata, so a line alone proves nothing."""
    if (folder / LIST).is_file():
        return [NAME, LIST, *written.files, *(folder / LIST).read_bytes().decode(errors="replace").split("\0")[:-1]]
    by_row: dict[tuple[int, str], set[str]] = {}
    with suppress(OSError), open(folder / METADATA, "rb") as lines:
        for path in _named_files(lines if METADATA in written.files else ()):
            if (match := _ROW_FILE.fullmatch(path)) and (written.rows is None or int(match[1]) < written.rows):
                by_row.setdefault((int(match[1]), match[2]), set()).add(path)
    index = [INDEX] if os.path.lexists(folder / INDEX) else []
    return [NAME, *index, *written.files, *(paths.pop() for paths in by_row.values() if len(paths) == 1)]


def _named_files(lines: Iterable[bytes]) -> Iterator[str]:
    for line in lines:
        with suppress(ValueError, AttributeError):
            yield from (str(value) for key, value in json.loads(line).items() if key.endswith("file_name"))


def _other_data(out: Path) -> Iterator[str]:
    """The files that could be data, other than those of exports in subfolders."""
    for folder, names in DiskTree(str(out)).walk():
        if not any((out / inner / NAME).exists() for inner in Path(folder, NAME).parents[:-1]):
            yield from (folder + name for name in names if not is_document(name))


def _interrupted(out: Path) -> list[str]:
    """The files that an export was deleting and moving in when it was killed."""
    journal = out / UNFINISHED
    return os.fsdecode(journal.read_bytes()).split("\0") if journal.is_file() else []


def _move_in(staging: Path, out: Path, doomed: list[str]) -> None:
    new = [path for path in _files_under(staging) if path not in (UNFINISHED, MOVING)]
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
    journal.write_bytes(os.fsencode("\0".join([*doomed, *new, *marks])))
    system.rename(journal, out / UNFINISHED)
    for mark in marks:
        with suppress(FileExistsError):
            (out / mark).touch(exist_ok=False)  # which follows no link
    _delete(out, [path for path in doomed if path not in marks])
    _merge(staging, out)
    _delete(out, marks)
    (out / UNFINISHED).unlink()


def _files_under(root: Path) -> Iterator[str]:
    for folder, _, names in os.walk(root):
        prefix = "" if folder == str(root) else f"{system.slashed(os.path.relpath(folder, root))}/"
        yield from (prefix + name for name in names)


def _real_folders(out: Path, folders: Iterable[str]) -> set[str]:
    """Those that lead nowhere but into `out`, and that are folders if they are there."""
    places = {folder: out / folder for folder in folders if not Path(folder).anchor}
    return {folder for folder, place in places.items() if os.path.realpath(place) == str(place) and not place.is_file()}


def _would_destroy(out: Path, path: str, why_kept: str) -> Error:
    return Error(f"Exporting to {out} would destroy {path}, which {why_kept}. Choose a new folder.")


def _delete(out: Path, paths: list[str]) -> None:
    folders = _real_folders(out, {os.path.dirname(path) for path in paths})
    for path in paths:
        if os.path.dirname(path) in folders and os.path.isfile(place := f"{out}/{path}"):
            os.unlink(place)
    above = {parent for folder in folders for parent in Path(folder, NAME).parents[:-1]}
    for parent in sorted(above, reverse=True):
        with suppress(OSError):  # it still holds files that are not ours
            (out / parent).rmdir()


def _merge(source: Path, target: Path) -> None:
    for path in source.iterdir():
        if path.is_dir() and (target / path.name).is_dir():
            _merge(path, target / path.name)
        elif path.name not in (UNFINISHED, MOVING):
            system.rename(path, target / path.name)
