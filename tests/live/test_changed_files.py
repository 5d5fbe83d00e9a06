"""Files that are deleted, replaced, loaded and unloaded while a process runs."""

import os

import pytest

from tests.live import machine
from tests.live.binaries import PLUMBING, UNPRIVILEGED, Copy, assert_sandwich, by_build_id, split
from tests.live.profiles import Profile


@pytest.fixture
def record_as(gdbprof, tmp_path):
    def record_as(prefix, target, *flags):
        options = "-r", 100, "-d", 1, "-o", "run.gdbprof", "-p", target.pid
        done = gdbprof("record", *options, *flags, prefix=prefix)
        assert done.returncode == 0, done.stderr
        return Profile(tmp_path / "run.gdbprof")

    return record_as


@pytest.mark.parametrize(
    ("python", "prefix"),
    [("3.11", ()), *((each, UNPRIVILEGED) for each in ("2.7", "3.13", "python3.11"))],
)
def test_the_interpreter_deleted_and_a_library_replaced(start, record_as, tmp_path, python, prefix):
    copy = Copy(python, tmp_path / "copy")
    library = machine.compile_library("layers.c", tmp_path / "liblayers.so")
    target = start("sandwich.py", library, prefix=prefix, **copy.options)
    for path in {copy.python, copy.holder}:
        path.unlink()
    os.replace(machine.compile_library("layers.c", tmp_path / "new.so", "-Dc_leaf=c_new"), library)
    profile = record_as(prefix, target)
    assert_sandwich(profile)
    assert not profile.matching(f"c_new|{PLUMBING}")


@pytest.mark.parametrize(
    "flags", [("-fuse-ld=lld",), ("-Wl,-z,noseparate-code", "-Wl,--hash-style=sysv")]
)
def test_a_deleted_library_still_finds_its_debug_file(start, record_as, gdbprof, tmp_path, flags):
    library = machine.compile_library("layers.c", tmp_path / "liblayers.so", *flags)
    split(library, by_build_id(tmp_path, library))
    target = start("sandwich.py", library, prefix=UNPRIVILEGED)
    library.unlink()
    assert_sandwich(record_as(UNPRIVILEGED, target))
    profile = record_as(UNPRIVILEGED, target, "--debug-dir", tmp_path)
    assert profile.matching(r"c_middle \(layers.c:13\)", "c_leaf", r"c_inlined \(layers.c:5\)")
    report = gdbprof("doctor", "-p", target.pid, prefix=UNPRIVILEGED).stdout
    assert "read from the process's memory: liblayers.so" in report


@pytest.mark.parametrize(("rounds", "shared"), [(10**5, []), (10**7, []), (10**8, ["./plugin.so"])])
def test_libraries_that_take_turns_at_one_address(start, record, tmp_path, rounds, shared):
    names = "one", "two"
    libraries = [
        machine.compile_library("plugin.c", tmp_path / f"{name}.so", f"-DNAME=c_{name}")
        for name in names
    ]
    profile = record(
        start("plugins.py", *libraries, rounds, *shared),
        until=lambda seen: all(len(seen.matching(f"c_{name}")) > 20 for name in names),
        rate=200,
    )
    for name in names:
        for stack in profile.stacks_with(f"c_{name}"):
            assert stack.holds(f"py_{name}", "use", f"c_{name}")
