"""Tell when no thread has made progress for some time.

A Python thread makes progress if it runs at all, unless it only asks for the GIL or spins in a
barrier. Other threads must run for a tenth of the time, since many libraries have one that polls.
"""

from __future__ import annotations

import re
from collections import deque

from gdbprof.analysis.busy_waits import busy_wait
from gdbprof.model.frames import NativeStack, PythonStack
from gdbprof.model.samples import Gil, State
from gdbprof.model.snapshots import Snapshot

_SPINNING = re.compile(r"P?MPI_\w+|MPIR_\w+|ompi_\w+|.*barrier.*|blas_thread_server", re.I)
_BUSY = 0.1


class Progress:
    def __init__(self, patience: float, rate: float) -> None:
        self._patience = patience
        self._last = 0.0
        self._is_told = False
        self._stacks: dict[int, PythonStack] = {}  # of the threads that spin
        self._native: deque[float] = deque(maxlen=max(2, round(_BUSY * patience * rate)))

    def see(self, snapshot: Snapshot, native: NativeStack) -> None:
        now, python, status = snapshot.moments[-1].time, snapshot.python, snapshot.status
        before = self._stacks.pop(snapshot.tid, None)
        names = [frame.name for each in native.frames for frame in each.location.frames]
        if not snapshot.has_run or status.gil is Gil.WAITING or "take_gil" in names:
            return
        frames = (f for each in reversed(native.frames) for f in reversed(each.location.frames))
        if any(map(_SPINNING.fullmatch, names)) or busy_wait(frames):
            self._stacks[snapshot.tid] = python
            has_moved = before != python
        elif python.runs or not snapshot.was_copied:
            has_moved = True
        else:
            self._native += [now] * (status.state is State.RUNNING)
            is_full = len(self._native) == self._native.maxlen
            has_moved = is_full and self._native[0] > now - self._patience
        if has_moved:
            self._last, self._is_told = max(self._last, now), False

    def has_stalled(self, now: float) -> bool:
        """True the first time that it is called during each stall."""
        is_new = not self._is_told and now - self._last >= self._patience
        self._is_told |= is_new
        return is_new
