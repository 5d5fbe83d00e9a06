"""A profile as weighted stacks, with what is needed to know how much evidence they are.

The threads of one tick may move in step, and a long sample is no more evidence than a short
one. So each stack also sums its weight times the weight of its whole tick. That sum bounds the
variance of any share, however the threads are correlated, and unlike a variance it adds up.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum

from gdbprof.comparison.readers.source import BadProfile
from gdbprof.model.frames import Frame, Kind

MAX_DEPTH = 110_000  # frames of one stack: a recording's deepest, with its roots
MAX_FRAMES = 10_000_000  # frames of all distinct stacks together
MAX_THREADS_PER_TICK = 64  # threads taken to run at once, where a file does not say

Stack = tuple[Frame, ...]


class Clock(str, Enum):
    RUNNING = "running"  # threads that are on a CPU, or wait for one
    ON_CPU = "on-cpu"
    WALL = "wall"  # sleeping threads too
    TASKS = "tasks"  # and suspended tasks
    UNKNOWN = "unknown"


@dataclass(slots=True)
class Totals:
    """What some samples add up to."""

    count: float = 0.0
    weight: float = 0.0
    squares: float = 0.0  # each weight, times the weight of its tick
    python_squares: float = 0.0  # the same, if threads without Python frames are left out

    def add(self, other: Totals) -> None:
        self.count += other.count
        self.weight += other.weight
        self.squares += other.squares
        self.python_squares += other.python_squares


def sum_totals(totals: Iterable[Totals]) -> Totals:
    total = Totals()
    for sums in totals:
        total.add(sums)
    return total


def has_python(stack: Stack) -> bool:
    return any(frame.kind is Kind.PYTHON for frame in stack)


class Stacks:
    """Distinct stacks, root first and without lines except Cython's, and the sums of each."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.totals: dict[Stack, Totals] = {}
        self._python: set[int] = set()  # the totals, by identity, of stacks with Python frames
        self._frames = 0

    def totals_of(self, stack: Stack, place: str = "") -> Totals:
        sums = self.totals.get(stack)
        if sums is None:
            self._frames += len(stack)
            if len(stack) > MAX_DEPTH:
                raise too_deep(self.source, place)
            if self._frames > MAX_FRAMES:
                cause = f"its distinct stacks hold more than {MAX_FRAMES:,} frames"
                raise BadProfile(self.source, place, cause, "Record a shorter profile.")
            sums = self.totals[stack] = Totals()
            if has_python(stack):
                self._python.add(id(sums))
        return sums

    def add(self, stack: Stack, count: float, each: float = 1.0, place: str = "") -> None:
        """Add `count` samples of the weight `each`, whose ticks are not known."""
        squares = count * each * each
        self.totals_of(stack, place).add(Totals(count, count * each, squares, squares))

    def add_tick(self, samples: Sequence[tuple[Totals, float]]) -> None:
        """Add the samples of one moment: for each, what `totals_of` gave and its weight."""
        whole = sum(weight for _, weight in samples)
        python = sum(weight for sums, weight in samples if id(sums) in self._python)
        for sums, weight in samples:
            sums.count += 1
            sums.weight += weight
            sums.squares += weight * whole
            sums.python_squares += weight * python


def too_deep(source: str, place: str) -> BadProfile:
    cause = f"a stack is deeper than {MAX_DEPTH:,} frames"
    return BadProfile(source, place, cause, "Limit the profiler's depth, and record again.")


def threads_per_tick_bound(threads: Collection[float]) -> float | None:
    """The most samples that a typical tick can have held, given each thread's weight."""
    if not sum(threads):
        return None
    # Two threads share at most as many ticks as the lesser of them has.
    ranked = sorted(threads, reverse=True)
    pairs = sum(weight * (2 * rank + 1) for rank, weight in enumerate(ranked))
    return min(pairs / sum(ranked), MAX_THREADS_PER_TICK)


@dataclass(slots=True)
class ImportedProfile:
    """One profile, from any tool."""

    source: str
    format: str
    tool: str  # whose habits the names of native frames follow; empty if that is not known
    clocks: dict[Clock, Stacks]  # several, if the file tells the states of threads apart
    unit: float | None = None  # the seconds in one unit of weight
    duration: float | None = None
    dropped: float = 0.0  # the share of its samples that the profiler knows it lost
    all_threads: bool = False  # the tool also sees threads that have no Python frames
    skipped: float = 0.0  # the share of its ticks that the profiler was too slow for
    one_thread: bool = False  # the tool samples only the thread that started it
    own_files_only: bool = False  # the tool leaves out the frames of libraries
    has_ticks: bool = False  # it is known which samples were taken together
    threads_per_tick: float | None = None  # a bound, where only the threads are known
    turns: list[Stacks] = field(default_factory=list)  # the same samples, if taken in slices
    notes: list[str] = field(default_factory=list)
