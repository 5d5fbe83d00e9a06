"""Get local threads to hold still, at moments that do not depend on what they are doing.

Each sample goes through rounds of looks until it has an outcome. `Capturer` makes the looks,
`classify` says what each one shows, and `Outcomes` acts on that. Nearly always one round is enough.
"""

from __future__ import annotations

import contextlib
import logging
import select
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager

from gdbprof.arch import host_architecture
from gdbprof.engines.capture.plan import Capture, Guard, Plan
from gdbprof.engines.engine import SamplingOptions
from gdbprof.engines.probe import classify
from gdbprof.engines.probe.bias import PreemptionWatch
from gdbprof.engines.probe.capturer import Capturer, Result
from gdbprof.engines.probe.channel import Means
from gdbprof.engines.probe.classify import Activity, Found, Verdict
from gdbprof.engines.probe.crashes import CrashWatch
from gdbprof.engines.probe.events import PerfEvents
from gdbprof.engines.probe.outcomes import Outcomes, Step
from gdbprof.engines.probe.pinning import Pinning
from gdbprof.engines.probe.stopper import Stopper
from gdbprof.engines.probe.thread import SampledThread
from gdbprof.engines.sampler import (
    Copied,
    Outcome,
    Request,
    Uncopied,
    Unmoved,
    Unwanted,
    after_error,
    failed,
)
from gdbprof.linux import memory
from gdbprof.linux.threads import LiveThread
from gdbprof.model.samples import Status
from gdbprof.model.snapshots import Event, Note
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import TargetReader

_PROMPT = 0.0003  # seconds in which a preempted thread comes to its stop
_ESCAPES = 2  # copies that a thread may spoil by running, before it is stopped instead
_RESTLESS = 2.0  # seconds of very short sleeps before the warning
_SHORT_SLEEPS = Note(
    "A thread slept over 1,000 times a second. Sampling disturbs sleeps that short, so the shares"
    " of its lines may be off by more than their 95% ranges say."
)
_NO_LIBRARY = Note(
    "gdbprof's capture library is not installed, so each sample pauses the target for longer, and"
    " the shares of very short sleeps are less exact. Install a C compiler, and reinstall gdbprof."
)
_LIBRARY_DENIED = Note(
    "The system call process_vm_readv is denied here, so gdbprof cannot use its capture library."
    " Each sample pauses the target for longer. Allow that call in the seccomp profile."
)
_OUTWEIGHED = Note(
    "gdbprof has far less CPU weight than the target, as in an ephemeral container, and would"
    " starve on the target's CPU. It stops threads from another CPU instead, so the shares may be"
    " biased towards system calls. Give gdbprof CAP_SYS_NICE, or a higher weight."
)
_UNLABELLED = Note(
    "Some samples have their frames but may lack their labels, because the thread moved on before"
    " the labels could be read. The time of labelled spans is then a little too low."
)
_log = logging.getLogger(__name__)


