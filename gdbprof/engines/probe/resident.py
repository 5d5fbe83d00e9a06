"""Follow the resident memory of each process, and report it whenever it has changed."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection

from gdbprof.linux import proc, resident
from gdbprof.model.growth import Resident
from gdbprof.model.log import log_ignored

_SHORTEST_GAP = 0.02  # seconds between rounds of readings, however high the sample rate
_PROMPT = 0.0003  # seconds; a slower reading was interrupted, so its time is in doubt
_ATTEMPTS = 3
_SHARE = 0.02  # of the time, which rounds may take when there are many processes


class ResidentMeter:
    def __init__(self, epoch: float, tell: Callable[[Resident], None]) -> None:
        """`epoch` is the monotonic time at which the run began."""
        self._epoch, self._tell = epoch, tell
        self._last: dict[int, Resident] = {}  # by pid
        self._next_round = 0.0

    def measure(self, pids: Collection[int], is_last: bool = False) -> None:
        """Read each of these processes if a round is due. Those that are left out have ended."""
        began, spent = time.monotonic(), time.thread_time()
        if began < self._next_round and not is_last:
            return
        for pid in {*pids, *self._last}:
            if pid in pids:
                self.read(pid)
            else:
                self._end(pid)
        self._next_round = began + max(_SHORTEST_GAP, (time.thread_time() - spent) / _SHARE)

    def read(self, pid: int, inherited: int | None = None) -> None:
        try:
            moment, (anonymous, file, shared, swapped, peak) = _timed_details(pid)
        except OSError as error:
            log_ignored(error)
            self._end(pid)
            return
        now, last = moment - self._epoch, self._last.get(pid)
        reading = Resident(now, pid, anonymous, file, shared, swapped, peak, inherited)
        if last is None or inherited is not None or last[2:-1] != reading[2:-1]:
            self._last[pid] = reading
            self._tell(reading)

    def _end(self, pid: int) -> None:
        if self._last.pop(pid, None):
            self._tell(Resident(time.monotonic() - self._epoch, pid))


def _timed_details(pid: int) -> tuple[float, list[int]]:
    for _ in range(_ATTEMPTS):
        began = time.monotonic()
        try:
            sizes = resident.details(pid)
        except ProcessLookupError:  # its first thread has ended, but others may run on
            sizes = resident.details(proc.live_thread(pid))
        if (now := time.monotonic()) < began + _PROMPT:
            break
    return now, sizes
