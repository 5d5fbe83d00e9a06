"""The middleware finds the routes of real frameworks, and labels stay with their own work."""

import os
import subprocess
import sys

import pytest

from tests.live import machine

DJANGO = {
    "GET /shop/books/7": "GET /shop/books/<int:id>",
    "POST /café/latte": r"POST /café/(?P<name>\w+)",
    "GET /fr/about": "GET /fr/about",
    "GET /en/about": "GET /en/about",
    "GET /secret": "GET (no route)",
}
FASTAPI = {
    "GET /shop/books/7": "GET /shop/books/{id}",
    "POST /shop/books/7": "POST /shop/books/{name}",
    "PUT /shop/books/7": "PUT /shop/books/{name}",
    "GET /inner/items/3": "GET /inner/items/{id}",
    "GET /plain/a/b.css": "GET /plain/...",
    "GET /inner/secret": "GET (no route)",
}
ROUTES = {
    "django-wsgi": DJANGO,
    "django-asgi": DJANGO,
    "flask": {"GET /shop/books/7": "GET /shop/books/<int:id>", "GET /secret": "GET (no route)"},
    "fastapi-added": FASTAPI,
    "fastapi-wrapped": FASTAPI,
}


@pytest.mark.parametrize("framework", ROUTES)
def test_a_request_has_its_route_before_the_framework_has_routed_it(framework):
    packages = machine.packages(sys.executable, "django", "flask", "fastapi")
    command = [sys.executable, machine.PROGRAMS / "routed.py", framework, *ROUTES[framework]]
    environment = {**os.environ, "PYTHONPATH": str(packages), "PYTHONUTF8": "1"}
    printed = subprocess.check_output(command, env=environment, encoding="utf-8")
    assert printed.splitlines() == list(ROUTES[framework].values())


@pytest.mark.parametrize("python", ["3.11", "3.14t"])
def test_a_pool_does_not_keep_the_label_under_which_it_started(start, record, python):
    expected = {
        "is_none": {},
        "is_own": {"own": "yes"},
        "is_forked": {},
        "is_later_task": {},
        "is_handed_over": {"stage": "open", "request": "handed"},
        "is_request": {"stage": "open", "route": "GET /users/*"},
        "is_left_behind": {"stage": "open"},
    }

    def has_all(profile):
        return all(len(profile.matching(name)) >= 3 for name in expected)

    target = start("pooled_labels.py", python=python)
    profile = record(target, has_all, native=False, idle=True, tasks=True, subprocesses=True)
    for name, labels in expected.items():
        assert all(stack.sample.labels == labels for stack in profile.stacks_with(name)), name
