"""Who held a lock at each tick at which others waited for it.

There are three kinds of evidence, and the first that a sample has is used:

1. The holder's own sample names the lock: the lock stores its owner, or it is in a `with` block.
2. The waiter's sample names the holder, as it was when the wait began.
3. A plain Lock that is taken with `acquire()` leaves no trace of its holder. Then it is the thread
   that is in the waiter's function, on the nearest line after the one that waits. A line at which
   two threads are often seen together cannot be inside the lock, nor can any after it.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import compress
from typing import NamedTuple

from gdbprof.analysis.wait_objects import Waiting, WaitObjects, is_waiting
from gdbprof.analysis.wait_sites import GIL
from gdbprof.model.frames import Frame, Kind
from gdbprof.model.samples import Gil, State
from gdbprof.recording.reader import RecordingReader

_OWNERLESS = ("Lock", "asyncio.Lock")
_HOLDABLE = (*_OWNERLESS, GIL, "RLock", "mutex", "Future", "Thread", "import lock", "buffered file")
# A tick's threads are copied one after another, so a lock can change hands between two of them.
_OFTEN_TOGETHER = 0.25
_Function = tuple[str, str, int]


class Holding(NamedTuple):
    """The holder's sample."""

    thread: int
    status: int
    merge: int
    is_inferred: bool = False


def can_be_held(kind: str) -> bool:
    return kind in _HOLDABLE


class LockHolders:
    def __init__(self, recording: RecordingReader, objects: WaitObjects) -> None:
        self._recording, self._objects = recording, objects
        self._pids = {row: thread.process.pid for row, thread in recording.threads.items()}
        self._claimed: set[tuple[int, int]] = set()  # by pid and address
        self._by_lock: dict[tuple[int, int, int], Holding] = {}  # by pid, tick and address
        self._by_tid: dict[tuple[int, int], Holding] = {}  # by tid and tick
        statuses, locks = recording.statuses, recording.locks
        named = {cause.holder for cause in recording.causes.values() if cause}
        threads = {row for row, thread in recording.threads.items() if thread.tid in named}
        holding = {row for row, status in statuses.items() if locks[row] or status.gil is Gil.HELD}
        for page in recording.columns():
            samples = zip(page.ticks, page.threads, page.statuses, page.merges, strict=True)
            for tick, thread, status, merge in samples:
                if thread in threads and statuses[status].state is not State.SUSPENDED:
                    tid = recording.threads[thread].tid
                    self._by_tid[tid, tick] = Holding(thread, status, merge)
                if status in holding:
                    pid, gil = self._pids[thread], (0,) * (statuses[status].gil is Gil.HELD)
                    for address in *locks[status], *gil:
                        self._by_lock[pid, tick, address] = Holding(thread, status, merge)
                        self._claimed.add((pid, address))

    def of(self, waiting: Waiting, thread: int, tick: int) -> Holding | None:
        """The holder's sample. None if the lock was changing hands, or its holder is unknown."""
        kind, cause, pid = waiting.object.kind, waiting.cause, self._pids[thread]
        if kind == GIL:
            return self._by_lock.get((pid, tick, 0))
        address = cause.address if cause else 0
        if address and (found := self._by_lock.get((pid, tick, address))):
            # A thread that runs has moved on by the time that its locks are read.
            status = self._recording.statuses[found.status]
            is_moving = status.state is State.RUNNING or status.gil is Gil.WAITING
            return found._replace(
                is_inferred=is_moving or kind in _OWNERLESS or waiting.is_inferred
            )
        if address and (pid, address) in self._claimed:
            return None
        if cause and cause.holder:
            found = self._by_tid.get((cause.holder, tick))
            return found and found._replace(is_inferred=kind != "Thread")
        if kind in _OWNERLESS and (waiter := waiting.site.waiter):
            return self._holders_by_line.nearest(pid, tick, waiter)
        return None

    @cached_property
    def _holders_by_line(self) -> _HoldersByLine:
        return _HoldersByLine(self._recording, self._objects)


class _HoldersByLine:
    """Infer a plain Lock's holder from how far each thread has got in the waiter's function."""

    def __init__(self, recording: RecordingReader, objects: WaitObjects) -> None:
        self._recording = recording
        self._waits: defaultdict[_Function, set[int]] = defaultdict(set)  # the lines that wait
        self._inside: defaultdict[tuple[int, int, _Function], list[tuple[int, Holding]]]
        self._inside = defaultdict(list)
        for status, merge in _waiting_samples(recording):
            found = objects.of(status, merge)
            if found.object.kind in _OWNERLESS and (waiter := found.site.waiter):
                self._waits[_function(waiter)].add(waiter.line)
        lines_of = cache(self._lines)
        for page in recording.columns():
            samples = zip(page.ticks, page.threads, page.statuses, page.merges, strict=True)
            for tick, thread, status, merge in compress(samples, map(lines_of, page.merges)):
                pid, holding = recording.threads[thread].process.pid, (thread, status, merge)
                for function, line in lines_of(merge):
                    self._inside[pid, tick, function].append((line, Holding(*holding, True)))
        seen, together = Counter[tuple[_Function, int]](), Counter[tuple[_Function, int]]()
        for (_, _, function), threads in self._inside.items():
            for line, count in Counter(line for line, _ in threads).items():
                seen[function, line] += 1
                together[function, line] += count > 1
        self._outside: defaultdict[_Function, list[int]] = defaultdict(list)
        for (function, line), count in together.items():
            if count > max(_OFTEN_TOGETHER * seen[function, line], 1):
                self._outside[function].append(line)

    def nearest(self, pid: int, tick: int, waiter: Frame) -> Holding | None:
        function, start = _function(waiter), waiter.line
        end = min((line for line in self._outside[function] if line > start), default=math.inf)
        threads = self._inside.get((pid, tick, function), ())
        return min((each for each in threads if start < each[0] < end), default=(0, None))[1]

    def _lines(self, merge: int) -> list[tuple[_Function, int]]:
        recording = self._recording
        frames = recording.stack(recording.merges.stacks[merge])
        innermost = {_function(f): f.line for f in frames if f.kind is Kind.PYTHON}
        return [
            (function, line)
            for function, line in innermost.items()
            if function in self._waits and line > min(self._waits[function])
        ]


def _function(frame: Frame) -> _Function:
    return frame.file, frame.name, frame.first_line


def _waiting_samples(recording: RecordingReader) -> Iterator[tuple[int, int]]:
    """Each distinct pair of a status and a merge."""
    pairs: set[tuple[int, int]] = set()
    for page in recording.columns():
        pairs.update(zip(page.statuses, page.merges, strict=True))
    return (pair for pair in pairs if is_waiting(recording.statuses[pair[0]]))
