"""Requests through fsspec, tried again when they fail, with errors that hold no credentials."""

import errno
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from batchline.core.errors import Error, require
from batchline.core.progress import notice
from batchline.core.threads import in_parallel, waiting_for_server
from batchline.storage.remote.urls import Address, without_credentials

T = TypeVar("T")

PAUSES = (0.2, 1.0, 4.0)  # in seconds, before each further attempt
SILENCE_SECONDS = 60
RATE_LIMIT_SECONDS = 900  # the most that one request waits, in all, where a server asks it to
CHUNK_BYTES = 1 << 20
REQUEST_THREADS = 32
REQUESTS_AT_ONCE = 64  # of one batch, where they need no threads
EXTRAS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gs"), "gcs": ("gcsfs", "gs"), "hf": ("huggingface_hub", "hf")}
# What stores call the thing that changes with a file's content, best first.
VERSION_KEYS = ("ETag", "etag", "generation", "xet_hash", "mtime", "created")
DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)
MISSING_CODES, DENIED_CODES = (404, 410), (400, 401, 403)
GCS_ADVICE = (
    "The account needs the permissions storage.objects.get and storage.objects.list. Choose one with "
    'storage_options={"token": ...}; a public bucket needs storage_options={"token": "anon"}.'
)
ACCESS_ADVICE = {
    "s3": "The account needs the permissions s3:GetObject and s3:ListBucket. Check the credentials; a public bucket "
    'needs storage_options={"anon": True}.',
    "gs": GCS_ADVICE,
    "gcs": GCS_ADVICE,
    "hf": "If the repo is private or gated, ask for access on its page, and give a token that has it: set HF_TOKEN, "
    'run `hf auth login`, or pass storage_options={"token": ...}.',
}


class RequestError(Error):
    """A request failed. `code` is the HTTP status, or the one that stands for a store's answer."""

    code: int | None = None


class RefusedError(RequestError):
    """The server says that there is no such file, or that it may not be read."""


class RemoteStatus(NamedTuple):
    """What a server tells of a path."""

    size: int | None
    version: str | None
    is_folder: bool = False
    is_page: bool = False

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> "RemoteStatus":
        """From the result of fsspec's `info`."""
        version = next((str(info[key]) for key in VERSION_KEYS if info.get(key)), None)
        return cls(info.get("size"), version, info.get("type") == "directory")


class ByteRange(NamedTuple):
    """Some bytes of a remote file."""

    address: Address
    offset: int
    size: int

    @property
    def header(self) -> str:
        return f"bytes={self.offset}-{self.offset + self.size - 1}"


class RangeAnswer(NamedTuple):
    """The bytes of a range, and what the answer tells of the file that they are from."""

    data: bytes
    file_size: int | None = None
    version: str | None = None
    is_partial: bool = True  # or else they are the start of an answer with the whole file

    @classmethod
    def checked(cls, asked: ByteRange, data: bytes, content_range: str | None, version: str | None) -> "RangeAnswer":
        """Raises, so that the request is tried again, unless this is the very range that was asked for."""
        file_size = None
        if content_range is not None:
            match = re.fullmatch(r"bytes[ =](\d+)-(\d+)/(?:(\d+)|\*)", content_range.strip())
            if not match or int(match[1]) != asked.offset:
                raise ConnectionError(f"the range {content_range!r:.60} arrived in place of {asked.header}")
            file_size = int(match[3]) if match[3] else None
        if file_size is None or file_size >= asked.offset + asked.size:  # a file that has shrunk is the caller's matter
            check_size(len(data), asked.size)
        return cls(data, file_size, version)


