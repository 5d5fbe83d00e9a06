"""The Python object that a thread is blocked on, and the locks that it is seen to hold.

A lock counts as the awaited one only if it leads to the very futex on which the thread sleeps.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gdbprof.cpython.frame_contents import FrameContents, LiveFrame
from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.names import Names
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.runs import PythonCopy
from gdbprof.cpython.stack import StackReader
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Unreadable, whole_words
from gdbprof.model.waits import Awaited

_LOCKS = {
    "_thread.lock": "Lock",
    "thread.lock": "Lock",
    "_thread.RLock": "RLock",
    "_queue.SimpleQueue": "SimpleQueue",
    "_multiprocessing.SemLock": "multiprocessing lock",
}
# The classes of the standard library that wait by means of a lock, and their methods that do.
_WAITING = {
    "Event": ("wait",),
    "Condition": ("wait", "wait_for"),
    "Semaphore": ("acquire",),
    "Barrier": ("wait",),
    "Queue": ("get", "put", "join"),
    "Future": ("result", "exception"),
    "Thread": ("join",),
    "_ModuleLock": ("acquire",),
}
_MACHINERY = re.compile(
    r"/lib[^/]*/python[^/]*/(?:threading|[qQ]ueue|contextlib|concurrent/futures/\w+"
    r"|multiprocessing/(?:synchronize|queues))\.py$|^<frozen importlib|/importlib/_bootstrap.py$"
)
_STALE_VALUES = 24  # of the innermost frame's stack, among which the lock is sought
_C_STACK = 2048  # bytes, likewise


class Locks:
    """For one dump."""

    def __init__(self, objects: Objects, stacks: StackReader) -> None:
        self._objects = objects
        self._contents = FrameContents(objects, stacks)
        self._names = Names(objects)

    def awaited(self, python: PythonCopy, interpreter: int, futex: int, sp: int) -> Awaited | None:
        with ignored(Unreadable):
            frames = self._contents.frames(python)
            lock = self._lock_at(futex, frames[:1], sp)
            inner = next((n for n, f in enumerate(frames) if not _is_machinery(f)), len(frames))
            machinery = [(f.function.name, self._contents.variables(f)) for f in frames[:inner]]
            scopes = [
                (frame.function.file, self._contents.variables(frame))
                for frame in frames
                if not _is_machinery(frame)
            ]
            found = self._signal(machinery, lock, interpreter) or self._lock(lock)
            if found is None or found.name:
                return found
            name = self._names.of(found.address, interpreter, scopes)
            for _, own in machinery[::-1] if found.address == lock and not name else ():
                if outer := "self" in own and self._names.of(own["self"], interpreter, scopes):
                    return found._replace(name=outer, method="inside")
            return found._replace(name=name)
        return None

    def claims(self, python: PythonCopy) -> tuple[int, ...]:
        """The locks of its `with` blocks, less one that `wait` has let go; and futures it runs."""
        objects, found, let_go = self._objects, list[int](), set()
        for frame in self._contents.frames(python):
            with ignored(Unreadable):
                found += map(self._inner_lock, self._contents.managers(frame))
                if frame.function.name in ("wait", "run") and _is_machinery(frame):
                    own = self._contents.variables(frame).get("self", 0)
                    if objects.is_a(own, "Condition"):
                        let_go.add(self._inner_lock(own))
                    elif objects.is_a(own, "_WorkItem"):
                        found.append(dicts.attribute(objects, own, "future"))
        return tuple(each for each in found if each and each not in let_go)

    def _inner_lock(self, manager: int) -> int:
        objects = self._objects
        if objects.is_a(manager, "Condition"):
            manager = dicts.attribute(objects, manager, "_lock")
        return manager if self._kind(manager) == "Lock" else 0

    def _kind(self, address: int) -> str:
        with ignored(Unreadable):
            kind = self._objects.type_of(address)
            return next((word for name, word in _LOCKS.items() if kind.base(name)), "")
        return ""

    def _lock_at(self, futex: int, frames: Sequence[LiveFrame], sp: int) -> int:
        """A semaphore is itself the futex. A PyMutex's waiter keeps the address just before it."""
        objects = self._objects
        keys = {futex, *whole_words(objects.memory.read_some(futex - WORD, WORD))} - {0}
        for address in dict.fromkeys(self._nearby(frames, sp)):
            if address > 4096 and not address % WORD and self._kind(address):
                size = objects.type_of(address).size
                members = objects.words(address + objects.at["object.body"], 1)
                if any(key in members or 0 < key - address < size for key in keys):
                    return address
        return 0

    def _nearby(self, frames: Sequence[LiveFrame], sp: int) -> Iterator[int]:
        contents = self._contents
        for frame in frames:
            yield from contents.variables(frame).values()
            for value in contents.values(frame, _STALE_VALUES):
                yield contents.bound_to(value) or value
        yield from whole_words(self._objects.memory.read_some(sp, _C_STACK)) if sp else ()

    def _lock(self, lock: int) -> Awaited | None:
        """An RLock has its owner after its lock."""
        if not lock:
            return None
        objects, kind = self._objects, self._kind(lock)
        owner = objects.word(lock + objects.at["object.body"] + WORD) if kind == "RLock" else 0
        return Awaited(kind, "", lock, owner)

    def _signal(
        self, machinery: Sequence[tuple[str, dict[str, int]]], lock: int, interpreter: int
    ) -> Awaited | None:
        """A wait in which the lock is only the means by which the thread will be woken."""
        objects = self._objects
        function, own = machinery[0] if machinery else ("", {})
        if function == "_shutdown":
            return Awaited("threads", "", lock, self._thread_behind(lock, interpreter))
        is_importing = objects.is_a(own.get("self", 0), "_ModuleLock")
        if lock and not (
            is_importing or function == "_wait_for_tstate_lock" or own.get("waiter") == lock
        ):
            return None
        for function, own in reversed(machinery):
            if function in ("wait", "as_completed") and "fs" in own:
                return Awaited("futures", "", own["fs"])
            address = own.get("self", 0)
            for kind, methods in _WAITING.items():
                if function in methods and objects.is_a(address, kind):
                    return self._described(Awaited(kind, "", address, method=function))
        return None

    def _described(self, found: Awaited) -> Awaited:
        objects = self._objects
        if found.kind == "Thread":
            return found._replace(owner=self._number(found.address, "_ident"))
        if found.kind == "_ModuleLock":
            name = objects.text(dicts.attribute(objects, found.address, "name"))
            return Awaited("import lock", name, found.address, self._number(found.address, "owner"))
        return found

    def _thread_behind(self, lock: int, interpreter: int) -> int:
        """Up to 3.12, each thread has a lock that is released when it ends."""
        objects = self._objects
        threading = dicts.module(objects, interpreter, "threading")
        active = lock and threading and dicts.attribute(objects, threading, "_active")
        for ident, thread in dicts.pairs(objects, active) if active else ():
            if dicts.attribute(objects, thread, "_tstate_lock") == lock:
                return objects.integer(ident)
        return 0

    def _number(self, address: int, name: str) -> int:
        value = dicts.attribute(self._objects, address, name)
        return self._objects.integer(value) if self._objects.is_a(value, "int") else 0


def _is_machinery(frame: LiveFrame) -> bool:
    return bool(_MACHINERY.search(frame.function.file))
