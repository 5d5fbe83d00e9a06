"""Tell apart the versions of a library that is rewritten in place and loaded again.

Each version has the same path and inode, and often the same address, so /proc/PID/maps shows no
change. The file's time does. Installed libraries are replaced, never rewritten, and are spared
the look.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence

from gdbprof.target.maps import Mapping

_INSTALLED = re.compile(r"^/(?:usr|lib|lib64)/|/(?:(?:site|dist)-packages|lib-dynload)/")


class Rewrites:
    def __init__(self, started: int) -> None:
        """`started` is when the process began, in clock ticks since boot."""
        boot = time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        self._began = boot + started * 10**9 // os.sysconf("SC_CLK_TCK")
        self._watched: list[int] = []

    def watch(self, mappings: Sequence[Mapping]) -> None:
        self._watched = [
            index
            for index, mapping in enumerate(mappings)
            if mapping.inode and not _INSTALLED.search(mapping.path)
        ]

    def stamped(self, mappings: tuple[Mapping, ...], root: str) -> tuple[Mapping, ...]:
        """The watched mappings with `rewritten` up to date; the same tuple if it already is."""
        for index in self._watched:
            mapping = mappings[index]
            try:
                file = os.stat(root + mapping.path)
            except OSError:
                continue
            changed = file.st_mtime_ns
            if file.st_ino == mapping.inode and self._began < changed != mapping.rewritten:
                mapping = mapping._replace(rewritten=changed)
                mappings = (*mappings[:index], mapping, *mappings[index + 1 :])
        return mappings
