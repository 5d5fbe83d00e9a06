"""A program is followed through its start, exec, fork and exit."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from gdbprof.linux import proc
from tests.live.machine import PROGRAMS, python
from tests.live.profiles import Profile
from tests.live.watching import (
    GDBPROF,
    descendants_named,
    has_ended,
    release,
    wait_for_stacks,
    wait_until,
)


def stages(*words, version="3.11"):
    return [python(version), "-B", PROGRAMS / "stages.py", *words]


@pytest.fixture
def run(spawn, tmp_path):
    """`gdbprof record` in the background, and the path of its recording."""

    def run(*arguments, **options):
        argv = [*GDBPROF, "record", "-r", "50", "-o", "out.txt", *arguments]
        return spawn(argv, **options), tmp_path / "out.gdbprof"

    return run


@pytest.mark.parametrize("engine", ["perf", "ptrace", "gdb"])
@pytest.mark.parametrize(("step", "version"), [("exec", "3.11"), ("thread-exec", "3.13")])
def test_sampling_goes_on_after_exec(run, tmp_path, step, version, engine):
    second = stages("second", "exit", "7", version=version)
    profiler, recording = run("--engine", engine, "--", *stages("first", step, *second))
    for stage in "first", "second":
        wait_for_stacks(recording, stage, count=5)
        release(tmp_path, stage)
    assert profiler.wait() == 7
    profile = Profile(recording)
    assert not profile.matching("first", "second")
    for stage, expected in ("first", "3.11"), ("second", version):
        for stack in profile.stacks_with(stage):
            assert stack.holds("main", "work", rf"{stage} \({stage}.py:\d\)")
            assert stack.sample.thread.process.python.startswith(expected)
            assert f"stages.py {stage}" in stack.sample.thread.process.command
    assert len({stack.sample.thread.process.pid for stack in profile.stacks}) == 1
    assert profile.facts.exit_code == 7


def test_an_exec_that_swallows_gdbs_interrupt_does_not_end_the_sampling(run, tmp_path):
    names = "first", "second", "third", "fourth"
    command = [word for name in names for word in stages(name, "slow-exec")]
    command[-1:] = "exit", "7"
    profiler, recording = run("--engine", "gdb", "--no-native", "--", *command)
    for name in names:
        wait_for_stacks(recording, name)
        release(tmp_path, name)
    assert profiler.wait() == 7


SEIZE_DURING_EXEC = """
import contextlib, os, sys
from gdbprof.linux import ptrace
from tests.live.watching import has_ended, wait_until

pid, bystander, caller = map(int, sys.argv[1:])
interrupter = ptrace.Interrupter()
interrupter.interrupt(pid, bystander)
os.write(1, b"exec\\n")
wait_until(lambda: has_ended(bystander))
with contextlib.suppress(ProcessLookupError):
    interrupter.interrupt(pid, caller)
