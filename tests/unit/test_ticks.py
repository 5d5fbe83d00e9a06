"""Ticks and their weights, with no clock but the test's."""

import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdbprof.engines.ticks import Ticker


def run(ticker, cost_at):
    """The time and weight of each tick that is taken."""
    taken, now = [], 0.0
    while (now := max(now, ticker.due)) < ticker.end:
        moment, cost = ticker.begin(now), cost_at(now)
        now += cost
        taken.append((moment.time, ticker.finish(now, cost)))
    ticker.close(now)
    return taken


def test_ticks_have_the_asked_mean_and_meet_a_periodic_program_at_every_phase():
    ticker = Ticker(20, 0.0, 1000, chance=random.Random(1))
    taken = run(ticker, lambda now: 0)
    assert len(taken) == pytest.approx(20_000, rel=0.01)
    assert ({weight for _, weight in taken}, ticker.take_missed()) == ({1}, 0)
    phases = Counter(int(time * 20 % 1 * 10) for time, _ in taken)
    assert all(1800 < phases[tenth] < 2200 for tenth in range(10))


@pytest.mark.parametrize("phase", [0.05, 0.5, 5])
@pytest.mark.parametrize("cost", [0.015, 0.05, 0.2])
def test_a_phase_that_is_costly_to_sample_keeps_its_share(phase, cost):
    def is_costly(now):
        return now / phase % 2 < 1

    ticker = Ticker(100, 0.0, 100 + 4000 * cost, chance=random.Random(1))
    taken = run(ticker, lambda now: cost if is_costly(now) else 0.0005)
    share = sum(weight for time, weight in taken if is_costly(time)) / sum(w for _, w in taken)
    assert share == pytest.approx(0.5, abs=0.025)


@given(st.lists(st.floats(0, 0.9), min_size=1, max_size=20), st.integers(0, 1000))
def test_every_tick_is_taken_or_counted_and_the_weights_add_up_to_the_run(costs, seed):
    chance = random.Random(seed)
    ticker = Ticker(20, 0.0, 60, chance=chance)
    taken = run(ticker, lambda now: chance.choice(costs))
    ticks = len(taken) + ticker.take_missed()
    assert ticks == pytest.approx(1200, rel=0.15)
    assert ticks - 25 <= sum(weight for _, weight in taken) <= ticks


def test_ticks_lost_at_the_end_are_counted():
    ticker = Ticker(20, 0.0, 8, chance=random.Random(1))
    assert len(run(ticker, lambda now: 100)) == 1
    assert ticker.take_missed() == pytest.approx(159, abs=1)


def test_a_long_stall_of_our_own_is_counted_and_not_laid_on_one_sample():
    ticker = Ticker(20, 0.0, chance=random.Random(1))
    ticker.begin(3600.0)
    assert ticker.finish(3600.0, 0) == 21
    assert ticker.take_missed() == pytest.approx(72_000, abs=3)
    assert 3600 <= ticker.due < 3600.1


def test_samples_that_outlast_their_cpu_time_do_not_favour_what_comes_after():
    weights = {True: 0, False: 0}
    for seed in range(100):
        chance = random.Random(seed)
        ticker, now, phase = Ticker(200, 0, 6, chance=chance), 0, chance.random()
        while (now := max(now, ticker.due)) < 6:
            ticker.begin(now)
            is_deep = (now + phase) % 0.5 < 0.25
            took = chance.uniform(0.03, 0.1) if is_deep else 0.002
            now += took
            weights[is_deep] += ticker.finish(now, 0.7 * took)
    assert weights[True] / sum(weights.values()) == pytest.approx(0.5, abs=0.012)
