"""Python frames go to the thread that runs them, and are marked where they are missing."""

import shutil

import pytest

from tests.live import machine
from tests.live.builds import having, include_flag

pytestmark = pytest.mark.warm_gdb

MISSING = r"\[Python frames unknown: no thread state\]"


@pytest.fixture
def scene(spawn, tmp_path):
    """Returns the pid that the scene is played in."""

    def scene(name, python, *arguments):
        interpreter = machine.python(python)
        flags = "-pthread", include_flag(interpreter)
        library = machine.compile_library("states.c", tmp_path / "states.so", *flags)
        target = spawn(
            [interpreter, "-B", machine.PROGRAMS / "states.py", library, name, *arguments]
        )
        ready, *pid = target.stdout.readline().split()
        assert ready == b"ready"
        return int(pid[0]) if pid else target.pid

    return scene


def assert_apart(profile, first, other):
    """`first` is on the process's first thread, and `other` is not."""
    for name, is_first in (first, True), (other, False):
        for stack in profile.stacks_with(name):
            thread = stack.sample.thread
            assert (thread.tid == thread.process.pid) == is_first
            assert stack.count(name) == 1
    assert not profile.matching(r"\[Python frames unknown.*|\[native frames, order.*")


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("python", ["3.9", "3.11", "3.13"])
def test_a_state_that_was_lent_is_the_borrowers(scene, record, python, native):
    seen = having(["lender"], ["work"], count=5)
    assert_apart(record(scene("lender", python), seen, idle=True, native=native), "lender", "work")


@pytest.mark.parametrize(("python", "native"), [("3.9", False), ("3.11", True), ("3.12", False)])
def test_a_subinterpreter_runs_on_the_thread_that_entered_it(scene, record, python, native):
    seen = having(["subinterpreter"], ["host", "guest"], count=5)
    profile = record(scene("subinterpreter", python), seen, idle=True, native=native)
    assert_apart(profile, "subinterpreter", "guest")


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("python", ["3.9", "3.11", "3.13"])
def test_a_state_that_a_fork_has_left_is_nobodys(scene, record, python, native):
    profile = record(scene("forker", python), ["successor", "work"], count=5, native=native)
    assert not profile.matching("left_behind")
    for stack in profile.stacks_with("work"):
        assert (stack.count("_bootstrap"), stack.count("work")) == (1, 1)
    assert any(stack.is_exact for stack in profile.stacks_with("work"))


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("python", ["3.9", "3.13"])
def test_the_child_of_a_second_thread_has_not_the_firsts_frames(scene, record, python, native):
    profile = record(scene("forking_thread", python), ["fork", "work"], count=5, native=native)
    assert not profile.matching("forking_thread")
    assert any(stack.is_exact for stack in profile.stacks_with("work"))


@pytest.mark.parametrize("python", ["3.9", "3.13"])
def test_frames_that_finalization_has_freed_leave_a_marker(scene, record, python):
    profile = record(scene("finalizer", python), ["spin_for_ever"], count=3)
    for stack in profile.stacks_with("spin_for_ever"):
        assert stack.holds(MISSING, "spin_for_ever")
        assert not stack.is_exact


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.15"])
def test_a_loop_that_frees_its_last_frame_misses_nothing(scene, record, python):
    for stack in record(scene("destructors", python), ["spin"], count=5).stacks_with("spin"):
        assert stack.holds("destructors", "__del__", "spin")
        assert stack.is_exact


def test_two_copies_of_libpython_are_both_read(scene, record, tmp_path):
    library = shutil.copy(f"/usr/lib/{machine.CPU}-linux-gnu/libpython3.11.so.1.0", tmp_path)
    profile = record(scene("two_pythons", "python3.11", library), ["guest"], count=5)
    for stack in profile.stacks_with("guest"):
        assert stack.holds("two_pythons", "in_second_python", "<module>", "guest")
        assert stack.is_exact
