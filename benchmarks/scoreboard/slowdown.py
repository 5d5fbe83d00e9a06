"""How much longer programs of pyperformance take while they are sampled.

A machine's speed drifts by more than the effect. So one process works in turns of about 50 ms, and
the profiler is frozen by SIGSTOP for one turn of each pair, chosen at random.
"""

import contextlib
import math
import os
import random
import signal
import statistics
import time
from functools import partial
from pathlib import Path

from benchmarks import targets
from benchmarks.scoreboard.profilers import markdown
from gdbprof.linux import proc
from tests.live import machine

WEIGHT, RATE = 8.0, 100
PROGRAMS = ("richards", "deltablue", "raytrace", "nbody", "regex_v8")
_TURNS = Path(__file__).with_name("turns.py")
_PRECISION, _FEWEST_PAIRS = 1.0, 50  # points on each side of the estimate
_WARMING, _CATCHING_UP, _PATIENCE = 4, 0.02, 5  # seconds
_TRIMMED = 0.1  # of the pairs, at each end


def install(given):
    return machine.packages("3.11", "pyperformance")


def cells(given, contestants):
    return {each.name: partial(_measure, each, install(given)) for each in contestants}


def estimate(ratios):
    """The trimmed mean in percent, and the half-width of its 95% interval (Tukey-McLaughlin)."""
    logs, cut = sorted(map(math.log, ratios)), int(_TRIMMED * len(ratios))
    kept = logs[cut : len(logs) - cut]
    spread = statistics.stdev([kept[0]] * cut + kept + [kept[-1]] * cut)
    mean = math.exp(statistics.fmean(kept))
    return 100 * (mean - 1), 100 * mean * 2 * spread * len(logs) ** 0.5 / len(kept)


def turn(target, name):
    target.stdin.write(f"{name}\n".encode())
    target.stdin.flush()
    return float(target.stdout.readline())


@contextlib.contextmanager
def frozen(profiler, target):
    """A profiler is not left frozen while it has the target stopped."""
    family = targets.family(profiler.pid)

    def send(number):
        for pid in family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    try:
        end = time.monotonic() + _PATIENCE
        while True:
            assert time.monotonic() < end, "the profiler hardly ever lets go of its target"
            send(signal.SIGSTOP)
            while any(map(_can_run, family)) and time.monotonic() < end:
                time.sleep(0.0005)
            if proc.status(target.pid)["TracerPid"] == "0" and proc.stat(target.pid).state != "T":
                break
            send(signal.SIGCONT)
            time.sleep(0.002)
        yield
    finally:
        send(signal.SIGCONT)
        time.sleep(_CATCHING_UP)  # some take the samples that they have missed


def _can_run(pid):
    with contextlib.suppress(OSError):
        return any(proc.stat(pid, tid).state not in "TZX" for tid in proc.threads(pid))
    return False


def _measure(contestant, packages, folder, seconds):
    end, ratios = time.monotonic() + seconds, []
    with (
        targets.program(_TURNS, packages, python=contestant.python) as target,
        contestant.attached(target.pid, folder, RATE) as profiler,
    ):
        warm = time.monotonic() + _WARMING
        while time.monotonic() < warm:
            for name in PROGRAMS:
                turn(target, name)
        while len(ratios) < 10 or time.monotonic() < end:
            for name in PROGRAMS:
                before = turn(target, name) if random.randrange(2) else None
                with frozen(profiler, target):
                    alone = turn(target, name)
                ratios.append((before or turn(target, name)) / alone)
            if len(ratios) >= _FEWEST_PAIRS and estimate(ratios)[1] <= _PRECISION:
                break
        assert profiler.poll() is None, "the profiler ended early"
    mean, margin = estimate(ratios)
    return {"percent": mean, "margin": margin, "pairs": len(ratios)}


def table(results):
    def row(name, found):
        if "failed" in found:
            return name, "failed", "", ""
        return name, f"{found['percent']:.1f}", f"±{found['margin']:.1f}", found["pairs"]

    headings = "profiler", "as", f"slow-down at {RATE} Hz, %", "95% interval", "pairs"
    return markdown(headings, (row(*each) for each in results.items()))
