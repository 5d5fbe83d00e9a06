"""One run of the profiler, from a target to a complete recording."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from gdbprof.engines.choice import Source
from gdbprof.engines.engine import Remote, Wish
from gdbprof.linux import proc
from gdbprof.linux.ranks import job_rank, rank_of
from gdbprof.model.dumps import Dump
from gdbprof.model.errors import GdbprofError, NothingCopied
from gdbprof.model.frames import Quality
from gdbprof.model.log import ignored
from gdbprof.model.samples import RunFacts, Status, Thread
from gdbprof.recording.claim import InUse
from gdbprof.recording.writer import RecordingWriter
from gdbprof.session.options import Options
from gdbprof.session.pipeline import Pipeline
from gdbprof.session.recorder import Recorder
from gdbprof.symbols.address_space import Libraries
from gdbprof.version import VERSION

COMMIT_INTERVAL = 0.4  # seconds


def _python_children(pid: int) -> int:
    """Those that run the same program, as a prefork server's or a pool's workers do."""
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
    ) -> None:
        """`path` may be a function of the target's pid, which a command does not have yet."""
        self._target, self._path_for, self._environment = target, path, environment
        self._libraries = libraries
        self._is_remote = isinstance(target, Remote)
        self.options = options
        self._held = contextlib.ExitStack()
        self._next_commit = 0.0
        self.suffix = ""  # that was added to the name of the file
        self.on_begin: Callable[[], object] = tuple  # of a region, once sampling is under way
        self.on_stall: Callable[[], object] = tuple
        self.failure: GdbprofError | None = None  # of a run whose recording is whole all the same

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
                native=pipeline.engine.is_native,
                subprocesses=options.subprocesses,
                tasks=options.tasks,
                engine=pipeline.engine.name,
                group_by=options.group_by,
            )
            self._writer = self._open_writer()
            held.callback(self._writer.close)
            self._recorder = Recorder(pipeline, self._writer, options, epoch)
            self._epoch = epoch
            self._held = held.pop_all()
        return self

    def _rank(self) -> int | None:
        own = rank_of(self.pid) if isinstance(self._target, int) else None
        return job_rank() if own is None else own

    def _open_writer(self) -> RecordingWriter:
        """If another recorder has the file, this one's gets the target's pid in its name."""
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
    def crashes(self) -> list[Dump]:
        return self._recorder.crashes

    @property
    def why_engine(self) -> str:
        return self._pipeline.engine.why

    @property
    def stops_threads(self) -> bool:
        """If so, no other tracer can have the target unless the session is paused."""
        return self._pipeline.engine.stops_threads

    def threads(self) -> Iterator[tuple[Thread, Status]]:
        """All that the target has now, sampled or not."""
        return self._pipeline.threads()

    def stop(self) -> None:
        self._pipeline.engine.tell(Wish.STOP)

    def stop_at(self, moment: float) -> None:
        """Later samples do not count. `moment` is by the monotonic clock."""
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
            pipeline.resolver.while_waiting = commit_if_due
        try:
            for tick in pipeline.ticks(COMMIT_INTERVAL / 4):
                if tick:
                    self._recorder.add(tick)
                if tick and region.holds(tick.moment.time if tick.moment else self.facts.duration):
                    self._update(
                        ticks=self.facts.ticks + bool(tick.moment),
                        missed=self.facts.missed + tick.missed,
                        duration=tick.moment.time if tick.moment else self.facts.duration,
                    )
                commit_if_due()
                progress = self._recorder.progress
                if tick and tick.moment and progress and progress.has_stalled(tick.moment.time):
                    self.on_stall()
        finally:
            pipeline.close()
        self._conclude()
        return self.facts

    def _conclude(self) -> None:
        ended, resolver, notes = self._pipeline.ended, self._pipeline.resolver, self._recorder.notes
        assert ended
        exit_code = ended.exit_code
        if self.command and self.command.wait(5.0 if ended.target_has_ended else 0):
            exit_code = self.command.exit_code if self.command.exit_code is not None else exit_code
        if resolver and resolver.replacements:
            notes["gdb was lost and replaced."] = None
        if not self._recorder.has_seen_python:
            notes["No Python interpreter was seen, so all frames are native."] = None
        copied, self.failure = self._recorder.copied, ended.failure
        # A program that lives for a tick or two may just have got away.
        if not copied[True] and copied[False] > 2 * ended.target_has_ended:
            self.failure = self.failure or NothingCopied()
        if self.failure:
            notes[self.failure.problem] = None
        self._recorder.finish()
        if not (self.options.subprocesses or ended.target_has_ended or self._is_remote):
            self._update(children=_python_children(self.pid))
        self._update(
            duration=min(ended.time, self._recorder.region.end), exit_code=exit_code, complete=True
        )
        self._commit()

    def _update(self, **changes: Any) -> None:
        self.facts = dataclasses.replace(self.facts, **changes)

    def _commit(self) -> None:
        self._update(notes=tuple(self._recorder.notes), cut_calls=self._recorder.cut_calls)
        self._writer.commit(self.facts)
        self._next_commit = time.monotonic() + COMMIT_INTERVAL
