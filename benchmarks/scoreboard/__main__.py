"""Run gdbprof, py-spy, Austin and Tachyon on the same programs, and print Markdown tables.

    python -m benchmarks.scoreboard --install
    python -m benchmarks.scoreboard [--minutes 30] [--results FILE] [PART...]
    python -m benchmarks.scoreboard --python 3.12 --only gdbprof --minutes 0.5 stacks

The parts are `real`, `stacks`, `shares` and `slowdown`. It wants an otherwise idle machine. As
root it runs each profiler twice, the second time without perf events or real-time priority. Each
result is saved at once, and a second run with the same file measures only what is missing.
"""

import argparse
import json
import platform
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.scoreboard import profilers, real, shares, slowdown, stacks

# `real` takes a fixed time, so it comes first and the other parts share the rest.
PARTS = {"real": real, "stacks": stacks, "shares": shares, "slowdown": slowdown}


def arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="by default, all")
    add("--minutes", type=float, default=30, help="for all the parts together")
    add("--results", type=Path, metavar="FILE", help="by default scoreboard-PYTHON.json")
    add("--install", action="store_true", help="install the packages, and measure nothing")
    add("--print", action="store_true", help="print the saved results, and measure nothing")
    add("--only", action="append", metavar="WORD", help="run only cells with it in their name")
    add("--peers-once", action="store_true", help="run the peers only without privilege")
    add("--python", default="3.13", help="the targets' version; Tachyon's always run 3.15")
    add("--austin", metavar="PROGRAM", help="by default Austin 4, which is installed")
    add("--torch", metavar="PYTHON", help="an interpreter that has PyTorch already")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    given.parts = given.parts or list(PARTS)
    given.results = given.results or Path(f"scoreboard-{given.python}.json")
    return given


def measure(given, contestants, results):
    """Each cell gets its share of the time that is left, so an overrun shortens the later ones."""
    due = [
        (name, key, cell)
        for name in given.parts
        for key, cell in PARTS[name].cells(given, contestants).items()
        if "failed" in results.setdefault(name, {}).get(key, ["failed"])
        and any(word in key for word in given.only or [""])
    ]
    end = time.monotonic() + 60 * given.minutes
    for index, (name, key, cell) in enumerate(due):
        weights = [PARTS[later].WEIGHT for later, _, _ in due[index:]]
        seconds = (end - time.monotonic()) * weights[0] / sum(weights)
        with tempfile.TemporaryDirectory() as folder:
            try:
                results[name][key] = cell(Path(folder), seconds)
            except Exception as error:  # a peer that fails must not cost the other results
                traceback.print_exc()
                results[name][key] = {"failed": str(error)}
        given.results.write_text(json.dumps(results, indent=1))
        print(f"{index + 1}/{len(due)} {name}, {key}: {results[name][key]}", file=sys.stderr)


def main():
    given = arguments()
    results = json.loads(given.results.read_text()) if given.results.exists() else {}
    if not given.print:
        contestants = profilers.contestants(given)
        for name in given.parts:
            PARTS[name].install(given)
        if given.install:
            return
        results["about"] = f"Linux {platform.release()}, {profilers.versions(contestants)}."
        measure(given, contestants, results)
    for name in filter(results.get, given.parts):
        print(*PARTS[name].table(results[name]), "", sep="\n")
    print(results.get("about", "There are no results yet."))


if __name__ == "__main__":
    main()
