"""The text of `report --memory`: the lines and stacks that made memory grow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from gdbprof.analysis.growth import Growth, LineGrowth, Parts, Source, growth_of
from gdbprof.analysis.selection import MEASURES
from gdbprof.model.growth import size_text
from gdbprof.output.annotated_source import annotated_source, native_callee
from gdbprof.output.label_tables import innermost_frames
from gdbprof.output.question import Question
from gdbprof.output.resident import course
from gdbprof.output.spans import Line, Span, more, named

FIRST_TOUCH = (
    "These lines first touched the memory, but other code may hold it now. `gdbprof heap` shows"
    " the holders."
)
ESTIMATE = (
    "This is an estimate. No page faults were sampled, so each rise in RSS is charged to the stacks"
    " seen around it, and each fall is taken from the newest growth."
)
_PART_WORDS = ("estimated", "seen only afterwards", "copy-on-write", "file or shared")
_NOTABLE = 0.05  # of a row's bytes, for one of its parts to be named
_ROWS, _STACKS, _PROCESSES = 15, 5, 5
_AROUND = 6  # lines of source around each that has growth


def question(by: str | None, sort: str) -> Question[Growth]:
    grouping = "" if by is None or by == "mine" else by
    return Question(
        "memory",
        partial(growth_of, by=grouping, sort=sort),
        partial(_text, by=by),
        lambda growth: growth.rows if grouping else growth.lines,
        _ROWS,
        needs_samples=False,
    )


def _text(growth: Growth, limit: int | None, by: str | None) -> Iterator[Line]:
    yield from _extent(growth, limit and _PROCESSES)
    if not growth.bytes:
        return
    yield []
    if growth.rows:
        yield [Span(f"{'own':>8} {'share':>6}  {'total':>8} {'share':>6}  {by}", "heading")]
        for frame, own, total in growth.rows[:limit]:
            sizes = f"{_amount(own, growth.bytes)}  {_amount(total, growth.bytes)}  "
            yield [Span(sizes), *named(frame)]
        yield from more(len(growth.rows) - len(growth.rows[:limit]))
    else:
        yield from _my_lines(growth, limit)
    for function in growth.functions[:limit]:
        yield from _annotated(function, growth)
    yield from more(len(growth.functions) - len(growth.functions[:limit]))
    if not (by or growth.functions):
        yield from _stacks(growth, _STACKS if limit == _ROWS else limit)
    yield []
    yield [Span(FIRST_TOUCH, "dim")]


def _extent(growth: Growth, limit: int | None) -> Iterator[Line]:
    for each in growth.processes[:limit]:
        whose = f" of process {each.pid}" * (len(growth.processes) > 1)
        yield [Span(f"RSS{whose} went {course(each)}.")]
    yield from more(len(growth.processes) - len(growth.processes[:limit]))
    others = (
        f"{size_text(size)} {MEASURES[measure]}" + f" (--{measure})" * (measure != "end")
        for measure, size in growth.measures.items()
        if measure != growth.measure
    )
    yield [Span(amount_of(growth), "heading"), Span(f"; {', '.join(others)}.")]
    if growth.is_estimate and growth.bytes:
        yield [Span("Note: ", "warning"), Span(ESTIMATE)]
    elif growth.parts.estimated >= _NOTABLE * growth.bytes > 0:
        yield [
            Span(
                f"{growth.parts.estimated / growth.bytes:.0%} of it is estimated: it came in huge"
                " pages, the kernel filled it, or the thread was not caught at its page fault."
            )
        ]


def amount_of(growth: Growth) -> str:
    return f"{size_text(growth.bytes)} of new memory {MEASURES[growth.measure]}"


def _my_lines(growth: Growth, limit: int | None) -> Iterator[Line]:
    if not growth.lines:
        yield [
            Span(
                "None of this memory was touched under your own code. Name your files with --mine"
                " PATTERN."
            )
        ]
        return
    yield [Span("My lines", "heading")]
    yield from rows(growth.lines[:limit], growth)
    yield from more(len(growth.lines) - len(growth.lines[:limit]))
    if growth.elsewhere >= _NOTABLE * growth.bytes:
        size = size_text(growth.elsewhere)
        yield [Span(f"Another {size} was touched with none of your code on the stack.", "dim")]


def rows(lines: Sequence[LineGrowth], growth: Growth) -> Iterator[Line]:
    for each in lines:
        yield [
            Span(f"{_amount(each.bytes, growth.bytes)}  ", "heading"),
            *named(each.frame),
            *_details(each.bytes, each.parts, growth, each.inside),
        ]


def _stacks(growth: Growth, limit: int | None) -> Iterator[Line]:
    yield []
    yield [Span("Stacks, innermost frame first", "heading")]
    for size, parts, stack in growth.stacks[:limit]:
        yield [Span(_amount(size, growth.bytes), "heading"), *_details(size, parts, growth)]
        yield from innermost_frames(stack, " " * 10)
    yield from more(len(growth.stacks) - len(growth.stacks[:limit]))


def _annotated(function: Source, growth: Growth) -> Iterator[Line]:
    yield []
    yield [
        *named(function.frame),
        Span(f": {size_text(function.bytes)} in its own lines", "heading"),
    ]
    marks = [each.number for each in function.lines if each.growth or each is function.lines[0]]
    near = {mark + step for mark in marks for step in range(-_AROUND, _AROUND + 1)}

    def cells(line: LineGrowth) -> tuple[Line, Line]:
        own = size_text(line.bytes) if line.bytes else ""
        sizes = [Span(f"{size_text(line.total):>8}", "heading"), Span(f" {own:>8}")]
        return sizes, _details(line.bytes, line.parts, growth, line.inside)

    shown, columns = (e for e in function.lines if e.number in near), f"{'total':>8} {'own':>8}"
    yield from annotated_source(shown, function.frame.kind, function.lack, columns, cells)


def _amount(size: int, whole: int) -> str:
    return f"{size_text(size):>8} {size / whole:6.1%}"


def _details(size: int, parts: Parts, growth: Growth, inside: str = "") -> list[Span]:
    parts = parts._replace(estimated=0) if growth.is_estimate else parts  # the heading says so
    words = [native_callee(inside)] * bool(inside)
    words += [
        f"{part / size:.0%} {name}"
        for part, name in zip(parts, _PART_WORDS, strict=True)
        if part > _NOTABLE * size
    ]
    return [Span(f"  {', '.join(words)}", "dim")] if words else []
