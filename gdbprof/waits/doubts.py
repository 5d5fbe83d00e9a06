"""What can end a wait although its holder never moves: a timeout, a newcomer or a signal."""

from __future__ import annotations

import signal
from dataclasses import replace

from gdbprof.linux import calls, proc
from gdbprof.linux.socket_timeouts import has_timeout
from gdbprof.model.dumps import signal_name
from gdbprof.model.log import ignored
from gdbprof.model.waits import Blockage
from gdbprof.waits.graph import Waiter

# A program that handles one of these may rely on it to wake up. Other signals report a fault or
# come from a terminal.
_WAKING = frozenset(
    {
        *(signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD, signal.SIGIO),
        *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
    }
)
# Nearly every server handles these, but only a Lock that is used as a gate waits for them.
_ENDING = frozenset({signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT})


def with_channel_doubts(waiter: Waiter, pid: int, call: str, blockage: Blockage) -> Waiter:
    """Add what else could end a local process's wait on a descriptor."""
    wait = waiter.wait
    if not (wait and wait.holders):
        return waiter
    if wait.kind == "pipe" and wait.name.startswith("/"):
        return waiter._replace(doubt=f"Any process may open the named pipe {wait.name}.")
    if wait.kind == "socket" and call in (*calls.READS, *calls.WRITES):
        fd = (blockage.arguments[0] or 0) & 0xFFFFFFFF
        if (is_timed := has_timeout(pid, fd, call in calls.WRITES)) is None:
            doubt = f"The socket at fd {fd} of process {pid} may have a timeout in the kernel."
            return waiter._replace(doubt=doubt)
        return waiter._replace(wait=replace(wait, has_timeout=is_timed))
    return waiter


def with_signal_doubts(waiter: Waiter, pid: int) -> Waiter:
    """Add the signal handlers that could interrupt this wait of a local main thread."""
    if waiter.doubt or not waiter.wait:
        return waiter
    is_gate = waiter.wait.kind == "Lock" and bool(waiter.outsiders)
    with ignored(OSError, KeyError):  # gVisor does not show the handlers
        status = proc.status(pid)
        caught = int(status["SigCgt"], 16) & ~int(status["SigBlk"], 16)
        numbers = sorted(
            n for n in _WAKING | (_ENDING if is_gate else set()) if caught >> n - 1 & 1
        )
        if names := " or ".join(map(signal_name, numbers[:3])):
            doubt = f"Process {pid} has a handler for {names}, which could end the wait."
            return waiter._replace(doubt=doubt)
    return waiter
