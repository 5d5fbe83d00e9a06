"""Reports know where a real worker's own frames begin."""

import pytest

from tests.recordings import raw_counts, report


@pytest.mark.parametrize("python", ["2.7", "3.11", "3.13"])
def test_inherited_frames_stay_in_stacks_and_out_of_tables(start, record, python):
    target = start("forked_worker.py", python=python)
    profile = record(target, ["start_worker", "work"], count=5, subprocesses=True, native=False)
    stacks = raw_counts(profile.path, "--frame", "^work ")
    assert stacks and all("start_worker" in stack for stack in stacks)
    table = report(profile.path, "--frame", "^work ", "--sort", "total", "--limit", "0")[0]
    assert "[forked]" in table and "_bootstrap" in table and "start_worker" not in table
