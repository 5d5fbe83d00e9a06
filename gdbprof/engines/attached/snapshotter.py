"""Decide at each tick which threads gdb interrupts, and when.

A stop wakes a sleeping thread, so one that seldom runs is copied without a stop, if /proc shows
where it sleeps. Any other thread is interrupted whatever it seems to be doing, and its registers
tell what that was. For a local target, gdb sends the interrupt while the probe has preempted the
thread, as in the other engines.
"""

from __future__ import annotations

import contextlib
import logging
import math
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple

from gdbprof.engines.attached.debugger import Debugger
from gdbprof.engines.attached.stops import PendingStop, Stops, process_of
from gdbprof.engines.capture.in_python import look_at
from gdbprof.engines.capture.plan import AFAR, Observer
from gdbprof.engines.engine import SamplingOptions
from gdbprof.engines.probe import cpus
from gdbprof.engines.probe.breakable import RESUMING
from gdbprof.engines.probe.classify import Activity, activity_of
from gdbprof.engines.probe.load import ThreadLoad
from gdbprof.engines.sampler import (
    Copied,
    Outcome,
    Request,
    Uncopied,
    Unmoved,
    Unwanted,
    after_error,
    failed,
    is_wanted,
)
from gdbprof.gdb.link import GdbMemory
from gdbprof.gdb.mi import CommandFailed, GdbLost
from gdbprof.linux import access
from gdbprof.linux.threads import LiveThread, state_of
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.samples import State, Status
from gdbprof.model.snapshots import Event, Note
from gdbprof.targets.linux_process import LinuxProcess
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import TargetReader

_VISITS = 4  # to a CPU, before a thread that keeps moving is interrupted from another CPU
_SPIN = 0.002  # seconds for gdb to send one interrupt, while we keep the thread's CPU
_FEW_WAKEUPS = 40  # wake-ups a second, not counting the two that each of our stops causes
_LATELY = 1.0  # seconds
_REPEAT = 0.1  # seconds after which an interrupt that has stopped nothing is sent again
_ATTACHING = 0.2  # seconds for the threads of a process to report their first stop
_SLEEPERS_STOPPED = Note(
    "This system does not show where a thread sleeps, so gdb had to stop sleeping threads too."
    " That makes a call such as epoll_wait fail with EINTR."
)
_OUT_OF_FAMILY = Note(
    "kernel.yama.ptrace_scope is 1, so gdb may attach only to the command's first process. Use"
    " --engine ptrace, or sudo."
)
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Watch:
    runs: ThreadLoad = field(default_factory=ThreadLoad)
    cpu_ticks: int = -1  # the thread's CPU time, for systems that show no run count
    ran_at: float = -math.inf


class _Look(NamedTuple):
    activity: Activity
    runs: bytes
    line: bytes | None = None  # the content of /proc/TID/syscall, if the thread is asleep


def _look(thread: LiveThread, load: ThreadLoad, observer: Observer) -> _Look:
    look = look_at(thread, observer)
    activity = activity_of(look, look.runs != load.runs, load.switches_often)
    return _Look(activity, look.runs, look.line)


