"""What gdbprof and `py-spy --native` show and cost on jobs with real packages."""

import contextlib
import os
import resource
import subprocess
import time
from functools import partial
from pathlib import Path

import gdbprof
from benchmarks import targets
from benchmarks.scoreboard.profilers import markdown
from gdbprof.linux import proc
from tests.live import machine

WEIGHT, RATE, SECONDS = 4.5, 100, 5
JOBS = {
    "numpy": "numpy: BLAS, SVD, sort",
    "sklearn": "scikit-learn: boosting, k-means, a forest",
    "pandas": "pandas: groups, joins, CSV",
    "polars": "polars: groups, sort, strings",
    "numba": "numba: serial and parallel",
    "torch": "PyTorch: a transformer layer, on the CPU",
}
_PATIENCE = 60  # seconds


def install(given):
    """For each job, its interpreter and its environment."""

    def having(*packages):
        site = machine.packages("3.11", *packages)
        return machine.python("3.11"), {**os.environ, "PYTHONPATH": str(site)}

    found = dict.fromkeys(JOBS, having("numpy", "scikit-learn", "pandas", "polars", "numba"))
    return found | {"torch": (given.torch, None) if given.torch else having("torch")}


def cells(given, contestants):
    return {job: partial(_measure, job, *how) for job, how in install(given).items()}


def _measure(job, python, environment, folder, seconds):
    """Each recording takes the same time whatever the budget, so that the figures compare."""
    script = Path(__file__).with_name("jobs.py")
    with targets.program(script, job, python=python, env=environment) as target:
        found = {run: _run("gdbprof", target.pid, folder) for run in ("cold", "warm")}
        found["py-spy"] = _run("py-spy", target.pid, folder)
    with gdbprof.open_recording(folder / "gdbprof.gdbprof") as recording:
        gaps = [each.quality is gdbprof.Quality.PARTIAL for each in recording.samples()]
    return found | {"whole": 1 - sum(gaps) / len(gaps)}


def _run(name, pid, folder):
    flags, peak = ("-r", RATE, "-d", SECONDS), 0
    environment = {**os.environ, "XDG_CACHE_HOME": str(folder)}
    began, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    with targets.profiler(name, pid, folder / f"{name}.txt", *flags, env=environment) as profiler:
        while profiler.poll() is None and time.monotonic() < began + _PATIENCE:
            peak = max(peak, sum(map(_proportional_size, targets.family(profiler.pid))))
            with contextlib.suppress(subprocess.TimeoutExpired):
                profiler.wait(0.5)
        assert profiler.returncode == 0, f"{name} ended with the status {profiler.returncode}"
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = sum(after[:2]) - sum(before[:2])
    wait = max(time.monotonic() - began - SECONDS, 0)  # py-spy counts samples, so it may end early
    return {"wait": wait, "cpu": cpu, "megabytes": peak / 1e6}


def _proportional_size(pid):
    """In bytes, with each shared page divided among the processes that have it."""
    with contextlib.suppress(OSError, IndexError):
        return 1024 * int(
            proc.read_file(f"/proc/{pid}/smaps_rollup").split(b"\nPss:")[1].split()[0]
        )
    return 0


def table(results):
    def row(job, found):
        if "failed" in found:
            return JOBS[job], "failed", *[""] * 7
        cold, warm, peer = found["cold"], found["warm"], found["py-spy"]
        seconds = cold["wait"], warm["wait"], peer["wait"], warm["cpu"], peer["cpu"]
        sizes = (f"{each['megabytes']:.0f}" for each in (cold, peer))
        return JOBS[job], f"{found['whole']:.1%}", *(f"{each:.1f}" for each in seconds), *sizes

    waits = "wait, s: empty cache", "full cache", "py-spy"
    headings = "job", "whole", *waits, "CPU, s", "py-spy", "memory, MB", "py-spy"
    return markdown(headings, (row(*each) for each in results.items()), words=1)
