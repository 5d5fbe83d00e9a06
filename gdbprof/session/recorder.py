"""Turn snapshots into samples: unwind, merge, and hand them to the recording."""

from __future__ import annotations

import logging
from collections import Counter
from typing import NamedTuple

from gdbprof.analysis.mine import Mine
from gdbprof.engines.sampler import is_wanted
from gdbprof.model.dumps import Dump
from gdbprof.model.frames import NativeStack, PythonStack, Quality, Reason, Run
from gdbprof.model.samples import NO_TRAITS, Spans, State, Status, Trait
from gdbprof.model.snapshots import CutCall, Fatal, Gone, Image, Moment, Note, Snapshot, Tick, Turns
from gdbprof.model.sources import Home
from gdbprof.output.crashes import headline
from gdbprof.recording.writer import RecordingWriter
from gdbprof.session.options import Options
from gdbprof.session.pipeline import Pipeline
from gdbprof.session.progress import Progress
from gdbprof.session.region import Region
from gdbprof.session.source_files import SourceFiles
from gdbprof.session.thread_dumps import crashed, source_lines, thread_dump
from gdbprof.stacks.plumbing import tidy_merge

_MAX_CACHED_FRAMES = 60_000
_MAX_WEIGHTS = 100_000  # a snapshot may come many ticks after the first that it stands for
_log = logging.getLogger(__name__)


class _Stored(NamedTuple):
    """A sample's ids in the recording."""

    thread: int
    status: int
    merge: int
    quality: Quality | None  # None for a bystander
    stands_for: int = 1


class _Last(NamedTuple):
    """A thread's last snapshot."""

    pid: int
    repeated: list[_Stored]  # the samples that stand for it at later ticks
    turns: Turns


