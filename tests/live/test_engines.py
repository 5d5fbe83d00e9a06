"""Each engine is chosen where it works, gives true shares, and cuts no call short."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from gdbprof.model.frames import Kind
from tests.live import machine
from tests.live.denying import denying
from tests.live.profiles import WAITING, Profile
from tests.live.watching import GDBPROF, is_untouched, profile_facts, wait_for_stacks, wait_until

pytestmark = pytest.mark.warm_gdb
each_engine = pytest.mark.parametrize("engine", ["perf", "ptrace"])
SANDWICH = ("py_outer", "c_middle", "py_callback", "c_leaf")
FIRST_CPU, *_, LAST_CPU = sorted(os.sched_getaffinity(0))


@pytest.fixture
def run(spawn, tmp_path):
    """`gdbprof record`, until the recording meets a condition. Gives it, and the summary."""

    def run(target, *flags, until, prefix=(), on_first=tuple):
        path, summary = tmp_path / "out.gdbprof", tmp_path / "summary"
        with summary.open("w") as stderr:
            argv = [*prefix, *GDBPROF, "record", "-o", path, "-p", target.pid, *flags]
            profiler = spawn(argv, stderr=stderr)
        wait_until(lambda: profiler.poll() is not None or profile_facts(path).ticks, patience=240)
        on_first()
        wait_until(lambda: profiler.poll() is not None or until(path), patience=240)
        profiler.send_signal(signal.SIGINT)
        assert profiler.wait() == 0, summary.read_text()
        return Profile(path), " ".join(summary.read_text().split())

    return run


def ticks(count):
    return lambda path: profile_facts(path).ticks >= count


@pytest.mark.parametrize(
    ("prefix", "flags", "name"),
    [
        ((), (), "perf"),
        ((), ("--nonblocking",), "perf"),
        (denying("perf_event_open"), (), "ptrace"),
        (denying("perf_event_open"), ("--nonblocking",), "python-only"),
        (denying("perf_event_open", "sched_setscheduler", "sched_setattr"), (), "ptrace"),
        (denying("ptrace", "process_vm_readv"), (), "perf"),
        ((), ("--engine", "gdb"), "gdb"),
    ],
)
def test_the_best_engine_that_works_is_used_and_named(start, run, layers, prefix, flags, name):
    target = start("sandwich.py", layers)
    profile, summary = run(target, *flags, until=ticks(30), prefix=prefix)
    assert profile.facts.engine == name
    assert f"Engine {name}" in summary
    if name == "python-only":
        assert not profile.matching("c_middle")
        assert all(stack.is_exact for stack in profile.stacks_with("py_outer", "py_callback"))
    else:
        for stack in profile.stacks_with("c_leaf"):
            assert stack.is_exact and stack.holds(*SANDWICH)
    assert profile.loses_few


def test_with_no_engine_the_denied_calls_are_named_and_no_command_starts(gdbprof, tmp_path):
    done = gdbprof("record", "--", "touch", "ran", prefix=denying("ptrace", "perf_event_open"))
    assert done.returncode == 1
    assert re.search("perf_event_open is denied.*ptrace is denied", done.stderr)
    assert list(tmp_path.iterdir()) == []


def test_a_run_that_copies_no_thread_fails(gdbprof, tmp_path):
    """A program that its user may run but not read cannot be traced either."""
    Path(shutil.copy("/bin/sh", tmp_path)).chmod(0o111)
    counting = "i=0; while [ $i -lt 1000000 ]; do i=$((i + 1)); done"
    powers = "--bounding-set=-sys_ptrace,-dac_override,-dac_read_search,-sys_admin,-perfmon"
    prefix = ["setpriv", powers] * (os.geteuid() == 0)
    done = gdbprof("record", "-r", "100", "--", "./sh", "-c", counting, prefix=prefix)
    assert done.returncode == 1
    assert "Error: No thread could be copied" in done.stderr


def test_an_engine_that_is_denied_is_refused_with_the_cause(start, gdbprof, layers):
    pid = start("sandwich.py", layers).pid
    done = gdbprof("dump", "--engine", "perf", "-p", pid, prefix=denying("perf_event_open"))
    assert done.returncode == 1
    assert "perf_event_open is denied" in done.stderr


@pytest.mark.parametrize(
    ("engine", "denied"),
    [("perf", ""), ("ptrace", ""), ("gdb", ""), ("ptrace", "sched_setaffinity")],
)
def test_a_cheap_system_call_keeps_its_share_or_the_bias_is_told(start, run, engine, denied):
    """Pinned apart, since a profiler that shares the target's CPU has no bias to cure."""
    on = ["taskset", "-c"]
    target = start("shares.py", "syscalls", prefix=[*on, FIRST_CPU], gives_way=False)
    prefix = [*on, LAST_CPU, *(denying(denied) if denied else ())]
    flags = "--engine", engine, "-r", "300", "--no-native"

    def reset():
        os.write(target.stdin.fileno(), b"\n")

    profile, summary = run(target, *flags, until=ticks(1200), prefix=prefix, on_first=reset)
    clock = json.loads(target.communicate()[0])["wall"]
    share, error = profile.share_of("part_ask", "part_.*")
    # The program's clock is itself a few points off, since reading it costs as much as a part.
    allowed = 0.15 if denied or engine == "gdb" else 0.05
    if "biased towards system calls" in summary:
        assert denied
    else:
        assert abs(share - clock["part_ask"] / sum(clock.values())) < allowed + 4.5 * error


