"""Preempt whatever runs on a CPU, at a moment that it cannot influence.

A request from another CPU sets a flag at once, but its interrupt arrives microseconds later, and a
thread that makes a system call meanwhile is caught there. So the probe moves onto the CPU itself,
sleeps, and is woken by that CPU's own timer.
"""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Collection

from gdbprof.engines.capture.plan import Observer
from gdbprof.linux import syscalls
from gdbprof.linux.threads import LiveThread
from gdbprof.model.log import ignored, log_ignored

# Ranges of seconds from the start of a visit to the wake-up. They are counted from before the move,
# which takes longer onto an idle CPU than onto a busy one.
FIRST_LOOK, LATER_LOOK = (0.00025, 0.00045), (0.00012, 0.00018)
_SHORTEST_SLEEP = 0.00003
_WAKING = 0.0001  # seconds that a wake-up takes even if it need not wait for the CPU
_SETTLING = 0.008  # seconds: a few of the scheduler's slices
_SLEEPS = 4


def settling_delay(period: float, cpus: int) -> tuple[float, float]:
    """The range of delays for a contended CPU, where the probe's arrival changes who runs."""
    longest = max(min(_SETTLING, 0.8 * period / cpus), FIRST_LOOK[1])
    return max(longest / 4, FIRST_LOOK[0]), longest


class CpuVisitor:
    def __init__(self, sleep: Callable[[float], bool]) -> None:
        """`sleep` returns False if it was disturbed."""
        self._sleep = sleep
        self._home = self._allowed = os.sched_getaffinity(0)
        self._own = LiveThread(os.getpid(), os.getpid())
        self._refused: set[int] = set()
        self._can_be_real_time, self._is_real_time = True, False
        syscalls.sharpen_timers()

    def visit(self, cpu: int, delay: tuple[float, float]) -> Observer | None:
        """Move onto that CPU, sleep, and return just after waking. None if the move is refused."""
        self._set_real_time(True)
        for _ in range(_SLEEPS):
            due = time.monotonic() + random.uniform(*delay)
            if not self._allow({cpu}):
                return None
            if due < (now := time.monotonic()) + _SHORTEST_SLEEP:
                due = now + random.uniform(*delay)
            if self._sleep(due - now):
                break
        now = time.monotonic()
        return Observer(cpu, self._own.switches()[0], max(now - due - _WAKING, 0))

    def may_visit(self, cpu: int) -> bool:
        return cpu >= 0 and cpu not in self._refused

    def may_be_real_time(self) -> bool:
        was_real_time = self._is_real_time
        self._set_real_time(True)
        self._set_real_time(was_real_time)
        return self._can_be_real_time

    def leave(self, busy: Collection[int]) -> None:
        """Go back to the CPUs that the user gave us, and if possible to one that is not busy."""
        self._allow(self._home.difference(busy) or self._home)
        self._set_real_time(False)

    def _allow(self, cpus: set[int]) -> bool:
        if cpus != self._allowed:
            try:
                os.sched_setaffinity(0, cpus)
            except OSError as error:  # a cpuset, or a seccomp filter
                log_ignored(error)
                self._refused |= cpus
                return False
            self._allowed = cpus
        return True

    def _set_real_time(self, wanted: bool) -> None:
        """Switch real-time priority on or off, if permitted. With it, the probe wakes at once."""
        if self._can_be_real_time and wanted != self._is_real_time:
            self._can_be_real_time = False
            with ignored(OSError):
                policy = os.SCHED_FIFO if wanted else os.SCHED_OTHER
                os.sched_setscheduler(0, policy, os.sched_param(int(wanted)))
                self._can_be_real_time, self._is_real_time = True, wanted
