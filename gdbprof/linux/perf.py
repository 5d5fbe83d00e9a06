"""A perf event that keeps the registers with which a thread last left its CPU.

The kernel writes a sample and a switch-out record each time the thread leaves a CPU, and a
switch-in record each time it gets one. The ring is written backwards and overwrites itself, so
the newest record is at its head, and nobody has to drain it.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
import weakref
from typing import NamedTuple

from gdbprof.arch import Architecture
from gdbprof.linux import syscalls

MAX_KERNEL_FRAMES = 64
_SOFTWARE, _CONTEXT_SWITCHES = 1, 3
_SAMPLE_CALLCHAIN, _SAMPLE_REGS_USER = 1 << 5, 1 << 12
_WATERMARK, _NO_USER_CALLCHAIN, _SWITCH_RECORDS, _BACKWARD = 1 << 14, 1 << 22, 1 << 26, 1 << 27
_RECORD_SAMPLE, _RECORD_SWITCH, _SWITCH_OUT = 9, 14, 1 << 13
_ABI_64 = 2
_CONTEXT_MARKS = (1 << 64) - 4095  # entries of a call chain from here on are not addresses
# perf_event_attr up to sample_max_stack, with the members that are not used left out.
_ATTRIBUTES = struct.Struct("IIQQQ8xQI28xQ20xH2x")
_HEADER, _WORD = struct.Struct("IHH"), struct.Struct("Q")
_HEAD_AT = 1024  # data_head, in the ring's first page
_LONGEST = 1024  # bytes of a switch-out record and its sample


class Switch(NamedTuple):
    """A thread's registers and kernel stack when it left its CPU. It has not run since."""

    registers: dict[str, int]
    kernel: tuple[int, ...]  # return addresses, innermost first


class SwitchEvent:
    def __init__(self, tid: int, arch: Architecture, with_kernel: bool = False) -> None:
        """Open the event, or raise OSError. It locks two pages of memory until it is collected."""
        self._names = sorted(arch.perf_registers, key=arch.perf_registers.__getitem__)
        self._with_kernel = with_kernel
        attributes = _ATTRIBUTES.pack(
            *(_SOFTWARE, _ATTRIBUTES.size, _CONTEXT_SWITCHES, 1),
            _SAMPLE_REGS_USER | _SAMPLE_CALLCHAIN * with_kernel,
            _WATERMARK | _NO_USER_CALLCHAIN | _SWITCH_RECORDS | _BACKWARD,
            mmap.PAGESIZE,  # bytes between wake-ups, each of which costs the thread an interrupt
            sum(1 << bit for bit in arch.perf_registers.values()),
            MAX_KERNEL_FRAMES * with_kernel,
        )
        fd = syscalls.perf_event_open(attributes, tid)
        try:
            address = syscalls.map_for_reading(fd, 2 * mmap.PAGESIZE)
        finally:
            os.close(fd)  # the map keeps the event alive
        self._ring = memoryview((ctypes.c_char * (2 * mmap.PAGESIZE)).from_address(address))
        weakref.finalize(self, syscalls.unmap, address, 2 * mmap.PAGESIZE)
        after_sp = len(self._names) - self._names.index(arch.registers[arch.sp])
        # For the capture library: the ring, its page, and how far from a sample's end sp is.
        self.ring = address, mmap.PAGESIZE, _WORD.size * after_sp

    def last_switch(self) -> Switch | None:
        """The latest switch. None while the thread is on a CPU, or if it has never left one."""
        ring, page = self._ring, mmap.PAGESIZE
        (head,) = _WORD.unpack_from(ring, _HEAD_AT)
        start = page + head % page
        data = bytes(ring[start : start + _LONGEST])
        data += ring[page : page + _LONGEST - len(data)]
        return self.parse(data) if (head,) == _WORD.unpack_from(ring, _HEAD_AT) else None

    def parse(self, data: bytes) -> Switch | None:
        """Parse a copy of the ring that begins with the newest record."""
        kind, flags, at = _HEADER.unpack_from(data)
        if kind != _RECORD_SWITCH or not flags & _SWITCH_OUT:
            return None
        kind, _, size = _HEADER.unpack_from(data, at)
        if kind != _RECORD_SAMPLE:
            return None
        words = memoryview(data)[at + _HEADER.size : at + size].cast("Q").tolist()
        chain = words[1 : 1 + words[0]] if self._with_kernel else []
        abi, *values = words[len(chain) + self._with_kernel :]
        if abi != _ABI_64 or len(values) != len(self._names):
            return None
        kernel = tuple(address for address in chain if address < _CONTEXT_MARKS)
        return Switch(dict(zip(self._names, values, strict=True)), kernel)
