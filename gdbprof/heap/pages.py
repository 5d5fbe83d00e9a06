"""A heap's memory, read in bulk, and a byte of our own for each object in it.

A walk visits millions of objects, so it indexes whole pages as arrays of words. Each page is read
with a margin on both sides, which lets an object that begins in it be read without a second page.
"""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Iterable, Iterator

from gdbprof.model.memory import PAGE, WORD, Memory, Unreadable

PAGE_BITS = 13
PAGE_MASK = (1 << PAGE_BITS) - 1
BEFORE, AFTER = 4, 160  # the margins, in words
MARK_BITS = 18
MARK_MASK = (1 << MARK_BITS) - 1
GRAIN_BITS = 4  # no two objects begin within the same 16 bytes
_PAGE_WORDS = BEFORE + (1 << PAGE_BITS) // WORD + AFTER
_BLANK = memoryview(bytes(_PAGE_WORDS * WORD)).cast("Q")
WINDOW = 6 << 13  # words of a long array that are read at a time; a multiple of any entry's width
_REREADS = 8  # how often long arrays may cover all of the memory before a walk gives up on them

Words = memoryview


class Regions:
    """The addresses at which objects can lie. A stray pointer is followed nowhere else."""

    def __init__(self, ranges: Iterable[range]) -> None:
        self._starts: list[int] = []
        self._stops: list[int] = []
        for each in sorted(ranges, key=lambda each: each.start):
            if self._stops and each.start <= self._stops[-1]:
                self._stops[-1] = max(self._stops[-1], each.stop)
            else:
                self._starts.append(each.start)
                self._stops.append(each.stop)
        self.size = sum(self._stops) - sum(self._starts)

    def hold(self, address: int, size: int = WORD) -> bool:
        index = bisect.bisect_right(self._starts, address) - 1
        return index >= 0 and address + size <= self._stops[index]

    def overlap(self, start: int, stop: int) -> bool:
        index = bisect.bisect_left(self._starts, stop) - 1
        return index >= 0 and start < self._stops[index]


class Pages(dict[int, Words]):
    """A cache of pages by number, which drops the oldest. Unreadable memory reads as zeros."""

    def __init__(self, memory: Memory, regions: Regions, cache_bytes: int) -> None:
        super().__init__()
        self.memory = memory
        self.regions = regions
        self._limit = max(cache_bytes // (_PAGE_WORDS * WORD), 1)
        self.reads = 0
        self._order: deque[int] = deque()
        self._budget = _REREADS * regions.size // WORD

    def __missing__(self, number: int) -> Words:
        first = number << PAGE_BITS
        if not self.regions.overlap(first, first + PAGE_MASK + 1):
            return _BLANK
        start, size = first - BEFORE * WORD, _PAGE_WORDS * WORD
        data = self.memory.read_some(start, size) if self.regions.hold(start, size) else b""
        if len(data) < size:
            edges = [start, *range(first, start + size, PAGE), start + size]
            data = b"".join(map(self._piece, edges, edges[1:]))
        if len(self._order) >= self._limit:
            del self[self._order.popleft()]
        self._order.append(number)
        self.reads += 1
        page = self[number] = memoryview(data).cast("Q")
        return page

    def _piece(self, start: int, stop: int) -> bytes:
        size = stop - start
        data = self.memory.read_some(start, size) if self.regions.hold(start, size) else b""
        return data.ljust(size, b"\0")

    def locate(self, address: int) -> tuple[Words, int]:
        """The page that holds an address, and the index of its word there."""
        return self[address >> PAGE_BITS], ((address & PAGE_MASK) >> 3) + BEFORE

    def word(self, address: int) -> int:
        return self[address >> PAGE_BITS][((address & PAGE_MASK) >> 3) + BEFORE]

    def words(self, address: int, count: int) -> Words:
        """A short array. Raises Unreadable."""
        at = ((address & PAGE_MASK) >> 3) + BEFORE
        if 0 <= count <= _PAGE_WORDS - at:
            return (self.get(address >> PAGE_BITS) or self[address >> PAGE_BITS])[at : at + count]
        self._budget -= max(count, 0)
        if 0 < count <= WINDOW and self._budget > 0 and self.regions.hold(address, count * WORD):
            data = self.memory.read_some(address, count * WORD)
            if len(data) == count * WORD:
                return memoryview(data).cast("Q")
        raise Unreadable(f"no array of {count} words at {address:#x}")

    def windows(self, address: int, count: int) -> Iterable[Words]:
        """An array of any length, in parts that are read one at a time. Raises Unreadable."""
        if count <= WINDOW:
            return (self.words(address, count),)
        if not self.regions.hold(address, count * WORD):
            raise Unreadable(f"no array of {count} words at {address:#x}")
        return self._long_windows(address, count)

    def _long_windows(self, address: int, count: int) -> Iterator[Words]:
        for done in range(0, count, WINDOW):
            yield self.words(address + done * WORD, min(WINDOW, count - done))


class Marks(dict[int, bytearray]):
    """A byte for each address that can hold an object: far smaller than a set of addresses."""

    def __init__(self, regions: Regions) -> None:
        super().__init__()
        self._regions = regions
        self._nowhere = bytearray(b"\xff") * (1 << MARK_BITS - GRAIN_BITS)
        self.strays = 0  # how often an address outside the regions was asked for

    def __missing__(self, number: int) -> bytearray:
        if not self._regions.overlap(number << MARK_BITS, number + 1 << MARK_BITS):
            self.strays += 1
            return self._nowhere
        marks = self[number] = bytearray(len(self._nowhere))
        return marks

    def at(self, address: int) -> int:
        marks = self.get(address >> MARK_BITS)
        return marks[(address & MARK_MASK) >> GRAIN_BITS] if marks else 0

    def put(self, address: int, value: int = 1) -> None:
        if (marks := self[address >> MARK_BITS]) is not self._nowhere:
            marks[(address & MARK_MASK) >> GRAIN_BITS] = value

    def between(self, start: int, stop: int) -> bytes:
        """The marks of a range of addresses."""
        parts = []
        for number in range(start >> MARK_BITS, (stop - 1 >> MARK_BITS) + 1):
            first = number << MARK_BITS
            low, high = max(start - first, 0), stop - first + (1 << GRAIN_BITS) - 1
            parts.append(self[number][low >> GRAIN_BITS : high >> GRAIN_BITS])
        return b"".join(parts)
