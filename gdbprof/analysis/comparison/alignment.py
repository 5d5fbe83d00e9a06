"""Bring two profiles to what they have in common, and say what was done."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

from gdbprof.analysis.comparison import identity
from gdbprof.analysis.comparison.clocks import common_clock, crowd
from gdbprof.analysis.comparison.findings import Function
from gdbprof.analysis.comparison.tally import Path
from gdbprof.errors import GdbprofError
from gdbprof.foreign.labels import is_nameless
from gdbprof.foreign.weighted import Mass, Stack, Stacks, Weighted, has_python, total_mass
from gdbprof.frames import Frame, Kind

NATIVE_CODE = Function("[native code]", "", True)
_STRAY = 0.01  # a tool that needs Python frames still catches a thread without any, now and then


@dataclass(slots=True)
class Aligned:
    """One side, in the terms of both."""

    name: str
    profile: Weighted
    paths: dict[Path, Mass] = field(default_factory=dict)
    turns: list[dict[Path, Mass]] = field(default_factory=list)
    native_threads: dict[Stack, Mass] = field(default_factory=dict)  # set aside
    frameless: Mass = field(default_factory=Mass)


@dataclass(frozen=True, slots=True)
class Alignment:
    a: Aligned
    b: Aligned
    functions: list[Function]
    notes: list[str]


class _Side:
    """What one profile can show, judged by its tool and by what it holds."""

    def __init__(self, name: str, profile: Weighted, stacks: Stacks) -> None:
        self.name, self.profile, self.stacks = name, profile, stacks
        frames = {frame for stack in stacks.masses for frame in stack}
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
        masses = self.stacks.masses
        alone = total_mass(m for stack, m in masses.items() if stack and not self.in_python(stack))
        whole = total_mass(masses.values())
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


def align(a: Weighted, b: Weighted, names: tuple[str, str]) -> Alignment:
    stacks_a, stacks_b, clock_note = common_clock(a, b, names)
    sides = _Side(names[0], a, stacks_a), _Side(names[1], b, stacks_b)
    notes = [clock_note]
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
    crowds = crowd(a, b, stacks_b), crowd(b, a, stacks_a)
    if None in crowds and stacks_a.masses and stacks_b.masses:
        notes.append("Neither file names its threads, so every sample counts as independent.")
    one, two = (reducer.side(side, size or 1.0) for side, size in zip(sides, crowds, strict=True))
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
    if a.python and b.python:
        notes.append("Functions are matched by name and file, without lines, threads or processes.")
        if identity.is_qualified(a.python) != identity.is_qualified(b.python):
            notes.append("Names are cut to their last part, as only one side has qualified ones.")
    if any(function.name == identity.NON_ASCII for function in functions.values()):
        notes.append("One side lacks names that are not ASCII; those of one file count as one.")
    kept = {frame: each for frame, each in functions.items() if not _is_runpy(frame)}
    if len(kept) < len(functions):
        notes.append("The frames of runpy are left out.")
    return kept


def _is_runpy(frame: Frame) -> bool:
    return identity.path_parts(frame.file)[-1:] == ("runpy.py",)


def _folding_note(sides: Iterable[_Side], functions: dict[Frame, Function]) -> str:
    note = "Native functions that only one tool names, or that are inlined, count as their callers"
    shares: Counter[tuple[str, str]] = Counter()
    for side in sides:
        whole = total_mass(side.stacks.masses.values()).weight
        for stack, mass in side.stacks.masses.items():
            leaf = stack[-1] if stack and mass.weight and side.in_python(stack) else None
            if leaf in side.native and leaf and leaf not in functions and not leaf.plumbing:
                name = "" if is_nameless(leaf.name) else leaf.name
                shares[name, side.name] += round(1e6 * mass.weight / whole)
    for (name, side_name), share in shares.most_common():
        if name and share >= 1e4:
            return f"{note} (the largest: {name}, {share / 1e6:.0%} of {side_name})."
    return note + "."


@dataclass(frozen=True, slots=True)
class _Reducer:
    table: dict[Frame, int]
    set_aside: bool  # threads without Python frames, which only one side can see
    hide_plumbing: bool

    def side(self, side: _Side, crowd_size: float) -> Aligned:
        aligned = self.stacks(side, side.stacks, crowd_size)
        aligned.turns = [self.stacks(side, turn, 1.0).paths for turn in side.profile.turns]
        return aligned

    def stacks(self, side: _Side, stacks: Stacks, crowd_size: float) -> Aligned:
        aligned = Aligned(side.name, side.profile)
        paths: defaultdict[Path, Mass] = defaultdict(Mass)
        for stack, mass in stacks.masses.items():
            if not mass.weight:
                continue
            path, in_python = self.path(stack), side.in_python(stack)
            is_blank = all(frame.plumbing and self.hide_plumbing for frame in stack)
            if is_blank or (in_python and not path and self.hide_plumbing):
                aligned.frameless.add(mass)
            elif self.set_aside and not in_python:
                aligned.native_threads[stack] = mass
            else:
                spread = crowd_size * (mass.python_spread if self.set_aside else mass.spread)
                paths[path or (0,)].add(Mass(mass.count, mass.weight, spread))
        aligned.paths = dict(paths)
        return aligned

    def path(self, stack: Stack) -> Path:
        """A function that calls itself counts once: tools split wrappers and clones differently."""
        found = (index for index in map(self.table.get, stack) if index is not None)
        return tuple(index for index, _ in groupby(found))
