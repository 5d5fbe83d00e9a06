"""`gdbprof crosscheck` with the real py-spy, Austin and tachyon.

The margin and the tolerance are so wide that chance cannot reach them in these short runs.
"""

import contextlib
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gdbprof.model.errors import GdbprofError
from gdbprof.recording.reader import open_recording

PROGRAMS = Path(__file__).parents[1] / "programs"
TOOLS = Path.home() / ".cache/gdbprof-tests"
AUSTIN = TOOLS / "austin/bin/austin"
PYTHON_FOR_AUSTIN = TOOLS / "austin/bin/python"
PYTHON_315 = TOOLS / "python-3.15/bin/python"
CROSSCHECK = [sys.executable, "-m", "gdbprof", "crosscheck", "-o", "run"]
ROUGHLY = ["--rate=200", "--margin=45", "--tolerance=30"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    library = tmp_path_factory.mktemp("crosschecked") / "crosschecked.so"
    flags = ["-O1", "-g", "-shared", "-fPIC", "-pthread"]
    subprocess.run(["cc", *flags, PROGRAMS / "crosschecked.c", "-o", library], check=True)
    return lambda kind, python=sys.executable: [python, PROGRAMS / "crosschecked.py", kind, library]


@pytest.fixture
def running(program):
    with contextlib.ExitStack() as targets:

        def running(*what):
            target = targets.enter_context(subprocess.Popen(program(*what), stdout=subprocess.PIPE))
            targets.callback(target.kill)
            assert target.stdout.readline() == b"ready\n"
            return f"--pid={target.pid}"

        yield running


@pytest.fixture
def crosscheck(tmp_path):
    def crosscheck(*arguments, **how):
        command = [*CROSSCHECK, *ROUGHLY, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **how)

    return crosscheck


def seen_by_both(found):
    rows = (row for row in found["functions"] if all(row["own"][side]["value"] for side in "ab"))
    return {row["function"]["name"].rpartition(".")[2] for row in rows}


def test_py_spy_agrees_on_plain_python(crosscheck, running, tmp_path):
    result = crosscheck("--with=py-spy", "--duration=3", running("plain"))
    assert (result.returncode, result.stderr) == (0, "")
    assert "Verdict: agree." in result.stdout
    assert "at the same time" in result.stdout
    assert "of its own" in result.stdout
    again = [*CROSSCHECK[:3], "compare", *ROUGHLY[1:], "run.gdbprof", "run.py-spy.txt"]
    assert subprocess.run(again, cwd=tmp_path, capture_output=True).returncode == 0


def test_py_spy_misses_a_thread_that_never_touches_python(crosscheck, running):
    result = crosscheck("--with=py-spy", "--duration=2", running("native"))
    assert result.returncode == 3
    assert "py-spy misses crunch (crosschecked.c)" in result.stdout
    assert "gdbprof explain run.gdbprof" in result.stdout


@pytest.mark.parametrize(
    ("peer", "engine", "in_turns"),
    [("py-spy", "ptrace", True), ("py-spy", "perf", False), ("gdb", "perf", False)],
)
def test_a_peer_that_stops_threads_takes_turns_if_we_do_too(
    crosscheck, running, peer, engine, in_turns
):
    flags = "--with", peer, "--engine", engine, "--native", "--duration=5", "--json"
    found = json.loads(crosscheck(*flags, running("mixed")).stdout)
    assert found["verdict"] != "disagree"
    assert seen_by_both(found) >= {"crunch", "heavy"}
    assert bool(found["peer"]["turns"]) == ("took turns" in found["notes"][0]) == in_turns


@pytest.mark.parametrize(
    ("flags", "python"),
    [
        pytest.param(
            ["--with=austin", f"--peer-path={AUSTIN}"], PYTHON_FOR_AUSTIN, marks=pytest.mark.x86_64
        ),
        pytest.param(
            ["--with=austin", f"--peer-path={AUSTIN}", "--idle"],
            PYTHON_FOR_AUSTIN,
            marks=pytest.mark.x86_64,
        ),
        (["--with=tachyon"], PYTHON_315),
    ],
    ids=["austin", "austin-wall", "tachyon"],
)
def test_a_peer_sees_the_same_functions(crosscheck, running, flags, python):
    result = crosscheck(*flags, "--duration=2", "--json", running("mixed", python))
    found = json.loads(result.stdout)
    assert found["verdict"] != "disagree"
    assert seen_by_both(found) >= {"in_c", "heavy"}
    assert found["peer"]["turns"] == 0
    assert Path(found["b"]["path"]).name.startswith("run.")


def test_a_command_is_found_behind_its_wrapper_and_keeps_out_of_the_json(crosscheck, program):
    wrapper = ["sh", "-c", '"$@"; exit 7', "sh"]
    result = crosscheck("--with=py-spy", "--json", "--", *wrapper, *program("plain"), "4")
    found = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (0, "ready\n")
    assert "heavy" in seen_by_both(found)
    assert "The program ended with status 7." in found["notes"]


def samples_in(path):
    with contextlib.suppress(GdbprofError), open_recording(path) as recording:
        return recording.sample_count
    return 0


def test_ctrl_c_ends_both_and_still_compares(running, tmp_path):
    command = [*CROSSCHECK, *ROUGHLY, "--with=py-spy", "-d600", "--json", running("plain")]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as check:
        while samples_in(tmp_path / "run.gdbprof") < 500 and check.poll() is None:
            time.sleep(0.05)
        check.send_signal(signal.SIGINT)
        found = json.load(check.stdout)
    assert "heavy" in seen_by_both(found)


@pytest.mark.parametrize(
    ("flags", "python", "words"),
    [
        pytest.param(
            ["--with=austin", f"--peer-path={AUSTIN}"],
            PYTHON_315,
            "and the program runs 3.15",
            marks=pytest.mark.x86_64,
        ),
        (["--with=tachyon"], PYTHON_FOR_AUSTIN, "came with Python 3.15"),
        (["--with=tachyon", f"--peer-path={PYTHON_FOR_AUSTIN}"], PYTHON_315, "its own version"),
    ],
)
def test_a_peer_that_cannot_read_the_interpreter_is_refused(
    crosscheck, running, flags, python, words
):
    result = crosscheck(*flags, running("plain", python))
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (None, "austin is not on PATH"),
        ("echo austin 2.1.0", "is austin 2.1.0, and crosscheck needs 3.6 or later"),
        ("echo 'GLIBC_2.38 not found'; exit 1", "says 'GLIBC_2.38 not found'"),
        ('[ "$1" = --version ] && echo austin 9.0 || echo no luck', "It said:\n  no luck"),
    ],
)
def test_a_missing_old_or_broken_peer_gets_a_message(crosscheck, running, tmp_path, script, words):
    if script:
        (tmp_path / "austin").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "austin").chmod(0o755)
    how = {} if script else {"env": {"PATH": str(tmp_path)}}
    flags = ["--peer-path=./austin"] if script else []
    result = crosscheck("--with=austin", *flags, running("plain"), **how)
    assert (result.returncode, result.stdout) == (1, "")
    assert words in result.stderr
