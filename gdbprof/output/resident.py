"""Sentences about resident memory, for the summary and the headings of reports."""

from __future__ import annotations

from collections.abc import Sequence

from gdbprof.analysis.resident import ProcessSize
from gdbprof.model.growth import size_text

_MARKED_BYTES, _MARKED_SHARE = 100_000_000, 0.2  # a rise is marked when it exceeds both
_NOTABLE = 0.1  # of the resident size, for a peak above it or for swap


def course(size: ProcessSize) -> str:
    """Describe how RSS changed, such as `from 31 MB to 820 MB, with a peak of 1.2 GB at 4.5 s`."""
    text = f"from {size_text(size.first)} to {size_text(size.last)}"
    if size.peak > (1 + _NOTABLE) * max(size.first, size.last):
        text += f", with a peak of {size_text(size.peak)} at {size.peak_time:,.1f} s"
    if size.swapped > _NOTABLE * size.last:
        text += f", and {size_text(size.swapped)} more in swap"
    return text


def marked_growth(sizes: Sequence[ProcessSize]) -> str | None:
    """A sentence about the process whose RSS rose most, or None if none rose much."""
    marked = [s for s in sizes if s.peak - s.first >= max(_MARKED_BYTES, _MARKED_SHARE * s.first)]
    if not marked:
        return None
    whose = f" of process {marked[0].pid}" if len(sizes) > 1 else ""
    others = f"; {len(marked) - 1:,} more of {len(sizes):,} grew too" if len(marked) > 1 else ""
    return f"RSS{whose} went {course(marked[0])}{others}"
