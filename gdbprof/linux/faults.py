"""Perf events that sample a thread's page faults, and wake whoever waits on the faulting CPU.

Each CPU has one ring. A thread has one event for each CPU, which writes to that CPU's ring.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import mmap
import os
import struct
import time
from typing import NamedTuple

from gdbprof.arch import Architecture
from gdbprof.linux import syscalls

_SOFTWARE, _PAGE_FAULTS, _DUMMY = 1, 2, 9
_TID, _TIME, _ADDRESS, _COUNT, _REGISTERS, _PAGE_SIZE = (1 << bit for bit in (1, 2, 3, 4, 12, 22))
_EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR, _USE_CLOCK = 1 << 5, 1 << 6, 1 << 25
_SET_PERIOD, _SET_OUTPUT = 0x40082404, 0x2405
# perf_event_attr up to clockid, with the members that are not used left out.
_ATTRIBUTES = struct.Struct("IIQQQ8xQI28xQ4xi")
_START = struct.Struct("8x4xIQQQQ")  # of a sample: the thread, time, address, count and ABI
_ABI_64 = 2
_RING_PAGES = 2


class Fault(NamedTuple):
    tid: int
    time: float  # by the monotonic clock
    address: int
    faults: int  # the thread's faults on this CPU so far
    registers: tuple[int, ...]  # in the architecture's order; empty for 32-bit code
    was_mapped: bool | None  # the page was there, read-only; None before Linux 5.11


class Ring:
    """One CPU's ring buffer. It is never closed, since a thread of the C library reads it."""

    def __init__(self, cpu: int) -> None:
        """Raises OSError if the event cannot be opened or mapped."""
        flags = _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR | _USE_CLOCK
        attributes = _ATTRIBUTES.pack(
            _SOFTWARE, _ATTRIBUTES.size, _DUMMY, 0, 0, flags, 0, 0, time.CLOCK_MONOTONIC
        )
        self.cpu, self.fd = cpu, syscalls.perf_event_open(attributes, 0, cpu)
        try:
            self._pages = mmap.mmap(self.fd, (1 + _RING_PAGES) * mmap.PAGESIZE)
        except OSError:
            os.close(self.fd)
            raise
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))


class FaultEvents:
    """Opens events with as much as this kernel and this user are allowed."""

    def __init__(self, arch: Architecture) -> None:
        """Raises OSError if no page faults can be sampled."""
        self._arch = arch
        self._names = sorted(arch.perf_registers, key=arch.perf_registers.__getitem__)
        self._has_page_size = True
        # Faults in system calls, as when `read` fills a new buffer, need more privilege.
        self.sees_kernel = True
        while True:
            try:
                os.close(self._open(0, -1, 1 << 30))
                return
            except OSError as error:
                if error.errno == errno.EINVAL and self._has_page_size:
                    self._has_page_size = False
                elif isinstance(error, PermissionError) and self.sees_kernel:
                    self.sees_kernel = False
                else:
                    raise

    def open(self, tid: int, ring: Ring, period: int) -> int:
        """Sample one in `period` of the thread's faults on the ring's CPU. Raises OSError."""
        fd = self._open(tid, ring.cpu, period)
        try:
            fcntl.ioctl(fd, _SET_OUTPUT, ring.fd)
        except OSError:
            os.close(fd)
            raise
        return fd

    def parse(self, record: bytes) -> Fault:
        tid, nanoseconds, address, count, abi = _START.unpack_from(record)
        words = memoryview(record)[_START.size :].cast("Q").tolist()
        was_mapped = bool(words.pop()) if self._has_page_size else None
        by_name = dict(zip(self._names, words, strict=True)) if abi == _ABI_64 else {}
        registers = tuple(by_name[name] for name in self._arch.registers) if by_name else ()
        return Fault(tid, nanoseconds / 1e9, address, count, registers, was_mapped)

    def _open(self, tid: int, cpu: int, period: int) -> int:
        attributes = _ATTRIBUTES.pack(
            *(_SOFTWARE, _ATTRIBUTES.size, _PAGE_FAULTS, period),
            _TID | _TIME | _ADDRESS | _COUNT | _REGISTERS | _PAGE_SIZE * self._has_page_size,
            _EXCLUDE_KERNEL * (not self.sees_kernel) | _EXCLUDE_HYPERVISOR | _USE_CLOCK,
            1,  # sample for each wake-up
            sum(1 << bit for bit in self._arch.perf_registers.values()),
            time.CLOCK_MONOTONIC,
        )
        return syscalls.perf_event_open(attributes, tid, cpu)


def set_period(fd: int, period: int) -> None:
    """Change an event's period. Its next fault is sampled, and then one in `period`."""
    fcntl.ioctl(fd, _SET_PERIOD, struct.pack("Q", period))
