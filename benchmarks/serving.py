"""A web server on loopback, in a process of its own, that waits before each answer as a distant one would."""

import asyncio
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from benchmarks.measures import bytes_under, rows_in
from benchmarks.workloads import Feed, Figures

LATENCY_SECONDS = 0.02
COUNTER = "bytes-sent"  # the path that tells how many bytes of files have been asked for


def remote_epoch(folder: Path, load: Callable[[], Callable[[str], Feed]]) -> Figures:
    """The first epoch over a served folder. `load` makes the imports, and gives a function of the folder's URL."""
    with serving(folder) as url:
        launched = time.perf_counter()
        feed_of = load()
        imported = time.perf_counter()
        batches = iter(feed_of(url)())
        next(batches)
        first = time.perf_counter()
        rate = rows_in(batches) / (time.perf_counter() - first)
        sent = int(build_opener(ProxyHandler({})).open(url + COUNTER).read())
    passes = sent / bytes_under(folder)
    return {"s": first - launched, "ms": 1000 * (first - imported), "samples/s": rate, "passes": passes}


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    """The folder's URL."""
    os.environ["no_proxy"] = "127.0.0.1"
    with subprocess.Popen([sys.executable, "-m", "benchmarks.serving", folder], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/"
        finally:
            server.terminate()


class _Server:
    def __init__(self, folder: Path) -> None:
        self.files, self.sent = {path.name: memoryview(path.read_bytes()) for path in folder.iterdir()}, 0

    async def run(self) -> None:
        server = await asyncio.start_server(self.converse, "127.0.0.1", 0, backlog=1024)
        print(server.sockets[0].getsockname()[1], flush=True)
        await server.serve_forever()

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while request := (await reader.readuntil(b"\r\n\r\n")).decode():
                await asyncio.sleep(LATENCY_SECONDS)
                status, headers, body = self.answer(request)
                head = f"HTTP/1.1 {status}\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode()
                body = body if request.startswith("GET") else b""
                self.sent += len(body)
                writer.write(head + body[: 1 << 18])
                for start in range(1 << 18, len(body), 1 << 18):
                    await writer.drain()
                    writer.write(body[start : start + (1 << 18)])
        writer.close()

    def answer(self, request: str) -> tuple[str, str, bytes | memoryview]:
        name = request.split(" ", 2)[1][1:]
        if name == COUNTER:
            return "200 OK", "", b"%d" % self.sent
        if not name:
            links = "".join(f'<a href="{name}">{name}</a>' for name in self.files)
            return "200 OK", "Content-Type: text/html\r\n", links.encode()
        if (data := self.files.get(name)) is None:
            return "404 Not Found", "", b""
        headers = f'ETag: "{name}"\r\n'
        if not (span := re.search(r"(?i)range: bytes=(\d+)-(\d+)", request)):
            return "200 OK", headers, data
        first, last = int(span[1]), min(int(span[2]), len(data) - 1)
        headers += f"Content-Range: bytes {first}-{last}/{len(data)}\r\n"
        return "206 Partial Content", headers, data[first : last + 1]


if __name__ == "__main__":
    asyncio.run(_Server(Path(sys.argv[1])).run())
