"""Labelled spans: each label's percentiles, why its slow spans are slow, and the slowest ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gdbprof.analysis.display import Display, Label
from gdbprof.analysis.line_shares import label_for
from gdbprof.analysis.span_times import Contrast, SpanTimes, span_times
from gdbprof.analysis.spans import TimedSpan
from gdbprof.model.frames import Kind
from gdbprof.output.question import Question
from gdbprof.output.remarks import plural
from gdbprof.output.spans import Line, Span, more, named
from gdbprof.output.text import printable

_FRAMES = 8
_CONTRASTS, _GAPS = 5, 3
_WORTH_TELLING = 0.03  # of the gap between a slow span and a typical one


def _text(answer: SpanTimes, limit: int | None) -> Iterator[Line]:
    count = plural(len(answer.spans), "span")
    yield [
        Span(
            f"{count} had samples. Each length is known to within {answer.tick:.2g} s, the"
            " sampling interval."
        )
    ]
    if (estimated := round(sum(each.estimated for each in answer.labels))) > len(answer.spans):
        missed = f"About {estimated - len(answer.spans):,} more fell between two samples"
        yield [Span(f"{missed}, which the percentiles allow for.")]
    yield []
    headings = "".join(f" {name:>8}" for name in ("p50", "p95", "p99", "longest"))
    yield [Span(f"{'seconds':>9} {'spans':>7}{headings}  label", "heading")]
    for each in answer.labels[:limit]:
        lengths = "".join(f" {n:8.3f}" for n in (each.p50, each.p95, each.p99, each.longest))
        yield [Span(f"{each.seconds:9,.2f} {each.spans:7,}{lengths}  {words(each.labels)}")]
    yield from more(len(answer.labels) - len(answer.labels[:limit]))
    contrasts = answer.contrasts[: limit and min(limit, _CONTRASTS)]
    for contrast in contrasts:
        yield []
        yield from _contrast(contrast)
    yield from more(len(answer.contrasts) - len(contrasts))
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


def _contrast(contrast: Contrast) -> Iterator[Line]:
    slow, typical = plural(contrast.slow_spans, "slow span"), f"{contrast.typical_spans:,} typical"
    yield [
        Span(f"Why {words(contrast.labels) or 'a span'} is slow", "heading"),
        Span(f"  (mean seconds in {slow} and {typical})", "dim"),
    ]
    yield [Span(f"{'slow':>9} {'typical':>8} {'more':>8}", "dim")]
    yield [_gap(contrast.slow, contrast.typical), Span("in all")]
    least = _WORTH_TELLING * (contrast.slow - contrast.typical)
    for doing, longer, shorter in contrast.states[:_GAPS]:
        if longer - shorter >= least:
            yield [_gap(longer, shorter), Span(printable(doing))]
    for frame, longer, shorter in contrast.lines[:_GAPS]:
        if longer - shorter >= least:
            place = [Span("at "), *named(frame)] if frame else [Span("outside your code")]
            yield [_gap(longer, shorter), *place]


def _gap(slow: float, typical: float) -> Span:
    return Span(f"{slow:9.3f} {typical:8.3f} {slow - typical:+8.3f}  ")


QUESTION = Question("spans", span_times, _text, lambda a: a.labels, 10, needs_samples=False)


def words(labels: Mapping[str, str]) -> str:
    return printable(" ".join(f"{key}={value}" for key, value in labels.items()))


def hottest_line(span: TimedSpan, display: Display) -> list[Span]:
    if span.line is None:
        return []
    return [Span(f"  {span.line_share:.0%} in "), *named(label_for(*span.line, display))]


def innermost_frames(stack: Sequence[Label], indent: str) -> Iterator[Line]:
    """The innermost frames of a stack. Native frames are elided to keep Python frames in view."""
    shown = list(stack[-_FRAMES:])
    python = [index for index, label in enumerate(stack) if label.kind is Kind.PYTHON]
    if python and python[-1] < len(stack) - _FRAMES + 2:
        shown = [*stack[: python[-1] + 2][-5:], Label(Kind.MARKER, "…"), *stack[-2:]]
    yield from ([Span(indent), *named(label)] for label in reversed(shown))
