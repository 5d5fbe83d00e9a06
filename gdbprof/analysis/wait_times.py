"""The answer to `--waits`: for what did threads wait, at which lines, and because of whom?"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gdbprof.analysis.display import Label, label_of
from gdbprof.analysis.lock_holders import Holding, can_be_held
from gdbprof.analysis.my_lines import LineAttributor, MyLines
from gdbprof.analysis.profile import Part, Profile
from gdbprof.analysis.thread_states import ThreadStates, in_words
from gdbprof.analysis.wait_objects import Waiting, WaitObject
from gdbprof.analysis.wait_sites import Site


class WaitingLine(NamedTuple):
    frame: Label | None  # the user's; None if the stack has none of the user's code
    calls: tuple[str, ...]  # the first call out of that code, and the one into the last package
    seconds: float


class HolderActivity(NamedTuple):
    """What the threads that held a lock were doing. `seconds` are those that others waited."""

    threads: list[str]
    frame: Label | None  # the user's line, or else the innermost Python frame
    calls: tuple[str, ...]
    doing: str
    is_inferred: bool
    seconds: float


class Waited(NamedTuple):
    title: str
    kind: str
    name: str
    via: str
    seconds: float
    share: float  # of all the waiting
    inferred: float  # of those seconds, the ones whose object is inferred from other samples
    lines: list[WaitingLine]
    holders: list[HolderActivity]
    holder_unknown: float  # seconds for which no holder was found, if it is a kind that has one


class WaitTimes(NamedTuple):
    seconds: float
    has_sleepers: bool  # false if a recording was made without --idle
    has_objects: bool  # false if one is too old to say what its waits were for
    has_tasks: bool  # the seconds include those of suspended tasks
    objects: list[Waited]


_Place = tuple[Label | None, tuple[str, ...]]


@dataclass(slots=True)
class _Sums:
    inferred: float = 0.0
    unknown: float = 0.0
    lines: defaultdict[_Place, float] = field(default_factory=lambda: defaultdict(float))
    holders: defaultdict[tuple[_Place, str, bool], defaultdict[str, float]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(float))
    )


def of_waiters(profile: Profile) -> Profile:
    return profile.variant(replace(profile.selection, waits=True, idle=True))


def wait_times(profile: Profile) -> WaitTimes:
    """Add up the waits by object. The profile's selection must ask for waits."""
    sums: defaultdict[WaitObject, _Sums] = defaultdict(_Sums)
    runs, has_tasks = [], False
    plain = profile.variant(function=False, nolineno=False)
    for part in plain.parts():
        runs.append(part.facts)
        has_tasks |= part.has_tasks
        _add(part, plain, sums)
    whole = sum(sum(each.lines.values()) for each in sums.values())
    objects = [_waited(found, own, whole) for found, own in sums.items()]
    objects.sort(key=lambda each: (-each.seconds, each.title))
    has_objects = all(run.waits or not run.idle for run in runs)
    return WaitTimes(whole, all(run.idle for run in runs), has_objects, has_tasks, objects)


def _add(part: Part, profile: Profile, sums: defaultdict[WaitObject, _Sums]) -> None:
    recording, objects = part.recording, part.wait_objects
    weights: Counter[tuple[int, int, Holding | None]] = Counter()
    waits: dict[tuple[int, int], Waiting] = {}
    for batch in part.batches():
        samples = batch.statuses, batch.merges, batch.threads, batch.ticks, batch.weights
        for status, merge, thread, tick, weight in zip(*samples, strict=True):
            if (waiting := waits.get((status, merge))) is None:
                waiting = waits[status, merge] = objects.of(status, merge)
            is_held = can_be_held(waiting.object.kind)
            holding = part.lock_holders.of(waiting, thread, tick) if is_held else None
            weights[status, merge, holding] += weight
    attributor = LineAttributor(MyLines(profile.display, profile.selection), part)
    states = ThreadStates(part, attributor)

    def place(site: Site, or_waiter: bool = False) -> _Place:
        if or_waiter and site.waiter and not site.line:
            return label_of(site.waiter, profile.display), ()  # the site's calls lie above it
        return site.line and label_of(site.line, profile.display), site.calls

    for (status, merge, holding), weight in weights.items():
        waiting, seconds = waits[status, merge], weight * part.unit
        own = sums[waiting.object]
        own.lines[place(waiting.site)] += seconds
        own.inferred += seconds * waiting.is_inferred
        if holding:
            site = objects.site(recording.merges.stacks[holding.merge])
            doing = states.of(holding.status, holding.merge)
            holder = recording.threads[holding.thread]
            key = place(site, or_waiter=True), in_words(doing), holding.is_inferred
            own.holders[key][holder.name or f"thread {holder.tid}"] += seconds
        elif can_be_held(waiting.object.kind):
            own.unknown += seconds
    attributor.close()


def _waited(found: WaitObject, own: _Sums, whole: float) -> Waited:
    lines = [WaitingLine(*place, seconds) for place, seconds in own.lines.items()]
    holders = [
        HolderActivity(sorted(threads), *place, doing, is_inferred, sum(threads.values()))
        for (place, doing, is_inferred), threads in own.holders.items()
    ]
    seconds = sum(own.lines.values())
    return Waited(
        found.title,
        *found,
        seconds,
        seconds / whole,
        own.inferred,
        sorted(lines, key=lambda each: -each.seconds),
        sorted(holders, key=lambda each: -each.seconds),
        own.unknown,
    )
