"""Sentences about resident memory, for the summary and the headings of reports."""

from __future__ import annotations

from collections.abc import Sequence

from gdbprof.analysis.resident import ProcessSize
from gdbprof.growth.sizes import Size
from gdbprof.model.growth import size_text

_NOTABLE_PEAK = 1.1  # times the last size


def course(size: Size) -> str:
    """Such as `from 31 MB to 820 MB, with a peak of 1.2 GB at 4.5 s`."""
    text = f"from {size_text(size.first.total)} to {size_text(size.last.total)}"
    if size.peak > _NOTABLE_PEAK * max(size.first.total, size.last.total):
        text += f", with a peak of {size_text(size.peak)} at {size.peak_time:,.1f} s"
    if size.last.swapped > (_NOTABLE_PEAK - 1) * size.last.total:
        text += f", and {size_text(size.last.swapped)} more in swap"
    return text


def marked_growth(sizes: Sequence[ProcessSize]) -> str | None:
    """None unless the resident memory of some process rose markedly."""
    marked = [each.size for each in sizes if each.size.is_marked]
    if not marked:
        return None
    whose = f" of process {marked[0].pid}" if len(sizes) > 1 else ""
    others = f"; {len(marked) - 1:,} more of {len(sizes):,} grew too" if len(marked) > 1 else ""
    return f"RSS{whose} went {course(marked[0])}{others}"
