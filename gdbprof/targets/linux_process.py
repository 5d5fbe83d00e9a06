"""A live process as its own machine's /proc shows it. Subclasses say how to read those files."""

from __future__ import annotations

import bisect
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import BinaryIO

from gdbprof.arch import Architecture
from gdbprof.arch.architecture import RESTARTING
from gdbprof.linux import maps, proc
from gdbprof.linux.threads import LiveThread, state_of
from gdbprof.model.frames import clean_text
from gdbprof.model.log import ignored
from gdbprof.model.mappings import VDSO, Mapping, PerfMapFile
from gdbprof.model.memory import WORD, Memory, PageCache
from gdbprof.model.samples import State
from gdbprof.model.snapshots import ThreadContext
from gdbprof.model.sources import Home
from gdbprof.targets.target import ThreadInfo, pointer_with_id

AT_RANDOM, _AT_VDSO = 25, 33


class LinuxProcess(ABC):
    """A `Target`. It can be made for an ended process, whose files may still be found by path."""

    def __init__(self, pid: int, arch: Architecture, memory: Memory) -> None:
        self.pid = self._tid = pid  # any live thread; the first may have ended
        self.arch = arch
        self.parent = self._started = 0
        self.memory = PageCache(memory)
        with ignored(OSError):
            stat = self.stat()
            self.parent, self._started = stat.parent, stat.started
            self._find_live_thread()
        self.command = ""
        self.program = 0  # the address at which its stack began
        self.mappings: tuple[Mapping, ...] = ()
        self.threads: dict[int, LiveThread] = {}  # as of the last `update_threads`
        self.has_unloaded = False  # it has unloaded a library, so addresses may be reused
        self.unloaded_at = 0.0  # when it last did, by the monotonic clock
        # The thread pointers that the interpreter knows of.
        self.known_thread_pointers: Callable[[], Iterable[int]] = tuple
        self._maps_text = self._code_text = b""
        self._all_mappings: tuple[Mapping, ...] | None = None
        self._faults = -1, -1  # page faults at the last two readings of the mappings

    @property
    @abstractmethod
    def root(self) -> str: ...

    @abstractmethod
    def read_file(self, path: str) -> bytes:
        """Read a file on the process's machine. Raises OSError."""

    @abstractmethod
    def thread_ids(self) -> Collection[int]: ...

    @abstractmethod
    def open_mapped(self, mapping: Mapping) -> BinaryIO | None: ...

    @abstractmethod
    def heap(self) -> Iterable[range]: ...

    @abstractmethod
    def perf_map(self) -> PerfMapFile | None: ...

    @abstractmethod
    def _new_thread(self, tid: int) -> LiveThread: ...

    @abstractmethod
    def _find_thread_pointer(self, tid: int) -> int:
        """A thread's pointer, or zero if it cannot be found without a stop."""

    def _stamped(self, mappings: tuple[Mapping, ...], are_new: bool) -> tuple[Mapping, ...]:
        """The mappings with the times of any rewritten files, where those can be seen."""
        return mappings

    def home(self) -> Home | None:
        return None

    def close(self) -> None:
        for thread in self.threads.values():
            thread.close()

    def stat(self, tid: int | None = None) -> proc.Stat:
        path = f"/proc/{self.pid}/task/{tid}/stat" if tid else f"/proc/{self.pid}/stat"
        return proc.parse_stat(self.read_file(path))

    def auxiliary_vector(self) -> dict[int, int]:
        return proc.parse_auxv(self.read_file(f"/proc/{self._tid}/auxv"))

    def thread_info(self, tid: int) -> ThreadInfo:
        thread = self.threads.get(tid)
        stat = thread.stat() if thread else self.stat(tid)
        if stat.ended:
            raise ProcessLookupError(f"thread {tid} has ended")
        return ThreadInfo(clean_text(stat.name), state_of(stat))

    def thread_pointer(self, tid: int) -> int:
        return self.located(tid).thread_pointer

    def stack_range(self, tid: int) -> range | None:
        return self.located(tid).stack_range

    def context(self, tid: int) -> ThreadContext | None:
        line = self.located(tid).sleep_line()
        return self.sleep_context(tid, line, self.thread_info(tid).state) if line else None

    def sleep_context(self, tid: int, line: bytes, state: State) -> ThreadContext:
        """Build a context from /proc/TID/syscall, which has only pc, sp and the arguments."""
        arch, thread = self.arch, self.located(tid)
        number, *arguments, sp, pc = (int(word, 0) for word in line.split())
        known = dict(zip(arch.syscall_arguments, arguments, strict=False))
        known[arch.sp], known[arch.pc] = sp, pc
        registers = tuple(map(known.get, range(len(arch.registers))))
        context = arch.context(state, registers, number, thread.thread_pointer, thread.stack_range)
        if thread.stopped_sleep:
            stopped, sleeps = thread.stopped_sleep
            # The thread has gone back to sleep just once since the stop, and in the same call.
            if (whole := self.completed(context, stopped)) and thread.sleeps() == sleeps + 1:
                return whole
            thread.stopped_sleep = None
        return context

    def remember_sleep(self, tid: int, stopped: ThreadContext) -> None:
        """Keep the registers of a stop that has woken a thread, for the sleep that it resumes."""
        if stopped.result in RESTARTING:
            with ignored(OSError):
                thread = self.located(tid)
                if self.arch.link is not None or thread.needs_registers:
                    thread.stopped_sleep = stopped, thread.sleeps()

    def completed(self, sleep: ThreadContext, stopped: ThreadContext) -> ThreadContext | None:
        """Add a stop's registers to a sleep's. None if the stop was not in the same call."""
        arch, registers = self.arch, list(stopped.registers)
        if arch.link is not None:  # aarch64 steps back before the stop, and x86-64 after it
            registers[arch.pc] = (registers[arch.pc] or 0) + arch.longest_call
        if any(
            own not in (None, theirs)
            for own, theirs in zip(sleep.registers, registers, strict=True)
        ):
            return None
        return sleep._replace(registers=tuple(registers), syscall=stopped.syscall)

    def lacks_caller(self, sleep: ThreadContext) -> bool:
        """True if the return address is only in a register that /proc does not show."""
        arch, registers = self.arch, sleep.registers
        is_hidden = arch.link is not None and registers[arch.link] is None
        pc = registers[arch.pc] or 0
        return is_hidden and arch.hides_caller(self.memory.read_some, pc) is not False

    def pointer_by_id(self, tid: int) -> int:
        """Find a thread pointer by the thread's id, without glibc's layout or the register."""
        with ignored(OSError):
            status = self.read_file(f"/proc/{self.pid}/task/{tid}/status")
            inner = re.search(rb"\nNSpid:.*\b(\d+)\n", status)
            return pointer_with_id(
                self, self.known_thread_pointers, int(inner[1]) if inner else tid
            )
        return 0

    def update_threads(self) -> list[int]:
        """Bring `threads` up to date, and return those that have ended."""
        tids = self.thread_ids()
        ended = list(self.threads.keys() - tids)
        for tid in ended:
            self.forget_thread(tid)
        if len(tids) > len(self.threads):
            self.threads |= {tid: self._new_thread(tid) for tid in tids if tid not in self.threads}
            self.refresh()  # for their stacks
        return ended

    def forget_thread(self, tid: int) -> None:
        if thread := self.threads.pop(tid, None):
            thread.close()

    def has_ended(self) -> bool:
        try:
            stat = self.stat(self.pid)
            if stat.ended:  # only its first thread may have ended
                self._find_live_thread()
        except OSError:
            return True
        return stat.started != self._started

    def _find_live_thread(self) -> None:
        for tid in self.thread_ids():
            with ignored(OSError):
                if not self.stat(tid).ended:
                    self._tid = tid
                    return
        raise ProcessLookupError(f"process {self.pid} has ended")

    def refresh(self) -> None:
        """Bring the mappings, the command and `program` up to date.

        The mappings are read again only if there has been a page fault. Then they are read once
        more, since a JIT makes its code executable after writing it. gVisor shows neither page
        faults nor where the stack began.
        """
        stat = self.stat()
        if stat.started != self._started:
            raise ProcessLookupError(f"pid {self.pid} is now another process's")
        if stat.ended or self._tid != self.pid:
            self._find_live_thread()
            stat = stat._replace(stack_start=self.stat(self._tid).stack_start)
        if stat.faults and self._faults == (stat.faults,) * 2 and stat.stack_start == self.program:
            return
        text = self.read_file(f"/proc/{self._tid}/maps")
        self._faults = self._faults[1], stat.faults
        if not text:  # it is exiting
            return
        program = stat.stack_start
        if not (program or stat.faults):
            is_same = text == self._maps_text
            program = self.program if is_same else self.auxiliary_vector().get(AT_RANDOM, 0) & -WORD
        is_new_program = program != self.program
        if is_new_program:
            self._begin_program(program)
        earlier: tuple[Mapping, ...] | None = self.mappings
        if text != self._maps_text:
            self._maps_text, self._all_mappings = text, None
            if (code := maps.code_lines(text)) != self._code_text:
                mappings = self._with_vdso(maps.parse_code(code))
                files = {m[:4] for m in self.mappings if m.inode}
                if not is_new_program and not files <= {m[:4] for m in mappings}:
                    self.has_unloaded, self.unloaded_at = True, time.monotonic()
                self._code_text, self.mappings = code, mappings
                self.command = proc.parse_command(self.read_file(f"/proc/{self.pid}/cmdline"))
                self.command, earlier = self.command or stat.name, None
        self.mappings = self._stamped(self.mappings, are_new=earlier is None)
        if earlier is not None and earlier is not self.mappings:
            self.has_unloaded, self.unloaded_at = True, time.monotonic()

    def _with_vdso(self, mappings: tuple[Mapping, ...]) -> tuple[Mapping, ...]:
        """Name the vDSO's mapping, which gVisor leaves without a name."""
        if any(mapping.path == VDSO for mapping in mappings):
            return mappings
        start = self.auxiliary_vector().get(_AT_VDSO)
        return tuple(m._replace(path=VDSO) if m.start == start else m for m in mappings)

    @property
    def all_mappings(self) -> tuple[Mapping, ...]:
        if self._all_mappings is None:
            self._all_mappings = maps.parse(self._maps_text)
        return self._all_mappings

    def _begin_program(self, stack_start: int) -> None:
        self.program, self.has_unloaded = stack_start, False
        self._maps_text = self._code_text = b""
        for thread in self.threads.values():
            thread.thread_pointer, thread.stack_range = 0, None

    def located(self, tid: int) -> LiveThread:
        """The thread, with its thread pointer and its own stack if they can be found."""
        thread = self.threads.get(tid)
        if thread is None:
            raise ProcessLookupError(f"thread {tid} has ended")
        if not thread.thread_pointer:
            thread.thread_pointer = self._find_thread_pointer(tid)
        if thread.stack_range is None and (thread.thread_pointer or tid == self.pid):
            thread.stack_range = self._find_stack(thread)
        return thread

    def _find_stack(self, thread: LiveThread) -> range | None:
        """A thread's stack.

        The main stack can grow down to the next mapping; others end at the thread's descriptor.
        """
        mappings, is_first = self.all_mappings, thread.tid == self.pid
        top = self.program if is_first else thread.thread_pointer
        index = bisect.bisect_right(mappings, top, key=lambda mapping: mapping.start) - 1
        if index < 0 or top >= mappings[index].end:
            return None
        if is_first:
            return range(mappings[index - 1].end if index else 0, top + WORD)
        return range(mappings[index].start, top) or None
