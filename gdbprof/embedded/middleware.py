"""WSGI and ASGI middleware that labels each request with its route, such as `GET /users/{id}`."""

from __future__ import annotations

from time import monotonic_ns

from gdbprof.embedded import labels
from gdbprof.embedded.routes import Routes

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

KEY = "route"


class _Request:
    """The label of one request. It can be entered many times, in any thread, and stays one span."""

    __slots__ = ("_before", "_began", "_pairs")

    def __init__(self, route: str, began: int) -> None:
        self._pairs, self._began = {KEY: route}, began

    def __enter__(self) -> None:
        self._before = outer = labels.of_context.get()
        # A server may start a request in a copy of the context of the connection's last one.
        while outer and (KEY in outer[0] or not outer[0]):
            outer = outer[2]
        labels.publish(self._pairs, self._began, outer)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        labels.withdraw()
        labels.of_context.set(self._before)

    def end(self) -> None:
        """Clear the label, so that a task which outlives the request no longer counts for it."""
        self._pairs.clear()


class _Middleware:
    def __init__(self, app: Any, route: Callable[[Any], str | None] | None = None) -> None:
        self.app = app
        self._routes = Routes(app, route)

    def __getattr__(self, name: str) -> Any:
        """Delegate, so that `app = Middleware(app)` keeps the application's own attributes."""
        if name == "app":  # as while it is being unpickled
            raise AttributeError(name)
        return getattr(self.app, name)


class WSGIMiddleware(_Middleware):
    """`app = gdbprof.WSGIMiddleware(app)` gives each request's samples the label `route`.

    The routes of Django and Flask are found automatically. `route` is a function that names a
    request, given its environ. If it returns None, the usual name is used.
    """

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Any:
        began = monotonic_ns()
        request = _Request(self._routes.of_environ(environ), began)
        try:
            with request:
                body = self.app(environ, start_response)
        except BaseException:
            request.end()
            raise
        if type(body) in (list, tuple) or _is_file(body, environ):
            request.end()
            return body
        return (_SizedBody if hasattr(body, "__len__") else _Body)(body, request)


def _is_file(body: Any, environ: dict[str, Any]) -> bool:
    """True for a file, which must stay unwrapped for sendfile. uWSGI uses no wrapper class."""
    wrapper = environ.get("wsgi.file_wrapper")
    return isinstance(body, wrapper) if isinstance(wrapper, type) else hasattr(body, "fileno")


class _Body:
    """Keep the label on a streamed response, which works after the application has returned."""

    def __init__(self, body: Any, request: _Request) -> None:
        self._body, self._request = body, request
        self._chunks: Iterator[bytes] | None = None

    def __iter__(self) -> _Body:
        return self

    def __next__(self) -> bytes:
        with self._request:
            if self._chunks is None:
                self._chunks = iter(self._body)
            return next(self._chunks)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                with self._request:
                    self._body.close()
        finally:
            self._request.end()


class _SizedBody(_Body):
    """A body with a length, from which servers work out Content-Length if it is one chunk."""

    def __len__(self) -> int:
        return len(self._body)


class ASGIMiddleware(_Middleware):
    """`app = gdbprof.ASGIMiddleware(app)` gives each request's samples the label `route`.

    The routes of Django, Starlette and FastAPI are found automatically. `route` is a function that
    names a request, given its scope. If it returns None, the usual name is used.
    """

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] not in ("http", "websocket"):
            await self.app(scope, receive, send)
            return
        began = monotonic_ns()
        request = _Request(self._routes.of_scope(scope), began)
        try:
            with request:
                await self.app(scope, receive, send)
        finally:
            request.end()
