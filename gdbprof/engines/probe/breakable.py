"""Tell when a stop could break a system call, and when one did.

A stop makes a call that would now sleep return early: with EINTR, or with a short count. The kernel
does not say whether a preempted thread is inside a call. So the places at which a thread has been
found in such calls are remembered, and it is not stopped while it may be at one of them.
"""

from __future__ import annotations

import errno
import functools
import os
import stat
import struct
import time
from collections import Counter
from enum import Enum
from typing import NamedTuple

from gdbprof.linux import access, proc
from gdbprof.linux.file_kinds import FileKind, kind_of
from gdbprof.linux.threads import LiveThread
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, whole_words
from gdbprof.model.samples import Gil
from gdbprof.model.snapshots import ThreadContext
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import TargetReader

# These fail with EINTR after a stop, at least if they have a timeout: see signal(7).
_FAILING = {
    *("epoll_wait", "epoll_pwait", "epoll_pwait2", "semop", "semtimedop", "rt_sigtimedwait"),
    *("io_getevents", "io_pgetevents", "io_uring_enter", "accept", "accept4", "connect"),
    *("recvfrom", "recvmsg", "recvmmsg", "sendmmsg", "splice", "vmsplice"),
}
# These can return a short count. The number is the argument that holds the size.
_SIZED = {"write": 2, "sendto": 2, "sendfile": 3, "getrandom": 1, "read": 2}
_VECTORED = {"writev", "sendmsg", "readv"}
# These go on as restart_syscall, which a seccomp filter may not allow.
_TIMED = {"poll", "nanosleep", "clock_nanosleep", "futex"}
# A sleep in these goes on unharmed after a stop.
RESUMING = {
    *_TIMED,
    *("restart_syscall", "ppoll", "pselect6", "wait4", "waitid", "flock", "fcntl", "rt_sigsuspend"),
}
_MSG_WAITALL, _MSG_DONTWAIT = 0x100, 0x40
_ENDLESS_DEVICES = {os.makedev(1, minor) for minor in (5, 7, 8, 9)}  # zero, full, random, urandom

_LATELY = 2.0  # seconds
_YOUTH = 0.1  # seconds of CPU time, in which a new process is likely to exec
_HARMLESS_SLEEPS = 8  # with no other kind, after which a thread's sleeps are all taken for such
_INNOCENCE = 12  # points that clear a place; see `observed`
_MAX_PLACES, _MAX_WITNESSES = 4096, 16
_FRAME_WORDS = 32  # searched for the return address of a call's wrapper
_LARGEST_WRAPPER = 4096  # bytes


class Risk(Enum):
    NONE = "none"
    UNKNOWN = "unknown"  # it sleeps now and then, and has not been watched at this place
    LIKELY = "likely"


class Place(NamedTuple):
    """Where a thread is, as far as the interpreter tells."""

    holds_gil: bool
    position: tuple[int, ...]


class _Witness(NamedTuple):
    """A return address that is on the stack for as long as the thread is in the call."""

    depth: int  # of Python frames; the address says nothing at another
    address: int
    content: bytes


