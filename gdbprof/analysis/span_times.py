"""The answer to `--spans`: each label's percentiles, and what sets its slow spans apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from gdbprof.analysis.display import Display, Label
from gdbprof.analysis.line_shares import label_for
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.spans import TimedSpan, timed_spans
from gdbprof.analysis.thread_states import in_words
from gdbprof.model.errors import GdbprofError

Key = TypeVar("Key", bound=Hashable)
_FEWEST_COMPARED = 10  # spans with samples
_SLOW, _TYPICAL = 0.95, (0.25, 0.75)  # quantiles
_MUCH_SLOWER = 1.5  # times, and by at least this many ticks


class LabelTime(NamedTuple):
    labels: dict[str, str]
    seconds: float  # in which its spans had a selected sample
    spans: int  # that had samples
    estimated: float  # with those that fell between two ticks
    p50: float  # seconds by the clock
    p95: float
    p99: float
    longest: float


class SlowSpan(NamedTuple):
    labels: dict[str, str]
    run: str
    start: float
    seconds: float
    running: float
    cpu_wait: float
    line: Label | None
    line_share: float
    stack: tuple[Label, ...]


class LineGap(NamedTuple):
    """The mean seconds that a slow span and a typical one spent at one of the user's lines."""

    frame: Label | None  # None for the time outside the user's code
    slow: float
    typical: float


class StateGap(NamedTuple):
    """The mean seconds that a slow span and a typical one spent in one state."""

    doing: str  # such as "running Python" or "waiting for Lock `cache_lock`"
    slow: float
    typical: float


class Contrast(NamedTuple):
    """The slowest twentieth of some spans against their middle half. The widest gaps are first."""

    labels: dict[str, str]  # empty if the spans of all labels are taken together
    slow_spans: int
    typical_spans: int
    slow: float  # mean seconds
    typical: float
    states: list[StateGap]
    lines: list[LineGap]


class SpanTimes(NamedTuple):
    runs: int
    tick: float  # seconds between two samples; a span's end is known only to within that
    labels: list[LabelTime]  # the one with the most time first
    contrasts: list[Contrast]  # the one whose slow spans lose most time first
    spans: list[SlowSpan]  # the slowest first


def span_times(profile: Profile) -> SpanTimes:
    display = profile.display
    spans = timed_spans(profile, "".join((display.group_by or ())[:1]))
    if not spans:
        raise GdbprofError(
            "No selected sample has a label to make spans from.",
            'Put `with gdbprof.label(request="/users"):` around the work, and record again.',
        )
    by_label: dict[tuple[tuple[str, str], ...], list[TimedSpan]] = {}
    for span in spans:
        by_label.setdefault(span.labels, []).append(span)
    labels = [_label_time(dict(pairs), own) for pairs, own in by_label.items()]
    tick = max(part.facts.period for part in profile.parts())
    # A label such as a request's id has a value of its own for each span.
    is_unique = max(map(len, by_label.values())) == 1
    groups = {(): spans} if is_unique else by_label
    found = (_contrast(dict(pairs), own, tick, display) for pairs, own in groups.items())
    return SpanTimes(
        len({entry.name for entry in profile.catalog.entries}),
        tick,
        sorted(labels, key=lambda each: -each.seconds),
        sorted(filter(None, found), key=lambda e: (e.typical - e.slow) * e.slow_spans),
        [_slow_span(span, display) for span in spans],
    )


def quantile(spans: Sequence[TimedSpan], share: float) -> float:
    """The shortest length within which that share of spans end. `spans` are slowest first."""
    above = (1 - share) * sum(span.stands_for for span in spans) * (1 + 1e-9)
    for span in spans:
        if (above := above - span.stands_for) < 0:
            return span.seconds
    return spans[-1].seconds


def _label_time(labels: dict[str, str], spans: Sequence[TimedSpan]) -> LabelTime:
    p50, p95, p99 = (quantile(spans, share) for share in (0.5, 0.95, 0.99))
    seconds, estimated = sum(s.sampled for s in spans), sum(s.stands_for for s in spans)
    return LabelTime(labels, seconds, len(spans), estimated, p50, p95, p99, spans[0].seconds)


def _slow_span(span: TimedSpan, display: Display) -> SlowSpan:
    return SlowSpan(
        dict(span.labels),
        span.source,
        span.start,
        span.seconds,
        span.running,
        span.cpu_wait,
        label_for(*span.line, display) if span.line else None,
        span.line_share,
        span.stack,
    )


def _contrast(
    labels: dict[str, str], spans: Sequence[TimedSpan], tick: float, display: Display
) -> Contrast | None:
    """Compare slow and typical spans. None if there are too few, or they hardly differ."""
    if len(spans) < _FEWEST_COMPARED:
        return None
    low, high = (quantile(spans, share) for share in _TYPICAL)
    limit = quantile(spans, _SLOW)
    slow = [span for span in spans if span.seconds >= limit and span.seconds > high]
    slow = slow or [span for span in spans if span.seconds > high]
    typical = [span for span in spans if low <= span.seconds <= high]
    states = _gaps(slow, typical, lambda span: span.states)
    longer, shorter = (sum(gap[side] for gap in states.values()) for side in (0, 1))
    if longer < _MUCH_SLOWER * shorter or longer - shorter < _MUCH_SLOWER * tick:
        return None
    lines = _gaps(slow, typical, lambda span: span.lines)
    return Contrast(
        labels,
        len(slow),
        len(typical),
        longer,
        shorter,
        [StateGap(in_words(state), *gap) for state, gap in states.items()],
        [LineGap(line and label_for(*line, display), *gap) for line, gap in lines.items()],
    )


def _gaps(
    slow: Sequence[TimedSpan],
    typical: Sequence[TimedSpan],
    shares: Callable[[TimedSpan], Mapping[Key, float]],
) -> dict[Key, tuple[float, float]]:
    """The mean seconds in each group, which add up to its mean length."""
    means: defaultdict[Key, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for side, spans in enumerate((slow, typical)):
        count = sum(span.stands_for for span in spans)
        for span in spans:
            for key, share in shares(span).items():
                means[key][side] += share * span.seconds * span.stands_for / count
    return {k: (a, b) for k, (a, b) in sorted(means.items(), key=lambda e: e[1][1] - e[1][0])}
