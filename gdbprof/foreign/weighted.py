"""A profile as weighted stacks, with what is needed to know how much evidence they are.

The threads of one tick may move in step, and a long sample is no more evidence than a short
one. So each stack also sums its weight times the weight of its whole tick. That sum bounds the
variance of any share, however the threads are correlated, and unlike a variance it adds up.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum

from gdbprof.foreign.source import BadProfile
from gdbprof.frames import Frame, Kind

MAX_DEPTH = 110_000  # frames of one stack: a recording's deepest, with its roots
MAX_FRAMES = 10_000_000  # frames of all distinct stacks together
MAX_CROWD = 64  # threads taken to run at once, where a file does not say

Stack = tuple[Frame, ...]


class Clock(str, Enum):
    CPU = "cpu"  # running threads only
    WALL = "wall"  # waiting threads too
    UNKNOWN = "unknown"


@dataclass(slots=True)
class Mass:
    """What some samples add up to."""

    count: float = 0.0
    weight: float = 0.0
    spread: float = 0.0  # each weight, times the weight of its tick
    python_spread: float = 0.0  # the same, if threads without Python frames are left out

    def add(self, other: Mass) -> None:
        self.count += other.count
        self.weight += other.weight
        self.spread += other.spread
        self.python_spread += other.python_spread


def total_mass(masses: Iterable[Mass]) -> Mass:
    total = Mass()
    for mass in masses:
        total.add(mass)
    return total


def has_python(stack: Stack) -> bool:
    return any(frame.kind is Kind.PYTHON for frame in stack)


class Stacks:
    """Distinct stacks, root first and without lines, and the mass of each."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.masses: dict[Stack, Mass] = {}
        self._python: set[int] = set()  # the masses, by identity, of stacks with Python frames
        self._frames = 0

    def mass_of(self, stack: Stack, place: str = "") -> Mass:
        mass = self.masses.get(stack)
        if mass is None:
            self._frames += len(stack)
            if len(stack) > MAX_DEPTH:
                raise too_deep(self.source, place)
            if self._frames > MAX_FRAMES:
                cause = f"its distinct stacks hold more than {MAX_FRAMES:,} frames"
                raise BadProfile(self.source, place, cause, "Record a shorter profile.")
            mass = self.masses[stack] = Mass()
            if has_python(stack):
                self._python.add(id(mass))
        return mass

    def add(self, stack: Stack, count: float, each: float = 1.0, place: str = "") -> None:
        """Add `count` samples of the weight `each`, whose ticks are not known."""
        spread = count * each * each
        self.mass_of(stack, place).add(Mass(count, count * each, spread, spread))

    def add_tick(self, samples: Sequence[tuple[Mass, float]]) -> None:
        """Add the samples of one moment: for each, what `mass_of` gave and its weight."""
        whole = sum(weight for _, weight in samples)
        python = sum(weight for mass, weight in samples if id(mass) in self._python)
        for mass, weight in samples:
            mass.count += 1
            mass.weight += weight
            mass.spread += weight * whole
            mass.python_spread += weight * python


def too_deep(source: str, place: str) -> BadProfile:
    cause = f"a stack is deeper than {MAX_DEPTH:,} frames"
    return BadProfile(source, place, cause, "Limit the profiler's depth, and record again.")


def crowd_bound(threads: Collection[float]) -> float | None:
    """The most samples that a typical tick can have held, given each thread's weight."""
    if not sum(threads):
        return None
    # Two threads share at most as many ticks as the lesser of them has.
    ranked = sorted(threads, reverse=True)
    pairs = sum(weight * (2 * rank + 1) for rank, weight in enumerate(ranked))
    return min(pairs / sum(ranked), MAX_CROWD)


@dataclass(slots=True)
class Weighted:
    """One profile, from any tool."""

    source: str
    format: str
    tool: str  # whose habits the names of native frames follow; empty if that is not known
    clocks: dict[Clock, Stacks]  # two, if the file tells running threads from waiting ones
    unit: float | None = None  # the seconds in one unit of weight
    duration: float | None = None
    dropped: float = 0.0  # the share of its samples that the profiler knows it lost
    all_threads: bool = False  # the tool also sees threads that have no Python frames
    has_ticks: bool = False  # it is known which samples were taken together
    crowd: float | None = None  # without ticks: `crowd_bound`, if the threads are known
    turns: list[Stacks] = field(default_factory=list)  # the same samples, if taken in slices
    notes: list[str] = field(default_factory=list)
