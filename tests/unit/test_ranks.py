import random
import tracemalloc
from collections import Counter

import pytest

from tests.recordings import c, py, raw_counts, recording_of, report

COMPUTE, BARRIER = (py("main"), py("compute")), (py("main"), c("MPI_Barrier"))


def job(folder, computing, samples=400):
    """A recording for each rank, drawn at random with its true share of computing."""
    chance = random.Random(7)
    for rank, share in enumerate(computing):
        drawn = chance.choices([COMPUTE, BARRIER], [share, 1 - share], k=samples)
        recording_of(
            folder / f"run-{rank}.gdbprof", Counter(drawn), rank=rank, host=f"n{rank // 4}"
        )
    return folder


def test_a_straggler_is_named_with_its_function(tmp_path):
    verdict = report(job(tmp_path, [0.4] * 5 + [0.9] + [0.4] * 2))[0].partition("Out of line: ")[2]
    count, rank, excess, lack = verdict.partition("\n\n")[0].splitlines()
    assert (count, rank) == ("1 of 8", "rank 5 on n1")
    assert excess.endswith("compute (app.py)") and lack.endswith("MPI_Barrier (ext.c)")


@pytest.mark.parametrize("samples", [10, 60, 2000])
def test_noise_names_no_rank(tmp_path, samples):
    assert "None of the 32" in report(job(tmp_path, [0.5] * 32, samples))[0]


def test_a_rank_that_hardly_ran_is_named(tmp_path):
    job(tmp_path, [0.5] * 4)
    recording_of(tmp_path / "run-4.gdbprof", {}, rank=4)
    assert "rank 4\n  0.00 s sampled, against a median of 20.00 s" in report(tmp_path)[0]


def test_ranks_are_summed_or_kept_apart(tmp_path):
    first = recording_of(tmp_path / "a.gdbprof", {COMPUTE: 3}, rank=0)
    second = recording_of(tmp_path / "b.gdbprof", {(py("x"),): 1, COMPUTE: 4})
    stack = "main (app.py:1);compute (app.py:1)"
    assert raw_counts(first, second, first) == {stack: 7, "x (app.py:1)": 1}
    apart = {f"rank 0;{stack}": 3, f"b;{stack}": 4, "b;x (app.py:1)": 1}
    assert raw_counts(first, second, "--by-rank") == apart
    assert "hottest function\nrank 0" in report(first, second, "--by-rank")[0]


def test_different_rates_are_pointed_out(tmp_path):
    for rate in 20, 200:
        recording_of(tmp_path / f"{rate}.gdbprof", {COMPUTE: 3}, rate=rate)
    assert "differ in rate" in report(tmp_path)[0]


@pytest.mark.slow
def test_256_recordings_take_little_more_memory_than_8(tmp_path):
    paths = sorted(job(tmp_path, [0.5] * 256, samples=500).iterdir())

    def peak(paths):
        tracemalloc.start()
        text = report(*paths)[0]
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert f"{500 * len(paths):,} samples" in text
        return size

    report(paths[0])  # imports
    assert peak(paths) - peak(paths[:8]) < 4096 * 256
