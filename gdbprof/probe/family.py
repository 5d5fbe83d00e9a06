"""Find the processes that descend from those being followed, without tracing any of them."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Collection

from gdbprof.memory import LiveMemory
from gdbprof.target import proc

_AT_RANDOM = 25
_MAX_LINEAGES = 1000


def _random_bytes(pid: int) -> bytes:
    """Sixteen bytes that the kernel makes up at exec, and that fork copies."""
    vector = dict(struct.iter_unpack("QQ", proc.read_file(f"/proc/{pid}/auxv")))
    return LiveMemory(pid).read_some(vector.get(_AT_RANDOM, 0), 16)


class Family:
    def __init__(self, follows_daemons: bool) -> None:
        self._follows_daemons = follows_daemons
        self._seen: set[int] = set()
        self._newest = [b"", b""]
        self._lineages: dict[int, tuple[bytes, int]] = {}

    def forget(self, pid: int) -> None:
        """The process has ended, so its pid may come again."""
        self._seen.discard(pid)

    def remember_lineage(self, pid: int) -> None:
        """A daemon's parent may be gone before we look, but its copy of the parent shows."""
        if self._follows_daemons:
            if len(self._lineages) > _MAX_LINEAGES:
                del self._lineages[next(iter(self._lineages))]
            with contextlib.suppress(OSError):
                stat = proc.stat(pid)
                if stat.stack_start and (mark := _random_bytes(pid)):
                    self._lineages.setdefault(stat.stack_start, (mark, stat.started))

    def newcomers(self) -> dict[int, proc.Stat]:
        """Processes that have appeared anywhere since the last call."""
        # A pid is given out a moment before /proc lists it, so look twice after each change.
        newest = proc.read_file("/proc/loadavg").split()[-1]
        if self._newest == [newest, newest] and newest != b"0":
            return {}
        self._newest = [self._newest[1], newest]
        present = set(proc.pids())
        found = {}
        for pid in sorted(present - self._seen - {os.getpid(), os.getppid()}):
            with contextlib.suppress(OSError):
                if not (stat := proc.stat(pid)).ended:
                    found[pid] = stat
        self._seen = present
        return found

    def belongs(self, pid: int, stat: proc.Stat, parents: Collection[int]) -> bool:
        if stat.parent in parents:
            return True
        if stat.stack_start not in self._lineages:
            return False
        mark, started = self._lineages[stat.stack_start]
        try:
            is_orphan = not stat.parent or proc.stat(stat.parent).stack_start != stat.stack_start
            return is_orphan and stat.started > started and _random_bytes(pid) == mark
        except OSError:
            return False
