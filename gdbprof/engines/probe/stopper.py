"""Get a thread's registers by a ptrace stop, and never keep it waiting."""

from __future__ import annotations

import contextlib
import logging
import select
import signal
import time
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gdbprof.engines.probe.bias import BiasWatch
from gdbprof.engines.probe.breakable import CallHistory
from gdbprof.engines.probe.copier import Copier, process_of
from gdbprof.engines.probe.crashes import CrashWatch
from gdbprof.engines.sampler import Copied, Outcome, Request, failed
from gdbprof.linux import ptrace, syscalls
from gdbprof.linux.threads import LiveThread
from gdbprof.model.log import ignored
from gdbprof.model.samples import State
from gdbprof.model.snapshots import CutCall, Event, ThreadContext

_log = logging.getLogger(__name__)


class _Asked(NamedTuple):
    request: Request
    waits_for_cpu: bool
    is_preempted: bool  # else it was stopped from another CPU
    sleeper: Copied | None = None  # a copy that lacks only registers


class Stopper:
    def __init__(
        self, copier: Copier, tell: Callable[[Event], None], crashes: CrashWatch | None = None
    ) -> None:
        self._crashes = crashes
        self.stops_fd = syscalls.child_event_fd()
        self.outcomes: list[Outcome] = []
        self.released: list[Request] = []  # let go without a copy, and to be asked again
        self.asked: dict[int, _Asked] = {}
        self._copier = copier
        self._tell = tell
        self._interrupter = crashes.interrupter if crashes else ptrace.Interrupter()
        self._histories: weakref.WeakKeyDictionary[LiveThread, CallHistory]
        self._histories = weakref.WeakKeyDictionary()
        self._bias = BiasWatch()
        self._clear_at = 0.0  # when no thread was last known to be stopped

    @property
    def is_tracing(self) -> bool:
        """If so, a thread may stop at any moment."""
        return bool(self.asked or self._crashes)

    def history(self, request: Request) -> CallHistory:
        process = process_of(request)
        thread = process.located(request.tid)
        found = self._histories.get(thread)
        if found is None or found.program != process.program:
            found = self._histories[thread] = CallHistory(request.reader, process, thread)
        return found

    def interrupt(
        self,
        request: Request,
        waits_for_cpu: bool,
        is_preempted: bool,
        sleeper: Copied | None = None,
    ) -> None:
        """Its outcome comes once it has had a CPU to stop on. Raises OSError."""
        if not self.asked:
            self._clear_at = time.monotonic()
        self._interrupter.interrupt(request.reader.target.pid, request.tid)
        self.asked[request.tid] = _Asked(request, waits_for_cpu, is_preempted, sleeper)

    def wait(self, seconds: float) -> bool:
        """Sleep, and serve any stop at once. False if one came."""
        began = time.monotonic()
        if not select.select([self.stops_fd], [], [], seconds)[0]:
            self._clear_at = time.monotonic()
            return True
        self.collect(waited_since=began)
        return False

    def collect(self, waited_since: float | None = None) -> None:
        """Copy and release every thread that has stopped. The caller may just have slept."""
        if waited_since is not None:
            self._clear_at += time.monotonic() - waited_since
        self._release_stopped(can_copy=True)
        syscalls.drain(self.stops_fd)
        self._release_stopped(can_copy=True)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """A thread that stops meanwhile is let go at once, by a signal handler.

        It is not copied there, since the work that was interrupted may be using the same caches.
        """
        if not self.is_tracing:
            yield
            return
        self.collect()

        def release(*_: object) -> None:
            self._clear_at = time.monotonic()
            self._release_stopped(can_copy=False)

        signal.signal(signal.SIGCHLD, release)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
            self._clear_at = time.monotonic()
        if self._crashes:  # a fatal signal has had to wait
            self.collect()

    def forget_vanished(self) -> None:
        for tid, (request, *_) in list(self.asked.items()):
            with ignored(OSError):
                if ptrace.is_seized(tid) and request.reader.target.thread_info(tid):
                    continue
            del self.asked[tid]

    def _release_stopped(self, can_copy: bool) -> None:
        while (stop := ptrace.next_stop()) is not None:
            if isinstance(stop, int):
                self.asked.pop(stop, None)
                continue
            if self._crashes and (victim := self._crashes.victim(stop)):
                if not can_copy:
                    return
                self._crashes.report(victim, stop)
            asked, context = self.asked.pop(stop.tid, None), None
            try:
                context = self._context(asked, stop) if asked else None
                if asked and asked.sleeper:
                    self.outcomes.append(self._complete(asked.sleeper, context))
                elif asked and context and can_copy:
                    self.outcomes.append(self._copy(asked.request, context))
                elif asked and context:
                    self.released.append(asked.request)
                if asked and context and context.syscall and not stop.is_job_stop:
                    self._check_call(asked.request, context, stop, can_copy)
            finally:
                held = time.monotonic() - self._clear_at  # it may take our CPU once released
                (self._crashes.let_go if self._crashes else ptrace.release)(stop)
            if asked and context:
                asked.request.pause += held
                with ignored(OSError):
                    self._account(asked, context)
        self._clear_at = time.monotonic()

    @staticmethod
    def _context(asked: _Asked, stop: ptrace.Stop) -> ThreadContext | None:
        process = process_of(asked.request)
        kernel, thread = ptrace.registers(stop.tid, process.arch), process.threads.get(stop.tid)
        if kernel is None or thread is None:
            return None
        state = State.STOPPED if stop.is_job_stop else State.RUNNING
        context = process.arch.kernel_context(
            state, kernel, thread.stack_range, process.memory.behind
        )
        thread.thread_pointer = context.thread_pointer or thread.thread_pointer
        waits = asked.waits_for_cpu and not stop.is_job_stop
        return context._replace(waits_for_cpu=waits, thread_pointer=thread.thread_pointer)

    @staticmethod
    def _complete(sleeper: Copied, stopped: ThreadContext | None) -> Copied:
        process, copy = process_of(sleeper.request), sleeper.copy
        whole = stopped and process.completed(copy.context, stopped)
        if not (stopped and whole):
            return sleeper._replace(signature=None)
        process.remember_sleep(sleeper.request.tid, stopped)
        return sleeper._replace(copy=copy._replace(context=whole), signature=None)

    def _copy(self, request: Request, context: ThreadContext) -> Outcome:
        try:
            return self._copier.copy_stopped(request, context)
        except Exception:
            return failed(request, context)

    def _check_call(
        self, request: Request, context: ThreadContext, stop: ptrace.Stop, can_read: bool
    ) -> None:
        history = self._histories.get(process_of(request).threads[stop.tid])
        with ignored(OSError):
            if history and not stop.signal and history.was_cut(context):
                _log.warning("a stop cut %s short in thread %d", context.syscall, stop.tid)
                self._tell(CutCall(context.syscall))
            if history and can_read:
                history.learn(context, is_asleep=False)

    def _account(self, asked: _Asked, context: ThreadContext) -> None:
        thread = process_of(asked.request).threads[asked.request.tid]
        if history := self._histories.get(thread):
            history.was_stopped()
        if asked.is_preempted or context.state is not State.RUNNING:
            return
        if warning := self._bias.add(thread, bool(context.syscall)):
            self._tell(warning)
