"""Choose the engine for what is to be read, by trying what each one needs."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gdbprof.arch import host_architecture
from gdbprof.engines.attached.held import Held, HeldEngine
from gdbprof.engines.core import CoreEngine, CoreFile
from gdbprof.engines.engine import ENGINES, Engine, Remote, SamplingOptions
from gdbprof.engines.launch import StartedCommand
from gdbprof.engines.probe.channel import Means
from gdbprof.engines.probe.client import ProbeEngine
from gdbprof.linux import access, trials
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import clean_text


@dataclass(frozen=True, slots=True)
class Several:
    """Processes that need not be related, for a dump."""

    pids: tuple[int, ...]


# An int is a pid, and a sequence of strings is a command.
Source = int | Sequence[str] | CoreFile | Remote | Held | Several
_GDB = Means(perf=False, ptrace=False, gdb=True)
_log = logging.getLogger(__name__)


class Choice(NamedTuple):
    means: Means
    why: str
    remedy: str = ""  # what the user could do to allow a better engine


def open_engine(
    source: Source, options: SamplingOptions, environment: Mapping[bytes, bytes] | None = None
) -> Engine:
    """Choose an engine for the source. `environment` applies only if the source is a command."""
    if isinstance(source, CoreFile):
        _log.info("engine: core, since a core file is to be read")
        return CoreEngine(source, options)
    if isinstance(source, Held):
        return HeldEngine(source, options)
    host_architecture()
    if isinstance(source, Remote):
        _check_remote(options)
        _log.info("engine: gdb, since the process is remote")
        return ProbeEngine(source, _GDB, options)
    pids = source.pids if isinstance(source, Several) else ()
    source = source.pids[0] if isinstance(source, Several) else source
    if isinstance(source, str) or (not isinstance(source, int) and not source):
        raise GdbprofError("There is no command to run.", "Give the command as a list of strings.")
    if not isinstance(source, int) and (program := shutil.which(source[0])):
        access.check_program(program, clean_text(source[0]))
    means, why, _ = choose(options, source if isinstance(source, int) else None)
    is_fallback = options.engine == "auto" and not means.perf
    _log.info("engine: %s, %s", means.name, why)
    if not any(means):
        options = options._replace(copy=options.copy._replace(native=False))
    if options.on_crash:
        _check_staying(means, options, source if isinstance(source, int) else None)
    target = pids or (source,) if isinstance(source, int) else StartedCommand(source, environment)
    return ProbeEngine(target, means, options, why if is_fallback else "")


def _check_staying(means: Means, options: SamplingOptions, pid: int | None) -> None:
    if options.nonblocking:
        raise GdbprofError(
            "--on-crash stops a thread at each signal, which --nonblocking forbids.",
            "Leave out one of the two flags.",
        )
    obstacle = obstacle_to("ptrace", None)
    why = f", and {obstacle.cause}" if obstacle else ""
    if means.gdb or obstacle:
        raise GdbprofError(
            f"--on-crash needs the perf or the ptrace engine{why}.",
            "Leave out --on-crash, and read a core file with `gdbprof dump --core`.",
        )
    if pid:
        access.check_untraced(pid, access.check_process(pid))


def _check_remote(options: SamplingOptions) -> None:
    unfit = {
        f"--engine {options.engine}": options.engine not in ("auto", "gdb"),
        "--nonblocking": options.nonblocking,
        "--kernel": options.kernel,
        "--on-crash": options.on_crash,
        "--memory": options.memory,
        "--subprocesses": options.subprocesses,
    }
    for flag in filter(unfit.get, unfit):
        raise GdbprofError(
            f"{flag} cannot be used with --remote, where gdb stops the threads of one process.",
            f"Leave out {flag}, or run gdbprof on the remote machine.",
        )


def obstacle_to(engine: str, tid: int | None, kernel: bool = False) -> trials.Denial | None:
    """Return what prevents an engine from working, or None. It is tried on `tid`, if given."""
    if engine == "perf":
        return (
            trials.procfs_denial() or trials.perf_denial(tid, kernel) or trials.affinity_denial(tid)
        )
    if engine == "ptrace":
        return trials.procfs_denial() or trials.ptrace_denial(by_seizing=True)
    return trials.ptrace_denial(by_seizing=False)


def choose(options: SamplingOptions, pid: int | None) -> Choice:
    """Pick the best permitted engine. `pid` is None for a command that is yet to be started."""
    asked = options.engine
    if asked not in ENGINES:
        raise GdbprofError(
            f"There is no engine {asked!r}.", f"Give --engine one of {', '.join(ENGINES)}."
        )
    if options.kernel and asked not in ("auto", "perf"):
        raise GdbprofError(
            "--kernel needs the perf engine: no other sees the kernel's frames.",
            "Leave out --engine.",
        )
    if options.nonblocking and asked == "gdb":
        raise GdbprofError(
            "--engine gdb stops threads, which --nonblocking forbids.",
            "Leave out one of the two flags.",
        )
    if old := trials.kernel_denial():
        raise GdbprofError(f"No process can be sampled: {old.cause}.", old.remedy)
    tid = access.check_process(pid) if pid else None
    if not pid and access.ptrace_scope() == 3:  # that allows perf events, but no reading of memory
        cause, remedy = access.explain_denial(3, False, 0, 0)
        raise GdbprofError(f"No command can be sampled: {cause}.", remedy)
    if unreadable := trials.memory_denial():
        raise GdbprofError(f"No memory can be read: {unreadable.cause}.", unreadable.remedy)
    candidates = ["perf"] if options.kernel else ENGINES[1:] if asked == "auto" else [asked]
    obstacles: list[trials.Denial] = []
    for engine in candidates:
        why = f"since {_causes(obstacles)}" if obstacles else "as asked"
        remedy = f"For the perf engine: {obstacles[0].remedy}" if obstacles else ""
        if options.nonblocking and engine != "perf":
            return Choice(_python_only(tid), why, remedy)
        if obstacle := obstacle_to(engine, tid, options.kernel):
            obstacles.append(obstacle)
        elif engine == "perf":
            may_stop = (
                asked == "auto" and not options.nonblocking and not obstacle_to("ptrace", tid)
            )
            return Choice(Means(perf=True, ptrace=may_stop), "which never stops the target")
        else:
            if pid and tid:
                access.check_untraced(pid, tid)
            means = _GDB if engine == "gdb" else Means(perf=False, ptrace=True)
            return Choice(means, why, "" if engine == "gdb" else remedy)
    if len(candidates) == 1:
        raise GdbprofError(
            f"The {candidates[0]} engine cannot be used: {_causes(obstacles)}.", obstacles[0].remedy
        )
    raise GdbprofError(
        f"No engine can be used: {_causes([obstacles[0], obstacles[-1]])}.",
        f"{obstacles[-1].remedy} Otherwise, --nonblocking may still read the Python frames.",
    )


def _causes(obstacles: list[trials.Denial]) -> str:
    return ", and ".join(dict.fromkeys(each.cause for each in obstacles))


def _python_only(tid: int | None) -> Means:
    if obstacle := trials.procfs_denial() or trials.affinity_denial(tid):
        raise GdbprofError(
            f"A running thread cannot be read without a stop here: {obstacle.cause}.",
            f"Leave out --nonblocking. {obstacle.remedy}",
        )
    return Means(perf=False, ptrace=False)
