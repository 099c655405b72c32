"""Pickling an opened dataset as the call that opened it."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from batchline.codecs.encoded import Encoded
from batchline.core.column import pickle_as, pickle_call, walk
from batchline.core.errors import Error
from batchline.core.hashing import digest
from batchline.core.system import host_name, pread
from batchline.dataset.dataset import Dataset
from batchline.storage.blobs import Blobs
from batchline.storage.files import DiskFile, File
from batchline.storage.remote.credentials import Credentials, SentCredentials, WithheldCredentials, credentials_in
from batchline.storage.remote.urls import without_credentials

if TYPE_CHECKING:
    from batchline.storage.remote.files import RemoteFile, Sighting

COMPARED_BYTES = 1 << 28  # of larger data, only blocks that are spread over each file
BLOCK_BYTES = 1 << 16


class _DataState(NamedTuple):
    """What a pickle records of the data, to tell whether it has changed."""

    identity: str
    content: str
    host: str
    sightings: "list[Sighting]"  # for each remote file: its version, its size and checksums of the bytes read so far


@dataclass(frozen=True, eq=False, repr=False)
class Recipe:
    """Unpickles as the Dataset. All of a dataset's columns refer to one recipe, so a pickle opens it once."""

    open: Callable[..., Dataset]  # called as open(source, **arguments)
    source: str | list[str]
    arguments: dict[str, Any]
    paths: list[str]  # the files and folders that the source names, for `source_paths`
    files: list[File]  # checked for changes on unpickling; outermost files only, so an archive and not its members
    outline: str  # a digest of the class names, and of the names of the media
    credentials: Credentials | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "credentials", credentials_in(self.source, self.arguments.get("storage_options")))

    def __reduce__(self) -> tuple[Callable[..., Dataset], tuple[Any, ...]]:
        state = _DataState(self.identity, self.content, host_name(), [file.sighting() for file in self.remote])
        if self.credentials is None:
            return _reopen, (self.open, self.source, self.arguments, state)
        return _reopen_with, (self.open, self.credentials, self.arguments | {"storage_options": None}, state)

    @property
    def remote(self) -> "list[RemoteFile]":
        """The files on servers, which compare themselves."""
        from batchline.storage.remote.files import RemoteFile  # only pickling needs it

        return [file for file in self.files if isinstance(file, RemoteFile)]

    @property
    def identity(self) -> str:
        """The same for the very same local files."""
        remote = set[File](self.remote)
        return digest(self.outline, [file in remote or file.identity for file in self.files])

    @property
    def step(self) -> int:
        """One block in so many is compared."""
        return sum(file.size for file in self.files if isinstance(file, DiskFile)) // COMPARED_BYTES + 1

    @cached_property
    def content(self) -> str:
        """The same for a copy of the files, such as another machine has."""
        step, remote = self.step, set[File](self.remote)
        return digest(self.outline, [file in remote or _checksum(file, step) for file in self.files])

    def attach(self, ds: Dataset) -> Dataset:
        """Have the dataset's columns pickle as this recipe."""
        pickle_as(ds.ids, getattr, self, "ids")
        for name, column in ds.columns.items():
            pickle_as(column, operator.getitem, self, name)
            if isinstance(column, Encoded):
                pickle_as(column.blobs, getattr, column, "blobs")
        return ds


def recipes(ds: Dataset) -> list[Recipe]:
    """The recipes behind any view of opened datasets."""
    origins = map(pickle_call, walk(*ds.columns.values(), ds.ids))
    return list(dict.fromkeys(origin[1][0] for origin in origins if origin and isinstance(origin[1][0], Recipe)))


def files_read(datasets: Iterable[Dataset]) -> Iterator[str]:
    """Where the files are that the rows are read from, or were chosen among: data files, archives and media."""
    for ds in datasets:
        yield from (file.name for recipe in recipes(ds) for file in recipe.files)
        for column in walk(*ds.columns.values()):
            if isinstance(column, Blobs):
                yield from column.row_files()


def credentials_to_send(ds: Dataset) -> list[SentCredentials]:
    """What to put ahead of a dataset in a pickle that goes straight to workers on other machines."""
    return [SentCredentials(recipe.credentials) for recipe in recipes(ds) if recipe.credentials]


def _checksum(file: File, step: int) -> object:
    from isal.isal_zlib import crc32

    if not isinstance(file, DiskFile):
        return file.identity
    checksum = 0
    with file.opened() as handle:
        for offset in (*range(0, file.size, step * BLOCK_BYTES), max(0, file.size - BLOCK_BYTES)):
            checksum = crc32(pread(handle.descriptor, BLOCK_BYTES, offset), checksum)
    return file.size, checksum


def _reopen(
    open: Callable[..., Dataset], source: str | list[str], arguments: dict[str, Any], then: _DataState
) -> Dataset:
    ds = open(source, **arguments)
    recipe = recipes(ds)[0]
    # On the same machine changed timestamps mean that the files were written to, and a sample could miss where.
    may_be_copy = recipe.step == 1 or then.host != host_name()
    is_same = recipe.identity == then.identity or (may_be_copy and recipe.content == then.content)
    if not (is_same and all(file.agrees_with(seen) for file, seen in zip(recipe.remote, then.sightings, strict=False))):
        name = without_credentials(str(source))
        raise Error(f"The data in {name:.200} has changed since this dataset was pickled. Open it again.")
    return ds


def _reopen_with(
    open: Callable[..., Dataset],
    credentials: Credentials | WithheldCredentials,
    arguments: dict[str, Any],
    then: _DataState,
) -> Dataset:
    try:
        return _reopen(open, credentials.source, arguments | {"storage_options": credentials.options}, then)
    except Error as error:
        if isinstance(credentials, Credentials):
            raise
        raise Error(
            f"{error} This dataset was opened with credentials, which a pickle does not hold. Before loading it, call "
            "bl.open on the same source with them in this process, or put them where the client finds them: "
            "~/.netrc, the AWS or Google settings, or HF_TOKEN."
        ) from None
