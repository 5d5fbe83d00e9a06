"""Time each span, which is one execution of a labelled block, and find where its time went.

The target tells when a span began. It has ended by the tick after its last sample. A span that is
shorter than a tick may have no sample at all, so each short span that was sampled stands for
several.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from gdbprof.analysis.callers import commonest_stack
from gdbprof.analysis.display import Label
from gdbprof.analysis.my_lines import Function, LineAttributor, LineState, MyLines
from gdbprof.analysis.profile import Part, Profile
from gdbprof.analysis.thread_states import FOR_WORK, ThreadStates
from gdbprof.analysis.tree import CallTree
from gdbprof.model.frames import Kind
from gdbprof.model.samples import Span, State, Trait

_LONGEST = 3600 * 10**6  # microseconds by which a span may have begun before the run
_EARLY = 10**5  # microseconds by which a tick may come before its samples
_FEWEST_SHORT = 5  # spans of one label, from which their usual length can be told
_MOST_MISSED = 1000  # spans that one can stand for
_Labels = tuple[tuple[str, str], ...]


class TimedSpan(NamedTuple):
    labels: _Labels
    source: str  # names its run
    start: float  # seconds on the profile's time axis
    seconds: float  # from its start to its end, by the clock
    sampled: float  # seconds in which it had a selected sample, in any thread or task
    running: float  # the share of its time in which it ran, or waited for a CPU
    cpu_wait: float  # the share in which it waited for a CPU
    line: tuple[Function, int] | None  # the user's hottest in it
    line_share: float
    stack: tuple[Label, ...]  # the commonest
    states: Mapping[str, float]  # the share of each of `ThreadStates`
    lines: Mapping[tuple[Function, int] | None, float]  # likewise; None for no line of the user's
    stands_for: float  # itself, and spans like it that no tick fell in


@dataclass(slots=True)
class _Seen:
    first: int
    last: int = 0
    last_weight: int = 0
    selected: set[int] = field(default_factory=set)  # ticks
    ticks: dict[int, int] = field(default_factory=dict)  # the weight of each
    running: dict[int, bool] = field(default_factory=dict)  # by tick: whether it had a CPU
    nodes: Counter[int] = field(default_factory=Counter)
    on_lines: Counter[tuple[int, int]] = field(default_factory=Counter)  # a line, and a node
    states: Counter[str] = field(default_factory=Counter)
    awaiting: list[tuple[int, tuple[str, int, int | None, int]]] = field(default_factory=list)
    working: set[int] = field(default_factory=set)  # ticks with a sample that is not among those

    def add(self, state: str, node: int, line: int | None, weight: int) -> None:
        self.states[state] += weight
        self.nodes[node] += weight
        if line is not None:
            self.on_lines[line, node] += weight


def timed_spans(profile: Profile, key: str = "") -> list[TimedSpan]:
    """The spans that set `key`, or else the outermost spans, the slowest first."""
    whole = profile.variant(profile.selection.in_any_state, group_by=(), attribute_workers=False)
    lines = MyLines(whole.display, profile.selection)
    found = [each for part in whole.parts() for each in _of_part(part, whole.tree, lines, key)]
    return sorted(found, key=lambda each: -each.seconds)


def _of_part(part: Part, tree: CallTree, lines: MyLines, key: str) -> Iterator[TimedSpan]:
    recording, seen = part.recording, dict[tuple[int, Span], _Seen]()
    bystanders = recording.statuses_with(Trait.BYSTANDER)
    chosen = {
        status: next((span for span in spans if not key or key in dict(span.pairs)), None)
        for status, spans in recording.spans.items()
    }
    if not any(chosen.values()):
        return
    states = ThreadStates(part, attributor := LineAttributor(lines, part))
    for batch in part.batches():
        columns = batch.times, batch.ticks, batch.lanes, batch.statuses, batch.merges
        for time, tick, lane, status_id, merge, node, weight, line_state, state in zip(
            *columns,
            batch.nodes,
            batch.weights,
            attributor.line_states(batch),
            states.in_batch(batch),
            strict=True,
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
                if state == FOR_WORK and lines.selection.idle_workers is False:
                    continue  # a label for the whole process is on its idle threads too
                if lines.selection.takes_status(status) and status_id not in bystanders:
                    own.selected.add(tick)
                sample = state, node, _line_of(line_state, lines), weight
                if status.state is State.SUSPENDED and _only_awaits(part, status_id, merge):
                    own.awaiting.append((tick, sample))
                else:
                    own.working.add(tick)
                    own.add(*sample)
    # A task that awaits another task, or a handler in a thread, says nothing beside that one.
    for own in seen.values():
        for tick, sample in own.awaiting:
            if tick not in own.working:
                own.add(*sample)
    short = _short_spans(seen, part.facts.period)
    for (_, span), own in seen.items():
        began, stands_for = _began(span, own), 1.0
        seconds = max(own.last - began, 0) / 1e6 + own.last_weight * part.unit / 2
        age = _age_if_short(span, own, part.facts.period)
        if age is not None and span.pairs in short:
            length, lateness = short[span.pairs]
            seconds, stands_for = max(age + lateness, 0) + length / 2, part.facts.period / length
        line, share, nodes = _hottest(own, lines)
        whole = sum(own.ticks.values())
        yield TimedSpan(
            span.pairs,
            part.name,
            part.delay + began / 1e6,
            seconds,
            sum(own.ticks[tick] for tick in own.selected) * part.unit,
            sum(own.ticks[tick] for tick in own.running) / whole,
            sum(own.ticks[tick] for tick, has_cpu in own.running.items() if not has_cpu) / whole,
            line,
            share,
            commonest_stack(tree, nodes),
            {state: n / own.states.total() for state, n in own.states.items()} or {FOR_WORK: 1.0},
            _line_shares(own, lines),
            stands_for,
        )


def _line_of(line_state: LineState | None, lines: MyLines) -> int | None:
    """The label of the innermost line of the user's Python or Cython."""
    path = lines.tree.path(line_state.node) if line_state else []
    return next((n for n in path[::-1] if lines.tree.labels[n].kind is not Kind.NATIVE), None)


