"""The verdict of the gate, as text, as Markdown for a pull request, and as JSON's data."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from gdbprof.comparison.gate import Gate, Growth
from gdbprof.output.remarks import plural
from gdbprof.output.spans import Line, Span, named
from gdbprof.output.text import printable

_NOTICEABLE = 0.02  # of the time before


def verdict(gate: Gate) -> Line:
    before, after = gate.means
    change = f"{after / before - 1:+.1%}" if before else "new"
    title = "Slower." if gate.fails else "Undecided." if gate.is_over else "Not slower."
    text = f" {gate.subject} took {before:,.2f} s before and {after:,.2f} s after ({change});"
    text += f" the limit is {100 * gate.limit:g}%."
    text += " The noise could explain that: add runs, or make them longer." * (
        title == "Undecided."
    )
    return [Span(title, "warning" if gate.is_over else "heading"), Span(printable(text))]


def report(gate: Gate, limit: int | None) -> Iterator[Line]:
    yield verdict(gate)
    yield [Span(_noise(gate), "dim")]
    if rows := _rows(gate, limit):
        yield []
        yield [
            Span(
                f"{'before':>9} {'after':>9} {'seconds':>9}  where",
                "heading",
            )
        ]
        for line, before, after in rows:
            yield [Span(f"{before:9,.2f} {after:9,.2f} {after - before:+9,.2f}  "), *named(line)]


def markdown(gate: Gate, limit: int | None) -> str:
    title, text = verdict(gate)
    lines = [f"**{title.text}**{_escaped(text.text)}", "", _noise(gate)]
    if rows := _rows(gate, limit):
        lines += [
            "",
            "| where | before | after | change |",
            "|---|--:|--:|--:|",
        ]
        lines += [
            f"| {_escaped(printable(line.text))} | {old:,.2f} s | {new:,.2f} s |"
            f" {new - old:+,.2f} s |"
            for line, old, new in rows
        ]
    return "\n".join(lines)


def data(gate: Gate) -> dict[str, Any]:
    return {
        "verdict": "slower" if gate.fails else "undecided" if gate.is_over else "not-slower",
        "subject": gate.subject,
        "limit": gate.limit,
        "before": [run.seconds for run in gate.before],
        "after": [run.seconds for run in gate.after],
        "lines": [
            {"name": line.name, "file": line.file, "line": line.line, "before": old, "after": new}
            for line, old, new in _rows(gate, None)
        ],
    }


def _rows(gate: Gate, limit: int | None) -> list[Growth]:
    return [row for row in gate.lines if row.after - row.before > _NOTICEABLE * gate.means[0]][
        :limit
    ]


def _noise(gate: Gate) -> str:
    if len(gate.before) == len(gate.after) == 1:
        return "With one run a side, the noise between runs is not known. Give folders of runs."
    spans = (
        f"{plural(len(side), 'run')} of {min(side).seconds:,.2f} to {max(side).seconds:,.2f} s"
        for side in (gate.before, gate.after)
    )
    return "Before: {}. After: {}.".format(*spans)


def _escaped(text: str) -> str:
    """A name must not become a link, a mention, markup or the end of a cell."""
    return re.sub(r"[\\`*_\[\]<>|&~#$!@]", lambda found: f"&#{ord(found[0])};", text)
