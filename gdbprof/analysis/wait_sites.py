"""What a waiting stack shows by itself: the line, its calls, and the kind of object awaited.

This is all that is known of a wait in a recording of format 1 or 2, and of one that was over
before it could be looked up.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from gdbprof.analysis.display import short_file
from gdbprof.analysis.idle import is_way_to_wait
from gdbprof.analysis.mine import COMPREHENSIONS, Mine
from gdbprof.analysis.origins import is_interpreter, is_nameless, is_openmp, is_system
from gdbprof.model.frames import Frame, Kind
from gdbprof.model.samples import Gil, State, Status

GIL = "GIL"
_WRAPPERS = ("inner", "wrapper", "wrapped", "_wrapper", "decorator", "decorated", "helper")
_ONLY_ACQUIRING = ("acquire", "__enter__", "__aenter__")
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
# By the file and the function that the caller has entered in the standard library.
_BY_ENTRY = [
    (re.compile(pattern), kind)
    for pattern, kind in (
        (r"asyncio/queues\.py:", "asyncio.Queue"),
        (r"asyncio/tasks\.py:sleep", "timer"),
        (r"(?:[qQ]ueue|queues)\.py:", "Queue"),
        (r"_base\.py:(?:result|exception)", "Future"),
        (r"_base\.py:", "futures"),
        (r"threading\.py:(?:join|_shutdown)", "Thread"),
        (r"threading\.py:(?:acquire|__enter__)", "Semaphore"),
        (r"(?:socket|ssl)\.py:", "socket"),
    )
]
_BY_NATIVE_FRAME = [
    (re.compile(pattern), kind)
    for pattern, kind in (
        (r"\b(?:take|drop)_gil\b", GIL),
        (r"\b(?:time_sleep|pysleep)\b", "timer"),
        (r"\b(?:sock_call_ex|internal_select)\b", "socket"),
        (r"rlock_acquire|RLock_acquire", "RLock"),
        (r"lock_PyThread_acquire_lock|lock_acquire_impl", "Lock"),
        (r"SimpleQueue_get", "SimpleQueue"),
        (r"pthread_(?:clock)?join", "Thread"),
        (r"pthread_cond_\w*wait", "condition variable"),
        (r"pthread_rwlock_", "rwlock"),
        (r"pthread_mutex_\w*lock|lll_lock_wait", "mutex"),
    )
]
_BY_CALL = {
    call: kind
    for kind, calls in {
        "timer": "nanosleep clock_nanosleep",
        "socket": "recvfrom recvmsg recvmmsg sendto sendmsg sendmmsg accept accept4 connect",
        "child": "wait4 waitid",
        "poll": "poll ppoll select pselect6 epoll_wait epoll_pwait epoll_pwait2",
        "file lock": "flock fcntl",
        "disk": "fsync fdatasync",
    }.items()
    for call in calls.split()
}


class Site(NamedTuple):
    line: Frame | None  # the innermost of the user's own
    calls: tuple[str, ...]  # the first call out of that, and the one into the last package
    package: str  # the last one; empty if the user's own code waits
    waiter: Frame | None  # the innermost frame outside the standard library's ways to wait
    lack: str = ""  # the marker that stands for its frames, if it has none

    @property
    def place(self) -> str:
        """The text that tells a wait from others of its kind, if its object has no name."""
        if self.calls:
            return self.calls[-1]
        frame = self.line or self.waiter
        return f"{frame.name} ({short_file(frame.file)})" if frame else self.lack


def site_of(frames: Sequence[Frame], mine: Mine) -> Site:
    """Find where a thread waits. `frames` are its merged stack, root first."""
    own = [n for n, frame in enumerate(frames) if frame.kind is not Kind.NATIVE and mine.has(frame)]
    line, below = (frames[own[-1]], frames[own[-1] + 1 :]) if own else (None, frames)
    if line and line.name in COMPREHENSIONS and len(own) > 1:
        line = line._replace(name=frames[own[-2]].name)
    python = [f for f in below if f.kind is Kind.PYTHON and not is_way_to_wait(f)]
    outer = [f for f in frames if f.kind is Kind.PYTHON and not is_way_to_wait(f)]
    while len(outer) > 1 and outer[-1].name in _ONLY_ACQUIRING:
        outer.pop()
    waiter = outer[-1] if outer else None
    if not python:
        native = next(filter(_is_library, below), None)
        if native is None:
            # A task's stack begins with a marker too, and all tasks at one line share a site.
            is_bare = frames and frames[0].kind is Kind.MARKER and not (line or waiter)
            return Site(line, (), "", waiter, frames[0].name if is_bare else "")
        library = native.library.rpartition("/")[2]
        is_named = not is_nameless(native.name, native.library)
        return Site(line, (f"{native.name} ({library})" if is_named else library,), library, waiter)
    # The standard library's HTTP client says less than the package that uses it.
    installed = [n for n, frame in enumerate(python) if _INSTALLED.search(frame.file)]
    last = entry = installed[-1] if installed else len(python) - 1
    package = _package(python[last])
    while entry and _package(python[entry - 1]) == package:
        entry -= 1
    # Without a line of the user's, the way into the package may be its main loop.
    indexes = (0, entry) if line else (last if entry == 0 else entry,)
    return Site(line, tuple(dict.fromkeys(_call(python, n) for n in indexes)), package, waiter)


def kind_of(frames: Sequence[Frame], status: Status) -> str:
    """The kind of object that a stack waits for, as far as its frames and its system call show."""
    if status.gil is Gil.WAITING:
        return GIL
    if status.state is State.STOPPED:
        return "stop"
    end = max((n + 1 for n, frame in enumerate(frames) if frame.kind is Kind.PYTHON), default=0)
    native = " ".join(frame.name for frame in frames[end:])
    by_native = next((kind for pattern, kind in _BY_NATIVE_FRAME if pattern.search(native)), "")
    if by_native == GIL:
        return GIL
    if kind := _in_standard_library([f for f in frames[:end] if f.kind is Kind.PYTHON]):
        return kind
    if status.state is State.SUSPENDED:
        return "await"
    if not by_native and any(is_openmp(frame.library) for frame in frames[end:]):
        return "OpenMP barrier"
    unknown = "kernel" if status.state is State.UNINTERRUPTIBLE else status.syscall or "sleep"
    return by_native or _BY_CALL.get(status.syscall, unknown)


def _in_standard_library(python: Sequence[Frame]) -> str:
    start = len(python)
    while start and is_way_to_wait(python[start - 1]):
        start -= 1
    if start and python[start - 1].file.endswith("/subprocess.py"):
        return "child"
    ways = [f"{frame.file}:{frame.name}" for frame in python[start:]]
    for way in ways:
        if kind := next((kind for pattern, kind in _BY_ENTRY if pattern.search(way)), ""):
            # `Condition.__enter__` takes its lock, and only a Semaphore goes on to wait.
            return kind if kind != "Semaphore" or len(ways) > 1 else ""
    waits = sum(way.endswith("/threading.py:wait") for way in ways)
    return "" if not waits else "Event" if waits > 1 else "Condition"


def _is_library(frame: Frame) -> bool:
    if frame.plumbing or not frame.library or "/lib-dynload/" in frame.library:
        return False
    return not (is_system(frame.library) or is_interpreter(frame.library))


def _package(frame: Frame) -> str:
    file = re.sub(r"^<frozen (.*)>$", r"\1", short_file(frame.file))
    return re.split(r"[/.]", file)[0]


def _call(python: Sequence[Frame], index: int) -> str:
    """Name a call. A decorator's wrapper is named after the function that it calls."""
    package = _package(python[index])
    while python[index].name in _WRAPPERS and [*map(_package, python[index + 1 :][:1])] == [
        package
    ]:
        index += 1
    return f"{python[index].name} ({package})"
