"""Python that has been compiled: by numba or CPython at run time, or by Nuitka beforehand."""

import os

import pytest

from tests.live import machine
from tests.live.builds import build, having, marked_lines
from tests.live.profiles import Profile

pytestmark = pytest.mark.warm_gdb

LINES = marked_lines("jitted.py")


@pytest.mark.timeout(900)
def test_numba_has_its_python_names_and_lines_and_one_frame_a_call(start, record):
    packages = machine.packages("3.11", "numba")
    target = start("native/jitted.py", "numba", env=os.environ | {"PYTHONPATH": str(packages)})
    calling = rf"descend \(jitted.py:{LINES['recursion']}\)"
    profile = record(target, ["main", "<lambda>", calling, calling, "descend"], count=10)
    for stack in profile.stacks_with("descend"):
        assert stack.is_exact
        assert stack.count("descend") <= 3


@pytest.mark.timeout(900)
def test_code_never_gets_the_name_of_what_has_taken_its_place(start, record):
    packages = machine.packages("3.11", "numba")
    target = start("native/reused.py", env=os.environ | {"PYTHONPATH": str(packages)})
    profile = record(target, having(["py_one", "jit_one"], ["py_two", "jit_two"], count=20))
    assert not profile.matching("py_one", "jit_two") + profile.matching("py_two", "jit_one")


@pytest.mark.x86_64
def test_a_jitdump_file_is_followed_as_it_grows(start, record):
    target = start("native/dumping.py")
    steps = [("<generated code>", b"first\n"), (r"first \(made.js:5\)", b"second\n")]

    def advance(profile):
        if steps and profile.matching(steps[0][0]):
            target.stdin.write(steps.pop(0)[1])
            target.stdin.flush()
        return profile.matching("main", "ffi_call", r"second \(made.js:6\)")

    assert all(stack.is_exact for stack in record(target, advance).stacks_with("first|second"))


@pytest.mark.parametrize("python", ["3.14", "3.15"])
def test_cpythons_jit_has_its_time_on_the_python_line(start, record, python):
    target = start("native/jitted.py", python=python, env=os.environ | {"PYTHON_JIT": "1"})
    traces = "<generated code>|py::jit.*"
    calls, line = ("main", ".*sorted"), rf"key \(jitted.py:{LINES['last']}\)"
    shown = record(target, [*calls, line, traces], count=10, display={"interpreter_frames": True})
    for whole, stack in zip(shown.stacks, Profile(shown.path).stacks, strict=True):
        if whole.holds(*calls, line, traces):
            assert stack.holds(*calls, line)
            assert (stack.count(traces), stack.is_exact) == (0, True)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("python", ["3.13", pytest.param("3.9", marks=pytest.mark.extended)])
def test_nuitkas_frames_come_once_in_order_and_at_their_lines(start, record, python):
    script = "CFLAGS=-O0 $PYTHON -m nuitka --module --unstripped --lto=no --quiet frozen.py"
    script += "; rm frozen.py"
    folder = build(script, "frozen.py", packages=["nuitka", "setuptools"], python=python)
    outer, inner = (rf"{name} \(frozen.py:{n}\)" for name, n in marked_lines("frozen.py").items())
    profile = record(start("native/run_frozen.py", folder, python=python), ["plain"], count=10)
    for stack in profile.stacks_with("plain"):
        assert stack.holds("main", outer, ".*sorted", inner, "plain")
        assert (stack.count(".*outer.*"), stack.count(".*inner.*"), stack.is_exact) == (1, 1, True)
