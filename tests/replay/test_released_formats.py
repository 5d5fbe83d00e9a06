"""A recording of each released format version opens, whole, in this release."""

import json
from pathlib import Path

import pytest

import gdbprof
from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection
from gdbprof.output.formats import FORMATS, render
from gdbprof.recording.reader import open_recording
from gdbprof.stacks.plumbing import tidy_merge
from tests.recordings import report

RECORDINGS = Path(__file__).with_name("recordings")
# Formats 1 and 2 hold one second of tests/programs/sandwich.py: its samples and its interpreter.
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
    replay_and_render(path, tmp_path)


def test_format_3_opens_with_its_waits_labels_and_memory(tmp_path):
    """recordings/format-3.py is the program."""
    path = RECORDINGS / "format-3.gdbprof"
    with open_recording(path) as recording:
        assert [sample.quality for sample in recording.samples()] == ["exact"] * 192
        tables = recording.readings(), recording.touches(), recording.releases()
        assert [len(rows) for rows in tables] == [19, 557, 133]
    replay_and_render(path, tmp_path)

    def answer(question):
        return json.loads(report(path, question, "--json")[0])["answer"]

    lock, *others = answer("--waits")["objects"]
    assert (lock["title"], lock["seconds"]) == ("RLock `guard`", 3.2)
    assert [each["title"] for each in others] == [
        "socket 127.0.0.1:5544",
        "a timer in grow (format-3.py)",
    ]
    (holder,) = lock["holders"]
    assert (holder["threads"], holder["is_inferred"]) == (["query"], False)
    assert holder["doing"] == "waiting for socket 127.0.0.1:5544"
    assert [each["labels"] for each in answer("--spans")["labels"]] == [{"route": "/order"}]
    memory = answer("--memory")
    assert [each["frame"]["line"] for each in memory["lines"]] == [32]
    assert [round(memory["measures"][key] / 1e6) for key in ("end", "touched")] == [30, 59]


def replay_and_render(path, tmp_path):
    with open_recording(path) as recording:
        for merge_id, *_ in recording.merge_counts():
            replayed = tidy_merge(*recording.evidence(merge_id), collecting=False)
            assert replayed.frames == recording.stack(recording.merges.stacks[merge_id])
    for format in FORMATS:
        render([path], format, tmp_path / format, Display(), Selection())
        assert (tmp_path / format).stat().st_size
