"""A target's memory, whether that is a process or a core file, and a cache's proof of freshness."""

from __future__ import annotations

import struct
from typing import Protocol

WORD = 8  # bytes; only 64-bit targets are read
SPAN = struct.Struct("QQ")  # an address and a length, packed as the kernel's iovec


class Unreadable(Exception):
    """Memory is not there, or does not hold what it should. It may have been changing."""


class Memory(Protocol):
    def read_some(self, address: int, size: int) -> bytes:
        """Up to `size` bytes, as far as they can be read."""

    def gather(self, spans: bytes, size: int) -> bytes:
        """The packed `SPAN`s' bytes, `size` in all, one after another; fewer if one fails."""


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
    """Without the bytes left over by a read that was cut short."""
    return memoryview(data)[: len(data) & -8].cast("Q")


class Witness:
    """Remembers what was read through it, so that one system call can show it is still so."""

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
