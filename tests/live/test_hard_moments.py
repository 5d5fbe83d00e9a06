import os
from pathlib import Path

import pytest

from gdbprof.model.frames import Reason
from tests.live import machine
from tests.live.builds import between, build
from tests.live.profiles import Profile

pytestmark = pytest.mark.warm_gdb

SIGNAL = "<signal handler called>"
JUMP = r"\[native callers unknown: non-local jump\]"
LINKERS = {
    "bfd": "",
    "bfd with IBT": "-fcf-protection -Wl,-z,ibtplt",
    "lld": "-fuse-ld=lld",
    "lld with IBT": "-fcf-protection -fuse-ld=lld -Wl,-z,force-ibt",
}


def moments(linker="bfd"):
    script = f"g++ -O2 -g -shared -fPIC {LINKERS[linker]} moments.cpp -o moments.so 2> log"
    return build(script, "moments.cpp") / "moments.so"


@pytest.fixture
def run(start):
    return lambda function: start("native/run_library.py", moments(), function)


@pytest.fixture
def step_through(start, record):
    """A recording with a thread at each of a function's instructions, under a signal handler."""

    def step_through(function, steps, linker="bfd", **options):
        target = start("native/park.py", moments(linker), function, steps, **options)
        return record(target, ["dwell"], count=steps, idle=True, rate=4)

    return step_through


@pytest.mark.x86_64
def test_the_end_of_a_throw_is_partial_and_never_wrong(step_through):
    raising = "_Unwind_RaiseException", SIGNAL, "on_step", "dwell"
    profile = step_through("throws", 40)
    whole = profile.stacks_with("main", "throws", "catcher", "passer", "thrower", *raising)
    cut = profile.stacks_with("main", JUMP, *raising)
    assert len(whole) + len(cut) == len(profile.matching("dwell"))
    assert all(stack.is_exact for stack in whole)
    assert all(stack.sample.reason is Reason.JUMPING for stack in cut)


@pytest.mark.x86_64
def test_longjmp_is_never_shown_as_called_from_where_it_lands(step_through):
    profile = step_through("jumps", 110)
    assert profile.matching("jumper", "_*longjmp") and profile.matching(JUMP, "_*longjmp")
    for stack in profile.stacks_with("_*longjmp", "dwell"):
        assert stack.holds("main", "lander", "jumper", "_*longjmp") or stack.holds("main", JUMP)


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.x86_64
def test_every_instruction_of_a_stub_is_unwound(step_through, linker):
    profile = step_through("stubs", 20, linker, env={**os.environ, "LD_BIND_NOT": "1"})  # lazily
    for stack in profile.stacks_with("dwell"):
        assert stack.is_exact
        assert stack.holds("main", "stubs", SIGNAL, "on_step", "dwell")
    for stack in profile.stacks_with("getppid@plt", "dwell"):
        assert between(stack, "importer", SIGNAL) == ["getppid@plt (moments.so)"]
    assert profile.matching("importer", r"moments\.so\+0x\w+", SIGNAL)  # it calls the loader


@pytest.mark.x86_64
def test_the_vdso_is_unwound(run, record):
    vdso = r".* \(\[vdso\]\)"
    for stack in record(run("clocks"), [vdso], count=5).stacks_with("main", vdso):
        assert stack.is_exact


@pytest.mark.x86_64
def test_a_kernel_without_unwind_data_has_its_true_callers(run, record):
    for stack in record(run("kernel"), ["kernel"], count=5).stacks_with("kernel"):
        assert stack.holds("<module>", "main", "ffi_call", "kernel")
        assert (stack.is_exact, stack.count("kernel")) == (True, 1)


@pytest.mark.x86_64
def test_generated_code_gets_its_name_when_the_perf_map_grows(spawn, record, gdbprof):
    # With a /tmp and process ids of its own. That would hide a checkout in /tmp, hence `-c`.
    own_tmp = 'mount -t tmpfs none /tmp && exec "$@"'
    prefix = ["unshare", "-rmpf", "--mount-proc", "sh", "-c", own_tmp, "sh"]
    program = (machine.PROGRAMS / "native/jit.py").read_text()
    target = spawn([*prefix, machine.python(), "-c", program], cwd="/")
    assert target.stdout.readline() == b"ready\n"
    pid = int(Path(f"/proc/{target.pid}/task/{target.pid}/children").read_text())
    steps = [
        ("<generated code>", b"a first name\nnot a line \xff\n"),
        ("first name", b"10 second \xff\n"),
    ]

    def advance(profile):
        if steps and profile.matching(steps[0][0]):
            target.stdin.write(steps.pop(0)[1])
            target.stdin.flush()
        return profile.matching(r"second \\xff")

    profile = record(pid, advance)
    for stack in profile.stacks_with("<generated code>|first name|second.*"):
        assert stack.is_exact
        assert stack.holds("main", "ffi_call")
    assert "have its JIT write /tmp/perf-PID.map" in gdbprof("explain", profile.path).stdout


@pytest.mark.parametrize("python", ["3.12", "3.13", "3.14"])
def test_perf_trampolines_do_not_cut_the_stack(start, record, layers, python):
    target = start(
        "sandwich.py", layers, python=python, env={**os.environ, "PYTHONPERFSUPPORT": "1"}
    )
    Path(f"/tmp/perf-{target.pid}.map").unlink()
    profile = record(target, ["c_leaf"], count=5)
    for stack in profile.stacks_with("c_leaf"):
        assert stack.holds("main", "py_outer", "c_middle", "py_callback", "c_leaf")
        assert stack.is_exact
        assert not stack.count("<perf trampoline>")
    for stack in Profile(profile.path, interpreter_frames=True).stacks_with("c_leaf"):
        assert stack.count("<perf trampoline>") == 4
