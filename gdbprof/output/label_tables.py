"""Labelled spans: the time of each label, and the slowest single runs with their stacks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

from gdbprof.analysis.display import Display, Label
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.spans import Timed, timed_spans
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import Kind
from gdbprof.output.line_tables import label_for
from gdbprof.output.remarks import plural
from gdbprof.output.spans import Line, Span, more, named
from gdbprof.output.text import printable

_FRAMES = 8


def report(profile: Profile, limit: int | None) -> Iterator[Line]:
    spans = timed_spans(profile, "".join((profile.display.group_by or ())[:1]))
    if not spans:
        raise GdbprofError(
            "No selected sample has such a label.",
            'Put `with gdbprof.label(request="/users"):` around the work, and record again.',
        )
    yield [Span(printable(profile.title), "heading")]
    yield [
        Span(f"{plural(len(spans), 'span')} had samples. One shorter than a tick may have none.")
    ]
    by_label: dict[str, list[float]] = {}
    for span in spans:
        by_label.setdefault(words(span), []).append(span.seconds)
    yield []
    yield [Span(f"{'seconds':>9} {'spans':>7} {'median':>8} {'longest':>8}  label", "heading")]
    for label, times in sorted(by_label.items(), key=lambda pair: -sum(pair[1]))[:limit]:
        yield [
            Span(
                f"{sum(times):9,.2f} {len(times):7,} {median(times):8.3f} {times[0]:8.3f}  {label}"
            )
        ]
    yield from more(len(by_label) - (limit or len(by_label)))
    yield []
    yield [Span("The slowest", "heading")]
    earlier: set[tuple[Label, ...]] = set()
    for span in spans[:limit]:
        when = f"at {span.start:,.2f} s" + f" of {span.source}" * (len(profile.paths) > 1)
        yield [
            Span(f"{span.seconds:8.3f} s  {words(span)}", "heading"),
            Span(printable(f"  {when}, running {span.running:.0%}"), "dim"),
            *hottest_line(span, profile.display),
        ]
        if span.stack not in earlier:
            yield from innermost_frames(span.stack, " " * 12)
        earlier.add(span.stack)


def words(span: Timed) -> str:
    return printable(" ".join(f"{key}={value}" for key, value in span.labels))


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
