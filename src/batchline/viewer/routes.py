"""The viewer's addresses, and the checks that every request must pass."""

import io
import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import resources
from string import Template

from aiohttp import web

from batchline.core.errors import Error, printable
from batchline.viewer.abandon import on_thread
from batchline.viewer.api import Query, ViewerApi
from batchline.viewer.split import message_of

HOST_NAMES = ("127.0.0.1", "localhost")  # at any port, since a tunnel may have its own
PART_BYTES = 1 << 22
FILE_TYPES = {"js": "text/javascript", "css": "text/css"}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class ViewerRoutes:
    """Serves the page and its questions to whoever has the `token`."""

    def __init__(self, api: ViewerApi) -> None:
        self.api, self.token, self._nonce = api, secrets.token_urlsafe(24), secrets.token_urlsafe()
        self._tickets: set[str] = set()
        self._files = {own.name: own.read_bytes() for own in (resources.files(__package__) / "page").iterdir()}

    def ticket(self) -> str:
        """Stands for the token, once. A browser is started with it, since other users can read a command line."""
        self._tickets.add(ticket := secrets.token_urlsafe(24))
        return ticket

    def application(self) -> web.Application:
        application = web.Application(middlewares=[self._guard])
        application.on_response_prepare.append(self._add_headers)
        routes = {"/": self._page, "/api/media": self._media, "/api/problem_ids": self._problem_ids}
        routes |= {f"/api/{{question:{'|'.join(self.api.QUESTIONS)}}}": self._answer, "/{file}": self._file}
        application.add_routes(web.get(path, handler) for path, handler in routes.items())
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Another site can point a name of its own at this machine.
        if request.headers.get("Host", "").partition(":")[0].lower() not in HOST_NAMES:
            raise web.HTTPForbidden(text="batchline view answers only to the names 127.0.0.1 and localhost.")
        if (ticket := request.query.get("ticket")) in self._tickets:
            self._tickets.remove(ticket)
            raise web.HTTPFound(f"/?token={self.token}")
        if not secrets.compare_digest(request.query.get("token", "").encode(errors="replace"), self.token.encode()):
            raise web.HTTPForbidden(text="Open the whole address that batchline view printed, with its token.")
        try:
            return await handler(request)
        except web.HTTPException:
            raise
        except Exception as error:
            return web.Response(text=printable(message_of(error)), status=400 if isinstance(error, Error) else 500)

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(
            {
                "Content-Security-Policy": f"default-src 'self'; script-src 'self' 'nonce-{self._nonce}'; "
                "img-src 'self' data:; base-uri 'none'; form-action 'none'",
                "Cache-Control": "no-store",
                "Referrer-Policy": "no-referrer",
                "X-Content-Type-Options": "nosniff",
            }
        )

    async def _page(self, request: web.Request) -> web.Response:
        """An import map adds the token to the addresses by which the scripts import each other."""
        imports = json.dumps({f"/{name}": f"/{name}?token={self.token}" for name in self._files if ".js" in name})
        page = Template(self._files["index.html"].decode())
        text = page.substitute(token=self.token, nonce=self._nonce, imports=imports)
        return web.Response(text=text, content_type="text/html")

    async def _file(self, request: web.Request) -> web.Response:
        name = request.match_info["file"]
        if name not in self._files or not (content_type := FILE_TYPES.get(name.rpartition(".")[2])):
            raise web.HTTPNotFound
        return web.Response(body=self._files[name], content_type=content_type, charset="utf-8")

    async def _answer(self, request: web.Request) -> web.Response:
        return web.json_response(await on_thread(getattr(self.api, request.match_info["question"]), request.query))

    async def _problem_ids(self, request: web.Request) -> web.Response:
        body = await on_thread(self.api.problem_ids, request.query)
        return web.Response(body=body, content_type="text/plain", charset="utf-8")

    async def _media(self, request: web.Request) -> web.Response:
        """A player seeks by asking for ranges, and asks again for what a short answer leaves out."""
        try:
            wanted = request.http_range
        except ValueError:
            raise web.HTTPRequestRangeNotSatisfiable from None
        body, part, size, content_type = await on_thread(self._media_part, request.query, wanted)
        headers = {"Accept-Ranges": "bytes", "Content-Type": content_type}
        if "Range" not in request.headers:  # the user saves the file, which may be larger than memory
            headers["Content-Length"] = str(size)
            return web.Response(body=self._whole_media(request.query, body, size), headers=headers)
        if not part:
            raise web.HTTPRequestRangeNotSatisfiable(headers={"Content-Range": f"bytes */{size}"})
        headers["Content-Range"] = f"bytes {part[0]}-{part[-1]}/{size}"
        return web.Response(body=body, status=206, headers=headers)

    async def _whole_media(self, query: Query, first_part: bytes, size: int) -> AsyncIterator[bytes]:
        yield first_part
        for start in range(PART_BYTES, size, PART_BYTES):
            yield (await on_thread(self._media_part, query, slice(start, None)))[0]

    def _media_part(self, query: Query, wanted: slice) -> tuple[bytes, range, int, str]:
        """The first bytes of those wanted, their places, and the file's size and type."""
        file, content_type = self.api.media(query)
        with file:
            part = range(size := file.seek(0, io.SEEK_END))[wanted][:PART_BYTES]
            file.seek(part.start)
            return file.read(len(part)), part, size, content_type
