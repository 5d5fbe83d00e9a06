"""Reports know where a real worker's own frames begin."""

import pytest

from tests.recordings import raw_counts


@pytest.mark.parametrize("python", ["2.7", "3.11", "3.13"])
def test_a_worker_is_shown_without_the_frames_that_it_inherited(start, record, python):
    target = start("forked_worker.py", python=python)
    profile = record(target, ["start_worker", "work"], count=5, subprocesses=True, native=False)
    stacks = raw_counts(profile.path, "--frame", "^work ")
    assert stacks
    for stack in stacks:
        assert ";[forked];_bootstrap (" in stack and "start_worker" not in stack
