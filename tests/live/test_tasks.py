"""`--async`: asyncio tasks in recordings and dumps."""

import json
import os
import re
import subprocess
from collections import Counter

import pytest

from gdbprof.cpython.thread_extras import MAX_SAMPLED_TASKS
from gdbprof.model.frames import Kind
from gdbprof.model.samples import State
from tests.live import machine

pytestmark = pytest.mark.warm_gdb

ASYNC_VERSIONS = [v for v in machine.VERSIONS if v not in ("2.7", "3.6", "3.7")]
GATHERER = "[task root] family [task gatherer] gatherer"
WAITED = "[task waiter] waiter [task waited] waited"
CRUNCH = f"{GATHERER} [task crunch] crunch"
AT_REST = {
    "[task root] family",
    GATHERER,
    f"{GATHERER} [task consumer] consumer producer forever",
    f"{GATHERER} [task bridged] bridged legacy __await__ forever",
    "[task waiter] waiter",
    "[task waiter] waiter [task not_delegating] not_delegating iterating",
    WAITED,
    f"{WAITED} [task timed] timed",
    f"{WAITED} [task timed] timed [task shielded] shielded forever",
}
IN_GROUPS = {
    "[task group] group",
    "[task group] group [task member] member forever",
    "[task busy_group] busy_group forever",
    "[task busy_group] busy_group [task early_member] early_member forever",
}


def story(stack):
    """The names of its tasks and of the program's own functions."""
    return " ".join(
        frame.name
        for frame in stack.sample.stack
        if frame.name.startswith("[task ")
        or (frame.file.endswith(("task_scenes.py", "<string>")) and frame.name != "<module>")
    )


def is_suspended(stack):
    return stack.sample.status.state is State.SUSPENDED


def check_family(profile, python):
    expected = AT_REST | (set() if python in ("3.8", "3.9", "3.10") else IN_GROUPS)
    for running in profile.stacks_with("compute"):
        assert story(running) == f"{CRUNCH} compute"
        assert running.is_exact
        beside = [s for s in profile.stacks if s.sample.tick == running.sample.tick]
        assert Counter(map(story, filter(is_suspended, beside))) == Counter(expected)


@pytest.mark.parametrize(
    ("python", "kind"),
    [
        *((python, "c") for python in ASYNC_VERSIONS),
        *(("3.8", "python"), ("3.12", "python")),  # tasks written in Python
        *(("3.11", "pure"), ("3.15", "pure")),  # no C module at all
        ("3.12", "uvloop"),
    ],
)
def test_each_task_is_seen_once_under_those_that_await_it(start, record, python, kind):
    path = str(machine.packages(python, "uvloop")) if kind == "uvloop" else ""
    environment = {**os.environ, "PYTHONPATH": path}
    target = start("task_scenes.py", "family", kind, python=python, env=environment)
    options = {"tasks": True, "idle": True, "native": python == "3.11", "rate": 50}
    check_family(record(target, until=["compute"], count=5, **options), python)


def test_without_idle_only_the_running_task_is_seen(start, record):
    profile = record(start("task_scenes.py", "family", "c"), until=["compute"], tasks=True)
    assert {story(stack) for stack in profile.stacks_with("compute")} == {f"{CRUNCH} compute"}
    assert not any(map(is_suspended, profile.stacks))


def test_without_async_there_are_no_tasks(start, record):
    profile = record(start("task_scenes.py", "family", "c"), until=["compute"], idle=True)
    assert {story(stack) for stack in profile.stacks_with("compute")} == {"crunch compute"}


@pytest.mark.parametrize("python", ["3.12", "3.13", "3.15"])
def test_an_eager_task_runs_inside_the_one_that_made_it(start, record, python):
    target = start("task_scenes.py", "eager", "c", python=python)
    for stack in record(target, until=["compute"], tasks=True, native=False).stacks_with("compute"):
        # It may get its name only once it has first given way.
        assert re.fullmatch(r"\[task root] eager named \[task \S+] hasty compute", story(stack))


@pytest.mark.parametrize("python", ["3.9", "3.12", "3.14t"])
def test_tasks_that_come_and_go_are_never_mixed_up(start, record, python):
    target = start("task_scenes.py", "churn", "c", python=python)
    profile = record(target, until=["._leaf"], count=250, tasks=True, idle=True, native=False)
    for stack in profile.stacks:
        assert len(set(re.findall(r"\b([abc])_", story(stack)))) <= 1, stack
    for stack in profile.stacks_with("._leaf"):
        whole = r"\[task root] churn \[task ._parent] ._parent \[task ._child] ._child ._leaf"
        assert re.fullmatch(whole, story(stack))


@pytest.mark.parametrize("python", ["3.11", "3.14"])
def test_of_too_many_tasks_each_tick_shows_some_and_says_so(start, record, python):
    target = start("task_scenes.py", "crowd", "c", python=python)
    profile = record(target, until=["compute"], count=8, tasks=True, idle=True, native=False)
    idlers = profile.stacks_with("forever")
    assert max(Counter(stack.sample.tick for stack in idlers).values()) <= MAX_SAMPLED_TASKS
    assert len(set(map(story, idlers))) > 2 * MAX_SAMPLED_TASKS
    assert any("chosen at random" in note for note in profile.facts.notes)
    for stack in profile.stacks_with("compute"):
        assert story(stack) == "[task root] crowd crunch compute"


@pytest.mark.parametrize("python", ["3.9", "3.13"])
def test_finished_tasks_do_not_count_against_the_limit(start, record, python):
    target = start("task_scenes.py", "aftermath", "c", python=python)
    profile = record(target, until=["compute"], count=5, tasks=True, idle=True, native=False)
    assert len(profile.matching("member")) >= len(profile.matching("compute"))
    assert not profile.warnings


def test_dump_prints_the_tree(start, gdbprof):
    target = start("task_scenes.py", "family", "c")
    printed = gdbprof("dump", "-p", target.pid, "--async").stdout
    assert '\n  Task "root": suspended\n    family (task_scenes.py:' in printed
    assert '\n      Task "gatherer": suspended\n' in printed
    assert '\n          Task "consumer": suspended\n            forever (' in printed
    assert "finished" not in printed


@pytest.mark.parametrize("python", ["3.10", "3.14"])
def test_a_core_file_has_the_tree_too(start, gdbprof, tmp_path, python):
    target = start("task_scenes.py", "family", "c", python=python)
    subprocess.run(["gcore", "-o", tmp_path / "core", str(target.pid)], check=True)
    dumped = gdbprof("dump", "--core", f"core.{target.pid}", "--async", "--json", "--no-native")
    (thread,) = json.loads(dumped.stdout)["threads"]
    assert thread["name"] == "MainThread"
    tasks = {task["name"]: task for task in thread["tasks"]}
    assert tasks["root"]["awaited_by"] is None
    assert tasks["crunch"]["awaited_by"] == tasks["gatherer"]["id"]
    assert tasks["crunch"]["frames"][0]["name"] == "crunch"
    assert {name for name, task in tasks.items() if task["running"]} <= {"crunch"}
    frames = [(frame["kind"], frame["name"]) for frame in tasks["consumer"]["frames"]]
    assert frames == [(Kind.PYTHON, name) for name in ("consumer", "producer", "forever")]
