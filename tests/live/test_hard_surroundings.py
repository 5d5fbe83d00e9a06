"""Slow links, missing capabilities and long runs must not cost an answer or a warning."""

import json
import os
import signal
import subprocess

import pytest

from tests.live import machine
from tests.live.watching import GDBPROF, descendants_named, profile_facts, wait_until

DEADLOCKED = """
import threading
first, second, both = threading.RLock(), threading.RLock(), threading.Barrier(2)
def take(one, other):
    with one:
        both.wait()
        with other:
            pass
threading.Thread(target=take, args=[first, second]).start()
take(second, first)
"""
POLLING = """
import threading, time
def poll():
    while True:
        time.sleep(0.01)
for _ in range(15):
    threading.Thread(target=poll).start()
print("ready", flush=True)
"""
# Once the file `slow` is there, it delays so many answers that a tick takes over 3 s.
LINK = """
import os, time
left = 90
while data := os.read(0, 1 << 20):
    if left and os.path.exists("slow"):
        time.sleep(0.05)
        if not (left := left - 1):
            os.rename("slow", "fast")
    os.write(1, data)
"""
ANOTHER_USERS = """
import ctypes, os, time
os.setgid(65534), os.setuid(65534), ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # dumpable again
print("ready", flush=True)
time.sleep(999)
"""


@pytest.fixture
def deadlocked(spawn, gdbprof):
    target = spawn([machine.python(), "-c", DEADLOCKED])
    wait_until(lambda: gdbprof("dump", "--check", "--no-native", "-p", target.pid).returncode == 3)
    return target


def test_a_second_look_that_fails_is_reported(deadlocked, gdbprof):
    once = f"| mkdir used && exec gdbserver --attach - {deadlocked.pid}"
    done = gdbprof("dump", "--check", "--json", "--no-native", "--root", "/", "--remote", once)
    (cycle,) = json.loads(done.stdout)["cycles"]
    assert done.returncode == 4 and cycle["is_probable"] and not cycle["is_deadlock"]
    assert (
        "second look, which would confirm the cycle, failed: Cannot connect" in cycle["remarks"][0]
    )


def test_a_slow_link_is_not_taken_for_a_lost_one(spawn, tmp_path):
    target, recording = spawn([machine.python(), "-c", POLLING]), tmp_path / "run.gdbprof"
    assert target.stdout.readline() == b"ready\n"
    (tmp_path / "link.py").write_text(LINK)
    remote = f"| gdbserver --attach - {target.pid} | {machine.python()} link.py"
    flags = "--no-native", "-io", recording, "--root", "/", "--remote", remote
    profiler = spawn([*GDBPROF, "record", *flags])
    wait_until(lambda: profile_facts(recording).ticks)
    (tmp_path / "slow").touch()
    wait_until(lambda: (tmp_path / "fast").exists() or profiler.poll() is not None)
    ticks = profile_facts(recording).ticks
    wait_until(lambda: profile_facts(recording).ticks > ticks or profiler.poll() is not None)
    profiler.terminate()
    assert profiler.wait() == 0


def test_the_capability_that_is_missing_is_named(spawn, gdbprof):
    if os.geteuid():
        pytest.skip("only root can start a process of another user")
    target = spawn([machine.python(), "-c", ANOTHER_USERS], preexec_fn=None)
    assert target.stdout.readline() == b"ready\n"
    only = "setpriv", "--inh-caps=-all", "--bounding-set=-all,+sys_ptrace"
    refused = gdbprof("dump", "--no-native", "-p", target.pid, prefix=only)
    assert refused.returncode == 1 and "--cap-add DAC_READ_SEARCH" in refused.stderr
    mended = (*only[:2], only[2] + ",+dac_read_search")
    assert "<module>" in gdbprof("dump", "--no-native", "-p", target.pid, prefix=mended).stdout


def test_each_later_file_of_a_rotation_has_a_warning_that_was_given_once(
    start, spawn, layers, tmp_path
):
    """The warning is of a lost probe. The folder is made, under the target's pid."""
    target = start("sandwich.py", layers)
    flags = "--no-native", "--rotate", 1, "-o", "new/{pid}/{time}.gdbprof", "-p", target.pid
    profiler = spawn([*GDBPROF, "record", *flags], stderr=subprocess.PIPE, text=True)

    def pieces():
        found = map(profile_facts, tmp_path.glob(f"new/{target.pid}/*.gdbprof"))
        return sorted((facts for facts in found if facts.complete), key=lambda facts: facts.piece)

    def warned():
        return [any("probe was lost" in note for note in facts.notes) for facts in pieces()]

    wait_until(lambda: any(facts.ticks for facts in pieces()))
    (probe,) = descendants_named(profiler.pid, "gdbprof-probe")
    os.kill(probe, signal.SIGKILL)
    wait_until(lambda: True in warned()[:-1])
    profiler.terminate()
    assert "probe was lost" in profiler.communicate()[1]
    assert warned() == sorted(warned()) and warned()[-2:] == [True, True]
    assert os.listdir(tmp_path / "new") == [str(target.pid)]
