"""What changed between two profiles, as text: the run times first, and then where the time went."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gdbprof.comparison import report as text
from gdbprof.comparison.diff_changes import Change, FunctionChange
from gdbprof.comparison.diff_lines import MyFunction, MyLine
from gdbprof.comparison.findings import Comparison, Verdict
from gdbprof.output.remarks import plural
from gdbprof.output.spans import Line, Span, more
from gdbprof.output.text import printable

_MY_FUNCTIONS = 5  # or `limit`, if that is less
_AS_A_FACTOR = 1.5  # a larger ratio is told as so many times
_MUCH = 0.3  # of a change in time, for a part of it that deserves a remark
_NOTICEABLE = 0.1  # of the time before
_COLUMNS = f"{'before':>9} {'after':>9} {'change':>9}"


def report(change: Change, comparison: Comparison, limit: int | None) -> Iterator[Line]:
    yield [Span(headline(change), "heading")]
    yield from ([Span(remark)] for remark in remarks(change))
    if change.mine:
        yield []
        yield [
            Span(
                "My functions, in seconds, including their calls into code that is not yours",
                "heading",
            )
        ]
        yield [Span(_COLUMNS, "dim")]
        shown = change.mine[: limit and min(limit, _MY_FUNCTIONS)]
        for function in shown:
            yield from _my_function(function)
        yield from more(len(change.mine) - len(shown))
    yield []
    yield from _functions(change, limit)
    yield from text.findings(comparison, limit)
    yield []
    yield from text.heading(comparison)
    yield conclusion(comparison)


def headline(change: Change) -> str:
    before, after = change.before, change.after
    is_elapsed = before.ended and after.ended and change.counts != "cpu"
    if is_elapsed and before.duration and after.duration:
        return _times("The run took", before.duration, after.duration)
    if before.sampled is not None and after.sampled is not None:
        subject = "The time on a CPU was" if change.counts == "cpu" else "The sampled time was"
        doubt = "" if change.significant else " That is within the noise of sampling."
        return _times(subject, before.sampled, after.sampled) + doubt
    return "These files do not both give seconds, so only shares are compared."


def _times(subject: str, before: float, after: float) -> str:
    times = f"{subject} {before:,.2f} s before and {after:,.2f} s after"
    if not (before and after):
        return f"{times}."
    if after >= _AS_A_FACTOR * before:
        return f"{times}: {after / before:,.1f} times as long."
    if before >= _AS_A_FACTOR * after:
        return f"{times}: {before / after:,.1f} times as fast."
    return f"{times}: {after / before - 1:+.1%}."


def remarks(change: Change) -> Iterator[str]:
    """Warnings about causes of a difference in time other than the change in the code."""
    before, after = change.before, change.after
    if before.sampled is None or after.sampled is None:
        return
    grown = after.sampled - before.sampled
    if before.duration and after.duration:
        longer = after.duration - before.duration
        is_noticeable = abs(longer) > _NOTICEABLE * before.duration
        if is_noticeable and not (before.ended and after.ended):
            yield (
                f"The recordings last {before.duration:,.1f} s and {after.duration:,.1f} s, and at"
                " least one stopped before the program ended. Their seconds can be compared only"
                " if both cover the same work."
            )
        elif is_noticeable and grown / longer < _MUCH and change.counts == "running":
            yield (
                f"The sampled time changed by only {grown:+,.2f} s, so the rest is in waits. To"
                " see those waits, record both runs with --idle."
            )
    if before.cpu_wait is not None and after.cpu_wait is not None:
        waited = after.cpu_wait - before.cpu_wait
        if abs(waited) > max(_MUCH * abs(grown), _NOTICEABLE * before.sampled):
            yield (
                f"Threads waited for a CPU for {before.cpu_wait:,.2f} s before and"
                f" {after.cpu_wait:,.2f} s after. That time is included; --cpu excludes it."
            )


def conclusion(comparison: Comparison) -> Line:
    """The verdict that --check acts on."""
    if comparison.verdict is Verdict.DISAGREE:
        changed = sum(map(text.has_changed, comparison.functions))
        count = (
            f" Chance does not explain the change in {plural(changed, 'function')}."
            if changed
            else ""
        )
        return [Span("The shares changed.", "heading"), Span(count)]
    if comparison.verdict is Verdict.AGREE:
        return [Span("The shares did not change. ", "heading"), Span(text.likeness(comparison))]
    title = "Too few samples to tell whether the shares changed. "
    return [Span(title, "heading"), Span(text.shortfall(comparison))]


def _my_function(row: MyFunction) -> Iterator[Line]:
    yield [*_amounts(row.before, row.after, "seconds", True), *text.function_name(row.function)]
    for line in row.lines:
        cells = [
            f"{'':9}" if each is None else f"{each:9,.2f}" for each in (line.before, line.after)
        ]
        known = line.before is not None and line.after is not None
        cells.append(f"{(line.after or 0) - (line.before or 0):+9,.2f}" if known else f"{'':9}")
        source = Span(f"  {printable(line.text)}".rstrip())
        yield [Span(f"{' '.join(cells)}    {line_name(line)}", "dim"), source]


def line_name(line: MyLine) -> str:
    if not line.line_after:
        return f"line {line.line_before} before"
    if line.before is None:
        return f"line {line.line_after} after"
    moved = f" (was {line.line_before})" * (line.line_before not in (None, line.line_after))
    return f"line {line.line_after}{moved}"


def _functions(change: Change, limit: int | None) -> Iterator[Line]:
    rows: Sequence[FunctionChange] = change.leading[:limit] if limit else change.functions
    if rows:
        unit = "seconds" if change.unit == "seconds" else "shares"
        yield [Span(f"All functions, in {unit}, including their callees", "heading")]
        yield [Span(f"{_COLUMNS}  {'own change':>10}", "dim")]
    else:
        yield [Span("No function changed by more than the noise of sampling.")]
    for row in rows:
        own = Span(f"{_difference(row.own_after - row.own_before, change.unit):>10}  ", "dim")
        amounts = _amounts(row.before, row.after, change.unit, row.significant)
        yield [*amounts, own, *text.function_name(row.function)]
    if rows:
        yield [Span("* marks a change that the noise of sampling does not explain.", "dim")]
    counts = {
        "with smaller changes": len(change.leading) - len(rows),
        "that only call these": sum(row.significant and row.passes_on for row in change.functions),
        "within the noise": sum(not row.significant for row in change.functions),
    }
    if (
        limit
        and rows
        and (left := [f"{count:,} {words}" for words, count in counts.items() if count])
    ):
        yield [Span(f"Not shown: {', '.join(left)} (--limit 0 shows all)", "dim")]


def _amounts(before: float, after: float, unit: str, is_real: bool) -> list[Span]:
    style = "9,.2f" if unit == "seconds" else "9.1%"
    difference = f"{_difference(after - before, unit):>9}{'*' if is_real else ' '} "
    return [Span(f"{before:{style}} {after:{style}} "), Span(difference, "heading" * is_real)]


def _difference(amount: float, unit: str) -> str:
    return f"{amount:+,.2f}" if unit == "seconds" else f"{100 * amount:+.1f}"
