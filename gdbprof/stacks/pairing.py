"""Find the native frame that is executing each group of Python frames.

Each call of the interpreter loop leaves an anchor on the C stack. The native frame whose extent
holds that address is the one executing the group. Before 3.11 there is no such object, and the
proof is that the loop's frame holds the address of the Python frame.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from gdbprof.model.frames import (
    FrameGroup,
    NativeFrame,
    NativeStack,
    Proof,
    PythonStack,
    Reason,
    Role,
)

_LOADER = re.compile(r"/ld-linux[^/]*$")
Hosts = list[int | None]  # for each frame group, the index of its native frame


class Pairing(NamedTuple):
    hosts: Hosts
    doubt: Reason | None = None  # NO_ANCHOR if paired by order, STACKS_DISAGREE if not at all
    orphans: tuple[int, ...] = ()  # loops whose Python frames are missing


def loops_of(native: NativeStack) -> list[int]:
    return [index for index, frame in enumerate(native.frames) if frame.location.role is Role.LOOP]


def pair(native: NativeStack, python: PythonStack) -> Pairing:
    loops, groups = loops_of(native), python.runs
    hosts = None
    if python.proof is Proof.EXTENT:
        hosts = _by_extent(native.frames, groups)
        if _is_consistent(hosts, native, python):
            return _with_orphans(hosts, native, python, loops)
        if any(host is not None for host in hosts):  # addresses contradict the order
            return Pairing([None] * len(groups), Reason.STACKS_DISAGREE)
    elif python.proof is Proof.HELD:
        hosts = _by_holding(native, python, loops) if groups else []
        if hosts is not None:
            return _with_orphans(hosts, native, python, loops)
    if (
        not native.cut
        and not python.damage
        and len(loops) == sum(not group.idle for group in groups)
    ):
        in_order = iter(loops)
        return Pairing(
            [None if group.idle else next(in_order) for group in groups], Reason.NO_ANCHOR
        )
    return Pairing([None] * len(groups), Reason.STACKS_DISAGREE if groups or loops else None)


def settled(python: PythonStack, native: NativeStack) -> PythonStack:
    """Clear the doubt about an unbegun frame if its loop has called on: the link is then stored."""
    if not python.is_unbegun or native.cut or not (loops := loops_of(native)):
        return python
    callees = native.frames[loops[-1] + 1 :]
    has_called = len(callees) > 1 and all(frame.sp < frame.cfa for frame in callees)  # no signal
    return python._replace(damage=None, is_unbegun=False) if has_called else python


def unclaimed(python: PythonStack, native: NativeStack) -> PythonStack:
    """Flag a loop without Python frames, in a thread that lacks this Python's GIL.

    A loop without Python frames is then not in its prologue, but is some other Python's.
    """
    if python.runs or python.damage or not loops_of(native) or pair(native, python).orphans:
        return python
    return python._replace(damage=Reason.NO_THREAD_STATE)


def anchors_fit(native: NativeStack, python: PythonStack) -> bool:
    """True if a whole native stack has a frame for each frame group."""
    doubt = pair(native, python).doubt
    if doubt is Reason.NO_ANCHOR:
        return python.proof is Proof.NONE
    return doubt is not Reason.STACKS_DISAGREE or not python.runs


def _by_extent(frames: Sequence[NativeFrame], groups: Sequence[FrameGroup]) -> Hosts:
    hosts: Hosts = []
    lowest = min((frame.sp for frame in frames), default=0)
    highest = max((frame.cfa for frame in frames), default=0)
    first = 0
    for anchor, _, idle in groups:
        host = None
        if not idle and lowest <= anchor < highest:
            for index in range(first, len(frames)):
                if frames[index].sp <= anchor < frames[index].cfa:
                    host, first = index, index + 1
                    break
            else:
                first = len(frames)  # out of order: nothing after it can be trusted
        hosts.append(host)
    return hosts


def _is_consistent(hosts: Hosts, native: NativeStack, python: PythonStack) -> bool:
    """True if every frame group has its native frame, except those that a cut has taken."""
    executing = [host for host, group in zip(hosts, python.runs, strict=True) if not group.idle]
    placed = [host for host in executing if host is not None]
    lost = len(executing) - len(placed)
    if lost and (not native.cut or executing[lost:] != placed):
        return False
    roles = (native.frames[host].location.role for host in placed)
    return all(role in (Role.LOOP, Role.INTERPRETER) for role in roles)


def _with_orphans(
    hosts: Hosts, native: NativeStack, python: PythonStack, loops: list[int]
) -> Pairing:
    frames, placed = native.frames, {host for host in hosts if host is not None}
    if not (empty := [loop for loop in loops if loop not in placed]):
        return Pairing(hosts)
    spent = [group.anchor for group in python.runs if not group.frames]
    # A loop in another library than these is of a Python that is not being read.
    own = {frames[index].location.library for index in placed or empty}
    first = min(placed, default=len(frames))
    orphans = tuple(
        loop
        for loop in empty
        if not any(frames[loop].sp <= anchor < frames[loop].cfa for anchor in spent)
        and not (native.cut and loop == 0 and None in hosts)  # its extent is not known
        and not (python.damage and loop < first)  # the damage has its own marker
        and not (frames[loop].location.library in own and _may_be_in_prologue(frames[loop + 1 :]))
    )
    return Pairing(hosts, Reason.NO_THREAD_STATE if orphans else None, orphans)


def _may_be_in_prologue(callees: Sequence[NativeFrame]) -> bool:
    """True if a loop may be in its prologue or epilogue, where it calls only the interpreter."""
    for location, sp, cfa, _ in callees:
        if location.role is not Role.INTERPRETER:
            return sp == cfa or bool(_LOADER.search(location.library))  # a signal, or a lazy call
    return True


def _by_holding(native: NativeStack, python: PythonStack, loops: list[int]) -> Hosts | None:
    """Pair in order from the root, and take the result only if each loop holds its frame."""
    groups = python.runs
    if native.cut:
        loops = [loop for loop in loops if native.frames[loop].cfa > native.frames[loop].sp]
    executing = [index for index, group in enumerate(groups) if not group.idle]
    surplus = len(loops) - len(executing)
    # What a cut has taken from the root of either stack; the innermost loop may have no frame.
    trials = [(0, 0)]
    if native.cut:
        trials += [(lost, 0) for lost in (-surplus, 1 - surplus) if 0 < lost <= len(executing)]
    if python.damage:
        trials += [(0, lost) for lost in (surplus, surplus - 1) if lost > 0]
    for lost_groups, lost_loops in trials:
        first = executing[lost_groups - 1] + 1 if lost_groups else 0
        hosts = _held_in_order(native.frames, groups[first:], loops[lost_loops:])
        if hosts is not None:
            return [*[None] * first, *hosts]
    return None


def _held_in_order(
    frames: Sequence[NativeFrame], groups: Sequence[FrameGroup], loops: list[int]
) -> Hosts | None:
    surplus = len(loops) - sum(not group.idle for group in groups)
    hosts: Hosts = []
    taken = 0
    for anchor, _, idle in groups:
        is_held = taken < len(loops) and anchor in frames[loops[taken]].holds
        if idle and not (is_held and surplus > 0):
            hosts.append(None)
        elif is_held:
            hosts.append(loops[taken])
            taken += 1
            surplus -= idle
        else:
            return None
    return hosts if surplus <= 1 else None
