"""The sampler's retries and accounting, on a scripted target and with no clock but the test's."""

import contextlib

import pytest

from gdbprof.arch.x86_64 import X86_64
from gdbprof.builds.interpreter import BuildOptions, InterpreterFinder
from gdbprof.engines.probe.load import ThreadLoad
from gdbprof.engines.sampler import ATTEMPTS, Copied, Sampler, Uncopied, Unwanted, Vanished
from gdbprof.model.frames import PythonStack, Reason
from gdbprof.model.mappings import Mapping
from gdbprof.model.samples import State, Status
from gdbprof.model.snapshots import Gone, Image, Moment, Snapshot
from gdbprof.targets.reader import CopyOptions, TargetReader
from gdbprof.targets.target import ThreadInfo

PID, OTHER = 100, 101
PAUSE = 0.001


class ScriptedTarget:
    pid, parent, command, program, root = PID, 1, "app", 1, ""
    arch, memory, open_mapped = X86_64, None, None
    mappings = ()

    def refresh(self):
        pass

    def load_code(self):
        start = 0x1000 * len(self.mappings)
        self.mappings += (Mapping(start, start + 0x1000, 0, 0, ""),)

    def thread_pointer(self, tid):
        return 0

    def thread_info(self, tid):
        return ThreadInfo(f"thread-{tid}", State.RUNNING)


class ScriptedReader(TargetReader):
    """`faults` are what the next decodings meet: a kind of damage, or an exception."""

    def __init__(self):
        finder = InterpreterFinder(BuildOptions())
        super().__init__(ScriptedTarget(), finder, CopyOptions(native=False))
        self.faults, self.steps = [], []

    def prepare(self, tid):
        self.steps.append(f"prepare {tid}")

    def decode(self, tid, copy):
        fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, Exception):
            raise fault
        return super().decode(tid, copy)._replace(python=PythonStack(damage=fault))


class ScriptedSnapshotter:
    """`script` has a word for each hold of the first thread. After it, threads just run."""

    def __init__(self):
        self.script, self.pending, self.sleep, self.waited = [], {}, None, 0.0

    def is_dormant(self, reader, tid, signature):
        return signature == self.sleep

    def busy(self):
        return contextlib.nullcontext()

    def hold(self, requests, deadline):
        if self.script[:1] == ["arrives"]:
            requests = [self.pending.pop(PID), *requests]
        outcomes = (self._outcome(request) for request in requests)
        return list(filter(None, outcomes))

    def _outcome(self, request):
        reader, target = request.reader, request.reader.target
        reader.steps.append(f"hold {request.tid}")
        word = self.script.pop(0) if self.script and request.tid == PID else "runs"
        if word == "late":
            self.pending[request.tid] = request
            return None
        if word in ("ends", "unwanted"):
            return Vanished(request) if word == "ends" else Unwanted(request, self.sleep)
        request.pause += PAUSE
        copy, before = reader.copy(X86_64.context(State.RUNNING, (), -1, 0, None)), target.mappings
        if word.startswith("loads"):
            target.load_code()
        return Copied(request, copy, before, word.endswith("pinned"), self.sleep)

    def wait(self, seconds):
        self.waited += seconds

    def finish(self, deadline):
        return [Uncopied(request, Status()) for request in self.pending.values()]


class Run:
    def __init__(self, *script, tids=(PID,)):
        self.reader, self.snapshotter, self.tids = ScriptedReader(), ScriptedSnapshotter(), tids
        self.snapshotter.script += script
        self.sampler, self.ticks = Sampler(self.snapshotter), 0

    def tick(self):
        self.ticks += 1
        threads = [(self.reader, tid) for tid in self.tids]
        self.sampler.sample(threads, Moment(self.ticks, self.ticks / 20), (self.ticks + 1) / 20)
        return self.snapshots()

    def snapshots(self):
        self.events, self.unmoved = self.sampler.take_events()
        return [event for event in self.events if isinstance(event, Snapshot)]


def test_an_image_comes_once_before_the_snapshots_that_need_it():
    run = Run()
    (snapshot,) = run.tick()
    assert [type(event) for event in run.events] == [Image, Snapshot]
    assert (snapshot.name, snapshot.pause, snapshot.moments) == (
        "thread-100",
        PAUSE,
        (Moment(1, 0.05),),
    )
    assert run.tick() == run.events


