"""A process's mappings, from /proc/PID/maps: its code, its heap, and files that are rewritten."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence

from gdbprof.linux import proc
from gdbprof.model.log import log_ignored
from gdbprof.model.mappings import Mapping

_LINE = re.compile(rb"^(\w+)-(\w+) \S+ (\w+) \S+ (\d+) *(.*)$", re.MULTILINE)
_PAGE = os.sysconf("SC_PAGE_SIZE")
_STRETCH = 256 << 20  # bytes whose pages are asked about at a time
_ANONYMOUS = re.compile(rb"^(\w+)-(\w+) rw.p \w+ \S+ 0 *(?:\[heap\]|\[anon:.*)?$", re.MULTILINE)
_PRESENT = re.compile(rb"[\x80-\xff]+")  # the top bytes of entries in /proc/PID/pagemap
_INSTALLED = re.compile(r"^/(?:usr|lib|lib64)/|/(?:(?:site|dist)-packages|lib-dynload)/")


def parse(text: bytes) -> tuple[Mapping, ...]:
    return tuple(
        Mapping(
            int(start, 16),
            int(end, 16),
            int(offset, 16),
            int(inode),
            os.fsdecode(path.replace(b"\\012", b"\n")),
        )
        for start, end, offset, inode, path in _LINE.findall(text)
    )


def code_lines(text: bytes) -> bytes:
    """Only the executable mappings, picked out without parsing the others."""
    return b"\n".join([line for line in text.split(b"\n") if b"xp " in line or b"xs " in line])


def parse_code(text: bytes) -> tuple[Mapping, ...]:
    lines = code_lines(text).split(b"\n")
    return parse(b"\n".join(line for line in lines if line.partition(b" ")[2][2:3] == b"x"))


def heap(text: bytes) -> list[range]:
    return [range(int(low, 16), int(high, 16)) for low, high in _ANONYMOUS.findall(text)]


def resident_heap(tid: int) -> Iterator[range]:
    """The resident parts of the heap. Reading other pages would swap them in or map them."""
    try:
        for whole in heap(proc.read_file(f"/proc/{tid}/maps")):
            for start in whole[::_STRETCH]:
                with open(f"/proc/{tid}/pagemap", "rb", buffering=0) as pages:
                    pages.seek(start // _PAGE * 8)
                    entries = pages.read(min(_STRETCH, whole.stop - start) // _PAGE * 8)
                for run in _PRESENT.finditer(entries[7::8]):
                    yield range(start + run.start() * _PAGE, start + run.end() * _PAGE)
    except OSError as error:  # the process has ended
        log_ignored(error)
        return


class Rewrites:
    """Tells apart the versions of a library that is rewritten in place and loaded again.

    Each version has the same path and inode, and often the same address, so the mappings show no
    change. The file's modification time does. Installed libraries are replaced and never rewritten,
    so they are not checked.
    """

    def __init__(self, started: int) -> None:
        """`started` is when the process began, in clock ticks since boot."""
        boot = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        self._began = boot + started * 10**9 // os.sysconf("SC_CLK_TCK")
        self._watched: list[int] = []

    def watch(self, mappings: Sequence[Mapping]) -> None:
        self._watched = [
            index
            for index, mapping in enumerate(mappings)
            if mapping.inode and not mapping.is_jitdump and not _INSTALLED.search(mapping.path)
        ]

    def stamped(self, mappings: tuple[Mapping, ...], root: str) -> tuple[Mapping, ...]:
        """The watched mappings with `rewritten` up to date; the same tuple if it already is."""
        for index in self._watched:
            mapping = mappings[index]
            try:
                file = os.stat(root + mapping.path)
            except OSError as error:
                log_ignored(error)
                continue
            changed = file.st_mtime_ns
            if file.st_ino == mapping.inode and self._began < changed != mapping.rewritten:
                mapping = mapping._replace(rewritten=changed)
                mappings = (*mappings[:index], mapping, *mappings[index + 1 :])
        return mappings
