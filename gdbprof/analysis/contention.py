"""Who held the GIL while others waited.

Samples of one tick show one moment, so each sample of a waiting thread is charged to the stack
that held its process's GIL at that tick. Three waiters cost the holder three samples.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import compress
from typing import NamedTuple

from gdbprof.model.samples import Gil, State
from gdbprof.recording.reader import RecordingReader


class GilHolder(NamedTuple):
    thread: int
    merge: int


class GilHolders:
    def __init__(self, recording: RecordingReader) -> None:
        self._pids = {row: thread.process.pid for row, thread in recording.threads.items()}
        self._by_process: dict[int, dict[int, GilHolder]] = defaultdict(dict)
        holding = {
            row
            for row, status in recording.statuses.items()
            if status.gil is Gil.HELD and status.state is not State.SUSPENDED
        }
        distinct: dict[tuple[int, int], GilHolder] = {}
        for page in recording.columns():
            samples = zip(page.ticks, page.threads, page.merges, strict=True)
            for tick, thread, merge in compress(samples, map(holding.__contains__, page.statuses)):
                holder = distinct.get((thread, merge))
                if holder is None:
                    holder = GilHolder(thread, merge)
                    distinct[holder] = holder
                self._by_process[self._pids[thread]][tick] = holder

    def blocking(self, waiter: int, tick: int) -> GilHolder | None:
        """The GIL's holder at a tick. None if the GIL was changing hands or it was not sampled."""
        return self._by_process[self._pids[waiter]].get(tick)
