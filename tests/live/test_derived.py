"""Native code whose unwind data is missing, odd or unreadable."""

import os
import re
from pathlib import Path

import pytest

from gdbprof.arch import host_architecture
from gdbprof.cpython.runtime import awaits_on_musl
from gdbprof.linux import proc
from gdbprof.linux.memory import live_memory
from gdbprof.model.frames import Evidence, Reason
from gdbprof.recording.reader import open_recording
from tests.live import machine
from tests.live.binaries import assert_sandwich, run
from tests.live.builds import between, build, having
from tests.live.hidden_rules import compare
from tests.live.watching import wait_until

pytestmark = pytest.mark.warm_gdb


def unusual_library():
    return build("gcc -O2 -g -shared -fPIC unusual.c -o unusual.so", "unusual.c") / "unusual.so"


@pytest.fixture
def unusual(start):
    return lambda function: start("native/run_library.py", unusual_library(), function)


def evidence_in(profile):
    with open_recording(profile.path) as recording:
        stacks = (recording.evidence(merge)[0] for merge, *_ in recording.merge_counts())
        return {frame.location.evidence for stack in stacks for frame in stack.frames}


@pytest.mark.parametrize("is_stripped", [False, True])
def test_no_derived_rule_contradicts_the_unwind_data(is_stripped):
    outcomes, wrong = compare(f"/usr/lib/{machine.CPU}-linux-gnu/libstdc++.so.6", 400, is_stripped)
    assert wrong == []
    assert outcomes["right"] > 300


@pytest.mark.x86_64
def test_a_kernel_that_realigns_its_stack_has_its_callers(unusual, record, gdbprof):
    profile = record(unusual("realigning"), ["realigning"], count=10)
    for stack in profile.stacks_with("realigning"):
        assert stack.is_exact
        assert stack.holds("main", "ffi_call", "realigning")
    assert Evidence.FROM_ENTRY in evidence_in(profile)
    assert "caller: from-entry" in gdbprof("explain", profile.path).stdout


@pytest.mark.x86_64
def test_a_word_that_looks_like_a_caller_is_not_taken(unusual, record):
    cut = r"\[native callers unknown: no unwind data\]"
    profile = record(unusual("hidden_return"), [cut, "hidden_return"], count=5)
    for stack in profile.stacks_with(cut):
        assert stack.holds("<module>", "main", cut)
        assert stack.labels[3:] == ["hidden_return (unusual.so)"]


@pytest.mark.x86_64
def test_unwind_data_that_rounds_the_stack_pointer(unusual, record):
    stacks = record(unusual("rounding"), ["main", "ffi_call", "rounding"], count=10).stacks
    assert sum(stack.is_exact for stack in stacks) > len(stacks) / 2


@pytest.mark.x86_64
def test_a_switch_of_stacks_invents_no_caller(unusual, record):
    for stack in record(unusual("switches"), ["spin"], count=5).stacks_with("spin"):
        assert between(stack, "main", "on_other_stack") == [
            "[native callers unknown: stack switch]"
        ]


@pytest.mark.parametrize(
    ("function", "callee", "evidence"),
    [
        ("sleeps_after_alloca", "receive", Evidence.ONLY_CALLER),
        ("sleeps_in_fixed_frame", "fixed_frame", Evidence.FROM_ENTRY),
        ("sleeps_through_pointer", "receive_exported", None),
    ],
)
def test_a_function_that_has_returned_is_no_sleepers_caller(
    unusual, record, function, callee, evidence
):
    """Without a stop, the frame pointer is unknown, and the caller must be proven or left out."""
    target = unusual(function)
    wait_until(lambda: Path(f"/proc/{target.pid}/syscall").read_text().startswith("0 "))
    profile = record(target, [callee], count=2, idle=True, nonblocking=True)
    for stack in profile.stacks_with(callee):
        if evidence:
            assert (between(stack, function, callee), stack.is_exact) == ([], True)
        else:
            assert stack.sample.reason is Reason.UNKNOWN_REGISTER
            assert not stack.count("greet")
    assert evidence in {None, *evidence_in(profile)}


