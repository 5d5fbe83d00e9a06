"""Tell Yama who may trace this process. It keeps one answer, and a fork does not inherit it."""

from __future__ import annotations

import ctypes
import os

from gdbprof.model.errors import GdbprofError

_PR_SET_PTRACER, _ANYONE = 0x59616D61, -1
_granted: list[int] = []  # the last counts, unless anyone may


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
    grant(_ANYONE)


def ptrace_scope() -> int:
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope") as setting:
            return int(setting.read())
    except (OSError, ValueError):
        return 0


def grant(pid: int) -> None:
    """To that process and its descendants."""
    _granted.append(pid)
    _tell_kernel()


def revoke(pid: int) -> None:
    _granted.remove(pid)
    _tell_kernel()


def is_taken() -> bool:
    """Would another grant take this one's away?"""
    return bool(_granted) and _ANYONE not in _granted and ptrace_scope() == 1 and os.geteuid() != 0


def _tell_kernel() -> None:
    """Without Yama this fails, and is not needed."""
    tracer = _ANYONE if _ANYONE in _granted else (_granted or [0])[-1]
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, *map(ctypes.c_long, (tracer, 0, 0, 0)))


os.register_at_fork(after_in_child=lambda: _tell_kernel() if _granted else None)
