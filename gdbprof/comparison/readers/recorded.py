"""One of our own recordings, in the shape that other profilers' files are read into."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gdbprof.comparison.profiles import Clock, ImportedProfile, Stack, Stacks, Totals
from gdbprof.model.frames import Frame, Kind
from gdbprof.model.samples import State, Status
from gdbprof.recording.reader import RecordingReader, open_recording

_OPEN_TICKS = 2000
_COUNTS: dict[Clock, Callable[[Status], bool]] = {
    Clock.RUNNING: lambda status: status.state is State.RUNNING,
    Clock.WALL: lambda status: status.state is not State.SUSPENDED,
    Clock.ON_CPU: lambda status: status.state is State.RUNNING and not status.waits_for_cpu,
    Clock.TASKS: lambda status: True,
}


class _Seen(NamedTuple):
    time: float
    stack_id: int
    status: Status
    weight: int


class Excerpt(NamedTuple):
    """The part of a recording that another profiler could see too."""

    pid: int
    spans: Sequence[tuple[float, float]]  # in order, on the recording's clock
    clock: Clock
    in_turns: bool

    def span_of(self, time: float) -> int | None:
        index = bisect_right(self.spans, (time, math.inf)) - 1
        return index if index >= 0 and time <= self.spans[index][1] else None


def read_recording(
    path: Path, excerpt: Excerpt | None = None, main_threads: bool = False
) -> ImportedProfile:
    with open_recording(path) as recording:
        facts = recording.facts
        frame_of = cache(_plain_frame)

        @cache
        def stack_of(stack_id: int) -> Stack:
            return tuple(filter(None, map(frame_of, recording.stack(stack_id))))

        @cache
        def totals_of(stacks: Stacks, stack_id: int) -> Totals:
            return stacks.totals_of(stack_of(stack_id))

        def add(stacks: Stacks, tick: Iterable[_Seen], clock: Clock) -> None:
            counted = (seen for seen in tick if _COUNTS[clock](seen.status))
            stacks.add_tick([(totals_of(stacks, seen.stack_id), seen.weight) for seen in counted])

        source = str(path)
        wanted = [excerpt.clock] if excerpt else _clocks_of(recording)
        clocks = {clock: Stacks(source) for clock in wanted}
        turns = [Stacks(source) for _ in excerpt.spans] if excerpt and excerpt.in_turns else []
        threads = {
            key
            for key, each in recording.threads.items()
            if not excerpt or each.process.pid == excerpt.pid
            if not main_threads or each.tid == each.process.pid
        }
        has_others = main_threads and len(threads) < len(recording.threads)
        for tick in _ticks(recording, threads):
            span = excerpt.span_of(tick[0].time) if excerpt else 0
            if span is not None:
                for clock, stacks in clocks.items():
                    add(stacks, tick, clock)
                    if turns:
                        add(turns[span], tick, clock)

    profile = ImportedProfile(
        source, "gdbprof", "gdbprof", clocks, recording.unit, facts.duration or None
    )
    profile.skipped = facts.missed / max(facts.ticks + facts.missed, 1)
    if profile.skipped >= 0.005:
        profile.notes.append(
            f"{profile.skipped:.0%} of its ticks were skipped, so it has fewer samples"
        )
    if has_others:
        profile.notes.append("only its main thread counts, as the other profile has one thread")
    profile.all_threads, profile.has_ticks, profile.turns = facts.native, True, turns
    if facts.tasks and Clock.TASKS not in clocks:
        profile.notes.append(
            "its suspended tasks are left out, since they are on no thread's stack"
        )
    if not facts.complete:
        profile.notes.append("it is still being written, or its recorder was killed")
    return profile


def _clocks_of(recording: RecordingReader) -> list[Clock]:
    facts = recording.facts
    has = {
        Clock.RUNNING: True,
        Clock.WALL: facts.idle,
        Clock.ON_CPU: any(status.waits_for_cpu for status in recording.statuses.values()),
        Clock.TASKS: facts.idle and facts.tasks,
    }
    return [clock for clock in has if has[clock]]


def _ticks(recording: RecordingReader, threads: set[int]) -> Iterator[list[_Seen]]:
    """The samples of each tick. They are written as they are resolved, and so may interleave."""
    stack_ids, statuses = recording.merges.stacks, recording.statuses
    pending: OrderedDict[int, list[_Seen]] = OrderedDict()
    for columns in recording.columns():
        for time, tick, thread, status, merge, _, weight in zip(*columns, strict=True):
            if thread not in threads:
                continue
            seen = _Seen(time / 1e6, stack_ids[merge], statuses[status], weight)
            pending.setdefault(tick, []).append(seen)
            if len(pending) > _OPEN_TICKS:
                yield pending.popitem(last=False)[1]
    yield from pending.values()


def _plain_frame(frame: Frame) -> Frame | None:
    if frame.kind is Kind.MARKER:
        return None
    if frame.kind is Kind.PYTHON:
        return Frame(Kind.PYTHON, frame.full_name or frame.name, frame.file)
    place = frame.file or frame.library
    line = frame.line if frame.kind is Kind.CYTHON else 0
    return Frame(
        frame.kind, frame.name, place, line, inlined=frame.inlined, plumbing=frame.plumbing
    )
