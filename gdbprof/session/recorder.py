"""Turn snapshots into samples: unwind, merge, and hand them to the recording."""

from __future__ import annotations

import copy
import logging
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from gdbprof.analysis.mine import Mine
from gdbprof.dumping.thread_dumps import crashed, source_lines, thread_dump, with_origin_first
from gdbprof.engines.sampler import is_wanted
from gdbprof.model.causes import Cause
from gdbprof.model.dumps import Dump
from gdbprof.model.frames import FrameGroup, NativeStack, PythonStack, Quality, Reason
from gdbprof.model.growth import Release, Resident
from gdbprof.model.samples import NO_TRAITS, Spans, State, Status, Trait
from gdbprof.model.snapshots import (
    CutCall,
    Fatal,
    Gone,
    Image,
    Moment,
    Note,
    Snapshot,
    Tick,
    Touched,
    Turns,
)
from gdbprof.model.sources import Home
from gdbprof.output.crashes import headline
from gdbprof.pipeline.options import Options
from gdbprof.pipeline.pipeline import Pipeline, PythonOnly, Unwound
from gdbprof.pipeline.source_files import SourceFiles
from gdbprof.recording.growth import StoredTouch
from gdbprof.recording.writer import RecordingWriter
from gdbprof.session.growth import MemoryLog
from gdbprof.session.progress import Progress
from gdbprof.session.region import Region
from gdbprof.stacks.plumbing import tidy_merge

_MAX_CACHED_FRAMES = 60_000
_MAX_VARIABLES = 4096  # addresses of native locks whose symbols are remembered
_MAX_WEIGHTS = 100_000  # a snapshot may come many ticks after the first that it stands for
_MAX_WARNINGS = 40  # notes that are carried from file to file: the first and the latest
_log = logging.getLogger(__name__)


class _Stored(NamedTuple):
    """A sample's ids in the recording."""

    thread: int
    status: int
    merge: int
    quality: Quality | None  # None for a bystander
    stands_for: int = 1


class _Last(NamedTuple):
    """A thread's last snapshot, which is repeated while the thread does not run."""

    snapshot: Snapshot  # without its copy of the C stack
    unwound: Unwound | None  # None outside a region
    repeated: list[_Stored]  # the samples that stand for it at later ticks