class Recorder:
    def __init__(
        self, pipeline: Pipeline, writer: RecordingWriter, options: Options, epoch: float
    ) -> None:
        """`epoch` is the monotonic time at which the run began."""
        self._epoch = round(epoch * 1e6)
        self.region = Region(options.is_region, options.cells)
        self._writer = writer
        self._limit = _MAX_CACHED_FRAMES if options.cache else 0
        self._options = options
        self.progress = Progress(options.stall, options.rate) if options.stall else None
        self.crashes: list[Dump] = []  # with the values of variables, which are not stored
        mine = Mine(options.mine)
        self._sources = SourceFiles(lambda frame: options.source and mine.has(frame))
        for _, name, text in options.cells:
            self._sources.know(name, text)
        self._pipeline = pipeline
        self._last: dict[int, _Last] = {}  # by tid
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
                if self.progress and not self._options.idle:  # it has asked for sleepers
                    is_asleep = event.status.state is not State.RUNNING
                    event = event._replace(
                        is_bystander=is_asleep and not is_wanted(False, event.status.gil)
                    )
                first, repeated = self._store(event)
                self.copied[event.was_copied] += len(event.moments) * (not event.is_bystander)
                self._last[event.tid] = _Last(event.pid, repeated, event.turns)
                for index, moment in enumerate(event.moments):
                    self._add_samples(
                        repeated if index else first, moment, 0.0 if index else event.pause
                    )
            elif isinstance(event, Image):
                self._pipeline.load(event)
                self.has_seen_python |= bool(event.process.python)
            elif isinstance(event, Gone):
                self._forget(event)
            elif isinstance(event, Fatal):
                self._store_crash(event)
            elif isinstance(event, Note):
                self.notes[event.text] = None
            elif isinstance(event, CutCall):
                self.cut_calls += 1
                self.notes[event.note] = None
        if tick.moment:
            for tid in tick.unmoved:
                if last := self._last.get(tid):
                    self._add_samples(last.repeated, tick.moment, 0.0)

    def finish(self) -> None:
        for source in self._sources.written_since():
            self._writer.add_source(source)

    def _add_samples(self, stored: list[_Stored], moment: Moment, pause: float) -> None:
        weight = self._weights.get(moment.tick, 1)
        for thread, status, merge, quality, count in (
            stored if self.region.holds(moment.time) else ()
        ):
            self._writer.add_sample(
                moment.time, moment.tick, thread, status, merge, pause, weight * count
            )
            if quality:
                self.qualities[quality] += 1
            pause = 0.0

    def _forget(self, gone: Gone) -> None:
        if gone.tid is None:
            self._pipeline.forget(gone.pid)
            self._last = {tid: last for tid, last in self._last.items() if last.pid != gone.pid}
        else:
            self._last.pop(gone.tid, None)

    def _store(self, snapshot: Snapshot) -> tuple[list[_Stored], list[_Stored]]:
        """Its samples at its first tick, and at those for which it is repeated."""
        if self.region.is_outside(snapshot):
            return [], []
        writer, unwound = self._writer, self._pipeline.unwind(snapshot)
        if self.progress:
            self.progress.see(snapshot, unwound.native)
        thread, status = writer.thread_id(unwound.thread), unwound.status
        home, last = self._pipeline.home(snapshot.pid), self._last.get(snapshot.tid)
        merge, quality = self._merge(unwound.native, unwound.python, status.collecting, home)
        first, repeated = (
            [
                _Stored(
                    thread,
                    writer.status_id(
                        status, _traits(snapshot, before), self._since_start(snapshot.spans)
                    ),
                    merge,
                    None if snapshot.is_bystander else quality,
                )
            ]
            for before in (last.turns if last else Turns(), snapshot.turns)
        )
        for frames, count, spans in snapshot.suspended:
            merged = self._merge(NativeStack(), PythonStack((Run(0, frames),)), False, home)
            waiting = writer.status_id(Status(State.SUSPENDED), spans=self._since_start(spans))
            first.append(_Stored(thread, waiting, *merged, count))
        return first, repeated + first[1:]

    def _since_start(self, spans: Spans) -> Spans:
        return tuple(
            span._replace(began=span.began // 1000 % (1 << 50) - self._epoch) for span in spans
        )

    def _store_crash(self, fatal: Fatal) -> None:
        pipeline, writer, threads, crash = self._pipeline, self._writer, [], None
        for snapshot in fatal.snapshots:
            unwound, own = pipeline.unwind(snapshot), None
            thread, status, native, python = unwound
            each = thread_dump(pipeline, snapshot, unwound, self._options.locals)
            if snapshot.tid == fatal.tid:
                crash, each = crashed(pipeline, fatal, snapshot, unwound, each)
                own = crash
            threads.append(each)
            merge, _ = self._merge(native, python, status.collecting, pipeline.home(fatal.pid))
            writer.add_crashed_thread(
                writer.thread_id(thread), writer.status_id(status), merge, own
            )
        notes: list[str] = []
        text = source_lines(tuple(threads), {fatal.pid: pipeline.home(fatal.pid)}, notes)
        self.crashes.append(Dump(tuple(threads), tuple(notes), text, crash=crash))
        if crash:
            self.notes[
                f"{headline(self.crashes[-1])} `gdbprof report --crash` shows its stacks."
            ] = None

    def _merge(
        self, native: NativeStack, python: PythonStack, collecting: bool, home: Home | None
    ) -> tuple[int, Quality]:
        found = self._merges.get(key := (native, python, collecting))
        if found is None:
            python = self.region.as_the_user_has_it(python)
            try:
                merged = tidy_merge(native, python, collecting)
            except Exception:
                _log.exception("merging a sample failed")
                native, python = NativeStack(), PythonStack(damage=Reason.INTERNAL_ERROR)
                merged = tidy_merge(native, python, collecting=False)
            for source in self._sources.new_among(merged.frames, home):
                self._writer.add_source(source)
            self._cached_frames += len(merged.frames) + 1
            if self._cached_frames > self._limit:
                self._merges.clear()
                self._cached_frames = 0
            found = self._merges[key] = (
                self._writer.merge_id(merged, native, python),
                merged.quality,
            )
        return found


def _traits(snapshot: Snapshot, before: Turns) -> Trait:
    turns, traits = snapshot.turns, Trait.BYSTANDER if snapshot.is_bystander else NO_TRAITS
    if turns.loop is not None:
        traits |= Trait.IN_TURN | Trait.SAME_TURN if turns.loop == before.loop else Trait.IN_TURN
    if turns.gil is not None and turns.gil == before.gil:
        traits |= Trait.SAME_HOLD
    return traits
