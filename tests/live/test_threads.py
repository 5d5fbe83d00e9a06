"""Every thread, with its name and its state, and shares of time that are known by construction."""

import json
import shutil
from collections import Counter, defaultdict

import pytest

from gdbprof.analysis.tables import wilson
from gdbprof.model.samples import Gil, State
from tests.live import machine
from tests.live.binaries import strip

pytestmark = pytest.mark.warm_gdb

COLLECTION = r"\[garbage collection]"
Z = 5  # an interval that a true share leaves once in a million runs


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    output = tmp_path_factory.mktemp("c") / "libworkers.so"
    return machine.compile_library("workers.c", output, "-pthread")


def names_of(profile, *patterns):
    return {stack.sample.thread.name for stack in profile.matching(*patterns)}


def is_about(share, count, total):
    low, high = wilson(count, total, Z)
    return low <= share <= high


@pytest.mark.parametrize("python", machine.VERSIONS)
def test_a_thread_has_its_name_from_threading_or_else_from_the_kernel(start, gdbprof, python):
    target = start("named_threads.py", python=python)
    dumped = json.loads(gdbprof("dump", "-p", target.pid, "--json", "--no-native").stdout)
    expected = {
        "main": "MainThread",
        "plain": "a name longer than the kernel's",
        "slotted": "slotted",
        "with_dict": "with dict",
        "unknown": "from-kernel",
    }
    assert expected == {
        frame["name"]: thread["name"]
        for thread in dumped["threads"]
        for frame in thread["frames"]
        if frame["name"] in expected
    }


def test_a_rename_shows_even_if_the_thread_sleeps_through_it(start, record):
    target = start("named_threads.py", bufsize=0)

    def is_renamed(profile):
        if profile.matching("plain") and not target.stdin.closed:
            target.stdin.close()
        return "renamed" in names_of(profile, "plain") and "chief" in names_of(profile, "main")

    profile = record(target, until=is_renamed, idle=True, native=False)
    assert names_of(profile, "plain") == {"a name longer than the kernel's", "renamed"}


@pytest.mark.parametrize("python", ["3.7", "3.13"])
def test_a_forked_child_keeps_the_name_of_the_thread_that_forked(start, record, python):
    child = int(start("thread_scenes.py", "fork", python=python).stdout.readline())
    assert names_of(record(child, until=["forker", "spin"], native=False), "spin") == {"forker"}


@pytest.mark.parametrize("python", ["3.9", "3.12", "3.14"])
def test_a_thread_in_a_subinterpreter_keeps_its_name_and_its_callers(start, record, python):
    target = start("thread_scenes.py", "subinterpreter", python=python)
    for stack in record(target, until=["inside"]).stacks_with("inside"):
        assert stack.holds("visitor", "<module>", "inside")
        assert stack.is_exact
        assert stack.sample.thread.name == "visitor"
        assert stack.sample.status.gil is Gil.HELD


@pytest.mark.parametrize("python", ["3.6", "3.8", "3.11", "3.12", "3.15"])
def test_two_threads_share_the_gil_and_one_does_without(start, record, workers, python):
    target = start("thread_scenes.py", "fight", workers, python=python, gives_way=False)
    profile = record(target, until=["first", "spin"], count=60, rate=29, native=False)
    states = defaultdict(Counter)
    for stack in profile.copied:
        states[stack.sample.thread.name][stack.sample.status.gil] += 1
    held = [states[name][Gil.HELD] for name in ("first", "second")]
    assert is_about(0.5, held[0], sum(held))
    for name in "first", "second":
        # A thread has neither for an instant at each handover, and can lose its CPU just then.
        assert min(states[name][Gil.HELD], states[name][Gil.WAITING]) > states[name][Gil.NEITHER]
    assert set(states["releaser"]) == {Gil.NEITHER}


def test_a_free_threaded_build_has_no_gil(start, record, workers):
    target = start("thread_scenes.py", "fight", workers, python="3.14t")
    profile = record(target, until=["second", "spin"], native=False)
    assert {stack.sample.status.gil for stack in profile.copied} == {Gil.ABSENT}


@pytest.mark.parametrize("python", ["3.6", "3.13", "3.14t", "stripped"])
def test_a_collection_shows_in_the_collecting_thread_only(start, record, tmp_path, python):
    if python == "stripped":
        python = strip(shutil.copy(machine.python("python3.11"), tmp_path / "python3.11"))
    target = start("thread_scenes.py", "collect", python=python, gives_way=False)
    profile = record(target, until=["collect"], count=80, idle=True, rate=19)
    for stack in profile.stacks_with(COLLECTION):
        assert stack.holds("collect", "collecting", COLLECTION)
        assert stack.count(COLLECTION) == 1
        assert stack.sample.status.collecting
    assert not any(stack.sample.status.collecting for stack in profile.stacks_with("bystander"))
    assert is_about(0.5, len(profile.matching(COLLECTION)), len(profile.matching("collect")))


def test_sleepers_name_their_system_call_and_native_threads_are_seen(start, record, workers):
    target = start("thread_scenes.py", "block", workers)
    calls = {"in_read": "read", "in_poll": "poll", "in_futex": "futex"}

    def asleep(profile, name):
        statuses = (stack.sample.status for stack in profile.matching(name))
        return {s.syscall for s in statuses if (s.state, s.gil) == (State.SLEEPING, Gil.NEITHER)}

    def has_all(profile):
        return profile.matching("c_forever") and all(
            c in asleep(profile, n) for n, c in calls.items()
        )

    for stack in record(target, until=has_all, idle=True).stacks_with("c_forever"):
        assert stack.sample.thread.name == "pure-c"
        assert stack.sample.status[:3] == (State.RUNNING, "", Gil.NEITHER)
        assert not stack.count(r".* \(.*\.py:\d+\)")


def test_five_hundred_sleepers_are_in_every_tick(start, record):
    profile = record(start("thread_scenes.py", "crowd"), None, duration=2, idle=True, rate=20)
    names = defaultdict(set)
    for stack in profile.stacks:
        names[stack.sample.tick].add(stack.sample.thread.name)
    expected = {"MainThread", *(f"sleeper {number}" for number in range(500))}
    assert len(names) == profile.facts.ticks > 0
    assert all(seen == expected for seen in names.values())
    assert profile.matching("sleeper", "wait")
