"""A target's memory, wherever it is, and two ways to read less of it."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from typing import Protocol

PAGE = 4096  # bytes; the smallest that any processor has
WORD = 8  # bytes; only 64-bit targets are read
SPAN = struct.Struct("QQ")  # an address and a length, packed as the kernel's iovec


class Unreadable(Exception):
    """Memory is not there, or does not hold what it should. It may have been changing."""


class Memory(Protocol):
    def read_some(self, address: int, size: int) -> bytes:
        """Up to `size` bytes, as far as they can be read."""

    def gather(self, spans: bytes, size: int) -> bytes:
        """Read the packed `SPAN`s, `size` bytes in all, and join them. Fewer if a read fails."""


def read(memory: Memory, address: int, size: int) -> bytes:
    data = memory.read_some(address, size)
    if len(data) != size:
        raise Unreadable(f"no memory at {address:#x}")
    return data


def read_word(memory: Memory, address: int) -> int:
    return int.from_bytes(read(memory, address, 8), "little")


def read_int(memory: Memory, address: int, size: int = 4) -> int:
    return int.from_bytes(read(memory, address, size), "little", signed=True)


def whole_words(data: bytes) -> memoryview:
    """View bytes as 64-bit words, dropping any bytes left over by a short read."""
    return memoryview(data)[: len(data) & -8].cast("Q")


class Witness:
    """Memory that remembers what was read, so that one system call can prove it unchanged."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.spans = bytearray()
        self.content = bytearray()

    def read_some(self, address: int, size: int) -> bytes:
        data = self._memory.read_some(address, size)
        if data:
            self.spans += SPAN.pack(address, len(data))
            self.content += data
        return data

    def gather(self, spans: bytes, size: int) -> bytes:
        return b"".join(self.read_some(*span) for span in SPAN.iter_unpack(spans))

    def holds(self) -> bool:
        return self._memory.gather(bytes(self.spans), len(self.content)) == self.content


class PageCache:
    """Memory that, between `begin` and `end`, reads each page only once.

    Pages that are known beforehand can be fetched together, far faster than a walk reaches them.
    """

    def __init__(self, memory: Memory) -> None:
        self.behind = memory
        self._pages: dict[int, bytes | memoryview] | None = None
        self.used: set[int] = set()  # the addresses of the pages that were read since `begin`
        self.missed: set[int] = set()  # those that had to be fetched when they were asked for

    def begin(self, pages: Mapping[int, bytes | memoryview] | None = None) -> None:
        """Start caching. `pages` have been read already; an empty one is unreadable."""
        self._pages, self.used, self.missed = dict(pages or {}), set(), set()

    def end(self) -> None:
        self._pages = None

    def put(self, start: int, content: bytes | memoryview) -> None:
        """Add whole pages that were read some other way."""
        assert self._pages is not None
        view = memoryview(content)
        for at in range(0, len(view), PAGE):
            self._pages[start + at] = view[at : at + PAGE]

    def read_some(self, address: int, size: int) -> bytes:
        pages = self._pages
        if pages is None:
            return self.behind.read_some(address, size)
        first, parts = address & -PAGE, []
        if address + size <= first + PAGE and (content := pages.get(first)):
            self.used.add(first)
            return bytes(content[address - first : address - first + max(size, 0)])
        if address >> 63:  # a stale pointer can lead outside user space, where no page is missed
            return b""
        for page in range(first, address + size, PAGE):
            if page not in pages:
                self._fetch(pages, page, address + size)
            if not pages[page]:
                break
            self.used.add(page)
            parts.append(pages[page])
        return b"".join(parts)[address - first : address - first + size]

    def gather(self, spans: bytes, size: int) -> bytes:
        if self._pages is None:
            return self.behind.gather(spans, size)
        return b"".join([self.read_some(*span) for span in SPAN.iter_unpack(spans)])

    def _fetch(self, pages: dict[int, bytes | memoryview], first: int, end: int) -> None:
        stop = first + PAGE
        while stop < end and stop not in pages:
            stop += PAGE
        pages[first], content = b"", self.behind.read_some(first, stop - first)
        self.put(first, content)
        self.missed.update(range(first, first + max(len(content), 1), PAGE))


def page_ranges(pages: Iterable[int]) -> list[range]:
    """The ranges that the pages at these addresses cover, with adjacent pages joined."""
    ranges: list[range] = []
    for page in sorted(pages):
        start = ranges.pop().start if ranges and ranges[-1].stop == page else page
        ranges.append(range(start, page + PAGE))
    return ranges
