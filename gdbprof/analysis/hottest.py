"""What tables answer: the hottest functions, lines or libraries, and the GIL's holders."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from gdbprof.analysis.display import Label
from gdbprof.analysis.overview import Overview, survey
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.ranks import FEWEST_RANKS, Rank, outliers
from gdbprof.analysis.tables import Row
from gdbprof.model.frames import Kind

_SPREAD_ROWS = 8


class Amount(NamedTuple):
    """Some of the selected samples. Each share is of all the selected time."""

    share: float
    low: float  # the 95% interval of the share
    high: float
    samples: int
    seconds: float
    cpu_wait: float  # the part of the share in which the thread waited for a CPU


class Hot(NamedTuple):
    frame: Label
    own: Amount
    total: Amount


class Spread(NamedTuple):
    """A row's own share in each of several runs."""

    frame: Label
    lowest: float
    median: float
    highest: float
    highest_in: str


class Difference(NamedTuple):
    """A way in which a run is out of line with the others."""

    measure: str  # "own" or "total" for a frame's share, or "seconds" for the sampled time
    frame: Label | None
    value: float
    median: float


class RunTotal(NamedTuple):
    name: str
    rank: int | None
    host: str
    samples: int  # the effective number: this many samples of equal weight would be as precise
    seconds: float
    hottest: Label | None
    hottest_share: float


class Straggler(NamedTuple):
    name: str
    host: str
    differences: list[Difference]


class Job(NamedTuple):
    """Several runs, such as the ranks of an MPI job, compared with each other."""

    runs: list[RunTotal]
    spread: list[Spread]
    stragglers: list[Straggler] | None  # the worst first; None if the runs are too few to tell


class Table(NamedTuple):
    by: str
    sort: str
    rows: list[Hot]
    job: Job | None


class ContendedStack(NamedTuple):
    """A stack that held the GIL. The figures are of the time that other threads waited for it."""

    thread: str
    stack: tuple[Label, ...]
    share: float
    low: float
    high: float
    seconds: float
    cpu_wait: float  # the part of the share in which the holder itself waited for a CPU


class Contention(NamedTuple):
    seconds: float
    holders: list[ContendedStack]


def table_of(profile: Profile, by: str = "function", sort: str = "own") -> Table:
    overview = survey(profile, by)
    rows = sorted(overview.rows, key=lambda row: -row.total) if sort == "total" else overview.rows
    job = job_of(overview) if len(overview.ranks) > 1 and overview.samples else None
    return Table(by, sort, [_hot(row, overview) for row in rows], job)


def _hot(row: Row, overview: Overview) -> Hot:
    label, whole = row.label, overview.weight
    waits = overview.cpu_waits.get(label, Row(label, 0, 0))
    columns = row[1:], overview.squares[label][1:], overview.counts[label][1:], waits[1:]
    own, total = (
        Amount(
            weight / whole,
            *overview.interval(weight, squares),
            samples,
            overview.seconds * weight / whole,
            waiting / whole,
        )
        for weight, squares, samples, waiting in zip(*columns, strict=True)
    )
    return Hot(label, own, total)


def job_of(overview: Overview) -> Job:
    ranks, spread = [rank for rank in overview.ranks if rank.samples], []
    for row in overview.rows[:_SPREAD_ROWS]:
        if row.own:
            shares = [rank.share(row.label, own=True) for rank in ranks]
            highest_in = ranks[shares.index(max(shares))].name
            spread.append(Spread(row.label, min(shares), median(shares), max(shares), highest_in))
    runs = [_total(rank) for rank in sorted(overview.ranks, key=lambda rank: rank.facts.rank or 0)]
    return Job(runs, spread, _stragglers(overview.ranks))


def _total(rank: Rank) -> RunTotal:
    top = max(rank.rows.values(), key=lambda row: row.own, default=None)
    hottest = (top.label, top.own / rank.weight) if top else (None, 0.0)
    facts = rank.facts
    return RunTotal(rank.name, facts.rank, facts.host, round(rank.samples), rank.seconds, *hottest)


def _stragglers(ranks: Sequence[Rank]) -> list[Straggler] | None:
    if len(ranks) < FEWEST_RANKS:
        return None
    found: dict[str, Straggler] = {}
    for rank, label, own, value, typical in outliers(ranks):
        measure = "seconds" if label is None else "own" if own else "total"
        straggler = found.setdefault(rank.name, Straggler(rank.name, rank.facts.host, []))
        straggler.differences.append(Difference(measure, label, value, typical))
        straggler.differences.sort(key=lambda each: each.value < each.median)
    return list(found.values())


def contention_of(profile: Profile) -> Contention:
    """The stacks that held the GIL. The profile's selection must ask for contention."""
    overview, tree = survey(profile), profile.tree
    weights, squares, waits = (Counter[tuple[Label, ...]]() for _ in range(3))
    # Native lines would scatter one long call over dozens of rows.
    labels = [each._replace(line=0) if each.kind is Kind.NATIVE else each for each in tree.labels]
    for node, weight in overview.holders.items():
        path = tuple(labels[label_id] for label_id in tree.path(node))
        weights[path] += weight
        squares[path] += overview.holder_squares[node]
        if path[1:]:  # if no holder was found, the state is only the waiter's
            waits[path] += overview.holder_cpu_waits[node]
    holders = [
        ContendedStack(
            path[0].name,
            path[1:],
            weight / overview.weight,
            *overview.interval(weight, squares[path]),
            overview.seconds * weight / overview.weight,
            waits[path] / overview.weight,
        )
        for path, weight in weights.most_common()
    ]
    return Contention(overview.seconds, holders)
