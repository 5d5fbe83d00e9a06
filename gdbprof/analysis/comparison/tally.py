"""Add up one side by function and by call, and tell how many samples each share is worth."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from gdbprof.foreign.weighted import Mass, total_mass

Path = tuple[int, ...]  # a stack, as indexes of functions
ROOT = -1
_Z = 3.5  # about where the corrected tests decide


class Measure(NamedTuple):
    kind: str  # "own", "total" or "call"
    function: int
    caller: int = ROOT


def measures(path: Path) -> Iterable[Measure]:
    """Each once, so that recursion counts once."""
    yield Measure("own", path[-1])
    for function in set(path):
        yield Measure("total", function)
    for caller, callee in set(pairwise((ROOT, *path))):
        yield Measure("call", callee, caller)


def worth(mass: Mass) -> float:
    """Kish's effective sample size, with each tick as one draw."""
    return mass.weight**2 / mass.spread if mass.spread else 0.0


class Tally:
    def __init__(self, paths: Mapping[Path, Mass], turns: Sequence[Mapping[Path, Mass]] = ()):
        self.whole = total_mass(paths.values())
        self.samples = worth(self.whole)
        self.masses: defaultdict[Measure, Mass] = defaultdict(Mass)
        for path, mass in paths.items():
            for measure in measures(path):
                self.masses[measure].add(mass)
        self._turns = [Tally(turn) for turn in turns if turn]
        if len(self._turns) == 1:  # one slice says nothing of how slices differ
            self.samples = min(self.samples, 1.0)

    def weight(self, measure: Measure) -> float:
        mass = self.masses.get(measure)
        return mass.weight if mass else 0.0

    def share(self, measure: Measure) -> float:
        return min(self.weight(measure) / self.whole.weight, 1.0) if self.whole.weight else 0.0

    def efficiency(self, measure: Measure) -> float:
        """At most one. It is less for a function that runs in crowded ticks, or in long phases."""
        share = self.share(measure)
        plain = share * (1 - share) / self.samples if self.samples else 0.0
        if plain < 1e-18:
            return 1.0
        inside = self.masses[measure].spread
        bound = (1 - share) ** 2 * inside + share**2 * (self.whole.spread - inside)
        variance = max(plain, bound / self.whole.weight**2)
        return plain / (variance + self._excess_between_turns(measure, variance))

    def _excess_between_turns(self, measure: Measure, expected: float) -> float:
        """Profilers that take turns see different stretches of the run, which may truly differ."""
        turns, share = len(self._turns), self.share(measure)
        if turns < 2:
            return 0.0
        squares = sum((t.weight(measure) - share * t.whole.weight) ** 2 for t in self._turns)
        variance = turns / (turns - 1) * squares / self.whole.weight**2
        # A variance from a few slices is itself uncertain: widen it from normal to Student's t.
        return max(variance - expected, 0.0) * (1 + (_Z**2 + 1) / (4 * (turns - 1))) ** 2
