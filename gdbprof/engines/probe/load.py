"""Follow how busy a thread is, from the scheduler's counts at each tick."""

from __future__ import annotations

import math

_DORMANT = 1.0  # seconds without running, after which a thread's CPU is no longer preempted
_COMPETING = 0.1  # a thread competes if it waits for a CPU for this share of its time
_OFTEN = 1000  # switches a second
_SHORTEST_SPAN = 0.04  # seconds over which a rate is measured


class ThreadLoad:
    def __init__(self) -> None:
        self.runs = b""  # its latest run count
        self.share = 0.0  # the share of a CPU that the thread uses
        self.switch_rate = 0.0  # context switches a second
        self.competes = False  # it has lately had to wait for a CPU
        self.lost = 0.0  # seconds for which the probe has lately had its CPU
        self.restless = 0.0  # total seconds during which the thread slept very often
        self.active_at = self._updated = -math.inf
        self._used = self._waited = self._switches = self._sleeps = 0

    def update(self, runs: bytes, now: float, sleeps: int = -1) -> None:
        """Take new counts. `sleeps` is the voluntary context switches, or negative if unknown."""
        if self.runs and runs != self.runs:
            self.active_at = now
        self.runs, span = runs, now - self._updated
        if span > _SHORTEST_SPAN and len(words := runs.split()) == 3:
            used, waited, switches = map(int, words)
            self.share = (used - self._used) / 1e9 / span
            self.switch_rate = (switches - self._switches) / span
            self.competes = ((waited - self._waited) / 1e9 - self.lost) / span > _COMPETING
            if min(sleeps - self._sleeps, switches - self._switches) > _OFTEN * span:
                self.restless += span
            self._used, self._waited, self._switches = used, waited, switches
            self._updated, self.lost, self._sleeps = now, 0.0, max(sleeps, self._sleeps)

    @property
    def switches_often(self) -> bool:
        return self.switch_rate > _OFTEN

    def is_active(self, now: float) -> bool:
        return now < self.active_at + _DORMANT
