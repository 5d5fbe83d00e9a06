"""The names that `threading` has for threads."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.memo import Memo
from gdbprof.cpython.objects.reader import Objects
from gdbprof.model.log import ignored
from gdbprof.model.memory import Unreadable

MAX_NAME = 200
_MADE_UP = re.compile(r"Dummy-\d+")


class ThreadNames:
    def __init__(self, objects: Objects, cache: bool) -> None:
        self._registries = Memo(objects, _registry, cache)
        self._names = Memo(objects, _name, cache)

    def of(self, pointer: int, interpreters: Sequence[int], main: int) -> str:
        """A thread's name, sought in each of its `interpreters`. Empty if `threading` lacks it."""
        for interpreter in sorted(interpreters, key=lambda each: each != main):
            with ignored(Unreadable):
                if registry := self._registries.get(interpreter):
                    name, is_main = self._names.get((registry, pointer))
                    # A subinterpreter gives that title to whichever thread imports `threading`.
                    if name and (interpreter == main or not is_main):
                        return name
        return ""


def _registry(objects: Objects, interpreter: int) -> int:
    threading = dicts.module(objects, interpreter, "threading")
    return threading and dicts.attribute(objects, threading, "_active")


def _name(objects: Objects, key: tuple[int, int]) -> tuple[str, bool]:
    """A thread's name, and whether it is the main one. gevent's patched idents are not found."""
    thread = dicts.by_number(objects, *key)
    if not thread:
        return "", False
    kind = objects.type_of(thread)
    found = dicts.attribute(
        objects, thread, "_name" if "str.length" in objects.at else "_Thread__name"
    )
    name = objects.text(found, MAX_NAME) if found else ""
    if kind.base("_DummyThread") and _MADE_UP.fullmatch(name):
        name = ""  # for a thread that C code started, the kernel's name says more
    return name, bool(kind.base("_MainThread"))
