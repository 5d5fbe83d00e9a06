"""The stacks of many processes, each printed once with the processes that share it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gdbprof.analysis.groups import Gathered, Group, Member, numbers_in_words
from gdbprof.cli.terminal import styled
from gdbprof.output.remarks import plural
from gdbprof.output.text import printable

_IN_SUMMARY, _FEW, _MOST_CYCLES = 6, 3, 10


def group_lines(gathered: Gathered, limit: int | None) -> Iterator[str]:
    groups, hosts = gathered.odd_ones_first(), {each.host for each in gathered.processes}
    has_hosts = len(hosts) > 1
    for host, cycle in gathered.cycles[:_MOST_CYCLES]:
        title = cycle.title + f" on {host}" * has_hosts
        yield f"{styled(printable(title) + ':', 'warning')} {printable(cycle.text)}."
    mains = [group for group in groups if group.is_main]
    chosen = mains[-1:] + mains[:-1][: _IN_SUMMARY - 1]
    clauses = [_clause(group, has_hosts) for group in chosen]
    clauses += [f"and {plural(len(mains) - len(chosen), 'more place')}"] * (
        len(mains) > len(chosen)
    )
    if clauses:
        yield styled(printable(f"{'; '.join(clauses)}."), "heading")
    ranks = {each.rank for each in gathered.processes if each.rank is not None}
    if ranks and 0 < max(ranks) - min(ranks) + 1 - len(ranks) <= len(ranks):
        missing = numbers_in_words(set(range(min(ranks), max(ranks))) - ranks)
        yield styled(f"No dump has these ranks: {missing}.", "warning")
    for group in groups[:limit]:
        threads = (
            ""
            if group.is_main
            else f', {plural(len(group.members), "thread")} like "{group.thread_name}"'
        )
        yield ""
        yield styled(printable(_who(group.members, has_hosts, in_full=True) + threads), "heading")
        if group.wait:
            yield printable(f"  Waiting {group.wait}.")
        yield from ("    " + styled(printable(f.text), f.kind.value) for f in reversed(group.stack))
    if hidden := len(groups) - len(groups[:limit]):
        yield styled(f"\n… and {hidden:,} more stacks (--limit 0 shows all)", "dim")
    yield from (styled(printable(note), "warning") for note in list(gathered.notes)[:_MOST_CYCLES])


def _clause(group: Group, has_hosts: bool) -> str:
    if len(set(group.members)) == 1:
        return f"{_who(group.members, has_hosts)} is in {group.where}"
    return (
        f"{_who(group.members, has_hosts)} {'wait' if group.is_asleep else 'are'} in {group.where}"
    )


def _who(members: Sequence[Member], has_hosts: bool, in_full: bool = False) -> str:
    distinct = list(dict.fromkeys(members))
    ranks = [each.rank for each in distinct if each.rank is not None]
    if len(distinct) == 1:
        rank, host, pid = distinct[0]
        process = f"process {pid}" + f" on {host}" * has_hosts
        return process if rank is None else f"rank {rank}" + f" ({process})" * in_full
    are_ranks = len(set(ranks)) == len(distinct)
    count = f"{len(distinct):,} {'ranks' if are_ranks else 'processes'}"
    if not (in_full or len(distinct) <= _FEW):
        return count
    if are_ranks or not has_hosts:
        return f"{count} ({numbers_in_words(ranks if are_ranks else (m.pid for m in distinct))})"
    names = [f"{each.host}:{each.pid}" for each in distinct[: 2 * _FEW]]
    return f"{count} ({', '.join(names + ['…'] * (len(distinct) > len(names)))})"