def test_every_thread_is_prepared_before_any_is_held():
    run = Run(tids=(PID, OTHER))
    run.tick()
    assert run.reader.steps == ["prepare 100", "prepare 101", "hold 100", "hold 101"]


def test_a_copy_is_taken_again_if_code_was_loaded_around_it_and_both_pauses_count():
    run = Run("loads", "runs")
    (snapshot,) = run.tick()
    assert (snapshot.pause, snapshot.python.damage) == (2 * PAUSE, None)
    assert run.events[0].mappings is run.reader.target.mappings


def test_a_copy_whose_mappings_were_pinned_keeps_them():
    run = Run("loads, pinned")
    assert [snapshot.pause for snapshot in run.tick()] == [PAUSE]
    assert run.events[0].mappings == ()


def test_a_sample_that_never_succeeds_is_marked_and_not_dropped():
    (snapshot,) = Run(*["loads"] * 50).tick()
    assert snapshot.python.damage is Reason.NOT_COPIED
    assert snapshot.pause == pytest.approx(ATTEMPTS * PAUSE)


@pytest.mark.parametrize(("times", "damage"), [(1, None), (50, Reason.BROKEN_PYTHON_STACK)])
def test_a_half_made_chain_gets_time_to_move_on(times, damage):
    run = Run()
    run.reader.faults += [Reason.BROKEN_PYTHON_STACK] * times
    assert [snapshot.python.damage for snapshot in run.tick()] == [damage]
    assert run.snapshotter.waited > 0


def test_a_late_thread_stands_for_each_tick_that_it_missed():
    run = Run("late")
    assert run.tick() == run.tick() == []
    run.snapshotter.script.append("arrives")
    assert [moment.tick for snapshot in run.tick() for moment in snapshot.moments] == [1, 2, 3]


def test_a_thread_that_never_stops_is_accounted_for_at_the_end():
    run = Run("late")
    run.tick(), run.tick()
    run.sampler.finish(1.0)
    (snapshot,) = run.snapshots()
    assert (snapshot.python.damage, len(snapshot.moments)) == (Reason.NOT_COPIED, 2)


def test_a_first_sample_without_a_copy_has_the_threads_name_in_python():
    run = Run("late")
    run.reader.thread_name = {PID: "MainThread"}.get
    run.tick()
    run.sampler.finish(1.0)
    assert [snapshot.name for snapshot in run.snapshots()] == ["MainThread"]


@pytest.mark.parametrize(("word", "unmoved"), [("sleeps", [PID]), ("unwanted", [])])
def test_a_sleeper_is_not_held_again_until_it_has_run(word, unmoved):
    run = Run(word)
    run.snapshotter.sleep = "first"
    assert len(run.tick()) == len(unmoved)
    assert (run.tick(), run.unmoved) == ([], unmoved)
    run.snapshotter.sleep = "second"
    assert (len(run.tick()), run.unmoved) == (1, [])


def test_a_thread_that_has_ended_is_gone():
    run = Run("ends")
    run.tick()
    assert run.events == [Gone(PID, PID)]


def test_an_unexpected_error_marks_its_sample_and_the_run_goes_on(caplog):
    run = Run(tids=(PID, OTHER))
    run.reader.faults.append(KeyError("planted"))
    assert [snapshot.python.damage for snapshot in run.tick()] == [Reason.INTERNAL_ERROR, None]
    assert [snapshot.python.damage for snapshot in run.tick()] == [None, None]
    assert "KeyError: 'planted'" in caplog.text


def test_an_error_that_also_hides_the_threads_name_costs_only_its_sample():
    run = Run()
    run.reader.faults.append(KeyError("planted"))
    run.reader.thread_name = {}.__getitem__
    assert [snapshot.python.damage for snapshot in run.tick()] == [Reason.INTERNAL_ERROR]


@pytest.mark.parametrize(("sleeps", "seconds"), [(50, 0), (500, 3)])
def test_only_a_thread_that_sleeps_very_often_counts_as_restless(sleeps, seconds):
    watch = ThreadLoad()
    for tick in range(31):
        watch.update(b"0 0 %d" % (tick * sleeps), tick / 10, tick * sleeps)
    assert watch.restless == pytest.approx(seconds)
