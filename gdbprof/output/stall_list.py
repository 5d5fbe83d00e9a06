"""The stalls of a run as text: the longest ones, in the order of time."""

from __future__ import annotations

from collections.abc import Iterator

from gdbprof.analysis.display import Label
from gdbprof.analysis.stalls import GIL, LOOP, StallEvent, Stalls, stalls_of
from gdbprof.model.frames import Kind
from gdbprof.output.label_tables import innermost_frames
from gdbprof.output.question import Question
from gdbprof.output.remarks import plural
from gdbprof.output.spans import Line, Span, more, named
from gdbprof.output.text import printable

_WORDS = {LOOP: "kept its event loop from polling", GIL: "kept the GIL from other threads"}


def _text(answer: Stalls, limit: int | None) -> Iterator[Line]:
    notes, stalls = [], answer.stalls
    if answer.shortest < answer.surely_found:
        notes.append(
            f"At this rate, a stall of under {answer.surely_found:.2g} s may be missed."
            f" Record with --rate {4 / answer.shortest:.0f}."
        )
    if not answer.has_loop:
        notes.append("No event loop of asyncio, uvloop or trio was seen at work.")
    yield from ([Span("Note: ", "warning"), Span(note)] for note in notes)
    lost = f", {sum(stall.seconds for stall in stalls):,.2f} s in all" if stalls else ""
    yield [Span(f"{plural(len(stalls), 'stall')} of {answer.shortest:g} s or more{lost}")]
    earlier: dict[tuple[Label, ...], float] = {}
    for stall in sorted(stalls[:limit], key=lambda stall: stall.start):
        yield from _stall(stall, earlier, answer.runs > 1)
    yield from more(len(stalls) - len(stalls[:limit]))


def _stall(
    stall: StallEvent, earlier: dict[tuple[Label, ...], float], has_runs: bool
) -> Iterator[Line]:
    who = f"{stall.run}, " * has_runs
    who += f"{stall.thread} ({stall.tid})" if stall.thread else f"thread {stall.tid}"
    who += f" of process {stall.pid}" * (stall.tid != stall.pid)
    starved = f" (CPU wait {stall.cpu_wait:.0%})" * bool(stall.cpu_wait)
    yield []
    yield [
        Span(f"At {stall.start:,.2f} s, for {stall.seconds:,.2f} s: ", "heading"),
        Span(f"{printable(who)} {_WORDS[stall.kind]}, {stall.state}{starved}"),
    ]
    python = tuple(label for label in stall.stack if label.kind is Kind.PYTHON)
    if python and python in earlier:
        yield [Span("    "), *named(python[-1]), Span(f", as at {earlier[python]:,.2f} s", "dim")]
        return
    earlier[python] = stall.start
    yield from innermost_frames(stall.stack, "    ")


QUESTION = Question("stalls", stalls_of, _text, lambda a: a.stalls, 100, needs_samples=False)
