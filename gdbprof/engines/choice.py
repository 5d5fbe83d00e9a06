"""Choose the engine for what is to be read, by trying what each one needs."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gdbprof.arch import host_architecture
from gdbprof.engines.core import CoreEngine, CoreFile
from gdbprof.engines.engine import ENGINES, Engine, SamplingOptions
from gdbprof.engines.launch import StartedCommand
from gdbprof.engines.probe.channel import Means
from gdbprof.engines.probe.client import ProbeEngine
from gdbprof.linux import access, trials
from gdbprof.model.errors import GdbprofError

Source = int | Sequence[str] | CoreFile  # a pid, a command to start, or a core
_log = logging.getLogger(__name__)


class Choice(NamedTuple):
    means: Means
    why: str
    remedy: str = ""  # what would allow a better one


def open_engine(
    source: Source, options: SamplingOptions, environment: Mapping[bytes, bytes] | None = None
) -> Engine:
    """`environment` is a command's."""
    if isinstance(source, CoreFile):
        _log.info("engine: core, since a core file is to be read")
        return CoreEngine(source, options)
    host_architecture()
    if isinstance(source, str) or (not isinstance(source, int) and not source):
        raise GdbprofError("There is no command to run.", "Give it as a list of words.")
    means, why, _ = choose(options, source if isinstance(source, int) else None)
    _log.info("engine: %s, %s", means.name, why)
    if not (means.perf or means.ptrace):
        options = options._replace(copy=options.copy._replace(native=False))
    target = source if isinstance(source, int) else StartedCommand(source, environment)
    return ProbeEngine(target, means, options)


def choose(options: SamplingOptions, pid: int | None) -> Choice:
    """`pid` is None for a command that is yet to be started."""
    engine = options.engine
    if engine not in ENGINES:
        raise GdbprofError(f"There is no engine {engine!r}.", f"Use {', '.join(ENGINES)}.")
    if options.kernel and engine not in ("auto", "perf"):
        raise GdbprofError("Only the perf engine sees the kernel's frames.", "Leave out --engine.")
    tid = access.check_process(pid) if pid else None
    unmovable = trials.affinity_denial(tid)
    obstacle = None
    if engine != "ptrace":
        obstacle = trials.perf_denial(tid, options.kernel) or unmovable
        if obstacle is None:
            may_stop = engine == "auto" and not options.nonblocking
            return Choice(Means(perf=True, ptrace=may_stop), "which never stops the target")
        if engine == "perf" or options.kernel:
            raise GdbprofError(
                f"The perf engine cannot be used: {obstacle.cause}.", obstacle.remedy
            )
    why, remedy = "as asked", ""
    if obstacle:
        why, remedy = f"since {obstacle.cause}", f"For the perf engine: {obstacle.remedy}"
    if options.nonblocking:
        if unmovable:
            raise GdbprofError(
                f"A running thread cannot be read without a stop here: {unmovable.cause}.",
                f"Leave out --nonblocking. {unmovable.remedy}",
            )
        return Choice(Means(perf=False, ptrace=False), why, remedy)
    if pid and tid:
        access.check_untraced(pid, tid)
    return Choice(Means(perf=False, ptrace=True), why, remedy)
