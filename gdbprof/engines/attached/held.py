"""The engine for a process whose threads a gdb already holds: it yields one tick."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gdbprof.builds.interpreter import NoLayout
from gdbprof.engines.attached.stops import PagedCopier, context_of
from gdbprof.engines.engine import OnImage, SamplingOptions
from gdbprof.engines.sampler import Request
from gdbprof.engines.single_tick import SingleTickEngine
from gdbprof.gdb.link import GdbMemory, GdbThread, Link
from gdbprof.model.snapshots import Event, Note, Snapshot
from gdbprof.targets.linux_process import LinuxProcess
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.remote import RemoteProcess


class Held(NamedTuple):
    link: Link
    threads: list[GdbThread]  # the stopped threads of one process
    is_remote: bool
    root: str = ""  # a folder with a remote process's files
    on_copied: Callable[[], object] = tuple  # called once gdb may resume the threads


class HeldEngine(SingleTickEngine):
    name = "gdb"
    stops_threads = True

    def __init__(self, held: Held, options: SamplingOptions) -> None:
        pid = held.threads[0].pid
        self._process: LinuxProcess
        if held.is_remote:
            self._process = RemoteProcess(held.link, pid, held.root)
        else:
            self._process = LiveProcess(pid)
            self._process.memory.behind = GdbMemory(held.link, pid)
        self._held = held
        super().__init__(self._process, options)
        self._process.known_thread_pointers = self._reader.thread_pointers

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
        self._yield(events, has_target_ended=False)

    def close(self) -> None:
        self._process.close()

    def _snapshot(self, thread: GdbThread) -> Snapshot:
        process, reader, tid = self._process, self._reader, thread.tid
        *_, kernel = self._held.link.registers(thread.number, process.arch)
        context = context_of(process, tid, kernel)
        reader.prepare(tid)
        return self._decode(tid, PagedCopier().copy(Request(reader, tid, []), context))
