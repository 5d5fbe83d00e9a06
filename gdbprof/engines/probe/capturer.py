"""Choose how each thread is captured, and have that done.

Usually the capture threads preempt every CPU in use, at the tick itself.

In a visit, the probe moves onto one CPU after another, and stays while a thread is copied. That is
for a thread whose pages no plan can predict, and for installs without the C library.

A look from afar reads a thread from another CPU, without preempting it. That is for a thread that
has long been asleep, or on whose CPU the probe cannot run.
"""

from __future__ import annotations

import random
import select
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from gdbprof.engines.capture import in_python, library
from gdbprof.engines.capture.plan import AFAR, Capture, Look, Observer, Plan
from gdbprof.engines.capture.slots import Slot
from gdbprof.engines.capture.threads import CaptureThreads
from gdbprof.engines.engine import SamplingOptions
from gdbprof.engines.probe import cpus
from gdbprof.engines.probe.classify import JUST_BEFORE
from gdbprof.engines.probe.stopper import Stopper
from gdbprof.engines.probe.thread import SampledThread
from gdbprof.linux import cpu_weights, memory, ptrace, syscalls
from gdbprof.model.log import ignored

# A capture, or what prevented it. None means that a capture thread waits for the thread to stop.
Result = Capture | Exception | None
_MAX_ARMED = 512  # threads in one round
_MAX_VISITED = 16  # threads of one CPU that a visit captures; more would lengthen the pause
_STEP, _PATIENCE = 0.02, 0.25  # seconds; the second is for a capture thread to get its CPU
_BUSY = 0.2  # the share of a CPU from which the probe keeps off a thread's CPU


