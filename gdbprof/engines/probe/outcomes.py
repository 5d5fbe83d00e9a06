"""Act on the verdict about a capture: keep it, or get the registers that it lacks by a stop."""

from __future__ import annotations

import time
from collections.abc import Callable

from gdbprof.engines.capture.plan import Capture
from gdbprof.engines.engine import SamplingOptions
from gdbprof.engines.probe import classify, cpus
from gdbprof.engines.probe.classify import Activity, Evidence, Found, Verdict
from gdbprof.engines.probe.events import PerfEvents, context_at_switch
from gdbprof.engines.probe.stopper import Stopper
from gdbprof.engines.probe.thread import SampledThread
from gdbprof.engines.sampler import Copied, Outcome, Uncopied, Unwanted, is_wanted
from gdbprof.linux.threads import state_of
from gdbprof.model.frames import Reason
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.memory import WORD
from gdbprof.model.samples import Gil, State, Status
from gdbprof.model.snapshots import Event, Note, ThreadContext

# The next step for a sample: an outcome to report, or a verdict to act on. After `Verdict.STOP`,
# the `Stopper` has the sample. None means that the thread is ending.
Step = Outcome | Verdict | None
_FIRST_SWITCH = 1.0  # seconds to wait for a new event's first registers
_WATCH = 8  # looks, to see whether a thread goes to sleep from where it is
_STOPPED_INSTEAD = Note(
    "Some threads were stopped by ptrace, because they could not be preempted, kept running while"
    " they were copied, or have no perf event. --engine perf never stops a thread."
)
_STOPPED_ONCE = Note(
    "Some sleeping threads were stopped once by ptrace, for a register that /proc does not show."
    " Their system calls resumed unharmed. --engine perf never stops a thread."
)
_OUT_OF_REACH = Note(
    "A running thread could not be copied without a stop: it is a real-time thread, or gdbprof may"
    " not run on its CPU. --engine ptrace can stop it."
)
_SECCOMP = Note(
    "The target has a seccomp filter. gdbprof avoids stopping it in a timed wait, but after such"
    " a stop the target would call restart_syscall, for which the filter may kill it."
    " --nonblocking never stops the target."
)


