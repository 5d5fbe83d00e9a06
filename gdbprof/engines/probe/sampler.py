"""Take one tick's snapshots of every followed process.

A running thread is stopped, copied and let go. A sleeping one is copied as it lies, and its run
count, read before and after, proves that it did not move. A copy is taken again if it caught the
interpreter between two stores, or if the process's mappings changed around it.
"""

from __future__ import annotations

import contextlib
import functools
import select
import time
from collections.abc import Iterable
from typing import NamedTuple

from gdbprof.arch import x86_64 as cpu
from gdbprof.linux import ptrace, syscalls
from gdbprof.linux.maps import Mapping, resident_heap
from gdbprof.model.frames import PythonStack, Reason
from gdbprof.model.memory import Unreadable
from gdbprof.model.samples import Gil, State, Status
from gdbprof.model.snapshots import Gone, Image, Moment, Note, Options, Snapshot
from gdbprof.targets import reader
from gdbprof.targets.live import FollowedProcess
from gdbprof.targets.live_thread import Sleep, WatchedThread, resting_state, stopped_context
from gdbprof.targets.reader import Copy, ThreadContext

ATTEMPTS = 4
_NAME_TICKS = 100  # between looks at the name of a thread that sleeps on
_PROMPT = 0.0003  # seconds in which a thread that is on a CPU stops


class _Request(NamedTuple):
    process: FollowedProcess
    thread: WatchedThread
    attempt: int = 1
    pause: float = 0.0  # spent on earlier attempts


class _Taken(NamedTuple):
    request: _Request
    copy: Copy
    moments: list[Moment]
    mappings: tuple[Mapping, ...]
    is_pinned: bool  # the mappings were read while the thread held still
    rest: tuple[bytes, bytes] | None


