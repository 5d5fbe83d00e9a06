"""A crash is told by its first fatal signal, and a watched process dies as it would have."""

import json
import os
import re
import signal
import subprocess

import pytest

import gdbprof as library
from gdbprof.linux import proc
from gdbprof.output.crashes import headline
from tests.live import machine
from tests.live.watching import GDBPROF, wait_for_stacks

STORE = r"SIGSEGV, in store \(faults.c:\d+\), at address 0x10: nothing is mapped there"
OVERFLOW = r"SIGSEGV, in descend_by_\w+ \S+, at address \w+: the stack has overflowed\."
NO_CODE = r"SIGSEGV, in {} \(faults.c:\d+\), at address {}: it has jumped to where no code is\."
# For each scene of faults.py: the end of the headline, and the signal of which the process dies.
SCENES = {
    "store+": (STORE + r"\.", signal.SIGSEGV),
    "in_handler": (r"SIGSEGV, in guilty \S+, at address 0x1234: nothing .*", signal.SIGSEGV),
    "in_handler+": (r"SIGSEGV, in guilty \S+, at address 0x1234: nothing .*", signal.SIGSEGV),
    "cut_file+": (r"SIGBUS, in .*, at address \w+: a mapped file has been cut .*", signal.SIGBUS),
    "sent+": (r"SIGSEGV, in (?!.*at address).*: sent by process \d+\.", signal.SIGSEGV),
    "thread_overflow+": ('"worker" .*' + OVERFLOW, signal.SIGSEGV),
    "large_overflow+": (OVERFLOW, signal.SIGSEGV),
    "large_frames": (OVERFLOW, signal.SIGSEGV),
    "large_frames+": (OVERFLOW, signal.SIGSEGV),
    "raised_later": (STORE + r"\.", signal.SIGSEGV),
    "told_to_process": ('"worker" .*' + STORE + r"\.", signal.SIGSEGV),
    "handler_aborts": (STORE + r"; the process then died of SIGABRT\.", signal.SIGABRT),
    "aborts+": (r"SIGABRT, in gives_up \(faults.c:\d+\)\.", signal.SIGABRT),
    "survived": (r"SIGSEGV, in signal_raise_signal\w* \S+\.", signal.SIGSEGV),
    "null_call": (NO_CODE.format("call", "0x0"), signal.SIGSEGV),
    "call_into_data+": (NO_CODE.format("call", r"\w+"), signal.SIGSEGV),
    "wild_jump": (NO_CODE.format("call_by_jump", "0x43210"), signal.SIGSEGV),
}
APART = "unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    return machine.compile_library("faults.c", folder / "f.so", "-fno-stack-clash-protection")


@pytest.fixture
def play(gdbprof, faults, tmp_path):
    """Each scene's crash, and the exit code of its process."""

    def play(scenes, *flags):
        command = [machine.python(), machine.PROGRAMS / "faults.py", faults, *scenes]
        done = gdbprof("record", "--on-crash", "-s", *flags, "-o", "run.gdbprof", "--", *command)
        assert done.returncode == 0, done.stderr
        with library.open_recording(tmp_path / "run.gdbprof") as recording:
            crashes = {each.crash.pid: each for each in recording.crashes()}
        ended = map(str.split, done.stdout.splitlines())
        assert len(crashes) == len(scenes), re.findall("^Note.*", done.stderr, re.M)
        return {scene: (crashes[int(pid)], int(code)) for scene, pid, code in ended}

    return play


def test_the_first_fatal_signal_is_reported_with_its_own_cause_address_and_frame(play):
    played = play(SCENES)
    told = {scene: (headline(dump), code) for scene, (dump, code) in played.items()}
    wrong = {
        scene: told[scene]
        for scene, (words, number) in SCENES.items()
        if not re.search(words + "$", told[scene][0]) or told[scene][1] != -number
    }
    assert not wrong
    for scene in "null_call", "call_into_data+", "wild_jump", "large_frames", "large_frames+":
        (thread,) = played[scene][0].threads
        names = [frame.name for frame in thread.stack]
        assert thread.quality == "exact"
        assert names.index("_start") < names.index(scene.rstrip("+")) < names.index("ffi_call")


def test_the_cause_needs_no_native_frames(play):
    played = play(["store+", "sent+", "survived"], "--no-native")
    crashes = {scene: dump.crash for scene, (dump, _) in played.items()}
    assert (crashes["store+"].address, crashes["store+"].cause) == (16, "nothing is mapped there")
    assert crashes["sent+"].address is None and crashes["sent+"].cause.startswith("sent by")
    assert (crashes["survived"].address, crashes["survived"].cause) == (None, "")


