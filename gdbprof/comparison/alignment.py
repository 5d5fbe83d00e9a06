"""Align two profiles: pick a clock and a set of functions that both have, and note each step."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby

from gdbprof.analysis.origins import is_importlib
from gdbprof.comparison import identity
from gdbprof.comparison.findings import Function
from gdbprof.comparison.profiles import (
    Clock,
    ImportedProfile,
    Stack,
    Stacks,
    Totals,
    has_python,
    sum_totals,
)
from gdbprof.comparison.readers.labels import is_nameless
from gdbprof.comparison.readers.pyinstrument import is_pyinstrument
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import Frame, Kind

Path = tuple[int, ...]  # a stack, as indexes of functions
NATIVE_CODE = Function("[native code]", "", True)
_SAME = 0.01  # the distance between a recording and its own export, at most
_STRAY = 0.01  # a tool that needs Python frames still catches a thread without any, now and then
_WORDS = {
    Clock.RUNNING: "running threads",
    Clock.ON_CPU: "threads on a CPU",
    Clock.WALL: "wall time (waiting threads too)",
    Clock.TASKS: "wall time with suspended tasks",
}


@dataclass(slots=True)
class Aligned:
    """One profile, with its stacks reduced to the functions that both profiles can show."""

    name: str
    profile: ImportedProfile
    paths: dict[Path, Totals] = field(default_factory=dict)
    turns: list[dict[Path, Totals]] = field(default_factory=list)
    native_threads: dict[Stack, Totals] = field(default_factory=dict)  # set aside
    frameless: Totals = field(default_factory=Totals)


@dataclass(frozen=True, slots=True)
class Alignment:
    a: Aligned
    b: Aligned
    functions: list[Function]
    notes: list[str]


class _Side:
    """What one profile can show, judged by its tool and by what it holds."""

    def __init__(self, name: str, profile: ImportedProfile, stacks: Stacks) -> None:
        self.name, self.profile, self.stacks = name, profile, stacks
        frames = {frame for stack in stacks.totals for frame in stack}
        self.python = {frame for frame in frames if frame.kind is Kind.PYTHON}
        self.native = frames - self.python

    @property
    def sees_python(self) -> bool:
        is_bare = bool(self.native) and not any(frame.file for frame in self.native)
        return bool(self.python) or not is_bare or self.profile.format == "gdbprof"

    @property
    def sees_native(self) -> bool:
        return self.profile.all_threads or bool(self.native)

    def sees_native_threads(self) -> bool:
        totals = self.stacks.totals
        alone = sum_totals(m for stack, m in totals.items() if stack and not self.in_python(stack))
        whole = sum_totals(totals.values())
        return self.profile.all_threads or alone.weight > _STRAY * whole.weight

    def in_python(self, stack: Stack) -> bool:
        return has_python(stack) or not self.python.isdisjoint(stack)

    def learn_python_from(self, other: _Side) -> None:
        """Without lines or files a frame does not show that it is Python's; the other side may."""
        if self.sees_python:
            scripts = {identity.path_parts(f.file)[-1:] for f in self.python | other.python} - {()}
            found = {f for f in self.native if identity.path_parts(f.file)[-1:] in scripts}
            found = {frame for frame in found if frame.kind is Kind.NATIVE}
        elif self.profile.tool == "perf":
            return
        else:
            names = {frame.name.rpartition(".")[2] for frame in other.python}
            found = {frame for frame in self.native if frame.name.rpartition(".")[2] in names}
            if found and not other.native:
                found = set(self.native)
        self.python |= found
        self.native -= found


def align(a: ImportedProfile, b: ImportedProfile, names: tuple[str, str]) -> Alignment:
    stacks_a, stacks_b, clock_note = common_clock(a, b, names)
    sides = _Side(names[0], a, stacks_a), _Side(names[1], b, stacks_b)
    notes = [clock_note]
    for side in sides:
        if side.profile.clocks.get(Clock.TASKS, side.stacks) is not side.stacks:
            notes.append(
                f"{side.name}: its suspended tasks are left out, since they are on no thread's"
                " stack."
            )
    for side, other in sides, reversed(sides):
        side.learn_python_from(other)
        notes += [f"{side.name}: {note}." for note in side.profile.notes]
    functions = _functions(sides, notes)
    indexes = {NATIVE_CODE: 0}
    table = {
        frame: indexes.setdefault(functions[frame], len(indexes)) for frame in sorted(functions)
    }
    set_aside = all(side.sees_python for side in sides) and not all(
        side.sees_native_threads() for side in sides
    )
    reducer = _Reducer(table, set_aside, all(side.sees_python for side in sides))
    per_tick = threads_per_tick(a, b, stacks_b), threads_per_tick(b, a, stacks_a)
    if None in per_tick and stacks_a.totals and stacks_b.totals:
        notes.append("Neither file names its threads, so every sample counts as independent.")
    one, two = (reducer.side(side, size or 1.0) for side, size in zip(sides, per_tick, strict=True))
    return Alignment(one, two, list(indexes), notes)