class Sampler:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.stops_fd = syscalls.child_event_fd()
        self._interrupter = ptrace.Interrupter()
        self._stopping: dict[int, tuple[_Request, State]] = {}
        self._overdue: set[int] = set()  # asked to stop at an earlier tick, and not waited for
        self._taken: list[_Taken] = []
        self._announced: dict[int, Image] = {}
        self.events: list[Image | Snapshot | Gone | Note] = []
        self.unmoved: list[int] = []

    @property
    def is_waiting(self) -> bool:
        return bool(self._stopping)

    def sample(self, processes: Iterable[FollowedProcess], moment: Moment) -> None:
        """Start on each thread. `settle` finishes."""
        self._forget_vanished()
        for process in processes:
            for thread in list(process.threads.values()):
                self._take(_Request(process, thread), [moment])

    def _forget_vanished(self) -> None:
        for tid, (request, _) in list(self._stopping.items()):
            with contextlib.suppress(OSError):
                if ptrace.is_seized(tid) and not request.thread.stat().ended:
                    continue
            del self._stopping[tid]

    def settle(self, deadline: float) -> None:
        """Turn copies into snapshots. Threads that have not stopped by the deadline come later."""
        while True:
            while (
                self._stopping.keys() - self._overdue and (left := deadline - time.monotonic()) > 0
            ):
                self._await_stop(left)
            taken, self._taken = self._taken, []
            if not taken:
                self._overdue = set(self._stopping)
                return
            for process in {each.request.process for each in taken}:
                with contextlib.suppress(OSError):
                    process.refresh()
                    process.find_interpreter()
            for each in taken:
                self._finish(each)
                if self._stopping:
                    self.collect_stops()

    def finish(self, deadline: float) -> None:
        """At the end of the run, wait a last time, and account for threads that never stop."""
        self._forget_vanished()
        self._overdue.clear()
        self.settle(deadline)
        for request, state in self._stopping.values():
            self._report_uncopied(request, state, request.thread.moments)
        self._stopping.clear()

    def announce(self, process: FollowedProcess) -> None:
        if (image := process.image()) is not self._announced.get(process.pid):
            self._announce(image)

    def forget(self, process: FollowedProcess) -> None:
        self._announced.pop(process.pid, None)
        self.events.append(Gone(process.pid, None))

    def _announce(self, image: Image) -> None:
        self._announced[image.process.pid] = image
        self.events.append(image)

    def _take(self, request: _Request, moments: list[Moment]) -> None:
        process, thread, attempt, _ = request
        if self._stopping:
            self.collect_stops()
        try:
            if attempt == 1 and self._repeats(request, moments[0]):
                return
            self._prepare(request)
            line = thread.sleep_line()
            if line and thread.tid in self._stopping and thread.stat().state == "t":
                line = None  # it has only just come to the stop that an earlier tick asked for
            if attempt > ATTEMPTS:
                self._report_uncopied(request, State.RUNNING, moments)
            elif line is None:
                self._interrupt(request, State.RUNNING, moments)
            else:
                self._take_asleep(request, line, moments)
        except PermissionError:  # another tracer has it, or the process has changed its user
            with contextlib.suppress(OSError):
                if (stat := thread.stat()).ended:
                    return
                if attempt < ATTEMPTS:
                    self._await_stop(_PROMPT)
                    self._take(request._replace(attempt=attempt + 1), moments)
                elif self._options.idle or stat.state == "R":
                    state = State.RUNNING if stat.state == "R" else resting_state(stat.state)
                    self._report_uncopied(request, state, moments)
        except OSError:  # it has ended; if its id is in use again, that is a new thread
            if process.threads.pop(thread.tid, None):
                thread.close()
                self.events.append(Gone(process.pid, thread.tid))

    def _repeats(self, request: _Request, moment: Moment) -> bool:
        """A thread that has not run since it was last judged needs no second look."""
        thread = request.thread
        if not (thread.rest and self._options.cache):
            return False
        if thread.rest != (thread.sleep_line(), thread.run_count()):
            return False
        if thread.rest_was_sent:
            if (moment.tick + thread.tid) % _NAME_TICKS == 0 and self._is_renamed(request):
                return False
            self.unmoved.append(thread.tid)
        return True

    def _interrupt(self, request: _Request, state: State, moments: list[Moment]) -> None:
        process, thread, _, _ = request
        thread.rest = None
        if thread.tid in self._stopping:
            thread.moments += moments
            return
        process.locate(thread)
        self._interrupter.interrupt(process.pid, thread.tid)
        self._overdue.discard(thread.tid)
        thread.moments = list(moments)
        self._stopping[thread.tid] = request, state
        self._await_stop(_PROMPT)

    def _prepare(self, request: _Request) -> None:
        """This takes time, so it comes before the look that says whether the thread runs."""
        process, thread, _, _ = request
        if thread.tid in self._stopping:
            return
        process.locate(thread)
        heap = functools.partial(resident_heap, process.memory.tid)
        reader.prepare(process.runtime, thread.pointer, self._options, heap)
        if thread.last_stop:
            reader.rehearse(process.memory, process.runtime, thread.last_stop)
            thread.last_stop = None

    def _await_stop(self, timeout: float) -> None:
        select.select([self.stops_fd], [], [], timeout)
        self.collect_stops()

    def collect_stops(self) -> None:
        """Copy and release every thread that has stopped."""
        self._release_stopped()
        syscalls.drain(self.stops_fd)
        self._release_stopped()

    def _release_stopped(self) -> None:
        while (stop := ptrace.next_stop()) is not None:
            if isinstance(stop, int):
                self._stopping.pop(stop, None)
                continue
            began = time.monotonic()
            try:
                waiting = self._stopping.pop(stop.tid, None)
                if waiting and stop.is_job_stop:
                    waiting = waiting[0], State.STOPPED
                taken = self._copy_stopped(*waiting) if waiting else None
            finally:
                held = time.monotonic() - began  # once released, the thread may take our CPU
                ptrace.release(stop)
            if taken:
                pause = taken.request.pause + held
                taken.request.thread.last_stop = taken.copy.context
                self._taken.append(taken._replace(request=taken.request._replace(pause=pause)))

    def _copy_stopped(self, request: _Request, state: State) -> _Taken | None:
        process, thread, _, _ = request
        kernel = ptrace.registers(thread.tid)
        if kernel is None:
            return None
        is_pinned = self._pin_mappings(request)
        context = stopped_context(state, kernel, thread.home)
        thread.pointer = context.pointer
        copy = reader.copy_thread(process.memory, process.runtime, context, self._options)
        return _Taken(request, copy, thread.moments, process.mappings, is_pinned, None)

    def _pin_mappings(self, request: _Request) -> bool:
        """Where one library can take another's place, only a look during the pause will do."""
        if request.attempt > 1 or request.process.may_unload():
            with contextlib.suppress(OSError):
                request.process.refresh()
                request.process.locate(request.thread)
                return True
        return False

    def _take_asleep(self, request: _Request, line: bytes, moments: list[Moment]) -> None:
        process, thread, attempt, _ = request
        rest = line, thread.run_count()
        sleep = Sleep.parse(line)
        process.locate(thread)
        if attempt == 1 and not (self._options.idle or self._wants_gil(process, thread, sleep)):
            thread.rest, thread.rest_was_sent = rest, False
            return
        stat = thread.stat()
        if stat.ended or not sleep.registers[cpu.SP]:
            return
        if stat.state == "T" and sleep.syscall < 0:
            # Stopped in its own code, where any register may matter. Seizing leaves it stopped.
            self._interrupt(request, State.STOPPED, moments)
            return
        state = resting_state(stat.state)
        if thread.sleep_line() == line:
            is_pinned = self._pin_mappings(request)
            context = ThreadContext(state, sleep.registers, *sleep[:2], thread.pointer, thread.home)
            copy = reader.copy_thread(process.memory, process.runtime, context, self._options)
            if thread.run_count() == rest[1]:
                self._taken.append(
                    _Taken(request, copy, moments, process.mappings, is_pinned, rest)
                )
                return
        if attempt < ATTEMPTS - 1:
            self._take(request._replace(attempt=attempt + 1), moments)
        else:  # its sleeps are too short to be read in
            self._interrupt(request, state, moments)

    @staticmethod
    def _wants_gil(process: FollowedProcess, thread: WatchedThread, sleep: Sleep) -> bool:
        """Holders and waiters are sampled even asleep, so that contention can be reported."""
        runtime = process.runtime
        if runtime is None:
            return False
        try:
            return runtime.gil(runtime.states_of(thread.pointer), sleep.futex) in (
                Gil.HELD,
                Gil.WAITING,
            )
        except Unreadable:
            return False

    def _finish(self, taken: _Taken) -> None:
        request, copy, moments, mappings, is_pinned, rest = taken
        process, thread, attempt, pause = request
        snapshot = reader.snapshot_of(copy, process.pid, thread.tid, "")
        snapshot = snapshot._replace(name=self._name(request, snapshot.name))
        python = snapshot.python
        is_stale = copy.runtime is not process.runtime
        is_stale |= mappings is not process.mappings and not is_pinned
        if is_stale or (python.damage is Reason.BROKEN_PYTHON_STACK and attempt < ATTEMPTS):
            if not is_stale:
                self._await_stop(_PROMPT * attempt**3)  # it has to get a CPU to move on
            self._take(request._replace(attempt=attempt + 1), moments)
            return
        if process.interpreter and not copy.runtime:
            python = PythonStack(damage=Reason.NO_LAYOUT)
        if mappings is process.mappings:
            self.announce(process)
        else:
            self._announce(process.image()._replace(mappings=mappings))
        thread.rest = rest if copy.is_reusable and not python.damage else None
        thread.rest_was_sent = True
        self.events += map(Note, snapshot.notes)
        self.events.append(snapshot._replace(python=python, moments=tuple(moments), pause=pause))

    def _report_uncopied(self, request: _Request, state: State, moments: list[Moment]) -> None:
        """A sample is never dropped in silence."""
        process, thread, _, pause = request
        thread.rest = None
        self.announce(process)
        python, name = PythonStack(damage=Reason.NOT_COPIED), self._name(request, thread.name)
        self.events.append(
            Snapshot(
                process.pid, thread.tid, name, Status(state), python, None, tuple(moments), pause
            )
        )

    def _is_renamed(self, request: _Request) -> bool:
        process, thread, _, _ = request
        before = thread.name
        return before != self._name(request, reader.python_name(process.runtime, thread.pointer))

    @staticmethod
    def _name(request: _Request, python_name: str) -> str:
        """If the thread has ended, the name that was read may be its successor's."""
        with contextlib.suppress(OSError):
            stat = request.thread.stat()
            request.thread.name = python_name or stat.name
        return request.thread.name
