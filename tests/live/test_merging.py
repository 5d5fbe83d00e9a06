import re
import subprocess

import pytest

from gdbprof.model.frames import Quality, Reason
from tests.live import machine
from tests.live.ladder import build_rungs, is_true
from tests.live.machine import VERSIONS
from tests.live.profiles import Profile
from tests.live.stepping import stacks_at_each_instruction

pytestmark = pytest.mark.warm_gdb

SANDWICH = (
    r"main \(sandwich.py:22\)",
    r"py_outer \(sandwich.py:16\)",
    r"c_middle \(layers.c:13\)",
    r"py_callback \(sandwich.py:12\)",
    r"c_leaf \(layers.c:9\)",
    r"c_inlined \(layers.c:5\)",
)


@pytest.mark.parametrize("python", [*VERSIONS, "python3.11", "python3.11-dbg"])
def test_a_callback_sits_below_its_c_caller(start, record, layers, python):
    profile = record(start("sandwich.py", layers, python=python), until=["c_inlined"])
    for stack in profile.stacks_with("c_inlined"):
        assert stack.holds(*SANDWICH[:-1], "c_inlined")
        assert stack.is_exact
    assert profile.matching(*SANDWICH)


@pytest.mark.parametrize(
    ("python", "flags"), [("3.11", []), ("3.12", ["-g0", "-fno-asynchronous-unwind-tables"])]
)
def test_no_instruction_of_a_call_gives_a_wrong_stack(start, tmp_path, python, flags):
    rungs = build_rungs(machine.python(python), tmp_path, *flags)
    target = start("ladder.py", rungs, python=python)
    stacks = list(stacks_at_each_instruction(target.pid, 2500))
    trusted = [labels for quality, labels in stacks if quality is not Quality.PARTIAL]
    assert [labels for labels in trusted if not is_true(labels)] == []
    assert len(trusted) > 0.8 * len(stacks)


@pytest.mark.parametrize("python", ["3.10", "3.13"])
def test_the_fastest_switching_gives_no_wrong_stack(start, record, tmp_path, python):
    rungs = build_rungs(machine.python(python), tmp_path)
    profile = record(start("ladder.py", rungs, python=python, gives_way=False), count=500, rate=400)
    exact = [stack for stack in profile.stacks if stack.is_exact]
    assert [stack for stack in exact if not is_true(stack.labels)] == []
    assert len(exact) >= max(0.98 * len(profile.copied), 0.9 * len(profile.stacks))
    assert len(profile.stacks) == profile.facts.ticks


@pytest.mark.parametrize("python", ["3.8", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"])
def test_generators_coroutines_and_constructors(start, record, layers, python):
    leaves = "on_next", "on_throw", "__init__", "awaited"
    profile = record(
        start("throwing.py", layers, python=python),
        until=lambda profile: all(len(profile.matching(leaf, "c_leaf")) > 3 for leaf in leaves),
    )
    chain = ["outer", "middle", "inner"]
    for stack in profile.stacks_with("on_next", "c_leaf"):
        assert stack.holds("main", "c_middle", *chain, "on_next")
    for stack in profile.stacks_with("on_throw", "c_leaf"):
        # Before 3.9 throw() does not link the delegating generators into the stack.
        assert stack.holds("main", "c_middle", *chain[2 * (python == "3.8") :], "on_throw")
    for stack in profile.stacks_with("build", "c_leaf"):
        assert stack.count("__init__") == 1
    for stack in profile.stacks_with("awaited"):
        assert stack.holds("drive", "awaiting", "awaited")
    assert all(stack.is_exact for stack in profile.stacks_with("c_leaf"))


def test_a_builtin_that_works_is_shown_and_plumbing_is_not(start, record):
    wanted = ("sort", ".*sorted"), ("match", ".*Pattern_match.*")
    profile = record(
        start("builtins_at_work.py"), until=lambda seen: all(seen.matching(*w) for w in wanted)
    )
    assert not profile.matching("_?Py[A-Z_].*|pymain_.*|__libc_start.*")
    everything = Profile(profile.path, interpreter_frames=True)
    for stack in everything.stacks_with("sort"):
        assert stack.holds("_start", "Py_RunMain", "_PyEval_EvalFrameDefault", "<module>", "sort")


def test_a_function_without_a_name_is_its_library_and_offset(start, record, tmp_path):
    hidden = machine.compile_library("nameless.c", tmp_path / "libnameless.so")
    listed = subprocess.check_output(["nm", hidden], text=True)
    address = int(re.search(r"(\w+) t c_hidden", listed)[1], 16)
    subprocess.run(["strip", hidden], check=True)
    name = re.escape(f"libnameless.so+{address:#x}")
    profile = record(start("sandwich.py", hidden), until=[name])
    for stack in profile.stacks_with(name):
        assert stack.holds(r"c_middle \(libnameless.so\)", "py_callback", "c_leaf", name)
        assert stack.count("c_leaf") == 1


@pytest.mark.parametrize("python", ["3.9", "3.11"])
def test_five_thousand_frames_and_megabytes_of_c_stack(start, record, layers, python):
    target = start("deep.py", layers, 1000 if python == "3.9" else 5000, 1000, python=python)
    for stack in record(target, ["c_leaf"], count=2, rate=2).stacks_with("c_leaf"):
        assert stack.is_exact
        assert stack.count("descend") == (1000 if python == "3.9" else 5000)
        assert stack.holds("root", "descend", *["c_middle", "py_bounce"] * 1000, "bottom")
        assert stack.count("c_middle") == stack.count("py_bounce") == 1000


@pytest.mark.parametrize(("depth", "bounces"), [(120_000, 1), (1, 14_000)])
def test_past_the_limits_root_and_leaf_are_kept(start, record, layers, depth, bounces):
    target = start("deep.py", layers, depth, bounces)
    for stack in record(target, ["c_leaf"], 1, rate=0.2).stacks_with("c_leaf"):
        assert stack.sample.reason is Reason.TOO_DEEP
        assert stack.holds("root", "descend", r"\[frames left out: too deep\]", "bottom", "c_leaf")


@pytest.mark.parametrize("damage", ["cycle", "wild"])
def test_a_corrupt_chain_of_frames_ends_in_a_partial_sample(start, record, damage):
    profile = record(start("corrupt.py", damage, python="3.9"), ["leaf"], count=5)
    for stack in profile.copied:
        assert stack.sample.reason is Reason.BROKEN_PYTHON_STACK
        assert stack.labels[:1] == ["[Python callers unknown: broken chain]"]
        assert stack.count("middle") == stack.count("leaf") == 1


def test_a_sleeper_built_with_frame_pointers_is_unwound_without_a_stop(start, record):
    profile = record(start("sleepers.py", python="3.15"), ["in_recv"], idle=True, rate=20)
    assert [stack for stack in profile.stacks_with("repeat") if not stack.is_exact] == []
    assert all(not stack.sample.pause for stack in profile.stacks_with("repeat"))


@pytest.mark.parametrize("python", ["3.12", "3.13", "3.14", "3.15"])
def test_monitoring_does_not_move_the_frames_of_a_throw(start, record, layers, python):
    target = start("throwing.py", layers, "monitored", python=python)
    profile = record(target, ["on_throw", "c_leaf"], count=3, display={"interpreter_frames": True})
    for stack in profile.stacks_with("on_throw", "c_leaf"):
        assert stack.holds(
            "main", "c_middle", "_?gen_throw", "outer", "middle", "inner", "on_throw"
        )
        assert not stack.holds("outer", "c_middle")
        assert stack.is_exact
