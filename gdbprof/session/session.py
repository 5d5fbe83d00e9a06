"""One run of the profiler, from a target to a complete recording."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import socket
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gdbprof.engines.choice import Source
from gdbprof.engines.engine import Remote, Wish
from gdbprof.linux import proc
from gdbprof.linux.ranks import job_rank, rank_of
from gdbprof.model.dumps import Dump
from gdbprof.model.errors import GdbprofError, NothingCopied
from gdbprof.model.frames import Quality
from gdbprof.model.log import ignored
from gdbprof.model.samples import RunFacts, Status, Thread
from gdbprof.model.snapshots import Ended, Moment, Tick
from gdbprof.pipeline.options import Options
from gdbprof.pipeline.pipeline import Pipeline
from gdbprof.recording.claim import InUse
from gdbprof.recording.writer import RecordingWriter
from gdbprof.session.backlog import Backlog
from gdbprof.session.recorder import Recorder
from gdbprof.symbols.libraries import Libraries
from gdbprof.version import VERSION

COMMIT_INTERVAL = 0.4  # seconds
_FEW_LOST = 5  # samples


class Rotation(NamedTuple):
    seconds: float  # in each file
    keep: int | None  # how many files of this run to keep, including the one being written
    path: Callable[[int, float], Path]  # for the target's pid, and the Unix time of a file's start


def _python_children(pid: int) -> int:
    """Count the descendants that run the same program, such as the workers of a prefork server."""
    count = 0
    for child in set(proc.descendants(pid)) - {os.getpid(), *proc.descendants(os.getpid())}:
        with ignored(OSError):
            count += os.path.samefile(f"/proc/{child}/exe", f"/proc/{pid}/exe")
    return count


class Session:
    """Use it as a context manager, and call `run` in the thread that entered it.

    Entering raises GdbprofError if the target cannot be profiled, and touches no file until it
    can. `stop`, `pause` and `resume` may be called from any thread or a signal handler.
    """

    def __init__(
        self,
        target: Source,
        path: Path | Callable[[int], Path],
        options: Options,
        environment: Mapping[bytes, bytes] | None = None,
        libraries: Libraries | None = None,
        rotation: Rotation | None = None,
    ) -> None:
        """`path` may be a function of the target's pid, which a command does not have yet."""
        self._target, self._path_for, self._environment = target, path, environment
        self._libraries = libraries
        self._is_remote = isinstance(target, Remote)
        self.options = options
        self._held = contextlib.ExitStack()
        self._next_commit = 0.0
        self._rotation = rotation
        self._origin = Moment(0, 0.0)  # of the present file
        # The earlier files of a rotating run that are still kept.
        self.earlier_paths: deque[Path] = deque()
        self.suffix = ""  # added to the file's name if the usual name was in use
        # Called for a region, once sampling is under way.
        self.on_begin: Callable[[], object] = tuple
        self.on_stall: Callable[[], object] = tuple
        # An error that ended the run, but left the recording valid.
        self.failure: GdbprofError | None = None

    def __enter__(self) -> Session:
        options = self.options
        with contextlib.ExitStack() as held:
            pipeline = self._pipeline = Pipeline(
                self._target, options, self._environment, libraries=self._libraries
            )
            self.command = pipeline.engine.command
            if self.command:
                held.callback(self.command.close)
            held.callback(pipeline.close)
            self.pid, epoch, host, *_ = pipeline.start()
            self.path = self._path_for(self.pid) if callable(self._path_for) else self._path_for
            self.facts = RunFacts(
                options.rate,
                started=time.time() - (time.monotonic() - epoch),
                host=host or socket.gethostname(),
                rank=self._rank(),
                version=VERSION,
                idle=options.idle,
                memory=options.memory,
                waits=options.idle and options.causes,
                native=pipeline.engine.is_native,
                subprocesses=options.subprocesses,
                tasks=options.tasks,
                engine=pipeline.engine.name,
                group_by=options.group_by,
                piece=1 if self._rotation else 0,
            )
            self._writer = self._open_writer()
            held.callback(lambda: self._writer.close())
            self._recorder = Recorder(pipeline, self._writer, options, epoch)
            self._backlog = Backlog(pipeline, self._recorder)
            self._epoch = epoch
            self._held = held.pop_all()
        return self

    def _rank(self) -> int | None:
        own = rank_of(self.pid) if isinstance(self._target, int) else None
        return job_rank() if own is None else own

    def _open_writer(self) -> RecordingWriter:
        """Open the recording.

        If another recorder has that file, add the host and pid to the name.
        """
        if self._rotation:  # the clock may be set back
            self.path = usual = self._rotation.path(self.pid, self.facts.started)
            while os.path.lexists(self.path):
                self.path = usual.with_stem(f"{usual.stem}-{os.urandom(2).hex()}")
        try:
            return RecordingWriter(self.path, self.facts)
        except InUse:
            self.suffix = f"-{self.facts.host}-{self.pid}"
            self.path = self.path.with_stem(self.path.stem + self.suffix)
            return RecordingWriter(self.path, self.facts)

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    @property
    def qualities(self) -> Counter[Quality]:
        return self._recorder.qualities

    @property
    def waiting(self) -> tuple[int, str]:
        """How many samples wait for their native frames, and the library that gdb is reading."""
        resolver = self._pipeline.resolver
        return self._backlog.samples, resolver.reading if resolver else ""

    @property
    def has_stopped(self) -> bool:
        """True once the probe has ended. Samples may still be queued for gdb."""
        return any(isinstance(each, Ended) for each in self._pipeline.engine.waiting()[-1:])

    @property
    def elapsed(self) -> float:
        return self._origin.time + self._with_backlog().duration

    @property
    def crashes(self) -> list[Dump]:
        return self._recorder.crashes

    @property
    def why_engine(self) -> str:
        return self._pipeline.engine.why

    @property
    def stops_threads(self) -> bool:
        """True if no other tracer can attach to the target unless the session is paused."""
        return self._pipeline.engine.stops_threads

    def threads(self) -> Iterator[tuple[Thread, Status]]:
        """All threads that the target has now, sampled or not."""
        return self._pipeline.threads()

    def stop(self) -> None:
        self._pipeline.engine.tell(Wish.STOP)

    def hurry(self) -> None:
        """Stop, and wait for gdb no longer: samples that it has not seen get Python frames only."""
        self.stop()
        if self._pipeline.resolver:
            self._pipeline.resolver.gdb.is_abandoned = True

    def stop_at(self, moment: float) -> None:
        """Stop, and discard samples after `moment`, which is a monotonic time."""
        self._recorder.region.end = moment - self._epoch
        self.stop()

    def pause(self) -> None:
        """Leave the target alone, so that another tracer can have it. No tick counts as missed."""
        self._pipeline.engine.tell(Wish.PAUSE)

    def resume(self) -> None:
        self._pipeline.engine.tell(Wish.RESUME)

    def run(self, on_commit: Callable[[], object] = lambda: None) -> RunFacts:
        """Record until the target ends, the duration is over, or `stop` is called."""

        def commit_if_due() -> None:
            if time.monotonic() >= self._next_commit:
                self._commit()
                on_commit()

        pipeline, region = self._pipeline, self._recorder.region
        if self.options.is_region:
            region.begin = time.monotonic() - self._epoch
            self.on_begin()
        if pipeline.resolver:
            pipeline.resolver.gdb.while_waiting = commit_if_due
        try:
            for tick in pipeline.ticks(COMMIT_INTERVAL / 4):
                if tick:
                    self._rotate_for(tick)
                    self._backlog.record(tick, self._writer)
                    self.facts = self._after(self.facts, [tick])
                if time.monotonic() >= self._next_commit:
                    pipeline.close_unused()
                commit_if_due()
                progress = self._recorder.progress
                if tick and tick.moment and progress and progress.has_stalled(tick.moment.time):
                    self.on_stall()
        finally:
            pipeline.close()
        self._conclude()
        return self.facts

    def _after(self, facts: RunFacts, ticks: Iterable[Tick]) -> RunFacts:
        count, missed, duration = facts.ticks, facts.missed, facts.duration
        for tick in ticks:
            if self._recorder.region.holds(tick.moment.time if tick.moment else duration):
                count, missed = count + bool(tick.moment), missed + tick.missed
                duration = tick.moment.time - self._origin.time if tick.moment else duration
        return dataclasses.replace(facts, ticks=count, missed=missed, duration=duration)

    def _with_backlog(self) -> RunFacts:
        return self._after(self.facts, self._backlog.ticks())

    def _rotate_for(self, tick: Tick) -> None:
        """Begin the next file if the tick is past the end of this one."""
        rotation, moment, before = self._rotation, tick.moment, self._origin
        if not (rotation and moment):
            return
        start = moment.time // rotation.seconds * rotation.seconds
        if start <= before.time:
            return
        self._backlog.withdraw(self._writer)
        self._recorder.finish()
        self._update(duration=start - before.time, complete=True)
        self._commit()
        self._writer.close()
        self.earlier_paths.append(self.path)
        while rotation.keep and len(self.earlier_paths) >= rotation.keep:
            with ignored(OSError):
                self.earlier_paths.popleft().unlink()
        self._origin = Moment(min(moment.tick, int(start * self.facts.rate)), start)
        started = time.time() - (time.monotonic() - self._epoch) + start
        fresh = {"duration": 0.0, "ticks": 0, "missed": 0, "cut_calls": 0, "notes": ()}
        self._update(started=started, piece=self.facts.piece + 1, complete=False, **fresh)
        self._writer = self._open_writer()
        self._recorder.write_to(self._writer, self._origin)

    def _conclude(self) -> None:
        ended, resolver, notes = self._pipeline.ended, self._pipeline.resolver, self._recorder.notes
        assert ended
        exit_code = ended.exit_code
        if self.command and self.command.wait(5.0 if ended.target_has_ended else 0):
            exit_code = self.command.exit_code if self.command.exit_code is not None else exit_code
        if resolver and resolver.gdb.replacements:
            notes["gdb was lost and replaced."] = None
        if not self._recorder.has_seen_python:
            notes["No Python interpreter was seen, so all frames are native."] = None
        self.failure = ended.failure
        # A program that ran for only a few ticks may simply have ended before it could be copied.
        few = _FEW_LOST * ended.target_has_ended
        if not self._recorder.copied and self._recorder.lost > few:
            self.failure = self.failure or NothingCopied()
        if self.failure:
            notes[self.failure.problem] = None
        self._recorder.finish()
        if not (self.options.subprocesses or ended.target_has_ended or self._is_remote):
            self._update(children=_python_children(self.pid))
        duration = min(ended.time, self._recorder.region.end) - self._origin.time
        self._update(duration=max(duration, 0.0), exit_code=exit_code, complete=True)
        self._commit()

    def _update(self, **changes: Any) -> None:
        self.facts = dataclasses.replace(self.facts, **changes)

    def _commit(self) -> None:
        self._update(notes=tuple(self._recorder.notes), cut_calls=self._recorder.cut_calls)
        if not self.facts.complete:
            self._backlog.store(time.monotonic() - self._epoch)
        self._writer.commit(self._with_backlog())
        self._next_commit = time.monotonic() + COMMIT_INTERVAL
