"""Keep track of which blocks of one process's memory are still resident.

The resident size says exactly how much was freed, and when, but not whose it was. So each fall is
taken from the blocks for which the evidence is strongest, in this order:

1. blocks whose sampled page was found absent around that time;
2. blocks at an address where a fault was sampled again just afterwards;
3. the newest blocks that nothing can vouch for, since temporaries are freed last in, first out;
4. memory that the process had before the recording began;
5. any other blocks, newest first.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum

from gdbprof.model.growth import Release

# Seconds for which a page that seems resident may have been freed and touched again unseen.
RECENT = 0.25
_CELL = 20  # blocks are looked up by their address without this many low bits


class Backing(str, Enum):
    ANONYMOUS = "anonymous"
    MAPPED = "file or shared"
    COPIED = "copy-on-write"


class Certainty(str, Enum):
    EXACT = "exact"  # the stack is that of the sampled fault
    ESTIMATED = "estimated"  # the stack was seen while the memory grew
    LATER = "later"  # the stack was seen only after the memory had grown


@dataclass(slots=True, eq=False)
class Block:
    """Bytes that became resident at one time, and are charged to one stack."""

    time: float
    size: int
    touch: int | None  # the index of the touch that has its stack; None if there is none
    backing: Backing
    certainty: Certainty
    address: int = 0  # of a sampled page that shares its fate, if one is known
    left: int = field(init=False)  # the bytes that have not been freed

    def __post_init__(self) -> None:
        self.left = self.size


Freed = tuple[float, Block, int]  # when, from which block, and how many bytes


class Account:
    """The resident blocks of one process. Call `grow` and `fall` in the order of time."""

    def __init__(self, baseline: int, releases: Iterable[Release]) -> None:
        self.blocks: list[Block] = []
        self.freed: list[Freed] = []
        self._baseline = baseline
        self._coming = sorted(releases, key=lambda each: each.since, reverse=True)
        self._due: list[Release] = []  # a heap of those whose page may be absent by now
        self._cells: dict[int, list[Block]] = {}
        self._watched: list[Block] = []
        self._unwatched: list[Block] = []
        self._credit = 0  # bytes that releases have freed, and no fall has shown yet

    def grow(self, block: Block) -> None:
        self.advance(block.time)
        self.blocks.append(block)
        if block.address:
            self._watched.append(block)
            self._cells.setdefault(block.address >> _CELL, []).append(block)
        else:
            self._unwatched.append(block)

    def fall(self, time: float, size: int, faults_after: Iterable[range] = ()) -> None:
        """`faults_after` has the addresses around each fault that was sampled soon afterwards."""
        self.advance(time)
        absent = (block for each in self._due for block in self._released_by(each))
        size -= self._take(time, size, absent)
        paid = min(size, self._credit)
        size, self._credit = size - paid, self._credit - paid
        size -= self._take(time, size, itertools.chain.from_iterable(map(self._in, faults_after)))
        size -= self._take(time, size, self._newest(watched_since=time - RECENT))
        old = min(size, self._baseline)
        self._baseline -= old
        self._take(time, size - old, self._newest(watched_since=-1.0))

    def advance(self, time: float) -> None:
        """Free what was known to be absent before this time."""
        while self._coming and self._coming[-1].since < time:
            heapq.heappush(self._due, self._coming.pop())
        while self._due and self._due[0].time < time:
            release = heapq.heappop(self._due)
            for block in self._released_by(release):
                self._credit += self._take(release.time, block.left, [block])

    def _take(self, time: float, size: int, blocks: Iterable[Block]) -> int:
        """Free up to `size` bytes from these blocks in turn, and give how many that was."""
        taken = 0
        for block in blocks if size > 0 else ():
            if part := min(block.left, size - taken):
                block.left -= part
                taken += part
                self.freed.append((time, block, part))
            if taken == size:
                break
        return taken

    def _released_by(self, release: Release) -> list[Block]:
        return self._in(range(release.address, release.address + 1))

    def _in(self, addresses: range) -> list[Block]:
        found: list[Block] = []
        first = addresses.start >> _CELL
        for cell in range(first, min((addresses.stop >> _CELL), first + 64) + 1):
            if blocks := self._cells.get(cell):
                blocks[:] = [block for block in blocks if block.left]
                found += [block for block in blocks if block.address in addresses]
        return found

    def _newest(self, watched_since: float) -> Iterator[Block]:
        """Each block must be used up before the next is asked for."""
        while True:
            for stack in self._watched, self._unwatched:
                while stack and not stack[-1].left:
                    stack.pop()
            tops = [block for block in self._watched[-1:] if block.time > watched_since]
            tops += self._unwatched[-1:]
            if not tops:
                return
            yield max(tops, key=lambda block: block.time)
