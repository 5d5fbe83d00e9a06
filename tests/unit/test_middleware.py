"""The middleware changes nothing for the server or the application."""

import asyncio
import contextvars
import io
import pickle
from wsgiref.util import FileWrapper

import pytest

import gdbprof
from gdbprof.embedded.labels import of_context
from gdbprof.embedded.routes import without_identifiers

ENVIRON = {"REQUEST_METHOD": "GET", "PATH_INFO": "/users/17", "wsgi.file_wrapper": FileWrapper}


def spans(context=None):
    """The labels that a reader would find, innermost first, each with the time of its start."""
    found, label = [], context.get(of_context) if context else of_context.get()
    while label:
        found += [(dict(label[0]), label[1])] * bool(label[0])
        label = label[2]
    return found


def test_a_streamed_body_and_its_close_belong_to_one_span():
    seen = []

    def app(environ, start_response):
        seen.append(spans())
        return chunks()

    def chunks():
        try:
            seen.append(spans())
            yield b"first"
            yield b"second"
        finally:
            seen.append(spans())

    body = gdbprof.WSGIMiddleware(app)(ENVIRON, None)
    assert next(iter(body)) == b"first" and not spans() and not hasattr(body, "__len__")
    contextvars.Context().run(body.close)
    assert seen == [seen[0]] * 3 and seen[0][0][0] == {"route": "GET /users/*"}


@pytest.mark.parametrize("body", [[b"whole"], FileWrapper(io.BytesIO())])
def test_a_body_that_servers_treat_specially_is_not_wrapped(body):
    assert gdbprof.WSGIMiddleware(lambda *_: body)(ENVIRON, None) is body


def test_a_body_keeps_its_length_and_its_attributes():
    class Response(list):
        status = 200

    body = gdbprof.WSGIMiddleware(lambda *_: Response([b"one"]))(ENVIRON, None)
    assert (len(body), body.status, list(body)) == (1, 200, [b"one"])


def test_an_exception_passes_and_ends_the_label():
    copies = []

    def app(environ, start_response):
        copies.append(contextvars.copy_context())
        raise KeyError

    with pytest.raises(KeyError):
        gdbprof.WSGIMiddleware(app)(ENVIRON, None)
    assert not spans() and not spans(copies[0])


@pytest.mark.parametrize(
    ("route", "name"),
    [(lambda _: "mine", "mine"), (lambda _: None, "GET /users/*"), (int, "GET /users/*")],
)
def test_a_function_may_name_the_route_and_cannot_fail_the_request(route, name):
    app = gdbprof.WSGIMiddleware(lambda *_: spans(), route=route)
    assert app(ENVIRON, None)[0][0] == {"route": name}


def test_a_request_that_inherits_the_last_ones_context_does_not_nest_in_it():
    seen = []

    async def app(scope, receive, send):
        seen.append([pairs for pairs, _ in spans()])
        if scope.get("path") == "/first":
            await asyncio.create_task(served({**scope, "path": "/second"}, None, None))

    served = gdbprof.ASGIMiddleware(app)
    with gdbprof.label(host="a"):
        asyncio.run(served({"type": "http", "method": "GET", "path": "/first"}, None, None))
        asyncio.run(served({"type": "lifespan"}, None, None))
    assert seen[1:] == [[{"route": "GET /second"}, {"host": "a"}], [{"host": "a"}]]


def test_the_wrapped_application_keeps_its_attributes():
    assert pickle.loads(pickle.dumps(gdbprof.WSGIMiddleware(1j))).imag == 1


@pytest.mark.parametrize(
    ("path", "route"),
    [
        ("/", "/"),
        ("/api/v2/users/17/", "/api/v2/users/*/"),
        ("/reset/" + "x" * 40, "/reset/*"),
        ("/a/b/c/d/e/f/g/h", "/a/b/c/d/e/f/..."),
    ],
)
def test_without_a_framework_identifiers_are_left_out(path, route):
    assert without_identifiers(path) == route
