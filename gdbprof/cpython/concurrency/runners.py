"""Find the thread pool or event loop that would run a pending `concurrent.futures.Future`."""

from __future__ import annotations

from collections.abc import Iterator

from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.deques import newest_in_deque, newest_in_queue
from gdbprof.cpython.objects.reader import Objects
from gdbprof.model.log import ignored
from gdbprof.model.memory import Unreadable

_MAX_QUEUED = 1_000  # the newest of a pool's work items, or of a loop's callbacks
_MAX_WORKERS, _MAX_CALLBACKS, _MAX_CELLS = 4_096, 8, 16


def workers_for(objects: Objects, interpreter: int, future: int) -> tuple[int, ...]:
    """The thread pointers of the ThreadPoolExecutor in whose queue the future lies."""
    with ignored(Unreadable):
        module = dicts.module(objects, interpreter, "concurrent.futures.thread")
        if not module or objects.text(dicts.attribute(objects, future, "_state")) != "PENDING":
            return ()
        weak = dicts.attribute(objects, module, "_threads_queues")
        pools: dict[int, list[int]] = {}
        for thread, queue in dicts.pairs(
            objects, dicts.attribute(objects, weak, "data"), _MAX_WORKERS
        ):
            pools.setdefault(queue, []).append(objects.first_member(thread))
        for queue, threads in pools.items():
            for item in newest_in_queue(objects, queue, _MAX_QUEUED):
                is_work = objects.is_a(item, "_WorkItem")
                if is_work and dicts.attribute(objects, item, "future") == future:
                    return tuple(number(objects, thread, "_ident") for thread in threads)
    return ()


def loop_thread_for(objects: Objects, future: int) -> int:
    """The thread pointer of the loop that has begun a `run_coroutine_threadsafe`, or zero."""
    with ignored(Unreadable):
        callbacks = dicts.attribute(objects, future, "_done_callbacks")
        for callback in objects.items(callbacks, _MAX_CALLBACKS):
            for value in _closure(objects, callback, "_call_check_cancel"):
                if objects.is_a(value, "BaseEventLoop"):
                    return number(objects, value, "_thread_id")
    return 0


def scheduled_in(objects: Objects, loop: int) -> Iterator[int]:
    """The futures of the `run_coroutine_threadsafe` calls that a loop has yet to begin."""
    with ignored(Unreadable):
        for handle in newest_in_deque(
            objects, dicts.attribute(objects, loop, "_ready"), _MAX_QUEUED
        ):
            values = _closure(objects, dicts.attribute(objects, handle, "_callback"), "callback")
            yield from (value for value in values if objects.is_a(value, "Future"))


def number(objects: Objects, address: int, name: str) -> int:
    """An attribute that is an int, or else zero."""
    value = dicts.attribute(objects, address, name)
    return objects.integer(value) if objects.is_a(value, "int") else 0


def _closure(objects: Objects, function: int, name: str) -> list[int]:
    """What the closure holds, if it is asyncio's function of that name."""
    if not objects.is_a(function, "function"):
        return []
    code = objects.field(function, "function.code")
    folder = objects.text(objects.field(code, "code.file")).rpartition("/")[0]
    if objects.text(objects.field(code, "code.name")) != name or not folder.endswith("asyncio"):
        return []
    cells = objects.items(dicts.attribute(objects, function, "__closure__"), _MAX_CELLS)
    return [objects.first_member(cell) for cell in cells]