class Server:
    """An object store, or any other file system that fsspec knows, for the life of one opened dataset.

    It survives a fork.
    """

    has_exact_versions = True  # so another version means other content
    is_pinned = False  # whether what is asked for names its version

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options
        self.visit = os.urandom(16).hex()  # stands in for the version of files that have none
        self.gives_ranges: bool | None = None  # of a version that can be told; None until one is asked for

    def status(self, address: Address, pauses: Sequence[float] | None = None) -> RemoteStatus:
        """Raises RefusedError if there is no such file or folder."""
        return RemoteStatus.of(self.attempt(address, lambda fs: fs.info(address.url, refresh=True), pauses))

    def read(self, asked: ByteRange) -> RangeAnswer | None:
        """None if the server gives only whole files."""

        def request(fs: Any) -> RangeAnswer:
            data = fs.cat_file(asked.address.url, start=asked.offset, end=asked.offset + asked.size)
            return RangeAnswer.checked(asked, data, None, None)

        return self.attempt(asked.address, request)

    def read_many(self, ranges: Sequence[ByteRange]) -> list[RangeAnswer | None]:
        """`read` for each, many at once."""
        return in_parallel(self.read, ranges, threads=REQUEST_THREADS)

    def read_whole(self, address: Address) -> bytes:
        """All of a small file."""
        return self.attempt(address, lambda fs: bytes(fs.cat_file(address.url)))

    def fetch(self, address: Address, path: Path, size: int | None, advance: Callable[[int], None]) -> str | None:
        """Write a file, which is expected to have `size` bytes, to `path`. Returns the version that it got."""
        from fsspec.callbacks import Callback

        class Reporter(Callback):  # type: ignore[misc]
            def relative_update(self, inc: int = 1) -> None:
                advance(inc)

        def transfer(fs: Any) -> str | None:
            fs.get_file(address.url, str(path), callback=Reporter())
            now = RemoteStatus.of(fs.info(address.url, refresh=True))
            if now.size == size:
                check_size(path.stat().st_size, size)
            return now.version

        return self.attempt(address, transfer)

    def files_below(self, folder: Address) -> Iterator[tuple[str, RemoteStatus | None]]:
        """Their paths from that folder, and their status where a listing tells it."""
        from fsspec.core import strip_protocol

        found = self.attempt(folder, lambda fs: fs.find(folder.url, detail=True))
        top = strip_protocol(folder.url).rstrip("/")
        for name, info in found.items():
            if not name.endswith("/"):  # how stores mark an empty folder
                yield name[len(top) + 1 :], RemoteStatus.of(info)

    def names_in(self, folder: Address) -> list[str]:
        """The names of a folder's own files and folders."""
        paths = self.attempt(folder, lambda fs: fs.ls(folder.url, detail=False))
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def client(self, address: Address) -> Any:
        """What `attempt` hands to a request."""
        import fsspec

        if address.protocol in EXTRAS:
            require(*EXTRAS[address.protocol])
        names = ("key", "secret") if address.protocol == "s3" else ("username", "password")
        login = dict(zip(names, address.login.split(":", 1), strict=False)) if address.login else {}
        return fsspec.url_to_fs(address.url, **({"use_listings_cache": False} | login | dict(self.options)))[0]

    def attempt(self, address: Address, request: Callable[[Any], T], pauses: Sequence[float] | None = None) -> T:
        """Run a request. One that may yet succeed is tried again after each pause, or when the server says."""
        pauses_left, patience = iter(PAUSES if pauses is None else pauses), float(RATE_LIMIT_SECONDS)
        while True:
            try:
                with waiting_for_server():
                    return request(self.client(address))
            except Error:
                raise
            except Exception as error:  # every backend has exceptions of its own
                if isinstance(error, OSError) and error.errno in DISK_FAULTS:
                    raise
                failure, asked = self.failure(address, error), _retry_after(error)
                is_lasting = isinstance(error, TypeError | ValueError) or failure.code in (405, 407, 501)
            # Raised out here, since the exception behind it may quote credentials.
            if is_lasting or isinstance(failure, RefusedError):
                raise failure
            if asked is None:
                if (pause := next(pauses_left, None)) is None:
                    raise failure
            elif (patience := patience - (pause := max(asked, 1))) < 0:
                raise request_error(
                    f"{address.name} is rate-limited, and the server asks for a wait of {asked:,.0f} s more. "
                    "Try again then.",
                    failure.code,
                )
            else:
                notice(f"{address.name} is rate-limited; waiting {pause:,.0f} s.")
            with waiting_for_server():
                time.sleep(pause)

    def failure(self, address: Address, error: BaseException) -> RequestError:
        """Word a client's exception for the user."""
        code = _status_code(error)
        if code in MISSING_CODES:
            return request_error(f"{address.name} does not exist. Check the URL.", code)
        if code in DENIED_CODES:
            advice = ACCESS_ADVICE.get(address.protocol, "Check the credentials, in the URL or storage_options=.")
            cause = type(error).__name__ if "Credentials" in type(error).__name__ else f"HTTP {code}"
            return request_error(f"{address.name} may not be read ({cause}). {advice}", code)
        if code == 429:
            return request_error(f"{address.name} is rate-limited (HTTP 429). Try again later.", code)
        cause = without_credentials(f"HTTP {code}" if code else f"{type(error).__name__}: {error}")
        for secret in (address.query, *address.login.split(":", 1), *_texts_in(self.options)):
            cause = cause.replace(secret, "...") if secret else cause
        message = f"{address.name} could not be fetched ({cause:.300}). Check the URL and the network."
        return request_error(message, code)


def request_error(message: str, code: int | None) -> RequestError:
    """Build the error of the class that goes with an HTTP status."""
    error = (RefusedError if code in MISSING_CODES + DENIED_CODES else RequestError)(message)
    error.code = code
    return error


def check_size(arrived: int, size: int | None) -> None:
    """Raise, so that the request is tried again, if a transfer was cut."""
    if size not in (None, arrived):
        raise ConnectionError(f"{arrived:,} bytes arrived in place of {size:,}")


def _status_code(error: BaseException) -> int | None:
    if isinstance(error, FileNotFoundError):
        return 404
    if isinstance(error, PermissionError) or str(error).startswith("Forbidden"):  # gcsfs raises a bare OSError
        return 403
    if "Credentials" in type(error).__name__:
        return 401
    answer = getattr(error, "response", error)
    # As aiohttp, httpx and gcsfs call it.
    code = next(filter(None, (getattr(answer, name, None) for name in ("status", "status_code", "code"))), None)
    return code if isinstance(code, int) and code >= 300 else None


def _retry_after(error: BaseException) -> float | None:
    """The seconds that a server asks its client to wait, which it may give as a date."""
    from email.utils import parsedate_to_datetime

    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    text = headers.get("Retry-After", "") if _status_code(error) in (429, 503) else ""
    with suppress(ValueError):
        return int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
    return None


def _texts_in(value: object) -> list[str]:
    if isinstance(value, Mapping):
        return [text for inner in value.values() for text in _texts_in(inner)]
    return [value] if isinstance(value, str) else []
