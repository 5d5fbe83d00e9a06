"""The verdict of the gate, as text, as Markdown for a pull request, and as data for JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from gdbprof.analysis.display import Label
from gdbprof.comparison.diff_lines import MyFunction
from gdbprof.comparison.gate import Gate
from gdbprof.comparison.gate_statistics import MOST_RUNS, pairs_of
from gdbprof.model.frames import Kind
from gdbprof.output.remarks import plural
from gdbprof.output.spans import Line, Span, named
from gdbprof.output.text import printable

_NOTICEABLE = 0.02  # of the time before
_TITLES = {"slower": "Slower.", "undecided": "Undecided.", "not-slower": "Not slower."}


def report(gate: Gate, limit: int | None) -> Iterator[Line]:
    style = "heading" if _verdict(gate) == "not-slower" else "warning"
    yield [Span(_TITLES[_verdict(gate)], style), Span(printable(f" {_times(gate)}"))]
    yield [Span(_noise(gate), "dim")]
    if advice := _advice(gate):
        yield [Span(advice)]
    for warning in gate.warnings:
        yield [Span("Note: ", "warning"), Span(printable(warning))]
    if rows := _rows(gate)[:limit]:
        yield []
        yield [Span(f"{'before':>9} {'after':>9} {'seconds':>9}  where", "heading")]
        for row in rows:
            figures = f"{row.before:9,.2f} {row.after:9,.2f} {row.after - row.before:+9,.2f}  "
            yield [Span(figures), *named(_place(row))]


def markdown(gate: Gate, limit: int | None) -> str:
    paragraphs = [f"**{_TITLES[_verdict(gate)]}** {_escaped(_times(gate))}", _noise(gate)]
    paragraphs += filter(None, [_advice(gate), *map(_escaped, gate.warnings)])
    if rows := _rows(gate)[:limit]:
        table = ["| where | before | after | change |", "|---|--:|--:|--:|"]
        table += [
            f"| {_escaped(_place(row).text)} | {row.before:,.2f} s | {row.after:,.2f} s |"
            f" {row.after - row.before:+,.2f} s |"
            for row in rows
        ]
        paragraphs.append("\n".join(table))
    return "\n\n".join(paragraphs)


def data(gate: Gate) -> dict[str, Any]:
    growth = gate.growth
    low, high = growth.bounds or (None, None)
    return {
        "verdict": _verdict(gate),
        "subject": gate.subject,
        "limit": gate.limit,
        "before": [run.seconds for run in gate.before],
        "after": [run.seconds for run in gate.after],
        "change": {"value": growth.change, "low": low, "high": high},
        "paired": growth.is_paired,
        "more_runs": growth.more_runs(gate.limit),
        "warnings": list(gate.warnings),
        "lines": [
            {
                "name": row.function.name,
                "file": row.function.file,
                "line": _place(row).line,
                "before": row.before,
                "after": row.after,
            }
            for row in _rows(gate)
        ],
    }


def _verdict(gate: Gate) -> str:
    if gate.fails:
        return "slower"
    return "undecided" if gate.growth.is_over(gate.limit) else "not-slower"


def _times(gate: Gate) -> str:
    growth = gate.growth
    change = "new" if growth.change is None else f"{growth.change:+.1%}"
    return (
        f"{gate.subject} took {growth.before:,.2f} s before and {growth.after:,.2f} s after"
        f" ({change}); the limit is {100 * gate.limit:g}%."
    )


def _noise(gate: Gate) -> str:
    growth = gate.growth
    if growth.runs == (1, 1):
        return (
            "With one run a side, the noise between runs is not known. To measure it, give a"
            " folder of several recordings for each side."
        )
    spans = (
        f"{plural(len(side), 'run')} of {min(side).seconds:,.2f} to {max(side).seconds:,.2f} s"
        for side in (gate.before, gate.after)
    )
    text = "Before: {}. After: {}.".format(*spans)
    if bounds := growth.bounds:
        method = "Compared pair by pair, the" if growth.is_paired else "The"
        text += f" {method} change is {bounds[0]:+.1%} to {bounds[1]:+.1%} (90% interval)."
    if not pairs_of(gate.before, gate.after):
        text += " The runs were not made in pairs, so a drift in the machine's speed counts as a"
        text += " change. Alternate the two sides."
    return text


def _advice(gate: Gate) -> str:
    growth, more = gate.growth, gate.growth.more_runs(gate.limit)
    if more == 0:
        return ""
    is_over = growth.is_over(gate.limit)
    doubt = "could explain that growth" if is_over else "could hide a growth beyond the limit"
    if more:
        runs = f"{plural(more, 'more pair')} of runs" if growth.is_paired else ""
        runs = runs or f"{plural(more, 'more run')} a side"
        return f"The noise {doubt}. About {runs} would decide."
    if growth.runs == (1, 1):
        return f"The noise of sampling {doubt}. Make the runs longer."
    return (
        f"The noise {doubt}, and {MOST_RUNS} more runs a side would not decide."
        " Make the runs longer, or use a quieter machine."
    )


def _rows(gate: Gate) -> list[MyFunction]:
    least = _NOTICEABLE * gate.growth.before
    return [row for row in gate.functions if row.after - row.before > least]


def _place(row: MyFunction) -> Label:
    """A function that grew, with the line that has most to do with it."""
    line = next((each.line_after for each in row.lines if each.line_after), 0)
    kind = Kind.NATIVE if row.function.native else Kind.PYTHON
    return Label(kind, row.function.name, row.function.file, line)


def _escaped(text: str) -> str:
    """Escape Markdown, so that a name cannot become a link, a mention or the end of a cell."""
    return re.sub(r"[\\`*_\[\]<>|&~#$!@]", lambda found: f"&#{ord(found[0])};", printable(text))
