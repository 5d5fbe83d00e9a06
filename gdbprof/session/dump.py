"""Every thread's stack at one moment, from a live process or a core file."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from gdbprof.engines.choice import Source
from gdbprof.linux import access
from gdbprof.model.errors import NothingCopied
from gdbprof.model.frames import Frame, Quality, Reason
from gdbprof.model.samples import Status, Thread
from gdbprof.model.snapshots import CutCall, Image, Note, Snapshot, Task, Variable
from gdbprof.session.options import Options
from gdbprof.session.pipeline import Pipeline, Unwound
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


def take_dump(source: Source, options: Options) -> tuple[Dump, list[Unwound]]:
    """The dump, and for each of its threads the two stacks that were merged.

    A live process's threads are copied one after another, within a few milliseconds.
    """
    taken = []
    with contextlib.closing(Pipeline(source, options, once=True)) as pipeline:
        pid, notes = pipeline.start().pid, list(pipeline.notes)
        for event in (event for tick in pipeline.ticks(1.0) if tick for event in tick.events):
            if isinstance(event, Image):
                pipeline.load(event)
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
    return Dump(threads, tuple(dict.fromkeys(notes))), [unwound for _, unwound in taken]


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