def _functions(sides: tuple[_Side, _Side], notes: list[str]) -> dict[Frame, Function]:
    a, b = sides
    functions: dict[Frame, Function] = {}
    with_python = a.sees_python and b.sees_python
    with_native = a.sees_native and b.sees_native
    no_python, no_native = b if a.sees_python else a, b if a.sees_native else a
    if not with_python and not with_native:
        raise GdbprofError(
            f"{no_python.profile.source} has no Python frames and {no_native.profile.source} no"
            " native ones, so they have nothing in common.",
            "Under perf, run Python 3.12 or later with -X perf; or record native frames in both.",
        )
    if with_python:
        functions |= _python_functions(a, b, notes)
    elif a.python or b.python:
        notes.append(f"Only native frames are compared, as {no_python.name} has no Python frames.")
    if with_native:
        same_tool = a.profile.tool == b.profile.tool
        functions |= identity.native_functions((a.native, b.native), same_tool, not with_python)
        if not with_python and not functions:
            raise GdbprofError(
                f"{no_python.profile.source} has no Python frames, and the two profiles name no"
                " native function alike, so they have nothing in common.",
                "Under perf, run Python 3.12 or later with -X perf.",
            )
        if not same_tool:
            notes.append(_folding_note(sides, functions))
    elif a.native or b.native:
        notes.append(f"Only Python frames are compared, as {no_native.name} has no native frames.")
    return functions


def _python_functions(a: _Side, b: _Side, notes: list[str]) -> dict[Frame, Function]:
    functions = identity.python_functions((a.python, b.python))
    is_folded = any(frame.name.startswith("import ") for frame in functions)
    if is_folded or (
        "pyinstrument" in (a.profile.tool, b.profile.tool) and any(map(is_importlib, functions))
    ):
        functions = {frame: each for frame, each in functions.items() if not is_importlib(frame)}
        notes.append("The frames of importlib are left out, as one profile hides them.")
    if a.python and b.python:
        notes.append("Functions are matched by name and file, without lines, threads or processes.")
        if identity.is_qualified(a.python) != identity.is_qualified(b.python):
            notes.append("Names are cut to their last part, as only one side has qualified ones.")
    if any(function.name == identity.NON_ASCII for function in functions.values()):
        notes.append(
            "One profile omits non-ASCII function names, so all such functions in a file count as"
            " one."
        )
    if "pyinstrument" in (a.profile.tool, b.profile.tool):
        # A recording of the same run shows the command that started the program, and its hooks.
        functions = {frame: each for frame, each in functions.items() if not is_pyinstrument(frame)}
    for side, other in (a, b), (b, a):
        if side.profile.own_files_only and not other.profile.own_files_only:
            own = {identity.path_parts(frame.file) for frame in side.python}
            is_own = cache(partial(identity.is_among, paths=own))
            functions = {frame: each for frame, each in functions.items() if is_own(frame.file)}
            notes.append(
                f"Only the files that {side.name} shows are compared. Time in other files counts"
                " for the function that called them."
            )
    kept = {frame: each for frame, each in functions.items() if not _is_runpy(frame)}
    if len(kept) < len(functions):
        notes.append("The frames of runpy are left out.")
    return kept


def _is_runpy(frame: Frame) -> bool:
    return identity.path_parts(frame.file)[-1:] == ("runpy.py",)


def _folding_note(sides: Iterable[_Side], functions: dict[Frame, Function]) -> str:
    note = (
        "A native function is compared only if both tools name it and it is not inlined. Otherwise"
        " its time counts for its caller."
    )
    shares: Counter[tuple[str, str]] = Counter()
    for side in sides:
        whole = sum_totals(side.stacks.totals.values()).weight
        for stack, sums in side.stacks.totals.items():
            leaf = stack[-1] if stack and sums.weight and side.in_python(stack) else None
            if leaf in side.native and leaf and leaf not in functions and not leaf.plumbing:
                name = "" if is_nameless(leaf.name) else leaf.name
                shares[name, side.name] += round(1e6 * sums.weight / whole)
    for (name, side_name), share in shares.most_common():
        if name and share >= 1e4:
            largest = f"{name}, with {share / 1e6:.0%} of {side_name}'s samples"
            return f"{note} The largest function that is not compared is {largest}."
    return note


