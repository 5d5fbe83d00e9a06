"""What the arguments of a blocking system call mean."""

from __future__ import annotations

import select
import struct
from collections.abc import Sequence

from gdbprof.model.memory import PAGE, Memory
from gdbprof.model.waits import AROUND_FUTEX, Blockage

READS = ("read", "readv", "pread64", "preadv", "recvfrom", "recvmsg", "recvmmsg")
WRITES = ("write", "writev", "pwrite64", "pwritev", "sendto", "sendmsg", "sendmmsg", "sendfile")
POLLS = ("poll", "ppoll", "select", "pselect6")
SLEEPS = ("nanosleep", "clock_nanosleep")
_MAX_POLLED = 1024
_MAX_FD, _ALL_EVENTS = 1 << 24, 0x3FFF
_TIMEOUT_POINTER = {"futex": 3, "ppoll": 2, "select": 4, "pselect6": 4, "epoll_pwait2": 3}
_TIMEOUT_NUMBER = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}
_WAITING_FOR_LOCK = (7, 38)  # F_SETLKW, F_OFD_SETLKW


def int_argument(register: int) -> int:
    """The value of a C `int` argument, such as a descriptor or a pid."""
    return (register + (1 << 31) & 0xFFFFFFFF) - (1 << 31)


def blockage_of(
    call: str, arguments: Sequence[int | None], futex: int | None, memory: Memory
) -> Blockage:
    """Decode a call's arguments. The thread pointer and the Python fields are left empty."""
    given = [each or 0 for each in arguments] + [0] * 6
    resumed = _resumed(given, memory) if call == "restart_syscall" else ""
    call, futex = (resumed, None) if resumed else (call, futex)
    has_timeout = call in (*SLEEPS, "restart_syscall")
    if call in _TIMEOUT_POINTER:
        has_timeout = bool(given[_TIMEOUT_POINTER[call]])
    elif call in _TIMEOUT_NUMBER:
        has_timeout = not given[_TIMEOUT_NUMBER[call]] & 1 << 31
    around = memory.read_some(futex - AROUND_FUTEX, 3 * AROUND_FUTEX) if futex else b""
    lock = (
        memory.read_some(given[2], 2) if call == "fcntl" and given[1] in _WAITING_FOR_LOCK else b""
    )
    polled = _polled(call, given, memory) if call in POLLS else ()
    lock_kind = lock[0] if lock else None
    return Blockage(0, tuple(arguments), has_timeout, around, polled, lock_kind, resumed=resumed)


def _resumed(given: Sequence[int], memory: Memory) -> str:
    """Infer from its leftover arguments which call a restart_syscall is resuming.

    Only poll, the sleeps and a timed futex resume that way. The result is empty for the futex.
    """
    first, count = given[0], given[1] & 0xFFFFFFFF
    if first < PAGE:  # a clock, or a poll of nothing
        return "clock_nanosleep"
    if given[1] >> 32 or not count:  # the second is a pointer; a plain futex's operation is 0 too
        return "nanosleep" if count else ""
    table = memory.read_some(first, size := 8 * min(count, _MAX_POLLED))
    rows = struct.iter_unpack("<iHH", table) if len(table) == size else ()
    fits = [fd < _MAX_FD and (fd < 0 or 0 < asked <= _ALL_EVENTS) for fd, asked, _ in rows]
    return "poll" if fits and all(fits) else ""


def _polled(call: str, given: Sequence[int], memory: Memory) -> tuple[tuple[int, bool], ...]:
    if call.endswith("poll"):
        table = memory.read_some(given[0], 8 * min(given[1], _MAX_POLLED))
        rows = struct.iter_unpack("<ihh", table[: len(table) & -8])
        return tuple((fd, bool(events & select.POLLOUT)) for fd, events, _ in rows if fd >= 0)
    count, found = min(given[0] & 0xFFFFFFFF, _MAX_POLLED), []
    for writes, address in enumerate(given[1:3]):
        bits = (
            int.from_bytes(memory.read_some(address, (count + 7) // 8), "little") if address else 0
        )
        found += [(fd, bool(writes)) for fd in range(count) if bits >> fd & 1]
    return tuple(found)
