"""Read recordings of earlier formats, by supplying what those formats lack."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gdbprof.model.frames import STAGE_SUFFIXES, Frame, Kind, Piece, Stage

# The columns that each format version added, and the value that they have in earlier files.
_ADDED = {
    2: {
        "weight": "1",
        "waits_for_cpu": "0",
        "build_id": "0",
        "pieces": "NULL",
        "below": "0",
        "evidence": "'unwind-data'",
        "traits": "0",
        "labels": "NULL",
    },
    3: {"cause": "0", "locks": "NULL"},
}
_ADDED_TABLES = {"sources": 2, "crashes": 2, "early_samples": 2, "causes": 3}
_ADDED_TABLES |= dict.fromkeys(["memory", "touches", "releases"], 3)
_SPLIT = re.compile(r"\.part\.\d+| \[clone \.part\.\d+\]")


def has_table(version: int, table: str) -> bool:
    return version >= _ADDED_TABLES.get(table, 1)


def columns_in(version: int, columns: str) -> str:
    """A list of columns for SQL, with a constant in place of each that the version lacks."""
    lacking = {k: v for since, added in _ADDED.items() if since > version for k, v in added.items()}
    return ", ".join(lacking.get(name, name) for name in columns.split(", "))


def pieces_from_names(frames: Sequence[Frame]) -> tuple[Piece | None, ...]:
    """Recover the pieces of format 1, which has a frame's stage only as a suffix of its name."""
    pieces = tuple(map(_piece, frames))
    return pieces if any(pieces) else ()


def _piece(frame: Frame) -> Piece | None:
    name, splits = _SPLIT.subn("", frame.full_name)
    for stage, suffix in zip(Stage, STAGE_SUFFIXES, strict=True):
        if suffix and name.endswith(suffix):
            return Piece(name.removesuffix(suffix), stage, splits > 0)
    return Piece(name, Stage.BODY, splits > 0) if splits or frame.kind is Kind.CYTHON else None
