"""Compare two profiles, from any of the profilers whose files gdbprof reads."""

from __future__ import annotations

import os
from pathlib import Path

from gdbprof.analysis.comparison.alignment import align
from gdbprof.analysis.comparison.findings import (
    Cause,
    Comparison,
    Difference,
    Estimate,
    Function,
    FunctionShares,
    LoneCall,
    Side,
    Unseen,
    UnseenFunction,
    Verdict,
)
from gdbprof.analysis.comparison.judgement import MARGIN, TOLERANCE, judge
from gdbprof.foreign.detect import read_profile

__all__ = [
    "Cause",
    "Comparison",
    "Difference",
    "Estimate",
    "Function",
    "FunctionShares",
    "LoneCall",
    "Side",
    "Unseen",
    "UnseenFunction",
    "Verdict",
    "compare",
]


def compare(
    a: str | os.PathLike[str],
    b: str | os.PathLike[str],
    *,
    margin: float = MARGIN,
    tolerance: float = TOLERANCE,
) -> Comparison:
    """Tell whether two profiles show the same shares of time, as far as their samples can.

    `margin` is the difference of shares that "agree" rules out, and `tolerance` the least one
    that makes "disagree"; both are fractions of one. A file that cannot be read raises
    `GdbprofError`.
    """
    if not 0 <= tolerance < margin <= 1:
        raise ValueError("compare() needs 0 <= tolerance < margin <= 1")
    alignment = align(read_profile(Path(a)), read_profile(Path(b)), ("A", "B"))
    return judge(alignment, margin, tolerance)
