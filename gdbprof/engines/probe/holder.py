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
from dataclasses import dataclass

from gdbprof.arch import host_architecture
from gdbprof.engines.engine import SamplingOptions
from gdbprof.engines.probe import cpus
from gdbprof.engines.probe.breakable import Place, Risk
from gdbprof.engines.probe.channel import Means
from gdbprof.engines.probe.copier import Copier, process_of
from gdbprof.engines.probe.events import PerfEvents
from gdbprof.engines.probe.looks import (
    Doing,
    Found,
    Heir,
    Look,
    ThreadWatch,
    look_from_afar,
    look_on_cpu,
)
from gdbprof.engines.probe.stopper import Stopper
from gdbprof.engines.sampler import (
    Copied,
    Outcome,
    Request,
    Uncopied,
    Unmoved,
    Unwanted,
    Vanished,
    failed,
)
from gdbprof.linux.threads import LiveThread, state_of
from gdbprof.model.frames import Reason
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.samples import Gil, State, Status
from gdbprof.model.snapshots import Event, Note, ThreadContext
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import TargetReader

ROUNDS = 12  # of looks, for one sample
_ON_THE_SPOT = 16  # threads of one CPU that are looked at there; more would lengthen the pause
_PROMPT = 0.0003  # seconds in which a preempted thread comes to its stop
_FIRST_SWITCH = 1.0  # seconds to wait for a new event's first registers
_POLLING = 0.0003  # seconds, in each round, for a thread to go to sleep again
_COUNTING, _COUNTING_ROUNDS = 0.002, 5  # likewise, while it must be a certain sleep
_CLOCK_ERROR = 0.00003  # seconds between the times of two CPUs
_WATCH = 8  # looks, to see whether a thread goes to sleep from where it is
_log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class _Task:
    """A request, while it is being worked on."""

    request: Request
    process: LiveProcess
    thread: LiveThread
    watch: ThreadWatch
    rounds: int = 0
    fallback: Copied | None = None  # its Python frames at the first look
    place: Place | None = None  # where those were copied
    heir: Heir | None = None
    awaited: tuple[bytes, float] | None = None  # its run count when its event had nothing, and when


