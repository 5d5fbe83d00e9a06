"""Check that a process can be profiled, and say exactly why not."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from gdbprof.arch import Unsupported, host_architecture
from gdbprof.elf.file import open_elf, open_regular
from gdbprof.linux import maps, proc
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored

CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_SYS_PTRACE = 1, 2, 19
_OUR_OWN = re.compile(r"\bgdbprof (?:dump|record|top) |from gdbprof\.[\w.]+ import")


class NoSuchProcess(GdbprofError):
    def __init__(self, pid: int) -> None:
        super().__init__(
            f"There is no process {pid}.",
            "Check the pid with `pgrep -a python`. A container's processes have other pids on "
            "the host.",
        )


class AlreadyTraced(GdbprofError):
    def __init__(self, pid: int, tracer: int) -> None:
        name = "another process"
        with ignored(OSError):
            name = proc.stat(tracer).name
        super().__init__(
            f"Process {pid} is already traced by {name} (pid {tracer}).",
            "Linux allows one tracer at a time. Detach that tracer, or use --nonblocking.",
        )


class NotPython(GdbprofError):
    def __init__(self, pid: int) -> None:
        name, pythons = "unknown", []
        with ignored(OSError):
            name = proc.command(pid)[:60]
        for child in proc.descendants(pid):
            with ignored(OSError):
                if _looks_like_python(child):
                    pythons.append(f"{child} ({proc.command(child)[:60]})")
        remedy = "Give the pid of a process that runs CPython, or add --wait if this one will."
        if pythons:
            remedy = f"These of its children run Python: {', '.join(pythons[:8])}. Give one of "
            remedy += "their pids, or add --subprocesses to record them all."
        super().__init__(f"Process {pid} ({name}) is not a Python process.", remedy)


def _looks_like_python(pid: int) -> bool:
    mappings = maps.parse_code(proc.read_file(f"/proc/{pid}/maps"))
    return any(os.path.basename(m.path).startswith(("python", "libpython")) for m in mappings)


def pythons_matching(is_match: Callable[[str], bool]) -> tuple[list[int], list[GdbprofError]]:
    """The Python processes that match and can be read, and an error for each that cannot.

    gdbprof's own processes are left out.
    """
    found, obstacles = [], []
    for pid in sorted(proc.pids()):
        with ignored(OSError):
            command = proc.command(pid)
            if pid == os.getpid() or not is_match(command) or _OUR_OWN.search(command):
                continue
            try:
                if _looks_like_python(pid):
                    check_process(pid)
                    found.append(pid)
            except PermissionError:
                obstacles += [no_permission(pid)] * ("python" in command)
            except GdbprofError as error:
                obstacles.append(error)
    return found, obstacles


def check_process(pid: int) -> int:
    """Raise GdbprofError unless the process can be read. Returns a live thread's id."""
    try:
        status = proc.status(pid)
        if int(status["Tgid"]) != pid:
            raise GdbprofError(
                f"{pid} is a thread of process {status['Tgid']}.",
                f"Use --pid {status['Tgid']}, and select the thread with --thread {pid}.",
            )
        tid = proc.live_thread(pid)
        if "VmSize" not in proc.status(tid):
            raise NotPython(pid)  # a kernel thread
        os.close(os.open(f"/proc/{tid}/mem", os.O_RDONLY))
    except PermissionError:
        raise no_permission(pid) from None
    except OSError:
        raise _not_found(pid) from None
    check_program(f"/proc/{tid}/exe", f"Process {pid}")
    return tid


def check_program(path: str, subject: str) -> None:
    """Refuse an ELF file for another processor, or a 32-bit one."""
    if program := open_elf(open_regular(path)):
        program.close()
        if not program.is_supported:
            elf = program.parsed
            raise Unsupported(subject, f"{elf.elfclass}-bit {elf.get_machine_arch()}")
        if program.arch is not host_architecture():
            raise GdbprofError(
                f"{subject} is for {program.arch.name}, and could only be emulated here.",
                f"Run it on a real or virtual {program.arch.name} machine, and record there or"
                " with --remote.",
            )


