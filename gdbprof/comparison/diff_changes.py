"""What a change did to a program's time, as plain data that text, JSON and the page render.

Shares add up to one, so they cannot show that everything got slower, and they show functions as
changed that were not touched. This is therefore in seconds, wherever both files tell them.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gdbprof.analysis.catalog import facts_of
from gdbprof.analysis.selection import Selection
from gdbprof.comparison.alignment import Aligned, Alignment
from gdbprof.comparison.diff_lines import MyFunction, my_functions
from gdbprof.comparison.findings import Comparison, Function
from gdbprof.comparison.profiles import Clock, ImportedProfile, Stacks, Totals, sum_totals
from gdbprof.comparison.readers.source import SQLITE
from gdbprof.comparison.tally import ROOT, Measure, Tally

_SIGMAS = 3.0  # standard errors that a change must exceed
_SIGMAS_WITH_SHARE = 2.0  # if the test of its share has found it too
_LEAST = 0.005  # of the longer side; a smaller change is not worth a row
_ALIKE = 0.15  # the part by which two amounts may differ, and still be much the same


@dataclass(frozen=True, slots=True)
class RunTime:
    duration: float | None  # of the recording
    ended: bool  # the program ended in it, so the duration is the program's run time
    sampled: float | None  # the seconds of thread time that were compared
    cpu_wait: float | None  # the part of those seconds in which threads waited for a CPU


@dataclass(frozen=True, slots=True)
class FunctionChange:
    """Amounts are in the unit of the `Change`."""

    function: Function
    before: float  # with all that it calls
    after: float
    own_before: float
    own_after: float
    significant: bool  # the noise of sampling does not explain the change of its total
    passes_on: bool  # one of the functions that it calls has nearly all of that change


@dataclass(frozen=True, slots=True)
class Change:
    unit: Literal["seconds", "share"]
    before: RunTime
    after: RunTime
    counts: Literal["running", "wall", "cpu"]  # which time of the threads
    significant: bool  # the noise of sampling does not explain the change of the sampled time
    mine: tuple[MyFunction, ...]  # only those whose change is beyond the noise
    functions: tuple[FunctionChange, ...]  # the largest change first

    @property
    def leading(self) -> list[FunctionChange]:
        return [row for row in self.functions if row.significant and not row.passes_on]


class Scale:
    """Turns the weights of both sides into one unit, and tells their differences from noise."""

    def __init__(self, alignment: Alignment) -> None:
        sides = alignment.a, alignment.b
        self.is_timed = all(side.profile.unit for side in sides)
        self._wholes = [sum_totals(side.paths.values()) for side in sides]
        self._units = [
            (side.profile.unit or 0.0) if self.is_timed else 1 / (whole.weight or 1.0)
            for side, whole in zip(sides, self._wholes, strict=True)
        ]
        self.wholes = self.amounts(*self._wholes)

    def amounts(self, before: Totals, after: Totals) -> tuple[float, float]:
        return before.weight * self._units[0], after.weight * self._units[1]

    def exceeds_noise(self, before: float, after: float, sigmas: float = _SIGMAS) -> bool:
        """True if a change exceeds Poisson noise. A side without samples counts as having one."""
        variance = 0.0
        for amount, whole, unit in zip((before, after), self._wholes, self._units, strict=True):
            sample = unit * whole.squares / whole.weight if whole.weight else 0.0
            variance += sample * max(amount, sample)
        return abs(after - before) > max(sigmas * math.sqrt(variance), _LEAST * max(self.wholes))


def change_of(
    alignment: Alignment, comparison: Comparison, mine: Sequence[str] = (), cpu: bool = False
) -> Change:
    scale, profiles = Scale(alignment), (alignment.a.profile, alignment.b.profile)
    idle = all(Clock.WALL in profile.clocks for profile in profiles)
    own: list[MyFunction] = []
    if all(map(_is_recording, profiles)):
        before, after = ([Path(profile.source)] for profile in profiles)
        own = my_functions(before, after, Selection(idle=idle, cpu=cpu), mine)
    return Change(
        "seconds" if scale.is_timed else "share",
        _run_time(alignment.a, comparison.a.seconds),
        _run_time(alignment.b, comparison.b.seconds),
        "cpu" if cpu else "wall" if idle else "running",
        scale.exceeds_noise(*scale.wholes),
        tuple(each for each in own if scale.exceeds_noise(each.before, each.after)),
        tuple(_functions(alignment, comparison, scale)),
    )


def on_cpu(profile: ImportedProfile) -> ImportedProfile:
    """A recording without the time in which its threads slept or waited for a CPU."""
    stacks = profile.clocks.get(Clock.ON_CPU) or profile.clocks[Clock.RUNNING]
    return replace(profile, clocks={Clock.ON_CPU: stacks})


def _is_recording(profile: ImportedProfile) -> bool:
    """True for a recording that can be opened again, unlike a compressed or piped one."""
    path = Path(profile.source)
    if profile.format != "gdbprof" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SQLITE)) == SQLITE


def _run_time(side: Aligned, sampled: float | None) -> RunTime:
    profile, cpu_wait = side.profile, None
    ended = _is_recording(profile) and facts_of(Path(profile.source)).exit_code is not None
    if profile.format == "gdbprof" and Clock.RUNNING in profile.clocks:
        running = profile.clocks[Clock.RUNNING]
        both = running, profile.clocks.get(Clock.ON_CPU, running)
        weights = [_shown_weight(stacks) for stacks in both]
        cpu_wait = (weights[0] - weights[1]) * (profile.unit or 0.0)
    return RunTime(profile.duration, ended, sampled, cpu_wait)


def _shown_weight(stacks: Stacks) -> float:
    """The weight of the samples that show a frame. The others are not compared."""
    shown = (sums for stack, sums in stacks.totals.items() if not all(f.plumbing for f in stack))
    return sum_totals(shown).weight


def _functions(alignment: Alignment, comparison: Comparison, scale: Scale) -> list[FunctionChange]:
    old, new = Tally(alignment.a.paths), Tally(alignment.b.paths)
    amounts = {
        measure: scale.amounts(*(side.totals.get(measure, Totals()) for side in (old, new)))
        for measure in {*old.totals, *new.totals}
    }
    amounts[Measure("total", ROOT)] = scale.wholes
    callers = _callers_of_changes(alignment, amounts)
    by_share = {row.function for row in comparison.functions if row.total.significant}
    rows = []
    for index, function in enumerate(alignment.functions):
        if total := amounts.get(Measure("total", index)):
            own = amounts.get(Measure("own", index), (0.0, 0.0))
            sigmas = _SIGMAS_WITH_SHARE if function in by_share else _SIGMAS
            is_real = (
                scale.exceeds_noise(*total, sigmas) if scale.is_timed else function in by_share
            )
            rows.append(FunctionChange(function, *total, *own, is_real, index in callers))
    return sorted(rows, key=_rank)


def _rank(row: FunctionChange) -> tuple[object, ...]:
    """A sort key. Of two equal changes, that in the smaller function is nearer to the cause."""
    size = round(abs(row.after - row.before), 9)
    return -size, row.before + row.after, row.function.name, row.function.file


def _depths(alignment: Alignment) -> dict[int, float]:
    """For each function, how deep in the stacks it first appears, on average."""
    sums: defaultdict[int, float] = defaultdict(float)
    counts: defaultdict[int, float] = defaultdict(float)
    for side in alignment.a, alignment.b:
        for path, totals in side.paths.items():
            for function, depth in {f: at for at, f in reversed([*enumerate(path)])}.items():
                sums[function] += depth * totals.count
                counts[function] += totals.count
    return {function: each / (counts[function] or 1.0) for function, each in sums.items()}


def _callers_of_changes(
    alignment: Alignment, amounts: Mapping[Measure, tuple[float, float]]
) -> set[int]:
    """The functions whose change is that of a function which they call.

    Every caller of a function that grew has grown with it, and would bury it in the table. The
    outermost of a chain of thin Python wrappers stays, as it is often the call that was added or
    removed, unless it is at the root of a thread.
    The callee must lie deeper, so that of functions that call each other one is always left.
    """
    depths = _depths(alignment)
    callers, wrappers = set(), set()
    wrapped = {call.function for call in amounts if call.kind == "call" and call.caller == ROOT}
    wrapped |= {index for index, function in enumerate(alignment.functions) if function.native}
    for call, through in amounts.items():
        if call.kind != "call" or depths.get(call.caller, -1.0) >= depths[call.function]:
            continue
        caller, callee = (amounts[Measure("total", end)] for end in (call.caller, call.function))
        if _are_alike(caller, through):
            wrappers.add(call.caller)
            wrapped.update([call.function] * _are_alike(callee, through))
        change = caller[1] - caller[0]
        if change and (through[1] - through[0]) / change >= 1 - _ALIKE:
            callers.add(call.caller)
    return callers - (wrappers - wrapped)


def _are_alike(one: tuple[float, float], other: tuple[float, float]) -> bool:
    return all(abs(a - b) <= _ALIKE * max(one) for a, b in zip(one, other, strict=True))
