"""Ticks that wait for gdb. Their Python stacks go to the disk at once, as early samples."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from gdbprof.model.snapshots import Tick
from gdbprof.pipeline.pipeline import Pipeline
from gdbprof.recording.writer import RecordingWriter
from gdbprof.session.recorder import Recorder

_PATIENCE = 0.25  # seconds for which a tick may wait in memory alone


class Backlog:
    def __init__(self, pipeline: Pipeline, recorder: Recorder) -> None:
        self._pipeline, self._recorder = pipeline, recorder
        self._in_hand: Tick | None = None
        self._ahead: Recorder | None = None
        self._stored: deque[tuple[Tick, int]] = deque()  # with the number of its early samples

    @property
    def samples(self) -> int:
        return sum(count for _, count in self._stored)

    def ticks(self) -> Iterator[Tick]:
        return (tick for tick, _ in self._stored)

    def record(self, tick: Tick, writer: RecordingWriter) -> None:
        """Write the next tick in full, and drop the early samples that stood in for it."""
        self._in_hand = tick
        self._recorder.add(tick)
        self._in_hand = None
        if self._stored:
            writer.drop_early(self._stored.popleft()[1])
        if not self._stored:
            self._ahead = None

    def store(self, now: float) -> None:
        """Write early samples for ticks that have waited too long. `now` counts from the epoch."""
        waiting = [*filter(None, [self._in_hand]), *self._pipeline.waiting()]
        oldest = next((tick.moment.time for tick in waiting if tick.moment), now)
        if not self._ahead and oldest < now - _PATIENCE:
            self._ahead = self._recorder.early(is_within_tick=self._in_hand is not None)
        if ahead := self._ahead:
            self._stored += [(tick, ahead.add(tick)) for tick in waiting[len(self._stored) :]]

    def withdraw(self, writer: RecordingWriter) -> None:
        """Remove all early samples from this file, because their ticks belong in the next one."""
        writer.drop_early(self.samples)
        self._stored.clear()
        self._ahead = None
