"""What must be known of all the recordings before the first sample of any is counted.

Recordings are read one at a time, but their names, their places on the time axis, the unit of
their weights and the names of their source files all depend on the others.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gdbprof.analysis.display import FileNames
from gdbprof.analysis.file_names import Files
from gdbprof.model.samples import RunFacts, redacted
from gdbprof.recording.reader import Columns, RecordingReader, open_recording

_LARGEST_SCALE = 100
_CLOSE_ENOUGH = 0.005  # the error in a share that a rounded scale may cause


class Entry(NamedTuple):
    """One recording."""

    path: Path
    name: str  # of its run, which the files of a rotated run share
    command: str
    delay: float  # seconds from the start of the time axis to its own start
    scale: int  # multiplies its weights, so that a weight means the same time at every rate


class Catalog:
    def __init__(self, paths: Sequence[Path], redact: bool, origin: float | None) -> None:
        """`origin` is the Unix time at which the axis starts, if not with the first recording."""
        self._paths, self._redact = paths, redact
        self._unfinished: dict[Path, tuple[RunFacts, int, Columns]] = {}
        runs, commands, pids = [], [], []
        for path in paths:
            with self.open(path) as recording:
                first = recording.processes.get(1)
                runs.append(recording.facts)
                commands.append(sys.intern(first.command if first and first.command else path.stem))
                pids.append({process.pid for process in recording.processes.values()})
        columns = _names(paths, runs, pids), commands, _delays(runs, origin), _scales(runs)
        self.entries = [Entry(*each) for each in zip(paths, *columns, strict=True)]
        self.has_runs = len({entry.name for entry in self.entries}) > 1

    def open(self, path: Path) -> RecordingReader:
        """Open a recording. One that is still growing includes the samples that wait for gdb.

        It is read as it stood when it was first opened, so that all parts of a report agree.
        """
        reader = open_recording(path, self._redact, early=True)
        if path in self._unfinished:
            reader.facts, reader.sample_count, reader.early = self._unfinished[path]
        elif not reader.facts.complete:
            self._unfinished[path] = reader.facts, reader.sample_count, reader.early
        return reader

    @property
    def title(self) -> str:
        """The command that was profiled. Commands that differ only in arguments count as one."""
        programs = {_program(entry.command): entry.command for entry in reversed(self.entries)}
        first, count = self.entries[0].command, len(self.entries)
        if others := len(programs) - 1:
            first += f" and {others} other program{'s' * (others > 1)}"
        return first if count == 1 else f"{first} ({count} recordings)"

    @cached_property
    def files(self) -> Files:
        files = Files()
        for path in self._paths:
            with self.open(path) as recording:
                files.add(recording)
        return files

    @cached_property
    def file_names(self) -> FileNames:
        return self.files.names()


def facts_of(path: Path) -> RunFacts:
    with open_recording(path) as recording:
        return recording.facts


def _program(command: str) -> tuple[str, ...]:
    return tuple(word for word in redacted(command).split() if word != "[redacted]")


def _names(paths: Sequence[Path], runs: Sequence[RunFacts], pids: Sequence[set[int]]) -> list[str]:
    """Name each file's run. Rotated files with one host, rank and process are the same run."""
    names, taken = [], Counter[str]()
    rotated: dict[tuple[str, int | None, int], str] = {}
    for path, run, own in zip(paths, runs, pids, strict=True):
        # The pid 0 stands for the latest run, which a file without any sample belongs to.
        keys = [(run.host, run.rank, pid) for pid in sorted(own) or [0]] if run.piece else []
        name = next((rotated[key] for key in keys if key in rotated), None)
        if name is None:
            name = path.stem if run.rank is None else f"rank {run.rank}"
            taken[name] += 1
            name += f" #{taken[name]}" * (taken[name] > 1)
        if run.piece:
            rotated.update(dict.fromkeys([*keys, (run.host, run.rank, 0)], name))
        names.append(name)
    return names


def _delays(runs: Sequence[RunFacts], origin: float | None) -> list[float]:
    """Each recording's start on the time axis. Only a job or a rotated run shares an axis."""
    starts = [run.started for run in runs]
    together = max(starts) < min(run.started + run.duration for run in runs)
    if not (together or all(run.piece for run in runs)):
        return [0.0] * len(runs)
    return [start - min(starts if origin is None else [origin, *starts]) for start in starts]


def _scales(runs: Sequence[RunFacts]) -> list[int]:
    """The smallest whole numbers that are in the proportion of the recordings' periods."""
    ratios = [max(run.rate for run in runs) / run.rate for run in runs]
    for factor in range(1, _LARGEST_SCALE):
        scaled = [ratio * factor for ratio in ratios]
        if all(abs(round(each) - each) <= _CLOSE_ENOUGH * each for each in scaled):
            return [round(each) for each in scaled]
    return [round(ratio * _LARGEST_SCALE) for ratio in ratios]
