"""Take one tick's snapshots, and account for every thread.

A `Snapshotter` gets threads to hold still and copies them. The sampler decides which threads need
that, and has a copy taken again if it caught the interpreter between two stores, or if the
process's mappings changed around it. It reads no clock and makes no system call of its own.
"""

from __future__ import annotations

import logging
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gdbprof.model import mappings
from gdbprof.model.frames import Frame, PythonStack, Reason
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.samples import Gil, Spans, State, Status
from gdbprof.model.snapshots import Event, Gone, Image, Moment, Note, Snapshot, ThreadContext
from gdbprof.targets.linux_process import LinuxProcess
from gdbprof.targets.reader import TargetReader, ThreadCopy
from gdbprof.waits.lookup import CauseFinder

ATTEMPTS = 4
_NAME_TICKS = 100  # ticks between checks of a sleeping thread's name
_MOVING_ON = 0.0003  # seconds, at the first attempt, for a thread to leave a half-made frame
_POOL_MEMORY = 10.0  # seconds
_log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Request:
    """A sample that is due of one thread."""

    reader: TargetReader
    tid: int
    moments: list[Moment]  # several, if it could not be copied before the next ticks
    attempt: int = 1
    pause: float = 0.0  # seconds that the thread has lost to it
    signature: Hashable = None  # identifies the sleep in which the thread was last found
    # What the thread was doing at the first look; a retry counts only in the same state.
    found: Hashable = None
    # Try once to copy the thread even if it is asleep and sleepers are not wanted.
    is_watched: bool = False


class Copied(NamedTuple):
    request: Request
    copy: ThreadCopy
    mappings: tuple[mappings.Mapping, ...]
    is_pinned: bool  # the mappings were read while the thread held still
    signature: Hashable = None  # set if the thread was asleep, or waited for a CPU
    kernel: tuple[Frame, ...] = ()


class Unwanted(NamedTuple):
    """The thread is asleep, and sleeping threads were not asked for."""

    request: Request
    signature: Hashable


class Unmoved(NamedTuple):
    """The thread has not run since the sleep that the request's signature identifies."""

    request: Request


class Uncopied(NamedTuple):
    request: Request
    status: Status
    reason: Reason = Reason.NOT_COPIED


class Vanished(NamedTuple):
    request: Request


Outcome = Copied | Unwanted | Unmoved | Uncopied | Vanished


class Snapshotter(Protocol):
    @property
    def pending(self) -> Mapping[int, Request]:
        """By thread, the requests whose outcome is still to come."""

    def is_dormant(self, reader: TargetReader, tid: int, signature: Hashable) -> bool:
        """True if the thread has long been in that sleep. This is quick, and may raise OSError."""

    def hold(self, requests: Sequence[Request], deadline: float) -> list[Outcome]:
        """Copy threads. Returns the outcomes known by the deadline, also of earlier requests."""

    def wait(self, seconds: float) -> None:
        """Sleep, so that the target's threads can run."""

    def busy(self) -> AbstractContextManager[None]:
        """Encloses work that may take long, during which no thread may be left stopped."""

    def finish(self, deadline: float) -> list[Outcome]:
        """Return an outcome for every pending request, waiting until the deadline at most."""


@dataclass(slots=True)
class _Thread:
    name: str = ""  # from `threading`, or else the kernel's
    signature: Hashable = None  # identifies the sleep in which the thread was last found
    last_sleep: Hashable = None  # likewise, even if its copy cannot be used again
    was_sent: bool = False  # a snapshot of that sleep has been sent
    is_watched: bool = False  # it has had an event loop, or a label


