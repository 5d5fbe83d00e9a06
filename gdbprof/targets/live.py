"""A process on this machine."""

from __future__ import annotations

import bisect
import os
import time
from collections.abc import Collection, Iterable
from typing import BinaryIO

from gdbprof.arch import host_architecture
from gdbprof.linux import maps, proc, syscalls
from gdbprof.linux.memory import live_memory
from gdbprof.linux.threads import LiveThread
from gdbprof.model.log import ignored
from gdbprof.model.mappings import Mapping, PerfMapFile
from gdbprof.model.memory import Unreadable, read_word
from gdbprof.model.sources import Home
from gdbprof.targets.linux_process import LinuxProcess
from gdbprof.targets.mapped_files import open_mapped, root_of

_LONG_MAPS = 64 << 10  # bytes, which take about a third of a millisecond to read


class LiveProcess(LinuxProcess):
    def __init__(self, pid: int) -> None:
        self.direct_memory = live_memory(pid)  # `memory` reads this, unless gdb has taken over
        super().__init__(pid, host_architecture(), self.direct_memory)
        self._starts: tuple[tuple[Mapping, ...], list[int]] = (), []
        self._rewrites = maps.Rewrites(self._started)

    def read_file(self, path: str) -> bytes:
        return proc.read_file(path)

    @property
    def root(self) -> str:
        return root_of(self._tid)

    def open_mapped(self, mapping: Mapping) -> BinaryIO | None:
        return open_mapped(self._tid, mapping, self.memory)

    @property
    def has_many_mappings(self) -> bool:
        return len(self._maps_text) > _LONG_MAPS

    def still_maps(self, addresses: Iterable[int]) -> bool:
        """True if the libraries at these addresses are still mapped. No others are checked."""
        mappings = self.mappings
        if self._starts[0] is not mappings:
            self._starts = mappings, [mapping.start for mapping in mappings]
        starts = self._starts[1]
        if self.arch.signs_return_addresses and starts:
            addresses = [each % (1 << starts[-1].bit_length()) for each in addresses]
        hit = {i for a in addresses if (i := bisect.bisect(starts, a)) and a < mappings[i - 1].end}
        try:
            return self._stamped(mappings, are_new=False) is mappings and all(
                os.readlink(f"/proc/{self._tid}/map_files/{m.start:x}-{m.end:x}") == m.path
                for m in (mappings[index - 1] for index in hit)
                if m.inode
            )
        except OSError:
            return False

    def heap(self) -> Iterable[range]:
        return maps.resident_heap(self._tid)

    def perf_map(self) -> PerfMapFile | None:
        with ignored(OSError, LookupError, ValueError):
            root = "" if os.path.samefile(f"{self.root}/tmp", "/tmp") else self.root
            owners = frozenset({0, *map(int, proc.status(self._tid)["Uid"].split())})
            path = f"{root}/tmp/perf-{proc.inner_id(self.pid)}.map"
            return PerfMapFile(path, owners, time.time() - proc.stat(self.pid).age)
        return None

    def home(self) -> Home | None:
        with ignored(OSError, LookupError, ValueError):
            status, stat = proc.status(self._tid), proc.stat(self.pid)
            with ignored(OSError):
                while stat.has_not_execed and stat.parent > 0:  # it has its parent's modules
                    if (parent := proc.stat(stat.parent)).stack_start != stat.stack_start:
                        break
                    stat = parent
            own, theirs = (os.readlink(f"/proc/{each}/ns/mnt") for each in ("self", self._tid))
            return Home(
                "" if own == theirs and os.path.samefile(self.root, "/") else self.root,
                os.readlink(f"/proc/{self._tid}/cwd"),
                time.time() - stat.age,
                int(status["Uid"].split()[1]),
                frozenset(map(int, [status["Gid"].split()[1], *status["Groups"].split()])),
            )
        return None

    def thread_ids(self) -> Collection[int]:
        return proc.threads(self.pid)

    def _new_thread(self, tid: int) -> LiveThread:
        return LiveThread(self.pid, tid)

    def _find_live_thread(self) -> None:
        super()._find_live_thread()
        self.direct_memory.tid = self._tid

    def _stamped(self, mappings: tuple[Mapping, ...], are_new: bool) -> tuple[Mapping, ...]:
        if are_new:
            self._rewrites.watch(mappings)
        return self._rewrites.stamped(mappings, self.root)

    def _find_thread_pointer(self, tid: int) -> int:
        """glibc's descriptor holds the robust list, and a pointer into itself."""
        pointer = syscalls.robust_list(tid) - self.arch.glibc_robust_list
        at, into = self.arch.glibc_self_pointer
        with ignored(Unreadable):
            if pointer > 0 and read_word(self.memory, pointer + at) == pointer + into:
                return pointer
        return self.pointer_by_id(tid)
