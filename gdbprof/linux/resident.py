"""Read a process's resident memory from /proc. Each function raises OSError once it has ended.

Each takes the id of any live thread of the process, since the first thread may have ended.
"""

from __future__ import annotations

import mmap
import os
import re
import sys
from typing import NamedTuple

from gdbprof.linux import proc

_STATUS_FIELDS = (b"RssAnon", b"RssFile", b"RssShmem", b"VmSwap", b"VmHWM")
_KILOBYTES = re.compile(rb"\n(\w+):\s+(\d+) kB")
_PRESENT, _FILE_OR_SHARED = 1 << 63, 1 << 61  # bits of an entry of pagemap


class Sizes(NamedTuple):
    """Resident bytes, split only as far as the quick file `statm` splits them."""

    anonymous: int
    mapped: int  # files and shared memory


def parse_statm(text: bytes) -> Sizes:
    _, resident, mapped = map(int, text.split()[:3])
    if not resident:  # the thread is ending, and has given up its address space
        raise ProcessLookupError
    return Sizes((resident - mapped) * mmap.PAGESIZE, mapped * mmap.PAGESIZE)


def details(tid: int) -> list[int]:
    """The anonymous, file, shared and swapped bytes, and the highest resident size so far."""
    found = dict(_KILOBYTES.findall(proc.read_file(f"/proc/{tid}/status")))
    if not found:
        raise ProcessLookupError
    if b"RssAnon" not in found:  # gVisor gives only the sum
        found[b"RssAnon"] = found.get(b"VmRSS", 0)
    return [1024 * int(found.get(name, 0)) for name in _STATUS_FIELDS]


def inherited(tid: int) -> int:
    """The written bytes that are shared with other processes. This walks the page tables."""
    found = dict(_KILOBYTES.findall(proc.read_file(f"/proc/{tid}/smaps_rollup")))
    if not found:
        raise ProcessLookupError
    return 1024 * int(found.get(b"Shared_Dirty", 0))


class PageMap:
    """Reads the state of single pages. After an exec it still refers to the old address space."""

    def __init__(self, tid: int) -> None:
        self._fd = os.open(f"/proc/{tid}/pagemap", os.O_RDONLY)

    def close(self) -> None:
        os.close(self._fd)

    def is_resident(self, address: int) -> bool:
        return bool(self._entry(address) & _PRESENT)

    def is_file_or_shared(self, address: int) -> bool:
        return bool(self._entry(address) & _FILE_OR_SHARED)

    def _entry(self, address: int) -> int:
        entry = os.pread(self._fd, 8, address // mmap.PAGESIZE * 8)
        if not entry:
            raise ProcessLookupError
        return int.from_bytes(entry, sys.byteorder)
