"""The seconds of the user's own functions and lines, before and after a change.

As in "My lines", a function has the time of all that it calls outside the user's code. An edit
moves lines, so a line before is taken for a line after only where the source proves it: the file
is unchanged, or the text of both versions is known.
"""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gdbprof.analysis.display import Display
from gdbprof.analysis.listings import Texts
from gdbprof.analysis.my_lines import my_lines
from gdbprof.analysis.overview import survey
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.selection import Selection
from gdbprof.comparison import identity
from gdbprof.comparison.findings import Function
from gdbprof.model.frames import Frame, Kind
from gdbprof.recording.reader import open_recording

_LINES = 3  # for each function
_NOTICEABLE = 0.15  # of a function's change, for one of its lines
_LONGEST_TEXT = 200  # characters

_Seconds = Mapping[int, float]  # by line


@dataclass(frozen=True, slots=True)
class MyLine:
    """A line before and after. A side is None if the matching line there is not known."""

    line_before: int | None  # also None for a line that was added, whose `before` is then 0
    line_after: int | None
    before: float | None
    after: float | None
    text: str


@dataclass(frozen=True, slots=True)
class MyFunction:
    function: Function
    before: float  # seconds in a run
    after: float
    lines: tuple[MyLine, ...]  # those that say most about the change


class _Side:
    def __init__(self, paths: Sequence[Path], selection: Selection, mine: Sequence[str]) -> None:
        display = Display(group_by=(), mine=tuple(mine), full_filenames=True)
        self._profile = Profile(paths, display, selection)
        self._texts = Texts(paths)
        self._digests: defaultdict[str, set[str]] = defaultdict(set)
        for path in paths:
            with open_recording(path) as recording:
                for file, source in recording.sources().items():
                    self._digests[file].add(source.digest)
        self.seconds: defaultdict[Frame, defaultdict[int, float]]
        self.seconds = defaultdict(lambda: defaultdict(float))
        for each in my_lines(self._profile).hottest():
            frame = Frame(Kind.PYTHON, each.function.name, each.function.file)
            self.seconds[frame][each.line] += each.seconds / len(paths)

    def take_all_code(self) -> None:
        overview = survey(self._profile, "line")
        for label, own in ((row.label, row.own) for row in overview.rows if row.own):
            seconds = overview.seconds * own / overview.weight / len(self._profile.paths)
            self.seconds[Frame(label.kind, label.name, label.file)][label.line] += seconds

    def digest(self, file: str) -> str:
        """The file's hash. It is empty unless the file was the same in all runs of this side."""
        return min(self._digests[file]) if len(self._digests[file]) == 1 else ""

    def text(self, file: str) -> list[str]:
        return [line.strip() for line in self._texts.lines(file)[0]] if file else []


def my_functions(
    before: Sequence[Path],
    after: Sequence[Path],
    selection: Selection,
    mine: Sequence[str] = (),
    or_all: bool = False,
) -> list[MyFunction]:
    """The largest change first. With `or_all`, all code counts if none of it is the user's."""
    sides = _Side(before, selection, mine), _Side(after, selection, mine)
    if or_all and not any(side.seconds for side in sides):
        for side in sides:
            side.take_all_code()
    functions = identity.python_functions((sides[0].seconds, sides[1].seconds))
    functions |= _renamed(functions, *sides)
    frames: defaultdict[Function, tuple[list[Frame], list[Frame]]] = defaultdict(lambda: ([], []))
    for index, side in enumerate(sides):
        for frame in side.seconds:
            function = functions[frame]
            key = Function(function.name, function.file, frame.kind is Kind.NATIVE)
            frames[key][index].append(frame)
    matcher = _LineMatcher(*sides)
    found = [matcher.compare(function, *both) for function, both in frames.items()]
    return sorted(found, key=lambda each: (-abs(each.after - each.before), each.function.name))


def _renamed(functions: Mapping[Frame, Function], old: _Side, new: _Side) -> dict[Frame, Function]:
    """Treat a file as renamed if each side has exactly one file that the other lacks."""
    names = [{frame.file.rpartition("/")[2] for frame in side.seconds} for side in (old, new)]
    gone, added = names[0] - names[1], names[1] - names[0]
    if len(gone) != 1 or len(added) != 1:
        return {}
    after = {functions[f].name: functions[f] for f in new.seconds if _is_in(f, added)}
    before = [frame for frame in old.seconds if _is_in(frame, gone)]
    # Any two modules have a `<module>`, so that name alone is no sign unless they have no other.
    shared = {functions[frame].name for frame in before} & after.keys()
    if shared == {"<module>"} and any(len(each) > 1 for each in names):
        return {}
    return {
        frame: after[functions[frame].name] for frame in before if functions[frame].name in shared
    }


