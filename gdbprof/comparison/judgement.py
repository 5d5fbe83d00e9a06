"""Come to a verdict on two aligned profiles.

"Disagree" needs a difference that chance does not explain. "Agree" needs more than the lack of
one: every change's interval must lie within the margin, and a shift of the margin's size must
have been large enough to be found.
"""

from __future__ import annotations

import math
import os
from pathlib import Path

from gdbprof.comparison.alignment import Aligned, Alignment, align
from gdbprof.comparison.findings import Comparison, FunctionShares, Side, Verdict
from gdbprof.comparison.hypothesis_tests import HypothesisTests
from gdbprof.comparison.readers.detect import read_pair
from gdbprof.comparison.significance import ALPHA
from gdbprof.comparison.tally import ROOT, Measure, Tally, native_share, unseen

MARGIN = 0.10
TOLERANCE = 0.01

_CRITICAL_Z = 3.0  # about where the corrected test of a large function decides
_SAMPLES_FOR_TEN_POINTS = 1200  # a side: such a shift is then found 95% of the time


def samples_needed(margin: float) -> float:
    return _SAMPLES_FOR_TEN_POINTS * (0.10 / margin) ** 2


def judge(alignment: Alignment, margin: float, tolerance: float) -> Comparison:
    a, b = alignment.a, alignment.b
    found = HypothesisTests(alignment)
    functions = tuple(sorted(found.functions(), key=_rank))
    calls = tuple(sorted(found.calls(), key=lambda call: (-call.share.value, call.callee.name)))
    differences = [each for row in functions for each in (row.own, row.total)]
    threads_differ = found.threads_p_value <= ALPHA
    threads_gap = native_share(b) - native_share(a)

    sizes = [abs(each.change.value) for each in differences if each.significant]
    sizes += [call.share.value for call in calls]
    sizes += [abs(threads_gap)] if threads_differ else []
    never_seen = found.difference(Measure("own", ROOT))
    changes = [each.change for each in (never_seen, *differences)]
    resolution = max(max(-each.low, each.high) for each in changes)
    counts = found.a.samples, found.b.samples
    findable = _CRITICAL_Z * math.sqrt(sum(0.25 / n for n in counts)) if all(counts) else 1.0
    if any(size >= tolerance for size in sizes):
        verdict = Verdict.DISAGREE
    elif max(resolution, findable, abs(threads_gap)) <= margin:
        verdict = Verdict.AGREE
    else:
        verdict = Verdict.TOO_FEW_SAMPLES

    needed = 0.0
    if verdict is Verdict.TOO_FEW_SAMPLES:
        noise = max((each.high - each.low) / 2 for each in changes)
        needed = max(samples_needed(margin), min(counts) * max(2, (2.5 * noise / margin) ** 2))
    return Comparison(
        verdict,
        _side(a, found.a, needed),
        _side(b, found.b, needed),
        margin,
        tolerance,
        resolution,
        functions,
        calls,
        (
            *unseen(a, "a", threads_differ and threads_gap < 0),
            *unseen(b, "b", threads_differ and threads_gap > 0),
        ),
        tuple(alignment.notes),
    )


def _rank(row: FunctionShares) -> tuple[object, ...]:
    own, total = row.own, row.total
    shifts = (-round(abs(each.change.value) * each.significant, 9) for each in (own, total))
    sizes = (-round(each.a.value + each.b.value, 9) for each in (own, total))
    return *shifts, *sizes, row.function.name, row.function.file


def _side(side: Aligned, tally: Tally, needed: float) -> Side:
    profile = side.profile
    return Side(
        side.name,
        profile.source,
        profile.format,
        round(tally.whole.count),
        round(tally.samples),
        tally.whole.weight * profile.unit if profile.unit else None,
        profile.duration,
        max(needed / max(tally.samples, 1.0), 1.0),
        profile.skipped,
    )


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
    alignment = align(*read_pair(Path(a), Path(b)), ("A", "B"))
    return judge(alignment, margin, tolerance)
