"""Tables: by function, line or library, the ranks of a job, and GIL contention."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median
from typing import BinaryIO

from gdbprof.analysis.display import Label
from gdbprof.analysis.my_lines import my_lines
from gdbprof.analysis.overview import Overview, survey
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.ranks import FEWEST_RANKS, Outlier, Rank, outliers
from gdbprof.analysis.tables import Row
from gdbprof.model.frames import Kind
from gdbprof.output import line_tables, remarks
from gdbprof.output.spans import Line, Span, more, named, plain
from gdbprof.output.text import printable

DEFAULT_ROWS = 25
_USUAL_LINES, _USUAL_HOLDERS = 10, 5
_BAR = 10  # cells
_HOLDER_FRAMES = 8
_SPREAD_ROWS = 8


def write(profile: Profile, out: BinaryIO) -> None:
    out.write(plain(usual_report(profile)).encode())


def report(
    profile: Profile, by: str = "function", sort: str = "own", limit: int | None = DEFAULT_ROWS
) -> Iterator[Line]:
    """`limit` bounds each list; None shows all."""
    overview = survey(profile, by)
    yield from heading(profile, overview)
    if not overview.samples:
        yield [Span(remarks.why_empty(overview, profile.selection))]
    elif profile.selection.contention:
        yield from _holders(profile, overview, limit)
    else:
        rows = overview.rows
        if sort == "total":
            rows = sorted(rows, key=lambda row: -row.total)
        yield from _rows(rows, overview, by, limit)
        if len(overview.ranks) > 1:
            yield from _spread(overview, by)
            yield from _out_of_line(overview.ranks, limit)
            if profile.display.ranks:
                yield from _each_rank(overview.ranks, by)


def usual_report(profile: Profile) -> Iterator[Line]:
    """The functions, and then the user's hottest lines."""
    yield from report(
        profile, limit=_USUAL_HOLDERS if profile.selection.contention else DEFAULT_ROWS
    )
    if not profile.selection.contention and (lines := my_lines(profile)).seconds:
        yield []
        yield from line_tables.hottest(lines, profile.display, _USUAL_LINES)


def heading(profile: Profile, overview: Overview) -> Iterator[Line]:
    yield [Span(printable(profile.title), "heading")]
    yield [Span(f"{remarks.extent(overview)}, of {profile.selection.subject}")]
    if profile.filters:
        yield [Span(printable(f"Only {'; '.join(profile.filters)}"))]
    if overview.samples:
        yield [Span(f"Stacks: {remarks.qualities(overview)}")]
    if waiting := remarks.gil_waiting(overview):
        yield [Span(f"GIL: {waiting}")]
    if waiting := remarks.cpu_waiting(overview, profile.selection):
        yield [Span(f"CPU: {waiting}")]
    for warning in remarks.warnings(overview.runs) + remarks.advice(overview):
        yield [Span("Note: ", "warning"), Span(printable(warning))]
    yield []


def _interval(overview: Overview, weight: int, squares: int) -> str:
    low, high = overview.interval(weight, squares)
    return f"{100 * low:.1f}-{100 * high:.1f}"


def _bar(share: float) -> str:
    cells, eighths = divmod(round(share * _BAR * 8), 8)
    return ("█" * cells + " ▏▎▍▌▋▊▉"[eighths].strip()).ljust(_BAR)


def _rows(rows: Sequence[Row], overview: Overview, by: str, limit: int | None) -> Iterator[Line]:
    whole = overview.weight
    columns = f"{'':{_BAR}} {'own':>6} {'95% range':>10} {'samples':>9} {'seconds':>9}"
    yield [Span(f"{columns}  {'total':>6} {'95% range':>10}  {by}", "heading")]
    for label, own, total in rows[:limit]:
        squares, samples = overview.squares[label], overview.counts[label].own
        yield [
            Span(_bar(own / whole), label.kind.value),
            Span(f" {own / whole:6.1%}"),
            Span(f" {_interval(overview, own, squares.own):>10}", "dim"),
            Span(f" {samples:9,} {overview.seconds * own / whole:9,.2f}  {total / whole:6.1%}"),
            Span(f" {_interval(overview, total, squares.total):>10}  ", "dim"),
            *named(label),
        ]
    yield from more(len(rows) - len(rows[:limit]))


