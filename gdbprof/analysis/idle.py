"""Recognise a thread that sleeps only because it has no work, from its stack alone.

The innermost Python frame that is not one of the standard library's ways to wait tells who is
waiting. The thread is idle if that frame is a known loop of a pool, a server or an event loop. The
user's own `queue.get()` never counts, because that queue may just as well be an exhausted pool.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gdbprof.analysis.origins import is_blas, is_openmp
from gdbprof.model.frames import Frame, Kind
from gdbprof.model.samples import Gil, State, Status
from gdbprof.recording.reader import RecordingReader

POOL = "pool worker"
SERVER = "accept loop"
EVENT_LOOP = "event loop"
LOADER = "DataLoader worker"
BACKGROUND = "background thread"


class _Loop(NamedTuple):
    """A function in which a library waits for work."""

    file: str  # how its path ends
    functions: str  # with spaces between
    reason: str
    through: str = ""  # if it waits for other things too: the calls in which it waits for work


_LOOPS = (
    _Loop("concurrent/futures/thread.py", "_worker", POOL),
    _Loop("concurrent/futures/process.py", "_process_worker", POOL, "get"),
    _Loop("concurrent/futures/process.py", "wait_result_broken_or_wakeup", BACKGROUND),
    _Loop("concurrent/futures/process.py", "_queue_management_worker", BACKGROUND),
    _Loop("multiprocessing/pool.py", "worker", POOL, "get"),
    _Loop("multiprocessing/pool.py", "_handle_tasks", BACKGROUND, "get"),
    _Loop("multiprocessing/pool.py", "_handle_workers _wait_for_updates", BACKGROUND),
    _Loop("multiprocessing/pool.py", "_handle_results", BACKGROUND),
    _Loop("multiprocessing/resource_tracker.py", "main", BACKGROUND),
    _Loop("multiprocessing/forkserver.py", "main", BACKGROUND),
    _Loop("logging/handlers.py", "dequeue", BACKGROUND),
    _Loop("socketserver.py", "serve_forever", SERVER),
    _Loop("http/server.py", "handle_one_request", SERVER, "readinto"),
    _Loop("asyncio/base_events.py", "_run_once", EVENT_LOOP),
    _Loop("asyncio/base_events.py", "serve_forever", SERVER),
    _Loop("aiohttp/web.py", "_run_app", SERVER),
    _Loop("aiohttp/web_protocol.py", "start", SERVER),
    _Loop("anyio/_backends/_asyncio.py", "run", POOL, "get"),
    _Loop("billiard/pool.py", "_recv receive", POOL),
    _Loop("cheroot/workers/threadpool.py", "run _process_connections_until_interrupted", POOL),
    _Loop("distributed/threadpoolexecutor.py", "_worker", POOL),
    _Loop("django/core/servers/basehttp.py", "handle_one_request", SERVER, "readinto"),
    _Loop("django/utils/autoreload.py", "tick", BACKGROUND),
    _Loop("gevent/hub.py", "run", EVENT_LOOP),
    _Loop("gevent/_threading.py", "acquire_with_timeout wait", POOL),
    _Loop("gunicorn/arbiter.py", "sleep wait_for_signals", BACKGROUND),
    _Loop("gunicorn/workers/gthread.py", "run wait_for_and_dispatch_events", SERVER),
    _Loop("gunicorn/workers/sync.py", "wait", SERVER),
    _Loop("kombu/utils/eventio.py", "poll", EVENT_LOOP),
    _Loop("loky/process_executor.py", "_process_worker", POOL, "get"),
    _Loop("psycopg_pool/pool.py", "worker", POOL),
    _Loop("psycopg_pool/pool_async.py", "worker", POOL),
    _Loop("psycopg_pool/sched.py", "run", BACKGROUND),
    _Loop("psycopg_pool/sched_async.py", "run", BACKGROUND),
    _Loop("torch/utils/data/_utils/worker.py", "_worker_loop", LOADER, "get"),
    _Loop("torch/utils/data/_utils/pin_memory.py", "do_one_step", LOADER, "get"),
    _Loop("tqdm/_monitor.py", "run", BACKGROUND),
    _Loop("trio/_core/_io_epoll.py", "get_events", EVENT_LOOP),
    _Loop("twisted/internet/epollreactor.py", "doPoll", EVENT_LOOP),
    _Loop("uvicorn/lifespan/on.py", "receive", BACKGROUND),
    _Loop("uvicorn/server.py", "main_loop", SERVER),
    _Loop("uvicorn/supervisors/multiprocess.py", "run always_pong pong", BACKGROUND),
    _Loop("waitress/task.py", "handler_thread", POOL),
    _Loop("waitress/wasyncore.py", "poll poll2", SERVER),
)
_BY_FUNCTION: dict[str, list[_Loop]] = {}
for _loop in _LOOPS:
    for _function in _loop.functions.split():
        _BY_FUNCTION.setdefault(_function, []).append(_loop)

_WAYS_TO_WAIT = re.compile(
    r"/lib[^/]*/python[^/]*/(?:threading|[qQ]ueue|selectors|socket|ssl|concurrent/futures/_base"
    r"|multiprocessing/(?:synchronize|queues|connection)|asyncio/(?:tasks|queues|locks|futures))"
    r"\.py$|/psycopg_pool/_acompat\.py$"
)
_NATIVE_GET = re.compile(r"SimpleQueue_get|sem_(?:clock|timed)?wait")
_NATIVE_WAIT = re.compile(r"pthread_cond_\w*wait|epoll_p?wait")


def is_asleep(status: Status) -> bool:
    """True if a thread may be idle: it sleeps, and neither holds the GIL nor waits for it."""
    is_waiting = status.state in (State.SLEEPING, State.SUSPENDED)
    return is_waiting and status.gil not in (Gil.HELD, Gil.WAITING)


def is_way_to_wait(frame: Frame) -> bool:
    """True if a frame is in one of the standard library's modules for locks, queues and sockets."""
    return bool(_WAYS_TO_WAIT.search(frame.file))


