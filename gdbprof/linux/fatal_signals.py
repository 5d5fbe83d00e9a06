"""Tell whether a signal that a traced thread has stopped for will end its process.

The first process of a pid namespace, such as a container's, discards each signal for which it has
no handler. Only a fault lifts that protection, and only if the thread is not traced (see
`force_sig_info_to_task` in the kernel). So a tracer must detach for the repeated fault to kill.
"""

from __future__ import annotations

import signal
from collections.abc import Mapping

# The processor raises these again when the thread resumes.
REPEATED = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_FORCED = {*REPEATED, signal.SIGTRAP, signal.SIGSYS}
DUMPING_CORE = {*_FORCED, signal.SIGQUIT, signal.SIGABRT, signal.SIGXCPU, signal.SIGXFSZ}


def inner_pid(status: Mapping[str, str]) -> int:
    """A process's id in its own pid namespace, from the `proc.status` of any of its threads."""
    return int(status.get("NStgid", status["Tgid"]).split()[-1])


def is_fatal(status: Mapping[str, str], number: int, code: int | None) -> bool:
    """True if the signal would dump core in an untraced thread. `code` is its si_code."""
    survived = int(status["SigCgt"], 16) | int(status["SigIgn"], 16)
    if number not in DUMPING_CORE or survived >> number - 1 & 1:
        return False
    return inner_pid(status) != 1 or (number in _FORCED and code is not None and code > 0)
