"""Fatal signals, caught while recording and read from cores."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys

import pytest

import gdbprof as library
from gdbprof.linux import proc
from tests.live import machine
from tests.live.watching import (
    GDBPROF,
    answers,
    descendants_named,
    is_untouched,
    wait_for_stacks,
    wait_until,
)
from tests.recordings import report

FAULT = r'"worker" got signal 11 .*SIGSEGV, in walk \(hanging.c:39\), at address 0x10'
STACK = r"walk \(hanging.c:39\)\n +n=0x10 .*fault \(hanging.c:45\).*handle \(crashing.py:10\)"
# Launches a command as the probe does for --on-crash. It gets a signal, or 0, before its exec.
LAUNCHER = """
import os, sys
from gdbprof.engines.launch import StartedCommand, launch
from gdbprof.linux import ptrace
def seize(pid, tid):
    assert not ptrace.Interrupter(stays=True).seize(pid, tid)
    os.kill(pid, int(sys.argv[1]))
started = StartedCommand(sys.argv[2:], None)
pid, _ = launch(started.command, (), print, seize)
while not started.wait(0.01):
    ptrace.next_stop(pid)
print("ended with", started.exit_code)
"""


@pytest.fixture(scope="session")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    return machine.compile_library("hanging.c", folder / "libhanging.so", "-O0")


@pytest.fixture
def crash(gdbprof, faulty):
    def crash(function, *flags, python=()):
        command = [machine.python(), *python, machine.PROGRAMS / "crashing.py", faulty, function]
        return gdbprof(
            "record", "--on-crash", *flags, "-o", "run.gdbprof", "--", *command, input="\n"
        )

    return crash


@pytest.mark.parametrize("engine", ["auto", "ptrace"])
def test_a_fault_has_its_stack_and_the_target_dies_of_it(crash, tmp_path, engine):
    done = crash("fault", "--engine", engine)
    assert (done.returncode, done.stdout) == (128 + signal.SIGSEGV, "ready 200\n")
    assert re.search(FAULT + ": nothing is mapped there.\n  The instruction: \\w+", done.stderr)
    assert re.search(STACK, done.stderr, re.S) and "SECRET" not in done.stderr
    kept = report(tmp_path / "run.gdbprof", "--crash")[0]
    assert re.search(FAULT, kept) and '"MainThread"' in kept and "n=0x10" not in kept
    with library.open_recording(tmp_path / "run.gdbprof") as recording:
        assert [each.crash.address for each in recording.crashes()] == [0x10]


def test_its_own_handler_runs_and_values_stay_out_of_the_recording(crash, tmp_path):
    done = crash("fault", "--locals", python=["-X", "faulthandler"])
    assert done.returncode == 128 + signal.SIGSEGV and "Fatal Python error" in done.stderr
    assert re.search(FAULT, done.stderr) and re.search(STACK, done.stderr, re.S)
    assert all(text in done.stderr for text in ('"SECRET"', "total=3", "name = 'fault'"))
    assert b"SECRET" not in (tmp_path / "run.gdbprof").read_bytes()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("overflow", "in overflow .*: the stack has overflowed"),
        ("gives_up", "SIGABRT, in gives_up"),
    ],
)
def test_other_deaths(crash, function, words):
    assert re.search(words + r".*handle \(crashing.py", crash(function).stderr, re.S)


@pytest.mark.parametrize("is_script", [False, True])
@pytest.mark.parametrize("bit", [0, stat.S_ISUID, stat.S_ISGID])
def test_a_command_is_seized_before_its_exec_unless_it_is_set_id(spawn, tmp_path, bit, is_script):
    program, script = tmp_path / "cat", tmp_path / "script"
    shutil.copy(shutil.which("cat"), program)
    script.write_text("#! ./cat -u\n")
    program.chmod(0o755 | bit)
    script.chmod(0o755)
    command = script if is_script else program, "/proc/self/status"
    launcher = spawn([sys.executable, "-c", LAUNCHER, 0, *command])
    status, _ = launcher.communicate(timeout=90)
    assert f"TracerPid:\t{0 if bit else launcher.pid}\n".encode() in status


def test_a_signal_between_the_seizure_and_the_exec_is_passed_on(spawn):
    launcher = spawn([sys.executable, "-c", LAUNCHER, int(signal.SIGUSR1), "true"])
    assert launcher.communicate(timeout=90)[0] == b"ended with %d\n" % -signal.SIGUSR1


@pytest.mark.parametrize("ending", ["duration", "kill"])
def test_a_watched_target_can_be_stopped_and_is_left_as_it_was(start, spawn, tmp_path, ending):
    target = start("restless.py")
    profiler = spawn([*GDBPROF, "record", "--on-crash", "-io", "run.gdbprof", "-p", target.pid])
    wait_for_stacks(tmp_path / "run.gdbprof")
    assert answers(target) and not is_untouched(target.pid)
    target.send_signal(signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(target.pid, os.WUNTRACED)[1])
    target.send_signal(signal.SIGCONT)
    assert answers(target)
    for probe in descendants_named(profiler.pid, "gdbprof-probe") * (ending == "kill"):
        os.kill(probe, signal.SIGKILL)
    profiler.send_signal(signal.SIGKILL if ending == "kill" else signal.SIGTERM)
    wait_until(lambda: is_untouched(target.pid))
    assert answers(target) and proc.stat(target.pid).state != "T"


@pytest.fixture
def core(faulty, tmp_path):
    """gdb makes it, since the kernel may be set to send cores elsewhere."""

    def core(filter_bits):
        command = [machine.python(), machine.PROGRAMS / "crashing.py", faulty, "fault"]
        script = ["handle SIGUSR1 nostop noprint", "run", "gcore core", "kill"]
        gdb = ["gdb", "-nx", "-batch", *(f"-ex={line}" for line in script), "--args", *command]
        setting = f'echo {filter_bits} > /proc/self/coredump_filter; exec "$@"'
        subprocess.run(
            ["sh", "-c", setting, "sh", *gdb], cwd=tmp_path, input=b"\n", capture_output=True
        )
        return tmp_path / "core"

    return core


def test_a_core_leads_with_its_crash_and_has_c_variables(core, gdbprof):
    path = core("0x33")
    printed = gdbprof("dump", "--core", path, "--locals").stdout
    assert re.search(FAULT, printed.splitlines()[0]) and re.search(STACK, printed, re.S)
    assert printed.index("Thread ", 10) < printed.index("MainThread") and '"SECRET"' in printed
    crash = json.loads(gdbprof("dump", "--core", path, "--json").stdout)["crash"]
    assert (crash["signal_name"], crash["address"]) == ("SIGSEGV", 0x10)


def test_a_core_without_elf_headers_needs_a_root(core, gdbprof):
    path = core("0x23")
    refused = gdbprof("dump", "--core", path)
    assert refused.returncode == 1 and "has no ELF headers" in refused.stderr
    assert re.search(STACK, gdbprof("dump", "--core", path, "--root", "/").stdout, re.S)
