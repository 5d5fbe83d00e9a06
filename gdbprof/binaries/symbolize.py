"""Copy a recording, with the names and lines that debug files give its native frames.

Only names change. Each frame's extent, and what it meant to the merge, stay as they were recorded.
"""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gdbprof.analysis.origins import is_nameless
from gdbprof.binaries.files import Binaries
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import CodeLocation, Merge, Role
from gdbprof.pipeline.options import Options
from gdbprof.recording.reader import RecordingReader, open_recording
from gdbprof.recording.writer import RecordingWriter
from gdbprof.stacks.merge import COLLECTION
from gdbprof.stacks.plumbing import tidy_merge


class Outcome(NamedTuple):
    """Counts of code addresses, by library and build id."""

    improved: Counter[tuple[str, str]]
    nameless: Counter[tuple[str, str]]


def symbolize(path: Path, output: Path, options: Options) -> Outcome:
    outcome = Outcome(Counter(), Counter())
    draft = output.with_name(f".gdbprof-{os.urandom(6).hex()}.tmp")
    with contextlib.ExitStack() as held:
        recording = held.enter_context(open_recording(path))
        if recording.version == 1:
            raise GdbprofError(
                f"{path} is of format 1, which has no build ids to find debug files by.",
                "Record again. With `gdbprof record --debug-dir`, frames are symbolized at once.",
            )
        binaries = held.enter_context(contextlib.closing(Binaries(options)))
        held.callback(draft.unlink, missing_ok=True)
        with contextlib.closing(RecordingWriter(draft, recording.facts)) as writer:
            _copy(recording, writer, binaries, outcome)
        draft.replace(output)
    return outcome


def _copy(
    recording: RecordingReader, writer: RecordingWriter, binaries: Binaries, outcome: Outcome
) -> None:
    @cache
    def named(old: CodeLocation) -> CodeLocation:
        key, first = (old.library, old.build_id), old.frames[:1]
        library = binaries.library(*key) if first and not first[0].line else None
        new = library.name(old.offset) if library else None
        if new and _detail(new) > _detail(old):
            outcome.improved[key] += 1
            old = _renamed(old, new)
        if first and is_nameless(old.frames[0].name, old.library):
            outcome.nameless[key] += 1
        return old

    @cache
    def merge_id(old: int) -> int:
        native, python = recording.evidence(old)
        stack = recording.stack(recording.merges.stacks[old])
        quality, reason = recording.merges.verdicts[recording.merges.verdict_ids[old]]
        frames = tuple(frame._replace(location=named(frame.location)) for frame in native.frames)
        if frames != native.frames:
            native = native._replace(frames=frames)
            stack, quality, reason, _ = tidy_merge(native, python, COLLECTION in stack)
        return writer.merge_id(Merge(stack, quality, reason), native, python)

    writer.copy_from(recording, merge_id)
    writer.commit(recording.facts)


def _detail(location: CodeLocation) -> tuple[bool, bool]:
    frames = location.frames
    return not is_nameless(frames[0].name, location.library), any(frame.line for frame in frames)


def _renamed(old: CodeLocation, new: CodeLocation) -> CodeLocation:
    """A debug file lacks the tables that tell the interpreter's builtins from its plumbing."""
    frames = new.frames
    if old.role is not Role.OTHER:
        hidden = old.frames[0].plumbing
        outer = frames[0]._replace(
            plumbing=hidden and (frames[0].plumbing or new.role is Role.OTHER)
        )
        inner = (f._replace(plumbing=True) if new.role is Role.OTHER else f for f in frames[1:])
        frames = (outer, *inner)
    return old._replace(frames=frames, pieces=new.pieces)
