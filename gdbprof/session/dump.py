"""Every thread's stack at one moment, from a live process or a core file."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from gdbprof.analysis.listings import fits
from gdbprof.engines.choice import Source
from gdbprof.linux import access
from gdbprof.model.errors import NothingCopied
from gdbprof.model.frames import Frame, Kind, Quality, Reason
from gdbprof.model.samples import Status, Thread
from gdbprof.model.snapshots import CutCall, Image, Note, Snapshot, Task, Variable
from gdbprof.model.sources import Home
from gdbprof.session.options import Options
from gdbprof.session.pipeline import Pipeline, Unwound
from gdbprof.session.source_files import SourceFiles
from gdbprof.stacks.merge import gap
from gdbprof.stacks.plumbing import tidy_merge


@dataclass(frozen=True, slots=True)
class ThreadDump:
    thread: Thread
    status: Status
    stack: tuple[Frame, ...]  # merged, root first, plumbing included
    quality: Quality
    reason: Reason | None
    locals: tuple[tuple[Variable, ...], ...]  # for each frame of `stack`, if they were asked for
    tasks: tuple[Task, ...]  # its event loop's, and its suspended greenlets, likewise


@dataclass(frozen=True, slots=True)
class Dump:
    threads: tuple[ThreadDump, ...]
    notes: tuple[str, ...] = ()
    source: Mapping[tuple[str, int], str] = field(
        default_factory=dict
    )  # by file and line, if asked for


def take_dump(source: Source, options: Options) -> tuple[Dump, list[Unwound]]:
    """The dump, and for each of its threads the two stacks that were merged.

    A live process's threads are copied one after another, within a few milliseconds.
    """
    taken, homes = [], {}
    with contextlib.closing(Pipeline(source, options, once=True)) as pipeline:
        pid, notes = pipeline.start().pid, list(pipeline.notes)
        for event in (event for tick in pipeline.ticks(1.0) if tick for event in tick.events):
            if isinstance(event, Image):
                pipeline.load(event)
                homes[event.process.pid] = pipeline.home(event.process.pid)
            elif isinstance(event, Snapshot):
                taken.append((event, pipeline.unwind(event)))
            elif isinstance(event, Note):
                notes.append(event.text)
            elif isinstance(event, CutCall):
                notes.append(event.note)
    if pipeline.ended and pipeline.ended.failure:
        raise pipeline.ended.failure
    if not taken:
        raise access.NoSuchProcess(pid)
    if not any(snapshot.was_copied for snapshot, _ in taken):
        raise NothingCopied()

    def place(snapshot: Snapshot) -> tuple[bool, int, bool, int]:
        return snapshot.pid != pid, snapshot.pid, snapshot.tid != snapshot.pid, snapshot.tid

    taken.sort(key=lambda pair: place(pair[0]))
    threads = tuple(_thread_dump(*pair) for pair in taken)
    text = _source_lines(threads, homes, notes) if options.source else {}
    return Dump(threads, tuple(dict.fromkeys(notes)), text), [unwound for _, unwound in taken]


def _source_lines(
    threads: tuple[ThreadDump, ...], homes: Mapping[int, Home | None], notes: list[str]
) -> dict[tuple[str, int], str]:
    """The text of each line of Python and Cython. A file that may have changed gets a note."""
    files, texts, found = SourceFiles(lambda frame: True), dict[str, list[str]](), {}
    for each in threads:
        frames = [f for f in dict.fromkeys(each.stack) if f.kind in (Kind.PYTHON, Kind.CYTHON)]
        for source in files.new_among(frames, homes[each.thread.process.pid]):
            texts[source.file] = source.text.split("\n") if source.text else []
        for frame in (frame for frame in frames if frame.file in texts and frame.line > 0):
            if fits(frame.kind, frame.name, frame.first_line, [frame.line], texts[frame.file]):
                found[frame.file, frame.line] = texts[frame.file][frame.line - 1].strip()
            else:
                texts[frame.file] = []
                notes.append(
                    f"{frame.file} has changed since the program started, so its text is not shown."
                )
    return {place: text for place, text in found.items() if texts[place[0]]}


def _thread_dump(snapshot: Snapshot, unwound: Unwound) -> ThreadDump:
    thread, status, native, python = unwound
    frames, quality, reason, _ = tidy_merge(native, python, status.collecting)
    variables = _locals_by_frame(frames, snapshot)
    return ThreadDump(thread, status, frames, quality, reason, variables, snapshot.tasks)


def _locals_by_frame(
    stack: tuple[Frame, ...], snapshot: Snapshot
) -> tuple[tuple[Variable, ...], ...]:
    """Match from the leaf, where the merged stack has every Python frame in order."""
    frames = [frame for run in snapshot.python.runs for frame in run.frames]
    waiting = list(zip(frames, snapshot.locals, strict=False))
    found: list[tuple[Variable, ...]] = []
    for frame in reversed(stack):
        if frame == gap(Reason.TOO_DEEP):
            waiting.clear()
        found.append(waiting.pop()[1] if waiting and waiting[-1][0] == frame else ())
    return tuple(reversed(found))
