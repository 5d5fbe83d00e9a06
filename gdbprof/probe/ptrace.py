"""Stop one thread for a moment. These are the only requests that gdbprof makes of a target.

A thread is seized for each sample and let go after it. Unlike PTRACE_ATTACH, seizing sends no
signal, so there is nothing to leave behind: if the probe dies, the kernel resumes the thread.
Between samples the target is not traced at all, and its signals, forks and job control are its own.
"""

from __future__ import annotations

import ctypes
import os
import struct
from signal import SIGTRAP
from typing import NamedTuple

from gdbprof.target import cpu

_GETREGS, _DETACH, _SEIZE, _INTERRUPT = 12, 17, 0x4206, 0x4207
_WALL = 0x40000000
_EVENTS = os.WEXITED | os.WNOHANG | _WALL  # a tracer is told of stops without asking

_ptrace = ctypes.PyDLL(None, use_errno=True).ptrace
_ptrace.argtypes = [ctypes.c_long] * 4
_ptrace.restype = ctypes.c_long
_REGISTERS = struct.Struct(f"{len(cpu.KERNEL_REGISTERS)}Q")
_buffer = ctypes.create_string_buffer(_REGISTERS.size)
_buffer_address = ctypes.addressof(_buffer)


class Stop(NamedTuple):
    tid: int
    signal: int  # one that the thread was about to receive, or zero
    is_job_stop: bool  # its process is stopped, and it will stay so when it is released


def interrupt(tid: int) -> None:
    """Ask a thread to stop. Raises ProcessLookupError or PermissionError."""
    if _ptrace(_SEIZE, tid, 0, 0) or _ptrace(_INTERRUPT, tid, 0, 0):
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


def is_seized(tid: int) -> bool:
    """False once an exec has ended or renumbered the thread, of which a tracer is not told."""
    return not _ptrace(_INTERRUPT, tid, 0, 0)


def next_stop() -> Stop | int | None:
    """A thread that has stopped, the id of one that has ended, or None.

    WNOWAIT matters: collecting a stop would take its signal out of the kernel's hands, and the
    signal would be lost if the probe were killed before `release`.
    """
    try:
        event = os.waitid(os.P_ALL, 0, _EVENTS | os.WNOWAIT)
    except ChildProcessError:
        return None
    if event is None:
        return None
    if event.si_code == os.CLD_TRAPPED:
        is_event, number = divmod(event.si_status, 256)
        return Stop(event.si_pid, 0 if is_event else number, is_event > 0 and number != SIGTRAP)
    os.waitid(os.P_PID, event.si_pid, _EVENTS)  # hands the zombie on to its real parent
    return event.si_pid


def registers(tid: int) -> tuple[int, ...] | None:
    """In the kernel's order. None if the thread has been killed meanwhile."""
    return None if _ptrace(_GETREGS, tid, 0, _buffer_address) else _REGISTERS.unpack(_buffer)


def release(stop: Stop) -> None:
    _ptrace(_DETACH, stop.tid, 0, stop.signal)
