"""Get local threads to hold still, at moments that do not depend on what they are doing.

The probe wakes on each CPU that the target has used lately, and only then looks at the threads
there. One that sleeps is copied as it lies. One that is preempted, or waits for the CPU, gets its
registers from a perf event or from a stop.

The first look decides what a sample is of. If its copy fails, later looks count only when they
find the thread doing the same, or else whatever is hard to copy would lose its share.
"""

from __future__ import annotations

import contextlib
import logging
import select
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager

from gdbprof.arch import host_architecture
from gdbprof.engines.engine import SamplingOptions
from gdbprof.engines.probe import cpus
from gdbprof.engines.probe.channel import Means
from gdbprof.engines.probe.copier import Copier, process_of
from gdbprof.engines.probe.crashes import CrashWatch
from gdbprof.engines.probe.events import PerfEvents
from gdbprof.engines.probe.looks import (
    Doing,
    Found,
    Look,
    ThreadWatch,
    look_from_afar,
    look_on_cpu,
)
from gdbprof.engines.probe.stopper import Stopper
from gdbprof.engines.probe.taker import ROUNDS, Taker, Task
from gdbprof.engines.sampler import (
    Outcome,
    Request,
    Uncopied,
    Vanished,
    failed,
)
from gdbprof.linux.threads import LiveThread
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.samples import State, Status
from gdbprof.model.snapshots import Event, Note
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import TargetReader

_ON_THE_SPOT = 16  # threads of one CPU that are looked at there; more would lengthen the pause
_PROMPT = 0.0003  # seconds in which a preempted thread comes to its stop
_POLLING = 0.0003  # seconds, in each round, for a thread to go to sleep again
_COUNTING, _COUNTING_ROUNDS = 0.002, 5  # likewise, while it must be a certain sleep
_CLOCK_ERROR = 0.00003  # seconds between the times of two CPUs
_RESTLESS = 2.0  # seconds of it before the warning
_SHORT_SLEEPS = Note(
    "A thread slept over 1,000 times a second. Sampling disturbs sleeps that short, so the shares"
    " of its lines may be off by more than their ranges say."
)
_log = logging.getLogger(__name__)


