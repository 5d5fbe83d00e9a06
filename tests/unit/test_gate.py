"""The gate is about seconds, in one direction."""

import json
import math
import random

import pytest
from click.testing import CliRunner

from gdbprof.cli.main import gdbprof
from gdbprof.comparison.gate_statistics import Run, growth_of, pairs_of
from gdbprof.model.errors import GdbprofError
from tests.recordings import py, recording_of

TRIALS = 1000


def run_of(path, parse, render, shift=0, name="render", **facts):
    counts = {(py("parse", 5 + shift),): parse, (py(name, 7 + shift),): render}
    path.parent.mkdir(exist_ok=True)
    return recording_of(path.with_suffix(".gdbprof"), counts, rate=100, **facts)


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
        for size in sizes:
            run_of(tmp_path / side / str(size), size, size)
    assert diff(10, tmp_path / "a/1000.gdbprof", tmp_path / "b/1300.gdbprof").exit_code == 3
    done = diff(10, tmp_path / "a", tmp_path / "b/*.gdbprof")
    assert done.exit_code == 0 and done.stdout.startswith("Undecided.")
    assert "Alternate the two sides" in done.stdout and "more runs a side would" in done.stdout
    with pytest.raises(GdbprofError, match="No recording has a frame that matches 'typo'"):
        diff(10, "--frame", "typo", tmp_path / "a", tmp_path / "b")


def test_runs_that_alternate_are_compared_pair_by_pair(tmp_path):
    for turn, (old, new) in enumerate([(500, 640), (1000, 1240), (1500, 1870)]):
        run_of(tmp_path / f"a/{turn}", old, old, started=1000 + 100 * turn, exit_code=0)
        run_of(tmp_path / f"b/{turn}", new, new, started=1050 + 100 * turn, exit_code=turn)
    done = diff(10, "--json", tmp_path / "a", tmp_path / "b")
    found = json.loads(done.stdout)
    assert (done.exit_code, found["paired"], found["more_runs"]) == (3, True, 0)
    assert 0.2 < found["change"]["low"] < 0.25 < found["change"]["high"] < 0.3
    assert "failed in 2 of the 3 runs after" in found["warnings"][0]


@pytest.mark.parametrize(
    ("order", "pairs"), [("ababab", 3), ("abbaab", 3), ("aaabbb", 0), ("ababa", 0), ("abaabb", 0)]
)
def test_pairs_are_neighbours_in_time(order, pairs):
    sides = ([Run(1, 0, at) for at, each in enumerate(order) if each == side] for side in "ab")
    assert len(pairs_of(*sides)) == pairs


def test_a_frame_that_is_new_has_grown():
    before, after = ([Run(s, 1e-4, 2 * n + s) for n in range(3)] for s in (0, 1))
    growth = growth_of(before, after)
    assert growth.exceeds(0.1) and growth.change is growth.bounds is None


def simulated(draw, pairs, factor, drift=0.15, noise=0.08, order="ab"):
    """A machine whose speed wanders from pair to pair, and also differs by chance in each run."""
    sides, speed = {"a": [], "b": []}, 0.0
    for pair in range(pairs):
        speed += draw.gauss(0, drift)
        for side, runs in sides.items():
            seconds = math.exp(speed + draw.gauss(0, noise)) * (factor if side == "b" else 1)
            started = 2 * pair + (side == "b") * (1 if order == "ab" else 2 * pairs)
            runs.append(Run(seconds, 0, started))
    return growth_of(*sides.values())


def failure_rate(limit, *arguments, **machine):
    draw = random.Random(1)
    return (
        sum(simulated(draw, *arguments, **machine).exceeds(limit) for _ in range(TRIALS)) / TRIALS
    )


def test_pairs_catch_a_quarter_more_work_on_a_drifting_machine():
    assert failure_rate(0.1, 8, 1.25) > 0.95
    assert failure_rate(0.1, 8, 1.0) < 0.02
    assert failure_rate(0.1, 8, 1.25, order="aabb") < 0.85


def test_the_manuals_ten_pairs_suffice_at_the_scatter_that_was_measured():
    noise = 0.21 / math.sqrt(2)
    assert failure_rate(0.1, 10, 1.25, noise=noise) > 0.85
    assert failure_rate(0.1, 10, 1.0, noise=noise) < 0.055


@pytest.mark.parametrize(("pairs", "order"), [(2, "ab"), (3, "ab"), (8, "ab"), (5, "aabb")])
def test_false_alarms_stay_at_their_level_however_noisy_the_runs(pairs, order):
    assert 0.03 < failure_rate(0.0, pairs, 1.0, drift=0, noise=0.2, order=order) < 0.07


def test_the_runs_that_are_advised_mostly_decide():
    draw, decided = random.Random(2), []
    while len(decided) < 300:
        growth = simulated(draw, 4, 1.25, noise=0.2)
        if growth.is_over(0.1) and (more := growth.more_runs(0.1)):
            decided.append(simulated(draw, 4 + more, 1.25, noise=0.2).exceeds(0.1))
    assert sum(decided) / len(decided) > 0.7
