"""Mark the frames that are plumbing only because of what stands around them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gdbprof.model.frames import Frame, Kind
from gdbprof.symbols.names.compiled import Stage, stage_of

_STARTER = re.compile(r"/(?:(?:libc|libpthread|ld-musl)[-.][^/]*|python[\d.]*[dmtu]*(?:-dbg)?)$")
_OPENMP = re.compile(r"/lib[gi]?omp[^/]*$")
_PART = re.compile(r"(.*?)(?:\.part\.\d+| \[clone \.part\.\d+\])")


def tidy(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    return tuple(_fold_calls(_hide_start(list(frames))))


def _hide_start(frames: list[Frame]) -> list[Frame]:
    """How the C library and python's `main` got to the interpreter is of no interest."""
    last = 0
    for index, frame in enumerate(frames):
        if frame.plumbing:
            last = index
        elif frame.kind is not Kind.NATIVE or not _STARTER.search(frame.library):
            break
    frames[:last] = [frame._replace(plumbing=True) for frame in frames[:last]]
    return frames


def _fold_calls(frames: list[Frame]) -> list[Frame]:
    """Of the C functions that one call passes through, show the last: it has the line."""
    shown = [index for index, frame in enumerate(frames) if not frame.plumbing]
    for position, index in enumerate(shown):
        frame, first = frames[index], position - 1
        if not frame.library:
            continue
        if frame.kind is Kind.CYTHON and frame.full_name.endswith(Stage.REGION.value):
            while first > 0 and _OPENMP.search(frames[shown[first]].library):
                first -= 1
        if first >= 0 and _continues(frames[shown[first]], frame):
            for hidden in shown[first:position]:
                frames[hidden] = frames[hidden]._replace(plumbing=True)
    return frames


def _continues(caller: Frame, callee: Frame) -> bool:
    """A recursion starts again at the same stage or an earlier one."""
    if caller.name != callee.name or caller.library != callee.library:
        return False
    if _PART.match(callee.full_name) and not _PART.match(caller.full_name):
        return True  # gcc has split the function, to inline its first lines
    outer, inner = (stage_of(_PART.sub(r"\1", frame.full_name)) for frame in (caller, callee))
    return outer[0] == inner[0] and outer[1] < inner[1]
