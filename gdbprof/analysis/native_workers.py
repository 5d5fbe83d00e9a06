"""Infer which Python thread each native thread, such as OpenMP's, is working for.

A worker is a running thread without Python frames. Its caller is the one Python thread of its
process that is inside the same library at the same tick. If there are two such threads, neither is
chosen.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from itertools import compress
from typing import NamedTuple

from gdbprof.analysis.origins import is_interpreter, is_openmp, is_system
from gdbprof.model.frames import Frame, Kind, marker
from gdbprof.model.samples import State
from gdbprof.recording.reader import RecordingReader

INFERRED = marker("pool thread, caller inferred")
_NONE = frozenset[str]()


class _Kind(NamedTuple):
    """The libraries on a stack, and whether it has Python frames."""

    libraries: frozenset[str]
    is_python: bool


class NativeWorkers:
    """Link native workers to their callers. A sample's key is its thread's id and its tick."""

    def __init__(self, recording: RecordingReader) -> None:
        self._recording = recording
        self.callers: dict[tuple[int, int], int] = {}  # for a worker, the stack that it goes under
        self.workers: dict[tuple[int, int], list[int]] = {}  # for a caller, its workers' stacks
        kinds, stacks = self._kinds(), recording.merges.stacks
        self._is_worker = [bool(kind.libraries) and not kind.is_python for kind in kinds]
        if not any(map(self._is_worker.__getitem__, stacks)):
            return
        entry = cache(self._entry)
        for (_, tick), samples in self._moments(kinds).items():
            callers = [(thread, stack) for thread, stack in samples if kinds[stack].is_python]
            for worker, stack in samples if callers else ():
                if kinds[stack].is_python:
                    continue
                own = _most_telling(kinds[stack].libraries)
                found = [each for each in callers if not own.isdisjoint(kinds[each[1]].libraries)]
                if len(found) == 1:
                    self.callers[worker, tick] = entry(found[0][1], own)
                    self.workers.setdefault((found[0][0], tick), []).append(stack)

    def _kinds(self) -> list[_Kind]:
        """The `_Kind` of each of the recording's stacks."""
        parents, frame_ids, frames = self._recording.tree

        @cache
        def extended(kind: _Kind, library: str, is_python: bool) -> _Kind:
            is_telling = library and not (is_system(library) or is_interpreter(library))
            libraries = kind.libraries | {library} if is_telling else kind.libraries
            return _Kind(libraries, kind.is_python or is_python)

        steps = {i: (f.library * (not f.plumbing), _is_python(f)) for i, f in frames.items()}
        kinds = [_Kind(_NONE, False)]
        for parent, frame_id in zip(parents[1:], frame_ids[1:], strict=True):
            kinds.append(extended(kinds[parent], *steps[frame_id]))
        return kinds

    def _moments(self, kinds: list[_Kind]) -> dict[tuple[int, int], list[tuple[int, int]]]:
        """By pid and tick, the threads and stacks of the workers and of their possible callers."""
        recording, found = self._recording, defaultdict(list)
        stacks, states = recording.merges.stacks, recording.statuses
        matters = [bool(kinds[stack].libraries) for stack in stacks]
        for page in recording.columns():
            samples = zip(page.ticks, page.threads, page.statuses, page.merges, strict=True)
            for tick, thread, status, merge in compress(
                samples, map(matters.__getitem__, page.merges)
            ):
                state, stack = states[status].state, stacks[merge]
                if state is State.RUNNING or (
                    kinds[stack].is_python and state is not State.SUSPENDED
                ):
                    found[recording.threads[thread].process.pid, tick].append((thread, stack))
        return found

    def _entry(self, stack: int, libraries: frozenset[str]) -> int:
        """A caller's stack up to the frame by which it last went from Python into `libraries`."""
        parents, frame_ids, frames = self._recording.tree
        entry = 0
        while stack:
            frame = frames[frame_ids[stack]]
            if frame.library in libraries and not frame.plumbing:
                entry = stack
            elif entry and frame.kind is Kind.PYTHON:
                break
            stack = parents[stack]
        return entry


def _is_python(frame: Frame) -> bool:
    """True for a Python frame, or a marker that stands for missing Python frames."""
    return frame.kind is Kind.PYTHON or (frame.kind is Kind.MARKER and frame.name[1:7] == "Python")


@cache
def _most_telling(libraries: frozenset[str]) -> frozenset[str]:
    """The libraries that identify a caller. OpenMP serves many, so it counts only if alone."""
    return frozenset(each for each in libraries if not is_openmp(each)) or libraries
