"""routed.py FRAMEWORK REQUEST...: print the route label that each request has inside the app."""

import asyncio
import io
import sys

import gdbprof
from gdbprof.embedded.labels import of_context

seen = []
urlpatterns = []


def look():
    seen.append(dict(of_context.get()[0]))


def looking(get_response):
    """A middleware of Django's, which runs before the request has been routed."""

    def middleware(request):
        look()
        return get_response(request)

    return middleware


def django_app(is_asgi):
    import django
    from django.conf import settings

    middleware = [f"{__name__}.looking", "django.middleware.locale.LocaleMiddleware"]
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], MIDDLEWARE=middleware)
    django.setup()
    from django.conf.urls.i18n import i18n_patterns
    from django.core.asgi import get_asgi_application
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import include, path, re_path

    def view(request, **named):
        return HttpResponse()

    urlpatterns.append(path("shop/", include([path("books/<int:id>", view)])))
    urlpatterns.append(re_path(r"^café/(?P<name>\w+)$", view))
    urlpatterns.extend(i18n_patterns(path("about", view)))
    if is_asgi:
        return gdbprof.ASGIMiddleware(get_asgi_application())
    return gdbprof.WSGIMiddleware(get_wsgi_application())


def flask_app():
    import flask
    from werkzeug.middleware.proxy_fix import ProxyFix

    app, shop = flask.Flask(__name__), flask.Blueprint("shop", __name__, url_prefix="/shop")
    shop.get("/books/<int:id>")(lambda id: "")
    app.register_blueprint(shop)
    app.before_request(look)
    app.wsgi_app = gdbprof.WSGIMiddleware(ProxyFix(app.wsgi_app))
    return app


def fastapi_app(is_added):
    import fastapi

    def view():
        return {}

    app, inner, shop = fastapi.FastAPI(), fastapi.FastAPI(), fastapi.APIRouter(prefix="/books")
    shop.post("/{name}")(view)
    shop.get("/{id}")(view)
    inner.get("/items/{id}")(view)
    app.include_router(shop, prefix="/shop")
    app.mount("/inner", inner)
    app.mount("/plain", fastapi.Response())

    @app.middleware("http")
    async def before(request, call_next):
        look()
        return await call_next(request)

    if is_added:
        app.add_middleware(gdbprof.ASGIMiddleware)
        return app
    return gdbprof.ASGIMiddleware(app)


def call_wsgi(app, method, path):
    environ = {"REQUEST_METHOD": method, "PATH_INFO": path.encode().decode("latin-1")}
    environ.update({"SERVER_NAME": "localhost", "SERVER_PORT": "80", "wsgi.url_scheme": "http"})
    body = app({**environ, "wsgi.input": io.BytesIO()}, lambda *_: None)
    list(body)
    body.close()


async def call_asgi(app, method, path):
    messages = asyncio.Queue()
    messages.put_nowait({"type": "http.request"})
    scope = {"type": "http", "method": method, "path": path, "query_string": b"", "headers": []}
    await app({**scope, "server": ("localhost", 80)}, messages.get, asyncio.Queue().put)


framework = sys.argv[1]
if framework == "flask":
    app = flask_app()
elif framework.startswith("django"):
    app = django_app(is_asgi=framework.endswith("asgi"))
else:
    app = fastapi_app(is_added=framework.endswith("added"))
for request in sys.argv[2:]:
    if framework in ("flask", "django-wsgi"):
        call_wsgi(app, *request.split())
    else:
        asyncio.run(call_asgi(app, *request.split()))
    print(seen.pop()["route"])
