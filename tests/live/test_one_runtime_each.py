"""Each loaded copy of CPython is read once: not twice, and not never."""

import json
import os
import shutil
from contextlib import closing

import pytest

from gdbprof.elf.file import open_elf, open_regular
from gdbprof.linux import proc
from tests.live import machine
from tests.live.binaries import config, run
from tests.live.builds import having
from tests.live.watching import wait_until

LIBRARY = f"/usr/lib/{machine.CPU}-linux-gnu/libpython3.11.so.1.0"
ENVIRONMENT = {**os.environ, "PYTHONHOME": "/usr"}
NAP = """
import ctypes, sys, time
def nap():
    print("ready", flush=True)
    time.sleep(999)
if sys.argv[1:]:  # MADV_RANDOM splits the mapping of the interpreter's code in three
    page = ctypes.cast(ctypes.pythonapi.PyLong_FromLong, ctypes.c_void_p).value & -65536
    assert not ctypes.CDLL(None).madvise(ctypes.c_void_p(page), 65536, 1)
nap()
"""
MAIN = """
int Py_BytesMain(int, char **);
__attribute__((section(".hot"))) int main(int n, char **words) { return Py_BytesMain(n, words); }
"""


def send_line(target):
    target.stdin.write(b"\n")
    target.stdin.flush()


@pytest.mark.parametrize("how", ["two segments, as from BOLT", "a split mapping"])
def test_an_interpreter_with_several_mappings_shows_each_frame_once(spawn, gdbprof, tmp_path, how):
    command = [machine.python(), "-c", NAP, "split"]
    if "BOLT" in how:
        (tmp_path / "main.c").write_text(MAIN)
        archive = f"{config('/usr/bin/python3.11')['LIBPL']}/libpython3.11.a"
        flags = "-no-pie", "-rdynamic", "-Wl,--section-start=.hot=0x2000000,--strip-debug"
        run("gcc", *flags, "main.c", archive, "-lm", "-lz", "-lexpat", "-o", "python", cwd=tmp_path)
        command = ["env", "PYTHONHOME=/usr", tmp_path / "python", "-c", NAP]
    target = spawn(command)
    assert target.stdout.readline() == b"ready\n"
    wait_until(lambda: proc.stat(target.pid).state == "S")
    (thread,) = json.loads(gdbprof("dump", "--json", "-p", target.pid).stdout)["threads"]
    python = [frame["name"] for frame in thread["frames"] if frame["kind"] == "python"]
    assert python == ["<module>", "nap"] and thread["quality"] == "exact"


@pytest.fixture
def two_pythons(spawn, tmp_path):
    """The first copy runs at once, and the second after a line on stdin."""
    run("gcc", "-O1", "-pthread", machine.PROGRAMS / "two_pythons.c", "-o", tmp_path / "host")
    copies = [shutil.copy(LIBRARY, tmp_path / name) for name in ("one.so", "other.so")]

    def two_pythons(prepare=lambda path: None):
        prepare(copies[1])
        target = spawn([tmp_path / "host", *copies], env=ENVIRONMENT)
        assert target.stdout.readline() == b"ready\n"
        return target

    return two_pythons


@pytest.mark.warm_gdb
def test_a_second_copy_is_read_under_any_name_and_from_any_moment(two_pythons, record):
    target, is_loaded = two_pythons(), []

    def load_once_sampled(profile):
        if profile.matching("spin1") and not is_loaded:
            is_loaded.append(send_line(target))
        return having(["spin1"], ["spin2"], count=10)(profile)

    profile = record(target, load_once_sampled)
    for name in "spin1", "spin2":
        assert {stack.count(name) for stack in profile.stacks_with(name)} == {1}
        assert any(stack.is_exact for stack in profile.stacks_with(name))


@pytest.mark.warm_gdb
def test_the_loop_of_a_copy_that_is_not_read_leaves_a_marker(two_pythons, record):
    """The second copy is made to claim a version that has no layout."""

    def change_its_version(path):
        with closing(open_elf(open_regular(str(path)))) as elf:
            address = elf.find_symbols("Py_Version")["Py_Version"].address
            (offset,) = (s.offset + address - s.address for s in elf.segments if _has(s, address))
        with open(path, "r+b") as file:
            file.seek(offset + 2)
            file.write(bytes([99]))

    target = two_pythons(change_its_version)
    send_line(target)
    assert target.stdout.readline() == b"ready\n"
    missing = r"\[Python frames unknown: no thread state\]"
    profile = record(target, having(["spin1"], [missing], count=10))
    (tid,) = {stack.sample.thread.tid for stack in profile.stacks_with(missing)}
    assert not any(stack.is_exact for stack in profile.stacks if stack.sample.thread.tid == tid)


def _has(segment, address):
    return 0 <= address - segment.address < segment.size
