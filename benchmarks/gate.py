"""How often `diff --fail-if-slower` fails a program that is the same, and one that is slower.

    python -m benchmarks.gate FOLDER [PAIRS]

Each call adds PAIRS real pairs of runs to the folder, for each recipe and each kind of change, and
then judges all that the folder holds. A verdict is on a random choice of those pairs, so verdicts
share runs. Since so few pairs can be lucky, it also simulates pairs with their scatter.
docs/evidence.md has the results.
"""

import math
import os
import random
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.targets import PROFILERS
from gdbprof.comparison.gate import timed_runs
from gdbprof.comparison.gate_statistics import Run, growth_of

WORK = "import json\nfor _ in range({}): json.loads(json.dumps(list(range(1000))))"
BEFORE, AFTER = 4000, {"same": 4000, "slower": 5000}
RECIPES = {"together": "together on one CPU, `--cpu`", "turns": "in turns, wall time"}
LIMIT, VERDICTS, SIZES = 0.10, 2000, (3, 5, 10)


def start(path, work, recipe):
    path.parent.mkdir(parents=True, exist_ok=True)
    pin = ["taskset", "-c", str(max(os.sched_getaffinity(0)))] * (recipe == "together")
    command = [PROFILERS["gdbprof"], "record", "--rate", "100", "--no-native", "-o", path, "--"]
    program = [*pin, sys.executable, "-c", WORK.format(work)]
    return subprocess.Popen([*command, *program], stderr=subprocess.DEVNULL)


def add_pair(folder, recipe, work):
    name = f"{len(list(folder.glob('after/*.gdbprof'))):04}.gdbprof"
    first = start(folder / "before" / name, BEFORE, recipe)
    if recipe == "turns":
        first.wait()
    second = start(folder / "after" / name, work, recipe)
    assert (first.wait(), second.wait()) == (0, 0)


def pairs_in(folder, recipe):
    sides = (sorted(folder.glob(f"{side}/*.gdbprof")) for side in ("before", "after"))
    return list(zip(*timed_runs(*sides, cpu=recipe == "together")[1:], strict=True))


def failure_rate(pairs, size):
    draw = random.Random(size)
    choices = (zip(*draw.sample(pairs, size), strict=True) for _ in range(VERDICTS))
    return sum(growth_of(*sides).exceeds(LIMIT) for sides in choices) / VERDICTS


def scatter_of(kinds):
    """The standard deviation of the logarithm of a pair's ratio."""
    logs = ([math.log(new.seconds / old.seconds) for old, new in pairs] for pairs in kinds)
    return math.sqrt(statistics.fmean(map(statistics.variance, logs)))


def simulated(scatter, work):
    draw = random.Random(work)
    ratios = (work / BEFORE * draw.lognormvariate(0, scatter) for _ in range(20_000))
    return [(Run(1, 0, 2 * at), Run(ratio, 0, 2 * at + 1)) for at, ratio in enumerate(ratios)]


def main(folder, count):
    for _ in range(count):
        for recipe in RECIPES:
            for change, work in AFTER.items():
                add_pair(folder / recipe / change, recipe, work)
    print("| recipe | pairs | false alarms | caught | simulated: false alarms | caught |")
    for recipe, words in RECIPES.items():
        kinds = [pairs_in(folder / recipe / change, recipe) for change in AFTER]
        most = min(map(len, kinds))
        if most < 2 * SIZES[0]:
            continue
        scatter = scatter_of(kinds)
        kinds += [simulated(scatter, work) for work in AFTER.values()]
        for size in (each for each in SIZES if 2 * each <= most):
            rates = " | ".join(f"{failure_rate(pairs, size):.1%}" for pairs in kinds)
            print(f"| {words}; scatter {scatter:.0%} | {size} of {most} | {rates} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 30)
