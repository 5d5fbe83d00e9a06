"""The Python object that a thread is blocked on, and the locks that it is seen to hold.

A lock counts as the awaited one only if it leads to the very futex on which the thread sleeps.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from gdbprof.cpython.concurrency import runners
from gdbprof.cpython.frame_contents import FrameContents, LiveFrame
from gdbprof.cpython.frame_groups import PythonCopy
from gdbprof.cpython.objects import dicts
from gdbprof.cpython.objects.deques import newest_in_deque
from gdbprof.cpython.objects.names import Names
from gdbprof.cpython.objects.reader import Objects
from gdbprof.cpython.stack import StackReader
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, Unreadable, whole_words
from gdbprof.model.waits import Awaited, Blockage

_LOCKS = {
    "_thread.lock": "Lock",
    "thread.lock": "Lock",
    "_thread.RLock": "RLock",
    "_queue.SimpleQueue": "SimpleQueue",
    "_multiprocessing.SemLock": "multiprocessing lock",
    "_io.BufferedWriter": "buffered file",
    "_io.BufferedReader": "buffered file",
    "_io.BufferedRandom": "buffered file",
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
_C_STACK = 2048  # bytes of the C stack, in which the lock is also sought
_MAX_NESTING, _MAX_ENTERED = 6, 64  # context managers within one another, and in one ExitStack
_MAX_MEMBERS = 32  # words of a buffered file
_OUT_OF_TURN = ("acquire", "release", "cancel")  # with these, any thread can end another's wait
_STATUS_AT, _ACTIVE = 4 * WORD, 1 << 4  # `_status.active` in a free-threaded build's thread state


class Locks:
    """Finds awaited objects and held locks. Its caches are valid for one dump only."""

    def __init__(self, objects: Objects, stacks: StackReader) -> None:
        self._objects = objects
        self._contents = FrameContents(objects, stacks)
        self._names = Names(objects)

    def awaited(self, python: PythonCopy, interpreter: int, futex: int, sp: int) -> Awaited | None:
        with ignored(Unreadable):
            frames = self._contents.frames(python)
            lock = self._lock_at(futex, frames[:1], sp)
            inner = next((n for n, f in enumerate(frames) if not is_machinery(f)), len(frames))
            machinery = [(f.function.name, self._contents.variables(f)) for f in frames[:inner]]
            scopes = [
                (frame.function.file, self._contents.variables(frame))
                for frame in frames
                if not is_machinery(frame)
            ]
            found = self._signal(machinery, lock, interpreter) or self._lock(lock)
            if found and found.kind == "buffered file":
                return self._buffered(found, futex)
            if found and found.kind == "Future":
                found = found._replace(
                    workers=runners.workers_for(self._objects, interpreter, found.address),
                    owner=runners.loop_thread_for(self._objects, found.address),
                )
            if found is None or found.name:
                return found
            name = self._names.of(found.address, interpreter, scopes)
            for _, own in machinery[::-1] if found.address == lock and not name else ():
                if outer := "self" in own and self._names.of(own["self"], interpreter, scopes):
                    return found._replace(name=outer, method="inside")
            return found._replace(name=name)
        return None

    def claims(self, python: PythonCopy) -> tuple[int, ...]:
        """The locks of a thread's `with` blocks that `wait` has not released, and its futures."""
        objects, found, let_go = self._objects, list[int](), set()
        for frame in self._contents.frames(python):
            with ignored(Unreadable):
                found += map(self._inner_lock, self._entered(self._contents.managers(frame)))
                if frame.function.name in ("wait", "run") and is_machinery(frame):
                    own = self._contents.variables(frame).get("self", 0)
                    if objects.is_a(own, "Condition"):
                        let_go.add(self._inner_lock(own))
                    elif objects.is_a(own, "_WorkItem"):
                        found.append(dicts.attribute(objects, own, "future"))
        return tuple(each for each in found if each and each not in let_go)

    def with_holdings(self, blockage: Blockage, python: PythonCopy, state: int) -> Blockage:
        """Add what a thread holds, and how else it might end or prolong another thread's wait."""
        objects, contents = self._objects, self._contents
        named, scheduled, is_attached = set[str](), list[int](), False
        for frame in contents.frames(python):
            with ignored(Unreadable):
                if not is_machinery(frame):
                    named.update(contents.names(frame).intersection(_OUT_OF_TURN))
                if frame.function.name == "_run_once" and blockage.around_futex:
                    loop = contents.variables(frame).get("self", 0)
                    scheduled += runners.scheduled_in(objects, loop)
        with ignored(Unreadable):
            if objects.types.layout.free_threaded:
                is_attached = bool(objects.word(state + _STATUS_AT) & _ACTIVE)
        return blockage._replace(
            claims=self.claims(python),
            methods_named=tuple(sorted(named)),
            scheduled=tuple(scheduled),
            is_attached=is_attached,
        )

    def _entered(self, managers: Iterable[int], depth: int = 0) -> Iterator[int]:
        """Each context manager, and those entered inside a `@contextmanager` or an ExitStack."""
        for manager in managers:
            yield manager
            with ignored(Unreadable):
                if depth < _MAX_NESTING:
                    yield from self._entered(self._inside(manager), depth + 1)

    def _inside(self, manager: int) -> Iterator[int]:
        objects, contents = self._objects, self._contents
        kind = objects.type_of(manager)
        if kind.base("_GeneratorContextManagerBase") or kind.base("_GeneratorContextManager"):
            for frame in contents.suspended(dicts.attribute(objects, manager, "gen")):
                yield from contents.managers(frame)
        elif kind.base("_BaseExitStack"):
            callbacks = dicts.attribute(objects, manager, "_exit_callbacks")
            for pair in newest_in_deque(objects, callbacks, _MAX_ENTERED):
                yield from filter(None, map(contents.bound_to, objects.items(pair, 2)))

    def _buffered(self, found: Awaited, futex: int) -> Awaited:
        """Add a buffered file's name, and its lock's owner, which is stored after the lock."""
        objects, keys = self._objects, self._keys(futex)
        members = self._members(found.address)
        owner = next((b for a, b in pairwise(members) if a in keys), 0)
        with ignored(Unreadable):
            name = dicts.attribute(objects, dicts.attribute(objects, found.address, "raw"), "name")
            text = (
                f"fd {objects.integer(name)}" if objects.is_a(name, "int") else objects.text(name)
            )
            return found._replace(name=text, owner=owner)
        return found._replace(owner=owner)

    def _inner_lock(self, manager: int) -> int:
        objects = self._objects
        if objects.is_a(manager, "Condition"):
            manager = dicts.attribute(objects, manager, "_lock")
        return manager if self._kind(manager) in ("Lock", "RLock") else 0

    def _kind(self, address: int) -> str:
        with ignored(Unreadable):
            kind = self._objects.type_of(address)
            return next((word for name, word in _LOCKS.items() if kind.base(name)), "")
        return ""

    def _lock_at(self, futex: int, frames: Sequence[LiveFrame], sp: int) -> int:
        objects, keys = self._objects, self._keys(futex)
        for address in dict.fromkeys(self._nearby(frames, sp)):
            if address > 4096 and not address % WORD and self._kind(address):
                size, members = objects.type_of(address).size, self._members(address)
                if any(key in members or 0 < key - address < size for key in keys):
                    return address
        return 0

    def _keys(self, futex: int) -> set[int]:
        """What identifies a lock: a semaphore's futex, or the word before a PyMutex's futex."""
        return {futex, *whole_words(self._objects.memory.read_some(futex - WORD, WORD))} - {0}

    def _members(self, lock: int) -> Sequence[int]:
        """The words of an object among which the pointer to its lock is."""
        objects, start = self._objects, self._objects.at["object.body"]
        count = min((objects.type_of(lock).size - start) // WORD, _MAX_MEMBERS)
        return objects.words(lock + start, count if self._kind(lock) == "buffered file" else 1)

    def _nearby(self, frames: Sequence[LiveFrame], sp: int) -> Iterator[int]:
        contents = self._contents
        for frame in frames:
            yield from contents.variables(frame).values()
            for value in contents.values(frame, _STALE_VALUES):
                yield contents.bound_to(value) or value
        yield from whole_words(self._objects.memory.read_some(sp, _C_STACK)) if sp else ()

    def _lock(self, lock: int) -> Awaited | None:
        """Describe a plain lock. An RLock stores its owner after its lock."""
        if not lock:
            return None
        objects, kind = self._objects, self._kind(lock)
        owner = objects.word(lock + objects.at["object.body"] + WORD) if kind == "RLock" else 0
        return Awaited(kind, "", lock, owner)

    def _signal(
        self, machinery: Sequence[tuple[str, dict[str, int]]], lock: int, interpreter: int
    ) -> Awaited | None:
        """Describe a wait on an Event, a Queue or the like, whose lock only wakes the thread."""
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
        """The thread whose end releases this lock. Up to 3.12, each thread has such a lock."""
        objects = self._objects
        threading = dicts.module(objects, interpreter, "threading")
        active = lock and threading and dicts.attribute(objects, threading, "_active")
        for ident, thread in dicts.pairs(objects, active) if active else ():
            if dicts.attribute(objects, thread, "_tstate_lock") == lock:
                return objects.integer(ident)
        return 0

    def _number(self, address: int, name: str) -> int:
        return runners.number(self._objects, address, name)


def is_machinery(frame: LiveFrame) -> bool:
    return bool(_MACHINERY.search(frame.function.file))
