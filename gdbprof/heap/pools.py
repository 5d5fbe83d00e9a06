"""The pymalloc pools and mimalloc pages, which hold objects even if nothing refers to them.

Each is an array of equal blocks, and `Pool` stands for either. Both allocators put their headers at
aligned addresses, and a header's numbers confirm one another, so they are found without symbols:
see `struct pool_header` in CPython's obmalloc, and `mi_segment_t` and `mi_page_t` in its copy of
mimalloc.
"""

from __future__ import annotations

import bisect
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gdbprof.cpython.layout import Layout
from gdbprof.heap.kinds import LOWEST_ADDRESS, MAX_REFERENCES, Kind, Kinds
from gdbprof.heap.pages import Marks, Pages
from gdbprof.model.memory import WORD, Memory, Unreadable

_POOL = struct.Struct("<I4xQ20xIII")  # blocks in use, free list, size class, next and last offset
_ALIGNMENT, _SIZE_CLASSES = 16, 32
_SEGMENT, _SLICE = 32 << 20, 64 << 10
_SLICE_COUNT, _SLICES = 248, 264  # offsets in a segment
_PAGE = struct.Struct("<IIBxH4xQIIQ")  # slices, offset, flags, capacity, free, used, size, free
_PAGE_SIZES = (96, 112)  # a debug build adds two keys, with which it scrambles its free lists
_DEBUG_HEADER = 16  # the debug hooks put a size, a letter and seven bytes of 0xFD before a block
_DEBUG_GUARD = int.from_bytes(b"\xfd" * 7, "little")
_PREFIXES = (0, 16, 32)


class Pool(NamedTuple):
    start: int  # of its first block
    block_size: int
    blocks: int  # how many blocks have ever been handed out
    used: int
    size: int  # bytes that it takes
    free_lists: tuple[int, ...]
    has_objects: bool = True


def find_pools(memory: Memory, layout: Layout, ranges: Iterable[range]) -> list[Pool]:
    """Find the pymalloc pools or mimalloc pages in these ranges. Empty if Python uses malloc."""
    if layout.free_threaded:
        segments = _aligned(ranges, _SEGMENT)
        return [pool for segment in segments for pool in _mimalloc_pages(memory, segment)]
    size = 16 << 10 if layout.version >= (3, 10) else 4 << 10
    return list(filter(None, (_pymalloc_pool(memory, at, size) for at in _aligned(ranges, size))))


def is_misplaced(pools: list[Pool], address: int, kind: Kind) -> bool:
    """True if the address lies in one of these sorted pools, but not where an object could."""
    index = bisect.bisect_right(pools, (address + 1,)) - 1
    if index < 0 or address >= (pool := pools[index]).start + pool.blocks * pool.block_size:
        return False
    into = (address - pool.start) % pool.block_size
    return not pool.has_objects or into - kind.prefix not in (0, _DEBUG_HEADER)


def _aligned(ranges: Iterable[range], size: int) -> Iterator[int]:
    for each in ranges:
        yield from range(each.start + size - 1 & -size, each.stop, size)


def _pymalloc_pool(memory: Memory, address: int, size: int) -> Pool | None:
    header = memory.read_some(address, _POOL.size)
    if len(header) < _POOL.size:
        return None
    used, free, size_class, next_offset, last_offset = _POOL.unpack(header)
    block_size = (size_class + 1) * _ALIGNMENT
    blocks, rest = divmod(next_offset - _POOL.size, block_size)
    if size_class >= _SIZE_CLASSES or last_offset != size - block_size or rest:
        return None
    if not used <= blocks > 0 or next_offset > size or (free and not 0 < free - address < size):
        return None
    return Pool(address + _POOL.size, block_size, blocks, used, size, (free,))


def _mimalloc_pages(memory: Memory, segment: int) -> list[Pool]:
    count = int.from_bytes(memory.read_some(segment + _SLICE_COUNT, WORD), "little")
    for page_size in _PAGE_SIZES if 0 < count <= _SEGMENT // _SLICE else ():
        table = memory.read_some(segment + _SLICES, count * page_size)
        if len(table) == count * page_size and (pools := _tile(segment, table, page_size)):
            return pools
    return []


