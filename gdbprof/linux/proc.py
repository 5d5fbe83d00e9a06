"""Facts about processes and threads from /proc. Each function raises OSError for an ended one."""

from __future__ import annotations

import os
import struct
import time
from typing import NamedTuple

from gdbprof.model.frames import clean_text
from gdbprof.model.log import ignored

_SCHED_DEADLINE = 6
_FORKED_WITHOUT_EXEC = 0x40
MAX_COMMAND = 1000  # characters


class Stat(NamedTuple):
    name: str
    state: str
    parent: int
    faults: int
    started: int  # clock ticks since boot; tells a process from an earlier one with its pid
    stack_start: int  # zero without permission to trace
    wait_status: int  # of a zombie
    flags: int
    user_ticks: int  # of CPU time
    system_ticks: int
    cpu: int  # the CPU that it is on, waits for, or last ran on
    policy: int  # of the scheduler
    nice: int

    @property
    def ended(self) -> bool:
        return self.state in "ZX"

    @property
    def has_not_execed(self) -> bool:
        """True if the process has not called exec since it was forked."""
        return bool(self.flags & _FORKED_WITHOUT_EXEC)

    @property
    def is_real_time(self) -> bool:
        return self.policy in (os.SCHED_FIFO, os.SCHED_RR, _SCHED_DEADLINE)

    @property
    def age(self) -> float:
        """Seconds since the process began."""
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.started / os.sysconf("SC_CLK_TCK")


def read_file(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(fd, 1 << 16), b""))
    finally:
        os.close(fd)


def parse_stat(text: bytes) -> Stat:
    head, _, tail = text.rpartition(b") ")
    fields = tail.split()
    if len(fields) < 50:
        raise ProcessLookupError
    return Stat(
        name=head.partition(b"(")[2].decode(errors="backslashreplace"),
        state=fields[0].decode(),
        parent=int(fields[1]),
        faults=int(fields[7]) + int(fields[9]),
        started=int(fields[19]),
        stack_start=int(fields[25]),
        wait_status=int(fields[49]),
        flags=int(fields[6]),
        user_ticks=int(fields[11]),
        system_ticks=int(fields[12]),
        cpu=int(fields[36]),
        policy=int(fields[38]),
        nice=int(fields[16]),
    )


def stat(pid: int, tid: int | None = None) -> Stat:
    return parse_stat(read_file(f"/proc/{pid}/task/{tid}/stat" if tid else f"/proc/{pid}/stat"))


def status(tid: int) -> dict[str, str]:
    lines = read_file(f"/proc/{tid}/status").decode(errors="replace").split("\n")
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def inner_id(tid: int) -> int:
    """The id that a thread has in its own pid namespace."""
    return int(status(tid).get("NSpid", str(tid)).split()[-1])


def parse_auxv(content: bytes) -> dict[int, int]:
    return dict(struct.iter_unpack("QQ", content[: len(content) & -16]))


def parse_command(text: bytes) -> str:
    return clean_text(os.fsdecode(text.rstrip(b"\0").replace(b"\0", b" ")))[:MAX_COMMAND]


def command(pid: int) -> str:
    return parse_command(read_file(f"/proc/{pid}/cmdline")) or stat(pid).name


def environment(pid: int | str) -> dict[bytes, bytes]:
    """The environment with which the process's program started."""
    pairs = (entry.partition(b"=") for entry in read_file(f"/proc/{pid}/environ").split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def threads(pid: int) -> list[int]:
    return [int(name) for name in os.listdir(f"/proc/{pid}/task")]


def live_thread(pid: int) -> int:
    """A thread through which to look at the process, whose first thread may have ended."""
    for tid in threads(pid):
        with ignored(OSError):
            if not stat(pid, tid).ended:
                return tid
    raise ProcessLookupError


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def descendants(pid: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for other in pids():
        with ignored(OSError):
            children.setdefault(stat(other).parent, []).append(other)
    found = children.pop(pid, [])
    for child in found:
        found += children.pop(child, [])
    return found
