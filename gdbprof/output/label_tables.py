"""Labelled spans: the time of each label, and the slowest single runs with their stacks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gdbprof.analysis.display import Display, Label
from gdbprof.analysis.line_shares import label_for
from gdbprof.analysis.spans import SpanTimes, Timed, span_times
from gdbprof.model.frames import Kind
from gdbprof.output.question import Question
from gdbprof.output.remarks import plural
from gdbprof.output.spans import Line, Span, more, named
from gdbprof.output.text import printable

_FRAMES = 8


def _text(answer: SpanTimes, limit: int | None) -> Iterator[Line]:
    count = plural(len(answer.spans), "span")
    yield [Span(f"{count} had samples. One shorter than a tick may have none.")]
    yield []
    yield [Span(f"{'seconds':>9} {'spans':>7} {'median':>8} {'longest':>8}  label", "heading")]
    for each in answer.labels[:limit]:
        figures = f"{each.seconds:9,.2f} {each.spans:7,} {each.median:8.3f} {each.longest:8.3f}"
        yield [Span(f"{figures}  {words(each.labels)}")]
    yield from more(len(answer.labels) - len(answer.labels[:limit]))
    yield []
    yield [Span("The slowest", "heading")]
    earlier: set[tuple[Label, ...]] = set()
    for span in answer.spans[:limit]:
        when = f"at {span.start:,.2f} s" + f" of {span.run}" * (answer.runs > 1)
        starved = f" (CPU wait {span.cpu_wait:.0%})" * bool(span.cpu_wait)
        yield [
            Span(f"{span.seconds:8.3f} s  {words(span.labels)}", "heading"),
            Span(printable(f"  {when}, running {span.running:.0%}{starved}"), "dim"),
            *([Span(f"  {span.line_share:.0%} in "), *named(span.line)] if span.line else []),
        ]
        if span.stack not in earlier:
            yield from innermost_frames(span.stack, " " * 12)
        earlier.add(span.stack)


QUESTION = Question("spans", span_times, _text, lambda a: a.labels, 10, needs_samples=False)


def words(labels: Mapping[str, str]) -> str:
    return printable(" ".join(f"{key}={value}" for key, value in labels.items()))


def hottest_line(span: Timed, display: Display) -> list[Span]:
    if span.line is None:
        return []
    return [Span(f"  {span.line_share:.0%} in "), *named(label_for(*span.line, display))]


def innermost_frames(stack: Sequence[Label], indent: str) -> Iterator[Line]:
    """Below many native frames, some give way to the Python ones."""
    shown = list(stack[-_FRAMES:])
    python = [index for index, label in enumerate(stack) if label.kind is Kind.PYTHON]
    if python and python[-1] < len(stack) - _FRAMES + 2:
        shown = [*stack[: python[-1] + 2][-5:], Label(Kind.MARKER, "…"), *stack[-2:]]
    yield from ([Span(indent), *named(label)] for label in reversed(shown))
