"""The target is never harmed. docs/safety.md lists the promises; benchmarks/soak.py goes on."""

import contextlib
import ctypes
import json
import os
import random
import re
import signal
import subprocess

import pytest

from gdbprof.engines.choice import open_engine
from gdbprof.engines.engine import SamplingOptions, Wish
from gdbprof.linux import proc
from gdbprof.model.samples import State
from gdbprof.model.snapshots import Ended
from tests.live import machine
from tests.live.profiles import Profile
from tests.live.watching import (
    GDBPROF,
    answers,
    descendants_named,
    has_ended,
    is_untouched,
    wait_for_stacks,
    wait_until,
)

WRITING_CALLS = (
    "ptrace,process_vm_writev,kill,tkill,tgkill,pidfd_send_signal,rt_sigqueueinfo,openat"
)


each_engine = pytest.mark.parametrize("engine", ["perf", "ptrace", "gdb"])


@pytest.fixture
def engine():
    """The one that has the most to do with the target, unless a test asks for each."""
    return "ptrace"


@pytest.fixture
def attach(spawn, tmp_path, engine):
    def attach(pid, *flags, rate=200, **options):
        flags = "--engine", engine, *flags
        argv = [*GDBPROF, "record", "-r", rate, "-o", "out.txt", "-p", pid, *flags]
        return spawn(argv, **options), tmp_path / "out.gdbprof"

    return attach


def finish(profiler):
    profiler.send_signal(signal.SIGINT)
    assert profiler.wait() == 0


@pytest.mark.quick
@pytest.mark.parametrize(
    ("flag", "allowed"),
    [
        ("--engine=ptrace", {"SEIZE", "INTERRUPT", "GETREGSET", "DETACH"}),
        ("--engine=perf", set()),
        ("--nonblocking", set()),
    ],
)
def test_nothing_is_written_to_the_target_and_no_signal_sent(
    start, gdbprof, layers, tmp_path, flag, allowed
):
    target = start("sandwich.py", layers)
    strace = ["strace", "-f", "-qq", "-o", "calls", "-e", f"trace={WRITING_CALLS}"]
    done = gdbprof("record", flag, "-d", "1", "-i", "-p", target.pid, prefix=strace)
    assert done.returncode == 0
    calls = (tmp_path / "calls").read_text()
    requests = set(re.findall(r"ptrace\(PTRACE_(\w+)", calls))
    assert requests == allowed
    assert "process_vm_writev" not in calls
    assert not re.findall(rf"(?:kill|signal|sigqueueinfo)\({target.pid}\b", calls)
    assert not re.findall(rf'"/proc/{target.pid}/[^"]*", O_(?:RDWR|WRONLY)', calls)


@pytest.mark.parametrize("engine", ["ptrace", "gdb"])
def test_every_signal_arrives_with_its_payload(start, attach, tmp_path, engine):
    numbers = [signal.SIGINT, signal.SIGTRAP, signal.SIGURG, signal.SIGCHLD, signal.SIGRTMIN + 2]
    library = machine.compile_library("catcher.c", tmp_path / "catcher.so")
    target = start("catcher.py", library, *map(int, numbers))
    profiler, recording = attach(target.pid, rate=2000)
    wait_for_stacks(recording)
    sigqueue = ctypes.CDLL(None).sigqueue
    count = 100 if engine == "gdb" else 400
    for payload in range(count):
        for number in numbers:
            assert sigqueue(target.pid, int(number), ctypes.c_long(payload)) == 0
            assert target.stdout.read(1) == b"!"
    finish(profiler)
    assert json.loads(target.communicate()[0]) == [[count, sum(range(count))]] * len(numbers)


@each_engine
@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGTSTP])
def test_job_control_works_while_recording(start, attach, layers, number):
    # Linux drops SIGTSTP in a process group that has no parent in its session.
    parent = "import subprocess, sys; subprocess.run(sys.argv[1:], process_group=0)"
    holder = start("sandwich.py", layers, prefix=[machine.python(), "-c", parent])
    (pid,) = proc.descendants(holder.pid)
    try:
        profiler, recording = attach(pid, "--idle")

        def count(state):
            return sum(s.sample.status.state is state for s in Profile(recording).stacks)

        wait_for_stacks(recording)
        os.kill(pid, number)
        wait_until(lambda: count(State.STOPPED) > 0)
        running, stopped = count(State.RUNNING), count(State.STOPPED)
        wait_until(lambda: count(State.STOPPED) > stopped + 50)
        assert count(State.RUNNING) < running + 20  # a detach makes it runnable for a moment
        os.kill(pid, signal.SIGCONT)
        wait_until(lambda: count(State.RUNNING) > running + 40)
        finish(profiler)
        assert is_untouched(pid)
    finally:
        os.kill(pid, signal.SIGKILL)


@pytest.mark.quick
@pytest.mark.parametrize("engine", ["perf", "ptrace"])
def test_sleeping_threads_are_left_asleep(start, record, engine):
    target = start("sleepers.py")
    profile = record(target, ["in_recv"], count=50, idle=True, engine=engine)
    for call, syscall in (
        ("epoll_wait",) * 2,
        ("sigtimedwait", "rt_sigtimedwait"),
        ("recv", "recvfrom"),
    ):
        for stack in profile.stacks_with("repeat", f"in_{call}"):
            assert stack.sample.status[:2] == (State.SLEEPING, syscall)
    assert target.communicate()[0] == b"0\n"