def _is_in(frame: Frame, names: set[str]) -> bool:
    return frame.file.rpartition("/")[2] in names


class _LineMatcher:
    def __init__(self, old: _Side, new: _Side) -> None:
        self._old, self._new = old, new
        self._moves: dict[tuple[str, str], dict[int, int]] = {}

    def compare(self, function: Function, old: Sequence[Frame], new: Sequence[Frame]) -> MyFunction:
        before, after = _added_up(self._old, old), _added_up(self._new, new)
        files = [
            frames[0].file if len({f.file for f in frames}) == 1 else "" for frames in (old, new)
        ]
        change = sum(after.values()) - sum(before.values())
        moves = self._moves_of(files[0], files[1], before) if old and new else {}
        places = (
            _unmatched(before, after, change)
            if moves is None
            else _matched(before, after, moves, change)
        )
        texts = (self._old.text(files[0]), self._new.text(files[1])) if places else ([], [])

        def text(line_before: int | None, line_after: int | None) -> str:
            lines, number = (texts[1], line_after) if line_after else (texts[0], line_before)
            return lines[number - 1][:_LONGEST_TEXT] if number and number <= len(lines) else ""

        lines = tuple(MyLine(*place, text(*place[:2])) for place in places)
        return MyFunction(function, sum(before.values()), sum(after.values()), lines)

    def _moves_of(self, old_file: str, new_file: str, before: _Seconds) -> Mapping[int, int] | None:
        """For each line before that still exists, its number after. None if that is not known."""
        if (digest := self._old.digest(old_file)) and digest == self._new.digest(new_file):
            return {line: line for line in before}
        if (old_file, new_file) not in self._moves:
            old, new = self._old.text(old_file), self._new.text(new_file)
            self._moves[old_file, new_file] = line_moves(old, new) if old and new else {}
        return self._moves[old_file, new_file] or None


def line_moves(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """Map old line numbers to new ones, from 1. A line edited in place counts as the same line."""
    return {
        start + offset + 1: new_start + offset + 1
        for _, start, end, new_start, new_end in difflib.SequenceMatcher(
            None, old, new
        ).get_opcodes()
        if end - start == new_end - new_start
        for offset in range(end - start)
    }


_Place = tuple[int | None, int | None, float | None, float | None]


def _added_up(side: _Side, frames: Sequence[Frame]) -> dict[int, float]:
    seconds: defaultdict[int, float] = defaultdict(float)
    for frame in frames:
        for line, each in side.seconds[frame].items():
            seconds[line] += each
    return dict(seconds)


def _matched(
    before: _Seconds, after: _Seconds, moves: Mapping[int, int], change: float
) -> Sequence[_Place]:
    """The lines that moved most in the direction of the function's change."""
    origins = {new: old for old, new in moves.items()}
    pairs = {(line, moves.get(line)) for line in before if line}
    places: list[tuple[int | None, int | None, float, float]] = [
        (old, new, before.get(old, 0.0) if old else 0.0, after.get(new, 0.0) if new else 0.0)
        for old, new in {*pairs, *((origins.get(line), line) for line in after if line)}
    ]
    parts = {place: (place[3] - place[2]) / change if change else 0.0 for place in places}
    places.sort(key=lambda place: (-parts[place], place[1] or 0, place[0] or 0))
    return [place for place in places if place is places[0] or parts[place] >= _NOTICEABLE][:_LINES]


def _unmatched(before: _Seconds, after: _Seconds, change: float) -> list[_Place]:
    """The hottest lines of each side."""

    def hottest(seconds: _Seconds) -> list[int]:
        lines = sorted(filter(None, seconds), key=lambda line: -seconds[line])
        return [n for n in lines[:2] if n == lines[0] or seconds[n] >= _NOTICEABLE * abs(change)]

    return [
        *((line, None, before[line], None) for line in hottest(before)),
        *((None, line, None, after[line]) for line in hottest(after)),
    ]
