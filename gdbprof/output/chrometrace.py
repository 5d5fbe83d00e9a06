"""The Trace Event format, for Perfetto and chrome://tracing. A frame's time is drawn as slices.

Slices lie on the run's real clock. A sample lasts until its thread's sample of the next tick, or
for its weight if there is none. Each slice gives the weight of its samples, in ticks.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import BinaryIO

from gdbprof.analysis.lanes import Lane
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.tree import CallTree
from gdbprof.output import memory_trace
from gdbprof.output.text import printable
from gdbprof.output.timeline import Track, runs, side_by_side

_SPARE_IDS = 1 << 22  # above every pid that Linux gives


class _Ids:
    """Give out unique ids. A pid or tid is kept unless an exec or another host has taken it."""

    def __init__(self) -> None:
        self._taken: set[int] = set()

    def new(self, wanted: int) -> int:
        given = _SPARE_IDS + len(self._taken) if wanted in self._taken else wanted
        self._taken.add(given)
        return given


def write(profile: Profile, out: BinaryIO) -> None:
    out.write(b'{"displayTimeUnit": "ms", "traceEvents": [')
    events = memory_trace.events(profile) if profile.selection.memory else _events(profile)
    separator = "\n"
    while chunk := list(islice(events, 256)):
        out.write((separator + ",\n".join(chunk)).encode())
        separator = ",\n"
    out.write(b"\n]}\n")


def _events(profile: Profile) -> Iterator[str]:
    tree, pids, tids = profile.tree, _Ids(), _Ids()

    @cache
    def named(label_id: int) -> str:
        label = tree.labels[label_id]
        return f'{{"name":{json.dumps(printable(label.text))},"cat":"{label.kind.value}","ph":"B"'

    for part, tracks in runs(profile):
        period = max(1, round(1e6 * part.unit))
        processes: dict[tuple[int, str], int] = {}
        for lane, title, track in _titled_tracks(tracks):
            key = lane.process.pid, lane.process.command
            if key not in processes:
                processes[key] = pids.new(lane.process.pid)
                source = f"{lane.source}: " if profile.catalog.has_runs else ""
                yield _name("process_name", processes[key], 0, source + lane.process.command)
            pid, tid = processes[key], tids.new(lane.tid)
            yield _name("thread_name", pid, tid, title)
            changes = _changes(track, period, part.scale, lane.suspended)
            yield from _slices(tree, changes, named, f',"pid":{pid},"tid":{tid},"ts":')


def _titled_tracks(tracks: dict[Lane, Track]) -> Iterator[tuple[Lane, str, Track]]:
    # Threads go first, so that they are the ones to keep their ids.
    for lane, track in sorted(tracks.items(), key=lambda item: item[0].suspended):
        if lane.suspended:
            for number, dealt in enumerate(side_by_side(track), 1):
                yield lane, f"{lane.title} {number}", dealt
        else:
            yield lane, lane.name or lane.title, track


def _name(kind: str, pid: int, tid: int, name: str) -> str:
    arguments = {"name": printable(name)}
    return json.dumps({"name": kind, "ph": "M", "pid": pid, "tid": tid, "args": arguments})


def _slices(
    tree: CallTree,
    changes: Iterator[tuple[int, int, int]],
    named: Callable[[int], str],
    at: str,
) -> Iterator[str]:
    """The events at each change of stack, as one piece of text."""
    parents, label_ids = tree.parents, tree.label_ids
    top = 0  # the node of the innermost open slice
    opened: list[int] = []  # for each open slice, the weight of the samples before it
    for time, index, node in changes:
        when, common, events, begun = f"{at}{time}", node, [], []
        end, since = "", -1
        while common != top:  # of two different nodes, the higher is no ancestor of the other
            if common > top:
                begun.append(named(label_ids[common]))
                common = parents[common]
                continue
            if (began := opened.pop()) != since:  # slices that began together end alike
                since = began
                end = f'{{"ph":"E"{when},"args":{{"samples":{index - since}}}}}'
            events.append(end)
            top = parents[top]
        if begun:
            events.append(f"{when}}},\n".join(reversed(begun)) + when + "}")
            opened += [index] * len(begun)
        top = node
        yield ",\n".join(events)


def _changes(
    track: Track, period: int, scale: int, is_suspended: bool
) -> Iterator[tuple[int, int, int]]:
    """The time, the weight of the samples before it, and the stack from then on (0 in a gap)."""
    last_time, last_tick, last_node, last_span, before = -1, 0, 0, 1, 0
    for stored_time, tick, node, weight in zip(*track, strict=True):
        time = max(stored_time, last_time + 1)
        span = scale if is_suspended else weight  # a task's weight is also for others beside it
        end = last_time + last_span * period
        if last_node and (tick - last_tick) * scale >= last_span + span and time > end:
            yield end, before, 0
            last_node = 0
        if node != last_node:
            yield time, before, node
        last_time, last_tick, last_node, last_span = time, tick, node, span
        before += weight
    yield last_time + last_span * period, before, 0