assert wait_until(ptrace.next_stop).tid == pid
"""


def test_a_thread_seized_in_an_exec_neither_blocks_it_nor_gets_lost(start):
    target = start("reborn.py")
    tids = [target.stdout.readline().decode().strip() for _ in range(2)]
    argv = [sys.executable, "-c", SEIZE_DURING_EXEC, str(target.pid), *tids]
    subprocess.run(argv, stdout=target.stdin, cwd=PROGRAMS.parent.parent, timeout=90, check=True)
    assert target.communicate(b"alive\n")[0] == b"alive\n"


def test_after_exec_into_no_python_samples_are_native(run, tmp_path):
    shell = ["sh", "-c", "until [ -e shell.go ]; do :; done; exit 3"]
    release(tmp_path, "first")
    profiler, recording = run("--", *stages("first", "exec", *shell))

    def in_shell():
        stacks = wait_for_stacks(recording).stacks
        return [s for s in stacks if s.sample.thread.process.command.startswith("sh -c until")]

    stacks = wait_until(lambda: len(found := in_shell()) > 5 and found)
    release(tmp_path, "shell")
    assert profiler.wait() == 3
    for stack in stacks:
        assert not stack.sample.thread.process.python
        assert not any(
            "python" in frame.library or frame.kind == "python" for frame in stack.sample.stack
        )


def test_python_is_found_behind_a_wrapper_that_forks_it(run, tmp_path):
    inner = stages("wrapped", "run", *stages("grandchild", "exit", "0"))
    profiler, recording = run("--", "env", "sh", "-c", '"$@"; exit 5', "sh", *inner)
    wait_for_stacks(recording, "wrapped")
    release(tmp_path, "wrapped")
    assert profiler.stdout.readline() == profiler.stdout.readline() == b"ready\n"
    ticks = Profile(recording).facts.ticks
    wait_until(lambda: Profile(recording).facts.ticks > ticks + 40)
    release(tmp_path, "grandchild")
    assert profiler.wait() == 5
    assert not Profile(recording).matching("grandchild")  # Python's children need -s


def test_children_of_every_kind_share_one_unwinder(run, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # with a full cache, no gdb would start
    methods = "fork", "spawn", "forkserver"
    release(tmp_path, "parent")
    profiler, recording = run("-s", "--", *stages("parent", "children", *methods))
    for method in methods:
        wait_for_stacks(recording, "work", method)
    assert len(descendants_named(profiler.pid, "gdb")) == 1
    release(tmp_path, *methods)
    assert profiler.wait() == 0
    profile = Profile(recording)
    assert all(stack.holds("main", "work") for stack in profile.stacks_with("work", "fork"))
    assert not profile.matching(r"main \(stages.py:\d+\)", "work", "spawn")
    lines = (tmp_path / "out.txt").read_text().splitlines()
    assert all(line.startswith("process ") for line in lines)


@pytest.mark.parametrize("mode", ["launch", "pid"])
def test_a_daemon_is_followed_after_its_parents_have_gone(run, spawn, tmp_path, mode):
    program = stages("parent", "daemon", "daemon")
    if mode == "pid":
        target = spawn(program)
        target.stdout.readline()
    profiler, recording = run("-s", *(["--", *program] if mode == "launch" else ["-p", target.pid]))
    try:
        wait_for_stacks(recording, "parent")
        release(tmp_path, "parent")
        wait_for_stacks(recording, "daemonise", "daemon", count=30)
    finally:
        release(tmp_path, "daemon")
    assert profiler.wait() == 0


def test_present_children_of_a_launcher_are_followed(spawn, record, gdbprof):
    shell = spawn(["sh", "-c", '"$@"; true', "sh", *stages("worker", "exit", "0")])
    shell.stdout.readline()
    (worker,) = proc.descendants(shell.pid)
    refusal = gdbprof("record", "-p", shell.pid)
    assert refusal.returncode == 1
    assert "is not a Python process" in refusal.stderr
    assert f"{worker} (" in refusal.stderr
    stacks = record(shell, ["worker"], subprocesses=True).stacks_with("worker")
    assert {stack.sample.thread.process.pid for stack in stacks} == {worker}


def test_threads_and_processes_that_vanish_are_no_errors(start, record):
    profile = record(start("restless.py"), ["churn"], 300, rate=400, subprocesses=True, idle=True)
    churning = profile.stacks_with("churn")
    assert all(stack.holds("<module>", "churn") for stack in churning if stack.is_exact)
    assert sum(stack.is_exact for stack in churning) >= 0.9 * len(churning)
    assert len({stack.sample.thread.tid for stack in profile.stacks}) > 5
    assert [note for note in profile.warnings if "slept over" not in note] == []


def test_a_crash_is_noted_and_becomes_the_exit_status(run, tmp_path):
    release(tmp_path, "doomed")
    profiler, recording = run("--", *stages("doomed", "kill", signal.SIGUSR1.value))
    assert profiler.wait() == 128 + signal.SIGUSR1
    assert Profile(recording).facts.exit_code == -signal.SIGUSR1


def test_the_crash_of_a_process_that_is_not_our_child_is_noted(run, start, tmp_path):
    target = start("stages.py", "doomed", "kill", signal.SIGUSR1.value)
    profiler, recording = run("-p", target.pid)
    wait_for_stacks(recording, "doomed")
    release(tmp_path, "doomed")
    assert profiler.wait() == 0
    assert target.wait() == -signal.SIGUSR1
    assert Profile(recording).facts.exit_code == -signal.SIGUSR1


SELF_PORTRAIT = """
grep -E '^(SigIgn|SigBlk|NSpgid|NSsid|Umask)' /proc/self/status; ls /proc/self/fd
env | sort; ulimit -n; nice; cat
"""


def test_a_command_inherits_what_it_would_from_the_shell(tmp_path):
    def portrait(*prefix):
        script = "trap '' HUP USR2; ulimit -S -n 500; exec 7</dev/null; \"$@\""
        return subprocess.run(
            ["sh", "-c", script, "sh", *prefix, "sh", "-c", SELF_PORTRAIT],
            env={"PATH": os.environ["PATH"], "ODD": "a=b\nc"},
            input=b"typed",
            capture_output=True,
            check=True,
            cwd=tmp_path,
        ).stdout

    assert portrait(*GDBPROF, "record", "--") == portrait()


COUNT_INTERRUPTS = """
import json, os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
senders = [signal.sigwaitinfo([signal.SIGINT]).si_pid]
sys.stdin.readline()
senders += [1] * len(signal.sigpending())
open("seen.json", "w").write(json.dumps([senders, os.tcgetpgrp(0) == os.getpgrp()]))
sys.exit(9)
"""


def test_ctrl_c_reaches_the_command_once(spawn, tmp_path):
    ours, theirs = pty.openpty()
    take_terminal = "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0)"
    take_terminal += "; os.execv(sys.argv[1], sys.argv[1:])"
    command = [*GDBPROF, "record", "-io", "out.txt", "--", sys.executable, "-c", COUNT_INTERRUPTS]
    profiler = spawn([sys.executable, "-c", take_terminal, *command], stdin=theirs, stderr=theirs)
    os.close(theirs)
    with open(ours, "r+b", buffering=0) as terminal:
        assert profiler.stdout.readline() == b"ready\n"
        wait_for_stacks(tmp_path / "out.gdbprof")
        terminal.write(b"\x03")
        wait_until((tmp_path / "out.txt").exists)
        terminal.write(b"\n")
        assert profiler.wait() == 9
    assert json.loads((tmp_path / "seen.json").read_text()) == [[0], True]  # from the kernel


def test_a_command_is_left_to_finish_when_the_duration_is_over(run, tmp_path):
    profiler, recording = run("-d", "0.5", "--", *stages("slow", "exit", "4"))
    wait_until((tmp_path / "out.txt").exists)
    assert Profile(recording).facts.complete
    assert not has_ended(profiler.pid)
    release(tmp_path, "slow")
    assert profiler.wait() == 4
