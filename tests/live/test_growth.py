"""Resident sizes and `record --memory`, on programs that know how they grew.

How much of the growth is exact depends on the machine's load, so these tests check what does not:
the sum, and that what is called exact is where it belongs. benchmarks/growth.py has the errors.
"""

import json
import signal
import sys

import pytest

from gdbprof.recording.reader import open_recording
from tests.live import machine
from tests.live.denying import denying
from tests.live.leaks import build_leaks, recorded_growth
from tests.recordings import raw_counts, report

MB = 1 << 20


@pytest.fixture(scope="module")
def leaks(tmp_path_factory):
    return build_leaks(tmp_path_factory.mktemp("leaks"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.gdbprof"


@pytest.fixture
def grown(spawn, leaks, path):
    def grown(scene, rounds, prefix=(), flags=()):
        target = spawn([machine.python(), machine.PROGRAMS / "leaks.py", scene, rounds, leaks])
        pid = int(target.stdout.readline().split()[1])
        return recorded_growth(target, pid, path, prefix, flags)

    return grown


def exact(path, *flags):
    stacks = raw_counts(path, "--memory", *flags)
    return [stack for stack in stacks if "[estimated]" not in stack and "[grew " not in stack]


def test_faults_are_charged_to_the_line_and_the_native_function_that_took_them(grown, path):
    truth, seen = grown("mixed", 20)
    assert seen.total() == pytest.approx(sum(truth.values()), rel=0.15)
    stacks = exact(path, "--touched")
    for function in "leak_objects", "leak_huge_pages", "open_sessions", "make_temporary":
        assert any(function in stack for stack in stacks), function
    assert all("leak_cpp" in stack for stack in stacks if "open_sessions" in stack)
    assert not [stack for stack in stacks if "make_temporary" in stack and "leak_" in stack]
    measures = json.loads(report(path, "--memory", "--json")[0])["answer"]["measures"]
    assert measures["touched"] > measures["peak"] + 10 * 40 * MB


def test_a_forked_workers_copies_are_shown_as_copy_on_write(grown, path):
    truth, _ = grown("forked", 40)
    stacks = raw_counts(path, "--memory")
    copies = {stack: size for stack, size in stacks.items() if "[copy-on-write]" in stack}
    assert any("copy_inherited" in stack for stack in copies)
    assert sum(copies.values()) < 1.5 * truth["copy_inherited"]


@pytest.mark.parametrize("denied", ["perf_event_open", "perf_event_open,process_vm_readv"])
def test_without_perf_events_growth_is_estimated_and_says_so(grown, path, denied):
    """The second case also rules out the capture library, which leaves only the ticks."""
    truth, seen = grown("threads", 30, denying(denied), ["--rate=100"])
    assert seen.total() == pytest.approx(truth["leak_bytes"], rel=0.1)
    assert not exact(path)
    assert not [stack for stack in raw_counts(path, "--memory") if "spin " in stack]
    assert "This is an estimate" in report(path, "--memory")[0]


def test_any_recording_shows_the_memory_of_a_process_that_was_killed(gdbprof, path):
    """The program kills itself once the recording has its size, as the kernel might have."""
    program = f"""if True:
        import contextlib, os, sqlite3, time
        kept = b"x" * {200 * MB}
        def largest():
            with contextlib.suppress(sqlite3.Error):
                db = sqlite3.connect("file:{path}?mode=ro", uri=True)
                return db.execute("SELECT max(anonymous) FROM memory").fetchone()[0]
        while (largest() or 0) < len(kept):
            time.sleep(0.05)
        os.kill(os.getpid(), {signal.SIGKILL.value})
    """
    done = gdbprof("record", "--no-native", "-o", path, "--", sys.executable, "-c", program)
    assert "killed by SIGKILL" in done.stderr
    with open_recording(path) as recording:
        highest = max(recording.readings(), key=lambda each: each.anonymous)
    assert 200 * MB < highest.anonymous < 300 * MB
    assert 0 < highest.file < 100 * MB
