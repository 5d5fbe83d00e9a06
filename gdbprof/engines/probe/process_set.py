"""Which processes are being sampled, as they start, exec, fork and end."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from gdbprof.builds import layout_sources
from gdbprof.builds.build import Build
from gdbprof.builds.interpreter import InterpreterFinder, NoLayout
from gdbprof.engines.engine import SamplingOptions
from gdbprof.engines.sampler import Sampler
from gdbprof.linux import access, proc, syscalls
from gdbprof.linux.memory import live_memory
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored, log_ignored
from gdbprof.model.snapshots import Note
from gdbprof.targets.linux_process import AT_RANDOM, LinuxProcess
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import TargetReader

_YOUTH = 2.0  # seconds in which a new process may still be on its way to being Python
_MAX_LINEAGES = 1000
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Followed:
    process: LinuxProcess
    reader: TargetReader
    mappings: object = None  # the mappings that were last announced
    is_foreign: bool = False  # a 32-bit program, say


class ProcessSet:
    def __init__(
        self,
        options: SamplingOptions,
        finder: InterpreterFinder,
        sampler: Sampler,
        keeper: int,
        launched: bool,
    ) -> None:
        """`keeper` is the process that adopts a command's orphans, or zero."""
        self._options = options
        self._finder = finder
        self._sampler = sampler
        # A command may be a wrapper that starts Python, so its children are always followed.
        follows = options.subprocesses or launched
        self._descendants = Descendants(options.subprocesses) if follows else None
        self._noticed: set[Build] = set()
        self._unfit: set[Build] = set()
        self._followed: dict[int, _Followed] = {}
        self._keeper = keeper or options.children_of
        self.on_add: Callable[[LinuxProcess], None] = lambda process: None

    @property
    def pids(self) -> Collection[int]:
        return self._followed.keys()

    def reader(self, pid: int) -> TargetReader:
        return self._followed[pid].reader

    def threads(self) -> Iterator[tuple[TargetReader, int]]:
        for pid, each in self._followed.items():
            is_wanted = not each.is_foreign and pid not in self._options.left_out
            for tid in each.process.threads if is_wanted else ():
                yield each.reader, tid

    def want_registers(self, tid: int) -> None:
        """From now on, fetch the registers that /proc omits when this thread sleeps."""
        for pid, each in self._followed.items():
            if thread := each.process.threads.get(tid):
                thread.needs_registers = True
                self._sampler.outdate(pid, tid)

    def add(self, process: LinuxProcess) -> None:
        pid = process.pid
        self.on_add(process)
        reader = TargetReader(process, self._finder, self._options.copy)
        process.known_thread_pointers = reader.thread_pointers
        self._followed[pid] = _Followed(process, reader)
        _log.debug("following process %d", pid)

    def require_python(self, pid: int, wait: Callable[[float], None]) -> None:
        """Refuse a process that gdbprof can tell nothing about."""
        process, reader = self._followed[pid].process, self._followed[pid].reader
        is_local, began = isinstance(process, LiveProcess), time.monotonic()
        try:
            while True:
                reader.target.refresh()
                found = reader.find_interpreter()
                if found and not (found.runtime or is_local) and time.monotonic() < began + _YOUTH:
                    wait(0.01)  # gdbserver may have started it just now
                    continue
                if found or self._options.subprocesses or self._options.wait:
                    break
                if is_local and not 0 <= proc.stat(pid).age < _YOUTH:
                    raise access.NotPython(pid)
                if time.monotonic() > began + _YOUTH and not is_local:
                    raise GdbprofError(
                        f"The remote process ({process.command[:60]}) is not a Python process.",
                        "Attach gdbserver to one that runs CPython, or add --wait if it will.",
                    )
                wait(0.01)
        except OSError as error:
            if not is_local:
                raise GdbprofError(
                    f"Cannot read the remote process's files in /proc: {error}.",
                    "Run gdbserver on Linux, where the process's own /proc is mounted.",
                ) from None
            is_denied = isinstance(error, PermissionError)
            raise (access.no_permission if is_denied else access.NoSuchProcess)(pid) from None
        if found and not found.runtime:
            raise NoLayout(found.build, self._finder.layout)

    def update(self) -> None:
        for pid in self._sampler.pids - self._followed.keys():  # a late sample has announced it
            self._sampler.forget(pid)
        for each in list(self._followed.values()):
            self._update(each)
        descendants = self._descendants
        newcomers = descendants.newcomers() if descendants else {}
        while descendants and newcomers:
            parents = {
                pid
                for pid, each in self._followed.items()
                if self._options.subprocesses or not each.reader.interpreter
            }
            # Until a Python has turned up, an orphan can only be a wrapper's.
            parents |= {self._keeper or -1} if len(parents) == len(self._followed) else set()
            found = [p for p, stat in newcomers.items() if descendants.belongs(p, stat, parents)]
            if not found:
                break
            for pid in found:
                del newcomers[pid]
                if pid not in self._followed and pid not in self._options.left_out:
                    self.add(LiveProcess(pid))
                    self._update(self._followed[pid])

    def _update(self, followed: _Followed) -> None:
        process, reader = followed.process, followed.reader
        try:
            for tid in process.update_threads():
                self._sampler.forget(process.pid, tid)
            if not (reader.interpreter and reader.interpreter.proven):
                process.refresh()
            if reader.find_interpreter() and not reader.runtime:
                process.refresh()  # no layout fits if an exec took the memory away meanwhile
        # The process has ended or changed its user; sampling will show which.
        except OSError as error:
            log_ignored(error)
            if isinstance(error, PermissionError) and not process.has_ended():
                self._sampler.tell(Note(str(access.no_permission(process.pid))))
        if process.has_ended():
            self._sampler.forget(process.pid)
            self._followed.pop(process.pid).process.close()
            if self._descendants:
                self._descendants.forget(process.pid)
            return
        if followed.mappings is not process.mappings:
            followed.mappings = process.mappings
            self._sampler.announce(reader.image())
            followed.is_foreign = not reader.interpreter and self._is_foreign(process)
            if self._descendants:
                self._descendants.remember_lineage(process.pid)
        found = reader.interpreter
        if found and found.build not in self._noticed:
            self._noticed.add(found.build)
            if found.runtime is None:
                self._sampler.tell(Note(str(NoLayout(found.build, self._finder.layout))))
            elif found.is_provisional:
                _read_dwarf_in_background(found.build)
        if found and found.unfit and found.build not in self._unfit:
            self._unfit.add(found.build)
            self._sampler.tell(Note(" ".join(found.shortfall)))

    def _is_foreign(self, process: LinuxProcess) -> bool:
        try:
            if isinstance(process, LiveProcess):
                access.check_program(f"/proc/{process.pid}/exe", f"Process {process.pid}")
        except GdbprofError as error:
            self._sampler.tell(Note(f"{error.problem} It is not sampled."))
            return True
        return False


