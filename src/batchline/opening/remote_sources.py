"""From URLs to the remote files and folders that they name."""

import operator
import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from batchline.codecs.media import kind_by_name
from batchline.core.errors import Error
from batchline.core.threads import in_parallel
from batchline.formats.description import INDEX, NAME, UNFINISHED
from batchline.formats.detection import is_document
from batchline.formats.file_index import TRIED_SUFFIXES
from batchline.formats.tables import parquet
from batchline.opening.sources import WILDCARD, ExpandedSource, SourceItem, expand_braces
from batchline.storage.files import File
from batchline.storage.remote.files import count_together
from batchline.storage.remote.servers import REQUESTS_AT_ONCE, RefusedError, RemoteStatus, Server
from batchline.storage.remote.trees import RemoteTree, server_for
from batchline.storage.remote.urls import Address, is_url, split_urls

MOST_PREVIEWED = 10_000
MOST_PREVIEWED_FOLDERS = 4  # in which an export's own files are looked for


def expand(source: str | list[str], options: Mapping[str, Any] | None) -> ExpandedSource:
    """The files and folders that URLs name, which may be globs or brace ranges."""
    if not isinstance(options, Mapping | None):
        raise Error("storage_options= takes a dict of the options of the URL's fsspec file system.")
    entries = [source] if isinstance(source, str) else source
    if not all(map(is_url, entries)):
        raise Error("A source cannot mix URLs with local paths. Open them apart, and put them together with bl.concat.")
    urls = [url for entry in entries for part in split_urls(entry) for url in expand_braces(part)]
    addresses = list(map(Address.parse, urls))
    by_host: dict[tuple[str, ...], list[int]] = {}
    for number, address in enumerate(addresses):
        by_host.setdefault((address.protocol, address.host, address.login), []).append(number)
    servers: dict[int, Server] = {}
    for numbers in by_host.values():
        servers |= dict.fromkeys(numbers, server_for(addresses[numbers[0]], options or {}))
    found = in_parallel(
        lambda n: _look_at(servers[n], addresses[n]), range(len(addresses)), "Finding files", threads=REQUESTS_AT_ONCE
    )
    items: dict[int, SourceItem] = {}
    for numbers in by_host.values():
        own = _items(servers[numbers[0]], [addresses[n] for n in numbers], [found[n] for n in numbers])
        items.update(zip(numbers, own, strict=True))
    ordered = [items[number] for number in sorted(items)]
    return ExpandedSource(
        addresses[0].name + (f" and {len(urls) - 1:,} more" if len(urls) > 1 else ""),
        ordered,
        is_file_list=isinstance(source, list) and len(urls) == len(source) and all(item.is_named for item in ordered),
        is_whole=len(urls) == 1 and found[0] is not None,
    )


def _look_at(server: Server, address: Address) -> RemoteStatus | None:
    """None for a glob."""
    if not address.path or address.path.endswith("/"):
        return None if WILDCARD.search(address.path) else RemoteStatus(None, None, is_folder=True)
    if "*" in address.path:
        return None
    try:
        return server.status(address)
    except RefusedError:
        if WILDCARD.search(address.path):
            return None
        raise


def _folder_of(address: Address, status: RemoteStatus | None) -> str:
    if status is not None and status.is_folder:
        return address.path.rstrip("/")
    return posixpath.dirname(address.path if status else WILDCARD.split(address.path)[0])


def _items(server: Server, addresses: Sequence[Address], found: Sequence[RemoteStatus | None]) -> list[SourceItem]:
    """For the URLs of one server."""
    folders = list(map(_folder_of, addresses, found))
    root = posixpath.commonpath([folder.lstrip("/") for folder in folders])
    tree, items = RemoteTree(server, addresses[0].at(root)), []
    variants = Counter(path for path, _ in {(address.path, address.variant) for address in addresses})
    for address, status, folder in zip(addresses, found, folders, strict=True):
        path, inner = (text.lstrip("/")[len(root) :].lstrip("/") for text in (address.path, f"{folder}/"))
        if status is None:
            items.append(SourceItem(tree, _glob(tree, inner, path), False))
        elif status.is_folder:
            items.append(SourceItem(tree, [inner], False))
        else:
            if variants[address.path] > 1:  # only the queries tell these files apart
                path = f"{inner}{address.variant}-{path[len(inner) :]}"
            tree.named[path], tree.statuses[path] = address, status
            items.append(SourceItem(tree, [path], True))
    _preview(tree, [path for item in items for path in item.paths])
    return items


def _glob(tree: RemoteTree, folder: str, pattern: str) -> list[str]:
    from fsspec.utils import glob_translate

    matches = re.compile(glob_translate(pattern.rstrip("/"))).match
    found: dict[str, None] = {}
    for path in tree.visible(tree.listing(folder)):
        steps = path.split("/")
        prefixes = ("/".join(steps[:depth]) for depth in range(1, len(steps) + 1))
        if match := next(filter(matches, prefixes), None):
            found[match if match == path else f"{match}/"] = None
    if not found:
        raise Error(f"No file matches {tree.name}/{pattern}. Check the pattern.")
    return list(found)


def _preview(tree: RemoteTree, entries: Sequence[str]) -> None:
    """Ask at once for the heads, footers and descriptions that opening will want one by one."""

    def preview(path: str) -> None:
        with suppress(Error):  # it comes up again where it matters
            if (file := tree.file(path)) and parquet.sniff(file):
                parquet.ParquetShard(file).footer()

    def fetch(path: str) -> None:
        with suppress(Error):
            if file := tree.file(path):
                File.read(file, 0, 0)

    paths = [path for entry in entries for path in (tree.listing(entry) if entry[-1:] in ("", "/") else [entry])]
    data = [path for path in paths if not (kind_by_name(path) or is_document(path))]
    if 1 < len(data) <= MOST_PREVIEWED:
        tasks = [partial(preview, path) for path in data]
        if len(folders := {path[: path.rfind("/") + 1] for path in data}) <= MOST_PREVIEWED_FOLDERS:
            names = [INDEX, *(name + suffix for name in (NAME, UNFINISHED) for suffix in TRIED_SUFFIXES)]
            tasks[1:1] = [partial(fetch, folder + name) for folder in folders for name in names]
            list(map(tree.file, tree.named))  # which take no request, and show how the server answers for its files
        in_parallel(operator.call, tasks, "Looking at files", threads=REQUESTS_AT_ONCE)
        count_together(tree.files[path] for path in data if path in tree.files)  # until the dataset's own are known