class Sampler:
    def __init__(
        self, snapshotter: Snapshotter, cache: bool = True, idle: bool = True, causes: bool = False
    ) -> None:
        self._causes = CauseFinder() if causes else None
        self._idle = idle
        self._spans: dict[int, Spans] = {}  # by pid
        self._pools: dict[int, float] = {}  # by pid, when a thread without Python last ran
        self._snapshotter = snapshotter
        self._cache = cache
        self._threads: dict[int, dict[int, _Thread]] = {}  # by pid, then tid
        self._announced: dict[int, Image] = {}
        self._events: list[Event] = []
        self._unmoved: list[int] = []

    def sample(
        self, threads: Iterable[tuple[TargetReader, int]], moment: Moment, deadline: float
    ) -> None:
        """Threads that have not held still by the deadline come with a later tick."""
        snapshotter, requests = self._snapshotter, []
        late, last = dict(snapshotter.pending), None
        with snapshotter.busy():
            for reader, tid in threads:
                if reader is not last:
                    self._note_spans(last := reader)
                if tid in late:
                    late[tid].moments.append(moment)
                elif request := self._request(reader, tid, moment):
                    requests.append(request)
        while True:
            with snapshotter.busy():
                requests = self._prepared(requests)
            outcomes = snapshotter.hold(requests, deadline)
            with snapshotter.busy():
                requests = self._settle(outcomes)
            if not requests:
                return
            # The threads need a CPU to move on.
            snapshotter.wait(_MOVING_ON * (requests[0].attempt - 1) ** 3)

    def finish(self, deadline: float) -> None:
        """At the end of the run, wait a last time, and account for threads that never stop."""
        outcomes = self._snapshotter.finish(deadline)
        for outcome in outcomes:
            outcome.request.attempt = ATTEMPTS
        self._settle(outcomes)

    def take_events(self) -> tuple[list[Event], list[int]]:
        """What has happened since the last call, and the threads that have not moved."""
        taken = self._events, self._unmoved
        self._events, self._unmoved = [], []
        return taken

    def announce(self, image: Image) -> None:
        if image is not self._announced.get(image.process.pid):
            self._announced[image.process.pid] = image
            self._events.append(image)

    @property
    def pids(self) -> set[int]:
        """The processes that have been announced, and not forgotten since."""
        return set(self._announced)

    def tell(self, event: Event) -> None:
        self._events.append(event)

    def forget(self, pid: int, tid: int | None = None) -> None:
        """Forget a thread that has ended, or a whole process if `tid` is None."""
        if tid is None:
            self._announced.pop(pid, None)
            self._threads.pop(pid, None)
            self._pools.pop(pid, None)
            self._spans.pop(pid, None)
            if self._causes:
                self._causes.forget(pid)
        else:
            self._threads.get(pid, {}).pop(tid, None)
        self._events.append(Gone(pid, tid))

    def outdate(self, pid: int, tid: int) -> None:
        """Copy the thread again at the next tick, even if it has not moved."""
        if thread := self._threads.get(pid, {}).get(tid):
            thread.signature = None

    def _thread(self, reader: TargetReader, tid: int) -> _Thread:
        threads = self._threads.setdefault(reader.target.pid, {})
        return threads.get(tid) or threads.setdefault(tid, _Thread())

    def _request(self, reader: TargetReader, tid: int, moment: Moment) -> Request | None:
        """Make the request for a thread. None if it is still in the sleep that was last seen."""
        thread = self._thread(reader, tid)
        signature = thread.signature if self._cache else None
        with ignored(OSError):  # the snapshotter reports a thread that has ended
            if signature and thread.was_sent and (moment.tick + tid) % _NAME_TICKS == 0:
                before = thread.name
                if before != self._name(reader, tid, reader.thread_name(tid)):
                    signature = None
            if signature and self._snapshotter.is_dormant(reader, tid, signature):
                self._unmoved += [tid] * thread.was_sent
                return None
        pid = reader.target.pid
        is_watched = tid == pid or thread.is_watched or self._has_pool(pid, moment)
        return Request(reader, tid, [moment], signature=signature, is_watched=is_watched)

    def _note_spans(self, reader: TargetReader) -> None:
        """Copy sleeping threads again if a label of the whole process has changed."""
        pid, spans = reader.target.pid, reader.shared_spans()
        if spans != self._spans.get(pid, ()):
            self._spans[pid] = spans
            for thread in self._threads.get(pid, {}).values():
                thread.signature = None if thread.was_sent else thread.signature

    def _has_pool(self, pid: int, moment: Moment) -> bool:
        return pid in self._pools and moment.time < self._pools[pid] + _POOL_MEMORY

    def _note_pool(self, pid: int, moment: Moment) -> None:
        """Note that a native thread pool is working. Sleeping Python threads may wait for it."""
        if not self._has_pool(pid, moment):
            for thread in self._threads[pid].values():
                thread.signature = thread.signature if thread.was_sent else None
        self._pools[pid] = moment.time

    def _prepared(self, requests: list[Request]) -> list[Request]:
        """Prepare the readers. This takes time, so it is done before any thread is held."""
        ready = []
        for request in requests:
            try:
                with ignored(OSError):
                    request.reader.prepare(request.tid)
                ready.append(request)
            except Exception:
                self._report(failed(request))
        return ready

    def _settle(self, outcomes: list[Outcome]) -> list[Request]:
        """Turn outcomes into events, and return the requests that must be made again."""
        for reader in {each.request.reader for each in outcomes if isinstance(each, Copied)}:
            with ignored(OSError):
                reader.target.refresh()
                reader.find_interpreter()
        again = []
        for outcome in outcomes:
            request = outcome.request
            if isinstance(outcome, Vanished):
                self.forget(request.reader.target.pid, request.tid)
            elif isinstance(outcome, Unwanted):
                thread = self._thread(request.reader, request.tid)
                thread.signature, thread.was_sent = outcome.signature, False
            elif isinstance(outcome, Unmoved):
                if self._thread(request.reader, request.tid).was_sent:
                    self._unmoved.append(request.tid)
            elif isinstance(outcome, Uncopied):
                self._report(outcome)
            else:
                try:
                    again += self._decode(outcome)
                except Exception:
                    self._report(failed(request, outcome.copy.context))
        return again

    def _decode(self, copied: Copied) -> list[Request]:
        request, copy, mappings, is_pinned, signature, kernel = copied
        reader, tid, attempt = request.reader, request.tid, request.attempt
        is_current = mappings is reader.target.mappings
        if copy.runtime is not reader.runtime or not (is_current or is_pinned):
            if attempt < ATTEMPTS:
                return [self._again(request, "the process's code changed around the copy")]
            self._report(Uncopied(request, status_of(copy.context)))
            return []
        snapshot = reader.decode(tid, copy)
        if snapshot.python.damage is Reason.BROKEN_PYTHON_STACK and attempt < ATTEMPTS:
            return [self._again(request, "its chain of Python frames was half made")]
        self.announce(reader.image() if is_current else reader.image()._replace(mappings=mappings))
        thread = self._thread(reader, tid)
        snapshot = snapshot._replace(has_run=signature is None or signature != thread.last_sleep)
        thread.last_sleep = signature
        thread.signature = signature if copy.is_reusable and not snapshot.python.damage else None
        thread.was_sent = True
        thread.is_watched |= snapshot.turns.has_loop or bool(snapshot.spans)
        moment, runs = request.moments[-1], snapshot.python.runs
        if self._is_unasked(snapshot.status):
            is_caller = bool(runs) and self._has_pool(snapshot.pid, moment)
            thread.was_sent = is_caller or snapshot.turns.loop is not None or bool(snapshot.spans)
            if not thread.was_sent:
                return []
        elif copy.runtime and not (runs or self._idle):
            self._note_pool(snapshot.pid, moment)
        if self._causes:
            snapshot, outdated = self._causes.look_up(
                reader, copy, snapshot, signature, request.moments
            )
            for other in filter(None, map(self._threads[snapshot.pid].get, outdated)):
                other.signature = None
        self._events += map(Note, snapshot.notes)
        name = snapshot.name if copy.python else self._name_without_copy(reader, tid)
        self._send(request, snapshot._replace(name=self._name(reader, tid, name), kernel=kernel))
        return []

    @staticmethod
    def _again(request: Request, why: str) -> Request:
        _log.debug(
            "thread %d is copied again after attempt %d: %s", request.tid, request.attempt, why
        )
        request.attempt += 1
        request.signature = None
        return request

    def _report(self, uncopied: Uncopied) -> None:
        """Send a snapshot without stacks, so that no sample is dropped silently."""
        request, status, reason = uncopied
        reader, tid = request.reader, request.tid
        thread = self._thread(reader, tid)
        thread.signature = None
        self.announce(reader.image())
        name = self._name(reader, tid, self._name_without_copy(reader, tid))
        python = PythonStack(damage=reason)
        self._send(request, Snapshot(reader.target.pid, tid, name, status, python, None))

    def _send(self, request: Request, snapshot: Snapshot) -> None:
        moments, is_bystander = tuple(request.moments), self._is_unasked(snapshot.status)
        self._events.append(
            snapshot._replace(moments=moments, pause=request.pause, is_bystander=is_bystander)
        )

    def _is_unasked(self, status: Status) -> bool:
        return status.state is not State.RUNNING and not is_wanted(self._idle, status.gil)

    def _name_without_copy(self, reader: TargetReader, tid: int) -> str:
        """The name for a sample that lacks Python's thread state. Empty if there is no Python."""
        name = self._thread(reader, tid).name if reader.runtime else ""
        with ignored(Exception):  # the sample may be lost to the very error that this would raise
            name = name or reader.thread_name(tid)
        return name

    def _name(self, reader: TargetReader, tid: int, python_name: str) -> str:
        """The thread's name.

        If it has ended, `python_name` may be a later thread's, and is unused.
        """
        thread = self._thread(reader, tid)
        if python_name and python_name == thread.name:
            return python_name
        with ignored(OSError):
            kernel_name = reader.target.thread_info(tid).name
            thread.name = python_name or kernel_name
        return thread.name