@dataclass(frozen=True, slots=True)
class _Reducer:
    table: dict[Frame, int]
    set_aside: bool  # threads without Python frames, which only one side can see
    hide_plumbing: bool

    def side(self, side: _Side, per_tick: float) -> Aligned:
        aligned = self.stacks(side, side.stacks, per_tick)
        aligned.turns = [self.stacks(side, turn, 1.0).paths for turn in side.profile.turns]
        return aligned

    def stacks(self, side: _Side, stacks: Stacks, per_tick: float) -> Aligned:
        aligned = Aligned(side.name, side.profile)
        paths: defaultdict[Path, Totals] = defaultdict(Totals)
        for stack, sums in stacks.totals.items():
            if not sums.weight:
                continue
            path, in_python = self.path(stack), side.in_python(stack)
            is_blank = all(frame.plumbing and self.hide_plumbing for frame in stack)
            if is_blank or (in_python and not path and self.hide_plumbing):
                aligned.frameless.add(sums)
            elif self.set_aside and not in_python:
                aligned.native_threads[stack] = sums
            else:
                squares = per_tick * (sums.python_squares if self.set_aside else sums.squares)
                paths[path or (0,)].add(Totals(sums.count, sums.weight, squares))
        aligned.paths = dict(paths)
        return aligned

    def path(self, stack: Stack) -> Path:
        """Reduce a stack. Direct recursion counts once, as tools split up wrappers differently."""
        found = (index for index in map(self.table.get, stack) if index is not None)
        return tuple(index for index, _ in groupby(found))


def common_clock(
    a: ImportedProfile, b: ImportedProfile, names: tuple[str, str]
) -> tuple[Stacks, Stacks, str]:
    """The stacks to compare, and a note on the choice."""
    for clock in Clock.WALL, Clock.RUNNING:
        if clock in a.clocks and clock in b.clocks:
            return a.clocks[clock], b.clocks[clock], f"Both count {_WORDS[clock]}."
    pairs = [(one, other) for one in a.clocks for other in b.clocks]
    one, other = min(pairs, key=lambda pair: _misfit(a, b, *pair))
    if one is other:
        note = (
            "Neither file says whether it counts waiting threads; gdbprof assumes that both count"
            " the same."
        )
    elif Clock.UNKNOWN in (one, other):
        silent, known = names if one is Clock.UNKNOWN else reversed(names)
        words = _WORDS[other if one is Clock.UNKNOWN else one]
        note = f"{silent} does not say whether it counts waiting threads; {known} "
        note += f"gives {words}, which fits it better." if len(pairs) > 1 else f"counts {words}."
    else:
        note = (
            f"{names[0]} counts {_WORDS[one]} and {names[1]} {_WORDS[other]}, so they differ"
            " wherever the program waits. Record both with --idle, or both without it."
        )
    return a.clocks[one], b.clocks[other], note


def _misfit(a: ImportedProfile, b: ImportedProfile, one: Clock, other: Clock) -> float:
    """How badly two clocks match. ON_CPU and TASKS are gdbprof's own, so must match closely."""
    distance = _distance(a.clocks[one], b.clocks[other])
    is_rare = not {one, other}.isdisjoint((Clock.ON_CPU, Clock.TASKS))
    return math.inf if is_rare and distance > _SAME else distance


def _distance(a: Stacks, b: Stacks) -> float:
    one, other = _leaf_shares(a), _leaf_shares(b)
    if not one or not other:
        return 2.0
    return sum(abs(one.get(name, 0) - other.get(name, 0)) for name in sorted({*one, *other}))


def _leaf_shares(stacks: Stacks) -> dict[str, float]:
    weights: defaultdict[str, float] = defaultdict(float)
    for stack, sums in stacks.totals.items():
        names = [frame.name for frame in stack if frame.kind is Kind.PYTHON]
        if names and sums.weight:
            weights[names[-1].rpartition(".")[2]] += sums.weight
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()}


def threads_per_tick(
    profile: ImportedProfile, other: ImportedProfile, other_stacks: Stacks
) -> float | None:
    """How many samples of a file without ticks to count as one. None if nothing tells.

    If the two profiles agree, they saw as many threads at once, so the other one can tell.
    """
    if profile.has_ticks:
        return 1.0
    limits = [profile.threads_per_tick] if profile.threads_per_tick else []
    if other.has_ticks:
        seen = other_stacks.totals.items()
        sums = sum_totals(m for stack, m in seen if profile.all_threads or has_python(stack))
        squares = sums.squares if profile.all_threads else sums.python_squares
        if sums.weight:
            limits.append(max(sums.count * squares / sums.weight**2, 1.0))
    return min(limits, default=other.threads_per_tick)