class ProbeHolder:
    def __init__(
        self, means: Means, options: SamplingOptions, tell: Callable[[Event], None]
    ) -> None:
        self._options = options
        self._tell = tell
        self._copier = Copier()
        self._events = PerfEvents(host_architecture(), options.kernel) if means.perf else None
        self._stopper = Stopper(self._copier, tell) if means.ptrace else None
        self._visitor = cpus.CpuVisitor(self._sleep)
        self._watches: weakref.WeakKeyDictionary[LiveThread, ThreadWatch]
        self._watches = weakref.WeakKeyDictionary()
        self._outcomes: list[Outcome] = []
        self._unswitched: dict[int, _Task] = {}  # their events have no registers yet
        self._busy_cpus: set[int] = set()

    @property
    def pending(self) -> Mapping[int, Request]:
        found = {tid: task.request for tid, task in self._unswitched.items()}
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
        stopper, earlier, self._unswitched = self._stopper, self._unswitched, {}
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
                and task.thread.tid not in self._unswitched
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
        outcomes, self._outcomes = self._outcomes, []
        if self._stopper:
            outcomes, self._stopper.outcomes = outcomes + self._stopper.outcomes, []
        return outcomes

    def _sleep(self, seconds: float) -> bool:
        if self._stopper and self._stopper.asked:
            return self._stopper.wait(seconds)
        select.select([], [], [], seconds)
        return True

    def _tasks(self, requests: Sequence[Request]) -> Iterator[_Task]:
        for request in requests:
            with self._guarded(request):
                process = process_of(request)
                thread = process.located(request.tid)
                watch = self._watches.get(thread) or self._watches.setdefault(thread, ThreadWatch())
                watch.update(thread, time.monotonic())
                yield _Task(request, process, thread, watch)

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
                    self._outcomes.append(Uncopied(request, Status(state)))
        except OSError as error:  # it has ended; if its id is in use again, that is a new thread
            log_ignored(error)
            process.forget_thread(request.tid)
            self._outcomes.append(Vanished(request))
        except Exception:
            self._outcomes.append(failed(request))

    def _round(self, tasks: list[_Task], is_first: bool) -> list[_Task]:
        """Look once at each thread. Returns the tasks that need another look."""
        groups: defaultdict[int, list[_Task]] = defaultdict(list)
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
                        again += [task] * (not self._take(task, look))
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

    def _visit(self, cpu: int, group: list[_Task], delay: tuple[float, float]) -> list[_Task]:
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
                again += [task] * (not self._take(task, look))
        held = time.thread_time() - began
        for task, look in looks:
            if look.doing in (Doing.RUNNING, Doing.WAITING):
                self._busy_cpus.add(cpu)
                task.watch.lost += held
            if look.doing is Doing.RUNNING and not look.line:
                task.request.pause += held
                self._await({task.request.tid}, time.monotonic() + _PROMPT)
        return again

    def _await_sleep(self, tasks: list[_Task]) -> list[_Task]:
        """Catch threads just as they go to sleep again, which leaves the most time for a copy."""
        if not tasks:
            return []
        with ignored(OSError):
            self._visitor.leave(self._busy_cpus | {tasks[0].thread.stat().cpu})
        waiting, seen = list(tasks), dict[_Task, bytes]()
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

    def _poll_sleep(self, task: _Task, seen: dict[_Task, bytes]) -> bool:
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
            return self._take(task, Look(Doing.ASLEEP, runs, line, switch=switch))

    def _take(self, task: _Task, look: Look) -> bool:
        """False if the thread must be looked at again."""
        request = task.request
        if look.line and look.doing is Doing.ASLEEP:
            if request.found is None and (look.line, look.runs) == request.signature:
                self._outcomes.append(Unmoved(request))
                return True
            return self._take_asleep(task, look, look.line)
        if look.doing is Doing.WOKEN and request.found is None:
            if not self._options.idle:
                self._outcomes.append(Unwanted(request, None))
                return True
            task.heir = Heir(task.thread.run_count(), task.watch)
        found = request.found = request.found or Found(look.doing)
        assert isinstance(found, Found)
        if look.doing in (Doing.MISSED, Doing.WOKEN) or not (
            self._options.once or found.admits(look, task.rounds)
        ):
            return False
        if look.line:  # it went to sleep only because our timer had fired
            return self._copy_sleeper(
                task, look, task.process.sleep_context(request.tid, look.line, State.RUNNING)
            )
        waits = found.doing is Doing.WAITING or (
            found.doing is not Doing.RUNNING and look.doing is Doing.WAITING
        )
        return self._take_runnable(task, look, waits)

    def _take_asleep(self, task: _Task, look: Look, line: bytes) -> bool:
        request, process, thread = task.request, task.process, task.thread
        context = process.sleep_context(request.tid, line, State.SLEEPING)
        if not context.registers[process.arch.sp]:  # it is ending
            return True
        found, pointer = request.found, context.thread_pointer
        assert found is None or isinstance(found, Found)
        if found is None or found.is_asleep:
            position = request.reader.position(pointer) if self._options.idle else ()
            gil = (
                request.reader.gil_of(pointer, context.futex)
                if not self._options.idle
                else Gil.UNKNOWN
            )
            sleep = Found.asleep(context, process.arch, position, gil)
            if found is None and position and (runs := thread.run_count()) != look.runs:
                request.found = Found(Doing.WOKEN)  # so that place may be none at which it sleeps
                task.heir = Heir(runs, task.watch)
                return False
            if found is None:
                found = request.found = sleep
            is_wanted = self._options.idle or sleep.status.gil in (Gil.HELD, Gil.WAITING)
            if (
                not is_wanted and found is sleep
            ):  # the GIL's holders and waiters always are, for reports of contention
                self._learn(task, context, look)
                is_still = thread.run_count() == look.runs
                self._outcomes.append(Unwanted(request, (line, look.runs) if is_still else None))
                return True
            if not found.is_like(sleep, task.rounds) and not self._options.once:
                return False
        elif found.doing is Doing.WAITING and self._events and task.rounds > 1:
            # It was woken before it had an event, and has run and slept again since.
            return self._copy_sleeper(
                task, look, context._replace(state=State.RUNNING, waits_for_cpu=True)
            )
        elif not self._options.once:
            self._learn(task, context, look)
            return False
        return self._copy_sleeper(task, look, context)

    def _copy_sleeper(self, task: _Task, look: Look, context: ThreadContext) -> bool:
        request, thread, events = task.request, task.thread, self._events
        switch = events.last_switch(thread) if events else None
        if self._copier.is_replaying:  # the thread may have moved on by now
            switch = look.switch
        if events and switch:  # it has the registers that /proc does not show
            registers = tuple(map(switch.registers.__getitem__, task.process.arch.registers))
            context = context._replace(registers=registers)
        kernel = events.kernel_frames(thread, switch) if events else ()
        copied = self._copier.copy_still(request, context, look.runs)
        if copied is None:
            _log.debug("thread %d woke while it was copied", thread.tid)
            return False
        signature = None
        if context.state is State.SLEEPING:
            stat = thread.stat()
            state = (
                state_of(stat)
                if thread.run_count() == look.runs and stat.state != "R"
                else State.SLEEPING
            )
            if stat.state == "T" and not context.syscall and not switch and self._stopper:
                # Stopped in its own code, where any register may matter. Seizing leaves it stopped.
                return self._stop(task, waits=False, is_preempted=True)
            copied = copied._replace(
                copy=copied.copy._replace(context=context._replace(state=state))
            )
            signature = look.line, look.runs
            self._learn(task, context, look)
        self._outcomes.append(copied._replace(signature=signature, kernel=kernel))
        return True

    def _learn(self, task: _Task, context: ThreadContext, look: Look) -> None:
        if (
            self._stopper
            and not self._events
            and context.syscall
            and task.thread.run_count() == look.runs
        ):
            self._stopper.history(task.request).learn(context, is_asleep=True)

    def _take_runnable(self, task: _Task, look: Look, waits: bool) -> bool:
        request, thread, events = task.request, task.thread, self._events
        is_held = look.doing in (Doing.RUNNING, Doing.WAITING)
        if events and (is_held or not self._stopper) and events.watch(task.process, thread):
            if switch := events.last_switch(thread):
                context = events.context(task.process, thread, switch)
                copied = self._copier.copy_still(
                    request, context._replace(waits_for_cpu=waits or not is_held), look.runs
                )
                if copied:
                    self._outcomes.append(
                        copied._replace(kernel=events.kernel_frames(thread, switch))
                    )
                else:
                    _log.debug("thread %d got a CPU while it was copied", thread.tid)
                return copied is not None
            if is_held and thread.run_count() != look.runs:
                return False
            runs, since = task.awaited or (look.runs, time.monotonic())
            if is_held and runs != look.runs:  # it has run, so an exec has taken the event away
                events.close(thread)
                task.awaited = None
                return False
            if is_held and time.monotonic() < since + _FIRST_SWITCH:
                task.awaited = runs, since
                self._unswitched[request.tid] = task
                return True
        elif self._stopper:
            if events:
                self._tell(Note(_STOPPED_INSTEAD))
            return self._take_by_stop(task, look, waits)
        if not is_held:
            self._tell(Note(_OUT_OF_REACH))
            self._outcomes.append(Uncopied(request, Status()))
            return True
        copied = self._copy_python(task, look, waits)
        self._outcomes += [copied] if copied else []
        return copied is not None

    def _copy_python(self, task: _Task, look: Look, waits: bool) -> Copied | None:
        """The Python frames need no registers."""
        pointer, stack = task.thread.thread_pointer, task.thread.stack_range
        context = ThreadContext(State.RUNNING, (), "", None, pointer, stack, waits)
        return self._copier.copy_still(task.request, context, look.runs)

    def _take_by_stop(self, task: _Task, look: Look, waits: bool) -> bool:
        assert self._stopper
        history = self._stopper.history(task.request)
        place, is_held = history.place(), look.doing is not Doing.RUNNABLE
        if task.fallback and place != task.place and not self._options.once:
            self._outcomes.append(task.fallback)
            return True
        risk = history.risk(place)
        if risk is Risk.NONE:
            if is_held and task.thread.run_count() != look.runs:
                return False
            if history.has_own_filter:
                self._tell(Note(_SECCOMP))
            return self._stop(task, waits, is_held)
        if is_held and not task.fallback:
            task.fallback, task.place = self._copy_python(task, look, waits), place
            if task.fallback is None:
                return False
        if risk is Risk.UNKNOWN and task.rounds < ROUNDS - 1:
            self._watch(task, place)
            if history.risk(place) is Risk.NONE:
                return False
        self._outcomes.append(task.fallback or Uncopied(task.request, Status(), Reason.NOT_STOPPED))
        return True

    def _watch(self, task: _Task, place: Place) -> None:
        """Let the thread run on for a moment, to see whether it goes to sleep, and where."""
        assert self._stopper
        history, thread, seen = self._stopper.history(task.request), task.thread, 0
        history.has_slept()
        for _ in range(_WATCH):
            self._sleep(cpus.LATER_LOOK[0])
            look = look_from_afar(thread, thread.sleep_line())
            if look.line:
                seen += 1
                self._learn(
                    task, task.process.sleep_context(thread.tid, look.line, State.SLEEPING), look
                )
        history.observed(
            place, sleeps_unseen=history.has_slept() and not seen, sleeps_seen=seen > 0
        )

    def _stop(self, task: _Task, waits: bool, is_preempted: bool) -> bool:
        assert self._stopper
        try:
            self._stopper.interrupt(task.request, waits, is_preempted)
        except PermissionError as error:  # another tracer has it, maybe only for a moment
            log_ignored(error)
            task.process.thread_info(task.thread.tid)  # raises if that is because it has ended
            return False
        return True

    def _give_up(self, task: _Task) -> None:
        found = task.request.found
        _log.debug("thread %d was not found doing the same again: %s", task.thread.tid, found)
        status = found.status if isinstance(found, Found) else Status()
        self._outcomes.append(task.fallback or Uncopied(task.request, status))


def _sleep_line(thread: LiveThread) -> bytes | None:
    with ignored(OSError):  # the next read will fail too
        return thread.sleep_line()
    return None


_STOPPED_INSTEAD = (
    "Some threads were stopped by ptrace: they could not be preempted, or have no perf event."
    " --engine perf never stops one."
)
_OUT_OF_REACH = (
    "A running thread could not be copied without a stop: it is a real-time thread, or gdbprof may"
    " not run on its CPU. --engine ptrace can stop it."
)
_SECCOMP = (
    "The target has a seccomp filter. gdbprof avoids stopping it in a timed wait, but if that"
    " happens it makes the call restart_syscall, for which a filter may kill it. --nonblocking"
    " never stops it."
)
