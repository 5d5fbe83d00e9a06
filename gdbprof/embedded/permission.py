"""Tell Yama who may trace this process.

Yama, a Linux security module, stores one permitted tracer for each process. The setting cannot be
read back, each new one replaces it, and a fork does not inherit it. Open MPI and UCX depend on
their own setting. So gdbprof sets it only if it must, and never resets it: the kernel does that
when the tracer exits.
"""

from __future__ import annotations

import ctypes
import os

from gdbprof.model.errors import GdbprofError

_GET_DUMPABLE, _SET_PTRACER = 3, 0x59616D61  # options of prctl
_ANYONE = -1
_libc = ctypes.CDLL(None)
_granted: set[int] = set()  # those who may trace this process because we said so
_for_forks: list[int] = []  # the last may trace a forked child, unless anyone may


def allow_attach() -> None:
    """Let any process of the same user trace this one, and those that it forks.

    That is how Linux behaves without Yama. Such a process can then also read and change all of
    this one's memory.
    """
    if (scope := ptrace_scope()) > 1:
        raise GdbprofError(
            f"kernel.yama.ptrace_scope is {scope}, so a process cannot allow others to attach.",
            "Have an administrator set it to 1, or run gdbprof with sudo.",
        )
    _for_forks.append(_ANYONE)
    prctl(_SET_PTRACER, _ANYONE)  # without Yama this fails, and is not needed


def allows_anyone() -> bool:
    return _ANYONE in _for_forks


def ptrace_scope() -> int:
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope") as setting:
            return int(setting.read())
    except (OSError, ValueError):
        return 0


def admit(pid: int, can_read: bool, reads_forks: bool) -> None:
    """Let that process and its descendants trace this one, if Yama is what keeps them from it."""
    if ptrace_scope() != 1:
        return
    if not can_read and prctl(_GET_DUMPABLE, 0) == 1:
        if _granted:
            raise GdbprofError(
                "This process is being profiled or watched already, and with"
                " kernel.yama.ptrace_scope at 1 it can admit only one tracer.",
                "Stop the other profile first, or call gdbprof.allow_attach() before starting"
                " either.",
            )
        _granted.add(pid)
        prctl(_SET_PTRACER, pid)
    if reads_forks:
        _for_forks.append(pid)


def forget(pid: int) -> None:
    """Forget a tracer that is about to exit."""
    _granted.discard(pid)
    if pid in _for_forks:
        _for_forks.remove(pid)


def prctl(option: int, argument: int) -> int:
    return int(_libc.prctl(option, *map(ctypes.c_long, (argument, 0, 0, 0))))


def read_setting(option: int) -> int:
    """Read an option of prctl that returns its value through a pointer."""
    answer = ctypes.c_int()
    prctl(option, ctypes.addressof(answer))
    return answer.value


def _admit_in_child() -> None:
    """Permit the tracer in a forked child, which has no setting yet that could be lost."""
    _granted.clear()
    if _for_forks:
        prctl(_SET_PTRACER, _ANYONE if allows_anyone() else _for_forks[-1])


os.register_at_fork(after_in_child=_admit_in_child)
