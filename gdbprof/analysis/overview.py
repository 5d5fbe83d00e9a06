"""What one pass over some recordings tells: their health, and where the selected samples fell."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from gdbprof.analysis.coverage import Coverage, Ticks
from gdbprof.analysis.display import Label
from gdbprof.analysis.profile import Batch, Part, Profile
from gdbprof.analysis.ranks import Rank, joined, rank_of
from gdbprof.analysis.selection import Selection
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
    cpu_waits: dict[Label, Row] = field(default_factory=dict)  # of weights without a CPU, likewise
    ranks: list[Rank] = field(default_factory=list)
    holders: Counter[int] = field(default_factory=Counter)  # for contention: nodes, not rows
    verdicts: Counter[Grade] = field(default_factory=Counter)
    holder_squares: Counter[int] = field(default_factory=Counter)
    holder_cpu_waits: Counter[int] = field(default_factory=Counter)
    samples: int = 0
    weight: int = 0
    all_squares: int = 0
    seconds: float = 0.0
    spinning: Counter[str] = field(default_factory=Counter)  # the weight of each such marker
    # Of the samples in any state that pass the other filters; statuses by weight:
    coverage: list[Coverage] = field(default_factory=list)  # for each recording
    statuses: Counter[Status] = field(default_factory=Counter)
    pauses: Counter[int] = field(default_factory=Counter)  # microseconds, without the zeros
    idle: dict[str, float] = field(default_factory=dict)  # seconds left out, by kind of thread
    # Of all samples:
    all_statuses: Counter[Status] = field(default_factory=Counter)

    def add(self, part: Part, batch: Batch, scope: Columns, page: Columns | None = None) -> None:
        _, verdict_ids, verdicts = part.recording.merges
        self.samples += len(batch.nodes)
        self.weight += (weight := sum(batch.weights))
        self.all_squares += sum(map(operator.mul, batch.weights, batch.weights))
        self.seconds += weight * part.unit
        for verdict, count in Counter(map(verdict_ids.__getitem__, batch.merges)).items():
            self.verdicts[verdicts[verdict]] += count
        self.statuses += (statuses := _statuses(part, scope))
        self.all_statuses += statuses if page is None or page is scope else _statuses(part, page)
        running: Counter[tuple[int, int]] = Counter()
        if part.shown.spinning.has_runtimes:
            add_weights(running, zip(batch.merges, batch.statuses, strict=True), batch.weights)
        for (merge, status), count in running.items():
            spin = part.shown.spinning.marker_for(part.recording.merges.stacks[merge])
            if spin and part.recording.statuses[status].state is State.RUNNING:
                self.spinning[spin.name] += count
        self.pauses.update(filter(None, scope.pauses))

    def add_idle(self, part: Part, scope: Columns, selection: Selection) -> None:
        """Count the samples that were left out only because their threads waited for work."""
        recording, weights = part.recording, Counter[tuple[int, int]]()
        add_weights(weights, zip(scope.statuses, scope.merges, strict=True), scope.weights)
        for (status, merge), weight in weights.items():
            is_asked = Trait.BYSTANDER not in recording.traits[status]
            reason = part.idle.reason(status, merge)
            if reason and is_asked and selection.takes_status(recording.statuses[status]):
                self.idle[reason] = self.idle.get(reason, 0.0) + weight * part.unit

    @property
    def duration(self) -> float:
        """The seconds of the longest run that lie in the selected range of time."""
        return self._longest(lambda each: each.seconds)

    @property
    def unsampled(self) -> float:
        """The seconds that no sample stands for, in the run that lacks the most."""
        return self._longest(lambda each: each.unsampled)

    def _longest(self, seconds: Callable[[Coverage], float]) -> float:
        runs: dict[str, float] = {}
        for each in self.coverage:
            runs[each.run] = runs.get(each.run, 0.0) + seconds(each)
        return max(runs.values(), default=0.0)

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
        """A quantile of the pause in seconds, among the samples that cost a thread some time."""
        left = quantile * self.pauses.total()
        for pause in sorted(self.pauses):
            left -= self.pauses[pause]
            if left <= 0:
                return pause / 1e6
        return 0.0


def _statuses(part: Part, samples: Columns) -> Counter[Status]:
    ids, found = Counter[int](), Counter[Status]()
    add_weights(ids, samples.statuses, samples.weights)
    for status, weight in ids.items():
        if Trait.BYSTANDER not in part.recording.traits[status]:
            found[part.recording.statuses[status]] += weight
    return found


_latest: WeakKeyDictionary[Profile, Overview] = WeakKeyDictionary()


def overview_of(profile: Profile) -> Overview:
    """The latest survey of this profile, under any grouping, to save reading it again."""
    return _latest.get(profile) or survey(profile.variant())


def survey(profile: Profile, by: str = "function") -> Overview:
    if by == "function" and profile.display.function:
        by = "line"  # lines are then first lines, which tell one `__init__` from another
    overview = _latest[profile] = Overview()
    counts, weights, squares, waits = tables = _Table(), _Table(), _Table(), _Table()
    ranks: dict[str, Rank] = {}
    for part in profile.parts():
        overview.runs.append(part.facts)
        # Rows add up without a common tree. Only contention lists whole stacks.
        if not profile.selection.contention:
            profile.start_afresh()
        samples: Counter[tuple[int, int, bool]] = Counter()  # by node, weight and CPU wait
        ticks = Ticks(part, profile.selection)
        for batch, scope, page in part.batches_in_scope():
            overview.add(part, batch, scope, page)
            if profile.selection.drops_idle_workers:
                overview.add_idle(part, scope, profile.selection)
            ticks.add(scope, page)
            samples.update(zip(batch.nodes, batch.weights, part.cpu_waits(batch), strict=True))
        overview.coverage.append(ticks.coverage())
        sums = _sums(samples)
        if profile.selection.contention:
            overview.holders.update(sums[1])
            overview.holder_squares.update(sums[2])
            overview.holder_cpu_waits.update(sums[3])
            continue
        rows = tabulate(profile.tree, sums[1], by)
        for table, nodes in zip(tables, sums, strict=True):
            if nodes:
                table.add(rows if nodes == sums[1] else tabulate(profile.tree, nodes, by))
        worth = effective_samples(0, 0, sums[1].total(), sums[2].total())
        # The ranks of a large job share one copy of each label.
        rows = [Row(weights.rows[label].label, own, total) for label, own, total in rows]
        rank = rank_of(part.name, part.facts, part.unit, worth, rows)
        ranks[part.name] = joined(ranks[part.name], rank) if part.name in ranks else rank
    overview.rows, overview.ranks = hottest_first(weights.rows.values()), list(ranks.values())
    overview.squares, overview.counts, overview.cpu_waits = squares.rows, counts.rows, waits.rows
    return overview


def _sums(samples: Counter[tuple[int, int, bool]]) -> list[Counter[int]]:
    """For each node: its samples, their weights, the squares, and the weights without a CPU."""
    counts, weights, squares, waits = sums = [Counter[int]() for _ in range(4)]
    for (node, weight, waits_for_cpu), count in samples.items():
        counts[node] += count
        weights[node] += count * weight
        squares[node] += count * weight**2
        if waits_for_cpu:
            waits[node] += count * weight
    return sums


class _Table:
    def __init__(self) -> None:
        self.rows: dict[Label, Row] = {}

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            old = self.rows.get(row.label)
            self.rows[row.label] = (
                Row(old.label, old.own + row.own, old.total + row.total) if old else row
            )
