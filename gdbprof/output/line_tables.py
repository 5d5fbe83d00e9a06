"""The user's hottest lines as a table, and their functions annotated line by line."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gdbprof.analysis.line_shares import LineShare, LineShares, Source, SourceLine, line_shares
from gdbprof.analysis.line_shares import label_for as label_for
from gdbprof.output.question import Question
from gdbprof.output.spans import Line, Span, more, named
from gdbprof.output.text import printable

NONE_OF_MINE = (
    "No sample is in a file of your own. For code that is installed, name it with --mine PATTERN."
)
_COLUMNS = ("Python", "native", "  wait", "   GIL", "CPU wait")
_MANY_CORES = 1.25
_LEAST_INSIDE = 0.05  # of a line's time, for a native function to be named
_MUCH_ELSEWHERE = 0.1
_QUIET_RUN = 12  # lines without samples, beyond which the middle ones are left out
_LONGEST_NAME, _LONGEST_LINE = 60, 200
_FUNCTIONS = 10


def question(has_source: bool) -> Question[LineShares]:
    limit = _FUNCTIONS if has_source else 25
    # A line that only waits for the GIL or for its pool has time, but no selected sample.
    return Question("mine", line_shares, _text, lambda a: a.lines, limit, needs_samples=False)


def _text(mine: LineShares, limit: int | None) -> Iterator[Line]:
    yield from hottest(mine, limit)
    for function in mine.functions[:limit]:
        yield from _annotated(function, _columns(mine.lines))
    yield from more(len(mine.functions) - len(mine.functions[:limit]))


def hottest(mine: LineShares, limit: int | None) -> Iterator[Line]:
    if not mine.lines:
        yield [Span(NONE_OF_MINE)]
        return
    yield [Span(f"My lines: threads spent {mine.seconds:,.2f} s in your code", "heading")]
    yield from rows(mine.lines[:limit])
    yield from more(len(mine.lines) - len(mine.lines[:limit]))
    if mine.elsewhere >= _MUCH_ELSEWHERE * mine.seconds:
        remark = (
            f"Threads also ran for {mine.elsewhere:,.2f} s with none of your code on the stack."
        )
        yield [Span(remark, "dim")]


def rows(lines: Sequence[LineShare]) -> Iterator[Line]:
    columns = _columns(lines)
    yield [Span(f"{'share':>6} {'seconds':>8}  {' '.join(columns)}  line", "dim")]
    for each in lines:
        yield [
            Span(f"{each.share:6.1%} {each.seconds:8,.2f}", "heading"),
            Span(f"  {_split(each, columns)}  "),
            *named(each.frame),
            *_inside(each),
        ]


def _columns(lines: Sequence[LineShare]) -> Sequence[str]:
    """The last is left out on a machine with CPUs to spare."""
    return _COLUMNS if any(each.split.cpu_wait for each in lines) else _COLUMNS[:-1]


def _annotated(function: Source, columns: Sequence[str]) -> Iterator[Line]:
    yield []
    yield [*named(function.frame), Span(f": {function.share:.1%} in its own lines", "heading")]
    if function.lack:
        yield [Span(f"  {printable(function.lack)}", "warning")]
    yield [Span(heading := f"{'total':>6}  {' '.join(columns)} {'line':>5}", "dim")]
    last = None
    for number, text, time in _without_quiet_runs(function.lines):
        if last and number > last + 1 and not function.lack:
            yield [Span(f"{'⋮':>{len(heading)}}", "dim")]
        last, text = number, f"  {printable(text.expandtabs().rstrip()[:_LONGEST_LINE])}".rstrip()
        if time is None:
            yield [Span(f"{number:{len(heading)}}", "dim"), Span(text)]
            continue
        yield [
            Span(f"{time.total:6.1%}", "heading"),
            Span(f"  {_split(time, columns)}"),
            Span(f" {number or '?':>5}", "dim"),
            Span(text, function.frame.kind.value),
            *_inside(time),
        ]


def _without_quiet_runs(lines: Sequence[SourceLine]) -> list[SourceLine]:
    known = [line for line in lines if line.number]
    marks = [line.number for line in known if line.time or line is known[0]]
    near = {mark + step for mark in marks for step in range(-_QUIET_RUN // 2, _QUIET_RUN // 2 + 1)}
    return [line for line in lines if line.time or line.number in near]


def _split(line: LineShare, columns: Sequence[str]) -> str:
    cells = zip(line.split, map(len, columns), strict=False)
    return " ".join(f"{part:{width}.1%}" if part else " " * width for part, width in cells)


def _inside(line: LineShare) -> list[Span]:
    large = [each for each in line.inside if each.share >= _LEAST_INSIDE]
    if not large:
        return []
    name, share = large[0]
    name = name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"
    pool = f", {line.threads:.1f} threads (inferred)" if line.threads >= _MANY_CORES else ""
    return [Span(f"  → {printable(name)} {share:.0%}{pool}", "dim")]
