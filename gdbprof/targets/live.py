"""A process on this machine, as /proc shows it."""

from __future__ import annotations

import bisect
import os
import time
from collections.abc import Callable, Collection, Iterable
from typing import BinaryIO

from gdbprof.arch import host_architecture
from gdbprof.linux import maps, proc, syscalls
from gdbprof.linux.memory import LiveMemory
from gdbprof.linux.threads import LiveThread, state_of
from gdbprof.model.frames import clean_text
from gdbprof.model.log import ignored
from gdbprof.model.mappings import Mapping, PerfMapFile
from gdbprof.model.memory import WORD, PageCache, Unreadable, read_int, read_word
from gdbprof.model.samples import State
from gdbprof.model.snapshots import ThreadContext
from gdbprof.targets.mapped_files import open_mapped, root_of
from gdbprof.targets.target import ThreadInfo


class LiveProcess:
    """A `Target`. One that has ended can still be made: its files may be found by their paths."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.arch = host_architecture()
        self.parent = self._started = 0
        self._live = LiveMemory(pid)
        self.memory = PageCache(self._live)
        with ignored(OSError):
            stat = proc.stat(pid)
            self.parent, self._started = stat.parent, stat.started
            self._live.tid = proc.live_thread(pid)
        self.command = ""
        self.program = 0  # the address at which its stack began
        self.mappings: tuple[Mapping, ...] = ()
        self.threads: dict[int, LiveThread] = {}  # as of the last `update_threads`
        self.has_unloaded = False  # a library, so its addresses may change hands
        # The thread pointers that the interpreter knows of, for a C library other than glibc.
        self.known_thread_pointers: Callable[[], Iterable[int]] = tuple
        self._rewrites = maps.Rewrites(self._started)
        self._maps_text = self._code_text = b""
        self._all_mappings: tuple[Mapping, ...] | None = None
        self._faults = -1

    def close(self) -> None:
        for thread in self.threads.values():
            thread.close()

    @property
    def root(self) -> str:
        return root_of(self._live.tid)

    def open_mapped(self, mapping: Mapping) -> BinaryIO | None:
        return open_mapped(self._live.tid, mapping, self.memory)

    def heap(self) -> Iterable[range]:
        return maps.resident_heap(self._live.tid)

    def perf_map(self) -> PerfMapFile | None:
        with ignored(OSError, LookupError, ValueError):
            root = "" if os.path.samefile(f"{self.root}/tmp", "/tmp") else self.root
            owners = frozenset({0, *map(int, proc.status(self._live.tid)["Uid"].split())})
            path = f"{root}/tmp/perf-{proc.inner_id(self.pid)}.map"
            return PerfMapFile(path, owners, time.time() - proc.stat(self.pid).age)
        return None

    def thread_ids(self) -> Collection[int]:
        return proc.threads(self.pid)

    def thread_info(self, tid: int) -> ThreadInfo:
        thread = self.threads.get(tid)
        stat = thread.stat() if thread else proc.stat(self.pid, tid)
        if stat.ended:
            raise ProcessLookupError(f"thread {tid} has ended")
        return ThreadInfo(clean_text(stat.name), state_of(stat))

    def thread_pointer(self, tid: int) -> int:
        return self.located(tid).thread_pointer

    def context(self, tid: int) -> ThreadContext | None:
        line = self.located(tid).sleep_line()
        return self.sleep_context(tid, line, self.thread_info(tid).state) if line else None

    def sleep_context(self, tid: int, line: bytes, state: State) -> ThreadContext:
        """A sleeper's line in /proc has only its pc, its sp and the arguments of its call."""
        arch, thread = self.arch, self.located(tid)
        number, *arguments, sp, pc = (int(word, 0) for word in line.split())
        known = dict(zip(arch.syscall_arguments, arguments, strict=False))
        known[arch.sp], known[arch.pc] = sp, pc
        registers = tuple(map(known.get, range(len(arch.registers))))
        return arch.context(state, registers, number, thread.thread_pointer, thread.stack_range)

    def update_threads(self) -> list[int]:
        """Bring `threads` up to date, and return those that have ended."""
        tids = proc.threads(self.pid)
        ended = list(self.threads.keys() - tids)
        for tid in ended:
            self.forget_thread(tid)
        if len(tids) > len(self.threads):
            for tid in tids:
                self.threads.setdefault(tid, LiveThread(self.pid, tid))
            self.refresh()  # for their stacks
        return ended

    def forget_thread(self, tid: int) -> None:
        if thread := self.threads.pop(tid, None):
            thread.close()

    def has_ended(self) -> bool:
        try:
            stat = proc.stat(self.pid, self.pid)
            if stat.ended:  # its first thread has, but others may go on
                self._live.tid = proc.live_thread(self.pid)
        except OSError:
            return True
        return stat.started != self._started

    def refresh(self) -> None:
        """The mappings are read again only if some page has been touched for the first time."""
        stat = proc.stat(self.pid)
        if stat.started != self._started:
            raise ProcessLookupError(f"pid {self.pid} is now another process's")
        if stat.ended or self._live.tid != self.pid:
            self._live.tid = proc.live_thread(self.pid)
            stat = stat._replace(stack_start=proc.stat(self.pid, self._live.tid).stack_start)
        if stat.faults == self._faults and stat.stack_start == self.program:
            return
        text = proc.read_file(f"/proc/{self._live.tid}/maps")
        self._faults = stat.faults
        if not text:  # it is exiting
            return
        is_new_program = stat.stack_start != self.program
        if is_new_program:
            self._begin_program(stat.stack_start)
        earlier: tuple[Mapping, ...] | None = self.mappings
        if text != self._maps_text:
            self._maps_text, self._all_mappings = text, None
            if (code := maps.code_lines(text)) != self._code_text:
                mappings = maps.parse_code(code)
                files = {m[:4] for m in self.mappings if m.inode}
                self.has_unloaded |= not is_new_program and not files <= {m[:4] for m in mappings}
                self._code_text, self.mappings = code, mappings
                self.command = proc.command(self.pid)
                self._rewrites.watch(mappings)
                earlier = None
        self.mappings = self._rewrites.stamped(self.mappings, self.root)
        self.has_unloaded |= earlier is not None and earlier is not self.mappings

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
        """The first thread's can grow down to the next mapping. Others end at the descriptor."""
        if self._all_mappings is None:
            self._all_mappings = maps.parse(self._maps_text)
        mappings, is_first = self._all_mappings, thread.tid == self.pid
        top = self.program if is_first else thread.thread_pointer
        index = bisect.bisect_right(mappings, top, key=lambda mapping: mapping.start) - 1
        if index < 0 or top >= mappings[index].end:
            return None
        if is_first:
            return range(mappings[index - 1].end if index else 0, top + WORD)
        return range(mappings[index].start, top) or None

    def _find_thread_pointer(self, tid: int) -> int:
        """glibc's descriptor holds the robust list, and its first word points to itself."""
        pointer = syscalls.robust_list(tid) - self.arch.glibc_robust_list
        with ignored(Unreadable):
            if pointer > 0 and read_word(self.memory, pointer) == pointer:
                return pointer
        with ignored(Unreadable, OSError):
            inner, places = proc.inner_id(tid), self.arch.tid_in_descriptor
            for pointer in self.known_thread_pointers():
                with ignored(Unreadable):
                    if inner in (read_int(self.memory, pointer + at) for at in places):
                        return pointer
        return 0
