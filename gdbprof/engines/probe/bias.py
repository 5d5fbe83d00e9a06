"""Notice when stops from another CPU find a thread in system calls too often."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass

from gdbprof.linux.threads import LiveThread
from gdbprof.model.snapshots import Note

_FEWEST_STOPS = 30  # of a thread, before its bias is judged
_LEAST_BIAS = 0.05
_WARNING = Note(
    "The shares are biased towards system calls: gdbprof could not run on a thread's own CPU, and"
    " found it in one far more often than its time in the kernel explains."
)


@dataclass(slots=True)
class _Tally:
    user_ticks: int  # the thread's CPU time before the first stop
    system_ticks: int
    stops: int = 0
    in_calls: int = 0


class BiasWatch:
    def __init__(self) -> None:
        self._tallies: weakref.WeakKeyDictionary[LiveThread, _Tally] = weakref.WeakKeyDictionary()

    def add(self, thread: LiveThread, in_call: bool) -> Note | None:
        """For a stop of a running thread that was not preempted. Raises OSError."""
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