class CallHistory:
    """What is known of one thread's system calls."""

    def __init__(self, reader: TargetReader, process: LiveProcess, thread: LiveThread) -> None:
        self._reader, self._process, self._thread = reader, process, thread
        self.program = process.program
        self._calls: dict[Place, set[_Witness] | None] = {}  # None: anywhere at that place
        self._innocence: Counter[Place] = Counter()
        self._harmless_sleeps = 0
        self._sleeps = thread.sleeps()
        cpu_seconds = _cpu_seconds(thread.stat())
        self._slept_at = time.monotonic() if self._sleeps > 10 * cpu_seconds else -_LATELY
        self._status: dict[str, str] = {}
        self._status_at = -_LATELY

    def place(self, futex: int | None = None) -> Place:
        pointer = self._thread.thread_pointer
        holds_gil = self._reader.gil_of(pointer, futex) is Gil.HELD
        if holds_gil and not any(place.holds_gil for place in self._calls):
            return Place(True, ())  # it is rarely in a call, so spare the look
        return Place(holds_gil, self._reader.position(pointer))

    def risk(self, place: Place) -> Risk:
        """For a thread that is preempted there, or waits for a CPU."""
        if self._may_exec():
            return Risk.LIKELY
        if place in self._calls:
            return Risk.LIKELY if self._may_be_in_call(self._calls[place]) else Risk.NONE
        if place.holds_gil or self._innocence[place] >= _INNOCENCE:
            return Risk.NONE
        if self.has_slept():
            self._slept_at = time.monotonic()
        is_harmless = not self._calls and self._harmless_sleeps >= _HARMLESS_SLEEPS
        return (
            Risk.NONE
            if is_harmless or self._slept_at < time.monotonic() - _LATELY
            else Risk.UNKNOWN
        )

    def has_slept(self) -> bool:
        """Since this was last asked."""
        before, self._sleeps = self._sleeps, self._thread.sleeps()
        return self._sleeps > before

    def was_stopped(self) -> None:
        self._sleeps += 1  # the kernel counts that as a sleep

    def observed(self, place: Place, sleeps_unseen: bool, sleeps_seen: bool) -> None:
        """After a moment's watch from that place. Sleeps that were seen have been `learn`ed."""
        if len(self._innocence) > _MAX_PLACES:
            self._innocence.clear()
        self._innocence[place] += 1 if sleeps_unseen else _INNOCENCE // (2 if sleeps_seen else 1)

    def learn(self, context: ThreadContext, is_asleep: bool) -> None:
        """The thread has been found in a system call."""
        if not self._is_breakable(context, is_asleep):
            self._harmless_sleeps += is_asleep
            return
        reader, pointer = self._reader, context.thread_pointer
        place = Place(reader.gil_of(pointer, None) is Gil.HELD, reader.position(pointer))
        if len(self._calls) > _MAX_PLACES:
            self._calls.clear()
        witnesses = self._calls.setdefault(place, set())
        if witnesses is not None:
            witness = self._witness(context)
            if witness and len(witnesses) < _MAX_WITNESSES:
                witnesses.add(witness)
            else:
                self._calls[place] = None

    def may_wake(self, sleep: ThreadContext) -> bool:
        """Would a thread in this sleep go on with it after a stop, and notice nothing?"""
        is_resuming = sleep.syscall in RESUMING or sleep.syscall == "read"
        return is_resuming and not self._is_breakable(sleep, is_asleep=True)

    def was_cut(self, context: ThreadContext) -> bool:
        """Has the stop in which these registers were read ended the thread's call early?"""
        name, arguments = context.syscall, self._arguments(context)
        result = context.result or 0
        if result == -errno.EINTR:
            return not self._has_signal()
        if name in ("execve", "execveat"):
            return result == 0 and self._lost_privilege()
        if name == "recvfrom":
            is_whole = arguments[3] & (_MSG_WAITALL | _MSG_DONTWAIT) == _MSG_WAITALL
            return is_whole and 0 < result < arguments[2] and self._blocks(arguments[0])
        if not 0 < result < self._size_asked(name, arguments):
            return False
        if name in ("read", "readv"):  # most files give short counts by themselves
            return arguments[0] >= 0 and self._file(arguments[0]).st_rdev in _ENDLESS_DEVICES
        flags = {"sendto": arguments[3], "sendmsg": arguments[2]}.get(name, 0)
        return name == "getrandom" or (not flags & _MSG_DONTWAIT and self._blocks(arguments[0]))

    @property
    def has_own_filter(self) -> bool:
        """Does seccomp confine it further than us? A container's own filter allows restarts."""
        status = self._current_status()
        return _filters(status) > _filters(_own_status())

    def _is_breakable(self, context: ThreadContext, is_asleep: bool) -> bool:
        name, fd = context.syscall, self._arguments(context)[0]
        if name in _TIMED:
            is_untimed = name == "futex" and not self._arguments(context)[3]
            return self.has_own_filter and not is_untimed
        if name not in _SIZED and name not in _VECTORED:
            return name in _FAILING
        if name == "getrandom":
            return self._arguments(context)[1] > 256  # smaller requests are always met
        with ignored(OSError):
            if fd < 0:
                return self.was_cut(context)
            file = self._file(fd)
            if name in ("read", "readv"):  # a read from a pipe or a file restarts
                is_fragile = stat.S_ISSOCK(file.st_mode) or file.st_rdev in _ENDLESS_DEVICES
            else:
                is_fragile = not stat.S_ISREG(file.st_mode)
            return is_fragile and (is_asleep or self._blocks(fd))
        return False

    def _may_be_in_call(self, witnesses: set[_Witness] | None) -> bool:
        if witnesses is None:
            return True
        depth, read_some = self._depth(), self._process.memory.read_some
        own = [each for each in witnesses if each.depth == depth]
        return not own or any(read_some(each.address, WORD) == each.content for each in own)

    def _witness(self, context: ThreadContext) -> _Witness | None:
        arch, memory = self._process.arch, self._process.memory
        sp, pc = context.registers[arch.sp] or 0, context.registers[arch.pc] or 0
        if arch.hides_caller(memory.read_some, pc) is not False:
            return None
        for index, word in enumerate(whole_words(memory.read_some(sp, _FRAME_WORDS * WORD))):
            target = arch.call_target(memory, word) if word >> 16 else None
            if target and 0 <= pc - target < _LARGEST_WRAPPER:
                return _Witness(self._depth(), sp + index * WORD, word.to_bytes(WORD, "little"))
        return None

    def _depth(self) -> int:
        return self._reader.depth(self._thread.thread_pointer)

    def _may_exec(self) -> bool:
        """Under a tracer without privilege, a set-user-ID program would not get its own."""
        if _is_capable() or self._thread.tid != self._process.pid:
            return False
        now = self._thread.stat()
        is_launcher = now.has_not_execed or not self._reader.interpreter
        is_young = is_launcher and _cpu_seconds(now) < _YOUTH
        return is_young and self._current_status().get("NoNewPrivs") != "1"

    def _lost_privilege(self) -> bool:
        program = kind_of(f"/proc/{self._process.pid}/exe")
        return not _is_capable() and bool(program.st_mode & (stat.S_ISUID | stat.S_ISGID))

    def _has_signal(self) -> bool:
        status = proc.status(self._thread.tid)
        pending = int(status["SigPnd"], 16) | int(status["ShdPnd"], 16)
        return bool(pending & ~int(status["SigBlk"], 16) & int(status["SigCgt"], 16))

    def _current_status(self) -> dict[str, str]:
        if (now := time.monotonic()) > self._status_at + _YOUTH:
            self._status, self._status_at = proc.status(self._thread.tid), now
        return self._status

    def _arguments(self, context: ThreadContext) -> list[int]:
        """-1 for a descriptor that the call's result has overwritten."""
        found = self._process.arch.arguments(context.registers, context.result)
        is_lost = found[0] is None and context.result is not None
        return [-1 if is_lost else found[0] or 0, *(each or 0 for each in found[1:])]

    def _size_asked(self, name: str, arguments: list[int]) -> int:
        if name not in _VECTORED:
            return arguments[_SIZED[name]] if name in _SIZED else 0
        read_some, (vector, count) = self._process.memory.read_some, arguments[1:3]
        if name == "sendmsg":
            vector, count = struct.unpack("16xQQ", read_some(vector, 32).ljust(32, b"\0"))
        return sum(whole_words(read_some(vector, 2 * WORD * min(count, 1024)))[1::2])

    def _file(self, fd: int) -> FileKind:
        return kind_of(f"/proc/{self._thread.tid}/fd/{fd & 0xFFFFFFFF}")

    def _blocks(self, fd: int) -> bool:
        if fd < 0:  # better a false alarm than harm that goes untold
            return True
        about = proc.read_file(f"/proc/{self._thread.tid}/fdinfo/{fd & 0xFFFFFFFF}")
        return not int(about.split(b"flags:")[1].split()[0], 8) & os.O_NONBLOCK


def _cpu_seconds(now: proc.Stat) -> float:
    return (now.user_ticks + now.system_ticks) / os.sysconf("SC_CLK_TCK")


def _filters(status: dict[str, str]) -> int:
    """Before Linux 5.9 only the mode is shown."""
    return int(status.get("Seccomp_filters") or status.get("Seccomp") or 0)


@functools.cache
def _own_status() -> dict[str, str]:
    return proc.status(os.getpid())


_is_capable = functools.cache(access.has_ptrace_capability)
