"""What one pass over some recordings tells: their health, and where the selected samples fell."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from gdbprof.analysis.display import Label
from gdbprof.analysis.profile import Batch, Part, Profile
from gdbprof.analysis.ranks import Rank, rank_of
from gdbprof.analysis.tables import Row, hottest_first, tabulate
from gdbprof.model.frames import Quality
from gdbprof.model.samples import Gil, RunFacts, State, Status
from gdbprof.recording.reader import Columns, Grade


@dataclass(slots=True)
class Overview:
    runs: list[RunFacts] = field(default_factory=list)
    # Of the selected samples:
    rows: list[Row] = field(default_factory=list)
    ranks: list[Rank] = field(default_factory=list)
    holders: Counter[int] = field(default_factory=Counter)  # for contention: nodes, not rows
    verdicts: Counter[Grade] = field(default_factory=Counter)
    samples: int = 0
    seconds: float = 0.0
    # Of all samples:
    statuses: Counter[Status] = field(default_factory=Counter)
    pauses: Counter[int] = field(default_factory=Counter)  # microseconds, without the zeros

    def add(self, part: Part, batch: Batch, everything: Columns) -> None:
        _, verdict_ids, verdicts = part.recording.merges
        self.samples += len(batch.nodes)
        self.seconds += len(batch.nodes) * part.facts.period
        for verdict, count in Counter(map(verdict_ids.__getitem__, batch.merges)).items():
            self.verdicts[verdicts[verdict]] += count
        for status, count in Counter(everything.statuses).items():
            self.statuses[part.recording.statuses[status]] += count
        self.pauses.update(filter(None, everything.pauses))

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
        """In seconds, among the samples for which a thread was stopped."""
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
    own: Counter[Label] = Counter()
    total: Counter[Label] = Counter()
    for part in profile.parts():
        overview.runs.append(part.facts)
        # Rows add up without a common tree. Only contention lists whole stacks.
        if not profile.selection.contention:
            profile.start_afresh()
        nodes: Counter[int] = Counter()
        for batch, everything in part.batches_among_all():
            overview.add(part, batch, everything)
            nodes.update(batch.nodes)
        if profile.selection.contention:
            overview.holders.update(nodes)
            continue
        rows = tabulate(profile.tree, nodes, by)
        own.update({row.label: row.own for row in rows})
        total.update({row.label: row.total for row in rows})
        overview.ranks.append(rank_of(part.name, part.facts, rows))
    overview.rows = hottest_first(Row(label, own[label], total[label]) for label in total)
    return overview
