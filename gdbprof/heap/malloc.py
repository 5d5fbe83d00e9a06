"""The chunks of glibc's malloc, which has every object that is too large for pymalloc.

Each chunk begins with its size, so a heap is a chain that must end where the heap does. That is
how heaps are recognised without symbols. Another allocator's memory forms no such chain, and is
passed over. See `malloc_chunk` and `heap_info` in glibc's malloc.
"""

from __future__ import annotations

import bisect
import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from gdbprof.heap.pages import Pages
from gdbprof.heap.pools import Pool
from gdbprof.model.memory import PAGE, WORD

_HEADER = struct.Struct("<QQ")  # the size of the chunk before, and its own with three flags
_PREVIOUS_IN_USE, _IS_MAPPED, _FLAGS = 1, 2, 7
_THREAD_HEAP = 64 << 20  # the alignment and the limit of a heap that serves other threads
# The possible offsets of the first chunk there, after a header and an arena.
_FIRST_CHUNKS = range(32, 2600, 16)
_FENCE = 32  # bytes at the end of a heap that has been continued elsewhere
_LEAST_SIZE = 32
# A smaller chunk can be freed and still look used, with an object's header left in it.
_LEAST_BLOCK = 176
_LEAST_CHAIN = 8  # chunks that must fit together before a broken chain is believed at all


class MallocHeaps:
    def __init__(
        self,
        pages: Pages,
        mappings: Sequence[range],
        resident: Sequence[range],
        pools: Iterable[Pool],
    ) -> None:
        """`mappings` are the anonymous ones, and `resident` their parts that are in memory."""
        self._pages, self._resident = pages, resident
        self._starts = [each.start for each in resident]
        self._before = [0, *accumulate(map(len, resident))]
        self.blocks = array("Q")  # the addresses that malloc has handed out, of larger chunks
        self.free_bytes = 0  # freed bytes that are still resident
        self.is_known = False  # some heap was read to its end
        known = [range(pool.start & -PAGE, pool.start + pool.size - PAGE // 2) for pool in pools]
        # A fork or madvise splits a heap into several mappings, and its chain runs through them.
        reach = 0
        for start in self._possible_heaps(mappings):
            if start >= reach:
                reach = start if start % _THREAD_HEAP else self._read_thread_heap(start)
                reach = reach if reach > start else self._read_main_heap(start)
                known.append(range(start, reach))
        self.blocks.extend(self._mapped_chunks(sorted(filter(None, known), key=lambda r: r.start)))

    def sized_blocks(self) -> Iterator[tuple[int, int]]:
        """The address of each block, and the size of its chunk."""
        return ((block, self._pages.word(block - WORD) & ~_FLAGS) for block in self.blocks)

    def _possible_heaps(self, mappings: Sequence[range]) -> list[int]:
        """Only resident pages: reading one that is just reserved costs the target page tables."""
        starts = {each.start for each in mappings if self._resident_in(each.start, each.start + 1)}
        for run in self._resident:
            first = run.start + _THREAD_HEAP - 1 & -_THREAD_HEAP
            starts.update(range(first, run.stop, _THREAD_HEAP))
        return sorted(starts)

    def _read_main_heap(self, start: int) -> int:
        """Read the main heap, if it begins at `start`. Returns the address at which it ends."""
        before, size = self._header(start)
        return start if before or size & _FLAGS != _PREVIOUS_IN_USE else self._follow(start, 0)

    def _read_thread_heap(self, start: int) -> int:
        arena, _, size, usable = self._pages.words(start, 4)
        fits = 0 < size <= usable <= _THREAD_HEAP and not usable % PAGE
        if fits and arena % _THREAD_HEAP in (32, 48):  # the arena follows its first heap's header
            for first in (start + offset for offset in _FIRST_CHUNKS):
                is_first = self._pages.word(first + WORD) & 3 == _PREVIOUS_IN_USE
                if is_first and self._follow(first, start + size) > first:
                    return start + size
        return start

    def _follow(self, start: int, end: int) -> int:
        """Follow a chain of chunks, and return its end. `end` is zero if the mapping ends it."""
        word, holds = self._pages.word, self._pages.regions.hold
        at, size, free, count, blocks = start, word(start + WORD) & ~_FLAGS, 0, 0, array("Q")
        is_whole = False
        while size >= _LEAST_SIZE and not size % 16 and not (end and at + size > end):
            following = at + size
            is_top = following == end if end else not (following % PAGE or holds(following))
            mark = 0 if is_top else word(following + WORD)
            if not mark & _PREVIOUS_IN_USE:
                if not holds(at, size) or not (is_top or word(following) == size):
                    break
                free += size if size < PAGE else self._resident_in(at, following)
            elif size >= _LEAST_BLOCK:
                blocks.append(at + _HEADER.size)
            at, size, count = following, mark & ~_FLAGS, count + 1
            is_whole = is_top or 0 <= end - at <= _FENCE
        # The chain of a process that is running can break. What came before still holds.
        if not (is_whole and (end or count > 1)) and count < _LEAST_CHAIN:
            return start
        self.blocks.extend(blocks)
        self.free_bytes += free
        self.is_known |= is_whole
        return at

    def _mapped_chunks(self, known: Sequence[range]) -> Iterator[int]:
        """Find the large chunks that malloc has mapped separately, which can lie anywhere."""
        others, at = iter(known), 0
        other = next(others, None)
        for extent in self._resident:
            at = max(at, extent.start)
            while at < extent.stop:
                while other and other.stop <= at:
                    other = next(others, None)
                if other and at in other:
                    at = other.stop + PAGE - 1 & -PAGE
                    continue
                before, size = self._header(at)
                is_chunk = not before and size % PAGE == _IS_MAPPED and size > PAGE
                if is_chunk and self._pages.regions.hold(at, size - _IS_MAPPED):
                    yield at + _HEADER.size
                    at += size - _IS_MAPPED
                else:
                    at += PAGE

    def _header(self, address: int) -> tuple[int, int]:
        data = self._pages.memory.read_some(address, _HEADER.size)
        return _HEADER.unpack(data) if len(data) == _HEADER.size else (0, 0)

    def _resident_in(self, start: int, stop: int) -> int:
        def below(address: int) -> int:
            index = bisect.bisect_right(self._starts, address) - 1
            if index < 0:
                return 0
            extent = self._resident[index]
            return self._before[index] + min(address, extent.stop) - extent.start

        return below(stop) - below(start)
