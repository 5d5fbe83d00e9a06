"""Judge a cycle of waits, and put it into words.

It is a deadlock if nothing can end it, and a probable deadlock if only something that the dump
cannot rule out could. Otherwise it is just a cycle of waits. The remarks give the reason.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from gdbprof.model.waits import Cycle, Holder, Wait
from gdbprof.waits.graph import WaitGraph

_MAX_DOUBTS = 3


def described(graph: WaitGraph, cycle: Sequence[Holder], moved: Collection[Holder] = ()) -> Cycle:
    """Judge and describe a cycle. `moved` are the threads that ran before the second look."""
    pid = cycle[0].pid if len({thread.pid for thread in cycle}) == 1 else 0
    names = [graph.name(thread, pid) for thread in cycle]
    waits, remarks = list(map(graph.wait, cycle)), []
    text = graph.name(cycle[0], 0) if graph.has_processes else names[0]
    for index, (wait, name) in enumerate(zip(waits, [*names[1:], names[0]], strict=True)):
        if not all(holder.tid for holder in wait.holders) and pid:
            name = "its own process"
        what = _short(wait, waits)
        text += f"{', which' * bool(index)} waits {what}"
        text += "" if wait.is_abandoned else f"{wait.link} {name}"
        if wait.is_inferred and (inference := graph.waiters[cycle[index]].inference):
            remarks.append(inference.format(holder=name, lock=what.removeprefix("for ")))
        if wait.has_timeout:
            remarks.append(f"The wait of {names[index]} has a timeout, so it will end.")
    is_stuck = graph.stuck.issuperset(cycle)
    if not (is_stuck or any(wait.has_timeout for wait in waits)):
        remarks.append("Another thread of these processes may still end the cycle.")
    behind = graph.behind(cycle)
    has_run = sorted(behind.intersection(moved))
    remarks += [f"{graph.name(thread, pid)} has run since." for thread in has_run[:1]]
    if has_run or not is_stuck:
        return Cycle(tuple(cycle), text, False, tuple(remarks))
    doubts = list(dict.fromkeys(_doubts(graph, behind, graph.blocked_for_good(moved), pid)))
    remarks += doubts[:_MAX_DOUBTS]
    return Cycle(tuple(cycle), text, not doubts, tuple(remarks), is_probable=bool(doubts))


def _doubts(graph: WaitGraph, behind: set[Holder], sure: set[Holder], pid: int) -> Iterator[str]:
    for thread in sorted(behind):
        waiter = graph.waiters[thread]
        if waiter.doubt:
            yield waiter.doubt
        # Skip threads of the cycle, which are in doubt only because the cycle itself is.
        elif free := waiter.outsiders - sure - behind:
            first = min(free, key=lambda each: (_only_follows(graph, each), each))
            yield f"{graph.name(first, pid)} can still run, and {waiter.outsiders_may}."


def _only_follows(graph: WaitGraph, thread: Holder) -> bool:
    """True if the thread can run only after another has. That other is the better one to name."""
    waiter = graph.waiters[thread]
    if not waiter.wait or waiter.wait.has_timeout or waiter.doubt:
        return False
    return thread in graph.stuck or bool(waiter.outsiders)


def _short(wait: Wait, among: Sequence[Wait]) -> str:
    """Describe a wait briefly: a lock by its name alone, if that is unique in the cycle."""
    is_unique = sum(other.name == wait.name for other in among) == 1
    is_lock = wait.kind in ("Lock", "RLock", "mutex", "rwlock")
    is_plain = is_lock and wait.text == f"for {wait.kind} `{wait.name}`"
    return f"for `{wait.name}`" if is_plain and is_unique else wait.text
