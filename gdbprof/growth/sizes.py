"""How much resident memory each process had: at first, at its peak, and at its end."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gdbprof.model.frames import Kind
from gdbprof.model.growth import Resident
from gdbprof.recording.reader import RecordingReader

_LONGEST_GAP = 1.5  # periods between two ticks


class Size(NamedTuple):
    """One process's resident memory over a stretch of time, in bytes."""

    first: Resident
    last: Resident
    peak: int
    peak_time: float


def readings_by_process(recording: RecordingReader) -> dict[int, list[Resident]]:
    found: dict[int, list[Resident]] = {}
    for reading in sorted(recording.readings(), key=lambda each: each.time):
        found.setdefault(reading.pid, []).append(reading)
    return found


def size_of(readings: Sequence[Resident], start: float = 0.0, end: float = math.inf) -> Size | None:
    """A process's size from `start` to `end`. None if it was not seen alive in that time."""
    earlier = [each for each in readings if each.time <= start][-1:]
    within = [r for r in (*earlier, *(r for r in readings if start < r.time <= end)) if r.total]
    if not within:
        return None
    highest = max(within, key=lambda each: each.total)
    peak, when = highest.total, highest.time
    # The kernel's own mark shows a peak between two readings, if that was a new record.
    for before, after in pairwise(within):
        if after.peak > max(before.peak, peak):
            peak, when = after.peak, after.time
    return Size(within[0], within[-1], peak, max(when, start))


def shutdowns(recording: RecordingReader, readings: dict[int, list[Resident]]) -> dict[int, float]:
    """For each process that exited, the last moment known to come before its shutdown.

    CPython frees most objects while it shuts down, so what is resident after that says nothing
    about the program. Shutdown shows as the main thread running on without Python frames.
    """
    exits = {pid: each[-1].time for pid, each in readings.items() if not each[-1].total}
    if not exits:
        return {}
    has_python = _merges_with_python(recording)
    in_python = dict.fromkeys(exits, 0.0)
    bare: dict[int, list[float]] = {pid: [] for pid in exits}
    main = {
        number: thread.tid
        for number, thread in recording.threads.items()
        if thread.tid == thread.process.pid and thread.tid in exits
    }

    def see(time: float, thread: int, merge: int) -> None:
        if pid := main.get(thread):
            if has_python[merge]:
                in_python[pid] = max(in_python[pid], time)
                bare[pid][:] = [each for each in bare[pid] if each > time]
            elif len(bare[pid]) < 100:
                bare[pid].append(time)

    for page in recording.columns():
        for time, thread, merge in zip(page.times, page.threads, page.merges, strict=True):
            see(time / 1e6, thread, merge)
    for thread, _, merge, touch in recording.touches():
        if has_python[merge]:
            see(touch.time, thread, merge)
    gap, found = _LONGEST_GAP * recording.facts.period, {}
    for pid, ended in exits.items():
        # A program that embeds Python may have no Python frames in its main thread at any time.
        began = min([ended, *bare[pid]]) if in_python[pid] else ended
        is_killed = pid == next(iter(readings)) and (recording.facts.exit_code or 0) < 0
        found[pid] = ended - 1e-6 if is_killed else max(in_python[pid], began - gap)
        found[pid] = max(found[pid], readings[pid][0].time)
    return found


def _merges_with_python(recording: RecordingReader) -> list[bool]:
    """By id, whether a merged stack has Python frames that are not part of the shutdown."""
    parents, frame_ids, frames = recording.tree
    python, finalizing = bytearray(1), bytearray(1)
    for parent, frame_id in zip(parents[1:], frame_ids[1:], strict=True):
        frame = frames[frame_id]
        python.append(python[parent] or frame.kind is Kind.PYTHON)
        finalizing.append(finalizing[parent] or frame.name in ("Py_FinalizeEx", "_Py_Finalize"))
    return [bool(python[stack] and not finalizing[stack]) for stack in recording.merges.stacks]
