"""Turn snapshots into the threads of a dump, with their variables, source lines and crash."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from gdbprof.analysis.listings import fits
from gdbprof.model.dumps import Crash, ThreadDump
from gdbprof.model.frames import Frame, Kind, Reason
from gdbprof.model.snapshots import Fatal, Snapshot, Variable
from gdbprof.model.sources import Home
from gdbprof.pipeline.crash_causes import (
    describe,
    find_origin,
    may_be_from_another_thread,
    proven_origin,
)
from gdbprof.pipeline.pipeline import Pipeline, Unwound
from gdbprof.pipeline.source_files import SourceFiles
from gdbprof.stacks.merge import gap
from gdbprof.stacks.plumbing import tidy_merge


def thread_dump(
    pipeline: Pipeline, snapshot: Snapshot, unwound: Unwound, with_locals: bool
) -> ThreadDump:
    thread, status, native, python = unwound
    frames, quality, reason, _ = tidy_merge(native, python, status.collecting)
    variables = _locals_by_frame(frames, snapshot)
    if with_locals and (compiled := pipeline.native_frames(snapshot, native)):
        variables = tuple(
            a or b for a, b in zip(variables, compiled.variables(frames), strict=True)
        )
    return ThreadDump(thread, status, frames, quality, reason, variables, snapshot.tasks)


def crashed(
    pipeline: Pipeline, fatal: Fatal, snapshot: Snapshot, unwound: Unwound, dump: ThreadDump
) -> tuple[Crash, ThreadDump]:
    """Describe a crash. The faulting frame gets its arguments, even without `--locals`."""
    compiled = pipeline.native_frames(snapshot, unwound.native)
    sites, is_whole = (compiled.sites, not unwound.native.cut) if compiled else ([], False)
    origin = find_origin(fatal, sites, is_whole)
    crash = describe(fatal, origin)
    if compiled is None or origin.site is None:
        return crash, dump
    arguments = compiled.variables(dump.stack, only=compiled.culprit(origin.site))
    variables = tuple(a or b for a, b in zip(dump.locals, arguments, strict=True))
    crash = compiled.located(crash, origin.site, origin.is_fault)
    return crash, dataclasses.replace(dump, locals=variables)


def with_origin_first(pipeline: Pipeline, fatal: Fatal) -> Fatal:
    """Attribute the signal to the thread in which the crash began, and put its snapshot first."""
    handlers = {each.tid for each in fatal.handled or () if each.signal == fatal.signal}
    for snapshot in fatal.snapshots if may_be_from_another_thread(fatal) else ():
        if snapshot.tid in handlers:
            compiled = pipeline.native_frames(snapshot, pipeline.unwind(snapshot).native)
            own = fatal._replace(tid=snapshot.tid)
            if compiled and proven_origin(own, compiled.sites):
                others = (each for each in fatal.snapshots if each is not snapshot)
                return own._replace(snapshots=(snapshot, *others))
    return fatal


def source_lines(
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


def _locals_by_frame(
    stack: tuple[Frame, ...], snapshot: Snapshot
) -> tuple[tuple[Variable, ...], ...]:
    """Match variables to frames from the leaf, where the merged stack has every Python frame."""
    frames = [frame for run in snapshot.python.runs for frame in run.frames]
    waiting = list(zip(frames, snapshot.locals, strict=False))
    found: list[tuple[Variable, ...]] = []
    for frame in reversed(stack):
        if frame == gap(Reason.TOO_DEEP):
            waiting.clear()
        found.append(waiting.pop()[1] if waiting and waiting[-1][0] == frame else ())
    return tuple(reversed(found))
