"""Each lane's samples in the order of time."""

from __future__ import annotations

import operator
from array import array
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import count, groupby
from typing import NamedTuple

from gdbprof.analysis.lanes import Lane
from gdbprof.analysis.profile import Part, Profile

_LARGEST = (1 << 63) - 1  # a damaged recording may have any time


class Track(NamedTuple):
    times: array[int]  # microseconds on the profile's time axis
    ticks: array[int]
    nodes: array[int]
    weights: array[int]


def _empty_track() -> Track:
    return Track(array("q"), array("q"), array("i"), array("q"))


def runs(profile: Profile) -> Iterator[tuple[Part, dict[Lane, Track]]]:
    """Yield each run's last part and its tracks. A track spans all files of a rotated run."""
    left = Counter(entry.name for entry in profile.catalog.entries)
    pending: dict[str, dict[tuple[object, ...], tuple[Lane, Track]]] = {}
    for part in profile.parts():
        found = pending.setdefault(part.name, {})
        _add(part, found)
        left[part.name] -= 1
        if not left[part.name]:
            del pending[part.name]
            yield part, {lane: _in_order(track) for lane, track in found.values()}


def _add(part: Part, found: dict[tuple[object, ...], tuple[Lane, Track]]) -> None:
    delay, first_tick = round(part.delay * 1e6), round(part.delay * part.facts.rate)

    @cache
    def track_of(lane: Lane) -> Track:
        key = lane.process.pid, lane.process.command, lane.tid, lane.suspended
        earlier, track = found.get(key) or (lane, _empty_track())
        found[key] = lane if lane.name else earlier, track
        return track

    for batch in part.batches():
        for lane, time, tick, node, weight in zip(
            batch.lanes, batch.times, batch.ticks, batch.nodes, batch.weights, strict=True
        ):
            times, ticks, nodes, weights = track_of(lane)
            times.append(min(time + delay, _LARGEST))
            ticks.append(min(tick + first_tick, _LARGEST))
            nodes.append(node)
            weights.append(weight)


def _in_order(track: Track) -> Track:
    ticks = track.ticks
    if all(map(operator.le, ticks, ticks[1:])):
        return track
    order = sorted(range(len(ticks)), key=ticks.__getitem__)
    return Track(*(array(column.typecode, map(column.__getitem__, order)) for column in track))


def side_by_side(track: Track) -> list[Track]:
    """Spread suspended tasks, of which a tick has many, over tracks with one sample per tick.

    Tasks have no identity here, so a track keeps a stack for as long as that stack is seen.
    """
    dealt: list[Track] = []
    held: dict[int, list[int]] = {}  # for each node, the tracks that showed it at the last tick
    for tick, group in groupby(zip(*track, strict=True), key=operator.itemgetter(1)):
        samples = [
            (time, node, weight, held[node].pop() if held.get(node) else None)
            for time, _, node, weight in group
        ]
        free = _free_slots({slot for *_, slot in samples})
        held = {}
        for time, node, weight, kept in samples:
            slot = next(free) if kept is None else kept
            if slot == len(dealt):
                dealt.append(_empty_track())
            for column, value in zip(dealt[slot], (time, tick, node, weight), strict=True):
                column.append(value)
            held.setdefault(node, []).append(slot)
    return dealt


def _free_slots(taken: set[int | None]) -> Iterator[int]:
    return (slot for slot in count() if slot not in taken)
