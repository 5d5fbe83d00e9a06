"""Estimate how much a program's time has grown, from several runs before and after a change.

A machine's speed drifts, often by more than the change that is looked for. Two runs that were made
one after the other, or at the same time, meet much the same speed, so the drift cancels in the
ratio of their times. If all the runs came in such pairs, the test is on those ratios.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean, stdev
from typing import NamedTuple

MOST_RUNS = 100  # on each side; no more than this many are advised
FEWEST_PAIRS = 3  # the scatter of two ratios says less than the scatter of their four runs

# Student's t, one-sided at 95%, for so many degrees of freedom or more.
_T = {1: 6.314, 2: 2.920, 3: 2.353, 4: 2.132, 5: 2.015, 6: 1.943, 7: 1.895, 8: 1.860, 9: 1.833}
_T |= {10: 1.812, 12: 1.782, 15: 1.753, 20: 1.725, 30: 1.697, 60: 1.671}
_Z_95 = 1.645
_Z_99 = 2.326  # for one run a side, since the noise between runs is then left out
_Z_80 = 0.842  # the runs that are advised decide four times in five


class Run(NamedTuple):
    seconds: float
    variance: float  # of `seconds`, from sampling
    started: float = 0.0  # Unix time


@dataclass(frozen=True, slots=True)
class Growth:
    """A change in run time. Its errors are in seconds, or in logarithms for paired runs."""

    before: float  # seconds in a typical run: the mean, which for pairs is the geometric one
    after: float
    runs: tuple[int, int]
    is_paired: bool
    scatter_error: float  # the standard error of the change, as the scatter of the runs gives it
    sampling_error: float  # and as the number of samples gives it

    @property
    def change(self) -> float | None:
        """The change as a fraction of the time before, or None if that time was zero."""
        return self.after / self.before - 1 if self.before else None

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lower and upper bounds of the change, each at 95% one-sided confidence."""
        if not self.before:
            return None
        ratio, noise = self.after / self.before, self._noise(0)
        if self.is_paired:
            return ratio * math.exp(-noise) - 1, ratio * math.exp(noise) - 1
        return max(ratio - noise / self.before, 0) - 1, ratio + noise / self.before - 1

    def is_over(self, limit: float) -> bool:
        return self.after > self.before * (1 + limit)

    def exceeds(self, limit: float) -> bool:
        """True if the time has grown by more than the limit, and by more than noise can explain."""
        return self.is_over(limit) and self._distance(limit) > self._noise(0)

    def more_runs(self, limit: float) -> int | None:
        """How many more runs on each side would probably decide, if they were like these.

        A growth beyond the limit is decided once no growth at all is ruled out, and a lesser one
        once the limit is ruled out. It is 0 if that has happened, and None if it cannot be told or
        would take more than `MOST_RUNS`.
        """
        distance = self._distance(limit)
        if distance > self._noise(0):
            return 0
        counts = range(1, MOST_RUNS + 1) if max(self.runs) > 1 else ()
        return next((more for more in counts if distance > self._noise(more, _Z_80)), None)

    def _distance(self, limit: float) -> float:
        """The distance from the time after to the time that has to be ruled out."""
        other = self.before if self.is_over(limit) else self.before * (1 + limit)
        return abs(math.log(self.after / other) if self.is_paired else self.after - other)

    def _noise(self, more: int, reserve: float = 0.0) -> float:
        """Half the width of the interval, if each side had `more` runs."""
        before, after = (count + more for count in self.runs)
        freedom = before - 1 if self.is_paired else before + after - 2
        if not freedom:
            return _Z_99 * self.sampling_error
        t = _T[max(each for each in _T if each <= freedom)]
        shrink = math.sqrt((1 / before + 1 / after) / sum(1 / count for count in self.runs))
        errors = (t + reserve) * self.scatter_error, (_Z_95 + reserve) * self.sampling_error
        return shrink * max(errors)


def pairs_of(before: Sequence[Run], after: Sequence[Run]) -> list[tuple[Run, Run]]:
    """The pairs of neighbours in time, if each has one run of each side, in either order."""
    runs = sorted([(run, 0) for run in before] + [(run, 1) for run in after], key=_start)
    neighbours = [sorted(runs[at : at + 2], key=_side) for at in range(0, len(runs), 2)]
    if any([side for _, side in pair] != [0, 1] for pair in neighbours):
        return []
    return [(pair[0][0], pair[1][0]) for pair in neighbours]


def _start(entry: tuple[Run, int]) -> float:
    return entry[0].started


def _side(entry: tuple[Run, int]) -> int:
    return entry[1]


def growth_of(before: Sequence[Run], after: Sequence[Run]) -> Growth:
    pairs = pairs_of(before, after)
    if len(pairs) >= FEWEST_PAIRS and all(run.seconds > 0 for run in (*before, *after)):
        return _of_pairs(pairs)
    return _of_groups(before, after)


def _of_pairs(pairs: Sequence[tuple[Run, Run]]) -> Growth:
    count = len(pairs)
    before, after = (geometric_mean(pair[side].seconds for pair in pairs) for side in (0, 1))
    scatter = stdev(math.log(new.seconds / old.seconds) for old, new in pairs) / math.sqrt(count)
    sampling = math.sqrt(sum(run.variance / run.seconds**2 for pair in pairs for run in pair))
    return Growth(before, after, (count, count), True, scatter, sampling / count)


def _of_groups(before: Sequence[Run], after: Sequence[Run]) -> Growth:
    sides = before, after
    means = [fmean(run.seconds for run in side) for side in sides]
    squares = sum(
        (run.seconds - mean) ** 2 for side, mean in zip(sides, means, strict=True) for run in side
    )
    pooled = squares / max(len(before) + len(after) - 2, 1)
    scatter = math.sqrt(pooled * (1 / len(before) + 1 / len(after)))
    sampling = math.sqrt(sum(run.variance / len(side) ** 2 for side in sides for run in side))
    return Growth(means[0], means[1], (len(before), len(after)), False, scatter, sampling)
