"""A function's callers and callees, as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from gdbprof.analysis.neighbours import Call, Calls, calls_of
from gdbprof.output.question import Question
from gdbprof.output.spans import Line, Span, more, named


def question(function: str) -> Question[Calls]:
    return Question(
        "callers",
        partial(calls_of, function=function),
        _text,
        lambda answer: answer.callers,
        about=lambda profile: profile.variant(callers=""),
    )


def _text(calls: Calls, limit: int | None) -> Iterator[Line]:
    has_waits = any(each.cpu_wait for each in calls.functions)
    yield [Span(f"{'share':>6} {'seconds':>8}{'  CPU wait' * has_waits}  function", "dim")]
    yield from _rows(calls.functions[:limit], has_waits)
    for title, found in ("Called from", calls.callers), ("Calls", calls.callees):
        yield []
        yield [Span(title, "heading")]
        yield from _rows(found[:limit], has_waits)
        yield from more(len(found) - len(found[:limit]))


def _rows(calls: Sequence[Call], has_waits: bool, depth: int = 1) -> Iterator[Line]:
    for call in calls:
        figures = f"{call.share:6.1%} {call.seconds:8,.2f}" + f"  {call.cpu_wait:8.1%}" * has_waits
        name = named(call.frame) if call.frame else [Span("(itself)")]
        yield [Span(figures + "  " * depth), *name]
        yield from _rows(call.callers, has_waits, depth + 1)
