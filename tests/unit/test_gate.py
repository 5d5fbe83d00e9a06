"""The gate is about seconds, in one direction."""

import json
import random

import pytest
from click.testing import CliRunner

from gdbprof.cli.main import gdbprof
from gdbprof.comparison.gate import Gate, Run, least_growth
from gdbprof.model.errors import GdbprofError
from tests.recordings import py, recording_of


def run_of(path, parse, render, shift=0, name="render"):
    counts = {(py("parse", 5 + shift),): parse, (py(name, 7 + shift),): render}
    return recording_of(path.with_suffix(".gdbprof"), counts, rate=100)


def diff(*arguments):
    arguments = ["diff", "--fail-if-slower", *map(str, arguments)]
    return CliRunner().invoke(gdbprof, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("after", "flags", "status"),
    [
        ((800, 800), [], 3),
        ((120, 400), [], 0),
        ((480, 480), [], 0),
        ((120, 640), [], 0),
        ((120, 640), ["--frame", "render"], 3),
        ((800, 400), ["--frame", "render"], 0),
    ],
)
def test_only_growth_beyond_the_limit_fails(tmp_path, after, flags, status):
    runs = run_of(tmp_path / "a", 400, 400), run_of(tmp_path / "b", *after)
    assert diff("30%", *flags, *runs).exit_code == status


def test_the_function_that_grew_is_named_though_lines_have_moved(tmp_path):
    name = "<b>|@you"
    runs = run_of(tmp_path / "a", 400, 400, 0, name), run_of(tmp_path / "b", 400, 900, 3, name)
    (grown,) = json.loads(diff(10, "--json", *runs).stdout)["lines"]
    assert (grown["line"], grown["before"], grown["after"]) == (10, 4, 9)
    row = diff(10, "--markdown", *runs).stdout.splitlines()[-1]
    assert row.count("|") == 5 and "<" not in row and "@" not in row


def test_several_runs_bring_the_noise_between_them(tmp_path):
    for side, sizes in ("a", (500, 1000, 1500)), ("b", (800, 1300, 1800)):
        (tmp_path / side).mkdir()
        for size in sizes:
            run_of(tmp_path / side / str(size), size, size)
    assert diff(10, tmp_path / "a/1000.gdbprof", tmp_path / "b/1300.gdbprof").exit_code == 3
    done = diff(10, tmp_path / "a", tmp_path / "b/*.gdbprof")
    assert done.exit_code == 0 and done.stdout.startswith("Undecided.")
    with pytest.raises(GdbprofError, match="No recording has a frame like 'typo'"):
        diff(10, "--frame", "typo", tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize("runs", [2, 3, 8])
def test_false_alarms_stay_under_their_level_however_noisy_the_runs(runs):
    draw = random.Random(runs)

    def fails():
        sides = [[Run(draw.gauss(10, 2), 0) for _ in range(runs)] for _ in "ab"]
        return Gate("", *sides, 0.0, least_growth(*sides)).fails

    assert 0.03 < sum(fails() for _ in range(4000)) / 4000 < 0.06
