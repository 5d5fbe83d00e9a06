"""Large targets and long runs: a gdb that is slow, files that rotate, and parts that are lost."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from gdbprof.engines.probe import client
from gdbprof.model.frames import Reason
from gdbprof.pipeline.options import Options
from gdbprof.recording.reader import open_recording
from gdbprof.session.session import Session
from gdbprof.symbols.libraries import MAX_UNUSED
from tests.live import machine
from tests.live.profiles import Profile
from tests.live.watching import (
    GDBPROF,
    descendants_named,
    profile_facts,
    wait_for_stacks,
    wait_until,
)


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "one.so"
    return machine.compile_library("plugin.c", path, "-DNAME=c_one")


@pytest.fixture
def held_up(start, spawn, layers, tmp_path):
    """A recording whose gdb is stopped, as if it were loading a library."""
    target, path = start("sandwich.py", layers), tmp_path / "run.gdbprof"
    profiler = spawn([*GDBPROF, "record", "--no-cache", "-r", 5, "-o", path, "-p", target.pid])
    wait_for_stacks(path, "c_middle")
    (gdb,) = descendants_named(profiler.pid, "gdb")
    os.kill(gdb, signal.SIGSTOP)

    def early():
        with open_recording(path, early=True) as recording:
            return len(recording.early.times) >= 5 and recording.sample_count

    return profiler, gdb, path, wait_until(early)


def not_unwound(path):
    return [s for s in Profile(path).stacks if s.sample.reason is Reason.NOT_UNWOUND]


def test_a_kill_loses_no_sample_that_waited_for_gdb(held_up):
    profiler, _, path, count = held_up
    assert not not_unwound(path)  # while it runs, they are for `top` alone
    profiler.kill()
    profiler.wait()
    assert len(Profile(path).stacks) >= count
    assert any(stack.holds("main", "py_outer") for stack in not_unwound(path))
    assert not any(stack.holds("c_middle") or stack.is_exact for stack in not_unwound(path))


def test_samples_that_waited_get_their_native_frames_and_count_once(held_up):
    profiler, gdb, path, count = held_up
    os.kill(gdb, signal.SIGCONT)
    profiler.send_signal(signal.SIGINT)
    assert profiler.wait() == 0
    ticks = [stack.sample.tick for stack in Profile(path).stacks]
    assert len(ticks) == len(set(ticks)) == Profile(path).facts.ticks >= count
    assert not not_unwound(path)


def test_a_second_interrupt_ends_the_wait_for_gdb(held_up):
    profiler, _, path, count = held_up
    wait_until(lambda: profiler.send_signal(signal.SIGINT) or profile_facts(path).complete)
    profile = Profile(path)
    assert len(profile.stacks) >= count and len(not_unwound(path)) >= 5
    assert not any("replaced" in note for note in profile.facts.notes)


def test_rotation_loses_no_sample_and_each_file_stands_alone(start, gdbprof, layers, tmp_path):
    target = start("deep.py", layers, 1, 1)
    flags = "--idle", "-r", 50, "-d", 3.5, "--rotate", 1, "-o", "run-{time}.gdbprof"
    done = gdbprof("record", *flags, "-p", target.pid)
    assert "the last of" in done.stderr
    pieces = sorted(map(Profile, tmp_path.glob("run-*.gdbprof")), key=lambda p: p.facts.piece)
    assert [each.facts.piece for each in pieces] == list(range(1, len(pieces) + 1))
    assert len(pieces) > 1 and all(each.facts.complete for each in pieces)
    assert sum(each.facts.ticks + each.facts.missed for each in pieces) >= 155  # 175 ± 4
    asleep = [[s for s in each.stacks if s.sample.thread.tid == target.pid] for each in pieces]
    assert sum(map(len, asleep)) == sum(each.facts.ticks for each in pieces)
    assert all(own[-1].holds("_shutdown") for own in asleep)  # though it was copied only once
    for each in pieces:
        assert all(0 <= stack.sample.time <= each.facts.duration + 0.1 for stack in each.stacks)
    report = gdbprof("report", tmp_path).stdout
    assert f"{sum(len(each.stacks) for each in pieces):,} samples in" in report


def test_only_the_last_files_are_kept(start, spawn, layers, tmp_path):
    (other := tmp_path / "run-20200101-000000.gdbprof").write_text("of another run")
    flags = "--no-native", "--rotate", 1, "--keep", 2, "-o", "run-{time}.gdbprof"
    profiler = spawn([*GDBPROF, "record", *flags, "-p", start("sandwich.py", layers).pid])

    def pieces():
        return sorted(profile_facts(p).piece for p in tmp_path.glob("*.gdbprof") if p != other)

    wait_until(lambda: max(pieces(), default=0) >= 4)
    profiler.terminate()
    assert profiler.wait() == 0
    first, last = pieces()
    assert last == first + 1 and other.exists()


@pytest.mark.parametrize(
    "flags", ["--rotate 5 -o a.gdbprof", "--rotate 5 -o {time}.svg", "--keep 2"]
)
def test_rotation_that_would_overwrite_itself_is_refused(gdbprof, tmp_path, flags):
    done = gdbprof("record", *flags.split(), "--", "touch", "ran")
    assert done.returncode and "--rotate" in done.stderr and not list(tmp_path.iterdir())


def test_losses_of_the_probe_that_are_far_apart_end_no_run(start, layers, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "MAX_REPLACEMENTS", 2)
    monkeypatch.setattr(client, "_SETTLED", 0.01)
    killed, since = [], {}

    def kill_a_settled_probe():
        for pid in set(descendants_named(os.getpid(), "gdbprof-probe")) - set(killed):
            if session.facts.ticks > since.setdefault(pid, session.facts.ticks) + 30:
                killed.append(pid)
                session.stop() if len(killed) > 4 else os.kill(pid, signal.SIGKILL)

    options = Options(rate=100, native=False)
    with Session(start("sandwich.py", layers).pid, tmp_path / "a.gdbprof", options) as session:
        assert session.run(kill_a_settled_probe).complete
    assert len(killed) >= 5


@pytest.mark.parametrize("limit", ["-Sn 128", "-n 128"])
def test_more_libraries_than_descriptors(start, spawn, plugin, tmp_path, limit):
    target = start("many_libraries.py", plugin, 300, "keep")
    shell = "sh", "-c", f'ulimit {limit}; exec "$@"', "sh"
    spawn([*shell, *GDBPROF, "record", "-r", 100, "-o", "run.gdbprof", "-p", target.pid])
    stacks = wait_for_stacks(tmp_path / "run.gdbprof", "c_one", count=40).matching("c_one")
    assert all(stack.is_exact for stack in stacks)
    frames = [frame for stack in stacks for frame in stack.sample.stack if frame.name == "c_one"]
    assert len({frame.library for frame in frames}) == 2


def test_libraries_that_are_gone_are_closed(start, spawn, plugin, tmp_path):
    target, path = start("many_libraries.py", plugin, 0, "drop"), tmp_path / "run.gdbprof"
    profiler = spawn([*GDBPROF, "record", "-r", 50, "-o", path, "-p", target.pid])

    def seen():
        stacks = wait_for_stacks(path, "c_one").stacks
        return len({frame.library for stack in stacks for frame in stack.sample.stack})

    def held():
        fds = Path(f"/proc/{profiler.pid}/fd").iterdir()
        return sum("/copy" in os.path.realpath(fd) for fd in fds)

    wait_until(lambda: seen() > 3 * MAX_UNUSED)
    target.send_signal(signal.SIGSTOP)
    wait_until(lambda: held() <= MAX_UNUSED + 2)
    assert not Profile(path).warnings


def test_a_worker_that_has_ended_keeps_no_perf_event(spawn, tmp_path):
    work = "import os\nfor _ in range(20):\n"
    work += "    if not os.fork():\n        sum(range(5_000_000))\n        os._exit(0)\n"
    work += "    os.wait()\nprint('done', flush=True)\ninput()"
    flags = "--engine", "perf", "--no-native", "-s", "-r", 100, "-o", "run.gdbprof"
    profiler = spawn([*GDBPROF, "record", *flags, "--", machine.python(), "-c", work])
    assert profiler.stdout.readline() == b"done\n"
    (probe,) = descendants_named(profiler.pid, "gdbprof-probe")
    wait_until(lambda: Path(f"/proc/{probe}/maps").read_text().count("perf_event") <= 2)
    stacks = wait_for_stacks(tmp_path / "run.gdbprof", "<module>", count=20).stacks
    assert len({stack.sample.thread.tid for stack in stacks}) > 2


def test_a_swapped_library_is_told_apart_among_many_mappings(start, record, tmp_path):
    names = "one", "two"
    both = [
        machine.compile_library("plugin.c", tmp_path / f"{n}.so", f"-DNAME=c_{n}") for n in names
    ]
    target = start("plugins.py", *both, 300_000, env={**os.environ, "MAPPINGS": "3000"})
    profile = record(target, lambda p: all(len(p.matching(f"c_{n}")) > 20 for n in names), rate=200)
    for name in names:
        assert all(s.holds(f"py_{name}", f"c_{name}") for s in profile.stacks_with(f"c_{name}"))


@pytest.mark.parametrize("engine", ["perf", "ptrace"])
def test_the_probe_keeps_no_process_that_has_ended(start, engine):
    pids = [str(start("variables.py").pid) for _ in range(5)]
    argv = [GDBPROF[0], "-m", "tests.live.sampling_to_the_end", engine, *pids]
    printed = subprocess.check_output(argv, cwd=machine.PROGRAMS.parent.parent, timeout=90)
    assert printed.split() == [b"5", b"0"]
