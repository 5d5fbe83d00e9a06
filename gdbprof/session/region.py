"""Keep a recording to the region that a program has asked for, and to the program's own frames."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from gdbprof.model.frames import Frame, PythonStack
from gdbprof.model.samples import State, Thread
from gdbprof.model.snapshots import Snapshot
from gdbprof.pipeline.options import Options

_OURS = ("/gdbprof/embedded/", "/gdbprof/dask.py", "/gdbprof/ray.py")
_RAY_WORKER = re.compile(r"^ray::|/ray/_private/workers/")
# gdbprof's functions that run outside the region.
_OUTSIDE = ("start", "stop", "_enter_call", "_leave_call")


class Region:
    """The stretch of time that counts. Times are in seconds since the run began."""

    def __init__(self, options: Options) -> None:
        is_bounded = options.is_region
        self.begin, self.end = math.inf if is_bounded else -math.inf, math.inf
        self._is_bounded = is_bounded
        self._names = {file: name for file, name, _ in options.cells}
        self._is_of_workers = bool(options.children_of)

    def holds(self, time: float) -> bool:
        return self.begin <= time <= self.end

    def is_outside(self, snapshot: Snapshot) -> bool:
        if self._is_of_workers and _is_service(snapshot):
            return True
        frames = (frame for group in snapshot.python.runs for frame in group.frames)
        return self._is_bounded and any(f.name in _OUTSIDE and _is_ours(f) for f in frames)

    def named(self, thread: Thread) -> Thread:
        """Give a Ray worker a fixed command.

        Ray's own names the current task, and soon goes stale.
        """
        process = thread.process
        if self._is_of_workers and _RAY_WORKER.search(process.command):
            return replace(thread, process=replace(process, command="Ray worker"))
        return thread

    def without_own_frames(self, python: PythonStack) -> PythonStack:
        """Remove gdbprof's own frames, and rename notebook cells.

        A frame group keeps its anchor even if it loses all its frames, so the merge is still
        proven.
        """
        if not (self._names or any(_is_ours(f) for group in python.runs for f in group.frames)):
            return python
        groups = (group._replace(frames=self._frames(group.frames)) for group in python.runs)
        return python._replace(runs=tuple(groups), parents=self._frames(python.parents))

    def _frames(self, frames: Sequence[Frame]) -> tuple[Frame, ...]:
        names = self._names
        return tuple(f._replace(file=names.get(f.file, f.file)) for f in frames if not _is_ours(f))


def _is_service(snapshot: Snapshot) -> bool:
    """True for a sleeping thread without Python frames. Each Ray worker has dozens of them."""
    python = snapshot.python
    has_python = python.damage or any(group.frames for group in python.runs)
    return snapshot.was_copied and snapshot.status.state is State.SLEEPING and not has_python


def _is_ours(frame: Frame) -> bool:
    return "/gdbprof/" in frame.file and any(part in frame.file for part in _OURS)
