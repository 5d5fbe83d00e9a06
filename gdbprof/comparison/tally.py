"""Add up one side of a comparison: by function, by call, and the time that is left out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from gdbprof.comparison import identity
from gdbprof.comparison.alignment import Aligned, Path
from gdbprof.comparison.findings import Cause, Function, Unseen, UnseenFunction
from gdbprof.comparison.profiles import Totals, sum_totals
from gdbprof.comparison.significance import fisher

ROOT = -1
_Z = 3.5  # about where the corrected tests decide


class Measure(NamedTuple):
    kind: str  # "own", "total" or "call"
    function: int
    caller: int = ROOT


def measures(path: Path) -> Iterable[Measure]:
    """The measures that a stack adds to. Each comes once, so that recursion counts once."""
    yield Measure("own", path[-1])
    for function in set(path):
        yield Measure("total", function)
    for caller, callee in set(pairwise((ROOT, *path))):
        yield Measure("call", callee, caller)


def effective_samples(sums: Totals) -> float:
    """Kish's effective sample size, with each tick as one draw."""
    return sums.weight**2 / sums.squares if sums.squares else 0.0


class Tally:
    def __init__(self, paths: Mapping[Path, Totals], turns: Sequence[Mapping[Path, Totals]] = ()):
        self.whole = sum_totals(paths.values())
        self.samples = effective_samples(self.whole)
        self.totals: defaultdict[Measure, Totals] = defaultdict(Totals)
        for path, sums in paths.items():
            for measure in measures(path):
                self.totals[measure].add(sums)
        self._turns = [Tally(turn) for turn in turns if turn]
        if len(self._turns) == 1:  # one slice says nothing of how slices differ
            self.samples = min(self.samples, 1.0)

    def weight(self, measure: Measure) -> float:
        sums = self.totals.get(measure)
        return sums.weight if sums else 0.0

    def share(self, measure: Measure) -> float:
        return min(self.weight(measure) / self.whole.weight, 1.0) if self.whole.weight else 0.0

    def efficiency(self, measure: Measure) -> float:
        """What a sample is worth for this measure: below one in crowded ticks or long phases."""
        share = self.share(measure)
        plain = share * (1 - share) / self.samples if self.samples else 0.0
        if plain < 1e-18:
            return 1.0
        inside = self.totals[measure].squares
        bound = (1 - share) ** 2 * inside + share**2 * (self.whole.squares - inside)
        variance = max(plain, bound / self.whole.weight**2)
        return plain / (variance + self._excess_between_turns(measure, variance))

    def _excess_between_turns(self, measure: Measure, expected: float) -> float:
        """The extra variance that arises when profilers take turns, and so see different times."""
        turns, share = len(self._turns), self.share(measure)
        if turns < 2:
            return 0.0
        squares = sum((t.weight(measure) - share * t.whole.weight) ** 2 for t in self._turns)
        variance = turns / (turns - 1) * squares / self.whole.weight**2
        # A variance from a few slices is itself uncertain: widen it from normal to Student's t.
        return max(variance - expected, 0.0) * (1 + (_Z**2 + 1) / (4 * (turns - 1))) ** 2


def native_share(side: Aligned) -> float:
    return sum_totals(side.native_threads.values()).weight / (_whole(side) or 1.0)


def native_p_value(a: Aligned, b: Aligned) -> float:
    """Test whether the sides differ in the share of threads without Python frames.

    A profiler that cannot see such threads would miss them however long it ran. So its own sample
    count does not limit the test, and it may have no samples at all.
    """
    seeing = max(a, b, key=native_share)
    samples = effective_samples(
        sum_totals([*seeing.paths.values(), *seeing.native_threads.values()])
    )
    return fisher(native_share(a), samples, native_share(b), samples)


def unseen(side: Aligned, key: Literal["a", "b"], significant: bool) -> Iterator[Unseen]:
    if side.native_threads:
        yield Unseen(key, Cause.NATIVE_THREADS, native_share(side), significant, _hottest(side))
    if side.frameless.weight:
        yield Unseen(key, Cause.NO_FRAMES, side.frameless.weight / _whole(side))
    if side.profile.dropped:
        yield Unseen(key, Cause.DROPPED, side.profile.dropped)


def _whole(side: Aligned) -> float:
    return sum_totals([*side.paths.values(), *side.native_threads.values(), side.frameless]).weight


def _hottest(side: Aligned) -> tuple[UnseenFunction, ...]:
    frames = {frame for stack in side.native_threads for frame in stack}
    functions = identity.native_functions((frames, ()), same_tool=True, plumbing=False)
    own: defaultdict[Function, float] = defaultdict(float)
    total: defaultdict[Function, float] = defaultdict(float)
    whole = _whole(side)
    for stack, sums in side.native_threads.items():
        shown = [functions[frame] for frame in stack if frame in functions]
        own[shown[-1]] += sums.weight / whole
        for function in dict.fromkeys(reversed(shown)):  # of equals, the innermost comes first
            total[function] += sums.weight / whole
    found = (UnseenFunction(function, own[function], share) for function, share in total.items())
    return tuple(sorted(found, key=lambda each: (-each.own, -each.total)))
