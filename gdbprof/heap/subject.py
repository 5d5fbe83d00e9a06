"""The process or core whose heap is read: its memory, its interpreter, and whether it ran."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gdbprof.builds.interpreter import BuildOptions, Interpreter, InterpreterFinder, NoLayout
from gdbprof.linux import access, maps, proc
from gdbprof.linux.threads import LiveThread
from gdbprof.model.errors import GdbprofError
from gdbprof.model.log import ignored
from gdbprof.model.memory import SPAN, Memory
from gdbprof.targets.core import Core
from gdbprof.targets.live import LiveProcess


class Resident(NamedTuple):
    """Bytes, as the kernel counts them."""

    total: int
    anonymous: int
    swapped: int


class Subject(NamedTuple):
    pid: int
    command: str
    memory: Memory
    interpreter: Interpreter
    writable: list[range]  # where objects can lie
    mappings: list[range]  # the anonymous ones
    anonymous: list[range]  # their parts that are resident; of a core, all that it stores
    tid: int  # a live thread; zero for a core
    notes: tuple[str, ...] = ()

    def resident(self) -> Resident | None:
        """The resident sizes, or None for a core."""
        with ignored(OSError, LookupError):
            if self.tid:
                status = proc.status(self.tid)
                fields = (status[name] for name in ("VmRSS", "RssAnon", "VmSwap"))
                return Resident(*(int(field.split()[0]) * 1024 for field in fields))
        return None

    def resident_ranges(self) -> list[range]:
        """Read `anonymous` anew, for a live process."""
        return list(maps.resident_heap(self.tid))

    def run_counts(self) -> dict[int, bytes | None]:
        """Run counts by thread, which change whenever it runs. None is for a running thread."""
        counts: dict[int, bytes | None] = {}
        with ignored(OSError):
            for tid in proc.threads(self.pid) if self.tid else ():
                with ignored(OSError), contextlib.closing(LiveThread(self.pid, tid)) as thread:
                    counts[tid] = None if thread.stat().state == "R" else thread.run_count()
        return counts


class _ProcessMemory:
    """Reads /proc/PID/mem, which leaves a forked process's pages shared with its parent.

    process_vm_readv pins what it reads, and since Linux 5.19 that gives the process its own copy
    of each such page. The open file also stays with the program, so it reads nothing after an exec.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read_some(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self._descriptor, size, address)
        except (OSError, OverflowError):
            return b""

    def gather(self, spans: bytes, size: int) -> bytes:
        return b"".join([self.read_some(*span) for span in SPAN.iter_unpack(spans)])


@contextlib.contextmanager
def open_process(pid: int, options: BuildOptions) -> Iterator[Subject]:
    finder, tid = InterpreterFinder(options), access.check_process(pid)
    with contextlib.ExitStack() as stack:
        try:
            process = stack.enter_context(contextlib.closing(LiveProcess(pid)))
            process.refresh()
            memory = _ProcessMemory(stack.enter_context(open(f"/proc/{tid}/mem", "rb", 0)).fileno())
            found = finder.find(process.mappings, memory, process.open_mapped, process.root)
            text = proc.read_file(f"/proc/{tid}/maps")
        except OSError:
            raise access.NoSuchProcess(pid) from None
        if found is None:
            raise GdbprofError(access.NotPython(pid).problem, "Give the pid of a Python process.")
        if found.runtime is None:
            raise NoLayout(found.build, finder.layout)
        lines = map(bytes.split, text.splitlines())
        bounds = (line[0].split(b"-") for line in lines if line[1] in (b"rw-p", b"rwxp"))
        writable = [range(int(low, 16), int(high, 16)) for low, high in bounds]
        anonymous = list(maps.resident_heap(tid))
        yield Subject(
            pid, process.command, memory, found, writable, maps.heap(text), anonymous, tid
        )


@contextlib.contextmanager
def open_core(path: Path, root: str, options: BuildOptions) -> Iterator[Subject]:
    finder = InterpreterFinder(options)
    with contextlib.closing(Core(path, root)) as core:
        found = finder.find(core.mappings, core, core.open_mapped, root)
        if core.is_truncated and not (found and found.runtime):
            raise GdbprofError(
                f"{path} is cut off.", "Make a complete core file, with enough disk space."
            )
        if found is None:
            raise GdbprofError(
                f"Cannot find CPython in {path}, a core of `{core.command}`.",
                "If it ran Python, read the core on the machine that made it, or give a copy of"
                " that machine's files with --root DIR.",
            )
        if found.runtime is None:
            raise NoLayout(found.build, finder.layout)
        notes = ("The core file is cut off, so objects are missing.",) * core.is_truncated
        heap = core.heap()
        yield Subject(core.pid, core.command, core, found, core.stored(), heap, heap, 0, notes)
