"""The samples of a recording that py-spy would keep, with their stacks as it would show them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gdbprof.analysis.lanes import ancestry
from gdbprof.model.frames import Quality
from gdbprof.model.samples import Gil, Process, Sample, State, Thread
from gdbprof.recording.reader import RecordingReader
from gdbprof.standin.frames import Namer, SpyFrame, is_pythons

_MAX_REMEMBERED = 20_000  # stacks

Stack = tuple[SpyFrame, ...]  # root first


class Wanted(NamedTuple):
    idle: bool = False
    gil: bool = False
    threads: bool = False  # a root frame for each thread


class Trace(NamedTuple):
    thread: Thread
    time: float  # seconds since the run began
    weight: float  # the seconds that it stands for, which are more where ticks were skipped
    stack: Stack


class Traces:
    """A recording's samples, to be iterated once. The counts are complete afterwards."""

    def __init__(self, recording: RecordingReader, namer: Namer, wanted: Wanted) -> None:
        self._recording, self._namer, self._wanted = recording, namer, wanted
        self._processes = {process.pid: process for process in recording.processes.values()}
        self.rate = recording.facts.rate
        self.has_subprocesses = recording.facts.subprocesses
        self.samples = 0
        self.errors = 0  # of those, the ones whose stack has a marked gap

    def __iter__(self) -> Iterator[Trace]:
        known: dict[object, Stack | None] = {}
        for sample in filter(self._is_wanted, self._recording.samples()):
            key = sample.thread, sample.stack, sample.quality, sample.reason
            if key not in known:
                if len(known) >= _MAX_REMEMBERED:
                    known.clear()
                known[key] = self._stack(sample)
            if stack := known[key]:
                self.samples += 1
                self.errors += sample.quality is Quality.PARTIAL
                yield Trace(sample.thread, sample.time, sample.weight, stack)

    def _is_wanted(self, sample: Sample) -> bool:
        wanted, status = self._wanted, sample.status
        is_counted = wanted.idle or status.state is State.RUNNING
        return is_counted and (status.gil is Gil.HELD or not wanted.gil)

    def _stack(self, sample: Sample) -> Stack | None:
        thread, namer = sample.thread, self._namer
        if not (thread.process.python and is_pythons(sample.stack, sample.reason)):
            return None
        roots = self._ancestry(thread.process) if self.has_subprocesses else []
        if self._wanted.threads:
            roots.append(f"thread ({thread.tid})" + (f": {thread.name}" if thread.name else ""))
        own = [namer.frame(each) for each in sample.stack if namer.shows(each, sample.quality)]
        return (*map(SpyFrame, roots), *(own or [SpyFrame("[no stack]")]))

    def _ancestry(self, process: Process) -> list[str]:
        family = ancestry(process, self._processes)
        return [f'process {each.pid}:"{each.command}"' for each in family]