@pytest.mark.parametrize(
    ("scene", "engine", "allowed"),
    [
        ("writing", "perf", 0),
        ("polling", "perf", 0),
        ("writing", "ptrace", 5),
        ("polling", "ptrace", 5),
    ],
)
def test_no_call_is_cut_short_without_being_told(start, run, scene, engine, allowed):
    target = start("fragile.py", scene, gives_way=False)
    profile, _ = run(target, "--engine", engine, "-i", "-r", "100", until=ticks(500))
    cut = int(target.communicate()[0])
    assert profile.matching("work")
    assert cut <= min(allowed, profile.facts.cut_calls)


@each_engine
def test_a_target_whose_filter_forbids_restarts_lives_or_is_warned_of(start, run, engine):
    target = start("fragile.py", "napping", prefix=denying("restart_syscall!"), gives_way=False)
    profile, _ = run(target, "--engine", engine, "-i", "-r", "100", until=ticks(300))
    if engine == "perf":
        assert target.communicate()[0] == b"0\n"
    assert any("seccomp" in note for note in profile.facts.notes) == (engine == "ptrace")


def test_perf_shares_a_target_with_a_tracer(start, spawn, record, layers):
    target = start("sandwich.py", layers)
    spawn(["strace", "-o", "/dev/null", "-p", target.pid])
    wait_until(lambda: not is_untouched(target.pid))
    assert all(stack.is_exact for stack in record(target, SANDWICH).stacks_with(*SANDWICH))


def test_kernel_frames_lie_below_the_call(start, record):
    profile = record(start("sleepers.py"), ["in_epoll_wait"], idle=True, kernel=True)
    for stack in profile.stacks_with("in_epoll_wait"):
        assert stack.holds("in_epoll_wait", "epoll_wait", "do_syscall_64", ".*ep_poll.*|do_epoll.*")


def test_a_real_time_thread_is_stopped_instead_or_marked(start, record, layers):
    """It is real-time but asleep in turns, so that it cannot starve the machine."""
    target = start("fragile.py", "polling", prefix=["chrt", "-f", "10"])
    profile = record(target, ["work"], count=5)
    assert any("stopped by ptrace" in note for note in profile.facts.notes)


@each_engine
def test_waiting_for_a_cpu_is_marked_and_can_be_left_out(start, run, gdbprof, layers, engine):
    pinned = ["taskset", "-c", FIRST_CPU]
    target, _ = (start("sandwich.py", layers, prefix=pinned) for _ in range(2))
    profile, summary = run(target, "--engine", engine, "-r", "100", until=ticks(100))
    waiting = [s.sample for s in profile.stacks_with(*SANDWICH) if s.sample.status.waits_for_cpu]
    assert len(waiting) > 10
    assert {(s.stack[-1].kind, s.stack[-1].name) for s in waiting} == {(Kind.MARKER, WAITING)}
    assert re.search(r"CPU runnable threads waited for a CPU \d", summary)
    for flags, is_shown in ((), True), (("--cpu",), False):
        table = gdbprof("report", profile.path, *flags).stdout
        assert ("CPU wait" in table) == is_shown and WAITING not in table


def test_a_crowd_of_threads_needs_few_descriptors(spawn, run):
    crowd = (
        "import threading, time\n"
        "def doze():\n"
        "    while True: time.sleep(0.5)\n"
        "for _ in range(600): threading.Thread(target=doze).start()\n"
        "print(flush=True)"
    )
    target = spawn([machine.python(), "-c", crowd])
    target.stdout.readline()
    limited = ["prlimit", "--nofile=256:256", "--memlock=65536:65536"]
    profile, _ = run(target, "-i", "-r", "2", until=ticks(4), prefix=limited)
    assert len({stack.sample.thread.tid for stack in profile.matching("doze")}) == 600


def test_ticks_that_cannot_be_taken_are_counted(start, spawn, layers, tmp_path):
    target, path = start("sandwich.py", layers), tmp_path / "out.gdbprof"
    profiler = spawn([*GDBPROF, "record", "-r", "5000", "-d", "2", "-o", path, "-p", target.pid])
    wait_for_stacks(path)
    assert profiler.wait() == 0
    facts = profile_facts(path)
    assert facts.ticks < 5000
    assert facts.ticks + facts.missed == pytest.approx(10_000, rel=0.05)
