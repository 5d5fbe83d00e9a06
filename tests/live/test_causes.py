"""With --idle, a recording says what each sleeper waits for."""

import os

import pytest

from gdbprof.model.causes import Cause
from gdbprof.recording.reader import open_recording
from tests.live import machine

PYTHONS = [
    "3.11",
    "3.14",
    *(
        pytest.param(version, marks=pytest.mark.extended)
        for version in machine.VERSIONS
        if version not in ("2.7", "3.6", "3.7", "3.11", "3.14")
    ),
]


@pytest.fixture
def launch(spawn):
    """Gives the process, and the words that follow its `ready`."""

    def launch(scene, *arguments, python="3.11"):
        program = machine.PROGRAMS / "waiting.py"
        process = spawn([machine.python(python), "-B", program, scene, *arguments])
        ready, *words = process.stdout.readline().decode().split()
        assert ready == "ready"
        return process, words

    return launch


def causes(profile):
    """The kind, name and action of each thread's last sample."""
    samples = (stack.sample for stack in profile.stacks)
    return {sample.thread.name: sample.cause and sample.cause[:3] for sample in samples}


def holders(profile):
    """For each waiting thread, those whose last sample holds its object."""
    with open_recording(profile.path) as recording:
        last = {
            recording.threads[thread].name: status
            for page in recording.columns()
            for thread, status in zip(page.threads, page.statuses, strict=True)
        }
        return {
            waiter: [name for name, own in last.items() if cause.address in recording.locks[own]]
            for waiter, status in last.items()
            if (cause := recording.causes[status]) and cause.address
        }


@pytest.mark.parametrize("python", PYTHONS)
def test_objects_go_by_the_programs_names_and_locks_have_holders(launch, record, python):
    expected = {
        "MainThread": ("timer", "", ""),
        "holder": ("timer", "", ""),
        "runner_0": ("timer", "", ""),
        "lock": ("Lock", "ledger", ""),
        "rlock": ("RLock", "reentrant", ""),
        "queue": ("Queue", "jobs", "get"),
        "attribute": ("Event", "Cache.filled", ""),
        "local": ("Event", "local.<locals>.done", ""),
        "future": ("Future", "<lambda>.<locals>.answer", ""),
        "join": ("Thread", "<lambda>.<locals>.holder", ""),
    }
    held = {"lock": ["holder"], "rlock": ["holder"], "future": ["runner_0"]}
    target, _ = launch("objects", python=python)
    until = lambda seen: causes(seen) == expected and holders(seen) == held  # noqa: E731
    profile = record(target, until, idle=True, native=False)
    threads = {stack.sample.thread.name: stack.sample for stack in profile.stacks}
    assert profile.facts.waits
    assert threads["join"].cause.holder == threads["holder"].thread.tid


def test_a_thread_that_is_joined_as_soon_as_it_starts_is_the_holder(launch, record):
    target, _ = launch("late_join")

    def is_named(profile):
        if profile.stacks:
            os.write(target.stdin.fileno(), b"\n")
        last = {stack.sample.thread.name: stack.sample for stack in profile.stacks}
        cause = "newcomer" in last and last["MainThread"].cause
        return cause and cause.holder == last["newcomer"].thread.tid

    assert record(target, is_named, idle=True, native=False, rate=20).facts.waits


def test_descriptors_go_by_their_peers_and_paths(launch, record, tmp_path):
    target, (port, idle, _) = launch("descriptors")
    expected = {
        "MainThread": ("timer", "", ""),
        "recv": ("socket", f"127.0.0.1:{port}", "read"),
        "poll": ("socket", f"127.0.0.1:{port}", "read"),
        "inbound": ("socket", f"a client of 127.0.0.1:{port}", "read"),
        "accept": ("socket", f"127.0.0.1:{idle}", "accept"),
        "unix": ("socket", "secret.sock", "read"),
        "pipe": ("pipe", "", "read"),
        "flock": ("file lock", str(tmp_path / "secret.lock"), ""),
        "wait": ("child", "sleep", ""),
        "run": ("child", "cat", ""),
    }
    record(target, lambda seen: causes(seen) == expected, idle=True, native=False)
    hidden = {name: Cause(*cause).redacted()[:3] for name, cause in expected.items()}
    until = lambda seen: causes(seen) == hidden  # noqa: E731
    content = record(target, until, idle=True, native=False, redact=True).path.read_bytes()
    assert b"secret" not in content
    assert b"127.0.0.1" not in content


@pytest.mark.warm_gdb
def test_a_native_mutex_has_its_symbol_and_its_owner(launch, record, tmp_path):
    target, _ = launch("mutex", machine.compile_library("hanging.c", tmp_path / "locks.so"))

    def until(seen):
        is_named = causes(seen).get("mutex") == ("mutex", "cache_mutex", "")
        return is_named and holders(seen) == {"mutex": ["holder"]}

    assert record(target, until, idle=True).facts.waits


def test_a_descriptor_that_was_reused_after_the_copy_is_not_blamed(launch, record):
    def reads(profile):
        samples = (stack.sample for stack in profile.stacks)
        return [s for s in samples if s.thread.name == "serve" and s.status.syscall == "read"]

    target, _ = launch("reused")
    profile = record(target, lambda seen: len(reads(seen)) >= 60, idle=True, native=False, rate=200)
    assert {sample.cause for sample in reads(profile)} <= {None, Cause("pipe", "", "read")}


@pytest.mark.parametrize("python", PYTHONS)
def test_awaiting_tasks_have_causes_too(launch, record, python):
    target, (port,) = launch("tasks", python=python)
    expected = {
        ("socket", f"127.0.0.1:{port}", "read"),
        ("timer", "", ""),
        ("asyncio.Lock", "take.<locals>.turn", ""),
        ("asyncio.Queue", "get.<locals>.inbox", "get"),
    }

    def awaited(profile):
        samples = (stack.sample for stack in profile.stacks)
        return {s.cause[:3] for s in samples if s.cause and s.status.state == "suspended"}

    until = lambda seen: awaited(seen) >= expected  # noqa: E731
    assert awaited(record(target, until, idle=True, tasks=True, native=False)) == expected


def test_without_idle_nothing_is_looked_up(launch, record):
    target, _ = launch("reused")
    profile = record(target, None, native=False, duration=0.3)
    assert not profile.facts.waits
    assert not any(stack.sample.cause for stack in profile.stacks)