def _read_dwarf_in_background(build: Build) -> None:
    """Fork a child that fills the layout cache from DWARF, where the next search will look."""
    probe = os.getpid()
    with ignored(OSError):
        if os.fork() == 0:
            try:
                logging.disable()  # only the probe may write to the controller's socket
                syscalls.die_with(probe)
                files = build.elf, build.dwarf, build.dwarf and build.dwarf.supplement
                syscalls.close_all_but(*(file.stream.fileno() for file in files if file))
                os.setpriority(os.PRIO_PROCESS, 0, 19)
                layout_sources.from_dwarf(build)
            finally:
                os._exit(0)


def _random_bytes(pid: int) -> bytes:
    """The sixteen random bytes (AT_RANDOM) that the kernel makes at exec, and that fork copies."""
    vector = proc.parse_auxv(proc.read_file(f"/proc/{pid}/auxv"))
    return live_memory(pid).read_some(vector.get(AT_RANDOM, 0), 16)


class Descendants:
    """Finds the processes that descend from those being followed."""

    def __init__(self, follows_daemons: bool) -> None:
        self._follows_daemons = follows_daemons
        self._seen: set[int] = set()
        self._newest = [b"", b""]
        self._lineages: dict[int, tuple[bytes, int]] = {}

    def forget(self, pid: int) -> None:
        """Forget a process that has ended, since its pid may be reused."""
        self._seen.discard(pid)

    def remember_lineage(self, pid: int) -> None:
        """Remember what forks of this process inherit, to recognize a daemon without its parent."""
        if self._follows_daemons:
            if len(self._lineages) > _MAX_LINEAGES:
                del self._lineages[next(iter(self._lineages))]
            with ignored(OSError):
                stat = proc.stat(pid)
                if stat.stack_start and (mark := _random_bytes(pid)):
                    self._lineages.setdefault(stat.stack_start, (mark, stat.started))

    def newcomers(self) -> dict[int, proc.Stat]:
        """Processes that have appeared anywhere since the last call."""
        # A pid is given out a moment before /proc lists it, so look twice after each change.
        newest = proc.read_file("/proc/loadavg").split()[-1]
        if self._newest == [newest, newest] and newest != b"0":
            return {}
        self._newest = [self._newest[1], newest]
        present = set(proc.pids())
        found = {}
        for pid in sorted(present - self._seen - {os.getpid(), os.getppid()}):
            with ignored(OSError):
                if not (stat := proc.stat(pid)).ended:
                    found[pid] = stat
        self._seen = present
        return found

    def belongs(self, pid: int, stat: proc.Stat, parents: Collection[int]) -> bool:
        if stat.parent in parents:
            return True
        if stat.stack_start not in self._lineages:
            return False
        mark, started = self._lineages[stat.stack_start]
        try:
            is_orphan = not stat.parent or proc.stat(stat.parent).stack_start != stat.stack_start
            return is_orphan and stat.started > started and _random_bytes(pid) == mark
        except OSError as error:
            log_ignored(error)
            return False