def test_gdb_wakes_sleepers_as_it_comes_and_goes_but_not_at_each_tick(start, record):
    target = start("sleepers.py")
    profile = record(target, ["in_recv"], count=100, idle=True, engine="gdb")
    assert profile.stacks_with("in_recv")[-1].sample.status[:2] == (State.SLEEPING, "recvfrom")
    assert profile.facts.cut_calls <= int(target.communicate()[0]) < 50


@pytest.mark.parametrize(
    ("victim", "number"),
    [
        ("controller", signal.SIGKILL),
        ("controller", signal.SIGTERM),
        ("controller", signal.SIGHUP),
        ("gdbprof-probe", signal.SIGKILL),
        ("gdbprof-probe", signal.SIGTERM),
        ("gdbprof-probe", signal.SIGSTOP),
        ("gdb", signal.SIGKILL),
        ("gdb", signal.SIGHUP),
    ],
)
def test_killing_any_part_harms_nothing(start, attach, tmp_path, victim, number):
    target = start("restless.py")
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    cold = {"TMPDIR": str(temporary), "XDG_CACHE_HOME": str(tmp_path)}  # so gdb is needed again
    profiler, recording = attach(target.pid, "-s", env={**os.environ, **cold})
    before = wait_for_stacks(recording, count=random.Random(number).randint(1, 50))
    ours = proc.descendants(profiler.pid)
    if victim == "controller":
        profiler.send_signal(number)
        assert profiler.wait() == (-number if number == signal.SIGKILL else 0)
    else:
        os.kill(descendants_named(profiler.pid, victim)[0], number)
        wait_until(lambda: set(descendants_named(profiler.pid, victim)) - set(ours))
        ticks = Profile(recording).facts.ticks
        wait_until(lambda: Profile(recording).facts.ticks > ticks + 100)
        finish(profiler)
        assert any("lost and replaced" in note for note in Profile(recording).facts.notes)
    wait_until(lambda: all(map(has_ended, ours)))
    assert answers(target)
    assert is_untouched(target.pid)
    after = Profile(recording)
    assert len(after.stacks) >= len(before.stacks)
    assert after.facts.complete == ((victim, number) != ("controller", signal.SIGKILL))
    assert list(temporary.iterdir()) == []


def test_a_gdb_that_hangs_is_replaced(start, attach):
    target = start("restless.py")
    profiler, recording = attach(target.pid, "--no-cache", rate=2)
    wait_for_stacks(recording)
    (first,) = descendants_named(profiler.pid, "gdb")
    os.kill(first, signal.SIGSTOP)
    wait_until(lambda: has_ended(first))
    count = len(Profile(recording).stacks)
    assert any(
        stack.is_exact for stack in wait_for_stacks(recording, count=count + 3).stacks[count:]
    )


def test_a_probe_that_is_stopped_before_it_has_started_ends(start):
    with contextlib.closing(open_engine(start("restless.py").pid, SamplingOptions())) as probe:
        probe.tell(Wish.STOP)
        probe.begin(lambda image, target: None)
        assert any(isinstance(probe.get(90), Ended) for _ in range(200))


@pytest.mark.parametrize("engine", ["perf", "ptrace"])
def test_suspending_gdbprof_never_leaves_the_target_paused(start, attach):
    target = start("restless.py")
    profiler, recording = attach(target.pid, rate=1000)
    wait_for_stacks(recording)
    for _ in range(30):
        os.killpg(profiler.pid, signal.SIGSTOP)
        assert answers(target)
        os.killpg(profiler.pid, signal.SIGCONT)
    finish(profiler)


@pytest.mark.parametrize("engine", ["perf", "ptrace"])
def test_a_thread_in_uninterruptible_sleep_stalls_no_other(start, record, tmp_path, engine):
    target = start("stuck.py", machine.compile_library("stuck.c", tmp_path / "stuck.so"))
    profile = record(target, ["py_stuck"], count=30, idle=True, engine=engine)
    assert profile.stacks_with("py_stuck")[-1].sample.status.state is State.UNINTERRUPTIBLE
    assert len(profile.stacks_with("py_busy")) >= 25


def test_gdb_runs_nothing_of_the_users_or_the_targets(start, gdbprof, tmp_path):
    trap = f"open({str(tmp_path / 'sprung')!r}, 'w')\n"
    folder = tmp_path / 'a "b"; shell touch sprung\n$(touch sprung)'
    folder.mkdir()
    library = machine.compile_library("layers.c", folder / "liblayers.so")
    (folder / "liblayers.so-gdb.py").write_text(trap)
    for name in ".gdbinit", ".gdbearlyinit":
        (tmp_path / name).write_text(f"set auto-load safe-path /\npython {trap}")
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nif '_gdb' in sys.builtin_module_names: {trap}"
    )
    home = subprocess.check_output(
        [GDBPROF[0], "-c", "import sys; print(sys.base_prefix)"], text=True
    )
    env = {
        **os.environ,
        "HOME": str(tmp_path),
        "PYTHONPATH": str(tmp_path),
        "PYTHONHOME": home.strip(),
    }
    done = gdbprof("dump", "-p", start("deep.py", library, 1, 1).pid, env=env)
    assert "c_middle (layers.c:13)" in done.stdout
    assert not (tmp_path / "sprung").exists()


def test_a_recording_holds_no_memory_of_the_target(spawn, record):
    keep = "import ctypes; key = bytes.fromhex('7365637265742d' * 4); print(flush=True)\n"
    copy_to_c_stack = "while True: ctypes.CDLL(None).getenv(key); b'%s' % key"
    target = spawn([machine.python(), "-c", keep + copy_to_c_stack])
    target.stdout.readline()
    assert b"secret-" not in record(target, count=30).path.read_bytes()