@pytest.mark.extended
@pytest.mark.timeout(600)
def test_an_overflow_of_a_huge_stack_is_reported(gdbprof, faults):
    command = [machine.python(), machine.PROGRAMS / "faults.py", faults, "huge_overflow"]
    flags = "--on-crash", "-r", 1, "-o", "run.gdbprof"
    done = gdbprof("record", *flags, "--", *command, input="\n", timeout=500)
    assert done.returncode == 128 + signal.SIGSEGV and "The probe was lost" not in done.stderr
    assert re.search(r"the stack has overflowed.*\n    dive \(faults.py", done.stderr, re.S)


@pytest.mark.parametrize(
    ("scene", "signals", "words"),
    [
        ("null_store+", 2, {"place": "store", "address": 0}),
        pytest.param("in_handler", 1, {"place": "guilty"}, marks=pytest.mark.extended),
        ("sent+", 2, {"address": None, "instruction": ""}),
        pytest.param("null_call", 1, {"place": "call", "address": 0}, marks=pytest.mark.extended),
    ],
)
def test_a_core_is_told_by_its_first_signal_too(gdbprof, faults, tmp_path, scene, signals, words):
    command = [machine.python(), machine.PROGRAMS / "faults.py", faults, scene]
    script = ["run", *["continue"] * (signals - 1), "gcore core", "kill"]
    gdb = ["gdb", "-nx", "--readnever", "-batch", *(f"-ex={line}" for line in script)]
    subprocess.run([*gdb, "--args", *command], cwd=tmp_path, input=b"\n", capture_output=True)
    crash = json.loads(gdbprof("dump", "--core", "core", "--json").stdout)["crash"]
    crash["place"] = crash["place"].partition(" ")[0]
    if machine.CPU != "x86_64" and scene == "null_store+":  # nothing tells zero from no fault
        words = {"address": None}
    assert {key: crash[key] for key in words} == words


@pytest.mark.parametrize(
    ("way", "scene", "words"),
    [
        ("--on-crash", "store+", "SIGSEGV, at address 0x10: nothing is mapped there"),
        pytest.param("--on-crash", "aborts", "SIGABRT, in gives_up", marks=pytest.mark.extended),
        ("--engine=gdb", "store+", ""),
        ("--remote", "store", ""),
    ],
)
def test_a_containers_first_process_dies_of_its_fault(
    start, spawn, faults, tmp_path, way, scene, words
):
    outer = start("faults.py", faults, scene, prefix=APART)
    (pid,) = proc.descendants(outer.pid)
    flags = [way, "-p", pid]
    if way == "--remote":
        flags = [way, f"| gdbserver --attach - {pid}", "--root", "/"]
    argv = [*GDBPROF, "record", "-io", "run.gdbprof", *flags]
    argv += ["--no-native"] * (scene != "aborts")
    profiler = spawn(argv, stderr=subprocess.PIPE, text=True)
    wait_for_stacks(tmp_path / "run.gdbprof", "<module>")
    assert proc.status(pid)["TracerPid"] != "0"
    outer.stdin.write(b"\n")
    outer.stdin.flush()
    said = profiler.communicate(timeout=90)[1]
    assert profiler.returncode == 0 and re.search(words, said), said
    assert outer.wait(90) in (-signal.SIGSEGV, -signal.SIGTRAP)  # `abort` ends so on aarch64


def test_a_signal_that_a_first_process_discards_is_no_crash(start, spawn, faults, tmp_path):
    outer = start("faults.py", faults, "store", prefix=APART)
    (pid,) = proc.descendants(outer.pid)
    argv = [*GDBPROF, "record", "--on-crash", "--no-native", "-io", "run.gdbprof", "-p", pid]
    profiler = spawn(argv, stderr=subprocess.PIPE, text=True)
    wait_for_stacks(tmp_path / "run.gdbprof", "<module>")
    os.kill(pid, signal.SIGQUIT)
    outer.stdin.write(b"\n")
    outer.stdin.flush()
    said = profiler.communicate(timeout=90)[1]
    assert "SIGSEGV, at address 0x10" in said and "SIGQUIT" not in said


def test_no_signal_takes_the_place_of_the_next_while_the_probe_is_busy(gdbprof):
    flags = "--on-crash", "-s", "--no-native", "-r", 200, "-o", "run.gdbprof"
    done = gdbprof("record", *flags, "--", machine.python(), machine.PROGRAMS / "signal_pairs.py")
    assert done.stdout == "[0, 0, 0, 0]\n"
