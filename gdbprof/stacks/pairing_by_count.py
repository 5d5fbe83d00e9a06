"""What pairing by count, as fast samplers do it, would make of two stacks.

They give the first group of Python frames to the first native frame that is named like the
interpreter loop, the second to the second, and so on.
"""

from __future__ import annotations

from typing import NamedTuple

from gdbprof.model.frames import LOOP_NAMES, Frame, Merge, NativeStack, Proof, PythonStack, Role


class Miscount(NamedTuple):
    frame: Frame  # the first at which the pairing goes wrong
    cause: str


def miscount(native: NativeStack, python: PythonStack, merged: Merge) -> Miscount | None:
    """Where pairing by count goes wrong. None if it gives the same pairs as the merge did."""
    groups = [group for group in python.runs if group.frames]
    hosts = [host for host, group in zip(merged.hosts, python.runs, strict=True) if group.frames]
    if not native.frames:
        return None
    if native.cut and groups and hosts[0] is None:
        return Miscount(
            groups[0].frames[0],
            "the native stack is cut, so there are fewer loop frames than groups of Python frames",
        )
    named = [
        index
        for index, frame in enumerate(native.frames)
        if frame.location.frames and frame.location.frames[0].name in LOOP_NAMES
    ]
    counted = iter(named)
    for group, host in zip(groups, hosts, strict=True):
        if group.idle and host is None:
            if python.proof is Proof.HELD:
                return Miscount(group.frames[0], "it is linked in, but no loop frame is running it")
            continue  # it goes with its caller's group
        paired = next(counted, None)
        if host is None and paired is not None:
            continue  # the merge could not tell either
        if paired != host or host is None:
            return Miscount(group.frames[0], _shift(native, host, paired))
    if (extra := next(counted, None)) is not None:
        return Miscount(
            native.frames[extra].location.frames[0],
            "this loop frame has no Python frame: it is just being entered or left",
        )
    if native.in_greenlet and groups:
        return Miscount(
            groups[0].frames[0],
            "it starts a greenlet, above which the C stack holds other greenlets' loop frames "
            "or stale bytes, and a sampler that unwinds into them counts too many",
        )
    return None


def _shift(native: NativeStack, host: int | None, paired: int | None) -> str:
    if host is None:
        return "no loop frame is left for it"
    if paired is not None and paired < host:
        if native.frames[paired].location.role is Role.LOOP:
            return "an earlier loop frame runs no Python frame, which shifts all after it"
        return "a wrapper named like the loop comes before its loop, and is counted too"
    name = (
        native.frames[host].location.frames[0].name if native.frames[host].location.frames else "?"
    )
    return f"its loop runs in `{name}`, which is not named like the loop and is not counted"
