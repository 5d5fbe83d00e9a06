"""Read another process's memory, without tracing it."""

from __future__ import annotations

import ctypes
import functools
import logging
import os

from gdbprof.model.log import ignored
from gdbprof.model.memory import SPAN

_BATCH = 1024 * SPAN.size  # IOV_MAX
_readv = ctypes.PyDLL(None).process_vm_readv
_readv.restype = ctypes.c_ssize_t
_readv.argtypes = (ctypes.c_int, *(ctypes.c_char_p, ctypes.c_ulong) * 2, ctypes.c_ulong)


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


class ProcMemory(LiveMemory):
    """Through /proc/PID/mem, which is opened for each read since an exec would leave it stale."""

    def read_some(self, address: int, size: int) -> bytes:
        return (
            self.gather(SPAN.pack(address, size), size) if size > 0 and not address >> 63 else b""
        )

    def gather(self, spans: bytes, size: int) -> bytes:
        parts = []
        with ignored(OSError, OverflowError), open(f"/proc/{self.tid}/mem", "rb", 0) as memory:
            for address, length in SPAN.iter_unpack(spans):
                parts.append(os.pread(memory.fileno(), length, address))
                if len(parts[-1]) < length:
                    break
        return b"".join(parts)


def can_read_itself(kind: type[LiveMemory]) -> bool:
    known = ctypes.create_string_buffer(b"gdbprof")
    return kind(os.getpid()).read_some(ctypes.addressof(known), len(known)) == known.raw


@functools.cache
def _kind() -> type[LiveMemory]:
    if can_read_itself(LiveMemory):
        return LiveMemory
    logging.getLogger(__name__).info("memory: /proc/PID/mem, since process_vm_readv is denied")
    return ProcMemory


def reads_by_system_call() -> bool:
    """False where process_vm_readv is denied, which the capture library cannot do without."""
    return _kind() is LiveMemory


def live_memory(tid: int) -> LiveMemory:
    return _kind()(tid)
