"""The answer to "which of my lines take the time?", with their source if it was asked for."""

from __future__ import annotations

from typing import NamedTuple

from gdbprof.analysis.display import Display, Label, label_of
from gdbprof.analysis.listings import Listing, Texts, listings
from gdbprof.analysis.my_lines import Function, LineTime, my_lines
from gdbprof.analysis.profile import Profile
from gdbprof.model.frames import Frame


class Split(NamedTuple):
    """A line's share by what its thread was doing, in the order of `Activity`."""

    python: float
    native: float
    wait: float
    gil_wait: float
    cpu_wait: float


class Inside(NamedTuple):
    """A native function or a system call below a line."""

    name: str
    share: float  # of the line's own time


class LineShare(NamedTuple):
    """Each share is of the time of all the user's lines."""

    frame: Label
    share: float
    seconds: float
    split: Split
    total: float  # with the user's functions that it calls
    inside: list[Inside]  # the largest first, and markers after functions
    threads: float  # how many ran for it on average, including native threads; inferred


class SourceLine(NamedTuple):
    number: int  # 0 if it is not known
    text: str
    time: LineShare | None


class Source(NamedTuple):
    """One of the user's functions."""

    frame: Label  # with its first line
    share: float  # of its own lines
    lack: str  # why its text is not shown; empty if it is
    lines: list[SourceLine]


class LineShares(NamedTuple):
    seconds: float  # that threads spent in the user's lines
    elsewhere: float  # seconds in which threads ran for none of them
    lines: list[LineShare]
    functions: list[Source]  # empty without --source


def label_for(function: Function, line: int, display: Display) -> Label:
    frame = Frame(function.kind, function.name, function.file, line)
    names = Display(full_filenames=display.full_filenames, file_names=display.file_names)
    return label_of(frame, names)


def line_shares(profile: Profile) -> LineShares:
    lines, display = my_lines(profile), profile.display
    whole = lines.whole
    found = listings(lines.lines(), Texts(profile.paths)) if display.source else []
    hottest = [_share(each, whole, display) for each in lines.hottest()]
    functions = [_source(each, whole, display) for each in found]
    return LineShares(whole, lines.elsewhere, hottest, functions)


def _share(time: LineTime, whole: float, display: Display) -> LineShare:
    inside = sorted(time.inside.items(), key=lambda pair: (pair[0][0] == "[", -pair[1]))
    return LineShare(
        label_for(time.function, time.line, display),
        time.seconds / whole,
        time.seconds,
        Split(*(part / whole for part in time.own)),
        time.total / whole,
        [Inside(name, seconds / time.seconds) for name, seconds in inside],
        time.busy / time.seconds if time.seconds else 0.0,
    )


def _source(listing: Listing, whole: float, display: Display) -> Source:
    function, times = listing.function, listing.times
    lines = [
        SourceLine(
            number,
            listing.file_lines[number - 1] if number and not listing.lack else "",
            _share(times[number], whole, display) if number in times else None,
        )
        for number in sorted({*listing.numbers, *times})
    ]
    lack = f"{function.file} {listing.lack}." if listing.lack else ""
    label = label_for(function, function.first_line, display)
    return Source(label, listing.seconds / whole, lack, lines)
