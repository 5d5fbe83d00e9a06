"""Tell when a stop could break a system call, and when one did.

A stop makes a call that would now sleep return early: with EINTR, or with a short count. The kernel
does not say whether a preempted thread is inside a call. So the places at which a thread has been
found in such calls are remembered, and it is not stopped while it may be at one of them.
"""

from __future__ import annotations

import errno
import functools
import logging
import math
import os
import select
import stat
import struct
import time
from collections import Counter, deque

from gdbprof.engines.capture.plan import ANY_SLEEPS, NO_SLEEPS, Capture, Guard, Hazard, Place
from gdbprof.linux import access, proc
from gdbprof.linux.file_kinds import FileKind, kind_of
from gdbprof.linux.threads import HAS_SCHED_FILE, LiveThread
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD, whole_words
from gdbprof.model.samples import Gil
from gdbprof.model.snapshots import CutCall, ThreadContext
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

_SINKS = {os.makedev(1, minor) for minor in (3, 5)}  # null and zero, which take any write whole
_SMALL_WRITE = 2048  # bytes

_AWAKE = 0.001  # seconds without a sleep, at least, before a thread is stopped at an unknown place
_MAX_COUNTS = 32
_YOUTH = 0.1  # seconds of CPU time, in which a new process is likely to exec
# After this many, and no breakable one, all of a thread's sleeps count as harmless.
_HARMLESS_SLEEPS = 8
_SAFE_POINTS = 12  # points that clear a place; see `observed`
_MAX_PLACES, _MAX_HAZARDS_OF_PLACE = 1024, 16
_FRAME_WORDS = 32  # searched for the return address of a call's wrapper
_LARGEST_WRAPPER = 4096  # bytes
_log = logging.getLogger(__name__)