class Capturer:
    def __init__(
        self,
        options: SamplingOptions,
        plan: Callable[[SampledThread, float], Plan],
        stopper: Stopper | None,
    ) -> None:
        """`plan` is given a thread and the time at which the plan will be executed."""
        self._options, self._plan, self._stopper = options, plan, stopper
        self._library = library.load() if memory.reads_by_system_call() else None
        self._scratch = Slot(self._library) if self._library else None
        has_threads = self._library is not None and not options.once
        self._capture_threads = (
            CaptureThreads(self._library) if self._library and has_threads else None
        )
        self._visitor = cpus.CpuVisitor(self.sleep)
        self._armed: list[SampledThread] = []
        self._results: dict[SampledThread, Result] = {}  # of the round that has ended
        self._next_tick = 0.0
        self.stopping: set[SampledThread] = set()
        self.may_arm = True

    @property
    def has_library(self) -> bool:
        return self._library is not None

    @property
    def event_fd(self) -> int | None:
        return (
            self._capture_threads.event_fd
            if self._capture_threads and (self._armed or self.stopping)
            else None
        )

    @property
    def is_capturing(self) -> bool:
        return bool(self._armed and self._capture_threads and self._capture_threads.is_busy)

    def sleep(self, seconds: float) -> bool:
        """Sleep. Returns False if a thread's stop has cut the sleep short."""
        if self._stopper and self._stopper.is_tracing:
            return self._stopper.wait(seconds)
        select.select([], [], [], seconds)
        return True

    def arm_tick(self, threads: Iterable[SampledThread], at: float, then: float) -> bool:
        """Have the threads that have run lately captured at the tick. False if there are none."""
        self._next_tick, now, due = then, time.monotonic(), []
        self._results.clear()
        for each in threads:
            if each in self.stopping:
                continue
            if not each.load.is_active(now):
                each.slot = None
            elif self._can_arm(each, now):
                due.append(each)
        self._arm(due, at)
        return bool(self._armed)

    def end_round(self, is_wanted: bool = True) -> None:
        """Wait for the armed round, or cancel it. No slot's files may be closed before this."""
        capturers, end = self._capture_threads, time.monotonic() + _PATIENCE * is_wanted
        is_called_off = False
        while capturers and self.is_capturing:
            if time.monotonic() >= end:
                capturers.disarm()
                is_called_off = True
            if capturers.is_busy and not self._await_event(capturers.event_fd):
                # PTRACE_SEIZE waits for an exec, which waits until seized threads are reaped.
                for each in (*self._armed, *self.stopping):
                    ptrace.reap_if_ended(each.thread.tid)
        for each in self._armed:
            assert each.slot
            status = each.slot.status
            if status == library.STOPPING:
                self.stopping.add(each)
            elif status == library.WAITING and is_called_off:
                if is_wanted:  # a round that we cancel says nothing about the thread's CPU
                    each.is_out_of_reach, each.cpus = True, {each.cpu: 0.0}
                continue
            self._results[each] = _result_in(each.slot, status)
        if capturers and self._armed:
            capturers.forget_round()
        self._armed = []

    def late_stops(self) -> list[tuple[SampledThread, Result]]:
        """The captures of the threads that have come to their stops since their rounds ended."""
        if self._capture_threads and (self.stopping or self._armed):
            syscalls.drain(self._capture_threads.event_fd)
        found = []
        for each in list(self.stopping):
            assert each.slot
            if (status := each.slot.status) != library.STOPPING:
                self.stopping.remove(each)
                self._results[each] = _result_in(each.slot, status)
                if each.request:  # otherwise the result waits for the tick's request
                    found.append((each, self._results.pop(each)))
        return found

    def results(self, threads: Sequence[SampledThread]) -> Iterator[tuple[SampledThread, Result]]:
        """Capture each thread once. A visited thread stays preempted until the next result."""
        afar, armed, now = [], [], time.monotonic()
        visited: defaultdict[int, list[SampledThread]] = defaultdict(list)
        for each in sorted(threads, key=lambda each: -each.load.share):
            if each in self._results or each in self.stopping:
                yield each, self._results.pop(each, None)
            elif not (each.first or each.load.is_active(now)) or not self.can_reach(each):
                afar.append(each)
            elif self._can_arm(each, now):
                armed.append(each)
            else:
                is_full = len(visited[each.cpu]) >= _MAX_VISITED and not each.first
                (afar if is_full else visited[each.cpu]).append(each)
        self._arm(armed, time.monotonic() + random.uniform(*cpus.LATER_LOOK))
        self.end_round()
        for each in armed:
            if each in self._results:
                yield each, self._results.pop(each)
            else:
                (visited[each.cpu] if self.can_reach(each) else afar).append(each)
        for each in afar:
            yield each, self._capture_now(each, self._planned(each), AFAR)
        crowded = sum(any(each.load.competes for each in group) for group in visited.values())
        for cpu, group in visited.items():
            yield from self._visit(cpu, group, crowded)

    def can_reach(self, each: SampledThread) -> bool:
        """False if the thread cannot be preempted on its own CPU."""
        is_real_time = each.stat is not None and each.stat.is_real_time
        is_barred = is_real_time or each.is_out_of_reach or each.outweighs_us
        return not is_barred and self._visitor.may_visit(each.cpu)

    def would_starve_beside(self, pid: int) -> bool:
        return cpu_weights.would_starve_beside(pid) and not self._visitor.may_be_real_time()

    def leave(self, threads: Iterable[SampledThread]) -> None:
        """Do the rest of the tick's work on a CPU that the target leaves free, if there is one."""
        self._visitor.leave({each.cpu for each in threads if each.load.share > _BUSY})

    def _can_arm(self, each: SampledThread, now: float) -> bool:
        capturers = self._capture_threads
        if not (capturers and self.may_arm and self.can_reach(each)) or each.must_be_visited(now):
            return False
        return capturers.reaches(each.cpu)

    def _arm(self, threads: Sequence[SampledThread], at: float) -> None:
        capturers, slots, wanted = self._capture_threads, [], set[int]()
        for each in threads[:_MAX_ARMED]:
            assert self._library
            plan = self._planned(each, at)
            with ignored(OSError):  # the error recurs when the thread is sampled
                slot = each.slot = each.slot or Slot(self._library)
                if isinstance(plan, Plan) and slot.load(plan, each.thread, each.cpu):
                    self._armed.append(each)
                    slots.append(slot)
                    wanted.update(each.cpus)
        if capturers and slots and (reached := list(filter(capturers.reaches, wanted))):
            capturers.arm(slots, reached, at, self._next_tick)
        else:
            self._armed = []

    def _await_event(self, event_fd: int) -> bool:
        stopper, began = self._stopper, time.monotonic()
        watched = [event_fd, stopper.stops_fd] if stopper and stopper.is_tracing else [event_fd]
        ready = select.select(watched, [], [], _STEP)[0]
        syscalls.drain(event_fd)
        if stopper and stopper.stops_fd in ready:
            stopper.collect(began)
        return bool(ready)

    def _visit(
        self, cpu: int, group: list[SampledThread], crowded: int
    ) -> Iterator[tuple[SampledThread, Result]]:
        delay = cpus.LATER_LOOK if all(each.first for each in group) else cpus.FIRST_LOOK
        if delay is cpus.FIRST_LOOK and any(each.load.competes for each in group):
            delay = cpus.settling_delay(1 / self._options.rate, crowded)
        plans = [self._planned(each) for each in group]
        observer = self._visitor.visit(cpu, delay)
        if observer is None:
            yield from ((each, Capture(Look(b"", cpu=cpu))) for each in group)
            return
        began = time.thread_time()
        results = [self._capture_now(*pair, observer) for pair in zip(group, plans, strict=True)]
        requests = [each.request for each in group]
        yield from zip(group, results, strict=True)
        held = time.thread_time() - began
        for each, request, result in zip(group, requests, results, strict=True):
            if request and isinstance(result, Capture) and result.look.is_here:
                each.load.lost += held
                request.pause += held * (result.look.gap <= JUST_BEFORE and not result.look.line)

    def _planned(self, each: SampledThread, at: float | None = None) -> Plan | Exception:
        try:
            return self._plan(each, at or time.monotonic())
        except Exception as error:
            return error

    def _capture_now(self, each: SampledThread, plan: Plan | Exception, by: Observer) -> Result:
        if isinstance(plan, Exception):
            return plan
        try:
            if self._scratch and self._scratch.load(plan, each.thread):
                return self._scratch.capture_now(by)
            return in_python.capture(plan, each.thread, each.process.memory.behind, by)
        except Exception as error:
            return error


def _result_in(slot: Slot, status: int) -> Result:
    try:
        return None if status == library.STOPPING else slot.capture()
    except OSError as error:
        return error
