"""Look at a thread through /proc, which neither stops nor wakes it."""

from __future__ import annotations

import errno
import os
import re
from typing import NamedTuple

from gdbprof.arch import x86_64 as cpu
from gdbprof.linux import proc
from gdbprof.model.samples import State
from gdbprof.model.snapshots import Moment
from gdbprof.targets.reader import ThreadContext

_STATES = {"D": State.UNINTERRUPTIBLE, "T": State.STOPPED, "t": State.STOPPED}
# After a stop, a timed wait goes on as restart_syscall, with its arguments still in place.
_FUTEX_CALLS = cpu.FUTEX, cpu.RESTART_SYSCALL
_SPARE_FILES = 200


def futex_address(number: int, argument: int) -> int | None:
    return argument if number in _FUTEX_CALLS else None


def stopped_context(state: State, kernel: tuple[int, ...], home: range | None) -> ThreadContext:
    """From all of a thread's registers, in the kernel's order."""
    number = kernel[cpu.SYSCALL_NUMBER]
    return ThreadContext(
        state,
        cpu.general_registers(kernel),
        -1 if number >> 31 else number,
        futex_address(number, kernel[cpu.SYSCALL_ARGUMENT]),
        kernel[cpu.THREAD_POINTER],
        home,
    )


class Sleep(NamedTuple):
    """Where a thread that is not running entered the kernel."""

    syscall: int  # -1 for a page fault or a stop
    futex: int | None
    registers: tuple[int | None, ...]

    @classmethod
    def parse(cls, line: bytes) -> Sleep:
        number, *arguments, sp, pc = (int(word, 0) for word in line.split())
        known = {
            **dict(zip(cpu.SYSCALL_ARGUMENTS, arguments, strict=False)),
            cpu.SP: sp,
            cpu.PC: pc,
        }
        futex = futex_address(number, arguments[0]) if arguments else None
        return cls(number, futex, tuple(map(known.get, range(len(cpu.REGISTERS)))))


def resting_state(letter: str) -> State:
    return _STATES.get(letter, State.SLEEPING)


class WatchedThread:
    def __init__(self, pid: int, tid: int) -> None:
        self.pid = pid
        self.tid = tid
        self.name = ""  # from `threading`, or else the kernel's
        self.pointer = 0  # pthread_self(), once known
        self.home: range | None = None  # the addresses of its own stack, once known
        # How it looked when last judged asleep, and whether a snapshot of that was sent.
        self.rest: tuple[bytes, bytes] | None = None
        self.rest_was_sent = False
        self.last_stop: ThreadContext | None = None  # if it was running at the last look
        self.moments: list[Moment] = []  # ticks that still wait for their snapshot
        self._files: dict[str, int] = {}

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])

    def _read(self, name: str) -> bytes:
        """An open file stays with its thread, so a reused id shows as an error."""
        fd = self._files.get(name)
        if fd is None:
            fd = os.open(f"/proc/{self.pid}/task/{self.tid}/{name}", os.O_RDONLY)
            if fd > os.sysconf("SC_OPEN_MAX") - _SPARE_FILES:
                try:
                    return os.read(fd, 4096)
                finally:
                    os.close(fd)
            self._files[name] = fd
        return os.pread(fd, 4096, 0)

    def sleep_line(self) -> bytes | None:
        """None while it runs or waits for a CPU."""
        line = self._read("syscall")
        return None if line.startswith(b"r") else line

    def run_count(self) -> bytes:
        """Changes whenever the thread gets a CPU."""
        try:
            if (counts := self._read("schedstat")) != b"0 0 0\n":
                return counts
        except OSError as error:
            if error.errno != errno.ENOENT:
                raise
        # Without scheduler statistics: switches are counted on leaving a CPU, not on getting one.
        switches = re.findall(rb"ctxt_switches:\s*(\d+)", self._read("status"))
        return b" ".join([self._read("syscall"), *switches])

    def stat(self) -> proc.Stat:
        return proc.parse_stat(self._read("stat"))
