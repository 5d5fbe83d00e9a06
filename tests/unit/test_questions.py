"""What headers say of a selection, and the answers as JSON and CSV."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from gdbprof.analysis.activity import Activity
from gdbprof.analysis.display import Display
from gdbprof.analysis.overview import survey
from gdbprof.analysis.profile import Profile
from gdbprof.analysis.selection import Selection
from gdbprof.cli.views.top_screen import Screen
from gdbprof.model.errors import GdbprofError
from gdbprof.model.frames import WAITING_FOR_CPU
from gdbprof.model.samples import Gil, Process, Span, Status, Thread, Trait
from gdbprof.recording.reader import open_recording
from tests.recordings import (
    HOLDING,
    HOSTILE_NAMES,
    MAIN,
    WAITING,
    WORKER,
    Builder,
    mixed_run,
    py,
    raw_counts,
    recording_of,
    report,
)

STARVED = Status(gil=Gil.HELD, waits_for_cpu=True)
MANUAL = Path(__file__).parents[2] / "docs/json.md"


def document(*arguments):
    return json.loads(report(*arguments, "--json")[0])


def uneven(path, weights, missed):
    """20 Hz for 10 s, and then one tick each second for 10 s, with these weights."""
    with Builder(path, missed=missed) as run:
        merge = run.add([py("f")], 200)
        for second, weight in enumerate(weights, 10):
            run.writer.add_sample(second, 20 * second, 1, 1, merge, weight=weight)
        ticks = 200 + len(weights)
        run.commit = lambda complete: run.writer.commit(
            replace(run.facts, ticks=ticks, duration=20, complete=complete)
        )
    return path


def test_the_header_has_the_rate_of_the_selection(tmp_path):
    run = uneven(tmp_path / "run.gdbprof", [20] * 10, missed=190)
    assert "210 samples in 20.0 s at 10.5 Hz" in report(run)[0]
    early, late = report(run, "--to", "10")[0], report(run, "--from", "12", "--to", "16")[0]
    assert "200 samples in 10.0 s at 20 Hz" in early and "Note" not in early
    assert "4 samples in 4.0 s at 1 Hz" in late and "not held in this selection" in late
    assert "no samples" not in late


def test_time_without_samples_is_pointed_out(tmp_path):
    run = uneven(tmp_path / "run.gdbprof", [20] * 4, missed=196)
    assert "6.0 s of 20.0 s have no samples" in report(run)[0]
    assert document(run, "--from", "12", "--to", "16")["header"]["unsampled"] == 2
    assert document(run, "--to", "10")["header"]["unsampled"] == 0


def test_a_program_that_slept_has_lost_no_time(tmp_path):
    with Builder(tmp_path / "run.gdbprof", missed=100) as run:
        run.add([py("f")], 20)
        run.ticks = 300
    assert document(run.path)["header"]["unsampled"] == 0


def test_the_header_has_the_gil_of_the_selection(tmp_path):
    run = mixed_run(tmp_path / "run.gdbprof")
    assert document(run, "--from", "2", "--to", "3")["header"]["gil_wait"] == 0.5
    assert "no thread was seen waiting" in report(run, "--thread", "Main")[0]


def test_a_growing_recording_reports_the_samples_that_wait_for_gdb(tmp_path, monkeypatch):
    monkeypatch.setattr("gdbprof.recording.reader.is_claimed", lambda path: True)
    with Builder(tmp_path / "run.gdbprof") as run:
        merge = run.add([py("f")], 10)
        for tick in range(10, 40):
            run.writer.add_sample(tick / 20, tick, 1, 1, merge, is_early=True)
        run.commit()
        text = report(run.path)[0]
    assert "40 samples" in text and "The last 30 samples had not been unwound" in text


def test_every_pass_over_a_growing_recording_sees_the_same_samples(tmp_path):
    with Builder(tmp_path / "run.gdbprof") as run:
        merge = run.add([py("f")], 10)
        run.writer.add_sample(0.5, 10, 1, 1, merge, is_early=True)
        run.commit()
        profile = Profile([run.path], Display(), Selection())
        run.add([py("g")], 30)
        run.writer.drop_early(1)
        run.commit()
        assert [(row.label.name, row.own) for row in survey(profile).rows] == [("f", 11)]


@pytest.fixture
def starved(tmp_path):
    """`hog` keeps the GIL from a waiter for 2 s, and has no CPU for 1.5 s of those."""
    with Builder(tmp_path / "run.gdbprof") as run:
        run.add([py("hog")], 10, MAIN, HOLDING, traits=Trait.SAME_HOLD)
        run.add([py("hog"), WAITING_FOR_CPU], 30, MAIN, STARVED, traits=Trait.SAME_HOLD)
        run.add([py("waiter", 2)], 40, WORKER, WAITING, tick=0)
    return run.path


def test_waiting_for_a_cpu_is_a_state_in_every_view(starved):
    assert raw_counts(starved) == {"hog (app.py:1)": 40}
    text = report(starved)[0]
    assert re.search(r"2\.00 +75\.0% +100\.0% .* hog", text) and "[waiting" not in text
    assert re.search(r"CPU wait  line\n 50\.0% +2\.00 +12\.5% +37\.5%  hog", text)
    assert "which waited for a CPU 75%" in report(starved, "--contention")[0]
    assert "other threads, waiting for a CPU (CPU wait 75%)" in report(starved, "--stalls", "1")[0]
    assert "CPU wait" not in report(starved, "--cpu")[0]
    for flags in [], ["--threads"]:
        report(starved, "-o", starved.with_suffix(".svg"), *flags)
        graph = starved.with_suffix(".svg").read_text()
        assert "hog (app.py:1) (40 samples, 100.00%; CPU wait 75.00%)" in graph
    with open_recording(starved) as recording:
        (activity := Activity(recording, Selection())).update(Display())
        screen = "\n".join(map(str, Screen(activity, Display(), list).lines(20, False)))
    assert re.search(r"CPU wait  Function.*\n +100.00% .* 75.00%  hog", screen)


def test_frame_patterns_can_still_name_the_wait_for_a_cpu(starved):
    assert raw_counts(starved, "--frame", WAITING_FOR_CPU.name) == {"hog (app.py:1)": 30}
    assert raw_counts(starved, "--without-frame", WAITING_FOR_CPU.name) == {"hog (app.py:1)": 10}


def test_a_rotated_job_has_one_rank_for_each_run_and_one_time_axis(tmp_path):
    for rank, piece in ((rank, piece) for rank in range(3) for piece in range(2)):
        facts = {"rank": rank, "piece": piece + 1, "started": 1e9 + 5 * piece}
        with Builder(tmp_path / f"{rank}-{piece}.gdbprof", **facts) as run:
            thread = Thread(Process(100 + rank, f"python job.py --rank {rank}"), 1)
            name = "slow" if rank == 2 else "fast"
            run.add([py(name)], 100, thread, traits=Trait.IN_TURN | Trait.SAME_TURN * piece)
    found = document(tmp_path)
    assert found["header"]["duration"] == 10
    assert [(run["name"], run["seconds"]) for run in found["answer"]["job"]["runs"]] == [
        (f"rank {rank}", 10) for rank in range(3)
    ]
    assert [each["name"] for each in found["answer"]["job"]["stragglers"]] == ["rank 2"]
    stalls = document(tmp_path, "--stalls", "1", "--from", "6")["answer"]["stalls"]
    assert [stall["start"] for stall in stalls] == [pytest.approx(6, abs=0.05)] * 3


def test_a_thread_of_a_rotated_run_is_one_track_in_other_tools(tmp_path):
    for piece, name in enumerate("fg"):
        facts = {"piece": piece + 1, "started": 1e9 + 5 * piece}
        recording_of(tmp_path / f"{piece}.gdbprof", {(py("main"), py(name)): 100}, **facts)
    report(tmp_path, "-o", tmp_path / "out.json")
    (profile,) = json.loads((tmp_path / "out.json").read_text())["profiles"]
    assert (profile["name"], profile["weights"]) == ("MainThread (100)", [5, 5])
    report(tmp_path, "-o", tmp_path / "out.trace.json")
    events = json.loads((tmp_path / "out.trace.json").read_text())["traceEvents"]
    begun = [(e["name"].split()[0], e["ts"], e["tid"]) for e in events if e["ph"] == "B"]
    assert begun == [("main", 0, 100), ("f", 0, 100), ("g", 5_000_000, 100)]


def test_a_folder_of_two_programs_is_not_titled_with_one(tmp_path):
    for name in "ab":
        with Builder(tmp_path / f"{name}.gdbprof") as run:
            run.add([py("f")], thread=Thread(Process(1, f"python {name}.py"), 1))
    assert report(tmp_path)[0].startswith("python a.py and 1 other program (2 recordings)\n")


def keys(value):
    if isinstance(value, dict):
        for key, each in value.items():
            yield key
            yield from (
                () if key in ("labels", "idle_workers") and isinstance(each, dict) else keys(each)
            )
    elif isinstance(value, list):
        yield from (key for each in value for key in keys(each))


@pytest.mark.parametrize(
    ("question", "flags"),
    [
        ("summary", ""),
        ("table", "--by library"),
        ("mine", "--source"),
        ("callers", "--callers solve"),
        ("contention", "--contention"),
        ("stalls", "--stalls 0.1"),
        ("spans", "--spans"),
    ],
)
def test_each_question_has_json_whose_keys_the_manual_names(tmp_path, question, flags):
    for rank in range(2):
        mixed_run(tmp_path / f"{rank}.gdbprof", rank=rank)
    with Builder(tmp_path / "2.gdbprof", rank=2) as run:
        merge = run.add([py("hog")], 200, traits=Trait.IN_TURN | Trait.SAME_TURN)
        labelled = run.writer.status_id(HOLDING, spans=(Span((("route", "/"),), 0),))
        run.writer.add_sample(10, 200, 1, labelled, merge)
    found = document(tmp_path, *flags.split())
    assert (found["version"], found["question"]) == (1, question)
    assert set(keys(found)) - set(re.findall(r"`(\w+)`", MANUAL.read_text())) == set()


@pytest.mark.parametrize(
    "flags", ["--waits", "--every 1", "--memory --source", "--memory --by line"]
)
def test_the_manual_names_the_keys_for_waits_and_memory(flags):
    found = document(MANUAL.parents[1] / "tests/replay/recordings/format-3.gdbprof", *flags.split())
    for interval in found["answer"].get("intervals", ()):
        interval["threads"].clear()  # its keys are the names of states
    assert set(keys(found)) - set(re.findall(r"`(\w+)`", MANUAL.read_text())) == set()


def test_json_has_every_row_unless_it_is_limited(tmp_path):
    run = recording_of(tmp_path / "run.gdbprof", {(py(f"f{n}", n),): 1 for n in range(1, 41)})
    assert len(document(run)["answer"]["rows"]) == 40
    assert len(document(run, "--limit", "3")["answer"]["rows"]) == 3
    report(run, "--json", "-o", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == document(run)


def test_an_empty_selection_has_json_that_says_why(tmp_path):
    found = document(mixed_run(tmp_path / "run.gdbprof"), "--thread", "nobody")
    assert found["answer"]["rows"] == [] and "No sample passes" in found["header"]["why_empty"]


def test_names_stay_text_in_json_and_csv(tmp_path):
    names = [*HOSTILE_NAMES, "=1+1"]
    run = recording_of(tmp_path / "run.gdbprof", {(py(name),): 1 for name in names})
    assert {row["frame"]["name"] for row in document(run)["answer"]["rows"]} == set(names)
    report(run, "-o", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert len(rows) == len(names) and "'=1+1" in [row["frame.name"] for row in rows]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--json -f html", "two formats"),
        ("--json --disassemble f", "cannot show --disassemble"),
        ("--source -o x.csv", "cannot show --source"),
        ("-o x.xlsx", "no format that ends in .xlsx"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GdbprofError, match=message):
        report(mixed_run(tmp_path / "run.gdbprof"), *flags.split())
    assert [path.name for path in tmp_path.iterdir()] == ["run.gdbprof"]