class Recorder:
    def __init__(
        self, pipeline: Pipeline, writer: RecordingWriter, options: Options, epoch: float
    ) -> None:
        """`epoch` is the monotonic time at which the run began."""
        self._epoch = round(epoch * 1e6)
        self.region = Region(options)
        self._limit = _MAX_CACHED_FRAMES if options.cache else 0
        self._options = options
        self.progress = Progress(options.stall, options.rate) if options.stall else None
        self.crashes: list[Dump] = []  # with the values of variables, which are not stored
        self._pipeline = pipeline
        self._variable_at = lru_cache(_MAX_VARIABLES)(pipeline.variable_at)
        self._stacks: Pipeline | PythonOnly = pipeline
        self._last: dict[int, _Last] = {}  # by tid
        self.qualities: Counter[Quality] = Counter()
        self._weights: dict[int, int] = {}  # of recent ticks that stand for more than themselves
        self.has_seen_python = False
        self.copied = self.lost = 0  # samples whose thread could be copied, and could not
        self._memory = MemoryLog()
        # Kept across files, since an engine may warn only once in a run.
        self._warnings: dict[str, None] = {}
        self.write_to(writer, Moment(0, 0.0))

    def write_to(self, writer: RecordingWriter, origin: Moment) -> None:
        """Continue in this file, whose ticks and times count from `origin`."""
        self._writer, self._origin, options = writer, origin, self._options
        self.notes = dict.fromkeys([*self._pipeline.notes, *self._warnings])
        self.cut_calls = 0
        self._memory.write_to(writer, origin.time)
        self._merges: dict[tuple[NativeStack, PythonStack, bool], tuple[int, Quality]] = {}
        self._cached_frames = 0
        mine = Mine(options.mine)
        self._sources = SourceFiles(lambda frame: options.source and mine.has(frame))
        for _, name, text in options.cells:
            self._sources.know(name, text)
        for tid, (snapshot, unwound, _) in self._last.items():
            self._last[tid] = _Last(snapshot, unwound, self._store(snapshot, unwound)[1])

    def early(self, is_within_tick: bool) -> Recorder:
        """A recorder that runs ahead of this one, and writes early samples."""
        ahead = copy.copy(self)
        ahead._stacks = self._pipeline.python_only(is_within_tick)
        ahead._last, ahead._merges, ahead._cached_frames = dict(self._last), {}, 0
        ahead.qualities, ahead.notes, ahead.progress = Counter(), {}, None
        ahead._warnings = {}
        return ahead

    def add(self, tick: Tick) -> int:
        """Unwind a tick's samples, write them together, and return their number."""
        if tick.moment and tick.weight > 1:
            if len(self._weights) >= _MAX_WEIGHTS:
                del self._weights[next(iter(self._weights))]
            self._weights[tick.moment.tick] = tick.weight
        due: list[tuple[list[_Stored], Moment, float]] = []
        for event in tick.events:
            if isinstance(event, Snapshot):
                due += self._take(event)
            elif isinstance(event, Resident | Release):
                self._memory.add(event, is_early=self._stacks is not self._pipeline)
            elif isinstance(event, Touched) and self._stacks is self._pipeline:
                self._store_touch(event)
            elif isinstance(event, Image):
                self._stacks.load(event)
                self._variable_at.cache_clear()
                self.has_seen_python |= bool(event.process.python)
            elif isinstance(event, Gone):
                self._forget(event)
            elif isinstance(event, Fatal) and self._stacks is self._pipeline:
                self._store_crash(event)
            elif isinstance(event, Note):
                self._warn(event.text)
            elif isinstance(event, CutCall):
                self.cut_calls += 1
                self._warn(event.note)
        if tick.moment:
            lasts = filter(None, map(self._last.get, tick.unmoved))
            due += [(last.repeated, tick.moment, 0.0) for last in lasts]
        return sum(self._add_samples(*each) for each in due if self.region.holds(each[1].time))

    def finish(self) -> None:
        """Finish the current file."""
        for source in self._sources.written_since():
            self._writer.add_source(source)

    def _warn(self, text: str) -> None:
        """Add a note to this file, and to every later file of a rotating run."""
        self.notes[text] = self._warnings[text] = None
        # So many are mostly about processes that have ended.
        if len(self._warnings) > _MAX_WARNINGS:
            del self._warnings[list(self._warnings)[_MAX_WARNINGS // 2]]

    def _take(self, snapshot: Snapshot) -> list[tuple[list[_Stored], Moment, float]]:
        # Sleepers were sampled only to detect a stall.
        if self._options.stall and not self._options.idle:
            status = snapshot.status
            is_unasked = status.state is not State.RUNNING and not is_wanted(False, status.gil)
            snapshot = snapshot._replace(is_bystander=is_unasked)
        unwound = None if self.region.is_outside(snapshot) else self._stacks.unwind(snapshot)
        unwound = unwound and unwound._replace(thread=self.region.named(unwound.thread))
        if self.progress and unwound:
            self.progress.see(snapshot, unwound.native)
        first, repeated = self._store(snapshot, unwound)
        count = 0 if snapshot.is_bystander else len(snapshot.moments)
        if snapshot.was_copied:
            self.copied += count
        else:
            self.lost += count
        self._last[snapshot.tid] = _Last(snapshot._replace(native=None), unwound, repeated)
        return [
            (repeated, moment, 0.0) if index else (first, moment, snapshot.pause)
            for index, moment in enumerate(snapshot.moments)
        ]

    def _add_samples(self, stored: list[_Stored], moment: Moment, pause: float) -> int:
        """Write samples. A late snapshot may belong to a tick before this file's first."""
        weight, is_early = self._weights.get(moment.tick, 1), self._stacks is not self._pipeline
        time, tick = (
            max(moment.time - self._origin.time, 0),
            max(moment.tick - self._origin.tick, 0),
        )
        for thread, status, merge, quality, count in stored:
            self._writer.add_sample(
                time, tick, thread, status, merge, pause, weight * count, is_early
            )
            if quality:
                self.qualities[quality] += 1
            pause = 0.0
        return len(stored)

    def _forget(self, gone: Gone) -> None:
        if gone.tid is None:
            self._stacks.forget(gone.pid)
            self._last = {
                t: last for t, last in self._last.items() if last.snapshot.pid != gone.pid
            }
        else:
            self._last.pop(gone.tid, None)

    def _store(
        self, snapshot: Snapshot, unwound: Unwound | None
    ) -> tuple[list[_Stored], list[_Stored]]:
        """Store a snapshot. Returns its samples for its first tick, and those for later repeats."""
        if unwound is None:
            return [], []
        writer, status = self._writer, unwound.status
        thread, spans = writer.thread_id(unwound.thread), self._since_start(snapshot.spans)
        home, last = self._stacks.home(snapshot.pid), self._last.get(snapshot.tid)
        merge, quality = self._merge(unwound.native, unwound.python, status.collecting, home)
        counted = None if snapshot.is_bystander else quality
        waits = self._shown(snapshot.pid, snapshot.cause), snapshot.locks
        first, repeated = (
            [
                _Stored(
                    thread,
                    writer.status_id(status, _traits(snapshot, old), spans, *waits),
                    merge,
                    counted,
                )
            ]
            for old in (last.snapshot.turns if last else Turns(), snapshot.turns)
        )
        for frames, count, spans, _, cause in snapshot.suspended:
            merged = self._merge(NativeStack(), PythonStack((FrameGroup(0, frames),)), False, home)
            waiting = writer.status_id(
                Status(State.SUSPENDED),
                spans=self._since_start(spans),
                cause=self._shown(snapshot.pid, cause),
            )
            first.append(_Stored(thread, waiting, *merged, count))
        return first, repeated + first[1:]

    def _shown(self, pid: int, cause: Cause | None) -> Cause | None:
        """Name a native lock, which only the controller can do, and apply `--redact`."""
        if cause and cause.kind in ("mutex", "futex"):
            is_final = self._stacks is self._pipeline
            name = self._variable_at(pid, cause.address) if is_final else ""
            cause = cause._replace(name=name, address=cause.address * (cause.kind == "mutex"))
        return cause.redacted() if cause and self._options.redact else cause

    def _since_start(self, spans: Spans) -> Spans:
        start = self._epoch + round(self._origin.time * 1e6)
        return tuple(span._replace(began=span.began // 1000 % (1 << 50) - start) for span in spans)

    def _store_touch(self, touched: Touched) -> None:
        """Store a sample of memory growth. The thread counts as running, whatever its state."""
        snapshot, writer = touched.snapshot._replace(status=Status()), self._writer
        thread, status, native, python = self._pipeline.unwind(snapshot)
        merge, _ = self._merge(native, python, False, self._pipeline.home(snapshot.pid))
        status_id = writer.status_id(status, spans=self._since_start(snapshot.spans))
        self._memory.add(StoredTouch(writer.thread_id(thread), status_id, merge, touched.touch))

    def _store_crash(self, fatal: Fatal) -> None:
        pipeline, writer, threads, crash = self._pipeline, self._writer, [], None
        fatal = with_origin_first(pipeline, fatal)
        home = fatal.home or pipeline.home(fatal.pid)
        for snapshot in fatal.snapshots:
            unwound, own = pipeline.unwind(snapshot), None
            thread, status, native, python = unwound
            each = thread_dump(pipeline, snapshot, unwound, self._options.locals)
            if snapshot.tid == fatal.tid:
                crash, each = crashed(pipeline, fatal, snapshot, unwound, each)
                own = crash
            threads.append(each)
            merge, _ = self._merge(native, python, status.collecting, home)
            writer.add_crashed_thread(
                writer.thread_id(thread), writer.status_id(status), merge, own
            )
        notes: list[str] = []
        text = source_lines(tuple(threads), {fatal.pid: home}, notes)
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
            python = self.region.without_own_frames(python)
            try:
                merged = tidy_merge(native, python, collecting)
            except Exception:
                _log.exception("merging a sample failed")
                native, python = NativeStack(), PythonStack(damage=Reason.INTERNAL_ERROR)
                merged = tidy_merge(native, python, collecting=False)
            is_final = self._stacks is self._pipeline
            for source in self._sources.new_among(merged.frames, home) if is_final else ():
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
