"""The verdict's error rates, in seeded simulations. benchmarks/calibration.py runs more."""

import pytest

from benchmarks.calibration import SCENARIOS, verdicts
from gdbprof.comparison.findings import Verdict

pytestmark = pytest.mark.slow


def runs(scenario):
    return 40 if "340" in scenario else 150


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_two_samples_of_one_program_seldom_disagree(scenario):
    assert verdicts(scenario, 0.0, runs(scenario))[Verdict.DISAGREE] <= 0.05


@pytest.mark.parametrize("scenario", ["two functions", "340 functions", "8 threads in step"])
def test_a_shift_of_ten_points_is_found_at_1200_samples(scenario):
    assert verdicts(scenario, 0.10, runs(scenario))[Verdict.DISAGREE] >= 0.95


@pytest.mark.parametrize(
    "scenario", [name for name in SCENARIOS if "stalls" in name or "turn" in name]
)
def test_a_shift_that_is_not_found_is_not_called_agreement(scenario):
    assert verdicts(scenario, 0.10, runs(scenario))[Verdict.AGREE] <= 0.05