def test_a_stripped_library_without_unwind_data(start, record, tmp_path):
    flags = "-s", "-g0", "-fno-asynchronous-unwind-tables"
    library = machine.compile_library("layers.c", tmp_path / "bare.so", *flags)
    assert_sandwich(record(start("sandwich.py", library), ["c_leaf"], count=5))


def test_a_library_whose_dwo_file_is_gone(start, record, tmp_path):
    library = machine.compile_library("layers.c", tmp_path / "split.so", "-gsplit-dwarf")
    (split,) = tmp_path.glob("*.dwo")
    split.unlink()
    assert_sandwich(record(start("sandwich.py", library), ["c_leaf"], count=5))


def test_names_from_mini_debug_info(start, record):
    script = """
        gcc -O2 -shared -fPIC unusual.c -o mini.so; objcopy --only-keep-debug mini.so names
        xz names; strip mini.so; objcopy --add-section .gnu_debugdata=names.xz mini.so
    """
    library = build(script, "unusual.c") / "mini.so"
    target = start("native/run_library.py", library, "sleeps_after_alloca")
    profile = record(target, ["sleeps_after_alloca", "receive"], count=1, idle=True)
    assert "receive" not in run("nm", "-D", library).split()
    assert profile.stacks_with("receive")[0].holds(r"receive \(mini.so\)")


def test_musl_has_whole_stacks_and_shows_who_awaits_a_condition(spawn, record):
    target = spawn([build("musl-gcc -O2 -g musl.c -o musl", "musl.c") / "musl"])
    awaited, unused = (int(word, 16) for word in target.stdout.readline().split())
    chains = ["main", "sorts", "qsort.*", "compare"], ["raises", "raise", "sorts", "compare"]
    chains += (["waits", "pthread_cond_timedwait"],)
    profile = record(target, having(*chains), idle=True, wait=True)
    assert all(stack.is_exact for chain in chains for stack in profile.stacks_with(*chain))

    def futexes():
        futex = str(host_architecture().syscall_numbers["futex"])
        calls = (Path(f"/proc/{target.pid}/task/{t}/syscall") for t in proc.threads(target.pid))
        found = [int(c[1], 16) for call in calls if (c := call.read_text().split())[0] == futex]
        return found if len(found) == 3 else None

    for futex in wait_until(futexes):
        assert awaits_on_musl(live_memory(target.pid), futex, awaited, 48)
        assert not awaits_on_musl(live_memory(target.pid), futex, unused, 48)


def test_openblas_is_whole(start, record):
    packages = machine.packages("3.11", "numpy")
    has_avx2 = re.search(r"\bavx2\b", Path("/proc/cpuinfo").read_text())
    core = {"OPENBLAS_CORETYPE": "Haswell" if has_avx2 else "Nehalem"}
    target = start("native/matrices.py", env=os.environ | core | {"PYTHONPATH": str(packages)})
    for stack in record(target, [r"dgemm_kernel\w+"], count=10).stacks_with(r"dgemm_kernel\w+"):
        assert stack.is_exact


def test_go_is_cut_where_it_switches_stacks(start, record):
    script = (
        "GOCACHE=$PWD/cache GOFLAGS=-buildvcs=false go build -buildmode=c-shared -o go.so loop.go"
    )
    target = start("native/run_library.py", build(script, "loop.go") / "go.so", "Work")
    for stack in record(target, ["c_spin"], count=5).stacks_with("c_spin"):
        assert between(stack, "main", "runtime.asmcgocall") == [
            "[native callers unknown: stack switch]"
        ]


@pytest.mark.parametrize("flags", ["-g", ""])
def test_fortran_procedures(start, record, flags):
    script = f"gfortran -O1 -fno-inline {flags} -shared -fPIC heat.f90 -o heat.so"
    target = start("native/run_library.py", build(script, "heat.f90") / "heat.so", "run_")
    for stack in record(target, [".*cell"], count=3).stacks_with(".*cell"):
        assert stack.holds("main", "run_?", "heat::step", "(step::)?cell")
