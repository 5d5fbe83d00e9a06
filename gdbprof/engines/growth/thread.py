"""One thread that makes memory grow: its perf events, its traps, and the copies from those."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gdbprof.engines.capture.plan import Capture, Guard
from gdbprof.engines.capture.traps import Catch, Trap, Traps
from gdbprof.engines.growth.process import GrowingProcess
from gdbprof.engines.probe.events import context_at_switch
from gdbprof.engines.probe.pinning import Pinning
from gdbprof.engines.probe.thread import SampledThread
from gdbprof.engines.sampler import Request
from gdbprof.linux import faults
from gdbprof.linux.perf import SwitchEvent
from gdbprof.linux.threads import LiveThread
from gdbprof.model.log import ignored
from gdbprof.model.samples import State
from gdbprof.model.snapshots import ThreadContext
from gdbprof.targets.reader import ThreadCopy

_FIRST_TRAPS, _MOST_TRAPS = 8, 64  # there must be enough to last while the probe waits for a CPU
_STALE = 0.1  # seconds after which a plan is made anew


class FaultStops(NamedTuple):
    """What the sampler of ticks knows about stopping threads by ptrace without harm."""

    guard: Callable[[LiveThread], Guard | None]  # None forbids a stop
    account: Callable[[LiveThread, Capture], None]  # reports a stop that a trap has made


class TrappedThread:
    def __init__(
        self, owner: GrowingProcess, tid: int, traps: Traps, stops: FaultStops, has_switches: bool
    ) -> None:
        """`has_switches` is True if a perf event may give its registers. Raises OSError."""
        self.owner, self.tid = owner, tid
        self.thread = owner.process.located(tid)
        self._trap_table, self._stops = traps, stops
        self._sampled = SampledThread(owner.reader, self.thread, Pinning(owner.process))
        # A trap may be sprung at any time, so it has descriptors that nothing else can close.
        self._files = LiveThread(owner.pid, tid)
        self._switches: SwitchEvent | None = None
        with ignored(OSError):
            self._switches = SwitchEvent(tid, owner.process.arch) if has_switches else None
        self._traps: list[Trap] = []
        self._wanted = _FIRST_TRAPS
        self._planned_at = 0.0
        self.events: dict[int, int] = {}  # by CPU, the descriptor of its page-fault event
        self._counts: dict[int, int] = {}  # by CPU, its faults at the last sample
        self._longest_period = 0

    def may_swap_libraries(self, now: float) -> bool:
        """True if mappings that are read after a capture may no longer fit its addresses."""
        return self._sampled.pinning.has_unloaded(now)

    def set_traps(self, now: float) -> None:
        """Set the empty traps, and renew the plan of all traps if it is old. Raises OSError."""
        if 2 * sum(trap.is_empty for trap in self._traps) > self._wanted:
            self._wanted = min(2 * self._wanted, _MOST_TRAPS)
        while len(self._traps) < self._wanted and (new := self._trap_table.borrow()):
            self._traps.append(new)
        if now > self._planned_at + _STALE:
            self._planned_at = now
            self.owner.reader.prepare(self.tid)
            for trap in self._traps:
                trap.unset()
        if empty := [trap for trap in self._traps if trap.is_empty]:
            guard = None if self._switches else self._stops.guard(self.thread)
            plan = self._sampled.plan(self._switches, guard)
            for trap in empty:
                trap.set(plan, self._files, self.owner.statm)

    def spring(self, cpu: int) -> bool:
        return any(trap.spring(cpu) for trap in self._traps)

    def catches(self) -> Iterator[Catch]:
        for trap in self._traps:
            with ignored(OSError):
                if catch := trap.take():
                    if catch.capture.stopped:
                        self._stops.account(self.thread, catch.capture)
                    yield catch

    def copy(self, capture: Capture) -> ThreadCopy | None:
        """Make a copy from a capture. None if the thread may have run, or pages are missing."""
        if not capture.is_still:
            return None
        self._sampled.begin(Request(self.owner.reader, self.tid, []))
        copied = self._sampled.copy(capture, self._context(capture))
        if copied is None:
            self._planned_at = 0.0  # the next plan has the pages that this one lacked
        return copied.copy if copied else None

    def set_period(self, period: int) -> None:
        self._longest_period = max(period, self._longest_period)
        for fd in self.events.values():
            with ignored(OSError):
                faults.set_period(fd, period)

    def faults_until(self, fault: faults.Fault, cpu: int, period: int) -> int:
        """The faults that a sample stands for, without those of samples that were missed."""
        new, self._counts[cpu] = fault.faults - self._counts.get(cpu, 0), fault.faults
        longest, self._longest_period = max(period, self._longest_period), period
        return max(min(new, longest), 1)

    def close(self) -> bool:
        """Release the traps. False if one is still in use; call this again later in that case."""
        while self.events:
            os.close(self.events.popitem()[1])
        for _ in self.catches():
            pass
        for trap in [trap for trap in self._traps if trap.unset()]:
            self._traps.remove(trap)
            self._trap_table.give_back(trap)
        if not self._traps:
            self._files.close()
        return not self._traps

    def _context(self, capture: Capture) -> ThreadContext:
        process, thread = self.owner.process, self.thread
        if stopped := capture.stopped:
            return self._sampled.stopped_context(stopped.registers, stopped.is_job_stop, False)
        if capture.switch:
            return context_at_switch(process, thread, capture.switch)
        if capture.look.line:
            return process.sleep_context(self.tid, capture.look.line, State.SLEEPING)
        return ThreadContext(State.RUNNING, (), "", None, thread.thread_pointer, thread.stack_range)
