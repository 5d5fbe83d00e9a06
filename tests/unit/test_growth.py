"""Which stacks are charged with growth, on recordings of a make-believe process."""

import math
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gdbprof.engines.growth.budget import PERIODS, Budget
from gdbprof.growth.ledger import Ledger
from gdbprof.growth.sizes import size_of
from gdbprof.growth.weighted import open_by_bytes
from gdbprof.model.growth import Page, Release, Resident, Timing, Touch, size_text
from tests.growing import MB, PAGE, Growing
from tests.recordings import Builder, c, py

PERIOD = 61


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.gdbprof"


def megabytes(path, measure="end", start=0.0, end=math.inf, markers=False):
    """By function, with the markers below it if they are asked for."""
    found = Counter()
    with open_by_bytes(path, False, measure, lambda run: (start, end)) as recording:
        for sample in recording.samples():
            names = " ".join(frame.name for frame in sample.stack).replace("main ", "")
            found[names if markers else re.sub(r" ?\[.*?\] ?", "", names)] += sample.weight / MB
    return {name: size for name, size in found.items() if size >= 1}


def about(error=1.0, **sizes):
    return pytest.approx(sizes, abs=error)


def test_a_freed_temporary_counts_at_its_peak_and_as_touched_but_not_at_the_end(path):
    with Builder(path, memory=True) as run:
        process = Growing(run, PERIOD)
        for _ in range(5):
            process.allocate("leak", 4 * MB)
            process.free(process.allocate("temporary", 30 * MB))
    assert megabytes(path) == about(leak=20)
    assert megabytes(path, "peak") == about(leak=20, temporary=30)
    assert megabytes(path, "touched") == about(leak=20, temporary=150)


def test_memory_is_taken_from_the_line_whose_pages_are_gone_and_not_from_the_newest(path):
    with Builder(path, memory=True) as run:
        process = Growing(run, PERIOD)
        first = process.allocate("load", 30 * MB)
        process.allocate("leak", 30 * MB)
        process.free(first)
    assert megabytes(path) == about(leak=30)


def test_freeing_what_was_there_before_the_recording_takes_nothing_from_a_leak(path):
    with Builder(path, memory=True) as run:
        process = Growing(run, PERIOD, baseline=200 * MB)
        process.allocate("leak", 30 * MB)
        process.time += 1
        process.free(range(100 * MB))
    assert megabytes(path) == about(leak=30)


def test_addresses_that_are_used_again_at_once_belong_to_their_new_line(path):
    with Builder(path, memory=True) as run:
        process = Growing(run, PERIOD, baseline=200 * MB)
        first = process.allocate("load", 12 * MB)
        process.allocate("leak", 12 * MB)
        process.time += 1
        process.free(first, is_noticed=False)
        process.allocate("parse", 12 * MB, at=first.start)
    assert megabytes(path) == about(leak=12, parse=12)


def test_huge_pages_count_at_their_size_and_not_for_the_lines_around_them(path):
    with Builder(path, memory=True) as run:
        process = Growing(run, 251)
        for _ in range(30):
            process.allocate("objects", 2 * MB)
            process.allocate("arrays", 8 * MB, huge=True)
            process.allocate("native", 3 * MB)
    assert megabytes(path) == about(8, objects=60, arrays=240, native=90)
    assert megabytes(path, markers=True)["arrays [estimated]"] > 150


def test_huge_pages_that_fall_between_two_samples_go_to_the_line_seen_there_before(path):
    with Builder(path, memory=True) as run:
        process = Growing(run, 1021)
        for _ in range(30):
            process.allocate("objects", 9 * MB)
            process.allocate("arrays", 6 * MB, huge=True, at=process.anonymous << 20)
            process.allocate("native", 9 * MB)
        process.allocate("objects", 9 * MB)
        for _ in range(2):  # for once, the polls of RSS catch it
            process.allocate("arrays", 6 * MB, huge=True, at=process.anonymous << 20)
            process.seen("arrays")
        process.allocate("native", 9 * MB)
    assert megabytes(path) == about(12, objects=279, arrays=192, native=279)


def test_growth_that_hides_part_of_a_fall_leaves_nothing_to_the_temporary(path):
    with Builder(path, memory=True) as run:
        process = Growing(run, 251)
        for _ in range(40):
            temporary = process.allocate("temporary", 20 * MB, huge=True)
            process.seen("temporary")
            process.anonymous += MB // 2  # the leak has begun when a poll notices the fall
            process.free(temporary)
            process.anonymous -= MB // 2
            process.allocate("leak", 2 * MB)
            process.allocate("arrays", 8 * MB, huge=True)
            process.seen("arrays")
    assert megabytes(path) == about(2, leak=80, arrays=320)


def test_a_stack_that_is_not_proven_to_be_the_faults_says_so(path):
    with Builder(path, memory=True) as run:
        process = Growing(run, PERIOD)
        process.allocate("caught", 10 * MB)
        process.allocate("missed", 10 * MB, proven=False)
        process.allocate("mapped", 10 * MB, page=Page.MAPPED)
    expected = {"caught": 10, "missed [estimated]": 10, "mapped [file or shared memory]": 10}
    assert megabytes(path, markers=True) == about(**expected)


@pytest.mark.parametrize("shrinks", [True, False])
def test_writes_to_mapped_pages_are_copies_only_if_inherited_memory_shrinks(path, shrinks):
    with Builder(path, memory=True) as run:
        process = Growing(run, PERIOD, baseline=60 * MB, inherited=50 * MB)
        process.allocate("scan", 20 * MB, page=Page.REWRITTEN)
        process.read(inherited=(30 if shrinks else 50) * MB)
    found = megabytes(path, markers=True)
    assert found.pop("scan [copy-on-write]", 0) == pytest.approx(20 * shrinks, abs=1)
    assert sum(found.values()) < 2


