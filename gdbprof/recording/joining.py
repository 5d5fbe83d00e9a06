"""Make one recording of several that were made on one machine at one rate."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from gdbprof.model.frames import Merge
from gdbprof.recording.reader import RecordingReader, open_recording
from gdbprof.recording.writer import RecordingWriter


def join(paths: Sequence[Path], output: Path) -> None:
    with contextlib.ExitStack() as held:
        recordings = [held.enter_context(open_recording(path)) for path in paths]
        runs = [each.facts for each in recordings]
        started = min(run.started for run in runs)
        facts = dataclasses.replace(
            max(runs, key=lambda run: run.duration),
            started=started,
            duration=max(run.started + run.duration for run in runs) - started,
            complete=all(run.complete for run in runs),
            notes=tuple(dict.fromkeys(note for run in runs for note in run.notes)),
        )
        writer = held.enter_context(contextlib.closing(RecordingWriter(output, facts)))
        for each in recordings:
            writer.copy_from(
                each, cache(partial(_copy, each, writer)), each.facts.started - started
            )
        writer.commit(facts)


def _copy(recording: RecordingReader, writer: RecordingWriter, merge: int) -> int:
    stacks, verdict_ids, verdicts = recording.merges
    merged = Merge(recording.stack(stacks[merge]), *verdicts[verdict_ids[merge]])
    return writer.merge_id(merged, *recording.evidence(merge))
