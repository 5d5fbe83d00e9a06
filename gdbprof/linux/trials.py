"""Try each thing that an engine needs of the kernel, and say why it is denied."""

from __future__ import annotations

import errno
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from gdbprof.arch import host_architecture
from gdbprof.linux import access, kernel_symbols, memory, proc, ptrace
from gdbprof.linux.perf import SwitchEvent
from gdbprof.model.log import ignored

OLDEST_KERNEL = 4, 8
_WHOLE_PERF_REGISTERS = 5, 10  # earlier, x86-64 gives -1 for callee-saved registers


class Denial(NamedTuple):
    cause: str
    remedy: str


def perf_denial(tid: int | None, with_kernel: bool = False) -> Denial | None:
    """Try to open a perf event on the thread, or on the caller if `tid` is None."""
    if host_architecture().uname == "x86_64" and _kernel_version() < _WHOLE_PERF_REGISTERS:
        return Denial("perf events lack some registers before Linux 5.10", "Use a newer kernel.")
    try:
        SwitchEvent(tid or 0, host_architecture(), with_kernel)
    except ProcessLookupError:
        return perf_denial(None, with_kernel)
    except OSError as error:
        cause = f"perf_event_open is denied ({error.strerror})"
        if error.errno == errno.EACCES and (level := _perf_event_paranoid()) > 1:
            return paranoid_denial(level)
        return Denial(
            cause,
            "In a container, add --cap-add PERFMON; elsewhere, allow the call in the seccomp"
            " policy.",
        )
    if with_kernel and not kernel_symbols.are_readable():
        return Denial(
            "/proc/kallsyms hides the kernel's addresses",
            "Run gdbprof with sudo, or `sysctl kernel.kptr_restrict=0`; or leave out --kernel.",
        )
    return None


def paranoid_denial(level: int) -> Denial:
    """Levels above 2 come from a patch of Debian's and Ubuntu's, which asks for CAP_SYS_ADMIN."""
    capability = "CAP_PERFMON" if level <= 2 else "CAP_SYS_ADMIN (CAP_PERFMON may not be enough)"
    return Denial(
        f"kernel.perf_event_paranoid is {level}",
        f"Run gdbprof with sudo or {capability}, or `sysctl kernel.perf_event_paranoid=1`.",
    )


def ptrace_denial(by_seizing: bool) -> Denial | None:
    """Try ptrace on a child: by PTRACE_SEIZE as the probe does, or by attaching as gdb does."""
    with subprocess.Popen(
        [sys.executable, "-ISc", "open(0).read()"], stdin=subprocess.PIPE
    ) as child:
        try:
            ptrace.try_tracing(child.pid, by_seizing)
        except OSError as error:
            if proc.status(child.pid)["TracerPid"] != "0":  # as under strace -f
                return None
            if (scope := access.ptrace_scope()) in (2, 3):
                return Denial(*access.explain_denial(scope, False, 0, 0))
            return Denial(
                f"ptrace{'(PTRACE_SEIZE)' * by_seizing} is denied ({error.strerror})",
                "Allow ptrace in the seccomp policy; in a container, add --cap-add SYS_PTRACE.",
            )
        finally:
            os.kill(child.pid, signal.SIGKILL)  # Popen would take a ptrace stop for its end
            with ignored(ChildProcessError):
                while os.WIFSTOPPED(os.waitpid(child.pid, 0)[1]):
                    pass
    return None


def procfs_denial() -> Denial | None:
    """Try /proc/PID/syscall, from which the probe learns where a thread sleeps."""
    try:
        proc.read_file("/proc/self/syscall")
    except OSError:
        return Denial("/proc/PID/syscall cannot be read, as in gVisor", "Use --engine gdb.")
    return None


def kernel_denial() -> Denial | None:
    """The probe needs waitid's __WALL, and backward perf rings. gVisor's version means nothing."""
    release = os.uname().release
    if _kernel_version() >= OLDEST_KERNEL or procfs_denial():
        return None
    return Denial(
        f"this is Linux {release}, and gdbprof needs {'.'.join(map(str, OLDEST_KERNEL))} or later",
        "Use a newer kernel, or take a core with `gcore PID` for `gdbprof dump --core`.",
    )


def memory_denial() -> Denial | None:
    if memory.can_read_itself(memory.LiveMemory) or memory.can_read_itself(memory.ProcMemory):
        return None
    return Denial(
        "process_vm_readv is denied, and so is /proc/PID/mem",
        "In a container, add --cap-add SYS_PTRACE; elsewhere, allow one of the two in the security"
        " policy.",
    )


def affinity_denial(tid: int | None) -> Denial | None:
    """Try whether the caller can move onto a CPU that the thread may use."""
    own = wanted = os.sched_getaffinity(0)
    with ignored(OSError):
        wanted = os.sched_getaffinity(tid or 0)
    try:
        os.sched_setaffinity(0, own | wanted)
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, own)
    except OSError as error:
        cause = f"sched_setaffinity is denied ({error.strerror})"
        return Denial(cause, "Allow the call in the seccomp policy.")
    if allowed & wanted:
        return None
    return Denial(
        "a cpuset keeps gdbprof off the target's CPUs", "Run gdbprof in the target's cpuset."
    )


def _kernel_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def _perf_event_paranoid() -> int:
    with ignored(OSError, ValueError):
        return int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
    return 0