def _tile(segment: int, table: bytes, page_size: int) -> list[Pool]:
    """Read a segment's table of slices. Empty unless its entries fit together."""
    pools, index = [], 0
    while (at := index * page_size) < len(table):
        slices, offset, flags, capacity, free, used, size, own = _PAGE.unpack_from(table, at)
        if offset or not slices:
            return []
        if index and size > 1:  # the first holds the segment's header
            if not used <= capacity <= slices * _SLICE // size:
                return []
            skipped = 3 * size if size <= 64 else size if size <= 512 else 0
            (others,) = struct.unpack_from("<Q", table, at + _PAGE.size)
            lists = (free, own, others & ~3) if page_size == _PAGE_SIZES[0] else ()
            start, has_objects = segment + index * _SLICE + skipped, bool(flags >> 3 & 15)
            pools.append(Pool(start, size, capacity, used, capacity * size, lists, has_objects))
        index += slices
    return pools


def unmarked_objects(pool: Pool, pages: Pages, kinds: Kinds, marks: Marks) -> Iterator[int]:
    """The live objects in a pymalloc pool or mimalloc page that the walk has not reached.

    Blocks also hold the items of lists and the like. A block is an object if a type lies just
    where that type's instances have it, after a count of references.
    """
    blocks = range(pool.start, pool.start + pool.blocks * pool.block_size, pool.block_size)
    if not pool.has_objects or marks.between(blocks.start, blocks.stop).count(1) >= pool.used:
        return
    suspects = _suspects(blocks, pages, kinds, marks)
    free = _free_blocks(pool, blocks, pages) if suspects else set()
    used = ((block, pool.block_size) for block in suspects if block not in free)
    yield from objects_in(used, pages, kinds, marks)


def objects_in(
    blocks: Iterable[tuple[int, int]], pages: Pages, kinds: Kinds, marks: Marks
) -> Iterator[int]:
    """The unmarked objects in blocks that are in use. Each block is an address and a size."""
    type_word = kinds.type_word
    for block, size in blocks:
        if marks.at(block):
            continue
        page, at = pages.locate(block)
        for letter in b"ro":  # a large block passes the hooks twice: as raw memory, as an object
            if page[at + 1] == _DEBUG_GUARD << 8 | letter:
                block, at = block + _DEBUG_HEADER, at + _DEBUG_HEADER // WORD
        if page[at + 1] >> 8 == _DEBUG_GUARD:
            continue
        for prefix in _PREFIXES:
            if prefix + WORD * (type_word + 1) > size:
                break
            # Stop at a freed object's type too: the words after it are only its old content.
            if (kind := kinds[page[at + prefix // WORD + type_word]]) and kind.prefix == prefix:
                if not marks.at(block + prefix) and kinds.fits_block(block + prefix, size):
                    yield block + prefix
                break


def _suspects(blocks: range, pages: Pages, kinds: Kinds, marks: Marks) -> Sequence[int]:
    """The blocks that may hold an unmarked object. A few quick passes rule out nearly all."""
    stride, size = blocks.step // WORD, blocks.stop - blocks.start
    if kinds.free_threaded:
        return [block for block in blocks if not (marks.at(block) or marks.at(block + 16))]
    try:
        words = pages.words(blocks.start, size // WORD)
    except Unreadable:  # its arena has been freed meanwhile
        return ()
    seen, mask, found = marks.between(blocks.start, blocks.stop), kinds.count_mask, set[int]()
    for offset in range(0, min(_PREFIXES[-1] + _DEBUG_HEADER + 1, blocks.step), _ALIGNMENT):
        first = offset // WORD + kinds.type_word
        counts, types = words[first - 1 :: stride], words[first::stride]
        rows = zip(blocks, seen[offset >> 4 :: blocks.step >> 4], counts, types, strict=False)
        found.update(
            [
                block
                for block, mark, count, kind in rows
                if not mark and 0 < count & mask < MAX_REFERENCES and kind >= LOWEST_ADDRESS
                if kinds[kind]
            ]
        )
    return sorted(found)


def _free_blocks(pool: Pool, blocks: range, pages: Pages) -> set[int]:
    free: set[int] = set()
    for block in pool.free_lists:
        while block in blocks and block not in free:
            free.add(block)
            block = pages.word(block)
    return free
