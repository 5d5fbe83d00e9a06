"""Read which task or actor a worker of Ray is running, from the variables that Ray itself keeps.

A worker that is no actor runs one task at a time, so the task's name holds for all its threads.
An actor may run several methods at once, so its samples are labelled with its class alone.
"""

from __future__ import annotations

import time

from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.memo import Memo
from gdbprof.cpython.objects.reader import Objects
from gdbprof.model.memory import WORD
from gdbprof.model.samples import Span, Spans

_PREFIX, _IDLE = "ray::", "ray::IDLE"  # of a worker's title
_MAX_NAME = 300
_ID_WORDS = 3  # a TaskID object ends with the 24 bytes of the id


def ray_modules(objects: Objects, interpreter: int) -> tuple[int, int] | None:
    """Ray's compiled core, and the module that has the worker; if the program has imported Ray."""
    core = dicts.module(objects, interpreter, "ray._raylet")
    worker = core and dicts.module(objects, interpreter, "ray._private.worker")
    return (core, worker) if worker else None


class RayLabels:
    def __init__(self, objects: Objects, cache: bool) -> None:
        self._actors = Memo(objects, _actor, cache)
        self._tasks = Memo(objects, _task, cache)
        self._seen: object = None
        self._spans: Spans = ()

    def read(self, core: int, worker: int) -> Spans:
        """The worker's label, or Unreadable.

        Ray keeps no time, so a span begins when first seen.
        """
        if actor := self._actors.get(worker):
            key, name, identity = "actor", actor, b""
        else:
            key, (name, identity) = "task", self._tasks.get(core)
        if self._seen != (key, name, identity):
            self._seen = key, name, identity
            self._spans = (Span(((key, name),), time.monotonic_ns()),) if name else ()
        return self._spans


def _actor(objects: Objects, module: int) -> str:
    worker = dicts.attribute(objects, module, "global_worker")
    actors = worker and dicts.attribute(objects, worker, "actors")
    if objects.is_a(actors, "dict"):
        for _, instance in dicts.pairs(objects, actors, 1):
            return objects.type_of(instance).name[:_MAX_NAME]
    return ""


def _task(objects: Objects, core: int) -> tuple[str, bytes]:
    """The current task's name, and its id, which tells it from the next task of that name."""
    title = dicts.attribute(objects, core, "_current_proctitle")
    text = objects.text(title, _MAX_NAME) if objects.is_a(title, "str") else ""
    if not text.startswith(_PREFIX) or text == _IDLE:
        return "", b""
    task = dicts.attribute(objects, core, "current_task_id")
    if not objects.is_a(task, "ray._raylet.TaskID"):  # Ray's agents have such titles too
        return "", b""
    end = task + objects.type_of(task).size
    return text.removeprefix(_PREFIX), bytes(objects.words(end - _ID_WORDS * WORD, _ID_WORDS))
