"""Which processes are being sampled, as they start, exec, fork and end. None is traced for it."""

from __future__ import annotations

import contextlib
import os
import struct
import time
from collections.abc import Collection
from pathlib import Path

from gdbprof.builds import layout_sources
from gdbprof.builds.build import Build
from gdbprof.builds.interpreter import InterpreterFinder, NoLayout
from gdbprof.engines.probe.sampler import Sampler
from gdbprof.linux import access, proc, syscalls
from gdbprof.model.memory import LiveMemory
from gdbprof.model.snapshots import Gone, Job, Note
from gdbprof.targets.live import FollowedProcess

_YOUTH = 2.0  # seconds in which a new process may still be on its way to being Python
_AT_RANDOM = 25
_MAX_LINEAGES = 1000


class ProcessSet:
    def __init__(self, job: Job, sampler: Sampler) -> None:
        options = self._options = job.options
        layout = layout_sources.load_file(Path(options.layout)) if options.layout else None
        self._finder = InterpreterFinder(layout, options.debug_dirs, options.cache)
        self._sampler = sampler
        # A command's wrappers may start Python as a child, so theirs are always followed.
        self._descendants = (
            Descendants(options.subprocesses) if options.subprocesses or job.launched else None
        )
        self._noticed: set[Build] = set()
        self._programs: dict[int, object] = {}
        self.processes: dict[int, FollowedProcess] = {}
        self.keeper = 0  # adopts a command's daemons

    def add(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            self.processes[pid] = FollowedProcess(pid, self._finder)

    def require_python(self, pid: int) -> None:
        """Refuse a process that gdbprof can tell nothing about."""
        try:
            process = self.processes[pid]
            born = proc.stat(pid).started / os.sysconf("SC_CLK_TCK")
            while True:
                process.refresh()
                process.find_interpreter()
                if process.interpreter or self._options.subprocesses or self._options.wait:
                    break
                if not 0 <= time.clock_gettime(time.CLOCK_BOOTTIME) - born < _YOUTH:
                    raise access.NotPython(pid)
                time.sleep(0.01)
        except PermissionError:
            raise access.no_permission(pid) from None
        except (KeyError, OSError):
            raise access.NoSuchProcess(pid) from None
        if process.interpreter and not process.runtime:
            raise NoLayout(process.interpreter.build, self._finder.layout)

    def update(self) -> None:
        for process in list(self.processes.values()):
            self._update(process)
        newcomers = self._descendants.newcomers() if self._descendants else {}
        while self._descendants and newcomers:
            parents = {
                pid
                for pid, process in self.processes.items()
                if self._options.subprocesses or not process.interpreter
            } | {self.keeper or -1}
            found = [
                p for p, stat in newcomers.items() if self._descendants.belongs(p, stat, parents)
            ]
            if not found:
                break
            for pid in found:
                del newcomers[pid]
                if pid not in self.processes:
                    self.add(pid)
                    if pid in self.processes:
                        self._update(self.processes[pid])

    def _update(self, process: FollowedProcess) -> None:
        try:
            ended = process.list_threads()
            self._sampler.events += [Gone(process.pid, tid) for tid in ended]
            if not (process.interpreter and process.interpreter.proven):
                process.refresh()
            process.find_interpreter()
            if process.interpreter and not process.runtime:
                process.refresh()  # no layout fits if an exec took the memory away meanwhile
        except OSError:
            pass  # it has ended, or is no longer ours to read; its threads will tell
        if process.has_ended():
            self._sampler.forget(process)
            self.processes.pop(process.pid).close()
            self._programs.pop(process.pid, None)
            if self._descendants:
                self._descendants.forget(process.pid)
            return
        if self._programs.get(process.pid) is not process.mappings:
            self._programs[process.pid] = process.mappings
            self._sampler.announce(process)
            if self._descendants:
                self._descendants.remember_lineage(process.pid)
        found = process.interpreter
        if found and found.build not in self._noticed:
            self._noticed.add(found.build)
            if found.runtime is None:
                self._sampler.events.append(Note(str(NoLayout(found.build, self._finder.layout))))
            elif found.is_provisional:
                _read_dwarf_in_background(found.build)


def _read_dwarf_in_background(build: Build) -> None:
    """Fill the cache of layouts, where the next search will find it."""
    probe = os.getpid()
    with contextlib.suppress(OSError):
        if os.fork() == 0:
            try:
                syscalls.die_with(probe)
                files = build.elf, build.dwarf, build.dwarf and build.dwarf.supplement
                syscalls.close_all_but(*(file.stream.fileno() for file in files if file))
                os.setpriority(os.PRIO_PROCESS, 0, 19)
                layout_sources.from_dwarf(build)
            finally:
                os._exit(0)


def _random_bytes(pid: int) -> bytes:
    """Sixteen bytes that the kernel makes up at exec, and that fork copies."""
    vector = dict(struct.iter_unpack("QQ", proc.read_file(f"/proc/{pid}/auxv")))
    return LiveMemory(pid).read_some(vector.get(_AT_RANDOM, 0), 16)


class Descendants:
    def __init__(self, follows_daemons: bool) -> None:
        self._follows_daemons = follows_daemons
        self._seen: set[int] = set()
        self._newest = [b"", b""]
        self._lineages: dict[int, tuple[bytes, int]] = {}

    def forget(self, pid: int) -> None:
        """The process has ended, so its pid may come again."""
        self._seen.discard(pid)

    def remember_lineage(self, pid: int) -> None:
        """A daemon's parent may be gone before we look, but its copy of the parent shows."""
        if self._follows_daemons:
            if len(self._lineages) > _MAX_LINEAGES:
                del self._lineages[next(iter(self._lineages))]
            with contextlib.suppress(OSError):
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
            with contextlib.suppress(OSError):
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
        except OSError:
            return False
