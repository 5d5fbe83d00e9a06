"""Mark the frames that are plumbing only because of what stands around them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gdbprof.frames import Frame, Kind

_STARTER = re.compile(r"/(?:(?:libc|libpthread|ld-musl)[-.][^/]*|python[\d.]*[dmtu]*(?:-dbg)?)$")


def tidy(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    return tuple(_hide_start(list(frames)))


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
