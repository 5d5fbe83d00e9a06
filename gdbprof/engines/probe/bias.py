"""Notice when the moments at which threads are seen depend on what they are doing."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass

from gdbprof.engines.capture.plan import SAME_SWITCH, Look
from gdbprof.engines.probe.classify import LATE
from gdbprof.linux.threads import LiveThread
from gdbprof.model.snapshots import Note

_FEWEST_STOPS = 30  # of a thread, before its bias is judged
_LEAST_BIAS = 0.05
_WARNING = Note(
    "The shares are biased towards system calls: gdbprof could not run on a thread's own CPU, and"
    " found the thread in a system call far more often than its time in the kernel explains."
)
_WINDOW, _MANY_LATE = 100, 0.25  # preemptions, and the share of them that may be late
_WAKING = 0.00001  # seconds that a wake-up takes if it preempts
_NOT_PREEMPTING = Note(
    "The scheduler often did not let gdbprof interrupt a running thread at once, so the shares may"
    " be biased towards sleeps and system calls. Linux 6.6 to 6.11 does that, and so may a busy"
    " CPU. Give gdbprof CAP_SYS_NICE, or run it with sudo."
)


class PreemptionWatch:
    """Notices when the capture threads get their CPUs only when the target gives them up."""

    def __init__(self) -> None:
        self._looks = self._late = 0

    def add(self, look: Look) -> Note | None:
        if not (look.is_here and look.gap <= SAME_SWITCH):
            return None
        # A thread that has gone to sleep at that switch may have done so soon after our timer.
        is_late = look.delay > (_WAKING if look.line else LATE)
        self._looks, self._late = self._looks + 1, self._late + is_late
        if self._looks < _WINDOW:
            return None
        is_often, self._looks, self._late = self._late > _MANY_LATE * _WINDOW, 0, 0
        return _NOT_PREEMPTING if is_often else None


@dataclass(slots=True)
class _Tally:
    user_ticks: int  # the thread's CPU time before the first stop
    system_ticks: int
    stops: int = 0
    in_calls: int = 0


class BiasWatch:
    """Notices when stops from another CPU find a thread in system calls too often."""

    def __init__(self) -> None:
        self._tallies: weakref.WeakKeyDictionary[LiveThread, _Tally] = weakref.WeakKeyDictionary()

    def add(self, thread: LiveThread, in_call: bool) -> Note | None:
        """Count a stop of a running thread that was not preempted. Raises OSError."""
        if (tally := self._tallies.get(thread)) is None:
            now = thread.stat()
            tally = self._tallies[thread] = _Tally(now.user_ticks, now.system_ticks)
        tally.stops += 1
        tally.in_calls += in_call
        if tally.stops % _FEWEST_STOPS:
            return None
        now = thread.stat()
        user, system = now.user_ticks - tally.user_ticks, now.system_ticks - tally.system_ticks
        return _WARNING if is_biased(tally.in_calls, tally.stops, system, user + system) else None


def is_biased(in_calls: int, stops: int, system_ticks: int, ticks: int) -> bool:
    """Is the share of stops in system calls above the share of kernel time, beyond chance?"""
    if not stops or not ticks:
        return False
    pooled = (in_calls + system_ticks) / (stops + ticks)
    noise = math.sqrt(pooled * (1 - pooled) * (1 / stops + 1 / ticks))
    return in_calls / stops - system_ticks / ticks > max(_LEAST_BIAS, 4 * noise)
