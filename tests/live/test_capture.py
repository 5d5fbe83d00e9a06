"""The capture library copies what the Python executor does, and all that a thread's copy needs."""

import functools
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from gdbprof.builds.interpreter import BuildOptions, InterpreterFinder
from gdbprof.engines.capture import in_python, library
from gdbprof.engines.capture.plan import AFAR
from gdbprof.engines.capture.slots import Slot
from gdbprof.engines.engine import SamplingOptions
from gdbprof.engines.probe.capturer import Capturer
from gdbprof.engines.probe.pinning import Pinning
from gdbprof.engines.probe.thread import SampledThread
from gdbprof.engines.sampler import Request
from gdbprof.model.samples import State
from gdbprof.targets.live import LiveProcess
from gdbprof.targets.reader import CopyOptions, TargetReader
from tests.live.binaries import run
from tests.live.watching import wait_until


def stopped_thread(target):
    """It has stopped in `py_callback`, or below it."""
    process = LiveProcess(target.pid)
    reader = TargetReader(process, InterpreterFinder(BuildOptions()), CopyOptions())
    process.update_threads()
    assert reader.find_interpreter()
    thread = process.located(target.pid)

    def is_deep():
        target.send_signal(signal.SIGSTOP)
        wait_until(lambda: thread.stat().state == "T" and thread.sleep_line())
        if reader.depth(thread.thread_pointer) >= 4:
            return True
        target.send_signal(signal.SIGCONT)

    wait_until(is_deep)
    reader.prepare(target.pid)
    each = SampledThread(reader, thread, Pinning(process))
    each.begin(Request(reader, target.pid, []))
    return each


@pytest.mark.parametrize("python", ["2.7", "3.10", "3.11", "3.13", "3.14t"])
def test_both_executors_capture_the_same_of_a_stopped_process(start, layers, python):
    each = stopped_thread(start("sandwich.py", layers, python=python))
    slot, thread, memory = Slot(library.load()), each.thread, each.process.memory
    for _ in range(2):  # the first copy shows which pages the plan lacks
        plan = each.plan(None, None)
        assert slot.load(plan, thread)
        ours = slot.capture_now(AFAR)
        theirs = in_python.capture(plan, thread, memory.behind, AFAR)
        assert ours.is_still and ours.depth >= 4
        assert ours[1:] == theirs[1:]
        context = each.process.sleep_context(thread.tid, ours.look.line, State.STOPPED)
        copied = each.copy(ours, context)
    assert not memory.missed
    assert ours.place[1:] == each.reader.position(thread.thread_pointer)
    assert ours.place.holds_gil == (copied.copy.gil.value == "held")
    assert each.reader.decode(thread.tid, copied.copy) == each.reader.decode(
        thread.tid, each.reader.copy(context)
    )


def is_in_reach_after_a_cancelled_round(pid):
    target = SimpleNamespace(pid=pid, send_signal=functools.partial(os.kill, pid))
    each, now = stopped_thread(target), time.monotonic()
    each.locate(now)
    each.load.active_at, each.must_be_visited = now + 3600, lambda _: False
    capturer = Capturer(SamplingOptions(), lambda each, _: each.plan(None, None), None)
    assert capturer.arm_tick([each], now + 3600, now + 7200)
    capturer.end_round(is_wanted=False)
    return capturer.can_reach(each)


def test_a_cancelled_round_puts_no_thread_out_of_reach(start, layers):
    """The end of a run cancels a round, and then takes the samples that are still due."""
    target = start("sandwich.py", layers)
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # capture threads never end
        assert pool.apply(is_in_reach_after_a_cancelled_round, [target.pid])


def test_damaged_chains_upset_neither_sanitizer(tmp_path):
    built, sources = tmp_path / "libcapture.so", library.PATH.parent.glob("*.c")
    sanitizers = "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    run("gcc", "-O1", "-g", "-shared", "-fPIC", *sanitizers, *sources, "-o", built)
    runtime = run("gcc", "-print-file-name=libasan.so").strip()
    environment = {**os.environ, "LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"}
    script = Path(__file__).with_name("generated_chains.py")
    # Older sanitizers crash at random where addresses are randomized widely.
    argv = ["setarch", "--addr-no-randomize", sys.executable, script, built]
    done = subprocess.run(argv, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "agreed\n"), done.stderr
