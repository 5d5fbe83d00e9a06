import os
import pty
import re
import resource
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdbprof.analysis.display import Display, Label
from gdbprof.analysis.selection import Selection
from gdbprof.analysis.tables import tabulate, wilson
from gdbprof.analysis.tree import CallTree
from gdbprof.cli.views.summary import print_summary
from gdbprof.model.errors import CannotWrite, GdbprofError
from gdbprof.model.frames import Frame, Kind
from gdbprof.model.samples import Gil, Process, Status, Thread
from tests.recordings import (
    ASLEEP,
    HOLDING,
    MAIN,
    PROCESS,
    WAITING,
    WORKER,
    Builder,
    mixed_run,
    py,
    raw_counts,
    report,
)

REPORT = [sys.executable, "-m", "gdbprof", "report"]


@pytest.fixture
def run(tmp_path):
    return mixed_run(tmp_path / "run.gdbprof")


def row(table, name):
    """Own share, own samples and total share."""
    cells = next(line for line in table.splitlines() if line.endswith(name))[10:].split()
    return cells[0], cells[2], cells[4]


def test_tables_by_function_line_and_library(run):
    assert row(report(run)[0], "load (app.py)") == ("20.0%", "40", "20.0%")
    assert row(report(run)[0], "c_solve (ext.c)") == ("0.0%", "0", "58.0%")
    assert row(report(run, "--by", "line", "-F")[0], "load (app.py:11)") == ("5.0%", "10", "5.0%")
    assert row(report(run, "--by", "library")[0], "ext.so") == ("18.0%", "36", "58.0%")
    assert row(report(run, "-F")[0], "load (app.py:9)") == ("20.0%", "40", "20.0%")
    top = report(run, "--sort", "total", "--limit", "1")[0].splitlines()[-2:]
    assert top[0].endswith("main (app.py)") and "more" in top[1]


@given(st.dictionaries(st.text("abc", min_size=1, max_size=6), st.integers(1, 9), max_size=8))
def test_a_recursive_function_counts_once_in_a_sample(stacks):
    tree = CallTree()
    counts = {
        tree.add(Label(Kind.PYTHON, name, "a.py", line % 2) for line, name in enumerate(stack)): n
        for stack, n in stacks.items()
    }
    assert {row.label.name: (row.own, row.total) for row in tabulate(tree, counts)} == {
        name: (
            sum(n for stack, n in stacks.items() if stack[-1] == name),
            sum(n for stack, n in stacks.items() if name in stack),
        )
        for name in "".join(stacks)
    }


