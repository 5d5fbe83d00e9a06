"""`gdbprof record` as a user meets it: flags, files, endings and refusals."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from gdbprof.cli.main import COMMANDS
from gdbprof.version import VERSION
from tests.live.profiles import Profile
from tests.live.watching import GDBPROF, is_untouched, wait_for_stacks


@pytest.fixture
def target(start, layers):
    return start("deep.py", layers, 1, 1)


@pytest.mark.quick
def test_a_py_spy_command_line_works(gdbprof, target, tmp_path):
    flags = [
        "-r",
        "100",
        "-d",
        "1",
        "-f",
        "raw",
        "-o",
        "stacks",
        "-t",
        "-i",
        "-F",
        "-n",
        "--full-filenames",
    ]
    done = gdbprof("record", "-p", target.pid, *flags)
    assert (done.returncode, done.stdout) == (0, "")
    assert re.search(r"exact.*ordered.*partial", done.stderr)
    lines = (tmp_path / "stacks").read_text().splitlines()
    assert all(re.fullmatch(r"thread \(\d+\).* \d+", line) for line in lines)
    assert any(re.search(r";bottom \(/.*/deep.py:12\);", line) for line in lines)
    assert any(";_shutdown (" in line for line in lines)  # the first thread, asleep
    counted = sum(int(line.split()[-1]) for line in lines)
    profile = Profile(tmp_path / "stacks.gdbprof")
    assert counted == round(sum(s.sample.weight for s in profile.stacks) * profile.facts.rate)


def test_by_default_it_writes_speedscope_beside_a_recording(gdbprof, target, tmp_path):
    assert gdbprof("record", "--duration", "0.5", "--pid", target.pid).returncode == 0
    (recording,) = tmp_path.glob("*.gdbprof")
    assert Profile(recording).facts.rate == 20
    content = json.loads(recording.with_suffix(".speedscope.json").read_text())
    assert "bottom" in [frame["name"] for frame in content["shared"]["frames"]]


def test_without_native_frames_no_gdb_is_needed(gdbprof, target, tmp_path):
    flags = "--no-native", "--nolineno", "--gdb", "no-such-gdb"
    assert gdbprof("record", "-d", "0.5", "-o", "a.txt", "-p", target.pid, *flags).returncode == 0
    assert (
        ";descend (deep.py);py_bounce (deep.py);bottom (deep.py)"
        in (tmp_path / "a.txt").read_text()
    )


def test_a_rate_that_cannot_be_held_is_reported(gdbprof, start, layers, tmp_path):
    slow = start("deep.py", layers, 5000, 1)
    done = gdbprof(
        "record", "-r", "10000", "-d", "0.2", "--no-native", "-o", "a.txt", "-p", slow.pid
    )
    facts = Profile(tmp_path / "a.gdbprof").facts
    assert facts.missed > facts.ticks > 0
    assert re.search(r"not.*held", done.stderr)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, "exit"])
def test_every_ending_leaves_complete_files(spawn, target, tmp_path, ending):
    profiler = spawn([*GDBPROF, "record", "-o", "a.txt", "-p", target.pid])
    wait_for_stacks(tmp_path / "a.gdbprof", "c_leaf")
    target.kill() if ending == "exit" else profiler.send_signal(ending)
    assert profiler.wait() == 0
    assert Profile(tmp_path / "a.gdbprof").facts.complete
    assert "c_leaf" in (tmp_path / "a.txt").read_text()


def test_a_terminal_gets_a_progress_line(spawn, target):
    ours, theirs = os.openpty()
    env = {**os.environ, "TERM": "xterm"}
    profiler = spawn([*GDBPROF, "record", "-p", target.pid], stderr=theirs, env=env)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        drawn = b""
        while b"% exact" not in drawn:
            drawn += terminal.read(1000)
        profiler.terminate()
        assert profiler.wait() == 0
    assert b"Recording pid" in drawn


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["-r", "0"], 1, "rate of 0 samples a second is out of range"),
        (["-r", "nan"], 1, "is out of range"),
        (["-r", "1e9"], 1, "is out of range"),
        (["-d", "-1"], 2, "positive number of seconds"),
        (["-d", "soon"], 2, "positive number of seconds"),
        (["-f", "jpeg"], 2, "speedscope"),
        (["-o", "a.txt/b/c.txt"], 1, "Cannot write a.txt/b/c.txt: Not a directory"),
        (["-o", "."], 1, "is a folder"),
        (["--gdb", "no-such-gdb"], 1, "apt install gdb"),
        (["--gdb", "true"], 1, "does not behave like gdb"),
        (["--layout", "missing.json"], 1, "gdbprof layout"),
        (["--engine", "ptrace", "--kernel"], 1, "--kernel needs the perf engine"),
        (["--", "python"], 2, "not both"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(
    gdbprof, target, tmp_path, flags, status, message
):
    for name in "a.txt", "a.gdbprof":
        (tmp_path / name).write_text("earlier")
    done = gdbprof("record", "-p", target.pid, "-o", "a.txt", *flags)
    assert done.returncode == status
    assert message in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"] * 2
    assert is_untouched(target.pid)


def test_a_pid_or_command_that_is_not_there(gdbprof, target):
    (thread,) = set(os.listdir(f"/proc/{target.pid}/task")) - {str(target.pid)}
    for arguments, message in [
        (["-p", "99999999"], "There is no process 99999999"),
        (["-p", thread], f"Use --pid {target.pid}"),
        (["--", "no-such-program"], "Cannot run no-such-program: No such file"),
    ]:
        done = gdbprof("record", *arguments)
        assert done.returncode == 1
        assert message in done.stderr


def test_a_process_that_is_traced_names_its_tracer(gdbprof, spawn):
    program = "import os; print(os.getpid(), flush=True); input()"
    strace = spawn(["strace", "-o", "/dev/null", sys.executable, "-c", program])
    done = gdbprof("record", "--engine", "ptrace", "-p", int(strace.stdout.readline()))
    assert done.returncode == 1
    assert f"already traced by strace (pid {strace.pid})" in done.stderr


def test_without_permission_the_cause_is_named(gdbprof, spawn):
    undumpable = "import ctypes; ctypes.CDLL(None).prctl(4, 0); print(flush=True); input()"
    target = spawn([sys.executable, "-c", undumpable])
    target.stdout.readline()
    powerless = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    done = gdbprof("record", "-p", target.pid, prefix=powerless)
    assert done.returncode == 1
    assert re.search(r"No permission.*(CAP_SYS_PTRACE|ptrace_scope)", done.stderr)


def test_a_disk_that_fills_ends_the_run_with_what_was_stored(tmp_path):
    script = 'mount -t tmpfs -o size=200k none "$0" && "$@"; status=$?; cp "$0"/* .; exit $status'
    disk = tmp_path / "disk"
    disk.mkdir()
    # The profiler and its target must share a user namespace, so the command starts there.
    command = [*GDBPROF, "record", "-r", "500", "-i", "-o", disk / "a.txt", "--"]
    command += [sys.executable, "-c", WORK_WHILE_SAMPLED]
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, disk, *command],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (1, "unharmed\n")
    assert "disk is full" in done.stderr
    assert "Traceback" not in done.stderr
    assert not Profile(tmp_path / "a.gdbprof").facts.complete


WORK_WHILE_SAMPLED = """
import os
from gdbprof.linux import proc
probe = proc.stat(os.getppid()).parent
while os.path.exists(f"/proc/{probe}"):
    sorted(map(str, range(1000)))
print("unharmed")
"""


def test_help_version_and_completion(gdbprof):
    assert gdbprof("--version").stdout == f"gdbprof, version {VERSION}\n"
    for command in COMMANDS:
        assert f"  gdbprof {command}" in gdbprof(command, "--help").stdout.partition("Example")[2]
    asked = {"_GDBPROF_COMPLETE": "bash_complete", "COMP_WORDS": "gdbprof rec", "COMP_CWORD": "1"}
    assert gdbprof(env={**os.environ, **asked}).stdout == "plain,record\n"
