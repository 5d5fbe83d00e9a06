import socket
import sys
import time
from pathlib import Path

from gdbprof.model.errors import GdbprofError
from gdbprof.recording.reader import open_recording
from tests.live import machine

MPIRUN = Path(sys.executable).with_name("mpirun")  # of the mpich package
PATIENCE = 120  # seconds; only a failing test waits this long


def samples_in_loop(path):
    try:
        with open_recording(path) as recording:
            stacks = ([frame.name for frame in sample.stack] for sample in recording.samples())
            return sum("straggle" in names or "bcast" in "".join(names).lower() for names in stacks)
    except GdbprofError:  # not made yet
        return 0


def test_each_rank_of_a_real_job_is_recorded_and_the_straggler_is_named(spawn, gdbprof, tmp_path):
    record = [
        sys.executable,
        "-m",
        "gdbprof",
        "record",
        "-r",
        50,
        "-o",
        "run-{host}-{rank}.gdbprof",
    ]
    job = spawn(
        [MPIRUN, "-n", 4, *record, "--", sys.executable, machine.PROGRAMS / "ranks.py", "stop"]
    )
    paths = [tmp_path / f"run-{socket.gethostname()}-{rank}.gdbprof" for rank in range(4)]
    deadline = time.monotonic() + PATIENCE
    while min(map(samples_in_loop, paths)) < 100:
        assert job.poll() is None and time.monotonic() < deadline
        time.sleep(0.5)
    (tmp_path / "stop").touch()
    assert (job.communicate()[0], job.returncode) == (b"sum of ranks: 6\n", 0)
    verdict = gdbprof("report", tmp_path).stdout.partition("Out of line: ")[2]
    straggler = verdict.partition("rank 2 on ")[2].splitlines()[1]
    assert "(ranks.py)" in straggler or "builtin_sum" in straggler, verdict
    assert "[MPI wait]" in gdbprof("report", "-f", "raw", "-o", "-", paths[0]).stdout
