"""`gdbprof crosscheck` with the real py-spy, Austin and tachyon.

A run goes on until gdbprof has enough samples, however slow the machine is. Every bound on a
difference is six standard deviations at those counts.
"""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gdbprof.comparison.profiles import Clock, sum_totals
from gdbprof.comparison.readers.recorded import read_recording
from gdbprof.comparison.tally import effective_samples
from gdbprof.model.errors import GdbprofError
from tests.live import machine
from tests.live.builds import build
from tests.live.watching import wait_until

PROGRAMS = Path(__file__).parents[1] / "programs"
TOOLS = Path.home() / ".cache/gdbprof-tests"
AUSTIN = TOOLS / "austin/bin/austin"
PYTHON_FOR_AUSTIN = TOOLS / "austin/bin/python"
PYTHON_315 = TOOLS / "python-3.15/bin/python"
CROSSCHECK = [sys.executable, "-m", "gdbprof", "crosscheck", "-o", "run"]
ENOUGH = (
    600  # independent samples: a difference between two such sides has a deviation of 2.9 points
)
ROUGHLY = ["--rate=200", "--margin=25", "--tolerance=18"]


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


@pytest.fixture
def crosscheck_enough(tmp_path):
    """Ctrl-C ends both profilers, and they are still compared."""

    def crosscheck_enough(*arguments):
        command = [*CROSSCHECK, *ROUGHLY, "--duration=280", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=tmp_path, **pipes) as check:
            try:
                path = tmp_path / "run.gdbprof"
                wait_until(lambda: samples_in(path) >= ENOUGH or check.poll() is not None, 240)
            finally:
                check.send_signal(signal.SIGINT)
            printed = check.communicate()
        return subprocess.CompletedProcess(command, check.returncode, *printed)

    return crosscheck_enough


def samples_in(path):
    with contextlib.suppress(GdbprofError):
        return effective_samples(
            sum_totals(read_recording(path).clocks[Clock.RUNNING].totals.values())
        )
    return 0


def assert_alike(found, fewest):
    """The peer has at least `fewest` samples, and its shares differ from ours only by chance."""
    assert found["b"]["samples"] >= fewest
    deviation = math.sqrt(sum(0.25 / found[side]["effective_samples"] for side in "ab"))
    changes = [
        row[kind]["change"]["value"] for row in found["functions"] for kind in ("own", "total")
    ]
    assert max(map(abs, changes)) <= 6 * deviation, found["functions"]


def seen_by_both(found):
    rows = (row for row in found["functions"] if all(row["own"][side]["value"] for side in "ab"))
    return {row["function"]["name"].rpartition(".")[2] for row in rows}


def test_py_spy_agrees_on_plain_python(crosscheck_enough, running, tmp_path):
    result = crosscheck_enough("--with=py-spy", running("plain"))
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
    crosscheck_enough, running, peer, engine, in_turns
):
    flags = "--with", peer, "--engine", engine, "--native", "--json"
    found = json.loads(crosscheck_enough(*flags, running("mixed")).stdout)
    assert_alike(found, fewest=30 if peer == "gdb" else 100)
    assert ("a fault there would not show" in found["notes"][1]) == (peer == "gdb")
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
def test_a_peer_sees_the_same_functions(crosscheck_enough, running, flags, python):
    found = json.loads(crosscheck_enough(*flags, "--json", running("mixed", python)).stdout)
    assert_alike(found, fewest=200)
    assert seen_by_both(found) >= {"in_c", "heavy"}
    assert found["peer"]["turns"] == 0
    assert Path(found["b"]["path"]).name.startswith("run.")


def test_a_command_is_found_behind_its_wrapper_and_keeps_out_of_the_json(crosscheck, program):
    wrapper = ["sh", "-c", '"$@"; exit 7', "sh"]
    result = crosscheck(
        "--with=py-spy",
        "--margin=60",
        "--tolerance=50",
        "--json",
        "--",
        *wrapper,
        *program("plain"),
        "4",
    )
    found = json.loads(result.stdout)
    assert result.stderr == "ready\n"
    assert result.returncode == {"agree": 0, "too-few-samples": 4}[found["verdict"]]
    assert "heavy" in seen_by_both(found)
    assert "The program ended with status 7." in found["notes"]


def test_a_cython_function_is_compared_whatever_py_spy_calls_it(crosscheck_enough, start):
    script = "$PYTHON -m cython -3 cy.pyx; gcc -O2 -g -shared -fPIC $INCLUDE cy.c -o cy.so"
    folder = build(script, "cy.pyx", packages=["Cython==3.1.4"])
    target = start("native/run_cy.py", folder, gives_way=False)
    result = crosscheck_enough("--with=py-spy", "--native", "--json", f"--pid={target.pid}")
    hottest = json.loads(result.stdout)["functions"][0]
    assert hottest["function"] == {"name": "spin", "file": "cy.pyx", "native": True}
    assert min(hottest["own"][side]["value"] for side in "ab") > 0.9


@pytest.mark.extended
def test_austin_4(crosscheck_enough, running):
    flags = "--with=austin", f"--peer-path={machine.austin_4()}"
    found = json.loads(crosscheck_enough(*flags, "--json", running("mixed")).stdout)
    assert_alike(found, fewest=200)
    assert found["peer"]["version"] == "4.0.0" and seen_by_both(found) >= {"in_c", "heavy"}


@pytest.mark.extended
@pytest.mark.parametrize(
    ("package", "words"),
    [
        ("pyinstrument", "-r pyisession -o theirs"),
        ("pyinstrument", "-r html -o theirs"),
        ("pyinstrument", "-r json -o theirs"),
        ("scalene", "run --cpu-only -o theirs"),
    ],
)
def test_a_profiler_inside_the_program_is_compared_with_the_same_run(
    gdbprof, program, tmp_path, package, words
):
    python, script, *arguments = program("mixed", machine.python())
    command = [python, "-m", package, *words.split(), script, *["---"] * (package == "scalene")]
    variables = {**os.environ, "PYTHONPATH": str(machine.packages(python, package))}
    record = "record", "--no-native", "--idle", "-r", 200, "-o", "run.gdbprof", "--"
    assert gdbprof(*record, *command, *arguments, 15, env=variables).returncode == 0
    (theirs,) = tmp_path.glob("theirs*")
    found = json.loads(gdbprof("compare", "--json", "run.gdbprof", theirs).stdout)
    assert_alike(found, fewest=200)
    assert seen_by_both(found) >= {"in_c", "heavy", "light"}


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
