"""`diff` leads with the run times, and with the code that gained or lost the most seconds."""

import json

import pytest
from click.testing import CliRunner

from gdbprof.cli.main import gdbprof
from gdbprof.comparison.diff_lines import line_moves
from gdbprof.model.errors import GdbprofError
from gdbprof.model.samples import Gil, Status
from tests import profiles
from tests.recordings import ASLEEP, Builder, py, recording_of

INSTALLED = "/usr/lib/python3.11/site-packages/tool/{}.py".format


def diff(*arguments):
    done = CliRunner().invoke(gdbprof, ["diff", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0
    return done.stdout


def change(*arguments):
    return json.loads(diff("--json", *arguments))["change"]


def runs(folder, *sides):
    paths = folder / "before.gdbprof", folder / "after.gdbprof"
    return [recording_of(p, side, exit_code=0) for p, side in zip(paths, sides, strict=True)]


def leading(found):
    rows = (row for row in found["functions"] if row["significant"] and not row["passes_on"])
    return [row["function"]["name"] for row in rows]


def test_a_program_that_is_slower_throughout_has_changed(tmp_path):
    sides = ({(py("parse"),): 100 * n, (py("render", 2),): 300 * n} for n in (1, 3))
    lines = diff(*runs(tmp_path, *sides)).splitlines()
    assert lines[0] == "The run took 20.00 s before and 60.00 s after: 3.0 times as long."
    assert lines[4].split() == ["15.00", "45.00", "+30.00*", "render", "(app.py)"]


def test_the_same_program_has_not(tmp_path):
    sides = ({(py("parse"),): 400 + n, (py("render", 2),): 400 - n} for n in (0, 25))
    assert "No function changed by more than the noise" in diff(*runs(tmp_path, *sides))


def test_the_call_that_was_removed_leads_its_callers_and_untouched_code(tmp_path):
    trunk = [py(f"layer{n}", file=INSTALLED("core")) for n in range(60)]
    output = [py(name, len(name), INSTALLED("log")) for name in ("write_output", "info", "print")]
    untouched = (*trunk, py("parse", file=INSTALLED("parser")))
    paths = runs(tmp_path, {untouched: 1100, (*trunk, *output): 2000}, {untouched: 1150})
    assert sorted(leading(change(*paths))) == ["print", "write_output"]
    assert "2.7 times as fast" in diff(*paths)
    (mine,) = change("--mine", "tool/log", *paths)["mine"]
    assert (mine["function"]["name"], mine["before"], mine["after"]) == ("print", 100, 0)


def test_of_functions_that_call_each_other_one_is_named(tmp_path):
    cycle = (py("main"), py("even"), py("odd"), py("even"), py("odd"))
    assert leading(change(*runs(tmp_path, {cycle: 100}, {cycle: 900}))) == ["odd"]


def test_namesakes_stay_apart_across_two_checkouts(tmp_path):
    sides = (
        {(py("index", file=f"/{root}/{app}/views.py"),): n for app, n in counts.items()}
        for root, counts in [("a", {"blog": 300, "shop": 300}), ("b", {"blog": 300, "shop": 900})]
    )
    (mine,) = change(*runs(tmp_path, *sides))["mine"]
    assert (mine["function"]["file"], mine["before"], mine["after"]) == ("shop/views.py", 15, 45)


def test_a_script_under_a_new_name_is_the_same_script(tmp_path):
    sides = ({(py("work", file=f"/srv/{f}.py"),): n} for f, n in [("old", 200), ("new", 600)])
    (mine,) = change(*runs(tmp_path, *sides))["mine"]
    assert (mine["function"]["file"], mine["before"], mine["after"]) == ("new.py", 10, 30)


@pytest.mark.parametrize("has_source", [True, False])
def test_lines_are_matched_only_where_the_source_proves_it(tmp_path, has_source):
    texts = "def work():\n    load()\n", "def work():\n    check()\n    load()\n"
    for name, text, counts in zip("ab", texts, [{2: 1000}, {2: 400, 3: 1000}], strict=True):
        with Builder(tmp_path / name) as run:
            if has_source:
                run.keep("/srv/app.py", text)
            for line, count in counts.items():
                run.add([py("work", line)], count)
    lines = [
        tuple(line.values()) for line in change(tmp_path / "a", tmp_path / "b")["mine"][0]["lines"]
    ]
    unmatched = [(2, None, 50, None, ""), (None, 3, None, 50, ""), (None, 2, None, 20, "")]
    assert lines == ([(None, 2, 0, 20, "check()")] if has_source else unmatched)


def test_a_line_that_was_edited_in_place_is_the_same_line():
    assert line_moves(["a", "b", "c", "d"], ["x", "a", "B", "c"]) == {1: 2, 2: 3, 3: 4}


def test_a_busy_machine_and_a_longer_sleep_are_named_as_causes(tmp_path):
    extras = {"quiet": None, "busy": Status(gil=Gil.HELD, waits_for_cpu=True), "slept": ASLEEP}
    for name, status in extras.items():
        with Builder(tmp_path / name, exit_code=0) as run:
            run.add([py("work")], 400)
            if status:
                run.add([py("work")], 400, status=status)
    quiet, busy, slept = (tmp_path / name for name in extras)
    assert "waited for a CPU for 0.00 s before and 20.00 s after" in diff(quiet, busy)
    assert diff("--cpu", quiet, busy).startswith("The time on a CPU was 20.00 s before and 20.00")
    assert "record both runs with --idle" in diff(quiet, slept)


def test_files_without_seconds_are_compared_by_share(tmp_path):
    for name, count in ("a", 500), ("b", 1500):
        stacks = {(profiles.MAIN, profiles.PARSE): count, (profiles.MAIN, profiles.RENDER): 500}
        (tmp_path / name).write_bytes(profiles.py_spy_raw(stacks))
    assert "50.0%     75.0%     +25.0*" in diff(tmp_path / "a", tmp_path / "b")
    with pytest.raises(GdbprofError, match="does not say when its threads waited for a CPU"):
        diff("--cpu", tmp_path / "a", tmp_path / "b")
