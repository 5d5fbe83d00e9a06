"""Turn snapshots into samples: unwind, merge, and hand them to the recording."""

from __future__ import annotations

import logging
from collections import Counter
from typing import NamedTuple

from gdbprof.model.frames import Frame, NativeStack, PythonStack, Quality, Reason, Run
from gdbprof.model.samples import State, Status
from gdbprof.model.snapshots import CutCall, Gone, Image, Moment, Note, Snapshot, Tick
from gdbprof.recording.writer import RecordingWriter
from gdbprof.session.pipeline import Pipeline
from gdbprof.stacks.plumbing import tidy_merge

_MAX_CACHED_FRAMES = 60_000
_MAX_WEIGHTS = 100_000  # a snapshot may come many ticks after the first that it stands for
_log = logging.getLogger(__name__)


class _Stored(NamedTuple):
    """A sample's ids in the recording."""

    thread: int
    status: int
    merge: int
    quality: Quality
    stands_for: int = 1


class Recorder:
    def __init__(self, pipeline: Pipeline, writer: RecordingWriter, cache: bool = True) -> None:
        self._writer = writer
        self._limit = _MAX_CACHED_FRAMES if cache else 0
        self._pipeline = pipeline
        self._last: dict[int, tuple[int, list[_Stored]]] = {}  # by tid, with the pid
        self._merges: dict[tuple[NativeStack, PythonStack, bool], tuple[int, Quality]] = {}
        self._cached_frames = 0
        self.qualities: Counter[Quality] = Counter()
        self.notes = dict.fromkeys(pipeline.notes)
        self.cut_calls = 0
        self._weights: dict[int, int] = {}  # of recent ticks that stand for more than themselves
        self.has_seen_python = False
        self.copied: Counter[bool] = Counter()  # snapshots, by whether their thread could be

    def add(self, tick: Tick) -> None:
        if tick.moment and tick.weight > 1:
            if len(self._weights) >= _MAX_WEIGHTS:
                del self._weights[next(iter(self._weights))]
            self._weights[tick.moment.tick] = tick.weight
        for event in tick.events:
            if isinstance(event, Snapshot):
                stored = self._store(event)
                self.copied[event.was_copied] += len(event.moments)
                self._last[event.tid] = event.pid, stored
                for index, moment in enumerate(event.moments):
                    self._add_samples(stored, moment, 0.0 if index else event.pause)
            elif isinstance(event, Image):
                self._pipeline.load(event)
                self.has_seen_python |= bool(event.process.python)
            elif isinstance(event, Gone):
                self._forget(event)
            elif isinstance(event, Note):
                self.notes[event.text] = None
            elif isinstance(event, CutCall):
                self.cut_calls += 1
                self.notes[event.note] = None
        if tick.moment:
            for tid in tick.unmoved:
                self._add_samples(self._last.get(tid, (0, []))[1], tick.moment, 0.0)

    def _add_samples(self, stored: list[_Stored], moment: Moment, pause: float) -> None:
        weight = self._weights.get(moment.tick, 1)
        for thread, status, merge, quality, count in stored:
            self._writer.add_sample(
                moment.time, moment.tick, thread, status, merge, pause, weight * count
            )
            self.qualities[quality] += 1
            pause = 0.0

    def _forget(self, gone: Gone) -> None:
        if gone.tid is None:
            self._pipeline.forget(gone.pid)
            self._last = {tid: last for tid, last in self._last.items() if last[0] != gone.pid}
        else:
            self._last.pop(gone.tid, None)

    def _store(self, snapshot: Snapshot) -> list[_Stored]:
        writer, unwound = self._writer, self._pipeline.unwind(snapshot)
        thread, status = writer.thread_id(unwound.thread), unwound.status
        merged = self._merge(unwound.native, unwound.python, status.collecting)
        stored = [_Stored(thread, writer.status_id(status), *merged)]
        if snapshot.suspended:
            waiting = writer.status_id(Status(State.SUSPENDED))
            stored += [
                _Stored(thread, waiting, *self._alone(frames), count)
                for frames, count in snapshot.suspended
            ]
        return stored

    def _alone(self, frames: tuple[Frame, ...]) -> tuple[int, Quality]:
        return self._merge(NativeStack(), PythonStack((Run(0, frames),)), collecting=False)

    def _merge(
        self, native: NativeStack, python: PythonStack, collecting: bool
    ) -> tuple[int, Quality]:
        found = self._merges.get(key := (native, python, collecting))
        if found is None:
            try:
                merged = tidy_merge(native, python, collecting)
            except Exception:
                _log.exception("merging a sample failed")
                native, python = NativeStack(), PythonStack(damage=Reason.INTERNAL_ERROR)
                merged = tidy_merge(native, python, collecting=False)
            self._cached_frames += len(merged.frames) + 1
            if self._cached_frames > self._limit:
                self._merges.clear()
                self._cached_frames = 0
            found = self._merges[key] = (
                self._writer.merge_id(merged, native, python),
                merged.quality,
            )
        return found
