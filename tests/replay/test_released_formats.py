"""A recording of each released format version opens, whole, in this release."""

from pathlib import Path

import pytest

import gdbprof
from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection
from gdbprof.output.formats import FORMATS, render
from gdbprof.recording.reader import open_recording
from gdbprof.stacks.plumbing import tidy_merge

RECORDINGS = Path(__file__).with_name("recordings")
# Each is one second of tests/programs/sandwich.py: its samples, and its interpreter.
CONTENTS = {1: (19, "3.11.2"), 2: (22, "3.11.2")}
CALLS = [("py_outer", 16), ("c_middle", 13), ("py_callback", 12), ("c_leaf", 9)]


@pytest.mark.parametrize("version", CONTENTS)
def test_a_released_format_opens_whole(version, tmp_path):
    path = RECORDINGS / f"format-{version}.gdbprof"
    with open_recording(path) as recording:
        samples = list(recording.samples())
        assert (len(samples), samples[0].thread.process.python) == CONTENTS[version]
        assert min(sample.weight for sample in samples) == 1 / 20
        assert (recording.facts.rate, recording.facts.complete) == (20, True)
        for sample in samples:
            assert [(f.name, f.line) for f in sample.stack if f.name in dict(CALLS)] == CALLS
            assert (sample.quality, sample.status.gil) == ("exact", gdbprof.Gil.HELD)
        for merge_id, *_ in recording.merge_counts():
            replayed = tidy_merge(*recording.evidence(merge_id), collecting=False)
            assert replayed.frames == recording.stack(recording.merges.stacks[merge_id])
    for format in FORMATS:
        render([path], format, tmp_path / format, Display(), Selection())
        assert (tmp_path / format).stat().st_size