def idle_reason(frames: Sequence[Frame]) -> str:
    """What kind of idle thread has this merged stack, root first. Empty if it is not idle.

    The stack must be that of a thread for which `is_asleep` holds.
    """
    through: list[str] = []  # the standard library's calls below the frame that waits
    native: list[Frame] = []  # the frames below the innermost Python frame
    for frame in reversed(frames):
        if frame.kind is Kind.MARKER and frame.name.startswith("[Python"):
            return ""  # its Python frames are missing
        if frame.kind is not Kind.PYTHON:
            native += [frame] * (not through)
        elif not is_way_to_wait(frame):
            return _of_function(frame, through, native)
        elif frame.name == "accept":
            return SERVER
        elif frame.name == "_feed" and through == ["wait"]:
            return BACKGROUND
        else:
            through.append(frame.name)
    return "" if through else _of_native_thread(native)


def _of_function(frame: Frame, through: list[str], native: list[Frame]) -> str:
    if any(_NATIVE_GET.search(each.name) for each in native) and not through:
        through = ["get"]  # a SimpleQueue is written in C
    for loop in _BY_FUNCTION.get(frame.name, ()):
        if frame.file.endswith(f"/{loop.file}") and (not loop.through or loop.through in through):
            return loop.reason
    is_uvloop = any("/uvloop/" in each.library for each in native)
    return EVENT_LOOP if is_uvloop and any("epoll_" in each.name for each in native) else ""


def _of_native_thread(native: list[Frame]) -> str:
    """A thread without Python frames is idle if it sleeps in OpenMP, in BLAS or on a condition."""
    if any("take_gil" in frame.name for frame in native):
        return ""
    in_runtime = any(is_openmp(frame.library) or is_blas(frame.library) for frame in native)
    return POOL if in_runtime or any(_NATIVE_WAIT.search(frame.name) for frame in native) else ""


class IdleSamples:
    """Tell which samples of one recording are of idle threads. The recording may be growing."""

    def __init__(self, recording: RecordingReader) -> None:
        self._recording = recording
        self._reasons: dict[int, str] = {}  # by stack

    def reason(self, status_id: int, merge: int) -> str:
        """The `idle_reason` of a sample."""
        return self.of_stack(status_id, self._recording.merges.stacks[merge])

    def of_stack(self, status_id: int, stack: int) -> str:
        if not is_asleep(self._recording.statuses[status_id]):
            return ""
        if stack not in self._reasons:
            self._reasons[stack] = idle_reason(self._recording.stack(stack))
        return self._reasons[stack]

    def reasons(self, statuses: Sequence[int], merges: Sequence[int]) -> Iterator[str]:
        samples = list(zip(statuses, merges, strict=True))
        return map({each: self.reason(*each) for each in set(samples)}.__getitem__, samples)
