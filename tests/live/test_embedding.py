"""Finding the interpreter when the program is not simply `python`."""

import os
import shutil
import sys
import zlib

import pytest

from gdbprof.linux import proc
from tests.live import machine
from tests.live.binaries import (
    PLUMBING,
    SANDWICH,
    Copy,
    assert_sandwich,
    config,
    holder,
    run,
    strip,
)

SCRIPT = machine.PROGRAMS / "sandwich.py"
HOST = machine.PROGRAMS / "host.c"
DEBIAN_LIBRARY = f"/usr/lib/{machine.CPU}-linux-gnu/libpython3.11.so.1.0"


def ready(process):
    assert process.stdout.readline() == b"ready\n"
    return process


@pytest.fixture(scope="module")
def static_host(tmp_path_factory):
    """Without DWARF, so that nothing says which functions are the program's own."""
    host = tmp_path_factory.mktemp("static") / "server"
    archive = f"{config('/usr/bin/python3.11')['LIBPL']}/libpython3.11.a"
    run("gcc", "-O2", "-no-pie", "-rdynamic", HOST, archive, "-lm", "-lz", "-lexpat", "-o", host)
    return host


@pytest.fixture(scope="module")
def late_host(tmp_path_factory):
    host = tmp_path_factory.mktemp("late") / "server"
    run("gcc", "-O2", "-g", "-DLATE", HOST, "-o", host)
    return host


@pytest.fixture
def environment():
    return {**os.environ, "PYTHONHOME": "/usr", "LIBPYTHON": DEBIAN_LIBRARY}


@pytest.mark.parametrize("stripped", [False, True])
def test_linked_in_statically(spawn, record, layers, static_host, environment, stripped):
    host = static_host.with_name(f"server-{stripped}")
    run("objcopy", "--strip-all" if stripped else "--strip-debug", static_host, host)
    profile = record(ready(spawn([host, SCRIPT, layers], env=environment)), ["c_leaf"])
    assert_sandwich(profile, "main", "host_serve", "<module>", *SANDWICH)
    assert not profile.matching(PLUMBING)


def test_linked_in_with_no_name_left(spawn, record, tmp_path, environment):
    archive = f"{config('/usr/bin/python3.11')['LIBPL']}/libpython3.11.a"
    host = tmp_path / "server"
    run("gcc", "-O2", "-no-pie", HOST, archive, "-lm", "-lz", "-lexpat", "-o", host)
    target = ready(spawn([strip(host), machine.PROGRAMS / "workloads.py"], env=environment))
    stacks = record(target, ["key"]).stacks_with("key")
    assert all(stack.holds("main", "sort", "sorted", "key") for stack in stacks)
    assert sum(stack.is_exact for stack in stacks) > 0.9 * len(stacks)


def test_uwsgi(spawn, record, layers, tmp_path):
    (tmp_path / "app.py").write_text(f"import runpy\nrunpy.run_path({str(SCRIPT)!r})\n")
    options = "--plugin", "python3", "--socket", "socket", "--wsgi-file", "app.py"
    target = spawn(["uwsgi-core", *options, "--pyargv", layers])
    assert b"ready\n" in iter(target.stdout.readline, b"")
    assert_sandwich(record(target, ["c_leaf"]), "uwsgi_init_all_apps", *SANDWICH)


def test_waiting_for_a_program_to_load_python(spawn, record, layers, late_host, environment):
    target = ready(spawn([late_host, SCRIPT, layers], env=environment))

    def load_once_sampled(profile):
        if profile.copied:
            target.stdin.close()
        return len(profile.matching("c_leaf")) > 10

    profile = record(target, load_once_sampled, wait=True, idle=True)
    assert profile.copied[0].holds("host_serve", ".*read.*")
    assert_sandwich(profile, "host_serve", *SANDWICH)


def test_a_command_that_loads_python_late(record, layers, late_host):
    settings = "AT_ONCE=1", "PYTHONHOME=/usr", f"LIBPYTHON={DEBIAN_LIBRARY}"
    script = "import ctypes, sys\nfor _ in range(1000): ctypes.CDLL(sys.argv[1]).c_leaf()"
    profile = record(["env", *settings, late_host, "-c", script, layers], until=None)
    assert_sandwich(profile, "host_serve", r"<module> \(<string>:2\)", "c_leaf")


@pytest.mark.parametrize("unused", ["another version", "a copy"])
def test_two_runtimes_with_one_in_use(
    spawn, record, layers, late_host, environment, tmp_path, unused
):
    other = holder(machine.python("3.9"))
    if unused == "a copy" or not other.name.startswith("libpython"):
        other = shutil.copy(DEBIAN_LIBRARY, tmp_path / "libpython3.11.so")
    environment.update(AT_ONCE="1", UNUSED_LIBPYTHON=str(other))
    target = ready(ready(spawn([late_host, SCRIPT, layers], env=environment)))
    assert_sandwich(record(target, ["c_leaf"]))


@pytest.mark.extended
@pytest.mark.parametrize("form", ["onedir", "onefile"])
def test_frozen_by_pyinstaller(spawn, record, layers, tmp_path, form):
    def freeze(folder):
        packages = machine.packages(sys.executable, "pyinstaller")
        command = sys.executable, "-m", "PyInstaller", "--log-level=ERROR", f"--{form}", SCRIPT
        run(*command, cwd=folder, env={**os.environ, "PYTHONPATH": str(packages)})

    frozen = machine.cached(f"frozen-{form}-{zlib.crc32(SCRIPT.read_bytes()):x}", freeze)
    program = frozen / ("dist/sandwich" if form == "onefile" else "dist/sandwich/sandwich")
    target = ready(spawn([program, layers], env={**os.environ, "TMPDIR": str(tmp_path)}))
    assert len(proc.descendants(target.pid)) == (form == "onefile")
    assert_sandwich(record(target, ["c_leaf"], subprocesses=form == "onefile"))


@pytest.mark.parametrize("name", ["a q\"u'o\\te $(x)", "new\nline", "\udcff\\012 (deleted)"])
def test_odd_paths(start, record, tmp_path, name):
    copy = Copy("python3.11", tmp_path / name, name)
    library = machine.compile_library("layers.c", tmp_path / name / f"{name}.so")
    profile = record(start("sandwich.py", library, **copy.options), ["c_inlined"], count=5)
    assert_sandwich(profile)
