"""`gdbprof.profile` at its edges, and labels on every kind of stack."""

import subprocess
import sys

import pytest

from tests.live.profiles import Profile
from tests.live.watching import has_ended, wait_until
from tests.recordings import report

PRELUDE = """
import gdbprof, os, sys, threading, time
from gdbprof.linux import proc
def before(): time.sleep(0.3)
def inside(): time.sleep(0.5)
def after(): time.sleep(0.3)
"""


@pytest.fixture
def program(tmp_path):
    def program(text, status=0):
        (tmp_path / "app.py").write_text(PRELUDE + text)
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run([sys.executable, "app.py"], **options)
        assert done.returncode == status, done.stderr
        return done

    return program


def test_it_covers_the_region_alone_and_leaves_nothing(program, tmp_path):
    program("""
threading.Thread(target=time.sleep, args=[99], daemon=True, name="other").start()
files = os.listdir("/proc/self/fd")
before()
try:
    with gdbprof.profile("run.txt", idle=True, rate=200):
        family = proc.descendants(os.getpid())
        inside()
        raise KeyError
except KeyError:
    after()
assert threading.active_count() == 2 and os.listdir("/proc/self/fd") == files
assert len(family) >= 3 and not any(os.path.exists(f"/proc/{pid}/cwd") for pid in family)
""")
    profile, text = Profile(tmp_path / "run.gdbprof"), (tmp_path / "run.txt").read_text()
    assert profile.stacks_with("inside") and profile.facts.complete and not profile.facts.children
    assert not any(word in text for word in ("before", "after", "region.py", "socket.py"))
    assert {stack.sample.thread.name for stack in profile.stacks} == {"MainThread", "other"}
    assert all(stack.is_exact for stack in profile.stacks_with("inside"))


def test_a_fork_neither_stops_it_nor_keeps_it_alive(program, tmp_path):
    program("""
with gdbprof.profile("run.gdbprof", idle=True):
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        inside()
""")
    assert Profile(tmp_path / "run.gdbprof").stacks_with("inside")


def test_the_files_are_completed_if_the_program_dies(program, tmp_path):
    done = program(
        """
gdbprof.profile("run.html", idle=True).start()
print(*proc.descendants(os.getpid()), flush=True)
inside()
os.kill(os.getpid(), 9)
""",
        status=-9,
    )
    wait_until(lambda: all(has_ended(int(pid)) for pid in done.stdout.split()))
    assert Profile(tmp_path / "run.gdbprof").facts.complete and (tmp_path / "run.html").exists()


def test_a_mistake_raises_before_the_region_runs(program):
    done = program("""
for arguments in {"path": "missing/run.html"}, {"rate": 0}, {"mine": "("}:
    try:
        with gdbprof.profile(**arguments):
            print("ran")
    except gdbprof.GdbprofError as error:
        print(error.problem)
assert not proc.descendants(os.getpid())
""")
    assert [line.split()[1] for line in done.stdout.splitlines()] == ["write", "rate", "pattern"]


@pytest.mark.parametrize("python", ["3.8", "3.11", "3.13", "3.14t"])
def test_each_sample_has_the_labels_of_its_own_thread_or_task(start, record, python):
    expected = {"is_none": {}, "is_thread": {"who": "thread"}, "is_waiting": {"who": "waiting"}}
    for name in "ab":
        expected[f"is_{name}"] = {"who": name, "count": "7", "thing": "<object>", "step": "inner"}

    def has_all(profile):
        return all(len(profile.matching(name)) >= 15 for name in expected)

    target = start("labelled.py", python=python)
    profile = record(target, has_all, native=False, idle=True, tasks=True)
    for name, labels in expected.items():
        assert all(stack.sample.labels == labels for stack in profile.stacks_with(name)), name
    report(profile.path, "-o", output := profile.path.with_suffix(".pb.gz"))
    tags = subprocess.check_output(["go", "tool", "pprof", "-tags", output], text=True)
    assert "who:" in tags and ": waiting" in tags
