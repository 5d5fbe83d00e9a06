"""What earlier formats leave to be worked out."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gdbprof.model.frames import STAGE_SUFFIXES, Frame, Kind, Piece, Stage

_SPLIT = re.compile(r"\.part\.\d+| \[clone \.part\.\d+\]")


def pieces_from_names(frames: Sequence[Frame]) -> tuple[Piece | None, ...]:
    """Format 1 has a frame's stage only as the ending of its full name."""
    pieces = tuple(map(_piece, frames))
    return pieces if any(pieces) else ()


def _piece(frame: Frame) -> Piece | None:
    name, splits = _SPLIT.subn("", frame.full_name)
    for stage, suffix in zip(Stage, STAGE_SUFFIXES, strict=True):
        if suffix and name.endswith(suffix):
            return Piece(name.removesuffix(suffix), stage, splits > 0)
    return Piece(name, Stage.BODY, splits > 0) if splits or frame.kind is Kind.CYTHON else None
