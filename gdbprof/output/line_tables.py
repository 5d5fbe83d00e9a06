"""The user's hottest lines as a table, and their functions annotated line by line."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gdbprof.analysis.line_shares import LineShare, LineShares, Source, SourceLine, line_shares
from gdbprof.output.annotated_source import annotated_source, native_callee
from gdbprof.output.question import Question
from gdbprof.output.spans import Line, Span, more, named

NONE_OF_MINE = (
    "No sample is in a file of your own. For code that is installed, name it with --mine PATTERN."
)
_COLUMNS = ("Python", "native", "  wait", "   GIL", "CPU wait")
_MANY_CORES = 1.25
_LEAST_INSIDE = 0.05  # of a line's time, for a native function to be named
_MUCH_ELSEWHERE = 0.1
_LONGEST_GAP = 12  # lines without samples, beyond which the middle ones are left out
_FUNCTIONS = 10


def question(has_source: bool) -> Question[LineShares]:
    limit = _FUNCTIONS if has_source else 25
    # A line that only waits for the GIL or for native threads has time, but no selected sample.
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
    """The table's columns. "CPU wait" is left out if no thread waited for a CPU."""
    return _COLUMNS if any(each.split.cpu_wait for each in lines) else _COLUMNS[:-1]


def _annotated(function: Source, columns: Sequence[str]) -> Iterator[Line]:
    yield []
    yield [*named(function.frame), Span(f": {function.share:.1%} in its own lines", "heading")]

    def cells(line: LineShare) -> tuple[Line, Line]:
        shares = [Span(f"{line.total:6.1%}", "heading"), Span(f"  {_split(line, columns)}")]
        return shares, _inside(line)

    shown, heading = _without_long_gaps(function.lines), f"{'total':>6}  {' '.join(columns)}"
    yield from annotated_source(shown, function.frame.kind, function.lack, heading, cells)


def _without_long_gaps(lines: Sequence[SourceLine]) -> list[SourceLine]:
    known = [line for line in lines if line.number]
    marks = [line.number for line in known if line.time or line is known[0]]
    near = {
        mark + step for mark in marks for step in range(-_LONGEST_GAP // 2, _LONGEST_GAP // 2 + 1)
    }
    return [line for line in lines if line.time or line.number in near]


def _split(line: LineShare, columns: Sequence[str]) -> str:
    cells = zip(line.split, map(len, columns), strict=False)
    return " ".join(f"{part:{width}.1%}" if part else " " * width for part, width in cells)


def _inside(line: LineShare) -> list[Span]:
    large = [each for each in line.inside if each.share >= _LEAST_INSIDE]
    if not large:
        return []
    name, share = large[0]
    threads = f", {line.threads:.1f} threads (inferred)" if line.threads >= _MANY_CORES else ""
    return [Span(f"  {native_callee(name)} {share:.0%}{threads}", "dim")]
