"""Put Python frames among native frames, and say how well the result is proven.

Whatever happens, every Python frame is kept once and in order, and each gap gets a marker.
"""

from __future__ import annotations

import re
from collections import defaultdict

from gdbprof.model.frames import (
    GREENLET_MARKER,
    Frame,
    FrameGroup,
    Merge,
    NativeStack,
    PythonStack,
    Quality,
    Reason,
    Role,
    marker,
)
from gdbprof.stacks.pairing import Hosts, Pairing, loops_of, pair
from gdbprof.stacks.reasons import ACCOUNTS

MAX_DEPTH = 100_000  # frames; the middle of a deeper stack is cut out
COLLECTION = marker("garbage collection")
_LINKING = ("gen_throw", "_gen_throw", "gen_close", "gen_close_iter")


def gap(reason: Reason) -> Frame:
    return marker(ACCOUNTS[reason].gap)


def merge(
    native: NativeStack, python: PythonStack, collecting: bool = False, max_depth: int = MAX_DEPTH
) -> Merge:
    """Merge two stacks. With `collecting`, a frame of the collector is marked as a collection."""
    frames = [*python.parents]
    if native.in_greenlet or python.parents:
        frames.append(GREENLET_MARKER)
    pairing = pair(native, python) if native.frames else Pairing([None] * len(python.runs))
    hosts, doubt, _ = pairing
    if doubt is Reason.STACKS_DISAGREE and python.runs:
        frames += _side_by_side(native, python)
    else:
        places, unproven = _places(native, python, hosts)
        frames += _interleave(native, python, pairing, places, unproven, collecting)
        doubt = doubt or (Reason.STACKS_DISAGREE if unproven else None)
    frames += native.below
    reason = python.damage or native.cut or doubt
    if len(frames) > max_depth:
        frames[max_depth // 2 : -max_depth // 2] = [gap(Reason.TOO_DEEP)]
        reason = Reason.TOO_DEEP
    qualities = {None: Quality.EXACT, Reason.NO_ANCHOR: Quality.ORDERED}
    return Merge(tuple(frames), qualities.get(reason, Quality.PARTIAL), reason, tuple(hosts))


def _interleave(
    native: NativeStack,
    python: PythonStack,
    pairing: Pairing,
    places: list[int],
    unproven: set[int],
    collecting: bool,
) -> list[Frame]:
    after: defaultdict[int, list[Frame]] = defaultdict(list)  # by native index; -1 is the root
    _, doubt, orphans = pairing
    for loop in orphans:
        after[loop].append(gap(Reason.NO_THREAD_STATE))
    if missing := python.damage or (doubt is Reason.STACKS_DISAGREE and Reason.BROKEN_PYTHON_STACK):
        after[places[0] if places else max(loops_of(native), default=-1)].append(gap(missing))
    for place, group in zip(places, python.runs, strict=True):
        after[place] += group.frames
    for place in unproven:
        after[place].append(gap(Reason.STACKS_DISAGREE))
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


def _places(native: NativeStack, python: PythonStack, hosts: Hosts) -> tuple[list[int], set[int]]:
    """The native frame after which each frame group goes, and which places are not proven."""
    places: list[int] = []
    unproven: set[int] = set()
    before, idle = -1, list[FrameGroup]()
    for group, host in [*zip(python.runs, hosts, strict=True), (None, len(native.frames))]:
        if group and host is None and group.idle:
            idle.append(group)
            continue
        place = -1 if host is None else host  # a group above a cut goes before everything
        at, first = before, before + 1
        for each in idle:
            if each.is_compiled:
                at, is_proven = _compiled_at(native, each.frames[0], range(first, place), at)
                unproven |= set() if is_proven else {at}
                first = at + 1 if is_proven and _is_body(native, at, each.frames[0]) else first
            elif each.frames:
                at = max(at, _linked_at(native, before, place))
            places.append(at)
        places += [place] * bool(group)
        before, idle = place, []
    return places, unproven


def _is_body(native: NativeStack, index: int, frame: Frame) -> bool:
    name = re.escape(frame.name.strip("<>"))
    body = re.compile(rf".*\$\$\$[a-z]+__\d+_{name}(?:_context)?")
    return index >= 0 and any(body.fullmatch(f.name) for f in native.frames[index].location.frames)


def _compiled_at(native: NativeStack, frame: Frame, among: range, least: int) -> tuple[int, bool]:
    """Place a Nuitka frame after the C function of its name, and say whether that is proven.

    Without names, any of Nuitka's C frames may be the one. Which one does not matter, unless a
    frame that is shown lies between them.
    """
    among = among[1:] if among.start == 0 and not native.cut else among  # the program's `_start`
    own = [index for index in among if native.frames[index].location.role is Role.COMPILED]
    for index in own:
        if _is_body(native, index, frame):
            return max(index, least), True
    span = range(own[0], own[-1]) if own else among
    is_clear = all(f.plumbing for index in span for f in native.frames[index].location.frames)
    return max(own[0] if own else least, least), is_clear


def _linked_at(native: NativeStack, before: int, following: int) -> int:
    """Generators that throw() has linked in go below the C function that did so."""
    for index in range(before + 1, following):
        if any(frame.name in _LINKING for frame in native.frames[index].location.frames):
            return index
    return following - 1 if before < following < len(native.frames) else before


def _side_by_side(native: NativeStack, python: PythonStack) -> list[Frame]:
    """List stacks that disagree one after the other, below the frames outside the first loop."""
    outer = 0 if native.cut else min(loops_of(native), default=0)
    frames = [frame for each in native.frames[:outer] for frame in each.location.frames]
    frames += [gap(python.damage)] if python.damage else []
    frames += [frame for group in python.runs for frame in group.frames]
    frames.append(gap(Reason.STACKS_DISAGREE))
    frames += [gap(native.cut)] if native.cut else []
    return frames + [frame for each in native.frames[outer:] for frame in each.location.frames]