def test_wilson_intervals():
    assert wilson(50, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert (wilson(20, 20)[1], wilson(0, 0)) == (1, (0, 1))


@pytest.mark.parametrize(
    ("options", "samples"),
    [
        ("", 200),
        ("--idle", 320),
        ("-g", 160),
        ("--gil-wait", 20),
        ("-g --gil-wait", 180),
        ("--thread 101", 40),
        ("--thread 10", 0),
        ("--thread work --thread Main", 200),
        ("--from 2 --to 3", 20),
        ("--frame c_solve", 116),
        ("--frame c_solve --without-frame kernel", 80),
        ("--without-frame ^main", 40),
        ("--frame app.py:11", 10),
    ],
)
def test_filters(run, options, samples):
    assert sum(raw_counts(run, *options.split()).values()) == samples


def test_an_idle_recording_shows_its_sleepers_unless_told_not_to(tmp_path):
    run = mixed_run(tmp_path / "run.gdbprof", idle=True)
    assert sum(raw_counts(run).values()) == 320
    assert sum(raw_counts(run, "--no-idle").values()) == 200


def test_asking_for_what_a_recording_lacks_is_answered(tmp_path):
    run = mixed_run(tmp_path / "run.gdbprof", native=False)
    assert report(run)[1] == ""
    assert "made without --idle" in report(run, "--idle")[1]
    assert "made with --no-native" in report(run, "-n")[1]
    assert "No sample passes" in report(run, "--frame", "nowhere", "-o", tmp_path / "x.svg")[1]
    with Builder(run) as free_threaded:
        free_threaded.add([py("f")], status=Status(gil=Gil.ABSENT))
    assert "free-threaded build, with no GIL" in report(run, "--contention")[0]


def test_waiting_is_charged_to_the_holder_of_that_tick_in_that_process(tmp_path):
    second, elsewhere = Thread(PROCESS, 102, "worker-2"), Thread(Process(200, "other"), 200)
    with Builder(tmp_path / "run.gdbprof") as run:
        run.add([py("alone")], 50, MAIN, HOLDING, tick=0)
        run.add([py("hog")], 10, MAIN, HOLDING, tick=50)
        run.add([py("brief")], 4, MAIN, HOLDING, tick=60)
        run.add([py("wait")], 15, WORKER, WAITING, tick=50)
        run.add([py("wait")], 10, second, WAITING, tick=50)
        run.add([py("innocent")], 70, elsewhere, HOLDING, tick=0)
    assert raw_counts(run.path, "--contention", "--nolineno") == {
        "[GIL held by MainThread];hog (app.py)": 20,
        "[GIL held by MainThread];brief (app.py)": 4,
        "[GIL changing hands, or its holder not sampled]": 1,
    }
    assert sum(raw_counts(run.path, "--contention", "--thread", "worker-2").values()) == 10
    text = report(run.path, "--contention")[0]
    assert re.search(r"waited 1.25 s.*1.00 s  80.0%.*hog.*0.20 s.*brief", text, re.S)


def test_a_holder_in_native_code_is_one_row_whatever_its_line(tmp_path):
    with Builder(tmp_path / "run.gdbprof") as run:
        for line in 1, 2:
            match = Frame(Kind.NATIVE, "match", "sre.c", line, library="libre.so")
            run.add([py("hog"), match], 5, MAIN, HOLDING, tick=5 * (line - 1))
        run.add([py("wait")], 10, WORKER, WAITING, tick=0)
    assert re.search(r"100.0%.*\n +match \(sre.c\)\n", report(run.path, "--contention")[0])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--frame (", "not a regular expression"),
        ("--from 3 --to 1", "is empty or negative"),
        ("--from nan", "is empty or negative"),
        ("--contention -g", "Leave out --gil"),
        ("--by line -o x.svg", "apply only to tables"),
        ("-o /dev/null/x.svg", "Not a directory. A part of that path is a file"),
        ("-o /dev/full", "No space left on device. Free some space"),
    ],
)
def test_bad_options_are_refused(run, options, words):
    with pytest.raises(GdbprofError, match=words):
        report(run, *options.split())


@pytest.mark.parametrize("format", ["raw", "table"])
def test_no_recording_is_overwritten(run, tmp_path, format):
    other, link = mixed_run(tmp_path / "other.gdbprof"), tmp_path / "link.txt"
    link.symlink_to(run)
    for output in run, link, other:
        before = output.read_bytes()
        with pytest.raises(GdbprofError, match="overwrite the recording"):
            report(run, "-f", format, "-o", output)
        assert output.read_bytes() == before


def test_a_failed_write_keeps_the_earlier_file_and_leaves_no_other(run, tmp_path):
    output = tmp_path / "page.html"
    output.write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(CannotWrite):
            report(run, "-o", output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert output.read_text() == "earlier"
    assert set(tmp_path.iterdir()) == {run, output}


def test_stdout_is_appended_to_and_stderr_stays_quiet(run, tmp_path):
    log = tmp_path / "log"
    log.write_text("before\n")
    with log.open("a") as out:
        command = [*REPORT, run, "-f", "raw", "-o", "/dev/stdout"]
        assert subprocess.run(command, stdout=out, stderr=subprocess.PIPE, check=True).stderr == b""
    assert log.read_text().startswith("before\nmain (app.py:30);")


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(run, no_color, coloured):
    ours, theirs = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([*REPORT, run, "--limit", "2"], stdout=theirs, env=environment, check=True)
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured
    os.close(ours)
    os.close(theirs)


def summary(path, capsys):
    print_summary(path, None, "raw", Display(), Selection())
    return capsys.readouterr().err


def test_the_summary_gives_the_health_of_a_run(tmp_path, capsys):
    run = mixed_run(tmp_path / "run.gdbprof", missed=40, exit_code=-11, notes=("Mind \x1b this.",))
    text = summary(run, capsys)
    for words in (
        "200 samples in 8.0 s at 16 Hz",
        "20 Hz was not held",
        f"196 exact, 0 ordered, 4 partial (why: gdbprof explain {run})",
        "0.50 ms a sample",
        "waited for the GIL 9.1%",
        "40.0%   40.0%  callback (app.py)",
        "killed by SIGSEGV",
        r"Mind \x1b this.",
    ):
        assert words in text


def test_the_summary_of_a_sleeping_program_points_to_idle(tmp_path, capsys):
    with Builder(tmp_path / "run.gdbprof") as run:
        run.add([py("nap")], 5, status=ASLEEP)
    assert "Record with --idle" in summary(run.path, capsys)
