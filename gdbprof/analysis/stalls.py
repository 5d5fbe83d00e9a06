"""Find the stretches in which an event loop did not poll, or a thread kept the GIL from others.

A stall is a sequence of samples between which, as the recording shows, the thread never gave way.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gdbprof.analysis.callers import commonest_stack
from gdbprof.analysis.display import Label
from gdbprof.analysis.lanes import Lane
from gdbprof.analysis.profile import Part, Profile
from gdbprof.analysis.tree import CallTree
from gdbprof.model.errors import GdbprofError
from gdbprof.model.samples import Gil, State, Status, Trait

LOOP, GIL = "loop", "gil"
_CPU_WAIT = "waiting for a CPU"


class Stall(NamedTuple):
    kind: str
    lane: Lane
    start: float  # seconds since its run began
    seconds: float  # to within a tick
    samples: int
    state: str  # for most of it, in words
    stack: tuple[Label, ...]  # the commonest in it, root first
    cpu_wait: float  # the share of it in which the thread waited for a CPU


@dataclass(slots=True)
class _Stretch:
    first: int  # microseconds
    last: int = 0
    samples: int = 0
    nodes: Counter[int] = field(default_factory=Counter)
    states: Counter[str] = field(default_factory=Counter)


class StallFinder:
    """Gather one recording's stalls from its samples in every state, in the order of writing."""

    def __init__(self, part: Part, tree: CallTree, shortest: float) -> None:
        self._part, self._tree, self._shortest = part, tree, shortest
        self._open: dict[tuple[str, Lane], _Stretch] = {}
        self._found: list[Stall] = []
        self.has_loop = bool(part.recording.statuses_with(Trait.IN_TURN))

    def find(self) -> list[Stall]:
        recording, wanted = self._part.recording, self._ticks_with_waiters()
        if not (wanted or self.has_loop):
            return []
        for batch in self._part.batches():
            columns = batch.times, batch.ticks, batch.lanes, batch.statuses, batch.nodes
            for time, tick, lane, status_id, node, weight in zip(
                *columns, batch.weights, strict=True
            ):
                status, traits = recording.statuses[status_id], recording.traits[status_id]
                keeps = status.gil is Gil.HELD and (lane.process.pid, tick) in wanted
                seen = time, node, weight, _state_of(status)
                self._see((LOOP, lane), Trait.IN_TURN in traits, Trait.SAME_TURN in traits, *seen)
                self._see((GIL, lane), keeps, Trait.SAME_HOLD in traits, *seen)
        for key in list(self._open):
            self._close(key)
        return sorted(self._found, key=lambda stall: stall.start)

    def _ticks_with_waiters(self) -> set[tuple[int, int]]:
        recording, found = self._part.recording, set()
        waiting = {row for row, status in recording.statuses.items() if status.gil is Gil.WAITING}
        for page in recording.columns() if waiting else ():
            for tick, thread, status in zip(page.ticks, page.threads, page.statuses, strict=True):
                if status in waiting:
                    found.add((recording.threads[thread].process.pid, tick))
        # A waiter wakes every 5 ms to ask again, and may then be seen running.
        return found | {(pid, tick + 1) for pid, tick in found if (pid, tick + 2) in found}

    def _see(
        self,
        key: tuple[str, Lane],
        is_in: bool,
        goes_on: bool,
        time: int,
        node: int,
        weight: int,
        state: str,
    ) -> None:
        if key in self._open and not (is_in and goes_on):
            self._close(key)
        if is_in:
            stretch = self._open.setdefault(key, _Stretch(time))
            stretch.last = time
            stretch.nodes[node] += weight
            stretch.states[state] += weight
            stretch.samples += 1

    def _close(self, key: tuple[str, Lane]) -> None:
        stretch, period = self._open.pop(key), self._part.facts.period
        samples, seconds = stretch.samples, (stretch.last - stretch.first) / 1e6 + period
        if samples > 1 and seconds >= self._shortest:
            start = max(stretch.first / 1e6 - period / 2, 0.0)
            stack = commonest_stack(self._tree, stretch.nodes)
            state = stretch.states.most_common(1)[0][0]
            cpu_wait = stretch.states[_CPU_WAIT] / stretch.states.total()
            self._found.append(Stall(*key, start, seconds, samples, state, stack, cpu_wait))


def _state_of(status: Status) -> str:
    if status.gil is Gil.WAITING:
        return "waiting for the GIL"
    if status.waits_for_cpu:
        return _CPU_WAIT
    return "running" if status.state is State.RUNNING else "asleep"


def finders(profile: Profile) -> Iterator[tuple[Part, StallFinder]]:
    """A finder for each recording. Filters on thread, process and time apply, but no others."""
    selection = replace(
        profile.selection.in_any_state, frame="", without_frame="", contention=False, waits=False
    )
    whole = profile.variant(selection, root_at="", callers="", attribute_workers=False, group_by=())
    for part in whole.parts():
        yield part, StallFinder(part, whole.tree, whole.display.stall)


class StallEvent(NamedTuple):
    kind: str  # LOOP or GIL
    run: str
    pid: int
    tid: int
    thread: str
    start: float  # seconds on the profile's time axis
    seconds: float
    samples: int
    state: str
    cpu_wait: float
    stack: tuple[Label, ...]


class Stalls(NamedTuple):
    """The answer to `--stalls`."""

    shortest: float  # seconds
    surely_found: float  # at the rate of the slowest recording, a shorter stall may be missed
    has_loop: bool  # an event loop was seen at work
    runs: int
    stalls: list[StallEvent]  # the longest first


def stalls_of(profile: Profile) -> Stalls:
    found, period, has_loop, runs = list[StallEvent](), 0.0, False, set[str]()
    for part, finder in finders(profile):
        if part.recording.version == 1:
            raise GdbprofError(
                f"{part.recording.path} is in format 1, which lacks the data that --stalls needs.",
                "Record again.",
            )
        for kind, lane, start, seconds, samples, state, stack, cpu_wait in finder.find():
            who = lane.source, lane.process.pid, lane.tid, lane.name
            when = part.delay + start, seconds
            found.append(StallEvent(kind, *who, *when, samples, state, cpu_wait, stack))
        period, has_loop = max(period, part.facts.period), has_loop or finder.has_loop
        runs.add(part.name)
    found.sort(key=lambda stall: -stall.seconds)
    return Stalls(profile.display.stall, 2 * period, has_loop, len(runs), found)
