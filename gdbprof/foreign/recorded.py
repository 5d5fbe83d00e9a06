"""One of our own recordings, in the shape that other profilers' files are read into."""

from __future__ import annotations

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gdbprof.foreign.weighted import Clock, Mass, Stack, Stacks, Weighted
from gdbprof.frames import Frame, Kind
from gdbprof.recording.reader import Recording, open_recording
from gdbprof.samples import State

_OPEN_TICKS = 2000


class _Seen(NamedTuple):
    time: float
    stack_id: int
    state: State


def read_recording(path: Path, turn_starts: Sequence[float] = ()) -> Weighted:
    """`turn_starts` are the times, on the recording's clock, at which slices of sampling began."""
    with open_recording(path) as recording:
        facts = recording.facts
        frame_of = cache(_plain_frame)

        @cache
        def stack_of(stack_id: int) -> Stack:
            return tuple(filter(None, map(frame_of, recording.stack(stack_id))))

        @cache
        def mass_of(stacks: Stacks, stack_id: int) -> Mass:
            return stacks.mass_of(stack_of(stack_id))

        def add(stacks: Stacks, tick: Iterable[_Seen]) -> None:
            stacks.add_tick([(mass_of(stacks, seen.stack_id), 1.0) for seen in tick])

        source = str(path)
        clocks = {Clock.CPU: Stacks(source)} | ({Clock.WALL: Stacks(source)} if facts.idle else {})
        turns = [Stacks(source) for _ in turn_starts]
        for group in _ticks(recording):
            tick = [seen for seen in group if seen.state is not State.SUSPENDED]
            running = [seen for seen in tick if seen.state is State.RUNNING]
            add(clocks[Clock.CPU], running)
            if facts.idle:
                add(clocks[Clock.WALL], tick)
            if turns and running:
                add(turns[max(bisect_right(turn_starts, running[0].time) - 1, 0)], running)

    profile = Weighted(source, "gdbprof", "gdbprof", clocks, facts.period, facts.duration or None)
    profile.dropped = facts.missed / max(facts.ticks + facts.missed, 1)
    profile.all_threads, profile.has_ticks, profile.turns = facts.native, True, turns
    if facts.tasks:
        profile.notes.append("its suspended tasks are left out, being no thread's stack")
    if not facts.complete:
        profile.notes.append("it is still being written, or its recorder was killed")
    return profile


def _ticks(recording: Recording) -> Iterator[list[_Seen]]:
    """The samples of each tick. They are written as they are resolved, and so may interleave."""
    stack_ids, statuses = recording.merges.stacks, recording.statuses
    pending: OrderedDict[int, list[_Seen]] = OrderedDict()
    for times, ticks, _, status_ids, merges, _ in recording.columns():
        for time, tick, status, merge in zip(times, ticks, status_ids, merges, strict=True):
            seen = _Seen(time / 1e6, stack_ids[merge], statuses[status].state)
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
    return Frame(frame.kind, frame.name, place, inlined=frame.inlined, plumbing=frame.plumbing)
