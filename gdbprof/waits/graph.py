"""The graph of who waits for whom, its cycles, and the threads that are stuck.

A wait on a process ends if any of its threads moves. So a thread is stuck only if its wait has no
timeout, and every thread that could end it is stuck too.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from gdbprof.model.waits import Holder, Wait

MAX_CYCLES = 50
_NAMED_HOLDERS = 3


class Waiter(NamedTuple):
    """A thread, its wait, and what besides the wait's holders could end that."""

    name: str
    wait: Wait | None
    doubt: str = ""  # a sentence on what could end it from outside the program
    # Threads that could end the wait, though they hold nothing.
    outsiders: frozenset[Holder] = frozenset()
    outsiders_may: str = ""  # a clause that says how those threads could end it
    inference: str = ""  # how the holder was inferred, with `{holder}` and `{lock}` to fill in


class WaitGraph:
    def __init__(self, waiters: Mapping[Holder, Waiter], commands: Mapping[int, str]) -> None:
        """`waiters` must have every thread of each process in it. `commands` are by pid."""
        self.waiters, self._commands = waiters, commands
        self._threads: defaultdict[int, list[Holder]] = defaultdict(list)
        self._namesakes: defaultdict[tuple[int, str], int] = defaultdict(int)
        for thread, waiter in waiters.items():
            self._threads[thread.pid].append(thread)
            self._namesakes[thread.pid, waiter.name] += 1
        self.has_processes = len(self._threads) > 1
        self.stuck = self._find_stuck()

    def wait(self, thread: Holder) -> Wait:
        wait = self.waiters[thread].wait
        assert wait, "only a thread that waits is on a cycle"
        return wait

    def cycles(self) -> list[tuple[Holder, ...]]:
        """Find cycles, with each thread on one at most.

        Pipes form cycles in any idle pool of workers, so such a cycle counts only if its threads
        are stuck or a pipe is full.
        """
        found: list[tuple[Holder, ...]] = []
        done: set[Holder] = set()
        for thread in self._on_or_between_cycles():
            if thread not in done and len(found) < MAX_CYCLES:
                cycle = self._shortest_cycle(thread, done)
                waits = list(map(self.wait, cycle))
                is_exact = all(holder.tid for wait in waits for holder in wait.holders)
                is_telling = is_exact or any(
                    w.kind == "file lock" or "full" in w.text for w in waits
                )
                if cycle and (is_telling or self.stuck.issuperset(cycle)):
                    found.append(cycle)
                    done.update(cycle)
        abandoned = [t for t, each in self.waiters.items() if each.wait and each.wait.is_abandoned]
        return found + [(thread,) for thread in abandoned[:MAX_CYCLES]]

    def behind(self, cycle: Sequence[Holder]) -> set[Holder]:
        """The threads that must all stay blocked for the cycle to last."""
        found, pending = set(cycle), list(cycle)
        while pending:
            new = set(self._wakers(pending.pop())) - found
            found |= new
            pending += new & self.stuck
        return found

    def involved(self, cycle: Sequence[Holder]) -> set[Holder]:
        """The cycle's threads, and all that could directly or indirectly end their waits."""
        found, pending = set(cycle), list(cycle)
        while pending:
            if (thread := pending.pop()) in self.waiters:
                new = self._could_end(thread) - found
                found |= new
                pending += new
        return found

    def blocked_for_good(self, moved: Collection[Holder] = ()) -> set[Holder]:
        """The threads that nothing can wake. `moved` are those that have been seen to run."""
        sure = {
            thread
            for thread, each in self.waiters.items()
            if each.wait and not (each.doubt or each.wait.has_timeout or thread in moved)
            if thread in self.stuck or (each.outsiders and not each.wait.holders)
        }
        while free := {thread for thread in sure if not self._could_end(thread) <= sure}:
            sure -= free
        return sure

    def name(self, who: Holder, within: int) -> str:
        """Name a thread or a process, leaving out the pid if it is `within`."""
        if not who.tid:
            command = self._commands.get(who.pid, "")[:40]
            return (
                "its own process"
                if who.pid == within
                else f"process {who.pid}" + f" ({command})" * bool(command)
            )
        name = self.waiters[who].name if who in self.waiters else ""
        if not name or self._namesakes[who.pid, name] > 1:
            name = f"{name or 'thread'} {who.tid}"
        return name if who.pid == within else f"{name} of process {who.pid}"

    def sentence(self, thread: Holder) -> str:
        """The words that follow "waits" for this thread, including who can end the wait."""
        wait = self.wait(thread)
        names = [self.name(holder, thread.pid) for holder in wait.holders[:_NAMED_HOLDERS]]
        names += [f"{len(wait.holders) - len(names)} more"] * (len(wait.holders) > len(names))
        holders = f"{wait.link} {' and '.join(names)}{' (inferred)' * wait.is_inferred}"
        timeout = ", with a timeout" * (wait.has_timeout and wait.kind != "time")
        return wait.text + holders * bool(names) + timeout

    def _wakers(self, thread: Holder) -> Iterator[Holder]:
        wait = self.waiters[thread].wait if thread in self.waiters else None
        for holder in wait.holders if wait else ():
            yield from [holder] if holder.tid else self._threads.get(holder.pid, [holder])

    def _could_end(self, thread: Holder) -> frozenset[Holder]:
        return self.waiters[thread].outsiders.union(self._wakers(thread))

    def _next(self, thread: Holder) -> list[Holder]:
        """The threads that this one waits for, ignoring a pipe or a socket to its own process."""
        wait = self.waiters[thread].wait
        is_channel = wait and wait.kind in ("pipe", "socket") and "full" not in wait.text
        wakers = (each for each in self._wakers(thread) if each in self.waiters)
        return [each for each in wakers if not (is_channel and each.pid == thread.pid)]

    def _find_stuck(self) -> set[Holder]:
        stuck = {t for t, each in self.waiters.items() if each.wait and _may_last(t, each.wait)}
        while free := {t for t in stuck if not stuck.issuperset(self._wakers(t))}:
            stuck -= free
        return stuck

    def _on_or_between_cycles(self) -> list[Holder]:
        """The threads left after repeatedly removing those with no edge in or no edge out."""
        edges = {thread: set(self._next(thread)) for thread in self.waiters}
        while True:
            awaited = set[Holder]().union(*edges.values())
            left = {t: ends & edges.keys() for t, ends in edges.items() if ends and t in awaited}
            if left == edges:
                return list(left)
            edges = left

    def _shortest_cycle(self, start: Holder, taken: set[Holder]) -> tuple[Holder, ...]:
        paths, seen = deque[tuple[Holder, ...]]([(start,)]), {start, *taken}
        while paths:
            following = self._next((path := paths.popleft())[-1])
            if start in following:
                return path
            paths += [(*path, each) for each in following if each not in seen]
            seen.update(following)
        return ()


def _may_last(thread: Holder, wait: Wait) -> bool:
    """False for a timed wait, one without a holder, or a read of a process's own wake-up pipe."""
    is_own = all(holder.pid == thread.pid for holder in wait.holders)
    is_local_channel = wait.kind == "pipe" or (wait.kind == "socket" and "Unix" in wait.text)
    if is_own and is_local_channel and wait.text.startswith("to read"):
        return False
    return not wait.has_timeout and (bool(wait.holders) or wait.is_abandoned)
