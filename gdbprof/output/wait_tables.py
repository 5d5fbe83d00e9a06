"""Waits as text: each object with its lines and its holders, and the threads' states over time."""

from __future__ import annotations

import string
from collections.abc import Iterator, Sequence
from functools import partial

from gdbprof.analysis.display import Label
from gdbprof.analysis.over_time import OTHER_WAITS, OverTime, over_time
from gdbprof.analysis.thread_states import FOR_CPU, FOR_GIL, FOR_WORK, NATIVE, PYTHON, UNKNOWN
from gdbprof.analysis.wait_times import HolderActivity, Waited, WaitTimes, of_waiters, wait_times
from gdbprof.output.question import Question
from gdbprof.output.remarks import plural
from gdbprof.output.spans import Line, Span, more, named
from gdbprof.output.text import printable

_OBJECTS, _LINES, _HOLDERS = 10, 4, 3
_INTERVALS = 1000
_WORTH_TELLING = 0.005  # of an object's time
_INDENT = " " * 18
_HELD = {"Future": "run by", "Thread": "joining", "import lock": "imported by"}
_HEADINGS = {PYTHON: "Python", NATIVE: "native", FOR_GIL: "GIL wait", FOR_CPU: "CPU wait"}
_HEADINGS |= {UNKNOWN: "unknown", OTHER_WAITS: "other", FOR_WORK: "idle"}


def _waits(answer: WaitTimes, limit: int | None) -> Iterator[Line]:
    who = "Threads and tasks" if answer.has_tasks else "Threads"
    if answer.objects:
        yield [Span(f"{who} waited for {answer.seconds:,.2f} s in all.", "heading")]
    if not answer.has_objects:
        yield [
            Span("Note: ", "warning"),
            Span(
                "An older gdbprof made this recording, so waits are told apart only by their"
                " stacks."
            ),
        ]
    for each in answer.objects[:limit]:
        yield []
        yield from _object(each, is_whole=limit is None)
    if limit is not None and len(answer.objects) > limit:
        yield []
        yield from more(len(answer.objects) - limit)


WAITS = Question("waits", wait_times, _waits, lambda a: a.objects, _OBJECTS, about=of_waiters)


def _object(waited: Waited, is_whole: bool) -> Iterator[Line]:
    inferred = waited.inferred / waited.seconds
    yield [
        Span(f"{waited.seconds:8,.2f} s {waited.share:6.1%} {printable(waited.title)}", "heading"),
        Span(f"  ({inferred:.0%} inferred from the stack)" * (inferred >= _WORTH_TELLING), "dim"),
    ]
    lines = waited.lines if is_whole else waited.lines[:_LINES]
    for frame, calls, seconds in lines:
        yield [Span(f"{_INDENT}{seconds:7,.2f} s  at "), *_place(frame, calls)]
    if hidden := len(waited.lines) - len(lines):
        yield [Span(f"{_INDENT}{'':9}  and {plural(hidden, 'more line')}", "dim")]
    holders = waited.holders if is_whole else waited.holders[:_HOLDERS]
    for holder in holders:
        yield from _holder(holder, _HELD.get(waited.kind, "held by"))
    if rest := sum(each.seconds for each in waited.holders[len(holders) :]):
        yield [Span(f"{_INDENT}{rest:7,.2f} s  while its holder was at other lines", "dim")]
    if waited.holder_unknown >= _WORTH_TELLING * waited.seconds:
        unknown = "while it was changing hands, or its holder is not known"
        if waited.kind in ("Thread", "Future"):  # these are run, not held
            unknown = "the thread that runs it is not known"
        yield [Span(f"{_INDENT}{waited.holder_unknown:7,.2f} s  {unknown}", "dim")]


def _holder(holder: HolderActivity, verb: str) -> Iterator[Line]:
    threads = holder.threads
    who = printable(threads[0]) if len(threads) == 1 else f"one of {len(threads)} threads"
    yield [
        Span(f"{_INDENT}{holder.seconds:7,.2f} s  "),
        Span(f"{verb} {who}{' (inferred)' * holder.is_inferred}", "marker"),
        *([Span(" at "), *_place(holder.frame, holder.calls)] if holder.frame else []),
    ]
    yield [Span(f"{_INDENT}{'':11}which was {printable(holder.doing)}", "dim")]


def _place(frame: Label | None, calls: Sequence[str]) -> list[Span]:
    if frame is None:
        return [Span(printable(calls[-1]) if calls else "a line outside your code", "dim")]
    return [*named(frame), Span("".join(f" → {printable(call)}" for call in calls), "dim")]


def every(step: float) -> Question[OverTime]:
    answer = partial(over_time, step=step)
    return Question(
        "every", answer, _intervals, lambda a: a.intervals, _INTERVALS, needs_samples=False
    )


def _intervals(answer: OverTime, limit: int | None) -> Iterator[Line]:
    if not answer.states:
        yield [Span("No thread was sampled.")]
        return
    waits = [state for state in answer.states if state not in _HEADINGS]
    headings = _HEADINGS | dict(zip(waits, string.ascii_uppercase, strict=False))
    columns = [(state, max(len(headings[state]), 6)) for state in answer.states]
    yield [Span("The mean number of threads in each state", "heading")]
    for state in waits:
        yield [Span(f"  {headings[state]}  ", "heading"), Span(f"waiting for {printable(state)}")]
    yield []
    names = "".join(f"  {headings[state]:>{width}}" for state, width in columns)
    yield [Span(f"{'from':>9}{names}", "heading")]
    digits = 0 if all(each.start.is_integer() for each in answer.intervals) else 2
    for start, _, threads in answer.intervals[:limit]:
        cells = (
            f"  {threads[state]:{width},.2f}" if threads[state] else f"  {'·':>{width}}"
            for state, width in columns
        )
        yield [Span(f"{start:7,.{digits}f} s", "dim"), Span("".join(cells))]
    yield from more(len(answer.intervals) - len(answer.intervals[:limit]))
