"""How often `diff --fail-if-slower` fails a program that is the same, and one that is slower.

    python -m benchmarks.gate [RUNS]

All runs are real, and are made in turns. Each verdict is on neighbouring runs, so verdicts share
runs. docs/evidence.md has the results.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import gdbprof
from benchmarks.targets import PROFILERS

WORK = "import json\nfor _ in range({}): json.loads(json.dumps(list(range(1000))))"
SIDES = {"before": 4000, "same": 4000, "slower": 5000}


def fails(folder, side, runs, percent):
    numbers = "[" + "".join(chr(ord("A") + run) for run in runs) + "]"
    sides = (str(folder / f"{name}-{numbers}.gdbprof") for name in ("before", side))
    command = [PROFILERS["gdbprof"], "diff", "--fail-if-slower", str(percent), *sides]
    status = subprocess.run(command, stdout=subprocess.DEVNULL).returncode
    assert status in (0, 3)
    return status == 3


def measure(count, folder):
    for run in range(count):
        for name, work in SIDES.items():
            path = folder / f"{name}-{chr(ord('A') + run)}.gdbprof"
            gdbprof.record([sys.executable, "-c", WORK.format(work)], path, rate=100)
    print("| runs a side | limit | the same: failed | 25% more work: failed |")
    for size in 1, 3, 5:
        windows = [range(first, first + size) for first in range(count - size + 1)]
        for percent in 5, 10:
            failed = [
                f"{sum(fails(folder, side, runs, percent) for runs in windows)} of {len(windows)}"
                for side in ("same", "slower")
            ]
            print(f"| {size} | {percent}% | {' | '.join(failed)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measure(min(int(sys.argv[1]) if sys.argv[1:] else 24, 26), Path(name))
