"""Read a process's memory. A core file offers the same interface."""

from __future__ import annotations

import ctypes
import struct
from typing import Protocol

SPAN = struct.Struct("QQ")  # an address and a length, packed as the kernel's iovec
_BATCH = 1024 * SPAN.size  # IOV_MAX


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


_readv = ctypes.PyDLL(None).process_vm_readv
_readv.restype = ctypes.c_ssize_t
_readv.argtypes = (ctypes.c_int, *(ctypes.c_char_p, ctypes.c_ulong) * 2, ctypes.c_ulong)


def whole_words(data: bytes) -> memoryview:
    """Without the bytes left over by a read that was cut short."""
    return memoryview(data)[: len(data) & -8].cast("Q")


class LiveMemory:
    """Reads by pid, not through /proc/PID/mem, which keeps showing the old program after exec."""

    def __init__(self, tid: int) -> None:
        self.tid = tid  # any live thread of the process; the first may have ended
        self._reserve(1 << 16)

    def _reserve(self, size: int) -> None:
        self._buffer = ctypes.create_string_buffer(size)
        self._view = memoryview(self._buffer).cast("B")
        self._into = SPAN.pack(ctypes.addressof(self._buffer), size)

    def read_some(self, address: int, size: int) -> bytes:
        if address >> 63 or size <= 0:
            return b""
        if size > len(self._view):
            self._reserve(2 * size)
        count = _readv(self.tid, self._into, 1, SPAN.pack(address, size), 1, 0)
        return self._view[:count].tobytes() if count > 0 else b""

    def gather(self, spans: bytes, size: int) -> bytes:
        if size > len(self._view):
            self._reserve(2 * size)
        parts = []
        for start in range(0, len(spans), _BATCH):
            batch = spans[start : start + _BATCH]
            count = _readv(self.tid, self._into, 1, batch, len(batch) // SPAN.size, 0)
            parts.append(self._view[: max(count, 0)].tobytes())
        return b"".join(parts)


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
