"""Look at a thread through /proc, which neither stops nor wakes it."""

from __future__ import annotations

import errno
import functools
import os
import re
from collections.abc import Callable

from gdbprof.linux import proc
from gdbprof.model.samples import State
from gdbprof.model.snapshots import ThreadContext

_STATES = {"R": State.RUNNING, "D": State.UNINTERRUPTIBLE, "T": State.STOPPED, "t": State.STOPPED}
_SPARE_FILES = 200
HAS_SCHED_FILE = os.path.exists("/proc/self/sched")
_EXEC_START = re.compile(rb"\nse\.exec_start +: +(\d+)\.(\d{6})")
_VOLUNTARY = re.compile(rb"\n(?:nr_voluntary_switches +|voluntary_ctxt_switches):\s*(\d+)")


def state_of(stat: proc.Stat) -> State:
    return _STATES.get(stat.state, State.SLEEPING)


@functools.cache
def _has_run_counts() -> bool:
    path = "/proc/self/schedstat"
    return os.path.exists(path) and proc.read_file(path) != b"0 0 0\n"


class LiveThread:
    """One thread's files in /proc. Each method raises OSError once the thread has ended."""

    def __init__(self, pid: int, tid: int) -> None:
        self.pid = pid
        self.tid = tid
        self.thread_pointer = 0  # pthread_self(), once known
        self.stack_range: range | None = None  # the addresses of its own stack, once known
        # The registers that a stop showed of its last sleep, and its `sleeps` during that stop.
        self.stopped_sleep: tuple[ThreadContext, int] | None = None
        self.needs_registers = False  # the registers in /proc could not unwind one of its sleeps
        self.on_close: Callable[[LiveThread], None] = lambda thread: None
        self._files: dict[str, int] = {}

    def close(self) -> None:
        self.on_close(self)
        while self._files:
            os.close(self._files.popitem()[1])

    def _open(self, name: str) -> int | None:
        """Keep a file open. It stays with its thread, so a reused id shows as an error.

        Returns None if the probe has no descriptor to spare.
        """
        if (fd := self._files.get(name)) is None:
            fd = os.open(f"/proc/{self.pid}/task/{self.tid}/{name}", os.O_RDONLY)
            if fd > os.sysconf("SC_OPEN_MAX") - _SPARE_FILES:
                os.close(fd)
                return None
            self._files[name] = fd
        return fd

    def _read(self, name: str) -> bytes:
        if (fd := self._open(name)) is None:
            return proc.read_file(f"/proc/{self.pid}/task/{self.tid}/{name}")
        return os.pread(fd, 4096, 0)

    def descriptors(self) -> list[int] | None:
        """The descriptors of `schedstat`, `syscall`, `stat` and `sched`, for the capture library.

        The last is -1 if Linux lacks that file. Returns None if the others cannot stay open.
        """
        if not _has_run_counts():
            return None
        found = [self._open(name) for name in ("schedstat", "syscall", "stat")]
        found.append(self._open("sched") if HAS_SCHED_FILE else -1)
        return None if None in found else [fd for fd in found if fd is not None]

    def sleep_line(self) -> bytes | None:
        """The line in /proc/TID/syscall, with the call and where it was made. None if runnable."""
        line = self._read("syscall")
        return None if line.startswith(b"r") else line

    def run_count(self) -> bytes:
        """The scheduler's counters for the thread, which change whenever it gets a CPU."""
        try:
            if (counts := self._read("schedstat")) != b"0 0 0\n":
                return counts
        except OSError as error:
            if error.errno != errno.ENOENT:
                raise
        # Without scheduler statistics: switches are counted on leaving a CPU, not on getting one.
        switches = re.findall(rb"ctxt_switches:\s*(\d+)", self._read("status"))
        return b"%s %d" % (b",".join(self._read("syscall").split()), sum(map(int, switches)))

    def stat(self) -> proc.Stat:
        return proc.parse_stat(self._read("stat"))

    def switches(self) -> tuple[int, int]:
        """When it last got or left a CPU, and its `sleeps`. Both are -1 if Linux does not tell.

        The time is in nanoseconds on that CPU's own clock. The scheduler's tick also renews it.
        """
        text = self._read("sched") if HAS_SCHED_FILE else b""
        start, sleeps = _EXEC_START.search(text), _VOLUNTARY.search(text)
        return (int(start[1] + start[2]), int(sleeps[1])) if start and sleeps else (-1, -1)

    def sleeps(self) -> int:
        """The number of the thread's voluntary context switches."""
        found = _VOLUNTARY.search(self._read("sched" if HAS_SCHED_FILE else "status"))
        return int(found[1]) if found else 0

    def kernel_stack(self) -> list[str]:
        """A sleeping thread's kernel stack, innermost first. Reading it needs CAP_SYS_ADMIN."""
        return re.findall(r"\] (\S+)\+0x", self._read("stack").decode(errors="replace"))
