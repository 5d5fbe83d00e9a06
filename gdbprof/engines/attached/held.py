"""The engine for a process whose threads a gdb already holds: it yields one tick."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from gdbprof.builds.interpreter import InterpreterFinder, NoLayout
from gdbprof.engines.attached.stops import PagedCopier, context_of
from gdbprof.engines.engine import Message, OnImage, SamplingOptions, Wish
from gdbprof.engines.launch import StartedCommand
from gdbprof.engines.sampler import Request
from gdbprof.gdb.link import GdbMemory, GdbThread, Link
from gdbprof.model.snapshots import Ended, Event, Moment, Note, Snapshot, Started, Tick
from gdbprof.targets.linux_process import LinuxProcess
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import TargetReader
from gdbprof.targets.remote import RemoteProcess

_MOMENT = Moment(0, 0.0)


class Held(NamedTuple):
    link: Link
    threads: list[GdbThread]  # stopped ones, of one process
    is_remote: bool
    root: str = ""  # a folder with a remote process's files
    on_copied: Callable[[], object] = tuple  # gdb may let go then


class HeldEngine:
    name, why = "gdb", ""
    stops_threads = True
    command: StartedCommand | None = None

    def __init__(self, held: Held, options: SamplingOptions) -> None:
        pid = held.threads[0].pid
        self._process: LinuxProcess
        if held.is_remote:
            self._process = RemoteProcess(held.link, pid, held.root)
        else:
            self._process = LiveProcess(pid)
            self._process.memory.behind = GdbMemory(held.link, pid)
        self._held = held
        self._finder = InterpreterFinder(options.builds)
        self._reader = TargetReader(self._process, self._finder, options.copy)
        self._process.known_thread_pointers = self._reader.thread_pointers
        self._messages: deque[Message] = deque()
        self.arch = self._process.arch
        self.is_native = options.copy.native

    def begin(self, on_image: OnImage) -> None:
        process, reader = self._process, self._reader
        process.update_threads()
        found = reader.find_interpreter()
        on_image(image := reader.image(), process)
        snapshots = list(map(self._snapshot, self._held.threads))
        self._held.on_copied()
        events: list[Event] = [image, *snapshots]
        events += (Note(note) for snapshot in snapshots for note in snapshot.notes)
        if found and not found.runtime:
            events.append(Note(str(NoLayout(found.build, self._finder.layout))))
        tick = Tick(_MOMENT, 0, events, [])
        self._messages += Started(process.pid, 0.0), tick, Ended(0.0, False, None)

    def get(self, timeout: float) -> Message:
        return self._messages.popleft()

    def waiting(self) -> list[Message]:
        return []

    def tell(self, wish: Wish) -> None:
        """There is nothing to stop."""

    def close(self) -> None:
        self._process.close()

    def _snapshot(self, thread: GdbThread) -> Snapshot:
        process, reader, tid = self._process, self._reader, thread.tid
        *_, kernel = self._held.link.registers(thread.number, process.arch)
        context = context_of(process, tid, kernel)
        reader.prepare(tid)
        snapshot = reader.decode(tid, PagedCopier().copy(Request(reader, tid, []), context))
        name = snapshot.name or process.thread_info(tid).name
        return snapshot._replace(name=name, moments=(_MOMENT,))