def is_wanted(idle: bool, gil: Gil) -> bool:
    """True if a sleeping thread is sampled. One that holds or waits for the GIL always is."""
    return idle or gil in (Gil.HELD, Gil.WAITING)


def status_of(context: ThreadContext) -> Status:
    return Status(context.state, context.syscall, waits_for_cpu=context.waits_for_cpu)


def failed(request: Request, context: ThreadContext | None = None) -> Uncopied:
    """Log an unexpected exception, so that it costs one sample and not the whole run."""
    _log.exception("a sample of thread %d failed", request.tid)
    return Uncopied(request, status_of(context) if context else Status(), Reason.INTERNAL_ERROR)


def after_error(request: Request, error: OSError, idle: bool) -> Outcome | None:
    """The outcome for a thread that could not be looked at. None if no sample of it is due."""
    log_ignored(error)
    target = request.reader.target
    if not isinstance(error, ProcessLookupError | FileNotFoundError):
        with ignored(OSError):  # the thread is alive, but may have changed its user
            state = target.thread_info(request.tid).state
            return Uncopied(request, Status(state)) if idle or state is State.RUNNING else None
    if isinstance(target, LinuxProcess):
        target.forget_thread(request.tid)  # if its id is in use again, that is a new thread
    return Vanished(request)
