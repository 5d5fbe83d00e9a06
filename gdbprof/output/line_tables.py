"""The user's hottest lines as a table, and their functions annotated line by line."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gdbprof.analysis.display import Display, Label, label_of
from gdbprof.analysis.listings import Listing
from gdbprof.analysis.my_lines import Function, LineTime, MyLines
from gdbprof.model.frames import Frame
from gdbprof.output.spans import Line, Span, more, named
from gdbprof.output.text import printable

NONE_OF_MINE = (
    "No sample is in a file of your own. For code that is installed, name it with --mine PATTERN."
)
_SPLIT = f"{'Python':>6} {'native':>6} {'wait':>6} {'GIL':>6}"
_MANY_CORES = 1.25
_MUCH_ELSEWHERE = 0.1
_QUIET_RUN = 12  # lines without samples, beyond which the middle ones are left out
_LONGEST_NAME, _LONGEST_LINE = 60, 200


def label_for(function: Function, line: int, display: Display) -> Label:
    frame = Frame(function.kind, function.name, function.file, line)
    return label_of(frame, Display(full_filenames=display.full_filenames))


def hottest(lines: MyLines, display: Display, limit: int | None) -> Iterator[Line]:
    found = lines.hottest()
    if not found:
        yield [Span(NONE_OF_MINE)]
        return
    yield [Span(f"My lines: {lines.whole:,.2f} s of their threads' time", "heading")]
    yield from rows(found[:limit], lines.whole, display)
    yield from more(len(found) - len(found[:limit]))
    if remark := elsewhere(lines):
        yield [Span(remark, "dim")]


def rows(times: Sequence[LineTime], whole: float, display: Display) -> Iterator[Line]:
    yield [Span(f"{'share':>6} {'seconds':>8}  {_SPLIT}  line", "dim")]
    for each in times:
        yield [
            Span(f"{each.seconds / whole:6.1%} {each.seconds:8,.2f}", "heading"),
            Span(f"  {_split(each, whole)}  "),
            *named(label_for(each.function, each.line, display)),
            *_inside(each),
        ]


def elsewhere(lines: MyLines) -> str:
    if lines.elsewhere < _MUCH_ELSEWHERE * lines.whole:
        return ""
    return f"Threads ran for {lines.elsewhere:,.2f} s more, under none of these lines."


def annotated(
    listings: Sequence[Listing], whole: float, display: Display, limit: int | None
) -> Iterator[Line]:
    for listing in listings[:limit]:
        function = listing.function
        yield []
        yield [
            *named(label_for(function, function.first_line, display)),
            Span(f": {listing.seconds / whole:.1%} in its own lines", "heading"),
        ]
        if listing.lack:
            yield [Span(printable(f"  {function.file} {listing.lack}."), "warning")]
        yield [Span(f"{'total':>6}  {_SPLIT} {'line':>5}", "dim")]
        last = None
        for number in _without_quiet_runs(listing) or sorted(listing.times):
            if last and number > last + 1 and not listing.lack:
                yield [Span(f"{'⋮':>41}", "dim")]
            yield _annotated_line(listing, last := number, whole)
    yield from more(len(listings) - len(listings[:limit]))


def _annotated_line(listing: Listing, number: int, whole: float) -> Line:
    text = listing.file_lines[number - 1] if number and not listing.lack else ""
    text = printable(text.expandtabs().rstrip()[:_LONGEST_LINE])
    if not (time := listing.times.get(number)):
        return [Span(f"{number:41}", "dim"), Span(f"  {text}".rstrip())]
    return [
        Span(f"{time.total / whole:6.1%}", "heading"),
        Span(f"  {_split(time, whole)}"),
        Span(f" {number or '?':>5}", "dim"),
        Span(f"  {text}".rstrip(), listing.function.kind.value),
        *_inside(time),
    ]


def _without_quiet_runs(listing: Listing) -> list[int]:
    marks = [*listing.numbers[:1], *listing.times] if listing.numbers else []
    near = {mark + step for mark in marks for step in range(-_QUIET_RUN // 2, _QUIET_RUN // 2 + 1)}
    return [0] * (bool(marks) and 0 in listing.times) + [n for n in listing.numbers if n in near]


def _split(time: LineTime, whole: float) -> str:
    return " ".join(f"{part / whole:6.1%}" if part else f"{'':6}" for part in time.own)


def _inside(time: LineTime) -> list[Span]:
    if not time.inside:
        return []
    name, seconds = max(time.inside.items(), key=lambda pair: (pair[0][0] != "[", pair[1]))
    name = name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"
    cores = time.busy / time.seconds
    pool = f", {cores:.1f} threads (inferred)" if cores >= _MANY_CORES else ""
    return [Span(f"  → {printable(name)} {seconds / time.seconds:.0%}{pool}", "dim")]
