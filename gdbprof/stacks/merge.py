"""Put Python frames among native frames, and say how well the result is proven.

Whatever happens, every Python frame is kept once and in order, and each gap gets a marker.
"""

from __future__ import annotations

from collections import defaultdict

from gdbprof.model.frames import (
    GREENLET_MARKER,
    Frame,
    Merge,
    NativeStack,
    PythonStack,
    Quality,
    Reason,
    Role,
    marker,
)
from gdbprof.stacks.pairing import Hosts, loops_of, pair
from gdbprof.stacks.reasons import ACCOUNTS

MAX_DEPTH = 100_000  # frames; the middle of a deeper stack is cut out
COLLECTION = marker("garbage collection")
_LINKING = ("gen_throw", "_gen_throw", "gen_close", "gen_close_iter")


def gap(reason: Reason) -> Frame:
    return marker(ACCOUNTS[reason].gap)


def merge(
    native: NativeStack, python: PythonStack, collecting: bool = False, max_depth: int = MAX_DEPTH
) -> Merge:
    """`collecting` lets a frame of the collector be marked as a collection."""
    frames = [*python.parents]
    if native.in_greenlet or python.parents:
        frames.append(GREENLET_MARKER)
    hosts: Hosts = [None] * len(python.runs)
    doubt = None
    if native.frames:
        hosts, doubt = pair(native, python)
    if doubt is Reason.STACKS_DISAGREE and python.runs:
        frames += _side_by_side(native, python)
    else:
        frames += _interleave(native, python, hosts, doubt, collecting)
    frames += native.below
    reason = python.damage or native.cut or doubt
    if len(frames) > max_depth:
        frames[max_depth // 2 : -max_depth // 2] = [gap(Reason.TOO_DEEP)]
        reason = Reason.TOO_DEEP
    qualities = {None: Quality.EXACT, Reason.NO_ANCHOR: Quality.ORDERED}
    return Merge(tuple(frames), qualities.get(reason, Quality.PARTIAL), reason, tuple(hosts))


def _interleave(
    native: NativeStack, python: PythonStack, hosts: Hosts, doubt: Reason | None, collecting: bool
) -> list[Frame]:
    after: defaultdict[int, list[Frame]] = defaultdict(list)  # by native index; -1 is the root
    places = _places(native, python, hosts)
    if missing := python.damage or (doubt is Reason.STACKS_DISAGREE and Reason.BROKEN_PYTHON_STACK):
        after[places[0] if places else max(loops_of(native), default=-1)].append(gap(missing))
    for place, run in zip(places, python.runs, strict=True):
        after[place] += run.frames
    frames = after[-1]
    if native.cut:
        frames.append(gap(native.cut))
    for index, (location, _, _, _) in enumerate(native.frames):
        if collecting and location.role is Role.COLLECTOR:
            frames.append(COLLECTION)
            collecting = False
        frames += location.frames
        if index in after:
            frames += after[index]
    return frames


def _places(native: NativeStack, python: PythonStack, hosts: Hosts) -> list[int]:
    """The native frame after which each run goes, also for those that have no host."""
    places: list[int] = []
    before, idle = -1, 0
    for run, host in zip(python.runs, hosts, strict=True):
        if host is None and run.idle:
            idle += 1
            continue
        place = -1 if host is None else host  # a run above a cut goes before everything
        if idle:
            places += [_linked_at(native, before, place)] * idle
        places.append(place)
        before, idle = place, 0
    return places + [_linked_at(native, before, len(native.frames))] * idle if idle else places


def _linked_at(native: NativeStack, before: int, following: int) -> int:
    """Generators that throw() has linked in go below the C function that did so."""
    for index in range(before + 1, following):
        if any(frame.name in _LINKING for frame in native.frames[index].location.frames):
            return index
    return following - 1 if before < following < len(native.frames) else before


def _side_by_side(native: NativeStack, python: PythonStack) -> list[Frame]:
    """Only the native frames outside the outermost loop are known to come first."""
    outer = 0 if native.cut else min(loops_of(native), default=0)
    frames = [frame for each in native.frames[:outer] for frame in each.location.frames]
    frames += [gap(python.damage)] if python.damage else []
    frames += [frame for run in python.runs for frame in run.frames]
    frames.append(gap(Reason.STACKS_DISAGREE))
    frames += [gap(native.cut)] if native.cut else []
    return frames + [frame for each in native.frames[outer:] for frame in each.location.frames]
