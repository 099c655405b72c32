"""Folders on servers, and rows that are whole files in them."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from batchline.core.errors import Error, RecordError
from batchline.core.hashing import digest, seed_of
from batchline.core.rows import Rows
from batchline.core.scope import stage
from batchline.core.threads import in_parallel
from batchline.storage.blobs import Blobs, Buffer, RowParts, part_sizes
from batchline.storage.files import File
from batchline.storage.paths import Paths
from batchline.storage.remote.fetching import FileRange, read_on, read_ranges
from batchline.storage.remote.files import RecentReads, RemoteFile
from batchline.storage.remote.hub import HubServer
from batchline.storage.remote.servers import (
    DENIED_CODES,
    MISSING_CODES,
    REQUEST_THREADS,
    RefusedError,
    RemoteStatus,
    RequestError,
    Server,
)
from batchline.storage.remote.stores import GcsServer, S3Server
from batchline.storage.remote.urls import Address
from batchline.storage.remote.web import WebServer
from batchline.storage.trees import Run, Tree, is_hidden, marked_sheets, runs_of

BROKEN_CODES = (405, 500, 501)  # what some servers answer for a file that they do not have
_SERVERS = {"http": WebServer, "https": WebServer, "s3": S3Server, "gs": GcsServer, "gcs": GcsServer}


def server_for(address: Address, options: Mapping[str, Any]) -> Server:
    """A new Server of the kind that speaks the address's protocol."""
    if address.protocol == "hf" and address.host != "buckets":
        return HubServer(options)
    return _SERVERS.get(address.protocol, Server)(options)


class RemoteTree(Tree):
    """The files below a remote folder."""

    def __init__(self, server: Server, root: Address) -> None:
        self.server, self.root, self.name = server, root, root.name.rstrip("/")
        self.recent = RecentReads()
        self.named: dict[str, Address] = {}  # the files that have a URL of their own, by path
        self.statuses: dict[str, RemoteStatus | None] = {}  # None where there is no file
        self.files: dict[str, RemoteFile] = {}
        self.listings: dict[str, list[str]] = {}
        self.listed: set[str] = set()
        self._names: dict[str, list[str]] = {}  # by folder
        self._answers_for_missing: dict[tuple[str, bool], int | None] = {}  # by folder, and for hidden names

    def walk(self, folder: str = "") -> Iterator[Run]:
        paths = self.listing(folder)
        visible = self.visible(paths)
        self.hidden += len(paths) - len(visible)
        return runs_of(visible)

    def visible(self, paths: list[str]) -> list[str]:
        """A listing less its hidden files and contact sheets."""
        sheets = {
            run.folder + name
            for run in runs_of([path for path in paths if "/." in f"/{path}"])
            for name, size in marked_sheets(run.names)
            if (file := self.file(run.folder + name)) and file.size == size
        }
        return [path for path in paths if path not in sheets and not any(map(is_hidden, path.split("/")))]

    def listing(self, folder: str) -> list[str]:
        """The paths of all files below a folder, hidden ones too, in order."""
        if folder not in self.listings:
            found = {folder + path: status for path, status in self.server.files_below(self.address(folder))}
            self.statuses.update({path: status for path, status in found.items() if status})
            self.listings[folder] = sorted(found)
            self.listed.update(found)
        return self.listings[folder]

    def address(self, path: str) -> Address:
        """Where a file or folder of this tree is."""
        if path in self.named:
            return self.named[path]
        whole = posixpath.normpath(posixpath.join("/", self.root.path, path)).lstrip("/")
        return self.root.at(f"{whole}/" if whole and path[-1:] in ("", "/") else whole)

    def file(self, path: str) -> File | None:
        if path not in self.files and (file := self.new_file(path)):
            return self.files.setdefault(path, file)
        return self.files.get(path)

    def new_file(self, path: str) -> RemoteFile | None:
        """`file`, for one of so many that they are not worth keeping."""
        if path not in self.statuses:
            self.statuses[path] = self.server.status(self.address(path)) if path in self.listed else self._probe(path)
        if (status := self.statuses[path]) is None:
            return None
        return RemoteFile(self.server, self.address(path), status, self.recent, name=f"{self.name}/{path}", path=path)

    def _probe(self, path: str) -> RemoteStatus | None:
        """Look for a file that may not be there, such as the labels beside pictures."""
        if any(path.startswith(folder) and ".." not in path for folder in self.listings):
            return None
        for pauses in ((0,), None):  # briefly at first, since a failure may only mean that there is no such file
            try:
                status = self.server.status(self.address(path), pauses)
                return None if status.is_folder or status.is_page else status  # some sites have a page for any path
            except RequestError as error:
                if error.code in MISSING_CODES or self._means_missing(path, error.code):
                    return None
                failure = error
            if isinstance(failure, RefusedError):
                break
        raise Error(f"{failure} The data is not opened without it, since it may hold labels or class names.")

    def _means_missing(self, path: str, code: int | None) -> bool:
        """Whether the folder's index lacks the file, or the server gives the same answer for a name that is made up."""
        name = posixpath.basename(path)
        folder = path.removesuffix(name)
        present = [known for known in list(self.files) if posixpath.dirname(known) == folder.rstrip("/")]
        if code in BROKEN_CODES:
            if folder not in self._names:
                self._names[folder] = []
                with suppress(RequestError):
                    self.server.status(self.address(folder), ())
                    self._names[folder] = self.server.names_in(self.address(folder))
            if any(posixpath.basename(known) in self._names[folder] for known in present):
                return name not in self._names[folder]
            if any(self._answer(known) for known in present[:1]):  # the server fails for files that it has, too
                return False
        elif code not in DENIED_CODES:
            return False
        if (key := (folder, name.startswith("."))) not in self._answers_for_missing:
            self._answers_for_missing[key] = self._answer(f"{folder}{name[:1]}{self.server.visit}{name[1:]}")
        return self._answers_for_missing[key] == code

    def _answer(self, path: str) -> int | None:
        """The status code with which a request for the path fails, if it does."""
        try:
            self.server.status(self.address(path), ())
        except RequestError as error:
            return error.code
        return None

    def blobs(self, paths: Paths) -> Blobs:
        return _RemoteBlobs(self, paths)


