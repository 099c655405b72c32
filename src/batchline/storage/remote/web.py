"""Web servers, through the aiohttp session of fsspec's HTTP file system."""

import base64
import html
import os
import posixpath
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote, urljoin

from batchline.core.errors import Error
from batchline.core.threads import in_parallel
from batchline.storage.remote.servers import (
    CHUNK_BYTES,
    REQUEST_THREADS,
    REQUESTS_AT_ONCE,
    SILENCE_SECONDS,
    ByteRange,
    RangeAnswer,
    RemoteStatus,
    RequestError,
    Server,
    check_size,
)
from batchline.storage.remote.urls import WEB, Address
from batchline.storage.trees import is_hidden

T = TypeVar("T")

OWN_PAGES = ("index.html", "index.htm")
_LINK = re.compile(r"""<a\s(?:[^>]*?\s)?href=(["'])(.*?)\1""", re.IGNORECASE)


class _IndexPage(NamedTuple):
    names: list[str]
    is_dated: bool  # as stored pages are, and most lists that a server makes up are not


class WebServer(Server):
    """An HTTP server. fsspec's own requests would log signed URLs and call every failure a missing file."""

    has_exact_versions = False  # replicas may each have an ETag and date of their own for one content

    _settings: dict[str, Any] | None = None  # for the one host and login that this object serves

    def status(self, address: Address, pauses: Sequence[float] | None = None) -> RemoteStatus:
        async def describe(response: Any) -> RemoteStatus:
            is_page = response.content_type == "text/html"
            return _status(response)._replace(is_folder=is_page and response.url.path.endswith("/"), is_page=is_page)

        def request(fs: Any) -> RemoteStatus:
            from aiohttp import ClientError

            try:
                if (status := _send(fs, "HEAD", address, describe)).size is not None:
                    return status
            except ClientError as error:  # a signature or a simple server may allow only GET
                if getattr(error, "status", None) in (429, 503):
                    raise
            return _send(fs, "GET", address, describe)

        return self.attempt(address, request, pauses)

    def read(self, asked: ByteRange) -> RangeAnswer | None:
        return self.attempt(asked.address, lambda fs: _wait(fs, _ask_for_range(fs, asked)))

    def read_many(self, ranges: Sequence[ByteRange]) -> list[RangeAnswer | None]:
        """On fsspec's event loop, which is cheaper than a thread for each request."""
        import asyncio

        answers: dict[ByteRange, RangeAnswer | None] = {}
        waiting = iter(ranges)

        async def work(fs: Any) -> None:
            with suppress(Exception):  # the range is asked for again below, where failures are judged
                for asked in waiting:
                    answers[asked] = await _ask_for_range(fs, asked)

        async def work_together(fs: Any) -> None:
            await asyncio.gather(*(work(fs) for _ in range(min(len(ranges), REQUESTS_AT_ONCE))))

        if len(ranges) > 1:
            self.attempt(ranges[0].address, lambda fs: _wait(fs, work_together(fs)))
        missing = [asked for asked in ranges if asked not in answers]
        answers.update(zip(missing, super().read_many(missing), strict=True))
        return [answers[asked] for asked in ranges]

    def read_whole(self, address: Address) -> bytes:
        return self.attempt(address, lambda fs: bytes(_send(fs, "GET", address, lambda response: response.read())))

    def fetch(self, address: Address, path: Path, size: int | None, advance: Callable[[int], None]) -> str | None:
        async def save(response: Any) -> str | None:
            status = _status(response)
            with path.open("wb") as out:
                async for chunk in response.content.iter_chunked(CHUNK_BYTES):
                    advance(out.write(chunk))
                check_size(out.tell(), size if status.size is None else status.size)
            return status.version

        return self.attempt(address, lambda fs: _send(fs, "GET", address, save))

    def files_below(self, folder: Address) -> Iterator[tuple[str, RemoteStatus | None]]:
        """As far as the server's index pages link to them. The folders of each depth are asked for together."""
        top = self._index_page(folder)

        def paths_in(inner: str) -> list[str]:
            page = self._index_page(address := folder.at(posixpath.join(folder.path, inner)))
            may_be_own_page = not page.names or (page.is_dated and not top.is_dated)
            if may_be_own_page and not any(map(is_hidden, inner.split("/"))):
                self._refuse_own_page(address)
            return [inner + name for name in page.names]

        paths = top.names
        while paths:
            yield from ((path, None) for path in paths if not path.endswith("/"))
            level = [path for path in paths if path.endswith("/")]
            pages = in_parallel(paths_in, level, "Listing folders", threads=REQUEST_THREADS)
            paths = [path for page in pages for path in page]

    def names_in(self, folder: Address) -> list[str]:
        """The links of an index page. Those to folders end in a slash."""
        return self._index_page(folder).names

    def _index_page(self, folder: Address) -> _IndexPage:
        base = folder.url.partition("?")[0].rstrip("/") + "/"

        async def parse(response: Any) -> _IndexPage:
            is_page = response.content_type == "text/html" or "Content-Type" not in response.headers
            links = _LINK.findall(await response.text(errors="ignore")) if is_page else []
            names = sorted({_name_below(base, html.unescape(link)) for _, link in links} - {""})
            return _IndexPage(list(map(unquote, names)), _status(response).version is not None)

        return self.attempt(folder, lambda fs: _send(fs, "GET", folder, parse))

    def _refuse_own_page(self, folder: Address) -> None:
        """Raise if a folder has a page that the server shows in place of the list of its files."""
        for name in OWN_PAGES:
            with suppress(RequestError):
                if not self.status(folder.at(folder.path + name), ()).is_folder:
                    raise Error(
                        f"The files in {folder.name} cannot be listed, since the server shows its {name} instead. "
                        "Remove that page, or open the other folders, or the files themselves, as a list of URLs."
                    )

    def client(self, address: Address) -> Any:
        import fsspec

        self._settings = self._settings or self._settings_for(address)
        return fsspec.filesystem("http", **self._settings)

    def _settings_for(self, address: Address) -> dict[str, Any]:
        from urllib.request import getproxies, proxy_bypass

        import aiohttp

        options = dict(self.options)
        headers = {"Accept-Encoding": "identity"} | options.pop("headers", {})
        if address.login:
            login = address.login if ":" in address.login else f"{address.login}:"
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        # trust_env reads the proxy variables and .netrc at every request, which is slow, and clashes with this header.
        has_login, proxies = "authorization" in map(str.lower, headers), getproxies()
        has_netrc = os.path.exists(os.environ.get("NETRC") or os.path.expanduser("~/.netrc"))
        trust_env = not has_login and (has_netrc or any(map(proxies.get, WEB)))
        if has_login and (proxy := proxies.get(address.protocol)) and not proxy_bypass(address.host):
            options.setdefault("proxy", proxy)
        # The default gives up on any transfer after five minutes.
        timeout = aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
        session = {"timeout": timeout, "trust_env": trust_env} | options.pop("client_kwargs", {})
        return options | {"headers": headers, "client_kwargs": session, "encoded": True}


