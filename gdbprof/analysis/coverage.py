"""How well the selected part of a recording was sampled: at what rate, and with what gaps.

A tick that follows skipped ones has a larger weight, so the weights tell the rate in any part of
a run. A long stall of gdbprof's own is not made up for in that way, and its time has no samples.
"""

from __future__ import annotations

from itertools import compress
from typing import NamedTuple

from gdbprof.analysis.profile import Part
from gdbprof.analysis.selection import Selection
from gdbprof.model.samples import State
from gdbprof.recording.reader import Columns

# A tick at which no thread was sampled leaves no trace. If more than this share of the ticks are
# like that, a gap cannot be told from a time in which the program slept.
_MOST_UNSEEN = 0.05


class Coverage(NamedTuple):
    run: str
    seconds: float  # of the recording that lie in the selected range of time
    asked: float  # ticks a second
    achieved: float | None  # the rate at the selected samples; None if there are none
    unsampled: float  # of those seconds, the ones that no sample stands for
    early: int  # samples that have only their Python frames, because gdb had not got to them


class _Tally:
    """Counts each tick once, with its weight. A tick's samples may lie on two pages."""

    def __init__(self) -> None:
        self.ticks = self.weight = 0
        self._previous: dict[int, int] = {}

    def add(self, weights: dict[int, int]) -> None:
        new = weights.keys() - self._previous.keys()
        self.ticks += len(new)
        self.weight += sum(map(weights.__getitem__, new))
        self._previous = weights


class Ticks:
    def __init__(self, part: Part, selection: Selection) -> None:
        self._part, self._selection = part, selection
        self._start, self._end = selection.times_in(part.facts)
        self._all, self._in_range, self._in_scope = _Tally(), _Tally(), _Tally()
        statuses = part.recording.statuses.items()
        # The weight of a suspended task also counts the equal tasks beside it.
        self._threads = {row for row, status in statuses if status.state is not State.SUSPENDED}

    def add(self, scope: Columns, page: Columns) -> None:
        if self._selection.is_narrowed:
            self._in_scope.add(self._weights(scope))
        if self._part.facts.missed:
            self._all.add(weights := self._weights(page))
            if self._selection.has_range:
                start, end = self._start * 1e6, self._end * 1e6
                ticks = compress(page.ticks, (start <= time < end for time in page.times))
                self._in_range.add({tick: weights[tick] for tick in ticks if tick in weights})

    def coverage(self) -> Coverage:
        part, facts, scope = self._part, self._part.facts, self._in_scope
        seconds = max(min(self._end, facts.duration) - max(self._start, 0.0), 0.0)
        achieved = facts.achieved_rate if facts.ticks else None
        unsampled = self._unsampled(seconds)
        if self._selection.is_narrowed and facts.missed:
            achieved = scope.ticks / (scope.weight * part.unit) if scope.ticks else None
            if achieved and seconds:
                achieved *= 1 - unsampled / seconds
        early = len(part.recording.early.times)
        return Coverage(part.name, seconds, facts.rate, achieved, unsampled, early)

    def _unsampled(self, seconds: float) -> float:
        facts, unit, seen = self._part.facts, self._part.unit, self._all
        if not seen.ticks or seen.ticks < (1 - _MOST_UNSEEN) * facts.ticks:
            return 0.0
        stretch = max(facts.ticks / seen.ticks, 1) * unit  # unseen ticks are taken to be average
        lost = (facts.ticks + facts.missed) / facts.rate - seen.weight * stretch
        if self._selection.has_range:
            lost = min(lost, seconds - self._in_range.weight * stretch)
        return min(max(lost, 0.0), seconds)

    def _weights(self, samples: Columns) -> dict[int, int]:
        pairs = zip(samples.ticks, samples.weights, strict=True)
        return dict(compress(pairs, map(self._threads.__contains__, samples.statuses)))