class CallHistory:
    """What is known of one thread's system calls."""

    def __init__(self, reader: TargetReader, process: LiveProcess, thread: LiveThread) -> None:
        self._reader, self._process, self._thread = reader, process, thread
        self.program = process.program
        self._hazards: dict[Hazard, None] = {}
        self._safety_points: Counter[Place] = Counter()
        self._guard = Guard(NO_SLEEPS)
        self._harmless_sleeps = 0
        sleeps, cpu_seconds = thread.sleeps(), _cpu_seconds(thread.stat())
        # How often it had slept, and when. A thread that has seldom slept is trusted at once.
        since = time.monotonic() if sleeps > 10 * cpu_seconds else 0.0
        self._sleeps = deque([(since, sleeps)], _MAX_COUNTS)
        self._may_be_launcher = not _is_capable() and thread.tid == process.pid
        self._status: dict[str, str] = {}
        self._status_at = -math.inf

    def guard(self, at: float) -> Guard | None:
        """Where the thread may be stopped at time `at`. None if it may be stopped nowhere.

        An unknown place is safe if the thread has not slept for a while: then it is not partway
        through a call that sleeps again and again, such as a large write.
        """
        if self._may_exec():
            return None
        sleeps = next((n for then, n in reversed(self._sleeps) if then < at - _AWAKE), NO_SLEEPS)
        if not self._hazards and self._harmless_sleeps >= _HARMLESS_SLEEPS:
            sleeps = ANY_SLEEPS
        elif not HAS_SCHED_FILE:  # without that file, a capture cannot count sleeps
            self.note_sleeps(count := self._thread.sleeps(), time.monotonic())
            sleeps = ANY_SLEEPS if count <= sleeps else NO_SLEEPS
        if sleeps != self._guard.sleeps:
            self._guard = self._guard._replace(sleeps=sleeps)
        return self._guard

    def note_sleeps(self, sleeps: int, now: float) -> None:
        self._sleeps.append((now, sleeps))

    def was_stopped(self) -> None:
        """Discount a stop of ours, which the kernel counts as a sleep."""
        self._sleeps = deque(((then, n + 1) for then, n in self._sleeps), _MAX_COUNTS)

    def observed(self, place: Place, has_slept: bool, was_seen: bool) -> None:
        """Score a place after watching the thread run on from there. Enough points clear it.

        `was_seen` is True if a sleep was seen, and so has already been passed to `learn`.
        """
        if len(self._safety_points) > _MAX_PLACES:
            self._safety_points.clear()
        self._safety_points[place] += (
            _SAFE_POINTS // 2 if was_seen else 1 if has_slept else _SAFE_POINTS
        )
        cleared = (each for each, points in self._safety_points.items() if points >= _SAFE_POINTS)
        self._guard = self._guard._replace(cleared=tuple(cleared))

    def sight(self, context: ThreadContext, capture: Capture | None = None) -> Hazard | None:
        """Locate the thread's system call, if it is of a kind that a stop may break.

        The thread must be in the call, or its capture must be replaying. This only reads memory.
        """
        if not any(context.syscall in each for each in (_FAILING, _SIZED, _VECTORED, _TIMED)):
            return None
        if context.syscall in _TIMED and not self.has_own_filter:
            return None
        reader, pointer = self._reader, context.thread_pointer
        if capture:
            return Hazard(capture.place, capture.depth, *self._return_address(context))
        place = Place(reader.gil_of(pointer, None) is Gil.HELD, *reader.position(pointer))
        return Hazard(place, reader.depth(pointer), *self._return_address(context))

    def learn(self, context: ThreadContext, sighting: Hazard | None, is_asleep: bool) -> None:
        """Remember a call in which the thread was found. The thread may have left it since."""
        if (hazard := sighting) is None or hazard in self._hazards:
            self._harmless_sleeps += is_asleep and sighting is None
        elif not self._is_breakable(context, is_asleep):
            self._harmless_sleeps += is_asleep
        else:
            if sum(each.place == hazard.place for each in self._hazards) >= _MAX_HAZARDS_OF_PLACE:
                hazard = Hazard(hazard.place)
            self._hazards[hazard] = None
            if len(self._hazards) > _MAX_PLACES:
                del self._hazards[next(iter(self._hazards))]
            self._guard = self._guard._replace(hazards=tuple(self._hazards))

    def may_wake(self, sleep: ThreadContext) -> bool:
        """True if a thread in this sleep would resume it after a stop, and notice nothing."""
        is_resuming = sleep.syscall in RESUMING or sleep.syscall == "read"
        return is_resuming and not self._is_breakable(sleep, is_asleep=True)

    def cut_call(self, context: ThreadContext, has_signal: bool) -> CutCall | None:
        """Report the call, if the stop in which these registers were read has ended it early."""
        with ignored(OSError):
            if not has_signal and self._was_cut(context):
                _log.warning("a stop cut %s short in thread %d", context.syscall, self._thread.tid)
                return CutCall(context.syscall)
        return None

    def _was_cut(self, context: ThreadContext) -> bool:
        name, arguments = context.syscall, self._arguments(context)
        result = context.result or 0
        if result == -errno.EINTR:
            return True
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
        """True if the thread has more seccomp filters than we do.

        A container's own filter allows restart_syscall, but an added one may not.
        """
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
                return self._was_cut(context)
            file = self._file(fd)
            if name in ("read", "readv"):  # a read from a pipe or a file restarts
                is_fragile = stat.S_ISSOCK(file.st_mode) or file.st_rdev in _ENDLESS_DEVICES
            else:
                size = self._size_asked(name, self._arguments(context))
                is_fragile = _can_write_part(file, size, is_asleep) or self._was_cut(context)
            return is_fragile and (is_asleep or self._blocks(fd))
        return False

    def _return_address(self, context: ThreadContext) -> tuple[int, int]:
        """The stack address and the value of the call wrapper's return address, or zeros."""
        arch, memory = self._process.arch, self._process.memory
        sp, pc = context.registers[arch.sp] or 0, context.registers[arch.pc] or 0
        if arch.hides_caller(memory.read_some, pc) is not False:
            return 0, 0
        for index, word in enumerate(whole_words(memory.read_some(sp, _FRAME_WORDS * WORD))):
            target = arch.call_target(memory.behind, word) if word >> 16 else None
            if target and 0 <= pc - target < _LARGEST_WRAPPER:
                return sp + index * WORD, word
        return 0, 0

    def _may_exec(self) -> bool:
        """True if the thread may soon exec, and so must not be traced.

        Under a tracer without privilege, a set-user-ID program would not get its privileges.
        """
        if self._may_be_launcher:
            now = self._thread.stat()
            self._may_be_launcher = _cpu_seconds(now) < _YOUTH
            if self._may_be_launcher and (now.has_not_execed or not self._reader.interpreter):
                return self._current_status().get("NoNewPrivs") != "1"
        return False

    def _lost_privilege(self) -> bool:
        program = kind_of(f"/proc/{self._process.pid}/exe")
        return not _is_capable() and bool(program.st_mode & (stat.S_ISUID | stat.S_ISGID))

    def _current_status(self) -> dict[str, str]:
        if (now := time.monotonic()) > self._status_at + _YOUTH:
            self._status, self._status_at = proc.status(self._thread.tid), now
        return self._status

    def _arguments(self, context: ThreadContext) -> list[int]:
        """The call's arguments, with -1 for a descriptor that the result has overwritten."""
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
        if fd < 0:  # a false alarm is better than unreported harm
            return True
        about = proc.read_file(f"/proc/{self._thread.tid}/fdinfo/{fd & 0xFFFFFFFF}")
        return not int(about.split(b"flags:")[1].split()[0], 8) & os.O_NONBLOCK


def _can_write_part(file: FileKind, size: int, is_asleep: bool) -> bool:
    """Can a stop make a write of that many bytes return before it has written them all?"""
    if stat.S_ISFIFO(file.st_mode):
        return size > select.PIPE_BUF  # a smaller write is atomic, and restarts
    is_device = stat.S_ISCHR(file.st_mode) and file.st_rdev not in _SINKS
    # A small write is cut only if the buffer is full, and then the thread is soon seen asleep.
    return (is_device or stat.S_ISSOCK(file.st_mode)) and (is_asleep or size > _SMALL_WRITE)


def _cpu_seconds(now: proc.Stat) -> float:
    return (now.user_ticks + now.system_ticks) / os.sysconf("SC_CLK_TCK")


def _filters(status: dict[str, str]) -> int:
    """The number of seccomp filters. Before Linux 5.9, the seccomp mode stands in for it."""
    return int(status.get("Seccomp_filters") or status.get("Seccomp") or 0)


@functools.cache
def _own_status() -> dict[str, str]:
    return proc.status(os.getpid())


_is_capable = functools.cache(access.has_ptrace_capability)
