import random
from collections import Counter

import pytest

from gdbprof.engines.ticks import Ticker


def test_ticks_have_the_asked_mean_and_meet_a_periodic_program_at_every_phase():
    ticker, phases = Ticker(20, 0.0, random.Random(1)), Counter()
    for _ in range(20_000):
        phases[int(ticker.due * 20 % 1 * 10)] += 1
        assert ticker.advance(ticker.due) == 0
    assert ticker.due == pytest.approx(1000, rel=0.01)
    assert all(1800 < phases[tenth] < 2200 for tenth in range(10))


def test_missed_ticks_are_counted_and_not_made_up_for():
    ticker = Ticker(20, 0.0, random.Random(1))
    assert ticker.advance(now=3600.0) == pytest.approx(72_000, abs=3)
    assert 3600 < ticker.due < 3600.075