class ProbeHolder:
    def __init__(
        self,
        means: Means,
        options: SamplingOptions,
        tell: Callable[[Event], None],
        crashes: CrashWatch | None = None,
    ) -> None:
        self._options, self._tell = options, tell
        self._has_warned = False
        self._copier = Copier()
        self._events = PerfEvents(host_architecture(), options.kernel) if means.perf else None
        self._stopper = Stopper(self._copier, tell, crashes) if means.ptrace or crashes else None
        self._visitor = cpus.CpuVisitor(self._sleep)
        self._watches: weakref.WeakKeyDictionary[LiveThread, ThreadWatch]
        self._watches = weakref.WeakKeyDictionary()
        self._taker = Taker(
            options,
            self._copier,
            self._events,
            self._stopper if means.ptrace else None,
            tell,
            self._sleep,
        )
        self._busy_cpus: set[int] = set()

    @property
    def pending(self) -> Mapping[int, Request]:
        found = {tid: task.request for tid, task in self._taker.unswitched.items()}
        if self._stopper:
            found |= {each.tid: each for each in self._stopper.released}
            found |= {tid: asked.request for tid, asked in list(self._stopper.asked.items())}
        return found

    @property
    def wake_fd(self) -> int | None:
        return self._stopper.stops_fd if self._stopper else None

    def attend(self, waited_since: float) -> None:
        if self._stopper:
            self._stopper.collect(waited_since)

    def release(self) -> None:
        """Nothing is held between ticks."""

    def is_dormant(self, reader: TargetReader, tid: int, signature: Hashable) -> bool:
        assert isinstance(reader.target, LiveProcess)
        thread = reader.target.threads[tid]
        watch = self._watches.get(thread)
        if watch is None or watch.is_active(time.monotonic()):
            return False
        return signature == (thread.sleep_line(), thread.run_count())

    def busy(self) -> AbstractContextManager[None]:
        return self._stopper.busy() if self._stopper else contextlib.nullcontext()

    def wait(self, seconds: float) -> None:
        self._sleep(seconds)

    def hold(self, requests: Sequence[Request], deadline: float) -> list[Outcome]:
        stopper, earlier, self._taker.unswitched = self._stopper, self._taker.unswitched, {}
        requests = [*(task.request for task in earlier.values()), *requests]
        if stopper:
            stopper.forget_vanished()
            requests, stopper.released = [*stopper.released, *requests], []
        self._busy_cpus.clear()
        everything = tasks = list(self._tasks(requests))
        for task in tasks if earlier else ():
            task.awaited = earlier.get(task.thread.tid, task).awaited
        try:
            for number in range(ROUNDS):
                for task in tasks:
                    task.rounds = number + 1
                if tasks:
                    tasks = self._round(tasks, is_first=not number)
        finally:
            self._visitor.leave(self._busy_cpus)
        for task in tasks:
            self._give_up(task)
        for task in everything:
            if (
                self._events
                and task.watch.switches_often
                and task.thread.tid not in self._taker.unswitched
            ):
                self._events.close(task.thread)  # each switch would cost it microseconds
        self._await({request.tid for request in requests}, deadline)
        return self._take_outcomes()

    def finish(self, deadline: float) -> list[Outcome]:
        outcomes = self.hold([], deadline)
        while self.pending and time.monotonic() < deadline:
            self._sleep(0.002)
            outcomes += self.hold([], deadline)
        return outcomes + [
            Uncopied(each, Status(waits_for_cpu=True)) for each in self.pending.values()
        ]

    def _await(self, tids: set[int], deadline: float) -> None:
        stopper = self._stopper
        while stopper and tids & stopper.asked.keys() and (left := deadline - time.monotonic()) > 0:
            stopper.wait(left)

    def _take_outcomes(self) -> list[Outcome]:
        outcomes, self._taker.outcomes = self._taker.outcomes, []
        if self._stopper:
            outcomes, self._stopper.outcomes = outcomes + self._stopper.outcomes, []
        return outcomes

    def _sleep(self, seconds: float) -> bool:
        if self._stopper and self._stopper.is_tracing:
            return self._stopper.wait(seconds)
        select.select([], [], [], seconds)
        return True

    def _tasks(self, requests: Sequence[Request]) -> Iterator[Task]:
        for request in requests:
            with self._guarded(request):
                process = process_of(request)
                thread = process.located(request.tid)
                watch = self._watches.get(thread) or self._watches.setdefault(thread, ThreadWatch())
                watch.count_sleeps(thread)
                watch.update(thread, time.monotonic())
                if watch.restless > _RESTLESS and not self._has_warned:
                    self._has_warned = True
                    self._tell(_SHORT_SLEEPS)
                yield Task(request, process, thread, watch)

    @contextlib.contextmanager
    def _guarded(self, request: Request) -> Iterator[None]:
        """Whatever goes wrong with one thread becomes its outcome."""
        process = process_of(request)
        if self._stopper and self._stopper.asked:
            self._stopper.collect()
        try:
            yield
        except PermissionError as error:  # the process has changed its user
            log_ignored(error)
            with ignored(OSError):
                state = process.thread_info(request.tid).state
                if state is State.RUNNING or self._options.idle:
                    self._taker.outcomes.append(Uncopied(request, Status(state)))
        except OSError as error:  # it has ended; if its id is in use again, that is a new thread
            log_ignored(error)
            process.forget_thread(request.tid)
            self._taker.outcomes.append(Vanished(request))
        except Exception:
            self._taker.outcomes.append(failed(request))

    def _round(self, tasks: list[Task], is_first: bool) -> list[Task]:
        """Look once at each thread. Returns the tasks that need another look."""
        groups: defaultdict[int, list[Task]] = defaultdict(list)
        again, sleepers, now = [], [], time.monotonic()
        for task in sorted(tasks, key=lambda task: -task.watch.load):
            found = task.request.found
            if isinstance(found, Found) and found.is_asleep and not self._options.once:
                sleepers.append(task)
                continue
            with self._guarded(task.request):
                stat = task.thread.stat()
                group = groups[stat.cpu]
                can_visit = self._visitor.may_visit(stat.cpu) and not stat.is_real_time
                is_frequent = task.watch.is_active(now) and len(group) < _ON_THE_SPOT
                if not (can_visit and (is_frequent or (found and stat.state == "R"))):
                    look = look_from_afar(task.thread, task.thread.sleep_line())
                    if look.line or not can_visit:
                        again += [task] * (not self._taker.take(task, look))
                        continue
                    task.request.found = found or Found(Doing.RUNNABLE)
                if self._events:
                    self._events.watch(task.process, task.thread)
                group.append(task)
        crowded = [cpu for cpu, group in groups.items() if any(t.watch.competes for t in group)]
        for cpu, group in groups.items():
            delay = cpus.FIRST_LOOK if is_first else cpus.LATER_LOOK
            if is_first and cpu in crowded:
                delay = cpus.settling_delay(1 / self._options.rate, len(crowded))
            again += self._visit(cpu, group, delay) if group else []
        return again + self._await_sleep(sleepers)

    def _visit(self, cpu: int, group: list[Task], delay: tuple[float, float]) -> list[Task]:
        began = time.thread_time()
        wake = self._visitor.visit(cpu, delay)
        if wake is None:
            return group
        # First of all, since a sleeper that wakes now would seem to have been waiting for us.
        lines = [_sleep_line(task.thread) for task in group]
        switch, looks, again = self._visitor.last_switch(), [], []
        for task, line in zip(group, lines, strict=True):
            with self._guarded(task.request):
                looks.append((task, look_on_cpu(task.thread, line, task.watch, wake, switch)))
        # A sleeper may wake at any moment, and a thread on another CPU needs us to go there.
        looks.sort(key=lambda pair: (pair[1].began is not None, pair[1].line is None))
        for task, look in looks:
            if look.began and look.doing is Doing.MISSED and not task.request.found:
                # Our timer also fires those of sleepers, if they are within their slack.
                since = self._visitor.moment_of(*look.began)
                if since and since > wake.time - _CLOCK_ERROR:
                    look = look._replace(doing=Doing.WOKEN)
            with self._guarded(task.request):
                if look.doing is Doing.WOKEN and not task.watch.may_have_slept(task.thread):
                    look = look._replace(doing=Doing.MISSED)  # it was only waiting for that CPU
                again += [task] * (not self._taker.take(task, look))
        held = time.thread_time() - began
        for task, look in looks:
            if look.doing in (Doing.RUNNING, Doing.WAITING):
                self._busy_cpus.add(cpu)
                task.watch.lost += held
            if look.doing is Doing.RUNNING and not look.line:
                task.request.pause += held
                self._await({task.request.tid}, time.monotonic() + _PROMPT)
        return again

    def _await_sleep(self, tasks: list[Task]) -> list[Task]:
        """Catch threads just as they go to sleep again, which leaves the most time for a copy."""
        if not tasks:
            return []
        with ignored(OSError):
            self._visitor.leave(self._busy_cpus | {tasks[0].thread.stat().cpu})
        waiting, seen = list(tasks), dict[Task, bytes]()
        for task in tasks:
            self._copier.plan_for(task.thread)
            if task.heir:
                task.heir.look_away()
        is_counting = any(task.heir and task.rounds <= _COUNTING_ROUNDS for task in tasks)
        end = time.monotonic() + (_COUNTING if is_counting else _POLLING)
        while waiting and time.monotonic() < end:
            polled, waiting = waiting, []
            for task in polled:
                with self._guarded(task.request):
                    waiting += [task] * (not self._poll_sleep(task, seen))
        if waiting:
            self._sleep(cpus.LATER_LOOK[0] / 4)  # they may need this very CPU
        return waiting

    def _poll_sleep(self, task: Task, seen: dict[Task, bytes]) -> bool:
        """`seen` has the run count of the last sleep that was of no use."""
        thread, process = task.thread, task.process
        runs = thread.run_count()
        heir = task.heir if task.rounds <= _COUNTING_ROUNDS else None
        if runs == seen.get(task) or (heir and not heir.may_be(runs)):
            return False
        if not (line := thread.sleep_line()):
            return False
        seen[task], fetched = runs, self._copier.fetch(process, thread)
        switch = self._events.last_switch(thread) if self._events else None
        if not fetched or thread.run_count() != runs or (heir and not heir.is_it(thread, runs)):
            return False
        with self._copier.replaying(process, fetched):
            return self._taker.take(task, Look(Doing.ASLEEP, runs, line, switch=switch))

    def _give_up(self, task: Task) -> None:
        found = task.request.found
        _log.debug("thread %d was not found doing the same again: %s", task.thread.tid, found)
        status = found.status if isinstance(found, Found) else Status()
        self._taker.outcomes.append(task.fallback or Uncopied(task.request, status))


def _sleep_line(thread: LiveThread) -> bytes | None:
    with ignored(OSError):  # the next read will fail too
        return thread.sleep_line()
    return None