class Outcomes:
    def __init__(
        self,
        options: SamplingOptions,
        events: PerfEvents | None,
        stopper: Stopper | None,
        tell: Callable[[Event], None],
        sleep: Callable[[float], object],
    ) -> None:
        """`stopper` is None if no thread may be stopped."""
        self._options, self._events, self._stopper = options, events, stopper
        self._tell, self._sleep = tell, sleep

    def step_for(self, each: SampledThread, capture: Capture, activity: Activity) -> Step:
        """Decide what to do with a capture, and do it. Raises OSError if the thread has ended."""
        request, line = each.request, capture.look.line
        assert request
        sleep = each.process.sleep_context(request.tid, line, State.SLEEPING) if line else None
        if sleep and not sleep.registers[each.process.arch.sp]:
            return None
        is_strict = activity is not Activity.MISSED and not self._options.once
        if each.fallback and is_strict and (sleep or capture.place != each.fallback[1]):
            return each.fallback[0]
        now = Found(activity, Status(waits_for_cpu=activity is Activity.WAITING))
        if sleep and activity is Activity.ASLEEP:
            now = self._found_asleep(each, capture, sleep)
            if not each.first and not is_wanted(self._options.idle, now.status.gil):
                return self._pass_over(each, capture, sleep)
        request.found = first = each.first or now
        if self._options.once:  # a dump has no shares to keep true
            first = now
        elif each.awaited and sleep:  # it woke here, ran, and has gone back to sleep
            first = now = first._replace(activity=Activity.WAITING)
        verdict = classify.decide(first, now, self._evidence(each, capture), each.rounds)
        waits = classify.waits_for_cpu(first, now)
        if verdict is Verdict.KEEP and sleep and now.activity is not Activity.ASLEEP:
            sleep = sleep._replace(state=State.RUNNING, waits_for_cpu=waits)
        if verdict is Verdict.KEEP:
            if sleep:
                return self._keep_sleeper(each, capture, sleep) or Verdict.AGAIN
            waits |= activity is Activity.RUNNABLE  # its event shows that it is off its CPU
            return self._keep_runnable(each, capture, waits) or Verdict.AGAIN
        if verdict is Verdict.STOP:
            return self._stop_if_harmless(each, capture, waits)
        if verdict is Verdict.GIVE_UP and activity is Activity.RUNNABLE:
            self._tell(_OUT_OF_REACH)
        return verdict

    def after_stop(self, each: SampledThread, capture: Capture) -> None:
        """Account for a stop that a capture thread has made, whatever becomes of the capture."""
        stopped, history = capture.stopped, each.history
        assert stopped
        self._announce_stop(each)
        context = each.stopped_context(stopped.registers, stopped.is_job_stop, waits=False)
        history.was_stopped()
        if context.syscall and not stopped.is_job_stop:
            if cut := history.cut_call(context, stopped.has_signal):
                self._tell(cut)
            self._learn(each, capture, context, is_asleep=False)

    def _evidence(self, each: SampledThread, capture: Capture) -> Evidence:
        has_registers = bool(capture.look.line or capture.switch or capture.stopped)
        awaits_switch = False
        is_held = capture.look.is_here and capture.is_still
        if self._events and each.last_plan.event and is_held and not has_registers:
            runs, since = each.awaited = each.awaited or (capture.look.runs, time.monotonic())
            if runs != capture.look.runs:  # an exec has taken the event away
                self._events.close(each.thread)
                each.awaited = None
                return Evidence(is_still=False, has_registers=False)
            awaits_switch = time.monotonic() < since + _FIRST_SWITCH
        may_stop = self._stopper is not None and not (each.awaited and not awaits_switch)
        return Evidence(capture.is_still, has_registers, awaits_switch, may_stop)

    def _found_asleep(self, each: SampledThread, capture: Capture, sleep: ThreadContext) -> Found:
        arch, gil = each.process.arch, Gil.UNKNOWN
        if not self._options.idle:
            with each.replaying(capture):
                gil = each.reader.gil_of(sleep.thread_pointer, sleep.futex)
            if gil is Gil.HELD and not capture.is_still:  # it may have woken and taken the GIL
                gil = Gil.NEITHER
        if capture.is_still and sleep.syscall and self._stopper and not each.last_plan.event:
            self._learn(each, capture, sleep, is_asleep=True)
        where = sleep.registers[arch.pc], sleep.registers[arch.sp], *capture.place[1:]
        return Found(Activity.ASLEEP, Status(State.SLEEPING, sleep.syscall, gil), where)

    def _pass_over(self, each: SampledThread, capture: Capture, sleep: ThreadContext) -> Outcome:
        """Skip a sleeping thread that was not asked for, unless it may wait for other threads."""
        request, look = each.request, capture.look
        assert request
        if request.is_watched and capture.is_still:
            kept = self._keep_sleeper(each, capture, sleep, may_stop=False)
            if isinstance(kept, Copied):
                return kept
        return Unwanted(request, (look.line, look.runs) if capture.is_still else None)

    def _keep_sleeper(
        self, each: SampledThread, capture: Capture, sleep: ThreadContext, may_stop: bool = True
    ) -> Copied | Verdict | None:
        look, switch, thread, events = capture.look, capture.switch, each.thread, self._events
        if switch:  # it has the registers that /proc does not show
            registers = tuple(map(switch.registers.__getitem__, each.process.arch.registers))
            sleep = sleep._replace(registers=registers)
        kernel = events.kernel_frames(thread, switch) if events else ()
        if (copied := each.copy(capture, sleep)) is None:
            return None
        if sleep.state is not State.SLEEPING:
            return copied._replace(kernel=kernel)
        stat = each.stat  # which was read after the capture
        if stat is None or stat.state == "R" or thread.run_count() != look.runs:
            return copied._replace(signature=(look.line, look.runs), kernel=kernel)
        copy = copied.copy._replace(context=sleep._replace(state=state_of(stat)))
        copied = copied._replace(copy=copy, kernel=kernel)
        if may_stop and self._stopper and stat.state in "ST":
            if stat.state == "T" and not sleep.syscall and not switch:
                # It is stopped in its own code, where any register may matter. It stays stopped.
                return self._stop(each, waits=False, is_preempted=True)
            if self._stop_for_registers(each, copied):
                return Verdict.STOP
        return copied._replace(signature=(look.line, look.runs))

    def _stop_for_registers(self, each: SampledThread, copied: Copied) -> bool:
        """Stop a sleeper once for a register that its stack needs, if that does no harm."""
        sleep = copied.copy.context
        if not (self._stopper and copied.copy.stacks):
            return False
        is_lacking = each.thread.needs_registers and None in sleep.registers
        if not ((is_lacking or each.process.lacks_caller(sleep)) and each.history.may_wake(sleep)):
            return False
        if self._events:
            self._events.watch(each.process, each.thread)  # it will serve for later sleeps
            self._tell(_STOPPED_ONCE)
        with ignored(PermissionError):  # another tracer is attached
            self._stopper.interrupt(each, waits_for_cpu=False, is_preempted=True, sleeper=copied)
            return True
        return False

    def _keep_runnable(self, each: SampledThread, capture: Capture, waits: bool) -> Copied | None:
        thread, events, switch, stopped = each.thread, self._events, capture.switch, capture.stopped
        if stopped:
            return each.copy(capture, each.stopped_context(*stopped[:2], waits))
        if not (events and switch):
            return each.copy(capture, each.context_without_registers(waits))
        context = context_at_switch(each.process, thread, switch)._replace(waits_for_cpu=waits)
        copied = each.copy(capture, context)
        # A thread that still waits at the next tick needs no second copy.
        signature = (None, capture.look.runs) if waits else None
        kernel = events.kernel_frames(thread, switch)
        return copied and copied._replace(signature=signature, kernel=kernel)

    def _stop_if_harmless(self, each: SampledThread, capture: Capture, waits: bool) -> Step:
        request, look, place = each.request, capture.look, capture.place
        assert request
        guard, memory = each.history.guard(time.monotonic()), each.process.memory.behind

        def word_at(address: int) -> int:
            return int.from_bytes(memory.read_some(address, WORD), "little")

        sleeps = look.sleeps if look.sleeps >= 0 else each.thread.sleeps()
        is_harmless = guard is not None and guard.allows(place, capture.depth, sleeps, word_at)
        if look.is_here and capture.is_still:
            each.keep_in_reserve(capture, each.context_without_registers(waits))
        if is_harmless and not capture.held:
            if look.is_here and each.thread.run_count() != look.runs:
                return Verdict.AGAIN
            return self._stop(each, waits, look.is_here)
        if look.is_here and not each.fallback:
            if (python := self._keep_runnable(each, capture, waits)) is None:
                return Verdict.AGAIN
            each.fallback = python, place
        if guard and each.rounds < classify.STRICT_ROUNDS:
            if is_harmless:  # the plan had no guard, or an older one
                each.needs_visit |= each.last_plan.guard is None
                return Verdict.AGAIN
            if not guard.knows(place):
                self._watch(each, capture)
                return Verdict.AGAIN
        if each.fallback:
            return each.fallback[0]
        return Uncopied(request, Status(), Reason.NOT_STOPPED)

    def _watch(self, each: SampledThread, capture: Capture) -> None:
        """Let the thread run on for a moment, to see whether it goes to sleep, and where."""
        history, thread, seen = each.history, each.thread, False
        before = thread.sleeps()
        for _ in range(_WATCH):
            self._sleep(cpus.LATER_LOOK[0])
            runs = thread.run_count()
            if line := thread.sleep_line():
                sleep = each.process.sleep_context(thread.tid, line, State.SLEEPING)
                sighting = history.sight(sleep)
                if thread.run_count() == runs:
                    history.learn(sleep, sighting, is_asleep=True)
                    seen = True
        history.observed(capture.place, has_slept=thread.sleeps() > before, was_seen=seen)

    def _learn(
        self, each: SampledThread, capture: Capture, context: ThreadContext, is_asleep: bool
    ) -> None:
        with each.replaying(capture):
            sighting = each.history.sight(context, capture)
        each.history.learn(context, sighting, is_asleep)

    def _stop(self, each: SampledThread, waits: bool, is_preempted: bool) -> Verdict:
        assert self._stopper
        try:
            self._stopper.interrupt(each, waits, is_preempted)
        except PermissionError as error:  # another tracer is attached, perhaps briefly
            log_ignored(error)
            each.process.thread_info(each.thread.tid)  # raises if the thread has ended
            return Verdict.AGAIN
        self._announce_stop(each)
        return Verdict.STOP

    def _announce_stop(self, each: SampledThread) -> None:
        if self._events:
            self._tell(_STOPPED_INSTEAD)
        if each.history.has_own_filter:
            self._tell(_SECCOMP)
