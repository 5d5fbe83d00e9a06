"""Name the threads of a recording.

A recording has a new row for a thread whenever its name or its process's details change. Here
they become one lane again, under the last name that the thread had.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from gdbprof.analysis.display import Display, Label
from gdbprof.analysis.selection import Selection
from gdbprof.model.frames import Kind
from gdbprof.model.samples import Process
from gdbprof.recording.reader import RecordingReader

_NUMBER = re.compile(r"(?<![\w./])\d+\b(?![./])")


@dataclass(frozen=True, slots=True, eq=False)
class Lane:
    """One thread, or the suspended tasks of one thread, which are many at each moment."""

    source: str  # names its recording
    process: Process
    tid: int
    name: str
    suspended: bool
    roots: tuple[Label, ...]  # frames to put above each of its stacks

    @property
    def title(self) -> str:
        thread = f"{self.name} ({self.tid})" if self.name else f"thread {self.tid}"
        return f"{thread}, suspended tasks" if self.suspended else thread


class Lanes:
    def __init__(
        self, recording: RecordingReader, source: str, display: Display, selection: Selection
    ) -> None:
        self._recording = recording
        self._source = source
        self._display = display
        self._selection = selection
        self._lanes: dict[tuple[object, ...], Lane] = {}
        self._processes = {process.pid: process for process in recording.processes.values()}
        self._names: dict[tuple[int, str, int], list[str]] = {}
        for thread in recording.threads.values():
            key = thread.process.pid, thread.process.command, thread.tid
            self._names.setdefault(key, []).extend([thread.name] if thread.name else [])

    def lane(self, thread_id: int, suspended: bool) -> Lane | None:
        """A thread's lane, or None if it is not selected under any name that it ever had."""
        thread = self._recording.threads[thread_id]
        process, tid = thread.process, thread.tid
        key = process.pid, process.command, tid
        names = self._names[key]
        if not self._selection.takes_process(process):
            return None
        if not self._selection.takes_thread(tid, names):
            return None
        name = names[-1] if names else ""
        lane = Lane(self._source, process, tid, name, suspended, self._roots(process, tid, name))
        return self._lanes.setdefault((*key, suspended), lane)

    def holder_label(self, thread_id: int) -> Label:
        thread = self._recording.threads[thread_id]
        names = self._names[thread.process.pid, thread.process.command, thread.tid]
        # Without the id, so that threads of the same name in other ranks add up.
        name = names[-1] if names else _thread_frame(thread.tid, "")
        return Label(Kind.MARKER, f"[GIL held by {name}]")

    def _process_frame(self, process: Process) -> str:
        if self._display.merge_processes:  # a pool's workers differ in numbers: pipes, ids, ranks
            return f'process N:"{_NUMBER.sub("N", process.command)}"'
        return f'process {process.pid}:"{process.command}"'

    def _roots(self, process: Process, tid: int, name: str) -> tuple[Label, ...]:
        names = [self._source] if self._display.ranks else []
        if self._display.processes or self._recording.facts.subprocesses:
            names += map(self._process_frame, ancestry(process, self._processes))
        if self._display.threads:
            is_merged = self._display.merge_processes
            names.append(_thread_frame("N" if is_merged else tid, name))
        return tuple(Label(Kind.MARKER, name) for name in names)


def ancestry(process: Process, by_pid: Mapping[int, Process]) -> list[Process]:
    """A process and those of its ancestors that were recorded, the oldest first."""
    family = {process.pid: process}
    while process.parent in by_pid and process.parent not in family:
        process = family[process.parent] = by_pid[process.parent]
    return list(reversed(family.values()))


def _thread_frame(tid: int | str, name: str) -> str:
    return f"thread ({tid}): {name}" if name else f"thread ({tid})"
