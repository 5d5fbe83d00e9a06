import gzip
import json
import re
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gdbprof.model.samples import Process, Thread
from gdbprof.output.formats import FORMATS, format_for, suffix_of
from gdbprof.output.pprof import profile_message
from tests.recordings import (
    HOSTILE_NAMES,
    SUSPENDED,
    WORKER,
    Builder,
    c,
    mixed_run,
    py,
    recording_of,
    report,
)

SVG = "{http://www.w3.org/2000/svg}"


def text(name, file, line):
    return f"{name} ({file}:{line})" if line else f"{name} ({file})" if file else name


def from_raw(path):
    for line in path.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        yield [frame.replace(r"\x3b", ";") for frame in stack.split(";")], int(count)


def from_speedscope(path):
    file = json.loads(path.read_text())
    frames = [text(f["name"], f.get("file"), f.get("line")) for f in file["shared"]["frames"]]
    for profile in file["profiles"]:
        assert profile["endValue"] == pytest.approx(sum(profile["weights"]))
        for stack, weight in zip(profile["samples"], profile["weights"], strict=True):
            yield [frames[index] for index in stack], round(weight * 20)


def from_pprof(path):
    profile = profile_message().FromString(gzip.decompress(path.read_bytes()))
    strings, frames = profile.string_table, {}
    for location in profile.location:
        function = profile.function[location.line[0].function_id - 1]
        name, file = strings[function.name], strings[function.filename]
        frames[location.id] = text(name, file, location.line[0].line)
    for sample in profile.sample:
        assert sample.value[1] == sample.value[0] * 50_000_000
        yield [frames[location] for location in reversed(sample.location_id)], sample.value[0]


def from_chrometrace(path):
    stacks, clocks = defaultdict(list), Counter()
    for event in json.loads(path.read_text())["traceEvents"]:
        track = event["pid"], event["tid"]
        stack = stacks[track]
        if event["ph"] != "M":
            assert event["ts"] >= clocks[track]
            clocks[track] = event["ts"]
        if event["ph"] == "B":
            stack.append([event["name"], 0])
        elif event["ph"] == "E":
            if own := event["args"]["samples"] - stack[-1][1]:
                yield [name for name, _ in stack], own
            stack.pop()
            if stack:
                stack[-1][1] += event["args"]["samples"]
    assert not any(stacks.values())


def from_flamegraph(path):
    boxes = ElementTree.parse(path).getroot().findall(f".//{SVG}g[@data-box]")[1:]
    stack, links, own = [], [], Counter()
    for index, box in enumerate(boxes):
        depth, _, size, length = map(int, box.get("data-box").split())
        del stack[depth - 1 :]
        links.append((stack[-1] if stack else None, box.find(f"{SVG}title").text[:length]))
        own.update({index: size, links[-1][0]: -size})
        stack.append(index)
    for index, count in (+own).items():
        names, at = [], index
        while at is not None:
            at, name = links[at]
            names.append(name)
        yield names[::-1], count


READERS = {
    "raw": from_raw,
    "speedscope": from_speedscope,
    "pprof": from_pprof,
    "chrometrace": from_chrometrace,
    "flamegraph": from_flamegraph,
}


def stacks_in(format, recording, *options):
    output = recording.with_name("output" + suffix_of(format))
    report(recording, "-o", output, *options)
    counts = Counter()
    for stack, count in READERS[format](output):
        counts[tuple(stack)] += count
    return counts


@pytest.mark.parametrize(
    "options", ["", "--idle", "-F --no-native", "--contention", "--to 1e-9 -g"]
)
def test_all_formats_hold_the_same_stacks_and_totals(tmp_path, options):
    runs = [mixed_run(tmp_path / f"{name}.gdbprof") for name in "ab"]
    expected = stacks_in("raw", *runs, *options.split())
    for format in READERS:
        assert stacks_in(format, *runs, *options.split()) == expected, format
    assert f"\n{expected.total()} samples" in report(*runs, *options.split())[0]


@pytest.mark.parametrize("format", ["speedscope", "pprof", "flamegraph"])
def test_root_frames_are_the_same_too(tmp_path, format):
    runs = [mixed_run(tmp_path / f"{n}.gdbprof", rank=n, subprocesses=True) for n in range(2)]
    assert stacks_in(format, *runs, "-t", "--by-rank") == stacks_in("raw", *runs, "-t", "--by-rank")


@pytest.mark.parametrize("format", READERS)
def test_an_empty_recording_is_an_empty_file_of_its_format(tmp_path, format):
    assert stacks_in(format, recording_of(tmp_path / "run.gdbprof", {})) == {}


@pytest.mark.parametrize("format", READERS)
def test_a_stack_of_20000_frames_is_whole(tmp_path, format):
    run = recording_of(tmp_path / "run.gdbprof", {(py("down"),) * 20_000: 3})
    assert stacks_in(format, run) == {("down (app.py:1)",) * 20_000: 3}


@pytest.mark.parametrize("format", READERS)
def test_suspended_tasks_each_keep_their_samples(tmp_path, format):
    with Builder(tmp_path / "run.gdbprof", idle=True) as run:
        run.add([py("busy")], 10)
        for name, count, tick in ("a", 10, 0), ("a", 4, 3), ("b", 6, 4):
            run.add([py(name)], count, status=SUSPENDED, tick=tick)
    counts = {stack[0].split()[0]: n for stack, n in stacks_in(format, run.path).items()}
    assert counts == {"busy": 10, "a": 14, "b": 6}


def test_a_trace_has_a_gap_where_a_thread_was_not_sampled(tmp_path):
    with Builder(tmp_path / "run.gdbprof") as run:
        run.add([py("f")], 2, WORKER, tick=10)
        run.add([py("f")], 3, WORKER, tick=0)
    report(run.path, "-o", tmp_path / "run.trace.json")
    events = json.loads((tmp_path / "run.trace.json").read_text())["traceEvents"]
    assert [event["ts"] for event in events if "ts" in event] == [0, 150_000, 500_000, 600_000]


@pytest.mark.parametrize("format", FORMATS)
def test_hostile_names_stay_text(tmp_path, format):
    with Builder(tmp_path / "run.gdbprof", subprocesses=True, notes=HOSTILE_NAMES) as run:
        for number, name in enumerate(HOSTILE_NAMES):
            thread = Thread(Process(number, name), number, name)
            run.add([py(name, file=name), c(name, file="", library=name)], 2, thread)
    output = tmp_path / ("output" + suffix_of(format))
    printed = "".join(report(run.path, "-t", "-o", output))
    content = "" if format == "pprof" else output.read_bytes().decode()
    assert not re.search("[\0\a\r\x1b\x9b\u2028\u202e]", printed + content)
    if format in ("html", "flamegraph"):
        assert "<img" not in content and "<!--" not in content
    if format in READERS:
        stacks = stacks_in(format, run.path, "-t")
        assert list(stacks.values()) == [2] * len(HOSTILE_NAMES)
        assert any(stack[-2].startswith(r"semi;colon 99\nnew") for stack in stacks)


def test_the_ending_decides_unless_a_format_is_named():
    for format in FORMATS:
        assert format_for(Path("a.b" + suffix_of(format).upper()), None) == format
    assert format_for(Path("x.svg"), "raw") == "raw"
    assert format_for(Path("profile"), None) == format_for(None, None) == "speedscope"
