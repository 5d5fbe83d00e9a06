"""Find the route that a request will take, before the application has routed it.

The label must be there from the request's first moment, so the framework's own router is asked
once more. No framework is imported here that the program has not imported itself.
"""

from __future__ import annotations

import contextlib
import re
import sys

TYPE_CHECKING = False  # `typing` is slow to import
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

NO_ROUTE = "(no route)"
_INNER = "__self__", "app", "application", "wsgi_app", "__wrapped__"  # where wrappers keep theirs
_MAX_WRAPPERS = 32
_IDENTIFIER = re.compile(r"(?!v\d+$).*\d.*|.{32,}", re.S)  # a segment of a path, other than `v2`
_MAX_SEGMENTS = 6


class Routes:
    """Name each request by its route, or by its path if routing fails. This never raises."""

    def __init__(self, app: Any, custom: Callable[[Any], str | None] | None) -> None:
        self._custom = custom
        self._flask: Any = None
        self._starlette: Any = None
        self._is_django = False
        for each in _wrapped(app):
            kinds = {f"{c.__module__}.{c.__name__}" for c in type(each).__mro__}
            if "flask.app.Flask" in kinds:
                self._flask = each
            elif kinds & {"starlette.applications.Starlette", "starlette.routing.Router"}:
                self._starlette = each
            elif "django.core.handlers.base.BaseHandler" in kinds:
                self._is_django = True
            else:
                continue
            break

    def of_environ(self, environ: dict[str, Any]) -> str:
        # WSGI gives the bytes of the path as Latin-1.
        path = environ.get("PATH_INFO", "").encode("latin-1", "replace").decode("utf-8", "replace")
        return self._name(environ, environ.get("REQUEST_METHOD", "GET"), path or "/")

    def of_scope(self, scope: dict[str, Any]) -> str:
        path, root = scope.get("path", "/"), scope.get("root_path", "")
        path = path[len(root) :] if path.startswith(f"{root}/") else path
        return self._name(scope, scope.get("method", "WEBSOCKET"), path)

    def _name(self, request: dict[str, Any], method: str, path: str) -> str:
        with contextlib.suppress(Exception):
            if self._custom and (name := self._custom(request)) is not None:
                return str(name)
        with contextlib.suppress(Exception):  # as from a converter that needs the real request
            if self._flask is not None and "REQUEST_METHOD" in request:
                return f"{method} {_flask_route(self._flask, request)}"
            starlette: Any = self._starlette or request.get("app")
            if hasattr(starlette, "routes"):
                return f"{method} {_starlette_route(starlette.routes, request)}"
            # Django may also be behind a wrapper that hides it, such as Channels' router.
            if "django.urls" in sys.modules:
                route = _django_route(path)
                if self._is_django or route != NO_ROUTE:
                    return f"{method} {route}"
        return f"{method} {without_identifiers(path)}"


def without_identifiers(path: str) -> str:
    """A guess at the route of a path: `/users/17/avatar` becomes `/users/*/avatar`."""
    segments = path.split("/", _MAX_SEGMENTS + 1)
    kept = ["*" if _IDENTIFIER.fullmatch(each) else each for each in segments[: _MAX_SEGMENTS + 1]]
    return "/".join(kept + ["..."] * (len(segments) > len(kept)))


def _wrapped(app: Any) -> Iterator[Any]:
    """The application, and those inside it if it is middleware, from the outside in."""
    queue = [app]
    for _ in range(_MAX_WRAPPERS):
        if queue:
            yield (each := queue.pop(0))
            for name in _INNER:
                with contextlib.suppress(Exception):
                    queue.append(getattr(each, name))


def _flask_route(app: Any, environ: dict[str, Any]) -> str:
    from werkzeug.exceptions import HTTPException

    try:
        adapter = app.create_url_adapter(app.request_class(environ, populate_request=False))
        return str(adapter.match(return_rule=True)[0].rule)
    except HTTPException:  # it will answer with 404, 405 or a redirection
        return NO_ROUTE


def _django_route(path: str) -> str:
    from django import urls
    from django.conf import settings
    from django.conf.urls.i18n import is_language_prefix_patterns_used
    from django.utils import translation

    with contextlib.ExitStack() as held:
        if is_language_prefix_patterns_used(settings.ROOT_URLCONF)[0]:
            # LocaleMiddleware has not run yet, and the last request's language may still be active.
            language = translation.get_language_from_path(path) or settings.LANGUAGE_CODE
            held.enter_context(translation.override(language))
        try:
            route = urls.resolve(path, settings.ROOT_URLCONF).route
        except urls.Resolver404:
            return NO_ROUTE
    return "/" + str(route).removeprefix("^").removesuffix("$")


def _starlette_route(routes: Iterable[Any], scope: dict[str, Any]) -> str:
    """The first route that matches in full, or else the first that lacks only the method."""
    # Newer FastAPIs keep an included router as one route, and offer this to list what is in it.
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    best: tuple[Any, dict[str, Any]] | None = None
    for route in flatten(routes):
        match, changes = route.matches(scope)
        if match.name == "FULL":
            best = route, changes
            break
        if match.name == "PARTIAL":
            best = best or (route, changes)
    if best is None:
        return NO_ROUTE
    route, changes = best
    path, inner = getattr(route, "path", None) or "", getattr(route, "routes", None)
    if inner is None:
        return path or NO_ROUTE
    if not inner:  # a mounted application that has no routes to ask, such as StaticFiles
        return f"{path}/..."
    rest = _starlette_route(inner, {**scope, **changes})
    return rest if rest == NO_ROUTE else path + rest