def _holders(profile: Profile, overview: Overview, limit: int | None) -> Iterator[Line]:
    tree, whole = profile.tree, overview.weight
    counts, squares = Counter[tuple[Label, ...]](), Counter[tuple[Label, ...]]()
    # Native lines would scatter one long call over dozens of rows.
    labels = [each._replace(line=0) if each.kind is Kind.NATIVE else each for each in tree.labels]
    for node, count in overview.holders.items():
        path = tuple(labels[label_id] for label_id in tree.path(node))
        counts[path] += count
        squares[path] += overview.holder_squares[node]
    yield [Span(f"Threads waited {overview.seconds:,.2f} s for the GIL, held by:", "heading")]
    for (holder, *stack), count in counts.most_common(limit):
        yield []
        yield [
            Span(f"{overview.seconds * count / whole:9,.2f} s {count / whole:6.1%}", "heading"),
            Span(f" {_interval(overview, count, squares[(holder, *stack)]):>10}  ", "dim"),
            *named(holder),
        ]
        for label in reversed(stack[-_HOLDER_FRAMES:]):
            yield [Span(" " * 12), *named(label)]
        if len(stack) > _HOLDER_FRAMES:
            callers = remarks.plural(len(stack) - _HOLDER_FRAMES, "more caller")
            yield [Span(f"{'':12}… {callers}", "dim")]
    yield from more(len(counts) - (limit or len(counts)))


def _spread(overview: Overview, by: str) -> Iterator[Line]:
    ranks = [rank for rank in overview.ranks if rank.samples]
    width = max(len(printable(rank.name)) for rank in ranks)
    yield []
    yield [Span("Own share in each recording", "heading")]
    yield [Span(f"{'lowest':>7} {'median':>7} {'highest':>7}  {'in':{width}}  {by}", "heading")]
    for row in overview.rows[:_SPREAD_ROWS]:
        shares = [rank.share(row.label, own=True) for rank in ranks]
        if row.own:
            highest = printable(ranks[shares.index(max(shares))].name)
            numbers = f"{min(shares):7.1%} {median(shares):7.1%} {max(shares):7.1%}"
            yield [Span(f"{numbers}  {highest:{width}}  "), *named(row.label)]


def _out_of_line(ranks: Sequence[Rank], limit: int | None) -> Iterator[Line]:
    if len(ranks) < FEWEST_RANKS:
        return
    by_rank: dict[str, list[Outlier]] = {}
    for outlier in outliers(ranks):
        by_rank.setdefault(outlier.rank.name, []).append(outlier)
    yield []
    if not by_rank:
        yield [Span(f"None of the {len(ranks)} recordings is out of line with the rest.")]
        return
    yield [Span(f"Out of line: {len(by_rank)} of {len(ranks)}", "warning")]
    for findings in list(by_rank.values())[:limit]:
        yield [Span(_where(findings[0].rank), "heading")]
        for _, label, own, value, typical in sorted(findings, key=lambda o: o.value < o.typical):
            if label is None:
                yield [Span(f"  {value:,.2f} s sampled, against a median of {typical:,.2f} s")]
            else:
                words = (
                    f"{value:6.1%} {'own' if own else 'total'}, against a median of {typical:.1%}"
                )
                yield [Span(f"  {words}: "), *named(label)]
    yield from more(len(by_rank) - (limit or len(by_rank)))


def _each_rank(ranks: Sequence[Rank], by: str) -> Iterator[Line]:
    width = max(len(_where(rank)) for rank in ranks)
    yield []
    yield [Span(f"{'':{width}} {'samples':>9} {'seconds':>9} {'own':>6}  hottest {by}", "heading")]
    for rank in sorted(ranks, key=lambda rank: rank.facts.rank or 0):
        line = [Span(f"{_where(rank):{width}} {rank.samples:9,.0f} {rank.seconds:9,.2f}")]
        for row in heapq.nlargest(1, rank.rows.values(), key=lambda row: row.own):
            line += [Span(f" {row.own / rank.weight:6.1%}  "), *named(row.label)]
        yield line


def _where(rank: Rank) -> str:
    return printable(f"{rank.name} on {rank.facts.host}" if rank.facts.host else rank.name)