class ProbeSnapshotter:
    def __init__(
        self,
        means: Means,
        options: SamplingOptions,
        tell: Callable[[Event], None],
        crashes: CrashWatch | None = None,
    ) -> None:
        self._options, self._tell, self._told = options, tell, set[Note]()
        self._events = PerfEvents(host_architecture(), options.kernel) if means.perf else None
        self._stopper = Stopper(tell, crashes) if means.ptrace or crashes else None
        self._can_stop = means.ptrace
        # With --on-crash, only `Stopper` may stop threads.
        self._may_stop = means.ptrace and not crashes
        self._capturer = Capturer(options, self._plan, self._stopper)
        self._capturer.may_arm = not (crashes and not means.perf)
        stopper = self._stopper if means.ptrace else None
        self._actions = Outcomes(
            options, self._events, stopper, self._tell_once, self._capturer.sleep
        )
        self._preemption = PreemptionWatch()
        self._threads: dict[LiveThread, SampledThread] = {}
        self._unfinished: dict[int, SampledThread] = {}  # by tid, those that have a request
        self._outcomes: list[Outcome] = []

    @property
    def pending(self) -> Mapping[int, Request]:
        self._collect()
        return {tid: each.request for tid, each in self._unfinished.items() if each.request}

    @property
    def wake_fds(self) -> list[int]:
        stopper = self._stopper
        fds = self._capturer.event_fd, stopper.stops_fd if stopper and stopper.is_tracing else None
        return [fd for fd in fds if fd is not None]

    @property
    def is_capturing(self) -> bool:
        return self._capturer.is_capturing

    def arm(self, at: float, then: float) -> bool:
        """Arm the capture threads for the tick at `at`. `then` is the tick after that."""
        asked = self._stopper.asked if self._stopper else {}
        threads = (each for thread, each in self._threads.items() if thread.tid not in asked)
        return self._capturer.arm_tick(threads, at, then)

    def end_round(self, is_wanted: bool) -> None:
        self._capturer.end_round(is_wanted)

    def attend(self, waited_since: float) -> None:
        if self._stopper and self._stopper.is_tracing:
            self._stopper.collect(waited_since)
        self._collect()

    def release(self) -> None:
        """Do nothing, since no thread is held between ticks."""

    def is_dormant(self, reader: TargetReader, tid: int, signature: Hashable) -> bool:
        assert isinstance(reader.target, LiveProcess)
        thread = reader.target.threads[tid]
        each = self._threads.get(thread)
        if each is None or each.load.is_active(time.monotonic()):
            return False
        return signature == (thread.sleep_line(), thread.run_count())

    def busy(self) -> AbstractContextManager[None]:
        return self._stopper.busy() if self._stopper else contextlib.nullcontext()

    def wait(self, seconds: float) -> None:
        self._capturer.sleep(seconds)

    def hold(self, requests: Sequence[Request], deadline: float) -> list[Outcome]:
        if not (self._capturer.has_library or self._options.once):
            self._tell_once(_NO_LIBRARY if memory.reads_by_system_call() else _LIBRARY_DENIED)
        if self._stopper:
            self._stopper.forget_vanished()
        for request in requests:
            self._begin(request)
        self._collect()
        due = [each for each in self._unfinished.values() if not self._is_stopping(each)]
        try:
            while due:
                due = [
                    each for each, result in self._capturer.results(due) if self._take(each, result)
                ]
        finally:
            self._capturer.leave(self._threads.values())
        self._await([request.tid for request in requests], deadline)
        outcomes, self._outcomes = self._outcomes, []
        return outcomes

    def finish(self, deadline: float) -> list[Outcome]:
        outcomes = self.hold([], deadline)
        while self.pending and time.monotonic() < deadline:
            self._capturer.sleep(0.002)
            outcomes += self.hold([], deadline)
        late = [Uncopied(each, Status(waits_for_cpu=True)) for each in self.pending.values()]
        return [*outcomes, *self._outcomes, *late]

    def stop_guard(self, thread: LiveThread) -> Guard | None:
        """Where another capture may stop this thread by ptrace. None if it may do so nowhere."""
        each = self._threads.get(thread)
        return each.history.guard(time.monotonic()) if each and self._may_stop else None

    def account_for_stop(self, thread: LiveThread, capture: Capture) -> None:
        if each := self._threads.get(thread):
            self._actions.after_stop(each, capture)

    def _begin(self, request: Request) -> None:
        process = request.reader.target
        assert isinstance(process, LiveProcess)
        try:
            thread = process.located(request.tid)
            if (each := self._threads.get(thread)) is None:
                other = next((e for e in self._threads.values() if e.process is process), None)
                pinning = other.pinning if other else Pinning(process)
                each = SampledThread(request.reader, thread, pinning)
                each.outweighs_us = other.outweighs_us if other else self._is_outweighed(process)
                self._threads[thread], thread.on_close = each, self._forget
        except OSError as error:
            self._outcomes += filter(None, [after_error(request, error, self._options.idle)])
        else:
            each.begin(request)
            self._unfinished[request.tid] = each

    def _is_outweighed(self, process: LiveProcess) -> bool:
        """True if the probe would starve on the process's CPUs, and can stop it from elsewhere."""
        if not (self._can_stop and self._capturer.would_starve_beside(process.pid)):
            return False
        if not self._options.once:
            self._tell_once(_OUTWEIGHED)
        return True

    def _forget(self, thread: LiveThread) -> None:
        self._threads.pop(thread, None)
        if self._events:
            self._events.close(thread)

    def _plan(self, each: SampledThread, at: float) -> Plan:
        events, first, event = self._events, each.first, None
        is_asleep = first is not None and first.activity is Activity.ASLEEP
        wants_stop = self._may_stop and each.escapes >= _ESCAPES and not each.fallback
        if events and (first or each.load.is_active(at)):
            events.watch(each.process, each.thread)
        if events and (is_asleep or not wants_stop):
            event = events.event_of(each.thread)
        may_stop = self._may_stop and not (event or is_asleep)
        is_planned = may_stop and (first is not None or each.load.is_active(at))
        return each.plan(event, each.history.guard(at) if is_planned else None)

    def _take(self, each: SampledThread, result: Result) -> bool:
        """Handle a capture. Returns True if the thread must be looked at again at once."""
        request = each.request
        if self._stopper and self._stopper.asked:
            self._stopper.collect()
        if result is None:
            return False
        try:
            if isinstance(result, Exception):
                raise result
            step = self._step(each, result)
        except OSError as error:
            step = after_error(request, error, self._options.idle) if request else None
        except Exception:
            step = failed(request) if request else None
        if request is None or step is Verdict.LATER:
            each.rounds = 0
        elif step is Verdict.STOP:
            self._await([request.tid], time.monotonic() + _PROMPT * (not each.load.competes))
        elif step is Verdict.AGAIN and each.rounds < _most_rounds(each):
            return True
        else:
            self._finish(each, self._giving_up(each) if isinstance(step, Verdict) else step)
        return False

    def _step(self, each: SampledThread, capture: Capture) -> Step:
        request, look, now = each.request, capture.look, time.monotonic()
        has_run = look.runs != each.load.runs
        self._note(each, capture, now)
        if request is None:
            return None
        each.rounds += 1
        if capture.is_unmoved:
            each.known = each.known if request.signature == each.known else None
            return Unmoved(request) if each.known else Verdict.AGAIN
        activity = classify.activity_of(look, has_run, each.load.switches_often)
        if activity in (Activity.MISSED, Activity.RUNNABLE):
            each.locate(now)
        if activity is Activity.RUNNABLE and self._capturer.can_reach(each):
            activity = Activity.MISSED
        if activity is not Activity.ASLEEP:
            each.load.active_at = now
        if activity is Activity.RUNNING and not look.line:
            request.pause += capture.held
        each.escapes += look.is_here and not (look.line or capture.is_still)
        return self._actions.step_for(each, capture, activity)

    def _note(self, each: SampledThread, capture: Capture, now: float) -> None:
        """Update what is known of the thread's load, CPU and sleeps from a capture."""
        look, load = capture.look, each.load
        if look.runs:
            load.update(look.runs, now, look.sleeps)
        if look.is_here:
            each.seen_on(look.cpu, now)
            load.lost += capture.held
        if look.line and not capture.is_unmoved:
            each.locate(now)
        if self._stopper and look.sleeps >= 0 and (capture.is_still or not look.line):
            each.history.note_sleeps(look.sleeps, now)
        if capture.stopped:
            self._actions.after_stop(each, capture)
        if load.restless > _RESTLESS:
            self._tell_once(_SHORT_SLEEPS)
        if capture.held and (warning := self._preemption.add(look)):
            self._tell_once(warning)

    def _finish(self, each: SampledThread, outcome: Outcome | None) -> None:
        if isinstance(outcome, Copied | Unwanted) and self._options.cache:
            signature = outcome.signature
            each.known = signature if isinstance(signature, tuple) else None
        self._outcomes += filter(None, [outcome])
        self._unfinished.pop(each.thread.tid, None)
        each.begin(None)

    def _giving_up(self, each: SampledThread) -> Outcome:
        assert each.request
        first = each.first or Found(Activity.MISSED)
        _log.debug("thread %d was not found doing the same again: %s", each.thread.tid, first)
        if each.fallback:
            return each.fallback[0]
        try:
            if copied := each.copy_reserve(with_labels=True):
                return copied
            if each.reader.has_labels and (copied := each.copy_reserve(with_labels=False)):
                self._tell_once(_UNLABELLED)
                return copied
        except Exception:
            return failed(each.request)
        return Uncopied(each.request, first.status)

    def _is_stopping(self, each: SampledThread) -> bool:
        is_asked = self._stopper is not None and each.thread.tid in self._stopper.asked
        return is_asked or each in self._capturer.stopping

    def _collect(self) -> None:
        """Take the outcomes of the stops that have come."""
        for each, outcome in self._stopper.take_outcomes() if self._stopper else ():
            self._finish(each, outcome)
        for each, result in self._capturer.late_stops():
            self._take(each, result)

    def _await(self, tids: list[int], deadline: float) -> None:
        self._collect()
        while (left := deadline - time.monotonic()) > 0 and any(
            self._is_stopping(self._unfinished[tid]) for tid in tids if tid in self._unfinished
        ):
            began = time.monotonic()
            select.select(self.wake_fds, [], [], left)
            self.attend(began)

    def _tell_once(self, event: Event) -> None:
        if isinstance(event, Note):
            if event in self._told:
                return
            self._told.add(event)
        self._tell(event)


def _most_rounds(each: SampledThread) -> int:
    """A sleeper's own stack is better than that of a later sleep, even without its labels."""
    is_asleep = each.first is not None and each.first.activity is Activity.ASLEEP
    has_own_stack = is_asleep and each.reserve and each.reader.has_labels
    return classify.STRICT_ROUNDS if has_own_stack else classify.ROUNDS
