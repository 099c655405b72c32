"""A web server on loopback, and files for it."""

import base64
import io
import itertools
import json
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

import numpy as np
import pyarrow.parquet as pq

import batchline as bl
from tests.formats.tables.table_makers import picture, pictures_table

ROWS = 10  # a shard


class Site(ThreadingHTTPServer):
    """Serves `files` on loopback, and can be made to misbehave."""

    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.fetched = Counter()  # requests for whole files, by path
        self.cuts = Counter()  # how many more of those to break off
        self.range_cuts = iter(())  # whether to break off each of the next ranges
        self.login = self.query = None
        self.has_ranges = self.has_etags = self.has_indexes = True
        self.requests = []  # as (method, target)
        self.answer = lambda path: None  # or the status and headers to give in place of the right ones
        self.missing = 404
        self.bend = lambda first, last: (first, last)  # the range to give in place of the right one
        self.sent, self.counting = 0, threading.Lock()  # bytes of files
        self.replicas = itertools.repeat("")  # what each answer adds to its ETag
        self.delay, self.busy, self.busiest = 0, set(), 0

    def handle_error(self, *_):
        """Clients hang up once they have seen enough."""


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True  # a connection for each request would be slow

    def do_GET(self):
        site, target = self.server, urlsplit(self.path)
        site.requests.append((self.command, self.path))
        path = unquote(target.path[1:])
        if answer := site.answer(path):
            return self.reply(answer[0], b"", *answer[1:])
        return self.serve(site, path, target.query)

    def serve(self, site, path, query):
        login = site.login and f"Basic {base64.b64encode(site.login.encode()).decode()}"
        if self.headers["Authorization"] != login or site.query not in (None, query):
            return self.reply(403, b"")
        below = {re.match("[^/]*/?", name[len(path) :])[0] for name in site.files if name.startswith(path)}
        if path[-1:] in ("", "/") and below and site.has_indexes:
            self.take_time()
            page = "".join(f'<a href="{quote(name)}">x</a>' for name in [*below, "../"])
            return self.reply(200, f'<html>{page}<a href="?C=N">x</a>'.encode(), {"Content-Type": "text/html"})
        if "/" in below:
            return self.reply(301, b"", {"Location": f"/{quote(path)}/"})
        if (data := site.files.get(f"{path}?{query}", site.files.get(path))) is None:
            return self.reply(site.missing, b"")
        return self.send_file(site, path, data)

    def send_file(self, site, path, data):
        headers = {"ETag": f"{hash(data):x}" + next(site.replicas)} if site.has_etags else {}
        if (span := self.headers["Range"]) and site.has_ranges:
            first, last = site.bend(*map(int, re.findall(r"\d+", span)))
            headers["Content-Range"] = f"bytes {first}-{min(last, len(data) - 1)}/{len(data)}"
            if first:
                self.take_time()
            is_cut = next(site.range_cuts, False)
            self.count(len(data[first : last + 1]))
            return self.reply(206, data[first : last + 1], headers, is_cut)
        if self.command == "HEAD" or span:
            return self.reply(200, data, headers)
        site.fetched[path] += 1
        self.count(len(data))
        self.take_time()
        site.cuts[path] -= 1
        return self.reply(200, data, headers, is_cut=site.cuts[path] >= 0)

    def count(self, size):
        with self.server.counting:
            self.server.sent += size

    def take_time(self):
        site = self.server
        site.busy.add(self)
        if site.delay:
            time.sleep(site.delay)
        site.busiest = max(site.busiest, len(site.busy))
        site.busy.discard(self)

    do_HEAD = do_GET  # noqa: N815

    def reply(self, status, data, headers=None, is_cut=False):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection |= is_cut
        if self.command == "GET":
            self.wfile.write(data[: len(data) // 2] if is_cut else data)

    def log_message(self, *_):
        pass


@contextmanager
def serving(handler=Handler):
    with Site(handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def shard(number):
    out = io.BytesIO()
    table = pictures_table(range(ROWS * number, ROWS * (number + 1)))
    pq.write_table(table, out, compression="none", use_dictionary=False)
    return out.getvalue()


def npy(values):
    out = io.BytesIO()
    np.save(out, values)
    return out.getvalue()


def noise(count):
    """Pictures that do not compress."""
    return np.random.default_rng(0).integers(0, 256, (count, 80, 80, 3), np.uint8)


def publish(site, folder, name="set"):
    paths = (path for path in folder.rglob("*") if path.is_file())
    site.files.update({f"{name}/{path.relative_to(folder)}": path.read_bytes() for path in paths})
    return f"{site.url}/{name}/"


def bound_to_a_third(site, monkeypatch):
    """Returns the size of all the files."""
    total = sum(map(len, site.files.values()))
    monkeypatch.setenv("BATCHLINE_REMOTE_LIMIT", str(total // 3))
    return total


def epoch_cost(site, ds, pixels, **options):
    """How many times the site's files one epoch fetches. Each row must come once, with these pixels."""
    options = {name: value for name, value in options.items() if value is not None}
    before, loader, rows = site.sent, bl.Loader(ds, 8, **options), []
    for batch in loader:
        assert np.array_equal(batch.get("image", batch.get("data")), pixels[loader.batch_rows])
        if "label" in batch:
            assert np.array_equal(pixels[batch["label"]], pixels[loader.batch_rows])
        rows += loader.batch_rows.tolist()
    assert sorted(rows) == list(range(len(pixels)))
    return (site.sent - before) / sum(map(len, site.files.values()))


def has_pictures(ds, seeds):
    return np.array_equal(ds["image"], [picture(seed) for seed in seeds])
