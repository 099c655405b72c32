"""`bl.view`, and the server that it starts on a thread of its own."""

import asyncio
import html
import logging
import os
import sys
import threading
import time
import webbrowser
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Self

from aiohttp import web

from batchline.core.errors import Error, whole_number
from batchline.dataset.dataset import Dataset
from batchline.dataset.parts import Splits, by_split
from batchline.opening.api import source_paths
from batchline.report.check import Problem
from batchline.viewer.api import ViewerApi
from batchline.viewer.routes import ViewerRoutes

LOOPBACK, HIGHEST_PORT = "127.0.0.1", 65_535

_running: dict[int, "Viewer"] = {}  # by port
_unheard = logging.Logger(__name__, logging.CRITICAL)  # a malformed request gets its answer, and no traceback here


def view(
    ds: Dataset | Mapping[str, Dataset] | Splits,
    *,
    port: int = 0,
    browser: bool | None = None,
    block: bool | None = None,
) -> "Viewer":
    """Look through a dataset in the browser: its rows, what its ops make of them, and its problems.

    Args:
        ds: A Dataset, or `{split: Dataset}`. If it carries ops, the page shows its rows before and after them.
        port: The port on this machine. With 0, any free one. A viewer of this program that has the port is closed.
        browser: Whether to open a browser. By default it does, except in a notebook, which shows the page itself.
        block: Whether to wait for Ctrl-C. By default a script waits, and a notebook or a prompt goes on.

    Returns:
        The running viewer, with its `url` and `close()`. The address is printed too.

    >>> ds = bl.Dataset({"image": np.zeros((4, 8, 8, 3), np.uint8), "label": [0, 1, 0, 1]})
    >>> bl.view(ds, browser=False, block=False).close()
    http://127.0.0.1:.../?token=...
    """
    splits, is_notebook = by_split(ds, "bl.view"), "ipykernel" in sys.modules
    paths = dict.fromkeys(path for own in splits.values() for path in source_paths(own))
    viewer = Viewer(splits, title_of(paths), port)
    print(viewer.url, flush=True)
    if not is_notebook if browser is None else browser:
        viewer.open_browser()
    if not (is_notebook or hasattr(sys, "ps1")) if block is None else block:
        viewer.wait()
    return viewer


def title_of(paths: Iterable[str]) -> str:
    """The page's heading for data at these local paths."""
    names = [os.path.basename(os.path.abspath(path)) for path in paths]
    return ", ".join(names[:2]) + " and others" * (len(names) > 2) or "Dataset"


class Viewer:
    """A page that is being served at `url`, until `close` or the end of the program."""

    def __init__(self, splits: Splits, title: str, port: int = 0, known_problems: Iterable[Problem] = ()) -> None:
        if whole_number("port", port) > HIGHEST_PORT:
            raise Error(f"A port is a number up to {HIGHEST_PORT}, not {port}.")
        self._routes = ViewerRoutes(ViewerApi(splits, title, known_problems))
        if earlier := _running.get(port):  # as when a notebook's cell is run again
            earlier.close()
        listening: Future[int] = Future()
        self._thread = threading.Thread(target=self._run, args=(port, listening), name="batchline view", daemon=True)
        self._thread.start()
        try:
            self._port = listening.result()
        except OSError as error:
            raise Error(f"Port {port} cannot be used: {error}. Give another, or none for any free one.") from None
        self.url = self._address(f"token={self._routes.token}")
        _running[self._port] = self

    def open_browser(self) -> None:
        """Show the page in the user's browser, if the machine has one."""
        address = self._address(f"ticket={self._routes.ticket()}")
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()  # some browsers do not return

    def wait(self) -> None:
        """Serve until Ctrl-C, and then close."""
        with self, suppress(KeyboardInterrupt):
            print("Serving that address until Ctrl-C.", file=sys.stderr, flush=True)
            while self._thread.is_alive():
                time.sleep(0.2)  # a `join` that is interrupted takes the thread for ended, and `close` would not wait

    def close(self) -> None:
        """Stop serving, and free the port."""
        with suppress(RuntimeError):  # it is closed already
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        self._routes.api.search.close()
        if _running.get(self._port) is self:
            del _running[self._port]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Viewer({self.url})"

    def _repr_html_(self) -> str:
        style = "width:100%;height:640px;border:1px solid #8884;border-radius:6px"
        return f'<iframe title="batchline view" src="{html.escape(self.url)}" style="{style}"></iframe>'

    def _address(self, query: str) -> str:
        return f"http://{LOOPBACK}:{self._port}/?{query}"

    def _run(self, port: int, listening: Future[int]) -> None:
        # Windows' default loop prints a traceback when a browser breaks a connection off.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self._serve(port, listening))

    async def _serve(self, port: int, listening: Future[int]) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        runner = web.AppRunner(
            self._routes.application(),
            logger=_unheard,
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=0.1,
        )
        try:
            await runner.setup()
            await web.TCPSite(runner, LOOPBACK, port).start()
            listening.set_result(runner.addresses[0][1])
            await self._closing.wait()
        except Exception as error:
            listening.set_exception(error)
        finally:
            await runner.cleanup()
