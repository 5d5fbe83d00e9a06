"""Get a thread's registers by a ptrace stop that the probe's own thread makes.

The capture threads make the usual stops. This module makes the others: during a visit, from another
CPU, of sleeping threads, and all stops while threads stay seized for `--on-crash`.
"""

from __future__ import annotations

import contextlib
import errno
import logging
import select
import signal
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gdbprof.engines.capture.plan import Hazard
from gdbprof.engines.probe.bias import BiasWatch
from gdbprof.engines.probe.crashes import CrashWatch
from gdbprof.engines.probe.thread import SampledThread
from gdbprof.engines.sampler import Copied, Outcome, Request, failed
from gdbprof.linux import ptrace, syscalls
from gdbprof.model.log import ignored
from gdbprof.model.samples import State
from gdbprof.model.snapshots import Event, ThreadContext


class _PendingStop(NamedTuple):
    thread: SampledThread
    request: Request
    waits_for_cpu: bool
    is_preempted: bool  # else it was stopped from another CPU
    sleeper: Copied | None = None  # a copy that lacks only registers


class _Released(NamedTuple):
    """A stop that is over, and has yet to be accounted for."""

    asked: _PendingStop
    registers: list[int]
    is_job_stop: bool
    has_signal: bool
    sighting: Hazard | None = None


class Stopper:
    def __init__(self, tell: Callable[[Event], None], crashes: CrashWatch | None = None) -> None:
        self._crashes, self._tell = crashes, tell
        self.stops_fd = syscalls.child_event_fd()
        # By tid; a thread that is removed without an outcome is looked at again.
        self.asked: dict[int, _PendingStop] = {}
        self._outcomes: list[tuple[SampledThread, Outcome]] = []
        self._released: list[_Released] = []
        self._interrupter = crashes.interrupter if crashes else ptrace.Interrupter()
        self._bias = BiasWatch()
        self._clear_at = 0.0  # the last time at which no thread was stopped

    @property
    def is_tracing(self) -> bool:
        """True if some thread may come to a stop at any moment."""
        return bool(self.asked or self._crashes)

    def interrupt(
        self,
        each: SampledThread,
        waits_for_cpu: bool,
        is_preempted: bool,
        sleeper: Copied | None = None,
    ) -> None:
        """Ask a thread to stop. The outcome comes once it has had a CPU. Raises OSError."""
        assert each.request
        if not self.asked:
            self._clear_at = time.monotonic()
        self._interrupter.interrupt(each.process.pid, each.thread.tid)
        asked = _PendingStop(each, each.request, waits_for_cpu, is_preempted, sleeper)
        self.asked[each.thread.tid] = asked

    def take_outcomes(self) -> list[tuple[SampledThread, Outcome]]:
        while self._released:
            with ignored(OSError):
                self._account(self._released.pop())
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def wait(self, seconds: float) -> bool:
        """Sleep, but serve any stop at once. False if a stop cut the sleep short."""
        began = time.monotonic()
        if not select.select([self.stops_fd], [], [], seconds)[0]:
            self._clear_at = time.monotonic()
            return True
        self.collect(waited_since=began)
        return False

    def collect(self, waited_since: float | None = None) -> None:
        """Copy and release every stopped thread. `waited_since` is when the caller fell asleep."""
        if waited_since is not None:
            self._clear_at += time.monotonic() - waited_since
        self._release_stopped(can_copy=True)
        syscalls.drain(self.stops_fd)
        self._release_stopped(can_copy=True)

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """Enclose slow work. A signal handler releases any thread that stops meanwhile.

        The handler may interrupt any work, so it reads no memory of the target and logs nothing.
        """
        if not self.is_tracing:
            yield
            return
        self.collect()

        calls = 0  # of the handler, that have yet to be acted on

        def release(*_: object) -> None:
            # Python lets a handler interrupt itself. The outer call would then resume a stop that
            # is over, and so pass its signal to the thread's next stop in place of that one's own.
            nonlocal calls
            calls += 1
            if calls > 1:
                return
            level = logging.root.manager.disable
            logging.disable()
            try:
                while calls:
                    calls, self._clear_at = 1, time.monotonic()
                    self._release_stopped(can_copy=False)
                    calls -= 1
            finally:
                calls = 0
                logging.disable(level)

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
        for tid, asked in list(self.asked.items()):
            with ignored(OSError):
                if ptrace.is_seized(tid) and asked.thread.process.thread_info(tid):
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
            asked = self.asked.pop(stop.tid, None)
            try:
                if asked:
                    self._serve(asked, stop, can_copy)
            finally:
                # Now, as the released thread may take our CPU.
                held = time.monotonic() - self._clear_at
                (self._crashes.let_go if self._crashes else ptrace.release)(stop)
            if asked:
                asked.request.pause += held
        self._clear_at = time.monotonic()

    def _serve(self, asked: _PendingStop, stop: ptrace.Stop, can_copy: bool) -> None:
        each = asked.thread
        arch, context, sighting = each.process.arch, None, None
        registers = ptrace.registers(stop.tid, arch)
        if registers and can_copy:
            context = each.stopped_context(registers, stop.is_job_stop, asked.waits_for_cpu)
        if asked.sleeper:
            self._outcomes.append((each, _completed(each, asked.sleeper, context)))
        elif context:
            try:
                copied = each.pinning.copy(asked.request, context, time.monotonic())
                sighting = each.history.sight(context)
                self._outcomes.append((each, copied))
            except Exception:
                self._outcomes.append((each, failed(asked.request, context)))
        if registers:
            is_cut = registers[arch.kernel_result] == -errno.EINTR % (1 << 64)
            has_signal = bool(stop.signal) or (is_cut and ptrace.has_pending_signal(stop.tid))
            released = _Released(asked, registers, stop.is_job_stop, has_signal, sighting)
            self._released.append(released)

    def _account(self, released: _Released) -> None:
        asked, registers, is_job_stop, has_signal, sighting = released
        each = asked.thread
        context, history = each.stopped_context(registers, is_job_stop, waits=False), each.history
        history.was_stopped()
        if context.syscall and not is_job_stop:
            if cut := history.cut_call(context, has_signal):
                self._tell(cut)
            history.learn(context, sighting, is_asleep=False)
        is_from_afar = not asked.is_preempted and context.state is State.RUNNING
        if is_from_afar and (warning := self._bias.add(each.thread, bool(context.syscall))):
            self._tell(warning)


def _completed(each: SampledThread, sleeper: Copied, stopped: ThreadContext | None) -> Copied:
    whole = stopped and each.process.completed(sleeper.copy.context, stopped)
    if not (stopped and whole):
        return sleeper._replace(signature=None)
    each.process.remember_sleep(sleeper.request.tid, stopped)
    return sleeper._replace(copy=sleeper.copy._replace(context=whole), signature=None)
