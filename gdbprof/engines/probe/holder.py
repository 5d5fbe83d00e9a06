"""Hold a local thread still: a running one by a ptrace stop, a sleeping one as it lies.

A sleeper's run count, read before and after the copy, proves that it did not move.
"""

from __future__ import annotations

import logging
import select
import time
from collections.abc import Hashable, Sequence

from gdbprof.engines.sampler import (
    ATTEMPTS,
    Copied,
    Outcome,
    Request,
    Uncopied,
    Unwanted,
    Vanished,
    failed,
)
from gdbprof.linux import ptrace, syscalls
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.samples import Gil, State
from gdbprof.model.snapshots import ThreadContext
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import TargetReader

_PROMPT = 0.0003  # seconds in which a thread that is on a CPU stops
_FIRST_SAMPLES = 16  # of a process; until then it may unload libraries without our knowing
_log = logging.getLogger(__name__)


def _process(reader: TargetReader) -> LiveProcess:
    assert isinstance(reader.target, LiveProcess)
    return reader.target


class PtraceHolder:
    def __init__(self, idle: bool) -> None:
        self._idle = idle
        self.stops_fd = syscalls.child_event_fd()
        self.pending: dict[int, Request] = {}
        self._interrupter = ptrace.Interrupter()
        self._outcomes: list[Outcome] = []
        self._last_stops: dict[int, ThreadContext] = {}

    def signature(self, reader: TargetReader, tid: int) -> Hashable:
        thread = _process(reader).located(tid)
        return thread.sleep_line(), thread.run_count()

    def hold(self, requests: Sequence[Request], deadline: float) -> list[Outcome]:
        self._forget_vanished()
        for request in requests:
            self._take(request)
        asked = {request.tid for request in requests}
        while asked & self.pending.keys() and (left := deadline - time.monotonic()) > 0:
            self.wait(left)
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def wait(self, seconds: float) -> None:
        select.select([self.stops_fd], [], [], seconds)
        self.collect_stops()

    def finish(self, deadline: float) -> list[Outcome]:
        self._forget_vanished()
        while self.pending and (left := deadline - time.monotonic()) > 0:
            self.wait(left)
        return [*self._outcomes, *(Uncopied(each, State.RUNNING) for each in self.pending.values())]

    def collect_stops(self) -> None:
        """Copy and release every thread that has stopped."""
        self._release_stopped()
        syscalls.drain(self.stops_fd)
        self._release_stopped()

    def _forget_vanished(self) -> None:
        for tid, request in list(self.pending.items()):
            with ignored(OSError):
                if ptrace.is_seized(tid) and request.reader.target.thread_info(tid):
                    continue
            del self.pending[tid]

    def _take(self, request: Request) -> None:
        process, tid, state = _process(request.reader), request.tid, State.RUNNING
        for tries in range(1, ATTEMPTS + 1):
            if self.pending:
                self.collect_stops()
            try:
                if earlier := self._last_stops.pop(tid, None):
                    request.reader.rehearse(earlier)
                line = process.located(tid).sleep_line()
                # At the last try, its sleeps are too short to be read in.
                if line is None or tries == ATTEMPTS:
                    return self._interrupt(request)
                if self._take_asleep(request, line):
                    return None
                _log.debug("thread %d woke while it was copied", tid)
            except PermissionError as error:  # another tracer, or the process changed its user
                log_ignored(error)
                self.wait(_PROMPT)
            except OSError as error:  # it has ended; if its id is in use again, that is a new one
                log_ignored(error)
                process.forget_thread(tid)
                return self._outcomes.append(Vanished(request))
            except Exception:
                return self._outcomes.append(failed(request, state))
        with ignored(OSError):
            if (state := process.thread_info(tid).state) is State.RUNNING or self._idle:
                self._outcomes.append(Uncopied(request, state))
        return None

    def _interrupt(self, request: Request) -> None:
        self._interrupter.interrupt(request.reader.target.pid, request.tid)
        self.pending[request.tid] = request
        self.wait(_PROMPT)

    def _release_stopped(self) -> None:
        while (stop := ptrace.next_stop()) is not None:
            if isinstance(stop, int):
                self.pending.pop(stop, None)
                continue
            began, request = time.monotonic(), self.pending.pop(stop.tid, None)
            try:
                if request:
                    self._copy_stopped(
                        request, State.STOPPED if stop.is_job_stop else State.RUNNING
                    )
                    request.pause += time.monotonic() - began
            finally:
                ptrace.release(stop)

    def _copy_stopped(self, request: Request, state: State) -> None:
        process, tid = _process(request.reader), request.tid
        kernel, thread = ptrace.registers(tid), process.threads.get(tid)
        if kernel is None or thread is None:
            return
        try:
            is_pinned = self._pin_mappings(request)
            context = process.arch.kernel_context(state, kernel, thread.stack_range)
            thread.thread_pointer, self._last_stops[tid] = context.thread_pointer, context
            copy = request.reader.copy(context)
            self._outcomes.append(Copied(request, copy, process.mappings, is_pinned))
        except Exception:
            self._outcomes.append(failed(request, state))

    def _pin_mappings(self, request: Request) -> bool:
        """Where one library can take another's place, only a look during the pause will do."""
        process = _process(request.reader)
        process.copies += 1
        if request.attempt > 1 or process.has_unloaded or process.copies <= _FIRST_SAMPLES:
            with ignored(OSError):
                process.refresh()
                process.located(request.tid)
                return True
        return False

    def _take_asleep(self, request: Request, line: bytes) -> bool:
        """False if it woke meanwhile."""
        reader, tid = request.reader, request.tid
        process = _process(reader)
        thread = process.located(tid)
        signature = line, thread.run_count()
        context = process.sleep_context(tid, line, State.SLEEPING)
        # Holders and waiters of the GIL are sampled even asleep, for reports of contention.
        is_optional = request.attempt == 1 and not self._idle
        if is_optional and reader.gil_of(context.thread_pointer, context.futex) not in (
            Gil.HELD,
            Gil.WAITING,
        ):
            self._outcomes.append(Unwanted(request, signature))
            return True
        if not context.registers[process.arch.sp]:  # it is ending
            return True
        state = process.thread_info(tid).state
        if thread.stat().state == "T" and not context.syscall:
            # Stopped in its own code, where any register may matter. Seizing leaves it stopped.
            self._interrupt(request)
            return True
        if state is State.RUNNING or thread.sleep_line() != line:
            return False
        is_pinned = self._pin_mappings(request)
        copy = reader.copy(process.sleep_context(tid, line, state))
        if thread.run_count() != signature[1]:
            return False
        self._outcomes.append(Copied(request, copy, process.mappings, is_pinned, signature))
        return True
