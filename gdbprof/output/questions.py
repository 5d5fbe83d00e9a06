"""Text reports that answer one question: my lines, their source, stalls, a function's callers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gdbprof.analysis import stalls
from gdbprof.analysis.callers import neighbours
from gdbprof.analysis.display import Label
from gdbprof.analysis.listings import Texts, listings
from gdbprof.analysis.my_lines import my_lines
from gdbprof.analysis.overview import survey
from gdbprof.analysis.profile import Profile
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import Kind
from gdbprof.output import line_tables
from gdbprof.output.label_tables import innermost_frames
from gdbprof.output.remarks import plural
from gdbprof.output.spans import Line, Span, more, named
from gdbprof.output.table import heading
from gdbprof.output.text import printable

_CALLER_DEPTH = 4
_LEAST_CALLER = 0.02  # of the function's time, for a caller's own callers
_STALL_WORDS = {
    stalls.LOOP: "kept its event loop from polling",
    stalls.GIL: "kept the GIL from others",
}


class NoSuchFunction(GdbprofError):
    def __init__(self, function: str) -> None:
        super().__init__(
            f"No selected sample has a function {function!r}.",
            "Give its name as `gdbprof report --sort total --limit 0` shows it, or a regular"
            " expression for all of the name.",
        )


def of_my_lines(profile: Profile, limit: int | None) -> Iterator[Line]:
    yield from heading(profile, survey(profile))
    lines, display = my_lines(profile), profile.display
    yield from line_tables.hottest(lines, display, limit)
    if display.source:
        found = listings(lines.lines(), Texts(profile.paths))
        yield from line_tables.annotated(found, lines.whole, display, limit)


def of_callers(profile: Profile, limit: int | None) -> Iterator[Line]:
    function = profile.display.callers
    whole = Profile(profile.paths, replace(profile.display, callers=""), profile.selection)
    counts = sum(whole.counts().values(), Counter[int]())
    found, weight = neighbours(whole.tree, counts, function, _CALLER_DEPTH), counts.total()
    if not found.functions:
        raise NoSuchFunction(function)
    yield from heading(whole, survey(whole))
    for label, own in found.functions.most_common(limit):
        yield [Span(f"{own / weight:6.1%}  ", "heading"), *named(label)]
    yield []
    yield [Span("Called from", "heading")]
    farther: dict[tuple[Label, ...], list[tuple[Label, ...]]] = {}
    for chain, own in found.callers.most_common():
        if len(chain) == 1 or own >= _LEAST_CALLER * found.functions.total():
            farther.setdefault(chain[:-1], []).append(chain)
    nearest = farther.get((), [])
    pending = nearest[:limit][::-1]
    while pending:
        chain = pending.pop()
        yield [Span(f"{found.callers[chain] / weight:6.1%}{'  ' * len(chain)}"), *named(chain[-1])]
        pending += farther.get(chain, [])[::-1]
    yield from more(len(nearest) - len(nearest[:limit]))
    yield []
    yield [Span("Calls", "heading")]
    for callee, own in found.callees.most_common(limit):
        yield [Span(f"{own / weight:6.1%}  "), *(named(callee) if callee else [Span("(itself)")])]
    yield from more(len(found.callees) - (limit or len(found.callees)))


def of_stalls(profile: Profile, limit: int | None) -> Iterator[Line]:
    shortest, found, notes = profile.display.stall, list[stalls.Stall](), dict[str, None]()
    for part, finder in stalls.finders(profile):
        if part.recording.version == 1:
            raise GdbprofError(
                f"{part.recording.path} is of format 1, which lacks the evidence for stalls.",
                "Record again.",
            )
        found += finder.find()
        if shortest < 2 * part.facts.period:
            notes[
                f"At this rate, a stall of under {2 * part.facts.period:.2g} s may be missed."
                f" Record with --rate {4 / shortest:.0f}."
            ] = None
        if not finder.has_loop:
            notes["No event loop of asyncio, uvloop or trio was seen at work."] = None
    yield [Span(printable(profile.title), "heading")]
    yield from ([Span("Note: ", "warning"), Span(note)] for note in notes)
    lost = f", {sum(stall.seconds for stall in found):,.2f} s in all" if found else ""
    yield [Span(f"{plural(len(found), 'stall')} of {shortest:g} s or more{lost}")]
    shown = set(map(id, sorted(found, key=lambda stall: -stall.seconds)[:limit]))
    earlier: dict[tuple[Label, ...], float] = {}
    for stall in (stall for stall in found if id(stall) in shown):
        yield from _stall(stall, earlier, len(profile.paths) > 1)
    yield from more(len(found) - len(shown))


def _stall(
    stall: stalls.Stall, earlier: dict[tuple[Label, ...], float], has_ranks: bool
) -> Iterator[Line]:
    lane = stall.lane
    who = f"{lane.source}, " * has_ranks + lane.title
    who += f" of process {lane.process.pid}" * (lane.tid != lane.process.pid)
    yield []
    yield [
        Span(f"At {stall.start:,.2f} s, for {stall.seconds:,.2f} s: ", "heading"),
        Span(f"{printable(who)} {_STALL_WORDS[stall.kind]}, {stall.state}"),
    ]
    python = [label for label in stall.stack if label.kind is Kind.PYTHON]
    if tuple(python) in earlier and python:
        yield [
            Span("    "),
            *named(python[-1]),
            Span(f", as at {earlier[tuple(python)]:,.2f} s", "dim"),
        ]
        return
    earlier[tuple(python)] = stall.start
    yield from innermost_frames(stall.stack, "    ")