def test_the_estimate_charges_the_stacks_seen_and_frees_the_newest_first(path):
    with Builder(path, memory=True) as run:
        process = Growing(run)
        for _ in range(5):
            for _ in range(4):
                process.allocate("leak", MB)
                process.seen("leak")
            process.time += 0.1
            process.seen("compute", Timing.AFTER_GROWTH)
            for _ in range(3):
                process.allocate("temporary", 10 * MB)
                process.seen("temporary")
            process.free(range(30 * MB))
    assert megabytes(path, markers=True) == about(0.01, **{"[estimated] leak": 20})


def test_what_outlives_a_temporary_goes_back_to_the_line_before_it(path):
    with Builder(path, memory=True) as run:
        process = Growing(run)
        for _ in range(5):
            process.allocate("leak", MB)
            process.seen("leak")
            process.allocate("leak", 8 * MB)
            for _ in range(3):
                process.allocate("temporary", 2 * MB)
                process.seen("temporary")
            process.free(range(6 * MB))
    assert megabytes(path) == about(0.01, leak=45)


def test_a_burst_that_is_seen_only_afterwards_goes_to_a_like_burst_or_else_says_so(path):
    with Builder(path, memory=True) as run:
        process = Growing(run)
        for number in range(10):
            process.allocate("leak", MB)
            if number == 4:
                process.seen("leak")
            process.allocate("leak", MB)
            process.seen("nap", Timing.AFTER_GROWTH)
            process.time += 0.1
        process.allocate("quick", 5 * MB)
        process.seen("finish", Timing.AFTER_GROWTH)
    expected = {"[estimated] leak": 20, "[estimated] finish [grew shortly before this]": 5}
    assert megabytes(path, markers=True) == about(0.01, **expected)


def test_growth_without_any_stack_is_not_dropped(path):
    with Builder(path, memory=True) as run:
        process = Growing(run)
        process.allocate("unseen", 7 * MB)
        process.read()
    assert megabytes(path, markers=True) == {"[estimated] [no stack was sampled]": 7}


def test_the_end_of_a_process_that_exited_is_before_its_shutdown(path):
    with Builder(path, memory=True, exit_code=0) as run:
        process = Growing(run, PERIOD)
        kept = process.allocate("leak", 20 * MB)
        run.add([py("main")], 20)
        run.add([c("Py_FinalizeEx")], 10)
        process.time = 1.1
        process.free(kept)
        process.time = 1.5
        process.end()
    assert megabytes(path) == about(leak=20)


def test_the_end_of_the_selected_time_is_the_moment_that_counts(path):
    with Builder(path, memory=True) as run:
        process = Growing(run, PERIOD)
        kept = process.allocate("load", 20 * MB)
        process.time = 2.0
        process.free(kept)
    assert (megabytes(path, end=1.0), megabytes(path)) == (about(load=20), {})


_SIZES = st.integers(0, 40).map(lambda size: size * MB // 4)
_SEEN = st.tuples(_SIZES, _SIZES, st.none() | st.sampled_from(Timing), st.sampled_from(Page))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(_SEEN, max_size=25), st.sets(st.integers(0, 24)), st.booleans())
def test_no_block_is_freed_twice_and_an_estimate_adds_up_to_the_rise(steps, gone, has_faults):
    readings, touches = [Resident(0.0, 1)], []
    for time, (anonymous, mapped, timing, page) in enumerate(steps, 1):
        if timing is None or (timing.is_of_fault and not has_faults):
            readings.append(Resident(time / 100, 1, anonymous, mapped))
        else:
            address = time * MB * timing.is_of_fault
            touches.append(Touch(time / 100, timing, anonymous, mapped, 61 * PAGE, address, page))
    releases = [Release(each / 100 + 0.025, 1, each * MB, each / 100) for each in gone]
    ledger = Ledger(readings, touches, [each.page for each in touches], releases)
    held, touched = ledger.held(), ledger.touched()
    assert all(0 < size <= touched[block] for block, size in held.items())
    assert sum(held.values()) <= sum(ledger.held(ledger.peak_time()).values())
    if steps and not has_faults:
        assert sum(held.values()) == sum(steps[-1][:2])


def test_a_peak_between_two_readings_comes_from_the_kernels_mark():
    readings = [Resident(0.0, 1, 10, peak=500), Resident(1.0, 1, 30, peak=500)]
    assert size_of(readings).peak == 30
    assert size_of([*readings, Resident(2.0, 1, 20, peak=900)])[-2:] == (900, 2.0)


@pytest.mark.parametrize(
    ("size", "text"), [(0, "0 B"), (999_600, "1 MB"), (137_400_000, "137 MB"), (1.52e9, "1.52 GB")]
)
def test_sizes_have_three_digits(size, text):
    assert size_text(size) == text


@pytest.mark.parametrize("faults_a_second", [0, 3_000, 100_000, 2_000_000])
def test_the_period_settles_where_samples_take_a_few_percent_of_the_time(faults_a_second):
    budget, cost, samples = Budget(0.0), 0.0001, 0.0
    for step in range(1, 5000):
        whole, samples = divmod(samples + faults_a_second / 1000 / budget.period, 1)
        for _ in range(int(whole)):
            budget.spend(cost)
        budget.review(int(whole), step / 1000)
    share = faults_a_second / budget.period * cost
    assert 0.005 < share < 0.03 if faults_a_second else budget.period == PERIODS[0]
