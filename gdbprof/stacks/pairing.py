"""Find the native frame that is executing each run of Python frames.

Each run of the interpreter loop leaves an anchor on the C stack. The native frame whose extent
holds that address is the one executing the run. Before 3.11 there is no such object, and the
proof is that the loop's frame holds the address of the Python frame.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gdbprof.model.frames import NativeFrame, NativeStack, Proof, PythonStack, Reason, Role, Run

Hosts = list[int | None]  # for each run, the index of its native frame


class Pairing(NamedTuple):
    hosts: Hosts
    doubt: Reason | None = None  # NO_ANCHOR if paired by order, STACKS_DISAGREE if not at all


def loops_of(native: NativeStack) -> list[int]:
    return [index for index, frame in enumerate(native.frames) if frame.location.role is Role.LOOP]


def pair(native: NativeStack, python: PythonStack) -> Pairing:
    loops, runs = loops_of(native), python.runs
    hosts = None
    if python.proof is Proof.EXTENT:
        hosts = _by_extent(native.frames, runs)
        if _is_consistent(hosts, native, python, loops):
            return Pairing(hosts)
        if any(host is not None for host in hosts):  # addresses contradict the order
            return Pairing([None] * len(runs), Reason.STACKS_DISAGREE)
    elif python.proof is Proof.HELD:
        hosts = _by_holding(native, python, loops)
        if hosts is not None:
            return Pairing(hosts)
    if not native.cut and not python.damage and len(loops) == sum(not run.idle for run in runs):
        in_order = iter(loops)
        return Pairing([None if run.idle else next(in_order) for run in runs], Reason.NO_ANCHOR)
    return Pairing([None] * len(runs), Reason.STACKS_DISAGREE if runs or loops else None)


def _by_extent(frames: Sequence[NativeFrame], runs: Sequence[Run]) -> Hosts:
    hosts: Hosts = []
    lowest = min((frame.sp for frame in frames), default=0)
    highest = max((frame.cfa for frame in frames), default=0)
    first = 0
    for anchor, _, idle in runs:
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


def _is_consistent(
    hosts: Hosts, native: NativeStack, python: PythonStack, loops: list[int]
) -> bool:
    """Every run has its frame and every loop its run, but for what a cut has taken."""
    executing = [host for host, run in zip(hosts, python.runs, strict=True) if not run.idle]
    placed = [host for host in executing if host is not None]
    lost = len(executing) - len(placed)
    if lost and (not native.cut or executing[lost:] != placed):
        return False
    if any(
        native.frames[host].location.role not in (Role.LOOP, Role.INTERPRETER) for host in placed
    ):
        return False
    # The innermost loop may be in its prologue or epilogue, with no frame linked in.
    empty = set(loops) - set(placed)
    if loops and loops[-1] > max(placed, default=-1):
        empty.discard(loops[-1])
    if native.cut:
        empty.discard(0)  # the extent of the frame at a cut is not known
    if python.damage:
        return all(loop < min(placed, default=len(native.frames)) for loop in empty)
    return not empty


def _by_holding(native: NativeStack, python: PythonStack, loops: list[int]) -> Hosts | None:
    """Pair in order from the root, and take the result only if each loop holds its frame."""
    runs = python.runs
    if native.cut:
        loops = [loop for loop in loops if native.frames[loop].cfa > native.frames[loop].sp]
    executing = [index for index, run in enumerate(runs) if not run.idle]
    surplus = len(loops) - len(executing)
    # What a cut has taken from the root of either stack; the innermost loop may have no frame.
    trials = [(0, 0)]
    if native.cut:
        trials += [(lost, 0) for lost in (-surplus, 1 - surplus) if 0 < lost <= len(executing)]
    if python.damage:
        trials += [(0, lost) for lost in (surplus, surplus - 1) if lost > 0]
    for lost_runs, lost_loops in trials:
        first = executing[lost_runs - 1] + 1 if lost_runs else 0
        hosts = _held_in_order(native.frames, runs[first:], loops[lost_loops:])
        if hosts is not None:
            return [*[None] * first, *hosts]
    return None


def _held_in_order(
    frames: Sequence[NativeFrame], runs: Sequence[Run], loops: list[int]
) -> Hosts | None:
    surplus = len(loops) - sum(not run.idle for run in runs)
    hosts: Hosts = []
    taken = 0
    for anchor, _, idle in runs:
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
