"""What a look shows, what is done about it, and where a stop is allowed."""

import pytest

from gdbprof.engines.capture.plan import ANY_SLEEPS, NO_SLEEPS, Guard, Hazard, Look, Place
from gdbprof.engines.probe.bias import PreemptionWatch
from gdbprof.engines.probe.classify import (
    ROUNDS,
    STRICT_ROUNDS,
    Activity,
    Evidence,
    Found,
    Verdict,
    activity_of,
    decide,
    waits_for_cpu,
)
from gdbprof.model.samples import State, Status

LINE = b"230 0x1 0x7ffc 0x4010\n"
RUNNING, WAITING, RUNNABLE, MISSED = (
    Found(Activity[name]) for name in ("RUNNING", "WAITING", "RUNNABLE", "MISSED")
)
NAP = Found(Activity.ASLEEP, Status(State.SLEEPING, "clock_nanosleep"), (1, 2))
OTHER_NAP = NAP._replace(where=(1, 3))
READ = Found(Activity.ASLEEP, Status(State.SLEEPING, "read"), (1, 2))
WHOLE, TORN = Evidence(True, True), Evidence(False, True)
NO_REGISTERS = Evidence(True, False)


@pytest.mark.parametrize(
    ("look", "activity"),
    [
        (Look(b"", LINE), Activity.ASLEEP),
        (Look(b"", LINE, cpu=1, gap=90_000), Activity.ASLEEP),
        (Look(b"", LINE, cpu=1, is_here=True, gap=0), Activity.RUNNING),
        (Look(b"", LINE, cpu=1, is_here=True, gap=0, delay=0.001), Activity.MISSED),
        (Look(b""), Activity.RUNNABLE),
        (Look(b"", cpu=1), Activity.MISSED),
        (Look(b"", cpu=1, is_here=True, gap=0), Activity.RUNNING),
        (Look(b"", cpu=1, is_here=True, gap=20_000), Activity.RUNNING),
        (Look(b"", cpu=1, is_here=True, gap=900_000), Activity.WAITING),
    ],
)
def test_what_a_look_shows(look, activity):
    assert activity_of(look, has_run=True, switches_often=False) is activity


def test_a_thread_that_switches_often_must_have_left_at_the_observers_own_switch():
    look = Look(b"", cpu=1, is_here=True, gap=20_000)
    assert activity_of(look, has_run=True, switches_often=True) is Activity.WAITING


def test_without_the_times_of_switches_a_thread_that_has_run_counts_as_running():
    look = Look(b"", cpu=1, is_here=True)
    found = [activity_of(look, has_run, switches_often=False) for has_run in (True, False)]
    assert found == [Activity.RUNNING, Activity.WAITING]


@pytest.mark.parametrize(
    ("first", "now", "evidence", "rounds", "verdict"),
    [
        (RUNNING, RUNNING, WHOLE, 1, Verdict.KEEP),
        (RUNNING, RUNNING, TORN, 1, Verdict.AGAIN),
        (RUNNING, RUNNING, TORN, ROUNDS, Verdict.GIVE_UP),
        (RUNNING, RUNNING, NO_REGISTERS, 1, Verdict.KEEP),
        (RUNNING, RUNNING, NO_REGISTERS._replace(may_stop=True), 1, Verdict.STOP),
        (WAITING, WAITING, Evidence(True, False, True, True), 1, Verdict.LATER),
        (MISSED, MISSED, WHOLE, 1, Verdict.AGAIN),
        (MISSED, WAITING, WHOLE, 2, Verdict.KEEP),
        (RUNNABLE, RUNNABLE, Evidence(False, False, may_stop=True), 1, Verdict.STOP),
        (RUNNABLE, RUNNABLE, NO_REGISTERS, 1, Verdict.GIVE_UP),
        # A later look stands for the first only if it finds the thread doing the same.
        (RUNNING, NAP, WHOLE, ROUNDS - 1, Verdict.AGAIN),
        (MISSED, NAP, WHOLE, 2, Verdict.AGAIN),
        (NAP, RUNNING, WHOLE, ROUNDS, Verdict.GIVE_UP),
        (NAP, NAP, WHOLE, 2, Verdict.KEEP),
        (NAP, OTHER_NAP, WHOLE, STRICT_ROUNDS, Verdict.AGAIN),
        (NAP, OTHER_NAP, WHOLE, STRICT_ROUNDS + 1, Verdict.KEEP),
        (NAP, READ, WHOLE, STRICT_ROUNDS + 1, Verdict.AGAIN),
        (RUNNING, WAITING, WHOLE, STRICT_ROUNDS, Verdict.AGAIN),
        (RUNNING, WAITING, WHOLE, STRICT_ROUNDS + 1, Verdict.KEEP),
    ],
)
def test_the_verdict(first, now, evidence, rounds, verdict):
    assert decide(first, now, evidence, rounds) is verdict


def test_the_first_look_that_can_tell_says_whether_a_thread_waited_for_a_cpu():
    pairs = (WAITING, RUNNING), (RUNNING, WAITING), (MISSED, WAITING), (MISSED, RUNNING)
    assert [waits_for_cpu(*pair) for pair in pairs] == [True, False, True, False]


HERE, THERE, WITH_GIL = Place(False, 1, 2), Place(False, 1, 4), Place(True, 1, 4)
IN_CALL = Hazard(HERE, depth=3, address=0x100, word=7)


@pytest.mark.parametrize(
    ("guard", "place", "depth", "word", "is_allowed"),
    [
        (Guard(5), HERE, 3, 0, True),
        (Guard(4), HERE, 3, 0, False),
        (Guard(NO_SLEEPS), WITH_GIL, 3, 0, True),
        (Guard(NO_SLEEPS, cleared=(HERE,)), HERE, 3, 0, True),
        (Guard(ANY_SLEEPS, (IN_CALL,)), THERE, 3, 7, True),
        (Guard(ANY_SLEEPS, (IN_CALL,), (HERE,)), HERE, 3, 7, False),
        (Guard(NO_SLEEPS, (IN_CALL,)), HERE, 3, 8, True),
        (Guard(ANY_SLEEPS, (IN_CALL,)), HERE, 4, 8, False),
        (Guard(ANY_SLEEPS, (IN_CALL, Hazard(HERE))), HERE, 3, 8, False),
        (Guard(ANY_SLEEPS, (Hazard(WITH_GIL),)), WITH_GIL, 3, 0, False),
    ],
)
def test_where_a_thread_that_has_slept_five_times_may_stop(guard, place, depth, word, is_allowed):
    assert guard.allows(place, depth, 5, lambda address: word) is is_allowed


@pytest.mark.parametrize(("late", "is_told"), [(0, False), (10, False), (60, True)])
def test_wake_ups_that_often_fail_to_preempt_are_told(late, is_told):
    watch = PreemptionWatch()
    looks = [Look(b"", None, 1, True, 0, delay=0.002 * (n % 100 < late)) for n in range(300)]
    assert any(map(watch.add, looks)) is is_told
