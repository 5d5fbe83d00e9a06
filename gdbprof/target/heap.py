"""The parts of a live process's memory that can hold objects."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gdbprof.target import proc

_PAGE = 4096
_STRETCH = 256 << 20  # bytes whose pages are asked about at a time
_ANONYMOUS = re.compile(rb"^(\w+)-(\w+) rw.p \w+ \S+ 0 *(?:\[heap\]|\[anon:.*)?$", re.MULTILINE)
_PRESENT = re.compile(rb"[\x80-\xff]+")  # the top bytes of entries in /proc/PID/pagemap


def resident_heap(tid: int) -> Iterator[range]:
    """Only pages that are in memory: reading others would swap them in or map them."""
    try:
        for low, high in _ANONYMOUS.findall(proc.read_file(f"/proc/{tid}/maps")):
            end = int(high, 16)
            for start in range(int(low, 16), end, _STRETCH):
                with open(f"/proc/{tid}/pagemap", "rb", buffering=0) as pages:
                    pages.seek(start // _PAGE * 8)
                    entries = pages.read(min(_STRETCH, end - start) // _PAGE * 8)
                for run in _PRESENT.finditer(entries[7::8]):
                    yield range(start + run.start() * _PAGE, start + run.end() * _PAGE)
    except OSError:  # it has ended
        return
