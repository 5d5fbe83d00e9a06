"""What most users get: no perf events, no real-time priority, and maybe no C compiler."""

import json
import math
import os
import shutil
import signal
from collections import Counter

import pytest

import gdbprof as package
from tests.live import machine
from tests.live.denying import denying
from tests.live.hangs import is_at_rest
from tests.live.installs import PACKAGES
from tests.live.ladder import build_rungs, is_true
from tests.live.profiles import Profile
from tests.live.watching import GDBPROF, is_untouched, profile_facts, wait_until

DROPPING = "setpriv", "--inh-caps=-all", "--bounding-set=-sys_nice,-perfmon,-sys_admin"
RIGHTS = {
    "all": (),
    "few": (*(DROPPING if os.geteuid() == 0 else ()), *denying("perf_event_open")),
}
each_right = pytest.mark.parametrize("rights", RIGHTS)


@pytest.fixture(scope="session")
def chatty(tmp_path_factory):
    return machine.compile_library("chatty.c", tmp_path_factory.mktemp("c") / "libchatty.so")


@pytest.fixture
def sample(spawn, tmp_path):
    """Record so many ticks, and fail if more than a few samples lack frames."""

    def sample(target, ticks, *flags, rights="few", on_first=tuple, until=None, **options):
        path = tmp_path / "out.gdbprof"
        argv = [*RIGHTS[rights], *GDBPROF, "record", "-o", path, "-p", target.pid, *flags]
        profiler = spawn(argv, **options)
        wait_until(lambda: profiler.poll() is not None or profile_facts(path).ticks)
        on_first()
        wait_until(lambda: profiler.poll() is not None or profile_facts(path).ticks >= ticks, 240)
        wait_until(lambda: until is None or until(Profile(path)))
        profiler.send_signal(signal.SIGINT)
        assert profiler.wait() == 0
        profile = Profile(path)
        assert profile.loses_few, f"{len(profile.stacks)} samples; {profile.losses}"
        assert is_untouched(target.pid)
        return profile

    return sample


@pytest.mark.parametrize("python", ["3.9", "3.12"])
def test_the_fastest_switching_gives_no_wrong_stack(start, sample, tmp_path, python):
    rungs = build_rungs(machine.python(python), tmp_path)
    profile = sample(start("ladder.py", rungs, python=python, gives_way=False), 400, "-r", "300")
    assert profile.facts.engine == "ptrace"
    exact = [stack for stack in profile.stacks if stack.is_exact]
    assert [stack for stack in exact if not is_true(stack.labels)] == []
    assert len(exact) >= 0.9 * len(profile.stacks)


@pytest.mark.parametrize("scene", ["pipe", "null"])
def test_small_writes_cost_no_native_frames(start, sample, chatty, scene):
    profile = sample(start("chatty.py", chatty, scene, gives_way=False), 200, "-r", "200")
    assert len(profile.matching(scene, "solve")) >= 0.9 * len(profile.stacks)
    assert profile.facts.cut_calls == 0


@each_right
def test_python_on_an_alternate_signal_stack_is_copied(start, sample, chatty, rights):
    target = start("chatty.py", chatty, "alternate_stack")
    profile = sample(target, 100, "-r", "100", rights=rights)
    whole = profile.matching("alternate_stack", "on_alternate_stack", "in_handler")
    assert len(whole) >= 0.9 * len(profile.stacks)


@each_right
def test_code_objects_that_share_an_address_are_told_apart(start, sample, chatty, rights):
    target = start("chatty.py", chatty, "reused_code", gives_way=False)
    profile = sample(target, 400, "-r", "300", "--no-native", rights=rights)
    for name in "left", "rite":
        assert all(stack.holds(f"calls_{name}", name) for stack in profile.stacks_with(name))


@each_right
def test_each_thread_of_a_crowd_has_a_sample_at_each_tick(start, sample, chatty, rights):
    one_cpu = "taskset", "-c", min(os.sched_getaffinity(0))
    target = start("chatty.py", chatty, "crowd", prefix=one_cpu, gives_way=False)
    profile = sample(target, 30, "--no-native", "--idle", rights=rights)
    counts = Counter(stack.sample.tick for stack in profile.stacks)
    assert (len(counts), set(counts.values())) == (profile.facts.ticks, {33})


@pytest.mark.x86_64
@each_right
def test_a_sleeper_is_stopped_for_a_frame_pointer_that_it_needs(
    start, sample, gdbprof, chatty, rights
):
    target = start("chatty.py", chatty, "variable_frame")
    frames = "variable_frame", "ffi_call", "sleep_in_variable_frame"

    def is_whole(profile):
        return any(stack.is_exact for stack in profile.matching(*frames))

    assert is_whole(sample(target, 1, "--idle", rights=rights, until=is_whole))
    dumped = gdbprof("dump", "--json", "-p", target.pid, prefix=RIGHTS[rights]).stdout
    assert [thread["quality"] for thread in json.loads(dumped)["threads"]] == ["exact"]


@each_right
def test_short_sleeps_keep_their_share(start, sample, rights):
    """Sampling that waits for the thread to give up its CPU is off by 40 points or more."""
    target = start("shares.py", "sleeps", gives_way=False)

    def reset():
        os.write(target.stdin.fileno(), b"\n")

    flags = "--idle", "--no-native", "-r", "300"
    profile = sample(target, 1200, *flags, rights=rights, on_first=reset)
    clock = json.loads(target.communicate()[0])["wall"]
    for part, seconds in clock.items():
        share, error = profile.share_of(part, "part_.*")
        assert math.isclose(share, seconds / sum(clock.values()), abs_tol=0.05 + 5 * error), part


def test_without_the_library_it_works_and_says_that_it_is_slower(
    start, sample, gdbprof, layers, tmp_path
):
    """The current folder comes first on the path of `python -m gdbprof`."""
    root = os.path.dirname(os.path.dirname(package.__file__))
    for name, place in PACKAGES.items():
        ignored = shutil.ignore_patterns("*.so")
        shutil.copytree(f"{root}/{name}", tmp_path / place, ignore=ignored)
    profile = sample(start("sandwich.py", layers), 60, "-r", "100")
    assert all(stack.is_exact for stack in profile.stacks_with("py_outer", "c_middle", "c_leaf"))
    assert any("capture library is not installed" in note for note in profile.facts.notes)
    assert "capture library is missing" in " ".join(gdbprof("doctor").stdout.split())


def test_a_warm_dump_starts_neither_gdb_nor_a_new_interpreter(start, gdbprof, tmp_path):
    target = start("sleepers.py")
    wait_until(lambda: is_at_rest(target.pid))
    cold = gdbprof("dump", "-p", target.pid)
    tracing = "strace", "-f", "-qq", "-e", "trace=execve", "-e", "signal=none", "-o", "calls"
    warm = gdbprof("dump", "-p", target.pid, prefix=tracing)
    assert "in_epoll_wait" in warm.stdout and warm.stdout == cold.stdout
    started = (tmp_path / "calls").read_text().splitlines()
    # The trial of ptrace starts a child, and kills it at once.
    assert len([line for line in started if "execve(" in line and '"-ISc"' not in line]) == 1
