"""Choose the stacks that are charged with growth for which no fault was sampled.

The candidates are the stacks that were seen just before the growth and just after it. When they
differ, each gets a part in proportion to how fast memory rose at other times when that stack was
seen twice in a row. So a line that only computes gets nothing from a neighbour that allocates.

A line that takes huge pages has few faults, and is often missed between two lines that are sampled.
If memory never rises that fast at either of them, the growth goes to the stack that was seen
between them at another time.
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
_FAR = 5  # the factor by which two rates of growth must differ to tell places apart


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
        self._has_faults = any(touch.timing.is_of_fault for touch in touches)
        self._forerunners = self._find_forerunners() if self._has_faults else {}

    def _find_forerunners(self) -> dict[Hashable, list[int]]:
        """For each place, the touches just before it at places where memory rises far faster."""
        touches, places, found = self._touches, self._places, dict[Hashable, list[int]]()
        for before, after in pairwise(range(len(touches))):
            is_adjacent = touches[after].time - touches[before].time <= _ADJACENT
            is_known = places[before] in self._seconds and self._is_growing(before)
            if is_adjacent and is_known and self._rate(before) > _FAR * self._rate(after):
                found.setdefault(places[after], []).append(before)
        return found

    def charges(self, rise: Rise) -> list[Charge]:
        """Split a rise among stacks, in the order in which its parts presumably happened."""
        touches, size = self._touches, rise.size
        before, after = rise.next_touch - 1, rise.next_touch
        has_before = before >= 0 and self._is_growing(before)
        if has_before and touches[before].timing.is_of_fault:
            has_before = rise.time - touches[before].time <= _ADJACENT
        has_after = after < len(touches) and not rise.is_undone
        least = 0.0  # the rate below which a place cannot have made this rise
        if has_after and self._has_faults and before >= 0:
            least = size / _FAR / max(touches[after].time - touches[before].time, 1e-6)
            has_before = has_before and not self._is_slower(before, least)
            if not has_before and self._is_slower(after, least):
                missed = self._nearest(self._forerunners, after)
                if missed is not None and not self._is_slower(missed, least):
                    return [Charge(missed, size)]
        if has_after and self._is_growing(after):
            is_shared = has_before and not rise.follows_fall
            first = round(size * self._share(before, after)) if is_shared else 0
            return [c for c in (Charge(before, first), Charge(after, size - first)) if c.size]
        if has_before:
            return [Charge(before, size)]
        if not has_after:
            return [Charge(None, size)]
        burst = self._nearest(self._bursts, after)
        if burst is not None and not self._is_slower(burst, least):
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

    def _is_slower(self, index: int, rate: float) -> bool:
        """True if memory is known to rise more slowly than this at the place of a touch."""
        return self._places[index] in self._seconds and self._rate(index) < rate

    def _nearest(self, by_place: dict[Hashable, list[int]], index: int) -> int | None:
        """Of the touches that are listed for the place of this one, the nearest in time."""
        touches, bursts = self._touches, by_place.get(self._places[index], [])
        at = bisect.bisect(bursts, index)
        now, around = touches[index].time, bursts[max(at - 1, 0) : at + 1]
        near = [(abs(touches[i].time - now), i) for i in around]
        return min(near)[1] if near and min(near)[0] <= _SIMILAR_BURST else None
