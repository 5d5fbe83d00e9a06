"""A Django site that waits in four ways, and times each itself. benchmarks/server.py runs it."""

import json
import os
import threading
import time

import django
import requests
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse
from django.urls import path

import gdbprof

DATABASE = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "HOST": "127.0.0.1"}
DATABASE["OPTIONS"] = {"pool": {"min_size": 2, "max_size": 2}}
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], DATABASES={"default": DATABASE})
django.setup()
stock_lock = threading.Lock()
payments = requests.Session()
payments.trust_env = False


def timers(**seconds):
    return HttpResponse(json.dumps(seconds))


def query(seconds):
    began = time.perf_counter()
    with connection.cursor() as cursor:
        connected = time.perf_counter()
        cursor.execute("select pg_sleep(%s)", [seconds])
        return timers(pool=connected - began, database=time.perf_counter() - connected)


def item(request):
    return query(0.05)


def sales(request):
    return query(0.7)


def reserve(request):
    began = time.perf_counter()
    with stock_lock:
        waited = time.perf_counter() - began
        time.sleep(0.08)
    return timers(lock=waited)


def checkout(request):
    began = time.perf_counter()
    payments.get(os.environ["PAYMENTS"])
    return timers(outside=time.perf_counter() - began)


urlpatterns = [path(view.__name__, view) for view in (item, sales, reserve, checkout)]
application = gdbprof.WSGIMiddleware(get_wsgi_application())