def _name_below(folder_url: str, link: str) -> str:
    """The name of the file or folder that a link leads to, if that lies right in the folder. Otherwise ""."""
    if link.startswith(("/", ".", "http:", "https:")):
        whole, base = (url.partition("://")[2] for url in (urljoin(folder_url, link), folder_url))
        link = whole[len(base) :] if whole.startswith(base) else ""
    return "" if any(mark in link[:-1] for mark in "/?#") or link.endswith(("?", "#")) else link


def _wait(fs: Any, work: Awaitable[T]) -> T:
    from fsspec.asyn import sync

    result: T = sync(fs.loop, lambda: work)
    return result


def _send(fs: Any, method: str, address: Address, take: Callable[[Any], Awaitable[T]]) -> T:
    return _wait(fs, _exchange(fs, method, address, take))


async def _ask_for_range(fs: Any, asked: ByteRange) -> RangeAnswer | None:
    async def take(response: Any) -> RangeAnswer | None:
        status = _status(response)
        if response.status == 206:
            if _is_packed(response):  # a range of the packed bytes
                return None
            data = await response.read()
            return RangeAnswer.checked(asked, data, response.headers.get("Content-Range"), status.version)
        if asked.offset:
            return None
        data = await response.content.readexactly(min(asked.size, status.size or asked.size))
        return RangeAnswer(data, status.size, status.version, is_partial=False)

    return await _exchange(fs, "GET", asked.address, take, Range=asked.header)


async def _exchange(fs: Any, method: str, address: Address, take: Callable[[Any], Awaitable[T]], **headers: str) -> T:
    """Make one request, and give what `take` makes of a good response."""
    options = fs.kwargs | {"headers": fs.kwargs["headers"] | headers}
    async with (await fs.set_session()).request(method, fs.encode_url(address.url), **options) as response:
        response.raise_for_status()
        return await take(response)


def _is_packed(response: Any) -> bool:
    return response.headers.get("Content-Encoding", "") not in ("", "identity")


def _status(response: Any) -> RemoteStatus:
    names = ("ETag", "Content-MD5", "Digest", "Last-Modified")
    version = next(filter(None, map(response.headers.get, names)), None)
    return RemoteStatus(None if _is_packed(response) else response.content_length, version)