def _not_found(pid: int) -> GdbprofError:
    """The error for a pid that /proc lacks. With hidepid, the process may only be hidden."""
    with ignored(ProcessLookupError, OverflowError):
        with ignored(PermissionError):
            os.getpriority(os.PRIO_PROCESS, pid)
        if not os.access(f"/proc/{pid}/stat", os.R_OK) and _hides_processes():
            return GdbprofError(
                f"Process {pid} exists, but /proc is mounted with hidepid and hides it.",
                "Run gdbprof as the user who owns the process, or with sudo.",
            )
    return NoSuchProcess(pid)


def _hides_processes() -> bool:
    with ignored(OSError):
        return b",hidepid=" in proc.read_file("/proc/self/mounts")
    return False


def check_untraced(pid: int, tid: int) -> None:
    """Raise AlreadyTraced if a tracer stays attached. Another sampler's brief stop is ignored."""
    for _ in range(20):
        try:
            tracer = int(proc.status(tid)["TracerPid"])
        except OSError:
            raise NoSuchProcess(pid) from None
        if not tracer:
            return
        time.sleep(0.005)
    raise AlreadyTraced(pid, tracer)


def ptrace_scope() -> int | None:
    try:
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    except (OSError, ValueError):
        return None


def has_ptrace_capability() -> bool:
    return _has_capability(CAP_SYS_PTRACE)


def _has_capability(number: int) -> bool:
    return bool(int(proc.status(os.getpid())["CapEff"], 16) >> number & 1)


def needs_ancestry() -> bool:
    """True if Yama lets us trace only our own descendants."""
    return ptrace_scope() == 1 and not has_ptrace_capability()


def no_permission(pid: int) -> GdbprofError:
    try:
        owner = int(proc.status(pid)["Uid"].split()[1])
        # These files are root's if the process is not dumpable.
        may_open = os.stat(f"/proc/{pid}/mem").st_uid == os.geteuid()
    except OSError:
        return _not_found(pid)
    may_open |= _has_capability(CAP_DAC_OVERRIDE) or _has_capability(CAP_DAC_READ_SEARCH)
    cause, remedy = explain_denial(
        ptrace_scope(), has_ptrace_capability(), os.geteuid(), owner, may_open
    )
    return GdbprofError(f"No permission to trace process {pid}: {cause}.", remedy)


def explain_denial(
    scope: int | None, capable: bool, user: int, owner: int, may_open: bool = True
) -> tuple[str, str]:
    """The cause of a denial, and its remedy.

    `may_open` says whether the modes of the process's private files in /proc let us open them.
    """
    grant = "Run gdbprof with sudo; in a container, start it with --cap-add SYS_PTRACE."
    if scope == 3:
        return (
            "kernel.yama.ptrace_scope is 3, which forbids all tracing",
            "That setting can be lowered only by a reboot.",
        )
    if capable and not may_open:
        return (
            "its files in /proc belong to another user, and gdbprof has CAP_SYS_PTRACE but lacks "
            "CAP_DAC_READ_SEARCH",
            "In a container, add --cap-add DAC_READ_SEARCH, or run gdbprof as the process's user"
            f" ({owner}).",
        )
    if capable:
        return (
            "the kernel refused although gdbprof has CAP_SYS_PTRACE",
            "Allow ptrace in the seccomp, AppArmor or SELinux policy, and run gdbprof in the "
            "process's user namespace or above it.",
        )
    if user != owner:
        return f"it belongs to user {owner}, and gdbprof lacks CAP_SYS_PTRACE", grant
    if scope == 1:
        return (
            "kernel.yama.ptrace_scope is 1, which allows tracing only one's own children",
            "Use `gdbprof record -- COMMAND`, or have the program call `gdbprof.allow_attach()`;"
            " or use sudo, or `sysctl kernel.yama.ptrace_scope=0`.",
        )
    if scope == 2:
        return "kernel.yama.ptrace_scope is 2, and gdbprof lacks CAP_SYS_PTRACE", grant
    return (
        "it has changed its user, has more capabilities or is not dumpable, and gdbprof lacks "
        "CAP_SYS_PTRACE",
        grant,
    )
