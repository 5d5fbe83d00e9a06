"""Where output goes: planted names, missing locks, dead streams, and secrets in a command."""

import os
import stat
import sys

import pytest

from tests.live import machine
from tests.live.profiles import Profile
from tests.recordings import py, recording_of

NOBODY = 65534
BUSY = sys.executable, "-c", "import time; time.sleep(0.5)"


@pytest.fixture
def run(tmp_path):
    recording_of(path := tmp_path / "run.gdbprof", {(py("main"),): 5})
    return path


@pytest.fixture
def as_root():
    if os.geteuid():
        pytest.skip("only root can make another user's files")


@pytest.mark.parametrize("hops", [0, 1])
def test_another_users_link_is_replaced_and_not_followed(as_root, gdbprof, run, tmp_path, hops):
    (private := tmp_path / "private").write_text("secret")
    (planted := tmp_path / "planted.svg").symlink_to(private)
    os.lchown(planted, NOBODY, NOBODY)
    (own := tmp_path / "own.svg").symlink_to(planted)
    assert "another user's" in gdbprof("report", run, "--log", [planted, own][hops]).stderr
    assert gdbprof("report", run, "-o", [planted, own][hops]).returncode == 0
    assert private.read_text() == "secret" and "<svg" in own.read_text()


def test_another_users_file_passes_no_mode_on_and_their_pipe_gets_nothing(as_root, gdbprof, run):
    (planted := run.with_name("a.svg")).touch()
    planted.chmod(0o666)
    os.mkfifo(pipe := run.with_name("b.svg"))
    for each in planted, pipe:
        os.chown(each, NOBODY, NOBODY)
    assert gdbprof("report", run, "-o", planted, umask=0o077).returncode == 0
    assert (stat.S_IMODE(planted.stat().st_mode), planted.stat().st_uid) == (0o600, 0)
    assert "another user's pipe" in gdbprof("report", run, "-o", pipe).stderr


def test_a_file_system_without_locks(gdbprof, tmp_path):
    shim = machine.compile_library("no_locks.c", tmp_path / "no_locks.so")
    env = {**os.environ, "LD_PRELOAD": str(shim)}
    done = gdbprof("record", "--idle", "--no-native", "-o", "run.txt", "--", *BUSY, env=env)
    assert done.returncode == 0, done.stderr
    assert "<module>" in gdbprof("report", "run.gdbprof", env=env).stdout


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
@pytest.mark.parametrize("command", ["report run.gdbprof", "explain run.gdbprof", "gdbinit"])
def test_a_dead_stdout_gets_a_message(gdbprof, run, command, redirection):
    done = gdbprof(*command.split(), prefix=("sh", "-c", f'exec "$@" {redirection}', "sh"))
    assert done.returncode == 1 and done.stderr.startswith("Error: Cannot write")


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_a_dead_stderr_leaves_the_commands_status(gdbprof, redirection):
    shell = "sh", "-c", f'exec "$@" {redirection}', "sh"
    program = "import time; time.sleep(0.5); raise SystemExit(7)"
    flags = "--no-native", "-d", 0.1, "-o", "a.out"
    assert (
        gdbprof("record", *flags, "--", sys.executable, "-c", program, prefix=shell).returncode == 7
    )


def test_an_ending_that_promises_another_format_is_refused(gdbprof, run):
    refused = gdbprof("report", run, "-o", "a.png")
    assert refused.returncode == 1 and "no format that ends in .png" in refused.stderr
    assert "no format ends in .out" in gdbprof("report", run, "-o", "a.out").stderr
    assert "Warning" not in gdbprof("report", run, "-o", "a.png", "-f", "raw").stderr


def test_redact_keeps_arguments_out(start, gdbprof, layers, tmp_path):
    target = start("sandwich.py", layers, "--password=hunter2")
    flags = "--no-native", "-d", 0.3, "-p", target.pid
    gdbprof("record", "--redact", "-o", "safe.html", *flags)
    gdbprof("record", "-o", "open.gdbprof", *flags)
    assert Profile(tmp_path / "safe.gdbprof").stacks[0].sample.thread.process.command.endswith("d]")
    assert not any(b"hunter2" in each.read_bytes() for each in tmp_path.glob("safe.*"))
    for format in "html", "flamegraph", "chrometrace", "table":
        asked = "report", "open.gdbprof", "-f", format, "-o", "-"
        assert "hunter2" in gdbprof(*asked).stdout
        assert "hunter2" not in gdbprof(*asked, "--redact").stdout
    assert "hunter2" not in gdbprof("dump", "--redact", "--no-native", "-p", target.pid).stdout