class _RemoteBlobs(Blobs):
    """Rows that are whole remote files. They are requested each time, several at once, and are not kept."""

    def __init__(self, tree: RemoteTree, paths: Paths) -> None:
        self.tree, self.paths = tree, paths

    def __len__(self) -> int:
        return len(self.paths)

    def fetch(self, rows: Rows, most: int | None = None) -> Sequence[Buffer]:
        if most is not None and (heads := self.fetch_parts(rows, np.zeros_like(rows), np.full_like(rows, most))):
            return heads.parts
        with stage("read"):
            return in_parallel(self._fetch_one, rows.tolist(), threads=REQUEST_THREADS)

    def fetch_parts(self, rows: Rows, offsets: Rows, sizes: Rows) -> RowParts | None:
        if self.tree.server.gives_ranges is False:
            return None
        with stage("read"):
            try:
                files = [file for file in self._files(rows) if file is not None and file.allows_ranges()]
                if len(files) < len(rows):
                    return None
                row_sizes = np.array([file.size for file in files], np.int64)
                offsets, sizes = part_sizes(row_sizes, offsets, sizes)
                ranges = list(map(FileRange, files, offsets.tolist(), sizes.tolist()))
                parts = [read_on(*ranges[0])] if len(ranges) == 1 else read_ranges(ranges)
            except RefusedError:  # `fetch` tells which row is at fault
                return None
        found = [part for part in parts if part is not None]
        return RowParts(found, row_sizes) if len(found) == len(rows) else None

    def _files(self, rows: Rows) -> list[RemoteFile | None]:
        paths = [self.paths[row] for row in rows.tolist()]
        in_parallel(self.tree.new_file, list(set(paths).difference(self.tree.statuses)), threads=REQUEST_THREADS)
        return list(map(self.tree.new_file, paths))

    def _fetch_one(self, row: int) -> Buffer:
        try:
            return self.tree.server.read_whole(self.tree.address(self.paths[row]))
        except RefusedError as error:
            if error.code == 401:  # no row could be read, so none may be skipped
                raise
            raise RecordError(str(error)) from None

    def versions(self, rows: Rows) -> Rows:
        return np.array([0 if file is None else seed_of(file.identity) for file in self._files(rows)], np.int64)

    def where(self, row: int) -> str:
        return self.tree.address(self.paths[row]).name

    @cached_property
    def identity(self) -> str:
        return digest(self.tree.name, self.paths.data)
