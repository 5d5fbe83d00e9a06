"""Revive a process that gdb has left frozen.

gdb attaches and interrupts with SIGSTOP. If it dies before it has collected one, the signal stops
the whole process, or a child that has just been forked. So a small process outside our family waits
for us to be gone, ends a gdb that does not detach, and then sends SIGCONT where that has happened.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time

from gdbprof.linux import proc, syscalls

_STOP_BIT = 1 << signal.SIGSTOP - 1
_LOOKS, _BETWEEN_LOOKS = 5, 0.04  # seconds
_DETACHING, _DYING = 2.0, 5.0  # seconds for gdb, before and after it is killed


class Watchdog:
    def __init__(self, gdb: int) -> None:
        born = proc.stat(gdb).started
        reading, self._writing = os.pipe()
        if (middle := os.fork()) == 0:
            try:
                os.setsid()
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                if os.fork() == 0:
                    _watch(reading, gdb, born)
            finally:
                os._exit(0)
        os.close(reading)
        os.waitpid(middle, 0)

    def guard(self, pid: int) -> None:
        """Watch this process. Call this before gdb attaches to it."""
        self._tell(pid)

    def spare(self, pid: int) -> None:
        """Stop watching a process, because gdb has detached from it or its user has stopped it."""
        self._tell(-pid)

    def close(self) -> None:
        os.close(self._writing)

    def _tell(self, number: int) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._writing, b"%d\n" % number)


def _watch(orders: int, gdb: int, born: int) -> None:
    syscalls.set_name("gdbprof-watch")
    syscalls.close_all_but(orders)
    os.chdir("/")
    guarded: dict[int, int] = {}  # start times by pid, since a pid may be reused
    with open(orders, "rb") as lines:
        for pid in map(int, lines):
            guarded.pop(-pid, None)
            with contextlib.suppress(OSError):
                guarded |= {pid: proc.stat(pid).started} if pid > 0 else {}
    _await_end(gdb, born, _DETACHING)
    with contextlib.suppress(OSError):
        if proc.stat(gdb).started == born:
            os.kill(gdb, signal.SIGKILL)
    _await_end(gdb, born, _DYING)
    if guarded:
        _revive(guarded)


def _revive(guarded: dict[int, int]) -> None:
    """Send SIGCONT to each process that gdb has stopped, or may be about to stop.

    A thread that has taken SIGSTOP from its queue shows no sign of that until it gets a CPU. So a
    thread that waits for one during all our looks may hold a stop, which SIGCONT cancels.
    """
    waiting = {pid: _runnable(pid) for pid in _exposed(guarded)}
    for _ in range(_LOOKS):
        for pid in _exposed(guarded):
            with contextlib.suppress(OSError):
                waiting[pid] = waiting.get(pid, set()) & _runnable(pid)
                if _is_freezing(pid):
                    del waiting[pid]
                    os.kill(pid, signal.SIGCONT)
        time.sleep(_BETWEEN_LOOKS)
    for pid in filter(waiting.get, _exposed(guarded)):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGCONT)


def _exposed(guarded: dict[int, int]) -> list[int]:
    """The guarded processes, and the children that they have just forked."""
    found = []
    for pid in {*guarded, *proc.pids()}:
        with contextlib.suppress(OSError):
            stat = proc.stat(pid)
            is_newborn = stat.parent in guarded and not stat.user_ticks + stat.system_ticks
            if guarded.get(pid) == stat.started or (is_newborn and stat.has_not_execed):
                found.append(pid)
    return found


def _runnable(pid: int) -> set[tuple[int, int]]:
    """The id and the CPU time of each thread that runs or waits for a CPU."""
    found = set()
    with contextlib.suppress(OSError):
        for tid in proc.threads(pid):
            with contextlib.suppress(OSError):
                if (stat := proc.stat(pid, tid)).state == "R":
                    found.add((tid, stat.user_ticks + stat.system_ticks))
    return found


def _await_end(pid: int, born: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    with contextlib.suppress(OSError):
        while time.monotonic() < deadline:
            if (stat := proc.stat(pid)).ended or stat.started != born:
                return
            time.sleep(0.001)


def _is_freezing(pid: int) -> bool:
    for tid in proc.threads(pid):
        with contextlib.suppress(OSError):
            status = proc.status(tid)
            pending = int(status.get("SigPnd", "0"), 16) | int(status.get("ShdPnd", "0"), 16)
            if status["TracerPid"] == "0" and (status["State"][0] == "T" or pending & _STOP_BIT):
                return True
    return False
