"""Stop one thread for a moment. These are the only requests that gdbprof makes of a target.

A thread is seized for each sample and let go after it. Unlike PTRACE_ATTACH, seizing sends no
signal, so there is nothing to leave behind: if the probe dies, the kernel resumes the thread.
Between samples the target is not traced at all, and its signals, forks and job control are its own.
Only to catch a crash does it stay seized; then each signal is passed on as it comes.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import signal
import struct
import threading
import time
from typing import NamedTuple

from gdbprof.arch import Architecture
from gdbprof.linux import proc
from gdbprof.model.log import ignored
from gdbprof.model.memory import WORD

_ATTACH, _DETACH, _GETREGSET, _SEIZE, _INTERRUPT = 16, 17, 0x4204, 0x4206, 0x4207
_CONT, _GETSIGINFO, _LISTEN, _TRACE_CLONES = 7, 0x4202, 0x4208, 8
_PEEKSIGINFO, _WALL, _WNOTHREAD = 0x4209, 0x40000000, 0x20000000
_EVENTS = os.WEXITED | os.WNOHANG | _WALL  # a tracer is told of stops without asking

_REAPING = 0.02  # seconds between reapings while a seizure is blocked

_ptrace = ctypes.PyDLL(None, use_errno=True).ptrace
_blocking_ptrace = ctypes.CDLL(None, use_errno=True).ptrace  # lets go of our own GIL
_ptrace.argtypes = _blocking_ptrace.argtypes = [ctypes.c_long] * 4
_ptrace.restype = _blocking_ptrace.restype = ctypes.c_long
_buffer = (ctypes.c_uint64 * 64)()  # more than any processor has
_vector = (ctypes.c_uint64 * 2)(ctypes.addressof(_buffer))  # an iovec
_vector_address = ctypes.addressof(_vector)


class Stop(NamedTuple):
    tid: int
    signal: int  # one that the thread was about to receive, or zero
    is_job_stop: bool  # its process is stopped, and it will stay so when it is released


class Interrupter:
    """Seizes threads, also while their process is in an exec.

    An exec ends the other threads and waits until their tracer has reaped them, while a seizure
    waits for the exec. So that neither waits for ever, a second thread reaps meanwhile.
    """

    def __init__(self, stays: bool = False) -> None:
        self._options = _TRACE_CLONES * stays
        self._seizing = 0  # the process in which a seizure is under way
        self._cpus = os.sched_getaffinity(0)
        self._reaper = threading.Thread(target=self._reap, daemon=True)

    def interrupt(self, pid: int, tid: int) -> None:
        """Ask a thread to stop. Raises ProcessLookupError or PermissionError."""
        failure = self.seize(pid, tid)
        if not _ptrace(_INTERRUPT, tid, 0, 0):  # succeeds too if already seized under another id
            return
        if not failure:  # it has ended, or an exec has given it the process's id
            _ptrace(_INTERRUPT, pid, 0, 0)
        raise OSError(failure or errno.ESRCH, f"thread {tid} cannot be stopped")

    def seize(self, pid: int, tid: int) -> int:
        """Seize a thread without stopping it. Returns an errno, or zero."""
        if tid != pid and not self._reaper.ident:  # an exec itself reaps the first thread
            # Block signals in the reaper: a SIGCHLD there would run the probe's handler mid-copy.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            self._reaper.start()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._seizing = pid
        failure = _blocking_ptrace(_SEIZE, tid, 0, self._options) and ctypes.get_errno()
        self._seizing = 0
        return int(failure)

    def _reap(self) -> None:
        with ignored(OSError):  # it may have been started during a visit to the target's CPU
            os.sched_setaffinity(0, self._cpus)
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        while True:
            time.sleep(_REAPING)
            with ignored(OSError):
                pid = self._seizing
                for tid in proc.threads(pid) if pid else ():
                    reap_if_ended(tid)


def reap_if_ended(tid: int) -> None:
    """Reap a thread if one of our threads has seized it and it has ended."""
    with contextlib.suppress(ChildProcessError):
        event = os.waitid(os.P_PID, tid, _EVENTS | os.WNOWAIT)
        if event and event.si_code != os.CLD_TRAPPED:
            os.waitid(os.P_PID, tid, _EVENTS)


def try_tracing(pid: int, by_seizing: bool) -> None:
    """Test whether ptrace is permitted, on a child that will be killed. Raises OSError."""
    for request in (_SEIZE, _INTERRUPT) if by_seizing else (_ATTACH,):
        if _ptrace(request, pid, 0, 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def is_seized(tid: int) -> bool:
    """False once an exec has ended or renumbered the thread, of which a tracer is not told."""
    return not _ptrace(_INTERRUPT, tid, 0, 0)


def next_stop(tid: int = 0) -> Stop | int | None:
    """A thread that has stopped, the id of one that has ended, or None.

    WNOWAIT matters: collecting a stop would take its signal out of the kernel's hands, and the
    signal would be lost if the probe were killed before `release`. The stops that a capture
    thread has asked for are left to that thread.
    """
    try:
        event = os.waitid(os.P_PID if tid else os.P_ALL, tid, _EVENTS | os.WNOWAIT | _WNOTHREAD)
    except ChildProcessError:
        return None
    if event is None:
        return None
    if event.si_code == os.CLD_TRAPPED:
        is_event, number = divmod(event.si_status, 256)
        is_job_stop = is_event > 0 and number != signal.SIGTRAP
        return Stop(event.si_pid, 0 if is_event else number, is_job_stop)
    with contextlib.suppress(ChildProcessError):  # the reaper was quicker
        os.waitid(os.P_PID, event.si_pid, _EVENTS)  # hands the zombie on to its real parent
    return event.si_pid


def registers(tid: int, arch: Architecture) -> list[int] | None:
    """A stopped thread's `kernel_registers`. None if it was killed, or runs 32-bit code."""
    found: list[int] = []
    for kind, count in arch.register_sets:
        _vector[1] = count * WORD
        if _ptrace(_GETREGSET, tid, kind, _vector_address) or _vector[1] != count * WORD:
            return None
        found += _buffer[:count]
    return found


def release(stop: Stop) -> None:
    _ptrace(_DETACH, stop.tid, 0, stop.signal)


def resume(stop: Stop) -> None:
    """Like `release`, but the thread stays seized."""
    _ptrace(_LISTEN if stop.is_job_stop else _CONT, stop.tid, 0, stop.signal)


def has_pending_signal(tid: int) -> bool:
    """True if a signal is queued for this stopped thread or for its process."""
    queries = ((ctypes.c_uint32 * 4)(0, 0, is_shared, 1) for is_shared in (0, 1))
    into = ctypes.addressof(_buffer)
    return any(_ptrace(_PEEKSIGINFO, tid, ctypes.addressof(each), into) > 0 for each in queries)


def signal_details(tid: int) -> tuple[int | None, int]:
    """The si_code of the signal that stopped a thread, and the fault address or sender's pid."""
    if _ptrace(_GETSIGINFO, tid, 0, ctypes.addressof(_buffer)):
        return None, 0
    return parse_signal_details(bytes(_buffer))


def parse_signal_details(siginfo: bytes) -> tuple[int, int]:
    code, address = struct.unpack_from("<8xi4xQ", siginfo)
    return code, address if code > 0 else address & 0xFFFFFFFF
