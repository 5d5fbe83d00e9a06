"""A comparison of two profiles as lines of text, and as JSON."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterator, Sequence

from gdbprof.comparison.alignment import NATIVE_CODE
from gdbprof.comparison.findings import (
    Cause,
    Comparison,
    Difference,
    Estimate,
    Function,
    FunctionShares,
    Side,
    Unseen,
    Verdict,
)
from gdbprof.output.remarks import plural
from gdbprof.output.spans import Line, Span, more
from gdbprof.output.text import printable

JSON_VERSION = 1
_WORTH_TELLING = 0.005  # of a side's samples, for time that is left out
_OVERLOADED = 0.2  # of a side's ticks, if they were skipped
_UNSEEN_ROWS = 3
_CELL = 17


def as_json(comparison: Comparison, **extra: object) -> str:
    document = {"version": JSON_VERSION, **dataclasses.asdict(comparison), **extra}
    return json.dumps(document, indent=2, allow_nan=False)


def report(comparison: Comparison, limit: int | None) -> Iterator[Line]:
    yield from heading(comparison)
    yield from _shares(comparison, limit)
    yield from findings(comparison, limit)
    yield []
    yield [Span(_TITLES[comparison.verdict], "heading"), Span(" " + _reason(comparison))]


_TITLES = {
    Verdict.AGREE: "Verdict: agree.",
    Verdict.DISAGREE: "Verdict: disagree.",
    Verdict.TOO_FEW_SAMPLES: "Verdict: too few samples.",
}


def heading(comparison: Comparison) -> Iterator[Line]:
    width = max(len(comparison.a.name), len(comparison.b.name))
    for side in comparison.a, comparison.b:
        facts = [side.format, plural(side.samples, "sample")]
        if side.effective_samples < 0.95 * side.samples:
            facts[-1] += f" that count as {side.effective_samples:,} independent ones"
        if side.seconds is not None:
            facts.append(f"{side.seconds:,.2f} s")
        text = f"  {printable(side.path)} ({', '.join(facts)})"
        yield [Span(side.name.ljust(width), "heading"), Span(text)]
    for note in comparison.notes:
        yield [Span(printable(note), "dim")]


def function_name(function: Function) -> list[Span]:
    name = Span(printable(function.name), "native" if function.native else "python")
    return [name, Span(f" ({printable(function.file)})", "dim")] if function.file else [name]


def points(share: float) -> str:
    text = f"{100 * share:.1f}".removesuffix(".0")
    return "1 point" if text == "1" else f"{text} points"


def _shares(comparison: Comparison, limit: int | None) -> Iterator[Line]:
    rows = comparison.functions
    if not rows:
        return
    names = f"{comparison.a.name:<{_CELL}} {comparison.b.name:<{_CELL + 2}}"
    yield []
    yield [Span(f"{'own share (95% range)':<{2 * _CELL + 3}} total share (95% range)", "heading")]
    yield [Span(f"{names} {names} function", "heading")]
    for row in rows[:limit]:
        yield [*_cells(row.own), *_cells(row.total), *function_name(row.function)]
    yield from more(len(rows) - len(rows[:limit]))
    if any(row.function == NATIVE_CODE for row in rows[:limit]):
        yield [
            Span(
                f"{NATIVE_CODE.name} stands for stacks in which no function could be compared",
                "dim",
            )
        ]
    if any(map(has_changed, rows)):
        yield [Span("* marks a difference that chance does not explain", "dim")]


def has_changed(row: FunctionShares) -> bool:
    return row.own.significant or row.total.significant


def _cells(difference: Difference) -> Iterator[Span]:
    for share in difference.a, difference.b:
        yield Span(f"{share.value:6.1%}", "warning" if difference.significant else "")
        yield Span(f" {_range(share):<{_CELL - 6}}", "dim")
    yield Span("*  " if difference.significant else "   ", "warning")


def _range(share: Estimate) -> str:
    return f"{100 * share.low:.1f}-{100 * share.high:.1f}"


def findings(comparison: Comparison, limit: int | None) -> Iterator[Line]:
    """Calls that only one side shows, and time that is left out."""
    names = {"a": comparison.a.name, "b": comparison.b.name}
    if comparison.calls:
        yield []
        yield [Span("Calls that only one side shows", "heading")]
    for call in comparison.calls[:limit]:
        caller = function_name(call.caller) if call.caller else [Span("[root of the stack]")]
        share = Span(f"{call.share.value:6.1%} of {names[call.side]}: ")
        yield [share, *caller, Span(" -> "), *function_name(call.callee)]
    yield from more(len(comparison.calls) - len(comparison.calls[:limit]))
    told = [each for each in comparison.unseen if each.significant or each.share >= _WORTH_TELLING]
    if told:
        yield []
        yield [Span("Time that one side cannot see", "heading")]
    for unseen in told:
        other = names["b" if unseen.side == "a" else "a"]
        yield from _unseen(unseen, names[unseen.side], other)


def _unseen(unseen: Unseen, name: str, other: str) -> Iterator[Line]:
    words = {
        Cause.NATIVE_THREADS: f"of {name} is in stacks without Python frames, which {other} misses",
        Cause.NO_FRAMES: f"of {name}'s samples show no frame that could be compared",
        Cause.DROPPED: f"of {name}'s samples were dropped, because that profiler was late or a"
        " read failed",
    }
    share = Span(f"{unseen.share:6.1%}", "warning" if unseen.significant else "")
    yield [share, Span(f" {words[unseen.cause]}")]
    callers = sorted(unseen.functions, key=lambda each: -each.total)[:_UNSEEN_ROWS]
    for each in dict.fromkeys([*unseen.functions[:_UNSEEN_ROWS], *callers]):
        shares = Span(f"{'':7}{each.own:6.1%} own {each.total:6.1%} total  ")
        yield [shares, *function_name(each.function)]


def _reason(comparison: Comparison) -> str:
    if comparison.verdict is Verdict.TOO_FEW_SAMPLES:
        return shortfall(comparison)
    if comparison.verdict is Verdict.AGREE:
        return likeness(comparison)
    names = {"a": comparison.b.name, "b": comparison.a.name}
    reasons = [
        f"{names[unseen.side]} misses {_plain(_culprit(unseen))} in stacks without Python frames"
        for unseen in comparison.unseen
        if unseen.significant
    ]
    if changed := [row.function for row in comparison.functions if has_changed(row)]:
        rest = f" and {plural(len(changed) - 1, 'other function')}" if changed[1:] else ""
        reasons.append(f"the shares of {_plain(changed[0])}{rest} differ")
    if comparison.calls:
        reasons.append(f"only one side shows {plural(len(comparison.calls), 'call')}")
    return f"Chance does not explain this: {'; '.join(reasons)}."


def _culprit(unseen: Unseen) -> Function:
    """The hottest function that has a name and a good part of the time."""
    large = (each.function for each in unseen.functions if each.total >= unseen.share / 4)
    return next((f for f in large if not f.name.startswith("[")), unseen.functions[0].function)


def _plain(function: Function) -> str:
    return "".join(span.text for span in function_name(function))


def likeness(comparison: Comparison) -> str:
    text = f"Every share is the same to within {points(comparison.resolution)}."
    if comparison.calls or any(map(has_changed, comparison.functions)):
        text += f" What differs is below the tolerance of {points(comparison.tolerance)}."
    return text


def shortfall(comparison: Comparison) -> str:
    short = [side for side in (comparison.a, comparison.b) if side.record_factor > 1]
    return f"A difference of {points(comparison.margin)} could hide in the noise. {_advice(short)}"


def _advice(sides: Sequence[Side]) -> str:
    def how_long(side: Side) -> str:
        if not side.samples:
            return f"{side.name} while Python code runs"
        if side.duration:
            return f"{side.name} for {math.ceil(side.duration * side.record_factor):,} s"
        return f"{side.name} {math.ceil(side.record_factor * 10) / 10:,g} times as long"

    slow = max(sides, key=lambda side: side.skipped, default=None)
    if len(sides) == 2 and len({(side.duration, not side.samples) for side in sides}) == 1:
        sides = [dataclasses.replace(max(sides, key=lambda side: side.record_factor), name="both")]
    record = f"Record {' and '.join(map(how_long, sides))}"
    if slow and slow.skipped >= _OVERLOADED:
        return (
            f"{record}, or on a less busy machine. A higher rate would not help, since"
            f" {slow.name} already skipped {slow.skipped:.0%} of its ticks."
        )
    return f"{record}, or at a higher rate."
