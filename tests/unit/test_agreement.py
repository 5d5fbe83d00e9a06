"""Every view gives the true figures of random recordings under random filters."""

import csv
import json
import re
from collections import Counter

import pytest

from gdbprof.analysis.display import Display
from gdbprof.analysis.selection import Selection
from gdbprof.cli.views.summary import print_summary
from tests.random_runs import Case
from tests.recordings import report


@pytest.fixture(scope="module", params=range(12))
def case(request, tmp_path_factory):
    return Case(tmp_path_factory.mktemp("runs"), request.param)


def printed(case, *flags):
    return report(*case.paths, *case.flags, *flags)[0]


def exactly(value):
    return pytest.approx(value, abs=1e-5)


def as_printed(value, step):
    return pytest.approx(value, abs=step / 2 + 1e-9)


def percentages(text):
    return [float(each) / 100 for each in re.findall(r"([\d.]+)%", text)]


def name_of(frame):
    return f"{frame['name']} ({frame['file']})"


def test_the_json_is_true(case):
    document = json.loads(printed(case, "--json"))
    header, answer = document["header"], document["answer"]
    assert header["samples"] == len(case.selected) > 0
    assert header["seconds"] == exactly(case.seconds)
    assert header["duration"] == exactly(case.duration)
    assert header["cpu_wait"] == exactly(case.cpu_wait())
    assert header["unsampled"] < 0.3  # a range may end inside a tick of the largest weight
    functions = case.functions()
    assert {name_of(row["frame"]) for row in answer["rows"]} == set(functions)
    for row in answer["rows"]:
        true = functions[name_of(row["frame"])]
        assert row["frame"]["mine"] == row["frame"]["path"].startswith("/srv/")
        for measure in "own", "total":
            assert row[measure]["seconds"] == exactly(true[measure])
            assert row[measure]["share"] == exactly(true[measure] / case.seconds)
            assert row[measure]["cpu_wait"] == exactly(true[f"{measure} wait"] / case.seconds)
    lines, whole = case.my_lines(), answer["mine"]["seconds"]
    assert whole == exactly(sum(each["seconds"] for each in lines.values()))
    assert len(answer["mine"]["lines"]) == len(lines)
    for line in answer["mine"]["lines"]:
        true = lines["{file}:{line}".format(**line["frame"])]
        assert line["seconds"] == exactly(true["seconds"])
        assert sum(line["split"].values()) == exactly(line["share"])
        for state in "cpu_wait", "gil_wait":
            assert line["split"][state] == exactly(true[state] / whole)


@pytest.mark.parametrize(("sort", "other"), [("own", "total"), ("total", "own")])
def test_the_table_is_true(case, sort, other):
    text, functions = printed(case, "--sort", sort), case.functions()
    assert f"{len(case.selected):,} samples in {case.duration:.1f} s" in text
    rows = text.partition("range  function\n")[2].partition("\n\n")[0].splitlines()
    assert len(rows) == len(functions)
    for row in rows:
        true = functions[" ".join(row.split()[-2:])]
        seconds = [true[sort], *[true[f"{sort} wait"]] * ("CPU wait" in text), true[other]]
        assert percentages(row) == [as_printed(each / case.seconds, 0.001) for each in seconds]
        assert float(row[10:].split()[3]) == as_printed(true[sort], 0.01)
    assert [percentages(row)[0] for row in rows] == sorted(percentages(r)[0] for r in rows)[::-1]


def test_my_lines_are_true(case):
    rows = re.findall(r"^ *\S+% +(\S+) .*\((\S+:\d+)\)", printed(case, "--by", "mine"), re.M)
    assert {place: float(seconds) for seconds, place in rows} == {
        place: as_printed(true["seconds"], 0.01) for place, true in case.my_lines().items()
    }


def test_other_formats_are_true(case):
    own = {name: true["own"] for name, true in case.functions().items() if true["own"]}
    rows = csv.DictReader(printed(case, "-f", "csv").splitlines())
    found = {f"{row['frame.name']} ({row['frame.file']})": row for row in rows}
    assert {name: float(found[name]["own.seconds"]) for name in own} == exactly(own)
    report(*case.paths, *case.flags, "--nolineno", "-o", raw := case.paths[0].with_suffix(".txt"))
    weights = Counter()
    for line in raw.read_text().splitlines():
        stack, _, weight = line.rpartition(" ")
        weights[stack.rpartition(";")[2]] += int(weight)
    assert {name: case.seconds * n / weights.total() for name, n in weights.items()} == exactly(own)


def test_callers_and_labels_are_true(case):
    name, true = max(case.functions().items(), key=lambda pair: pair[1]["total"])
    (function,) = json.loads(printed(case, "--callers", name, "--json"))["answer"]["functions"]
    assert function["seconds"] == exactly(true["total"])
    assert function["cpu_wait"] == exactly(true["total wait"] / case.seconds)
    for label in json.loads(printed(case, "--spans", "--json"))["answer"]["labels"]:
        samples = [each for each in case.selected if each.route == label["labels"]["route"]]
        # Two threads that are in one span at one tick count once.
        ticks = {(s.recording, s.thread.process, s.time): s.seconds for s in samples}
        assert label["seconds"] == exactly(sum(ticks.values()))


@pytest.mark.parametrize("seed", range(0, 72, 12))  # those with one recording and no filter
def test_the_summary_is_true(tmp_path, capsys, seed):
    case = Case(tmp_path, seed)
    state = {"--idle": "idle", "--cpu": "cpu", "--gil": "gil"}.get(case.state)
    print_summary(*case.paths, None, "raw", Display(), Selection(**{state: True} if state else {}))
    mine, _, hottest = capsys.readouterr().err.partition("Hottest")
    for seconds, place in (found := re.findall(r"^ +\S+% +(\S+) .*\((\S+:\d+)\)", mine, re.M)):
        assert float(seconds) == as_printed(case.my_lines()[place]["seconds"], 0.01)
    for figures, name in (rows := re.findall(r"^ +([\d.% ]+)  (\w+ \(\S+\))$", hottest, re.M)):
        true = case.functions()[name]
        seconds = [true["own"], *[true["own wait"]] * ("CPU wait" in hottest), true["total"]]
        assert percentages(figures) == [as_printed(each / case.seconds, 0.001) for each in seconds]
    assert found and rows