class GdbSnapshotter:
    def __init__(
        self, debugger: Debugger, options: SamplingOptions, tell: Callable[[Event], None]
    ) -> None:
        self._debugger = debugger
        self._options = options
        self._tell = tell
        self._stops = Stops(debugger, options.idle, tell)
        self._stops.on_job_stop = self._yield_to_job_stop
        self._stops.on_stuck = self._detach
        self._visitor = cpus.CpuVisitor(self._sleep)
        self._watches: weakref.WeakKeyDictionary[LiveThread, _Watch] = weakref.WeakKeyDictionary()
        self._shows_sleepers: bool | None = None
        self.has_attached = False  # ever in this run; if so, a refusal to attach is temporary
        self._left_at: dict[int, float] = {}  # when gdb let go of a process that was being stopped
        self.job_signal = ""  # the last job-control signal that made gdb detach

    def add(self, process: LinuxProcess) -> None:
        self._stops.processes[process.pid] = process

    @property
    def wake_fds(self) -> list[int]:
        return [self._debugger.gdb.fileno()]

    def attend(self, waited_since: float) -> None:
        self._stops.serve()

    def release(self) -> None:
        for pid in self._debugger.pids:
            self._stops.serve()
            self._detach(pid)

    @property
    def pending(self) -> Mapping[int, Request]:
        return {tid: asked.request for tid, asked in self._stops.asked.items()}

    def is_dormant(self, reader: TargetReader, tid: int, signature: Hashable) -> bool:
        assert isinstance(reader.target, LinuxProcess)
        thread = reader.target.threads[tid]
        watch = self._watches.get(thread)
        if watch is None or watch.runs.is_active(time.monotonic()):
            return False
        return signature == thread.run_count()

    def busy(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def wait(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._stops.serve(left)

    def hold(self, requests: Sequence[Request], deadline: float) -> list[Outcome]:
        stops = self._stops
        stops.serve()
        for process in {process_of(request) for request in requests}:
            self._attach(process)
        self._review_pending()
        left, busy = list(requests), set[int]()
        try:
            for number in range(_VISITS + 1):
                left = self._round(left, may_visit=number < _VISITS, busy=busy)
        finally:
            self._visitor.leave(busy)
        tids = {request.tid for request in requests}
        while tids & stops.asked.keys() and (seconds := deadline - time.monotonic()) > 0:
            stops.serve(min(seconds, 0.05))
            self._review_pending()
        outcomes, stops.outcomes = stops.outcomes, []
        return outcomes

    def finish(self, deadline: float) -> list[Outcome]:
        stops = self._stops
        while stops.asked and time.monotonic() < deadline:
            stops.serve(0.01)
            self._review_pending()
        late = [Uncopied(each, Status(waits_for_cpu=True)) for each in self.pending.values()]
        return [*stops.outcomes, *late]

    def _sleep(self, seconds: float) -> bool:
        time.sleep(seconds)
        return True

    def _attach(self, process: LinuxProcess) -> None:
        """Attach unless the process is stopped, since attaching would make it run again."""
        debugger, pid = self._debugger, process.pid
        if not isinstance(process, LiveProcess) or debugger.has(pid):
            return
        process.memory.behind = process.direct_memory
        if time.monotonic() < self._left_at.get(pid, -math.inf) + _ATTACHING:
            return
        try:
            if process.stat().state in "TZ":
                return
            debugger.attach(pid)
        except OSError as error:
            log_ignored(error)
            return
        except CommandFailed as error:
            log_ignored(error)
            if not self.has_attached and not process.has_ended():
                raise GdbprofError(
                    f"gdb cannot attach to process {pid}: {error}",
                    f"Run `gdbprof doctor --pid {pid}` to see what is permitted here.",
                ) from None
            if access.needs_ancestry():
                self._tell(_OUT_OF_FAMILY)
            return
        self.has_attached = True
        if not self._reads_directly(process):
            process.memory.behind = GdbMemory(debugger.link, pid)
        self.settle()

    def _reads_directly(self, process: LiveProcess) -> bool:
        """True in gVisor, where gdb can read memory only while a thread is stopped."""
        with ignored(OSError, IndexError):
            is_sandbox = not self._can_see_sleepers(process)
            return is_sandbox and bool(
                process.direct_memory.read_some(process.mappings[0].start, 1)
            )
        return False

    def settle(self) -> None:
        """Resume the threads that attaching has stopped, and let sleepers go back to sleep."""
        end = time.monotonic() + _ATTACHING
        self._stops.serve()
        while self._debugger.is_attaching and time.monotonic() < end:
            self._stops.serve(0.005)
        self._stops.serve(0.002)

    def _detach(self, pid: int, is_job_stop: bool = False) -> None:
        self._debugger.detach(pid, is_job_stop)
        if isinstance(process := self._stops.processes.get(pid), LiveProcess):
            process.memory.behind = process.direct_memory

    def _yield_to_job_stop(self, pid: int, name: str) -> None:
        """Detach, because a job-control signal cannot stop a process while gdb is attached."""
        self._detach(pid, is_job_stop=True)
        self._left_at[pid], self.job_signal = time.monotonic(), name

    def _review_pending(self) -> None:
        """Give up on threads that have gone, and resend interrupts that may have been lost."""
        stops, debugger = self._stops, self._debugger
        for tid, asked in list(stops.asked.items()):
            process = process_of(asked.request)
            if not debugger.is_alive(asked.number):
                del stops.asked[tid]
                with self._guarded(asked.request):
                    stops.outcomes.append(
                        Uncopied(asked.request, Status(process.thread_info(tid).state))
                    )
            elif (now := time.monotonic()) > asked.sent + _REPEAT:
                stops.asked[tid] = asked._replace(sent=now)
                debugger.interrupt([asked.number])

    @contextlib.contextmanager
    def _guarded(self, request: Request) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._stops.outcomes += filter(None, [after_error(request, error, self._options.idle)])
        except (GdbLost, GdbprofError):
            raise
        except Exception:
            self._stops.outcomes.append(failed(request))

    def _round(self, requests: list[Request], may_visit: bool, busy: set[int]) -> list[Request]:
        """Look once at each thread. Returns the requests that need another look."""
        groups: defaultdict[int, list[Request]] = defaultdict(list)
        looks: list[tuple[Request, _Look]] = []
        for request in requests:
            with self._guarded(request):
                process = process_of(request)
                thread = process.located(request.tid)
                watch = self._watches.get(thread) or self._watches.setdefault(thread, _Watch())
                if not self._can_see_sleepers(process):
                    looks += self._look_blindly(request, thread, watch)
                    continue
                watch.runs.update(thread.run_count(), now := time.monotonic())
                is_near = may_visit and isinstance(process, LiveProcess)
                look = None
                if not (is_near and watch.runs.is_active(now)):
                    look = _look(thread, watch.runs, AFAR)
                stat = thread.stat() if is_near and not (look and look.line) else None
                if stat and self._visitor.may_visit(stat.cpu) and not stat.is_real_time:
                    groups[stat.cpu].append(request)
                    self._debugger.number_of(request.tid)
                else:
                    looks.append((request, look or _look(thread, watch.runs, AFAR)))
        again: list[Request] = []
        sleepers = self._interrupt(looks, is_near=False)
        for cpu, group in groups.items():
            self._stops.serve()
            found = self._visit(cpu, group)
            if found is None:
                again += group
                continue
            again += [r for r, look in found if look.activity is Activity.MISSED]
            sleepers += self._interrupt([f for f in found if f[0] not in again], is_near=True)
            busy |= {cpu for _, look in found if look.activity is Activity.RUNNING}
            self._visitor.leave(busy)
            if cpu in busy:
                self._stops.serve(_SPIN)
        for request, look in sleepers:
            self._stops.serve()
            with self._guarded(request):
                if not self._take_asleep(request, look):
                    again.append(request)
        if not may_visit:
            self._interrupt(
                [(each, _Look(Activity.RUNNABLE, b"")) for each in again], is_near=False
            )
        return again

    def _can_see_sleepers(self, process: LinuxProcess) -> bool:
        if self._shows_sleepers is None:
            try:
                self._shows_sleepers = bool(process.read_file(f"/proc/{process.pid}/syscall"))
            except FileNotFoundError:
                process.stat()  # raises if the file is missing because the process has ended
                self._shows_sleepers = False
        return self._shows_sleepers

    def _look_blindly(
        self, request: Request, thread: LiveThread, watch: _Watch
    ) -> list[tuple[Request, _Look]]:
        stat, now = thread.stat(), time.monotonic()
        ticks = stat.user_ticks + stat.system_ticks
        if stat.ended:
            raise ProcessLookupError(f"thread {thread.tid} has ended")
        if stat.state == "R" or 0 <= watch.cpu_ticks != ticks:
            watch.ran_at = now
        watch.cpu_ticks = ticks
        if not (self._options.idle or now < watch.ran_at + _LATELY):
            self._stops.outcomes.append(Unwanted(request, None))
            return []
        if self._options.idle and stat.state == "S":
            self._tell(_SLEEPERS_STOPPED)
        return [(request, _Look(Activity.RUNNABLE, b""))]

    def _visit(self, cpu: int, group: list[Request]) -> list[tuple[Request, _Look]] | None:
        threads = [process_of(request).threads[request.tid] for request in group]
        is_crowded = any(self._watches[thread].runs.competes for thread in threads)
        delay = cpus.settling_delay(1 / self._options.rate, 2) if is_crowded else cpus.FIRST_LOOK
        if (observer := self._visitor.visit(cpu, delay)) is None:
            return None
        found = []
        for request, thread in zip(group, threads, strict=True):
            with self._guarded(request):
                watch = self._watches[thread].runs
                found.append((request, _look(thread, watch, observer)))
        return found

    def _interrupt(
        self, looks: list[tuple[Request, _Look]], is_near: bool
    ) -> list[tuple[Request, _Look]]:
        """Interrupt the threads that need a stop. Returns the sleeping threads that do not."""
        stops, sleepers, numbers, now = self._stops, [], [], time.monotonic()
        for request, look in looks:
            with self._guarded(request):
                process = process_of(request)
                number = (
                    self._debugger.number_of(request.tid)
                    if self._debugger.has(process.pid)
                    else None
                )
                if look.activity is Activity.ASLEEP and (
                    number is None or self._can_skip_stop(request, look, is_near)
                ):
                    sleepers.append((request, look))
                elif number is None:
                    status = Status(process.thread_info(request.tid).state)
                    stops.outcomes.append(Uncopied(request, status))
                else:
                    is_held = look.activity in (Activity.RUNNING, Activity.WAITING)
                    waits = look.activity is Activity.WAITING
                    stops.asked[request.tid] = PendingStop(
                        request, number, now, now, is_held, waits, is_near
                    )
                    numbers.append(number)
        self._debugger.interrupt(numbers, _SPIN * is_near)
        return sleepers

    def _can_skip_stop(self, request: Request, look: _Look, is_near: bool) -> bool:
        """True if this sleeping thread should be copied without a stop."""
        process = process_of(request)
        thread = process.threads[request.tid]
        if self._options.once or not thread.thread_pointer:
            return thread.stat().state == "D"  # in that state a thread cannot be stopped
        context = process.sleep_context(request.tid, look.line or b"", State.SLEEPING)
        if self._options.idle and context.syscall in RESUMING and process.lacks_caller(context):
            return thread.stat().state != "S"
        if self._watches[thread].runs.switch_rate < _FEW_WAKEUPS + 2 * self._options.rate:
            return True
        return is_near and not self._options.idle and context.futex is None

    def _take_asleep(self, request: Request, look: _Look) -> bool:
        """Copy a sleeping thread without a stop. False if it woke, and needs another look."""
        process, outcomes = process_of(request), self._stops.outcomes
        thread = process.located(request.tid)
        if look.runs and look.runs == request.signature:
            outcomes.append(Unmoved(request))
            return True
        context = process.sleep_context(request.tid, look.line or b"", State.SLEEPING)
        if not context.registers[process.arch.sp]:  # the thread is ending
            return True
        is_due = self._options.idle or is_wanted(
            False, request.reader.gil_of(context.thread_pointer, context.futex)
        )
        if not (is_due or request.is_watched):
            outcomes.append(Unwanted(request, look.runs or None))
            return True
        with ignored(OSError):
            if (stat := thread.stat()).state in "DT":
                context = context._replace(state=state_of(stat))
        copy = self._stops.copier.copy(request, context)
        if thread.run_count() != look.runs:
            _log.debug("thread %d woke while it was copied", thread.tid)
            outcomes += [] if is_due else [Unwanted(request, None)]
            return not is_due
        outcomes.append(Copied(request, copy, process.mappings, False, look.runs))
        return True
