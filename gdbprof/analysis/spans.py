"""Each run of a labelled block: how long it took, and where.

The target tells when a span began. It has ended by the tick after its last sample.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from gdbprof.analysis.callers import commonest_stack
from gdbprof.analysis.display import Label
from gdbprof.analysis.line_shares import label_for
from gdbprof.analysis.my_lines import Function, MyLines, Spotter
from gdbprof.analysis.profile import Part, Profile
from gdbprof.analysis.tree import CallTree
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import Kind
from gdbprof.model.samples import Span, State, Trait

_LONGEST = 3600 * 10**6  # microseconds by which a span may have begun before the run
_EARLY = 10**5  # likewise, by which a tick may come before its samples


class Timed(NamedTuple):
    labels: tuple[tuple[str, str], ...]
    source: str  # names its run
    start: float  # seconds on the profile's time axis
    seconds: float  # from its start to its end, by the clock
    sampled: float  # seconds that its selected samples stand for, as in every other view
    running: float  # the share of its time in which it ran, or waited for a CPU
    cpu_wait: float  # the share in which it waited for a CPU
    line: tuple[Function, int] | None  # the user's hottest in it
    line_share: float
    stack: tuple[Label, ...]  # the commonest


@dataclass(slots=True)
class _Seen:
    first: int
    last: int = 0
    last_weight: int = 0
    selected: int = 0  # weight
    ticks: dict[int, int] = field(default_factory=dict)  # the weight of each
    running: dict[int, bool] = field(default_factory=dict)  # by tick: whether it had a CPU
    nodes: Counter[int] = field(default_factory=Counter)
    on_lines: Counter[tuple[int, int]] = field(default_factory=Counter)  # a line, and a node


def timed_spans(profile: Profile, key: str = "") -> list[Timed]:
    """The slowest first. They are the spans that set `key`, or else the outermost."""
    whole = profile.variant(profile.selection.in_any_state, group_by=(), attribute_workers=False)
    lines = MyLines(whole.display, profile.selection)
    found = [each for part in whole.parts() for each in _of_part(part, whole.tree, lines, key)]
    return sorted(found, key=lambda each: -each.seconds)


def _of_part(part: Part, tree: CallTree, lines: MyLines, key: str) -> Iterator[Timed]:
    recording, seen = part.recording, dict[tuple[int, Span], _Seen]()
    bystanders = recording.statuses_with(Trait.BYSTANDER)
    chosen = {
        status: next((span for span in spans if not key or key in dict(span.pairs)), None)
        for status, spans in recording.spans.items()
    }
    spotter = Spotter(lines, part) if any(chosen.values()) else None
    for batch in part.batches() if spotter else ():
        assert spotter
        columns = batch.times, batch.ticks, batch.lanes, batch.statuses, batch.nodes
        for time, tick, lane, status_id, node, weight, spot in zip(
            *columns, batch.weights, spotter.spots(batch), strict=True
        ):
            if span := chosen[status_id]:
                own = seen.setdefault((lane.process.pid, span), _Seen(time))
                status = recording.statuses[status_id]
                # Equal tasks are stored as one sample, so the least weight is nearest the tick's.
                own.ticks[tick] = min(own.ticks.get(tick, weight), weight)
                if time >= own.last:
                    own.last, own.last_weight = time, own.ticks[tick]
                if status.state is State.RUNNING:
                    own.running[tick] = own.running.get(tick, False) or not status.waits_for_cpu
                if lines.selection.takes_status(status) and status_id not in bystanders:
                    own.selected += weight
                own.nodes[node] += weight
                if spot:
                    path = lines.tree.path(spot.node)
                    scripted = [n for n in path if lines.tree.labels[n].kind is not Kind.NATIVE]
                    own.on_lines[scripted[-1], node] += weight
    for (_, span), own in seen.items():
        # A process on another machine or in a time namespace has another clock.
        began = span.began if -_LONGEST < span.began <= own.first + _EARLY else own.first
        line, share, nodes = _hottest(own, lines)
        whole = sum(own.ticks.values())
        yield Timed(
            span.pairs,
            part.name,
            part.delay + began / 1e6,
            max(own.last - began, 0) / 1e6 + own.last_weight * part.unit / 2,
            own.selected * part.unit,
            sum(own.ticks[tick] for tick in own.running) / whole,
            sum(own.ticks[tick] for tick, has_cpu in own.running.items() if not has_cpu) / whole,
            line,
            share,
            commonest_stack(tree, nodes),
        )


def _hottest(own: _Seen, lines: MyLines) -> tuple[tuple[Function, int] | None, float, Counter[int]]:
    """The line, its share, and its stacks; or all stacks if there is no such line."""
    by_line: Counter[int] = Counter()
    for (line, _), count in own.on_lines.items():
        by_line[line] += count
    for best, count in by_line.most_common(1):
        nodes = Counter({node: n for (line, node), n in own.on_lines.items() if line == best})
        return (lines.functions[best], lines.tree.labels[best].line), count / by_line.total(), nodes
    return None, 0.0, own.nodes


class LabelTime(NamedTuple):
    labels: dict[str, str]
    seconds: float  # that its selected samples stand for, as with --label
    spans: int
    median: float  # seconds by the clock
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


class SpanTimes(NamedTuple):
    """The answer to `--spans`."""

    runs: int
    labels: list[LabelTime]  # the one with the most time first
    spans: list[SlowSpan]  # the slowest first


def span_times(profile: Profile) -> SpanTimes:
    spans = timed_spans(profile, "".join((profile.display.group_by or ())[:1]))
    if not spans:
        raise GdbprofError(
            "No selected sample has such a label.",
            'Put `with gdbprof.label(request="/users"):` around the work, and record again.',
        )
    by_label: dict[tuple[tuple[str, str], ...], list[Timed]] = {}
    for span in spans:
        by_label.setdefault(span.labels, []).append(span)
    labels = [
        LabelTime(
            dict(pairs),
            sum(span.sampled for span in own),
            len(own),
            median(span.seconds for span in own),
            own[0].seconds,
        )
        for pairs, own in by_label.items()
    ]
    slowest = [
        SlowSpan(
            dict(span.labels),
            span.source,
            span.start,
            span.seconds,
            span.running,
            span.cpu_wait,
            label_for(*span.line, profile.display) if span.line else None,
            span.line_share,
            span.stack,
        )
        for span in spans
    ]
    runs = len({entry.name for entry in profile.catalog.entries})
    return SpanTimes(runs, sorted(labels, key=lambda each: -each.seconds), slowest)
