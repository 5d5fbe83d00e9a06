"""Tables: by function, line or library, the ranks of a job, and GIL contention."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from gdbprof.analysis.hottest import (
    Amount,
    ContendedStack,
    Contention,
    Hot,
    Job,
    RunTotal,
    Spread,
    Straggler,
    Table,
    contention_of,
    table_of,
)
from gdbprof.analysis.line_shares import LineShares, line_shares
from gdbprof.analysis.profile import Profile
from gdbprof.output import line_tables, remarks
from gdbprof.output.question import Question
from gdbprof.output.spans import Line, Span, more, named, plain
from gdbprof.output.text import printable

DEFAULT_ROWS = 25
_USUAL_LINES, _USUAL_HOLDERS = 10, 5
_BAR = 10  # cells
_HOLDER_FRAMES = 8


class Summary(NamedTuple):
    """The answer when nothing else is asked. The summary of `record` shows its first rows."""

    rows: list[Hot]
    job: Job | None
    mine: LineShares


def summary_of(profile: Profile) -> Summary:
    table = table_of(profile)
    return Summary(table.rows, table.job, line_shares(profile.variant(source=False)))


def write(profile: Profile, out: BinaryIO) -> None:
    question = usual_question(profile)
    out.write(plain(question.lines(profile, question.limit)).encode())


def usual_question(profile: Profile) -> Question[Any]:
    if profile.selection.contention:
        return CONTENTION
    text = partial(_summary, each_run=profile.display.ranks)
    return Question("summary", summary_of, text, lambda answer: answer.rows, DEFAULT_ROWS)


def table_question(by: str, sort: str, each_run: bool) -> Question[Table]:
    answer, text = partial(table_of, by=by, sort=sort), partial(_table, each_run=each_run)
    return Question("table", answer, text, lambda answer: answer.rows, DEFAULT_ROWS)


def _summary(summary: Summary, limit: int | None, each_run: bool) -> Iterator[Line]:
    yield from _table(Table("function", "own", summary.rows, summary.job), limit, each_run)
    if summary.mine.lines:
        yield []
        yield from line_tables.hottest(summary.mine, _USUAL_LINES)


def _table(table: Table, limit: int | None, each_run: bool) -> Iterator[Line]:
    yield from _rows(table, limit)
    if job := table.job:
        yield from _spread(job.spread, table.by)
        if job.stragglers is not None:
            yield from _stragglers(job.stragglers, len(job.runs), limit)
        if each_run:
            yield from _each_run(job.runs, table.by)


def _interval(amount: Amount | ContendedStack) -> str:
    return f"{100 * amount.low:.1f}-{100 * amount.high:.1f}"


def _bar(share: float) -> str:
    cells, eighths = divmod(round(share * _BAR * 8), 8)
    return ("█" * cells + " ▏▎▍▌▋▊▉"[eighths].strip()).ljust(_BAR)


def _rows(table: Table, limit: int | None) -> Iterator[Line]:
    """The table's rows. The bar, samples, seconds and CPU wait belong to the sort column."""
    is_total = table.sort == "total"
    has_waits = any(row.own.cpu_wait for row in table.rows)
    columns = f"{'':{_BAR}} {table.sort:>6} {'95% range':>10} {'samples':>9} {'seconds':>9}"
    columns += "  CPU wait" * has_waits + f"  {'own' if is_total else 'total':>6}"
    yield [Span(f"{columns} {'95% range':>10}  {table.by}", "heading")]
    for label, own, total in table.rows[:limit]:
        first, second = (total, own) if is_total else (own, total)
        waits = f"  {first.cpu_wait:8.1%}" * has_waits
        yield [
            Span(_bar(first.share), label.kind.value),
            Span(f" {first.share:6.1%}"),
            Span(f" {_interval(first):>10}", "dim"),
            Span(f" {first.samples:9,} {first.seconds:9,.2f}{waits}  {second.share:6.1%}"),
            Span(f" {_interval(second):>10}  ", "dim"),
            *named(label),
        ]
    yield from more(len(table.rows) - len(table.rows[:limit]))


def _holders(contention: Contention, limit: int | None) -> Iterator[Line]:
    yield [Span(f"Threads waited {contention.seconds:,.2f} s for the GIL, held by:", "heading")]
    for holder in contention.holders[:limit]:
        yield []
        starved = f", which waited for a CPU {holder.cpu_wait / holder.share:.0%} of that time"
        yield [
            Span(f"{holder.seconds:9,.2f} s {holder.share:6.1%}", "heading"),
            Span(f" {_interval(holder):>10}  ", "dim"),
            Span(printable(holder.thread), "marker"),
            Span(starved * bool(holder.cpu_wait)),
        ]
        for label in reversed(holder.stack[-_HOLDER_FRAMES:]):
            yield [Span(" " * 12), *named(label)]
        if len(holder.stack) > _HOLDER_FRAMES:
            callers = remarks.plural(len(holder.stack) - _HOLDER_FRAMES, "more caller")
            yield [Span(f"{'':12}… {callers}", "dim")]
    yield from more(len(contention.holders) - len(contention.holders[:limit]))


CONTENTION = Question(
    "contention", contention_of, _holders, lambda answer: answer.holders, _USUAL_HOLDERS
)


def _spread(rows: Sequence[Spread], by: str) -> Iterator[Line]:
    width = max(len(printable(row.highest_in)) for row in rows)
    yield []
    yield [Span("Own share in each recording", "heading")]
    yield [Span(f"{'lowest':>7} {'median':>7} {'highest':>7}  {'in':{width}}  {by}", "heading")]
    for row in rows:
        numbers = f"{row.lowest:7.1%} {row.median:7.1%} {row.highest:7.1%}"
        yield [Span(f"{numbers}  {printable(row.highest_in):{width}}  "), *named(row.frame)]


def _stragglers(stragglers: Sequence[Straggler], runs: int, limit: int | None) -> Iterator[Line]:
    yield []
    if not stragglers:
        yield [Span(f"None of the {runs} recordings is out of line with the rest.")]
        return
    yield [Span(f"Out of line: {len(stragglers)} of {runs}", "warning")]
    for straggler in stragglers[:limit]:
        yield [Span(_where(straggler), "heading")]
        for measure, label, value, typical in straggler.differences:
            if label is None:
                yield [Span(f"  {value:,.2f} s sampled, against a median of {typical:,.2f} s")]
            else:
                words = f"{value:6.1%} {measure}, against a median of {typical:.1%}"
                yield [Span(f"  {words}: "), *named(label)]
    yield from more(len(stragglers) - len(stragglers[:limit]))


def _each_run(runs: Sequence[RunTotal], by: str) -> Iterator[Line]:
    width = max(len(_where(run)) for run in runs)
    yield []
    yield [Span(f"{'':{width}} {'samples':>9} {'seconds':>9} {'own':>6}  hottest {by}", "heading")]
    for run in runs:
        line = [Span(f"{_where(run):{width}} {run.samples:9,} {run.seconds:9,.2f}")]
        if run.hottest:
            line += [Span(f" {run.hottest_share:6.1%}  "), *named(run.hottest)]
        yield line


def _where(run: RunTotal | Straggler) -> str:
    return printable(f"{run.name} on {run.host}" if run.host else run.name)
