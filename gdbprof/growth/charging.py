"""Choose the stacks that are charged with growth for which no fault was sampled.

The candidates are the stacks that were seen just before the growth and just after it. When they
differ, each gets a part in proportion to how fast memory rose at other times when that stack was
seen twice in a row. So a line that only computes gets nothing from a neighbour that allocates.
"""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from gdbprof.growth.account import Certainty
from gdbprof.growth.movements import Rise
from gdbprof.model.growth import Timing, Touch

_ADJACENT = 0.02  # seconds; touches that are farther apart may have anything between them
_SIMILAR_BURST = 30.0  # seconds within which a burst of growth is taken to be a repeat of another


class Charge(NamedTuple):
    touch: int | None
    size: int
    certainty: Certainty = Certainty.ESTIMATED


class Charger:
    def __init__(
        self, touches: Sequence[Touch], places: Sequence[Hashable], rises: Iterable[Rise]
    ) -> None:
        """`places` has a value for each touch, which is equal for those at the same code."""
        self._touches, self._places = touches, places
        risen = Counter[int]()
        for rise in rises:
            risen[rise.next_touch] += rise.size
        self._bytes = Counter[Hashable]()
        self._seconds: dict[Hashable, float] = {}
        # For a place where the thread was found once a burst had ended: the touches in such bursts.
        self._bursts: dict[Hashable, list[int]] = {}
        for before, after in pairwise(range(len(touches))):
            gap, place = touches[after].time - touches[before].time, places[after]
            if gap > _ADJACENT or not self._is_growing(before):
                continue
            if not self._is_growing(after):
                self._bursts.setdefault(place, []).append(before)
            elif places[before] == place:
                self._bytes[place] += risen[after]
                self._seconds[place] = self._seconds.get(place, 0.0) + gap
        self._usual_rate = self._bytes.total() / (sum(self._seconds.values()) or 1.0)

    def charges(self, rise: Rise) -> list[Charge]:
        """Split a rise among stacks, in the order in which its parts presumably happened."""
        touches, size = self._touches, rise.size
        before, after = rise.next_touch - 1, rise.next_touch
        has_before = before >= 0 and self._is_growing(before)
        if has_before and touches[before].timing.is_of_fault:
            has_before = rise.time - touches[before].time <= _ADJACENT
        has_after = after < len(touches) and not rise.is_undone
        if has_after and self._is_growing(after):
            is_shared = has_before and not rise.follows_fall
            first = round(size * self._share(before, after)) if is_shared else 0
            return [c for c in (Charge(before, first), Charge(after, size - first)) if c.size]
        if has_before:
            return [Charge(before, size)]
        if not has_after:
            return [Charge(None, size)]
        if (burst := self._similar_burst(after)) is not None:
            return [Charge(burst, size)]
        return [Charge(after, size, Certainty.LATER)]

    def _is_growing(self, index: int) -> bool:
        return self._touches[index].timing is not Timing.AFTER_GROWTH

    def _share(self, before: int, after: int) -> float:
        """The part of a rise between two touches that goes to the earlier one."""
        if self._places[before] == self._places[after]:
            return 0.0
        first, second = self._rate(before), self._rate(after)
        return first / (first + second) if first + second else 0.5

    def _rate(self, index: int) -> float:
        place = self._places[index]
        seconds = self._seconds.get(place)
        return self._bytes[place] / seconds if seconds else self._usual_rate

    def _similar_burst(self, index: int) -> int | None:
        """A touch from the nearest burst after which the thread was at the same place."""
        touches, bursts = self._touches, self._bursts.get(self._places[index], [])
        at = bisect.bisect(bursts, index)
        now, around = touches[index].time, bursts[max(at - 1, 0) : at + 1]
        near = [(abs(touches[i].time - now), i) for i in around]
        return min(near)[1] if near and min(near)[0] <= _SIMILAR_BURST else None
