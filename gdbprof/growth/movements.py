"""Split the changes of a process's resident size into sampled faults, other rises, and falls.

A sampled fault stands for one small page for each fault since the previous sample. The resident
size is the control: what it gained beyond that came in huge pages or was filled by the kernel,
and what it lacks was freed.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from gdbprof.growth.account import Backing
from gdbprof.model.growth import Page, Resident, Touch

# Bytes by which the resident size may stray from the sampled faults before that means anything.
# The kernel's counters lag on each CPU, and each thread has faults that are not yet sampled.
_NOISE = 1 << 20


class Sampled(NamedTuple):
    """Growth that a sampled fault stands for."""

    time: float
    size: int
    touch: int


class Rise(NamedTuple):
    """Growth that no sampled fault stands for."""

    time: float
    size: int
    next_touch: int  # the index of the first touch that is not earlier; it may be past the last
    is_undone: bool = False  # the size fell again before that touch
    follows_fall: bool = False  # the size had fallen since the touch before


class Fall(NamedTuple):
    time: float
    size: int
    next_touch: int


Movement = Sampled | Rise | Fall


def in_order(readings: Sequence[Resident], touches: Sequence[Touch]) -> list[Resident | Touch]:
    found: list[Resident | Touch] = [*readings, *touches]
    return sorted(found, key=lambda each: each.time)


def level(seen: Resident | Touch, backing: Backing) -> int:
    if backing is Backing.ANONYMOUS:
        return seen.anonymous
    return seen.mapped if isinstance(seen, Touch) else seen.file + seen.shared


def movements(
    readings: Sequence[Resident], touches: Sequence[Touch], copied: Sequence[int], backing: Backing
) -> Iterator[Movement]:
    """Both lists are of one process, in the order of time. `copied` is from `copies`."""
    noise = _NOISE if any(touch.timing.is_of_fault for touch in touches) else 0
    resident, unexplained, index, band, time = None, 0, 0, noise, 0.0
    has_fallen = False
    for seen in in_order(readings, touches):
        now, sampled = level(seen, backing), 0
        if resident is None:
            resident = now
        elif isinstance(seen, Touch) and seen.timing.is_of_fault:
            is_ours = (seen.page is Page.MAPPED) == (backing is Backing.MAPPED)
            sampled, band = (seen.faulted - copied[index]) * is_ours, max(noise, seen.faulted)
        change, resident = now - resident - sampled, now
        if change < -band and unexplained > band:
            yield Rise(time, unexplained, index, is_undone=True)
            unexplained = 0
        time, unexplained = seen.time, unexplained + change
        # The reading after a fall includes growth that the next sampled fault also stands for,
        # so the fall was larger by as much.
        if unexplained < (0 if has_fallen and sampled else -band):
            yield Fall(time, -unexplained, index)
            unexplained, has_fallen = 0, True
        if isinstance(seen, Touch):
            if unexplained > band:
                yield Rise(time, unexplained, index, follows_fall=has_fallen)
                unexplained = 0
            if sampled:
                yield Sampled(time, sampled, index)
            index, has_fallen = index + 1, False
    if unexplained > band:
        yield Rise(time, unexplained, index)


def copies(readings: Sequence[Resident], touches: Sequence[Touch]) -> list[int]:
    """For each touch of a forked process, the bytes of its faults that copied inherited pages.

    Such a fault leaves the resident size as it is. So does a fault on memory that is freed again
    at once, which is why copies count only as far as the inherited memory has really shrunk.
    """
    found = [0] * len(touches)
    measured = [(each.time, each.inherited) for each in readings if each.inherited is not None]
    times = [touch.time for touch in touches]
    for (start, before), (end, after) in pairwise([*measured, (float("inf"), 0)]):
        window = range(bisect.bisect(times, start), bisect.bisect(times, end))
        suspects = {i: size for i in window if (size := _maybe_copied(touches, i))}
        if not suspects:
            continue
        shrunk = before - after
        if all(touches[i].page is Page.REWRITTEN for i in suspects):
            shrunk += 2 * max(suspects.values()) * (shrunk > 0)  # for the sampling error
        elif end == float("inf"):
            continue
        share = min(max(shrunk, 0) / sum(suspects.values()), 1.0)
        for i, size in suspects.items():
            found[i] = round(size * share)
    return found


def _maybe_copied(touches: Sequence[Touch], index: int) -> int:
    touch, before = touches[index], touches[max(index - 1, 0)]
    if touch.page is not Page.UNKNOWN:
        return touch.faulted if touch.page is Page.REWRITTEN else 0
    rise = touch.anonymous + touch.mapped - before.anonymous - before.mapped
    return max(touch.faulted - max(rise, 0), 0)
