"""`gdbprof doctor`, and the gdbs that it and `record` accept."""

import os
import re

import pytest

from gdbprof.doctor import Severity, permission
from tests.live import machine
from tests.live.binaries import assert_sandwich


def test_a_machine_that_is_ready(gdbprof):
    done = gdbprof("doctor")
    assert done.returncode == 0
    assert re.search(r"ok +gdb .* is gdb \d+\.\d+", done.stdout)


def test_a_process_s_interpreter_and_what_its_libraries_lack(start, gdbprof, tmp_path):
    flags = "-s", "-fno-asynchronous-unwind-tables", "-Wl,--no-ld-generated-unwind-info"
    library = machine.compile_library("layers.c", tmp_path / "libbare.so", *flags)
    done = gdbprof("doctor", "--pid", start("sandwich.py", library, python="3.13").pid)
    assert done.returncode == 0
    assert re.search(r"ok +interpreter +Python 3\.13", done.stdout)
    assert re.search(r"ok +layout +From _Py_DebugOffsets, checked", done.stdout)
    assert re.search(r"warning +unwind data .*libbare\.so.*\n +Fix: Compile", done.stdout)
    assert re.search(r"warning +symbols .*libbare\.so.*\n +Fix: .*--debug-dir", done.stdout)


def test_a_process_that_is_not_python_or_not_there(spawn, gdbprof):
    target = spawn(["cat"])
    done = gdbprof("doctor", "--pid", target.pid)
    assert done.returncode == 1
    assert re.search(r"problem +interpreter .* is not a Python process.*\n +Fix: ", done.stdout)
    assert "There is no process" in gdbprof("doctor", "--pid", 2**22 + 1).stdout


@pytest.mark.parametrize(
    ("scope", "capable", "severity", "fix"),
    [
        (None, False, Severity.OK, ""),
        (1, False, Severity.WARNING, "ptrace_scope=0"),
        (2, False, Severity.PROBLEM, "SYS_PTRACE"),
        (2, True, Severity.OK, ""),
        (3, True, Severity.PROBLEM, "reboot"),
    ],
)
def test_each_setting_of_yama(scope, capable, severity, fix):
    finding = permission(scope, capable)
    assert finding.severity is severity
    assert fix in finding.fix


@pytest.mark.parametrize("gdb", [pytest.param("gdb-10", marks=pytest.mark.x86_64), "gdb-newest"])
def test_the_oldest_and_the_newest_gdb(start, record, layers, gdb):
    target = start("sandwich.py", layers)
    profile = record(target, ["c_inlined"], gdb=str(machine.TOOLS / gdb / "bin/gdb"))
    assert_sandwich(profile)
    assert profile.matching(r"c_middle \(layers.c:13\)", r"c_inlined \(layers.c:5\)")


@pytest.mark.parametrize(
    ("gdb", "message"),
    [
        pytest.param(
            machine.TOOLS / "gdb-9/bin/gdb",
            "is gdb 9.2; gdbprof needs 10 or later",
            marks=pytest.mark.x86_64,
        ),
        (machine.TOOLS / "gdb-minimal/usr/bin/gdb", "needs gdb's Python"),
        ("true", "does not behave like gdb"),
        ("no-such-gdb", "There is no program"),
    ],
    ids=["old", "without python", "no gdb", "missing"],
)
def test_a_gdb_that_will_not_do(gdbprof, gdb, message):
    done = gdbprof("doctor", "--gdb", gdb)
    assert done.returncode == 1
    assert message in done.stdout
    assert "Fix: Install gdb" in done.stdout


def test_without_gdb_the_command_that_is_named_is_all_it_takes(gdbprof, tmp_path):
    data = tmp_path / "data"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/micromamba").symlink_to(machine.conda_client())
    environment = {**os.environ, "PATH": str(tmp_path / "bin"), "XDG_DATA_HOME": str(data)}
    said = " ".join(gdbprof("doctor", env=environment).stdout.split())
    assert f"`micromamba create -y -p {data}/gdbprof/gdb -c conda-forge gdb`" in said
    (data / "gdbprof").mkdir(parents=True)
    (data / "gdbprof/gdb").symlink_to(machine.TOOLS / "gdb-newest")  # made by that command
    environment["PATH"] = os.environ["PATH"]  # it comes before the system's, which may be too old
    assert f"{data}/gdbprof/gdb/bin/gdb is gdb" in gdbprof("doctor", env=environment).stdout
