"""What one pass over some recordings tells: their health, and where the selected samples fell."""

from __future__ import annotations

import operator
from collections import Counter
from dataclasses import dataclass, field

from gdbprof.analysis.display import Label
from gdbprof.analysis.profile import Batch, Part, Profile
from gdbprof.analysis.ranks import Rank, rank_of
from gdbprof.analysis.tables import (
    Row,
    add_weights,
    effective_samples,
    hottest_first,
    tabulate,
    wilson,
)
from gdbprof.model.frames import Quality
from gdbprof.model.samples import Gil, RunFacts, State, Status, Trait
from gdbprof.recording.reader import Columns, Grade


@dataclass(slots=True)
class Overview:
    runs: list[RunFacts] = field(default_factory=list)
    # Of the selected samples:
    rows: list[Row] = field(default_factory=list)
    squares: dict[Label, Row] = field(default_factory=dict)  # of the weights, for each row
    counts: dict[Label, Row] = field(default_factory=dict)  # of samples, likewise
    ranks: list[Rank] = field(default_factory=list)
    holders: Counter[int] = field(default_factory=Counter)  # for contention: nodes, not rows
    verdicts: Counter[Grade] = field(default_factory=Counter)
    holder_squares: Counter[int] = field(default_factory=Counter)
    samples: int = 0
    weight: int = 0
    all_squares: int = 0
    seconds: float = 0.0
    spinning: Counter[str] = field(default_factory=Counter)  # the weight of each such marker
    # Of all samples; statuses by weight:
    statuses: Counter[Status] = field(default_factory=Counter)
    pauses: Counter[int] = field(default_factory=Counter)  # microseconds, without the zeros

    def add(self, part: Part, batch: Batch, everything: Columns) -> None:
        _, verdict_ids, verdicts = part.recording.merges
        self.samples += len(batch.nodes)
        self.weight += (weight := sum(batch.weights))
        self.all_squares += sum(map(operator.mul, batch.weights, batch.weights))
        self.seconds += weight * part.unit
        for verdict, count in Counter(map(verdict_ids.__getitem__, batch.merges)).items():
            self.verdicts[verdicts[verdict]] += count
        statuses: Counter[int] = Counter()
        add_weights(statuses, everything.statuses, everything.weights)
        for status, count in statuses.items():
            if Trait.BYSTANDER not in part.recording.traits[status]:
                self.statuses[part.recording.statuses[status]] += count
        running: Counter[tuple[int, int]] = Counter()
        if part.shown.spinning.has_runtimes:
            add_weights(running, zip(batch.merges, batch.statuses, strict=True), batch.weights)
        for (merge, status), count in running.items():
            spin = part.shown.spinning.marker_for(part.recording.merges.stacks[merge])
            if spin and part.recording.statuses[status].state is State.RUNNING:
                self.spinning[spin.name] += count
        self.pauses.update(filter(None, everything.pauses))

    def interval(self, weight: int, squares: int) -> tuple[float, float]:
        """The 95% interval of the share of some samples, from the sums of their weights."""
        samples = effective_samples(weight, squares, self.weight, self.all_squares)
        return wilson(samples * weight / self.weight, samples)

    @property
    def cpu_wait_share(self) -> float:
        """Of the time in which threads were running, the part spent waiting for a CPU."""
        running = {s: n for s, n in self.statuses.items() if s.state is State.RUNNING}
        return sum(n for s, n in running.items() if s.waits_for_cpu) / (sum(running.values()) or 1)

    def of_quality(self, quality: Quality) -> int:
        return sum(n for verdict, n in self.verdicts.items() if verdict.quality is quality)

    def with_gil(self, gil: Gil) -> int:
        return sum(
            count
            for status, count in self.statuses.items()
            if status.gil is gil and status.state is not State.SUSPENDED
        )

    @property
    def gil_wait_share(self) -> float:
        """Of the time in which threads ran or wanted the GIL, the part spent waiting for it."""
        active = sum(
            count
            for status, count in self.statuses.items()
            if status.state is State.RUNNING or status.gil is Gil.WAITING
        )
        return self.with_gil(Gil.WAITING) / active if active else 0.0

    def pause_at(self, quantile: float) -> float:
        """In seconds, among the samples that cost a thread some time."""
        left = quantile * self.pauses.total()
        for pause in sorted(self.pauses):
            left -= self.pauses[pause]
            if left <= 0:
                return pause / 1e6
        return 0.0


def survey(profile: Profile, by: str = "function") -> Overview:
    if by == "function" and profile.display.function:
        by = "line"  # lines are then first lines, which tell one `__init__` from another
    overview = Overview()
    weights, squares, counts = _Table(), _Table(), _Table()
    for part in profile.parts():
        overview.runs.append(part.facts)
        # Rows add up without a common tree. Only contention lists whole stacks.
        if not profile.selection.contention:
            profile.start_afresh()
        samples: Counter[tuple[int, int]] = Counter()  # by node and weight
        for batch, everything in part.batches_among_all():
            overview.add(part, batch, everything)
            samples.update(zip(batch.nodes, batch.weights, strict=True))
        by_power = [_sum_powers(samples, power) for power in range(3)]
        if profile.selection.contention:
            overview.holders.update(by_power[1])
            overview.holder_squares.update(by_power[2])
            continue
        rows = tabulate(profile.tree, by_power[1], by)
        for table, nodes in zip((counts, weights, squares), by_power, strict=True):
            table.add(rows if nodes == by_power[1] else tabulate(profile.tree, nodes, by))
        worth = effective_samples(0, 0, by_power[1].total(), by_power[2].total())
        if profile.display.ranks or not part.facts.piece:
            overview.ranks.append(rank_of(part.name, part.facts, part.unit, worth, rows))
    overview.rows = hottest_first(weights.rows.values())
    overview.squares, overview.counts = squares.rows, counts.rows
    return overview


def _sum_powers(samples: Counter[tuple[int, int]], power: int) -> Counter[int]:
    """For each node, the sum of its samples' weights to that power."""
    sums: Counter[int] = Counter()
    for (node, weight), count in samples.items():
        sums[node] += count * weight**power
    return sums


class _Table:
    def __init__(self) -> None:
        self.rows: dict[Label, Row] = {}

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            old = self.rows.get(row.label)
            self.rows[row.label] = (
                Row(row.label, old.own + row.own, old.total + row.total) if old else row
            )
