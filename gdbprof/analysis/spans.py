"""Each run of a labelled block: how long it took, and where.

The target tells when a span began. It has ended by the tick after its last sample.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gdbprof.analysis.callers import commonest_stack
from gdbprof.analysis.display import Label
from gdbprof.analysis.my_lines import Function, MyLines, Spotter
from gdbprof.analysis.profile import Part, Profile
from gdbprof.analysis.tree import CallTree
from gdbprof.model.frames import Kind
from gdbprof.model.samples import Span, State

_LONGEST = 3600 * 10**6  # microseconds by which a span may have begun before the run
_EARLY = 10**5  # likewise, by which a tick may come before its samples


class Timed(NamedTuple):
    labels: tuple[tuple[str, str], ...]
    source: str  # names its recording
    start: float  # seconds since its run began
    seconds: float
    running: float  # the share of its ticks at which it ran
    line: tuple[Function, int] | None  # the user's hottest in it
    line_share: float
    stack: tuple[Label, ...]  # the commonest


@dataclass(slots=True)
class _Seen:
    first: int
    last: int = 0
    ticks: dict[int, bool] = field(default_factory=dict)  # whether it ran at each
    nodes: Counter[int] = field(default_factory=Counter)
    on_lines: Counter[tuple[int, int]] = field(default_factory=Counter)  # a line, and a node


def timed_spans(profile: Profile, key: str = "") -> list[Timed]:
    """The slowest first. They are the spans that set `key`, or else the outermost."""
    display = replace(profile.display, group_by=(), attribute_workers=False)
    whole = Profile(profile.paths, display, profile.selection.in_any_state)
    lines = MyLines(display, whole.selection)
    found = [each for part in whole.parts() for each in _of_part(part, whole.tree, lines, key)]
    return sorted(found, key=lambda each: -each.seconds)


def _of_part(part: Part, tree: CallTree, lines: MyLines, key: str) -> Iterator[Timed]:
    recording, seen, period = part.recording, dict[tuple[int, Span], _Seen](), part.facts.period
    chosen = {
        status: next((span for span in spans if not key or key in dict(span.pairs)), None)
        for status, spans in recording.spans.items()
    }
    spotter = Spotter(lines, part) if any(chosen.values()) else None
    for batch in part.batches() if spotter else ():
        assert spotter
        columns = batch.times, batch.ticks, batch.lanes, batch.statuses, batch.nodes
        for time, tick, lane, status, node, spot in zip(
            *columns, spotter.spots(batch), strict=True
        ):
            if span := chosen[status]:
                own = seen.setdefault((lane.process.pid, span), _Seen(time))
                own.last = max(own.last, time)
                is_running = recording.statuses[status].state is State.RUNNING
                own.ticks[tick] = own.ticks.get(tick, False) or is_running
                own.nodes[node] += 1
                if spot:
                    path = lines.tree.path(spot.node)
                    scripted = [n for n in path if lines.tree.labels[n].kind is not Kind.NATIVE]
                    own.on_lines[scripted[-1], node] += 1
    for (_, span), own in seen.items():
        # A process on another machine or in a time namespace has another clock.
        began = span.began if -_LONGEST < span.began <= own.first + _EARLY else own.first
        seconds = (own.last - began) / 1e6 + period / 2
        line, share, nodes = _hottest(own, lines)
        running, stack = sum(own.ticks.values()) / len(own.ticks), commonest_stack(tree, nodes)
        yield Timed(
            span.pairs,
            part.name,
            began / 1e6,
            max(seconds, period / 2),
            running,
            line,
            share,
            stack,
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
