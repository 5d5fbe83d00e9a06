"""Find the ranks of a job that are out of line with the rest.

MPI waits by spinning, so every rank looks busy; what gives a straggler away is where its time goes.
Each rank is compared with the median. A difference counts if it is large, beyond sampling noise
even among this many comparisons, and beyond the scatter of the other ranks.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import NormalDist, median
from typing import NamedTuple

from gdbprof.analysis.display import Label
from gdbprof.analysis.tables import Row, hottest_first
from gdbprof.model.frames import Kind
from gdbprof.model.samples import RunFacts

FEWEST_RANKS = 3  # of two, neither is the odd one
KEPT_ROWS = 150  # for each rank, by own and by total samples
LEAST_SHARE_GAP = 0.10
LEAST_TIME_GAP = 0.20  # of the median
FALSE_ALARMS = 0.01  # the chance of naming any rank of an even job
SCATTERS = 4.0  # median absolute deviations


class Rank(NamedTuple):
    name: str
    facts: RunFacts
    unit: float  # seconds in a weight of one
    samples: float  # the effective number: this many samples of equal weight would be as precise
    weight: int
    rows: Mapping[Label, Row]  # the largest only; others count as zero

    @property
    def seconds(self) -> float:
        return self.weight * self.unit

    def share(self, label: Label, own: bool) -> float:
        row = self.rows.get(label)
        return (row.own if own else row.total) / self.weight if row else 0.0


class Outlier(NamedTuple):
    rank: Rank
    label: Label | None  # None where the sampled time itself differs
    own: bool
    value: float  # a share, or seconds
    typical: float


def rank_of(name: str, facts: RunFacts, unit: float, samples: float, rows: Sequence[Row]) -> Rank:
    """Summarize one rank by its largest rows. `rows` are sorted by own samples."""
    kept = [*rows[:KEPT_ROWS], *heapq.nlargest(KEPT_ROWS, rows, key=lambda row: row.total)]
    return Rank(
        name, facts, unit, samples, sum(row.own for row in rows), {row.label: row for row in kept}
    )


def joined(first: Rank, later: Rank) -> Rank:
    """Add up two files of a rotated run, which are one rank."""
    rows = dict(first.rows)
    for label, own, total in later.rows.values():
        old = rows.get(label, Row(label, 0, 0))
        rows[label] = Row(label, old.own + own, old.total + total)
    samples, weight = first.samples + later.samples, first.weight + later.weight
    both = rank_of(first.name, first.facts, first.unit, samples, hottest_first(rows.values()))
    return both._replace(weight=weight)


def outliers(ranks: Sequence[Rank]) -> list[Outlier]:
    """For each rank that stands out: its time, and its largest excess and deficit. Worst first."""
    if len(ranks) < FEWEST_RANKS:
        return []
    sampled = [rank for rank in ranks if rank.samples]
    large = {
        label
        for rank in sampled
        for label, row in rank.rows.items()
        if row.total >= LEAST_SHARE_GAP * rank.weight
    }
    # Of frames that differ equally the first is named, and a user knows the Python one best.
    labels = sorted(large, key=lambda label: (label.kind is not Kind.PYTHON, label))
    comparisons = len(ranks) * (2 * len(labels) + 1)
    z = NormalDist().inv_cdf(1 - FALSE_ALARMS / (2 * comparisons))
    worst: dict[tuple[str, bool], Outlier] = {}
    if len(sampled) >= FEWEST_RANKS:
        for own in True, False:
            for label in labels:
                for found in _by_share(sampled, label, own, z):
                    key = found.rank.name, found.value > found.typical
                    # A caller and its callee differ alike, and the callee says more.
                    if key not in worst or _gap(found) > _gap(worst[key]) + (0 if own else 0.05):
                        worst[key] = found
    return sorted([*_by_time(ranks, z), *worst.values()], key=_gap, reverse=True)


def _gap(outlier: Outlier) -> float:
    scale = 1.0 if outlier.label else max(outlier.value, outlier.typical)
    return abs(outlier.value - outlier.typical) / scale


def _centre_and_scatter(values: Sequence[float]) -> tuple[float, float]:
    centre = median(values)
    return centre, SCATTERS * median(abs(value - centre) for value in values)


def _by_share(ranks: Sequence[Rank], label: Label, own: bool, z: float) -> Iterable[Outlier]:
    shares = [rank.share(label, own) for rank in ranks]
    typical, scatter = _centre_and_scatter(shares)
    typical_samples = median(rank.samples for rank in ranks)
    for rank, share in zip(ranks, shares, strict=True):
        # The median is taken to be as noisy as one rank, which errs towards silence.
        both = rank.samples + typical_samples
        pooled = (share * rank.samples + typical * typical_samples) / both
        variance = max(0.0, pooled * (1 - pooled)) * (1 / rank.samples + 1 / typical_samples)
        if abs(share - typical) > max(LEAST_SHARE_GAP, scatter, z * math.sqrt(variance)):
            yield Outlier(rank, label, own, share, typical)


def _by_time(ranks: Sequence[Rank], z: float) -> Iterable[Outlier]:
    typical, scatter = _centre_and_scatter([rank.seconds for rank in ranks])
    for rank in ranks:
        each = rank.seconds / rank.samples if rank.samples else rank.facts.period
        noise = z * math.sqrt((rank.seconds + typical) * each)
        if abs(rank.seconds - typical) > max(LEAST_TIME_GAP * typical, scatter, noise):
            yield Outlier(rank, None, False, rank.seconds, typical)
