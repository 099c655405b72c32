"""Repos on the Hugging Face Hub. Its API is rate-limited, so folders are listed, and no file is looked up alone."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from batchline.core.errors import require
from batchline.core.locks import ForkSafeLock
from batchline.core.threads import waiting_for_server
from batchline.storage.remote.servers import (
    ACCESS_ADVICE,
    CHUNK_BYTES,
    SILENCE_SECONDS,
    ByteRange,
    RangeAnswer,
    RemoteStatus,
    RequestError,
    Server,
    check_size,
    request_error,
)
from batchline.storage.remote.urls import Address

T = TypeVar("T")

_URL = r"(?s)hf://(?:(dataset|space|model)s/)?([^/@]+/[^/@]+)(?:@(refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?(?:/(.*))?"
_FOLDER = RemoteStatus(None, None, is_folder=True)


class _Repo(NamedTuple):
    repo_id: str
    repo_type: str
    revision: str | None


class HubServer(Server):
    """Reads each repo at the commit that it had when it was first asked for, so no file changes while in use."""

    is_pinned = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._commits: dict[_Repo, str] = {}
        self._listings: dict[tuple[_Repo, str], dict[str, RemoteStatus]] = {}
        self._redirects: dict[Address, tuple[Any, Any]] = {}  # the URL and headers that a request ended with
        self._lock = ForkSafeLock()

    def status(self, address: Address, pauses: Sequence[float] | None = None) -> RemoteStatus:
        repo, path = self._locate(address)
        if not path:
            return _FOLDER
        with self._lock:
            if (key := (repo, posixpath.dirname(path))) not in self._listings:
                self._listings[key] = self._list(address, *key, recursive=False)
        if path not in self._listings[key]:
            raise self.failure(address, FileNotFoundError())
        return self._listings[key][path]

    def files_below(self, folder: Address) -> Iterator[tuple[str, RemoteStatus | None]]:
        repo, top = self._locate(folder)
        if not (found := self._list(folder, repo, top, recursive=True)) and top:
            raise self.failure(folder, FileNotFoundError())
        return ((path[len(top) :].lstrip("/"), status) for path, status in found.items() if not status.is_folder)

    def read(self, asked: ByteRange) -> RangeAnswer | None:
        """The Hub limits how often a file is asked for, so later ranges go straight to where it sent the first."""

        def take(response: Any) -> RangeAnswer | None:
            if response.status_code != 206:
                return None
            self._redirects[asked.address] = response.url, dict(response.request.headers)
            return RangeAnswer.checked(asked, response.read(), response.headers.get("Content-Range"), None)

        if known := self._redirects.get(asked.address):
            session, headers = require("huggingface_hub", "hf").get_session(), known[1] | {"range": asked.header}
            with (
                suppress(Exception),  # its signature may have expired
                waiting_for_server(),
                session.stream("GET", known[0], headers=headers, timeout=SILENCE_SECONDS) as got,
            ):
                if answer := take(got):
                    return answer
        return self._get(asked.address, take, Range=asked.header)

    def read_whole(self, address: Address) -> bytes:
        return self._get(address, lambda response: bytes(response.read()))

    def fetch(self, address: Address, path: Path, size: int | None, advance: Callable[[int], None]) -> str | None:
        def save(response: Any) -> None:
            with path.open("wb") as out:
                for chunk in response.iter_bytes(CHUNK_BYTES):
                    advance(out.write(chunk))
                check_size(out.tell(), size)

        self._get(address, save)
        return None

    def client(self, address: Address) -> Any:
        hub = require("huggingface_hub", "hf")
        return hub.HfApi(endpoint=self.options.get("endpoint"), token=self.options.get("token"))

    def failure(self, address: Address, error: BaseException) -> RequestError:
        from huggingface_hub import errors

        if isinstance(error, errors.GatedRepoError):
            return request_error(f"{address.name} is in a gated repo. {ACCESS_ADVICE['hf']}", 401)
        if isinstance(error, errors.RepositoryNotFoundError | errors.LocalTokenNotFoundError):
            return request_error(f"The repo of {address.name} is private or does not exist. {ACCESS_ADVICE['hf']}", 401)
        if isinstance(error, errors.RevisionNotFoundError):
            return request_error(f"The revision in {address.name} does not exist. Check what follows the @.", 404)
        return super().failure(address, error)

    def _locate(self, address: Address) -> tuple[_Repo, str]:
        """The repo at its pinned commit, and the path in it."""
        if not (match := re.fullmatch(_URL, address.name)) or (match[2].startswith("datasets/") and not match[1]):
            raise request_error(f"{address.name} names no repo. Write hf://datasets/OWNER/NAME/PATH.", 404)
        repo = _Repo(match[2], match[1] or "model", match[3] and unquote(match[3]))
        with self._lock:
            if repo not in self._commits:
                # Without `expand`, the answer would list every file.
                ask = {"expand": ["sha"], "timeout": SILENCE_SECONDS, **repo._asdict()}
                self._commits[repo] = self.attempt(address, lambda api: api.repo_info(**ask).sha)
        return repo._replace(revision=self._commits[repo]), (match[4] or "").strip("/")

    def _list(self, address: Address, repo: _Repo, folder: str, *, recursive: bool) -> dict[str, RemoteStatus]:
        """By path in the repo. Empty where there is no such folder."""

        def request(api: Any) -> dict[str, RemoteStatus]:
            from huggingface_hub import errors
            from huggingface_hub.hf_api import RepoFile

            try:
                entries = list(api.list_repo_tree(path_in_repo=folder or None, recursive=recursive, **repo._asdict()))
            except errors.EntryNotFoundError:
                return {}
            return {
                entry.path: RemoteStatus(entry.size, entry.blob_id) if isinstance(entry, RepoFile) else _FOLDER
                for entry in entries
            }

        return self.attempt(address, request)

    def _get(self, address: Address, take: Callable[[Any], T], **headers: str) -> T:
        """Ask for a file, and give what `take` makes of a good response."""
        repo, path = self._locate(address)

        def request(api: Any) -> T:
            hub = require("huggingface_hub", "hf")
            url = hub.hf_hub_url(filename=path, endpoint=api.endpoint, **repo._asdict())
            sent = hub.utils.build_hf_headers(token=api.token, headers={"Accept-Encoding": "identity", **headers})
            with hub.get_session().stream("GET", url, headers=sent, timeout=SILENCE_SECONDS) as got:
                if got.is_error:
                    got.read()
                    hub.hf_raise_for_status(got)
                return take(got)

        return self.attempt(address, request)
