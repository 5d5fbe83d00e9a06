"""A followed process: its threads, what it has mapped, and its interpreter."""

from __future__ import annotations

import contextlib
import time

from gdbprof.arch import x86_64 as cpu
from gdbprof.builds.interpreter import Interpreter, InterpreterFinder
from gdbprof.cpython.runtime import Runtime
from gdbprof.linux import maps, proc, syscalls
from gdbprof.linux.maps import Rewrites
from gdbprof.model.memory import LiveMemory, Unreadable, read_int, read_word
from gdbprof.model.samples import Process
from gdbprof.model.snapshots import Image
from gdbprof.targets.live_thread import WatchedThread
from gdbprof.targets.mapped_files import open_mapped, root_of

_FIRST_SAMPLES = 16
_SECOND_LOOK = 1.0  # seconds between searches for a better interpreter or layout


class FollowedProcess:
    def __init__(self, pid: int, finder: InterpreterFinder) -> None:
        self.pid = pid
        stat = proc.stat(pid)
        self.parent = stat.parent
        self._started = stat.started
        self.memory = LiveMemory(proc.live_thread(pid))
        self.threads: dict[int, WatchedThread] = {}
        self.mappings: tuple[maps.Mapping, ...] = ()  # the executable ones
        self.interpreter: Interpreter | None = None
        self.unloads = False  # it has unmapped a library, so addresses may change hands
        self._rewrites = Rewrites(stat.started)
        self._doubts = _FIRST_SAMPLES
        self._finder = finder
        self._maps_text = self._code_text = b""
        self._all_mappings: tuple[maps.Mapping, ...] | None = None
        self._faults = -1
        self._stack_start = 0
        self._searched: tuple[maps.Mapping, ...] = ()
        self._next_search = 0.0
        self._command = ""
        self._image: Image | None = None

    @property
    def runtime(self) -> Runtime | None:
        return self.interpreter.runtime if self.interpreter else None

    def may_unload(self) -> bool:
        """Asked once for each sample. A new process has not yet had time to show that it does."""
        self._doubts -= 1
        return self.unloads or self._doubts >= 0

    def close(self) -> None:
        for thread in self.threads.values():
            thread.close()

    def list_threads(self) -> list[int]:
        """Bring `threads` up to date, and return those that ended. Raises OSError at the end."""
        tids = proc.threads(self.pid)
        ended = list(self.threads.keys() - tids)
        for tid in ended:
            self.threads.pop(tid).close()
        if len(tids) > len(self.threads):
            for tid in tids:
                self.threads.setdefault(tid, WatchedThread(self.pid, tid))
            self.refresh()  # for their stacks
        return ended

    def has_ended(self) -> bool:
        try:
            stat = proc.stat(self.pid, self.pid)
            if stat.ended:  # its first thread has, but others may go on
                self.memory.tid = proc.live_thread(self.pid)
        except OSError:
            return True
        return stat.started != self._started

    def refresh(self) -> None:
        """Read the mappings again, unless no page has been touched for the first time since."""
        stat = proc.stat(self.pid)
        if stat.started != self._started:
            raise ProcessLookupError
        if stat.ended or self.memory.tid != self.pid:
            self.memory.tid = proc.live_thread(self.pid)
            stat = stat._replace(stack_start=proc.stat(self.pid, self.memory.tid).stack_start)
        if stat.faults == self._faults and stat.stack_start == self._stack_start:
            return
        text = proc.read_file(f"/proc/{self.memory.tid}/maps")
        self._faults = stat.faults
        if not text:  # it is exiting
            return
        is_new_program = stat.stack_start != self._stack_start
        if is_new_program:
            self._begin_program(stat.stack_start)
        earlier: tuple[maps.Mapping, ...] | None = self.mappings
        if text != self._maps_text:
            self._maps_text, self._all_mappings = text, None
            if (code := maps.code_lines(text)) != self._code_text:
                mappings = maps.parse_code(code)
                files = {m[:4] for m in self.mappings if m.inode}
                self.unloads |= not is_new_program and not files <= {m[:4] for m in mappings}
                self._code_text, self.mappings = code, mappings
                self._command = proc.command(self.pid)
                self._rewrites.watch(mappings)
                earlier = None
        self.mappings = self._rewrites.stamped(self.mappings, root_of(self.memory.tid))
        self.unloads |= earlier is not None and earlier is not self.mappings

    def _begin_program(self, stack_start: int) -> None:
        self._stack_start = stack_start
        self.interpreter, self._searched, self.unloads = None, (), False
        self._maps_text = self._code_text = b""
        for thread in self.threads.values():
            thread.pointer, thread.home, thread.rest = 0, None, None

    def find_interpreter(self) -> None:
        """Search when the mappings have changed, and now and then while there is doubt."""
        found, now = self.interpreter, time.monotonic()
        if self.mappings is not self._searched:
            if found and found.proven and found.mapping[:4] in (m[:4] for m in self.mappings):
                self._searched = self.mappings
                return
        elif (
            found is None or (found.proven and not found.is_provisional) or now < self._next_search
        ):
            return
        self._searched, self._next_search = self.mappings, now + _SECOND_LOOK
        tid = self.memory.tid
        better = self._finder.find(
            self.mappings, self.memory, lambda m: open_mapped(tid, m, self.memory), root_of(tid)
        )
        if found and better and found.is_same_as(better):
            better = better._replace(runtime=found.runtime, proven=found.proven or better.proven)
        self.interpreter = better

    def image(self) -> Image:
        """The same object for as long as nothing in it changes."""
        found, runtime = self.interpreter, self.runtime
        python, layout = str(found.build) if found else "", runtime.layout.source if runtime else ""
        process = Process(self.pid, self._command, self.parent, python, layout)
        last = self._image
        if last is None or last.mappings is not self.mappings or last.process != process:
            last = self._image = Image(process, self.mappings, self.memory.tid)
        return last

    def locate(self, thread: WatchedThread) -> None:
        """Find a thread's descriptor and its own stack, which the descriptor is at the top of."""
        if not thread.pointer:
            thread.pointer = self._thread_pointer(thread.tid)
        if thread.home is None and (thread.pointer or thread.tid == self.pid):
            if self._all_mappings is None:
                self._all_mappings = maps.parse(self._maps_text)
            below = 0
            for mapping in self._all_mappings:
                if thread.tid != self.pid and mapping.start < thread.pointer < mapping.end:
                    thread.home = range(mapping.start, thread.pointer)
                elif thread.tid == self.pid and mapping.start <= self._stack_start < mapping.end:
                    thread.home = range(below, self._stack_start + cpu.WORD)  # it grows down
                below = mapping.end

    def _thread_pointer(self, tid: int) -> int:
        pointers = [syscalls.robust_list(tid) - cpu.GLIBC_ROBUST_LIST]
        with contextlib.suppress(Unreadable):
            if pointers[0] > 0 and read_word(self.memory, pointers[0]) == pointers[0]:
                return pointers[0]
        # Another C library: look for the thread's id in the descriptors that Python knows of.
        with contextlib.suppress(Unreadable, OSError):
            inner = proc.inner_id(tid)
            for pointer in self.runtime.thread_states() if self.runtime else ():
                with contextlib.suppress(Unreadable):
                    if inner in (
                        read_int(self.memory, pointer + at) for at in cpu.TID_IN_DESCRIPTOR
                    ):
                        return pointer
        return 0