def _only_awaits(part: Part, status: int, merge: int) -> bool:
    found = part.wait_objects.of(status, merge).object
    return found.kind in ("task", "await")


def _has_our_clock(span: Span, own: _Seen) -> bool:
    """False if the target's clock differs from ours, as on another host or time namespace."""
    return -_LONGEST < span.began <= own.first + _EARLY


def _began(span: Span, own: _Seen) -> int:
    return span.began if _has_our_clock(span, own) else own.first


def _age_if_short(span: Span, own: _Seen, period: float) -> float | None:
    """For a span that only one tick has met, the seconds from its start to that tick."""
    age = (own.first - span.began) / 1e6
    return age if len(own.ticks) == 1 and age < period and _has_our_clock(span, own) else None


class _Short(NamedTuple):
    """The spans of one label that are shorter than a tick."""

    length: float  # on average
    lateness: float  # of their samples after the ticks


def _short_spans(seen: Mapping[tuple[int, Span], _Seen], period: float) -> dict[_Labels, _Short]:
    """Estimate the length of short spans. On average a sample meets a span half-way.

    A thread is copied a moment after its tick, so a span can seem to begin after its own sample.
    If a tenth of them do, their length is told from the spread of their ages, which that delay
    does not change.
    """
    ages: dict[_Labels, list[float]] = {}
    for (_, span), own in seen.items():
        if (age := _age_if_short(span, own, period)) is not None:
            ages.setdefault(span.pairs, []).append(age)
    found = {}
    for labels, all_ages in ages.items():
        if len(all_ages) >= _FEWEST_SHORT:
            mean, tenth = fmean(all_ages), sorted(all_ages)[len(all_ages) // 10]
            length = 2 * mean if tenth >= 0 else (mean - tenth) / 0.4
            lateness = length / 2 - mean
            found[labels] = _Short(min(max(length, period / _MOST_MISSED), period), lateness)
    return found


def _line_shares(own: _Seen, lines: MyLines) -> dict[tuple[Function, int] | None, float]:
    weights: Counter[tuple[Function, int] | None] = Counter()
    for (line, _), weight in own.on_lines.items():
        weights[lines.functions[line], lines.tree.labels[line].line] += weight
    whole = own.nodes.total() or 1
    weights[None] = whole - weights.total()
    return {line: weight / whole for line, weight in weights.items() if weight}


def _hottest(own: _Seen, lines: MyLines) -> tuple[tuple[Function, int] | None, float, Counter[int]]:
    """The line, its share, and its stacks; or all stacks if there is no such line."""
    by_line: Counter[int] = Counter()
    for (line, _), count in own.on_lines.items():
        by_line[line] += count
    for best, count in by_line.most_common(1):
        nodes = Counter({node: n for (line, node), n in own.on_lines.items() if line == best})
        return (lines.functions[best], lines.tree.labels[best].line), count / by_line.total(), nodes
    return None, 0.0, own.nodes
