import contextlib
import dataclasses
import functools
import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gdbprof.arch import host_architecture
from gdbprof.linux import syscalls
from gdbprof.pipeline.options import Options
from gdbprof.session.session import Session
from gdbprof.symbols.libraries import Libraries, SymbolOptions
from tests.live import machine
from tests.live.browsers import browser, mixed, page  # noqa: F401 (fixtures)
from tests.live.installs import tree, wheel  # noqa: F401 (fixtures)
from tests.live.profiles import Profile

PATIENCE = 90  # seconds; only a failing test waits this long


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def layers(tmp_path_factory):
    """The C library that most programs call, through ctypes."""
    return machine.compile_library("layers.c", tmp_path_factory.mktemp("c") / "liblayers.so")


def _prepare_child(parent):
    syscalls.die_with(parent)  # most targets spin for ever, and pytest may be killed
    for number in signal.SIGHUP, signal.SIGINT:  # nohup and `&` would have them ignored
        signal.signal(number, signal.SIG_DFL)


def _give_way(pid):
    """Most targets spin while gdb loads symbols, which would take half of the machine."""
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/autogroup").write_text("10")  # the nice value of its whole session


@pytest.fixture
def spawn(tmp_path):
    """Popen in a session of its own, killed with its children when the test ends."""
    started = []

    def spawn(argv, **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path, **options}
        options.setdefault("preexec_fn", functools.partial(_prepare_child, os.getpid()))
        started.append(subprocess.Popen(list(map(str, argv)), start_new_session=True, **options))
        return started[-1]

    yield spawn
    for process in started:
        if process.returncode is None:  # not reaped, so the id is still its own
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        for stream in filter(None, (process.stdout, process.stderr)):
            stream.close()


@pytest.fixture
def start(spawn):
    """Start a program of tests/programs, and return once it has printed `ready`."""

    def start(program, *arguments, python="3.11", prefix=(), gives_way=True, **options):
        interpreter = python if "/" in str(python) else machine.python(python)
        argv = [*prefix, interpreter, "-B", machine.PROGRAMS / program, *arguments]
        process = spawn(argv, **options)
        assert process.stdout.readline().startswith(b"ready")
        if gives_way:
            _give_way(process.pid)
        return process

    return start


@pytest.fixture(scope="session")
def warm_libraries():
    """Loading symbols is most of a short run, so one gdb serves the tests that are about stacks."""
    with contextlib.closing(Libraries(host_architecture(), SymbolOptions())) as libraries:
        yield libraries


@pytest.fixture
def record(request, tmp_path):
    """Record a process or a command until `count` stacks hold the frames in `until`.

    `until` may be a function of the profile instead, or None to go on until the target ends.
    The test fails if the run ends before that. It also fails if more than a few samples lack
    frames, unless `may_lose` says why they do.
    """
    numbers = itertools.count()

    def record(target, until=(), count=20, display=None, may_lose="", **options):
        path = tmp_path / f"{next(numbers)}.gdbprof"
        deadline = time.monotonic() + PATIENCE
        next_look, is_met = 0, until is None

        def satisfies(profile):
            return until(profile) if callable(until) else len(profile.matching(*until)) >= count

        def look():
            nonlocal next_look, is_met
            if (began := time.monotonic()) > deadline:
                session.stop()
            elif until is not None and began >= next_look:
                profile = Profile(path, **display or {})
                is_met = is_met or satisfies(profile)
                if is_met:
                    session.stop()
                # On a loaded machine, looking must not keep the recorder from its work.
                next_look = began + 4 * (time.monotonic() - began)

        options = dataclasses.replace(Options(rate=100), **options)
        target = (
            list(map(str, target)) if isinstance(target, list) else getattr(target, "pid", target)
        )
        libraries = None
        if options.native and options.cache and request.node.get_closest_marker("warm_gdb"):
            libraries = request.getfixturevalue("warm_libraries")
        with Session(target, path, options, libraries=libraries) as session:
            session.run(look)
        profile = Profile(path, **display or {})
        assert time.monotonic() < deadline, f"never saw {until}, only {profile.stacks[-5:]}"
        assert is_met or satisfies(profile), f"it ended before {until}: {profile.stacks[-5:]}"
        assert may_lose or profile.loses_few, f"{len(profile.stacks)} samples; {profile.losses}"
        return profile

    return record


@pytest.fixture
def gdbprof(tmp_path):
    """Run the command line to its end, in the test's own folder."""

    def gdbprof(*arguments, prefix=(), **options):
        argv = [*prefix, sys.executable, "-m", "gdbprof", *arguments]
        options = {"cwd": tmp_path, "timeout": PATIENCE, "errors": "replace", **options}
        done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return gdbprof
