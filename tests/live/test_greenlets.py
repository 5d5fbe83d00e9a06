"""A running greenlet's parents, and the greenlets that are suspended."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter

import pytest

from gdbprof.model.frames import Kind
from gdbprof.model.samples import State
from tests.live import machine
from tests.live.binaries import strip

pytestmark = pytest.mark.warm_gdb

RELEASES = [
    ("2.7", "1.1.3"),
    ("3.6", "2.0.2"),
    ("3.9", "1.1.3"),
    ("3.11", "2.0.2"),
    ("3.12", "3.0.3"),
    ("3.13", "3.1.1"),
    ("3.14", "3.5.6"),
    ("3.14t", "3.5.6"),
    ("3.15", "3.5.6"),
]
PARENTS = "nested [greenlet] middle <lambda>"
RUNNING = f"{PARENTS} [greenlet] inner spin"


@pytest.fixture
def scene(start):
    def scene(name, python="3.13", release="3.1.1", others=(), path=None):
        path = path or machine.packages(python, f"greenlet=={release}", *others)
        environment = {**os.environ, "PYTHONPATH": str(path)}
        return start("greenlet_scenes.py", name, python=python, env=environment)

    return scene


def story(stack):
    """Its markers of greenlets and tasks, and the program's own functions."""
    return " ".join(
        frame.name
        for frame in stack.sample.stack
        if re.match(r"\[greenlet]|\[task ", frame.name)
        or (frame.kind is Kind.PYTHON and re.search("greenlet_scenes.py$|^abc|^bridge", frame.file))
    ).removeprefix("<module> ")


def suspended_beside(profile, running):
    return Counter(
        story(stack)
        for stack in profile.stacks
        if stack.sample.status.state is State.SUSPENDED
        and (stack.sample.tick, stack.sample.thread) == (running.sample.tick, running.sample.thread)
    )


@pytest.mark.parametrize(
    ("python", "release"),
    [pytest.param(*each, marks=[pytest.mark.extended] * (each[0] == "3.6")) for each in RELEASES],
)
def test_parents_and_suspended_greenlets_are_seen(scene, record, python, release):
    target = scene("nested", python, release)
    profile = record(target, until=["spin"], count=3, tasks=True, idle=True, native=False)
    for stack in profile.stacks_with("spin"):
        assert story(stack) == RUNNING
        assert suspended_beside(profile, stack) == {
            "nested": 1,
            "[greenlet] middle <lambda>": 1,
            "[greenlet] parked": 3,
        }


def test_parents_need_neither_a_flag_nor_symbols(scene, record, tmp_path):
    folder = shutil.copytree(machine.packages("3.13", "greenlet==3.1.1"), tmp_path / "stripped")
    strip(next(folder.glob("greenlet/_greenlet*.so")))
    for stack in record(scene("nested", path=folder), until=["spin"]).stacks_with("spin"):
        assert story(stack) == RUNNING
        assert stack.is_exact


@pytest.mark.parametrize(("python", "release"), [("3.9", "1.1.3"), ("3.13", "3.1.1")])
def test_each_thread_has_its_own_greenlets(scene, record, python, release):
    target = scene("threaded", python, release)
    profile = record(target, until=["spin"], count=3, tasks=True, idle=True, native=False)
    for stack in profile.stacks_with("spin"):
        assert story(stack) == RUNNING
        assert suspended_beside(profile, stack)["[greenlet] parked"] == 3
    for stack in profile.stacks_with("threaded", "wait"):
        assert suspended_beside(profile, stack) == {"[greenlet] parked": 1}


@pytest.mark.parametrize(("python", "release"), [RELEASES[2], RELEASES[3], *RELEASES[5:7]])
def test_no_stack_is_wrong_however_fast_they_switch(scene, record, python, release):
    target = scene("switching", python, release)
    profile = record(target, until=["._parent", "._child"], count=250, rate=500)
    parents = r"switching \[greenlet] (.)_parent \[greenlet]"
    whole = rf"{parents}( \1_child( \[greenlet]( \1_brief)?)?)?"
    alone = r"(\[greenlet] ?)?(._child|._brief)?"  # in the midst of a switch
    for stack in profile.stacks:
        assert re.fullmatch(f"{whole}|{alone}|switching", story(stack)), stack


def test_gevent_shows_the_hub_and_gives_no_thread_a_greenlets_name(scene, record):
    target = scene("patched", "3.12", "3.1.1", ["gevent==24.11.1"])
    profile = record(target, until=["worker", "sum|builtin_sum.*"], tasks=True, idle=True)
    for stack in profile.stacks_with("worker", "sum|builtin_sum.*"):
        assert stack.holds("patched", r"\[greenlet]", r"run \(.*hub.py.*", r"\[greenlet]", "worker")
        assert suspended_beside(profile, stack)["[greenlet] napper"] == 1
    assert "only a greenlet" not in {stack.sample.thread.name for stack in profile.stacks}


def test_a_task_keeps_its_name_while_it_runs_a_greenlet(scene, record):
    profile = record(scene("bridged"), until=["spin"], tasks=True, native=False)
    stories = set(map(story, profile.stacks_with("spin")))
    assert stories == {"bridged [task Task-1] query [greenlet] inner spin"}


def test_a_core_file_has_them_too(scene, gdbprof, tmp_path):
    target = scene("nested")
    subprocess.run(["gcore", "-o", tmp_path / "core", str(target.pid)], check=True)
    dumped = gdbprof("dump", "--core", f"core.{target.pid}", "--async", "--json", "--no-native")
    (thread,) = json.loads(dumped.stdout)["threads"]
    assert f"{PARENTS} [greenlet] inner" in " ".join(frame["name"] for frame in thread["frames"])
    leaves = Counter(task["frames"][-1]["name"] for task in thread["tasks"])
    assert leaves == {"nested": 1, "<lambda>": 1, "parked": 3}
