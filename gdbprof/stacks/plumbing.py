"""Mark the frames that are plumbing only because of what stands around them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from gdbprof.model.frames import Frame, Kind, Merge, NativeStack, Piece, PythonStack, Role, Stage
from gdbprof.stacks.bindings import fold_dispatch
from gdbprof.stacks.merge import merge

_STARTER = re.compile(r"/(?:(?:libc|libpthread|ld-musl)[-.][^/]*|python[\d.]*[dmtu]*(?:-dbg)?)$")
_JIT_ENTRY = "_PyJIT_Entry"  # from 3.15 it stands between the loop and a trace
_OPENMP = re.compile(r"/lib[gi]?omp[^/]*$")


def tidy_merge(native: NativeStack, python: PythonStack, collecting: bool) -> Merge:
    merged = merge(without_traces(native), python, collecting)
    return merged._replace(frames=tidy(merged.frames, pieces_in(native)))


def without_traces(native: NativeStack) -> NativeStack:
    """Hide nameless code that the loop has called: it is CPython's JIT, running a Python line."""
    frames, is_in_loop = list(native.frames), False
    for index, frame in enumerate(frames):
        location = frame.location
        if is_in_loop and location.role is Role.GENERATED:
            hidden = tuple(each._replace(plumbing=True) for each in location.frames)
            frames[index] = frame._replace(location=location._replace(frames=hidden))
        elif not (is_in_loop and any(each.name == _JIT_ENTRY for each in location.frames)):
            is_in_loop = location.role is Role.LOOP
    return native._replace(frames=tuple(frames))


def pieces_in(native: NativeStack) -> dict[Frame, Piece]:
    return {
        frame: piece
        for location, _, _, _ in native.frames
        if location.pieces
        for frame, piece in zip(location.frames, location.pieces, strict=False)
        if piece
    }


def tidy(frames: Sequence[Frame], pieces: Mapping[Frame, Piece]) -> tuple[Frame, ...]:
    shown = fold_dispatch(_hide_start(list(frames)))
    return tuple(_fold_calls(shown, pieces) if pieces else shown)


def _hide_start(frames: list[Frame]) -> list[Frame]:
    """Hide the frames by which the C library and python's `main` reach the interpreter."""
    last = 0
    for index, frame in enumerate(frames):
        if frame.plumbing:
            last = index
        elif frame.kind is not Kind.NATIVE or not _STARTER.search(frame.library):
            break
    frames[:last] = [frame._replace(plumbing=True) for frame in frames[:last]]
    return frames


def _fold_calls(frames: list[Frame], pieces: Mapping[Frame, Piece]) -> list[Frame]:
    """Of the C functions that one call passes through, show the last: it has the line."""
    shown = [index for index, frame in enumerate(frames) if not frame.plumbing]
    for position, index in enumerate(shown):
        frame, first = frames[index], position - 1
        if not frame.library:
            continue
        if frame in pieces and pieces[frame].stage is Stage.REGION:
            while first > 0 and _OPENMP.search(frames[shown[first]].library):
                first -= 1
        if first >= 0 and _continues(frames[shown[first]], frame, pieces):
            for hidden in shown[first:position]:
                frames[hidden] = frames[hidden]._replace(plumbing=True)
    return frames


def _continues(caller: Frame, callee: Frame, pieces: Mapping[Frame, Piece]) -> bool:
    """True if the callee is a later piece of the same call, and not a recursion."""
    if caller.name != callee.name or caller.library != callee.library:
        return False
    outer, inner = (pieces.get(frame) or Piece(frame.full_name) for frame in (caller, callee))
    if inner.is_split and not outer.is_split:
        return True
    return outer.function == inner.function and outer.stage < inner.stage
