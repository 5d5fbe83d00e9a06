"""Turn a look at a thread into its outcome: copy it as it lies, by its perf event, or by a stop."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from gdbprof.engines.engine import SamplingOptions
from gdbprof.engines.probe import cpus
from gdbprof.engines.probe.breakable import Place, Risk
from gdbprof.engines.probe.copier import Copier
from gdbprof.engines.probe.events import PerfEvents
from gdbprof.engines.probe.looks import (
    Doing,
    Found,
    Heir,
    Look,
    ThreadWatch,
    look_from_afar,
)
from gdbprof.engines.probe.stopper import Stopper
from gdbprof.engines.sampler import (
    Copied,
    Outcome,
    Request,
    Uncopied,
    Unmoved,
    Unwanted,
    is_wanted,
)
from gdbprof.linux.threads import LiveThread, state_of
from gdbprof.model.frames import Reason
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.samples import Gil, State, Status
from gdbprof.model.snapshots import Event, Note, ThreadContext
from gdbprof.targets.live import LiveProcess

ROUNDS = 12  # of looks, for one sample
_FIRST_SWITCH = 1.0  # seconds to wait for a new event's first registers
_WATCH = 8  # looks, to see whether a thread goes to sleep from where it is
_STOPPED_INSTEAD = (
    "Some threads were stopped by ptrace: they could not be preempted, or have no perf event."
    " --engine perf never stops one."
)
_STOPPED_ONCE = (
    "Some sleeping threads were stopped once by ptrace, for a register that /proc does not show."
    " Their calls went on. --engine perf never stops one."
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
_log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Task:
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


class Taker:
    def __init__(
        self,
        options: SamplingOptions,
        copier: Copier,
        events: PerfEvents | None,
        stopper: Stopper | None,
        tell: Callable[[Event], None],
        sleep: Callable[[float], object],
    ) -> None:
        self.outcomes: list[Outcome] = []
        self.unswitched: dict[int, Task] = {}  # their events have no registers yet
        self._options, self._copier, self._events, self._stopper = options, copier, events, stopper
        self._tell, self._sleep = tell, sleep

    def take(self, task: Task, look: Look) -> bool:
        """False if the thread must be looked at again."""
        request = task.request
        if look.line and look.doing is Doing.ASLEEP:
            if request.found is None and (look.line, look.runs) == request.signature:
                self.outcomes.append(Unmoved(request))
                return True
            return self._take_asleep(task, look, look.line)
        if look.doing is Doing.WOKEN and request.found is None:
            if not self._options.idle:
                self.outcomes.append(Unwanted(request, None))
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

    def _take_asleep(self, task: Task, look: Look, line: bytes) -> bool:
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
            if found is sleep and not is_wanted(self._options.idle, sleep.status.gil):
                if request.is_watched and self._copy_sleeper(task, look, context, may_stop=False):
                    return True
                self._learn(task, context, look)
                is_still = thread.run_count() == look.runs
                self.outcomes.append(Unwanted(request, (line, look.runs) if is_still else None))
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

    def _copy_sleeper(
        self, task: Task, look: Look, context: ThreadContext, may_stop: bool = True
    ) -> bool:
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
            stoppable = stat.state if may_stop and self._stopper else ""
            if stoppable == "T" and not context.syscall and not switch:
                # Stopped in its own code, where any register may matter. Seizing leaves it stopped.
                return self._stop(task, waits=False, is_preempted=True)
            copied = copied._replace(
                copy=copied.copy._replace(context=context._replace(state=state))
            )
            signature = look.line, look.runs
            self._learn(task, context, look)
            if stoppable in ("S", "T") and self._fetch_link(
                task, look, copied._replace(kernel=kernel)
            ):
                return True
        self.outcomes.append(copied._replace(signature=signature, kernel=kernel))
        return True

    def _fetch_link(self, task: Task, look: Look, copied: Copied) -> bool:
        """Stop a sleeper once for its link register, if it needs that and comes to no harm."""
        stopper, request, context = self._stopper, task.request, copied.copy.context
        if not (stopper and copied.copy.stacks and task.process.lacks_caller(context)):
            return False
        history = stopper.history(request)
        if not history.may_wake(context) or task.thread.run_count() != look.runs:
            return False
        if self._events:
            self._events.watch(task.process, task.thread)  # it will serve for later sleeps
            self._tell(Note(_STOPPED_ONCE))
        with ignored(PermissionError):  # another tracer has it
            stopper.interrupt(request, waits_for_cpu=False, is_preempted=True, sleeper=copied)
            return True
        return False

    def _learn(self, task: Task, context: ThreadContext, look: Look) -> None:
        if (
            self._stopper
            and not self._events
            and context.syscall
            and task.thread.run_count() == look.runs
        ):
            self._stopper.history(task.request).learn(context, is_asleep=True)

    def _take_runnable(self, task: Task, look: Look, waits: bool) -> bool:
        request, thread, events = task.request, task.thread, self._events
        is_held = look.doing in (Doing.RUNNING, Doing.WAITING)
        if events and (is_held or not self._stopper) and events.watch(task.process, thread):
            if switch := events.last_switch(thread):
                context = events.context(task.process, thread, switch)
                copied = self._copier.copy_still(
                    request, context._replace(waits_for_cpu=waits or not is_held), look.runs
                )
                if copied:
                    self.outcomes.append(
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
                self.unswitched[request.tid] = task
                return True
        elif self._stopper:
            if events:
                self._tell(Note(_STOPPED_INSTEAD))
            return self._take_by_stop(task, look, waits)
        if not is_held:
            self._tell(Note(_OUT_OF_REACH))
            self.outcomes.append(Uncopied(request, Status()))
            return True
        copied = self._copy_python(task, look, waits)
        self.outcomes += [copied] if copied else []
        return copied is not None

    def _copy_python(self, task: Task, look: Look, waits: bool) -> Copied | None:
        """The Python frames need no registers."""
        pointer, stack = task.thread.thread_pointer, task.thread.stack_range
        context = ThreadContext(State.RUNNING, (), "", None, pointer, stack, waits)
        return self._copier.copy_still(task.request, context, look.runs)

    def _take_by_stop(self, task: Task, look: Look, waits: bool) -> bool:
        assert self._stopper
        history = self._stopper.history(task.request)
        place, is_held = history.place(), look.doing is not Doing.RUNNABLE
        if task.fallback and place != task.place and not self._options.once:
            self.outcomes.append(task.fallback)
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
        self.outcomes.append(task.fallback or Uncopied(task.request, Status(), Reason.NOT_STOPPED))
        return True

    def _watch(self, task: Task, place: Place) -> None:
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

    def _stop(self, task: Task, waits: bool, is_preempted: bool) -> bool:
        assert self._stopper
        try:
            self._stopper.interrupt(task.request, waits, is_preempted)
        except PermissionError as error:  # another tracer has it, maybe only for a moment
            log_ignored(error)
            task.process.thread_info(task.thread.tid)  # raises if that is because it has ended
            return False
        return True
