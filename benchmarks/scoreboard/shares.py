"""The worst error of a wall-time share, on programs that clock their own functions."""

import json
from collections import Counter
from functools import partial

from benchmarks.scoreboard.profilers import markdown
from benchmarks.shares import SHARES, worst_error
from benchmarks.targets import program

WEIGHT, RATE, DEPTH = 1.0, 500, 200
SCENES = ("syscalls", "sleeps", "pipes", "diving", "gil", "periodic")
_GOAL = 2.0  # points


def install(given):
    """It needs nothing."""


def cells(given, contestants):
    return {
        f"{each.name}: {scene}": partial(_measure, each, scene)
        for scene in SCENES
        for each in contestants
    }


def _measure(contestant, scene, folder, seconds):
    with program(SHARES, scene, DEPTH, python=contestant.python) as target:
        read = contestant.record(target.pid, folder, RATE, max(round(seconds - 1), 1), idle=True)
        clocks = json.loads(target.communicate()[0])
    counts, weights, _ = read()
    seen, samples = Counter(), 0
    for stack, weight in weights.items():
        if part := next((name for name in reversed(stack) if name.startswith("part_")), None):
            seen[part] += weight
            samples += counts[stack]
    error, part = worst_error(seen, clocks["wall"])
    return {"error": abs(error), "part": part, "samples": samples}


def table(results):
    def cell(found):
        if "error" not in found:
            return "failed" * ("failed" in found)
        # Chance alone stays within three standard errors of a share of one half.
        is_beyond = found["error"] > max(_GOAL, 150 / found["samples"] ** 0.5)
        return f"**{found['error']:.1f}**" if is_beyond else f"{found['error']:.1f}"

    def row(name):
        found = [results.get(f"{name}: {scene}", {}) for scene in SCENES]
        fewest = min((each["samples"] for each in found if "samples" in each), default=0)
        return name, *map(cell, found), f"{fewest:,}"

    names = dict.fromkeys(key.partition(": ")[0] for key in results)
    yield from markdown(("profiler", "as", *SCENES, "fewest samples"), map(row, names))
    yield f"\nA cell is in points. **Bold** is above {_GOAL:g} and more than chance explains."
